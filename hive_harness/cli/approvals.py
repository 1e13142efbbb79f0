"""The policy, and the tool calls that it asks you about."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted, one_line
from hive_harness.cli.arguments import Group, agent_argument, json_option, text_argument
from hive_harness.cli.output import print_approval, say, unless_json
from hive_harness.operations import Client

if TYPE_CHECKING:
    from hive_harness.runtime.gate.suggestions import Counts, Suggestions

commands = Group()
_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}
_approval_argument = click.argument("approval_id", metavar="APPROVAL")


@commands.command()
@click.option("--denied", is_flag=True, help="List only the calls that were denied at once.")
@click.option("--clear", is_flag=True, help="List those for the last time, and remove their alert.")
@json_option
def approvals(client: Client, denied: bool, clear: bool) -> None:
    """List the tool calls that wait for your answer, and those that `on_ask = "deny"` denied at once.

    With --json it lists the calls that wait, unless --denied or --clear is given.
    """
    pending = None if denied or clear else unless_json(ops.approvals.approval_list(client))
    calls = unless_json((ops.approvals.clear_denied_calls if clear else ops.approvals.denied_calls)(client))
    if calls:
        say(('Denied at once, as on_ask is "deny":\n', "bold"))
        for call in calls:
            print_approval({**call, "id": call["id"] + (f" ({call['times']} times)" if call["times"] > 1 else "")})
        ending = "The list is cleared." if clear else "`hive approvals --clear` clears this list."
        say(f"`hive permissions suggest` proposes rules that allow them. {ending}", "" if pending is None else "\n")
    elif pending is None:
        say("No denied call is listed.")
    if pending is not None:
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
    """Ask the policy about a tool call, or get rules to add to it."""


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


@permissions.command()
@json_option
def suggest(client: Client) -> None:
    """Propose rules for the calls that you approved, or that nobody answered. Nothing is changed.

    The output is a policy with comments. Copy the rules that you want.
    """
    found = unless_json(ops.approvals.permissions_suggest(client))
    if found["rules"]:
        say((f"// Add each rule at the end of its map in {one_line(found['file'], 1000)}.", "dim"))
        say(("// It then holds for every agent. The entry before it needs a comma.", "dim"))
        say("\n".join(_policy_lines(found)))
    else:
        say("// No rule to suggest." if found["no_rule"] else "No rule to suggest: the approvals so far need none.")
    for call in found["no_rule"]:
        say((f"// No rule for {one_line(call['call'], 100)} ({_counts(call)}): {call['why']}.", "dim"))


def _policy_lines(found: "Suggestions") -> Iterator[str]:
    notes = {(rule["surface"], rule["pattern"]): f"  // {_counts(rule)}" for rule in found["rules"]}
    yield '{\n  "permission": {'
    for surface, entry in found["permission"].items():
        if isinstance(entry, Mapping):
            yield f"    {json.dumps(surface)}: {{" + "  // for reading and writing" * (surface == "external_directory")
            for pattern, verdict in entry.items():
                yield f'      {json.dumps(pattern)}: "{verdict}",{notes.get((surface, pattern), "")}'
            yield "    },"
        else:
            yield f'    {json.dumps(surface)}: "{entry}",{notes[surface, "*"]}; allows every call of this tool'
    yield "  }\n}"


def _counts(counts: "Counts") -> str:
    kinds = {"approved": counts["approved"], "denied by on_ask": counts["on_ask"], "timed out": counts["timed_out"]}
    told = ", ".join(f"{kind} {counted(number, 'time')}" for kind, number in kinds.items() if number)
    return f"{', '.join(counts['agents'])}: {'' if counts['approved'] else 'never approved; '}{told}"


@commands.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(), default=".")
def trust(client: Client, folder: str) -> None:
    """Let a project's policy files, as they are now, loosen the policy."""
    paths = ops.approvals.trust(client, folder)
    say("\n".join(f"Trusted {path}." for path in paths) or f"There is no policy file in {folder}/.hive to trust.")
