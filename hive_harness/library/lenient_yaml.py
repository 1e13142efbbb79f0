"""Front matter as it is found in public files, where one in ten is not valid YAML."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hive_harness.base.errors import FileError, ParseError
from hive_harness.base.files import LONGEST_SETTINGS, read_text
from hive_harness.base.frontmatter import CLOSING, OPENING, as_written, load_yaml
from hive_harness.base.text import normal_key, well_formed
from hive_harness.library.elements import SIZE_LIMIT

_KEY = re.compile(r"^([A-Za-z_][\w-]*)[ \t]*:(?!//)", re.MULTILINE)
# YAML reads such lines as the same texts, and takes fifty times as long.
_PLAIN_LINE = re.compile(r"([A-Za-z][\w-]*): +(?!(?i:true|false|null)\s*\Z)([A-Za-z][^#]*)")
_TEXTS = ("env", "model")
# Adding a team reads each of its files many times. `plain` copies what this gives.
_cached_yaml = functools.lru_cache(maxsize=64)(load_yaml)


class Definition(NamedTuple):
    fields: dict[str, Any]
    """Keys are in lower case, with `_` for `-`. Values are what JSON can hold."""
    body: str


def read_definition(path: str) -> Definition | None:
    """None for a file with no front matter. Raises FileError or OSError."""
    text = read_text(path, SIZE_LIMIT)
    if not (opening := OPENING.match(text)):
        return None
    if not (closing := CLOSING.search(text, opening.end())):
        if not _KEY.match(text, opening.end()):
            return None
        raise FileError(path, "the front matter has no closing `---` line")
    if closing.start() > LONGEST_SETTINGS:
        raise FileError(path, f"the front matter has over {LONGEST_SETTINGS:,} characters")
    fields = normal_keys(_fields(text[opening.end() : closing.start()]))
    return Definition(fields, text[closing.end() :]) if fields else None


def normal_keys(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {normal_key(key): value for key, value in fields.items()}


def plain(value: Any, *, is_text: bool = False) -> Any:
    """Without YAML's own types. A number stays as written where it is a text, as in `env: {PYTHON: 3.10}`."""
    if isinstance(value, Mapping):
        return {
            well_formed(str(key)): plain(entry, is_text=is_text or normal_key(key) in _TEXTS)
            for key, entry in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if value is None or isinstance(value, bool):
        return value
    if not isinstance(value, int | float):
        return well_formed(str(value))
    if is_text or not abs(value) < 2**63:  # JSON, as orjson writes it, has no more bits and no `.nan`.
        return as_written(value)
    return int(value) if isinstance(value, int) else float(value)


def names_in(value: object) -> list[str]:
    """A list, or a text with commas. Those inside round brackets do not count."""
    if isinstance(value, list):
        return [name for entry in value for name in names_in(entry)]
    names = re.findall(r"(?:\([^()]*\)|[^,\n])+", "" if value is None else str(value))
    return list(filter(None, (name.strip(" \t[]\"'").removeprefix("- ") for name in names)))


def _fields(source: str) -> dict[str, Any]:
    lines = [_PLAIN_LINE.fullmatch(line) for line in source.splitlines()]
    if all(lines):
        return dict(reversed([(line[1], line[2].strip()) for line in lines if line]))
    if (fields := _as_yaml(source)) is not None:
        return fields
    # The first of two equal keys counts: later ones tend to be examples inside a description.
    return dict(reversed(list(_key_by_key(source))))


def _key_by_key(source: str) -> Iterator[tuple[str, Any]]:
    """One bad value must not cost the lists and maps beside it their meaning."""
    starts = list(_KEY.finditer(source))
    for key, following in zip(starts, [*starts[1:], None], strict=False):
        rest = source[key.end() : following.start() if following else None]
        fields = _as_yaml(f"{key[1]}: {rest.expandtabs(2)}") or {}
        text = rest.strip()
        unquoted = text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
        yield key[1], fields.get(key[1], unquoted)


def _as_yaml(source: str) -> dict[str, Any] | None:
    try:
        value = plain(_cached_yaml(source))
    except ParseError:
        return None
    return value if isinstance(value, dict) else None
