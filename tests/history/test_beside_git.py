"""The user's own git commands, config and locks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.base.processes import wait_until
from hive_harness.history import git_locks, tracking
from hive_harness.history.git import init_repository
from hive_harness.store.layout import Layout
from tests.history.repository import USER, Repository

LOCKS = ["index.lock", "HEAD.lock", "refs/heads/main.lock"]


def old_lock(repo: Repository, name: str) -> Path:
    lock = repo.root / ".git" / name
    lock.touch()
    os.utime(lock, (0, 0))
    return lock


def test_the_users_commit_undoes_nothing(repo: Repository) -> None:
    repo.write("mine.md", "mine")
    repo.git("add", "mine.md")
    repo.send()
    assert repo.commit() == 2
    assert repo.committer.waiting
    repo.git("commit", "-m", "Mine")
    assert repo.changes("main") == ["A mine.md"]
    repo.assert_settled()


def test_what_stays_staged_is_committed_in_the_end(repo: Repository, monkeypatch: pytest.MonkeyPatch) -> None:
    repo.write("mine.md", "mine")
    repo.git("add", "mine.md")
    assert repo.commit({"mine.md"}) == 0
    monkeypatch.setattr(tracking, "STAGED_GRACE", 0)
    assert repo.commit(set()) == 1
    repo.assert_settled()


def test_a_file_staged_during_a_batch_is_left_to_the_user(repo: Repository) -> None:
    class Staging(set[str]):
        def __iter__(self):
            repo.git("add", "board.md")
            return super().__iter__()

    repo.open_records = Staging()
    repo.write("board.md", "mine")
    assert repo.commit() == 0
    assert repo.git("status", "--porcelain") == "M  board.md"


def test_a_commit_made_during_a_batch_is_built_upon(repo: Repository) -> None:
    class Committing(set[str]):
        def __iter__(self):
            repo.open_records = set()
            repo.git("commit", "--allow-empty", "-m", "Mine")
            return super().__iter__()

    repo.open_records = Committing()
    repo.send()
    assert repo.commit() == 2
    assert repo.history(3)[0] == "user: Mine"


def test_a_revert_stands(repo: Repository) -> None:
    event = repo.send()
    repo.commit()
    repo.git("revert", "main~")
    repo.send()
    assert repo.commit() == 2
    assert event["file"] not in repo.tracked()
    repo.assert_settled()


def test_acts_that_the_user_has_committed_are_not_repeated(repo: Repository) -> None:
    repo.send()
    repo.git("add", "-A")
    repo.git("commit", "-m", "Everything")
    assert repo.commit() == 1
    assert repo.trailers("main") == ["Hive-Log: 2"]
    repo.assert_settled()


@pytest.mark.parametrize(
    ("start", "words", "end"),
    [
        ("merge side", "merge", "merge --abort"),
        ("revert main~", "revert", "revert --abort"),
        ("cherry-pick side", "cherry-pick", "cherry-pick --abort"),
        ("rebase side", "rebase", "rebase --abort"),
        ("bisect start", "bisect", "bisect reset"),
        ("switch --detach", "detached", "switch main"),
        ("switch side", "side", "switch main"),
        ("cherry-pick -n side", "conflict", "checkout main board.md"),
    ],
)
def test_commits_wait_for_the_user(repo: Repository, start: str, words: str, end: str) -> None:
    for command in ("switch -c side", "switch main", "switch main"):
        repo.git(*command.split())
        repo.write("board.md", os.urandom(4).hex())
        repo.git("commit", "-am", "Mine")
    repo.git(*start.split(), check=False)
    repo.write("note.md", "note")
    assert words in repo.blocked().text
    repo.git(*end.split())
    assert repo.commit(set()) == 1
    repo.assert_settled()


@pytest.mark.parametrize(
    "command", ["branch -m other", "format-patch -1 --stdout main~ | git am", "stash && echo 2 > board.md"]
)
def test_the_fixes_of_rarer_states_work(repo: Repository, command: str) -> None:
    if command.startswith("stash"):
        repo.write("board.md", "1")
        command += " && git commit -am Mine && git stash pop"
    subprocess.run(f"git {command}", shell=True, cwd=repo.root, env=USER, capture_output=True)
    subprocess.run(repo.blocked().fix.removeprefix("resolve it, then "), shell=True, env=USER, check=True)
    repo.send()
    assert repo.commit() == 2


def test_an_old_commit_takes_only_events_that_change_no_file(repo: Repository) -> None:
    repo.send()
    repo.commit()
    repo.git("switch", "--detach", "main~2")
    with pytest.raises(HiveError, match="HEAD is detached"):
        repo.send()
    assert repo.journal.record("supervisor_stopped", "harness")["seq"] == 3
    assert repo.git("status", "--porcelain", "--ignored") == ""
    subprocess.run(repo.blocked().fix, shell=True, env=USER, check=True)
    repo.commit()
    assert repo.history(1) == ["harness: Log event 3: The supervisor stops"]
    assert repo.git("status", "--porcelain", "--ignored") == ""


def test_a_git_that_is_half_way_through_the_files_freezes_the_hive(repo, tmp_path, monkeypatch) -> None:
    monkeypatch.setattr(git_locks, "_LONGEST_CHECKOUT", 0)
    repo.send()
    repo.commit()
    repo.write(".git/info/attributes", "log.jsonl filter=slow\n")
    smudge = f"filter.slow.smudge=touch '{tmp_path}/in'; until [ -e '{tmp_path}/go' ]; do sleep .01; done; cat"
    with subprocess.Popen(["git", "-c", smudge, "checkout", "-q", "main~2"], cwd=repo.root, env=USER) as user:
        try:
            assert wait_until((tmp_path / "in").exists, 30)
            with pytest.raises(HiveError, match=f"process {user.pid}"):
                repo.send()
        finally:
            (tmp_path / "go").touch()
    assert repo.journal.seq == 2


def test_every_lock_of_a_killed_git_goes_so_that_the_fix_works(repo: Repository) -> None:
    repo.git("switch", "--detach", "main~")
    others = ["packed-refs", "config", "shallow", "ORIG_HEAD", "refs/stash", "refs/heads/side", "objects/maintenance"]
    locks = [old_lock(repo, name) for name in (*LOCKS, *(f"{name}.lock" for name in others))]
    fresh = repo.write(".git/refs/heads/fresh.lock", "")
    os.utime(fresh, (2**32, 2**32))
    subprocess.run(repo.blocked().fix, shell=True, env=USER, check=True)
    assert [lock for lock in (*locks, fresh) if lock.exists()] == [fresh]
    repo.send()
    assert repo.commit() == 2


@pytest.mark.parametrize("name", LOCKS)
def test_a_stale_lock_is_removed(repo: Repository, name: str) -> None:
    lock = old_lock(repo, name)
    repo.send()
    with subprocess.Popen(["git", "cat-file", "--batch"], cwd=repo.root, env=USER, stdin=subprocess.PIPE):
        assert repo.commit() == 2
    assert not lock.exists()


@pytest.mark.parametrize("name", LOCKS)
def test_a_new_lock_is_waited_for_quietly(repo: Repository, name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(git_locks, "STALE_AFTER", 3600)
    monkeypatch.setattr(git_locks, "_SHORT_WAIT", 0.01)
    lock = repo.write(f".git/{name}", "")
    repo.write("note.md", "note")
    assert repo.commit({"note.md"}) == 0
    assert repo.committer.waiting
    lock.unlink()
    assert repo.commit(set()) == 1


def test_the_lock_of_a_git_that_waits_for_its_editor_is_left_alone(repo: Repository, tmp_path: Path) -> None:
    repo.write("board.md", "mine")
    editor = USER | {"GIT_EDITOR": f"touch '{tmp_path}/editing'; cat >"}
    with subprocess.Popen(["git", "commit", "-a"], cwd=repo.root, env=editor, stdin=subprocess.PIPE) as user:
        assert wait_until((tmp_path / "editing").exists, 30)
        old_lock(repo, "index.lock")
        repo.send()
        assert str(user.pid) in repo.blocked().text
        user.communicate(b"Mine")
    assert repo.commit() == 2
    assert repo.history(3)[0] == "user: Mine"
    repo.assert_settled()


def test_a_lock_that_is_held_open_is_left_alone(repo: Repository) -> None:
    with old_lock(repo, "index.lock").open() as lock:
        holder = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, stdout=lock)
    with holder:
        assert str(holder.pid) in repo.blocked().text
        holder.communicate(b"\n")
    repo.assert_settled()


def test_config_hooks_and_variables_change_nothing(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    subprocess.run(["git", "init", "-q", tmp_path], env=USER, check=True)
    (tmp_path / "ignore").write_text("*")
    (tmp_path / ".gitconfig").write_text(f"[core]\nexcludesFile = {tmp_path}/ignore\n[init]\ndefaultBranch = x\n")
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_AUTHOR_NAME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    repo = Repository.create(tmp_path / "Zoë's team" / "日本 $x" / ("deep" * 30))
    for name in ("reference-transaction", "post-index-change", "pre-commit"):
        hook = repo.write(f".git/hooks/{name}", f"#!/bin/sh\ntouch '{tmp_path}/ran'\nexit 1\n")
        hook.chmod(0o755)
    settings = {"core.fsmonitor": str(hook), "commit.gpgSign": "true", "status.showUntrackedFiles": "no"}
    for setting in (settings | {"core.autocrlf": "true", "grep.patternType": "fixed", "color.ui": "always"}).items():
        repo.git("config", *setting)
    repo.write("note.md", "a\r\n")
    repo.send()
    assert Repository(repo.layout.home).commit() == 3
    assert not (tmp_path / "ran").exists()
    assert repo.git("cat-file", "-s", "main:note.md") == "3"


def test_init_twice_keeps_history(repo: Repository) -> None:
    repo.send()
    repo.commit()
    before = repo.git("log", "--all", "--format=%H %T %an: %s").split("\n")
    init_repository(repo.layout)
    repo.assert_settled()
    assert len(before) == 4
    assert repo.git("log", "--all", "--format=%H %T %an: %s").split("\n") == before


def test_without_git_mail_flows_and_an_alert_is_raised(repo: Repository, monkeypatch: pytest.MonkeyPatch) -> None:
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(repo.layout.home))
        with pytest.raises(HiveError, match="git is not installed"):
            init_repository(Layout(repo.layout.home / "other"))
        os.utime(repo.root / "log.jsonl", (0, 0))
        repo.send()
        assert "git is not installed" in repo.blocked().text
    assert repo.commit() == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_a_hive_that_another_user_owns(repo: Repository) -> None:
    subprocess.run(["chown", "-R", "12345", repo.layout.home], check=True)
    repo.send()
    assert repo.commit() == 2


@pytest.mark.parametrize(
    "command", ["commit --amend -m Reworded", "reset --soft main~2", "reset main~2", "pack-refs --all", "stash"]
)
def test_history_goes_on_after_the_user_reworks_it(repo: Repository, command: str) -> None:
    first = repo.send()
    repo.commit()
    repo.write("board.md", "mine")
    repo.git(*command.split())
    second = repo.send()
    repo.commit()
    assert {first["file"], second["file"]} <= repo.tracked()
    assert repo.trailers("main") == ["Hive-Log: 3"]
    repo.assert_settled()
