"""Kill merges, checks and `hive run` at random while a team works. Only checked commits may reach `hive/main`."""

import contextlib
import functools
import itertools
import random
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil

from hive_harness.base.processes import identify, wait_until
from tests.chaos import checks
from tests.team import HIVE, Team, eventually

_TEAM = "---\nname: crew\nlead: lead\nmembers:\n  lead: {template: boss, worktree: true}\n%s---\n"
_CODERS = ("ada", "bob", "cy")
_LEAD = f"""
import json, subprocess, sys
message = json.load(sys.stdin)
if "job" not in message:
    subprocess.run(["hive", "send", {",".join(_CODERS)!r}, message["body"]], check=True)
else:
    merge = subprocess.run(["hive", "merge", message["from"]], capture_output=True, text=True)
    sys.exit(merge.returncode and "has been asked" not in merge.stderr)
"""
# A third of the work fails the check at first.
_CODER = """
import json, os, pathlib, sys, zlib
message, name = json.load(sys.stdin), os.environ["AGENT_ID"]
if message.get("rejected_merge"):
    for path in pathlib.Path().glob("bad-*"):
        path.unlink()
else:
    pathlib.Path(file := f"{name}-{message['body']}").touch()
    if zlib.crc32(file.encode()) % 3 == 0:
        pathlib.Path(f"bad-{file}").touch()
"""
_MARKS = {
    "worker": "hive_harness.runtime.merges",
    "check": "checking",
    "hive merge": "merge",
    "hive run": "run",
    "runner": "hive_harness.runtime.runner",
    "supervisor": "hive_harness.runtime.supervisor",
}


def _set_up(team):
    check = f"sleep 0.3; ! ls bad-* && git rev-parse HEAD >> {team.home}/passed"
    team.configure(max_attempts=1000, retry_delay=0.001, max_turns=1000, merge_check=f"sh -c '{check}' checking")
    for kind in ("agents", "teams"):
        (team.root / "library" / kind).mkdir(parents=True)
    members = "".join(f"  {name}: {{template: hand, worktree: true}}\n" for name in _CODERS)
    (team.root / "library/teams/crew.md").write_text(_TEAM % members)
    for name, code in [("boss", _LEAD), ("hand", _CODER)]:
        (script := team.home / f"{name}.py").write_text(code)
        command = shlex.join([sys.executable, "-S", str(script)])
        (team.root / f"library/agents/{name}.md").write_text(f"---\ndescription: x\ncommand: {command}\n---\nWork.\n")
    team.git("init", "-qb", "trunk", cwd=team.cwd)
    team.git("commit", "-qm", "Start", "--allow-empty", cwd=team.cwd)


class _Operator:
    """Gives one goal after another, and each again until its run has ended. Merges by hand now and then, too."""

    def __init__(self, team):
        self._team, self._goals = team, itertools.count(1)
        self.goal, self._run, self._merge = next(self._goals), None, None

    def _start(self, *arguments):
        with open(self._team.home / "run/operator.log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen([*HIVE, "--home", self._team.home, *arguments], cwd=self._team.cwd, **streams)

    def tend(self, name):
        if self._run and self._run.poll() == 0:
            self.goal = next(self._goals)
        if not self._run or self._run.poll() is not None:
            self._run = self._start("run", str(self.goal), "--team", "crew")
        if name and (not self._merge or self._merge.poll() is not None):
            self._merge = self._start("merge", name)

    def finish(self):
        for process in filter(None, (self._merge, self._run)):
            process.wait(300)
        self._team.run("run", self.goal, "--team", "crew", process=True)


def victims(team, kind):
    found, mark = [], _MARKS[kind]
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            is_ours = str(team.home) in words or process.cwd().startswith(str(team.home))
            # Python's own start answers Ctrl-C with a traceback.
            has_started = mark not in ("merge", "run") or sum(process.cpu_times()[:2]) > 0.05
            if mark in words and is_ours and has_started and process.name() != "git":
                found.append(process)
    return identify(found)


def check_merges(team, goals):
    def git(*arguments):
        return team.git(*arguments, cwd=team.cwd).split()

    events, passed = checks.events_of(team), (team.home / "passed").read_text().split()
    pointed_at = git("log", "-g", "--format=%H", "hive/main")
    assert set(pointed_at) - set(passed) - set(git("rev-parse", "trunk")) == set(), "an unchecked commit landed"
    asked = Counter(event["id"] for event in events if event["kind"] == "branch_queued")
    assert Counter(event["request"] for event in events if "request" in event) == asked, "not one outcome each"
    logged = [event["commit"] for event in events if event["kind"] == "merged"]
    assert sorted(logged) == sorted(git("rev-list", "--first-parent", "trunk..hive/main")), "the log and git differ"
    wanted = [f"{name}-{goal}" for name in _CODERS for goal in range(1, goals + 1)]
    assert sorted(git("ls-tree", "--name-only", "hive/main")) == sorted(wanted), "work is lost"
    assert not list(team.home.glob("worktrees/.merging-*")), "a scratch worktree is left"
    git("fsck", "--strict", "--no-dangling", "--no-progress")
    return {"runs": goals, "requests": asked.total(), "merged": len(logged), "moves": len(pointed_at) - 1}


def run(folder, kills, seed, tell=lambda line: None):
    """Gives the run's figures. Raises AssertionError if the hive has not come through."""
    chance, done = random.Random(seed), Counter()
    with Team(folder) as team:
        _set_up(team)
        operator = _Operator(team)
        while done.total() < kills:
            operator.tend(chance.choice(_CODERS) if chance.random() < 0.1 else None)
            time.sleep(chance.expovariate(1 / 0.3))
            kind = chance.choices(list(_MARKS), [4, 4, 2, 1, 1, 0.5])[0]
            # Checks and workers live briefly, and would otherwise seldom be hit.
            wait_until(functools.partial(victims, team, kind), 2)
            if found := victims(team, kind):
                is_command = kind.startswith("hive")
                chance.choice(found).signal(chance.choice([signal.SIGINT] * is_command + [signal.SIGKILL]))
                done[kind] += 1
                if done.total() % 25 == 0:
                    tell(f"{done.total()} kills, {team.hive.journal.seq:,} events")
        operator.finish()
        team.up()
        eventually(lambda: not team.hive.merge_queue.pending() and not team.hive.activity.open_turns())
        team.run("down")
        figures = check_merges(team, operator.goal)
        checks.check_log(checks.events_of(team))
        checks.check_nothing_is_left(team)
        team.run("verify")
        return {**{f"kills of {kind}": count for kind, count in sorted(done.items())}, **figures}
