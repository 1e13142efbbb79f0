import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from hive_harness.agents.definition import parse_agent
from hive_harness.agents.state import StateFiles, render_instructions
from hive_harness.base.errors import FileError, HiveError
from hive_harness.store.settings import Settings
from tests.history.repository import Repository


@pytest.fixture
def repo(tmp_path: Path) -> Iterator[Repository]:
    repository = Repository.create(tmp_path / "home")
    for agent_id in ("ada", "bob"):
        (repository.root / "agents" / agent_id).mkdir(parents=True)
    yield repository
    repository.journal.close()


@pytest.fixture
def state(repo: Repository) -> StateFiles:
    return StateFiles(repo.journal)


def events(repo: Repository) -> list[tuple[Any, ...]]:
    changes = (event for event in repo.journal.after(0) if event["kind"] == "state_changed")
    return [(event["actor"], event.get("agent"), event["key"], event["files"]) for event in changes]


def render(state: StateFiles, body: str, fields: str = "") -> str:
    text = f"---\nname: Ada\ncwd: work\ncommand: cat\n{fields}---\n{body}"
    return render_instructions(parse_agent("ada", "identity.md", text, state.layout.home, Settings()), state)


def test_each_scope_has_its_file(repo: Repository, state: StateFiles) -> None:
    for key in ("app:repo", "user:lang", "mood", "temp:hint"):
        assert state.set(key, key.upper(), "ada", "ada")
    shared = {"app:repo": "APP:REPO", "user:lang": "USER:LANG"}
    assert state.values(None) == state.values("bob") == json.loads((repo.root / "state.json").read_text()) == shared
    assert state.values("ada") == shared | {"mood": "MOOD", "temp:hint": "TEMP:HINT"}
    assert events(repo) == [
        ("ada", None, "app:repo", ["state.json"]),
        ("ada", None, "user:lang", ["state.json"]),
        ("ada", "ada", "mood", ["agents/ada/state.json"]),
    ]


def test_temp_keys_stay_out_of_the_hive_and_end_with_the_turn(repo: Repository, state: StateFiles) -> None:
    for agent_id in ("ada", "bob"):
        state.set("temp:hint", "hurry", agent_id, "human")
    assert repo.commit() == 0
    assert render(state, "{temp:hint?}") == "hurry"
    state.clear_temp("ada")
    state.clear_temp("ada")
    assert (render(state, "{temp:hint?}"), state.get("temp:hint", "bob")) == ("", "hurry")


def test_only_a_change_is_logged(repo: Repository, state: StateFiles) -> None:
    changed = [state.set("app:x", value, None, "human") for value in (1, 1, True, 1.0, None, None)]
    assert changed == [True, False, True, True, True, False]
    assert state.get("app:x", None) is None
    assert [state.unset("app:x", None, "human") for _ in range(2)] == [True, False]
    assert len(events(repo)) == 5
    with pytest.raises(HiveError, match="hive state set app:x VALUE`"):
        state.get("app:x", None)


def test_other_keys_survive_but_are_read_only_in_their_own_file(repo: Repository, state: StateFiles) -> None:
    kept = {"app:repo": "masked", "role": "boss", "odd key": [10**30, "\ud800é"], "temp:x": 1}
    text = f"// mine\r\n{json.dumps(kept)[:-1]},}}"
    path = repo.write("agents/ada/state.json", text.encode("utf-16"))
    repo.write("state.json", '{"app:repo": "comb", "stray": 1}')
    state.set("mood", "calm", "ada", "human")
    assert json.loads(path.read_text()) == kept | {"mood": "calm"}
    assert state.values("ada") == {"app:repo": "comb", "mood": "calm"}
    assert render(state, "{app:repo}|{role}|{stray?}|{temp:x?}") == "comb|||"


@pytest.mark.parametrize(("text", "line"), [('{\n"app:a": 1\n"app:b": 2}', 3), ("", 1), ("[]", 1), ("null", 1)])
def test_a_broken_file_is_reported_and_kept(repo: Repository, state: StateFiles, text: str, line: int) -> None:
    path = repo.write("state.json", text)
    for use in (
        lambda: state.values("ada"),
        lambda: state.get("app:a", None),
        lambda: state.set("app:a", 2, None, "human"),
        lambda: state.unset("app:a", None, "human"),
        lambda: render(state, "{app:a?}"),
    ):
        with pytest.raises(FileError, match=f"state.json:{line}:"):
            use()
    assert [need.text.split(" ")[0] for need in state.alerts()] == [f"{path}:{line}:"]
    assert (path.read_text(), events(repo)) == (text, [])
    assert render(state, "{agent_id}{mood?}") == "ada"
    path.write_text("{}")
    assert state.alerts() == []


@pytest.mark.parametrize(
    ("key", "value", "agent_id", "words"),
    [
        *((key, 1, "ada", "is not a key") for key in ("", "a-b", "hive:x", "app:", "app:user:x", "1a", "a\nb", "x?")),
        ("mood", 1, None, "--agent ID"),
        ("temp:x", 1, None, "--agent ID"),
        ("role", 1, "ada", "built in"),
        ("mood", 1, "eve", "no agent"),
        ("mood", 1, "..", "no agent"),
        ("mood", float("nan"), "ada", "as JSON"),
        ("mood", {1}, "ada", "as JSON"),
        pytest.param("mood", "x" * 2**20, "ada", "over 1 MB", id="large"),
    ],
)
def test_bad_input_gets_one_line(state: StateFiles, key: str, value: object, agent_id: str, words: str) -> None:
    with pytest.raises(HiveError, match=words) as caught:
        state.set(key, value, agent_id, "human")
    assert "\n" not in str(caught.value)
    assert state.values("ada") == {}


def test_writers_lose_nothing_of_each_other(repo: Repository, state: StateFiles) -> None:
    def write(number: int) -> None:
        journal = Repository(repo.layout.home).journal
        StateFiles(journal).set(f"app:k{number}", number, None, "human")
        journal.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(20)))
    assert state.values(None) == {f"app:k{number}": number for number in range(20)}


def test_built_ins(repo: Repository, state: StateFiles) -> None:
    found = render(
        state, "{agent_id}|{agent_name}|{role}|{cwd}|{provider}|{model}|{agent_dir}|{hive_root}", "role: r\n"
    )
    assert found == f"ada|Ada|r|{repo.layout.home}/work|command||{repo.root}/agents/ada|{repo.root}"


def test_the_projects_artifacts_come_first(repo: Repository, state: StateFiles) -> None:
    repo.write("artifacts/brief", "hive")
    repo.write("artifacts/plan", "plan")
    repo.write("../work/.hive/artifacts/brief", "project")
    assert render(state, "{artifact.brief} {artifact.plan}") == "project plan"


def test_an_unfilled_placeholder_names_the_files_line_and_the_ways_out(repo: Repository, state: StateFiles) -> None:
    with pytest.raises(FileError) as caught:
        render(state, "\nGET /tasks/{id}")
    assert (caught.value.path, caught.value.line) == (f"{repo.root}/agents/ada/identity.md", 7)
    for way_out in ("\\{id}", "template: false", "hive state set id VALUE --agent ada"):
        assert way_out in caught.value.cause
    assert render(state, "GET /tasks/{id}", "template: false\n") == "GET /tasks/{id}"
