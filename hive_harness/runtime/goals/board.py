"""The goals as the user sees them in the morning: each with its verdict, its cost and the next command."""

import contextlib
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

from hive_harness.agents.spending import Spend
from hive_harness.base.errors import HiveError
from hive_harness.base.files import dump_json, read_cache, write_atomic
from hive_harness.parts import Parts
from hive_harness.store.alerts import Alert
from hive_harness.store.goal_records import (
    ACCEPTED,
    CANCELLED,
    FAILED,
    NO_VERDICT,
    QUEUED,
    READY,
    WAITING,
    WORKING,
    Goal,
)
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import HUMAN
from hive_harness.work.goals import command_for, rank_of

if TYPE_CHECKING:
    from hive_harness.work.repository import Repository

_ORDER = READY, FAILED, WAITING, WORKING, QUEUED, ACCEPTED, CANCELLED
_MOST_NEWS, _NEWS_FOR_MS = 200, 24 * 3600 * 1000


class Size(TypedDict):
    files: int
    insertions: int
    deletions: int


class GoalEntry(TypedDict):
    id: str
    title: str
    status: str  # queued, working, waiting, ready, failed, cancelled or accepted.
    branch: str | None
    commit: str | None  # The one that was checked.
    reason: str | None
    check: str | None  # passed, failed or unchecked; None until it has run.
    review: str | None  # approved, changes, no verdict or unreviewed; None until there is one.
    size: Size | None
    cost: Spend
    next: str | None  # The command that you most likely want.
    cwd: str | None
    project: str | None
    team: str
    provider: str | None
    priority: str
    after: list[str]
    tries: str | None  # The same for all the goals of one `--try`.
    base: str | None  # The commit that it started from.
    into: str | None  # Your branch.
    members: list[str]
    thread: str | None
    file: str
    changed_at: int  # Epoch ms at which it got its status.


def entries(hive: Parts, goals: Iterable[Goal]) -> list[GoalEntry]:
    """First what needs the user, and the goals of one `--try` side by side."""
    ordered = sorted(goals, key=lambda goal: (_ORDER.index(goal.status), rank_of(goal)))
    groups = defaultdict(list)
    for goal in ordered:
        groups[goal.tries or goal.id].append(goal)
    with hive.journal.locked():
        return [entry(hive, goal) for group in groups.values() for goal in group]


def entry(hive: Parts, goal: Goal) -> GoalEntry:
    keys = goal.keys
    has_check, has_reviewer = (goal.check, goal.reviewer) if goal.branch else (keys.get("check"), True)
    return {
        "id": goal.id,
        "title": goal.title,
        "status": goal.status,
        "branch": goal.branch,
        "commit": goal.commit,
        "reason": goal.reason,
        "check": goal.check_result or (None if has_check else "unchecked"),
        "review": goal.review or (None if has_reviewer else "unreviewed"),
        "size": cast(Size | None, goal.size),
        "cost": cast(Spend, goal.cost) or hive.spending.of_goal(goal),
        "next": _next_command(goal),
        "cwd": goal.cwd or (str(hive.goals.cwd_of(keys)) if "cwd" in keys else None),
        "project": keys.get("project"),
        "team": keys.get("team", "dev"),
        "provider": ", ".join(dict.fromkeys(keys.get("provider", {}).values())) or None,
        "priority": keys.get("priority", "normal"),
        "after": goal.after,
        "tries": goal.tries,
        "base": goal.base,
        "into": goal.into,
        "members": goal.members,
        "thread": goal.thread,
        "file": hive.layout.path(goal.file),
        "changed_at": goal.changed_at,
    }


def _next_command(goal: Goal) -> str | None:
    if goal.is_run and goal.is_unfinished:
        return "hive run"
    if goal.status == WORKING and goal.lead:
        return f"hive logs -f {shlex.quote(goal.lead)}"
    verb = {READY: "accept", FAILED: "show", WAITING: "show", QUEUED: "wait"}.get(goal.status)
    return command_for(verb, goal) if verb else None


def results(hive: Parts) -> list[Alert]:
    """For `notify`. They are no alerts of `hive status`: nothing is held up by them."""
    found = []
    for goal in reversed(hive.goals.newest(_MOST_NEWS, READY, FAILED)):
        if now_ms() - goal.changed_at < _NEWS_FOR_MS:
            text = f"goal {goal.id} has failed: {goal.title}: {goal.reason}"
            if goal.status == READY:
                text = f"goal {goal.id} is ready{'' if goal.check_result == 'passed' else ', unchecked'}: {goal.title}"
            # With the time, so that one that ends in the same way again is told again.
            found.append(
                Alert(f"goal_{goal.status}", text, _next_command(goal) or "", line=goal.changed_at, goal=goal.id)
            )
    return found


def follow_branches(hive: Parts) -> None:
    """Notice what the user has done in git to the goals that have ended: taken one, added to it, or deleted it."""
    by_repository = defaultdict(list)
    for goal in hive.goals.with_status(READY, FAILED):
        if goal.repository and goal.tip and goal.size:
            by_repository[goal.repository].append(goal)
    if not by_repository:
        return
    from hive_harness.work.repository import Repository

    cache = hive.layout.run / "goal-branches.json"
    before, seen = read_cache(cache) or {}, {}
    for folder, goals in by_repository.items():
        try:
            tips = Repository.by_git_folder(Path(folder)).branch_tips()
        except HiveError:  # It may be on a disk that is not mounted just now.
            continue
        moved = []
        for goal in goals:
            seen[goal.id] = [tips.get(goal.into or ""), tips.get(goal.branch or ""), goal.tip]
            if goal.landing or seen[goal.id] not in (before.get(goal.id), [goal.since, goal.tip, goal.tip]):
                moved.append(goal)
        if moved:
            with hive.call():
                _follow(hive, Path(folder), moved, tips)
    if seen != before:
        write_atomic(cache, dump_json(seen), sync=False)


def _follow(hive: Parts, folder: Path, goals: list[Goal], tips: dict[str, str]) -> None:
    from hive_harness.work.goal_branches import has_change_of
    from hive_harness.work.repository import Repository

    project = Repository.by_git_folder(folder)

    def own_tip(goal: Goal) -> str:
        """`hive/main` goes on to later runs."""
        return (None if goal.is_run else tips.get(goal.branch or "")) or goal.tip or ""

    def is_merged(goal: Goal) -> bool:
        theirs = tips.get(goal.into or "")
        return bool(
            theirs and project.contains(theirs, own_tip(goal)) and not project.contains(goal.since or "", own_tip(goal))
        )

    def is_rewritten(goal: Goal) -> bool:
        theirs = tips.get(goal.into or "")
        with contextlib.suppress(HiveError):  # Its commits may have been pruned.
            return bool(theirs and has_change_of(project, goal, goal.since or "", own_tip(goal), theirs))
        return False

    _finish_accepts(hive, project, goals, tips)
    # Ancestry first: of two tries with the same change, it tells which one was taken.
    for is_taken in (is_merged, is_rewritten):
        for goal in goals:
            if hive.goals.find(goal.id) == goal and is_taken(goal):
                mark_accepted(hive, goal, f"you took it into {goal.into} yourself", tip=own_tip(goal))
    with hive.journal.locked():
        for goal in (goal for goal in goals if goal.status == READY and hive.goals.find(goal.id) == goal):
            if goal.branch not in tips and not goal.is_run:
                hive.goals.cancel(goal, f"its branch was deleted, at {goal.tip}")
            elif own_tip(goal) != goal.commit:
                facts = {**NO_VERDICT, "status": QUEUED, "tip": own_tip(goal), "round": goal.round + 1}
                hive.goals.update(goal, "goal_changed", "has a new commit, which voids its verdict", report="", **facts)


def _finish_accepts(hive: Parts, project: "Repository", goals: list[Goal], tips: dict[str, str]) -> None:
    """Those that were killed once they had moved the user's branch."""
    for goal in goals:
        theirs, has_moved = tips.get(goal.into or ""), not goal.is_run and tips.get(goal.branch or "") != goal.commit
        if theirs and goal.landing and not has_moved and project.contains(theirs, goal.landing):
            mark_accepted(hive, goal, f"{goal.into} has {goal.landing[:10]}", taken_as=goal.landing)


def mark_accepted(hive: Parts, goal: Goal, how: str, **facts: str | None) -> list[Goal]:
    """Gives the other goals of its `--try`, which are cancelled."""
    with hive.journal.locked():
        now = hive.goals.named(goal.id)
        if now.status == ACCEPTED or now.round != goal.round:  # A revision has come meanwhile, and goes on.
            return []
        rivals = [one for one in hive.goals.rivals_of(goal) if one.status not in (ACCEPTED, CANCELLED)]
        # These first: after a kill, the next look notices a goal that was taken, but not an accepted one's rivals.
        rivals = [hive.goals.cancel(one, f"{goal.id} was accepted in its place") for one in rivals]
        hive.goals.update(now, "goal_ended", f"is accepted: {how}", HUMAN, status=ACCEPTED, reason=None, **facts)
        return rivals
