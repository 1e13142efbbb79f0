"""Run the `notify` command once for each new entry of *needs you*."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading

from hive_harness.base.files import read_cache, write_atomic
from hive_harness.base.text import one_line
from hive_harness.hive import Hive
from hive_harness.runtime.overview import needs_you
from hive_harness.store.needs import Need

_KEY = "notify"
_TIMEOUT = 30
_LEAST_GAP = 0.5


class Notifier:
    """Has its own thread, as the command may be slow."""

    def __init__(self, hive: Hive) -> None:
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
        # A command that was mended is told what the broken one missed.
        before = read_cache(self._told_file) or {}
        told = before.get("told", []) if before.get("command") == command or not self._has_failed() else []
        needs = [need for need in needs_you(self._hive) if need.kind != _KEY]
        for need in needs:
            if self._stopping.is_set():
                return
            if list(need) not in told:
                self._run(command, need)
        if (after := {"command": command, "told": list(map(list, needs))}) != before:
            write_atomic(self._told_file, json.dumps(after), sync=False)

    def _has_failed(self) -> bool:
        return any(need.kind == _KEY for need in self._hive.problems.all())

    def _run(self, command: str, need: Need) -> None:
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
                process.communicate(json.dumps(need.to_dict()).encode() + b"\n", _TIMEOUT)
                how = f"exited with status {process.returncode}"
            except subprocess.TimeoutExpired:
                self._kill()
                how = f"took over {_TIMEOUT} s"
            said = one_line(os.pread(output.fileno(), 2000, 0).decode(errors="replace"))
        if process.wait():
            text = f"the notify command {how}" + (f": {said}" if said else "")
            self._hive.problems.report(_KEY, Need(_KEY, text, "mend `notify` in hive.toml"))
        else:
            self._hive.problems.clear(_KEY)

    def _kill(self) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
