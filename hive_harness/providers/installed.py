"""The agent CLIs as they are installed: where each is, and which of its versions will do."""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line
from hive_harness.providers.logins import login_of
from hive_harness.providers.protocol import FaultError, Launch

VERSION_TIMEOUT = 20.0


@dataclass(frozen=True)
class Program:
    title: str
    name: str = ""
    package: str = ""
    """Its name on npm."""
    oldest: str = ""
    """The oldest version that passes the contract suite. An older one may skip a part of the gate without a word."""
    log_in: str = "log in with that program's own command"
    noise: str | None = None
    """A pattern for lines of its stderr that tell a person nothing."""

    @property
    def install(self) -> str:
        return f"npm install -g {self.package}@latest"

    @property
    def update(self) -> str:
        return f'{self.install}, or set `old_cli = "allow"` in hive.toml to run it untested'

    def find(self, launch: Launch) -> list[str]:
        """The program's path, and the flags that `command` adds."""
        try:
            name, *flags = shlex.split(launch.command or "") or [self.name]
        except ValueError as error:
            raise FaultError(f"`command` cannot be parsed: {error}", "fix its quotes in identity.md") from None
        if not name:
            raise FaultError("there is no `command` to run", "set one in identity.md")
        path = os.path.join(launch.cwd, os.path.expanduser(name)) if os.sep in name else name
        if not (found := shutil.which(path, path=launch.env.get("PATH", os.defpath))):
            fix = self.install if name == self.name else "install it, or fix `command`"
            raise FaultError(f"the program {name!r} is not on the agent's PATH", fix)
        return [found, *flags]

    def is_too_old(self, version: str) -> bool:
        """A build that tells no version, such as one from source, passes."""
        return any(found := _numbers(version)) and found < _numbers(self.oldest)

    def require(self, version: str, launch: Launch) -> None:
        if self.is_too_old(version) and not launch.allows_old_cli:
            text = f"{self.title} {_dotted(version)} is too old: version {self.oldest} or newer is needed"
            raise FaultError(text, self.update)

    def cannot_start(self, why: object) -> FaultError:
        update = f"if it is older than {self.oldest}, {self.install}; otherwise " if self.package else ""
        return FaultError(f"{self.title} cannot start: {one_line(str(why), 400)}", f"{update}fix `command`")


def _numbers(version: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()


def _dotted(version: str) -> str:
    return ".".join(map(str, _numbers(version)))


def ask_version(argv: Sequence[str], launch: Launch) -> str:
    """Run a command that prints a version, and leave none of its processes. Raises HiveError, or OSError."""
    from hive_harness.base.output_file import OutputFile

    with OutputFile() as out:
        null = subprocess.DEVNULL
        process = subprocess.Popen(
            argv, cwd=launch.cwd, env=launch.env, stdin=null, stdout=out.writer, stderr=null, start_new_session=True
        )
        try:
            process.wait(VERSION_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise HiveError(f"`--version` took over {VERSION_TIMEOUT:g} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        # The last line that has one, as a wrapper may say things first. None is quoted: it might print a key.
        versions = list(filter(None, map(_dotted, out.tail(4096)[0].decode(errors="replace").splitlines())))
    if process.returncode or not versions:
        how = f"exited with status {process.returncode}" if process.returncode else "printed no version"
        raise HiveError(f"`--version` {how}")
    return versions[-1]


CLAUDE = Program(
    "Claude Code",
    "claude",
    "@anthropic-ai/claude-code",
    oldest="2.1.301",
    log_in="log in with `claude auth login`, or set ANTHROPIC_API_KEY",
)
CODEX = Program(
    "Codex",
    "codex",
    "@openai/codex",
    oldest="0.167.2",
    log_in="log in with `codex login`, or set the key that its model provider names",
    noise="bubblewrap|PATH aliases|codex_core::tools::router",
)
GEMINI = Program(
    "Gemini CLI",
    "gemini",
    "@google/gemini-cli",
    oldest="0.72.0",
    log_in="log in by running `gemini`, or set GEMINI_API_KEY",
    noise=r"^\s|^[}\]]|^Error handling|^\[STARTUP\]|^Attempt \d+ failed|^Ripgrep is not available",
)
OPENCODE = Program(
    "OpenCode",
    "opencode",
    "opencode-ai",
    oldest="1.18.33",
    log_in="log in with `opencode auth login`, or set the key of its model's provider",
    noise=r"^\s|^[}\]]|^Error handling",
)
PROGRAMS = {program.name: program for program in (CLAUDE, CODEX, GEMINI, OPENCODE)}
"""By the name of their provider."""


def account_of(provider: str, env: Mapping[str, str], model: str | None, command: str | None) -> str:
    """A short id, equal for agents that draw on one vendor account. It is safe to log, and runs no program."""
    account: object = command
    if login := login_of(provider, env, model, command):
        # A wrapper with a name of its own may log in as anyone.
        try:
            account = os.path.basename([*shlex.split(command or ""), provider][0]), login.account
        except ValueError:
            account = command, login.account
    return f"{provider}-{hashlib.sha256(ascii(account).encode()).hexdigest()[:10]}"
