"""Find settings in an `identity.md` that were pasted or mistyped so that they would do nothing.

A name alone proves little, as users have keys of their own and instructions are free text. So a setting is known by its
name together with the shape of its value.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping

from hive_harness.base.errors import ParseError, nearest
from hive_harness.base.frontmatter import Document
from hive_harness.base.text import normal_key, one_line

_LOOKED_AT = 200  # Characters of a line.
_FLAG = r"(?:true|yes|on|false|no|off)"
_VERDICT = r"(?:allow|ask|deny)"
_LIMIT = r"(?:usd|tokens|turns)(?:_per_day)?"
_GUARD_LINE = re.compile(
    "|".join(
        [
            rf"""(?:sandbox|worktree|paused)["']? ?[:=] *["']?{_FLAG}["',]* *(?:#.*)?$""",
            r"""(?:sandbox|budget|permissions?)["']? ?[:=] *\{""",
            r"sandbox(?::\s+|\.)(?:network|hide|write) ?[:=]",
            rf"budget(?::\s+|\.){_LIMIT} ?[:=]",
            rf"permissions?:\s+\S+:(?:\s+.+:)? *{_VERDICT}\b",
            r"merge_check ?[:=]",
        ]
    ),
    re.IGNORECASE | re.MULTILINE,
)
_BARE_KEY = re.compile(r"(?:(?: *+\w+:.*+| *+)\n){0,20}? *+(?:provider|command|cwd) *+:", re.IGNORECASE)
_LINE = re.compile(r"""(?P<mark>[-+=_*~`{‐-―−]{2,}+|[{‐-―−])? *+["']?(?:(?P<key>[\w.-]++)["']? *+[:=])?""")
_BARE_TILDE = re.compile(r"\b(?:hide|write)[\"']? *: *~ *(?:[,}#]|$)", re.IGNORECASE | re.MULTILINE)
_PLAIN = str.maketrans("“”„‘’\t", '"""\'\' ', "\u200b\u200c\u200d\u2060\ufeff")


def _plain(text: str) -> str:
    """As it was before a word processor or a web page had it."""
    return text if text.isascii() and "\t" not in text else unicodedata.normalize("NFKC", text).translate(_PLAIN)


def _lines(text: str) -> list[str]:
    return [line.lstrip("> ")[:_LOOKED_AT].rstrip() for line in _plain(text).split("\n")]


def _sets_guard(lines: list[str], number: int) -> bool:
    return bool(_GUARD_LINE.match("\n".join(lines[number : number + 3]).lstrip("\"'")))


def check_text(text: str, document: Document, keys: Collection[str]) -> None:
    """Raise ParseError for settings that YAML has not read as they were meant."""
    head = text[: len(text) - len(document.body)]
    if tilde := _BARE_TILDE.search(head):
        raise ParseError("YAML reads a bare `~` as nothing", text.count("\n", 0, tilde.start()) + 1, fix='write "~"')
    lines, given = _lines(head), {normal_key(key) for key in document.fields}
    for number, written in enumerate(head.split("\n")):
        # An indent too many makes a line part of the value above it.
        name = re.split(r"\W", lines[number])[0]
        if written[:1].isspace() and name in _GUARDS and name not in given and _sets_guard(lines, number):
            raise ParseError(f"`{name}` is indented, and does nothing", number + 1, fix="remove the indent")
    has_none = document.body == text
    line = 0 if has_none and _BARE_KEY.match(text) else next(_stray_lines(document.body, keys, has_none), None)
    if line is not None and has_none:
        fix = "put them between two `---` lines at the very top, not indented"
        raise ParseError("the settings are not in front matter", line + 1, fix=fix)
    if line is not None:
        fix = "move it between the first two `---` lines, or, if it is an example, into a code block"
        raise ParseError("this setting is below the front matter", document.body_line + line, fix=fix)


def _stray_lines(body: str, keys: Collection[str], lacks_front_matter: bool) -> Iterator[int]:
    """Below real front matter and some prose, only a safety setting outside a code block counts."""
    lines = _lines(body)
    after_prose = after_mark = is_fenced = False
    for number, line in enumerate(lines):
        mark, key = match.groups() if (match := _LINE.match(line)) else (None, None)
        is_fenced ^= line.startswith(("```", "~~~"))
        is_suspect = lacks_front_matter or not after_prose
        if key and is_suspect and key in keys and (mark or after_mark or not (after_prose or key in ("name", "role"))):
            yield number
        if (is_suspect or not is_fenced) and key and _sets_guard(lines, number):
            yield number
        if mark and not line.startswith(("**", "__")):
            after_mark = True
        elif line and not key and not line.startswith("#"):
            after_prose, after_mark = True, False


def _is(pattern: str) -> Callable[[object], bool]:
    return lambda value: isinstance(value, str | int | float) and bool(re.fullmatch(pattern, str(value), re.IGNORECASE))


_is_flag, _is_number, _is_verdict = _is(f"{_FLAG}|[01]"), _is(r"\$?[\d.]+"), _is(_VERDICT)


def _has_key(value: object, pattern: str) -> bool:
    return isinstance(value, Mapping) and any(re.fullmatch(pattern, normal_key(key)) for key in value)


def _is_rule(value: object) -> bool:
    return _is_verdict(value) or (isinstance(value, Mapping) and any(map(_is_rule, value.values())))


def _is_paths(value: object) -> bool:
    return isinstance(value, list) or _is(r"[~$.].*|.*/.*")(value)


_GUARDS: dict[str, Callable[[object], bool]] = {
    "sandbox": lambda value: _is_flag(value) or _has_key(value, "network|hide|write"),
    "worktree": _is_flag,
    "budget": lambda value: _has_key(value, _LIMIT),
    "permission": _is_rule,
    "merge_check": lambda value: isinstance(value, str),
    "paused": _is_flag,
}
"""The keys without which an agent is less safe than was asked, each with a test for a value of its shape."""
_INNER_KEYS = (
    ("sandbox", "network", _is_flag),
    ("sandbox", "hide|write", _is_paths),
    ("budget", _LIMIT, _is_number),
    ("permission", r"\*|bash|read|edit|write|webfetch|mcp|skill|path|external_directory", _is_rule),
)


def check_keys(document: Document, keys: Collection[str]) -> None:
    """Raise ParseError for a safety setting that is misspelt, empty, or at the wrong depth."""
    given = {normal_key(key) for key, value in document.fields.items() if value is not None}
    for key, value in document.fields.items():
        name, line, shown = normal_key(_plain(str(key))), document.line_of(key), one_line(str(key), 60)
        if name == "sandbox" and value is None:
            raise ParseError("`sandbox` has no value", line, fix="write `sandbox: true`, or indent its options")
        if normal_key(key) not in keys:
            for parent, pattern, fits in _INNER_KEYS:
                if re.fullmatch(pattern, name) and fits(value):
                    raise ParseError(f"`{shown}` does nothing here", line, fix=f"indent it below `{parent}:`")
            if meant := _meant_by(name, value, given):
                fix = f"rename it to `{meant}`, or remove it"
                raise ParseError(f"`{shown}` is not a known key, and does nothing", line, fix=fix)
        if inner := next((inner for inner in _nested_guards(value) if inner not in given or name in _GUARDS), None):
            raise ParseError(
                f"`{inner}` is inside `{shown}`, and does nothing", line, fix="give it a line with no indent"
            )
        if name in ("sandbox", "budget") and isinstance(value, Mapping) and len({*map(normal_key, value)}) < len(value):
            raise ParseError(f"a key of `{name}` is given twice", line, fix="keep one")


def _meant_by(name: str, value: object, given: Collection[str]) -> str | None:
    first = re.split(r"[.:= ]", name.strip("\"'"))[0]  # As in `budget.usd: 5`, or `{sandbox:true}`.
    if first in _GUARDS and (first != name.split(" ")[0] or first == name):
        return first
    for guard, fits in _GUARDS.items():
        is_like = nearest(name, [guard], 1, 0.75) or (guard in name and guard not in given and guard != "paused")
        is_shaped = fits(value) or (guard == "budget" and _is_number(value))
        if (is_like and is_shaped) or (guard != "paused" and nearest(name, [guard], 1, 0.9)):
            return guard
    # Without these, another program than was meant would run, or in another folder.
    absent = {"provider", "command", "cwd"}.difference(given)
    return next(iter(nearest(name, absent, 1, 0.8)), None) if isinstance(value, str) else None


def _nested_guards(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            # In lower case only, as `env` may well have a SANDBOX. A tool may be called anything.
            if key in _GUARDS and _GUARDS[key](inner) and not _is_verdict(inner):
                yield key
            yield from _nested_guards(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _nested_guards(inner)
