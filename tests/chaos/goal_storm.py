"""Work through a backlog in three repositories while anything may be killed. Each goal must end as it deserves to."""

import itertools
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from hive_harness.base.processes import wait_until
from hive_harness.store.goal_records import STATUSES
from tests.chaos import checks, merge_storm
from tests.chaos.storm import Storm
from tests.goals.backlog import Backlog
from tests.team import HIVE, Team, eventually

_LONGEST_STANDSTILL = 120
_SPAN_OF_TRIES = 4
_USERS_CHANGES = "M a.txt\n?? mine.txt"

# An agent sees a message at least once, so all that these do is safe to repeat.
_WORKER = """
    if message["from"] != "harness" and not message.get("rejected_merge"):
        for line in message["body"].splitlines():
            if line.startswith("$ "):
                sh(line[2:])
    elif "the two conflict in" in message["body"]:
        subprocess.run(["git", "merge", message["body"].split("`git merge ")[1].split("`")[0]])
        lines = {line for line in Path("shared").read_text().splitlines() if line.startswith("work-")}
        Path("shared").write_text("".join(f"{line}\\n" for line in sorted(lines)))
    else:
        sh("rm -f bad-at-first")
    print("I did it.")
"""
_LEAD = """
    if message["from"] == "human" or "\\n$ " in message["body"] and message.get("sent_back"):
        sys.exit(hive("task", "add", "Do it", "--owner", "coder", "--body", message["body"]).returncode)
    merge = hive("merge", "coder")
    sys.exit(merge.returncode and "has been asked" not in merge.stderr)
"""
_REVIEWER = """
    wish = "second-" + message["subject"].split()[-1]
    if os.path.exists("hopeless"):
        verdict = ["changes", "It will never do."]
    elif "in two rounds" in message["body"] and not os.path.exists(wish):
        verdict = ["changes", f"Add this:\\n$ touch {wish}"]
    else:
        verdict = ["approve"]
        sh(f"echo $HIVE_GOAL $(git rev-parse HEAD^{{tree}}) >> {OUT}/approved")
    sys.exit(hive("goal", "review", *verdict).returncode)
"""


@dataclass(frozen=True)
class Kind:
    team: str
    status: str
    reason: str = ""
    text: str = "$ touch work-{n}"
    files: tuple[str, ...] = ("work-{n}",)
    """What must be on its branch in the end."""
    orders: tuple[str, ...] = ()
    """What the user does, in turn."""
    is_after: bool = False
    """It starts from the goal before it, in the same repository."""


_MENDS = "$ touch work-{n} bad-at-first"
_CONFLICTS = "$ touch work-{n}; grep -qx work-{n} shared || echo work-{n} >> shared"
_REVISED = ("work-{n}", "revised-{n}")
_KINDS = (
    Kind("crew", "accepted", text=_MENDS, orders=("accept",)),
    Kind("solo", "accepted", orders=("accept --squash",), is_after=True),
    Kind("solo", "failed", "the check fails", "$ touch work-{n} bad-for-good"),
    Kind("crew", "ready", text="Do it in two rounds.\n$ touch work-{n}", files=("work-{n}", "second-{n}")),
    Kind("solo", "ready", text=_MENDS, is_after=True),
    Kind("solo", "failed", "does not differ from its base", "Change nothing.", ()),
    Kind("crew", "cancelled", "you cancelled it", files=(), orders=("cancel",)),
    Kind("solo", "accepted", text=_CONFLICTS, files=_REVISED, orders=("revise", "accept")),
    Kind("solo", "failed", "its lead gave up", "$ touch work-{n}; hive send human 'Too hard' --act refuse"),
    Kind("crew", "failed", "the reviewer asks for changes", "$ touch work-{n} hopeless"),
    Kind("solo", "accepted", text=_CONFLICTS, orders=("accept --squash",)),
    Kind("crew", "ready", files=_REVISED, orders=("revise",)),
    Kind("solo", "accepted"),  # As a part of the next.
    Kind("solo", "accepted", orders=("accept --squash",), is_after=True),
    Kind("solo", "cancelled", "you cancelled it", files=(), orders=("cancel",)),
    Kind("solo", "ready"),
)


@dataclass
class Plan:
    number: int
    kind: Kind
    project: Path
    after: "Plan | None"

    def __post_init__(self):
        self.title = f"Work {self.number}"
        self.text = f"{self.title}\n{self.kind.text.format(n=self.number)}"
        self.revision = f"One more thing.\n$ touch revised-{self.number}"
        self.files = {name.format(n=self.number) for name in self.kind.files}


def _plans(projects, count):
    plans = []
    for number, kind in zip(range(1, count + 1), itertools.cycle(_KINDS)):
        # The two kinds that change one file share a repository and a base, so that accepting them conflicts.
        project = projects[(number // len(_KINDS) + (0 if kind.text == _CONFLICTS else number)) % len(projects)]
        if number == count and kind.status == "accepted" and not kind.orders:
            kind = _KINDS[-1]
        plans.append(Plan(number, kind, *((plans[-1].project, plans[-1]) if kind.is_after else (project, None))))
    return plans


def _goal_of(hive, plan):
    with hive.journal.locked():
        found = [goal for goal in hive.goals.with_status(*STATUSES) if goal.title == plan.title]
        assert len(found) <= 1, f"{plan.title} was added twice"
        return found[0] if found else None


class _User:
    """Gives each goal's orders. After a command that was killed, looks whether it took effect, as a person would."""

    def __init__(self, backlog, seed, stopping):
        self._team, self._hive, self._stopping = backlog.team, backlog.hive, stopping
        self._random, self._takes = random.Random(seed), {}
        self._check = f"sh -c 'sleep 0.2; ! ls bad-* && git rev-parse HEAD >> {backlog.out}/passed' checking"
        self.kills = Counter()

    def work(self, plans):
        scripts = [self._script(plan) for plan in plans]
        while scripts and not self._stopping.wait(0.2):
            scripts = [script for script in scripts if not self._stopping.is_set() and next(script, "end") != "end"]

    def _script(self, plan):
        """Yields whenever another goal may have its turn."""
        while not (goal := _goal_of(self._hive, plan)):
            if not plan.after or (earlier := _goal_of(self._hive, plan.after)):
                options = ["--cwd", plan.project, "--team", plan.kind.team, "--check", self._check]
                options += ["--base", "start"] * (plan.kind.text == _CONFLICTS)
                self._command(plan, "add", plan.text, *options, *(["--after", earlier.id] if plan.after else []))
            yield
        for verb, *options in map(str.split, plan.kind.orders):
            # Some orders meet a team at work, and others a goal that has ended.
            moments = {"ready", "failed", *(["working"] if verb != "accept" and self._random.random() < 0.7 else [])}
            while not self._has_worked(verb, goal := self._hive.goals.named(goal.id)):
                if goal.status in moments:
                    assert goal.status != "failed", f"{goal.id} has failed: {goal.reason}"
                    self._command(plan, verb, goal.id, *options, *([plan.revision] if verb == "revise" else []))
                yield

    def _has_worked(self, verb, goal):
        if verb == "revise":
            return self._team.events("goal_revised", goal=goal.id)
        return goal.status == {"accept": "accepted", "cancel": "cancelled"}[verb]

    def _command(self, plan, verb, *arguments):
        """Most are killed: at any time, or just after their first step in the log, when they have the most to lose."""

        def state():
            return (goal := _goal_of(self._hive, plan)) and (goal.round, goal.landing)

        argv, started = [*HIVE, "--home", self._team.home, "goal", verb, *arguments], time.monotonic()
        fate, before = self._random.choice(["spared", "any time", "any time", "first step", "first step"]), state()
        life = self._takes.get(verb, 0.5) * self._random.uniform(0.3, 1) if fate == "any time" else _LONGEST_STANDSTILL
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(argv, text=True, **streams) as process:
            is_in_time = wait_until(
                lambda: process.poll() is not None or (fate == "first step" and state() != before), life, 0.01
            )
            process.kill()
            said = process.communicate()[1]
        assert is_in_time or fate == "any time", f"`hive goal {verb}` hangs"
        if process.returncode == -signal.SIGKILL:
            self.kills[f"hive goal {verb}"] += 1
            return
        self._takes[verb] = time.monotonic() - started
        excuses = ("it has gone back to its team", "is already accepted", "keeps moving", "killed each time")
        assert not process.returncode or any(excuse in said for excuse in excuses), f"{verb} {arguments}: {said}"


class _Storm(Storm):
    _checks_hit = (-_SPAN_OF_TRIES, -_SPAN_OF_TRIES)

    def _lull(self):
        """Until the log has grown, so that the work goes on however slow the machine is."""
        journal = self._team.hive.journal
        before = journal.seq
        wait_until(lambda: journal.seq > before, 3)
        time.sleep(self._random.expovariate(1 / self._random.choice([0.003, 0.03, 0.3])))

    def strike(self):
        self._lull()
        assert self._supervisor.poll() is None, "the supervisor ended by itself"
        kind = self._random.choices(["supervisor", "runner", "worker", "check"], [2, 4, 2, 2])[0]
        if kind == "supervisor":
            self._supervisor.kill()
            self._supervisor.wait()
            self._start_supervisor()
        elif kind == "check" and time.monotonic() - self._checks_hit[0] < _SPAN_OF_TRIES:
            return  # A check that is killed three times in a row has failed, and that would change the goal's end.
        else:
            # Checks and workers live briefly, and would otherwise seldom be hit.
            wait_until(lambda: merge_storm.victims(self._team, kind), 0.5)
            if not (victims := merge_storm.victims(self._team, kind)):
                return
            self._random.choice(victims).signal(signal.SIGKILL)
        if kind == "check":
            self._checks_hit = self._checks_hit[1], time.monotonic()
        self.kills[kind] += 1


def _set_up(backlog):
    # A killed runner counts as an attempt, and no message is to run out of those.
    backlog.team.configure(max_attempts=1000, retry_delay=0.001, max_turns=1000)
    backlog.define("solo", solo=_WORKER)
    backlog.define("crew", lead=_LEAD, coder=_WORKER, reviewer=_REVIEWER)
    projects = [backlog.project, *(backlog.repository(backlog.project.with_name(name)) for name in ("two", "three"))]
    for project in projects:
        backlog.commit("shared", "work-0\n", cwd=project)
        backlog.git("tag", "start", cwd=project)
        for name in ("a.txt", "mine.txt"):
            (project / name).write_text("mine\n")
    for name in ("passed", "approved"):
        (backlog.out / name).touch()
    return projects


def _weather(backlog, storm, users, tell):
    """Kill until the users have no more to say, and each goal has ended."""
    hive, told, moved_at = backlog.hive, None, time.monotonic()
    while True:
        is_said = len([user.result() for user in users if user.done()]) == len(users)
        with hive.journal.locked():
            statuses = Counter(hive.goals.counts())
            if is_said and not hive.goals.unfinished():
                return
        ended = statuses.total() - statuses["queued"] - statuses["working"] - statuses["waiting"]
        if told != (now := (ended, statuses.total(), statuses["accepted"])):
            if told and ended // 5 > told[0] // 5:
                tell(f"{ended} goals have ended, {storm.kills.total()} kills, {hive.journal.seq:,} events")
            told, moved_at = now, time.monotonic()
        assert time.monotonic() - moved_at < _LONGEST_STANDSTILL, backlog.run("status", process=True).stdout
        storm.strike()


def _check_goal(backlog, plan, mail):
    def git(*arguments):
        return backlog.git(*arguments, cwd=plan.project)

    goal, kind = _goal_of(backlog.hive, plan), plan.kind
    name = f"{goal.id} ({plan.title})"
    assert (goal.status, kind.reason in (goal.reason or "")) == (kind.status, True), f"{name}: {goal.reason}"
    assert f"status: {goal.status}\n" in backlog.file(goal.id), f"the file of {name} has another status"
    given = [one["body"] for owner, one in mail if owner == goal.lead and one["from"] == "human"]
    wanted = [plan.text, *[plan.revision] * ("revise" in kind.orders)]
    is_cut_short = goal.status == "cancelled" and not given
    assert is_cut_short or sorted(given) == sorted(wanted), f"{name} was not given once: {given}"
    if goal.status == "cancelled":
        return
    files = set(git("ls-tree", "--name-only", goal.branch).split())
    assert files >= plan.files | (plan.after.files if plan.after else set()), f"{name} has lost work: {files}"
    assert goal.left == [], f"{name} has left {goal.left}"
    if goal.status == "failed":
        return
    assert git("rev-parse", goal.branch) == goal.commit, f"the branch of {name} is not at its commit"
    assert goal.commit in (backlog.out / "passed").read_text(), f"{name} has a commit that no check has passed"
    assert not [file for file in files if file.startswith("bad-")], f"{name} would fail its check"
    if kind.team == "crew":
        read = f"{goal.id} {git('rev-parse', f'{goal.commit}^{{tree}}')}"
        assert read in (backlog.out / "approved").read_text().splitlines(), f"{name} has files that nobody approved"
        [*_, approval] = backlog.team.events("goal_reviewed", goal=goal.id)
        [answer] = backlog.team.events("message", id=approval["facts"]["review_mail"])
        request = next(one for _, one in mail if one["id"] == answer["in_reply_to"])
        assert (request["review"], goal.review) == (goal.commit, "approved"), f"{name} has another commit's approval"


def _check_project(backlog, project, plans):
    def git(*arguments):
        return backlog.git(*arguments, cwd=project)

    assert (git("branch", "--show-current"), git("status", "--porcelain")) == ("trunk", _USERS_CHANGES)
    assert {(project / name).read_text() for name in ("a.txt", "mine.txt")} == {"mine\n"}
    taken = [plan for plan in plans if plan.kind.status == "accepted"]
    wanted = {"a.txt", "shared"}.union(*(plan.files for plan in taken))
    assert set(git("ls-tree", "--name-only", "trunk").split()) == wanted, "trunk has not just what was accepted"
    lines = ["work-0", *(f"work-{plan.number}" for plan in taken if plan.kind.text == _CONFLICTS)]
    assert sorted(git("show", "trunk:shared").split()) == sorted(lines), "a conflict has lost work"
    shape = "--format=%T %(trailers:key=Hive-Goal,valueonly,separator=%x2C)"
    commits = [line.split(" ") for line in git("log", "--first-parent", shape).splitlines()[:-2]]
    ids = Counter(goal_id for _, goal_id in commits)
    assert ids <= Counter(_goal_of(backlog.hive, plan).id for plan in taken), f"not one commit for an accept: {ids}"
    passed = (backlog.out / "passed").read_text().split()
    checked = git("rev-list", "--no-walk", "--ignore-missing", "--format=%T", *passed).split()
    assert [goal_id for tree, goal_id in commits if tree not in checked] == [], "an unchecked result was accepted"
    assert len(git("worktree", "list").splitlines()) == 1, git("worktree", "list")
    # Git's locks, which block it. The hive's own are free once their holder is gone.
    assert [path for path in project.glob(".git/**/*.lock") if not path.name.startswith("hive-")] == [], (
        "a lock is left"
    )
    git("fsck", "--strict", "--no-dangling", "--no-progress")


def run(folder, goals, seed, tell=lambda line: None):
    """Gives the run's figures. Raises AssertionError if the hive has not come through."""
    with Team(folder) as team:
        backlog, stopping = Backlog(team), threading.Event()
        plans = _plans(projects := _set_up(backlog), goals)
        users = [_User(backlog, seed * 2 + number, stopping) for number in range(2)]
        with _Storm(team, seed) as storm:
            with ThreadPoolExecutor() as pool:
                try:
                    at_work = [pool.submit(user.work, plans[number::2]) for number, user in enumerate(users)]
                    _weather(backlog, storm, at_work, tell)
                finally:
                    stopping.set()
            # While it is up, so that no command's own recovery can hide what the supervisor has missed.
            eventually(lambda: not merge_storm.victims(team, "runner") and not team.alerts())
            assert (left := [*team.home.glob("worktrees/*"), *team.home.glob("worktrees/*/*")]) == [], left
            team.committed()
        mail = checks.mail_of(team)
        for plan in plans:
            _check_goal(backlog, plan, mail)
        for project in projects:
            _check_project(backlog, project, [plan for plan in plans if plan.project == project])
        checks.check_log(events := checks.events_of(team))
        checks.check_nothing_is_left(team)
        team.run("verify")
        conflicts = sum("the two conflict in" in one["body"] for _, one in mail)
        meeting = Counter(plan.project for plan in plans if plan.kind.text == _CONFLICTS)
        assert conflicts >= meeting.total() - len(meeting), "an accept has missed its conflict"
        kills = sum((user.kills for user in users), storm.kills)
        return {
            **{f"kills of {kind}": count for kind, count in sorted(kills.items())},
            **Counter(plan.kind.status for plan in plans),
            "conflicts sent back": conflicts,
            "events": len(events),
        }
