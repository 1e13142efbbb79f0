"""Text on its way to the screen. It is styled by position and never parsed, so markup in it stays text."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from rich.cells import cell_len

from hive_harness.base.text import printable

AMBER, GREEN, RED, BLUE, VIOLET = "#f2b84b", "#8fd18a", "#ff7b72", "#79b8ff", "#c9a5ff"
INK, FAINT, RULE, PAPER, CURSOR = "#dfe1e6", "#8b919e", "#454b58", "#16181d", "#2f3542"

JOINERS = "\u200d\ufe0f"
"""They change the width of an emoji. Terminals disagree on how, and Rich raises on cutting some runs of them."""
_FLATTENED = str.maketrans("\n\t", "  ", JOINERS)

Span = tuple[str, str]
"""A text and its style."""


class Line(NamedTuple):
    """One line of text. If it is wrapped, the rest hangs below `text`, clear of the `margin`."""

    text: str = ""
    style: str = ""
    margin: tuple[Span, ...] = ()


class Details(NamedTuple):
    """The text of one pane."""

    title: str
    lines: list[Line]
    from_end: bool = False  # It grows at the end, which is what the reader follows.


def paragraph(text: str, style: str = "", *margin: Span) -> list[Line]:
    return [Line(line, style, margin) for line in printable(text).split("\n")]


def fact(name: str, value: str, style: str = "") -> list[Line]:
    first, *rest = printable(value).split("\n")
    label = f"{name:<7} "
    return [Line(first, style, ((label, FAINT),)), *(Line(line, style, ((" " * len(label), ""),)) for line in rest)]


def flat(text: str) -> str:
    """Printable and on one line, with its spaces as they are."""
    return printable(text).translate(_FLATTENED)


def fitted(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    return f"{_start_of(text, width - 1)}…" if width > 0 else ""


def _start_of(text: str, width: int) -> str:
    """As much as fits. A character may take two cells, or none."""
    start = text[:width]
    while (excess := cell_len(start) - width) > 0:
        start = start[: -((excess + 1) // 2)]
    return start


@functools.lru_cache(4096)
def wrapped(line: Line, width: int) -> tuple[tuple[Span, ...], ...]:
    """The rows that a line takes. No character is dropped: the reader may be judging a command."""
    margin = tuple((flat(text), style) for text, style in line.margin)
    indent = sum(cell_len(text) for text, _ in margin)
    if indent > (width // 2 if line.text else width):
        return wrapped(Line("".join(text for text, _ in margin) + line.text, line.style), width)
    pieces = _pieces(flat(line.text.expandtabs(4)), max(width - indent, 2))
    hang = ((" " * indent, ""),)
    return tuple((*(hang if number else margin), (piece, line.style)) for number, piece in enumerate(pieces))


def _pieces(text: str, width: int) -> Iterator[str]:
    start = 0
    while True:
        piece = _start_of(text[start : start + width], width) or text[start : start + 1]
        if start + len(piece) >= len(text):
            yield piece
            return
        if (space := piece.rfind(" ")) > len(piece) // 2:
            piece = piece[: space + 1]
        yield piece
        start += len(piece)
