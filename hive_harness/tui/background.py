"""What runs off the thread that draws: reads that may block, such as on the hive's lock, and watching for changes."""

import contextlib
import contextvars
import re
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from textual.message_pump import MessagePump

from hive_harness.base.errors import HiveError
from hive_harness.base.files import TEMPORARY_SUFFIX
from hive_harness.base.processes import ProcessId
from hive_harness.base.watch import EVERYTHING, watch
from hive_harness.operations import Client, dashboard
from hive_harness.operations.dashboard import AlertDetails, Overview, attempt

T = TypeVar("T")

_WATCHED = re.compile(
    r"hive(/(approvals|tasks|agents|(human|agents/[^/]+)(/(inbox|inbox/\.aside|outbox))?))?"
    r"|run(/(problems|agents(/[^/]+)?))?"
)
_AGENT_FOLDERS = ("hive/agents/", "run/agents/")
# Reading the hive touches its lock, its index and its caches in `run/`. Only what is named here wakes us, so we
# cannot wake ourselves.
_AFFECTS_OVERVIEW = re.compile(
    r"hive(/(?!\.).*)?|run(/(supervisor\.json|problems/.*|agents/[^/]+/(runner|takeover)\.json))?", re.DOTALL
)
_TRANSCRIPT = re.compile(r"run/agents/[^/]+/transcript\.(jsonl|log)")

# No file tells that a process was killed, that a back-off has run out, or that a cwd outside the home is gone.
_CHECK_PROCESSES_EVERY, _COUNT_DOWN_EVERY, _SWEEP_EVERY = 2.0, 1.0, 30.0
_SHORTEST_REST = 0.1
_REST_FACTOR = 4
"""After a snapshot we rest this many times as long as it took, which leaves a busy hive its lock."""


class Loader:
    """Reads one thing at a time for a widget. What is asked for meanwhile replaces what was waiting."""

    def __init__(self, owner: MessagePump) -> None:
        self._owner, self._is_busy = owner, False
        self._waiting: Callable[[], None] | None = None

    def ask(self, read: Callable[[], T], deliver: Callable[[T | HiveError], None]) -> None:
        if self._is_busy:
            self._waiting = lambda: self.ask(read, deliver)
            return
        self._is_busy = True

        def work() -> None:
            self._owner.call_later(self._finish, deliver, attempt(read))

        # A daemon, so that quitting does not wait for a lock that another process holds. Textual finds the app through
        # the context once the widget is gone.
        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()

    def _finish(self, deliver: Callable[[object], None], result: object) -> None:
        ask_next, self._waiting, self._is_busy = self._waiting, None, False
        if ask_next:
            ask_next()
        deliver(result)


class Snapshot(NamedTuple):
    overview: Overview
    last_lines: dict[str, str]  # Of the transcripts of the agents that work.
    version: int = 0  # Rises each time that the overview is read, but not when only transcripts are.


class Refresher:
    """A thread that sleeps on file events, and takes a new snapshot after those that matter."""

    def __init__(self, client: Client) -> None:
        nothing = Overview(supervisor_pid=None, alerts=[], agents=[], unread=[], spent=None, goal_counts={})
        self.client, self.root = client, dashboard.root_folder(client)
        self.snapshot = self._newest = Snapshot(nothing, {})
        """What the screens show. Only `collect` changes it, so it holds still while a key is handled."""
        self._processes: list[ProcessId | None] = []
        self._is_told = False
        self._stopped = threading.Event()

    def start(self, tell: Callable[[], object]) -> None:
        """`tell` is called from the new thread, and not again until `collect` has been."""
        self._tell = tell
        threading.Thread(target=self._run, name="refresher", daemon=True).start()

    def stop(self) -> None:
        """The thread ends when it next wakes. Nothing waits for that."""
        self._stopped.set()

    def collect(self) -> None:
        self._is_told = False
        self.snapshot = self._newest

    def _run(self) -> None:
        while not self._stopped.is_set():
            if isinstance(failure := attempt(self._watch), HiveError):
                text = f"files cannot be watched, so this may lag: {failure}"
                self._refresh(dashboard.dashboard_alert("watching", text))
                self._stopped.wait(_CHECK_PROCESSES_EVERY)

    def _watch(self) -> None:
        """Also returns when an agent is back whose folders were left out, so that watching begins anew."""
        # Ended goals may have thousands of members. Watching them would delay the first screen, and use up inotify.
        found = attempt(lambda: dashboard.retired_agents(self.client))
        retired = frozenset(() if isinstance(found, HiveError) else found)

        def is_watched(folder: str) -> bool:
            is_retired = folder.startswith(_AGENT_FOLDERS) and folder.split("/")[2] in retired
            return not is_retired and bool(_WATCHED.fullmatch(folder))

        # Watching begins first, so that nothing falls between the first snapshot and the first event.
        watcher = watch(self.client.find_home(), is_watched)
        changed, due = {EVERYTHING}, 0.0
        with contextlib.closing(watcher):
            while not self._stopped.is_set():
                start, saved = time.monotonic(), [path for path in changed if not path.endswith(TEMPORARY_SUFFIX)]
                is_stale = start >= due or EVERYTHING in changed or any(map(_AFFECTS_OVERVIEW.fullmatch, saved))
                if is_stale or self._has_lost_a_process():
                    self._refresh()
                    is_counting = any(agent["is_backing_off"] for agent in self._newest.overview["agents"])
                    due = time.monotonic() + (_COUNT_DOWN_EVERY if is_counting else _SWEEP_EVERY)
                elif any(map(_TRANSCRIPT.fullmatch, changed)):
                    self._publish(self._newest.overview, self._newest.version)
                if any(agent["id"] in retired for agent in self._newest.overview["agents"]):
                    return
                # Capped, as the time may have gone on waiting for the lock.
                self._stopped.wait(min(max((time.monotonic() - start) * _REST_FACTOR, _SHORTEST_REST), 2))
                changed = watcher.wait(min(due - time.monotonic(), _CHECK_PROCESSES_EVERY))

    def _has_lost_a_process(self) -> bool:
        return not all(process and process.alive for process in self._processes)

    def _refresh(self, *alerts: AlertDetails) -> None:
        overview = dashboard.overview(self.client)
        overview["alerts"] += alerts
        pids = overview["supervisor_pid"], *(agent["pid"] for agent in overview["agents"])
        self._processes = [ProcessId.of(pid) for pid in pids if pid]
        self._publish(overview, self._newest.version + 1)

    def _last_line(self, agent_id: str) -> str:
        tail = attempt(lambda: dashboard.transcript_tail(self.client, agent_id, 4096))
        last = None if isinstance(tail, HiveError) else next((line for line in reversed(tail) if line["text"]), None)
        return last["text"] if last and last["kind"] not in ("mail", "turn") else ""

    def _publish(self, overview: Overview, version: int) -> None:
        # This takes no lock: an agent that prints fast must not slow the hive through us.
        working = [agent["id"] for agent in overview["agents"] if agent["status"] == "working"]
        self._newest = Snapshot(overview, {name: self._last_line(name) for name in working}, version)
        if not self._is_told and not self._stopped.is_set():
            self._is_told = True
            self._tell()
