"""The notes that a model is given with its jobs."""

from collections.abc import Iterator
from pathlib import Path

import psutil
import pytest

from hive_harness.base.locks import FileLock
from hive_harness.store.pid_file import PidFile
from tests.memory.team import MODEL, repository
from tests.runtime.models import Vendor, vendors
from tests.team import Team, eventually

__all__ = ["vendors"]

CARD = "A retry charges the card again unless Idempotency-Key is set"
LOGO = "The logo must stay green"


@pytest.fixture
def team(tmp_path: Path, vendors: tuple[Vendor, Vendor]) -> Iterator[Team]:
    """Ada is a model, and Bob has the notes."""
    with Team(tmp_path) as team:
        repository(team.cwd)
        vendors[0].add(team, "ada"), team.add("bob")
        yield team


@pytest.fixture
def noted(team: Team) -> Team:
    team.hive.memory.add(CARD, "bob"), team.hive.memory.add(LOGO, "bob")
    return team


def given(team: Team, text: str, to: str = "ada") -> list[str]:
    """What the trace of a new job says that it came with."""
    job = team.hive.send(to, text)
    team.answer_to(job)
    eventually(lambda: team.events("turn_ended", conversation=job.id))
    return [node["ref"] for node in team.json("trace", job.id) if node["kind"] == "note"]


def test_each_job_gets_its_notes_and_a_session_none_twice(noted: Team, vendors: tuple[Vendor, Vendor]) -> None:
    team = noted
    team.add("eve", cwd=repository(team.home.parent / "blog"))
    team.hive.memory.add("The logo must stay red", "eve")
    team.up()
    assert [given(team, text) for text in ("Fix the retry", "Draw a logo", "Have lunch")] == [["bob:2"], ["bob:3"], []]
    team.run("down"), team.up()
    assert given(team, "Put the logo on the card") == []
    assert [vendors[0].heard().count(text) for text in (CARD, LOGO, "stay red")] == [1, 1, 0]
    team.run("restart", "ada", "--fresh")
    assert given(team, "Fix the retry") + given(team, "Draw a logo") == ["bob:2", "bob:3"]
    assert f"bob:3 {team.json('memory', 'search', 'green')[0]['text']}" in team.records("ada")[-1]
    assert f"was given the note: {LOGO}  bob:3" in team.run("trace", team.events("turn_started")[-1]["turn"]).stdout


def test_they_match_by_meaning_with_no_model_in_the_runner(noted: Team, model_files: object) -> None:
    noted.configure(embedding_model=MODEL)
    noted.hive.memory_mine()
    noted.up()
    assert given(noted, "Write a poem about autumn") == []
    # On a busy machine the search may give way to keywords, and the record then says so.
    assert eventually(lambda: given(noted, "A customer was billed twice")) == ["bob:2"]
    assert all("took over" in record for record in noted.records("ada")[1:-1])
    runner = psutil.Process(PidFile.of_runner(noted.hive.layout, "ada").live().pid)
    assert not [one.path for one in runner.memory_maps() if "onnxruntime" in one.path or "numpy" in one.path]


def test_they_keep_to_wake_up_size(noted: Team) -> None:
    noted.up()
    given(noted, "Hello")
    for size, count in ((0, 0), (180, 1)):
        noted.configure(wake_up_size=size)
        assert len(given(noted, "Retry the card, and paint the logo green")) == count


def test_a_search_that_hangs_or_fails_does_not_stop_the_turn(noted: Team) -> None:
    noted.up()
    given(noted, "Hello")
    with FileLock(noted.home / "palace/index.lock"):
        assert given(noted, "Fix the retry") == []
    assert "the search for notes was left out: it took over 3 s" in noted.records("ada")[-1]
    eventually(lambda: not any("miner" in " ".join(one.cmdline()) for one in noted.processes()))
    (noted.home / "palace").rename(noted.home / "moved"), (noted.home / "palace").touch()
    assert given(noted, "Draw a logo") == []
    assert "the search for notes was left out" in noted.records("ada")[-1]


def test_with_no_notes_nothing_is_searched(team: Team) -> None:
    team.up()
    assert given(team, "Hello") + given(team, "Again") == []
    assert not (team.home / "palace").exists()


def test_a_program_gets_its_digest_at_every_turn(noted: Team) -> None:
    noted.add("cat", 'cat "$HIVE_PROMPT_FILE"')
    noted.up()
    assert [given(noted, "Fix the retry", "cat") for _ in range(2)] == [["bob:2"]] * 2
