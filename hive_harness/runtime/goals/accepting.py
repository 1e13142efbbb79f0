"""Take a ready goal into the user's branch. Only a commit that has passed the check gets there."""

import contextlib
from typing import NoReturn

from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitError
from hive_harness.base.locks import FileLock
from hive_harness.base.text import fenced, one_line, well_formed
from hive_harness.parts import Parts
from hive_harness.prompt import fill
from hive_harness.runtime.branches import Warn
from hive_harness.runtime.goals import commit_message, orders, verdict
from hive_harness.runtime.goals.steps import alone_with, project_of, require_ready
from hive_harness.runtime.goals.taken import mark_accepted
from hive_harness.store.goal_records import ACCEPTED, READY, Goal, Revision
from hive_harness.store.layout import HARNESS, HUMAN
from hive_harness.work import checkouts
from hive_harness.work.goals import command_for
from hive_harness.work.repository import Repository

_MOST_TRIES = 3


class _SendBackError(HiveError):
    def __init__(self, text: str, request: str) -> None:
        super().__init__(text)
        self.request = request


def accept(hive: Parts, goal: Goal, *, squash: bool, say: Warn, reviewed: str | None = None) -> Goal:
    """Raises HiveError, with the user's branch and files as they were."""
    try:
        with _one_try_at_a_time(hive, goal), alone_with(hive, require_ready(goal), lambda: False) as goal:
            included = _included(hive, require_ready(goal, reviewed), project := project_of(goal))
            into, commit = _land(hive, goal, included, project, squash, say)
            rivals = mark_accepted(hive, goal, f"{into} is at {commit[:10]}", taken_as=commit, into=into)
    except _SendBackError as error:
        _send_back(hive, goal, error)
    for earlier in included:
        say(f"That includes goal {earlier.id}, which {goal.id} builds on.")
        rivals += mark_accepted(hive, earlier, f"it is part of {goal.id}", taken_as=commit)
    orders.finish_endings(hive, rivals)
    for rival in rivals:
        say(f"Goal {rival.id} is cancelled; its work stays{f' on {rival.branch}' if rival.branch else ''}.")
    return hive.goals.named(goal.id)


def _one_try_at_a_time(hive: Parts, goal: Goal) -> contextlib.AbstractContextManager[object]:
    """Otherwise two goals of one `--try` could both land before either has cancelled the other."""
    return FileLock(hive.layout.run / "accepting.lock") if goal.tries else contextlib.nullcontext()


def _included(hive: Parts, goal: Goal, project: Repository) -> list[Goal]:
    """The goals that it started from, and that the user has not taken. Its branch has their work too."""
    found, ahead = {}, list(goal.after)
    while ahead:
        one = hive.goals.find(ahead.pop())
        if not one or one.id in found or one.status == ACCEPTED or one.repository != goal.repository:
            continue
        found[one.id] = one
        ahead += one.after
    included = []
    for one in found.values():
        shared = project.merge_base(one.tip, goal.commit or "") if one.tip and one.base else None
        if (
            shared
            and not project.contains(one.base or "", shared)
            and not project.contains(goal.into or "HEAD", shared)
        ):
            if one.status != READY:
                fix = f"accept {one.id} once it is ready, or merge {goal.branch} yourself"
                raise HiveError(f"goal {goal.id} has the work of {one.id}, which is {one.status}", fix=fix)
            included += [one] if shared == one.commit else []
    return included


def _land(
    hive: Parts, goal: Goal, included: list[Goal], project: Repository, squash: bool, say: Warn
) -> tuple[str, str]:
    into = _branch_for(goal, project, say)
    author = None if project.knows_user() else HUMAN
    if author:
        say(f"git does not know your name, so the commit is by `{HUMAN}`; set user.name and user.email to change that")
    for _ in range(_MOST_TRIES):
        if not (tip := project.tip_of(into)):
            fix = f"make it again, check out a branch that has its commits, or merge {goal.branch} yourself"
            raise HiveError(f"the branch {into} is gone", fix=fix)
        if (is_dropped := _was_base_dropped(goal, project, tip)) and not squash:
            say(f"{into} no longer has the commit that the goal started from, so its own change goes in as one commit.")
        tree = _merged_tree(hive, goal, project, into, tip, is_dropped)
        parents = [tip] if squash or is_dropped else [tip, goal.commit or ""]
        commit = project.commit_tree(tree, parents, commit_message.for_goal(hive, goal), author)
        if goal.check and tree != project.tree_of(goal.commit or ""):
            say(f"{into} has moved, so the merged result is checked first.")
            if failure := verdict.run_check(hive, goal, project, commit, lambda: False)[0]:
                request = fill(
                    "goal_fails_merged", into=into, commit=tip, branch=goal.branch, failure=fenced(str(failure))
                )
                text = f"merged with {into}, it fails the check: {failure.in_one_line()}"
                if not failure.has_started:  # This shell may lack what the supervisor's had. No team can mend that.
                    raise HiveError(text, fix="run this where the check's programs are on the PATH")
                if failure.was_killed:
                    raise HiveError(text, fix="it was killed each time, as when memory runs short; accept again")
                raise _SendBackError(text, request)
        if project.tip_of(into) == tip:
            _note_landing(hive, [goal, *included], into, commit)
            _move(project, into, commit)
            return into, commit
    raise HiveError(f"{into} keeps moving during the check", fix="try again when it is quiet")


def _branch_for(goal: Goal, project: Repository, say: Warn) -> str:
    """The one that it started from. If that was renamed, or merged and deleted, the checkout's stands for it."""
    if goal.into and project.tip_of(goal.into):
        return goal.into
    current = project.current_branch()
    if not (into := goal.into or current):
        fix = f"check out the one that should take the work, or merge {goal.branch} yourself"
        raise HiveError(f"no branch is checked out in {project.folder}", fix=fix)
    if goal.into and current and not current.startswith("hive/") and project.contains("HEAD", goal.base or ""):
        say(f"The branch {goal.into} is gone, and {current} has its commits.")
        return current
    return into


def _require_unchanged(hive: Parts, goal: Goal) -> None:
    """A check may take minutes, and no order of the user's waits for it."""
    if (now := hive.goals.named(goal.id)).round != goal.round or now.status != READY:
        raise HiveError(f"not accepted: goal {goal.id} was changed meanwhile, and is {now.status}")


def _note_landing(hive: Parts, goals: list[Goal], into: str, commit: str) -> None:
    """If we are killed once the branch has moved, git alone cannot tell which goals a squash has taken."""
    with hive.journal.change() as change:
        for goal in goals:
            _require_unchanged(hive, goal)
        for goal in goals:
            what = f"is about to go into {into}, as {commit[:10]}"
            hive.goals.log(change, hive.goals.named(goal.id), "goal_changed", what, landing=commit)


def _merged_tree(hive: Parts, goal: Goal, project: Repository, into: str, tip: str, is_dropped: bool) -> str:
    commit, base = goal.commit or "", goal.base or ""
    if (has_tip := project.contains(commit, tip)) and not is_dropped:
        return project.tree_of(commit)
    with checkouts.scratch(hive.layout, project, tip, verdict.confinement_of(hive, goal)) as scratch:
        if is_dropped or _was_base_rewritten(hive, goal, project, tip):
            own = project.git("commit-tree", f"-p{base}", f"{commit}^{{tree}}", stdin="The goal's own change\n")
            paths = scratch.conflicts_of("cherry-pick", "--no-commit", own)
        else:
            paths = scratch.conflicts_of("merge", "--no-ff", "--no-commit", commit)
        if not paths:
            return scratch.git("write-tree")
    if has_tip:  # The team would find nothing to merge.
        text = f"not accepted: its change to {one_line(', '.join(paths))} needs commits that {into} has dropped"
        raise HiveError(text, fix=f"bring those back, or merge {goal.branch} yourself")
    names = fenced(well_formed("\n".join(paths[:100])))
    request = fill("goal_conflict", into=into, commit=tip, branch=goal.branch, paths=names)
    raise _SendBackError(f"it conflicts with {into} in {one_line(', '.join(paths))}", request)


def _was_base_dropped(goal: Goal, project: Repository, tip: str) -> bool:
    """Whether the user has amended, rebased or reset their own branch. A merge would bring the old commits back."""
    is_theirs = goal.into and goal.keys.get("base", goal.into).removeprefix("refs/heads/") == goal.into
    if not is_theirs or goal.after or goal.is_run or goal.was_taken:
        return False
    return goal.since == goal.base and not project.contains(tip, goal.base or "")


def _was_base_rewritten(hive: Parts, goal: Goal, project: Repository, tip: str) -> bool:
    """Whether the user took what it started from as other commits. A merge would then bring that a second time."""
    earlier = [one for one in map(hive.goals.find, goal.after) if one and one.repository == goal.repository]
    was_taken = goal.was_taken or (bool(earlier) and all(one.status == ACCEPTED for one in earlier))
    return was_taken and goal.since == goal.base and not project.contains(tip, goal.base or "")


def _move(project: Repository, branch: str, commit: str) -> None:
    """Git itself refuses to overwrite an uncommitted or ignored file, or to move a branch that is being rebased."""
    checkout = next((one.path for one in project.checkouts() if one.branch == branch and one.path.is_dir()), None)
    try:
        if checkout:
            Repository(checkout).git("merge", "--quiet", "--ff-only", "--no-squash", "--no-overwrite-ignore", commit)
        else:
            options = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"
            project.git("fetch", *options, ".", f"{commit}:refs/heads/{branch}")
    except GitError as error:
        if names := [line.strip() for line in error.stderr.splitlines() if line.startswith("\t")]:
            text = f"not accepted: it would overwrite your uncommitted {one_line(', '.join(names))} in {checkout}"
            raise HiveError(text, fix="commit, stash or move that, and accept again") from None
        raise HiveError(f"not accepted: {error.text}", fix=error.fix or "fix that, and accept again") from None


def _send_back(hive: Parts, goal: Goal, error: _SendBackError) -> NoReturn:
    _require_unchanged(hive, goal)
    orders.revise(hive, goal, Revision(HARNESS, error.request))
    then = f"{command_for('wait', goal)}, and accept again"
    fix = f"it has gone back to its team: {then if hive.supervisor() else f'hive up --detach, {then}'}"
    raise HiveError(f"goal {goal.id} is not accepted: {error.text}", fix=fix) from None
