"""Read the log without holding up mail, and without trusting its lines.

There is no index to keep up or to go stale. A question about a span of time reads the newest files only, and one
about an id searches the bytes, which is some hundred times as quick as parsing them.
"""

from collections.abc import Iterator
from typing import Any, get_args

import orjson

from hive_harness.agents.transcript import LAST_MS
from hive_harness.base.files import read_own
from hive_harness.store.events import AnyEvent, Event, GoalEventKind
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, LOG
from hive_harness.store.log import parse_event

DAMAGED = "damaged"
"""The kind of a line that is no event. It gets its neighbour's `seq` and `ts`, and its file and line as `text`."""
GOAL_KINDS: tuple[str, ...] = get_args(GoalEventKind)

# Format 1 asks less of a line than the event types do, so these cannot be derived from them. Code that reads the log
# through this module may count only on the fields in `_REQUIRED`.
_TEXTS = (
    *("kind", "actor", "agent", "id", "from", "act", "subject", "conversation", "in_reply_to", "caused_by", "closes"),
    *("turn", "job", "task", "record", "file", "outcome", "text", "reason", "change", "decision", "origin", "digest"),
    *("commit", "commit_before", "commit_after", "goal"),
)
_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(_TEXTS, str),
    **dict.fromkeys(["ids", "files", "delivered", "messages", "owed_by"], list),
    **dict.fromkeys(["input_tokens", "output_tokens", "unpriced", "usd"], (int, float)),
    "facts": dict,
}
_REQUIRED = {
    **dict.fromkeys(["message", "held"], ("id", "from", "act", "subject", "conversation", "file")),
    **dict.fromkeys(["approval_asked", "approval_decided", "set_aside", "reopened"], ("id", "agent", "subject")),
    **dict.fromkeys(["turn_started", "turn_ended"], ("turn", "agent", "subject")),
    **dict.fromkeys(["task_added", "task_changed"], ("task",)),
    **dict.fromkeys(GOAL_KINDS, ("goal", "subject", "status", "change", "facts")),
    "dropped": ("id",),
    "merged": ("agent", "commit"),
}


def valid_event(line: bytes) -> Event | None:
    """The event on a line, if it has the fields of its kind, each of its type."""
    event: Any = parse_event(line)
    if not event or not 0 <= event["ts"] < LAST_MS:
        return None
    for key, value in event.items():
        if (wanted := _TYPES.get(key)) and not isinstance(value, wanted):
            return None
        if wanted is list and not all(isinstance(entry, str) for entry in value):
            return None
    return event if all(key in event for key in _REQUIRED.get(event["kind"], ())) else None


def as_logged(text: str) -> bytes:
    """A value as the log spells it."""
    return orjson.dumps(text.encode(errors="replace").decode())


class LogSnapshot:
    """The log as it was when this was made. Only its newest file ever changes, so only that is read under the lock."""

    def __init__(self, journal: Journal) -> None:
        self._layout = journal.layout
        with journal.locked():
            self.names = journal.log.files()
            self._newest = read_own(self._layout.path(LOG))

    def content(self, name: str) -> bytes:
        return self._newest if name == LOG else read_own(self._layout.path(name))

    def newest_first(self, since: int = 0) -> Iterator[AnyEvent]:
        """The events from the time `since` on."""
        for name in reversed(self.names):
            events = self._parsed(name)
            # The whole file is looked at, as a clock that was set back leaves times out of order.
            yield from (event for event in reversed(events) if event["ts"] >= since)
            if events and events[0]["kind"] != DAMAGED and events[0]["ts"] < since:
                return

    def _parsed(self, name: str) -> list[AnyEvent]:
        found = [valid_event(line) for line in self.content(name).splitlines()]
        neighbour = next(filter(None, found), None)
        events: list[AnyEvent] = []
        for number, event in enumerate(found, 1):
            neighbour, place = event or neighbour, f"{name}:{number}"
            seq, ts = (neighbour["seq"], neighbour["ts"]) if neighbour else (0, 0)
            events.append(event or {"seq": seq, "ts": ts, "kind": DAMAGED, "actor": HARNESS, "text": place})
        return events

    def containing(self, part: bytes) -> Iterator[Event]:
        """The events whose lines hold these bytes, oldest first."""
        for name in self.names:
            if part in (data := self.content(name)):
                yield from filter(None, (valid_event(line) for line in data.splitlines() if part in line))

    def having(self, key: str, value: str) -> Iterator[AnyEvent]:
        return (event for event in self.containing(as_logged(value)) if event.get(key) == value)
