"""The results of tasks and goals, and the board, as search finds them."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.memory.index import Index
from tests.goals.backlog import Backlog
from tests.memory.team import MODEL, repository
from tests.team import Team, eventually


@pytest.fixture
def team(tmp_path: Path) -> Iterator[Team]:
    with Team(tmp_path) as team:
        yield team


def found(team: Team, *arguments: str) -> list[tuple[str, str, str]]:
    hits = team.json("memory", "search", *arguments)
    for hit in hits:
        assert hit["text"].split("\n")[0] in "".join(Path(hit["path"]).read_text().split("\n")[hit["line"] - 1 :][:2])
    return [(hit["kind"], hit["agent"], hit["text"]) for hit in hits]


def test_kind_chooses_and_without_it_the_notes_score_as_before(team: Team) -> None:
    hive, project = team.hive, repository(team.cwd)
    team.add("ada")
    for text in ("A zebra", "A zebra crossing is painted white each spring"):
        hive.memory.add(text, "ada")
    before = team.json("memory", "search", "zebra")
    hive.board_add("No zebra on Fridays")
    hive.task_add("Export", owner="ada"), hive.task_add("Unfinished", body="zebra")
    hive.tasks.finish("t1", "ada", "The zebra needs a BOM")
    (team.root / "tasks/broken.md").write_text("---\nstatus: [done\n---\nzebra\n")
    assert found(team, "zebra", "--kind", "task") == [("task", "ada", "The zebra needs a BOM")]
    assert found(team, "zebra team", "--kind", "board") == [("board", "human", "No zebra on Fridays")]
    assert [hit["project"] for hit in hive.memory_search("export", kind="task")] == [str(project)]
    assert sorted(kind for kind, *_ in found(team, "zebra", "--kind", "all", "--agent", "ada")) == [
        "note",
        "note",
        "task",
    ]
    assert found(team, "zebra BOM", "--kind", "all")[0][0] == "task"
    assert (hive.memory_mine()["results"], team.json("memory", "search", "zebra")) == (2, before)
    (team.root / "tasks/t1.md").unlink()
    assert found(team, "zebra", "--kind", "task") == []
    with pytest.raises(HiveError, match="no kind 'mail'"):
        hive.memory.search("zebra", kind="mail")


def test_a_goal_is_found_by_its_text_and_its_answer(team: Team) -> None:
    backlog = Backlog(team)
    goal = backlog.ready("Paint the zebra", "echo b > b.txt")
    hits = team.json("memory", "search", "zebra", "--kind", "goal")
    assert {(hit["heading"], hit["project"]) for hit in hits} == {("Paint the zebra", str(backlog.project.resolve()))}
    [text, answer] = sorted(found(team, "zebra", "--kind", "goal"), reverse=True)
    assert (text[1:], answer[1:]) == (("human", "Paint the zebra\n$ echo b > b.txt"), ("harness", goal["answer"]))


def test_the_miner_embeds_the_board_of_a_hive_with_no_notes(team: Team, model_files: object) -> None:
    def vectors() -> int:
        with Index(team.home / "palace", "board").open() as db:
            return db.execute("SELECT count(*) FROM vectors").fetchone()[0]

    team.configure(embedding_model=MODEL)
    team.up()
    team.hive.board_add("We release on Thursdays")
    assert eventually(vectors) == 1
    assert found(team, "when to ship", "--kind", "board") == [("board", "human", "We release on Thursdays")]
