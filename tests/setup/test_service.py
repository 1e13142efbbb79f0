"""`hive service`, with stand-ins for systemctl and launchctl that only note what they are asked."""

import os
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hive_harness.runtime.service import Service
from tests.team import Team


@pytest.fixture(autouse=True)
def asked(user, stand_in):
    for name in ("systemctl", "launchctl"):
        stand_in(name, f'echo "$*" >> {user}/asked')
    return lambda: (user / "asked").read_text().splitlines()


@pytest.fixture
def team(tmp_path, user):
    with Team(tmp_path, home='Zoë\'s "100%" $home') as team:
        yield team


def job_in(text):
    """The command and the variables, as the manager reads them."""
    if text.startswith("<?xml"):
        keys = plistlib.loads(text.encode())
        return keys["ProgramArguments"], keys["EnvironmentVariables"]
    text = text.replace("%%", "%")
    argv = shlex.split(re.search("(?m)^ExecStart=(.*)", text)[1].replace("$$", "$"))
    return argv, dict(shlex.split(line)[0].split("=", 1) for line in re.findall("(?m)^Environment=(.*)", text))


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_the_printed_job_runs_a_hive_with_the_path_and_the_private_keys(team, user, stand_in, monkeypatch, manager):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:made-up-password@localhost:1")
    monkeypatch.setenv("CODEX_HOME", "/moved")
    stand_in("tool", 'echo "$KEY $CODEX_HOME"')
    team.add("ada", "tool")
    text = team.run("service", "print", "--manager", manager).stdout
    assert ("made-up" in text, (user / ".config").exists()) == (False, False)
    argv, env = job_in(text)
    (private := Path(env["HIVE_SERVICE_ENV"])).parent.mkdir(parents=True)
    private.write_text("# Keys\nexport KEY='a $b'\n")
    options = {"env": {"HOME": str(user), **env}, "cwd": "/", "stdout": subprocess.DEVNULL}
    with subprocess.Popen(argv, **options) as supervisor:
        try:
            team.eventually(team.hive.supervisor)
            assert team.ask("ada", "go") == "a $b /moved"
            # Any other status would have the manager start it again.
            assert subprocess.run(argv, **options).returncode == 0
            team.run("down")
            assert supervisor.wait(team.patience) == 0
        finally:
            supervisor.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is the default only here")
def test_install_and_uninstall_under_systemd(team, user, asked, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    assert "This shell has ANTHROPIC_API_KEY, and the service does not" in team.run("service", "install").stdout
    [unit], [private] = user.glob(".config/systemd/user/*"), user.glob(".config/hive-harness/*")
    assert unit.read_text() == team.run("service", "print").stdout
    assert asked() == ["--user daemon-reload", f"--user enable {unit.name}", f"--user start {unit.name}"]
    assert (private.stat().st_mode & 0o777, "made-up" in private.read_text()) == (0o600, False)
    assert "ANTHROPIC_API_KEY" in team.run("doctor").stdout

    private.write_text("ANTHROPIC_API_KEY=other\n")
    private.chmod(0o644)
    assert "other users can read" in team.run("doctor", status=1).stdout
    team.run("doctor", "--fix")
    team.up()
    again = team.json("service", "install")
    assert (again["started"], again["left_behind"], asked()[-1]) == (False, [], f"--user enable {unit.name}")

    team.run("down")
    shutil.rmtree(team.root)
    assert "Removed" in team.run("service", "uninstall").stdout
    assert (unit.exists(), private.exists(), asked()[-2]) == (False, True, f"--user disable --now {unit.name}")
    assert "There is no service" in team.run("service", "uninstall").stdout


def test_install_and_uninstall_under_launchd(team, user, asked):
    service, domain = Service(team.hive.layout, "launchd"), f"gui/{os.getuid()}"
    service.install(start=True)
    [path] = user.glob("Library/LaunchAgents/*.plist")
    assert plistlib.loads(path.read_bytes())["Label"] == path.stem
    assert asked()[-1] == f"bootstrap {domain} {path}"
    assert (service.uninstall(), path.exists(), asked()[-1]) == (True, False, f"bootout {domain}/{path.stem}")


def test_a_manager_that_fails_or_is_missing_gets_one_line_and_leaves_no_service(team, user, stand_in):
    for name in ("systemctl", "launchctl"):
        stand_in(name, "echo Failed to connect to bus >&2; exit 1")
    [line] = team.run("service", "install", status=1).stderr.splitlines()
    assert "Failed to connect to bus" in line
    (only_git := user / "only-git").mkdir()
    (only_git / "git").symlink_to(shutil.which("git"))
    [line] = team.run("service", "install", status=1, env={"PATH": only_git}).stderr.splitlines()
    assert "is not on the PATH" in line
    assert not Service(team.hive.layout).path.exists()


def test_a_bad_line_among_the_keys_is_named_and_not_shown(team):
    Path(private := team.json("service", "install")["env_file"]).write_text("A=1\nmade-up-key\n")
    [line] = team.run("up", status=1, env={"HIVE_SERVICE_ENV": private}, process=True).stderr.splitlines()
    assert (":2" in line, "made-up-key" in line) == (True, False)


def test_a_version_managers_link_is_followed_as_it_ends_with_the_shell(team, user, stand_in, monkeypatch):
    (user / "link").symlink_to(stand_in("claude", "").parent)
    path = os.pathsep.join([str(user / "link"), ".", os.path.dirname(shutil.which("git"))])
    folders = job_in(team.run("service", "print", env={"PATH": path}).stdout)[1]["PATH"].split(os.pathsep)
    assert (folders[:2], "." in folders) == ([str(user / "link"), str((user / "bin").resolve())], False)
