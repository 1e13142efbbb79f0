"""The agent CLIs as they are installed: where each is, and which of its versions will do."""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass

from hive_harness.base.text import one_line
from hive_harness.providers.logins import login_of
from hive_harness.providers.protocol import FaultError, Launch


@dataclass(frozen=True)
class Program:
    title: str
    name: str = ""
    package: str = ""
    """Its name on npm."""
    oldest: str = ""
    """The version that the gate was tested with. An older one may skip a part of it without a word."""
    log_in: str = "log in with that program's own command"
    noise: str | None = None
    """A pattern for lines of its stderr that tell a person nothing."""

    @property
    def install(self) -> str:
        return f"npm install -g {self.package}@latest"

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

    def require(self, version: str, launch: Launch) -> None:
        """A build that tells no version, such as one from source, passes."""
        if any(found := _numbers(version)) and found < _numbers(self.oldest) and not launch.allows_old_cli:
            text = f"{self.title} {'.'.join(map(str, found))} is too old: version {self.oldest} or newer is needed"
            raise FaultError(text, self.install)

    def cannot_start(self, why: object) -> FaultError:
        update = f"if it is older than {self.oldest}, {self.install}; otherwise " if self.package else ""
        return FaultError(f"{self.title} cannot start: {one_line(str(why), 400)}", f"{update}fix `command`")


def _numbers(version: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()


CLAUDE = Program(
    "Claude Code",
    "claude",
    "@anthropic-ai/claude-code",
    oldest="2.1.358",
    log_in="log in with `claude auth login`, or set ANTHROPIC_API_KEY",
)
CODEX = Program(
    "Codex",
    "codex",
    "@openai/codex",
    oldest="0.177.3",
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
    oldest="1.19.5",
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
