"""The rows of each list, and the details beside a row. What takes a `Client` runs off the thread that draws."""

from __future__ import annotations

import difflib
import json
import os
import shlex
import time
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.files import read_text
from hive_harness.base.text import change_size, clip, cost_of, counted, one_line
from hive_harness.operations import HUMAN, Client, dashboard
from hive_harness.operations.dashboard import (
    AgentOverview,
    AlertDetails,
    GoalEntry,
    MessageDetails,
    ThreadSummary,
    attempt,
)
from hive_harness.tui.lines import AMBER, BLUE, FAINT, GREEN, JOINERS, RED, VIOLET, Details, Line, Span, fact, paragraph

if TYPE_CHECKING:
    from hive_harness.agents.approvals import Approval
    from hive_harness.agents.spending import Spend

AGENT, THREAD, TASK, NOTE, ALERT, EVENTS, HELP = "agent", "thread", "task", "note", "alert", "events", "help"
GOAL, DIFF = "goal", "diff"

_STATUSES = {"working": ("●", GREEN), "waiting": ("◐", AMBER), "paused": ("‖", BLUE), "failed": ("✗", RED)}
_TASK_COLOURS = {"broken": RED, "doing": GREEN, "blocked": AMBER, "open": "", "done": FAINT, "cancelled": FAINT}
_GOAL_COLOURS = {"ready": GREEN, "failed": RED, "waiting": AMBER, "working": BLUE}
_VERDICT_COLOURS = {
    "passed": GREEN,
    "approved": GREEN,
    "failed": RED,
    "changes": RED,
    "no verdict": RED,
    "unchecked": AMBER,
}
_MOST_DIFF_LINES, _LONGEST_DIFF_LINE = 5000, 2000
_ACT_COLOURS = {"request": BLUE, "query": BLUE, "propose": BLUE, "done": GREEN, "agree": GREEN, "refuse": RED}
_THREAD_COLOURS = {"asks you": AMBER, "held": RED, "open": BLUE, **_ACT_COLOURS}
_KIND_COLOURS = {"mail": BLUE, "tool": VIOLET, "denied": RED, "stderr": AMBER, "notice": AMBER, "turn": GREEN}
_MOST_HITS, _NEWEST_EVENTS, _LONGEST_BODY, _LINES_AROUND = 30, 60, 20_000, 3
_BEFORE_AND_AFTER = [("old_string", "new_string"), ("oldString", "newString"), ("oldText", "newText")]
_PATCHES = ("patch", "diff")
_SIGNS = {"+": GREEN, "-": RED, "@": BLUE, "*": BLUE}
_KEYS = {
    "Move": {
        "1 to 5  ← →": "Hive, Mail, Tasks, Memory, Goals. / searches memory",
        "↑ ↓  j k  g G": "Choose a row. tab changes between alerts and agents",
        "pgup pgdn": "Scroll the text. home and end go to its ends",
        "enter  esc": "Open the text on a screen of its own, and go back",
    },
    "Answer": {
        "y  A  d": "In a review: approve, approve always, deny with a reason",
        "s  a": "Send mail; answer a question or a thread",
        "r  x": "Release or drop stuck mail. x also marks your mail as read",
    },
    "Goals": {
        "d  a": "Show the diff; accept it, as a merge or a squash",
        "r  R  x": "Revise it; let a waiting one try again; cancel it",
    },
    "Control": {
        "p  r  R": "Pause, resume or restart the agent",
        "c  i  t": "Correct it at work; interrupt its turn; take over its session",
        "e  m": "Open the row's file, or the agent's memory, in $EDITOR",
        "u": "Start the supervisor",
        "q": "Quit. The agents keep working",
    },
}


class RowTarget(NamedTuple):
    """What a row stands for: it decides what is shown beside the row, and what the keys do."""

    kind: str
    key: str = ""  # The same for as long as the thing lasts, so that the cursor stays on it when rows move.
    agent: str = ""
    file: str = ""
    line: int = 0
    alert: AlertDetails | None = None
    thread: ThreadSummary | None = None
    note: str = ""
    goal: str = ""
    status: str = ""  # The goal's, when the row was made.


class Row(NamedTuple):
    target: RowTarget
    cells: tuple[Span, ...]
    aside: str = ""  # Follows the last cell, faintly, if it fits.


def money(spent: Spend | None) -> str:
    """An agent that reports no usage may still spend, so that is no zero."""
    return cost_of(spent) if spent and (spent["usd"] or spent["tokens"]) else "-"


def _names(whom: object) -> str:
    return ", ".join("you" if name == HUMAN else str(name) for name in (whom if isinstance(whom, list) else [whom]))


def _clock(seconds: float) -> str:
    """`14:05` today, else `12-24 14:05`. Unlike an age, it needs no redrawing."""
    return time.strftime("%m-%d %H:%M", time.localtime(seconds)).removeprefix(time.strftime("%m-%d "))


def alert_row(alert: AlertDetails, root: str) -> Row:
    kind = alert["kind"].replace("_", " "), AMBER if alert["kind"] in ("approval", "question", "attention") else RED
    text = one_line(alert["text"].replace(f"{root}/", ""), 400)
    goal = "" if alert["agent"] or alert["message"] else alert["goal"]  # A member's alert has keys of its own.
    target = RowTarget(ALERT, repr(alert), alert["agent"], alert["file"], alert["line"], alert, goal=goal)
    return Row(target, (kind, (text, "")))


def goal_headings(*, is_wide: bool) -> tuple[str, ...]:
    return "GOAL", "STATUS", "CHECK", "REVIEW", "SIZE", ">COST", *["NEXT"] * is_wide, "TITLE"


def goal_row(goal: GoalEntry, *, is_wide: bool) -> Row:
    """A narrow one leaves the next command and the number of files to the report."""
    size = goal["size"]
    changed = "-" if not size else change_size(size) if is_wide else f"+{size['insertions']} -{size['deletions']}"
    cells = (
        (goal["id"], "bold"),
        (goal["status"], _GOAL_COLOURS.get(goal["status"], FAINT)),
        *((verdict or "-", _VERDICT_COLOURS.get(verdict or "", FAINT)) for verdict in (goal["check"], goal["review"])),
        (changed, "" if size else FAINT),
        (spent := money(goal["cost"]), FAINT if spent == "-" else ""),
        *[(goal["next"] or "-", FAINT)] * is_wide,
        (_goal_title(goal), ""),
    )
    return Row(RowTarget(GOAL, goal["id"], file=goal["file"], goal=goal["id"], status=goal["status"]), cells)


def _goal_title(goal: GoalEntry) -> str:
    return one_line(f"[{goal['provider']}] {goal['title']}" if goal["tries"] else goal["title"], 400)


def agent_row(agent: AgentOverview, last_line: str, root: str) -> Row:
    mark, colour = _STATUSES.get(agent["status"], ("○", FAINT))
    cells = (
        (agent["id"], "bold"),
        (f"{mark} {agent['status']}", colour),
        (f"{agent['unread']:,}", "") if agent["unread"] else ("-", FAINT),
        (spent := money(agent["spent"]), FAINT if spent == "-" else ""),
        (one_line(agent["doing"].replace(f"{root}/", "")), RED if agent["status"] == "failed" else ""),
    )
    aside = f"› {last_line}" if last_line else "" if agent["doing"] else agent["role"]
    aside = " ".join(filter(None, [agent["context"] and f"[{agent['context']}]", aside]))
    return Row(RowTarget(AGENT, agent["id"], agent["id"], agent["file"]), cells, one_line(aside))


def thread_row(thread: ThreadSummary) -> Row:
    weight = "bold" if thread["unread"] else ""
    cells = (
        ("●" if thread["unread"] else " ", AMBER),
        (_clock(thread["ts"] / 1000) if thread["ts"] else "", FAINT),
        (one_line(_names(thread["parties"])) or "?", weight),
        (str(thread["count"]), FAINT),
        (thread["state"], _THREAD_COLOURS.get(thread["state"], FAINT)),
        (one_line(thread["subject"]), weight),
    )
    return Row(RowTarget(THREAD, thread["id"], thread["reply_to"], thread["file"], thread=thread), cells)


def task_rows(client: Client, root: str) -> Iterator[Row]:
    for task in sorted(ops.work.task_list(client), key=lambda task: not task["error"]):
        key, owner, waits = task["id"], task["owner"] or "", ", ".join(task["waits_for"])
        status, title = ("broken", task["error"]) if task["error"] else (task["status"], task["title"])
        notes = [f"after {waits}"] * bool(waits) + [task["priority"]] * (task["priority"] != "normal")
        shade = FAINT if status in ("done", "cancelled") else ""
        cells = (key, shade or "bold"), (status, _TASK_COLOURS[status]), (_names(owner or "-"), shade)
        target = RowTarget(TASK, key, "" if owner == HUMAN else owner, task["file"])
        yield Row(target, (*cells, (title.replace(f"{root}/", ""), shade)), f"({', '.join(notes)})" if notes else "")


def note_rows(client: Client, query: str) -> Iterator[Row]:
    """`@ada` at the start keeps the search to one agent."""
    first, _, rest = query.strip().partition(" ")
    agent, words = (first[1:], rest) if first.startswith("@") and rest else (None, query)
    for hit in ops.memory.memory_search(client, words, agent, _MOST_HITS):
        owner, line, note = hit["agent"], hit["line"], hit["text"]
        target = RowTarget(NOTE, f"{owner}:{line}", owner, hit["path"], line, note=note)
        text = one_line(note.removeprefix("- ").removeprefix(f"{hit['date']}: "), 400)
        yield Row(target, ((owner, "bold"), (hit["date"] or "-", FAINT), (text, "")))


def _transcript(client: Client, agent: str) -> Iterator[Line]:
    if not (tail := dashboard.transcript_tail(client, agent)):
        yield Line(f"{agent} has not run yet. s sends it mail.", FAINT)
    before = time.strftime("%m-%d"), "", ""
    for entry in tail:
        ts, kind, text = entry["ts"], entry["kind"], entry["text"]
        day, clock = time.strftime("%m-%d %H:%M:%S", time.localtime(ts // 1000)).split() if ts else ("", "")
        if day and day != before[0]:
            yield Line(f"── {day} ──", FAINT)
        elif before[2] == "turn" != kind:
            yield Line()
        colour = RED if kind == "turn" and text != "done" else _KIND_COLOURS.get(kind, FAINT)
        # Each call keeps its label, or two in one second would read as one.
        goes_on = (day, clock, kind) == before and kind != "tool"
        margin = ((" " * 17, ""),) if goes_on else ((f"{clock:<9}", FAINT), (f"{kind:<7} ", colour))
        yield Line(text, colour if kind in ("denied", "turn") else "", margin)
        before = (day, clock, kind) if day else before


def _thread(client: Client, thread: ThreadSummary) -> Details:
    messages = dashboard.thread_details(client, thread["id"])
    left_out = thread["count"] - len(messages)
    lines = [Line(f"{counted(left_out, 'earlier message')}: hive thread {thread['id']}", FAINT)] if left_out > 0 else []
    for message in messages:
        lines += [*_message_lines(message), Line()]
    return Details(thread["subject"], lines[:-1], from_end=True)


def _message_lines(details: MessageDetails) -> list[Line]:
    message, awaits = details["message"], details["awaits"]
    heading = (
        (one_line(f"{_names(message['from'])} → {_names(message['to'])}", 60), "bold"),
        (f"  {one_line(message['act'], 12)}", _ACT_COLOURS.get(message["act"], FAINT)),
        (f"  {_when(message['created_at'])}", FAINT),
        ("  held" if details["held"] else "", RED),
        ("  unread" if details["unread"] else "", AMBER),
        (f"  awaits {_names(awaits)}" if awaits else "", AMBER if HUMAN in awaits else FAINT),
    )
    body, indent = clip(message["body"].strip("\n"), _LONGEST_BODY), ("  ", "")
    has_subject = not body.lstrip().startswith(message["subject"].rstrip("…"))
    subject = paragraph(one_line(message["subject"], 1000), "bold", indent) if has_subject else []
    # Indented, so that no line of a body can pass for the start of another message.
    return [Line(margin=heading), *subject, *paragraph(body, "", indent)]


def _when(created_at: str) -> str:
    try:
        return _clock(datetime.fromisoformat(created_at).timestamp())
    except (ValueError, OverflowError):
        return ""


def _task(client: Client, task_id: str) -> list[Line]:
    task = ops.work.task_show(client, task_id)
    facts = [task["status"], f"owner: {_names(task['owner'] or 'nobody')}", f"{task['priority']} priority"]
    facts += [f"after {', '.join(task['after'])}"] if task["after"] else []
    notes = clip(task["notes"].strip("\n"), 10 * _LONGEST_BODY)
    head = [*paragraph(task["title"], "bold"), *paragraph(" · ".join(facts), FAINT), Line()]
    return head + (paragraph(notes) if notes else [Line("No notes.", FAINT)])


def _goal(client: Client, goal_id: str) -> Details:
    goal = ops.goals.goal_show(client, goal_id)
    cost, at = goal["cost"], f" at {goal['commit'][:10]}" if goal["commit"] else ""
    facts = {
        "next": None if goal["next"] == f"hive goal show {shlex.quote(goal_id)}" else goal["next"],
        "check": ": ".join(filter(None, [goal["check"] or "not run yet", goal["check_command"]])),
        "review": goal["review"],
        "size": change_size(goal["size"]),
        "cost": f"{cost_of(cost)}, {counted(cost['turns'], 'turn')}"
        + (f", sent back {counted(goal['send_backs'], 'time')}" if goal["send_backs"] else ""),
        "branch": goal["branch"] and f"{goal['branch']}{at}, in {goal['cwd']}",
        "team": ", ".join(goal["members"]) or goal["team"],
    }
    quotes = {
        "Tests changed or removed": "\n".join(goal["tests"]),
        "Work that is not on the branch": "\n".join(goal["left"]),
        "The lead's answer": goal["answer"],
        "The review": goal["review_text"],
        "The check's last lines": goal["check_output"],
        "The goal": goal["text"] if goal["text"] != goal["title"] else None,
    }
    lines = [Line(_goal_title(goal), "bold")]
    lines += fact("reason", goal["reason"], _GOAL_COLOURS.get(goal["status"], "")) if goal["reason"] else []
    lines += [line for name, value in facts.items() if value for line in fact(name, value)]
    for heading, text in quotes.items():
        if text:  # Indented, so that no line of it can pass for the harness's.
            lines += [Line(), Line(heading, "bold"), *paragraph(clip(text, _LONGEST_BODY), "", ("  ", ""))]
    return Details(f"{goal_id} · {goal['status']}", lines)


def _goal_diff(client: Client, goal_id: str) -> list[Line]:
    if not (text := ops.goals.goal_diff(client, goal_id)):
        return [Line("It has changed nothing so far.", FAINT)]
    lines, is_header = [], False
    for line in (every := text.split("\n"))[:_MOST_DIFF_LINES]:
        is_header = line.startswith("diff ") or (is_header and not line.startswith("@@"))
        if line.startswith("diff "):
            lines += [Line(), Line(_visible(line), "bold")]
        else:
            lines.append(Line(_visible(line), FAINT) if is_header else _diff_line(clip(line, _LONGEST_DIFF_LINE)))
    if (more := len(every) - _MOST_DIFF_LINES) > 0:
        lines.append(Line(f"And {counted(more, 'more line')}: hive goal diff {shlex.quote(goal_id)}", f"bold {AMBER}"))
    return lines[1:]


def _approval(client: Client, approval_id: str) -> Details:
    for approval in ops.approvals.approval_list(client):
        if approval["id"] == approval_id:
            title = f"{approval['agent']} asks to use {approval.get('tool') or 'a tool'} · {approval_id}"
            return Details(title, call_lines(approval))
    return Details(approval_id, [Line("This call no longer waits.", FAINT)])


def call_lines(approval: Approval) -> list[Line]:
    """A tool call that waits for approval, whole: every field of its input, with changes to files as diffs."""
    if error := approval.get("error"):
        return [*fact("call", approval["subject"]), *fact("broken", str(error), RED)]
    fields = dict(given) if isinstance(given := approval.get("input"), dict) else {"input": given}
    lines = list(_fields(fields, is_write=approval.get("tool") == "write"))
    if approval.get("truncated"):
        lines.insert(0, Line("Part of this call was too long to keep, and cannot be shown.", f"bold {RED}"))
    lines.append(Line())
    for name, key in [("in", "cwd"), ("on", "node"), ("by", "subagent"), ("why", "why")]:
        lines += fact(name, str(value)) if (value := approval.get(key)) else []
    return lines + fact("always", _grants(approval.get("always_grants")))


def _grants(grants: object) -> str:
    if not isinstance(grants, list) or not grants:
        return "would allow just this call: no grant can cover it"
    named = (": ".join(map(str, grant[:2])) if isinstance(grant, list) else str(grant) for grant in grants)
    return f"would allow {', '.join(f'`{_visible(name)}`' for name in named)} until `hive down` or a restart"


def _fields(fields: dict[str, Any], *, is_write: bool = False) -> Iterator[Line]:
    """What is shown in a form of its own is taken out of `fields`; all that is left is shown as it is."""

    def taken(key: str) -> str | None:
        return fields.pop(key) if isinstance(fields.get(key), str) else None

    if (command := taken("command")) is not None:
        for number, text in enumerate(command.split("\n")):
            yield Line(_visible(text), "bold", (("> " if number else "$ ", AMBER),))
    if (path := taken("path")) is not None:
        yield from fact("path", _visible(path), "bold")
        fields = {key: value for key, value in fields.items() if value != path or "path" not in key.lower()}
    for before, after in _BEFORE_AND_AFTER:
        if isinstance(fields.get(before), str) and isinstance(fields.get(after), str):
            yield from _diff(fields.pop(before), fields.pop(after), whole=True)
    for patch in filter(None, map(taken, _PATCHES)):
        yield from map(_diff_line, patch.split("\n"))
    if is_write and path and (content := taken("content")) is not None:
        yield from _new_content(path, content)
    for key, value in fields.items():
        yield from _other(key, value)


def _other(key: str, value: object) -> Iterator[Line]:
    if key == "edits" and value and isinstance(value, list) and all(isinstance(edit, dict) for edit in value):
        for number, edit in enumerate(value, 1):
            yield Line(f"edit {number} of {len(value)}", BLUE)
            yield from _fields(dict(edit))
    else:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
        yield from fact(_visible(key), "\n".join(map(_visible, text.split("\n"))))


def _new_content(path: str, content: str) -> Iterator[Line]:
    present = attempt(lambda: read_text(path)) if os.path.isabs(path) else HiveError("its path is relative")
    if not isinstance(present, HiveError):
        yield Line("replaces the file, which changes so:" if present != content else "leaves the file as it is", FAINT)
        yield from _diff(present, content, whole=False)
        return
    is_new = os.path.isabs(path) and not os.path.lexists(path)
    yield Line("a new file:" if is_new else f"the whole file (not compared: {one_line(str(present))}):", FAINT)
    yield from (_diff_line(f"+{text}") for text in content.removesuffix("\n").split("\n"))


def _diff(before: str, after: str, *, whole: bool) -> Iterator[Line]:
    old, new = before.split("\n"), after.split("\n")
    changes = list(difflib.unified_diff(old, new, lineterm="", n=len(old) + len(new) if whole else 3))
    # The line numbers of a fragment are not the file's.
    yield from map(_diff_line, (changes[3:] or [f" {text}" for text in old]) if whole else changes[2:])


def _diff_line(text: str) -> Line:
    style = _SIGNS.get(text[:1], "")
    if text[:1] in ("+", "-", " "):
        return Line(_visible(text[1:]), style, ((f"{text[0]} ", style),))
    return Line(_visible(text), style)


def _visible(text: str) -> str:
    """Stricter than `printable`: in a command, even a character of no width may change what runs."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(x if (x.isprintable() and x not in JOINERS) or x == "\t" else ascii(x)[1:-1] for x in text)


def _alert(client: Client, alert: AlertDetails) -> Details:
    more = attempt(lambda: _context(client, alert))
    context = paragraph(str(more), RED) if isinstance(more, HiveError) else more
    if alert["kind"] in ("question", "attention") and context:
        return Details(alert["kind"], context)
    parts = filter(None, [paragraph(alert["text"], "bold"), context, fact("fix", alert["fix"])])
    return Details(alert["kind"].replace("_", " "), [line for part in parts for line in (Line(), *part)][1:])


def _context(client: Client, alert: AlertDetails) -> list[Line]:
    """The message, the task or the lines of a file that an alert is about."""
    if alert["message"] and (message := dashboard.message_details(client, alert["message"])):
        return _message_lines(message)
    if not (line := alert["line"]):
        return _task(client, alert["task"])[1:] if alert["task"] else []
    if isinstance(text := attempt(lambda: read_text(alert["file"])), HiveError):
        return []
    around = list(enumerate(text.split("\n"), 1))[max(line - 1 - _LINES_AROUND, 0) : line + _LINES_AROUND]
    return [Line(x[:1000], RED if number == line else "", ((f"{number:>4}  ", FAINT),)) for number, x in around]


def _events(client: Client) -> Iterator[Line]:
    for event in ops.status.log(client, limit=_NEWEST_EVENTS):
        if event["kind"] not in ("handled", "usage", "turn_resumed"):
            is_trouble = event["kind"] in ("agent_failed", "held", "set_aside") or event.get("act") == "refuse"
            is_trouble |= event["kind"] == "goal_ended" and event.get("status") == "failed"
            style = RED if is_trouble else "" if event["kind"] in ("message", "goal_ended") else FAINT
            when = time.strftime("%H:%M:%S ", time.localtime(event["ts"] / 1000))
            yield Line(one_line(event["summary"], 160), style, ((when, FAINT),))


def _help(client: Client) -> Iterator[Line]:
    for heading, keys in _KEYS.items():
        yield Line(heading, "bold")
        yield from (Line(text, "", ((f"  {names:<15}", AMBER),)) for names, text in keys.items())
        yield Line()
    yield Line(str(client.find_home()), "", (("This hive: ", "bold"),))


def details_of(client: Client, target: RowTarget) -> Details:
    if alert := target.alert:
        return _approval(client, alert["approval"]) if alert["kind"] == "approval" else _alert(client, alert)
    if target.thread:
        return _thread(client, target.thread)
    if target.kind == AGENT:
        return Details(f"{target.agent} · transcript", list(_transcript(client, target.agent)), from_end=True)
    if target.kind == GOAL:
        return _goal(client, target.goal)
    if target.kind == DIFF:
        return Details(f"{target.goal} · diff", _goal_diff(client, target.goal))
    if target.kind == TASK:
        return Details(target.key, _task(client, target.key))
    if target.kind == NOTE:
        return Details(f"{target.agent} · memory.md, line {target.line}", paragraph(target.note))
    if target.kind == EVENTS:
        return Details("Events", list(_events(client)), from_end=True)
    return Details("Keys", list(_help(client)))
