"""The goal that a `hive run` shows as. The run decides by its own rules, and this only keeps the record."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hive_harness.base.text import well_formed
from hive_harness.mail.message import Message
from hive_harness.parts import Parts
from hive_harness.runtime.goals import report, verdict
from hive_harness.runtime.goals.steps import members_of
from hive_harness.store.budgets import Limit
from hive_harness.store.goal_records import CANCELLED, FAILED, READY, WORKING, Goal
from hive_harness.store.journal import Change
from hive_harness.store.layout import HUMAN, MAIN
from hive_harness.work import goal_files
from hive_harness.work.goals import becoming
from hive_harness.work.repository import Repository
from hive_harness.work.runs import Run


def checked_keys(cwd: Path, keys: Mapping[str, Any]) -> dict[str, Any]:
    """As the goal's file will have them. Raises HiveError."""
    written = {"cwd": well_formed(str(cwd)), **{key: value for key, value in keys.items() if value is not None}}
    goal_files.read_keys(written)
    return written


def limits_in(keys: Mapping[str, Any]) -> list[Limit]:
    return list(map(Limit._make, goal_files.read_keys(keys).get("budget", ())))


def begin(
    hive: Parts, change: Change, job: Message, keys: Mapping[str, Any], lead: str, members: list[str], base: str
) -> None:
    project, check = Repository.around(Path(keys["cwd"])), hive.roster.named(lead).settings.merge_check or None
    facts: dict[str, Any] = {"is_run": True, "status": WORKING, "thread": job.id, "job": job.id, "check": check}
    facts |= {"cwd": keys["cwd"], "repository": str(project.shared_folder()), "lead": lead, "members": members}
    facts |= {"branch": MAIN, "base": base, "into": project.current_branch()}
    text = job.body[: goal_files.LONGEST_TEXT]
    hive.goals.add(change, {**keys, "check": check} if check else keys, text, **facts)


def _goal_of(hive: Parts, run: Run) -> Goal | None:
    """None if it has ended, or if an earlier release started the run."""
    goal = hive.goals.of_thread(run.job)
    return goal if goal and goal.is_run and goal.is_unfinished else None


def set_budget(hive: Parts, run: Run, usd: float) -> None:
    with hive.call(), hive.journal.locked():
        if goal := _goal_of(hive, run):
            hive.goals.set_keys(goal, {"budget": usd})


def end(hive: Parts, run: Run, shortfall: str | None, merged: Collection[str]) -> None:
    """`merged` are the commits that the merge queue has made. Only one of those has passed the check."""
    if not (goal := _goal_of(hive, run)):
        return
    project = Repository.around(run.cwd)
    facts = verdict.describe_commit(goal, project, tip := project.tip_of(MAIN) or run.base)
    is_checked = tip in merged and all(agent.settings.merge_check == goal.check for agent in members_of(hive, goal))
    reason = shortfall or (None if facts["size"] else "its branch does not differ from its base")
    facts |= {"tip": tip, "check_result": "passed" if goal.check and is_checked else "unchecked"}
    _close(hive, goal, FAILED if reason else READY, reason, facts)


def abandon(hive: Parts, run: Run) -> None:
    if goal := _goal_of(hive, run):
        _close(hive, goal, CANCELLED, "the run was abandoned", {})


def _close(hive: Parts, goal: Goal, status: str, reason: str | None, facts: dict[str, Any]) -> None:
    facts |= {"status": status, "reason": reason, "cost": hive.spending.of_goal(goal)}
    text = report.markdown(hive, goal._replace(**facts))
    hive.goals.update(goal, "goal_ended", becoming(goal, status, reason), HUMAN, text, **facts)
