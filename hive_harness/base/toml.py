"""Read TOML within limits, validate settings, and find the line of a key, which tomllib does not keep."""

import re
import tomllib
from collections.abc import Callable
from typing import Annotated, Any

from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.files import DEEPEST, LONGEST_SETTINGS

# tomllib needs memory by the square of a key's parts, and Python refuses to print a number that is too long.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_EXCESSES = {
    rf"(?<![\w\\-])(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{DEEPEST}}}": f"a key is over the limit of {DEEPEST} levels",
    r"[=,\[]\s*+[+-]?[0-9]\w{1000}": "a number is over the limit of 1,000 digits",
}


class SettingError(HiveError, ValueError):
    """A value that a setting does not take. The caller knows the file and the line."""


def validated(value: object, kind: Any, error: SettingError, **limits: Any) -> Any:
    """`value` as `kind`, within the limits of `msgspec.Meta`. Raises `error`, as msgspec's are for programmers."""
    import msgspec

    try:
        # YAML gives its own subclass for a float, which msgspec would refuse.
        return msgspec.convert(
            float(value) if isinstance(value, float) else value, Annotated[kind, msgspec.Meta(**limits)]
        )
    except msgspec.ValidationError:
        raise error from None


def unchecked(value: object, *_: object, **__: object) -> Any:
    """In place of `validated`, for a value that has passed it before."""
    return value


Validator = Callable[..., Any]


def line_of(key: str, text: str, table: str = "") -> int:
    header = re.search(rf"^[ \t]*\[[ \t]*{table}\b", text, re.MULTILINE | re.IGNORECASE) if table else None
    line = re.compile(rf"^[ \t\[]*(?:\w+\.)?[\"']?{re.escape(key)}\b", re.MULTILINE)
    found = line.search(text, header.start() if header else 0)
    return text.count("\n", 0, found.start()) + 1 if found else 1


def load_toml(path: str, text: str) -> dict[str, Any]:
    """Raises FileError."""
    if len(text) > LONGEST_SETTINGS:
        raise FileError(path, f"the file is over the limit of {LONGEST_SETTINGS:,} characters")
    for pattern, cause in _EXCESSES.items():
        if found := re.search(pattern, text):
            raise FileError(path, cause, text.count("\n", 0, found.end()) + 1)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise FileError(path, "the TOML is nested too deeply") from None
    except ValueError as error:
        place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
        cause = str(error)[: place.start() if place else None]
        raise FileError(path, f"not valid TOML: {cause}", line) from None
