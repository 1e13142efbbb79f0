"""Keep the memory miner running for as long as the supervisor is."""

import math
import subprocess
import time

from hive_harness.mail.turns import STEADY_AFTER, back_off
from hive_harness.parts import Parts
from hive_harness.runtime.launch import python_command
from hive_harness.store.alerts import Alert

_KEY = "miner"
_TOLERATED = 3


class MinerKeeper:
    def __init__(self, hive: Parts) -> None:
        self._hive, self._log = hive, hive.layout.run / "miner.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._started = self._not_before = 0.0
        self._deaths = 0

    def keep_alive(self) -> float:
        """Gives the seconds until it should be called again, if no child ends before."""
        now = time.monotonic()
        if self._process and self._process.poll() is not None:
            self.stop()
            self._deaths = 1 + self._deaths * (now - self._started < STEADY_AFTER)
            self._not_before = now + back_off(0.5, self._deaths)
            if self._deaths > _TOLERATED:
                self._hive.problems.report(_KEY, Alert("memory", "the miner keeps dying", f"see {self._log}"))
        if not self._process and now >= self._not_before:
            self._start()
        elif self._process and now - self._started > STEADY_AFTER:
            self._hive.problems.clear(_KEY)
        return math.inf if self._process else self._not_before - now

    def _start(self) -> None:
        # The miner ends when this pipe closes, so it does not outlive even a supervisor that is killed.
        with open(self._log, "ab") as log:
            argv = python_command("hive_harness.memory.miner", self._hive.home)
            self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0)
        self._started = time.monotonic()

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.terminate()
            try:
                process.communicate(timeout=5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._hive.problems.clear(_KEY)
