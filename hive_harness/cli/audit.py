"""What happened, why, whether the record can be trusted, and how to go back."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted
from hive_harness.cli.context import Context, complete_agent, json_option
from hive_harness.cli.output import print_json, say, warn

if TYPE_CHECKING:
    from hive_harness.audit.restore import Plan
    from hive_harness.hive import Hive

_DEFAULT_LIMIT = 50
_COMMIT_PATIENCE = 5.0


def _time(ctx: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    from hive_harness.base.times import require_time

    try:
        return None if text is None else require_time(text)
    except HiveError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="Only this agent's story.")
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
    context: Context,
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
    from hive_harness.cli.audit_output import print_report, print_timeline

    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is later than --until")
    if summary:
        if kinds or pattern or limit is not None:
            raise click.UsageError("--summary counts everything, so it takes no --kind, --grep or --limit")
        day_before = (until or int(time.time() * 1000)) - 86_400_000
        report = context.desk().report(name, max(day_before, 0) if since is None else since, until)
        (print_json if as_json else print_report)(report)
        return
    is_cut = limit is None and since is None
    limit = _DEFAULT_LIMIT if is_cut else min(limit or 0, sys.maxsize)
    entries = context.desk().history(name, since or 0, until, kinds, pattern, limit)
    (print_json if as_json else print_timeline)(entries)
    if is_cut and len(entries) == limit:
        warn(f"These are the newest {limit}; --since or --limit 0 shows more.")


@click.command()
@click.argument("name", metavar="MESSAGE|TASK|COMMIT")
@click.option("--mermaid", "as_mermaid", is_flag=True, help="Print a Mermaid flowchart.")
@json_option
@click.pass_obj
def trace(context: Context, name: str, as_mermaid: bool, as_json: bool) -> None:
    """Show why something happened, from the request to the result.

    COMMIT is one of an agent's repository, or of the hive. A turn's or an approval's id works too.
    """
    from hive_harness.cli.audit_output import print_tree
    from hive_harness.cli.drawing import mermaid

    if as_mermaid and as_json:
        raise click.UsageError("give --mermaid or --json, not both")
    nodes = context.desk().trace(name)
    if as_mermaid:
        say(mermaid(nodes))
    else:
        (print_json if as_json else print_tree)(nodes)


@click.command()
@click.option("--after", metavar="COMMIT", help="Take the faults up to this commit as known.")
@click.option(
    "--anchor", metavar="COMMIT", help="Fail unless history still holds this commit, which you noted earlier."
)
@json_option
@click.pass_obj
def verify(context: Context, after: str | None, anchor: str | None, as_json: bool) -> None:
    """Check that the log, the mailboxes, the registry and git agree.

    Exits 1, and names the first commit at fault, if they do not, or if the record was changed later.
    """
    from hive_harness.audit.verify import verify
    from hive_harness.cli.audit_output import ProgressLine, print_verdict

    hive = context.operator()
    with ProgressLine() as progress:
        result = verify(hive.journal, hive.roster, after=after, anchor=anchor, progress=progress)
    (print_json if as_json else print_verdict)(result)
    if faults := result["faults"]:
        where = f"the first is in commit {result['commit']}" if result["commit"] else "none is in a commit yet"
        look = f"show {result['commit'][:8]}" if result["commit"] else "status"
        raise HiveError(
            f"{counted(len(faults), 'fault')} in the record; {where}", fix=f"run `git {look}` in {hive.root}"
        )


@click.command()
@click.argument("name", metavar="[ID]", required=False, shell_complete=complete_agent)
@click.option("--settings", is_flag=True, help="Restore hive.toml, permissions.json and identity/, not an agent.")
@click.option("--to", "when", metavar="COMMIT|TIME", required=True, help="Such as 3f2a91c, HEAD~4, 8h or yesterday.")
@click.option("--only", metavar="FILE", multiple=True, help="Just this file or folder, such as memory.md.")
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@json_option
@click.pass_obj
def restore(
    context: Context,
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

    if bool(name) == settings:
        raise click.UsageError("give an agent's ID, or --settings")
    hive = context.operator()
    plan = _plan(hive, name, only, when)
    result = {"to": plan.commit.id, "files": list(plan.then), "diff": plan.diff, "restored": False, "commit": None}
    if not as_json:
        print_plan(plan)
    if plan.then and not dry_run:
        if not yes:
            _confirm(can_ask=sys.stdin.isatty() and not as_json)
        result |= {"restored": True, "commit": _apply(hive, plan)}
    if as_json:
        print_json(result)
    elif result["restored"]:
        commit = f"in commit {result['commit']!s:.8}" if result["commit"] else "but commits wait: see `hive status`"
        say(f"Restored {counted(len(plan.then), 'file')}, {commit}.")


def _plan(hive: "Hive", name: str | None, only: Sequence[str], when: str) -> "Plan":
    from hive_harness.audit.events import Events
    from hive_harness.audit.restore import Restorer, Scope
    from hive_harness.base.processes import wait_until

    with hive.call():
        try:
            agent_id = name and hive.roster.named(name).id
        except HiveError:
            agent_id = (name or "").strip().lower()
            if not Events(hive.journal).tells_of(agent_id):  # One that was removed can be brought back.
                raise
    restorer, scope = Restorer(hive.journal), Scope(agent_id, only)
    if hive.supervisor():
        wait_until(lambda: not restorer.unsaved(Scope(agent_id)), _COMMIT_PATIENCE)
    return restorer.plan(scope, when)


def _confirm(can_ask: bool) -> None:
    if not can_ask:
        raise HiveError("nothing was restored, as there is no terminal to ask on", fix="add --yes, or --dry-run")
    if not click.confirm("Restore?"):
        raise HiveError("nothing was restored")


def _apply(hive: "Hive", plan: "Plan") -> str | None:
    """Gives the new commit, unless commits wait."""
    from hive_harness.audit.history import Selection, timeline
    from hive_harness.audit.restore import Restorer
    from hive_harness.base.processes import wait_until

    with hive.call(), hive.journal.locked():
        agent = hive.roster.find(plan.scope.agent or "")
        if agent and hive.activity.of(agent.id).turn and hive.registry.entry(agent)["status"] in ("working", "waiting"):
            raise HiveError(
                f"nothing was restored: {agent.id} is in a turn", fix=f"wait, or `hive pause {agent.id}` first"
            )
        event = Restorer(hive.journal).apply(plan)

    def commit() -> str | None:
        entries = timeline(hive.journal, Selection(since=event["ts"], kinds=frozenset(["restored"])))
        return next((entry["commit"] for entry in entries if entry["seq"] == event["seq"]), None)

    wait_until(commit, _COMMIT_PATIENCE if hive.supervisor() else 0)
    return commit()
