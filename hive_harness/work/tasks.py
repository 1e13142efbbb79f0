"""What can be done to a task. Each call holds the hive's lock, so a claim has one winner."""

import re
from collections.abc import Mapping, Sequence
from typing import TypedDict

from hive_harness.agents.activity import Activity
from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError, hint
from hive_harness.base.jsonc import Json
from hive_harness.base.text import one_line, well_formed
from hive_harness.store.events import AssignmentFacts
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, TASKS
from hive_harness.work.assignments import assignments, highest_number
from hive_harness.work.board import signed_note
from hive_harness.work.task_files import (
    BLOCKED,
    DOING,
    DONE,
    OPEN,
    PRIORITIES,
    Task,
    find_circle,
    new_text,
    read_priority,
)
from hive_harness.work.task_flow import TaskFlow

_NUMBERED = re.compile(r"t([0-9]{1,9})")
_LONGEST_TEXT = 200_000
_ORDER = (DOING, BLOCKED, OPEN, DONE)


class TaskEntry(TypedDict):
    id: str
    file: str
    title: str
    status: str
    owner: str | None
    priority: str
    after: list[str]
    error: str | None
    """Why its file cannot be used."""
    waits_for: list[str]


class TaskDetails(TaskEntry):
    notes: str


class Tasks:
    """Reading changes nothing. A change is committed on return."""

    def __init__(self, journal: Journal, roster: Roster, activity: Activity, flow: TaskFlow) -> None:
        self._journal, self._roster, self._activity, self._flow = journal, roster, activity, flow

    def all(self) -> list[TaskEntry]:
        """As on a board: by status, then by priority, then by age."""
        with self._journal.locked():
            tasks = self._flow.files.all()

        def place(task: Task) -> tuple[int, int, int, str]:
            return _ORDER.index(task.status), PRIORITIES.index(task.priority), len(task.id), task.id

        return [self._entry(task, tasks) for task in sorted(tasks.values(), key=place)]

    def show(self, task_id: str) -> TaskDetails:
        with self._journal.locked():
            tasks = self._flow.files.all()
            task = _find(tasks, task_id)
            return {**self._entry(task, tasks), "notes": self._flow.files.document(task).body}

    def add(
        self,
        title: str,
        actor: str,
        owner: str | None = None,
        after: Sequence[str] = (),
        priority: str = "normal",
        body: str = "",
    ) -> TaskEntry:
        if not title.strip():
            raise HiveError("the title is empty", fix="say what is to be done")
        _require_short(title + body)
        # A title that does not fit is cut, and stands whole in the notes.
        notes = body if one_line(title) == title.strip() else f"{title}\n\n{body}"
        with self._journal.action():
            tasks = self._flow.files.all()
            numbers = (int(found[1]) for key in tasks if (found := _NUMBERED.fullmatch(key)))
            number = max([highest_number(self._journal), *numbers]) + 1
            task_id, owner = f"t{number}", owner and self._mailbox(owner)
            keys = {"title": one_line(title), "status": OPEN, "owner": owner, "priority": _priority(priority)}
            text = new_text(keys | {"after": [_find(tasks, key).id for key in after]}, well_formed(notes))
            path = f"{TASKS}/{task_id}.md"
            handover = self._handover(owner, actor) if owner else AssignmentFacts()
            with self._journal.change() as change:
                change.append(
                    {
                        "kind": "task_added",
                        "actor": actor,
                        "task": task_id,
                        "number": number,
                        "subject": one_line(title),
                        "files": [path],
                        **handover,
                    },
                    {path: text},
                )
            return self._now(task_id)

    def claim(self, task_id: str, owner: str, actor: str) -> TaskEntry:
        """Take a task that has no owner. An owner who is not the caller, or who must wait, is woken for it."""
        with self._journal.action():
            tasks, owner = self._flow.advance(), self._mailbox(owner)
            task = _find(tasks, task_id)
            if task.status == DONE:
                raise HiveError(f"{task.id} is done", fix="`hive task list` shows those that are open")
            if task.owner and not (self._flow.mailbox_of(task) == owner == actor):
                raise HiveError(
                    f"{task.id} is already claimed by {task.owner}", fix="`hive task list` shows the open ones"
                )
            if not task.owner or task.status == BLOCKED:
                at_once = owner == actor and not self._flow.waits_for(task, tasks, assignments(self._journal))
                facts = self._handover(owner, actor)
                facts["claimed"] = at_once or facts["claimed"]
                changes = {"owner": owner, "status": DOING if at_once else OPEN}
                self._flow.write(task, actor, f"is claimed by {owner}", changes, **facts)
            return self._now(task.id)

    def assign(self, task_id: str, owner: str, actor: str) -> TaskEntry:
        """Give a task to an owner, whoever had it. A blocked or finished one is opened again."""
        with self._journal.action():
            task, owner = _find(self._flow.advance(), task_id), self._mailbox(owner)
            live = assignments(self._journal).get(task.id)
            if live and task.status == DONE:
                raise HiveError(f"{live.owner} is just finishing {task.id}", fix="try again when it has answered")
            if live and live.owner == owner and not live.claimed:
                return self._now(task.id)
            if live:  # What was asked of the last owner is withdrawn first.
                self._flow.write(task, actor, f"is taken from {live.owner}", {"owner": None})
                self._flow.advance()
            changes = {"owner": owner, "status": OPEN}
            self._flow.write(task, actor, f"is assigned to {owner}", changes, **self._handover(owner, actor))
            return self._now(task.id)

    def unassign(self, task_id: str, actor: str, note: str) -> TaskEntry:
        return self._change(task_id, actor, "has no owner now", {"owner": None, "status": OPEN}, note)

    def finish(self, task_id: str, actor: str, note: str = "") -> TaskEntry:
        return self._change(task_id, actor, "is done", {"status": DONE}, note)

    def block(self, task_id: str, actor: str, reason: str) -> TaskEntry:
        return self._change(task_id, actor, "is blocked", {"status": BLOCKED}, reason)

    def note(self, task_id: str, actor: str, text: str) -> TaskEntry:
        if not text.strip():
            raise HiveError("the note is empty", fix="give its text")
        return self._change(task_id, actor, "has a new note", {}, text)

    def edit(
        self,
        task_id: str,
        actor: str,
        title: str | None = None,
        priority: str | None = None,
        after: Sequence[str] | None = None,
    ) -> TaskEntry:
        with self._journal.action():
            tasks = self._flow.files.all()
            task = _find(tasks, task_id)
            changes: Json = {"title": title and one_line(title), "priority": priority and _priority(priority)}
            changes = {key: value for key, value in changes.items() if value}
            if after is not None:
                changes["after"] = [_find(tasks, key).id for key in after]
                circle = find_circle({**tasks, task.id: task._replace(after=tuple(changes["after"]))})
                if task.id in circle:
                    raise HiveError(f"these tasks would wait for each other: {' → '.join(circle)}", fix="drop one link")
            if not changes:
                raise HiveError("nothing to change", fix="give --title, --priority or --after")
            return self._change(task.id, actor, f"gets a new {' and '.join(changes)}", changes)

    def _change(self, task_id: str, actor: str, what: str, changes: Json, note: str = "") -> TaskEntry:
        _require_short(note)
        with self._journal.action():
            task = _find(self._flow.advance(), task_id)
            self._flow.write(task, actor, what, changes, signed_note(actor, note))
            return self._now(task.id)

    def _handover(self, owner: str, actor: str) -> AssignmentFacts:
        turn = self._activity.of(actor).turn
        return {"assigned": owner, "job": turn.job if turn else None, "claimed": owner == actor == HUMAN or None}

    def _mailbox(self, name: str) -> str:
        owner = self._roster.mailbox(name)
        return self._roster.recipients([owner], HUMAN)[0]

    def _now(self, task_id: str) -> TaskEntry:
        tasks = self._flow.advance()
        return self._entry(tasks[task_id], tasks)

    def _entry(self, task: Task, tasks: Mapping[str, Task]) -> TaskEntry:
        waits_for = self._flow.waits_for(task, tasks, {}) if task.status != DONE else []
        return TaskEntry(
            id=task.id,
            file=self._journal.layout.path(task.file),
            title=task.title,
            status=task.status,
            owner=task.owner,
            priority=task.priority,
            after=list(task.after),
            error=task.error,
            waits_for=waits_for,
        )


def _find(tasks: Mapping[str, Task], name: str) -> Task:
    key = name.strip().lower()
    if not (task := tasks.get(key) or tasks.get(f"t{key}")):
        fix = hint(key, tasks, cutoff=0.7).removeprefix("; ") or "`hive task list` shows the ids"
        raise HiveError(f"there is no task {name!r:.80}", fix=fix)
    if task.error:
        raise HiveError(task.error, fix="fix that file first")
    return task


def _require_short(text: str) -> None:
    if len(text) > _LONGEST_TEXT:
        raise HiveError(f"a task or a note may have {_LONGEST_TEXT:,} characters", fix="put the rest in a file")


def _priority(word: str) -> str:
    try:
        return read_priority(word)
    except ValueError as error:
        raise HiveError(str(error)) from None
