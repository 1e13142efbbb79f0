"""The supervisor's slow work, in threads of its own so that mail never waits for it: commit, repack and notify."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time

from hive_harness.base.files import read_cache, write_atomic
from hive_harness.base.text import one_line
from hive_harness.parts import Parts
from hive_harness.runtime.status import alerts_of
from hive_harness.store.alerts import Alert

_GATHER = 0.1
_LONGEST_DELAY = 2.0
_RETRY = 1.0
_QUIET = 5.0


class Housekeeper:
    def __init__(self, hive: Parts) -> None:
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


_KEY = "notify"
_TIMEOUT = 30
_LEAST_GAP = 0.5


class Notifier:
    """Has its own thread, as the command may be slow."""

    def __init__(self, hive: Parts) -> None:
        self._hive, self._told_file = hive, hive.layout.run / "notified.json"
        self._wanted, self._stopping = threading.Event(), threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def look(self) -> None:
        self._wanted.set()

    def stop(self) -> None:
        self._stopping.set()
        self._wanted.set()
        self._thread.join(2)
        self._kill()

    def _work(self) -> None:
        while self._wanted.wait() and not self._stopping.is_set():
            self._wanted.clear()
            with self._hive.problems.reporting("notifier", "notifications"):
                self._tell_of_new()
            self._stopping.wait(_LEAST_GAP)

    def _tell_of_new(self) -> None:
        if not (command := self._hive.settings.current().notify):
            self._hive.problems.clear(_KEY)
            return
        # A command that was fixed is told what the broken one missed.
        before = read_cache(self._told_file) or {}
        told = before.get("told", []) if before.get("command") == command or not self._has_failed() else []
        alerts = [alert for alert in alerts_of(self._hive) if alert.kind != _KEY]
        for alert in alerts:
            if self._stopping.is_set():
                return
            if list(alert) not in told:
                self._run(command, alert)
        if (after := {"command": command, "told": list(map(list, alerts))}) != before:
            write_atomic(self._told_file, json.dumps(after), sync=False)

    def _has_failed(self) -> bool:
        return any(alert.kind == _KEY for alert in self._hive.problems.all())

    def _run(self, command: str, alert: Alert) -> None:
        with tempfile.TemporaryFile() as output:
            process = self._process = subprocess.Popen(
                command,
                shell=True,
                cwd=self._hive.home,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                process.communicate(json.dumps(alert.to_dict()).encode() + b"\n", _TIMEOUT)
                how = f"exited with status {process.returncode}"
            except subprocess.TimeoutExpired:
                self._kill()
                how = f"took over {_TIMEOUT} s"
            said = one_line(os.pread(output.fileno(), 2000, 0).decode(errors="replace"))
        if process.wait():
            text = f"the notify command {how}" + (f": {said}" if said else "")
            self._hive.problems.report(_KEY, Alert(_KEY, text, "fix `notify` in hive.toml"))
        else:
            self._hive.problems.clear(_KEY)

    def _kill(self) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
