"""Kill a hive's own processes at random while it works, then let it finish, and check what is left."""

import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from hive_harness.base.processes import ProcessId, identify, wait_until
from hive_harness.runtime.launch import python_command
from hive_harness.store.pid_file import PidFile
from tests.chaos import checks
from tests.chaos.traffic import RUNNING, Traffic
from tests.team import Team, eventually

_LONGEST_LULL = 3
_TIME_TO_FINISH = 300


class Storm:
    def __init__(self, team, seed):
        self._team, self._random = team, random.Random(seed)
        self._supervisor = None
        self.kills = Counter()

    def __enter__(self):
        self._start_supervisor()
        return self

    def __exit__(self, *_):
        self._supervisor.terminate()
        self._supervisor.wait()

    def _start_supervisor(self):
        # Not by `hive up`, which returns only once it is ready: it is to be killed while it starts, too.
        with open(self._team.home / "run/supervisor.log", "ab") as log:
            argv = python_command("hive_harness.runtime.supervisor", self._team.home)
            self._supervisor = subprocess.Popen(
                argv, env=self._team.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def strike(self):
        """Kill one process, if there is one of the chosen kind."""
        self._lull()
        assert self._supervisor.poll() is None, "the supervisor ended by itself"
        kind = self._random.choice(["supervisor", "supervisor", "runner", "runner", "runner", "miner"])
        place = self._random.random()
        if victims := self._living(kind):
            victims[int(place * len(victims))].signal(signal.SIGKILL)
            self.kills[kind] += 1
        if kind == "supervisor":
            self._supervisor.wait()
            self._start_supervisor()

    def _lull(self):
        """Mostly measured in the log's growth, so that the kills fall in the middle of work on any machine."""
        journal, events = self._team.hive.journal, self._random.choice([0, 1, 3, 8, 15, 25])
        goal = journal.seq + events
        wait_until(lambda: journal.seq >= goal, _LONGEST_LULL)
        time.sleep(self._random.expovariate(1 / self._random.choice([0.003, 0.03, 0.2])))

    def _living(self, kind):
        if kind == "supervisor":
            return [ProcessId.of(self._supervisor.pid)]
        if kind == "runner":
            return list(filter(None, (PidFile.of_runner(self._team.hive.layout, name).live() for name in RUNNING)))
        miners = []
        for child in psutil.Process(self._supervisor.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "hive_harness.memory.miner" in child.cmdline():
                    miners += identify([child])
        return miners


def _is_finished(team):
    hive = team.hive
    with hive.journal.locked():
        unsent = [*team.root.glob("agents/*/outbox/*.json"), *team.root.glob("agents/*/outbox/.claimed/*")]
        unread = any(map(hive.inboxes.unread, RUNNING))
        return not (unsent or unread or hive.ledger.debtors() or hive.activity.open_turns())


def run(folder, kills, seed, tell=lambda line: None):
    """Gives the run's figures. Raises AssertionError if the hive has not come through."""
    with tempfile.TemporaryDirectory() as sockets, Team(folder, env={**os.environ, "TMPDIR": sockets}) as team:
        traffic = Traffic(team, seed)
        with Storm(team, seed) as storm:
            with traffic:
                for number in range(1, kills + 1):
                    while storm.kills.total() < number:
                        storm.strike()
                    if number % 50 == 0:
                        tell(f"{number} kills, {team.hive.journal.seq:,} events")
            assert wait_until(lambda: _is_finished(team), _TIME_TO_FINISH), team.run("status").stdout
            # While it is up, so that no command's own recovery can hide a supervisor that is stuck.
            team.committed()
            eventually(lambda: not team.alerts())
            team.run("down")
        checks.check_hive(team, traffic.receipts())
        assert not (left := list(Path(sockets).glob("hive-*"))), f"runners' sockets are left: {left}"
        return {**{f"{kind} kills": count for kind, count in sorted(storm.kills.items())}, **checks.figures(team)}
