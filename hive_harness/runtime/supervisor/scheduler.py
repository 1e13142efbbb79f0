"""Work through the backlog: give the free slots to goals, and run each goal's next step in a thread of its own."""

import queue
import threading
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.text import well_formed
from hive_harness.base.watch import EVERYTHING
from hive_harness.parts import Parts
from hive_harness.runtime.goals.taken import follow_branches
from hive_harness.runtime.supervisor.threads import BackgroundThread
from hive_harness.store.goal_records import QUEUED, WAITING, WORKING, Goal
from hive_harness.store.journal import FrozenError
from hive_harness.store.layout import GOALS, SETTINGS
from hive_harness.work.goals import rank_of
from hive_harness.work.shell import StoppedError

if TYPE_CHECKING:
    from hive_harness.runtime.goals.steps import Step

# For what sends no event: a folder appears, or a vendor's wait runs out.
_POLL_INTERVAL = 1.0
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 30.0


class _Retry(NamedTuple):
    at: float
    delay: float
    circumstances: object  # While these stay the same, an earlier try is pointless.


class Scheduler(BackgroundThread):
    def __init__(self, hive: Parts) -> None:
        self._hive = hive
        self._running: dict[str, threading.Thread] = {}
        self._retries: dict[str, _Retry] = {}
        self._has_goals = False
        self._changed: queue.SimpleQueue[str] = queue.SimpleQueue()
        super().__init__(self._work)

    def notice(self, changed: Collection[str], *, has_goal_event: bool) -> None:
        """Called by the supervisor after each step. A hive with no goal to work on pays nothing more."""
        paths = [path for path in changed if path in (EVERYTHING, SETTINGS) or path.startswith(GOALS)]
        for path in paths:
            self._changed.put(path)
        if paths or has_goal_event or (self._has_goals and changed):
            self.wanted.set()

    def stop(self) -> None:
        """A check is ended, and runs again under the next supervisor."""
        self._join()
        for thread in list(self._running.values()):
            thread.join()

    def _work(self) -> None:
        while True:
            if not self.wanted.wait(_POLL_INTERVAL if self._has_goals else None):
                self._changed.put(f"{GOALS}/")  # No file in particular, so only those of unfinished goals are read.
            self.wanted.clear()
            if self._stopping.is_set():
                return
            with self._hive.problems.reporting("goals", "goals"):
                self._has_goals = True  # If the look fails, it is tried again.
                self._look()

    def _look(self) -> None:
        hive = self._hive
        if hive.journal.frozen:
            return
        changed = {self._changed.get() for _ in range(self._changed.qsize())}
        if EVERYTHING in changed:
            follow_branches(hive)
        with hive.journal.locked():
            if hive.journal.frozen:
                return
            if changed:
                hive.goals.take_in(changed)
            else:
                hive.goals.look_for_problems()
            goals = [goal for goal in hive.goals.unfinished() if not goal.is_run]
            if goals:
                self._move_on(goals)
            self._has_goals = bool(goals)

    def _move_on(self, goals: list[Goal]) -> None:
        from hive_harness.runtime.goals.progress import next_step  # Slow, and most hives never need it.

        goals = [self._with_status(goal) if goal.has_team else goal for goal in goals]
        is_starting = [goal for goal in goals if goal.id in self._running and not goal.has_team]
        slots = self._hive.settings.current().max_goals - len(is_starting) - sum(one.status == WORKING for one in goals)
        for goal in sorted(goals, key=rank_of):
            if goal.id in self._running or not self._is_time_for(goal):
                continue
            if goal.has_team and goal.status == QUEUED and slots > 0:
                slots -= 1
                goal = self._hive.goals.update(goal, "goal_changed", "goes on", status=WORKING, reason=None)
            if not goal.has_team and (slots <= 0 or not self._hive.goals.can_start(goal)):
                continue
            may_step = goal.status == WORKING or goal.fault or goal.ending or not goal.has_team
            if may_step and (step := next_step(self._hive, goal)):
                slots -= not goal.has_team
                self._running[goal.id] = threading.Thread(target=self._run, args=(goal, step), daemon=True)
                self._running[goal.id].start()

    def _with_status(self, goal: Goal) -> Goal:
        """A goal that waits gives up its slot, and queues for one when it can go on."""
        from hive_harness.runtime.goals.progress import next_step, obstacle

        hive, step = self._hive, next_step(self._hive, goal)
        if goal.fault and not step:
            goal = hive.goals.update(goal, "goal_changed", "no longer has that fault", fault=None)
        if reason := goal.fault or (None if step else obstacle(hive, goal)):
            return hive.goals.set_status(goal, WAITING, reason)
        if goal.status == WORKING or goal.ending:
            return goal
        # A turn that was waiting for an approval goes on at once, slot or no slot.
        turns = hive.activity.open_turns()
        if any(member in turns and not turns[member].awaited for member in goal.members):
            return hive.goals.set_status(goal, WORKING, None)
        return hive.goals.set_status(goal, QUEUED, None)

    def _circumstances(self, goal: Goal) -> object:
        return goal.round, goal.keys, self._hive.settings.current()

    def _is_time_for(self, goal: Goal) -> bool:
        retry = self._retries.get(goal.id)
        return not retry or time.monotonic() >= retry.at or retry.circumstances != self._circumstances(goal)

    def _run(self, goal: Goal, step: "Step") -> None:
        before = self._retries.get(goal.id)
        delay = min(before.delay * 2, _LONGEST_RETRY) if before else _FIRST_RETRY
        try:
            is_done = False
            with self._hive.problems.reporting(f"goal-{goal.seq}", f"the steps of goal {goal.id}"):
                is_done = self._try(goal, step)
            if is_done:
                self._retries.pop(goal.id, None)
            else:
                self._retries[goal.id] = _Retry(time.monotonic() + delay, delay, self._circumstances(goal))
        finally:
            del self._running[goal.id]
            self.wanted.set()

    def _try(self, goal: Goal, step: "Step") -> bool:
        from hive_harness.runtime.goals.steps import alone_with, is_overtaken

        hive = self._hive
        try:
            with alone_with(hive, goal, self._stopping.is_set) as now:
                if now == goal:  # Otherwise the next look chooses again.
                    step(hive, goal, self._stopping.is_set)
        except StoppedError:
            return True
        except FrozenError:
            return False
        except (HiveError, OSError) as error:
            with hive.journal.locked():
                fault = well_formed(cause_of(error))
                if not is_overtaken(hive, goal) and hive.goals.named(goal.id).fault != fault:
                    facts = {"fault": fault, "status": WAITING, "reason": fault}
                    hive.goals.update(goal, "goal_changed", f"waits: {fault}", **facts)
            return False
        return True
