"""A tool call that waits for approval, set out whole: every field of its input, with changes to files as diffs."""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hive_harness.base.errors import HiveError
from hive_harness.base.files import read_text
from hive_harness.base.text import one_line
from hive_harness.operations.dashboard import attempt
from hive_harness.tui.lines import AMBER, BLUE, FAINT, GREEN, JOINERS, RED, Line, fact

if TYPE_CHECKING:
    from hive_harness.agents.approvals import Approval

_BEFORE_AND_AFTER = [("old_string", "new_string"), ("oldString", "newString"), ("oldText", "newText")]
_PATCHES = ("patch", "diff")
_SIGNS = {"+": GREEN, "-": RED, "@": BLUE, "*": BLUE}


def call_lines(approval: Approval) -> list[Line]:
    if error := approval.get("error"):
        return [*fact("call", approval["subject"]), *fact("broken", str(error), RED)]
    fields = dict(given) if isinstance(given := approval.get("input"), dict) else {"input": given}
    lines = list(_fields(fields, is_write=approval.get("tool") == "write"))
    if approval.get("truncated"):
        lines.insert(0, Line("Part of this call was too long to keep, and cannot be shown.", f"bold {RED}"))
    lines.append(Line())
    for name, key in [("in", "cwd"), ("by", "subagent"), ("why", "why")]:
        lines += fact(name, str(value)) if (value := approval.get(key)) else []
    return lines + fact("always", _grants(approval.get("always_grants")))


def _grants(grants: object) -> str:
    if not isinstance(grants, list) or not grants:
        return "would allow just this call: no grant can cover it"
    named = (": ".join(map(str, grant[:2])) if isinstance(grant, list) else str(grant) for grant in grants)
    return f"would allow {', '.join(f'`{_visible(name)}`' for name in named)} until `hive down` or a restart"


def _fields(fields: dict[str, Any], *, is_write: bool = False) -> Iterator[Line]:
    """What is shown in a form of its own is taken out of `fields`; all that is left is shown as it is."""

    def taken(key: str) -> str | None:
        return fields.pop(key) if isinstance(fields.get(key), str) else None

    if (command := taken("command")) is not None:
        for number, text in enumerate(command.split("\n")):
            yield Line(_visible(text), "bold", (("> " if number else "$ ", AMBER),))
    if (path := taken("path")) is not None:
        yield from fact("path", _visible(path), "bold")
        fields = {key: value for key, value in fields.items() if value != path or "path" not in key.lower()}
    for before, after in _BEFORE_AND_AFTER:
        if isinstance(fields.get(before), str) and isinstance(fields.get(after), str):
            yield from _diff(fields.pop(before), fields.pop(after), whole=True)
    for patch in filter(None, map(taken, _PATCHES)):
        yield from map(_diff_line, patch.split("\n"))
    if is_write and path and (content := taken("content")) is not None:
        yield from _new_content(path, content)
    for key, value in fields.items():
        yield from _other(key, value)


def _other(key: str, value: object) -> Iterator[Line]:
    if key == "edits" and value and isinstance(value, list) and all(isinstance(edit, dict) for edit in value):
        for number, edit in enumerate(value, 1):
            yield Line(f"edit {number} of {len(value)}", BLUE)
            yield from _fields(dict(edit))
    else:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
        yield from fact(_visible(key), "\n".join(map(_visible, text.split("\n"))))


def _new_content(path: str, content: str) -> Iterator[Line]:
    present = attempt(lambda: read_text(path)) if os.path.isabs(path) else HiveError("its path is relative")
    if not isinstance(present, HiveError):
        yield Line("replaces the file, which changes so:" if present != content else "leaves the file as it is", FAINT)
        yield from _diff(present, content, whole=False)
        return
    is_new = os.path.isabs(path) and not os.path.lexists(path)
    yield Line("a new file:" if is_new else f"the whole file (not compared: {one_line(str(present))}):", FAINT)
    yield from (_diff_line(f"+{text}") for text in content.removesuffix("\n").split("\n"))


def _diff(before: str, after: str, *, whole: bool) -> Iterator[Line]:
    old, new = before.split("\n"), after.split("\n")
    changes = list(difflib.unified_diff(old, new, lineterm="", n=len(old) + len(new) if whole else 3))
    # The line numbers of a fragment are not the file's.
    yield from map(_diff_line, (changes[3:] or [f" {text}" for text in old]) if whole else changes[2:])


def _diff_line(text: str) -> Line:
    style = _SIGNS.get(text[:1], "")
    if text[:1] in ("+", "-", " "):
        return Line(_visible(text[1:]), style, ((f"{text[0]} ", style),))
    return Line(_visible(text), style)


def _visible(text: str) -> str:
    """Stricter than `printable`: in a command, even a character of no width may change what runs."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(x if (x.isprintable() and x not in JOINERS) or x == "\t" else ascii(x)[1:-1] for x in text)
