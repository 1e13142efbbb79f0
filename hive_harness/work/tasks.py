"""Tasks: what can be done to one, and keeping them in step with mail.

`TaskFlow` wakes an owner when a task is ready, and records the answer as its outcome. It works from the files as they
stand, so a command and a hand edit have the same effect. Each call holds the hive's lock, so a claim has one winner.
"""

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

from hive_harness.agents.activity import Activity
from hive_harness.agents.definition import traits_of
from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError, hint
from hive_harness.base.jsonc import Json
from hive_harness.base.text import clip, one_line, well_formed
from hive_harness.mail.drafts import Draft
from hive_harness.mail.inboxes import Inboxes
from hive_harness.mail.ledger import Job, Ledger
from hive_harness.mail.message import TASK_KEY, Act
from hive_harness.mail.outboxes import is_fresh
from hive_harness.mail.post import Post, is_model
from hive_harness.providers import Style
from hive_harness.store.alerts import Alert
from hive_harness.store.events import AssignmentFacts, Event, TaskAdded, TaskChanged
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, HUMAN, TASKS, branch_of
from hive_harness.work.board import signed_note
from hive_harness.work.task_files import (
    BLOCKED,
    CANCELLED,
    CLOSED,
    DOING,
    DONE,
    OPEN,
    Task,
    TaskFiles,
    find_cycle,
    read_priority,
)
from hive_harness.work.task_repeats import repeats

_NOTE_LENGTH, _BODY_LENGTH, _LONGEST_TEXT = 2000, 100_000, 200_000
_NUMBERED = re.compile(r"t([0-9]{1,9})")
_BOARD_ORDER = (DOING, BLOCKED, OPEN, DONE, CANCELLED)


class Assignment(NamedTuple):
    task: str
    owner: str
    assigner: str
    cause: str | None  # The job that the assigner was serving.
    claimed: bool  # The owner took it, and needs no request.
    request: str | None  # The message that woke the owner; None while the task waits for others.
    state: str  # `live`; `settled`; or `revived`, when its request was set aside and has been released.


class AssignmentsView:
    schema = """
        CREATE TABLE assignments (task TEXT PRIMARY KEY, owner, assigner, cause, claimed, request, state);
        CREATE INDEX assignments_live ON assignments (task) WHERE state != 'settled';
        CREATE TABLE task_numbers (number INTEGER PRIMARY KEY);
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        match event["kind"]:
            case "reopened":
                index.execute("UPDATE assignments SET state = 'revived' WHERE request = ?", (event.get("job"),))
            case "message" | "held" if "task" in event:
                index.execute("UPDATE assignments SET request = ? WHERE task = ?", (event["id"], event["task"]))
            case "task_added" | "task_changed" if "assigned" in event:
                values = event["task"], event["assigned"], event["actor"], event.get("job"), event.get("claimed", False)
                index.execute("REPLACE INTO assignments VALUES (?, ?, ?, ?, ?, NULL, 'live')", values)
            case "task_changed" if "settled" in event:
                state = "settled" if event["settled"] else "live"
                index.execute("UPDATE assignments SET state = ? WHERE task = ?", (state, event["task"]))
        if event["kind"] == "task_added" and "number" in event:
            index.execute("REPLACE INTO task_numbers VALUES (?)", (event["number"],))


def assignments(journal: Journal) -> dict[str, Assignment]:
    return {row[0]: Assignment(*row) for row in journal.query("SELECT * FROM assignments WHERE state != 'settled'")}


class TaskFlow:
    def __init__(
        self, journal: Journal, roster: Roster, activity: Activity, ledger: Ledger, post: Post, inboxes: Inboxes
    ) -> None:
        self._journal, self._roster, self._activity = journal, roster, activity
        self._ledger, self._post, self._inboxes = ledger, post, inboxes
        self.files = TaskFiles(journal.layout)

    def write(
        self,
        task: Task,
        actor: str,
        change: str,
        changes: Mapping[str, Any],
        note: str = "",
        **facts: Unpack[AssignmentFacts],
    ) -> None:
        """Log a change to a task, and make it. `change` says what happened."""
        writes = {task.file: self.files.edited(task, changes, note)} if changes or note else {}
        event = TaskChanged(kind="task_changed", actor=actor, task=task.id, change=change, subject=task.title)
        with self._journal.change() as events:
            events.append({**event, "files": list(writes), **facts}, writes)

    def advance(self) -> dict[str, Task]:
        """Do all that is due. Gives the tasks as they then are."""
        with self._journal.locked():
            tasks, seq = self.files.all(), self._journal.seq
            if self._journal.frozen:
                return tasks
            for assignment in assignments(self._journal).values():
                self._settle(assignment, tasks.get(assignment.task))
            if self._journal.seq != seq:
                tasks, seq = self.files.all(), self._journal.seq
            self._wake_owners(tasks)
            return tasks if self._journal.seq == seq else self.files.all()

    def mailbox_of(self, task: Task) -> str | None:
        try:
            return self._roster.mailbox(task.owner) if task.owner else None
        except HiveError:
            return None

    def _settle(self, assignment: Assignment, task: Task | None) -> None:
        """End an assignment that has been answered, or that the task's file no longer matches."""
        if task.error if task else is_fresh(self._journal.layout.path(TASKS)):  # An editor may be saving it.
            return
        if task and task.status == BLOCKED and assignment.state == "revived":
            self.write(task, HUMAN, "gets another try", {"status": DOING}, settled=False)
            return
        job = next(iter(self._ledger.debts(assignment.request or "")), None)
        stands = task and task.status in (OPEN, DOING) and self.mailbox_of(task) == assignment.owner
        if task and stands:
            if job and job.answer:
                self._record_answer(task, job)
            return
        if job and not job.answer:
            turn = self._activity.of(job.owner).turn
            if task and task.status == DONE and turn and turn.job == job.id:
                return  # Its final text will be the answer.
            self._withdraw(job, task)
        ended = TaskChanged(kind="task_changed", actor=HARNESS, task=assignment.task, change="is no longer asked for")
        self._journal.append({**ended, "settled": True})

    def _record_answer(self, task: Task, job: Job) -> None:
        if entry := self._ledger.entry(job.answer):
            status = DONE if entry.act == Act.DONE else BLOCKED
            # The whole of a long answer stays in the mail.
            note = signed_note(entry.sender, clip(self._inboxes.archived(entry).body.strip(), _NOTE_LENGTH))
            self.write(task, entry.sender, f"is {status}", {"status": status}, note, settled=True)

    def _withdraw(self, job: Job, task: Task | None) -> None:
        how = "was deleted" if not task else "was reassigned" if task.status in (OPEN, DOING) else f"is {task.status}"
        notes = clip(self.files.document(task).body.strip(), _NOTE_LENGTH) if task else ""
        with self._post.batch() as batch:
            text = f"{self._inboxes.subject(job.id)} {how}.\n\n{notes}".strip()
            batch.close_job(job, Act.DONE if task and task.status == DONE else Act.REFUSE, text)
        turn = self._activity.of(job.owner).turn
        if not turn or job.id not in turn.messages:
            self._inboxes.mark_handled(job.owner, [job.id], HARNESS)

    def _wake_owners(self, tasks: dict[str, Task]) -> None:
        live, brought_back = assignments(self._journal), repeats(self._journal, tasks)
        tasks = {key: task for key, task in tasks.items() if key not in brought_back}
        owned = [task for task in tasks.values() if task.owner and task.status in (OPEN, DOING)]
        owned.sort(key=lambda task: task.rank)
        # Each name is looked up once: for one that is not an id, that goes over every agent.
        mailboxes = {name: self.mailbox_of(task) for name, task in {task.owner: task for task in owned}.items()}
        for task in owned:
            if task.id not in live and (owner := mailboxes[task.owner]):
                self.write(task, HUMAN, f"is assigned to {owner}", {}, assigned=owner, claimed=owner == HUMAN)
                live[task.id] = Assignment(task.id, owner, HUMAN, None, owner == HUMAN, None, "live")
            assignment = live.get(task.id)
            if not assignment or assignment.claimed or assignment.request:
                continue
            if self._can_work(assignment.owner) and not self.waits_for(task, tasks, live):
                self._request(task, assignment, tasks)

    def waits_for(self, task: Task, tasks: Mapping[str, Task], live: Mapping[str, Assignment]) -> list[str]:
        """A task that was marked done in a turn counts once that turn has ended, as then its work is committed."""
        return [key for key in task.after if key not in tasks or tasks[key].status != DONE or key in live]

    def _can_work(self, owner: str) -> bool:
        return owner == HUMAN or bool((agent := self._roster.find(owner)) and not agent.archived)

    def _request(self, task: Task, assignment: Assignment, tasks: Mapping[str, Task]) -> None:
        subject = f"Task {task.id}: {task.title}"
        parts = [subject, clip(self.files.document(task).body.strip(), _BODY_LENGTH)]
        for earlier in (tasks[key] for key in task.after):
            parts.append(f"It follows {earlier.id} ({earlier.title}); see `hive task show {earlier.id}`.")
            agent = self._roster.find(self.mailbox_of(earlier) or "")
            if agent and agent.worktree and agent.id != assignment.owner:
                parts[-1] += f" If that work is not merged yet, it is on the branch {branch_of(agent.id)}."
        # A model is told that once, by its prompt. A program may parse the body, which therefore stays as released.
        if not is_model(self._roster.find(assignment.owner)):
            parts.append(f'Your answer finishes the task. If you cannot, run `hive task block {task.id} "WHY"`.')
        body = "\n\n".join(filter(None, parts))
        draft = Draft([assignment.owner], body, subject, Act.REQUEST, extra={TASK_KEY: task.id})
        with self._post.batch() as batch:
            batch.ask_for(assignment.assigner, draft, assignment.cause, {"task": task.id})
        self.write(task, HARNESS, f"goes to {assignment.owner}", {"status": DOING})

    def promised(self, job_id: str, asker: str) -> list[Job]:
        """Tasks assigned for a job whose requests are still to come, unless nothing will make them ready."""
        with self._journal.locked():
            live = assignments(self._journal)
            for_job = [a for a in live.values() if (a.cause, a.assigner) == (job_id, asker)]
            unsent = [a for a in for_job if not (a.claimed or a.request)]
            if not unsent:
                return []
            moving = self._under_way(self.files.all(), live, asker)
            return [Job(a.task, a.owner, asker, Act.REQUEST, job_id, None, False) for a in unsent if a.task in moving]

    def _under_way(self, tasks: Mapping[str, Task], live: Mapping[str, Assignment], asker: str) -> set[str]:
        """The tasks that are done, or will be without a further step by the asker."""
        moving = {key for key, task in tasks.items() if task.status == DONE}
        waiting = set()
        for key, a in live.items():
            if a.request or (a.claimed and a.owner != asker and not self._is_abandoned(a)):
                moving.add(key)
            elif key in tasks and not a.claimed and self._can_work(a.owner):
                waiting.add(key)
        while ready := {key for key in waiting if moving.issuperset(tasks[key].after)}:
            moving |= ready
            waiting -= ready
        return moving

    def _is_abandoned(self, assignment: Assignment) -> bool:
        """Whether an agent has claimed a task and gone idle without finishing it. Nothing will wake it for that."""
        agent = self._roster.find(assignment.owner) if assignment.claimed else None
        if not agent or traits_of(agent).style is not Style.TURNS:
            return False
        is_in_turn = self._activity.of(agent.id).turn
        return not (is_in_turn or self._inboxes.unread(agent.id) or self._ledger.oldest_debt(agent.id))

    def assigners(self) -> set[str]:
        return {assignment.assigner for assignment in assignments(self._journal).values()}

    def alerts(self) -> list[Alert]:
        with self._journal.locked():
            tasks = self.files.all()
            alerts = [
                alert._replace(task=task.id, file=self._journal.layout.path(task.file), line=task.line)
                for task in tasks.values()
                for alert in self._alerts_of(task, tasks)
            ]
            for claim in filter(self._is_abandoned, assignments(self._journal).values()):
                text = f"{claim.owner} claimed task {claim.task}, and has gone idle without finishing it"
                fix = f"hive task assign {claim.task} {claim.owner}, or hive task done {claim.task}"
                alerts.append(Alert("task", text, fix, task=claim.task))
            for key, task in repeats(self._journal, tasks).items():
                text = f"task {key} was done, and git has brought back its earlier file: {task.title}"
                fix = f"hive task done {key} (or, to run it again, hive task assign {key} {self.mailbox_of(task)})"
                alerts.append(Alert("task", text, fix, task=key))
        if cycle := find_cycle(tasks):
            fix = f"hive task edit {cycle[0]} --after ''"
            alerts.append(Alert("task", f"tasks wait for each other: {' → '.join(cycle)}", fix, task=cycle[0]))
        return alerts

    needs = alerts  # Its released name.

    def _alerts_of(self, task: Task, tasks: Mapping[str, Task]) -> Iterator[Alert]:
        edit, reassign = f"edit {self._journal.layout.path(task.file)}", f"hive task assign {task.id} ID"
        if trouble := task.error or task.warning:
            yield Alert("task", trouble, edit)
        if task.error or task.status in CLOSED:
            return
        if missing := [key for key in task.after if key not in tasks]:
            yield Alert("task", f"task {task.id} waits for {missing[0]}, which does not exist", edit)
        elif dropped := [key for key in task.after if tasks[key].status == CANCELLED]:
            fix = f"hive task edit {task.id} --after '', or hive task cancel {task.id}"
            yield Alert("task", f"task {task.id} waits for {dropped[0]}, which is cancelled", fix)
        if trouble := self._trouble_of_owner(task):
            yield Alert("task", f"task {task.id} belongs to {task.owner}, who {trouble}: {task.title}", reassign)
        elif task.status == BLOCKED:
            fix = f"hive task show {task.id}, then {reassign}"
            yield Alert("task", f"task {task.id} is blocked: {task.title}", fix)

    def _trouble_of_owner(self, task: Task) -> str | None:
        if task.owner in (None, HUMAN):
            return None
        if not (agent := self._roster.find(self.mailbox_of(task) or "")):
            return "is not an agent"
        if agent.archived:
            return "is archived"
        return "cannot work" if agent.error or self._activity.of(agent.id).fault else None


class TaskEntry(TypedDict):
    id: str
    file: str
    title: str
    status: str
    owner: str | None
    priority: str
    after: list[str]
    error: str | None  # Why its file cannot be used.
    waits_for: list[str]
    goal: str | None


class TaskDetails(TaskEntry):
    notes: str


class Tasks:
    """Reading changes nothing. A change is committed on return."""

    def __init__(self, journal: Journal, roster: Roster, activity: Activity, flow: TaskFlow) -> None:
        self._journal, self._roster, self._activity, self._flow = journal, roster, activity, flow

    def all(self, caller: str = HUMAN) -> list[TaskEntry]:
        """As on a board: by status, then by priority, then by age. An agent gets those of its own team."""
        with self._journal.locked():
            tasks = self._flow.files.all()
        ordered = sorted(tasks.values(), key=lambda task: (_BOARD_ORDER.index(task.status), task.rank))
        own = self._roster.find(caller)
        return [self._entry(task, tasks) for task in ordered if not own or task.goal == own.goal]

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
        with self._journal.action():
            tasks = self._flow.files.all()
            numbers = (int(found[1]) for key in tasks if (found := _NUMBERED.fullmatch(key)))
            # The log's highest too, so that the id of a task that was deleted is not given out again.
            number = max([self._journal.query("SELECT max(number) FROM task_numbers")[0][0] or 0, *numbers]) + 1
            task_id, owner = f"t{number}", owner and self._mailbox(owner, actor)
            keys: Json = {"status": OPEN, "owner": owner, "priority": read_priority(priority)}
            keys |= {"after": [_find(tasks, key).id for key in after], **self._goal_key(owner, actor)}
            title, body = (self._hide(text, task_id, actor) for text in (title, body))
            # A title that does not fit is cut, and stands whole in the notes.
            notes, title = body if one_line(title) == title.strip() else f"{title}\n\n{body}", one_line(title)
            keys = {"title": title, **keys}
            writes = {f"{TASKS}/{task_id}.md": self._flow.files.edited(None, keys, well_formed(notes).strip())}
            event = TaskAdded(kind="task_added", actor=actor, task=task_id, number=number, subject=title)
            facts = self._assignment_facts(owner, actor) if owner else AssignmentFacts()
            with self._journal.change() as change:
                change.append({**event, "files": list(writes), **facts}, writes)
            return self._advanced(task_id)

    def claim(self, task_id: str, owner: str, actor: str) -> TaskEntry:
        """Take a task that has no owner. An owner who is not the caller, or who must wait, is woken for it."""
        with self._journal.action():
            tasks, owner = self._flow.advance(), self._mailbox(owner, actor)
            task = _find(tasks, task_id)
            if task.status in CLOSED:
                raise HiveError(f"{task.id} is {task.status}", fix="`hive task list` shows those that are open")
            if task.owner and not (self._flow.mailbox_of(task) == owner == actor):
                raise HiveError(f"{task.id} is already claimed by {task.owner}", fix="`hive task list` shows the rest")
            if not task.owner or task.status == BLOCKED:
                at_once = owner == actor and not self._flow.waits_for(task, tasks, assignments(self._journal))
                facts = self._assignment_facts(owner, actor)
                facts["claimed"] = at_once or facts["claimed"]
                changes = {"owner": owner, "status": DOING if at_once else OPEN, **self._goal_key(owner)}
                self._flow.write(task, actor, f"is claimed by {owner}", changes, **facts)
            return self._advanced(task.id)

    def assign(self, task_id: str, owner: str, actor: str) -> TaskEntry:
        """Give a task to an owner, whoever had it. A blocked or finished one is opened again."""
        with self._journal.action():
            task, owner = _find(self._flow.advance(), task_id), self._mailbox(owner, actor)
            live = assignments(self._journal).get(task.id)
            if live and task.status == DONE:
                raise HiveError(f"{live.owner} is just finishing {task.id}", fix="try again when it has answered")
            if live and live.owner == owner and not live.claimed:
                return self._advanced(task.id)
            if live:  # What was asked of the last owner is withdrawn first.
                self._flow.write(task, actor, f"is taken from {live.owner}", {"owner": None})
                self._flow.advance()
            changes = {"owner": owner, "status": OPEN, **self._goal_key(owner)}
            self._flow.write(task, actor, f"is assigned to {owner}", changes, **self._assignment_facts(owner, actor))
            return self._advanced(task.id)

    def unassign(self, task_id: str, actor: str, note: str) -> TaskEntry:
        return self._change(task_id, actor, "has no owner now", {"owner": None, "status": OPEN}, note)

    def finish(self, task_id: str, actor: str, note: str = "") -> TaskEntry:
        return self._change(task_id, actor, "is done", {"status": DONE}, note)

    def cancel(self, task_id: str, actor: str, reason: str = "") -> TaskEntry:
        """What was asked for it is withdrawn. Its file, and what its owner has done, stay."""
        with self._journal.action():
            if (task := _find(self._flow.advance(), task_id)).status == DONE:
                raise HiveError(f"{task.id} is done", fix="`hive task list` shows those that are open")
            return self._change(task.id, actor, "is cancelled", {"status": CANCELLED}, reason)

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
            title = title and one_line(self._hide(title, task.id, actor))
            changes: Json = {"title": title, "priority": priority and read_priority(priority)}
            changes = {key: value for key, value in changes.items() if value}
            if after is not None:
                changes["after"] = [_find(tasks, key).id for key in after]
                cycle = find_cycle({**tasks, task.id: task._replace(after=tuple(changes["after"]))})
                if task.id in cycle:
                    raise HiveError(f"these tasks would wait for each other: {' → '.join(cycle)}", fix="drop one link")
            if not changes:
                raise HiveError("nothing to change", fix="give --title, --priority or --after")
            return self._change(task.id, actor, f"gets a new {' and '.join(changes)}", changes)

    def _change(self, task_id: str, actor: str, what: str, changes: Json, note: str = "") -> TaskEntry:
        _require_short(note)
        with self._journal.action():
            task = _find(self._flow.advance(), task_id)
            self._flow.write(task, actor, what, changes, signed_note(actor, self._hide(note, task.id, actor)))
            return self._advanced(task.id)

    def _hide(self, text: str, task_id: str, actor: str) -> str:
        return self._journal.secrets.hide(text, f"a text by {actor}", f"{TASKS}/{task_id}.md")

    def _assignment_facts(self, owner: str, actor: str) -> AssignmentFacts:
        turn = self._activity.of(actor).turn
        return {"assigned": owner, "job": turn.job if turn else None, "claimed": owner == actor == HUMAN or None}

    def _goal_key(self, *agent_ids: str | None) -> dict[str, str]:
        """A task is part of the goal of the first of these agents that has one."""
        goals = (agent.goal for agent_id in agent_ids if agent_id and (agent := self._roster.find(agent_id)))
        return {"for_goal": goal} if (goal := next(filter(None, goals), None)) else {}

    def _mailbox(self, name: str, caller: str) -> str:
        return self._roster.recipients([self._roster.mailbox(name, caller)], HUMAN)[0]

    def _advanced(self, task_id: str) -> TaskEntry:
        tasks = self._flow.advance()
        return self._entry(tasks[task_id], tasks)

    def _entry(self, task: Task, tasks: Mapping[str, Task]) -> TaskEntry:
        waits_for = self._flow.waits_for(task, tasks, {}) if task.status not in CLOSED else []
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
            goal=task.goal,
        )


def _find(tasks: Mapping[str, Task], name: str) -> Task:
    key = name.strip().lower()
    if not (task := tasks.get(key) or tasks.get(f"t{key}")):
        fix = hint(key, tasks, cutoff=0.7) or "`hive task list` shows the ids"
        raise HiveError(f"there is no task {name!r:.80}", fix=fix)
    if task.error:
        raise HiveError(task.error, fix="fix that file first")
    return task


def _require_short(text: str) -> None:
    if len(text) > _LONGEST_TEXT:
        raise HiveError(f"a task or a note may have {_LONGEST_TEXT:,} characters", fix="put the rest in a file")
