"""Git for a goal's branch: where it starts, what it changes, and whether the user has taken it."""

import contextlib
import tempfile
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.git import Confine, GitError
from hive_harness.base.text import one_line
from hive_harness.store.goal_records import Goal
from hive_harness.store.layout import AT_HIVE, HARNESS, HUMAN, Layout
from hive_harness.work.repository import POINTERS_ONLY, SYMLINK, Change, Repository

TRAILER = "Hive-Goal"
_MOST_PATHS, _MOST_CANDIDATES = 200, 30


def resolve_base(project: Repository, name: str | None) -> tuple[str, str | None]:
    """The commit that a goal starts from, and the user's branch that it is for. By default, the checkout's own."""
    current = project.git("branch", "--show-current") or None
    if not name:
        return project.head(), current
    if tip := project.tip_of(name):
        return tip, current if name.startswith("hive/") else name
    if name.startswith("-") or not (commit := project.commit_of(name)):
        raise HiveError(f"its base, {name!r:.80}, is no branch or commit in {project.folder}", fix="correct `base`")
    return commit, current


def join(layout: Layout, project: Repository, commits: list[str], confine: Confine) -> str:
    """One commit that has all of these."""
    from hive_harness.work import checkouts

    first, *rest = project.git("merge-base", "--independent", *commits).split() if commits[1:] else commits
    if not rest:
        return first
    with checkouts.scratch(layout, project, first, confine) as scratch:
        for commit in rest:
            try:
                scratch.git("merge", "-m", "Join the results of earlier goals", commit)
            except GitError:
                if not (paths := scratch.unmerged_paths()):
                    raise
                text = f"the goals that it comes after conflict in {one_line(', '.join(paths))}"
                raise HiveError(text, fix="accept them first") from None
        return scratch.head()


def start_of_change(project: Repository, goal: Goal, commit: str) -> str:
    """Its base, unless it has merged the user's branch since. What came from there is not the goal's work."""
    shared = project.merge_base(f"refs/heads/{goal.into}", commit) if goal.into else None
    base = goal.base or commit
    if shared in (None, base, commit) or project.contains(base, shared or ""):
        return base
    return shared or base


def size_of(project: Repository, since: str, commit: str) -> dict[str, int]:
    lines = project.names("diff", "--numstat", "--no-renames", POINTERS_ONLY, since, commit, "--")
    counts = [[int(count) if count.isdecimal() else 0 for count in line.split("\t")[:2]] for line in lines]
    return {
        "files": len(counts),
        "insertions": sum(one[0] for one in counts),
        "deletions": sum(one[1] for one in counts),
    }


def has_links(changes: list[Change]) -> bool:
    """Whether a link is harmful can be told only in a checkout, so such a change needs a real merge."""
    return any(change.mode == SYMLINK for change in changes)


def has_change_of(project: Repository, goal: Goal, since: str, commit: str, theirs: str) -> bool:
    """Whether the user's branch, at `theirs`, has had the goal's change as other commits: squashed, or rebased."""
    if not (own := {change.name: change for change in project.changes("diff", since, commit, "--")}):
        return False
    for candidate in _candidates(project, goal, f"{since}..{theirs}", sorted(own)[:_MOST_PATHS]):
        differing = [one for one in project.changes("diff", commit, candidate, "--") if one.name in own]
        if all(_is_in(project, own[one.name], one.after) for one in differing):
            return True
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


def _is_in(project: Repository, change: Change, blob: str) -> bool:
    """Whether a three-way merge of a file's change would leave this other version of the file as it is."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(GitError):
        files = [Path(folder, name) for name in ("theirs", "before", "after")]
        for file, content in zip(files, (blob, change.before, change.after), strict=True):
            file.write_bytes(project.blob(content))
        theirs = files[0].read_bytes()
        project.git("merge-file", *files)
        return files[0].read_bytes() == theirs
    return False
