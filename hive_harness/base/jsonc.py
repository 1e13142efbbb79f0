"""JSON as people and models write it: comments, trailing commas and raw newlines in strings are ordinary."""

import json
import re
from typing import Any

from hive_harness.base.errors import ParseError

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
            raise _RepeatedKeyError(key)
    return found


class _RepeatedKeyError(Exception):
    pass


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats)


def strip(text: str) -> str:
    """The same text, of the same length, with comments and trailing commas blanked."""
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def loads(text: str) -> Any:
    """Parse what has one reading. Raises ParseError for the rest, such as one key with two values."""
    try:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError:
            return _DECODER.decode(strip(text))
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise ParseError(f"not valid JSON: {cause} at column {error.colno}", error.lineno) from None
    except _RepeatedKeyError as error:
        key = json.dumps(error.args[0], ensure_ascii=False)
        line = text.count("\n", 0, max(text.rfind(key), 0)) + 1
        raise ParseError(f"the key {key[:80]} has two values; keep one", line) from None
    except RecursionError:
        raise ParseError("the JSON is nested too deeply") from None
    except ValueError:
        raise ParseError("a number in the JSON has too many digits") from None
