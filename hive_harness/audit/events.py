"""Read the log without holding up mail, and without trusting its lines.

There is no index to keep up or to go stale. A question about a span of time reads the newest files only, and one
about an id searches the bytes, which is some hundred times as quick as parsing them.
"""

from collections.abc import Iterator
from typing import Any

import orjson

from hive_harness.base.jsonc import Json as Event
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, LOG
from hive_harness.store.log import parse_event

DAMAGED = "damaged"
"""The kind that stands in for a line that is no event."""

_LAST_MS = 10**13
_TEXTS = (
    *("kind", "actor", "agent", "id", "from", "act", "subject", "conversation", "in_reply_to", "caused_by", "closes"),
    *("turn", "job", "task", "record", "file", "outcome", "text", "reason", "change", "decision", "origin", "digest"),
    *("commit", "commit_before", "commit_after"),
)
_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(_TEXTS, str),
    **dict.fromkeys(["ids", "files", "delivered", "messages", "owed_by"], list),
    **dict.fromkeys(["input_tokens", "output_tokens", "unpriced", "usd"], (int, float)),
}
_NEEDED = {
    **dict.fromkeys(["message", "held"], ("id", "from", "act", "subject", "conversation", "file")),
    **dict.fromkeys(["approval_asked", "approval_decided", "set_aside", "reopened"], ("id", "agent", "subject")),
    **dict.fromkeys(["turn_started", "turn_ended"], ("turn", "agent", "subject")),
    **dict.fromkeys(["task_added", "task_changed"], ("task",)),
    "dropped": ("id",),
    "merged": ("agent", "commit"),
}


def sound_event(line: bytes) -> Event | None:
    """The event on a line, if it has the fields of its kind, each of its type."""
    event: Any = parse_event(line)
    if not event or not 0 <= event["ts"] < _LAST_MS:
        return None
    for key, value in event.items():
        if (wanted := _TYPES.get(key)) and not isinstance(value, wanted):
            return None
        if wanted is list and not all(isinstance(entry, str) for entry in value):
            return None
    return event if all(key in event for key in _NEEDED.get(event["kind"], ())) else None


def needle(text: str) -> bytes:
    """A value as the log spells it."""
    return orjson.dumps(text.encode(errors="replace").decode())


class Events:
    """The log as it was when this was made. Only its newest file ever changes, so only that is read under the lock."""

    def __init__(self, journal: Journal) -> None:
        self._layout = journal.layout
        with journal.locked():
            self.names = journal.log.files()
            self._newest = self._read(LOG)

    def _read(self, name: str) -> bytes:
        try:
            with open(self._layout.path(name), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return b""

    def content(self, name: str) -> bytes:
        return self._newest if name == LOG else self._read(name)

    def newest_first(self, since: int = 0) -> Iterator[Event]:
        """The events from `since` on. A line that is no event is given as one of kind `damaged`."""
        for name in reversed(self.names):
            events = self._parsed(name)
            # The whole file is looked at, as a clock that was set back leaves times out of order.
            yield from (event for event in reversed(events) if event["ts"] >= since)
            if events and events[0]["kind"] != DAMAGED and events[0]["ts"] < since:
                return

    def _parsed(self, name: str) -> list[Event]:
        found = [sound_event(line) for line in self.content(name).splitlines()]
        neighbour, events = next(filter(None, found), {"seq": 0, "ts": 0}), []
        for number, event in enumerate(found, 1):
            neighbour = event or neighbour
            place = {"seq": neighbour["seq"], "ts": neighbour["ts"], "text": f"{name}:{number}"}
            events.append(event or {**place, "kind": DAMAGED, "actor": HARNESS})
        return events

    def holding(self, part: bytes) -> Iterator[Event]:
        """The events whose lines hold these bytes, oldest first."""
        for name in self.names:
            if part in (data := self.content(name)):
                yield from filter(None, (sound_event(line) for line in data.splitlines() if part in line))

    def having(self, key: str, value: str) -> Iterator[Event]:
        return (event for event in self.holding(needle(value)) if event.get(key) == value)

    def tells_of(self, agent_id: str) -> bool:
        """Whether there is or ever was such an agent."""
        return any(self.having("agent", agent_id))

    def numbered(self, seq: int) -> Event | None:
        return next((event for event in self.holding(b'"seq":%d,' % seq) if event["seq"] == seq), None)
