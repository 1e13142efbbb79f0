"""Tasks as files: `tasks/<id>.md`, with front matter and notes."""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from hive_harness.agents.definition import parse_document
from hive_harness.base.errors import FileError, hint
from hive_harness.base.files import read_cache, read_text, settled_stamp, write_atomic
from hive_harness.base.frontmatter import Document, as_written
from hive_harness.base.text import normal_key, one_line, well_formed
from hive_harness.store.layout import TASKS, Layout

OPEN, DOING, BLOCKED, DONE = STATUSES = "open", "doing", "blocked", "done"
PRIORITIES = "high", "normal", "low"
_STATUS_WORDS = {"todo": OPEN, "claimed": DOING, "in_progress": DOING, "closed": DONE, **{s: s for s in STATUSES}}
_OTHER_KEYS = {"depends_on": "after", "dependencies": "after", "deps": "after", "assignee": "owner"}
_NAME = re.compile(r"[^.#].*\.md", re.IGNORECASE)


class Task(NamedTuple):
    id: str
    file: str
    """Its path in `hive/`."""
    title: str
    status: str = OPEN
    owner: str | None = None
    priority: str = "normal"
    after: tuple[str, ...] = ()
    error: str | None = None
    """Why the file cannot be used. Then nothing else is known of the task."""
    warning: str | None = None


def read_status(value: object) -> str:
    if status := _STATUS_WORDS.get(normal_key(value).replace(" ", "_")):
        return status
    raise ValueError(f"`status` must be one of {', '.join(STATUSES)}, not {value!r:.40}")


def read_priority(value: object) -> str:
    if (priority := normal_key(value)) in PRIORITIES:
        return priority
    raise ValueError(f"`priority` must be one of {', '.join(PRIORITIES)}, not {value!r:.40}")


def _read_ids(value: object) -> tuple[str, ...]:
    entries = value if isinstance(value, list) else as_written(value).split(",")
    return tuple(dict.fromkeys(filter(None, (one_line(as_written(entry)).lower() for entry in entries))))


_READERS = {
    "title": lambda value: one_line(as_written(value)),
    "status": read_status,
    "owner": lambda value: one_line(as_written(value)).lower() or None,
    "priority": read_priority,
    "after": _read_ids,
}


def _name_of(key: object) -> str:
    return _OTHER_KEYS.get(normal_key(key), normal_key(key))


def _parse(task_id: str, file: str, path: str) -> Task:
    values: dict[str, Any] = {}
    try:
        document = parse_document(path, text := read_text(path))
        if not text.strip():
            raise FileError(path, "the file is empty")
        for key, value in document.fields.items():
            if (name := _name_of(key)) not in _READERS:
                if slip := hint(name, _READERS, cutoff=0.8):
                    cause = f"`{key}` is not a known key{slip}"
                    values["warning"] = well_formed(str(FileError(path, cause, document.line_of(key))))
            elif value is not None and name in values:
                raise FileError(path, f"`{name}` is given twice", document.line_of(key), fix="keep one")
            elif value is not None:
                try:
                    values[name] = _READERS[name](value)
                except ValueError as error:
                    raise FileError(path, str(error), document.line_of(key)) from None
    except FileError as error:
        return Task(task_id, file, task_id, error=well_formed(str(error)))
    title = values.pop("title", "") or one_line(document.body.strip().partition("\n")[0].lstrip("# "))
    return Task(task_id, file, title or task_id, **values)


class TaskFiles:
    """Hold the journal's lock. Parsing YAML is slow, so what was read is cached in `run/`, by each file's stamp."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._cache_path = layout, layout.run / "tasks.json"
        self._cache: dict[str, tuple[str, Task]] | None = None

    def all(self) -> dict[str, Task]:
        try:
            entries = [entry for entry in os.scandir(self._layout.path(TASKS)) if _NAME.fullmatch(entry.name)]
        except (FileNotFoundError, NotADirectoryError):
            return {}
        if self._cache is None:
            self._cache = self._stored() if entries else {}
        found = {entry.name: known for entry in entries if entry.name.isprintable() and (known := self._load(entry))}
        if found != self._cache:
            rows = {name: [stamp, *task] for name, (stamp, task) in found.items()}
            with contextlib.suppress(OSError):  # Tasks can be read on a full disk too.
                write_atomic(self._cache_path, orjson.dumps(rows), sync=False)
        self._cache = found
        tasks: dict[str, Task] = {}
        for _, task in found.values():
            if twin := tasks.get(task.id):
                names = " and ".join(sorted([twin.file, task.file]))
                task = Task(task.id, task.file, task.id, error=f"{names} have one id; rename one")
            tasks[task.id] = task
        return tasks

    def _load(self, entry: os.DirEntry[str]) -> tuple[str, Task] | None:
        try:
            stamp = settled_stamp(entry.stat())
            if (known := (self._cache or {}).get(entry.name)) and known[0] == stamp:
                return known
            return stamp or "", _parse(entry.name[:-3].lower(), f"{TASKS}/{entry.name}", entry.path)
        except FileNotFoundError:
            return None

    def _stored(self) -> dict[str, tuple[str, Task]]:
        try:
            rows = read_cache(self._cache_path).items()
            return {name: (row[0], Task._make([*row[1:7], tuple(row[7]), *row[8:]])) for name, row in rows}
        except (AttributeError, TypeError, IndexError):
            return {}

    def document(self, task: Task) -> Document:
        path = self._layout.path(task.file)
        return parse_document(path, read_text(path))

    def edited(self, task: Task, changes: Mapping[str, Any], note: str = "") -> bytes:
        """The file's text with these keys changed and a note added. All else in it is kept."""
        document = self.document(task)
        for name, value in changes.items():
            key = next((key for key in document.fields if _name_of(key) == name), name)
            document.fields[key] = value
        if note:
            document.body = "\n".join(filter(None, [document.body.rstrip("\n"), note])) + "\n"
        return document.render().encode()


def new_text(fields: Mapping[str, Any], body: str) -> bytes:
    document = Document.parse("")
    document.fields.update(fields)
    document.body = f"{body.strip()}\n" if body.strip() else ""
    return document.render().encode()


def find_circle(tasks: Mapping[str, Task]) -> list[str]:
    """Unfinished tasks that wait for each other, with the first again at the end; [] if there are none."""
    waiting = {key: task.after for key, task in tasks.items() if task.after and task.status != DONE}
    if waiting:
        import graphlib

        try:
            graphlib.TopologicalSorter(waiting).prepare()
        except graphlib.CycleError as error:
            return list(reversed(error.args[1]))
    return []
