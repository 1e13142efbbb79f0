"""`hive history --summary`: what each agent did, changed, was refused and spent in a span of time."""

from collections import defaultdict
from collections.abc import Collection
from typing import TypedDict, cast

from hive_harness.audit.commits import SHORT, Projects
from hive_harness.audit.history import COMMIT, EDIT, HistoryEntry
from hive_harness.audit.records import read_record
from hive_harness.base.text import one_line
from hive_harness.mail.ledger import Ledger
from hive_harness.store.alerts import AlertJson
from hive_harness.store.events import AnyEvent, Event, MailDelivered, TurnEnded
from hive_harness.store.layout import HARNESS, Layout
from hive_harness.work.tasks import TaskEntry

_CHANGES = (
    *("agent_added", "agent_changed", "state_changed", "memory_added", "board_added", "library_changed", "trusted"),
    *("restored", "imported", EDIT, COMMIT),
)


class SummaryItem(TypedDict):
    text: str
    ref: str | None
    """What to trace, or to show."""


class _SummaryCost(TypedDict):
    usd: float | None
    tokens: int
    unpriced_tokens: int


class AgentSummary(_SummaryCost):
    turns: dict[str, int]
    """By outcome."""
    sent: int
    tool_calls: int
    did: list[SummaryItem]
    changed: list[SummaryItem]
    refused: list[SummaryItem]
    trouble: list[SummaryItem]


class _Totals(_SummaryCost):
    turns: int
    agents: dict[str, AgentSummary]


class OpenJob(TypedDict):
    id: str
    owner: str
    asker: str
    subject: str


class StillOpen(TypedDict):
    needs_you: list[AlertJson]
    jobs: list[OpenJob]
    tasks: list[TaskEntry]


class SummaryJson(_Totals):
    since: int
    until: int
    open: StillOpen


def summarise(
    entries: list[HistoryEntry], only: str | None, layout: Layout, ledger: Ledger, projects: Projects
) -> _Totals:
    """`only` is the one agent to keep."""
    tally = _Tally(layout, ledger, projects)
    for entry in entries:
        tally.add(entry)
    wanted = (key for key in sorted(tally.agents) if (key == only if only else key != HARNESS))
    agents = {key: tally.agents[key] for key in wanted if tally.agents[key] != _nothing()}
    turns = sum(sum(one["turns"].values()) for one in agents.values())
    total = _cost(agents.values())
    return {"turns": turns, **total, "agents": {key: {**one, **_cost([one])} for key, one in agents.items()}}


def _nothing() -> AgentSummary:
    return AgentSummary(
        turns={}, sent=0, tool_calls=0, usd=0, tokens=0, unpriced_tokens=0, did=[], changed=[], refused=[], trouble=[]
    )


def _item(text: str, ref: str | None) -> SummaryItem:
    return {"text": one_line(text, 300), "ref": ref}


def _cost(agents: Collection[AgentSummary]) -> _SummaryCost:
    """An unknown price is never a zero."""
    usd, unpriced = sum(one["usd"] or 0 for one in agents), max(sum(one["unpriced_tokens"] for one in agents), 0)
    tokens = sum(one["tokens"] for one in agents)
    return {"usd": round(usd, 6) if usd or not unpriced else None, "tokens": tokens, "unpriced_tokens": unpriced}


class _Tally:
    def __init__(self, layout: Layout, ledger: Ledger, projects: Projects) -> None:
        self._layout, self._ledger, self._projects = layout, ledger, projects
        self.agents: dict[str, AgentSummary] = defaultdict(_nothing)

    def add(self, entry: HistoryEntry) -> None:
        event, text, own = cast(Event, entry), entry["summary"], self.agents[entry["actor"]]
        if event["kind"] == "message" and "origin" not in event:
            self._add_mail(event)
        elif event["kind"] == "turn_ended":
            self._add_turn(event, own)
        elif event["kind"] == "usage":
            own["usd"] = (own["usd"] or 0) + (event.get("usd") or 0)
            own["tokens"] += event.get("input_tokens", 0) + event.get("output_tokens", 0)
            own["unpriced_tokens"] += event.get("unpriced") or 0
        elif event["kind"] == "task_added" or (
            event["kind"] == "task_changed" and event.get("change") in ("is done", "is blocked")
        ):
            own["did"].append(_item(text, event["task"]))
        elif event["kind"] == "merged":
            own["changed"].append(_item(text, entry["project_commit"][:SHORT]))
        elif entry["kind"] in _CHANGES:
            commit = entry["commit"] and entry["commit"][:SHORT]
            own["changed"].append(_item(text.removeprefix(f"{entry['actor']}: "), commit))
        else:
            self._add_setback(entry)

    def _add_setback(self, event: AnyEvent) -> None:
        kind, agent = event["kind"], self.agents[event.get("agent") or event["actor"]]
        if kind in ("held", "merge_rejected"):
            agent["refused"].append(_item(event["summary"], event.get("id") or event.get("turn")))
        elif kind in ("set_aside", "agent_failed", "process_ended"):
            agent["trouble"].append(_item(event["summary"], event.get("id")))

    def _add_mail(self, event: MailDelivered) -> None:
        self.agents[event["from"]]["sent"] += 1
        if owner := event.get("closes"):
            job = self._ledger.entry(event.get("in_reply_to"))
            asked, is_refusal = f"{job.subject} → " if job else "", event["act"] == "refuse"
            answer = _item(f"{asked}{'refused: ' * is_refusal}{event['subject']}", event["id"])
            self.agents[owner]["trouble" if is_refusal else "did"].append(answer)
        elif "refused_file" in event:
            for owner in event.get("delivered", ()):
                self.agents[owner]["refused"].append(_item(event["subject"], event["id"]))

    def _add_turn(self, event: TurnEnded, agent: AgentSummary) -> None:
        outcome, turn = event.get("outcome", "unknown"), event["turn"]
        agent["turns"][outcome] = agent["turns"].get(outcome, 0) + 1
        record = read_record(self._layout, next(iter(event.get("files", ())), None))
        agent["tool_calls"] += len(record.calls)
        denied = [call for call in record.calls if not call.allowed]
        agent["refused"] += [_item(f"{one_line(call.description, 120)} ({call.reason})", turn) for call in denied]
        for commit in self._projects.made_in(event, record.cwd):
            agent["changed"].append(_item(f"commit: {commit.subject}", commit.id[:SHORT]))
        if outcome != "done":
            text = f"a turn ended as {outcome}: {event['subject']} ({event.get('text', '')})"
            agent["trouble"].append(_item(text, turn))
        elif record.trouble:
            lead = "" if record.calls else "its tool calls are unknown: "
            agent["trouble"].append(_item(lead + record.trouble, turn))
