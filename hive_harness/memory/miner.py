"""`python -m hive_harness.memory.miner HOME`: keep the index up to date, until SIGTERM or the end of a piped stdin.

This process only watches. Each pass is a child (`HOME --once`), because a process never gives back all the memory of a
model that it has loaded. Every process here ends with its parent, as it reads a pipe that only the parent holds.
"""

import contextlib
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from typing import NoReturn

import psutil

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.processes import end_processes, identify
from hive_harness.base.watch import EVERYTHING, Watcher, watch
from hive_harness.memory import MINING_PROBLEM, backend_for, to_stderr
from hive_harness.memory.files import NoteFiles
from hive_harness.memory.records import NotInstalledError, ignore
from hive_harness.store.alerts import Alert, Problems
from hive_harness.store.layout import AGENTS, SETTINGS, Layout, owner_of
from hive_harness.store.settings import SettingsFile

_NICENESS = 10
_GRACE = 0.5
# Notes come in bursts, and each pass pays for loading the model.
_SETTLE = 0.25
_REPORTED = 3
"""The exit status of a pass that has raised an alert for its own failure."""


def _matters(path: str) -> bool:
    owner = owner_of(path)
    return path in (EVERYTHING, SETTINGS, AGENTS) or (owner is not None and owner[1] in ("", "memory.md"))


def _is_watched(folder: str) -> bool:
    return AGENTS in (folder, os.path.dirname(folder))


class Miner:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._settings, self._problems = layout, SettingsFile(layout), Problems(layout)
        self._settings.require_known_format()
        self._note_files = NoteFiles(layout, Roster(layout, self._settings))

    def run(self) -> NoReturn:
        with contextlib.closing(watch(self._layout.root, _is_watched)) as watcher:
            while True:
                self._look()
                self._wait(watcher)

    def _look(self) -> None:
        try:
            if backend_for(self._layout, self._note_files, self._settings.current()).is_behind():
                self._run_pass()
            else:
                self._problems.clear(MINING_PROBLEM)
        except (HiveError, OSError) as error:
            self._report(error)

    def _wait(self, watcher: Watcher) -> None:
        """Until a change that matters, or the next sweep."""
        # poll() takes no more than about 24 days.
        sweep = time.monotonic() + min(self._settings.current().mine_interval, 86_400)
        while (left := sweep - time.monotonic()) > 0:
            if any(map(_matters, watcher.wait(left))):
                time.sleep(_SETTLE)
                watcher.wait(0)
                return

    def _run_pass(self) -> None:
        command = [sys.executable, "-P", "-m", "hive_harness.memory.miner", str(self._layout.home), "--once"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
            status = child.wait()
        if status not in (0, _REPORTED):
            raise HiveError(f"a pass ended with status {status}")

    def mine_once(self) -> int:
        try:
            backend = backend_for(self._layout, self._note_files, self._settings.current())
            backend.mine(ignore, to_stderr, unattended=True)
            self._problems.clear(MINING_PROBLEM)
        except (HiveError, OSError) as error:
            self._report(error)
            return _REPORTED
        return 0

    def _report(self, error: HiveError | OSError) -> None:
        cause = cause_of(error)
        try:
            if not isinstance(error, NotInstalledError):
                self._problems.report(MINING_PROBLEM, Alert("memory", f"mining fails: {cause}", "hive memory mine"))
        except OSError:
            to_stderr(f"mining fails: {cause}")


def _stop(*_: object) -> NoReturn:
    """End without unwinding, which the index survives. An exception from a signal may be swallowed, or break a lock."""
    try:
        end_processes(lambda: identify(psutil.Process().children(recursive=True)), _GRACE)
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    finally:
        os._exit(0)


def _stop_at_end_of_input(main_thread: int) -> None:
    with contextlib.suppress(OSError):
        mode = os.fstat(0).st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            while os.read(0, 4096):
                pass
            signal.pthread_kill(main_thread, signal.SIGTERM)


def main(arguments: list[str]) -> int:
    if not arguments or arguments[1:] not in ([], ["--once"]):
        to_stderr("usage: python -m hive_harness.memory.miner HOME [--once]")
        return 2
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _stop)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with contextlib.suppress(PermissionError):
        os.nice(max(_NICENESS - os.nice(0), 0))
    threading.Thread(target=_stop_at_end_of_input, args=[threading.get_ident()], daemon=True).start()
    try:
        miner = Miner(Layout(arguments[0]))
    except HiveError as error:
        to_stderr(str(error))
        return 1
    return miner.mine_once() if arguments[1:] else miner.run()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
