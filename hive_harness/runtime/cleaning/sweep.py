"""`hive clean`: find all the leftovers, remove those that may go, and report both kinds."""

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import TypedDict

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.parts import Parts
from hive_harness.runtime.cleaning import branches, run_files, worktrees
from hive_harness.runtime.cleaning.leftover import Leftover, OpenPaths
from hive_harness.store.goal_records import STATUSES, Goal
from hive_harness.work.repository import Repository


class CleanItem(TypedDict):
    kind: str  # branch, worktree, transcript, lock, index or repository.
    name: str  # A path, unless it is a branch.
    repository: str | None  # A branch's git folder.
    bytes: int  # 0 for a branch: git frees its commits later.
    why: str


class CleanReport(TypedDict):
    dry_run: bool
    bytes: int  # Freed in all.
    removed: list[CleanItem]
    kept: list[CleanItem]


def sweep(hive: Parts, *, dry_run: bool) -> CleanReport:
    hive.journal.require_thawed()
    removed: list[CleanItem] = []
    kept: list[CleanItem] = []
    for found in _find(hive):
        try:
            if found.remove and not dry_run:
                found.remove()
        except (HiveError, OSError) as error:  # One that cannot go must not hold up the rest.
            kept.append(_item(found._replace(why=cause_of(error))))
        else:
            (removed if found.remove else kept).append(_item(found))
    return {"dry_run": dry_run, "bytes": sum(one["bytes"] for one in removed), "removed": removed, "kept": kept}


def _item(found: Leftover) -> CleanItem:
    return CleanItem(kind=found.kind, name=found.name, repository=found.repository, bytes=found.size, why=found.why)


def _find(hive: Parts) -> list[Leftover]:
    found: list[Leftover] = []
    projects, open_paths = [], OpenPaths(hive.layout.run, hive.layout.worktree(""))
    for folder, goals in _repositories(hive).items():
        try:
            found += branches.find(hive, project := Repository.by_git_folder(Path(folder)), goals)
            projects.append(project)
        except (HiveError, OSError) as error:
            if Path(folder).exists():  # Of one that is gone, nothing is left to keep.
                found.append(Leftover("repository", folder, f"it cannot be read: {cause_of(error)}"))
    found += [*worktrees.parked(hive, open_paths), *worktrees.scratches(hive, projects, open_paths)]
    for finder in (run_files.transcripts, run_files.goal_locks, run_files.indexes):
        found += finder(hive, open_paths)
    return found


def _repositories(hive: Parts) -> dict[str, list[Goal]]:
    """The git folder of each that the hive has worked in, with its goals."""
    goals = defaultdict(list)
    for goal in hive.goals.with_status(*STATUSES):
        if goal.repository:
            goals[goal.repository].append(goal)
    for cwd in sorted({agent.cwd for agent in hive.roster.all() if agent.worktree}):
        with contextlib.suppress(HiveError):
            goals.setdefault(str(Repository.around(cwd).shared_folder()), [])
    return goals
