"""Who runs a command, and on which hive."""

import functools
import os
import sys
from typing import TYPE_CHECKING, cast

import click

from hive_harness.base.errors import HiveError
from hive_harness.cli.output import warn

if TYPE_CHECKING:
    from hive_harness.hive import Hive
    from hive_harness.runtime.desk import Desk

_LONGEST_INPUT = 4 * 1024 * 1024

TAKES_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
"""For a command with an argument that may start with a dash, as a Markdown list does."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


class Context:
    def __init__(self, home: str | None) -> None:
        self.home = home

    @functools.cached_property
    def agent_id(self) -> str | None:
        """The agent that we are inside. On another hive than its own, as in a project's tests, it is the operator."""
        agent_id, root = os.environ.get("AGENT_ID"), os.environ.get("HIVE_ROOT")
        home = self.home or os.environ.get("HIVE_HOME")
        if agent_id and root and home:
            is_own = os.path.realpath(os.path.join(os.path.expanduser(home), "hive")) == os.path.realpath(root)
            return agent_id if is_own else None
        return agent_id or None

    def require_operator(self) -> None:
        if self.agent_id:
            command = click.get_current_context().command_path
            raise HiveError(
                f"`{command}` is for the operator, and this is agent {self.agent_id}", fix="ask `human` by mail"
            )

    def operator(self) -> "Hive":
        self.require_operator()
        return self._open()

    def desk(self) -> "Desk":
        if self.agent_id and (socket := os.environ.get("HIVE_SOCKET")):
            from hive_harness.runtime.client import RemoteDesk

            return cast("Desk", RemoteDesk(socket, warn))
        from hive_harness.runtime.desk import Caller, Desk

        hive = self._open()
        if self.agent_id and not hive.roster.find(self.agent_id):
            raise HiveError(
                f"$AGENT_ID is {self.agent_id!r:.80}, which is no agent of {hive.home}", fix="fix or unset it"
            )
        return Desk(hive, Caller(self.agent_id or "human", warn))

    def _open(self) -> "Hive":
        from hive_harness.hive import Hive

        root = os.environ.get("HIVE_ROOT") if self.agent_id else None
        return Hive(self.home or (root and os.path.dirname(root)))


def text_argument(value: str) -> str:
    """The argument, or for `-` all of stdin."""
    if value != "-":
        return value
    from hive_harness.base.errors import ParseError
    from hive_harness.base.files import encoding_of

    data = sys.stdin.buffer.read(_LONGEST_INPUT + 1)
    if len(data) > _LONGEST_INPUT:
        raise HiveError("the text on stdin is over the limit of 1 MB", fix="put it in a file, and send its path")
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise ParseError("stdin is not UTF-8", data.count(b"\n", 0, error.start) + 1, fix="convert it") from None


def complete_agent(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from hive_harness.base.files import list_names
    from hive_harness.store.layout import AGENTS, Layout, find_home

    folder = Layout(find_home(ctx.find_root().params.get("home"))).path(AGENTS)
    return [name for name in list_names(folder) if name.startswith(incomplete)]


agent_argument = click.argument("name", metavar="ID", shell_complete=complete_agent)
