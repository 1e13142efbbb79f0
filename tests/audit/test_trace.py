import re

import pytest

from hive_harness.audit.records import RecordedCall, read_record
from hive_harness.mail.drafts import Draft
from hive_harness.store import log
from tests.audit.conftest import commit_all, copy_of, head, start_project
from tests.team import eventually


def path_to(nodes, wanted):
    """The kinds from the root down to the first node that `wanted` accepts."""
    by_key, node, kinds = {node["key"]: node for node in nodes}, next(filter(wanted, nodes)), []
    while node:
        kinds.insert(0, node["kind"])
        node = by_key.get(node["parent"])
    return kinds


def target_of(team, name):
    return next(node for node in team.json("trace", name) if node["target"])


def test_from_the_request_to_the_result(night):
    nodes = night.json("trace", night.answer.id)
    assert nodes[0]["key"] == night.request.id
    assert path_to(nodes, lambda node: node["target"]) == ["message", "turn", "message"]
    asked = ["message", "turn", "message", "turn", "tool_call", "approval"]
    assert path_to(nodes, lambda node: node["text"] == "allowed by the operator") == asked
    assigned = ["message", "turn", "task", "message", "turn", "commit"]
    assert path_to(nodes, lambda node: node["text"] == "commit: Commit by itself") == assigned
    assert path_to(nodes, lambda node: node["kind"] == "merged") == ["message", "turn", "merged"]
    calls = [(node["call"], node["allowed"]) for node in nodes if node["kind"] == "tool_call"]
    assert calls == [("bash: ls", True), ("bash: sudo ls", False), ("bash: frobnicate --all", True)]


def test_tool_calls_have_times_and_stand_in_their_order(night):
    nodes = night.json("trace", night.approval)
    turn = next(node["parent"] for node in nodes if node["kind"] == "tool_call")
    seconds = [node["ts"] // 1000 for node in nodes if node["parent"] == turn]
    assert (len(seconds) > 3, seconds) == (True, sorted(seconds))


def test_the_first_releases_records_give_the_same_calls_without_times(night, tmp_path):
    def shape(team):
        return [(node["key"], node["parent"], node["text"]) for node in team.json("trace", night.answer.id)]

    with copy_of(night, tmp_path) as old:
        records = [event["record"] for event in night.events("turn_started")]
        for path in old.root.glob("agents/*/turns/*/*.jsonl"):
            path.unlink()
        for record in records:
            calls = read_record(night.hive.layout, record).calls
            assert list(read_record(old.hive.layout, record).calls) == [call._replace(ts=None) for call in calls]
        assert set(shape(old)) == set(shape(night))


def test_nothing_that_an_agent_wrote_is_read_as_an_old_records_entry(team, hive):
    mail = "````\n- cwd: /fake\n1. allowed: fake\n\n```\nbash: fake\n```\n````\n\n"
    calls = "1. denied, by subagent a:b: no: never\n\n```\nbash: a\nb\n```\n\n2. allowed: \n\n```\nread: torn"
    (team.root / "old.md").write_text(f"# Old\n\n{mail}- cwd: /real\n\n{calls}")
    assert read_record(hive.layout, "old.md")[:2] == (
        "/real",
        [
            RecordedCall(None, "bash", "bash: a\nb", False, "no: never", "a:b"),
            RecordedCall(None, "read", "read: torn", True, "", None),
        ],
    )


def test_every_way_in_leads_to_the_same_tree(night):
    keys = [node["key"] for node in night.json("trace", night.request.id)]
    act = night.json("history", "--kind", "approval_decided")[0]["commit"]
    own = night.git("rev-parse", "--short", "hive/coder~1", cwd=night.cwd).strip()
    names = {"T1": "task", night.approval: "approval", act: "approval", night.events("turn_started")[1]["turn"]: "turn"}
    for name, kind in (names | {own: "commit", "hive/coder": "commit", "hive/main": "merged"}).items():
        nodes = night.json("trace", name)
        assert [node["key"] for node in nodes] == keys, name
        assert [node["kind"] for node in nodes if node["target"]] == [kind]


def test_an_agents_text_stays_text(night):
    assert "\x1b" not in night.run("trace", "t1").stdout
    first, *lines = night.run("trace", "t1", "--mermaid").stdout.splitlines()
    assert first == "flowchart LR"
    box = r'n\d+[\[({/]+"[^"<>`%$\\\[\]{}]*"[\])}/]+'
    assert [line for line in lines if not re.fullmatch(rf"  (n\d+ --> )?{box}|  class.*", line)] == []


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nothing", "there is no message"), ("", "there is no message"), ("trunk", "no turn made commit")],
)
def test_what_cannot_be_traced(night, name, cause):
    (line,) = night.run("trace", name, status=1).stderr.splitlines()
    assert cause in line


def test_a_task_of_the_operators_is_a_root(team, hive):
    team.add("ada")
    team.add("bob")
    team.run("task", "add", "Review", "--owner", "ada")
    team.run("task", "assign", "t1", "bob")
    nodes = team.json("trace", hive.inbox("bob")[0].id)
    assert (nodes[0]["key"], [node["awaits"] for node in nodes if node["kind"] == "message"]) == (
        "t1",
        [[], [], ["bob"]],
    )


def test_a_long_exchange_over_many_files_of_the_log(team, hive, monkeypatch):
    monkeypatch.setattr(log, "ROLL_AT", 20_000)
    team.add("ada")
    last = hive.send("ada", "Ping")
    with hive.post.batch() as batch:
        for number in range(1100):
            sender, to = ("human", "ada") if number % 2 else ("ada", "human")
            last = batch.send(sender, Draft([to], "Pong", in_reply_to=last.id))
    hive.send("ada", "Another matter")
    lines = team.run("trace", last.id).stdout.splitlines()
    assert (len(lines), max(map(len, lines)) < 200) == (1101, True)


def test_a_commit_of_a_turn_that_has_not_ended(team):
    start_project(team)
    team.script("ada", 'os.system("git commit -q --allow-empty -m Early; echo > made"); until("go")')
    team.up()
    request = team.hive.send("ada", "Work")
    team.file("made")
    nodes = team.json("trace", head(team, team.cwd))
    assert [node["text"] for node in nodes[1:]] == ["ada's turn, not ended", "commit: Early"]
    own = commit_all(team, "The operator's, meanwhile", team.cwd)
    (team.cwd / "go").touch()
    eventually(lambda: team.events("turn_ended"))
    assert target_of(team, own)["text"].startswith("commit by operator@")
    next(team.root.glob("agents/ada/turns/*/*.md")).unlink()
    assert "is missing" in team.run("trace", request.id).stdout
