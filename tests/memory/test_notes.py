import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hive_harness.memory.index import Index
from hive_harness.memory.notes import LONGEST, Checkpoint, Note, NoteParser
from tests.memory.team import Team


def parse(text: str) -> list[Note]:
    return NoteParser(text.encode(), Checkpoint()).notes


def test_items_and_paragraphs_are_notes_with_their_headings() -> None:
    text = "# Memory — Ada\n\nloose\nlines\n## Build ##\n- one\n  goes on\n  * two\n### CI\n1. three\n---\n## Db\nfour"
    assert [(note.line, note.heading, note.text) for note in parse(text)] == [
        (3, "", "loose\nlines"),
        (6, "Build", "one\ngoes on"),
        (8, "Build", "two"),
        (10, "Build > CI", "three"),
        (13, "Db", "four"),
    ]


def test_nothing_in_a_code_fence_is_a_heading_or_an_item() -> None:
    code = "````sh\n# comment\n\n- flag\n```\n````"
    assert [(note.heading, note.text) for note in parse(f"{code}\n- after\n")] == [("", code), ("", "after")]


def test_an_open_fence_ends_at_the_next_added_note() -> None:
    assert parse("```\ncode\n- 2025-01-02: later\n")[-1][:5] == (3, 0, "", "2025-01-02", "2025-01-02: later")


@pytest.mark.parametrize(
    ("text", "date"),
    [
        ("## 2025-03-04\n### Topic\n- x", "2025-03-04"),
        ("## Standup, 4th March 2025\n- x", "2025-03-04"),
        ("## Mar 4, 2025\n- x", "2025-03-04"),
        ("## 2025-03-04\n- [2025/5/6] x", "2025-05-06"),
        ("- 2025-03-04: x\n\n  # more\n  - and more", "2025-03-04"),
        ("- 2025-03-04: x\n- another", None),
        ("## 2025-13-45\n- x", None),
        ("- it expires on 2025-03-04", None),
    ],
)
def test_dates(text: str, date: str | None) -> None:
    assert parse(text)[-1].date == date


def test_a_long_paragraph_is_split_and_each_piece_has_its_own_line() -> None:
    lines = [f"line {number} of a file with no list at all" for number in range(1, 200)]
    notes = parse("\n".join(lines))
    assert [line for note in notes for line in note.text.split("\n")] == lines
    assert all(len(note.text) <= LONGEST and note.text.startswith(f"line {note.line} ") for note in notes)


_PIECES = [
    "- a",
    "- b",
    "-",
    " ",
    "c",
    "\n",
    "\n",
    "\n\n",
    "## h",
    "# 2025-01-02",
    "```",
    "---",
    "- 2025-03-04: d",
    "long " * 90,
]
_TEXTS = st.lists(st.sampled_from(_PIECES), max_size=12).map("".join)


@settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(["append", "append", "prepend", "replace"]), _TEXTS), max_size=6))
def test_any_edits_leave_the_index_as_a_rebuild_would(team: Team, edits: list[tuple[str, str]]) -> None:
    def contents() -> list[tuple[object, ...]]:
        team.memory.mine()
        with Index(team.home / "palace").open() as db:
            sql = "SELECT position, line, section, n.heading, n.date, n.text, w.* FROM words w LEFT JOIN notes n"
            return db.execute(f"{sql} ON id = w.rowid ORDER BY position").fetchall()

    text = ""
    team.write("ada", text)
    for how, piece in edits:
        text = {"append": text + piece, "prepend": piece + text, "replace": piece}[how]
        team.write("ada", text)
        team.memory.mine()
    updated = contents()
    team.index.unlink()
    assert updated == contents()
