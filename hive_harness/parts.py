"""The parts of one open hive, wired together."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hive_harness.agents.activity import Activity, ActivityView
from hive_harness.agents.approvals import Approvals, ApprovalsView
from hive_harness.agents.registry import Registry
from hive_harness.agents.roster import Roster
from hive_harness.agents.spending import Spending, SpendingView
from hive_harness.agents.state import StateFiles
from hive_harness.agents.vendor_waits import VendorWaits, VendorWaitsView
from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath, list_names
from hive_harness.base.processes import ProcessId
from hive_harness.history.guard import GitGuard
from hive_harness.mail.earlier_drafts import EarlierDrafts
from hive_harness.mail.inboxes import Inboxes
from hive_harness.mail.ledger import Ledger, LedgerView
from hive_harness.mail.outboxes import Outboxes
from hive_harness.mail.post import Post
from hive_harness.mail.router import Router
from hive_harness.mail.stuck import StuckMail
from hive_harness.mail.turns import Turns
from hive_harness.store import forge_settings, scaffold
from hive_harness.store.alerts import Problems
from hive_harness.store.goal_records import GoalsView
from hive_harness.store.journal import FrozenError, Journal, now_ms
from hive_harness.store.layout import AGENTS, HUMAN, Layout, find_home
from hive_harness.store.pid_file import PidFile
from hive_harness.store.secrets import Secrets
from hive_harness.store.settings import SettingsFile
from hive_harness.work.board import Board
from hive_harness.work.goals import Goals
from hive_harness.work.merge_queue import MergeQueue, MergeQueueView
from hive_harness.work.runs import RunsView
from hive_harness.work.schedules import Schedules, SchedulesView
from hive_harness.work.tasks import AssignmentsView, TaskFlow, Tasks

if TYPE_CHECKING:
    from hive_harness.history.committer import Committer
    from hive_harness.memory import Memory
    from hive_harness.runtime.cluster.worktree import RemoteWorktree


_MANY_RETIRED = 100
_VIEWS = (
    *(LedgerView, ActivityView, ApprovalsView, SpendingView, VendorWaitsView),
    *(AssignmentsView, SchedulesView, RunsView, MergeQueueView, GoalsView),
)


class Parts:
    """Any number of threads and processes may use one home at once."""

    def __init__(self, home: StrPath | None = None, *, loads_model: bool = True) -> None:
        """Without `loads_model`, a search by meaning runs in a child process, so that this one stays small."""
        self._loads_model = loads_model
        self.layout = Layout(find_home(home))
        self.settings = SettingsFile(self.layout)
        self.settings.require_known_format()
        self._guard = GitGuard(self.layout)
        self.secrets = Secrets(
            self.layout, self._settings_with_variables, lambda: forge_settings.tokens(self.settings.current().projects)
        )
        self.journal = Journal(self.layout, [view() for view in _VIEWS], self._guard, self.call, self.secrets)
        self.problems = Problems(self.layout)
        self.goals = Goals(self.journal, self.settings)
        self.roster = Roster(self.layout, self.settings, self.goals.retired)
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
        self.merge_queue = MergeQueue(self.journal)
        promised = self.task_flow.promised, self.merge_queue.promised
        self.turns = Turns(
            self.journal, self.activity, self.ledger, self.post, self.inboxes, self._guard.folder, *promised
        )
        self.schedules = Schedules(self.journal, self.ledger, self.post, self.inboxes)
        self.board = Board(self.journal)
        self.spending = Spending(self.journal, self.goals)
        self.vendor_waits = VendorWaits(self.journal)
        self.remote_worktrees: dict[str, RemoteWorktree] = {}
        """By agent. Only the runner of an agent that is on a node can reach its worktree."""
        self._committing, self._calling = threading.Lock(), threading.local()
        self._earlier_drafts = EarlierDrafts(self.layout)
        if not self._earlier_drafts.are_listed():
            with contextlib.suppress(HiveError, OSError):  # Reading must work. Until they are, no Markdown is sent.
                if not self._guard.why_frozen():
                    self._earlier_drafts.write_list()

    @property
    def home(self) -> Path:
        return self.layout.home

    @property
    def root(self) -> Path:
        """`<home>/hive`, the git repository."""
        return self.layout.root

    @functools.cached_property
    def committer(self) -> "Committer":
        from hive_harness.history.committer import Committer

        return Committer(
            self.journal,
            self.problems,
            lambda: [path for turn in self.activity.open_turns().values() for path in turn.files],
        )

    @functools.cached_property
    def memory(self) -> "Memory":
        from hive_harness.memory import Memory

        return Memory(self.journal, self.settings, self.roster, self.call, loads_model=self._loads_model)

    def _settings_with_variables(self) -> Iterator[tuple[str, str]]:
        yield "", repr(self.settings.current())
        for agent in self.roster.all():
            yield from agent.env.items()

    def token_variables(self) -> set[str]:
        """Those that may hold a forge's token."""
        return forge_settings.token_variables(self.settings.current().projects, has_linked_goals=self.goals.has_links())

    def supervisor(self) -> ProcessId | None:
        return PidFile.of_supervisor(self.layout).live()

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Surrounds a change. With no supervisor up, it routes mail before and commits after. May be nested."""
        if getattr(self._calling, "is_inside", False):
            yield
            return
        if why := self._guard.why_frozen():
            raise FrozenError(why)
        self.secrets.is_stale = True
        if not self.supervisor():
            self.router.route(patient=True)
        self._calling.is_inside = True
        try:
            yield
        finally:
            self._calling.is_inside = False
            # Asked again: a supervisor that has stopped since may have made its last commit before our change.
            if not self.supervisor():
                self.settle()
            self.router.empty_trash()

    def catch_up(self) -> None:
        """With no supervisor up, route the mail that waits and take in hand edits."""
        if not self.supervisor() and not getattr(self._calling, "is_inside", False):
            self.secrets.is_stale = True
            self._keep_page_from_git()  # The scan must see a file of the user's that has taken the page's place.
            hints = self.committer.scan_ahead(self._places())  # Git may need as long as the next two steps.
            self.router.route(patient=True)
            self.reconcile()
            # Most reads find nothing new, and should not pay for the page.
            if self._commit(hints()) or PidFile.of_supervisor(self.layout).dead():
                self._refresh_page()

    def _places(self) -> list[str] | None:
        """All but the folders of ended goals' members, once those are many. The next write commits an edit in one."""
        if len(retired := self.roster.retired()) < _MANY_RETIRED:
            return None
        agents = (f"{AGENTS}/{name}" for name in list_names(self.root / AGENTS) if name not in retired)
        return [*agents, *(set(list_names(self.root)) - {AGENTS, ".git"})]

    def reconcile(self, hints: set[str] | None = None) -> None:
        """Act on hand edits: to mail, agents, tasks and goals. Then sync the registry."""
        with self.journal.locked():
            if self.journal.frozen:
                return
            scaffold.make_folders(self.layout)
            self._earlier_drafts.write_list()
            for owner in (owners := (HUMAN, *self.roster.folders())):
                self.inboxes.file_done(owner)
            for owner in self.ledger.filers(owners):
                self.stuck.catch_repeats(owner, self.inboxes.unread(owner))
            self.turns.refuse_for_the_absent(self.roster)
            self.task_flow.advance()
            self.goals.take_in(hints)
            self.registry.sync()

    def settle(self, hints: set[str] | None = None) -> None:
        """Reconcile, and commit. `hints` are the paths where hand edits may be; None is anywhere."""
        self.reconcile(hints)
        self._commit(hints)
        if not self.supervisor():
            self._refresh_page()

    def settle_if_due(self, hints: set[str]) -> float | None:
        """The supervisor's `settle`, which lets events wait for each other. Call it again in the seconds it gives."""
        began = now_ms()
        self.reconcile(hints)
        self._prepare_commit(hints)
        with self._committing:
            due_in = self.committer.commit_if_due(hints, began)
        self.router.empty_trash()
        return due_in

    def _commit(self, hints: set[str] | None) -> bool:
        """Tells whether the status page is likely to be out of date."""
        has_page = self._prepare_commit(hints)
        with self._committing:
            made = self.committer.commit(hints)
        self.router.empty_trash()
        return bool(made) or self.committer.waiting or not has_page

    def _prepare_commit(self, hints: set[str] | None) -> bool:
        """Keep the status page and secrets from git. Tells whether there is such a page."""
        has_page = self._keep_page_from_git()
        if hints is None or hints:
            self.secrets.learn()
        return has_page

    def _keep_page_from_git(self) -> bool:
        with contextlib.suppress(HiveError, OSError):  # The commit meets the same, and reports it.
            from hive_harness.history.page_file import PageFile

            return PageFile(self.layout).keep_from_git()
        return False

    def _refresh_page(self) -> None:
        with contextlib.suppress(OSError):  # Out of file handles, even the import fails. The call's work is done.
            from hive_harness.runtime.status_page import refresh

            refresh(self)

    def close(self) -> None:
        """Close the index. The hive may still be used: it opens it again."""
        self.journal.close()


def create_hive(home: StrPath | None = None) -> Parts:
    """Make a hive, or open the one that is there and add what it lacks."""
    from hive_harness.history.git import init_repository
    from hive_harness.schemas import schema_files

    scaffold.write_settings(Layout(find_home(home)))
    parts = Parts(home)
    scaffold.make_folders(parts.layout)
    init_repository(parts.layout)
    scaffold.complete(parts.journal, schema_files())
    parts.catch_up()
    return parts
