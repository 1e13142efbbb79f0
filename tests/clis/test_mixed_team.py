"""Claude Code, Codex, Gemini CLI and OpenCode in one hive, against the mock model."""

import json
import re
import subprocess
import sys

import pytest

from tests.clis.fixtures import CLIS
from tests.clis.mock_model_dialects import TOOL_RESULT
from tests.team import Team

pytestmark = [pytest.mark.clis, pytest.mark.timeout(400)]

_OPENING = re.compile(r"Mail for you, .*? \(`([\w-]+)`\):(.*?)(?:# The job that|\Z)", re.DOTALL)


@pytest.fixture
def team(tmp_path, clis_env):
    with Team(tmp_path, env=clis_env, patience=300) as team:
        yield team


def play_by_mail(mock_model, steps_for):
    """The model's steps in a turn are `steps_for(agent id, the turn's new mail)`. A step may be a function."""

    def choose(asked, body):
        record(asked, body)
        steps = []
        for text in asked.said() if asked.tools else ():
            if text is TOOL_RESULT:
                steps = steps[1:]
            elif openings := _OPENING.findall(text):
                steps = steps_for(*openings[-1])
        step = steps[0] if steps else {"text": "ok"}
        return step() if callable(step) else step

    record, mock_model.choose = mock_model.choose, choose


def test_four_clis_pass_one_job_along_under_one_policy(team, hive, mock_model):
    rules = {"*": "allow", "bash": {"*": "allow", "touch forbidden": {"action": "deny", "reason": "not that file"}}}
    (team.root / "permissions.json").write_text(json.dumps({"permission": rules}))
    for name in CLIS:
        team.add(name, provider=name)

    def steps_for(name, mail):
        if answer := re.search(r"trail: [\w ]+", mail):
            return [{"text": f"{answer[0]} {name}"}]
        steps = [{"shell": "touch forbidden"}, {"shell": f"touch {name}"}]
        if name == CLIS[-1]:
            return [*steps, {"mcp": "hive:memory_add", "input": {"text": "It arrived."}}, {"text": f"trail: {name}"}]
        mail = {"to": CLIS[CLIS.index(name) + 1], "body": "Pass it on."}
        return [*steps, {"mcp": "hive:send_mail", "input": mail}, {"text": "passed on"}]

    play_by_mail(mock_model, steps_for)
    team.up()
    assert team.ask(CLIS[0], "Pass it on.") == "trail: " + " ".join(reversed(CLIS))
    team.run("down")
    assert sorted(path.name for path in team.cwd.iterdir()) == sorted(CLIS)
    for name in CLIS:
        assert re.search(r"1\. denied: .*not that file.*\n\n```\nbash: touch forbidden\n", team.records(name)[0]), name
    cost = team.json("cost")["agents"]
    assert {name: bool(cost[name]["tokens"]) for name in CLIS} == dict.fromkeys(CLIS, True)
    assert (cost["claude"]["usd"] > 0, cost["codex"]["usd"]) == (True, None)
    assert (len(team.events("memory_added")), team.processes()) == (1, [])


@pytest.mark.parametrize("provider", CLIS)
def test_a_budget_stops_a_real_turn(team, hive, mock_model, provider):
    team.add("ada", provider=provider, budget={"tokens": 300})
    team.up()
    job = hive.send("ada", mock_model.play(*({"shell": f"touch {n}", "delay": 0.3} for n in range(8)), {"text": "all"}))
    assert "budget.tokens" in team.eventually(lambda: team.alerts("fault"))[0].text
    # The third call crosses the limit. A CLI may report it only once it has begun the fourth.
    assert (len(mock_model.requests) <= 4, len(list(team.cwd.iterdir())) <= 3, hive.inbox("ada")) == (True, True, [job])
    team.add("ada", budget=None)
    assert team.answer_to(job).body == "all"


def test_a_real_cli_that_repeats_one_failing_call_is_stopped(team, hive, mock_model):
    team.add("ada", provider="claude", max_repeats=4)
    team.up()
    assert "one call failed 4 times" in team.ask("ada", mock_model.play(*[{"shell": "ls missing"}] * 20), status=1)


PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "import calc\n\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n",
    "CHANGES": "",
}


def test_hive_run_fixes_a_conflict_and_a_failed_check_and_leaves_hive_main_green(team, hive, mock_model, tmp_path):
    for name, text in PROJECT.items():
        (team.cwd / name).write_text(text)
    for arguments in (["init", "-qb", "trunk"], ["add", "."], ["commit", "-qm", "Start"]):
        team.git(*arguments, cwd=team.cwd)
    before = team.git("rev-parse", "HEAD", cwd=team.cwd)

    def once(condition, step):
        return lambda: team.eventually(condition) and step

    def steps_for(name, mail):
        if name == "lead" and "From `human`" in mail:
            tasks = [{"title": "Fix add", "owner": "coder-1"}, {"title": "Write double", "owner": "coder-2"}]
            return [*({"mcp": "hive:task_add", "input": task} for task in tasks), {"text": "assigned"}]
        if name == "lead":
            return [{"shell": f"hive merge {re.search('From `(.*?)`', mail)[1]}"}, {"text": "Both are merged."}]
        if name == "coder-1":
            together = once(lambda: team.events("usage", agent="coder-2"), {"text": "add is fixed"})
            return [{"shell": "sed -i 's/a - b/a + b/' calc.py && echo add > CHANGES"}, together]
        if "conflicts with" in mail:
            return [
                {"shell": "git merge hive/main"},
                {"shell": "printf 'add\\ndouble\\n' > CHANGES"},
                {"text": "resolved"},
            ]
        if "fails the check" in mail:
            return [{"shell": "sed -i 's/== 5/== 4/' test_double.py"}, {"text": "fixed"}]
        test = {
            "write": str(team.home / "worktrees/coder-2/test_double.py"),
            "content": "def test_it():\n    assert 2 * 2 == 5\n",
        }
        return [test, {"shell": "echo double > CHANGES"}, once(lambda: team.events("merged"), {"text": "written"})]

    play_by_mail(mock_model, steps_for)
    check = f"{sys.executable} -m pytest -q -p no:cacheprovider"
    providers = ["--provider", "claude", "--provider", "coder-1=codex", "--provider", "coder-2=opencode"]
    shown = team.run("run", "Make the tests pass, and add double", "--check", check, *providers).stdout
    assert all(part in shown for part in ["Both are merged.", "DONE (2)", "3 files changed", "merge hive/main"])
    merges = [
        (event["agent"], event.get("text", "merged")) for event in team.events(actor="lead") if "merge" in event["kind"]
    ]
    assert [(name, re.search("merged|conflicts|check failed", text)[0]) for name, text in merges] == [
        ("coder-1", "merged"),
        ("coder-2", "conflicts"),
        ("coder-2", "check failed"),
        ("coder-2", "merged"),
    ]
    assert (team.git("rev-parse", "HEAD", cwd=team.cwd), team.git("status", "--porcelain", cwd=team.cwd)) == (
        before,
        "",
    )
    team.git("clone", "-qb", "hive/main", team.cwd, tmp_path / "result")
    assert [pytest_passes(check, folder) for folder in (tmp_path / "result", team.cwd)] == [True, False]
    assert (team.events("approval_asked"), team.processes()) == ([], [])


def pytest_passes(check, folder):
    return subprocess.run(check, shell=True, cwd=folder, capture_output=True, check=False).returncode == 0


def test_a_lead_merges_although_the_check_outlasts_its_shell_call(team, mock_model):
    team.git("init", "-q", cwd=team.cwd)
    team.git("commit", "-qm", "Start", "--allow-empty", cwd=team.cwd)

    def end_the_turn():
        (team.home / "go").touch()
        return {"text": "It is in the queue."}

    def steps_for(name, mail):
        if name != "lead":
            return [{"shell": "touch new"}, {"text": "written"}]
        if "From `human`" in mail:
            return [{"shell": "hive task add Write --owner coder-1"}, {"text": "assigned"}]
        if "Merged hive/coder-1" in mail:
            return [{"shell": "cat new"}, {"text": "It is merged."}]
        return [{"shell": "hive merge coder-1"}, end_the_turn]

    play_by_mail(mock_model, steps_for)
    check = f"until test ! -e new -o -e {team.home}/go; do sleep 0.1; done"
    shown = team.run("run", "Write it", "--team", "pair", "--check", check, "--provider", "claude").stdout
    assert ("It is merged." in shown, "1 file changed" in shown, len(team.events("merged"))) == (True, True, 1)
    assert any("The result comes as mail" in request.conversation for request in mock_model.requests)
