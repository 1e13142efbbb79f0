"""The gate and its approvals, asked directly. `tests/clis` asks through the real programs."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_harness.base.secrets import Masker
from hive_harness.operations import command_rules
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.judge import Gate
from tests.team import eventually


def bash(command):
    return ToolCall("bash", {"command": command})


ASKED = bash("deploy --token hunter2hunter2")


@pytest.fixture
def gate(team, hive):
    gate = Gate(hive, "ada", command_rules)
    gate.open_for(team.add("ada"), Masker(["hunter2hunter2"]))
    return gate


@pytest.fixture
def ask(team, gate):
    """Gives the coming verdict, and the approval."""

    def start(call=ASKED):
        verdict = pool.submit(gate.judge, call)
        return verdict, eventually(team.hive.approvals.pending)[0]

    with ThreadPoolExecutor() as pool:
        yield start
        gate.close()


def test_the_policy_decides_and_an_edit_applies_to_the_next_call(team, gate):
    call = ToolCall("bash", {"command": "ls"})
    assert gate.judge(call).allowed
    team.run("agent", "add", "ada", "--set", "permission={bash: {'ls *': {action: deny, reason: use tree}}}")
    verdict = gate.judge(call)
    assert (verdict.allowed, "use tree" in verdict.reason, "identity.md" in verdict.reason) == (False, True, True)


def test_an_approval_allows_one_call_and_is_in_git(team, ask):
    verdict, _ = ask()
    [listed] = team.json("approvals")
    assert (listed["agent"], listed["tool"], listed["input"]) == ("ada", "bash", {"command": "deploy --token [masked]"})
    assert team.alerts("approval")[0].fix.startswith(f"hive approve {listed['id']}")
    team.run("approve", listed["id"])
    assert verdict.result().allowed
    assert team.history("approvals")[-1] == "human: ada is allowed: bash: deploy --token [masked]"
    assert "hunter2" not in team.git("log", "-p")
    assert "allowed already" in team.run("deny", listed["id"], status=1).stderr
    assert ask()[1]["id"] != listed["id"]


def test_always_lasts_until_the_hive_goes_down(team, gate, ask):
    def checked():
        return team.json("permissions", "check", "ada", "bash", json.dumps(ASKED.input))["state"]

    verdict, approval = ask()
    team.run("approve", approval["id"], "--always")
    assert (verdict.result().allowed, gate.judge(ASKED).allowed, checked()) == (True, True, "allow")
    team.run("down")
    assert checked() == "ask"


def test_a_denied_agent_is_told_the_reason(team, ask):
    verdict, approval = ask()
    team.run("deny", approval["id"], "--reason", "not on a Friday")
    assert (verdict.result().allowed, verdict.result().reason) == (False, "the operator denied this: not on a Friday")


def test_the_file_can_be_edited_and_a_broken_one_decides_nothing(team, ask):
    verdict, approval = ask()
    path = team.root / f"approvals/{approval['id']}.json"
    text = path.read_text()
    path.write_text(text.replace('"decision": null', '"decision": "alow"'))
    assert f"{path}:2" in team.alerts("approval_file")[0].text
    assert not verdict.done()
    path.write_text(text.replace('"decision": null', '"Decision": " Allow "'), encoding="utf-16")
    assert verdict.result().allowed
    team.hive.settle()
    assert "Hive-Attribution: inferred" in team.git("log", "-1", "--author=human")


def test_no_answer_in_time_denies(team, gate):
    gate.open_for(team.add("ada", approval_timeout=0.1), Masker())
    verdict = gate.judge(ASKED)
    assert (verdict.allowed, "within 0.1 s" in verdict.reason, team.alerts()) == (False, True, [])


def test_on_ask_deny_says_no_at_once_and_lists_the_calls_under_one_alert(team, gate):
    team.configure(on_ask="deny")
    gate.open_for(team.add("ada"), Masker(["hunter2hunter2"]))
    verdict = gate.judge(ASKED)
    assert (verdict.allowed, "Do not retry" in verdict.reason) == (False, True)
    [alert] = team.alerts()
    verdicts = [gate.judge(call).allowed for call in (ASKED, bash("git push"), bash("ls"), bash("cat .env"))]
    assert (verdicts, team.alerts(), team.json("approvals")) == ([False, False, True, False], [alert], [])
    listed = [(call["input"]["command"], call["times"]) for call in team.json("approvals", "--denied")]
    assert listed == [("deploy --token [masked]", 2), ("git push", 1)]
    assert "command: git push" in team.run("approvals").stdout
    assert "git push" in team.json("history", "--summary")["agents"]["ada"]["refused"][-1]["text"]
    assert "for the operator" in team.run("approvals", "--clear", env={"AGENT_ID": "ada"}, status=1).stderr
    team.run("approvals", "--clear")
    assert (team.alerts(), team.run("approvals").stdout) == ([], "Nothing waits.\n")
    gate.judge(ASKED)
    assert (team.alerts(), len(team.json("approvals", "--denied"))) == ([alert], 1)
    team.run("verify")


def test_an_agents_own_on_ask_counts_first(team, gate, ask):
    team.configure(on_ask="deny")
    gate.open_for(team.add("ada", on_ask="wait"), Masker())
    verdict, approval = ask()
    team.run("approve", approval["id"])
    assert verdict.result().allowed


def test_an_approval_does_not_lift_a_deny_that_came_meanwhile(team, ask):
    verdict, approval = ask()
    team.add("ada", permission={"bash": {"deploy *": "deny"}})
    team.run("approve", approval["id"])
    assert not verdict.result().allowed


def test_a_failure_in_the_gate_denies(team, gate):
    (team.root / ".staged").rmdir()
    (team.root / ".staged").touch()
    verdict = gate.judge(ASKED)
    (team.root / ".staged").unlink()
    assert (verdict.allowed, "permission check failed" in verdict.reason) == (False, True)


def test_a_project_loosens_the_policy_only_once_it_is_trusted(team, gate):
    team.add("ada", provider="claude")
    (team.cwd / ".hive").mkdir()
    (team.cwd / ".hive/permissions.json").write_text('{"permission": {"bash": {"deploy *": "allow"}}}')
    assert team.alerts("trust")[0].fix == f"hive trust {team.cwd}"
    team.run("trust")
    assert (gate.judge(ASKED).allowed, team.alerts()) == (True, [])
    assert team.history("trust.json")[0].startswith("human: Trust the policy of ")


def test_a_broken_policy_is_an_alert_with_its_line(team, gate):
    (team.root / "permissions.json").write_text('{"permission":\n {"bash": oops}}')
    assert "permissions.json:2" in team.alerts("policy")[0].text
    assert team.json("permissions", "check", "ada", "bash", '{"command": "ls"}')["state"] == "ask"
