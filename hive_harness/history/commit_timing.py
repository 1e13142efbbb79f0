"""Decide how long the supervisor lets a batch wait, so that what belongs together is committed together."""

import os
from collections.abc import Collection, Sequence

from hive_harness.store.events import AnyEvent
from hive_harness.store.layout import HUMAN

LONG_WAIT_MS, SHORT_WAIT_MS = 10_000, 2000
_EXCHANGE = ("message", "handled", "turn_ended")


def wait_ms(events: Sequence[AnyEvent], acts: Collection[int], now: int, reconciled_at: int) -> int:
    """How much longer these uncommitted events may wait. `acts` has the `seq` of each that changed a file.

    An event that changed no file waits long for the next act, and an answer for the end of its turn. Other mail waits
    a moment if the rest of an exchange is likely to follow. Any other act is due at once, before its file moves on.
    """
    ended = {str(event.get("turn")) for event in events if event["kind"] == "turn_ended"}
    read = {key for event in events if event.get("agent") == HUMAN for key in _handled_by(event)}
    answers = [event for event in events if event["kind"] == "message" and "closes" in event]
    early = {str(event.get("id")) for event in answers if "turn" in event and str(event["turn"]) not in ended}
    is_unread = any(event.get("to") == HUMAN and str(event.get("id")) not in read for event in answers)
    # The registry would follow in a commit of its own.
    is_registry_behind = any(event["kind"] == "turn_ended" and event["ts"] >= reconciled_at for event in events)
    for_mail = SHORT_WAIT_MS if early or is_unread or is_registry_behind else 0

    def left(event: AnyEvent) -> int:
        about = _handled_by(event) or [str(event.get("id"))]
        if event["seq"] not in acts or early.issuperset(about):
            wait = LONG_WAIT_MS
        else:
            wait = for_mail if event["kind"] in _EXCHANGE else 0
        return _left(wait, now - event["ts"])

    return min(map(left, events), default=0)


def registry_wait_ms(path: str, now: int) -> int:
    """The same for a registry that has changed with no event, as it does when a turn's runner comes up."""
    try:
        return _left(LONG_WAIT_MS, now - os.stat(path).st_mtime_ns // 1_000_000)
    except FileNotFoundError:
        return 0


def _left(wait: int, age: int) -> int:
    return max(wait - age, 0) if age >= 0 else 0  # A clock that was set back must not prolong the wait.


def _handled_by(event: AnyEvent) -> list[str]:
    ids = event.get("ids")
    return list(map(str, ids)) if event["kind"] == "handled" and isinstance(ids, list) else []
