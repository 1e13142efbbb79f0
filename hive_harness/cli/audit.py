"""What happened, why, what it cost, whether the record can be trusted, and how to go back."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted
from hive_harness.cli.arguments import agent_argument, complete_agent, json_option
from hive_harness.cli.output import (
    cost_of,
    print_event,
    print_json,
    print_table,
    say,
    warn,
)
from hive_harness.operations import Client

commands = click.Group()
_DEFAULT_LIMIT = 50
_NEWEST_SHOWN = 10
_lines_option = click.option(
    "--limit", "-n", metavar="N", type=click.IntRange(0), default=50, help="The newest N; 0 is all. Default: 50."
)


@commands.command()
@click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="Only this agent's events.")
@_lines_option
@json_option
@click.pass_obj
def log(client: Client, name: str | None, limit: int, as_json: bool) -> None:
    """Show the newest events."""
    events = ops.status.log(client, name, limit)
    if as_json:
        print_json(events)
        return
    for event in events:
        print_event(event, with_date=True)


@commands.command()
@agent_argument
@click.option("--follow", "-f", is_flag=True, help="Go on showing new lines.")
@_lines_option
@json_option
@click.pass_obj
def logs(client: Client, name: str, follow: bool, limit: int, as_json: bool) -> None:
    """Show an agent's transcript: its mail, output and tool calls."""
    if follow and as_json:
        raise click.UsageError("--json prints one value, so it cannot --follow")
    if follow:
        for line in ops.status.follow_transcript(client, name, limit):
            say(line)
    lines = ops.status.transcript(client, name, limit)
    if as_json:
        print_json(lines)
    else:
        say("\n".join(lines) or f"{name} has not run yet.")


@commands.command()
@json_option
@click.pass_obj
def cost(client: Client, as_json: bool) -> None:
    """Show what was spent, by agent, day and thread."""
    report: Mapping[str, Any] = ops.status.cost(client)
    if as_json:
        print_json(report)
        return
    say(("In all: ", "bold"), f"{cost_of(report)}, {report['tokens']:,} tokens, {counted(report['turns'], 'turn')}")
    for key, heading in [("agents", "AGENT"), ("days", "DAY"), ("conversations", "THREAD")]:
        shown = list(report[key].items())[0 if key == "agents" else -_NEWEST_SHOWN :]
        rows = [
            [name, cost_of(row), f"{row['tokens']:,}", row["turns"], row.get("subject", " ")] for name, row in shown
        ]
        if rows:
            say()
            print_table([heading, "COST", "TOKENS", "TURNS", ""], rows)
    if report["unpriced_tokens"]:
        say(f"\n{report['unpriced_tokens']:,} tokens have no price. For those to come, set [prices] in hive.toml.")


def _time(ctx: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    from hive_harness.base.times import require_time

    try:
        return None if text is None else require_time(text)
    except HiveError as error:
        raise click.BadParameter(str(error)) from None


@commands.command()
@click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="Only this agent's history.")
@click.option("--since", metavar="TIME", callback=_time, help="Such as 8h, 2d, yesterday, 22:00 or 2025-03-01.")
@click.option("--until", metavar="TIME", callback=_time, help="Leave out what came later.")
@click.option("--kind", "kinds", metavar="KIND", multiple=True, help="Such as message, turn, approval, task or edit.")
@click.option("--grep", "pattern", metavar="REGEX", help="Only lines whose words, ids or paths match, in any case.")
@click.option(
    "--limit",
    "-n",
    metavar="N",
    type=click.IntRange(0),
    help="The newest N; 0 is all. Default: 50, or with --since all.",
)
@click.option("--summary", is_flag=True, help="What each agent did, changed, was refused and spent, and what is open.")
@json_option
@click.pass_obj
def history(
    client: Client,
    name: str | None,
    since: int | None,
    until: int | None,
    kinds: Sequence[str],
    pattern: str | None,
    limit: int | None,
    summary: bool,
    as_json: bool,
) -> None:
    """Show what happened, each line with its commit.

    \b
    hive history --since 8h --summary
    hive history --agent ada --kind message --grep parser
    """
    from hive_harness.cli.audit_output import print_summary, print_timeline

    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is later than --until")
    if summary:
        if kinds or pattern or limit is not None:
            raise click.UsageError("--summary counts everything, so it takes no --kind, --grep or --limit")
        day_before = (until or int(time.time() * 1000)) - 86_400_000
        report = ops.audit.summary(client, name, max(day_before, 0) if since is None else since, until)
        (print_json if as_json else print_summary)(report)
        return
    is_cut = limit is None and since is None
    limit = _DEFAULT_LIMIT if is_cut else min(limit or 0, sys.maxsize)
    entries = ops.audit.history(client, name, since or 0, until, kinds, pattern, limit)
    (print_json if as_json else print_timeline)(entries)
    if is_cut and len(entries) == limit:
        warn(f"These are the newest {limit}; --since or --limit 0 shows more.")


@commands.command()
@click.argument("name", metavar="MESSAGE|TASK|COMMIT")
@click.option("--mermaid", "as_mermaid", is_flag=True, help="Print a Mermaid flowchart.")
@json_option
@click.pass_obj
def trace(client: Client, name: str, as_mermaid: bool, as_json: bool) -> None:
    """Show why something happened, from the request to the result.

    COMMIT is one of an agent's repository, or of the hive. A turn's or an approval's id works too.
    """
    from hive_harness.cli.audit_output import mermaid, print_tree

    if as_mermaid and as_json:
        raise click.UsageError("give --mermaid or --json, not both")
    nodes = ops.audit.trace(client, name)
    if as_mermaid:
        say(mermaid(nodes))
    else:
        (print_json if as_json else print_tree)(nodes)


@commands.command()
@click.option("--after", metavar="COMMIT", help="Take the faults up to this commit as known.")
@click.option(
    "--anchor", metavar="COMMIT", help="Fail unless history still holds this commit, which you noted earlier."
)
@json_option
@click.pass_obj
def verify(client: Client, after: str | None, anchor: str | None, as_json: bool) -> None:
    """Check that the log, the mailboxes, the registry and git agree.

    Exits 1, and names the first commit at fault, if they do not, or if the record was changed later.
    """
    from hive_harness.cli.audit_output import ProgressLine, print_verdict

    with ProgressLine() as progress:
        result = ops.audit.verify(client, after, anchor, progress)
    (print_json if as_json else print_verdict)(result)
    if faults := result["faults"]:
        where = f"the first is in commit {result['commit']}" if result["commit"] else "none is in a commit yet"
        look = f"show {result['commit'][:8]}" if result["commit"] else "status"
        raise HiveError(
            f"{counted(len(faults), 'fault')} in the record; {where}",
            fix=f"run `git {look}` in {client.find_home() / 'hive'}",
        )


@commands.command()
@click.argument("name", metavar="[ID]", required=False, shell_complete=complete_agent)
@click.option("--settings", is_flag=True, help="Restore hive.toml, permissions.json and identity/, not an agent.")
@click.option("--to", "when", metavar="COMMIT|TIME", required=True, help="Such as 3f2a91c, HEAD~4, 8h or yesterday.")
@click.option("--only", metavar="FILE", multiple=True, help="Just this file or folder, such as memory.md.")
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@json_option
@click.pass_obj
def restore(
    client: Client,
    name: str | None,
    settings: bool,
    when: str,
    only: Sequence[str],
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Take an agent's files, or the settings, back to a commit or a time.

    It shows the difference first, and makes a new commit. Mail, turn records and the log stay as they are.

    \b
    hive restore ada --to yesterday --only memory.md
    hive restore --settings --to 3f2a91c
    """
    from hive_harness.cli.audit_output import print_plan

    def review(plan: ops.audit.RestorePlan) -> bool:
        if not as_json:
            print_plan(plan)
        if plan.then and not dry_run and not yes:
            _confirm(can_ask=sys.stdin.isatty() and not as_json)
        return not dry_run

    if bool(name) == settings:
        raise click.UsageError("give an agent's ID, or --settings")
    result = ops.audit.restore(client, name, when, only, review)
    if as_json:
        print_json(result)
    elif result["restored"]:
        commit = f"in commit {result['commit']:.8}" if result["commit"] else "but commits wait: see `hive status`"
        say(f"Restored {counted(len(result['files']), 'file')}, {commit}.")


def _confirm(can_ask: bool) -> None:
    if not can_ask:
        raise HiveError("nothing was restored, as there is no terminal to ask on", fix="add --yes, or --dry-run")
    if not click.confirm("Restore?"):
        raise HiveError("nothing was restored")
