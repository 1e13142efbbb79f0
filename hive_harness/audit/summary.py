"""`hive history --summary`: the goals that moved in a span of time, and what each agent did, was refused and spent."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, TypedDict, cast

from hive_harness.agents.approvals import ON_ASK
from hive_harness.audit.commits import SHORT, commits_of_turn
from hive_harness.audit.events import GOAL_KINDS
from hive_harness.audit.history import COMMIT, EDIT, HistoryEntry, Selection, timeline
from hive_harness.audit.records import read_record
from hive_harness.base.text import counted, one_line
from hive_harness.parts import Parts
from hive_harness.store.alerts import AlertJson
from hive_harness.store.events import Event, GoalEvent, MailDelivered, TurnEnded, is_vendor_wait
from hive_harness.store.goal_records import UNFINISHED, Goal
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import HARNESS
from hive_harness.work.tasks import TaskEntry

if TYPE_CHECKING:
    from hive_harness.runtime.goals.board import GoalEntry

Board = Callable[[Iterable[Goal]], list["GoalEntry"]]
_CHANGES = (
    *("agent_added", "agent_changed", "state_changed", "memory_added", "board_added", "library_changed", "trusted"),
    *("restored", "imported", "merged", EDIT, COMMIT),
)


class SummaryItem(TypedDict):
    text: str
    ref: str | None  # An id for `hive trace` or `git show`.


class _SummaryCost(TypedDict):
    usd: float | None
    tokens: int
    unpriced_tokens: int


class AgentSummary(_SummaryCost):
    turns: dict[str, int]  # By outcome.
    sent: int
    tool_calls: int
    did: list[SummaryItem]
    changed: list[SummaryItem]
    refused: list[SummaryItem]
    trouble: list[SummaryItem]
    goal: str | None  # The one whose team has, or had, this agent.


class OpenJob(TypedDict):
    id: str
    owner: str
    asker: str
    subject: str


class StillOpen(TypedDict):
    needs_you: list[AlertJson]
    jobs: list[OpenJob]
    tasks: list[TaskEntry]


class SummaryJson(_SummaryCost):
    since: int
    until: int
    turns: int
    goals: list["GoalEntry"]  # Those that moved or were worked on in the span, as they stand now.
    agents: dict[str, AgentSummary]
    open: StillOpen


def summarise(
    hive: Parts, only: str | None, since: int, until: int | None, alerts: list[AlertJson], board: Board
) -> SummaryJson:
    """`only` is the one agent to keep. `board` gives the lines of some goals."""
    found: dict[str, AgentSummary] = defaultdict(_empty)
    # A turn's record lists what was denied in it. These are denials that no record has yet, by agent.
    unrecorded: dict[str, list[SummaryItem]] = defaultdict(list)
    # An outage is tried again and again. It gets one line, by agent and cause.
    waits: dict[tuple[str, str | None], list[TurnEnded]] = defaultdict(list)
    for entry in (entries := timeline(hive, Selection(only, since, until))):
        _add(hive, found, entry)
        event = cast(Event, entry)
        if event["kind"] == "turn_ended" and is_vendor_wait(event):
            waits[event["agent"], event["cause"]].append(event)
        if event["kind"] == "approval_decided" and event.get("unanswered") == ON_ASK:
            unrecorded[event["agent"]].append(_item(f"{event['subject']} (nobody is there to approve)", event["id"]))
        elif event["kind"] == "turn_ended" and event.get("files"):
            unrecorded.pop(event["agent"], None)
    for agent_id, items in unrecorded.items():
        found[agent_id]["refused"] += items
    for (agent_id, cause), turns in waits.items():
        text = f"the vendor ended {counted(len(turns), 'turn')}, {cause}: {turns[-1].get('text', '')}"
        found[agent_id]["trouble"].append(_item(text, turns[-1]["turn"]))
    wanted = (key for key in sorted(found) if (key == only if only else key != HARNESS))
    agents = {key: found[key] for key in wanted if found[key] != _empty()}
    with hive.journal.locked():
        for key, agent in agents.items():
            agent["goal"] = goal.id if (goal := hive.goals.of_member(key)) else None
        goals = board(_goals_in(hive, entries, agents.values()))
        owed = (job for owner in hive.ledger.debtors() if only in (None, owner) for job in hive.ledger.owed_by(owner))
        jobs = [
            OpenJob(id=job.id, owner=job.owner, asker=job.asker, subject=hive.inboxes.subject(job.id))
            for job in sorted(owed)
        ]
        tasks = [
            task
            for task in hive.tasks.all()
            if task["status"] not in ("done", "cancelled") and only in (None, task["owner"])
        ]
    return {
        "since": since,
        "until": until or now_ms(),
        "turns": sum(sum(agent["turns"].values()) for agent in agents.values()),
        **_cost(agents.values()),
        "goals": goals,
        "agents": {key: {**agent, **_cost([agent])} for key, agent in agents.items()},
        "open": {"needs_you": alerts, "jobs": jobs, "tasks": tasks},
    }


def _goals_in(hive: Parts, entries: list[HistoryEntry], agents: Iterable[AgentSummary]) -> list[Goal]:
    ids = {agent["goal"] for agent in agents}
    for event in (cast(GoalEvent, entry) for entry in entries if entry["kind"] in GOAL_KINDS):
        # To edit or delete the file of an old goal does not move it.
        if event["kind"] != "goal_changed" or event["status"] in UNFINISHED:
            ids.add(event["goal"])
    return list(filter(None, map(hive.goals.find, ids)))


def _empty() -> AgentSummary:
    return AgentSummary(
        turns={},
        sent=0,
        tool_calls=0,
        usd=0,
        tokens=0,
        unpriced_tokens=0,
        did=[],
        changed=[],
        refused=[],
        trouble=[],
        goal=None,
    )


def _item(text: str, ref: str | None) -> SummaryItem:
    return {"text": one_line(text, 300), "ref": ref}


def _cost(agents: Collection[AgentSummary]) -> _SummaryCost:
    """An unknown price is never a zero."""
    usd, unpriced = sum(one["usd"] or 0 for one in agents), max(sum(one["unpriced_tokens"] for one in agents), 0)
    tokens = sum(one["tokens"] for one in agents)
    return {"usd": round(usd, 6) if usd or not unpriced else None, "tokens": tokens, "unpriced_tokens": unpriced}


def _add(hive: Parts, agents: dict[str, AgentSummary], entry: HistoryEntry) -> None:
    event, text, actor = cast(Event, entry), entry["summary"], agents[entry["actor"]]
    match event["kind"]:
        case "message" if "origin" not in event:
            _add_mail(hive, agents, event)
        case "turn_ended":
            _add_turn(hive, actor, event)
        case "usage":
            actor["usd"] = (actor["usd"] or 0) + (event.get("usd") or 0)
            actor["tokens"] += event.get("input_tokens", 0) + event.get("output_tokens", 0)
            actor["unpriced_tokens"] += event.get("unpriced") or 0
        case "task_added" | "task_changed" if event.get("change") in (None, "is done", "is blocked"):
            actor["did"].append(_item(text, event["task"]))
        case "held":
            actor["refused"].append(_item(text, event["id"]))
        case "provider_switched":
            agents[event["agent"]]["changed"].append(_item(text, None))
        case "merge_rejected":
            agents[event.get("agent", entry["actor"])]["refused"].append(_item(text, event.get("turn")))
        case "set_aside" | "agent_failed" | "process_ended":
            ref = event["id"] if event["kind"] == "set_aside" else None
            agents[event.get("agent", entry["actor"])]["trouble"].append(_item(text, ref))
        case kind if kind in _CHANGES:
            commit = entry.get("project_commit") or entry["commit"]
            actor["changed"].append(_item(text.removeprefix(f"{entry['actor']}: "), commit and commit[:SHORT]))


def _add_mail(hive: Parts, agents: dict[str, AgentSummary], event: MailDelivered) -> None:
    agents[event["from"]]["sent"] += 1
    if owner := event.get("closes"):
        job = hive.ledger.entry(event.get("in_reply_to"))
        asked, is_refusal = f"{job.subject} → " if job else "", event["act"] == "refuse"
        answer = _item(f"{asked}{'refused: ' * is_refusal}{event['subject']}", event["id"])
        agents[owner]["trouble" if is_refusal else "did"].append(answer)
    elif "refused_file" in event:
        for owner in event.get("delivered", ()):
            agents[owner]["refused"].append(_item(event["subject"], event["id"]))


def _add_turn(hive: Parts, agent: AgentSummary, event: TurnEnded) -> None:
    outcome, turn = event.get("outcome", "unknown"), event["turn"]
    agent["turns"][outcome] = agent["turns"].get(outcome, 0) + 1
    record = read_record(hive.layout, next(iter(event.get("files", ())), None))
    agent["tool_calls"] += len(record.calls)
    denied = [call for call in record.calls if not call.allowed]
    agent["refused"] += [_item(f"{one_line(call.description, 120)} ({call.reason})", turn) for call in denied]
    for commit in commits_of_turn(hive, event, record.cwd):
        agent["changed"].append(_item(f"commit: {commit.subject}", commit.id[:SHORT]))
    if is_vendor_wait(event):
        return
    if outcome != "done":
        agent["trouble"].append(_item(f"a turn ended as {outcome}: {event['subject']} ({event.get('text', '')})", turn))
    elif record.error:
        agent["trouble"].append(_item(("" if record.calls else "its tool calls are unknown: ") + record.error, turn))
