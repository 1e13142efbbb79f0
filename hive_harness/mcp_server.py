"""The desk as MCP tools. Each docstring is what a model reads."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from hive_harness.base import jsonc
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.version import __version__

if TYPE_CHECKING:
    from hive_harness.runtime.desk import Desk

Act = Literal["request", "query", "propose", "inform", "agree", "refuse", "done"]
Priority = Literal["high", "normal", "low"]

_INSTRUCTIONS = "You are one agent in a team. These tools reach your teammates and the human, and the team's memory."
# CLIs give up on a tool after about a minute.
_LONGEST_WAIT = 50


class Tools:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk

    def send_mail(
        self, to: str, body: str, subject: str = "", act: Act | None = None, in_reply_to: str = "", wait: bool = False
    ) -> Any:
        """Send mail to a teammate's id (or several, with commas), `human` or `broadcast`.

        With no `act` it is a request, or the answer if it goes to the sender of your job. Replies come as mail.
        `wait` gives the answer as this call's result, if it comes within 50 seconds.
        """
        values = {"to": to, "body": body, "subject": subject, "act": act, "in_reply_to": in_reply_to}
        result = self._desk.send(values, wait, _LONGEST_WAIT if wait else None)
        sent = result.pop("message")
        return {"sent": {key: sent[key] for key in ("id", "to", "act")}, **result}

    def read_inbox(self) -> Any:
        """Your unread mail. If the hive runs you, each turn brings its mail, and you need not call this."""
        return self._desk.inbox()

    def ack_mail(self, message_id: str) -> None:
        """Mark a message as handled. If the hive runs you, the end of your turn does that."""
        self._desk.ack(message_id)

    def read_thread(self, message_id: str) -> Any:
        """The whole conversation that a message is part of."""
        return self._desk.thread(message_id)

    def list_team(self) -> Any:
        """Everyone in the team, with their role, status and what they are doing."""
        keys = ("id", "name", "role", "status", "doing")
        return [{key: agent[key] for key in keys} for agent in self._desk.status()["agents"]]

    def memory_add(self, text: str) -> None:
        """Note a fact, decision or pitfall for yourself and the team. Write it so that it stands alone."""
        self._desk.memory_add(text, None)

    def memory_search(self, query: str, agent: str = "", limit: int = 10) -> Any:
        """Find the team's notes by keywords and meaning. Search before you investigate something."""
        return self._desk.memory_search(query, agent or None, limit)

    def memory_wake_up(self) -> str:
        """A digest of your newest notes."""
        return self._desk.memory_wake_up(None)

    def state_get(self, key: str = "") -> Any:
        """One state value, or with no key all that you can see."""
        return {key: self._desk.state_get(key, None)} if key else self._desk.state(None)

    def state_set(self, key: str, value: str) -> None:
        """Keep a value, as JSON or plain text. The team shares keys that start with `app:`; others are your own."""
        self._desk.state_set(key, value, None)

    def task_list(self) -> Any:
        """All tasks, with status, owner and what each waits for."""
        return self._desk.tasks()

    def task_show(self, task: str) -> Any:
        """One task, with its notes."""
        return self._desk.task(task)

    def task_add(
        self, title: str, body: str = "", owner: str = "", after: list[str] | None = None, priority: Priority = "normal"
    ) -> Any:
        """Add a task. Its `owner` is woken once the tasks in `after` are done, and its answer then wakes you."""
        return self._desk.task_add(title, body=body, owner=owner or None, after=after or [], priority=priority)

    def task_claim(self, task: str) -> Any:
        """Take a task that has no owner."""
        return self._desk.task_claim(task)

    def task_assign(self, task: str, owner: str) -> Any:
        """Give a task to a teammate, whoever had it. A blocked one is opened again."""
        return self._desk.task_assign(task, owner)

    def task_done(self, task: str, note: str = "") -> Any:
        """Finish a task that you claimed. One that was assigned to you is finished by your answer."""
        return self._desk.task_done(task, note)

    def task_block(self, task: str, reason: str) -> Any:
        """Say why a task cannot go on. Whoever assigned it is told."""
        return self._desk.task_block(task, reason)

    def task_note(self, task: str, text: str) -> Any:
        """Add a note to a task."""
        return self._desk.task_note(task, text)

    def board_read(self) -> str:
        """The team's shared page: goals, decisions and conventions."""
        return self._desk.board()

    def board_add(self, text: str) -> None:
        """Add what the whole team should know to the shared page."""
        self._desk.board_add(text)

    def diff(self, agent: str, stat: bool = False) -> str:
        """What an agent's branch would bring to hive/main. `stat` lists only the files."""
        return self._desk.diff(agent, stat) or "Nothing that is not merged."

    def merge(self, agent: str) -> Any:
        """Merge an agent's branch into hive/main, if the check passes. Otherwise that agent is asked to fix it."""
        return self._desk.merge(agent)


def _as_tool(method: Callable[..., Any]) -> Callable[..., str]:
    @functools.wraps(method)
    def call(**arguments: Any) -> str:
        try:
            result = method(**arguments)
        except (HiveError, OSError) as error:
            raise ToolError(cause_of(error)) from None
        return "done" if result is None else jsonc.as_text(result)

    return call


def serve(desk: "Desk") -> None:
    server, tools = MCPServer("hive", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING"), Tools(desk)
    for name in vars(Tools):
        if not name.startswith("_"):
            server.add_tool(_as_tool(getattr(tools, name)), structured_output=False)
    server.run("stdio")
