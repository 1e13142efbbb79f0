"""Eight branches, each merged by its own `hive merge`, all at once. The check takes a second."""

import time

from tests.benchmarks.figures import Figure
from tests.team import Team
from tests.work.turns import work_here


def merge_eight(scratch, name, *, supervised, bad=None):
    (folder := scratch / name).mkdir()
    with Team(folder) as team:
        team.git("init", "-q", cwd=team.cwd)
        team.git("commit", "-qm", "Start", "--allow-empty", cwd=team.cwd)
        team.configure(merge_check=f"git rev-parse HEAD >> {team.home}/checks; sleep 1; test ! -e bad")
        for number in range(8):
            team.add(f"a{number}", worktree=True)
            work_here(team, f"a{number}", "touch bad" if number == bad else f"touch f{number}")
        if supervised:
            team.up()
        started = time.monotonic()
        statuses = [call.wait() for call in [team.start("merge", f"a{number}") for number in range(8)]]
        assert statuses == [int(number == bad) for number in range(8)]
        base = team.git("rev-parse", "HEAD", cwd=team.cwd).strip()
        return len(
            [one for one in (team.home / "checks").read_text().split() if one != base]
        ), time.monotonic() - started


def run(scratch, options):
    for state in ("down", "up"):
        checks, seconds = merge_eight(scratch, state, supervised=state == "up")
        yield Figure(f"8 good branches, supervisor {state}: checks", checks, "", target=3)
        yield Figure("the same, until the last is merged", seconds, "s")
    yield Figure("7 good branches and a bad one: checks", merge_eight(scratch, "bad", supervised=True, bad=2)[0], "")
