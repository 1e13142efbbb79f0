"""The policy, and the tool calls that it asks you about."""

import json

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.cli.arguments import Group, agent_argument, json_option, text_argument
from hive_harness.cli.output import print_approval, say, unless_json
from hive_harness.operations import Client

commands = Group()
_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}
_approval_argument = click.argument("approval_id", metavar="APPROVAL")


@commands.command()
@json_option
def approvals(client: Client) -> None:
    """List the tool calls that wait for your answer."""
    pending = unless_json(ops.approvals.approval_list(client))
    for approval in pending:
        print_approval(approval)
    say("Answer with `hive approve ID [--always]` or `hive deny ID [--reason R]`." if pending else "Nothing waits.")


@commands.command()
@_approval_argument
@click.option("--always", is_flag=True, help="Allow calls like it too, until `hive down` or `hive restart`.")
def approve(client: Client, approval_id: str, always: bool) -> None:
    """Let a waiting tool call run."""
    ops.approvals.approve(client, approval_id, always)
    say(f"Approved {approval_id}.")


@commands.command()
@_approval_argument
@click.option("--reason", metavar="R", default="", help="What the agent is told.")
def deny(client: Client, approval_id: str, reason: str) -> None:
    """Refuse a waiting tool call. The agent is told why, and goes on."""
    ops.approvals.deny(client, approval_id, reason)
    say(f"Denied {approval_id}.")


@commands.group()
def permissions() -> None:
    """Ask the policy about a tool call."""


@permissions.command()
@agent_argument
@click.argument("tool")
@click.argument("input_json")
@json_option
def check(client: Client, name: str, tool: str, input_json: str) -> None:
    """Say what the gate would decide, and by which rule in which file.

    \b
    hive permissions check ada bash '{"command": "git push --force"}'
    hive permissions check ada write '{"path": "src/main.py"}'
    """
    try:
        fields = json.loads(text_argument(input_json))
    except (ValueError, RecursionError) as error:
        fields = error
    if not isinstance(fields, dict):
        cause = f" ({fields})" if isinstance(fields, ValueError) else ""
        raise HiveError(f"INPUT_JSON is not a JSON object{cause}", fix='write one such as {"command": "ls"}')
    result = unless_json(ops.approvals.permissions_check(client, name, tool, fields))
    say((result["state"], _COLOURS[result["state"]]), f": {result['reason']}")


@commands.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(), default=".")
def trust(client: Client, folder: str) -> None:
    """Let a project's policy files, as they are now, loosen the policy."""
    paths = ops.approvals.trust(client, folder)
    say("\n".join(f"Trusted {path}." for path in paths) or f"There is no policy file in {folder}/.hive to trust.")
