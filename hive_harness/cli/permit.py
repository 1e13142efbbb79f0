"""The policy, and the calls that it asks you about."""

import json
from collections.abc import Mapping
from typing import Any

import click

from hive_harness.base.errors import HiveError
from hive_harness.cli.context import Context, agent_argument, json_option, text_argument
from hive_harness.cli.output import print_json, say, warn
from hive_harness.store.layout import HUMAN

_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}
_approval_argument = click.argument("approval_id", metavar="APPROVAL")


@click.command()
@json_option
@click.pass_obj
def approvals(context: Context, as_json: bool) -> None:
    """List the tool calls that wait for your answer."""
    pending = context.desk().approvals()
    if as_json:
        print_json(pending)
        return
    for approval in pending:
        print_approval(approval)
    say("Answer with `hive approve ID [--always]` or `hive deny ID [--reason R]`." if pending else "Nothing waits.")


def print_approval(approval: Mapping[str, Any]) -> None:
    """All of the input: what is left out cannot be judged."""
    say((approval["id"], "bold"), f"  {approval['agent']}: {approval['tool']}, in {approval.get('cwd')}")
    fields = approval["input"] if isinstance(approval["input"], dict) else {}
    for key, value in fields.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        say((f"  {key}: ", "dim"), text.replace("\n", "\n    "))
    say((f"  {approval.get('error') or approval.get('why')}\n", "dim"))


@click.command()
@_approval_argument
@click.option("--always", is_flag=True, help="Allow calls like it too, until `hive down` or `hive restart`.")
@click.pass_obj
def approve(context: Context, approval_id: str, always: bool) -> None:
    """Let a waiting tool call run."""
    hive = context.operator()
    with hive.call():
        hive.approvals.decide(approval_id, "always" if always else "allow", "", HUMAN)
    say(f"Approved {approval_id}.")


@click.command()
@_approval_argument
@click.option("--reason", metavar="R", default="", help="What the agent is told.")
@click.pass_obj
def deny(context: Context, approval_id: str, reason: str) -> None:
    """Refuse a waiting tool call. The agent is told why, and goes on."""
    hive = context.operator()
    with hive.call():
        hive.approvals.decide(approval_id, "deny", reason, HUMAN)
    say(f"Denied {approval_id}.")


@click.group()
def permissions() -> None:
    """Ask the policy about a tool call."""


@permissions.command()
@agent_argument
@click.argument("tool")
@click.argument("input_json")
@json_option
@click.pass_obj
def check(context: Context, name: str, tool: str, input_json: str, as_json: bool) -> None:
    """Say what the gate would decide, and by which rule in which file.

    \b
    hive permissions check ada bash '{"command": "git push --force"}'
    hive permissions check ada write '{"path": "src/main.py"}'
    """
    from hive_harness.providers import ToolCall
    from hive_harness.runtime.gate.judge import policy_of

    try:
        fields = json.loads(text_argument(input_json))
    except (ValueError, RecursionError) as error:
        fields = error
    if not isinstance(fields, dict):
        cause = f" ({fields})" if isinstance(fields, ValueError) else ""
        raise HiveError(
            f"INPUT_JSON is no JSON object{cause}", fix='write one such as {"command": "ls"} or {"path": "x"}'
        )
    hive = context.operator()
    policy = policy_of(hive, hive.roster.named(name))
    result = policy.check(ToolCall(tool.strip().lower(), fields))
    for alert in policy.alerts():
        warn(str(alert))
    if as_json:
        print_json(result.to_dict())
    else:
        say((result.state, _COLOURS[result.state]), f": {result.reason}")


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(), default=".")
@click.pass_obj
def trust(context: Context, folder: str) -> None:
    """Let a project's policy files, as they are now, loosen the policy."""
    from hive_harness.runtime.control import trust_project

    paths = trust_project(context.operator(), folder)
    say("\n".join(f"Trusted {path}." for path in paths) or f"There is no policy file in {folder}/.hive to trust.")
