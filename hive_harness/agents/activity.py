"""What each agent is doing, as the log tells it: its open turn, its failures, its session."""

import sqlite3
from dataclasses import dataclass, field
from typing import Any

import orjson

from hive_harness.store.events import Event, ProcessEnded, TurnEnded, TurnEvent
from hive_harness.store.journal import Journal, now_ms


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
    not_before: int = 0  # Epoch ms until which it backs off.
    set_back_at: int = 0  # Epoch ms at which that began.
    setbacks: int = 0  # Turns, or runs of its program, in a row that did not end well.
    last_error: str = ""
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
            case "turn_started" | "turn_waiting" | "turn_resumed" | "turn_interrupted" | "turn_ended":
                self._apply_to_turn(event)
            case "process_started":
                self.serving = True
            case "process_ended":
                self.serving = False
                self._back_off(event)
            case "agent_failed":
                self.fault = Fault(event["text"], event["fix"], event["signature"])
            case "agent_retried":
                self.fault, self.not_before, self.setbacks = None, 0, 0
            case "session_opened":
                self.session, self.session_provider = event["session"], event.get("provider")
            case "session_dropped":
                self.session = self.session_provider = None
            case "handled":
                self._forget(event["ids"])
            case "set_aside":
                self._forget([event["id"]])

    def _forget(self, ids: list[str]) -> None:
        self.attempts = {key: count for key, count in self.attempts.items() if key not in ids}
        self.suspects = [key for key in self.suspects if key not in ids]

    def _apply_to_turn(self, event: TurnEvent) -> None:
        if event["kind"] == "turn_started":
            mail = event["messages"], event["conversation"], event["hops"], event["subject"]
            self.turn = OpenTurn(event["turn"], *mail, event["record"], event["signature"], event.get("job"))
        elif not self.turn:
            return
        elif event["kind"] == "turn_waiting":
            self.turn.awaited.append(event["id"])
        elif event["kind"] == "turn_resumed":
            self.turn.awaited = [job for job in self.turn.awaited if job != event["id"]]
            self.turn.received += event.get("received") or ()
        elif event["kind"] == "turn_interrupted":
            self.turn.interrupted = True
        else:
            failed, alone = event["outcome"] == "failed", len(self.turn.messages) == 1
            for message_id in self.turn.messages:
                self.attempts[message_id] = self.attempts.get(message_id, 0) + (failed and alone)
            if failed:
                self.suspects = list(dict.fromkeys([*self.suspects, *self.turn.messages]))
            self.turn = None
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
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        # A table of its own, so that a burst of mail does not decode and encode a state for each message.
        index.execute("REPLACE INTO seen VALUES (?, ?)", (event["actor"], event["ts"]))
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

    def all(self) -> dict[str, State]:
        """Of each agent that the log mentions, in one query."""
        sql = """SELECT agent, state, ts FROM (SELECT agent FROM states UNION SELECT agent FROM seen)
            LEFT JOIN states USING (agent) LEFT JOIN seen USING (agent)"""
        return {agent_id: _state(data, last_seen) for agent_id, data, last_seen in self._journal.query(sql)}

    def open_turns(self) -> dict[str, OpenTurn]:
        rows = self._journal.query("SELECT agent, state FROM states WHERE in_turn")
        return {agent_id: turn for agent_id, data in rows if (turn := State.decode(data).turn)}

    def running(self) -> int:
        """The turns that count toward `max_running`."""
        return sum(not turn.awaited for turn in self.open_turns().values())
