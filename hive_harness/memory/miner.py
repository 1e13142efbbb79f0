"""`python -m hive_harness.memory.miner HOME`: bring the index up to date, and exit.

The supervisor starts it whenever there may be work. It stops early at SIGTERM, or at the end of a piped stdin: only the
supervisor holds that pipe, so the miner does not outlive even one that is killed.
"""

import contextlib
import os
import signal
import stat
import sys
import threading
from typing import NoReturn

import psutil

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.processes import end_processes, identify
from hive_harness.memory import MINING_PROBLEM, backend_for, to_stderr
from hive_harness.memory.records import NotInstalledError, ignore
from hive_harness.store.alerts import Alert, Problems
from hive_harness.store.layout import Layout
from hive_harness.store.settings import SettingsFile

_NICENESS = 10
_GRACE = 0.5


def mine(layout: Layout, settings: SettingsFile) -> None:
    """A failure becomes an alert, which the next good pass clears."""
    problems = Problems(layout)
    try:
        backend = backend_for(layout, Roster(layout, settings), settings.current())
        if backend.is_behind():
            backend.mine(ignore, to_stderr, unattended=True)
        problems.clear(MINING_PROBLEM)
    except NotInstalledError:
        pass  # That has an alert of its own.
    except (HiveError, OSError) as error:
        text = f"mining fails: {cause_of(error)}"
        try:
            problems.report(MINING_PROBLEM, Alert("memory", text, "hive memory mine"))
        except OSError:
            to_stderr(text)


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
    if len(arguments) != 1:
        to_stderr("usage: python -m hive_harness.memory.miner HOME")
        return 2
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _stop)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with contextlib.suppress(PermissionError):
        os.nice(max(_NICENESS - os.nice(0), 0))
    threading.Thread(target=_stop_at_end_of_input, args=[threading.get_ident()], daemon=True).start()
    try:
        settings = SettingsFile(layout := Layout(arguments[0]))
        settings.require_known_format()
    except HiveError as error:
        to_stderr(str(error))
        return 1
    mine(layout, settings)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
