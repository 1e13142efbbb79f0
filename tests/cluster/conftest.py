import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hive_harness.base.processes import ProcessId
from hive_harness.runtime.cluster.client import Cluster
from hive_harness.store.pid_file import PidFile
from tests.clis.fixtures import isolated
from tests.cluster.nodes import set_address
from tests.goals.backlog import Backlog
from tests.runtime.models import vendors

__all__ = ["isolated", "vendors"]


class PlainCluster:
    """Nodes that are folders, behind `plain_driver.py`."""

    def __init__(self, team, folder):
        self.team, self.folder, self.driver = team, folder, None
        # Nothing listens there, so the hive never starts Ray in the stand-in's place.
        self.port = socket.socket()
        self.port.bind(("127.0.0.1", 0))
        set_address(team, f"127.0.0.1:{self.port.getsockname()[1]}")
        self.add("n1")

    def add(self, name):
        (self.folder / name).mkdir(parents=True)

    def start(self):
        files = Cluster(self.team.hive).files
        files.folder.mkdir(parents=True, exist_ok=True)
        env = {"PATH": os.environ["PATH"], "ON_NODES": "node's login", "RAY_AUTH_TOKEN": "the cluster's"}
        argv = [sys.executable, Path(__file__).with_name("plain_driver.py"), files.folder, self.folder]
        self.driver = subprocess.Popen(argv, env=env)
        files.pid_file.announce(ProcessId.of(self.driver.pid))

    def stop(self):
        self.driver.terminate()
        self.driver.wait()

    def processes(self, name=""):
        found = []
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("HOME", "").startswith(str(self.folder / name)):
                found.append(process)
        return found

    def node_process(self, name, agent):
        [record] = (self.folder / name).glob(f".local/state/hive-harness/*/run/agents/{agent}/runner.json")
        return PidFile(record).live()

    def take_out(self, name):
        """Its processes and its files stay, as on a machine that is only cut off."""
        (self.folder / name).rename(self.folder.parent / f"{name}-away")

    def bring_back(self, name):
        (self.folder.parent / f"{name}-away").rename(self.folder / name)


@pytest.fixture
def backlog(team):
    return Backlog(team)


@pytest.fixture
def cluster(team, backlog, tmp_path):
    cluster = PlainCluster(team, tmp_path / "nodes")
    cluster.start()
    yield cluster
    team.hive.down()
    cluster.stop()
    cluster.port.close()
    team.eventually(lambda: not cluster.processes())
