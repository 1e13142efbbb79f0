"""What each agent is doing, as the log tells it: its open turn, its failures, its session."""

import sqlite3
from dataclasses import dataclass, field
from typing import Any

import orjson

from hive_harness.providers import Cause
from hive_harness.store.events import Event, ProcessEnded, ProviderSwitched, TurnEnded, TurnEvent, is_vendor_wait
from hive_harness.store.journal import Journal, now_ms

# The failures that come only once the mail is in the session.
_LEAVE_THE_MAIL = (Cause.OUTAGE, Cause.RATE_LIMIT, Cause.QUOTA, Cause.MODEL_QUOTA, Cause.EMPTY, Cause.CUT_OFF)
# A vendor that answers a call or two in each try, and then fails again, has not recovered.
_RECOVERED_AFTER_MS = 60_000


def calls_file_of(record: str) -> str:
    return record.removesuffix(".md") + ".jsonl"


@dataclass
class OpenTurn:
    id: str
    messages: list[str]
    conversation: str
    hops: int
    subject: str
    record: str  # The path of its Markdown record.
    signature: str  # The circumstances in which it started; see `Fault.signature`.
    job: str | None = None
    awaited: list[str] = field(default_factory=list)
    """What it is blocked on: ids of jobs or approvals. While there are any, it holds no `max_running` slot."""
    received: list[str] = field(default_factory=list)  # Replies that it has read by waiting for them.
    interrupted: bool = False
    corrections: list[str] = field(default_factory=list)  # Those that its provider has taken.

    @property
    def files(self) -> list[str]:
        """Its record for people, and that of its tool calls for programs."""
        return [self.record, calls_file_of(self.record)]


@dataclass
class Fault:
    text: str
    fix: str
    signature: str
    """Stands for the agent's definition and mail at the time. While that is the same, another try is pointless."""


@dataclass
class State:
    turn: OpenTurn | None = None
    fault: Fault | None = None
    serving: bool = False  # The program of an always-on agent is running.
    last_seen: int | None = None
    session: str | None = None
    session_provider: str | None = None
    session_job: str | None = None  # The last job that the session served.
    node: str | None = None  # Where its last turn ran, unless that was at home.
    context_tokens: int | None = None
    compactions: int = 0
    fallback: list[str | None] | None = None  # The `Fallback` that stands in for its own provider.
    parked: tuple[str, str | None] | None = None
    """The session and provider from before a switch. They are of use again unless another has done work since."""
    not_before: int = 0  # Epoch ms until which it backs off.
    set_back_at: int = 0  # Epoch ms at which that began.
    setbacks: int = 0  # Turns, or runs of its program, in a row that did not end well.
    last_error: str = ""
    last_cause: str | None = None
    is_vendor_wait: bool = False  # Then `not_before` only tells: the account's wait decides, and a fallback may work.
    waits_for: str | None = None  # The account that keeps its mail waiting.
    unserved_since: int | None = None  # Epoch ms since which its provider has failed each of its tries.
    first_served: int | None = None  # Epoch ms of its provider's first answer since the last failure.
    unanswered: list[str] = field(default_factory=list)
    """The mail of its last turn, if its session has that mail and the model failed to answer."""
    attempts: dict[str, int] = field(default_factory=dict)
    """For each unread message that a turn has shown: the failures that are known to be its own."""
    suspects: list[str] = field(default_factory=list)
    """Unread messages that were in a failed turn. Each is retried alone."""

    @property
    def is_at_work(self) -> bool:
        """In a turn, or running its always-on program."""
        return bool(self.turn or self.serving)

    @classmethod
    def decode(cls, data: bytes) -> "State":
        values: dict[str, Any] = orjson.loads(data)
        turn, fault = values.pop("turn"), values.pop("fault")
        return cls(turn and OpenTurn(**turn), fault and Fault(**fault), **values)

    def apply(self, event: Event) -> None:
        match event["kind"]:
            case "turn_started" | "turn_waiting" | "turn_resumed" | "turn_interrupted" | "turn_steered" | "turn_ended":
                self._apply_to_turn(event)
            case "process_started":
                self.serving = True
            case "process_ended":
                self.serving = False
                self._back_off(event)
            case "agent_failed":
                self.fault = Fault(event["text"], event["fix"], event["signature"])
            case "agent_retried":
                self.fault, self.not_before, self.setbacks, self.waits_for = None, 0, 0, None
            case "handled":
                self._forget(event["ids"])
            case "set_aside":
                self._forget([event["id"]])
            case _:
                self._apply_to_provider(event)

    def _apply_to_provider(self, event: Event) -> None:
        match event["kind"]:
            case "session_opened":
                self._set_session(event["session"], event.get("provider"))
            case "session_dropped":
                self._set_session(None, None)
                self.parked = None
            case "agent_placed":
                self.node = event.get("node")
            case "session_compacted":
                self.compactions += 1
            case "usage":
                self.parked, self.waits_for, self.first_served = None, None, self.first_served or event["ts"]
                if event["ts"] - self.first_served >= _RECOVERED_AFTER_MS:
                    self.unserved_since = None
                self.context_tokens = event.get("context_tokens", self.context_tokens)
            case "provider_unavailable":
                self.unserved_since, self.first_served = event["since"], None
            case "agent_waits":
                self.not_before, self.set_back_at, self.last_error = event["retry_at"], event["ts"], event["text"]
                self.is_vendor_wait, self.waits_for = True, event["account"]
            case "provider_switched":
                self._switch(event)

    def _set_session(self, session: str | None, provider: str | None) -> None:
        self.session, self.session_provider = session, provider
        self.context_tokens, self.compactions, self.unanswered = None, 0, []

    def _switch(self, event: ProviderSwitched) -> None:
        self.fallback = [event["provider"], event.get("model"), event.get("command")] if event["is_fallback"] else None
        self.setbacks, self.waits_for, self.unserved_since = 0, None, None
        if self.parked and self.parked[1] == event["provider"]:
            self._set_session(*self.parked)
            self.parked = None
        elif self.session and self.session_provider != event["provider"]:
            self.parked = self.parked or (self.session, self.session_provider)
            self._set_session(None, None)

    def _forget(self, ids: list[str]) -> None:
        self.attempts = {key: count for key, count in self.attempts.items() if key not in ids}
        self.suspects = [key for key in self.suspects if key not in ids]

    def _apply_to_turn(self, event: TurnEvent) -> None:
        if event["kind"] == "turn_started":
            mail = event["messages"], event["conversation"], event["hops"], event["subject"]
            self.turn = OpenTurn(event["turn"], *mail, event["record"], event["signature"], event.get("job"))
            self.not_before = 0
        elif not self.turn:
            return
        elif event["kind"] == "turn_waiting":
            self.turn.awaited.append(event["id"])
        elif event["kind"] == "turn_resumed":
            self.turn.awaited = [job for job in self.turn.awaited if job != event["id"]]
            self.turn.received += event.get("received") or ()
        elif event["kind"] == "turn_interrupted":
            self.turn.interrupted = True
        elif event["kind"] == "turn_steered":
            self.turn.corrections.append(event["id"])
        else:
            self._end_turn(self.turn, event)

    def _end_turn(self, turn: OpenTurn, event: TurnEnded) -> None:
        failed, alone = event["outcome"] == "failed", len(turn.messages) == 1
        for message_id in turn.messages:
            self.attempts[message_id] = self.attempts.get(message_id, 0) + (failed and alone)
        if failed:
            self.suspects = list(dict.fromkeys([*self.suspects, *turn.messages]))
        self.turn, self.session_job = None, turn.job or self.session_job
        self.last_cause, self.is_vendor_wait = event.get("cause"), is_vendor_wait(event)
        self.unanswered = turn.messages if self.last_cause in _LEAVE_THE_MAIL else []
        self.parked = None if event["outcome"] == "done" else self.parked
        self.waits_for = self.waits_for if self.is_vendor_wait else None
        self.context_tokens = event.get("context_tokens", self.context_tokens)
        self._back_off(event)

    def _back_off(self, event: TurnEnded | ProcessEnded) -> None:
        self.not_before, self.set_back_at = event.get("retry_at", 0), event["ts"]
        self.setbacks = event.get("setbacks", 0)
        self.last_error = event.get("text") or ""


class ActivityView:
    schema = """
        CREATE TABLE states (agent TEXT PRIMARY KEY, in_turn INTEGER, state BLOB);
        CREATE INDEX states_in_turn ON states (in_turn) WHERE in_turn;
        CREATE TABLE seen (agent TEXT PRIMARY KEY, ts INTEGER);
        CREATE TABLE turn_records (agent, mail, turn, record, PRIMARY KEY (agent, mail, turn)) WITHOUT ROWID;
        CREATE TABLE corrections (agent, id, job, PRIMARY KEY (agent, id)) WITHOUT ROWID;
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        # A table of its own, so that a burst of mail does not decode and encode a state for each message.
        index.execute("REPLACE INTO seen VALUES (?, ?)", (event["actor"], event["ts"]))
        if event["kind"] == "turn_started":
            values = event["agent"], event.get("job") or event["messages"][0], event["turn"], event["record"]
            index.execute("REPLACE INTO turn_records VALUES (?, ?, ?, ?)", values)
        elif event["kind"] == "message" and "corrects" in event:
            index.execute(
                "REPLACE INTO corrections VALUES (?, ?, ?)", (event["corrects"], event["id"], event.get("caused_by"))
            )
        if agent_id := event.get("agent"):
            row = index.execute("SELECT state FROM states WHERE agent = ?", (agent_id,)).fetchone()
            state = State.decode(row[0]) if row and event["kind"] != "agent_gone" else State()
            state.apply(event)
            index.execute("REPLACE INTO states VALUES (?, ?, ?)", (agent_id, bool(state.turn), orjson.dumps(state)))


def _state(data: bytes | None, last_seen: int | None) -> State:
    state = State.decode(data) if data else State()
    state.last_seen = last_seen
    if state.not_before and (now := now_ms()) < state.set_back_at:
        state.not_before = now  # The clock was set back, and the wait must not grow by as much.
    return state


class Activity:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def of(self, agent_id: str) -> State:
        sql = "SELECT (SELECT state FROM states WHERE agent = ?1), (SELECT ts FROM seen WHERE agent = ?1)"
        return _state(*self._journal.query(sql, agent_id)[0])

    def all(self, agent_ids: list[str] | None = None) -> dict[str, State]:
        """Of these agents, or of each that the log mentions, in one query."""
        chosen, values = "SELECT value AS agent FROM json_each(?)", [orjson.dumps(agent_ids).decode()]
        if agent_ids is None:
            chosen, values = "SELECT agent FROM states UNION SELECT agent FROM seen", []
        sql = f"SELECT agent, state, ts FROM ({chosen}) LEFT JOIN states USING (agent) LEFT JOIN seen USING (agent)"
        return {agent_id: _state(data, last_seen) for agent_id, data, last_seen in self._journal.query(sql, *values)}

    def open_turns(self) -> dict[str, OpenTurn]:
        rows = self._journal.query("SELECT agent, state FROM states WHERE in_turn")
        return {agent_id: turn for agent_id, data in rows if (turn := State.decode(data).turn)}

    def earlier_records(self, agent_id: str, turn: OpenTurn) -> list[str]:
        """Of the agent's earlier turns for the same job, or with none for the same mail. Oldest first."""
        sql = "SELECT record FROM turn_records WHERE agent = ? AND mail = ? AND turn < ? ORDER BY turn"
        return [row[0] for row in self._journal.query(sql, agent_id, turn.job or turn.messages[0], turn.id)]

    def corrections(self, agent_id: str, job_id: str | None) -> list[str]:
        """The ids of what `hive steer` has sent an agent about this job, or with None about no job."""
        sql = "SELECT id FROM corrections WHERE agent = ? AND job IS ? ORDER BY id"
        return [row[0] for row in self._journal.query(sql, agent_id, job_id)]

    def running(self) -> int:
        """The turns that count toward `max_running`."""
        return sum(not turn.awaited for turn in self.open_turns().values())
