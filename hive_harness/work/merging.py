"""What an agent's branch would bring to its integration branch, and the merge commit that brings it."""

from pathlib import Path
from typing import NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted, fenced, one_line, well_formed
from hive_harness.store.events import BranchQueued
from hive_harness.store.layout import MAIN, branch_of
from hive_harness.work.repository import POINTERS_ONLY, SYMLINK, DiffEntry, Repository
from hive_harness.work.saving import is_harmful_link
from hive_harness.work.shell import Failure
from hive_harness.work.submodule_clones import PUBLISHED

_TRAILER = "Hive-Merge"


class Rejection(NamedTuple):
    """Why a branch was not merged, where its agent can fix that."""

    summary: str
    request: str


def tips(agent: Agent) -> tuple[Repository, str, str]:
    """The agent's repository, with the commits of its integration branch and of its own."""
    project, into, branch = Repository.around(agent.cwd), agent.integration_branch, branch_of(agent.id)
    main, tip = project.tip_of(into), project.tip_of(branch)
    if tip and not main:
        raise HiveError(f"there is no {into} in {agent.cwd}", fix=f"make it with `git branch {into}`")
    if not (main and tip):
        fix = "it gets one with its first turn" if agent.worktree else "set `worktree: true` in its identity.md"
        raise HiveError(f"{agent.id} has no branch {branch} in {agent.cwd}", fix=fix)
    return project, main, tip


def diff(agent: Agent, *, stat: bool = False) -> str:
    """What a merge of the agent's branch would bring."""
    project, main, tip = tips(agent)
    return diff_of(project, f"{main}...{tip}", stat=stat)


def diff_of(project: Repository, revisions: str, *, stat: bool = False) -> str:
    options = ["--stat=100"] if stat else ["--src-prefix=a/", "--dst-prefix=b/"]
    return well_formed(project.git("diff", "--no-color", "--no-ext-diff", POINTERS_ONLY, *options, revisions, "--"))


def has_unmerged(agent: Agent) -> bool:
    try:
        project, main, tip = tips(agent)
    except HiveError:
        return False
    return bool(project.changed_files(f"{main}...{tip}"))


def unpushed_submodules(project: Repository, moved: list[DiffEntry]) -> list[str]:
    """Those in which the branch points at a commit that only the user's own copy has."""
    copies = {one: project.nested(one.name) for one in moved if (project.folder / one.name / ".git").exists()}
    return [one.name for one, copy in copies.items() if copy.commit_of(f"{PUBLISHED}/{one.after}")]


def target_of(request: BranchQueued) -> str:
    return request.get("into") or MAIN


def merge_in(scratch: Repository, project: Repository, request: BranchQueued) -> Rejection | None:
    """Merge the request's commit into what the scratch worktree holds. After a rejection, that is as it was."""
    branch, trailer = branch_of(request["agent"]), f"{_TRAILER}: {request['id']}"
    return merge_commit(scratch, project, branch, request["tip"], target_of(request), request["actor"], trailer)


def merge_commit(
    scratch: Repository, project: Repository, branch: str, tip: str, into: str, author: str, trailer: str = ""
) -> Rejection | None:
    before = scratch.head()
    # The first commit names the job. Later ones are often only its fixes.
    subject = project.git("log", "--no-merges", "--format=%s", f"{before}..{tip}", "--").rpartition("\n")[2]
    message = f"Merge {branch}: {one_line(subject, 80)}\n\n{trailer}".strip() + "\n"
    if conflicts := scratch.conflicts_of("merge", "--no-ff", "--no-commit", tip):
        rejection = _conflict(branch, into, conflicts)
    else:
        changes = scratch.changes("diff-index", "--cached", before, "--")
        if not (links := harmful_links(scratch.folder, project, changes)):
            # By `project`, as no sandbox has the key to sign with.
            commit = project.commit_tree(scratch.git("write-tree"), [before, tip], message, author)
            scratch.git("reset", "--quiet", "--hard", commit)
            return None
        rejection = _harmful_links(branch, links)
    scratch.git("reset", "--quiet", "--hard", before)
    return rejection


def harmful_links(tree: Path, project: Repository, changes: list[DiffEntry]) -> list[str]:
    return [one.name for one in changes if one.mode == SYMLINK and is_harmful_link(tree, project.folder, one.name)]


def landed(project: Repository, main: str, request: BranchQueued) -> str | None:
    """The request's merge commit, if a worker moved the branch to it and was killed before it could log that."""
    wanted = f"--grep=^{_TRAILER}: {request['id']}$"
    return project.git("log", "-1", "--merges", "--format=%H", wanted, main, f"^{request['tip']}", "--") or None


def _conflict(branch: str, into: str, paths: list[str]) -> Rejection:
    names = well_formed("\n".join(paths[:100]))
    request = (
        f"Your branch conflicts with {into} in {counted(len(paths), 'file')}:\n\n{fenced(names)}\n\n"
        f"In your worktree, run `git merge {into}` and resolve the conflicts, keeping what both sides meant. "
        "Run the tests, commit, and answer."
    )
    return Rejection(f"{branch} conflicts with {into} in {one_line(', '.join(paths))}", request)


def _harmful_links(branch: str, paths: list[str]) -> Rejection:
    names = well_formed("\n".join(paths[:100]))
    request = (
        f"Your branch was not merged. It holds these links:\n\n{fenced(names)}\n\n"
        "In the operator's checkout, git would delete the real files to make room for them. "
        "Take them off your branch with `git rm --cached NAME`, commit, and answer."
    )
    return Rejection(f"{branch} holds links that would replace your own {one_line(', '.join(paths))}", request)


def failed_check(branch: str, into: str, failure: Failure, on_base: Failure | None) -> Rejection:
    parts = [f"Your branch was not merged: with {into}, it fails the check.", fenced(str(failure))]
    summary = f"the check failed on {branch}: {failure.summary}"
    if on_base:
        parts += [f"The check also fails on {into} without your work:", fenced(str(on_base))]
        parts += ["A merge must pass all the same. If you cannot fix those failures too, say so in your answer."]
        summary += f" (it also fails on {into} alone)"
    parts += [f"In your worktree, run `git merge {into}`, fix the cause, run that command, and answer."]
    return Rejection(summary, "\n\n".join(parts))
