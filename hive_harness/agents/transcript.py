"""An agent's transcript: its mail, output and tool calls, line by line. It is kept in `run/`, and never committed."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import orjson

from hive_harness.base.files import remove, size_of
from hive_harness.base.text import clip, printable
from hive_harness.store.layout import Layout

TRANSCRIPT = "transcript.jsonl"
TEXT_TRANSCRIPT = "transcript.log"
"""What the first release wrote. Its runners go on writing it during an upgrade."""
LAST_MS = 10**13
"""A later time in a file is damage, and may be too large to show."""

_ROLLS_AT, _ROLLED = 5_000_000, ".1"
_LONGEST_TEXT = 100_000
_TEXT_LINE = re.compile(r"([0-9]{2})-([0-9]{2}) ([0-9]{2}):([0-9]{2}):([0-9]{2}) (?=(\S+))(?:\S{7,}|.{7}) (.*)")


class TranscriptLine(NamedTuple):
    ts: int  # Epoch ms. A line of a text transcript that cannot be taken apart has 0, no kind, and all of it as `text`.
    kind: str
    text: str


def format_line(line: TranscriptLine) -> str:
    """As `hive logs` prints it."""
    if not line.ts:
        return line.text
    return f"{time.strftime('%m-%d %H:%M:%S', time.localtime(line.ts // 1000))} {line.kind:<7} {line.text}"


def append_json_lines(path: str | Path, records: Iterable[object]) -> None:
    """A full disk, or a folder that was removed, must not stop the work that is being recorded."""
    data = b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records)
    with contextlib.suppress(OSError), open(path, "a+b") as file:
        is_torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" + data if is_torn else data)


class Transcript:
    """The writer. An agent has one runner at a time, so only its threads need keeping apart."""

    def __init__(self, layout: Layout, agent_id: str) -> None:
        self._folder = layout.agent_run(agent_id)
        self._lock = threading.Lock()

    def add(self, kind: str, text: str) -> None:
        lines = printable(clip(text, _LONGEST_TEXT).rstrip("\n") + "\n").split("\n")[:-1]
        path, kind = self._folder / TRANSCRIPT, printable(kind)
        with self._lock:
            if size_of(path) > _ROLLS_AT:
                os.replace(path, f"{path}{_ROLLED}")
                for name in (TEXT_TRANSCRIPT + _ROLLED, TEXT_TRANSCRIPT):
                    remove(self._folder / name)
            ts = time.time_ns() // 1_000_000
            append_json_lines(path, ({"ts": ts, "kind": kind, "text": line} for line in lines))


def read_transcript(layout: Layout, agent_id: str, size: int = sys.maxsize, *, limit: int = 0) -> list[TranscriptLine]:
    """The whole lines in the last `size` bytes; of those the newest `limit`, where 0 is all. Takes no lock."""
    with _opened(layout.agent_run(agent_id)) as files:
        offsets: dict[int, int] = {}
        for stream, status, _ in reversed(files):
            if size < status.st_size:
                stream.seek(status.st_size - size - 1)
                offsets[status.st_ino] = stream.tell() + len(stream.readline())
            size = max(size - status.st_size, 0)
        return _read(files, offsets, limit)


def follow_transcript(layout: Layout, agent_id: str, limit: int) -> Iterator[TranscriptLine]:
    """The newest `limit` lines, where 0 is all, and then each new one, for ever."""
    from hive_harness.base.watch import watch

    folder = layout.agent_run(agent_id)
    layout.make_run()
    folder.mkdir(parents=True, exist_ok=True)
    offsets: dict[int, int] = {}
    with contextlib.closing(watch(folder)) as watcher:
        while True:
            # A file is known by its inode, which a roll-over keeps, and no new file can get while this one is open.
            with _opened(folder) as files:
                offsets = {file.status.st_ino: offsets.get(file.status.st_ino, 0) for file in files}
                yield from _read(files, offsets, limit)
                limit = 0
                watcher.wait(2)


class _OpenFile(NamedTuple):
    stream: BinaryIO
    status: os.stat_result
    parse: Callable[[bytes, os.stat_result], TranscriptLine | None]


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[list[_OpenFile]]:
    """Oldest first. They are opened newest first, so that a roll-over in between hides none."""
    files: dict[int, _OpenFile] = {}
    with contextlib.ExitStack() as stack:
        for name, parse in ((TRANSCRIPT, _parse_json), (TEXT_TRANSCRIPT, _parse_text)):
            for path in filter(os.path.isfile, (folder / name, folder / (name + _ROLLED))):
                with contextlib.suppress(FileNotFoundError):
                    stream = stack.enter_context(open(path, "rb"))
                    status = os.fstat(stream.fileno())
                    files.setdefault(status.st_ino, _OpenFile(stream, status, parse))
        yield list(files.values())[::-1]


def _read(files: list[_OpenFile], offsets: dict[int, int], limit: int) -> list[TranscriptLine]:
    """Moves each file's offset past its last whole line: the rest is still being written."""
    found: list[TranscriptLine] = []
    for stream, status, parse in reversed(files):
        offset = offsets.get(status.st_ino, 0)
        stream.seek(offset if offset <= os.fstat(stream.fileno()).st_size else 0)
        *lines, rest = stream.read().split(b"\n")
        offsets[status.st_ino] = stream.tell() - len(rest)
        for data in reversed(lines):
            if limit and len(found) == limit:
                break
            if line := parse(data, status):
                found.append(line)
    return found[::-1]


def _parse_json(data: bytes, status: os.stat_result) -> TranscriptLine | None:
    with contextlib.suppress(orjson.JSONDecodeError, KeyError, TypeError):
        record = orjson.loads(data)
        ts, kind, text = record["ts"], record["kind"], record["text"]
        if isinstance(ts, int) and 0 < ts < LAST_MS and isinstance(kind, str) and isinstance(text, str):
            return TranscriptLine(ts, kind, text)
    return None


def _parse_text(data: bytes, status: os.stat_result) -> TranscriptLine:
    """Such a line has no year, so it gets the last in which its day had come when the file was written."""
    text = data.decode(errors="replace")
    if found := _TEXT_LINE.fullmatch(text):
        written, (month, day, hour, minute, second) = time.localtime(status.st_mtime), map(int, found.groups()[:5])
        year = written.tm_year - ((month, day) > (written.tm_mon, written.tm_mday))
        seconds = time.mktime((year, month, day, hour, minute, second, 0, 0, -1))
        if format_line(line := TranscriptLine(int(seconds) * 1000, found[6], found[7])) == text:
            return line
    return TranscriptLine(0, "", text)
