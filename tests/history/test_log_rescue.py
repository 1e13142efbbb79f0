"""A log that has lost events comes back from git."""

import shutil
from pathlib import Path

import pytest

from hive_harness.history.git import init_repository
from hive_harness.history.guard import GitGuard
from hive_harness.store import log
from hive_harness.store.journal import Journal
from hive_harness.store.layout import BROKEN_MARK, Layout
from tests.history.repository import Repository


def reports(repo: Repository) -> list[bytes]:
    return [path.read_bytes() for path in sorted(repo.root.glob(f"*{BROKEN_MARK}*"))]


@pytest.fixture
def rolled(repo: Repository, monkeypatch: pytest.MonkeyPatch) -> Repository:
    """Ten events, in several segments."""
    monkeypatch.setattr(log, "ROLL_AT", 400)
    for _ in range(9):
        repo.send()
    repo.commit()
    return repo


def assert_whole(repo: Repository) -> None:
    assert repo.send()["seq"] == 11
    repo.commit()
    assert [event["seq"] for event in repo.journal.log.oldest_first()] == list(range(1, 12))
    repo.assert_settled()


@pytest.mark.parametrize("damage", [b"oops\n", b"no newline"])
def test_an_overwritten_log_is_restored_and_kept(rolled: Repository, damage: bytes) -> None:
    rolled.write("log.jsonl", damage)
    assert_whole(rolled)
    assert reports(rolled) == [damage]


def test_a_deleted_log_is_restored_and_reported_each_time(rolled: Repository) -> None:
    for _ in range(2):
        (rolled.root / "log.jsonl").unlink()
        assert rolled.journal.seq == 10
    assert_whole(rolled)
    assert [report.count(b"\n") for report in reports(rolled)] == [1, 1]


@pytest.mark.parametrize("hints", [None, {"log"}])
def test_deleted_segments_are_restored_and_newer_events_kept(rolled: Repository, hints: set[str] | None) -> None:
    rolled.journal.record("supervisor_started", "harness")
    (rolled.root / "log/000001.jsonl").unlink()
    rolled.commit(hints)
    assert [event["seq"] for event in rolled.journal.log.oldest_first()] == list(range(1, 12))
    assert len(reports(rolled)) == 1
    rolled.assert_settled()


def test_the_whole_log_is_restored_without_run(rolled: Repository) -> None:
    rolled.journal.close()
    for folder in (rolled.layout.run, rolled.root / "log"):
        shutil.rmtree(folder)
    (rolled.root / "log.jsonl").unlink()
    assert_whole(Repository(rolled.layout.home))


def test_a_revert_of_the_log_is_undone(rolled: Repository) -> None:
    rolled.git("revert", "main")
    assert_whole(rolled)
    assert reports(rolled)


def test_a_hard_reset_takes_the_log_back_with_it(rolled: Repository) -> None:
    rolled.git("reset", "--hard", "main~10")
    assert rolled.send()["seq"] == 2
    assert rolled.commit() == 2
    assert reports(rolled) == []


def test_a_crash_between_rolling_and_writing_is_no_damage(rolled: Repository) -> None:
    (rolled.root / "log.jsonl").rename(rolled.root / f"log/{len(rolled.journal.log.files()):06}.jsonl")
    assert_whole(rolled)
    assert reports(rolled) == []


@pytest.mark.parametrize("with_repository", [False, True])
def test_a_hive_with_no_history_has_nothing_to_restore(tmp_path: Path, with_repository: bool) -> None:
    layout = Layout(tmp_path)
    layout.root.mkdir()
    if with_repository:
        init_repository(layout)
    assert Journal(layout, (), GitGuard(layout)).record("hive_created", "human")["seq"] == 1


def test_a_log_lost_while_git_was_missing_is_restored_later(repo: Repository, monkeypatch: pytest.MonkeyPatch) -> None:
    assert repo.journal.seq == 1
    repo.write("log.jsonl", "")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(repo.layout.home))
        assert repo.journal.seq == 0
    assert repo.commit() == 0
    assert repo.journal.seq == 1


def test_a_trailer_in_the_users_commit_costs_no_event(repo: Repository) -> None:
    repo.git("commit", "--allow-empty", "-m", "Mine\n\nHive-Log: 999")
    repo.send()
    assert repo.commit() == 2
    assert reports(repo) == []
    assert repo.trailers("main") == ["Hive-Log: 2"]
