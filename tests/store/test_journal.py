"""An event and its files appear together or not at all, and the log stays in sequence."""

import pytest

from hive_harness.store import log
from tests.history.repository import Repository


def test_an_exception_leaves_nothing_of_a_change(repo: Repository) -> None:
    def fail() -> None:
        with repo.journal.change() as change:
            change.add("noted", "ada", {}, {"note.md": b"note"})
            raise RuntimeError

    with pytest.raises(RuntimeError):
        fail()
    assert repo.journal.record("noted", "ada")["seq"] == 2
    assert not (repo.root / "note.md").exists()


def test_staged_files_are_finished_only_for_logged_events(repo: Repository) -> None:
    repo.write(".staged/1%agents%ada%logged.md", "")
    repo.write(".staged/2%agents%ada%unlogged.md", "")
    assert repo.journal.seq == 1
    assert [path.name for path in (repo.root / "agents/ada").iterdir()] == ["logged.md"]
    assert not list((repo.root / ".staged").iterdir())


@pytest.mark.parametrize(
    ("tail", "next_seq"), [(b'{"seq": 2, "ts"', 2), (b'{"seq": 2, "ts": 1, "kind": "noted", "actor": "ada"}', 3)]
)
def test_a_last_line_with_no_newline_is_cut_unless_whole(repo: Repository, tail: bytes, next_seq: int) -> None:
    with (repo.root / "log.jsonl").open("ab") as file:
        file.write(tail)
    assert repo.send()["seq"] == next_seq
    assert repo.journal.log.damaged_lines() == []


def test_events_are_read_across_segments(repo: Repository, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(log, "ROLL_AT", 300)
    events = [repo.send() for _ in range(8)]
    assert len(repo.journal.log.files()) > 2
    assert repo.journal.after(3) == events[2:]
