"""JSON as people and models write it: comments, trailing commas and raw newlines in strings are ordinary."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from hive_harness.base.errors import FileError, ParseError, located_in
from hive_harness.base.files import DEEPEST, MEGABYTE, read_text

Json = dict[str, Any]
"""A JSON object."""

TOO_DEEP = f"the JSON is nested too deeply, over the limit of {DEEPEST} levels"

_CONTAINERS = (dict, list)
# An unclosed string or comment runs to the end, so that the scan stays linear.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*+|/\*.*?\*/)|/\*.*", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[}}\]])", re.DOTALL)


def _blank(match: re.Match[str]) -> str:
    """Spaces in place of the group, so that an error keeps its line and column."""
    return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise KeyError(key)
    return found


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats)


def strip(text: str) -> str:
    """The same text, of the same length, with comments and trailing commas blanked."""
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def _levels(value: object) -> Iterator[list[Any]]:
    """The objects and arrays at each depth, outermost first."""
    level = [value] if isinstance(value, _CONTAINERS) else []
    while level:
        yield level
        entries = (item.values() if isinstance(item, dict) else item for item in level)
        level = [entry for found in entries for entry in found if isinstance(entry, _CONTAINERS)]


def is_too_deep(value: object) -> bool:
    return any(depth > DEEPEST for depth, _ in enumerate(_levels(value), 1))


def indentation(value: object) -> int:
    """The spaces that its entries get when it is indented. Count them first: they can make one megabyte into sixty."""
    return sum(2 * depth * sum(map(len, level)) for depth, level in enumerate(_levels(value), 1))


def loads(text: str) -> Any:
    """Parse what has one reading. Raises ParseError for the rest, such as one key with two values."""
    value = _decode(text)
    if text.count("[") + text.count("{") > DEEPEST and is_too_deep(value):
        raise ParseError(TOO_DEEP)
    return value


def read_file(path: str, limit: int = MEGABYTE) -> Any:
    """A file that a person may have edited, and the harness may write back. Raises FileError, or FileNotFoundError."""
    text = read_text(path, limit)
    try:
        with located_in(path):
            value = loads(text)
        orjson.dumps(value)
    except TypeError as error:
        raise FileError(path, f"a value cannot be kept: {error}") from None
    return value


def as_text(value: object) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _decode(text: str) -> Any:
    try:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError:
            return _DECODER.decode(strip(text))
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise ParseError(f"not valid JSON: {cause} at column {error.colno}", error.lineno) from None
    except KeyError as error:
        key = json.dumps(error.args[0], ensure_ascii=False)
        line = text.count("\n", 0, max(text.rfind(key), 0)) + 1
        raise ParseError(f"the key {key[:80]} has two values", line, fix="keep one") from None
    except RecursionError:
        raise ParseError(TOO_DEEP) from None
    except ValueError:
        raise ParseError("a number in the JSON has too many digits") from None
