"""The hive's branches in one repository. Only that of an accepted goal ever goes."""

import functools
import re
from collections.abc import Iterator

from hive_harness.base.errors import HiveError
from hive_harness.parts import Parts
from hive_harness.runtime.cleaning.leftover import Leftover
from hive_harness.store.goal_records import ACCEPTED, ON_THE_BOARD, Goal
from hive_harness.store.layout import branch_of
from hive_harness.work.goal_branches import is_still_taken
from hive_harness.work.repository import Repository

_SIDE_BRANCH = re.compile(r"hive/.+-(kept|rescued)-[0-9a-f]+")


def find(hive: Parts, project: Repository, goals: list[Goal]) -> Iterator[Leftover]:
    """`goals` are those of this repository. The branches of teams at work are no leftovers."""
    tips, branch = project.branch_tips(), functools.partial(Leftover, "branch", repository=str(project.folder))
    in_use = {one.branch: f"it is checked out in {one.path}" for one in project.checkouts()} | _needed(hive)
    for goal in (goal for goal in goals if not (goal.is_run or goal.is_unfinished)):
        if (name := goal.branch or "") in tips:
            if why := _why_not_taken(project, goal, tips) or in_use.get(name):
                yield branch(name, why)
            else:
                why = f"goal {goal.id} is accepted; it was at {tips[name][:10]}"
                yield branch(name, why, functools.partial(_delete, hive, project, goal))
        for name in filter(tips.__contains__, map(branch_of, goal.members)):
            yield branch(name, f"goal {goal.id} did not merge it")
    for name in filter(_SIDE_BRANCH.fullmatch, tips):
        yield branch(name, "it has work that was set aside")


def _needed(hive: Parts) -> dict[str | None, str]:
    needed: dict[str | None, str] = {}
    for goal in hive.goals.with_status(*ON_THE_BOARD):
        earlier = (one.branch for one in map(hive.goals.find, goal.after) if one)
        names = (*earlier, goal.into, goal.keys.get("base", "").removeprefix("refs/heads/"))
        needed |= dict.fromkeys(names, f"goal {goal.id} builds on it")
    return needed


def _why_not_taken(project: Repository, goal: Goal, tips: dict[str, str]) -> str | None:
    if goal.status != ACCEPTED:
        return f"goal {goal.id} is {goal.status}, and you have not taken it"
    if tips[goal.branch or ""] != goal.tip:
        return f"it has changed since goal {goal.id} was accepted"
    if not is_still_taken(project, goal):
        return f"goal {goal.id} was accepted, but its work is no longer found on a branch of yours"
    return None


def _delete(hive: Parts, project: Repository, goal: Goal) -> None:
    with hive.journal.locked():  # So that no revision comes in between.
        if hive.goals.find(goal.id) != goal or project.tip_of(goal.branch or "") != goal.tip:
            raise HiveError("it has changed just now")
        # Unlike `update-ref`, this refuses a branch that is being rebased or bisected.
        project.git("branch", "--quiet", "-D", goal.branch or "")
