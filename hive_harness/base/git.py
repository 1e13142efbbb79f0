"""The one place that starts git. Each kind of repository sets up a `GitRunner` with the isolation that it needs."""

import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line

OLDEST_GIT = (2, 32)
# Set when we were started from a git hook or alias. They would point git at the wrong repository.
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_OBJECT_DIRECTORY")
_VARIABLES = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
_CONFIG = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false")

Confine = Callable[[Sequence[str], Path, Mapping[str, str]], Sequence[str]]
"""Given a command, its folder and its environment: the command that runs it in an agent's sandbox."""


def unconfined(argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> Sequence[str]:
    return argv


def without_git_locations(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _LOCATIONS}


class GitError(HiveError):
    """A git command failed. `status` is its exit status, or None if it did not start or did not end."""

    def __init__(self, text: str, status: int | None = None, stderr: str = "", *, fix: str = "") -> None:
        super().__init__(text, fix=fix)
        self.status, self.stderr = status, stderr


class GitTimeoutError(GitError):
    """Git took too long, and was killed."""


class GitRunner(NamedTuple):
    """Runs git in a folder, always without hooks and without prompts on the terminal."""

    folder: str | Path
    config: Sequence[str] = ()  # Settings, as `name=value`, that override every config file.
    variables: Mapping[str, str] = {}
    isolated: bool = False  # Of our own environment, git gets only PATH.
    timeout: float | None = None
    own_session: bool = False  # Git's children, such as ssh, have no terminal to ask on, and are killed with it.
    confine: Confine = unconfined

    def environment(self) -> dict[str, str]:
        inherited = {"PATH": os.environ.get("PATH", os.defpath)} if self.isolated else without_git_locations(os.environ)
        return {**inherited, **_VARIABLES, **self.variables}

    def command(self, *arguments: str | Path) -> list[str]:
        config = (word for setting in (*_CONFIG, *self.config) for word in ("-c", setting))
        return ["git", *config, "-C", *map(str, (self.folder, *arguments))]

    def run(
        self, *arguments: str | Path, stdin: bytes | IO[bytes] = b"", stdout: IO[bytes] | None = None, **variables: str
    ) -> bytes:
        """What a command prints, unless that goes to `stdout`. Raises GitError."""
        env = self.environment() | variables
        argv = self.confine(self.command(*arguments), Path(self.folder), env)
        name = next(word for word in map(str, arguments) if not word.startswith("-") and "=" not in word)
        pipe = subprocess.PIPE
        data, source = (stdin, pipe) if isinstance(stdin, bytes) else (None, stdin)
        try:
            process = subprocess.Popen(
                argv, env=env, stdin=source, stdout=stdout or pipe, stderr=pipe, start_new_session=self.own_session
            )
        except FileNotFoundError as error:
            if error.filename != "git":
                raise
            raise GitError("git is not installed, or not on PATH", fix="install git 2.32 or newer") from None
        with process:
            try:
                output, errors = process.communicate(data, self.timeout)
            except subprocess.TimeoutExpired:
                raise GitTimeoutError(f"`git {name}` did not end within {self.timeout:g} s") from None
            finally:
                if process.returncode is None:
                    (os.killpg if self.own_session else os.kill)(process.pid, signal.SIGKILL)
        if status := process.returncode:
            stderr = errors.decode(errors="replace")
            cause = one_line(stderr or (output or b"").decode(errors="replace"), 400) or f"exit status {status}"
            raise GitError(f"`git {name}` failed in {self.folder}: {cause}", status, stderr)
        return output or b""


def split_paths(output: bytes) -> list[str]:
    """The records of a command that was run with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]
