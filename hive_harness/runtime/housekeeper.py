"""The supervisor's slow chores, in a thread of their own so that mail never waits for them: commit, notify, repack."""

import threading
import time

from hive_harness.hive import Hive
from hive_harness.runtime.notifier import Notifier

_GATHER = 0.1
_LONGEST_DELAY = 2.0
_RETRY = 1.0
_QUIET = 5.0


class Housekeeper:
    def __init__(self, hive: Hive) -> None:
        self._hive = hive
        self._notifier = Notifier(hive)
        self._changed: set[str] = set()
        self.routing = False
        """Set by the supervisor while it is at work."""
        self._lock = threading.Lock()
        self._wanted, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def notice(self, changed: set[str]) -> None:
        if changed:
            with self._lock:
                self._changed |= changed
            self._wanted.set()

    def stop(self) -> None:
        self._stopping.set()
        self._wanted.set()
        self._thread.join()
        self._notifier.stop()

    def _work(self) -> None:
        patience: float | None = None
        while True:
            is_wanted = self._wanted.wait(patience)
            if not self._wait_for_a_lull():
                return
            is_due, patience = is_wanted or patience == _RETRY, _RETRY
            with self._hive.problems.reporting("housekeeping", "the registry and commits"):
                if is_due:
                    self._settle()
                    patience = _RETRY if self._hive.committer.waiting else _QUIET
                else:
                    self._hive.committer.tidy()
                    patience = None
            self._notifier.look()

    def _wait_for_a_lull(self) -> bool:
        """So that a burst is delivered first, and committed in few batches. False if we are to stop."""
        deadline = time.monotonic() + _LONGEST_DELAY
        self._wanted.clear()
        while not self._stopping.wait(_GATHER):
            is_busy = self._wanted.is_set() or self.routing
            self._wanted.clear()
            if not is_busy or time.monotonic() >= deadline:
                return True
        return False

    def _settle(self) -> None:
        with self._lock:
            changed, self._changed = self._changed, set()
        started = time.monotonic()
        try:
            self._hive.settle(changed)
        except BaseException:
            self.notice(changed)
            self._stopping.wait(_RETRY)
            raise
        # Under load, rest for as long as it took: batches grow, and mail keeps half the processor.
        self._stopping.wait(min(time.monotonic() - started, _RETRY) - _GATHER)
