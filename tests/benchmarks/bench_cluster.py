"""Agents on Ray nodes. Each node has its own network and mounts, and all share this machine's processors."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from hive_harness.runtime.cluster.client import Cluster
from tests.benchmarks.figures import Figure, in_turns, median_ms
from tests.clis.fixtures import PROGRAMS, environment
from tests.clis.mock_model import serve
from tests.cluster.nodes import HEAD, RAY_ENV, RayNodes, set_address
from tests.team import Team

MB = 2**20
JOBS, AGENTS, JOB_SECONDS = 48, 12, 10
ON_NODES = {"worktree": True, "runs_on": "cluster"}


def new_team(scratch, name, env):
    (scratch / name).mkdir()
    team = Team(scratch / name, env=env | RAY_ENV, patience=600)
    set_address(team, RayNodes.address)
    team.git("init", "-qb", "trunk", cwd=team.cwd)
    commit(team, {"README": b"A project.\n"})
    return team


def commit(team, files):
    for name, data in files.items():
        (team.cwd / name).write_bytes(data)
    team.git("add", ".", cwd=team.cwd)
    team.git("commit", "-qm", "Change", cwd=team.cwd)


def warm_turn(team, model):
    text = model.play({"text": "ok", "delay": 0.5})
    team.add("there", provider="claude", **ON_NODES)
    team.add("here", provider="claude", worktree=True)
    team.up()

    def turn(agent):
        assert team.hive.ask(agent, text, timeout=120)["answers"][0]["body"] == "ok"

    turn("there"), turn("here")
    there, here = in_turns(*(lambda one=one: median_ms(lambda: turn(one), 1) for one in ("there", "here")), runs=21)
    yield Figure("a warm turn of Claude Code on a node", there, "ms", here, "at home", 1.25)


def second_turn(team, nodes):
    commit(team, {f"data-{number}": os.urandom(100 * MB // 1000) for number in range(1000)})
    team.add("ada", "echo more >> README; cat news", **ON_NODES)
    team.up()
    for name, target in (("first", None), ("second", 1)):
        commit(team, {"news": name.encode()})
        team.git("branch", "-f", "hive/main", cwd=team.cwd)
        before = nodes.traffic("n1")
        assert team.ask("ada", "Go") == name
        yield Figure(f"sent for the {name} turn in 100 MB", (nodes.traffic("n1") - before) / MB, "MB", target=target)
        team.run("restart", "ada")  # So that it is the node that must remember, and not a process.


def jobs(team):
    """The seconds from the first request to the last answer, with every agent's start."""
    team.configure(max_running=AGENTS, idle_timeout=600)
    for number in range(AGENTS):
        team.add(f"a{number}", f"sleep {JOB_SECONDS}; date +%N >> log", **ON_NODES)
    team.up()
    began = time.monotonic()
    sent = [team.hive.send(f"a{number % AGENTS}", "Go") for number in range(JOBS)]
    while any(map(team.hive.ledger.is_pending, (job for one in sent for job in team.hive.ledger.debts(one.id)))):
        time.sleep(0.2)
    assert len(team.events("turn_ended", outcome="done")) == JOBS
    return time.monotonic() - began


def cost_at_home(team):
    """For a team that has just done `jobs`, and is still warm."""
    runners = [psutil.Process(team.status_of(f"a{number}")["pid"]) for number in range(AGENTS)]
    driver = psutil.Process(Cluster(team.hive).files.pid_file.live().pid)
    hives = [*runners, driver, psutil.Process(team.hive.supervisor().pid)]

    def seconds_used():
        return sum(sum(one.cpu_times()[:4]) for one in hives)

    yield Figure("a remote agent's runner", sum(one.memory_full_info().pss for one in runners) / AGENTS / MB, "MB")
    before = seconds_used()
    time.sleep(10)
    yield Figure("an idle remote agent, of one core", (seconds_used() - before) * 10 / AGENTS, "%")
    before = seconds_used()
    for job in [team.hive.send(f"a{number}", "Go") for number in range(AGENTS)]:
        while any(map(team.hive.ledger.is_pending, team.hive.ledger.debts(job.id))):
            time.sleep(0.2)
    yield Figure(f"processor time at home for a turn of {JOB_SECONDS} s", (seconds_used() - before) / AGENTS, "s")
    held = driver.num_fds(), driver.num_threads()
    for number in range(AGENTS):
        team.run("pause", f"a{number}")
    psutil.wait_procs(runners, 60, lambda _: None)
    left = driver.num_fds(), driver.num_threads()
    yield Figure("the driver, with no agent", driver.memory_full_info().pss / MB, "MB")
    for name, more, less in zip(("open files", "threads"), held, left, strict=True):
        yield Figure(f"the driver's {name} for each agent", (more - less) / AGENTS, "")


def measure(scratch):
    with RayNodes(scratch) as nodes, serve(HEAD) as model:
        for folder in (scratch / "clis", nodes.folder / "clis"):
            folder.mkdir()
        env = environment(scratch / "clis", model.url)
        nodes.add("n1", environment(nodes.folder / "clis", model.url))
        with new_team(scratch, "warm", env) as team:
            yield from warm_turn(team, model)
        with new_team(scratch, "large", env) as team:
            yield from second_turn(team, nodes)
        with new_team(scratch, "one", env) as team:
            on_one = jobs(team)
        nodes.add("n2"), nodes.add("n3")
        with new_team(scratch, "three", env) as team:
            yield Figure(f"{JOBS} jobs on one node of 4 slots", on_one, "s", jobs(team), "on three", 2.5, True)
            yield from cost_at_home(team)


def run(scratch, options):
    if not (PROGRAMS / "claude").exists():
        sys.exit("this benchmark needs the pinned Claude Code; `make test-clis` installs it")
    isolated = [Path(__file__).parents[1] / "clis/isolate.sh", sys.executable, "-m", __name__]
    with subprocess.Popen(isolated, stdout=subprocess.PIPE) as process:
        yield from (Figure(*json.loads(line)) for line in process.stdout)
    if process.returncode:
        sys.exit(process.returncode)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for figure in measure(Path(folder)):
            print(json.dumps(figure), flush=True)
