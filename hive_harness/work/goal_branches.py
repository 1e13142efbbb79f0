"""Git for a goal's branch: where it starts, what it changes, and whether the user has taken it."""

import contextlib
import os
import tempfile
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.git import Confine, GitError
from hive_harness.base.text import one_line
from hive_harness.store.goal_records import Goal
from hive_harness.store.layout import AT_HIVE, HARNESS, HUMAN, Layout
from hive_harness.work.repository import POINTERS_ONLY, SYMLINK, DiffEntry, Repository

TRAILER = "Hive-Goal"
_MOST_PATHS, _MOST_CANDIDATES = 200, 30


def resolve_base(project: Repository, name: str | None) -> tuple[str, str | None]:
    """The commit that a goal starts from, and the user's branch that it is for. By default, the checkout's own."""
    current = project.current_branch()
    if not current and (paused := _branch_in_progress(project)):
        current, name = paused, name or paused
    if not name:
        return project.head(), current
    if tip := project.tip_of(branch := name.removeprefix("refs/heads/")):
        return tip, current if branch.startswith("hive/") else branch
    if name.startswith("-") or not (commit := project.commit_of(name)):
        raise HiveError(f"its base, {name!r:.80}, is no branch or commit in {project.folder}", fix="correct `base`")
    return commit, _local_branch_for(project, name) or current


def _branch_in_progress(project: Repository) -> str | None:
    """In a rebase or a bisection, HEAD is a passing commit, and git notes the branch in one of these files."""
    for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
        with contextlib.suppress(OSError):
            noted = os.fsdecode((project.path("--git-dir") / name).read_bytes())
            if project.tip_of(branch := noted.strip().removeprefix("refs/heads/")):
                return branch
    return None


def _local_branch_for(project: Repository, name: str) -> str | None:
    """`dev` for `origin/dev`, if there is one."""
    full = project.git("rev-parse", "--symbolic-full-name", name)
    branch = full.split("/", 3)[-1]
    return branch if full.startswith("refs/remotes/") and project.tip_of(branch) else None


def join(layout: Layout, project: Repository, commits: list[str], confine: Confine) -> str:
    """One commit that has all of these."""
    from hive_harness.work import checkouts

    first, *rest = project.git("merge-base", "--independent", *commits).split() if commits[1:] else commits
    if not rest:
        return first
    with checkouts.scratch(layout, project, first, confine) as scratch:
        for commit in rest:
            if paths := scratch.conflicts_of("merge", "-m", "Join the results of earlier goals", commit):
                text = f"the goals that it comes after conflict in {one_line(', '.join(paths))}"
                raise HiveError(text, fix="accept them first")
        return scratch.head()


def start_of_change(project: Repository, goal: Goal, commit: str) -> str:
    """Its base, unless it has merged the user's or the remote's branch since. What came from there is not its work."""
    shared = project.merge_base(f"refs/heads/{goal.into}", commit) if goal.into else None
    remote = project.merge_base(goal.upstream, commit) if goal.upstream else None
    if remote and (not shared or project.contains(remote, shared)):
        shared = remote
    base = goal.base or commit
    if not shared or shared == base or project.contains(base, shared):
        return base
    # The user's branch has all of it: either they have taken the work, or the team has only caught up with them.
    return base if shared == commit and _has_teams_commit(project, goal, f"{base}..{commit}") else shared


def _has_teams_commit(project: Repository, goal: Goal, revisions: str) -> bool:
    authors = project.git("log", "--format=%ae", revisions, "--").split("\n")
    return not {agent_id + AT_HIVE for agent_id in goal.members}.isdisjoint(authors)


def size_of(project: Repository, since: str, commit: str) -> dict[str, int]:
    lines = project.names("diff", "--numstat", "--no-renames", POINTERS_ONLY, since, commit, "--")
    counts = [[int(count) if count.isdecimal() else 0 for count in line.split("\t")[:2]] for line in lines]
    return {
        "files": len(counts),
        "insertions": sum(one[0] for one in counts),
        "deletions": sum(one[1] for one in counts),
    }


def has_links(changes: list[DiffEntry]) -> bool:
    """Whether a link is harmful can be told only in a checkout, so such a change needs a real merge."""
    return any(change.mode == SYMLINK for change in changes)


def has_change_of(project: Repository, goal: Goal, since: str, commit: str, theirs: str) -> bool:
    """Whether the user's branch, at `theirs`, has had the goal's change as other commits: squashed, or rebased."""
    if not (own := {change.name: change for change in project.changes("diff", since, commit, "--")}):
        return False
    for candidate in _candidates(project, goal, f"{since}..{theirs}", sorted(own)[:_MOST_PATHS]):
        differing = [one for one in project.changes("diff", commit, candidate, "--") if one.name in own]
        if all(_is_in(project, own[one.name], one) for one in differing):
            return True
    return False


def is_still_taken(project: Repository, goal: Goal) -> bool:
    """After a `git reset`, the goal's branch may be all that is left of its work."""
    if goal.pull and goal.is_merged and goal.pull["checked"] == goal.tip:
        return True
    if any(is_on_users_branch(project, commit) for commit in (goal.tip, goal.taken_as) if commit):
        return True
    with contextlib.suppress(HiveError):
        theirs = project.tip_of(goal.into or "") or "HEAD"
        return has_change_of(project, goal, goal.since or goal.base or "", goal.tip or "", theirs)
    return False


def is_on_users_branch(project: Repository, commit: str) -> bool:
    with contextlib.suppress(HiveError):  # It may have been pruned.
        names = project.git("for-each-ref", "--format=%(refname:lstrip=2)", "--contains", commit, "refs/heads")
        return any(not name.startswith("hive/") for name in names.splitlines())
    return False


def _candidates(project: Repository, goal: Goal, revisions: str, paths: list[str]) -> list[str]:
    """The newest commits that change these paths. Another goal may make the same change, and is not this one."""
    shape = f"--format=%H%x09%ae%x09%(trailers:key={TRAILER},valueonly,separator=%x09)"
    log = project.git(
        "--literal-pathspecs", "log", "--first-parent", f"-{_MOST_CANDIDATES}", shape, revisions, "--", *paths
    )
    own = {agent_id + AT_HIVE for agent_id in (*goal.members, HUMAN, HARNESS)}
    found = []
    for commit, author, *goals in (line.split("\t") for line in log.split("\n") if line):
        if goal.id in goals or not (any(goals) or (author.endswith(AT_HIVE) and author not in own)):
            found.append(commit)
    return found


def _is_in(project: Repository, change: DiffEntry, other: DiffEntry) -> bool:
    """Whether a three-way merge of a file's change would leave this other version of the file as it is."""
    if change.mode not in (change.old_mode, other.mode):
        return False
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(GitError):
        files = [Path(folder, name) for name in ("theirs", "before", "after")]
        for file, content in zip(files, (other.after, change.before, change.after), strict=True):
            file.write_bytes(project.blob(content))
        theirs = files[0].read_bytes()
        project.git("merge-file", *files)
        return files[0].read_bytes() == theirs
    return False
