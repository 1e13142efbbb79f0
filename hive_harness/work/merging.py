"""What an agent's branch would bring to `hive/main`, and the merge commit that brings it."""

from typing import NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitError
from hive_harness.base.text import counted, fenced, one_line, well_formed
from hive_harness.store.events import BranchQueued
from hive_harness.store.layout import branch_of
from hive_harness.work.repository import MAIN, POINTERS_ONLY, SYMLINK, Change, Repository
from hive_harness.work.saving import is_harmful_link
from hive_harness.work.shell import Failure
from hive_harness.work.submodule_clones import PUBLISHED

_TRAILER = "Hive-Merge"


class Rejection(NamedTuple):
    """Why a branch was not merged, where its agent can fix that."""

    summary: str
    request: str


def tips(agent: Agent) -> tuple[Repository, str, str]:
    """The agent's repository, with the commits of `hive/main` and of its branch."""
    project, branch = Repository.around(agent.cwd), branch_of(agent.id)
    main, tip = project.tip_of(MAIN), project.tip_of(branch)
    if tip and not main:
        raise HiveError(f"there is no {MAIN} in {agent.cwd}", fix=f"make it with `git branch {MAIN}`")
    if not (main and tip):
        fix = "it gets one with its first turn" if agent.worktree else "set `worktree: true` in its identity.md"
        raise HiveError(f"{agent.id} has no branch {branch} in {agent.cwd}", fix=fix)
    return project, main, tip


def diff(agent: Agent, *, stat: bool = False) -> str:
    """What a merge of the agent's branch would bring."""
    project, main, tip = tips(agent)
    options = ["--stat=100"] if stat else ["--src-prefix=a/", "--dst-prefix=b/"]
    return well_formed(project.git("diff", "--no-color", "--no-ext-diff", POINTERS_ONLY, *options, f"{main}...{tip}"))


def has_unmerged(agent: Agent) -> bool:
    try:
        project, main, tip = tips(agent)
    except HiveError:
        return False
    return bool(project.changed_files(f"{main}...{tip}"))


def unpushed_submodules(project: Repository, moved: list[Change]) -> list[str]:
    """Those in which the branch points at a commit that only the user's own copy has."""
    copies = {one: project.nested(one.name) for one in moved if (project.folder / one.name / ".git").exists()}
    return [one.name for one, copy in copies.items() if copy.commit_of(f"{PUBLISHED}/{one.after}")]


def merge_in(scratch: Repository, project: Repository, request: BranchQueued) -> Rejection | None:
    """Merge the request's commit into what the scratch worktree holds. After a rejection, that is as it was."""
    before, tip, branch = scratch.head(), request["tip"], branch_of(request["agent"])
    # The first commit names the job. Later ones are often only its fixes.
    subject = project.git("log", "--no-merges", "--format=%s", f"{before}..{tip}", "--").rpartition("\n")[2]
    message = f"Merge {branch}: {one_line(subject, 80)}\n\n{_TRAILER}: {request['id']}\n"
    try:
        scratch.git("merge", "--no-ff", "--no-commit", tip)
    except GitError:
        if not (conflicts := scratch.unmerged_paths()):
            raise
        rejection = _conflict(branch, conflicts)
    else:
        added = [one.name for one in scratch.changes("diff-index", "--cached", before, "--") if one.mode == SYMLINK]
        if not (links := [name for name in added if is_harmful_link(scratch.folder, project.folder, name)]):
            _commit(scratch, project, [before, tip], message, request["actor"])
            return None
        rejection = _harmful_links(branch, links)
    scratch.git("reset", "--quiet", "--hard", before)
    return rejection


def _commit(scratch: Repository, project: Repository, parents: list[str], message: str, author: str) -> None:
    tree = scratch.git("write-tree")
    if project.signs_commits():  # By `project`, as no sandbox has the key.
        commit = project.sign(tree, parents, message, author)
    else:
        commit = Repository(project.folder, author).git(
            "commit-tree", *(f"-p{one}" for one in parents), tree, stdin=message
        )
    scratch.git("reset", "--quiet", "--hard", commit)


def landed(project: Repository, main: str, request: BranchQueued) -> str | None:
    """The request's merge commit, if a worker moved the branch to it and was killed before it could log that."""
    wanted = f"--grep=^{_TRAILER}: {request['id']}$"
    return project.git("log", "-1", "--merges", "--format=%H", wanted, main, f"^{request['tip']}", "--") or None


def _conflict(branch: str, paths: list[str]) -> Rejection:
    names = well_formed("\n".join(paths[:100]))
    request = (
        f"Your branch conflicts with {MAIN} in {counted(len(paths), 'file')}:\n\n{fenced(names)}\n\n"
        f"In your worktree, run `git merge {MAIN}` and resolve the conflicts, keeping what both sides meant. "
        "Run the tests, commit, and answer."
    )
    return Rejection(f"{branch} conflicts with {MAIN} in {one_line(', '.join(paths))}", request)


def _harmful_links(branch: str, paths: list[str]) -> Rejection:
    names = well_formed("\n".join(paths[:100]))
    request = (
        f"Your branch was not merged. It holds these links:\n\n{fenced(names)}\n\n"
        "In the operator's checkout, git would delete the real files to make room for them. "
        "Take them off your branch with `git rm --cached NAME`, commit, and answer."
    )
    return Rejection(f"{branch} holds links that would replace your own {one_line(', '.join(paths))}", request)


def failed_check(branch: str, failure: Failure, on_base: Failure | None) -> Rejection:
    parts = [f"Your branch was not merged: with {MAIN}, it fails the check.", fenced(str(failure))]
    summary = f"the check failed on {branch}: {failure.summary}"
    if on_base:
        parts += [f"The check also fails on {MAIN} without your work:", fenced(str(on_base))]
        parts += ["A merge must pass all the same. If you cannot fix those failures too, say so in your answer."]
        summary += f" (it also fails on {MAIN} alone)"
    parts += [f"In your worktree, run `git merge {MAIN}`, fix the cause, run that command, and answer."]
    return Rejection(summary, "\n\n".join(parts))
