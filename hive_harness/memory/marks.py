"""What the harness knows of a note, as a comment in `memory.md`: `<!-- hive: {"project": "/src/shop"} -->`."""

import hashlib
import json
import os
import re
from typing import NamedTuple

from hive_harness.base.text import well_formed

_OPENING = "<!-- hive:"
_MARK = re.compile(rf" ?{_OPENING} (\{{[^>\n]*\}}) -->")
_TARGET = re.compile(r"([a-z0-9_-]+):([0-9]{1,9}) ([0-9a-f]{8})(?:#([1-9][0-9]{0,8}))?")


class Target(NamedTuple):
    """A retired note, in the file that has the mark. It is known by its text, as an edit may change its line."""

    agent: str
    line: int  # With `agent`, where it stood. Both are only for people.
    key: str
    copy: int = 1  # Which one, of the notes in that file with the same key.

    def __str__(self) -> str:
        return f"{self.agent}:{self.line} {self.key}" + (f"#{self.copy}" if self.copy > 1 else "")


class Marks(NamedTuple):
    project: str | None = None
    files: tuple[str, ...] = ()  # Those that the note names, and that existed when it was made.
    replaces: Target | None = None
    forgets: Target | None = None  # An item with this is no note itself.

    def comment(self) -> str:
        """For the end of a note's first line. It is ASCII, so that it fits a file in any code page."""
        values = {key: str(one) if isinstance(one, Target) else one for key, one in self._asdict().items() if one}
        text = json.dumps(values).replace(">", r"\u003e")
        return f" {_OPENING} {text} -->" if values else ""


def key_of(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=4).hexdigest()


def defused(text: str) -> str:
    """A note's own words must not pass for a mark."""
    return text.replace(_OPENING, "<! -- hive:")


def _target(value: object) -> Target | None:
    if value is None:
        return None
    if not (found := _TARGET.fullmatch(str(value))):
        raise ValueError(value)
    return Target(found[1], int(found[2]), found[3], int(found[4] or 1))


def split_marks(text: str) -> tuple[str, Marks]:
    """The text without its mark, and what that says. A mark that was spoiled by hand stays in the text, to be seen."""
    if _OPENING not in text or not (found := _MARK.search(text)):
        return text, Marks()
    try:
        values = json.loads(found[1])
        project = (
            well_formed(os.path.normpath(os.path.expanduser(values["project"]))) if values.get("project") else None
        )
        files = tuple(map(well_formed, values.get("files", ())))
        marks = Marks(project, files, _target(values.get("replaces")), _target(values.get("forgets")))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return text, Marks()
    return text[: found.start()] + text[found.end() :], marks
