"""Let an agent with a worktree run a shell command."""

import subprocess

from hive_harness.agents.roster import workdir_of
from hive_harness.runtime.branches import save_work, worktree_of
from hive_harness.runtime.launch import environment
from tests.team import eventually


def work(team, name, command):
    """A whole turn, under a supervisor and a runner."""
    if not team.hive.supervisor():
        team.up()
    answer = team.answer_to(team.hive.send(name, command, subject="sh"))
    eventually(lambda: not team.hive.activity.open_turns())
    return answer


def prepare(team, name):
    hive, agent = team.hive, team.hive.roster.named(name)
    worktree_of(hive, agent).prepare(env := environment(hive, agent), lambda: False, catch_up=True)
    return env


def work_here(team, name, command):
    """What a turn does with its worktree, without the cost of starting those. Gives the command's output."""
    hive, agent, env = team.hive, team.hive.roster.named(name), prepare(team, name)
    output = subprocess.check_output(command, shell=True, cwd=workdir_of(hive.layout, agent), env=env, text=True)
    save_work(hive, agent, None, alone=False)
    return output.strip()
