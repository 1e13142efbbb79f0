"""`hive merge`: put a branch in the queue, and wait for the result."""

import contextlib
import math
import os
import time
from collections.abc import Callable
from typing import NotRequired, TypedDict

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.processes import wait_until
from hive_harness.base.text import one_line, well_formed
from hive_harness.parts import Parts
from hive_harness.runtime.branches import WAIT_FOR_TURN_END, Warn, save_finished_work, worktree_of
from hive_harness.runtime.merges.outcomes import error_of
from hive_harness.runtime.merges.processes import Callers, Workers, worker_log
from hive_harness.runtime.waiting import changes
from hive_harness.store.events import BranchQueued, MergeOutcome
from hive_harness.store.layout import HUMAN
from hive_harness.store.pid_file import PidFile
from hive_harness.work import integration, merging
from hive_harness.work.repository import GITLINK, DiffEntry

# A supervisor from before an upgrade starts no worker.
_WAIT_FOR_SUPERVISOR = 3.0
_MOST_STARTS = 5
_WAIT_FOR_EXIT = 10


class MergeResult(TypedDict):
    agent: str
    into: NotRequired[str]  # The goal's branch, for a member of a goal's team. Otherwise it is hive/main.
    commit: str | None  # The new commit of that branch; None if there was nothing to merge, or it is still `queued`.
    queued: NotRequired[bool]  # The time ran out. The merge goes on, and its result comes as mail.
    left_out: NotRequired[list[str]]  # Files in the worktree that look like secrets, or links to the user's own.


class MergeCall:
    def __init__(
        self, hive: Parts, caller: str, warn: Warn, is_gone: Callable[[], bool], timeout: float | None
    ) -> None:
        self._hive, self._caller, self._warn, self._is_gone = hive, caller, warn, is_gone
        self._by_mail, self._timeout = caller == HUMAN or timeout is not None, math.inf if timeout is None else timeout
        self._deadline = time.monotonic() + self._timeout
        self._workers, self._callers = Workers(hive), Callers(hive.layout)

    def merge(self, agent: Agent) -> MergeResult:
        """Raises HiveError unless the branch is merged, has nothing to merge, or is still in the queue."""
        result = MergeResult(agent=agent.id, commit=None)
        self._require_same_goal(agent)
        if agent.goal:
            result["into"] = agent.integration_branch
        with contextlib.ExitStack() as waiting:
            with self._callers.arriving():
                if left_out := self._save(agent):
                    result["left_out"] = left_out
                project, main, tip = merging.tips(agent)
                brought = project.changes("diff", f"{main}...{tip}", "--")
                if not brought and not self._pending(agent, tip):
                    # That may be how the work got there.
                    if not agent.goal and (moved := integration.unchecked_move(project)):
                        self._warn(str(moved))
                    return result
                submodules = [change for change in brought if change.mode == GITLINK]
                self._require_saved_submodules(agent, submodules)
                repository = str(project.shared_folder())
                with self._hive.journal.locked():
                    request = self._pending(agent, tip) or self._enqueue(agent, repository, tip)
                    record = waiting.enter_context(self._callers.waiting_for(request["id"]))
            if not (outcome := self._wait(request, record)):
                return result | {"queued": True}
        if worktree := self._hive.remote_worktrees.get(self._caller):
            worktree.send_branches()  # To resolve a conflict, it must have what it conflicts with.
        if outcome["kind"] == "merge_rejected" and agent.id == self._caller:
            self._warn(outcome["details"])
        if error := error_of(self._hive, outcome):
            raise error
        for name in merging.unpushed_submodules(project, submodules):
            self._warn(f"the submodule {name} may have new commits; push them from {project.folder / name}")
        self._catch_up()
        return result | {"commit": outcome["commit"]} if outcome["kind"] == "merged" else result

    def _require_same_goal(self, agent: Agent) -> None:
        if (caller := self._hive.roster.find(self._caller)) and caller.goal != agent.goal:
            raise HiveError(f"{agent.id} is not in your team", fix="merge only your teammates' branches")

    def _save(self, agent: Agent) -> list[str]:
        patience = min(WAIT_FOR_TURN_END, self._timeout / 2)
        left_out, trouble = save_finished_work(self._hive, agent, self._caller, self._warn, patience)
        if trouble:
            raise HiveError(f"not merged: {trouble.text}", fix=trouble.fix)
        if left_out:
            self._warn(f"never committed, as secrets or links to your own files: {one_line(', '.join(left_out), 1000)}")
        return list(map(well_formed, left_out))

    def _require_saved_submodules(self, agent: Agent, moved: list[DiffEntry]) -> None:
        """Until a save has seen it, a pointer may be stale, or name a commit that only the worktree has."""
        if moved and agent.id != self._caller and self._hive.activity.of(agent.id).is_at_work:
            text = f"not merged: {agent.id} is at work, and its branch moves the submodule {one_line(moved[0].name)}"
            raise HiveError(text, fix="merge it when its turn has ended")

    def _pending(self, agent: Agent, tip: str) -> BranchQueued | None:
        """The same request, from a call that was killed or timed out. It is waited for, and not made twice."""
        same = self._caller, agent.id, tip
        pending = self._hive.merge_queue.pending()
        return next((one for one in pending if (one["actor"], one["agent"], one["tip"]) == same), None)

    def _enqueue(self, agent: Agent, repository: str, tip: str) -> BranchQueued:
        turn = self._hive.activity.of(self._caller).turn
        request = BranchQueued(
            kind="branch_queued",
            actor=self._caller,
            agent=agent.id,
            id=f"merge-{os.urandom(6).hex()}",
            repository=repository,
            tip=tip,
            into=agent.member_of.branch if agent.member_of else None,
            by_mail=self._by_mail,
            job=turn.job if turn else None,
            turn=turn.id if turn else None,
            conversation=turn.conversation if turn else None,
        )
        self._hive.journal.append(request)
        if not self._hive.supervisor():
            self._workers.start(repository)
        return request

    def _wait(self, request: BranchQueued, record: PidFile) -> MergeOutcome | None:
        hive, repository, starts = self._hive, request["repository"], 0
        pid_file, seen_at = self._workers.pid_file(repository), time.monotonic()
        with contextlib.closing(changes(hive)) as news:
            for _ in news:
                with hive.journal.locked():
                    if outcome := hive.merge_queue.outcome(request["id"]):
                        break
                    if self._is_gone() or time.monotonic() >= self._deadline:
                        record.withdraw()  # Under the lock: the result is either read here or sent as mail.
                        return None
                if pid_file.live():
                    seen_at = time.monotonic()
                elif starts >= _MOST_STARTS:
                    raise HiveError("the merge queue's worker keeps ending", fix=f"see {worker_log(hive.layout)}")
                elif not hive.supervisor() or time.monotonic() - seen_at > _WAIT_FOR_SUPERVISOR:
                    starts += self._workers.start(repository)
        # So that a command leaves no process behind, unless there is more for it to do.
        if not hive.supervisor() and (worker := pid_file.live()):
            wait_until(lambda: not worker.alive or hive.merge_queue.pending(repository), _WAIT_FOR_EXIT)
        return outcome

    def _catch_up(self) -> None:
        """A lead that merges and then runs the tests must not test what it had before."""
        if (caller := self._hive.roster.find(self._caller)) and caller.worktree:
            try:
                obstacle = worktree_of(self._hive, caller).catch_up()
            except HiveError as error:
                obstacle = str(error)
            if obstacle:
                self._warn(f"your own worktree has not caught up with {caller.integration_branch}: {obstacle}")
