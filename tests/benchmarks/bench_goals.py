"""The harness's own time for one goal, and what 1,000 finished goals add to it and to the morning's commands."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time

from hive_harness.mail.message import ID_SHAPE
from tests.benchmarks.bench_mail import timer
from tests.benchmarks.figures import Figure, in_turns
from tests.goals.backlog import Backlog
from tests.team import Team

HIVE = os.path.join(os.path.dirname(sys.executable), "hive")
FINISHED, RUNS = 1000, 15
WORK, CHECK = "echo done > result.txt", "test -s result.txt"
# What the harness must do for such a goal, and no more.
BY_HAND = f"""
git branch goal-$1
git worktree add -q -b work-$1 ../work goal-$1
(cd ../work && sh -c '{WORK}' && git add -A && git commit -qm Work)
git fetch -q . work-$1:goal-$1
git diff --shortstat trunk goal-$1
git worktree add -q --detach ../check goal-$1
(cd ../check && bash -c '{CHECK}')
git worktree remove --force ../check
git worktree remove --force ../work
git branch -qD work-$1
"""


def backlog_in(team):
    backlog = Backlog(team)
    members = {"solo": {"template": "script", "command": WORK}}
    backlog.library("teams/quick.md", {"name": "quick", "description": "One script.", "members": members})
    return backlog


def times_of_a_goal(backlog):
    """From its being queued until its team's first turn, and until it is ready, by the log's own clock."""
    seq = backlog.hive.journal.seq
    goal = backlog.add("Write the result", team="quick", check=CHECK)
    while (status := backlog.hive.goals.find(goal).status) != "ready":
        assert status in ("queued", "working"), status
        time.sleep(0.05)
    at = {event["kind"]: event["ts"] for event in backlog.hive.journal.after(seq)}
    backlog.team.committed()
    return at["turn_started"] - at["goal_added"], at["goal_ended"] - at["goal_added"]


def multiply(backlog, *, accept):
    """Run one goal, and copy all that it leaves under new ids: its events, files, agent and branch."""
    team, hive = backlog.team, backlog.hive
    team.up()
    seq = hive.journal.seq
    times_of_a_goal(backlog)
    if accept:
        hive.goal_accept("g1")
        backlog.commit("result.txt", "")
    events = json.dumps([event for event in hive.journal.after(seq) if event["kind"] != "library_changed"])
    hive.down()
    paths = [path for path in team.root.rglob("*") if path.is_file() and ".git" not in path.parts]
    files = {str(path): path.read_text() for path in paths if "g1" in str(path) or ID_SHAPE.search(path.name)}
    goal = backlog.show("g1")
    with hive.journal.change() as change:
        for number in range(2, FINISHED + 1):

            def renamed(text, number=number):
                text = ID_SHAPE.sub(lambda found: f"{1000 + number}{found[0][4:]}", text)
                return re.sub(r"\bg1\b", f"g{number}", text)

            for event in json.loads(renamed(events)):
                change.append({key: value for key, value in event.items() if key != "seq"})
            for path, text in files.items():
                os.makedirs(os.path.dirname(renamed(path)), exist_ok=True)
                with open(renamed(path), "w") as copy:
                    copy.write(renamed(text))
            shutil.copytree(team.home / "run/agents/g1-solo", team.home / f"run/agents/g{number}-solo")
    lines = (
        f"create refs/heads/{goal['branch'].replace('g1', f'g{n}')} {goal['commit']}\n" for n in range(2, FINISHED + 1)
    )
    subprocess.run(["git", "update-ref", "--stdin"], cwd=team.cwd, input="".join(lines), text=True, check=True)
    team.git("add", "-A")
    team.git("commit", "-qm", "Copies")
    assert team.json("status")["goal_counts"] == {"accepted" if accept else "ready": FINISHED}


def run(scratch, options):
    for name in ("none", "accepted", "ready"):
        (scratch / name).mkdir()
    with Team(scratch / "none") as empty, Team(scratch / "accepted") as taken, Team(scratch / "ready") as untaken:
        none, accepted, ready = map(backlog_in, (empty, taken, untaken))
        multiply(accepted, accept=True)
        multiply(ready, accept=False)
        for state in ("down", "up"):
            for command in ("goal list", "status"):
                timers = (timer(HIVE, "--home", team.home, *command.split()) for team in (empty, taken, untaken))
                floor, *figures = in_turns(*timers, runs=RUNS)
                for kind, figure in zip(("accepted", "ready"), figures, strict=True):
                    yield Figure(f"hive {command}, 1,000 {kind}, supervisor {state}", figure, "ms", floor, "none", 1.5)
            if state == "down":
                for team in (empty, taken, untaken):
                    team.up()
                time.sleep(5)  # The start of the supervisors and their miners is no part of any figure.
        untaken.hive.down()
        floor, figure = in_turns(*(lambda one=one: times_of_a_goal(one)[0] for one in (none, accepted)), runs=RUNS)
        yield Figure("starting a goal, 1,000 accepted", figure, "ms", floor, "none", 1.5)
        taken.hive.down()
        numbers = itertools.count()

        def by_hand():
            started = time.perf_counter()
            command = ["bash", "-ec", BY_HAND, "bash", str(next(numbers))]
            subprocess.run(command, cwd=empty.cwd, stdout=subprocess.DEVNULL, check=True)
            return (time.perf_counter() - started) * 1000

        floor, figure = in_turns(by_hand, lambda: times_of_a_goal(none)[1], runs=RUNS)
        yield Figure("a goal of one script, from queued to ready", figure, "ms", floor, "a shell script", 10)
