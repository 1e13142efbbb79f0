"""Mail written as Markdown: the front matter has a message's keys, and the rest is its body."""

import json
import re
from collections.abc import Mapping
from typing import Any

from hive_harness.base.errors import ParseError
from hive_harness.base.frontmatter import CLOSING, OPENING, Document, as_written
from hive_harness.base.text import normal_key, well_formed

_TEXT_KEYS = ("to", "subject", "body", "in_reply_to", "reply_to", "conversation")
_QUOTED_OR_BLOCK = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\n]|'')*+'|[|>][-+0-9]{0,2})(?:[ \t]++#.*+)?[ \t]*+$"""
# One line that is not quoted as a whole, and opens no block or bracket.
_BARE_SUBJECT = re.compile(
    rf"(?im)^(subject[ \t]*+:[ \t]++)(?!{_QUOTED_OR_BLOCK}|\[[^\]\n]*+$|\{{[^}}\n]*+$)(\S.*+)$(?!\n[ \t]++\S)"
)
_TAB_AFTER_KEY = re.compile(r"(?m)^([\w-]++:) *+\t[ \t]*+")  # Valid YAML, but the parser refuses it.
_LEADING_BLANK_LINES = re.compile(r"\A(?:[ \t]*+\n)+")


def parse_markdown(text: str) -> dict[str, Any]:
    """The values that the same message would have as JSON. Raises ParseError."""
    if "\0" in text:  # What a crash leaves of a file whose size was saved before its text.
        raise ParseError("the text holds a zero byte", text.count("\n", 0, text.index("\0")) + 1, fix="save it again")
    if not (opening := OPENING.match(text)):
        raise ParseError("there is no front matter", fix="start with the three lines `---`, `to: NAME` and `---`")
    if closing := CLOSING.search(text, opening.end()):
        text = _BARE_SUBJECT.sub(_quoted, _TAB_AFTER_KEY.sub(r"\1 ", text[: closing.start()])) + text[closing.start() :]
    document = Document.parse(text)
    values = {_text(key): _plain(value, normal_key(key) in _TEXT_KEYS) for key, value in document.fields.items()}
    if body := _LEADING_BLANK_LINES.sub("", document.body).rstrip():
        if key := next((key for key in values if normal_key(key) == "body" and values[key] is not None), None):
            raise ParseError("there is a `body` key, and text below too", document.line_of(key), fix="keep one")
        values["body"] = body
    return values


def _quoted(subject: re.Match[str]) -> str:
    """YAML would refuse `Re: tests`, and would cut `Fix #12` short with no word."""
    return subject[1] + json.dumps(subject[2].rstrip(), ensure_ascii=False)


def _text(value: object) -> str:
    return well_formed(as_written(value))


def _plain(value: object, is_text: bool) -> Any:
    """As a JSON value. Where text is meant, `007` and `1.10` stay as they were written; a date always does."""
    if isinstance(value, Mapping):
        return {_text(key): _plain(entry, is_text) for key, entry in value.items()}
    if isinstance(value, list):
        return [_plain(entry, is_text) for entry in value]
    if value is None:
        return None
    if is_text or not isinstance(value, int | float):
        return _text(value)
    # The parser gives subclasses of its own, which JSON does not take.
    return value if isinstance(value, bool) else int(value) if isinstance(value, int) else float(value)
