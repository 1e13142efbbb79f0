"""Find the repository that git would use, from the files alone: starting git costs more than a whole check."""

import os
from collections.abc import Container
from typing import NamedTuple

from hive_harness.base.files import UnreadableError, read_regular
from hive_harness.permissions.invocations import EACH_SUBMODULE

_SHARED = {"config", "hooks", "info", "logs", "objects", "packed-refs", "refs", "worktrees"}


class GitPaths(NamedTuple):
    """Where a repository is. The paths have no links in them."""

    work_tree: str
    git_dir: str
    """What one worktree has for itself: HEAD and the index."""
    common_dir: str
    """What all worktrees share: refs, objects, settings and hooks."""

    @classmethod
    def at(cls, folder: str) -> "GitPaths":
        """The one whose `.git` is in this folder, or would be."""
        return cls.of(os.path.join(folder, ".git"), folder)

    @classmethod
    def of(cls, git_dir: str, work_tree: str) -> "GitPaths":
        if (link := first_line(git_dir)).startswith("gitdir: "):
            git_dir = os.path.join(os.path.dirname(git_dir), link.removeprefix("gitdir: "))
        git_dir = os.path.realpath(git_dir)
        common = first_line(f"{git_dir}/commondir")
        return cls(work_tree, git_dir, os.path.realpath(os.path.join(git_dir, common)) if common else git_dir)

    def path_of(self, name: str) -> str:
        """As `git rev-parse --git-path` gives it."""
        return os.path.join(self.common_dir if name.partition("/")[0] in _SHARED else self.git_dir, name).rstrip("/")


def find_repository(folder: str, expected: Container[str] = ()) -> GitPaths | None:
    """`expected` has folders that will hold a repository by the time that the command runs."""
    while True:
        if folder in expected or folder.endswith(EACH_SUBMODULE) or os.path.exists(f"{folder}/.git"):
            return GitPaths.at(folder)
        if os.path.isfile(f"{folder}/HEAD") and any(os.path.exists(f"{folder}/{n}") for n in ("objects", "commondir")):
            return GitPaths.of(folder, folder)
        if folder == (folder := os.path.dirname(folder)):
            return None


def first_line(path: str) -> str:
    """Empty for anything but a small, readable file."""
    try:
        return os.fsdecode(read_regular(path, 2**16)).partition("\n")[0].replace("\0", "").strip()
    except (OSError, UnreadableError):
        return ""
