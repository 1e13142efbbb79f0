"""Replace and forget notes, and be shown those that say the same."""

import shutil
import sqlite3

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.memory import MemoryHit
from tests.memory.team import Team


def lines(hits: list[MemoryHit]) -> list[int]:
    return sorted(hit.line for hit in hits)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_replaced_note_keeps_its_bytes_and_is_found_only_on_request(team: Team, encoding: str) -> None:
    path = team.write("ada", before := "- The port is 80.\r\n".encode(encoding))
    team.memory.add("The port is 81.", "ada", replaces="Ada:1")
    assert path.read_bytes().startswith(before)
    assert lines(team.memory.search("port")) == [2]
    assert sorted((hit.line, hit.retired) for hit in team.memory.search("port", include_retired=True)) == [
        (1, True),
        (2, False),
    ]
    assert "is 80" not in team.memory.wake_up("ada", "the port")
    team.memory.forget(f"{path}:2")
    assert (team.memory.search("port ada holds"), team.memory.wake_up("ada")) == ([], "")


def test_anothers_note_stays_retired_when_the_agent_that_replaced_it_is_gone(team: Team) -> None:
    path = team.write("ada", "- The port is 80.\n- Lunch is at noon.\n")
    team.write("bob", "")
    team.memory.add("The port is 81.", "bob", "bob", replaces="agents/ada/memory.md:1")
    assert [(hit.agent, hit.line) for hit in team.memory.search("port")] == [("bob", 1)]
    assert [(event["actor"], event["subject"], event["files"]) for event in team.journal.after(0)] == [
        ("bob", "The port is 81.", ["agents/bob/memory.md"]),
        ("bob", "ada:1 no longer holds: The port is 80.", ["agents/ada/memory.md"]),
    ]
    shutil.rmtree(team.path("bob").parent)
    assert team.lines("port") == []
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
    assert team.best("port") == (1, "The port is 80.")


def test_the_same_note_stays_retired_when_lines_move_or_the_index_is_rebuilt(team: Team) -> None:
    path = team.write("ada", "- zebra twin\n- zebra twin\n- zebra third\n")
    team.memory.forget("ada:2")
    assert lines(team.memory.search("zebra")) == [1, 3]
    path.write_text("- zebra on top\n" + path.read_text())
    assert lines(team.memory.search("zebra")) == [1, 2, 4]
    shutil.rmtree(team.home / "palace")
    assert lines(team.memory.search("zebra")) == [1, 2, 4]


def test_a_forgotten_text_can_be_noted_again(team: Team) -> None:
    team.write("ada", "")
    team.memory.add("zebra", "ada"), team.memory.forget("ada:1"), team.memory.add("zebra", "ada")
    assert lines(team.memory.search("zebra")) == [3]


def test_a_note_is_retired_with_its_pieces_and_what_is_indented_below_it(team: Team) -> None:
    team.write("ada", "- zebra\n" + "  and a long zebra line\n" * 60 + "  - zebra below\n  - zebra too\n- zebra next\n")
    team.memory.forget("ada:62")
    assert lines(team.memory.search("zebra"))[-2:] == [63, 64]
    team.memory.forget("ada:50")
    assert lines(team.memory.search("zebra")) == [64]


@pytest.mark.parametrize(
    ("note", "cause"),
    [
        *((note, "no note at") for note in ("ada:0", "ada:1", "ada:4", "ada:99", "agents/eve/memory.md:1")),
        *((note, "AGENT:LINE") for note in ("", "ada", "ada:-1", "2", "ada:" + "9" * 30, "../ada:2")),
        ("eve:2", "no agent"),
        ("ada:3", "retired already"),
    ],
)
def test_a_wrong_name_changes_nothing(team: Team, note: str, cause: str) -> None:
    path = team.write("ada", "# Memory\n- one\n- two\n")
    team.memory.forget("ada:3")
    before = path.read_bytes()
    for call in (lambda: team.memory.forget(note), lambda: team.memory.add("new", "ada", replaces=note)):
        with pytest.raises(HiveError, match=cause):
            call()
    assert path.read_bytes() == before


def test_similar_notes_by_their_words(team: Team) -> None:
    team.write("ada", "- 2025-01-01: The orders API counts pages from 1.\n- The orders API needs a token.\n")
    assert lines(team.memory.similar("the orders api counts its pages from 0", "ada")) == [1]
    assert team.memory.similar("The orders API is slow on Mondays", "ada") == []
    team.memory.forget("ada:1")
    assert team.memory.similar("The orders API counts pages from 1.", "ada") == []


def test_similar_notes_by_their_meaning(with_model: Team) -> None:
    with_model.write("ada", "- The user wants short commit messages\n- Commit messages are in English\n")
    assert lines(with_model.memory.similar("The user prefers brief commit messages", "ada")) == [1]


def test_the_vectors_of_another_releases_index_are_kept(with_model: Team) -> None:
    with_model.write("ada", "- A retry charges the card again.\n- The logo is green.\n")
    assert with_model.memory.mine().embedded == 2
    old = with_model.index.rename(with_model.index.with_name("notes-0.db"))
    db = sqlite3.connect(old)
    db.executescript("DROP TABLE retirements")
    db.close()
    assert (with_model.memory.mine().embedded, with_model.best("customer billed twice")[0]) == (0, 1)
