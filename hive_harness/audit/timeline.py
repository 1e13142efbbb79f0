"""A span of time as lanes: when each agent worked, waited or had failed, and what was spent meanwhile."""

import itertools
from collections import defaultdict
from datetime import datetime
from typing import Literal, TypedDict

from hive_harness.base.text import one_line
from hive_harness.parts import Parts
from hive_harness.store.budgets import Limit
from hive_harness.store.events import AnyEvent, Event, is_vendor_wait
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import HUMAN

SpanState = Literal["working", "waiting", "failed"]
_MOST_EVENTS = 20_000
_MOVES = frozenset(
    {"turn_started", "turn_waiting", "turn_resumed", "turn_ended", "process_started", "process_ended", "usage"}
    | {"agent_failed", "agent_retried", "agent_waits", "agent_gone", "agent_changed"}
)


class Span(TypedDict):
    state: SpanState
    start: int
    end: int
    text: str  # What it worked on, or why it did not.
    turn: str | None


class Lane(TypedDict):
    agent: str
    spans: list[Span]


class Spending(TypedDict):
    measure: str  # usd, tokens or turns.
    per_day: bool
    budget: float | None  # The hive's. With one, `points` are what counts against it.
    points: list[tuple[int, float]]  # The running sum, from each of these times on.
    unpriced_tokens: int


class Timeline(TypedDict):
    since: int
    until: int
    is_cut: bool  # There were too many events, so `since` is later than was asked.
    lanes: list[Lane]
    spending: Spending


def _midnight(epoch_ms: int) -> int:
    return int(datetime.fromtimestamp(epoch_ms // 1000).replace(hour=0, minute=0, second=0).timestamp()) * 1000


def timeline(hive: Parts, since: int) -> Timeline:
    until, limits = now_ms(), hive.settings.current().budget
    limit = min(limits, key=lambda one: (one.measure != "usd", not one.per_day), default=None)
    first = _midnight(since) if limit and limit.per_day else since
    with hive.journal.locked():
        recent = itertools.takewhile(lambda event: event["ts"] >= first, hive.journal.log.newest_first())
        events = list(itertools.islice(recent, _MOST_EVENTS))[::-1]
        turns, total = hive.activity.open_turns(), hive.spending.total()
    if is_cut := len(events) == _MOST_EVENTS and events[0]["ts"] > since:
        since = events[0]["ts"]
    lanes: dict[str, _Lane] = defaultdict(lambda: _Lane(since))
    for event in events:
        if event["kind"] in _MOVES and event["ts"] >= since:
            lanes[str(event.get("agent"))].add(event)
        elif event["kind"] == "message" and event["ts"] >= since:
            lanes[event["from"]].asked |= {(event["id"], owner): None for owner in event.get("owed_by") or ()}
            for asker in lanes.keys() & event["delivered"] if "closes" in event else ():
                lanes[asker].get_answer((event.get("in_reply_to"), event["closes"]), event["ts"])
    for agent_id, turn in turns.items():  # One may have begun before.
        lanes[agent_id].ensure_turn(turn.id, turn.subject)
    found = [Lane(agent=key, spans=spans) for key, lane in lanes.items() if (spans := lane.ended_at(until))]
    measure = limit.measure if limit else "usd" if any(one.get("usd") for one in events) else "tokens"
    spent = float(dict(total)[measure] or 0)  # type: ignore[arg-type]
    spending = _spending(events, since, measure, limit, spent)
    return {"since": since, "until": until, "is_cut": is_cut, "lanes": found, "spending": spending}


class _Lane:
    def __init__(self, since: int) -> None:
        self._since, self._spans = since, list[Span]()
        self._turn: tuple[str, str] | None = None
        self._awaited: set[str] = set()
        self.asked: dict[tuple[str | None, str | None], None] = {}
        """Its open requests, each with who owes the answer. It may end its turn to wait for them."""

    def get_answer(self, request: tuple[str | None, str | None], ts: int) -> None:
        if request in self.asked:
            del self.asked[request]
            if not (self.asked or self._turn) and self._spans and self._spans[-1]["state"] == "waiting":
                self._end(ts)

    def ensure_turn(self, turn: str, subject: str) -> None:
        if not self._turn:
            self._turn = turn, subject
            if not self._spans:
                self._begin(self._since, "working", subject)

    def _end(self, ts: int) -> None:
        if self._spans:
            last = self._spans[-1]
            last["end"] = max(min(last["end"], ts), last["start"])

    def _begin(self, ts: int, state: SpanState, text: str, end: int = 10**15) -> None:
        self._end(ts)
        turn = self._turn[0] if self._turn else None
        self._spans.append(Span(state=state, start=ts, end=end, text=one_line(text), turn=turn))

    def add(self, event: Event) -> None:
        ts = event["ts"]
        match event["kind"]:
            case "turn_started":
                self._turn, self._awaited = (event["turn"], event["subject"]), set()
                self._begin(ts, "working", event["subject"])
            case "turn_waiting":
                self._awaited.add(event["id"])
                self._begin(
                    ts, "waiting", f"for {what if isinstance(what := event['awaited'], str) else ', '.join(what)}"
                )
            case "turn_resumed":
                self._awaited.discard(event["id"])
                if not self._awaited:
                    self._begin(ts, "working", self._turn[1] if self._turn else "")
            case "turn_ended":
                self.ensure_turn(event["turn"], event["subject"])
                self._end_turn(event, event["turn"], is_vendor_wait(event))
            case "process_started":
                self._begin(ts, "working", "its program runs")
            case "agent_failed":
                self._begin(ts, "failed", event["text"])
            case "agent_waits":
                self._begin(ts, "waiting", event["text"], event["retry_at"])
            case "process_ended" | "agent_retried" | "agent_gone" | "agent_changed" if not self._turn:
                self._end(ts)

    def _end_turn(self, event: AnyEvent, turn: str, is_vendors: bool) -> None:
        why = event.get("text") or event["outcome"]
        for span in itertools.takewhile(lambda span: span["turn"] in (turn, None), reversed(self._spans)):
            if span["turn"] and span["state"] == "working" and event["outcome"] == "failed":
                span |= {"state": "failed", "text": one_line(f"{span['text']}: {why}")}
        self._end(event["ts"])
        if event.get("retry_at", 0) > event["ts"]:
            self._begin(event["ts"], "waiting", why if is_vendors else f"to try again: {why}", event["retry_at"])
        elif self.asked:
            owners = dict.fromkeys("you" if owner == HUMAN else str(owner) for _, owner in self.asked)
            self._begin(event["ts"], "waiting", f"for an answer from {', '.join(owners)}")
        self._turn = None

    def ended_at(self, until: int) -> list[Span]:
        self._end(until)
        return self._spans


def _amount(event: AnyEvent, measure: str) -> float:
    if measure == "turns":
        is_undone = event["kind"] == "turn_ended" and is_vendor_wait(event)  # type: ignore[arg-type]
        return -1 if is_undone else float(event["kind"] == "turn_started")
    if event["kind"] != "usage":
        return 0
    return float(event.get("usd") or 0 if measure == "usd" else event["input_tokens"] + event["output_tokens"])


def _spending(events: list[Event], since: int, measure: str, limit: Limit | None, total: float) -> Spending:
    amounts = [(event["ts"], amount) for event in events if (amount := _amount(event, measure))]
    per_day, day = bool(limit and limit.per_day), _midnight(since)
    running = max(total - sum(amount for _, amount in amounts), 0) if limit and not per_day else 0.0
    points = {since: running}
    for ts, amount in [*amounts, (now_ms(), 0)]:
        if per_day and (today := _midnight(ts)) > day:
            day, running, points[today] = today, 0.0, 0.0
        if amount:
            points[max(ts, since)] = running = running + amount
    unpriced = sum(one.get("unpriced") or 0 for one in events if one["kind"] == "usage" and one["ts"] >= since)
    budget = limit.amount if limit else None
    return Spending(measure=measure, per_day=per_day, budget=budget, points=[*points.items()], unpriced_tokens=unpriced)
