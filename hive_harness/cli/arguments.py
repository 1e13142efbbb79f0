"""Who runs a command and on which hive, and the arguments that commands share."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line, printable
from hive_harness.cli.output import JSON, say, warn
from hive_harness.operations import HUMAN, Client

_LONGEST_INPUT = 4 * 1024 * 1024

TAKES_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
"""For a command with an argument that may start with a dash, as a Markdown list does."""


def _note_json(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given:
        ctx.meta[JSON] = True


json_option = click.option(JSON, is_flag=True, expose_value=False, callback=_note_json, help="Print one JSON value.")


class _Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        return self.callback and ctx.invoke(self.callback, ctx.obj, **ctx.params)


class Group(click.Group):
    """Its commands get the `Client` as their first argument."""

    command_class, group_class = _Command, type


def client_for(home: str | None) -> Client:
    """Inside an agent, that agent's. On another hive than its own, as in a project's tests, it is the operator."""
    agent_id, root = os.environ.get("AGENT_ID"), os.environ.get("HIVE_ROOT")
    if agent_id and root:
        own = os.path.dirname(root)
        named = os.path.expanduser(home or os.environ.get("HIVE_HOME") or own)
        if os.path.realpath(os.path.join(named, "hive")) == os.path.realpath(root):
            home = home or own
        else:
            agent_id = None
    client = Client(home, agent_id or HUMAN, say=say, warn=warn, confirm=_confirm)
    if agent_id and (socket := os.environ.get("HIVE_SOCKET")):
        from hive_harness.rpc import Connection

        client.remote = Connection(socket, warn)
    return client


def _confirm(what: str, risks: Sequence[str]) -> bool:
    """Shows what a library element would do, and asks. Without a terminal the answer is no."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    lines = [one_line(what, 1000), *(f"  {line}" for risk in risks for line in printable(risk).splitlines())]
    click.echo("\n".join(lines), err=True)
    if not click.confirm("Accept that?", err=True):
        raise HiveError("not accepted, so that is not changed")
    return True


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


def by_member(values: Sequence[str]) -> dict[str, str]:
    """Options of the form `[ID=]VALUE`. `*` stands for all members."""
    return {member or "*": value for member, _, value in (entry.rpartition("=") for entry in values)}


def listed(values: Sequence[str]) -> list[str]:
    """The entries of an option that may be repeated, or have commas."""
    return [key.strip() for value in values for key in value.split(",") if key.strip()]


def complete_agent(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    client = Client(ctx.find_root().params.get("home"))
    return [name for name in ops.agents.agent_ids(client) if name.startswith(incomplete)]


agent_argument = click.argument("name", metavar="ID", shell_complete=complete_agent)
