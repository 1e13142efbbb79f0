"""Cut a diff into pieces that a browser shows quickly, and colour their code."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType
from pygments.util import ClassNotFound

from hive_harness import operations as ops
from hive_harness.base.text import printable

PIECE = 400
"""Lines. A page comes with three pieces' worth, and asks for the others as they scroll into sight."""
_LONGEST_COLOURED = 500
_CLASSES = [
    (Comment, "c"),
    (Keyword, "k"),
    (String, "s"),
    (Number, "n"),
    (Name.Function, "f"),
    (Name.Class, "f"),
    (Name.Tag, "k"),
]


class Row(NamedTuple):
    line: "ops.goals.DiffLine"
    html: Markup


@functools.lru_cache(256)
def _lexer_for(name: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(name, stripnl=False)
    except ClassNotFound:
        return None


@functools.cache
def _class_of(token: _TokenType) -> str:
    return next((name for kind, name in _CLASSES if token[: len(kind)] == kind), "")


def _coloured(texts: list[str], lexer: Lexer | None) -> list[Markup]:
    """Lexers are slow on minified code, and some change the text. A review must show it as it is."""
    if lexer and all(len(text) <= _LONGEST_COLOURED for text in texts):
        tokens = list(lexer.get_tokens(source := "\n".join(texts) + "\n"))
        if "".join(text for _, text in tokens) == source:
            html = "".join(_spans(_class_of(token), text) for token, text in tokens)
            return list(map(Markup, html.split("\n")[:-1]))
    return list(map(escape, texts))


def _spans(name: str, text: str) -> str:
    parts = map(escape, text.split("\n"))
    return "\n".join(f'<i class="{name}">{part}</i>' if name and part else str(part) for part in parts)


def rows(path: str, lines: Sequence["ops.goals.DiffLine"]) -> Iterator[Row]:
    """Each hunk is lexed by itself, as the one before may end inside a string."""
    for is_note, group in itertools.groupby(lines, lambda line: line["kind"] == "note"):
        part = list(group)
        texts = [printable(line["text"].removesuffix("\r")) for line in part]
        yield from map(Row, part, _coloured(texts, None if is_note else _lexer_for(path.rpartition("/")[2])))


def at_first(files: Sequence["ops.goals.FileDiff"]) -> list[int]:
    """For each file, how many of its lines come with the page."""
    before = itertools.accumulate((min(len(file["lines"]), PIECE) for file in files), initial=0)
    return [PIECE if count < 3 * PIECE else 0 for count, _ in zip(before, files, strict=False)]
