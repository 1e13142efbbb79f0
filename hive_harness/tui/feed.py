"""A thread that sleeps on file events, and takes a new snapshot after those that matter."""

import re
import threading
import time
from collections.abc import Callable

from hive_harness.agents.transcript import TEXT_TRANSCRIPT, TRANSCRIPT
from hive_harness.base.errors import HiveError
from hive_harness.base.files import TEMPORARY_SUFFIX
from hive_harness.base.watch import EVERYTHING, Watcher, watch
from hive_harness.hive import Hive
from hive_harness.store.alerts import Alert
from hive_harness.tui.background import attempt
from hive_harness.tui.snapshot import Snapshot, take, with_latest

_WATCHED = re.compile(
    r"hive(/(approvals|tasks|agents|(human|agents/[^/]+)(/(inbox|inbox/\.aside|outbox))?))?"
    r"|run(/(problems|agents(/[^/]+)?))?"
)
# Reading the hive touches its lock, its index and its caches in `run/`. Only what is named here wakes us, so we
# cannot wake ourselves.
_TELLING = re.compile(
    r"hive(/(?!\.).*)?|run(/(supervisor\.json|problems/.*|agents/[^/]+/(runner|takeover)\.json))?", re.DOTALL
)

# No file tells that a process was killed, that a back-off has run out, or that a cwd outside the home is gone.
_CHECK_PROCESSES_EVERY, _COUNT_DOWN_EVERY, _SWEEP_EVERY = 2.0, 1.0, 30.0
_SHORTEST_REST = 0.1
_REST_FACTOR = 4
"""After a snapshot we rest this many times as long as it took, which leaves a busy hive its lock."""


class Feed:
    def __init__(self, hive: Hive) -> None:
        self._hive = hive
        self._snapshot = Snapshot()
        self._is_told = False
        self._stopped = threading.Event()
        self._watcher: Watcher | None = None
        self._closing = threading.Lock()

    def start(self, tell: Callable[[], None]) -> None:
        """`tell` is called from the feed's thread, and not again until `collect` has been."""
        self._tell = tell
        threading.Thread(target=self._run, name="feed", daemon=True).start()

    def stop(self) -> None:
        with self._closing:
            self._stopped.set()
            if self._watcher:
                self._watcher.wake()

    def collect(self) -> Snapshot:
        self._is_told = False
        return self._snapshot

    def _run(self) -> None:
        while isinstance(failure := attempt(self._watch), HiveError):
            snapshot = take(self._hive, self._snapshot.edition + 1)
            alert = Alert("watching", f"this screen may lag, as files cannot be watched: {failure}", "hive doctor")
            self._publish(snapshot._replace(alerts=(*snapshot.alerts, alert)))
            if self._stopped.wait(_CHECK_PROCESSES_EVERY):
                return

    def _watch(self) -> None:
        # Watching begins first, so that nothing falls between the first snapshot and the first event.
        watcher = self._watcher = watch(self._hive.home, lambda folder: bool(_WATCHED.fullmatch(folder)))
        try:
            self._follow(watcher)
        finally:
            with self._closing:  # Or `stop` might write to a descriptor that has just been closed.
                self._watcher = None
                watcher.close()

    def _follow(self, watcher: Watcher) -> None:
        changed, due = {EVERYTHING}, 0.0
        while not self._stopped.is_set():
            start = time.monotonic()
            if start >= due or any(map(_is_telling, changed)) or self._has_lost_a_process():
                self._publish(take(self._hive, self._snapshot.edition + 1))
                is_counting = any(agent.is_backing_off for agent in self._snapshot.agents)
                due = time.monotonic() + (_COUNT_DOWN_EVERY if is_counting else _SWEEP_EVERY)
            elif any(path.endswith((TRANSCRIPT, TEXT_TRANSCRIPT)) for path in changed):
                self._publish(self._snapshot)
            # Capped, as the time may have gone on waiting for the lock.
            self._stopped.wait(min(max((time.monotonic() - start) * _REST_FACTOR, _SHORTEST_REST), 2))
            changed = watcher.wait(min(due - time.monotonic(), _CHECK_PROCESSES_EVERY))

    def _has_lost_a_process(self) -> bool:
        return not all(process.alive for process in self._snapshot.processes)

    def _publish(self, snapshot: Snapshot) -> None:
        self._snapshot = with_latest(snapshot, self._hive.layout)
        if not self._is_told and not self._stopped.is_set():
            self._is_told = True
            self._tell()


def _is_telling(path: str) -> bool:
    return path == EVERYTHING or (bool(_TELLING.fullmatch(path)) and not path.endswith(TEMPORARY_SUFFIX))
