"""`runs_on`, the cluster's address, and a hive that has no Ray."""

import subprocess
import sys

import pytest

from hive_harness.agents.resources import as_text, read_resources
from hive_harness.base.errors import HiveError
from hive_harness.store.settings import check_setting
from tests.cluster.nodes import set_address


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (" Cluster ", "cluster"),
        ("home", "home"),
        ({"cpu": 1}, "cluster"),
        ({"gpu": 0.5, "big-disk": "1"}, "CPU=1,GPU=0.5,big-disk=1"),
        ("CPU = 2, accelerator_type:A100=1,", "CPU=2,accelerator_type:A100=1"),
        ("{CPU: 2, memory: 8e9}", "CPU=2,memory=8000000000"),
    ],
)
def test_runs_on_as_people_write_it(written, meant):
    assert as_text(read_resources(written)) == meant
    assert read_resources(meant) == read_resources(written)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("clutser", "did you mean `cluster`"),
        *((value, "must be `cluster`") for value in (True, ["cluster"], {}, 3, "CPU")),
        *(({"CPU": amount}, "whole number") for amount in (0, -1, 1.5, "two", None, True, float("nan"))),
        ({"a b": 1}, "cannot name"),
    ],
)
def test_a_wrong_runs_on_is_named(written, said):
    with pytest.raises(HiveError, match=said):
        read_resources(written)


@pytest.mark.parametrize("address", ["10.0.0.5", "ray://head:10001", "head:port", "head:99999", 6379])
def test_a_wrong_address_is_named(address):
    with pytest.raises(HiveError, match="HOST:PORT"):
        check_setting("cluster_address", address)


def test_without_the_setting_or_the_extra_a_goal_is_refused_in_one_line(team, backlog, monkeypatch):
    add = "goal", "add", "Go", "--team", "one", "--runs-on", "cluster"
    assert "set `address` under [cluster]" in team.run(*add, status=1).stderr
    set_address(team, "local")
    monkeypatch.setitem(sys.modules, "ray", None)
    said = team.run(*add, status=1).stderr
    assert said == 'hive: `runs_on` needs Ray, which is not installed; pip install "hive-harness[cluster]"\n'


def test_only_the_driver_imports_ray():
    code = """
import pkgutil, sys, hive_harness
for module in pkgutil.walk_packages(hive_harness.__path__, "hive_harness."):
    if not module.name.endswith(("__main__", "cluster.driver", ".hook", "_sender")):
        __import__(module.name)
print("ray" in sys.modules, "hive_harness.runtime.cluster.agent" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False True\n"


def test_doctor_lists_the_nodes_or_says_that_the_cluster_is_away(team, cluster):
    assert "the node n1 has 4 CPU, hive-harness" in team.run("doctor").stdout
    cluster.stop()
    assert "is out of reach: Connection refused" in team.run("doctor", status=1).stdout
