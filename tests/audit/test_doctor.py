import json
import os
import shutil

from hive_harness import doctor
from hive_harness.base.locks import FileLock


def findings(team, *options, status=None, env=None):
    found = json.loads(team.run("doctor", "--json", *options, status=status, env=env).stdout)
    assert [one for one in found if one["level"] in ("note", "problem") and not one["fix"]] == []
    return found


def texts(found, level):
    return " | ".join(one["text"] for one in found if one["level"] == level)


def test_a_sound_hive(team):
    team.add("ada", "cat")
    checks = {one["check"] for one in findings(team, status=0)}
    assert checks >= {"git", "log", "locks", "files", "disk", "watching", "agent", "policy", "memory", "supervisor"}


def test_every_fault_shows_though_there_are_others(team):
    team.add("lost", "no-such-program", provider="claude")
    team.add("homeless", "cat", cwd=team.home / "nowhere")
    team.add("wordy", "cat")
    for agent in ("wordy", "homeless"):
        with open(team.root / f"agents/{agent}/identity.md", "a") as file:
            file.write(f"{{unset_of_{agent}}}\n")
    (team.root / "permissions.json").write_text("{ broken")
    (team.root / "hive.toml").write_text("format = 1\nmax_hops = [")
    shutil.rmtree(team.root / "tasks")
    (team.root / "tasks").write_text("in the way")
    (team.root / "picture.png").write_bytes(b"\0\1\2")
    found = findings(team, "--fix", status=1)
    expected = ["no-such-program", "nowhere", "unset_of_wordy", "unset_of_homeless", "permissions.json", "hive.toml"]
    assert [part for part in [*expected, "should be a folder"] if part not in texts(found, "problem")] == []
    assert "picture.png is not committed" in texts(found, "note")
    assert (team.root / "permissions.json").read_text() == "{ broken"


def test_fix_applies_the_safe_fixes_and_only_when_asked(team):
    (team.home / "run").chmod(0o755)
    (team.root / ".gitattributes").unlink()
    old, fresh = team.root / ".board.md.1.hive-tmp", team.root / ".board.md.2.hive-tmp"
    old.touch()
    fresh.touch()
    os.utime(old, (1, 1))
    assert sum(one["fixable"] for one in findings(team, status=1)) == 3
    assert [one["level"] for one in findings(team, "--fix", status=0)].count("fixed") == 3
    assert (old.exists(), fresh.exists(), (team.root / ".gitattributes").exists()) == (False, True, True)
    assert not texts(findings(team, "--fix", status=0), "fixed")


def test_a_stale_git_lock_goes_while_commits_wait(team):
    team.git("checkout", "-q", "--detach")
    (lock := team.root / ".git/index.lock").touch()
    os.utime(lock, (1, 1))
    found = findings(team, "--fix", status=1)
    assert "detached" in texts(found, "problem")
    assert not lock.exists()


def test_a_held_lock_is_reported_rather_than_waited_for(team, monkeypatch):
    monkeypatch.setattr(doctor, "_LOCK_TIMEOUT", 0.05)
    for name in ("hive.lock", "commit.lock"):
        with FileLock(team.home / "run" / name):
            found = doctor.examine(team.hive)
        assert name in next(one.text for one in found if one.level != "ok")
        assert "disk" in [one.check for one in found]


def test_git_that_is_missing_or_has_lost_objects(team, tmp_path):
    assert "git is not on PATH" in texts(findings(team, status=1, env={"PATH": str(tmp_path)}), "problem")
    for pack in team.root.glob(".git/objects/pack/*"):
        pack.unlink()
    assert "git" in [one["check"] for one in findings(team, status=1) if one["level"] == "problem"]
    assert len(team.run("verify", status=1).stderr.splitlines()) == 1


def test_low_watch_limits(tmp_path):
    (tmp_path / "max_user_watches").write_text("100\n")
    low, unknown = doctor.watch_limits({"watches": 80, "instances": 4}, str(tmp_path))
    assert (low.level, low.fix, unknown.level) == ("note", "sudo sysctl fs.inotify.max_user_watches=400", "ok")
