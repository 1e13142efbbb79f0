"""What the team has written outside its notes: the results of tasks and goals, and the board."""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError
from hive_harness.base.files import list_names, read_text, settled_stamp
from hive_harness.base.frontmatter import Document, as_written
from hive_harness.base.text import normal_key, one_line, well_formed
from hive_harness.memory.files import LIMIT, board_preface
from hive_harness.memory.notes import Checkpoint, Note, NoteParser, Parsed
from hive_harness.memory.projects import place_at, place_of
from hive_harness.store.goal_records import ACCEPTED, FAILED, READY
from hive_harness.store.layout import BOARD, GOALS, HARNESS, HUMAN, TASKS, Layout
from hive_harness.store.settings import Settings

_SIGNED = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2} ([a-z0-9_-]+): ")
_FENCE_LINES = re.compile(r"\A`{3,}\n|\n`{3,}\Z")
_ENDED_TASK = "done", "closed", "blocked"
# The rest of a report is figures and a check's output, which are much the same for every goal.
_REPORTED = "Report > The lead's answer", "Report > The review"


def _signed(notes: list[Note], author: str) -> list[Note]:
    """Each with its author. What continues a signed item, or is indented below it, has the same."""
    signed, signer = [], author
    for note in notes:
        found = _SIGNED.match(note.text)
        if note.key and not note.is_indented:
            signer = found[1] if found else author
        # The time and the name would only be noise to the model, and a hit shows the name anyway.
        signed.append(note._replace(author=signer, text=note.text[found.end() :] if found else note.text))
    return signed


class _Page(NamedTuple):
    fields: dict[str, str]
    notes: list[Note]


def _page(data: bytes) -> _Page:
    """A file that does not parse has an alert of its own, and no result."""
    try:
        document = Document.parse(data.decode())
        scalars = ((key, value) for key, value in document.fields.items() if isinstance(value, str | int))
        fields = {normal_key(key): well_formed(as_written(value)) for key, value in scalars}
    except (HiveError, ValueError):
        return _Page({}, [])
    return _Page(fields, NoteParser(document.body.encode(), Checkpoint(line=document.body_line)).notes)


class _Results:
    """A source for the index. Each file is known by its path in `hive/`, and is parsed whole when it changes."""

    def __init__(self, layout: Layout, roster: Roster, settings: Settings) -> None:
        self._layout, self._roster, self._settings = layout, roster, settings

    def _files(self) -> list[str]:
        raise NotImplementedError

    def _notes(self, data: bytes) -> list[Note]:
        raise NotImplementedError

    def _files_in(self, folder: str) -> list[str]:
        names = list_names(self._layout.path(folder))
        return [
            f"{folder}/{name}" for name in names if name.endswith(".md") and name[0] not in ".#" and name.isprintable()
        ]

    def path(self, file: str) -> str:
        return self._layout.path(file)

    def stamps(self) -> dict[str, str | None]:
        found = {}
        for file in self._files():
            with contextlib.suppress(OSError):
                found[file] = settled_stamp(os.lstat(self.path(file)))
        return found

    def read(self, file: str) -> bytes:
        # A link could lead to any file of the user's.
        with contextlib.suppress(OSError, HiveError):
            return b"" if os.path.islink(self.path(file)) else well_formed(read_text(self.path(file), LIMIT)).encode()
        return b""

    def parse(self, data: bytes, start: Checkpoint) -> Parsed:
        return Parsed(self._notes(data), [], Checkpoint())


class TaskResults(_Results):
    def _files(self) -> list[str]:
        return self._files_in(TASKS)

    def _notes(self, data: bytes) -> list[Note]:
        fields, notes = _page(data)
        if normal_key(fields.get("status", "")) not in _ENDED_TASK:
            return []
        owner, title = one_line(fields.get("owner") or fields.get("assignee") or HUMAN).lower(), fields.get("title", "")
        project = place_of(self._layout, self._roster.find(owner)).project
        return [note._replace(heading=one_line(title), project=project) for note in _signed(notes, owner)]


class GoalResults(_Results):
    def _files(self) -> list[str]:
        return self._files_in(GOALS)

    def _notes(self, data: bytes) -> list[Note]:
        fields, notes = _page(data)
        if normal_key(fields.get("status", "")) not in (READY, FAILED, ACCEPTED) or not notes:
            return []
        title, project = one_line(fields.get("title") or notes[0].text.partition("\n")[0]), self._project(fields)
        results = []
        for note in notes:
            is_reported = "Report" in note.heading.split(" > ")
            if note.heading.endswith(_REPORTED) or not is_reported:
                # The comments around the report follow the user's text, and the report's last block.
                text = _FENCE_LINES.sub("", re.sub(r"(?:\A|\n)<!-- [^\n]* -->\Z", "", note.text))
                author = HARNESS if is_reported else HUMAN
                results += [note._replace(text=text, heading=title, project=project, author=author)] if text else []
        return results

    def _project(self, fields: Mapping[str, str]) -> str | None:
        cwd: object = fields.get("cwd") or fields.get("repo") or fields.get("repository")
        if not cwd and isinstance(tables := self._settings.projects, Mapping):
            table = next((tables[name] for name in tables if name.lower() == fields.get("project", "").lower()), None)
            cwd = table.get("cwd") if isinstance(table, Mapping) else None
        if not isinstance(cwd, str) or "\0" in cwd:
            return None
        return place_at(self._layout, self._layout.home / os.path.expanduser(cwd)).project


class BoardEntries(_Results):
    def _files(self) -> list[str]:
        return [BOARD]

    def _notes(self, data: bytes) -> list[Note]:
        preface = board_preface()
        notes = (note for note in NoteParser(data, Checkpoint()).notes if f"\n{note.text}\n" not in preface)
        return _signed([note._replace(heading=re.sub(r"^Board(?: > |$)", "", note.heading)) for note in notes], HUMAN)
