"""Keep tasks and mail in step: wake an owner when a task is ready, and file the answer as its outcome.

It works from the files as they stand, so a command and a hand edit have the same effect.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

from hive_harness.agents.activity import Activity
from hive_harness.agents.definition import traits_of
from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError
from hive_harness.base.text import clip
from hive_harness.mail.drafts import Draft
from hive_harness.mail.inboxes import Inboxes
from hive_harness.mail.ledger import Job, Ledger
from hive_harness.mail.message import Act
from hive_harness.mail.outboxes import is_fresh
from hive_harness.mail.post import Post
from hive_harness.providers import Style
from hive_harness.store.alerts import Alert
from hive_harness.store.events import AssignmentFacts, TaskChanged
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, HUMAN, TASKS, branch_of
from hive_harness.work.assignments import Assignment, assignments
from hive_harness.work.board import signed_note
from hive_harness.work.task_files import BLOCKED, DOING, DONE, OPEN, PRIORITIES, Task, TaskFiles, find_circle

_NOTE_LENGTH = 2000
_BODY_LENGTH = 100_000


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
        with self._journal.change() as events:
            events.append(
                {
                    "kind": "task_changed",
                    "actor": actor,
                    "task": task.id,
                    "change": change,
                    "subject": task.title,
                    "files": list(writes),
                    **facts,
                },
                writes,
            )

    def advance(self) -> dict[str, Task]:
        """Do all that is due. Gives the tasks as they then are."""
        with self._journal.locked():
            tasks, seq = self.files.all(), self._journal.seq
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
        """End an assignment that has been answered, or that the task's file no longer bears out."""
        if task.error if task else is_fresh(self._journal.layout.path(TASKS)):  # An editor may be saving it.
            return
        if task and task.status == BLOCKED and assignment.state == "revived":
            self.write(task, HUMAN, "gets another try", {"status": DOING}, settled=False)
            return
        job = next(iter(self._ledger.debts(assignment.request or "")), None)
        stands = task and task.status in (OPEN, DOING) and self.mailbox_of(task) == assignment.owner
        if task and stands:
            if job and job.answer:
                self._file_outcome(task, job)
            return
        if job and not job.answer:
            turn = self._activity.of(job.owner).turn
            if task and task.status == DONE and turn and turn.job == job.id:
                return  # Its final text will be the answer.
            self._withdraw(job, task)
        self._journal.append(
            TaskChanged(
                kind="task_changed", actor=HARNESS, task=assignment.task, change="is no longer asked for", settled=True
            )
        )

    def _file_outcome(self, task: Task, job: Job) -> None:
        if entry := self._ledger.entry(job.answer):
            status = DONE if entry.act == Act.DONE else BLOCKED
            # The whole of a long answer stays in the mail.
            note = signed_note(entry.sender, clip(self._inboxes.archived(entry).body.strip(), _NOTE_LENGTH))
            self.write(task, entry.sender, f"is {status}", {"status": status}, note, settled=True)

    def _withdraw(self, job: Job, task: Task | None) -> None:
        how = "was deleted" if not task else f"is {task.status}" if task.status in (DONE, BLOCKED) else "was reassigned"
        notes = clip(self.files.document(task).body.strip(), _NOTE_LENGTH) if task else ""
        with self._post.batch() as batch:
            text = f"{self._inboxes.subject(job.id)} {how}.\n\n{notes}".strip()
            batch.close_job(job, Act.DONE if task and task.status == DONE else Act.REFUSE, text)
        turn = self._activity.of(job.owner).turn
        if not turn or job.id not in turn.messages:
            self._inboxes.mark_handled(job.owner, [job.id], HARNESS)

    def _wake_owners(self, tasks: dict[str, Task]) -> None:
        live = assignments(self._journal)
        owned = [task for task in tasks.values() if task.owner and task.status in (OPEN, DOING)]
        for task in sorted(owned, key=lambda task: (PRIORITIES.index(task.priority), len(task.id), task.id)):
            if task.id not in live and (owner := self.mailbox_of(task)):
                self.write(task, HUMAN, f"is assigned to {owner}", {}, assigned=owner, claimed=owner == HUMAN)
                live = assignments(self._journal)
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
        parts = [f"Task {task.id}: {task.title}", clip(self.files.document(task).body.strip(), _BODY_LENGTH)]
        for earlier in (tasks[key] for key in task.after):
            parts.append(f"It follows {earlier.id} ({earlier.title}); see `hive task show {earlier.id}`.")
            agent = self._roster.find(self.mailbox_of(earlier) or "")
            if agent and agent.worktree and agent.id != assignment.owner:
                parts[-1] += f" If that work is not merged yet, it is on the branch {branch_of(agent.id)}."
        parts.append(f'Your answer finishes the task. If you cannot, run `hive task block {task.id} "WHY"`.')
        draft = Draft(
            [assignment.owner], "\n\n".join(filter(None, parts)), parts[0], Act.REQUEST, extra={"task": task.id}
        )
        with self._post.batch() as batch:
            batch.ask_for(assignment.assigner, draft, assignment.cause, {"task": task.id})
        self.write(task, HARNESS, f"goes to {assignment.owner}", {"status": DOING})

    def promised(self, job_id: str, asker: str) -> list[Job]:
        """Tasks assigned for a job whose requests are still to come, unless nothing will make them ready."""
        with self._journal.locked():
            live = assignments(self._journal)
            unsent = [
                a for a in live.values() if (a.cause, a.assigner) == (job_id, asker) and not (a.claimed or a.request)
            ]
            if not unsent:
                return []
            moving = self._under_way(self.files.all(), live, asker)
            return [Job(a.task, a.owner, asker, Act.REQUEST, job_id, None, False) for a in unsent if a.task in moving]

    def _under_way(self, tasks: Mapping[str, Task], live: Mapping[str, Assignment], asker: str) -> set[str]:
        """The tasks that are done, or will be without a further step by the asker."""
        moving = {key for key, task in tasks.items() if task.status == DONE}
        moving |= {
            key for key, a in live.items() if a.request or (a.claimed and a.owner != asker and not self._is_left(a))
        }
        waiting = {
            key for key, a in live.items() if key in tasks and not a.claimed and self._can_work(a.owner)
        } - moving
        while ready := {key for key in waiting if moving.issuperset(tasks[key].after)}:
            moving |= ready
            waiting -= ready
        return moving

    def _is_left(self, assignment: Assignment) -> bool:
        """Whether an agent has claimed a task and gone idle without finishing it. Nothing will wake it for that."""
        agent = self._roster.find(assignment.owner) if assignment.claimed else None
        if not agent or traits_of(agent).style is not Style.TURNS:
            return False
        return not (
            self._activity.of(agent.id).turn or self._inboxes.unread(agent.id) or self._ledger.oldest_debt(agent.id)
        )

    def assigners(self) -> set[str]:
        return {assignment.assigner for assignment in assignments(self._journal).values()}

    def alerts(self) -> list[Alert]:
        with self._journal.locked():
            tasks = self.files.all()
            alerts = [alert._replace(task=task.id) for task in tasks.values() for alert in self._alerts_of(task, tasks)]
            for left in filter(self._is_left, assignments(self._journal).values()):
                text = f"{left.owner} claimed task {left.task}, and has gone idle without finishing it"
                fix = f"hive task assign {left.task} {left.owner}, or hive task done {left.task}"
                alerts.append(Alert("task", text, fix, task=left.task))
        if circle := find_circle(tasks):
            fix = f"hive task edit {circle[0]} --after ''"
            alerts.append(Alert("task", f"tasks wait for each other: {' → '.join(circle)}", fix, task=circle[0]))
        return alerts

    needs = alerts  # Its released name.

    def _alerts_of(self, task: Task, tasks: Mapping[str, Task]) -> Iterator[Alert]:
        edit, reassign = f"edit {self._journal.layout.path(task.file)}", f"hive task assign {task.id} ID"
        if trouble := task.error or task.warning:
            yield Alert("task", trouble, edit)
        if task.error or task.status == DONE:
            return
        if missing := [key for key in task.after if key not in tasks]:
            yield Alert("task", f"task {task.id} waits for {missing[0]}, which does not exist", edit)
        if trouble := self._trouble_of_owner(task):
            yield Alert("task", f"task {task.id} belongs to {task.owner}, who {trouble}: {task.title}", reassign)
        elif task.status == BLOCKED:
            yield Alert(
                "task", f"task {task.id} is blocked: {task.title}", f"hive task show {task.id}, then {reassign}"
            )

    def _trouble_of_owner(self, task: Task) -> str | None:
        if task.owner in (None, HUMAN):
            return None
        if not (agent := self._roster.find(self.mailbox_of(task) or "")):
            return "is no agent"
        if agent.archived:
            return "is archived"
        return "cannot work" if agent.error or self._activity.of(agent.id).fault else None
