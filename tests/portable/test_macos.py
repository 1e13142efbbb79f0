"""The faults that psutil has on macOS. `make test-portable` runs these with the hive's processes on that path too."""

import os
import sys

import psutil
import pytest

from hive_harness.base import platforms
from hive_harness.base.processes import ProcessId
from hive_harness.base.watch import WatchdogWatcher, watch
from hive_harness.runtime.process_tree import end_orphans
from tests.portable.like_macos import give_faults


@pytest.mark.skipif(os.path.basename(sys.prefix) != "portable", reason="only for `make test-portable`")
def test_the_hives_processes_really_take_the_portable_path(team, tmp_path):
    team.add("ada", '"$HIVE_PYTHON" -c "from hive_harness.base.platforms import IS_LINUX; print(IS_LINUX)"')
    team.up()
    assert team.ask("ada", "go") == "False"
    watcher = watch(tmp_path)
    watcher.close()
    assert isinstance(watcher, WatchdogWatcher)


def test_a_process_stays_alive_when_the_clock_steps(monkeypatch):
    monkeypatch.setattr(platforms, "IS_LINUX", False)
    before, real = ProcessId.of(os.getpid()), psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: real(process) + 3600)
    assert before.alive


def test_a_process_that_cannot_be_looked_into_is_passed_over(tmp_path, monkeypatch):
    give_faults(psutil, monkeypatch.setattr)
    end_orphans(ProcessId.own(), tmp_path)
