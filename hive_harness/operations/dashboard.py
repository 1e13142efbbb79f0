"""What a live view of the hive needs beyond the commands' own operations. These reads change nothing."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypedDict, TypeVar, cast

from hive_harness.agents.definition import Agent
from hive_harness.agents.spending import Spend
from hive_harness.agents.transcript import read_transcript
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.text import context_size, one_line
from hive_harness.mail.ledger import Entry
from hive_harness.mail.message import ID_SHAPE, MessageJson, age_of
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.parts import Parts
from hive_harness.runtime.cluster import WAIT_FOR_NODE
from hive_harness.runtime.goals import board
from hive_harness.runtime.goals.board import GoalEntry as GoalEntry
from hive_harness.runtime.status import agent_status, alerts_of
from hive_harness.store.alerts import Alert, AlertJson
from hive_harness.store.goal_records import FAILED, READY
from hive_harness.store.layout import BROADCAST as BROADCAST
from hive_harness.store.layout import HARNESS, HUMAN, TASKS, identity_of, memory_of

T = TypeVar("T")
_MOST_THREADS, _MAIL_SEARCHED, _MOST_RESULTS = 200, 5000, 200


class AlertDetails(AlertJson):
    """With the ids of what it is about, and where to edit. Each is empty if there is none."""

    agent: str
    message: str
    approval: str
    task: str
    file: str
    line: int
    goal: str


class AgentOverview(TypedDict):
    id: str
    status: str
    role: str
    unread: int
    doing: str
    context: str
    spent: Spend | None
    pid: int | None
    paused: bool
    in_turn: bool
    has_session: bool
    is_backing_off: bool
    file: str
    memory_file: str


class Overview(TypedDict):
    supervisor_pid: int | None
    alerts: list[AlertDetails]
    agents: list[AgentOverview]
    unread: list[str]
    spent: Spend | None
    goal_counts: dict[str, int]  # By status.


class ThreadSummary(TypedDict):
    id: str
    subject: str
    parties: list[str]
    count: int
    state: str
    """`asks you`, `held`, `open`, `by hand` for a file that was put into the inbox, or else the last message's act."""
    ts: int | None
    file: str  # These two are of the last message.
    unread: list[str]
    reply_to: str
    in_reply_to: str  # Whom the operator would answer, and which message.


class MessageDetails(TypedDict):
    message: MessageJson
    held: bool
    unread: bool
    awaits: list[str]


class TranscriptEntry(TypedDict):
    ts: int
    kind: str
    text: str


def attempt(work: Callable[[], T]) -> T | HiveError:
    """The result, or the failure as one line."""
    try:
        return work()
    except (HiveError, OSError) as error:
        cause = cause_of(error)
    except Exception as error:  # noqa: BLE001 - A dashboard must outlive whatever it shows or is asked to do.
        cause = f"{type(error).__name__}: {error}"
    return HiveError(one_line(cause, 1000))


def dashboard_alert(kind: str, text: str) -> AlertDetails:
    """For a failure of the dashboard itself."""
    return cast(AlertDetails, Alert(kind, text, "hive doctor")._asdict())


@operation(None, Who.OPERATOR, Effect.READS)
def root_folder(call: Call) -> str:
    """The path of the `hive/` folder. Fails if there is no hive."""
    return str(call.hive.root)


@operation(None, Who.OPERATOR, Effect.READS)
def retired_agents(call: Call) -> list[str]:
    """The members of the goals that have ended. Their folders hold still until the goal is revised."""
    return list(call.hive.goals.retired())


@operation(None, Who.OPERATOR, Effect.READS)
def goal_board(call: Call) -> list[GoalEntry]:
    """The unfinished goals, and the newest 200 that are ready or have failed, in the board's order."""
    with call.hive.journal.locked():
        goals = call.hive.goals
        return board.entries(call.hive, [*goals.unfinished(), *goals.newest(_MOST_RESULTS, READY, FAILED)])


@operation(None, Who.OPERATOR, Effect.READS)
def overview(call: Call) -> Overview:
    """The alerts, agents, unread mail, spending and counts of goals. A part that cannot be read becomes an alert."""
    hive = call.hive
    failures: dict[str, AlertDetails] = {}

    def part(what: str, read: Callable[[], T]) -> T | None:
        if not isinstance(result := attempt(read), HiveError):
            return result
        failures.setdefault(str(result), dashboard_alert("unreadable", f"{what} cannot be read: {result}"))
        return None

    if (alerts := part("the alerts", lambda: alerts_of(hive))) is None:
        # Agents are waiting for these, whatever else is broken.
        alerts = [*(part("approvals", hive.approvals.alerts) or []), *(part("stuck mail", hive.stuck.alerts) or [])]
    spent = part("the spending", hive.spending.total)
    active = [agent for agent in part("the agents", hive.roster.all) or [] if not agent.archived]
    agents = [part(agent.id, partial(_agent_overview, hive, agent)) for agent in active]
    unread = part("your inbox", lambda: hive.inboxes.unread(HUMAN)) or []
    goal_counts = part("the goals", hive.goals.counts) or {}
    supervisor = part("the supervisor's record", hive.supervisor)
    return {
        "supervisor_pid": supervisor.pid if supervisor else None,
        "alerts": [*failures.values(), *(_alert_details(hive, alert) for alert in alerts)],
        "agents": list(filter(None, agents)),
        "unread": unread,
        "spent": spent,
        "goal_counts": goal_counts,
    }


def _alert_details(hive: Parts, alert: Alert) -> AlertDetails:

    if not alert.file and (alert.task or (alert.agent and not alert.message)):
        file = f"{TASKS}/{alert.task}.md" if alert.task else identity_of(alert.agent)
        alert = alert._replace(file=hive.layout.path(file))
    return cast(AlertDetails, alert._asdict())


def _agent_overview(hive: Parts, agent: Agent) -> AgentOverview:
    # One hold of the lock for each agent, so that mail can pass in between.
    with hive.journal.locked():
        status, state = agent_status(hive, agent), hive.activity.of(agent.id)
        spent = hive.spending.of_agent(agent.id)
        waits = {key: hive.ledger.debts(key) for key in state.turn.awaited} if state.turn and status["pid"] else {}
    others = {WAIT_FOR_NODE: "a node"}
    awaited = [
        one for key, jobs in waits.items() for one in [job.owner for job in jobs] or [others.get(key, "your approval")]
    ]
    doing = status["doing"] or ""
    if awaited:
        doing = f"for {', '.join('you' if one == HUMAN else one for one in dict.fromkeys(awaited))}: {doing}"
    elif doing and state.turn and (places := [place for place in (status["fallback"], status["node"]) if place]):
        doing = f"on {', '.join(places)}: {doing}"
    elif status["status"] == "failed":
        doing = agent.error.text if agent.error else state.fault.text if state.fault else ""
    return {
        "id": agent.id,
        "status": status["status"],
        "role": agent.role,
        "unread": status["unread"],
        "doing": doing,
        "context": context_size(state.context_tokens, state.compactions),
        "spent": spent if spent["turns"] or spent["tokens"] or spent["usd"] else None,
        "pid": status["pid"],
        "paused": agent.paused,
        "in_turn": bool(state.turn),
        "has_session": bool(state.session),
        "is_backing_off": status["status"] == "waiting" and not awaited and state.not_before > time.time() * 1000,
        "file": hive.layout.path(identity_of(agent.id)),
        "memory_file": hive.layout.path(memory_of(agent.id)),
    }


@operation(None, Who.OPERATOR, Effect.READS)
def thread_list(call: Call) -> list[ThreadSummary]:
    """The newest threads, newest first, and older ones that have mail for you."""
    hive = call.hive
    with hive.journal.locked():
        newest = hive.ledger.newest(_MAIL_SEARCHED)
        mine = {key: hive.ledger.entry(key) for key in hive.inboxes.unread(HUMAN)[-_MAIL_SEARCHED:]}
        owed = [entry for job in hive.ledger.owed_by(HUMAN) if (entry := hive.ledger.entry(job.id))]
    for_me = [*owed, *filter(None, reversed(mine.values()))]
    threads: dict[str, dict[str, Entry]] = {}
    for entry in (*newest, *for_me):
        threads.setdefault(entry.conversation, {})[entry.id] = entry
    shown = {*list(threads)[:_MOST_THREADS], *list(dict.fromkeys(e.conversation for e in for_me))[:_MOST_THREADS]}
    questions = {entry.conversation: entry for entry in reversed(owed)}
    found = [_added_by_hand(key, hive.inboxes.path(HUMAN, key)) for key, entry in mine.items() if not entry]
    for key in filter(shown.__contains__, threads):
        entries = sorted(threads[key].values())
        found.append(_thread_summary(hive, entries, questions.get(key), [e.id for e in entries if e.id in mine]))
    return found


def _added_by_hand(key: str, file: str) -> ThreadSummary:
    unknown: dict[str, object] = {"parties": [], "ts": None, "reply_to": "", "in_reply_to": ""}
    known = {"id": key, "subject": f"{key}.json", "count": 1, "state": "by hand", "file": file, "unread": [key]}
    return cast(ThreadSummary, known | unknown)


def _thread_summary(hive: Parts, entries: list[Entry], question: Entry | None, unread: list[str]) -> ThreadSummary:
    last, key = entries[-1], entries[-1].conversation
    with hive.journal.locked():
        first, count = hive.ledger.entry(key) or entries[0], hive.ledger.messages_in(key)
        jobs = hive.ledger.debts(first.id)
    parties = [first.sender, *(job.owner for job in jobs), *(e.sender for e in entries if e.sender != HARNESS)]
    if len(set(parties)) == 1:  # The ledger does not know the recipients of mail that wants no reply.
        parties += to if isinstance(to := hive.inboxes.archived(first).to, list) else [to]
    is_held, is_open = any(entry.held for entry in entries), any(not job.answer for job in jobs)
    received = question or next((e for e in reversed(entries) if e.sender not in (HUMAN, HARNESS)), None)
    return {
        "id": key,
        "subject": first.subject,
        "parties": list(dict.fromkeys(parties)),
        "count": count,
        "state": "asks you" if question else "held" if is_held else "open" if is_open else last.act,
        "ts": round((time.time() - age_of(last.id)) * 1000) if ID_SHAPE.fullmatch(last.id) else None,
        "file": hive.layout.path(last.file),
        "unread": unread,
        "reply_to": received.sender if received else ", ".join(job.owner for job in jobs),
        "in_reply_to": (received or last).id,
    }


@operation(None, Who.OPERATOR, Effect.READS)
def thread_details(call: Call, thread_id: str, limit: int = 100) -> list[MessageDetails]:
    """The newest messages of a thread, oldest first, each as `message_details` gives it. A `limit` of 0 is all."""
    ids = [entry.id for entry in call.hive.ledger.conversation(thread_id)] or [thread_id]
    return [found for message_id in ids[-limit:] if (found := message_details(call.client, message_id))]


@operation(None, Who.OPERATOR, Effect.READS)
def message_details(call: Call, message_id: str) -> MessageDetails | None:
    """A message, whether it is held or unread by you, and who still owes an answer. None if there is no such one."""
    hive = call.hive
    entry, is_unread = hive.ledger.entry(message_id), hive.inboxes.is_unread(HUMAN, message_id)
    # Mail that was put into the inbox by hand is in no ledger.
    message = hive.inboxes.archived(entry) if entry else hive.inboxes.read(HUMAN, message_id) if is_unread else None
    if not message:
        return None
    awaits = [job.owner for job in hive.ledger.debts(message_id) if not job.answer]
    return {"message": message.to_dict(), "held": bool(entry and entry.held), "unread": is_unread, "awaits": awaits}


@operation(None, Who.OPERATOR, Effect.READS)
def transcript_tail(call: Call, agent: str, size: int = 200_000, limit: int = 2000) -> list[TranscriptEntry]:
    """The newest `limit` lines within the last `size` bytes of an agent's transcript. It takes no lock."""
    lines = read_transcript(call.hive.layout, call.hive.roster.named(agent).id, size, limit=limit)
    return [cast(TranscriptEntry, line._asdict()) for line in lines]
