"""Keeps the status page current, in a thread, so that neither mail nor commits wait for it."""

import time

from hive_harness.parts import Parts
from hive_harness.runtime.status_page import refresh
from hive_harness.runtime.supervisor.threads import BackgroundThread

_SHORTEST_REST, _REST_FACTOR = 0.5, 10
"""After a look it rests this many times as long as that took, which leaves a busy hive its lock."""
_LONGEST_REST = 5.0


class PageWriter(BackgroundThread):
    """It has no timer: it looks when the housekeeper has been at work."""

    def __init__(self, hive: Parts) -> None:
        self._hive = hive
        super().__init__(self._work)

    def stop(self) -> None:
        self._join()

    def _work(self) -> None:
        while self.wanted.wait() and not self._stopping.is_set():
            self.wanted.clear()
            started = time.monotonic()
            refresh(self._hive)
            rest = (time.monotonic() - started) * _REST_FACTOR
            if self._stopping.wait(min(max(rest, _SHORTEST_REST), _LONGEST_REST)):
                return
