"""`board.md`, the team's shared page."""

import time

from hive_harness.base.errors import HiveError
from hive_harness.base.files import MEGABYTE, append_lines, read_text, size_of
from hive_harness.base.text import one_line, printable, well_formed
from hive_harness.store.events import NoteAdded
from hive_harness.store.journal import Journal
from hive_harness.store.layout import BOARD


def signed_note(author: str, text: str) -> str:
    """A dated list item, as the board and a task's notes hold them; "" for no text."""
    first, *rest = printable(well_formed(text)).strip().split("\n")
    lines = [f"- {time.strftime('%Y-%m-%d %H:%M')} {author}: {first}", *(f"  {line}".rstrip() for line in rest)]
    return "\n".join(lines) if first else ""


class Board:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._path = journal, journal.layout.path(BOARD)

    def read(self) -> str:
        try:
            return read_text(self._path, 16 * MEGABYTE)
        except FileNotFoundError:
            return ""

    def add(self, text: str, author: str) -> None:
        """Appends, so that neither another addition nor what the page holds can be lost."""
        if not signed_note(author, text):
            raise HiveError("there is nothing to add", fix="give the text")
        with self._journal.action():
            text = self._journal.secrets.hide(text, f"a note by {author}", BOARD)
            append_lines(self._path, signed_note(author, text).split("\n"), MEGABYTE)
            subject, size = one_line(text, 80), size_of(self._path)
            self._journal.append(NoteAdded(kind="board_added", actor=author, subject=subject, files=[BOARD], size=size))
