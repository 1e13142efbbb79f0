"""The supervisor's slow work, in other threads and processes so that mail never waits: commit, and index notes."""

import contextlib
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable

from hive_harness.base.files import stamp_of
from hive_harness.base.watch import EVERYTHING
from hive_harness.mail.turns import back_off
from hive_harness.memory.files import holds_notes, holds_results
from hive_harness.parts import Parts
from hive_harness.runtime.launch import python_command
from hive_harness.runtime.supervisor.notifier import Notifier
from hive_harness.runtime.supervisor.threads import BackgroundThread
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import AGENTS, BOARD, GOALS, SETTINGS, TASKS, memory_of, owner_of

_DEBOUNCE, _LONGEST_DELAY = 0.1, 2.0
_RETRY, _REPACK_AFTER = 1.0, 5.0
_TOLERATED_CRASHES = 3
# Notes come in bursts, and each miner pays for loading the model.
_SETTLE = 0.25
# A task's file changes several times before it has a result, and a search indexes what is new by itself.
_SETTLE_RESULTS = 5.0
_RESULTS = TASKS, GOALS, BOARD


class Housekeeper(BackgroundThread):
    """Commits what has changed, and repacks when all is quiet."""

    def __init__(self, hive: Parts, after_work: Callable[[], None]) -> None:
        self._after_work = after_work
        self._hive, self._notifier, self._lock = hive, Notifier(hive), threading.Lock()
        self._changed: set[str] = set()
        self.routing = False
        """Set by the supervisor while it is at work."""
        super().__init__(self._work)

    def add(self, changed: set[str]) -> None:
        if changed:
            with self._lock:
                self._changed |= changed
            self.wanted.set()

    def stop(self) -> None:
        self._join()
        self._notifier.stop()

    def _work(self) -> None:
        timeout: float | None = None
        is_behind = False
        while True:
            is_wanted = self.wanted.wait(timeout)
            if not self._debounce():
                return
            is_due, is_behind, timeout = is_wanted or is_behind, True, _RETRY
            with self._hive.problems.reporting("housekeeping", "the registry and commits"):
                if is_due:
                    due_in = self._settle()
                    if self._hive.committer.waiting:
                        due_in = min(due_in or _RETRY, _RETRY)
                    is_behind = due_in is not None
                    timeout = _REPACK_AFTER if due_in is None else max(due_in - _DEBOUNCE, 0)
                else:
                    self._hive.committer.tidy()
                    is_behind, timeout = False, None
            self._notifier.wanted.set()
            self._after_work()

    def _debounce(self) -> bool:
        """So that a burst is delivered first, and committed in few batches. False if we are to stop."""
        deadline = time.monotonic() + _LONGEST_DELAY
        self.wanted.clear()
        while not self._stopping.wait(_DEBOUNCE):
            is_busy = self.wanted.is_set() or self.routing
            self.wanted.clear()
            if not is_busy or time.monotonic() >= deadline:
                return True
        return False

    def _settle(self) -> float | None:
        """Gives the seconds after which what was left to wait is due."""
        with self._lock:
            changed, self._changed = self._changed, set()
        started = time.monotonic()
        try:
            due_in = self._hive.settle_if_due(changed)
        except BaseException:
            self.add(changed)
            self._stopping.wait(_RETRY)
            raise
        finished = time.monotonic()
        # Under load, rest for as long as it took: batches grow, and mail keeps half the processor.
        self._stopping.wait(min(finished - started, _RETRY) - _DEBOUNCE)
        return None if due_in is None else finished + due_in - time.monotonic()


def _concerns_notes(path: str) -> bool:
    owner = owner_of(path)
    return path in (EVERYTHING, SETTINGS, AGENTS) or (owner is not None and owner[1] in ("", "memory.md"))


class MinerProcess:
    """Starts the memory miner when notes, results or settings change, and each `mine_interval`. It exits by itself."""

    def __init__(self, hive: Parts) -> None:
        self._hive, self._log = hive, hive.layout.run / "miner.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._seen: list[object] = []
        self._seen_results: list[str] = []
        self._has_notes = bool(hive.roster.retired())
        self._due, self._not_before, self._crashes = math.inf, 0.0, 0

    def keep_alive(self, changed: set[str]) -> float:
        """Gives the seconds until it should be called again, if no child ends and no file changes before."""
        now = time.monotonic()
        if any(map(_concerns_notes, changed)) and self._has_news():
            self._due = min(self._due, now + _SETTLE)
        if any(path == EVERYTHING or path.startswith(_RESULTS) for path in changed) and self._has_new_results():
            self._due = min(self._due, now + _SETTLE_RESULTS)
        if self._process and (status := self._process.poll()) is not None:
            self._collect(status, now)
        if not self._process and now >= max(self._due, self._not_before):
            # The miner ends when this pipe closes, so it does not outlive even a supervisor that is killed.
            with open(self._log, "ab") as log:
                argv = python_command("hive_harness.memory.miner", self._hive.home)
                self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0)
            self._due = math.inf
        return math.inf if self._process else max(self._due, self._not_before) - now

    def _has_news(self) -> bool:
        """Whether the files differ from the last look, and have ever held a note. Most events and sweeps bring none."""
        paths = [self._hive.layout.path(memory_of(agent_id)) for agent_id in self._hive.roster.folders()]
        seen: list[object] = [self._hive.settings.current()]
        for path in paths:
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                seen.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        if seen == self._seen:
            return False
        self._seen, self._has_notes = seen, self._has_notes or any(map(holds_notes, paths))
        return self._has_notes

    def _has_new_results(self) -> bool:
        """The harness replaces a task's or a goal's file whole, which changes its folder's stamp."""
        with contextlib.suppress(OSError):
            before, self._seen_results = self._seen_results, [stamp_of(self._hive.layout.path(one)) for one in _RESULTS]
            return before != self._seen_results and holds_results(self._hive.layout)
        return False

    def _collect(self, status: int, now: float) -> None:
        self._end()
        self._crashes = self._crashes + 1 if status else 0
        if not status:
            self._due = min(self._due, now + self._hive.settings.current().mine_interval)
            self._hive.problems.clear("miner")
            return
        self._due, self._not_before = now, now + back_off(0.5, self._crashes)
        if self._crashes > _TOLERATED_CRASHES:
            self._hive.problems.report("miner", Alert("memory", "the memory miner keeps crashing", f"see {self._log}"))

    def _end(self) -> None:
        if process := self._process:
            self._process = None
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=5)
            if process.returncode != 0:  # It hangs, or was killed and has left what it started, such as MemPalace.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def stop(self) -> None:
        self._end()
        self._hive.problems.clear("miner")
