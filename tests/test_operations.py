"""One declaration decides who may call an operation, on every interface, and what is committed."""

import functools
import json
import socket
import typing

import click
import pytest

from hive_harness import Hive, HiveError, cli, operations, rpc
from hive_harness.base.version import RPC_VERSION
from hive_harness.operations import Client, Who
from hive_harness.parts import Parts
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.policy import policy_of
from hive_harness.runtime.runner_pool import new_socket
from hive_harness.store import events

TABLE = operations.table()
# What some commands need, beyond one word for each required argument, to get as far as their operation.
EXTRA = {"restore": ["ada", "--to", "1h"], "permissions check": ["ada", "bash", "{}"], "send": ["human", "x"]}


def commands(group=cli.hive, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if not isinstance(command, click.Group) or command.invoke_without_command:
            yield " ".join((*path, name)), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def test_the_gate_denies_just_the_commands_that_the_cli_refuses_an_agent(team, hive):
    policy = policy_of(hive.layout, team.add("ada"), operations.command_rules)
    refused, denied = set(), set()
    for name, command in commands():
        if name not in ("mcp", "completion"):  # They ask nothing of the hive.
            required = ["x" for one in command.params if isinstance(one, click.Argument) and one.required]
            words = [*name.split(), *EXTRA.get(name, required)]
            said = team.run(*words, status=None, env={"AGENT_ID": "ada"}).stderr
            refused |= {name} if f"`hive {name}` is for the operator, not for agent ada" in said else set()
            verdict = policy.check(ToolCall("bash", {"command": f"hive {name}"}))
            denied |= {name} if verdict.state == "deny" and "for the operator" in verdict.reason else set()
    assert refused == denied
    assert {"logs", "prompt", "verify", "doctor", "approve", "library sources add"} <= refused
    assert not {"send", "merge", "task add", "state list", "history", "library sources"} & refused


def test_every_operation_names_a_real_command_and_is_a_documented_method(hive):
    assert {op.command for op in TABLE.values()} - {None, *dict(commands())} == set()
    assert [name for name, op in TABLE.items() if not op.function.__doc__] == []
    assert TABLE.keys() & {*vars(hive), *vars(Parts)} == set()
    assert {name for name, op in TABLE.items() if op.who is not Who.AGENT} <= vars(Hive).keys()


def test_python_can_do_what_the_cli_can(team, hive):
    team.add("ada", "echo pong")
    approval = hive.approvals.ask("ada", "bash: ls", {"tool": "bash", "input": {"command": "ls"}})
    hive.approve(approval)
    assert (hive.approvals.decision(approval).word, hive.approval_list()) == ("allow", [])
    assert (hive.pause("ada")["paused"], hive.agent_show("ada")["status"]) == (True, "paused")
    hive.resume("ada")
    assert hive.up() == hive.status()["supervisor"]["pid"]
    assert hive.ask("ada", "ping", timeout=team.patience)["answers"][0]["body"] == "pong"
    with pytest.raises(HiveError) as raised:
        hive.pause("adda")
    assert (raised.value.text, raised.value.fix) == ("there is no agent 'adda'", "nearest: ada")
    assert (hive.down(), hive.down()) == (True, False)


def test_a_change_through_an_attribute_returns_committed(team, hive):
    team.add("ada")
    approval = hive.approvals.ask("ada", "bash: ls", {"tool": "bash", "input": {}})
    job = hive.send("ada", "?")
    for change in [
        lambda: hive.tasks.add("Count", "human"),
        lambda: hive.tasks.assign("t1", "ada", "human"),
        lambda: hive.tasks.note("t1", "ada", "half-way"),
        lambda: hive.board.add("Friday", "human"),
        lambda: hive.state.set("app:n", 4, None, "human"),
        lambda: hive.approvals.decide(approval, "deny", "", "human"),
        lambda: hive.stuck.withdraw("ada", job.id),
        lambda: hive.memory.add("A note", "ada"),
    ]:
        before = team.git("rev-parse", "HEAD")
        change()
        assert (team.git("status", "--porcelain"), team.git("rev-parse", "HEAD") != before) == ("", True)


def test_listing_tasks_sends_nothing(team, hive):
    team.add("ada")
    (team.root / "tasks/t1.md").write_text("---\ntitle: Count\nowner: ada\n---\n")
    assert hive.tasks.all() == operations.work.task_list(Client(hive, passive=True)) != []
    assert (hive.tasks.show("t1")["status"], hive.inboxes.unread("ada")) == ("open", [])
    assert hive.task_list()[0]["status"] == "doing"  # With no supervisor up, an ordinary client does its work.


def test_every_kind_of_event_has_a_type_and_a_sentence():
    kinds = [kind for one in typing.get_args(events.Event) for kind in typing.get_args(one.__annotations__["kind"])]
    assert sorted(kinds) == sorted(events.KINDS)


@pytest.fixture
def exchange(team, hive):
    team.add("ada")
    hive.layout.agent_run("ada").mkdir(parents=True)
    server = rpc.Server(path := new_socket(hive.layout, "ada"), functools.partial(Client, hive, "ada"))

    def exchange(request):
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
            connection.connect(path)
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.loads(lines.readline())

    yield exchange
    server.close()


def request(operation, **arguments):
    return {"version": RPC_VERSION, "operation": operation, "arguments": arguments}


def test_the_socket_calls_as_its_agent_and_refuses_the_rest(exchange, hive):
    assert exchange(request("send", to="human", body="hello"))["result"]["from"] == "ada"
    assert exchange(request("approve", approval_id="x")) == {
        "version": RPC_VERSION,
        "error": "`hive approve` is for the operator, not for agent ada",
        "fix": "ask `human` by mail",
    }
    for wrong, said in [
        (["status", [], {}], "not 1"),
        (request("status") | {"version": 99}, "not 99"),
        (request("__init__"), "no operation"),
        (request("library_search", cwd="/"), "no operation"),
        (request("send", to="human", body="x", sender="human"), "sender"),
        (request("task_add", title=["x"]), "str"),
        (request("ask", to="human", body="x", watch="print"), "does not understand"),
        (None, "does not understand"),
    ]:
        assert said in exchange(wrong)["error"]
    assert (len(hive.inbox()), hive.task_list()) == (1, [])
