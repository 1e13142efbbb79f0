"""The goals as the user sees them in the morning: each with its verdict, its cost and the next command."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict, cast

from hive_harness.agents.spending import Spend
from hive_harness.parts import Parts
from hive_harness.store.alerts import Alert
from hive_harness.store.goal_records import (
    ACCEPTED,
    CANCELLED,
    DEFAULT_TEAM,
    FAILED,
    QUEUED,
    READY,
    WAITING,
    WORKING,
    Goal,
)
from hive_harness.store.journal import now_ms
from hive_harness.work.goals import command_for, rank_of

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
    model: str | None
    priority: str
    after: list[str]
    tries: str | None  # The same for all the goals of one `--try`.
    base: str | None  # The commit that it started from.
    into: str | None  # Your branch.
    members: list[str]
    thread: str | None
    file: str
    issue: str | None  # Its URL.
    pull_request: str | None  # Its URL.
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
        "team": keys.get("team", DEFAULT_TEAM),
        "provider": ", ".join(dict.fromkeys(keys.get("provider", {}).values())) or None,
        "model": ", ".join(dict.fromkeys(keys.get("model", {}).values())) or None,
        "priority": keys.get("priority", "normal"),
        "after": goal.after,
        "tries": goal.tries,
        "base": goal.base,
        "into": goal.into,
        "members": goal.members,
        "thread": goal.thread,
        "file": hive.layout.path(goal.file),
        "issue": goal.issue["url"] if goal.issue else None,
        "pull_request": goal.pull["url"] if goal.pull else None,
        "changed_at": goal.changed_at,
    }


def _next_command(goal: Goal) -> str | None:
    if goal.is_run and goal.is_unfinished:
        return "hive run"
    if goal.status == WORKING and goal.lead:
        return f"hive logs -f {shlex.quote(goal.lead)}"
    verb = {
        READY: "show" if goal.is_published else "pr" if goal.issue or goal.open_pull else "accept",
        FAILED: "show",
        WAITING: "show",
        QUEUED: "wait",
    }.get(goal.status)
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
