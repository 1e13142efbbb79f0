"""The `memory.md` files: read them however they were saved, and append in the same encoding."""

import contextlib
import os
import re
import stat
from typing import TYPE_CHECKING

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError
from hive_harness.base.files import (
    MEGABYTE,
    UnreadableError,
    append_lines,
    bundled,
    encoding_of,
    list_names,
    read_regular,
    settled_stamp,
)
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import BOARD, GOALS, TASKS, Layout, memory_of

if TYPE_CHECKING:
    from hive_harness.memory.notes import Checkpoint, Parsed

_LONGEST_TITLE = 1000
LIMIT = 16 * MEGABYTE
"""The same as the limit on what is committed."""


def _fault(status: os.stat_result) -> tuple[str, str] | None:
    # A link would let an agent have any file of the user's indexed, or appended to.
    if not stat.S_ISREG(status.st_mode):
        return "is a link, or not a regular file", "put a plain file in its place"
    if status.st_size > LIMIT:
        return f"has {status.st_size:,} bytes, over the limit of {LIMIT // MEGABYTE} MB", "move old notes out of it"
    return None


def holds_notes(path: str) -> bool:
    """Whether a `memory.md` has more than the heading that it is made with."""
    try:
        if _LONGEST_TITLE < os.lstat(path).st_size <= LIMIT:
            return True
        return not re.fullmatch(rb"(# .*\n)?", read_regular(path, LIMIT))
    except (OSError, UnreadableError):
        return False


def board_preface() -> str:
    """What a new board says, which is nobody's entry."""
    return bundled("templates", "hive", BOARD).read_text("utf-8")


def holds_results(layout: Layout) -> bool:
    """Whether there is a task, a goal or an entry on the board."""
    if any(name.endswith(".md") for folder in (TASKS, GOALS) for name in list_names(layout.path(folder))):
        return True
    try:
        return read_regular(layout.path(BOARD), LIMIT).decode(errors="replace") not in board_preface()
    except (OSError, UnreadableError):
        return False


class NoteFiles:
    def __init__(self, layout: Layout, roster: Roster) -> None:
        self._layout, self._roster = layout, roster

    def path(self, agent_id: str) -> str:
        return self._layout.path(memory_of(agent_id))

    def _statuses(self, *, retired: bool = False) -> dict[str, os.stat_result]:
        found = {}
        for agent_id in self._roster.folders(retired=retired):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                found[agent_id] = os.lstat(self.path(agent_id))
        return found

    def stamps(self) -> dict[str, str | None]:
        """The `settled_stamp` of each agent that has the file."""
        return {agent_id: settled_stamp(status) for agent_id, status in self._statuses(retired=True).items()}

    def alerts(self) -> list[Alert]:
        found = []
        for agent_id, status in self._statuses().items():
            path = self.path(agent_id)
            if fault := _fault(status) or (None if os.access(path, os.R_OK) else ("is unreadable", "allow reading it")):
                found.append(Alert("memory", f"{path} is not indexed: it {fault[0]}", fault[1], file=path, line=1))
        return found

    def read(self, agent_id: str) -> bytes:
        """The file as lines for `decode_line`. Empty if it is gone, or is one that `alerts` reports."""
        try:
            data = read_regular(self.path(agent_id), LIMIT)
        except (FileNotFoundError, NotADirectoryError, UnreadableError):
            return b""
        encoding = encoding_of(data)
        return data if encoding.startswith("utf-8") else data.decode(encoding, "replace").encode()

    def parse(self, data: bytes, start: "Checkpoint") -> "Parsed":
        from hive_harness.memory.notes import NoteParser, Parsed

        parser = NoteParser(data, start)
        return Parsed(parser.notes, parser.retirements, parser.resume)

    def hold_any(self) -> bool:
        return any(map(self.holds_notes, self._roster.folders(retired=True)))

    def holds_notes(self, agent_id: str) -> bool:
        return holds_notes(self.path(agent_id))

    def append(self, agent_id: str, lines: list[str]) -> None:
        """Add lines in the file's own encoding and line ending. The caller holds the journal's lock."""
        path = self.path(agent_id)
        if fault := _fault(os.lstat(path)):
            raise HiveError(f"{path} {fault[0]}", fix=fault[1])
        append_lines(path, lines, LIMIT)
