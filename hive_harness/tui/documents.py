"""What is shown beside a row. These read files and the index, so they run off the thread that draws."""

import itertools
import time
from collections.abc import Callable, Iterator
from datetime import datetime

from hive_harness.agents.transcript import TranscriptLine, read_transcript
from hive_harness.base.errors import HiveError
from hive_harness.base.files import read_text
from hive_harness.base.text import clip, counted, one_line
from hive_harness.hive import Hive
from hive_harness.mail.ledger import Entry
from hive_harness.mail.message import Message
from hive_harness.store.alerts import Alert
from hive_harness.store.events import describe
from hive_harness.store.layout import HUMAN
from hive_harness.tui import targets
from hive_harness.tui.background import attempt
from hive_harness.tui.calls import call_lines
from hive_harness.tui.lines import AMBER, BLUE, FAINT, GREEN, RED, VIOLET, Document, Line, Span, fact, paragraph
from hive_harness.tui.targets import Target

ACT_COLOURS = {"request": BLUE, "query": BLUE, "propose": BLUE, "done": GREEN, "agree": GREEN, "refuse": RED}
_KIND_COLOURS = {"mail": BLUE, "tool": VIOLET, "denied": RED, "stderr": AMBER, "notice": AMBER, "turn": GREEN}
_TRANSCRIPT_BYTES, _TRANSCRIPT_LINES = 200_000, 2000
_NEWEST_MESSAGES, _LONGEST_BODY = 100, 20_000
_NEWEST_EVENTS = 60
_LINES_AROUND = 3


def document_of(hive: Hive, target: Target) -> Document:
    return _READERS[target.kind](hive, target)


def _transcript(hive: Hive, target: Target) -> Document:
    tail = read_transcript(hive.layout, target.agent, _TRANSCRIPT_BYTES, limit=_TRANSCRIPT_LINES)
    lines = list(_transcript_lines(tail)) or [Line(f"{target.agent} has not run yet. s sends it mail.", FAINT)]
    return Document(f"{target.agent} · transcript", lines, from_end=True)


def _transcript_lines(tail: list[TranscriptLine]) -> Iterator[Line]:
    before = time.strftime("%m-%d"), "", ""
    for said in tail:
        day, clock = time.strftime("%m-%d %H:%M:%S", time.localtime(said.ts // 1000)).split() if said.ts else ("", "")
        if day and day != before[0]:
            yield Line(f"── {day} ──", FAINT)
        elif before[2] == "turn" != said.kind:
            yield Line()
        colour = RED if said.kind == "turn" and said.text != "done" else _KIND_COLOURS.get(said.kind, FAINT)
        # Each call keeps its label, or two in one second would read as one.
        goes_on = (day, clock, said.kind) == before and said.kind != "tool"
        margin = ((" " * 17, ""),) if goes_on else ((f"{clock:<9}", FAINT), (f"{said.kind:<7} ", colour))
        yield Line(said.text, colour if said.kind in ("denied", "turn") else "", margin)
        before = (day, clock, said.kind) if day else before


def _thread(hive: Hive, target: Target) -> Document:
    entries = hive.ledger.conversation(target.key)
    if not entries:  # Mail that was put into the inbox by hand is in no ledger.
        message = hive.inboxes.read(HUMAN, target.key)
        return Document(target.text, _message_lines(message, [("  unread", AMBER)]) if message else [])
    left_out = len(entries) - _NEWEST_MESSAGES
    lines = [Line(f"{counted(left_out, 'earlier message')}: hive thread {target.key}", FAINT)] * (left_out > 0)
    for entry in entries[-_NEWEST_MESSAGES:]:
        lines += [*_entry_lines(hive, entry), Line()]
    return Document(target.text, lines[:-1], from_end=True)


def _entry_lines(hive: Hive, entry: Entry) -> list[Line]:
    marks = [("  held", RED)] if entry.held else []
    if hive.inboxes.is_unread(HUMAN, entry.id):
        marks.append(("  unread", AMBER))
    if owing := [job.owner for job in hive.ledger.debts(entry.id) if not job.answer]:
        marks.append((f"  awaits {names(owing)}", AMBER if HUMAN in owing else FAINT))
    return _message_lines(hive.inboxes.archived(entry), marks)


def _message_lines(message: Message, marks: list[Span]) -> list[Line]:
    heading = (
        (one_line(f"{names(message.sender)} → {names(message.to)}", 60), "bold"),
        (f"  {one_line(message.act, 12)}", ACT_COLOURS.get(message.act, FAINT)),
        (f"  {_when(message.created_at)}", FAINT),
        *marks,
    )
    body, indent = clip(message.body.strip("\n"), _LONGEST_BODY), ("  ", "")
    has_subject = not body.lstrip().startswith(message.subject.rstrip("…"))
    subject = paragraph(one_line(message.subject, 1000), "bold", indent) if has_subject else []
    # Indented, so that no line of a body can pass for the start of another message.
    return [Line(margin=heading), *subject, *paragraph(body, "", indent)]


def names(whom: object) -> str:
    return ", ".join("you" if name == HUMAN else str(name) for name in (whom if isinstance(whom, list) else [whom]))


def _when(created_at: str) -> str:
    try:
        return clock(datetime.fromisoformat(created_at).timestamp())
    except (ValueError, OverflowError):
        return ""


def clock(seconds: float) -> str:
    """`14:05` today, else `12-24 14:05`. Unlike an age, it needs no redrawing."""
    return time.strftime("%m-%d %H:%M", time.localtime(seconds)).removeprefix(time.strftime("%m-%d "))


def _task(hive: Hive, target: Target) -> Document:
    with hive.journal.locked():
        task = hive.task_flow.files.all().get(target.task)
    if not task:
        raise HiveError(f"task {target.task} is gone")
    if task.error:
        return Document(task.id, paragraph(task.error, RED))
    facts = [task.status, f"owner: {names(task.owner or 'nobody')}", f"{task.priority} priority"]
    facts += [f"after {', '.join(task.after)}"] if task.after else []
    notes = clip(hive.task_flow.files.document(task).body.strip("\n"), 10 * _LONGEST_BODY)
    head = [*paragraph(task.title, "bold"), *paragraph(" · ".join(facts), FAINT), Line()]
    return Document(task.id, head + (paragraph(notes) if notes else [Line("No notes.", FAINT)]))


def _note(hive: Hive, target: Target) -> Document:
    return Document(f"{target.agent} · memory.md, line {target.line}", paragraph(target.text))


def _need(hive: Hive, target: Target) -> Document:
    alert = target.alert or Alert("", "", "")
    if alert.kind == "approval":
        if not (approval := next((a for a in hive.approvals.pending() if a["id"] == target.approval), None)):
            return Document(target.approval, [Line("This call no longer waits.", FAINT)])
        title = f"{approval['agent']} asks to use {approval.get('tool') or 'a tool'} · {target.approval}"
        return Document(title, call_lines(approval))
    more = attempt(lambda: _evidence(hive, target))
    evidence = paragraph(str(more), RED) if isinstance(more, HiveError) else more
    if alert.kind in ("question", "attention") and evidence:
        return Document(alert.kind, evidence)
    parts = filter(None, [paragraph(alert.text, "bold"), evidence, fact("fix", alert.fix)])
    return Document(alert.kind.replace("_", " "), [line for part in parts for line in (Line(), *part)][1:])


def _evidence(hive: Hive, target: Target) -> list[Line]:
    if entry := hive.ledger.entry(target.message):
        return _entry_lines(hive, entry)
    if target.task:
        return _task(hive, target).lines[1:]
    if not target.line or isinstance(text := attempt(lambda: read_text(target.file)), HiveError):
        return []
    around = list(enumerate(text.split("\n"), 1))[max(target.line - 1 - _LINES_AROUND, 0) : target.line + _LINES_AROUND]
    return [Line(x[:1000], RED if number == target.line else "", ((f"{number:>4}  ", FAINT),)) for number, x in around]


def _events(hive: Hive, target: Target) -> Document:
    lines = []
    for event in itertools.islice(hive.journal.log.newest_first(), _NEWEST_EVENTS):
        if event["kind"] not in ("handled", "usage", "turn_resumed"):
            is_trouble = event["kind"] in ("agent_failed", "held", "set_aside") or event.get("act") == "refuse"
            style = RED if is_trouble else "" if event["kind"] == "message" else FAINT
            when = time.strftime("%H:%M:%S ", time.localtime(event["ts"] / 1000))
            lines.append(Line(one_line(describe(event), 160), style, ((when, FAINT),)))
    return Document("Events", lines[::-1], from_end=True)


_READERS: dict[str, Callable[[Hive, Target], Document]] = {
    targets.AGENT: _transcript,
    targets.THREAD: _thread,
    targets.TASK: _task,
    targets.NOTE: _note,
    targets.NEED: _need,
    targets.EVENTS: _events,
}
