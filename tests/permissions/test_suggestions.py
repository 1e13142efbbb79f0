"""`hive permissions suggest`. Every command is only judged."""

import json

import pytest

from hive_harness.base import jsonc
from hive_harness.base.secrets import Masker
from hive_harness.operations import command_rules
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.judge import Gate


def bash(command):
    return ToolCall("bash", {"command": command})


@pytest.fixture
def past(team, hive):
    """Makes calls that end as `allow`, as `deny` by the operator, or with no answer."""
    team.add("ada")

    def make(ending, *calls):
        for call in calls:
            if ending in ("on_ask", "timeout"):
                gate, on_ask = Gate(hive, "ada", command_rules), "deny" if ending == "on_ask" else "wait"
                gate.open_for(team.add("ada", on_ask=on_ask, approval_timeout=0), Masker(["hunter2hunter2"]))
                gate.judge(call)
            else:
                asked = hive.approvals.ask("ada", str(call.input), {"tool": call.tool, "input": call.input})
                hive.approvals.decide(asked, ending, "", "human")

    return make


def state_of(team, call):
    return team.json("permissions", "check", "ada", call.tool, json.dumps(call.input))["state"]


def paste(team):
    """As the output says: each rule at the end of its map."""
    document = jsonc.read_file(team.root / "permissions.json")
    for surface, entry in jsonc.loads(team.run("permissions", "suggest").stdout)["permission"].items():
        before = document["permission"].get(surface)
        document["permission"][surface] = before | entry if isinstance(before, dict) else entry
    (team.root / "permissions.json").write_text(json.dumps(document))


def test_the_rules_allow_those_calls_and_tell_approved_from_unanswered(team, past):
    approved = [bash("terraform plan -out a"), bash("cd api && terraform plan | tail"), bash("git push origin fix")]
    unanswered = [ToolCall("mcp", {"server": "jira", "tool": "search"}), ToolCall("websearch", {"query": "a"})]
    late = ToolCall("read", {"path": "/srv/data/a.csv"})
    past("allow", *approved, approved[0], bash("ls"))
    past("on_ask", *unanswered)
    past("timeout", late)
    rules = team.json("permissions", "suggest")["rules"]
    assert {rule["pattern"]: (rule["approved"], rule["on_ask"], rule["timed_out"]) for rule in rules} == {
        "terraform plan *": (3, 0, 0),
        "git push origin fix": (1, 0, 0),
        "jira:search": (0, 1, 0),
        "*": (0, 1, 0),
        "/srv/data/a.csv": (0, 0, 1),
    }
    assert "never approved; timed out 1 time" in team.run("permissions", "suggest").stdout
    paste(team)
    assert {state_of(team, call) for call in (*approved, *unanswered, late)} == {"allow"}
    assert [state_of(team, bash(line)) for line in ("terraform apply", "git push origin fix -f")] == ["ask", "deny"]
    assert "No rule to suggest" in team.run("permissions", "suggest").stdout


def test_what_the_operator_denied_is_never_allowed(team, past):
    past("allow", *map(bash, ("helm diff a", "helm diff b", "make && helm diff prod", "deploy")))
    past("deny", bash("helm diff prod"), bash("deploy"))
    found = team.json("permissions", "suggest")
    assert found["permission"] == {"bash": {"helm diff a": "allow", "helm diff b": "allow"}}
    assert [call["why"] for call in found["no_rule"]] == ["you denied a call that needs it"]


def test_nothing_wide_dangerous_or_useless_is_proposed(team, past):
    team.add("ada", permission={"bash": {"lint *": "ask"}})
    lines = [
        "rm -r /srv/a/b",
        "kill 1",
        "gh auth token",
        "sudo make",
        "sh -c make",
        "ssh a $X",
        "lint a",
        "ls ~",
        "ls /",
    ]
    past("allow", *map(bash, lines), ToolCall("read", {"path": "~/.bashrc"}), ToolCall("edit", {"path": ".mcp.json"}))
    past("on_ask", bash("login hunter2hunter2"))
    past("allow", bash("kubectl delete pod a"), bash("kubectl delete pod b"))
    found = team.json("permissions", "suggest")
    assert [rule["pattern"] for rule in found["rules"]] == ["kubectl delete pod a", "kubectl delete pod b"]
    assert len(found["no_rule"]) == len(lines) + 3


def test_a_rule_that_asks_is_lifted_only_for_what_the_operator_has_approved(team, past):
    past("on_ask", bash("git push"), bash("git fetch"), bash("make && pip install rich"))
    past("allow", bash("pip install rich"))
    found = team.json("permissions", "suggest")
    assert found["permission"] == {"bash": {"git fetch": "allow", "pip install rich": "allow"}}
    assert ["never approved" in call["why"] for call in found["no_rule"]] == [True]


def test_a_surface_with_one_verdict_keeps_it(team, past):
    (team.root / "permissions.json").write_text('{"permission": {"*": "allow", "bash": "ask"}}')
    past("allow", bash("make"))
    paste(team)
    assert [state_of(team, bash(line)) for line in ("make", "deploy")] == ["allow", "ask"]


def test_it_is_the_operators(team):
    team.add("ada")
    assert "for the operator" in team.run("permissions", "suggest", env={"AGENT_ID": "ada"}, status=1).stderr
    assert state_of(team, bash("hive permissions suggest")) == "deny"
