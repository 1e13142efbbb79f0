"""`hive mcp`, through the SDK's own client."""

import asyncio
import json

from mcp import Client, StdioServerParameters

from tests.team import HIVE


def test_a_cli_run_by_hand_joins_and_uses_every_tool(team, hive):
    team.add("bob", "echo pong", role="answers")
    team.up()
    used = set()

    async def session():
        arguments = [*HIVE[1:], "--home", str(team.home), "mcp", "--agent", "me"]
        async with Client(StdioServerParameters(command=HIVE[0], args=arguments)) as client:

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
        await call("state_set", key="app:n", value="4")
        assert json.loads(await call("state_get", key="app:n")) == {"app:n": 4}
        await call("board_add", text="Friday")
        assert "me: Friday" in await call("board_read")
        await call("task_add", title="Count")
        await call("task_claim", task="t1")
        await call("task_note", task="t1", text="half-way")
        await call("task_block", task="t1", reason="no cells")
        await call("task_assign", task="t1", owner="human")
        await call("task_done", task="t1")
        assert "half-way" in await call("task_show", task="t1")
        assert json.loads(await call("task_list"))[0]["status"] == "done"
        for tool in ("diff", "merge"):
            assert "not a git repository" in await call(tool, agent="bob", fails=True)

    asyncio.run(session())
    assert (hive.roster.named("me").provider, hive.inbox("me")[0].act) == ("external", "done")
