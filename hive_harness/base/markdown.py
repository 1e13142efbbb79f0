"""Put text from users and agents into a Markdown page, where it must not become a link, an image, HTML or a row."""

import os
import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from hive_harness.base.text import one_line

# Only what could act as markup, so that the page reads well as plain text too. The last two break bare addresses.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def inline(text: str, width: int = 200) -> str:
    """For a table's cell, or the middle of a line."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text, width))


def code(text: str, width: int = 200) -> str:
    """For a command, which can then be copied from the page's source too. Not for a table, where `|` ends it."""
    line = one_line(text, width)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`" if line else ""


def link(text: str, path: str) -> str:
    """To a file, by its relative path."""
    return f"[{inline(text)}]({quote(os.fsencode(path))})"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
