"""What happened, why, what it cost, whether the record can be trusted, and how to go back."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import cost_of, counted, one_line
from hive_harness.base.times import require_time, shown_time
from hive_harness.cli.arguments import Group, agent_argument, complete_agent, json_option
from hive_harness.cli.goals import print_board
from hive_harness.cli.output import (
    is_failed_goal,
    print_alerts,
    print_event,
    print_table,
    say,
    show,
    unless_json,
    wants_json,
    warn,
)
from hive_harness.operations import Client

if TYPE_CHECKING:
    from hive_harness.audit.history import HistoryEntry
    from hive_harness.audit.restore import RestorePlan
    from hive_harness.audit.summary import AgentSummary, SummaryJson
    from hive_harness.audit.trace import TraceNode
    from hive_harness.audit.verify import VerifyJson

commands = Group()
_DEFAULT_LIMIT, _NEWEST_SHOWN, _MOST_ITEMS, _MOST_FINDINGS = 50, 10, 8, 20
_NEWEST_GOALS, _MOST_ON_THE_BOARD = 20, 50
_UNFINISHED = ("queued", "working", "waiting")
_DEEPEST_INDENT, _LABEL_WIDTH = 20, 100
_TROUBLE = ("agent_failed", "held", "set_aside", "merge_rejected", "damaged")
_ROUTINE = ("handled", "usage", "turn_", "session_", "supervisor_")
_NODE_STYLES = {"message": "bold", "commit": "green", "merged": "green", "approval": "yellow", "task": "cyan"}
_NODE_STYLES |= {"goal": "bold", "goal_ended": "bold"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_SHAPES = {"turn": "([{}])", "tool_call": "[/{}/]", "approval": "{{{{{}}}}}", "commit": "[({})]", "task": "[[{}]]"}
# All else is written as a number: Mermaid reads quotes, HTML, Markdown, `%%`, `$$` and `fa:` even inside a label.
_SPECIAL = re.compile(r"[^A-Za-z0-9 ,.'/()?!+=\-:→…\u00c0-\uffff]|:(?! )")
_agent_option = click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="Only this agent.")
_limit_option = functools.partial(click.option, "--limit", "-n", metavar="N", type=click.IntRange(0))
_lines_option = _limit_option(default=_DEFAULT_LIMIT, help="The newest N; 0 is all. Default: 50.")


@commands.command()
@_agent_option
@_lines_option
@json_option
def log(client: Client, name: str | None, limit: int) -> None:
    """Show the newest events."""
    for event in unless_json(ops.status.log(client, name, limit)):
        print_event(event, with_date=True)


@commands.command()
@agent_argument
@click.option("--follow", "-f", is_flag=True, help="Keep showing new lines.")
@_lines_option
@json_option
def logs(client: Client, name: str, follow: bool, limit: int) -> None:
    """Show an agent's transcript: its mail, output and tool calls."""
    if follow and wants_json():
        raise click.UsageError("--json prints one value, so it cannot --follow")
    if follow:
        for line in ops.status.follow_transcript(client, name, limit):
            say(line)
    say("\n".join(unless_json(ops.status.transcript(client, name, limit))) or f"{name} has not run yet.")


@commands.command()
@json_option
def cost(client: Client) -> None:
    """Show what was spent, by project, goal, agent, day and thread, and each switch to or from a fallback."""
    report: Mapping[str, Any] = unless_json(ops.status.cost(client))
    say(("In all: ", "bold"), f"{cost_of(report)}, {report['tokens']:,} tokens, {counted(report['turns'], 'turn')}")
    goals = report["goals"]
    _print_costs("PROJECT", report["projects"])
    _print_costs("GOAL", goals, _NEWEST_GOALS, {"STATUS": "status", "TITLE": "title"})
    if len(goals) > _NEWEST_GOALS:
        say((f"And {len(goals) - _NEWEST_GOALS:,} earlier, which --json lists.", "dim"))
    # A goal's row stands for its thread, and once it has ended for its members too.
    retired = {member for goal in goals.values() if goal["status"] not in _UNFINISHED for member in goal["members"]}
    _print_costs("AGENT", {key: row for key, row in report["agents"].items() if key not in retired})
    _print_costs("DAY", report["days"], _NEWEST_SHOWN)
    covered = {goal["thread"] for goal in goals.values() if goal["members"]}
    threads = {key: row for key, row in report["conversations"].items() if key not in covered}
    _print_costs("THREAD", threads, _NEWEST_SHOWN, {"": "subject"})
    if switches := report["switches"][-_NEWEST_SHOWN:]:
        say()
        rows = [
            [shown_time(one["ts"]), one["agent"], f"{one['before']} → {one['after']}", cost_of(one), one["reason"]]
            for one in switches
        ]
        print_table(["SWITCHED", "AGENT", "PROVIDER", "COST SINCE", "WHY"], rows)
    if report["unpriced_tokens"]:
        say(f"\n{report['unpriced_tokens']:,} tokens have no price. To price future turns, set [prices] in hive.toml.")


def _print_costs(heading: str, costs: Mapping[str, Any], newest: int = 0, more: Mapping[str, str] = {}) -> None:
    """`newest` keeps the last so many, and 0 all. `more` gives further columns: the key for each heading."""
    rows = [
        [name, cost_of(row), f"{row['tokens']:,}", row["turns"], *(row[key] for key in more.values())]
        for name, row in list(costs.items())[-newest:]
    ]
    if rows:
        say()
        print_table([heading, "COST", "TOKENS", "TURNS", *more], rows)


def _time(ctx: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else require_time(text)
    except HiveError as error:
        raise click.BadParameter(str(error)) from None


@commands.command()
@_agent_option
@click.option("--since", metavar="TIME", callback=_time, help="Such as 8h, 2d, yesterday, 22:00 or 2025-03-01.")
@click.option("--until", metavar="TIME", callback=_time, help="Leave out what came later.")
@click.option(
    "--kind", "kinds", metavar="KIND", multiple=True, help="Such as goal, message, turn, approval, task or edit."
)
@click.option("--grep", "pattern", metavar="REGEX", help="Only lines whose words, ids or paths match, in any case.")
@_limit_option(help="The newest N; 0 is all. Default: 50, or with --since all.")
@click.option("--summary", is_flag=True, help="The goals, what each agent did and spent, and what is open.")
@json_option
def history(client: Client, name: str | None, since: int | None, until: int | None, summary: bool, **only: Any) -> None:
    """Show what happened, each line with its commit.

    \b
    hive history --since 8h --summary
    hive history --agent ada --kind message --grep parser
    """
    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is later than --until")
    if summary:
        if only["kinds"] or only["pattern"] or only["limit"] is not None:
            raise click.UsageError("--summary counts everything, so it takes no --kind, --grep or --limit")
        day_before = (until or int(time.time() * 1000)) - 86_400_000
        report = ops.audit.summary(client, name, max(day_before, 0) if since is None else since, until)
        show(report, functools.partial(_print_summary, in_full=bool(name)))
        return
    is_cut = only["limit"] is None and since is None
    limit = only["limit"] = _DEFAULT_LIMIT if is_cut else min(only["limit"] or 0, sys.maxsize)
    show(entries := ops.audit.history(client, name, since or 0, until, **only), _print_timeline)
    if is_cut and len(entries) == limit:
        warn(f"These are the newest {limit}; --since or --limit 0 shows more.")


def _print_timeline(entries: Sequence[HistoryEntry]) -> None:
    for entry in entries:
        is_trouble = entry["kind"] in _TROUBLE or entry.get("act") == "refuse"
        is_trouble |= entry.get("outcome") in ("failed", "denied") or is_failed_goal(entry)
        style = "red" if is_trouble else "dim" if entry["kind"].startswith(_ROUTINE) else None
        commit = f"{entry['commit'] or 'pending':8.8}"
        say((shown_time(entry["ts"]), "dim"), "  ", (commit, "yellow"), "  ", (one_line(entry["summary"]), style))
    if not entries:
        say("Nothing in the history matches.")


def _print_summary(report: SummaryJson, *, in_full: bool) -> None:
    """Unless `in_full`, the members of the goals that have ended share one section."""
    span = f"From {shown_time(report['since'])[:-3]} to {shown_time(report['until'])[:-3]}: "
    say((span, "bold"), f"{counted(report['turns'], 'turn')}, {report['tokens']:,} tokens, {cost_of(report)}")
    if goals := report["goals"]:
        say()
        print_board(goals[:_MOST_ON_THE_BOARD])
        if len(goals) > _MOST_ON_THE_BOARD:
            say(f"And {len(goals) - _MOST_ON_THE_BOARD:,} more: hive goal list --all")
    if alerts := report["open"]["needs_you"]:
        say(("\nAlerts", "bold"))
        print_alerts(alerts)
    ended = {goal["id"] for goal in goals if goal["status"] not in _UNFINISHED and not in_full}
    retired = {key: account for key, account in report["agents"].items() if account["goal"] in ended}
    if retired:
        _print_retired(retired)
    for agent_id, account in report["agents"].items():
        if agent_id in retired:
            continue
        say("\n", (one_line(agent_id), "bold"), "  ", (_figures(account), "dim"))
        for part in ("did", "changed", "refused", "trouble"):
            _print_items(part, [(item["text"], item["ref"]) for item in account[part]])
    still = report["open"]
    jobs = [(f"{job['owner']} owes {job['asker']}: {job['subject']}", job["id"]) for job in still["jobs"]]
    tasks = [(f"{one['title']} ({one['status']}, {one['owner'] or 'no owner'})", one["id"]) for one in still["tasks"]]
    say(("\nStill open" if jobs or tasks else "\nNo job or task is open.", "bold"))
    _print_items("jobs", jobs)
    _print_items("tasks", tasks)


def _print_retired(accounts: Mapping[str, AgentSummary]) -> None:
    """The board tells what they did. What they were refused, and their trouble, it does not."""
    turns = sum(sum(account["turns"].values()) for account in accounts.values())
    figures = f"{counted(len(accounts), 'agent')}, {counted(turns, 'turn')}; `hive trace GOAL` tells what they did"
    say("\n", ("The teams of ended goals", "bold"), "  ", (figures, "dim"))
    for part in ("refused", "trouble"):
        items = [(key, item) for key, account in accounts.items() for item in account[part]]
        _print_items(part, [(f"{key}: {item['text']}", item["ref"]) for key, item in items])


def _figures(account: AgentSummary) -> str:
    turns = account["turns"]
    others = ", ".join(f"{count} {one_line(outcome)}" for outcome, count in turns.items() if outcome != "done")
    parts = [
        counted(sum(turns.values()), "turn") + (f" ({others})" if others else "") if turns else "",
        counted(account["tool_calls"], "tool call") if account["tool_calls"] else "",
        f"{counted(account['sent'], 'message')} sent" if account["sent"] else "",
        f"{account['tokens']:,} tokens, {cost_of(account)}" if account["tokens"] or account["usd"] else "",
    ]
    return ", ".join(filter(None, parts))


def _print_items(heading: str, items: Sequence[tuple[str, str | None]]) -> None:
    """The newest few texts, each with its id. A text that repeats is shown once."""
    times, refs = Counter(text for text, _ in items), dict(items)
    shown, style = list(times)[-_MOST_ITEMS:], "red" if heading in ("refused", "trouble") else "cyan"
    lines = [(one_line(text) + (f" ({times[text]} times)" if times[text] > 1 else ""), refs[text]) for text in shown]
    if earlier := len(items) - sum(times[text] for text in shown):
        lines.insert(0, (f"… {earlier:,} earlier, which --json lists", None))
    for number, (text, ref) in enumerate(lines):
        say((f"  {'' if number else heading:<9}", style), text, (f"  {one_line(ref)}" if ref else "", "dim"))


@commands.command()
@click.argument("name", metavar="GOAL|MESSAGE|TASK|COMMIT")
@click.option("--mermaid", "as_mermaid", is_flag=True, help="Print a Mermaid flowchart.")
@json_option
def trace(client: Client, name: str, as_mermaid: bool) -> None:
    """Show why something happened, from the request to the result.

    COMMIT is one of an agent's or a goal's repository, or of the hive. A turn's or an approval's id works too,
    and the URL of a pull request.
    """
    if as_mermaid and wants_json():
        raise click.UsageError("give --mermaid or --json, not both")
    show(ops.audit.trace(client, name), _print_mermaid if as_mermaid else _print_tree)


def _print_tree(nodes: Sequence[TraceNode]) -> None:
    for node, branch in zip(nodes, _branches(nodes), strict=True):
        clock = shown_time(node["ts"])[-8:] if node["ts"] else ""
        style = "red" if node["trouble"] else _NODE_STYLES.get(node["kind"])
        ref = f"  {one_line(node['ref'])}" if node["ref"] and node["kind"] not in ("turn", "task", "goal") else ""
        mark = "  ◀" if node["target"] and node["depth"] else ""
        say((f"{clock:<8}  {branch}", "dim"), (one_line(_label_of(node), 600), style), (ref, "dim"), (mark, "yellow"))


def _branches(nodes: Sequence[TraceNode]) -> Iterator[str]:
    """What goes before each node's text. A very deep tree keeps only its innermost levels."""
    last_child = {node["parent"]: node["key"] for node in nodes}
    stems: list[str] = []
    for node in nodes:
        depth, is_last = node["depth"], last_child[node["parent"]] == node["key"]
        del stems[max(depth - 1, 0) :]
        cut = f"({depth}) " if len(stems) > _DEEPEST_INDENT else ""
        yield cut + "".join(stems[-_DEEPEST_INDENT:]) + ("└─ " if is_last else "├─ ") if depth else ""
        stems.append("   " if is_last else "│  ")


def _label_of(node: TraceNode) -> str:
    awaited = ", ".join(node.get("awaits", ()))
    return f"{node['text']} (no answer yet from {one_line(awaited)})" if awaited else node["text"]


def _print_mermaid(nodes: Sequence[TraceNode]) -> None:
    names = {node["key"]: f"n{number}" for number, node in enumerate(nodes)}
    lines = ["flowchart LR"]
    for node in nodes:
        label = _SPECIAL.sub(lambda match: f"#{ord(match[0])};", one_line(_label_of(node), _LABEL_WIDTH))
        box = names[node["key"]] + _SHAPES.get(node["kind"], "[{}]").format(f'"{label}"')
        lines.append(f"  {names[node['parent']]} --> {box}" if node["parent"] else f"  {box}")
    for mark, style in (("trouble", "stroke:#c00,color:#c00"), ("target", "stroke-width:4px")):
        if marked := [names[node["key"]] for node in nodes if node.get(mark)]:
            lines += [f"  classDef {mark} {style}", f"  class {','.join(marked)} {mark}"]
    say("\n".join(lines))


@commands.command()
@click.option("--after", metavar="COMMIT", help="Ignore the faults up to and including this commit.")
@click.option("--anchor", metavar="COMMIT", help="Fail unless the history still contains this commit.")
@json_option
def verify(client: Client, after: str | None, anchor: str | None) -> None:
    """Check that the log, the mailboxes, the registry and git agree.

    Exits 1, and names the first commit at fault, if they do not, or if the record was changed later.
    """
    with _progress_line() as progress:
        result = ops.audit.verify(client, after, anchor, progress)
    show(result, _print_verdict)
    if faults := result["faults"]:
        commit, root = result["commit"], client.find_home() / "hive"
        where = f"the first is in commit {commit}" if commit else "none is in a commit yet"
        fix = f"run `git show {commit:.8}` in {root}" if commit else f"run `git status` in {root}"
        raise HiveError(f"{counted(len(faults), 'fault')} in the record; {where}", fix=fix)


def _print_verdict(result: VerifyJson) -> None:
    for mark, findings in ((("note", "yellow"), result["notes"]), (("FAIL", "red"), result["faults"])):
        for one in findings[:_MOST_FINDINGS]:
            say(mark, f"  {one['text']}")
            place = f"in {one['commit']:.8}, by {one['author']}: {one['subject']}" if one["commit"] else "not committed"
            say((f"      {place}", "dim"))
        if len(findings) > _MOST_FINDINGS:
            say(mark, f"  and {len(findings) - _MOST_FINDINGS:,} more, which --json lists")
    if result["ok"]:
        counts = map(counted, (result["commits"], result["events"], result["messages"]), ("commit", "event", "message"))
        say(("ok  ", "green"), f"  The log, the mailboxes, the registry and git agree: {', '.join(counts)}.")
        say((f"      The newest commit is {result['tip']}.", "dim"))


@contextlib.contextmanager
def _progress_line() -> Iterator[Callable[[str, int, int], None]]:
    """On stderr: one line that is redrawn on a terminal, and elsewhere a new one now and then. Quick work has none."""
    pause, ending = (0.1, "\r") if sys.stderr.isatty() else (2.0, "\n")
    due, width = time.monotonic() + pause, 0

    def report(what: str, done: int, total: int) -> None:
        nonlocal due, width
        if time.monotonic() >= due:
            line = f"Checking {what}: {done:,} of {total:,}"
            print(line.ljust(width), end=ending, file=sys.stderr, flush=True)
            due, width = time.monotonic() + pause, len(line) if ending == "\r" else 0

    try:
        yield report
    finally:
        if width:
            print(" " * width, end="\r", file=sys.stderr, flush=True)


@commands.command()
@click.argument("name", metavar="[ID]", required=False, shell_complete=complete_agent)
@click.option("--settings", is_flag=True, help="Restore hive.toml, permissions.json and identity/, not an agent.")
@click.option("--to", "when", metavar="COMMIT|TIME", required=True, help="Such as 3f2a91c, HEAD~4, 8h or yesterday.")
@click.option("--only", metavar="FILE", multiple=True, help="Just this file or folder, such as memory.md.")
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@json_option
def restore(
    client: Client, name: str | None, settings: bool, when: str, only: Sequence[str], dry_run: bool, yes: bool
) -> None:
    """Take an agent's files, or the settings, back to a commit or a time.

    It shows the difference first, and makes a new commit. Mail, turn records and the log stay as they are.

    \b
    hive restore ada --to yesterday --only memory.md
    hive restore --settings --to 3f2a91c
    """

    def review(plan: RestorePlan) -> bool:
        if not wants_json():
            _print_plan(plan)
        if plan.then and not dry_run and not yes:
            if wants_json() or not sys.stdin.isatty():
                raise HiveError("nothing was restored: there is no terminal to ask on", fix="add --yes, or --dry-run")
            if not click.confirm("Restore?"):
                raise HiveError("nothing was restored")
        return not dry_run

    if bool(name) == settings:
        raise click.UsageError("give an agent's ID, or --settings")
    if (result := unless_json(ops.audit.restore(client, name, when, only, review)))["restored"]:
        commit = f"in commit {result['commit']:.8}" if result["commit"] else "not committed yet: see `hive status`"
        say(f"Restored {counted(len(result['files']), 'file')}, {commit}.")


def _print_plan(plan: RestorePlan) -> None:
    commit = f"{plan.commit.id:.8} of {shown_time(plan.commit.ts)} ({one_line(plan.commit.subject, 60)})"
    if not plan.then:
        say(f"Nothing to restore: no change to {plan.scope} since {commit}.")
        return
    say((f"To take {plan.scope} back to {commit}:", "bold"))
    for line in plan.diff.removesuffix("\n").split("\n"):
        say((line, _DIFF_STYLES.get(line[:1])))
