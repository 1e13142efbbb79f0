"""What the providers of agent CLIs share: one process for many turns, and a session that outlasts it."""

import abc
import contextlib
import hashlib
import os
import shlex
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import ClassVar

from hive_harness.base.files import read_cache, write_atomic
from hive_harness.base.text import one_line, well_formed
from hive_harness.providers.calls import GateClient
from hive_harness.providers.installed import Program
from hive_harness.providers.json_process import ExitedError, JsonProcess, RefusedError
from hive_harness.providers.protocol import FaultError, Host, Launch, McpServer, Outcome, Result, Traits, Turn

INTERRUPTED = Result(Outcome.FAILED, "the turn was interrupted")
# The CLIs would retry for minutes or hours. One retry is enough to renew a token, and three to ride out a burst.
_RETRIES_ALLOWED: dict[int, int] = {HTTPStatus.UNAUTHORIZED: 1, HTTPStatus.TOO_MANY_REQUESTS: 3}
LONGEST_RETRY_WAIT = 7.0


@dataclass(frozen=True)
class ModelFailure:
    """Why a model did not answer. `status` is the HTTP status that it amounts to, if any."""

    status: int | None
    text: str
    retry_after: float | None = None

    def ends_retries(self, attempt: int) -> bool:
        """Whether to stop the CLI's own retries, of which it announces this one."""
        if self.status not in _RETRIES_ALLOWED:
            return False
        return attempt > _RETRIES_ALLOWED[self.status] or (self.retry_after or 0) > LONGEST_RETRY_WAIT


class CliProvider(abc.ABC):
    """`command`, if set, replaces the program and may add flags."""

    traits: ClassVar[Traits]
    program: ClassVar[Program]

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        self._launch, self._host, self._session_id = launch, host, session_id
        self._gate, self._cwd = GateClient(host), str(launch.cwd)
        self._process: JsonProcess | None = None
        self._on_close = contextlib.ExitStack()
        """What must be undone when the program has ended."""

    @classmethod
    def check(cls, launch: Launch) -> None:
        cls.program.find(launch)

    def run(self, turn: Turn) -> Result:
        self._gate.reset()
        try:
            return self._run_warm(turn) or self._run_cold(turn)
        except ExitedError as error:
            return Result(Outcome.FAILED, f"{self.program.title} {error}")
        except FaultError:
            self.close()  # Only a new process is sure to see the login that fixes this.
            raise

    def interrupt(self) -> None:
        self._gate.is_interrupted = True  # First, so that a turn that is just starting sees it if `_cancel` finds none.
        self._cancel()
        self._gate.interrupt()

    def close(self) -> None:
        process, self._process = self._process, None
        with self._on_close:
            if process:
                process.close()

    @abc.abstractmethod
    def _start(self) -> None:
        """Spawn the program, and put the gate and the session in place."""

    @abc.abstractmethod
    def _send_turn(self, text: str) -> Result | ModelFailure:
        """Send the mail, and follow the turn to its end."""

    @abc.abstractmethod
    def _cancel(self) -> None:
        """Ask the program to end its turn, if there is one. Never blocks."""

    def _run_warm(self, turn: Turn) -> Result | None:
        if not (process := self._process) or not process.alive:
            return None
        received = process.received
        try:
            return self._run_turn(turn)
        except ExitedError:
            if process.received > received or self._gate.is_interrupted:
                raise
            return None  # It died while idle, which is not this mail's failure.

    def _run_cold(self, turn: Turn) -> Result:
        self.close()
        try:
            self._start()
        except RefusedError as error:
            raise self.program.cannot_start(error) from None
        except ExitedError as error:
            if error.status < 0 or self._gate.is_interrupted:
                raise
            raise self.program.cannot_start(f"it {error}") from None
        return self._run_turn(turn)

    def _run_turn(self, turn: Turn) -> Result:
        if self._gate.is_interrupted:
            return INTERRUPTED
        ending = self._send_turn(well_formed(turn.text_for(is_new=not self._session_id)))
        if isinstance(ending, Result):
            return replace(ending, text=well_formed(ending.text))
        if ending.status == HTTPStatus.TOO_MANY_REQUESTS:
            return Result(Outcome.RATE_LIMITED, well_formed(ending.text), ending.retry_after)
        fixes: dict[int | None, str] = {
            HTTPStatus.UNAUTHORIZED: self.program.log_in,
            HTTPStatus.PAYMENT_REQUIRED: "add credit to the account",
            HTTPStatus.NOT_FOUND: "fix `model` in identity.md",
        }
        if fix := fixes.get(ending.status):
            raise FaultError(f"{self.program.title} cannot reach its model: {one_line(ending.text)}", fix)
        return INTERRUPTED if self._gate.is_interrupted else Result(Outcome.FAILED, well_formed(ending.text))

    def _spawn(self, argv: list[str], env: dict[str, str]) -> JsonProcess:
        self._process = JsonProcess(argv, replace(self._launch, env=env), self._host, self.program.noise)
        return self._process

    def _show(self, kind: str, text: str | None) -> None:
        if text:
            self._host.show(kind, well_formed(text))

    def _record_session(self, session_id: str) -> None:
        if session_id != self._session_id:
            self._session_id = session_id
            self._host.session_opened(session_id)

    def _forget_session(self) -> None:
        self._show("notice", f"the session {self._session_id} is gone; opening a new one")
        self._session_id = None


class SentPrompt:
    """Which system prompt a session has been sent, for a CLI that cannot replace it."""

    def __init__(self, launch: Launch, session_id: str) -> None:
        self._path = launch.scratch / "prompt-told.json"
        self._mark = hashlib.sha256(ascii((session_id, launch.system_prompt)).encode()).hexdigest()

    @property
    def is_current(self) -> bool:
        return bool(read_cache(self._path) == self._mark)

    def save(self) -> None:
        write_atomic(self._path, f'"{self._mark}"', sync=False)


def prompt_file(launch: Launch) -> Path:
    path = launch.scratch / "system-prompt.md"
    write_atomic(path, well_formed(launch.system_prompt), sync=False)
    return path


def mcp_command(server: McpServer, scratch: Path) -> list[str]:
    """Starts the server by a private script: CLIs expand `$x` in a server's settings, or show them in their argv."""
    path = scratch / "mcp-server.sh"
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in server.env.items())
    write_atomic(path, os.fsencode(f"{exports}exec {shlex.join(server.command)}\n"), sync=False)
    path.chmod(0o600)
    return ["/bin/sh", str(path)]
