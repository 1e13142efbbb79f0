"""One git command: its subcommand, the repository that it works on, and the settings that it would see."""

import functools
import os
from collections.abc import Callable

from hive_harness.base.git import GitError, GitRunner
from hive_harness.permissions.git.repositories import GitPaths, first_line
from hive_harness.permissions.invocations import UNKNOWN, Invocation
from hive_harness.permissions.shell.programs import GIT_VALUED_OPTIONS

HEADS = "refs/heads/"
NOWHERE = GitPaths(UNKNOWN, UNKNOWN, UNKNOWN)
_VALUED = GIT_VALUED_OPTIONS.split()
_AS_VARIABLE = {"--git-dir": "GIT_DIR", "--work-tree": "GIT_WORK_TREE"}
_FINDS_SETTINGS = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_")
_TIMEOUT = 10
# Git is asked outside the sandbox, with settings that an agent may have written: it must not fetch, or write a trace.
_INERT = {"GIT_ALLOW_PROTOCOL": "none", "GIT_TRACE2": "0", "GIT_TRACE2_EVENT": "0", "GIT_TRACE2_PERF": "0"}


def is_git(program: str) -> bool:
    return program == "git" or program.startswith("git-")


class GitCommand:
    """`find` gives the repository around a folder. Git itself is asked only for what the files do not tell."""

    def __init__(self, invocation: Invocation, find: Callable[[str], GitPaths]) -> None:
        self.invocation, self.find = invocation, find
        self.overrides: list[str] = []
        self.name, self.arguments = invocation.program[4:], list(invocation.words[1:])
        if not self.name:
            self.read(self.arguments)

    def read(self, arguments: list[str]) -> None:
        """Take in the global options and the subcommand: those that were typed, or those of an alias."""
        words = iter(arguments)
        self.name = ""
        for word in words:
            if not word.startswith("-"):
                self.name = word
                break
            option, attached, value = word.partition("=")
            self._take(option, next(words, "") if option in _VALUED and not attached else value)
        self.arguments = list(words)

    def _take(self, option: str, value: str) -> None:
        invocation = self.invocation
        if option == "-C":
            self.invocation = invocation._replace(folder=invocation.path(value))
        elif option == "-c":
            self.overrides.append(value)
        elif option == "--config-env":
            key, _, variable = value.rpartition("=")
            self.overrides.append(f"{key}={invocation.variables.get(variable, '')}")
        elif option in _AS_VARIABLE:
            self.invocation = invocation._replace(variables={**invocation.variables, _AS_VARIABLE[option]: value})

    def hand_down(self, child: Invocation) -> Invocation:
        """A command that this one starts, with the settings and the environment that it inherits."""
        words = child.words
        if child.program == "git":
            words = (words[0], *(word for setting in self.overrides for word in ("-c", setting)), *words[1:])
        inherited = child.started_with(self.invocation.variables)
        return inherited._replace(words=words)

    def path_in(self, variable: str) -> str | None:
        value = self.invocation.variables.get(variable)
        return self.invocation.path(value) if value else None

    @functools.cached_property
    def repository(self) -> GitPaths:
        folder, git_dir = self.invocation.folder, self.path_in("GIT_DIR")
        if (git_dir or folder) == UNKNOWN:
            return NOWHERE
        if git_dir and os.path.basename(git_dir) == ".git" and not os.path.exists(git_dir):
            git_dir = self.find(os.path.dirname(git_dir)).git_dir
        found = GitPaths.of(git_dir, folder) if git_dir else self.find(folder)
        work_tree, common_dir = self.path_in("GIT_WORK_TREE"), self.path_in("GIT_COMMON_DIR")
        return GitPaths(work_tree or found.work_tree, found.git_dir, common_dir or found.common_dir)

    @functools.cached_property
    def branch(self) -> str | None:
        """The one that is checked out."""
        head = "" if self.repository is NOWHERE else first_line(f"{self.repository.git_dir}/HEAD")
        if head.endswith("/.invalid"):  # The refs are in a reftable.
            return self.ask("branch", "--show-current") or None
        return head.removeprefix(f"ref: {HEADS}") if head.startswith("ref: ") else None

    def setting(self, key: str) -> list[str]:
        """Its values, the last of which counts."""
        given = (entry.partition("=") for entry in self.overrides)
        settings = [(name, value if has_value else "true") for name, has_value, value in (*self._stored, *given)]
        return [value for name, value in settings if name.lower() == key.lower()]

    @functools.cached_property
    def _stored(self) -> list[tuple[str, str, str]]:
        return [entry.partition("\n") for entry in self.ask("config", "--list", "-z").split("\0")]

    def ask(self, *arguments: str) -> str:
        """What a command that only reads prints. Empty if git refuses it, as it would then refuse the real one."""
        variables = self.invocation.variables
        passed = {name: variables[name] for name in variables if name.startswith(_FINDS_SETTINGS)}
        passed = {name: value for name, value in passed.items() if value and UNKNOWN not in value}
        # A worktree that is not made yet will have the refs and settings of its project.
        folders = filter(os.path.isdir, (self.repository.git_dir, self.repository.common_dir))
        try:
            runner = GitRunner("/", variables=passed | _INERT, isolated=True, timeout=_TIMEOUT)
            return os.fsdecode(runner.run(*arguments, GIT_DIR=next(folders, os.devnull))).strip("\n")
        except GitError as error:
            if error.status is None:
                raise
            return ""
