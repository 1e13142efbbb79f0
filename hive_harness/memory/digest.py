"""Notes as text for an agent: one line each, with its source, within a size."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hive_harness.base.dates import without_dates, without_leading_date
from hive_harness.base.text import one_line
from hive_harness.memory.records import MemoryHit
from hive_harness.store.layout import memory_of

SHORTEST_ENTRY, _LONGEST_ENTRY = 25, 500
_NEWEST = "Your newest notes:"
_MATCHING = "Notes that may be relevant to this mail:"


class Digest(NamedTuple):
    text: str = ""
    notes: Sequence[MemoryHit] = ()  # Those that the text holds.


def _entry(hit: MemoryHit, width: int) -> str:
    gone = f"names a file that is gone: {one_line(' '.join(hit.missing_files))}" if hit.missing_files else ""
    source = ", ".join(filter(None, [f"{memory_of(hit.agent)}:{hit.line}", hit.date, gone]))
    text = ": ".join(filter(None, [without_dates(hit.heading), without_leading_date(hit.text)]))
    return f"- {one_line(text, width)} ({source})"


def _fitting(title: str, hits: Iterable[MemoryHit], space: int) -> dict[MemoryHit, str]:
    """The first hits that fit under a title, each with its line."""
    entries, width = {}, min(_LONGEST_ENTRY, max(space // 2, 40))
    space -= len(title) + 2
    for hit in hits:
        entry = _entry(hit, width)
        space -= len(entry) + 1
        if space < 0:
            break
        entries[hit] = entry
    return entries


def _part(title: str, entries: Collection[str]) -> str:
    return "\n".join([title, *entries]) if entries else ""


def digest_of(newest: Sequence[MemoryHit], matching: Sequence[MemoryHit], size: int) -> Digest:
    """Each list, best first, gets half of `size` and whatever the other leaves."""
    first_half = _fitting(_NEWEST, newest, size // 2)
    shown = {hit[:3] for hit in first_half}
    left = size - len(_part(_NEWEST, first_half.values()))
    matches = _fitting(_MATCHING, (hit for hit in matching if hit[:3] not in shown), left)
    shown, second = {hit[:3] for hit in matches}, _part(_MATCHING, matches.values())
    own = _fitting(_NEWEST, (hit for hit in newest if hit[:3] not in shown), size - len(second))
    text = "\n\n".join(filter(None, [_part(_NEWEST, [*reversed(own.values())]), second]))
    return Digest(text, [*reversed(own), *matches])
