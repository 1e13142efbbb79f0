"""Cut Markdown into notes: list items, paragraphs and code blocks, each with the headings above it."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from hive_harness.base.dates import date_in, leading_date
from hive_harness.base.files import decode_line
from hive_harness.memory.marks import Target, key_of, split_marks

LONGEST = 800
"""Characters in a note. About as much as a small embedding model reads, and as a reader wants in a hit."""

_LONGEST_HEADING = 200
_HEADING = re.compile(r"(#{1,6})[ \t]+(\S.*)")
_ITEM = re.compile(r"[ \t]*(?:[-*+•]|[0-9]{1,9}[.)])[ \t]+")
_ADDED_ITEM = re.compile(r"- [0-9]{4}-[0-9]{2}-[0-9]{2}: ")
_FENCE = re.compile(r"[ \t]*(`{3,}(?=[^`]*$)|~{3,})")
_RULE = re.compile(r"[-*_= \t]{3,}")
_TITLE = re.compile(r"memory(?: [—–-] .*)?", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]")


class Note(NamedTuple):
    line: int
    section: int  # The line of the heading above; 0 if there is none.
    heading: str
    date: str | None
    text: str
    key: str | None = None  # Of the whole note, by which it is retired. Only its first piece has one.
    is_indented: bool = False
    project: str | None = None
    files: str = ""  # A line for each in its mark.
    author: str | None = None  # For a file that several write in.


class Checkpoint(NamedTuple):
    """The start of a block, with all that is needed to parse on from there."""

    offset: int = 0
    line: int = 1
    position: int = 0  # How many notes come before.
    section: int = 0
    headings: tuple[str, ...] = ()  # The open heading of each level.
    item_date: str | None = None
    """The date that the last unindented block starts with. What is indented below that block shares it."""
    item_project: str | None = None
    item_files: str = ""


class Parsed(NamedTuple):
    notes: list[Note]
    retirements: list[tuple[int, Target]]  # Each with the line that says so.
    resume: Checkpoint


class _Block(NamedTuple):
    start: Checkpoint
    is_indented: bool
    lines: list[str]


class NoteParser:
    """Reads from `start` to the end. After lines are appended, parsing from `resume` gives all that changed."""

    def __init__(self, data: bytes, start: Checkpoint) -> None:
        self.notes: list[Note] = []
        self.retirements: list[tuple[int, Target]] = []
        self._project, self._files = start.item_project, start.item_files
        self.resume = self._start = start
        self._section, self._headings = start.section, tuple(start.headings)
        self._item_date, self._is_indented = start.item_date, False
        self._block: _Block | None = None
        self._fence = ""
        self._offset, self._line = start.offset, start.line
        stream = io.BytesIO(data)
        stream.seek(start.offset)
        for raw in stream:
            self._take(decode_line(raw).rstrip())
            # Half a line may yet turn out to belong to the block before it.
            if self._block and raw.endswith(b"\n"):
                self.resume = self._block.start
            self._offset, self._line = self._offset + len(raw), self._line + 1
        self._close()

    def _take(self, text: str) -> None:
        self._is_indented = text[:1].isspace()
        # A fence that was never closed must not swallow all that `hive memory add` appends from then on.
        if self._block and self._fence and not _ADDED_ITEM.match(text):
            self._block.lines.append(text)
            if text.strip().startswith(self._fence) and not text.strip().strip(self._fence[0]):
                self._fence = ""
        elif not text or _RULE.fullmatch(text):
            self._close()
        elif heading := _HEADING.match(text):
            self._close()
            self._enter(len(heading[1]), heading[2])
        elif item := _ITEM.match(text):
            self._close()
            self._append(text[item.end() :])
        else:
            self._append(text.strip())

    def _append(self, text: str) -> None:
        if not self._block:
            position = self._start.position + len(self.notes)
            item = self._item_date, self._project, self._files
            start = Checkpoint(self._offset, self._line, position, self._section, self._headings, *item)
            self._block = _Block(start, self._is_indented, [])
        self._block.lines.append(text)
        self._fence = fence[1] if (fence := _FENCE.match(text)) else ""

    def _enter(self, level: int, title: str) -> None:
        if len(title) > _LONGEST_HEADING:
            # A paragraph that starts with a hash sign, or a file that has lost its line ends.
            self._append(title)
            return
        # The file's own title says nothing of a note, and would make each one match the word "memory".
        title = "" if level == 1 and _TITLE.fullmatch(title) else re.sub(r"\s+#+$", "", title)
        self._item_date, self._project, self._files = None, None, ""
        self._section, self._headings = self._line, (*(*self._headings, *[""] * level)[: level - 1], title)

    def _close(self) -> None:
        block, self._block, self._fence = self._block, None, ""
        if not block:
            return
        whole, titles = "\n".join(block.lines), list(filter(None, self._headings))
        text, marks = split_marks(whole)
        if not block.is_indented:
            self._item_date, self._project, self._files = leading_date(text), marks.project, "\n".join(marks.files)
        self.retirements += [(block.start.line, one) for one in (marks.replaces, marks.forgets) if one]
        if marks.forgets:
            return
        date = leading_date(text) or self._item_date or next(filter(None, map(date_in, reversed(titles))), None)
        heading, facts = " > ".join(titles), (block.is_indented, marks.project or self._project, self._files)
        pieces = [(line, piece) for line, piece in _pieces(text, block.start.line) if _WORD.search(piece)]
        self.notes += [
            Note(line, self._section, heading, date, piece, None if number else key_of(whole), *facts)
            for number, (line, piece) in enumerate(pieces)
        ]


def _pieces(text: str, line: int) -> Iterator[tuple[int, str]]:
    start = 0
    while start < len(text):
        end = _cut(text, start)
        piece = text[start:end]
        yield line + piece.count("\n", 0, len(piece) - len(piece.lstrip())), piece.strip()
        start, line = end, line + piece.count("\n")


def _cut(text: str, start: int) -> int:
    """Where a piece ends: after a line if it can, else a sentence, else a word."""
    if len(text) - start <= LONGEST:
        return len(text)
    for mark in ("\n", ". ", "。", " ", ","):
        if (found := text.rfind(mark, start + LONGEST // 3, start + LONGEST)) >= 0:
            return found + len(mark)
    return start + LONGEST
