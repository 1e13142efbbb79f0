"""The one process that keeps a hive moving: watch, route, wake. File events are hints; a sweep stands behind them."""

import contextlib
import functools
import signal
import threading
import time
from collections.abc import Callable, Iterator, Set

from hive_harness.base.errors import HiveError
from hive_harness.base.locks import FileLock
from hive_harness.base.processes import ProcessId, Wakeup
from hive_harness.base.watch import EVERYTHING, watch
from hive_harness.parts import Parts
from hive_harness.runtime.branches import worktree_of
from hive_harness.runtime.control import LEAVE_AGENTS, stop_agents
from hive_harness.runtime.launch import install_hive_command, preload
from hive_harness.runtime.merges.processes import Workers
from hive_harness.runtime.runner_pool import STOP_SIGNALS, RunnerPool
from hive_harness.runtime.supervisor.background import Housekeeper, MinerProcess
from hive_harness.runtime.supervisor.dispatcher import Dispatcher
from hive_harness.runtime.supervisor.forge_poller import ForgePoller
from hive_harness.runtime.supervisor.page_writer import PageWriter
from hive_harness.runtime.supervisor.scheduler import Scheduler
from hive_harness.store import scaffold
from hive_harness.store.events import Event, HiveChanged
from hive_harness.store.layout import AGENTS, HARNESS, HUMAN, LOG, LOG_SEGMENTS, SETTINGS, TASKS, owner_of
from hive_harness.store.pid_file import PidFile

_SWEEP_EVERY = 60.0
_POLL_INTERVAL = 0.5
_WAIT_FOR_PREDECESSOR = 60
_DEEPEST_WATCH = 3


def _is_watched(retired: Set[str], folder: str) -> bool:
    """Not the folders that only grow, nor the depths of whatever a user puts into the hive.

    Nor the inside of the `retired` members, as watches are limited. If one comes back, the log still tells of its mail.
    """
    if found := owner_of(folder):
        owner, rest = found
        return (
            owner != HARNESS
            and owner not in retired
            and (rest == "inbox/.done" or (rest != "turns" and "/" not in rest))
        )
    return folder != LOG_SEGMENTS and "/." not in f"/{folder}" and folder.count("/") < _DEEPEST_WATCH


class Supervisor:
    def __init__(self, hive: Parts, show: Callable[[Event], None] | None = None) -> None:
        self._hive, self._show = hive, show
        self._pid_file = PidFile.of_supervisor(hive.layout)
        self._runners = RunnerPool(hive)
        self._dispatcher = Dispatcher(hive, self._runners)
        self._miner = MinerProcess(hive)
        self._merge_workers, self._has_merges = Workers(hive), False
        self._stop_signal: int | None = None
        self._unsettled: set[str] = set()
        self._seq, self._has_goal_event = 0, False

    def run(self) -> None:
        """Until a signal comes. In the main thread."""
        preload()
        with self._exclusive():
            scaffold.make_folders(self._hive.layout)
            install_hive_command(self._hive.layout)
            for agent in self._hive.roster.all():
                if agent.worktree:  # If the home was moved, git must learn that before it prunes the old paths.
                    worktree_of(self._hive, agent).git_folder()
            is_watched = functools.partial(_is_watched, self._hive.roster.retired())
            with contextlib.closing(watch(self._hive.root, is_watched)) as watcher:
                self._handle_signals(watcher.wake)
                self._seq = self._hive.journal.append(HiveChanged(kind="supervisor_started", actor=HARNESS))["seq"] - 1
                self._pid_file.announce(ProcessId.own())
                page = PageWriter(self._hive)
                housekeeper, scheduler = Housekeeper(self._hive, page.wanted.set), Scheduler(self._hive)
                forges = ForgePoller(self._hive, housekeeper.wanted.set)
                try:
                    self._loop(watcher.wait, housekeeper, scheduler, forges)
                finally:
                    forges.stop()
                    scheduler.stop()
                    page.stop()
                    self._shut_down(housekeeper)

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        self._hive.layout.make_run()
        lock = FileLock(self._hive.layout.run / "supervisor.lock")
        deadline = time.monotonic() + _WAIT_FOR_PREDECESSOR
        while not (other := self._pid_file.live()) and not lock.acquire(0.05):  # Its holder is starting or stopping.
            if time.monotonic() > deadline:
                raise HiveError(f"another process holds {lock.path}", fix="end it")
        if other:
            raise HiveError(f"a supervisor is up already (pid {other.pid})", fix="`hive down` stops it")
        try:
            yield
        finally:
            lock.release()

    def _handle_signals(self, wake: Callable[[], None]) -> None:
        def stop(number: int, _: object) -> None:
            self._stop_signal = self._stop_signal or number

        # Python runs a handler only once the main thread is awake, and a signal may reach any thread.
        def relay(wakeup: Wakeup) -> None:
            while True:
                wakeup.wait(None)
                wake()

        threading.Thread(target=relay, args=[Wakeup()], daemon=True).start()
        for number in (*STOP_SIGNALS, LEAVE_AGENTS):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, stop)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def _loop(
        self, wait: Callable[[float], set[str]], housekeeper: Housekeeper, *followers: Scheduler | ForgePoller
    ) -> None:
        changed: set[str] = set()
        sweep_at = 0.0
        while not self._stop_signal and self._hive_exists():
            if time.monotonic() >= sweep_at:
                changed.add(EVERYTHING)
            sweep_soon = time.monotonic() + 2 * _POLL_INTERVAL
            sweep_later = time.monotonic() + _SWEEP_EVERY if EVERYTHING in changed else sweep_at
            sweep_at, timeout = sweep_soon, 2 * _POLL_INTERVAL  # If the step fails, nothing of it may be forgotten.
            housekeeper.routing = True
            with self._hive.problems.reporting("supervisor", "mail and turns"):
                self._step(changed)
                sweep_at = sweep_later
                timeout = min(self._dispatcher.seconds_to_wait(), self._miner.keep_alive(changed))
                timeout = min(timeout, _POLL_INTERVAL) if self._unsettled or self._has_merges else timeout
            housekeeper.routing = False
            housekeeper.add(changed)
            for follower in followers:
                follower.notice(changed, has_goal_event=self._has_goal_event)
            self._has_goal_event = False
            changed = wait(min(timeout, sweep_at - time.monotonic()))

    def _hive_exists(self) -> bool:
        return self._pid_file.is_own() and self._hive.root.is_dir()

    def _step(self, changed: set[str]) -> None:
        """Mail first, as it is what somebody waits for."""
        places = list(filter(None, map(owner_of, changed)))
        senders = self._unsettled | {owner for owner, rest in places if not rest.startswith("inbox")} - {HARNESS}
        everything = bool(changed & {EVERYTHING, AGENTS})
        if everything or SETTINGS in changed or any(rest in ("", "identity.md") for _, rest in places):
            self._hive.secrets.learn()
        if senders or everything:
            self._unsettled = self._hive.router.route(None if everything else senders)
        concerned = {owner for owner, _ in places}
        if senders or everything or LOG in changed:
            concerned |= self._follow_log()
        if everything or any(path.startswith(TASKS) for path in changed):
            self._hive.task_flow.advance()
            concerned |= self._hive.task_flow.assigners()
        if everything or SETTINGS in changed:
            concerned |= {*self._hive.roster.folders(), *self._runners.known()}
        if self._has_merges or everything:
            self._has_merges = self._merge_workers.keep_alive()
        self._dispatcher.dispatch(concerned - {HUMAN, HARNESS})

    def _follow_log(self) -> set[str]:
        """Show what has happened since the last look. Gives the agents that it concerns."""
        concerned = set()
        self._seq = min(self._seq, self._hive.journal.seq)  # A `git reset` takes the log back.
        for event in self._hive.journal.after(self._seq):
            self._seq = event["seq"]
            self._has_merges |= event["kind"] == "branch_queued"
            self._has_goal_event |= "goal" in event
            concerned.update(event["delivered"] if event["kind"] == "message" else [str(event.get("agent", HARNESS))])
            if self._show:
                self._show(event)
        return concerned

    def _shut_down(self, housekeeper: Housekeeper) -> None:
        self._miner.stop()
        housekeeper.stop()
        if not self._hive_exists():
            return  # Each runner finds that out for itself.
        try:
            if self._stop_signal in STOP_SIGNALS:
                stop_agents(self._hive)
            self._hive.router.route(patient=True)
            self._hive.journal.append(HiveChanged(kind="supervisor_stopped", actor=HARNESS))
        finally:
            # Before the last commit: from here on, callers commit for themselves.
            self._pid_file.withdraw()
        self._hive.settle()
        self._follow_log()
