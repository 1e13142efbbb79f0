"""The text that opens an agent's new conversation."""

from collections.abc import Iterable

from hive_harness.agents.roster import memory_of
from hive_harness.base.text import one_line
from hive_harness.memory.dates import without_dates, without_leading_date
from hive_harness.memory.records import MemoryHit

_LONGEST_ENTRY = 500
_NEWEST = "Your newest notes:"
_MATCHING = "Notes that may bear on this mail:"


def _entry(hit: MemoryHit, width: int) -> str:
    source = ", ".join(filter(None, [f"{memory_of(hit.agent)}:{hit.line}", hit.date]))
    text = ": ".join(filter(None, [without_dates(hit.heading), without_leading_date(hit.text)]))
    return f"- {one_line(text, width)} ({source})"


def _fitting(title: str, hits: Iterable[MemoryHit], room: int) -> dict[MemoryHit, str]:
    """The first hits that fit under a title, each with its line."""
    entries, width = {}, min(_LONGEST_ENTRY, max(room // 2, 40))
    room -= len(title) + 2
    for hit in hits:
        entry = _entry(hit, width)
        room -= len(entry) + 1
        if room < 0:
            break
        entries[hit] = entry
    return entries


def _part(title: str, entries: Iterable[str]) -> str:
    lines = list(entries)
    return "\n".join([title, *lines]) if lines else ""


def compose(newest: list[MemoryHit], matching: list[MemoryHit], size: int) -> str:
    """At most `size` characters. Each list, given best first, has half of the room and whatever the other leaves."""
    first_half = _fitting(_NEWEST, newest, size // 2)
    shown = {hit[:3] for hit in first_half}
    left = size - len(_part(_NEWEST, first_half.values()))
    matches = _fitting(_MATCHING, (hit for hit in matching if hit[:3] not in shown), left)
    shown, second = {hit[:3] for hit in matches}, _part(_MATCHING, matches.values())
    own = _fitting(_NEWEST, (hit for hit in newest if hit[:3] not in shown), size - len(second))
    return "\n\n".join(filter(None, [_part(_NEWEST, reversed(own.values())), second]))
