"""The worktrees that no agent works in: parked ones, and those that a dead process made for a check or a merge."""

import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import checkout_of
from hive_harness.base.files import list_names
from hive_harness.parts import Parts
from hive_harness.runtime.cleaning.leftover import Leftover, OpenPaths, bytes_in
from hive_harness.runtime.launch import confinement
from hive_harness.work import checkouts, spent_worktrees
from hive_harness.work.repository import Repository
from hive_harness.work.worktrees import parked_worktrees


def unique_work(hive: Parts, agent: Agent | None, path: Path) -> str | None:
    if not agent or agent.error:  # Git runs in the agent's sandbox, and only its file tells what that is.
        return "cannot be checked, as its agent's file is broken or gone"
    return spent_worktrees.unique_work(path, checkout_of(agent), confinement(hive.layout, agent))


def parked(hive: Parts, open_paths: OpenPaths) -> Iterator[Leftover]:
    for path, agent_id in parked_worktrees(hive.layout).items():
        found = functools.partial(Leftover, "worktree", str(path), size=bytes_in(path))
        if why := "is in use" if path in open_paths else unique_work(hive, hive.roster.find(agent_id), path):
            yield found(f"it {why}")
        else:
            yield found("all its work is on a branch", functools.partial(checkouts.discard, hive.layout, path))


def scratches(hive: Parts, projects: list[Repository], open_paths: OpenPaths) -> Iterator[Leftover]:
    parent = Path(os.path.realpath(hive.layout.worktree("")))
    owners = {one.path: project for project in projects for one in project.checkouts() if one.path.parent == parent}
    for path in sorted({*owners, *(parent / name for name in list_names(parent))}):
        if checkouts.is_abandoned_scratch(path.name):
            found = functools.partial(Leftover, "worktree", str(path), size=bytes_in(path))
            if path in open_paths:
                yield found("it is in use")
            else:
                yield found("a process that has died left it", functools.partial(_remove, path, owners.get(path)))


def _remove(path: Path, project: Repository | None) -> None:
    if path.exists():
        shutil.rmtree(path)
    if project:
        project.worktree("remove", "--force", "--force", path)
