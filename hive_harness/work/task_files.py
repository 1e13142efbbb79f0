"""Tasks as files: `tasks/<id>.md`, with front matter and notes."""

import contextlib
import functools
import graphlib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hive_harness.agents.definition import parse_document
from hive_harness.base.errors import FileError, HiveError, hint
from hive_harness.base.files import list_names, read_text
from hive_harness.base.frontmatter import Document, as_written
from hive_harness.base.text import normal_key, one_line, title_of, well_formed
from hive_harness.store.cache import FileCache
from hive_harness.store.layout import TASKS, Layout

OPEN, DOING, BLOCKED, DONE, CANCELLED = STATUSES = "open", "doing", "blocked", "done", "cancelled"
CLOSED = DONE, CANCELLED
PRIORITIES = "high", "normal", "low"
_STATUS_WORDS = {"todo": OPEN, "claimed": DOING, "in_progress": DOING, "closed": DONE, "canceled": CANCELLED}
_STATUS_WORDS |= {status: status for status in STATUSES}
_OTHER_KEYS = {"depends_on": "after", "dependencies": "after", "deps": "after", "assignee": "owner"}
FILE_NAME = re.compile(r"[^.#].*\.md", re.IGNORECASE)


class Task(NamedTuple):
    id: str
    file: str  # Its path in `hive/`.
    title: str
    status: str = OPEN
    owner: str | None = None
    priority: str = "normal"
    after: tuple[str, ...] = ()
    error: str | None = None  # Why the file cannot be used. Then nothing else is known of the task.
    warning: str | None = None
    line: int = 0  # Of the error or the warning.
    goal: str | None = None  # That of the team which it was added for.

    @property
    def rank(self) -> tuple[int, int, str]:
        """Sorts by priority, then by age."""
        return PRIORITIES.index(self.priority), len(self.id), self.id


def _read_status(value: object) -> str:
    if status := _STATUS_WORDS.get(normal_key(value).replace(" ", "_")):
        return status
    raise HiveError(f"`status` must be one of {', '.join(STATUSES)}, not {value!r:.40}")


def read_priority(value: object) -> str:
    if (priority := normal_key(value)) in PRIORITIES:
        return priority
    raise HiveError(f"`priority` must be one of {', '.join(PRIORITIES)}, not {value!r:.40}")


def read_ids(value: object) -> tuple[str, ...]:
    entries = value if isinstance(value, list) else as_written(value).split(",")
    return tuple(dict.fromkeys(filter(None, (one_line(as_written(entry)).lower() for entry in entries))))


_READERS: dict[str, Callable[[object], Any]] = {
    "title": lambda value: one_line(as_written(value)),
    "status": _read_status,
    "owner": lambda value: one_line(as_written(value)).lower() or None,
    "priority": read_priority,
    "after": read_ids,
    "for_goal": lambda value: one_line(as_written(value)).lower() or None,
}


def _name_of(key: object) -> str:
    return _OTHER_KEYS.get(normal_key(key), normal_key(key))


def _parse(path: str) -> Task:
    task_id, file = os.path.basename(path)[:-3].lower(), f"{TASKS}/{os.path.basename(path)}"
    values: dict[str, Any] = {}
    try:
        document = parse_document(path, text := read_text(path))
        if not text.strip():
            raise FileError(path, "the file is empty")
        for key, value in document.fields.items():
            if (name := _name_of(key)) not in _READERS:
                if typo := hint(name, _READERS, cutoff=0.8):
                    cause = f"`{key}` is not a known key; {typo}"
                    values["warning"] = well_formed(str(FileError(path, cause, document.line_of(key))))
                    values["line"] = document.line_of(key)
            elif value is not None and name in values:
                raise FileError(path, f"`{name}` is given twice", document.line_of(key), fix="keep one")
            elif value is not None:
                try:
                    values[name] = _READERS[name](value)
                except (HiveError, ValueError) as error:
                    raise FileError(path, str(error), document.line_of(key)) from None
    except FileError as error:
        return Task(task_id, file, task_id, error=well_formed(str(error)), line=error.line)
    title = values.pop("title", "") or title_of(document.body)
    return Task(task_id, file, title or task_id, goal=values.pop("for_goal", None), **values)


def _from_json(row: list[Any]) -> Task:
    return Task._make(tuple(value) if isinstance(value, list) else value for value in row)


class TaskFiles:
    """Hold the journal's lock."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._cache = FileCache(layout, "tasks", _from_json)

    def all(self) -> dict[str, Task]:
        folder, tasks = self._layout.path(TASKS), dict[str, Task]()
        paths = [f"{folder}/{name}" for name in list_names(folder) if FILE_NAME.fullmatch(name) and name.isprintable()]
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                task = self._cache.get(path, functools.partial(_parse, path))
                if twin := tasks.get(task.id):
                    error = f"{twin.file} and {task.file} have the same id; rename one"
                    task = Task(task.id, task.file, task.id, error=error)
                tasks[task.id] = task
        self._cache.save(paths)
        return tasks

    def document(self, task: Task) -> Document:
        path = self._layout.path(task.file)
        return parse_document(path, read_text(path))

    def edited(self, task: Task | None, changes: Mapping[str, Any], note: str = "") -> bytes:
        """The file's text with these keys changed and a note added. All else in it is kept. None is a new task."""
        document = self.document(task) if task else Document.parse("")
        for name, value in changes.items():
            key = next((key for key in document.fields if _name_of(key) == name), name)
            document.fields[key] = value
        if note:
            document.body = "\n".join(filter(None, [document.body.rstrip("\n"), note])) + "\n"
        return document.render().encode()


def find_cycle(tasks: Mapping[str, Task]) -> list[str]:
    """Unfinished tasks that wait for each other, with the first again at the end; [] if there are none."""
    waiting = {key: task.after for key, task in tasks.items() if task.after and task.status not in CLOSED}
    try:
        graphlib.TopologicalSorter(waiting).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []
