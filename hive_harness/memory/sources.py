"""The `memory.md` files: read them however they were saved, and append to them in kind."""

import codecs
import os
import stat
import time

from hive_harness.agents.roster import Roster, memory_of
from hive_harness.base.errors import HiveError
from hive_harness.base.files import MEGABYTE, UnreadableError, encoding_of, read_regular
from hive_harness.store.layout import Layout
from hive_harness.store.needs import Need

LIMIT = 16 * MEGABYTE
"""The same as the limit on what is committed."""

_CODE_PAGE = "cp1252"
_SNIFFED = 4096
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def decode_line(raw: bytes) -> str:
    """Each line by itself, as several programs may have appended to one file, each in its own encoding."""
    # PowerShell's `>>` appends UTF-16 to any file. Without its zeros, most of that is readable.
    raw = raw.replace(b"\0", b"")
    try:
        return raw.decode().lstrip("\ufeff")
    except UnicodeDecodeError:
        return raw.removeprefix(codecs.BOM_UTF16_LE).decode(_CODE_PAGE, "replace")


def _wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32 with its byte order, so that encoding in it adds no mark."""
    encoding = encoding_of(start)
    if encoding in ("utf-16", "utf-32"):
        return f"{encoding}-le" if start.startswith(codecs.BOM_UTF16_LE) else f"{encoding}-be"
    return None if encoding.startswith("utf-8") else encoding


def _fault(status: os.stat_result) -> tuple[str, str] | None:
    # A link would let an agent have any file of the user's indexed, or appended to.
    if not stat.S_ISREG(status.st_mode):
        return "is a link, or not a regular file", "put a plain file in its place"
    if status.st_size > LIMIT:
        return f"has {status.st_size:,} bytes, over the limit of {LIMIT // MEGABYTE} MB", "move old notes out of it"
    return None


class Sources:
    def __init__(self, layout: Layout, roster: Roster) -> None:
        self._layout, self._roster = layout, roster

    def path(self, agent_id: str) -> str:
        return self._layout.path(memory_of(agent_id))

    def _statuses(self) -> dict[str, os.stat_result]:
        found = {}
        for agent_id in self._roster.folders():
            try:
                found[agent_id] = os.lstat(self.path(agent_id))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
        return found

    def stamps(self) -> dict[str, str | None]:
        """For each agent that has the file, a value that changes with it.

        None for a file so fresh that a second write, in the same tick of the clock, could leave its times as they are.
        """
        now, stamps = time.time_ns(), dict[str, str | None]()
        for agent_id, status in self._statuses().items():
            tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
            stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            stamps[agent_id] = None if abs(now - status.st_ctime_ns) < tick else stamp
        return stamps

    def needs(self) -> list[Need]:
        found = []
        for agent_id, status in self._statuses().items():
            path = self.path(agent_id)
            if fault := _fault(status) or (None if os.access(path, os.R_OK) else ("is unreadable", "allow reading it")):
                found.append(Need("memory", f"{path} is not indexed: it {fault[0]}", fault[1]))
        return found

    def read(self, agent_id: str) -> bytes:
        """The file as lines for `decode_line`. Empty if it is gone, or is one that `needs` reports."""
        try:
            data = read_regular(self.path(agent_id), LIMIT)
        except (FileNotFoundError, NotADirectoryError, UnreadableError):
            return b""
        wide = _wide_encoding(data[:4])
        return data.decode(wide, "replace").encode() if wide else data

    def append(self, agent_id: str, lines: list[str]) -> None:
        """Add lines in the file's own encoding and line ending. The caller holds the journal's lock."""
        path = self.path(agent_id)
        if fault := _fault(os.lstat(path)):
            raise HiveError(f"{path} {fault[0]}; {fault[1]}")
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW)
        try:
            size = os.fstat(descriptor).st_size
            data = _in_kind(path, descriptor, size, lines)
            if size + len(data) > LIMIT:
                raise HiveError(f"{path} would pass the limit of {LIMIT // MEGABYTE} MB; move old notes out of it")
            while data:
                data = data[os.write(descriptor, data) :]
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _in_kind(path: str, descriptor: int, size: int, lines: list[str]) -> bytes:
    start = os.pread(descriptor, _SNIFFED, 0)
    encoding = _wide_encoding(start) or "utf-8"
    if encoding == "utf-8" and not all(map(str.isascii, lines)):
        whole = os.pread(descriptor, size, 0)
        if not whole.isascii() and whole.decode("utf-8", "ignore").isascii():
            encoding = _CODE_PAGE
    line_feed = "\n".encode(encoding)
    if size % len(line_feed):
        raise HiveError(f"{path} is not valid {encoding.upper()}; save it as UTF-8")
    ending = "\r\n" if "\r\n".encode(encoding) in start else "\n"
    is_ended = not size or os.pread(descriptor, len(line_feed), size - len(line_feed)) == line_feed
    try:
        return (("" if is_ended else ending) + ending.join(lines) + ending).encode(encoding)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise HiveError(f"{path} is in a Windows code page, which has no {character!r}; save it as UTF-8") from None
