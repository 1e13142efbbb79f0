"""Whose a folder, a repository or a branch is, as one agent sees it during one call."""

import os
from collections.abc import Mapping
from functools import cached_property

from hive_harness.base.files import is_within
from hive_harness.permissions.git.command import NOWHERE
from hive_harness.permissions.git.repositories import GitPaths, find_repository
from hive_harness.permissions.invocations import UNKNOWN
from hive_harness.permissions.places import Places
from hive_harness.store.layout import GOAL_BRANCHES, HOME_FOLDERS, MAIN, Layout, branch_of


def is_integration_branch(name: str) -> bool:
    """Only the merge queue moves these."""
    return name == MAIN or name.startswith(GOAL_BRANCHES)


class Ownership:
    """All paths have no links in them. `workdir` is where the agent works: its cwd, or that place in its worktree."""

    def __init__(self, layout: Layout, agent_id: str, cwd: str, workdir: str, environment: Mapping[str, str]) -> None:
        self.agent_id, self.environment = agent_id, environment
        self._layout, self._cwd, self._workdir = layout, cwd, workdir
        self.has_worktree = workdir != cwd
        self.branch = branch_of(agent_id) if self.has_worktree else None
        self.created: dict[str, GitPaths | None] = {}
        """The folders in which the call has made a repository so far, each with what it is a clone of."""

    @cached_property
    def project(self) -> GitPaths:
        """The user's checkout."""
        return find_repository(self._cwd) or GitPaths.at(self._cwd)

    @cached_property
    def own(self) -> GitPaths:
        """The checkout that the agent works in. Its worktree is made only before its first turn."""
        if not self.has_worktree:
            return self.project
        folder, common_dir = os.path.realpath(self._layout.worktree(self.agent_id)), self.project.common_dir
        if os.path.lexists(f"{folder}/.git"):
            return GitPaths.at(folder)
        return GitPaths(folder, f"{common_dir}/worktrees/{self.agent_id}", common_dir)

    @cached_property
    def home(self) -> str:
        return os.path.realpath(self._layout.home)

    @cached_property
    def places(self) -> Places:
        users = [self.home, self.project.work_tree, self.project.common_dir]
        hives = [os.path.realpath(f"{self.home}/{name}") for name in HOME_FOLDERS]
        return Places(self._workdir, self.environment, self.own, users, hives)

    @cached_property
    def git_settings(self) -> list[str]:
        """The files and folders of the user's settings for all repositories."""
        homes = {os.path.expanduser("~"), self.environment.get("HOME") or os.path.expanduser("~")}
        places = ["/etc/gitconfig", *(f"{home}/{name}" for home in homes for name in (".gitconfig", ".config/git"))]
        for variable, below in (("XDG_CONFIG_HOME", "/git"), ("GIT_CONFIG_GLOBAL", ""), ("GIT_CONFIG_SYSTEM", "")):
            if self.environment.get(variable):
                places.append(self.environment[variable] + below)
        return list(map(os.path.realpath, places))

    def note_creation(self, folder: str, source: GitPaths | None) -> None:
        if folder != UNKNOWN and not (self.has_worktree and folder == self.own.work_tree):
            self.created[folder] = source

    def repository_around(self, folder: str) -> GitPaths:
        if folder == UNKNOWN:
            return NOWHERE
        found = find_repository(folder, self.created)
        if self.is_in_worktree(folder) and not (found and found.work_tree.startswith(f"{self.own.work_tree}/")):
            return self.own
        return found or (self.project if is_within(folder, self._cwd) else GitPaths.at(folder))

    def is_in_worktree(self, path: str) -> bool:
        return self.has_worktree and is_within(path, self.own.work_tree)

    def is_users(self, path: str) -> bool:
        """Whether it is in the user's checkout, while the agent has a worktree. The home may lie in there too."""
        return self.has_worktree and is_within(path, self.project.work_tree) and not is_within(path, self.home)

    def is_private(self, repository: GitPaths) -> bool:
        """Whether its refs and settings are the agent's alone: a scratch repository, or a submodule of its worktree."""
        folder = repository.common_dir
        if folder.removesuffix("/.git") in self.created:
            return True
        if folder == self.project.common_dir:
            return False
        in_worktree = self.has_worktree and (self.is_in_worktree(folder) or is_within(folder, self.own.git_dir))
        return in_worktree or self.places.is_temporary(folder)

    def may_discard_in(self, folder: str) -> bool:
        is_new = folder in self.created and not os.path.lexists(folder)
        return self.is_in_worktree(folder) or is_new or self.places.is_temporary(folder)

    def works_in(self, repository: GitPaths) -> bool:
        """Whether it is the agent's checkout. With no worktree, so is each repository below its cwd."""
        if self.has_worktree:
            return repository.git_dir == self.own.git_dir and self.may_discard_in(repository.work_tree)
        if repository.common_dir == self.project.common_dir:
            return repository.git_dir == self.project.git_dir
        return is_within(repository.work_tree, self.project.work_tree)
