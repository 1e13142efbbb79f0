import os
import pty
import subprocess

import pytest

from hive_harness import Hive
from hive_harness.runtime import control
from tests.audit.conftest import head
from tests.team import HIVE, eventually


@pytest.fixture
def changed(team, hive):
    """Ada's files have changed since the commit `team.before`, and she has handled mail since."""
    team.add("ada", role="Old role")
    team.folder = team.root / "agents/ada"
    (team.folder / "run.sh").write_text("#!/bin/sh\n")
    (team.folder / "run.sh").chmod(0o755)
    (team.folder / "link").symlink_to("run.sh")
    message = hive.send("ada", "Old mail")
    team.before = head(team)
    hive.ack("ada", message.id)
    team.add("ada", role="New role")
    for name in ("run.sh", "link"):
        (team.folder / name).unlink()
    (team.folder / "new.txt").write_text("New\n")
    (team.folder / "memory.md").write_text("- \x1b[2J a bad note\n")
    return team


@pytest.mark.parametrize("is_up", [False, True])
def test_files_go_back_as_a_new_commit_and_mail_does_not(changed, hive, is_up):
    if is_up:
        changed.up()
    events = changed.events()
    result = changed.json("restore", "ada", "--to", changed.before, "--yes")
    files = ["identity.md", "link", "memory.md", "new.txt", "run.sh"]
    assert result["files"] == changed.git("show", "--format=", "--name-only", result["commit"]).split()
    assert result["files"] == [f"agents/ada/{name}" for name in files]
    assert changed.git("diff", changed.before, "--", *result["files"]) == ""
    assert (hive.inbox("ada"), changed.events()[: len(events)]) == ([], events)
    changed.run("verify")
    changed.run("restore", "ada", "--to", f"{result['commit']}~1", "--yes")
    assert "a bad note" in (changed.folder / "memory.md").read_text()


def test_it_shows_the_difference_and_waits_for_a_yes(changed):
    shown = changed.run("restore", "ada", "--to", changed.before, "--dry-run").stdout
    assert "-role: New role\n+role: Old role" in shown
    assert "\x1b" not in shown
    assert "--yes" in changed.run("restore", "ada", "--to", changed.before, status=1).stderr
    for answer, role in [(b"n\n", "New role"), (b"y\n", "Old role")]:
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        subprocess.run([*HIVE, "--home", changed.home, "restore", "ada", "--to", changed.before], stdin=theirs)
        os.close(ours)
        os.close(theirs)
        assert changed.hive.roster.named("ada").role == role
    assert "Nothing to restore" in changed.run("restore", "ada", "--to", "now").stdout


def test_one_file_and_the_settings(changed):
    changed.configure(max_hops=7)
    result = changed.json("restore", "ada", "--to", changed.before, "--only", "memory.md", "-y")
    assert (result["files"], changed.hive.settings.current().max_hops) == (["agents/ada/memory.md"], 7)
    assert changed.json("restore", "--settings", "--to", changed.before, "-y")["files"] == ["hive.toml"]
    assert changed.hive.settings.current().max_hops == 40


def test_an_agent_that_was_removed_comes_back_without_its_mail(changed, hive):
    changed.git("rm", "-rqf", "agents/ada/inbox", "agents/ada/identity.md", "agents/ada/memory.md")
    changed.git("commit", "-qm", "Remove ada")
    changed.run("restore", "ada", "--to", changed.before, "-y")
    assert (hive.roster.named("ada").role, hive.inbox("ada")) == ("Old role", [])
    changed.run("verify")


def test_what_history_lacks_is_never_overwritten(changed):
    (changed.folder / "run.sh").write_bytes(b"\0binary")
    assert "are not committed" in changed.run("restore", "ada", "--to", changed.before, "-y", status=1).stderr
    (changed.folder / "run.sh").unlink()
    (changed.folder / "run.sh").mkdir()
    (changed.folder / "run.sh/.env").write_text("KEY=1")
    assert "is in the way" in changed.run("restore", "ada", "--to", changed.before, "-y", status=1).stderr
    assert changed.hive.roster.named("ada").role == "New role"


def test_not_in_the_middle_of_a_turn(team):
    team.script("ada", 'os.system("echo > begun"); until("go")')
    before = head(team)
    team.add("ada", role="New")
    team.up()
    team.hive.send("ada", "Work")
    team.file("begun")
    assert "is in a turn" in team.run("restore", "ada", "--to", before, "-y", status=1).stderr


def test_bad_input(changed):
    first = changed.git("rev-list", "--max-parents=0", "HEAD").strip()
    for words, status, cause in [
        (["--to", "HEAD"], 2, "or --settings"),
        (["ada", "--to", "someday"], 1, "neither a commit of the hive nor a time"),
        (["ada", "--to", "2001-01-01"], 1, "no commit from before"),
        (["ada", "--to", first], 1, "does not have"),
        (["../..", "--to", "HEAD"], 1, "there is no agent"),
        (["ada", "--to", "HEAD", "--only", "inbox"], 1, "not its mail"),
        (["ada", "--to", "HEAD", "--only", "../../log.jsonl"], 1, "cannot be restored"),
        (["ada", "--to", changed.before, "--only", "memory.md", "--only", "run"], 1, "ada/run' is neither in commit"),
        (["--settings", "--to", "HEAD", "--only", "log.jsonl"], 1, "cannot be restored"),
    ]:
        assert cause in changed.run("restore", *words, "-y", status=status).stderr.splitlines()[-1]


def test_a_clone_is_a_working_hive(team, hive, tmp_path):
    team.add("ada", "cat > /dev/null; echo Done")
    team.add("idle")
    hive.ack("ada", hive.send("ada", "Handled", act="inform").id)
    waiting = hive.send("ada", "Unread")
    hive.turns.begin("ada", [waiting], "")
    hive.agents()
    home = tmp_path / "elsewhere"
    team.git("-c", "core.autocrlf=true", "clone", "-q", team.root, home / "hive")
    team.run("--home", home, "verify")
    team.run("--home", home, "status")
    for folder in ("human/inbox", "human/outbox", "agents/idle/inbox/.done", "agents/idle/outbox", "tasks"):
        assert (home / "hive" / folder).is_dir()
    clone = Hive(home)
    try:
        team.run("--home", home, "up", "--detach")
        assert [(mail.in_reply_to, mail.body.strip()) for mail in eventually(clone.inbox)] == [(waiting.id, "Done")]
    finally:
        control.shut_down(clone)
        clone.close()
    team.run("--home", home, "verify")
    assert [mail.id for mail in hive.inbox("ada")] == [waiting.id]
