"""The MCP tools, from `hive mcp` and from a runner's socket, through the SDK's own client and line by line."""

import asyncio
import contextlib
import functools
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from hive_harness import operations, rpc
from hive_harness.base.errors import HiveError
from hive_harness.operations.tools import server_for
from hive_harness.runtime.launch import prepare
from hive_harness.runtime.runner_pool import new_socket
from tests.team import HIVE, eventually


@pytest.fixture
def by_hand(team):
    return [*HIVE, "--home", str(team.home), "mcp", "--agent", "me"]


@pytest.fixture
def by_runner(team, hive):
    """The command that a runner gives to its agent's CLI."""
    agent = team.add("me")
    hive.layout.agent_run("me").mkdir(parents=True, exist_ok=True)
    path = new_socket(hive.layout, "me")
    with contextlib.closing(rpc.Server(path, functools.partial(operations.Client, hive, "me"))):
        yield list(prepare(hive, agent, path).mcp.command)


@pytest.mark.parametrize(("way", "mode"), [("by_hand", "legacy"), ("by_runner", "auto")])
def test_a_cli_uses_every_tool(team, hive, request, way, mode):
    command, *arguments = request.getfixturevalue(way)
    team.add("bob", "echo pong", role="answers")
    team.up()
    used = set()

    async def session():
        async with Client(StdioServerParameters(command=command, args=arguments), mode=mode) as client:

            async def call(tool, *, fails=False, **arguments):
                used.add(tool)
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result.content
                return result.content[0].text

            await use_mail(call)
            await use_the_rest(call)
            tools = (await client.list_tools()).tools
            assert {tool.name for tool in tools if tool.description} == used

    async def use_mail(call):
        assert json.loads(await call("send_mail", to="bob", body="ping", wait=True))["answers"][0]["body"] == "pong"
        assert "nearest: bob" in await call("send_mail", to="bbo", body="x", fails=True)
        job = hive.send("me", "Zoë?")
        assert json.loads(await call("read_inbox")) == [job.to_dict()]
        await call("send_mail", to="human", body="here", in_reply_to=job.id)
        await call("ack_mail", message_id=job.id)
        assert [mail["act"] for mail in json.loads(await call("read_thread", message_id=job.id))] == ["request", "done"]
        assert json.loads(await call("list_team"))[0]["role"] == "answers"

    async def use_the_rest(call):
        await call("memory_add", text="The comb is hexagonal.")
        assert "hexagonal" in await call("memory_search", query="comb")
        assert "hexagonal" in await call("memory_wake_up")
        assert "hexagonal" in await call("memory_add", text="The comb is round.", replaces="me:2", general=True)
        assert "round" in await call("memory_forget", note="me:3")
        assert "round" in await call("memory_search", query="comb", kind="all", include_retired=True)
        await call("state_set", key="app:n", value="4")
        assert json.loads(await call("state_get", key="app:n")) == {"app:n": 4}
        await call("board_add", text="Friday")
        assert "me: Friday" in await call("board_read")
        await call("task_add", title="Count")
        await call("task_claim", task="t1")
        await call("task_note", task="t1", text="half-way")
        await call("task_block", task="t1", reason="no cells")
        assert "not the reviewer" in await call("goal_review", verdict="approve", fails=True)
        await call("task_add", title="needless")
        assert "cancelled" in await call("task_cancel", task="t2")
        await call("task_assign", task="t1", owner="human")
        await call("task_done", task="t1")
        assert "half-way" in await call("task_show", task="t1")
        assert json.loads(await call("task_list"))[0]["status"] == "done"
        for tool in ("diff", "merge"):
            assert "not a git repository" in await call(tool, agent="bob", fails=True)

    asyncio.run(session())
    assert (hive.roster.named("me").provider, hive.inbox("me")[0].act) == ("external", "done")


def call(request_id, tool, **arguments):
    return {
        "jsonrpc": "2.0",
        "id": request_id,
        "method": "tools/call",
        "params": {"name": tool, "arguments": arguments},
    }


def line_of(message):
    return (message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n"


def test_calls_overlap_can_be_cancelled_and_outlast_a_cleaner(team, hive, by_runner):
    def exchange(*messages):
        relay.stdin.write(b"".join(map(line_of, messages)))
        relay.stdin.flush()
        return json.loads(relay.stdout.readline())

    team.add("bob")
    shutil.rmtree(folder := Path(by_runner[-1]).parent)
    with subprocess.Popen(by_runner, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        waiting = [call(name, "send_mail", to="bob", body=name, wait=True) for name in ("dropped", "left")]
        assert exchange(*waiting, call(1, "board_read"))["id"] == 1
        eventually(lambda: len(hive.inbox("bob")) == 2)
        shutil.rmtree(folder)
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "dropped"}}
        long = "é" * 90_000
        assert not exchange(cancel, call(2, "state_set", key="k", value=long))["result"]["isError"]
        assert long in exchange(call(3, "state_get"))["result"]["content"][0]["text"]
        [last] = map(json.loads, relay.communicate()[0].splitlines())
    assert (last["id"], last["result"]["content"][0]["text"], relay.returncode) == ("left", "the caller has left", 0)


@pytest.fixture
def server(team, hive):
    team.add("me")
    return server_for(operations.Client(hive, "me"))


def test_what_is_no_good_request_gets_an_error_and_the_server_goes_on(server):
    def request(method, **params):
        return {"jsonrpc": "2.0", "id": 0, "method": method, "params": params}

    table = [
        (b"\xff{", '"code": -32700'),
        (b"[" * 100_000, '"code": -32700'),
        ([], '"code": -32600'),
        (b" ", None),
        ({"method": "notifications/initialized"}, None),
        ({"id": 1, "result": {}}, None),
        (request("resources/list"), '"code": -32601'),
        (request("ping") | {"params": [1]}, '"code": -32602'),
        (request("tools/call", name=["x"]), '"code": -32602'),
        (request("tools/list", _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"}), '"code": -32022'),
        (request("initialize", protocolVersion="2024-11-05"), '"protocolVersion": "2024-11-05"'),
        (request("initialize", protocolVersion=["next"]), '"protocolVersion": "2025-11-25"'),
        (request("ping"), '"id": 0, "result": {}'),
        (call(1, "send_male"), "did you mean `send_mail`?"),
    ]
    replies = []
    server.serve([line_of(message) for message, _ in table], replies.append)
    for reply, expected in zip(replies, filter(None, (expected for _, expected in table)), strict=True):
        assert expected in reply.decode()


def test_arguments_are_read_as_models_send_them(server):
    def received(name, **arguments):
        return server.tools[name]._replace(function=dict).call(arguments)

    for tool, needed, name, pairs in [
        ("memory_search", {"query": "x"}, "limit", [("5", 5), (" 5 ", 5), (5.0, 5)]),
        ("diff", {"agent": "x"}, "stat", [("true", True), ("False", False), (1, True), ("0", False), ("Yes", True)]),
        ("task_add", {"title": "x"}, "after", [('["t1"]', ["t1"]), ("null", None), (None, None)]),
        ("task_add", {"title": "x"}, "owner", [("null", "null"), ("[1]", "[1]"), ("no", "no")]),
    ]:
        for sent, meant in pairs:
            assert received(tool, **needed, **{name: sent}, unknown=1) == {**needed, name: meant}
    for arguments, said in [
        ({"to": "x"}, "send_mail needs `body`"),
        ({"to": 1, "body": "x"}, "`to` of send_mail is wrong"),
        ({"to": "x", "body": "x", "wait": "perhaps"}, '"type": "boolean"'),
        ({"to": "x", "body": "x", "act": "\ud800"}, '"inform"'),
    ]:
        with pytest.raises(HiveError, match=said):
            received("send_mail", **arguments)
