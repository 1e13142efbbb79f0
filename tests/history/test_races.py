"""A busy committer in a process of its own, beside the user's git and under kill -9."""

import contextlib
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import pytest

from hive_harness.base.processes import wait_until
from hive_harness.history import git_locks
from hive_harness.history.git import Git
from tests.history.repository import USER, Repository, git_that, start

BUSY = """
import os
while not os.path.exists(repo.layout.home / "stop"):
    repo.handle(repo.send())
    repo.committer.commit(set())
"""


def settle(repo: Repository) -> None:
    """Commit what is left, and expect each act in history once, under its actor."""
    assert wait_until(lambda: repo.committer.commit() == 0 and not repo.committer.waiting, 60)
    repo.assert_settled()
    lines = repo.git("log", "--format=%an %(trailers:key=Hive-Event,valueonly,separator=%x20)").split("\n")
    acts = [(author, int(seq)) for author, *numbers in map(str.split, lines) for seq in numbers]
    assert sorted(acts) == sorted((event["actor"], event["seq"]) for event in repo.journal.after(0))


@contextlib.contextmanager
def editing_a_commit(repo: Repository, scratch: Path) -> Iterator[subprocess.Popen[bytes]]:
    """A `git commit` whose editor takes the message from stdin."""
    editor = USER | {"GIT_EDITOR": f"touch '{scratch}/editing'; cat >"}
    with subprocess.Popen(["git", "commit", "--allow-empty"], cwd=repo.root, env=editor, stdin=subprocess.PIPE) as user:
        assert wait_until((scratch / "editing").exists, 30)
        yield user


def succeeds(repo: Repository, *arguments: str) -> bool:
    return subprocess.run(["git", *arguments], cwd=repo.root, env=USER, capture_output=True).returncode == 0


def test_racing_processes_commit_each_act_once_under_its_actor(repo: Repository) -> None:
    script = "for _ in range(8):\n  repo.handle(repo.send(sys.argv[2], sys.argv[2]))\n  repo.commit()"
    assert [process.wait() for process in [start(repo, script, name) for name in "abcd"]] == [0] * 4
    settle(repo)


def test_kills_at_chance_moments_lose_and_repeat_nothing(repo: Repository) -> None:
    for _ in range(8):
        tip = repo.git("rev-parse", "main")
        with start(repo, "while True:\n  repo.send()\n  repo.committer.commit(set())") as process:
            moved = wait_until(lambda tip=tip: repo.git("rev-parse", "main") != tip, 60)
            process.kill()
        assert moved
        assert process.returncode == -signal.SIGKILL
    settle(repo)


def test_the_users_commits_beside_a_busy_hive_hold_only_their_own_work(repo: Repository) -> None:
    # Enough files that git takes a while between reading the index and locking it.
    for number in range(5000):
        repo.write(f"library/{number % 50}/{number}.md", "text")
    repo.commit()
    names = [f"mine-{number:02}.md" for number in range(15)]
    with start(repo, BUSY):
        try:
            for name in names:
                assert wait_until(lambda: repo.history(1)[0].startswith("harness"), 60)
                repo.write(name, name)
                assert wait_until(partial(succeeds, repo, "add", name), 60)
                assert wait_until(partial(succeeds, repo, "commit", "-m", "Mine"), 60)
        finally:
            (repo.layout.home / "stop").touch()
    assert sorted(repo.git("log", "--author=user", "--format=", "--name-only").split()) == names
    settle(repo)


def test_the_branch_is_never_ahead_of_the_index(
    repo: Repository, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """`git commit` reads both before it takes the lock, and from a new branch and an old index it makes an undo."""
    repo.send()
    monkeypatch.setenv("PATH", git_that(tmp_path, "update-ref", f'real "$@" && real diff --cached >"{tmp_path}/diff"'))
    assert repo.commit() == 2
    assert (tmp_path / "diff").read_text() == ""


def test_commits_wait_while_the_user_writes_a_commit_message(
    repo: Repository, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(git_locks, "STALE_AFTER", -60)
    with editing_a_commit(repo, tmp_path) as user:
        repo.send()
        assert str(user.pid) in repo.blocked().text
        user.communicate(b"Mine")
    assert repo.commit() == 2
    assert repo.history(3)[0] == "user: Mine"
    settle(repo)


def test_the_lock_outlasts_a_git_that_may_have_read_the_old_index(
    repo: Repository, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(git_locks, "_LONGEST_INDEX_READ", 60)
    with ThreadPoolExecutor() as threads, editing_a_commit(repo, tmp_path) as user:
        waiting = threads.submit(git_locks.wait_for_index_readers, Git(repo.layout))
        assert not wait([waiting], timeout=0.2).done
        user.communicate(b"Mine")
        waiting.result(timeout=30)


def test_a_commit_in_another_repository_delays_nothing(repo: Repository, tmp_path: Path) -> None:
    with editing_a_commit(Repository.copied(tmp_path / "other"), tmp_path):
        repo.send()
        assert repo.commit() == 2
