"""How a timeline, a summary, a trace, a verification and a restore look in a terminal."""

from __future__ import annotations

import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from hive_harness.audit.commits import SHORT
from hive_harness.base.text import counted, one_line
from hive_harness.base.times import shown_time
from hive_harness.cli.output import cost_of, print_alerts, say

if TYPE_CHECKING:
    from hive_harness.audit.history import HistoryEntry
    from hive_harness.audit.replay import VerifyFinding
    from hive_harness.audit.restore import RestorePlan
    from hive_harness.audit.summary import AgentSummary, SummaryItem, SummaryJson
    from hive_harness.audit.trace import TraceNode
    from hive_harness.audit.verify import VerifyJson


_MOST_ITEMS, _MOST_FINDINGS = 8, 20
_TROUBLE = ("agent_failed", "held", "set_aside", "merge_rejected", "damaged")
_ROUTINE = ("handled", "usage", "turn_", "session_", "supervisor_")
_PARTS: Final = ("did", "changed", "refused", "trouble")
_NODE_STYLES = {"message": "bold", "commit": "green", "merged": "green", "approval": "yellow", "task": "cyan"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_DEEPEST_INDENT = 20
_LABEL_WIDTH = 100
_SHAPES = {"turn": "([{}])", "tool_call": "[/{}/]", "approval": "{{{{{}}}}}", "commit": "[({})]", "task": "[[{}]]"}
# All else is written as a number: Mermaid reads quotes, HTML, Markdown, `%%`, `$$` and `fa:` even inside a label.
_SPECIAL = re.compile(r"[^A-Za-z0-9 ,.'/()?!+=\-:→…\u00c0-\uffff]|:(?! )")


def print_timeline(entries: Sequence[HistoryEntry]) -> None:
    for entry in entries:
        is_trouble = entry["kind"] in _TROUBLE or entry.get("act") == "refuse"
        is_trouble |= entry.get("outcome") in ("failed", "denied")
        style = "red" if is_trouble else "dim" if entry["kind"].startswith(_ROUTINE) else None
        commit = (entry["commit"] or "pending ")[:SHORT]
        say((shown_time(entry["ts"]), "dim"), "  ", (commit, "yellow"), "  ", (one_line(entry["summary"]), style))
    if not entries:
        say("Nothing in the history matches.")


def print_summary(report: SummaryJson) -> None:
    span = f"From {shown_time(report['since'])[:-3]} to {shown_time(report['until'])[:-3]}: "
    say((span, "bold"), f"{counted(report['turns'], 'turn')}, {report['tokens']:,} tokens, {cost_of(report)}")
    if alerts := report["open"]["needs_you"]:
        say(("\nAlerts", "bold"))
        print_alerts(alerts)
    for agent_id, account in report["agents"].items():
        say("\n", (one_line(agent_id), "bold"), "  ", (_figures(account), "dim"))
        for part in _PARTS:
            _print_items(part, "red" if part in ("refused", "trouble") else None, account[part])
    jobs: list[SummaryItem] = [
        {"text": f"{job['owner']} owes {job['asker']}: {job['subject']}", "ref": job["id"]}
        for job in report["open"]["jobs"]
    ]
    tasks: list[SummaryItem] = [
        {"text": f"{task['title']} ({task['status']}, {task['owner'] or 'no owner'})", "ref": task["id"]}
        for task in report["open"]["tasks"]
    ]
    say(("\nStill open" if jobs or tasks else "\nNo job or task is open.", "bold"))
    _print_items("jobs", None, jobs)
    _print_items("tasks", None, tasks)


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


def _print_items(heading: str, style: str | None, items: Sequence[SummaryItem]) -> None:
    """The newest few, with what was the same each time said once."""
    times, refs = Counter(item["text"] for item in items), {item["text"]: item["ref"] for item in items}
    shown = list(times)[-_MOST_ITEMS:]
    lines = [(one_line(text) + (f" ({times[text]} times)" if times[text] > 1 else ""), refs[text]) for text in shown]
    if earlier := len(items) - sum(times[text] for text in shown):
        lines.insert(0, (f"… {earlier:,} earlier, which --json lists", None))
    for number, (text, ref) in enumerate(lines):
        say((f"  {'' if number else heading:<9}", style or "cyan"), text, (f"  {one_line(ref)}" if ref else "", "dim"))


def print_tree(nodes: Sequence[TraceNode]) -> None:
    for node, branch in zip(nodes, _branches(nodes), strict=True):
        clock = shown_time(node["ts"])[-8:] if node["ts"] else ""
        style = "red" if node["trouble"] else _NODE_STYLES.get(node["kind"])
        ref = f"  {one_line(node['ref'])}" if node["ref"] and node["kind"] not in ("turn", "task") else ""
        mark = "  ◀" if node["target"] and node["depth"] else ""
        say((f"{clock:<8}  {branch}", "dim"), (one_line(_label_of(node), 600), style), (ref, "dim"), (mark, "yellow"))


def print_verdict(result: VerifyJson) -> None:
    _print_findings(result["notes"], ("note", "yellow"))
    _print_findings(result["faults"], ("FAIL", "red"))
    if result["ok"]:
        counts = ", ".join(
            map(counted, (result["commits"], result["events"], result["messages"]), ("commit", "event", "message"))
        )
        say(("ok  ", "green"), f"  The log, the mailboxes, the registry and git agree: {counts}.")
        say((f"      The newest commit is {result['tip']}.", "dim"))


def _print_findings(findings: Sequence[VerifyFinding], mark: tuple[str, str]) -> None:
    for finding in findings[:_MOST_FINDINGS]:
        commit = finding["commit"]
        say(mark, f"  {finding['text']}")
        place = f"in {commit[:SHORT]}, by {finding['author']}: {finding['subject']}" if commit else "in no commit"
        say((f"      {place}", "dim"))
    if len(findings) > _MOST_FINDINGS:
        say(mark, f"  and {len(findings) - _MOST_FINDINGS:,} more, which --json lists")


def print_plan(plan: RestorePlan) -> None:
    commit = f"{plan.commit.id[:SHORT]} of {shown_time(plan.commit.ts)} ({one_line(plan.commit.subject, 60)})"
    if not plan.then:
        say(f"Nothing to restore: no change to {plan.scope} since {commit}.")
        return
    say((f"To take {plan.scope} back to {commit}:", "bold"))
    for line in plan.diff.removesuffix("\n").split("\n"):
        say((line, _DIFF_STYLES.get(line[:1])))


class ProgressLine:
    """On stderr: one line that is redrawn on a terminal, and elsewhere a new one now and then. Quick work has none."""

    def __init__(self) -> None:
        self._on_terminal, self._width = sys.stderr.isatty(), 0
        self._pause = 0.1 if self._on_terminal else 2.0
        self._next = time.monotonic() + self._pause

    def __call__(self, what: str, done: int, total: int) -> None:
        if time.monotonic() >= self._next:
            line = f"Checking {what}: {done:,} of {total:,}"
            print(line.ljust(self._width), end="\r" if self._on_terminal else "\n", file=sys.stderr, flush=True)
            self._width, self._next = len(line) * self._on_terminal, time.monotonic() + self._pause

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            print(" " * self._width, end="\r", file=sys.stderr, flush=True)


def _branches(nodes: Sequence[TraceNode]) -> list[str]:
    """What goes before each node's text. A very deep tree keeps only its innermost levels."""
    last_child = {node["parent"]: node["key"] for node in nodes}
    stems: list[str] = []
    drawn = []
    for node in nodes:
        depth, is_last = node["depth"], last_child[node["parent"]] == node["key"]
        del stems[max(depth - 1, 0) :]
        cut = f"({depth}) " if len(stems) > _DEEPEST_INDENT else ""
        drawn.append(cut + "".join(stems[-_DEEPEST_INDENT:]) + ("└─ " if is_last else "├─ ") if depth else "")
        stems.append("   " if is_last else "│  ")
    return drawn


def _label_of(node: TraceNode) -> str:
    awaited = ", ".join(node.get("awaits", ()))
    return f"{node['text']} (no answer yet from {one_line(awaited)})" if awaited else node["text"]


def mermaid(nodes: Sequence[TraceNode]) -> str:
    names = {node["key"]: f"n{number}" for number, node in enumerate(nodes)}
    lines = ["flowchart LR"]
    for node in nodes:
        label = _SPECIAL.sub(lambda match: f"#{ord(match[0])};", one_line(_label_of(node), _LABEL_WIDTH))
        box = names[node["key"]] + _SHAPES.get(node["kind"], "[{}]").format(f'"{label}"')
        lines.append(f"  {names[node['parent']]} --> {box}" if node["parent"] else f"  {box}")
    for mark, style in (("trouble", "stroke:#c00,color:#c00"), ("target", "stroke-width:4px")):
        if marked := [names[node["key"]] for node in nodes if node.get(mark)]:
            lines += [f"  classDef {mark} {style}", f"  class {','.join(marked)} {mark}"]
    return "\n".join(lines)
