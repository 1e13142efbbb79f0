"""Decide how long the supervisor lets a batch wait, so that what belongs together is committed together."""

from collections.abc import Collection, Sequence

from hive_harness.store.events import AnyEvent
from hive_harness.store.layout import HUMAN

LONG_WAIT_MS, SHORT_WAIT_MS = 10_000, 2000


def wait_ms(events: Sequence[AnyEvent], acts: Collection[int], now: int, reconciled_at: int) -> int:
    """How much longer these uncommitted events may wait. `acts` has the `seq` of each that changed a file.

    An event that changed no file waits long for the next act, and an answer for the end of its turn. Any other act
    is due at once, unless the rest of an exchange is likely to follow: then it waits a moment.
    """
    ended = {str(event.get("turn")) for event in events if event["kind"] == "turn_ended"}
    read = {key for event in events if event.get("agent") == HUMAN for key in _handled_by(event)}
    answers = [event for event in events if event["kind"] == "message" and "closes" in event]
    early = {str(event.get("id")) for event in answers if "turn" in event and str(event["turn"]) not in ended}
    is_unread = any(event.get("to") == HUMAN and str(event.get("id")) not in read for event in answers)
    # The registry would follow in a commit of its own.
    is_registry_behind = any(event["kind"] == "turn_ended" and event["ts"] >= reconciled_at for event in events)
    for_an_act = SHORT_WAIT_MS if early or is_unread or is_registry_behind else 0

    def left(event: AnyEvent) -> int:
        about = _handled_by(event) or [str(event.get("id"))]
        wait = LONG_WAIT_MS if event["seq"] not in acts or early.issuperset(about) else for_an_act
        age: int = now - event["ts"]
        return max(wait - age, 0) if age >= 0 else 0  # A clock that was set back must not prolong the wait.

    return min(map(left, events), default=0)


def _handled_by(event: AnyEvent) -> list[str]:
    ids = event.get("ids")
    return list(map(str, ids)) if event["kind"] == "handled" and isinstance(ids, list) else []
