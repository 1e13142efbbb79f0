"""A goal's file, `goals/<id>.md`: the user's keys and text, with the harness's status and report."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hive_harness.agents.definition import parse_document
from hive_harness.agents.resources import as_text, read_resources
from hive_harness.base.errors import FileError, HiveError, hint
from hive_harness.base.files import read_text
from hive_harness.base.frontmatter import Document, as_written
from hive_harness.base.text import normal_key, one_line, title_of, well_formed
from hive_harness.store.budgets import Limit, read_budget
from hive_harness.store.goal_records import CANCELLED, Goal
from hive_harness.store.layout import SETTINGS
from hive_harness.work.task_files import read_ids, read_priority

LONGEST_TEXT = 200_000
_KEPT_BY_THE_HARNESS = "status", "branch", "commit", "reason"
_REPORT_START, _REPORT_END = "<!-- The harness's report. It is rewritten. -->", "<!-- End of the report. -->"
_REPORT = re.compile(
    rf"^{re.escape(_REPORT_START)}[ \t]*$.*?(?:^{re.escape(_REPORT_END)}[ \t]*$|\Z)", re.MULTILINE | re.DOTALL
)
_STRAY_KEY = re.compile(r"\W*(?:cwd|project)[\"']? *[:=]", re.IGNORECASE)


def _text(value: object) -> str:
    if isinstance(value, Mapping | list):
        raise HiveError("must be text", fix="put it in quotes")
    if "\0" in (text := well_formed(as_written(value)).strip()):
        raise HiveError("holds a zero byte")
    return text


def _by_member(value: object) -> dict[str, str]:
    """One value for all members, which `*` stands for, or a map by a member's or a template's name."""
    entries = value if isinstance(value, Mapping) else {"*": value}
    return {_text(key).lower(): text for key, entry in entries.items() if entry is not None and (text := _text(entry))}


def _budget(value: object) -> list[list[Any]]:
    if not isinstance(value, Mapping):
        try:
            value = {"usd": float(_text(value).removeprefix("$"))}
        except ValueError:
            raise HiveError("must be an amount in dollars, such as 5, or limits such as {tokens: 2000000}") from None
    return [list(limit) for limit in read_budget(value)]


_READERS: dict[str, Callable[[object], Any]] = {
    "cwd": _text,
    "project": _text,
    "title": lambda value: one_line(_text(value)),
    "team": _text,
    "check": _text,
    "worktree_setup": _text,
    "runs_on": lambda value: as_text(read_resources(value)),
    "base": _text,
    "provider": lambda value: {key: name.lower() for key, name in _by_member(value).items()},
    "model": _by_member,
    "budget": _budget,
    "priority": read_priority,
    "after": lambda value: list(read_ids(value)),
}
_OTHER_NAMES = {"merge_check": "check", "depends_on": "after", "repo": "cwd", "repository": "cwd"}


class BadKeyError(HiveError):
    def __init__(self, key: object, text: str, fix: str) -> None:
        super().__init__(text, fix=fix)
        self.key = key


def read_keys(written: Mapping[Any, Any]) -> dict[str, Any]:
    """Those of a goal or a project. A key that is like none of ours is the user's own. Raises BadKeyError."""
    keys: dict[str, Any] = {}
    for key, value in written.items():
        name = _OTHER_NAMES.get(normal_key(key), normal_key(key))
        if name in keys:
            raise BadKeyError(key, f"`{name}` is given twice", "keep one")
        if name not in _READERS:
            # An error, not a warning: to run without a mistyped check or budget would be less safe than was asked.
            if typo := hint(re.split(r"[.:= ]", name)[0], _READERS, cutoff=0.75):
                raise BadKeyError(key, f"`{one_line(str(key), 60)}` is not a known key", typo)
        elif value is not None:
            try:
                keys[name] = _READERS[name](value)
            except HiveError as error:
                text = error.text if error.text.startswith("`") else f"`{name}` {error.text}"
                raise BadKeyError(key, text, error.fix) from None
    return {name: value for name, value in keys.items() if value}


def to_write(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `read_keys`."""
    limits = {Limit._make(limit).key.removeprefix("budget."): limit[2] for limit in keys.get("budget", ())}
    return {**keys, "budget": limits} if limits else dict(keys)


def with_project(keys: Mapping[str, Any], projects: object) -> dict[str, Any]:
    """A goal's keys, over those of its table in `hive.toml`. Raises HiveError."""
    defaults: dict[str, Any] = {}
    if name := keys.get("project"):
        tables = projects if isinstance(projects, Mapping) else {}
        if not isinstance(table := next((tables[key] for key in tables if key.lower() == name.lower()), None), Mapping):
            fix = hint(name, tables) or f"add [projects.{one_line(name, 60)}] to {SETTINGS}, with a `cwd`"
            raise HiveError(f"there is no project {name!r:.80}", fix=fix)
        try:
            defaults = {key: value for key, value in read_keys(table).items() if key not in ("title", "after")}
        except HiveError as error:
            raise HiveError(f"in [projects.{name}] of {SETTINGS}, {error.text}", fix=error.fix) from None
        if "provider" in keys and keys["provider"] != defaults.get("provider"):
            defaults.pop("model", None)  # It is one of the project's provider.
    if "cwd" not in (merged := defaults | dict(keys)):
        where = f"[projects.{name}] of {SETTINGS}" if name else "its front matter, between two `---` lines"
        raise HiveError("it names no repository", fix=f"write `cwd` in {where}")
    return merged


class GoalFile(NamedTuple):
    title: str
    keys: dict[str, Any] = {}
    shown: list[str | None] = []  # What it has for the keys that the harness keeps.
    error: str | None = None  # Why it cannot be used. Then nothing else is known of it.

    @property
    def has_status(self) -> bool:
        return any(self.shown[:1])

    @property
    def says_cancelled(self) -> bool:
        return self.has_status and normal_key(self.shown[0]) in (CANCELLED, "canceled")


def shown_of(goal: Goal) -> list[str | None]:
    return [goal.status, goal.branch, goal.commit, goal.reason]


def _words(document: Document) -> str:
    return well_formed(_REPORT.sub("", document.body)).strip()


def text_of(path: str) -> str:
    """The user's words. Raises FileError, or FileNotFoundError."""
    return _words(parse_document(path, read_text(path)))


def parse(path: str) -> GoalFile:
    """Raises FileNotFoundError."""
    try:
        document = parse_document(path, read_text(path))
        try:
            keys = read_keys(document.fields)
        except BadKeyError as error:
            raise FileError(path, error.text, document.line_of(error.key), fix=error.fix) from None
        _check_text(path, document, keys)
    except FileError as error:
        return GoalFile(os.path.basename(path)[:-3], error=well_formed(str(error)))
    found = {normal_key(key): value for key, value in document.fields.items() if value is not None}
    shown = [as_written(found[key]) if key in found else None for key in _KEPT_BY_THE_HARNESS]
    return GoalFile(keys.get("title") or title_of(_words(document)), keys, shown)


def _check_text(path: str, document: Document, keys: Mapping[str, Any]) -> None:
    words = _words(document)
    if not keys.keys() & {"cwd", "project"}:
        for number, line in enumerate(document.body.split("\n", 20)[:20]):
            if _STRAY_KEY.match(line):
                fix = "put them between two `---` lines at the very top, not indented"
                raise FileError(path, "the keys are not in front matter", document.body_line + number, fix=fix)
    if not (words or "title" in keys):
        raise FileError(path, "the goal has no text", document.body_line, fix="write what you want below the keys")
    if len(words) > LONGEST_TEXT:
        cause = f"the text is over the limit of {LONGEST_TEXT:,} characters"
        raise FileError(path, cause, document.body_line, fix="put the rest in a file of the repository")


def _without_marks(text: str) -> str:
    """No text can start or end the report."""
    for mark in (_REPORT_START, _REPORT_END):
        text = text.replace(mark, mark.replace("<!--", "<! --"))
    return text


def new_document(written: Mapping[str, Any], text: str) -> Document:
    document = Document.parse("")
    document.fields.update(written)
    document.body = _without_marks(text).strip() + "\n"
    return document


def showing(document: Document, goal: Goal, report: str | None) -> bytes:
    """The file with the goal's status, and all else kept. A `report` of None stays as it is."""
    for name, value in zip(_KEPT_BY_THE_HARNESS, shown_of(goal), strict=True):
        key = next((key for key in document.fields if normal_key(key) == name), name)
        if value is None:
            document.fields.pop(key, None)
        else:
            document.fields[key] = value
    if report is not None and (report or _REPORT.search(document.body)):
        section = f"\n{_REPORT_START}\n{_without_marks(report).strip()}\n{_REPORT_END}\n" if report else ""
        document.body = _REPORT.sub("", document.body).rstrip("\n") + "\n" + section
    return well_formed(document.render()).encode()
