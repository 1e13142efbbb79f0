"""Starts a driver. It serves the whole hive, so it leaves the process that happened to need it first."""

import os
import sys
from pathlib import Path

from hive_harness.base.processes import ProcessId
from hive_harness.runtime import end_start_up
from hive_harness.runtime.cluster.requests import DriverFiles
from hive_harness.store.layout import Layout

home, folder, address = sys.argv[1:]
files = DriverFiles(Path(folder))
if child := os.fork():
    files.pid_file.announce(ProcessId.of(child) or ProcessId(child, ""))
    os._exit(0)
os.chdir(folder)  # Ray puts a driver's folder on the module path of its workers.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

from hive_harness.runtime.cluster.driver import Driver  # noqa: E402

end_start_up()
Driver(Layout(home), files, address).run()
