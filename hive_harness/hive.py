"""`Hive` wires the parts together. It does everything but run agents, with or without a supervisor."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hive_harness.agents import editing
from hive_harness.agents.activity import Activity, ActivityView
from hive_harness.agents.approvals import Approvals, ApprovalsView
from hive_harness.agents.definition import Agent
from hive_harness.agents.registry import Registry
from hive_harness.agents.roster import Roster
from hive_harness.agents.spending import Spending, SpendingView
from hive_harness.agents.state import StateFiles
from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath
from hive_harness.base.processes import ProcessId
from hive_harness.mail.drafts import read_draft
from hive_harness.mail.inboxes import Inboxes
from hive_harness.mail.ledger import Ledger, LedgerView
from hive_harness.mail.message import Message
from hive_harness.mail.outboxes import Outboxes
from hive_harness.mail.post import Post
from hive_harness.mail.router import Router
from hive_harness.mail.stuck import StuckMail
from hive_harness.mail.turns import Turns
from hive_harness.store import scaffold
from hive_harness.store.journal import Journal, View
from hive_harness.store.layout import HUMAN, Layout, find_home
from hive_harness.store.needs import Problems
from hive_harness.store.presence import Presence
from hive_harness.store.settings import SettingsFile
from hive_harness.work.assignments import AssignmentsView
from hive_harness.work.board import Board
from hive_harness.work.runs import RunsView
from hive_harness.work.schedules import Schedules, SchedulesView
from hive_harness.work.task_flow import TaskFlow
from hive_harness.work.tasks import Tasks

if TYPE_CHECKING:
    from hive_harness.memory import Memory
    from hive_harness.store.committer import Committer


_VIEWS: tuple[type[View], ...] = (
    LedgerView,
    ActivityView,
    ApprovalsView,
    SpendingView,
    AssignmentsView,
    SchedulesView,
    RunsView,
)


class Hive:
    """An open hive. Any number of threads and processes may use one home at once. Misuse raises HiveError."""

    def __init__(self, home: StrPath | None = None) -> None:
        self.layout = Layout(find_home(home))
        self.settings = SettingsFile(self.layout)
        self.settings.require_known_format()
        self.journal = Journal(self.layout, [view() for view in _VIEWS])
        self.problems = Problems(self.layout)
        self.roster = Roster(self.layout, self.settings)
        self.activity = Activity(self.journal)
        self.approvals = Approvals(self.journal)
        self.state = StateFiles(self.journal)
        self.registry = Registry(self.journal, self.roster, self.activity)
        self.ledger = Ledger(self.journal)
        self.outboxes = Outboxes(self.layout, self.roster)
        self.post = Post(self.journal, self.settings, self.roster, self.activity, self.ledger, self.outboxes)
        self.router = Router(self.journal, self.outboxes, self.ledger, self.post)
        self.inboxes = Inboxes(self.journal, self.ledger)
        self.stuck = StuckMail(self.journal, self.roster, self.ledger, self.post, self.inboxes)
        self.task_flow = TaskFlow(self.journal, self.roster, self.activity, self.ledger, self.post, self.inboxes)
        self.tasks = Tasks(self.journal, self.roster, self.activity, self.task_flow)
        self.turns = Turns(self.journal, self.activity, self.ledger, self.post, self.inboxes, self.task_flow.promised)
        self.schedules = Schedules(self.journal, self.ledger, self.post, self.inboxes)
        self.board = Board(self.journal)
        self.spending = Spending(self.journal)
        self._committing = threading.Lock()

    @classmethod
    def init(cls, home: StrPath | None = None) -> "Hive":
        """Make a hive, or open the one that is there and add what it lacks."""
        scaffold.write_settings(Layout(find_home(home)))
        hive = cls(home)
        scaffold.complete(hive.journal)
        with hive.call():
            return hive

    @property
    def home(self) -> Path:
        return self.layout.home

    @property
    def root(self) -> Path:
        """`<home>/hive`, the git repository."""
        return self.layout.root

    @functools.cached_property
    def committer(self) -> "Committer":
        from hive_harness.store.committer import Committer

        return Committer(
            self.journal, self.problems, lambda: [turn.record for turn in self.activity.open_turns().values()]
        )

    @functools.cached_property
    def memory(self) -> "Memory":
        from hive_harness.memory import Memory

        return Memory(self.journal, self.settings, self.roster, self.call)

    def supervisor(self) -> ProcessId | None:
        return Presence.of_supervisor(self.layout).live()

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Surrounds each public call. With no supervisor up, the caller does a supervisor's chores."""
        if not self.supervisor():
            self.router.route()
        try:
            yield
        finally:
            # Asked again: a supervisor that has stopped since may have made its last commit before our change.
            if not self.supervisor():
                self.settle()

    def reconcile(self) -> None:
        """Draw the consequences of hand edits."""
        with self.journal.locked():
            scaffold.make_folders(self.layout)
            for owner in (HUMAN, *self.roster.folders()):
                self.inboxes.file_done(owner)
            self.turns.refuse_for_the_absent(self.roster)
            self.task_flow.advance()
            self.registry.sync()

    def settle(self, hints: set[str] | None = None) -> None:
        """Reconcile, and commit. `hints` are the paths where hand edits may be; None is anywhere."""
        self.reconcile()
        with self._committing:
            self.committer.commit(hints)
        self.router.empty_trash()

    def ensure_agent(self, agent_id: str, /, **keys: Any) -> Agent:
        """Add an agent, or change just these keys of its `identity.md`. A key may be dotted; None removes it."""
        with self.call():
            agent = editing.ensure_agent(self.journal, self.settings.current(), agent_id, keys)
            if self.supervisor():  # So that the registry shows it on return. With none, the call's end sees to that.
                self.reconcile()
            return agent

    def join(self, agent_id: str) -> Agent:
        """The agent with this id; if there is none, it is added as one that the hive does not start."""
        return self.roster.find(agent_id) or self.ensure_agent(agent_id, provider="external")

    def agents(self) -> list[Agent]:
        with self.call():
            return self.roster.all()

    def send(
        self,
        to: str | Sequence[str],
        body: Any,
        *,
        sender: str = HUMAN,
        subject: str | None = None,
        act: str | None = None,
        in_reply_to: str | None = None,
        needs_human: bool = False,
    ) -> Message:
        """Returns once the message is in each inbox. With no `act` it is a request, or `done` if it answers a job."""
        values = {"subject": subject, "act": act, "in_reply_to": in_reply_to, "needs_human": needs_human}
        draft = read_draft({"to": to, "body": body, **values})
        with self.call():
            sender = self.roster.mailbox(sender)
            self.router.route([sender])  # What it wrote earlier arrives earlier.
            return self.post.send(sender, draft)

    def inbox(self, owner: str = HUMAN) -> list[Message]:
        """Unread mail, oldest first."""
        with self.call():
            return self.inboxes.messages(self.roster.mailbox(owner))

    def ack(self, owner: str, message_id: str) -> None:
        """Mark mail as handled. Doing so twice is harmless."""
        with self.call():
            owner = self.roster.mailbox(owner)
            if message_id in self.inboxes.unread(owner):
                self.inboxes.mark_handled(owner, [message_id], owner)
            elif not self.inboxes.ever_had(owner, message_id):
                raise HiveError(f"{owner} has no message {message_id!r:.80}; `hive inbox {owner}` shows ids")

    def thread(self, message_id: str) -> list[Message]:
        """The whole conversation that a message is part of, oldest first."""
        with self.call():
            return self.inboxes.thread(message_id)

    def release(self, message_id: str) -> None:
        """Send held mail on, or give set-aside mail another try."""
        with self.call():
            self.stuck.release(message_id)

    def close(self) -> None:
        """Let go of the index. The hive may still be used: it opens it again."""
        self.journal.close()
