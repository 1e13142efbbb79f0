"""The backlog. `goal` is a goal's id. Only the operator adds, changes or accepts one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath
from hive_harness.base.text import clip, fenced, one_line, well_formed
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.store.layout import HUMAN

if TYPE_CHECKING:
    from hive_harness.runtime.goals.board import GoalEntry as GoalEntry
    from hive_harness.runtime.goals.report import GoalDetails as GoalDetails
    from hive_harness.store.goal_records import Goal
    from hive_harness.work.patches import Changes
    from hive_harness.work.patches import DiffLine as DiffLine
    from hive_harness.work.patches import FileDiff as FileDiff
    from hive_harness.work.repository import Repository


class LineComment(TypedDict):
    path: str
    line: int
    text: str
    removed: NotRequired[bool]  # The line is one that the change removes, and has its old number.
    code: NotRequired[str]  # What the line says, by which it is found if it has moved.


def look_again(call: Call) -> None:
    """Take in the user's edits, and what they have done in git. An agent's or a dashboard's look changes nothing."""
    hive = call.current()
    if call.caller != HUMAN or call.client.passive or hive.journal.frozen:
        return
    if hive.supervisor():  # It may be a moment behind.
        hive.goals.take_in()
    if hive.goals.with_results():
        from hive_harness.runtime.goals.taken import follow_branches

        follow_branches(hive)
    if not hive.supervisor() and (marked := [goal for goal in hive.goals.unfinished() if goal.ending]):
        from hive_harness.runtime.goals.orders import finish_endings

        with hive.call():
            finish_endings(hive, marked)


def _named(call: Call, name: str) -> Goal:
    look_again(call)
    return call.hive.goals.named(name)


def _entry(call: Call, goal: Goal) -> GoalEntry:
    from hive_harness.runtime.goals.board import entry

    return entry(call.hive, goal)


def as_written(choice: str | Mapping[str, str] | None) -> str | dict[str, str] | None:
    """A provider or a model for the members, as a goal's file has it."""
    if not choice or isinstance(choice, str):
        return str(choice) if choice else None
    return choice["*"] if set(choice) == {"*"} else dict(choice)


@operation("goal add", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def goal_add(
    call: Call,
    text: str = "",
    *,
    cwd: StrPath | None = None,
    project: str | None = None,
    team: str | None = None,
    check: str | None = None,
    base: str | None = None,
    provider: str | Mapping[str, str] | None = None,
    model: str | Mapping[str, str] | None = None,
    budget: float | None = None,
    priority: str | None = None,
    after: Sequence[str] = (),
    tries: Sequence[str] = (),
    yes: bool = False,
    issue: int | None = None,
    runs_on: str | Mapping[str, float] | None = None,
) -> GoalDetails:
    """Queue a goal, whose first line is its title. The supervisor starts it when a slot is free.

    `provider` and `model` are one for all members, or a map from a member's name. `budget` is in dollars. `tries` adds
    one goal for each of these providers, as `P` or `P:MODEL`; the result is the first, with the others as `rivals`.
    With `issue`, the goal is that issue of the repository's forge, and `text` is added to it. `runs_on` is `cluster`,
    `home`, or Ray resources.
    """
    from hive_harness.operations.library import agent_maker
    from hive_harness.runtime.goals import orders, report

    if cwd and project:
        raise HiveError("a goal has a `cwd` or a `project`, not both", fix="leave one out")
    if tries and (provider or len(set(tries)) < 2):
        raise HiveError("--try takes the place of --provider, and needs two or more", fix="write --try claude,codex")
    folder = None if project else os.path.abspath(os.path.expanduser(cwd or "."))
    if folder and well_formed(folder) != folder:
        raise HiveError(f"{folder!a} is not UTF-8, so a goal's file cannot name it", fix="rename it, or link to it")
    if issue is None:
        orders.require_text(text, "goal")
    if not call.has_hive:
        call.client.say(f"The hive is in {call.create_hive().home}.")
    earlier = [_named(call, name).id for name in ([after] if isinstance(after, str) else after)]
    written: dict[str, Any] = {"cwd": folder, "project": project, "team": team, "check": check, "base": base}
    written |= {"provider": as_written(provider), "model": as_written(model), "budget": budget, "priority": priority}
    written["runs_on"] = dict(runs_on) if isinstance(runs_on, Mapping) else runs_on
    variants = [
        written | {"provider": name, "model": own_model or written["model"]}
        for name, _, own_model in (one.partition(":") for one in dict.fromkeys(tries))
    ]
    variants = [
        {key: value for key, value in (one | {"after": earlier or None}).items() if value is not None}
        for one in variants or [written]
    ]
    facts: dict[str, Any] = {}
    if issue is not None:
        from hive_harness.runtime.forge import connection, issues

        site = connection.site_at(call.hive, Path(folder or ""), project)
        with contextlib.closing(connection.Connection(call.hive, site)) as forge:
            text, facts["issue"] = issues.read(call.hive, forge, issue, text)
    added = orders.add(call.hive, text, variants, lambda cwd: agent_maker(call, cwd, yes=yes), call.warn, **facts)
    return report.details(call.hive, added[0])


@operation("goal list", Who.BOTH, Effect.READS, tool=False)
def goal_list(call: Call, *, show_all: bool = False) -> list[GoalEntry]:
    """The board: first what is ready or has failed. Only with `show_all`, the accepted and cancelled too."""
    from hive_harness.runtime.goals.board import entries
    from hive_harness.store.goal_records import ON_THE_BOARD, STATUSES

    look_again(call)
    return entries(call.hive, call.hive.goals.with_status(*(STATUSES if show_all else ON_THE_BOARD)))


@operation("goal show", Who.BOTH, Effect.READS, tool=False)
def goal_show(call: Call, goal: str) -> GoalDetails:
    """One goal, with its text and its report."""
    from hive_harness.runtime.goals.report import details

    return details(call.hive, _named(call, goal))


@operation("goal diff", Who.BOTH, Effect.READS, tool=False)
def goal_diff(call: Call, goal: str, stat: bool = False) -> str:
    """What a goal has changed so far. `stat` lists only the files."""
    from hive_harness.work.merging import diff_of

    project, since, tip = _change_of(_named(call, goal)) or (None, None, None)
    return diff_of(project, f"{since}..{tip}", stat=stat) if project else ""


@operation(None, Who.OPERATOR, Effect.READS)
def goal_changes(call: Call, goal: str, *, files: bool = True) -> Changes:
    """As `goal_diff`, by file and line, with the commit that it shows. Without `files`, only that commit."""
    from hive_harness.work.patches import files_between

    if not (change := _change_of(_named(call, goal))):
        return {"commit": None, "files": []}
    return {"commit": change[2], "files": files_between(*change) if files else []}


def _change_of(goal: Goal) -> tuple[Repository, str, str] | None:
    """The two commits between which its work lies."""
    from hive_harness.work.goal_branches import start_of_change
    from hive_harness.work.repository import Repository

    if not (goal.cwd and goal.base):
        return None
    project = Repository.around(Path(goal.cwd))
    has_ended = goal.tip and not goal.is_unfinished and (goal.is_run or goal.status == "accepted")
    if not (tip := (None if has_ended else project.tip_of(goal.branch or "")) or goal.tip):
        return None
    return (
        project,
        goal.since if goal.since and tip in (goal.commit, goal.tip) else start_of_change(project, goal, tip),
        tip,
    )


@operation("goal wait", Who.OPERATOR, Effect.READS)
def goal_wait(call: Call, goals: Sequence[str] = (), timeout: float | None = None) -> list[GoalEntry]:
    """Return when these goals, or all on the board, have ended, or after `timeout` seconds. Look at their status."""
    from hive_harness.runtime.goals import board, orders
    from hive_harness.store.goal_records import ON_THE_BOARD

    look_again(call)
    named = map(call.hive.goals.named, [goals] if isinstance(goals, str) else goals)
    ids = [goal.id for goal in (named if goals else call.hive.goals.with_status(*ON_THE_BOARD))]
    return board.entries(call.hive, orders.wait(call.hive, list(dict.fromkeys(ids)), timeout, call.warn))


@operation("goal revise", Who.OPERATOR, Effect.WRITES)
def goal_revise(call: Call, goal: str, text: str = "", comments: Sequence[LineComment] = ()) -> GoalEntry:
    """Ask for more work on a goal's branch, whatever its status. `comments` on lines of its diff go with `text`."""
    from hive_harness.runtime.goals import orders
    from hive_harness.store.goal_records import Revision

    parts = [text.strip() or ("Deal with my comments on the diff." if comments else ""), *map(_as_text, comments)]
    revision = Revision(HUMAN, orders.require_text("\n\n".join(parts), "revision"))
    return _entry(call, orders.revise(call.hive, _named(call, goal), revision))


def _as_text(comment: LineComment) -> str:
    side = ", which was removed" if comment.get("removed") else ""
    place = f"On {one_line(comment['path'], 1000)}:{comment['line']}{side}:"
    return "\n".join(
        [place, *([fenced(clip(code, 500))] if (code := comment.get("code")) else []), comment["text"].strip()]
    )


@operation("goal accept", Who.OPERATOR, Effect.WRITES)
def goal_accept(call: Call, goal: str, *, squash: bool = False, commit: str | None = None) -> GoalDetails:
    """Merge a ready goal into your branch, or with `squash` add it as one commit of yours.

    If your branch has moved, the merged result is checked first. A conflict or a failure goes back to the team.
    With `commit`, the one that you have reviewed, it is refused if the goal has another by now.
    """
    from hive_harness.runtime.goals import accepting, report

    accepted = accepting.accept(call.hive, _named(call, goal), squash=squash, reviewed=commit, say=call.warn)
    return report.details(call.hive, accepted)


@operation("goal pr", Who.OPERATOR, Effect.WRITES)
def goal_pr(call: Call, goal: str, *, commit: str | None = None) -> GoalDetails:
    """Push a ready goal, and open its pull request or update the one that it has. `commit` is as for `goal_accept`."""
    from hive_harness.runtime.forge import connection, publishing
    from hive_harness.runtime.goals import report, steps

    found = steps.require_ready(_named(call, goal), commit)
    with contextlib.closing(connection.Connection(call.hive, connection.site_of(call.hive, found))) as forge:
        return report.details(call.hive, publishing.publish(call.hive, forge, found, HUMAN, call.client.is_gone))


@operation("goal cancel", Who.OPERATOR, Effect.WRITES)
def goal_cancel(call: Call, goal: str) -> GoalEntry:
    """Stop or drop a goal. Its work stays on its branch. On return it has no process and no worktree."""
    from hive_harness.operations.work import abandon_run
    from hive_harness.runtime.goals import orders

    if (found := _named(call, goal)).is_run and found.is_unfinished:
        abandon_run(call.client)
    return _entry(call, orders.cancel(call.hive, found))


@operation("goal retry", Who.OPERATOR, Effect.WRITES)
def goal_retry(call: Call, goal: str, *, yes: bool = False) -> GoalEntry:
    """Let a waiting goal try again now. `yes` accepts the commands and permissions that its team's templates set."""
    from hive_harness.operations.library import agent_maker
    from hive_harness.runtime.goals import orders

    return _entry(call, orders.retry(call.hive, _named(call, goal), lambda folder: agent_maker(call, folder, yes=yes)))


@operation("goal review", Who.AGENT, Effect.WRITES)
def goal_review(call: Call, verdict: Literal["approve", "changes"], text: str = "") -> str:
    """Give your verdict, when the harness has asked you to review a goal.

    With `approve`, `text` says what you checked. With `changes`, it lists all that must be fixed, for the lead.
    """
    from hive_harness.runtime.goals.verdict import APPROVED, CHANGES, record_review

    if verdict not in ("approve", "changes"):
        raise HiveError(f"there is no verdict {verdict!r:.40}", fix="give `approve` or `changes`")
    goal = record_review(call.hive, call.caller, APPROVED if verdict == "approve" else CHANGES, text)
    return f"Your verdict on {goal.commit} is recorded. End your turn."
