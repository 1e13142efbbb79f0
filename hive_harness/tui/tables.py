"""The rows of each list. Those that take a `Hive` read it, so they run off the thread that draws."""

import time
from typing import NamedTuple

from hive_harness.base.jsonc import Json
from hive_harness.base.text import dollars, one_line
from hive_harness.hive import Hive
from hive_harness.mail.ledger import Entry
from hive_harness.mail.message import ID_SHAPE, age_of
from hive_harness.store.layout import HARNESS, HUMAN, Layout
from hive_harness.tui import targets
from hive_harness.tui.documents import ACT_COLOURS, clock, names
from hive_harness.tui.lines import AMBER, BLUE, FAINT, GREEN, RED, Span
from hive_harness.tui.snapshot import AgentState, Snapshot
from hive_harness.tui.targets import Target
from hive_harness.work.task_files import PRIORITIES

AGENT_HEADINGS = "AGENT", "STATUS", ">MAIL", ">SPEND", "DOING"
THREAD_HEADINGS = "", ">LAST", "BETWEEN", ">MAIL", "STATE", "SUBJECT"
TASK_HEADINGS = "TASK", "STATUS", "OWNER", "TITLE"
NOTE_HEADINGS = "AGENT", "DATE", "NOTE"

_STATUSES = {"working": ("●", GREEN), "waiting": ("◐", AMBER), "paused": ("‖", BLUE), "failed": ("✗", RED)}
_TASK_STATUSES = {"broken": RED, "doing": GREEN, "blocked": AMBER, "open": "", "done": FAINT}
_ASKS = ("approval", "question", "attention")
_MOST_THREADS, _MAIL_SEARCHED = 200, 5000
_MOST_HITS = 30


class Row(NamedTuple):
    target: Target
    cells: tuple[Span, ...]
    aside: str = ""
    """Follows the last cell, faintly, if there is room."""


def money(spent: Json | None) -> str:
    """An agent that reports no usage may still spend, so that is no zero."""
    return dollars(spent["usd"], spent["unpriced_tokens"]) if spent and (spent["usd"] or spent["tokens"]) else "-"


def need_rows(snapshot: Snapshot, layout: Layout) -> list[Row]:
    rows = []
    for alert in snapshot.alerts:
        kind = alert.kind.replace("_", " "), AMBER if alert.kind in _ASKS else RED
        text = one_line(alert.text.replace(f"{layout.root}/", ""), 400)
        rows.append(Row(targets.of_need(alert, layout), (kind, (text, ""))))
    return rows


def agent_rows(snapshot: Snapshot, layout: Layout) -> list[Row]:
    return [_agent_row(agent, layout) for agent in snapshot.agents]


def _agent_row(agent: AgentState, layout: Layout) -> Row:
    mark, colour = _STATUSES.get(agent.status, ("○", FAINT))
    cells = (
        (agent.id, "bold"),
        (f"{mark} {agent.status}", colour),
        (f"{agent.unread:,}", "") if agent.unread else ("-", FAINT),
        (spent := money(agent.spent), FAINT if spent == "-" else ""),
        (one_line(agent.doing.replace(f"{layout.root}/", "")), RED if agent.status == "failed" else ""),
    )
    aside = f"› {agent.latest}" if agent.latest else "" if agent.doing else agent.role
    return Row(targets.of_agent(agent.id, layout), cells, one_line(aside))


def thread_rows(hive: Hive, unread: tuple[str, ...]) -> list[Row]:
    """The newest conversations, and older ones that have mail for the operator."""
    with hive.journal.locked():
        newest = hive.ledger.newest(_MAIL_SEARCHED)
        mine = {key: hive.ledger.entry(key) for key in unread[-_MAIL_SEARCHED:]}
        owed = [entry for job in hive.ledger.owed_by(HUMAN) if (entry := hive.ledger.entry(job.id))]
    for_me = [*owed, *filter(None, reversed(mine.values()))]
    threads: dict[str, dict[str, Entry]] = {}
    for entry in (*newest, *for_me):
        threads.setdefault(entry.conversation, {})[entry.id] = entry
    shown = {*list(threads)[:_MOST_THREADS], *list(dict.fromkeys(e.conversation for e in for_me))[:_MOST_THREADS]}
    questions = {entry.conversation: entry for entry in reversed(owed)}
    rows = [_stray_row(hive, key) for key, entry in mine.items() if not entry]
    for key in filter(shown.__contains__, threads):
        entries = sorted(threads[key].values())
        rows.append(_thread_row(hive, entries, questions.get(key), tuple(e.id for e in entries if e.id in mine)))
    return rows


def _thread_row(hive: Hive, entries: list[Entry], question: Entry | None, unread: tuple[str, ...]) -> Row:
    last, key = entries[-1], entries[-1].conversation
    with hive.journal.locked():
        first, count = hive.ledger.entry(key) or entries[0], hive.ledger.messages_in(key)
        debts = hive.ledger.debts(first.id)
    parties = [first.sender, *(job.owner for job in debts), *(e.sender for e in entries if e.sender != HARNESS)]
    if len(set(parties)) == 1:  # The ledger does not know the recipients of mail that wants no reply.
        parties.append(names(hive.inboxes.archived(first).to))
    state = last.act, ACT_COLOURS.get(last.act, FAINT)
    if question or any(entry.held for entry in entries):
        state = ("asks you", AMBER) if question else ("held", RED)
    elif any(not job.answer for job in debts):
        state = "open", BLUE
    heard = question or next((e for e in reversed(entries) if e.sender not in (HUMAN, HARNESS)), None)
    subject, file = one_line(first.subject), hive.layout.path(last.file)
    to = heard.sender if heard else ", ".join(job.owner for job in debts)
    target = Target(targets.THREAD, key, to, (heard or last).id, file=file, unread=unread, text=subject)
    when = clock(round(time.time() - age_of(last.id), 1)) if ID_SHAPE.fullmatch(last.id) else ""
    who, weight = one_line(names(list(dict.fromkeys(parties)))), "bold" if unread else ""
    cells = ("●" if unread else " ", AMBER), (when, FAINT), (who, weight), (str(count), FAINT), state, (subject, weight)
    return Row(target, cells)


def _stray_row(hive: Hive, message_id: str) -> Row:
    file, subject = hive.inboxes.path(HUMAN, message_id), f"{message_id}.json"
    target = Target(targets.THREAD, message_id, file=file, unread=(message_id,), text=subject)
    return Row(target, (("●", AMBER), ("", ""), ("?", ""), ("1", FAINT), ("by hand", FAINT), (subject, "bold")))


def task_rows(hive: Hive) -> list[Row]:
    # Not `hive.tasks.all()`, which also sends the mail that is due.
    with hive.journal.locked():
        tasks = hive.task_flow.files.all()
    rows = {}
    for task in tasks.values():
        status = "broken" if task.error else task.status
        waits = hive.task_flow.waits_for(task, tasks, {}) if status != "done" else []
        title = task.error.replace(f"{hive.root}/", "") if task.error else task.title
        notes = [f"after {', '.join(waits)}"] * bool(waits) + [task.priority] * (task.priority != "normal")
        shade = FAINT if status == "done" else ""
        cells = (task.id, shade or "bold"), (status, _TASK_STATUSES[status]), (names(task.owner or "-"), shade)
        owner = "" if task.owner == HUMAN else task.owner or ""
        target = Target(targets.TASK, task.id, owner, task=task.id, file=hive.layout.path(task.file))
        place = list(_TASK_STATUSES).index(status), PRIORITIES.index(task.priority), len(task.id), task.id
        rows[place] = Row(target, (*cells, (title, shade)), f"({', '.join(notes)})" if notes else "")
    return [rows[place] for place in sorted(rows)]


def note_rows(hive: Hive, query: str) -> tuple[list[Row], list[str]]:
    """The hits, and what the search says that it lacks. `@ada` at the start keeps it to one agent."""
    first, _, rest = query.strip().partition(" ")
    agent, words = (first[1:], rest) if first.startswith("@") and rest else (None, query)
    remarks: list[str] = []
    rows = []
    for hit in hive.memory.search(words, agent, _MOST_HITS, remarks.append):
        target = Target(targets.NOTE, f"{hit.agent}:{hit.line}", hit.agent, file=hit.path, line=hit.line, text=hit.text)
        text = one_line(hit.text.removeprefix("- ").removeprefix(f"{hit.date}: "), 400)
        rows.append(Row(target, ((hit.agent, "bold"), (hit.date or "-", FAINT), (text, ""))))
    return rows, remarks
