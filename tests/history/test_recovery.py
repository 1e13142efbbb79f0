"""Kills, a failing git, damage and repacking."""

import shutil
import signal
from pathlib import Path

import pytest

from hive_harness.base.processes import wait_until
from hive_harness.history import committer
from hive_harness.history.git import init_repository
from tests.history.repository import Repository, git_that, start


@pytest.mark.parametrize("action", ["kill -9 $PPID", 'real "$@"; kill -9 $PPID'], ids=["before", "after"])
@pytest.mark.parametrize("command", ["fast-import", "update-index", "update-ref"])
def test_a_kill_at_any_step_loses_and_repeats_nothing(
    repo: Repository, tmp_path: Path, command: str, action: str
) -> None:
    repo.send()
    repo.write("board.md", "edited")
    assert start(repo, "repo.commit()", PATH=git_that(tmp_path, command, action)).wait() == -signal.SIGKILL
    assert wait_until(lambda: repo.commit() >= 0 and not repo.committer.waiting, 30)
    assert repo.history(9)[2:] == ["ada: ada → bob: request: Hello", "human: Edit board.md", "harness: Log event 2"]
    repo.assert_settled()


@pytest.mark.parametrize("command", ["status", "fast-import", "update-index", "update-ref"])
def test_a_failing_git_raises_an_alert_until_it_works(
    repo: Repository, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, command: str
) -> None:
    repo.send()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", git_that(tmp_path, command, "echo 'fatal: No space left on device' >&2; exit 128"))
        assert "No space left" in repo.blocked().text
    assert not (repo.root / ".git/index.lock").exists()
    assert repo.commit() == 2
    repo.assert_settled()


def test_the_cursor_survives_the_loss_of_run(repo: Repository) -> None:
    repo.send()
    repo.commit()
    repo.journal.close()
    shutil.rmtree(repo.layout.run)
    Repository(repo.layout.home).assert_settled()


@pytest.mark.parametrize("damage", [None, b"", b"\0" * 500])
def test_a_lost_or_damaged_index_is_rebuilt(repo: Repository, damage: bytes | None) -> None:
    (repo.root / ".git/index").unlink() if damage is None else repo.write(".git/index", damage)
    repo.send()
    assert repo.commit(set()) == 2
    repo.assert_settled()


def test_a_lost_repository_raises_an_alert_and_starts_again(repo: Repository) -> None:
    repo.send()
    repo.commit()
    shutil.rmtree(repo.root / ".git")
    assert repo.blocked().fix == "hive init"
    init_repository(repo.layout)
    assert repo.commit() == 3
    repo.assert_settled()


def test_packs_are_merged_when_quiet_or_too_many(repo: Repository, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(committer, "TIDY_PACKS", 1)
    monkeypatch.setattr(committer, "BUSY_PACKS", 6)
    for _ in range(10):
        repo.send()
        repo.commit(set())
        assert len(list(repo.root.glob(".git/objects/pack/*.pack"))) <= 6
    repo.committer.tidy()
    assert len(list(repo.root.glob(".git/objects/pack/*.pack"))) <= 3
    assert repo.git("diff-files") == ""
    repo.assert_settled()


def test_commits_go_on_after_the_users_gc(repo: Repository) -> None:
    repo.git("gc", "-q", "--prune=now")
    repo.send()
    assert repo.commit() == 2
    repo.assert_settled()
