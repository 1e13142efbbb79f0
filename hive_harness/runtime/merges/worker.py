"""Work through one repository's merge queue.

Branches that are checked in the same way are merged one after another in a scratch worktree, and checked once. If that
passes, `hive/main` moves to the checked commit in one step. If not, each half is tried alone, the older first.
"""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from hive_harness.base.disk_space import SHORTAGES
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.git import GitError
from hive_harness.base.locks import FileLock
from hive_harness.base.processes import Wakeup, wait_until
from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import Act
from hive_harness.parts import Parts
from hive_harness.runtime.branches import check_of, require_sound
from hive_harness.runtime.launch import confinement, preload, signature_of
from hive_harness.runtime.merges import outcomes
from hive_harness.runtime.merges.processes import Callers, Workers
from hive_harness.runtime.runner_pool import STOP_SIGNALS
from hive_harness.store.alerts import Alert
from hive_harness.store.events import BranchQueued
from hive_harness.store.journal import FrozenError
from hive_harness.store.layout import HARNESS, HUMAN, MAIN, branch_of
from hive_harness.work import checkouts, checks, integration, merging
from hive_harness.work.checks import CannotCheckError, Check
from hive_harness.work.merging import Rejection
from hive_harness.work.repository import Repository
from hive_harness.work.shell import Failure, StoppedError

_WAIT_FOR_ARRIVALS = 5
_WAIT_WHILE_FROZEN = 0.5
_LOOK_EVERY = 0.25
_MOST_LANES = 1000


class Worker:
    def __init__(self, hive: Parts, repository: str) -> None:
        self._hive, self._repository = hive, repository
        self._pid_file = Workers(hive).pid_file(repository)
        self._stopping = False
        Wakeup().on(STOP_SIGNALS, self._stop)

    def _stop(self) -> None:
        self._stopping = True

    def _must_stop(self) -> bool:
        return self._stopping or not self._pid_file.is_own()

    def run(self) -> None:
        preload()
        hive, running = self._hive, dict[str, Future[None]]()
        with ThreadPoolExecutor(_MOST_LANES) as threads:
            try:
                while True:
                    with hive.journal.locked():
                        pending = [] if self._must_stop() else hive.merge_queue.pending(self._repository)
                        if not pending and not running:
                            if self._pid_file.is_own():
                                self._pid_file.withdraw()
                            return
                    for name in {_lane_of(hive, request) for request in pending} - running.keys():
                        running[name] = threads.submit(Lane(hive, self._repository, name, self._must_stop).run)
                    done = wait(running.values(), _LOOK_EVERY, FIRST_COMPLETED).done
                    for name in [name for name, lane in running.items() if lane in done]:
                        running.pop(name).result()
            finally:
                self._stop()


def _lane_of(hive: Parts, request: BranchQueued) -> str:
    """The checks on this machine take turns. Those on nodes do so only where they are for the same branch."""
    agent = hive.roster.find(request["agent"])
    return merging.target_of(request) if agent and agent.runs_on else ""


class Lane:
    """The requests that are checked one after another."""

    def __init__(self, hive: Parts, repository: str, name: str, must_stop: Callable[[], bool]) -> None:
        self._hive, self._queue, self._repository = hive, hive.merge_queue, repository
        self._name, self._must_stop = name, must_stop
        self._problem = f"merges-{signature_of(repository)}"
        self._failures: dict[str, Failure] = {}
        """By tree, for one batch. Once the older half has landed, the rest makes the tree that has just failed."""
        self._killed: set[str] = set()  # The trees whose check was killed once. Their requests stay in the queue.

    def run(self) -> None:
        try:
            with self._hive.call():
                self._drain()
        except FrozenError:
            time.sleep(_WAIT_WHILE_FROZEN)

    def _pending(self) -> list[BranchQueued]:
        return [one for one in self._queue.pending(self._repository) if _lane_of(self._hive, one) == self._name]

    def _drain(self) -> None:
        while self._close_done(self._pending()) and not self._must_stop():
            # Other hives may merge into the same branch. Without this lock that is safe too, but may waste a check.
            lock = None if self._name else FileLock(Path(self._repository, "hive-merge.lock"))
            if lock and not lock.acquire(0.5):
                continue
            try:
                wait_until(lambda: not Callers(self._hive.layout).is_any_arriving(), _WAIT_FOR_ARRIVALS)
                self._failures.clear()
                self._merge(self._next_batch())
            except StoppedError:
                return
            finally:
                if lock:
                    lock.release()

    def _close_done(self, requests: list[BranchQueued]) -> list[BranchQueued]:
        """Gives those that are still pending."""
        for request in requests:
            if self._queue.is_pending(request["id"]):
                outcomes.close_if_done(self._hive, request)
        return [request for request in requests if self._queue.is_pending(request["id"])]

    def _next_batch(self) -> list[BranchQueued]:
        pending = self._pending()
        kinds = list(map(self._kind_of_check, pending))
        return [request for request, kind in zip(pending, kinds, strict=True) if kind == kinds[0]]

    def _kind_of_check(self, request: BranchQueued) -> object:
        if not (agent := self._hive.roster.find(request["agent"])) or agent.error:
            return request["id"]
        caller = self._hive.roster.find(request["actor"])
        sandbox = caller.id if caller and caller.sandbox and not agent.sandbox else None
        return agent.integration_branch, checks.signature_of(agent), sandbox

    def _merge(self, batch: list[BranchQueued]) -> None:
        if not (batch := self._close_done(batch)):
            return
        try:
            suspects = self._attempt(batch)
        except (HiveError, OSError) as error:
            # None of these says anything about the branches. The next worker tries again.
            if isinstance(error, StoppedError | FrozenError) or getattr(error, "errno", None) in SHORTAGES:
                raise
            suspects = batch if len(batch) > 1 else []
            if not suspects:
                self._give_up(batch[0], error if isinstance(error, HiveError) else HiveError(cause_of(error)))
        if suspects:
            middle = len(suspects) // 2
            self._merge(suspects[:middle])
            self._merge(suspects[middle:])
        self._close_done(batch)

    def _attempt(self, batch: list[BranchQueued]) -> list[BranchQueued]:
        """Gives the requests that failed the check together, if there are several."""
        hive = self._hive
        agent, caller = hive.roster.named(batch[0]["agent"]), hive.roster.find(batch[0]["actor"])
        hive.journal.require_thawed()  # Or those definitions, and so the check, may be of another time.
        require_sound(agent, caller)
        check, (project, main, _) = check_of(hive, agent, self._must_stop, caller), merging.tips(agent)
        if str(project.shared_folder()) != self._repository:
            raise HiveError(f"{agent.id} has moved to another repository", fix="give it its old cwd, and merge again")
        if (into := merging.target_of(batch[0])) != agent.integration_branch:
            raise HiveError(f"{agent.id} no longer works on {into}", fix="merge again")
        integration.require_free(project, into)
        with checkouts.scratch(hive.layout, project, main, confinement(hive.layout, agent, caller)) as scratch:
            merged, rejection = self._combine(scratch, project, batch)
            commit, tree = scratch.head(), scratch.tree_of("HEAD")
            failure = (self._failures.get(tree) or check.run(scratch)) if merged else None
        if rejection:
            outcomes.reject(hive, batch[0], rejection)
        elif not failure:
            self._land(project, check, merged, commit, main)
        elif failure.was_killed and tree not in self._killed:
            self._killed.add(tree)
        elif len(merged) > 1:
            self._failures[tree] = failure
            return merged
        else:
            on_base = self._on_base(check, main, failure)
            rejection = merging.failed_check(branch_of(merged[0]["agent"]), into, failure, on_base)
            outcomes.reject(hive, merged[0], rejection)
        return []

    def _combine(
        self, scratch: Repository, project: Repository, batch: list[BranchQueued]
    ) -> tuple[list[BranchQueued], Rejection | None]:
        """Only the first can be rejected. A later one may conflict with work that will not land, so it waits."""
        merged: list[BranchQueued] = []
        for request in batch:
            if not project.changed_files(f"{scratch.head()}...{request['tip']}"):
                continue
            if not (rejection := merging.merge_in(scratch, project, request)):
                merged.append(request)
            elif request is batch[0]:
                return [], rejection
        return merged, None

    def _on_base(self, check: Check, main: str, failure: Failure) -> Failure | None:
        if not failure.has_started:  # What it needs may have gone from the machine since the base was checked.
            check.forget(main)
        try:
            return check.on_base(main)
        except CannotCheckError:
            if not failure.has_started:
                raise
        return None  # The branch has added what the check needs, so the failure is its own.

    def _land(self, project: Repository, check: Check, merged: list[BranchQueued], commit: str, main: str) -> None:
        if not merged or not all(self._queue.is_pending(request["id"]) for request in merged):
            return
        check.remember(commit)
        into = merging.target_of(merged[0])
        moved = integration.unchecked_move(project) if into == MAIN else None
        try:
            integration.move(project, commit, main, into)
        except GitError:
            if project.tip_of(into) == main:
                raise
            return  # Somebody moved it during the check. The requests are tried again from there.
        check.clear_alert()
        self._hive.problems.clear(self._problem)
        if moved:  # Its alert ends with this move, and must not go unseen.
            text = f"{moved.text}.\n\nThe queue has since merged on top of that, as {commit[:10]}."
            self._hive.post.send(HARNESS, Draft([HUMAN], text, f"{MAIN} was moved", Act.INFORM, needs_human=True))

    def _give_up(self, request: BranchQueued, error: HiveError) -> None:
        # An agent can only pass it on. A check that cannot start has an alert of its own.
        if request["actor"] != HUMAN and not isinstance(error, CannotCheckError):
            text, fix = f"{branch_of(request['agent'])} cannot be merged: {error.text}", error.fix or "fix that"
            self._hive.problems.report(
                self._problem, Alert("merge", text, f"{fix}; then hive merge {request['agent']}")
            )
        outcomes.give_up(self._hive, request, error)
