import os
from pathlib import Path

from hive_harness.base.files import new_socket_path
from hive_harness.base.processes import ProcessId
from hive_harness.runtime.runner_pool import RunnerPool, remove_socket, socket_link
from hive_harness.store.pid_file import PidFile
from tests.chaos.storm import run


def test_a_short_storm_loses_and_doubles_nothing(tmp_path):
    assert run(tmp_path, kills=12, seed=1)["requests"]


def test_no_runner_takes_the_place_of_one_that_is_not_yet_cleared_up(team, hive):
    team.add("ada", "true")
    presence, dead = PidFile.of_runner(hive.layout, "ada"), ProcessId(os.getpid(), "another start")
    presence.announce(dead)
    RunnerPool(hive).start("ada")
    assert presence.dead() == dead


def test_a_runner_killed_before_it_has_its_socket_leaves_no_folder(hive):
    hive.layout.agent_run("ada").mkdir(parents=True)
    folder = Path(new_socket_path("hive-", socket_link(hive.layout, "ada"))).parent
    remove_socket(hive.layout, "ada")
    assert not folder.exists()
