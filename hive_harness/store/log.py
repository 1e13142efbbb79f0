"""The event log on disk: `log.jsonl`, and the full segments in `log/`. Writers hold the journal's lock."""

import os
import re
from collections.abc import Iterator, Sequence

import orjson

from hive_harness.base.files import list_names, move, read_own, size_of, stamp_of, sync_files, write_all
from hive_harness.store.events import Event
from hive_harness.store.layout import LOG, LOG_SEGMENTS, Layout

ROLL_AT = 256 * 1024
_SEGMENT = re.compile(r"[0-9]{6,}\.jsonl")


def parse_event(line: bytes) -> Event | None:
    try:
        event: Event = orjson.loads(line)
        valid = isinstance(event["seq"], int) and isinstance(event["ts"], int) and event["kind"] and event["actor"]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return None
    return event if valid else None


def events_in(data: bytes) -> list[Event]:
    return list(filter(None, map(parse_event, data.splitlines())))


def lines_of(events: Sequence[Event]) -> bytes:
    return b"".join(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE) for event in events)


class EventLog:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._path = layout, layout.path(LOG)

    def files(self) -> list[str]:
        """The log's files, oldest first."""
        names = filter(_SEGMENT.fullmatch, list_names(self._layout.path(LOG_SEGMENTS)))
        return [*(f"{LOG_SEGMENTS}/{name}" for name in names), LOG]

    def stamp(self) -> str:
        return stamp_of(self._path)

    def append(self, events: Sequence[Event]) -> str:
        """Add events durably, and give the log's new stamp. If the write fails, none of them is left in the file."""
        data = lines_of(events)
        self._roll_if_full()
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        size = os.fstat(descriptor).st_size
        try:
            write_all(descriptor, data)
            os.fsync(descriptor)
            # Of the file that was written: git may have put another in its place since.
            stamp = stamp_of(descriptor)
        except OSError:
            os.ftruncate(descriptor, size)
            raise
        finally:
            os.close(descriptor)
        if not size:
            sync_files([self._layout.root])
        return stamp

    def _roll_if_full(self) -> None:
        # Before a write, not after: so the newest file always ends with the newest event.
        if size_of(self._path) >= ROLL_AT:
            segments = self.files()[:-1]
            number = int(os.path.basename(segments[-1]).partition(".")[0]) + 1 if segments else 1
            move(self._path, self._layout.path(f"{LOG_SEGMENTS}/{number:06}.jsonl"))

    def cut_torn_line(self) -> None:
        """Drop the start of an event that a crash left at the end. A whole one only lacks its newline."""
        data = self._bytes(LOG)
        if tail := data.rpartition(b"\n")[2]:
            with open(self._path, "r+b") as file:
                if parse_event(tail):
                    file.seek(len(data))
                    file.write(b"\n")
                else:
                    file.truncate(len(data) - len(tail))

    def _bytes(self, name: str) -> bytes:
        return read_own(self._layout.path(name))

    def newest_first(self) -> Iterator[Event]:
        for name in reversed(self.files()):
            yield from filter(None, map(parse_event, reversed(self._bytes(name).splitlines())))

    def oldest_first(self) -> Iterator[Event]:
        for name in self.files():
            yield from filter(None, map(parse_event, self._bytes(name).splitlines()))

    def last_seq(self) -> int:
        return next((event["seq"] for event in self.newest_first()), 0)

    def after(self, seq: int) -> list[Event]:
        """The events that follow `seq`, in order. Costs what it gives, however long the log."""
        found = []
        for event in self.newest_first():
            if event["seq"] <= seq:
                break
            found.append(event)
        return found[::-1]

    def damaged_lines(self) -> list[tuple[str, int]]:
        """The file and line of everything in the log that is no event, or is out of sequence."""
        found, expected = [], 1
        for name in self.files():
            for number, line in enumerate(self._bytes(name).splitlines(), 1):
                event = parse_event(line)
                if not event or event["seq"] != expected:
                    found.append((name, number))
                expected = event["seq"] + 1 if event else expected
        return found
