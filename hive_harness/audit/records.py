"""Read back what a turn's Markdown record says of its folder and its tool calls."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from hive_harness.base.files import MEGABYTE, UnreadableError, read_regular
from hive_harness.store.layout import Layout
from hive_harness.store.tracking import is_inside

_CALL = re.compile(r"[0-9]+\. (allowed|denied)(?:, by subagent (.*?))?:(?: (.*))?")
_FENCE = re.compile("`{3,}")
_CWD = "- cwd: "


class Call(NamedTuple):
    text: str
    allowed: bool
    reason: str
    subagent: str | None


class Record(NamedTuple):
    cwd: str | None = None
    calls: tuple[Call, ...] = ()
    trouble: str | None = None
    """Why it could not be read."""


def read_record(layout: Layout, path: str | None) -> Record:
    if not path or not is_inside(path):
        return Record(trouble="the log names no record")
    try:
        text = read_regular(layout.path(path), 4 * MEGABYTE).decode(errors="replace")
    except UnreadableError as error:
        return Record(trouble=f"{path} {error}")
    except OSError:
        return Record(trouble=f"{path} is missing")
    cwd, calls = None, []
    for line, block in _lines_with_blocks(text):
        if call := _CALL.fullmatch(line):
            calls.append(Call(block, call[1] == "allowed", call[3] or "", call[2]))
        elif line.startswith(_CWD):
            cwd = cwd or line.removeprefix(_CWD)
    return Record(cwd, tuple(calls))


def _lines_with_blocks(text: str) -> Iterator[tuple[str, str]]:
    """The harness's own lines, each with the fenced text after it. What agents wrote is only ever in a fence."""
    lines, last = iter(text.split("\n")), ""
    for line in lines:
        if _FENCE.fullmatch(line):
            yield last, "\n".join(itertools.takewhile(line.__ne__, lines))
            last = ""
        elif line:
            yield last, ""
            last = line.rstrip()
    yield last, ""
