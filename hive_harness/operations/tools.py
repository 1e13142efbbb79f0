"""The operations that agents may call, as MCP tools. A docstring is what a model reads."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal

from hive_harness import operations as ops
from hive_harness.base import jsonc, mcp
from hive_harness.base.version import __version__
from hive_harness.operations import Client, Operation

_INSTRUCTIONS = "You are one agent in a team. These tools reach your teammates and the human, and the team's memory."
# CLIs give up on a tool after about a minute.
_LONGEST_WAIT = 50


def _shaped_tools(client: Client) -> list[Callable[..., Any]]:
    """Those that join two operations, or cut a result down to what a model needs."""

    def send_mail(
        to: str,
        body: str,
        subject: str = "",
        act: Literal["request", "query", "propose", "inform", "agree", "refuse", "done"] | None = None,
        in_reply_to: str = "",
        wait: bool = False,
    ) -> Any:
        """Send mail to a teammate's id (or several, with commas), `human` or `broadcast`.

        Mail to the sender of your job must name its `act`: `query` asks and `inform` tells, and the job stays open;
        `done` answers it and `refuse` gives it up. To anyone else the default is `request`.
        Replies come as mail, so end your turn after asking.
        `wait` gives the answer as this call's result, if it comes within 50 seconds.
        """
        keys: dict[str, Any] = {"subject": subject, "act": act, "in_reply_to": in_reply_to}
        result: dict[str, Any] = (
            dict(ops.mail.ask(client, to, body, timeout=_LONGEST_WAIT, **keys))
            if wait
            else {"message": ops.mail.send(client, to, body, **keys)}
        )
        sent = result.pop("message")
        return {"sent": {key: sent[key] for key in ("id", "to", "act")}, **result}

    def list_team() -> Any:
        """Everyone in the team, with their role, status and what they are doing."""
        keys = ("id", "name", "role", "status", "doing")
        agents = ops.status.status(client)["agents"]
        goal = next((agent["goal"] for agent in agents if agent["id"] == client.caller), None)
        return [{key: agent.get(key) for key in keys} for agent in agents if agent["goal"] == goal]

    def state_get(key: str = "") -> Any:
        """One state value, or with no key all that you can see."""
        return {key: ops.memory.state_get(client, key)} if key else ops.memory.state_list(client)

    def merge(agent: str) -> Any:
        """Merge an agent's branch into the team's, if the check passes. Otherwise that agent is asked to fix it.

        If the result says `queued`, the check is still running. Then end your turn: the outcome comes as mail.
        """
        return ops.work.merge(client, agent, timeout=ops.work.MODELS_WAIT)

    return [send_mail, list_team, state_get, merge]


def _tool(name: str, description: str | None, signature: inspect.Signature, function: Callable[..., Any]) -> mcp.Tool:
    def as_text(**arguments: Any) -> str:
        result = function(**arguments)
        return "done" if result is None else jsonc.as_text(result) or "There is nothing to show."

    return mcp.Tool(name, description or "", signature.parameters, as_text)


def _plain_tool(client: Client, operation: Operation[..., Any]) -> mcp.Tool:
    parameters = [one.replace(annotation=operation.types[name]) for name, one in operation.signature.parameters.items()]
    description, function = inspect.getdoc(operation.function), functools.partial(operation, client)
    return _tool(str(operation.tool), description, inspect.Signature(parameters), function)


def server_for(client: Client) -> mcp.Server:
    """It takes `client` over: a call that waits now ends when the MCP client cancels it."""
    client.is_gone = mcp.is_cancelled
    tools = [_tool(one.__name__, inspect.getdoc(one), inspect.signature(one), one) for one in _shaped_tools(client)]
    tools += [_plain_tool(client, operation) for operation in ops.table().values() if operation.tool]
    return mcp.Server("hive", __version__, _INSTRUCTIONS, {tool.name: tool for tool in tools})
