import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.memory.files import LIMIT
from tests.memory.team import Team, many_notes


def test_add_appends_a_dated_item_and_logs_it(team: Team) -> None:
    path = team.write("ada", "no line end")
    assert team.memory.add("  Use port 8025\n", "Ada", "ada") == str(path)
    assert re.fullmatch(r"no line end\n- \d{4}-\d\d-\d\d: Use port 8025\n", path.read_text())
    [event] = team.journal.after(0)
    expected = {"kind": "memory_added", "actor": "ada", "agent": "ada", "subject": "Use port 8025"}
    assert event.items() >= (expected | {"files": ["agents/ada/memory.md"]}).items()


def test_add_makes_a_missing_file(team: Team) -> None:
    team.write("ada", "").unlink()
    team.memory.add("first", "ada")
    assert team.path("ada").read_text().startswith("# Memory — Ada\n- ")


def test_a_note_with_code_stays_one_note(team: Team) -> None:
    team.write("ada", "")
    team.memory.add("```sh\n# build\nmake \x1b[2J\n```", "ada")
    team.append("ada", "- next\n")
    assert team.best("make")[1].endswith("# build\n  make \\x1b[2J\n  ```")
    assert team.best("next") == (6, "next")


@pytest.mark.parametrize(
    ("data", "text", "cause"),
    [
        (b"", " \n", "empty"),
        (b"", "x" * 100_001, "over the limit"),
        (b"- caf\xe9\n", "日本", "code page.*save it as UTF-8"),
        ("- cut\n".encode("utf-16")[:-1], "x", "not valid UTF-16"),
    ],
    ids=["empty", "long", "code page", "torn"],
)
def test_a_refused_note_changes_nothing(team: Team, data: bytes, text: str, cause: str) -> None:
    path = team.write("ada", data)
    with pytest.raises(HiveError, match=cause):
        team.memory.add(text, "ada")
    assert (path.read_bytes(), team.journal.seq) == (data, 0)


def test_add_does_not_push_a_file_out_of_the_index(team: Team) -> None:
    os.truncate(team.write("ada", ""), LIMIT - 5)
    with pytest.raises(HiveError, match="would pass the limit"):
        team.memory.add("one too many", "ada")


def test_notes_added_at_once_all_arrive_whole(team: Team) -> None:
    team.write("ada", "")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: team.memory.add(f"note {number}", "ada"), range(20)))
    assert sorted(int(text.split()[-1]) for _, text in team.lines("note")) == list(range(20))


def test_wake_up_has_the_newest_notes_and_those_that_match_the_mail(team: Team) -> None:
    team.write("ada", "## 2025-05-01\n- on top, and newest\n## 2025-01-01\n" + many_notes(300))
    team.write("bob", "## API\n- Lunch is at noon.\n- 2025-02-03: Pagination starts at 1.\n")
    digest = team.memory.wake_up("ada", "Please look into the pagination bug")
    own, matching = digest.split("\n\n")
    assert own.endswith("- on top, and newest (agents/ada/memory.md:2, 2025-05-01)")
    assert "job 299 " in own
    assert "job 0 " not in own
    assert matching.split("\n")[1:] == ["- API: Pagination starts at 1. (agents/bob/memory.md:3, 2025-02-03)"]


@pytest.mark.parametrize("size", [0, 10, 150, 1000, 4000])
def test_wake_up_keeps_to_its_size_and_repeats_nothing(team: Team, size: int) -> None:
    team.configure(wake_up_size=size)
    team.write("ada", many_notes(100) + f"- the cache {'is long ' * 90}\n")
    digest = team.memory.wake_up("ada", "the cache times out")
    entries = [line for line in digest.split("\n") if line.startswith("- ")]
    assert len(digest) <= size
    assert len(set(entries)) == len(entries)
    assert entries or size < 150


def test_wake_up_with_no_notes_is_empty(team: Team) -> None:
    team.write("ada", "# Memory — Ada\n")
    assert team.memory.wake_up("ada", "hello") == ""


def test_wake_up_tells_of_trouble_and_lets_the_turn_go_on(team: Team) -> None:
    team.write("ada", "- x\n")
    (team.home / "palace").write_text("not a folder")
    assert "There is no digest" in team.memory.wake_up("ada")
