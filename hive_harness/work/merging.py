"""Merge an agent's branch into `hive/main`: one at a time, and only if the check passes.

The merge is made and checked in a scratch worktree, and the branch moves in one step at the end. So a merge that is
killed halfway has changed nothing.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import subfolder_of
from hive_harness.base.errors import HiveError
from hive_harness.base.locks import FileLock
from hive_harness.base.text import counted, fenced, one_line, well_formed
from hive_harness.store.layout import Layout, branch_of
from hive_harness.work.repository import MAIN, Repository, Shell, make_workdir

_SCRATCH = ".merging-"


class Rejection(NamedTuple):
    """Why a branch was not merged, where its agent can fix that."""

    summary: str
    request: str


def _tips(agent: Agent) -> tuple[Repository, str, str]:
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
    project, main, tip = _tips(agent)
    options = ["--stat=100"] if stat else ["--src-prefix=a/", "--dst-prefix=b/"]
    return well_formed(project.git("diff", "--no-color", "--no-ext-diff", "--no-relative", *options, f"{main}...{tip}"))


def has_unmerged(agent: Agent) -> bool:
    try:
        project, main, tip = _tips(agent)
    except HiveError:
        return False
    return not project.succeeds("diff", "--quiet", f"{main}...{tip}")


def merge(layout: Layout, agent: Agent, actor: str, shell: Shell) -> str | Rejection | None:
    """Gives the new commit of `hive/main`, or None if there was nothing to merge. Raises HiveError."""
    lock = FileLock(Repository.around(agent.cwd).path("--git-common-dir") / "hive-merge.lock")
    while not lock.acquire(0.2):
        if shell.cancelled():
            raise HiveError("the merge was stopped before it began")
    try:
        project, main, tip = _tips(agent)
        if project.succeeds("diff", "--quiet", f"{main}...{tip}"):
            return None
        project.require_main_free()
        subject = project.git("log", "-1", "--no-merges", "--no-show-signature", "--format=%s", f"{main}..{tip}")
        message = f"Merge {branch_of(agent.id)}: {one_line(subject, 80)}"
        with _scratch(layout, project, main) as folder:
            # The branch chooses among the user's filters and merge drivers, which may run scripts that it holds.
            scratch = Repository(folder, actor, shell.confine)
            try:
                scratch.git("merge", "--no-ff", "--no-log", "-m", message, tip)
            except HiveError:
                if conflicts := scratch.unmerged_paths():
                    return _conflict(agent, conflicts)
                raise
            merged = scratch.head()
            if rejection := _check(agent, folder, shell):
                return rejection
        project.move_main(merged, main)
        return merged
    finally:
        lock.release()


@contextlib.contextmanager
def _scratch(layout: Layout, project: Repository, commit: str) -> Iterator[Path]:
    folder = layout.worktree(f"{_SCRATCH}{os.urandom(4).hex()}")
    folder.parent.mkdir(exist_ok=True)
    try:
        project.git("worktree", "add", "--quiet", "--detach", folder, commit)
        yield folder
    finally:
        # Also those that killed merges left. They hold nothing that is not on a branch.
        for checkout in project.checkouts():
            if checkout.path.name.startswith(_SCRATCH) and checkout.path.parent == folder.parent.resolve():
                shutil.rmtree(checkout.path, ignore_errors=True)
                project.succeeds("worktree", "remove", "--force", "--force", checkout.path)


def _conflict(agent: Agent, paths: list[str]) -> Rejection:
    names = well_formed("\n".join(paths[:100]))
    request = (
        f"Your branch conflicts with {MAIN} in {counted(len(paths), 'file')}:\n\n{fenced(names)}\n\n"
        f"In your worktree, run `git merge {MAIN}` and resolve the conflicts, keeping what both sides meant. "
        "Run the tests, commit, and answer."
    )
    return Rejection(f"{branch_of(agent.id)} conflicts with {MAIN} in {one_line(', '.join(paths))}", request)


def _check(agent: Agent, scratch: Path, shell: Shell) -> Rejection | None:
    settings = agent.settings
    if not settings.merge_check:
        return None
    make_workdir(scratch, folder := scratch / subfolder_of(agent))
    for command in filter(None, (settings.worktree_setup, settings.merge_check)):
        if failure := shell.run(command, folder, settings.check_timeout):
            request = (
                f"Your branch was not merged: with {MAIN}, it fails the check.\n\n{fenced(failure)}\n\n"
                f"In your worktree, run `git merge {MAIN}`, fix the cause, run that command, and answer."
            )
            return Rejection(f"the check failed on {branch_of(agent.id)}: {failure.splitlines()[0]}", request)
    return None
