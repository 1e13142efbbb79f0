"""What the providers of agent CLIs share: one process for many turns, and a session that outlasts it."""

import abc
import contextlib
import hashlib
import os
import shlex
import threading
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from hive_harness.base.files import read_cache, write_atomic
from hive_harness.base.text import one_line, well_formed
from hive_harness.providers.calls import GateClient
from hive_harness.providers.failures import ModelFailure
from hive_harness.providers.installed import Program
from hive_harness.providers.json_process import ExitedError, JsonProcess, RefusedError
from hive_harness.providers.protocol import (
    Cause,
    FaultError,
    Host,
    Launch,
    McpServer,
    Outcome,
    Result,
    Traits,
    Turn,
    WatchesContext,
)

INTERRUPTED = Result(Outcome.FAILED, "the turn was interrupted")
_LIMITS = (Cause.RATE_LIMIT, Cause.QUOTA, Cause.MODEL_QUOTA)
# After these the model can be asked again at once.
_ANSWERS_STILL = (None, Cause.EMPTY, Cause.CUT_OFF)


class CliProvider(abc.ABC):
    """`command`, if set, replaces the program and may add flags."""

    traits: ClassVar[Traits]
    program: ClassVar[Program]
    keeps_unfinished_turns: ClassVar[bool] = True
    """Whether its session still has the mail and the work of a turn that failed, or was stopped."""

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        self._launch, self._host, self._session_id = launch, host, session_id
        self._gate, self._cwd = GateClient(host, self._pass_corrections), str(launch.cwd)
        self._steering = threading.RLock()
        self._corrections: list[str] = []
        self._takes_corrections = False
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
        finally:
            with self._steering:  # What is left belongs to a turn that failed, and comes again with its mail.
                self._corrections, self._takes_corrections = [], False

    def steer(self, text: str) -> bool:
        with self._steering:
            if not self._takes_corrections:
                return False
            self._corrections.append(well_formed(text))
            if self._gate.open_calls:
                self._pass_corrections()
            return True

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

    def _add_to_turn(self, text: str) -> bool:
        """Whether the turn in progress has taken the text. If not, the text is sent once that has ended."""
        self._cancel()
        return False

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
        ending = self._send_turn(well_formed("\n\n".join([self._text_of(turn), *self._take_corrections()])))
        while self._can_go_on(ending) and (corrections := self._take_corrections(or_end=True)):
            ending = self._send_turn("\n\n".join(corrections))
        if isinstance(ending, ModelFailure):
            return self._failed(ending)
        if ending.outcome is Outcome.DONE and not ending.text.strip():
            return Result(Outcome.FAILED, "the model's reply was empty", cause=Cause.EMPTY)
        return replace(ending, text=well_formed(ending.text))

    def _text_of(self, turn: Turn) -> str:
        if self._session_id and self.keeps_unfinished_turns:
            return turn.again or turn.text_for(is_new=False)
        return turn.text_for(is_new=not self._session_id or bool(turn.message.get("repeat")))

    def _can_go_on(self, ending: Result | ModelFailure) -> bool:
        return not self._gate.is_interrupted and ending.cause in _ANSWERS_STILL

    def _take_corrections(self, *, or_end: bool = False) -> list[str]:
        with self._steering:
            corrections, self._corrections = self._corrections, []
            self._takes_corrections = bool(corrections) or not or_end
            return corrections

    def _pass_corrections(self) -> None:
        """Only while a tool call is open: then another model call is sure to follow, in the same turn."""
        with self._steering:
            if self._corrections and self._add_to_turn("\n\n".join(self._corrections)):
                self._corrections = []

    def _failed(self, failure: ModelFailure) -> Result:
        cause, text = failure.cause, well_formed(failure.text)
        if cause in _LIMITS:
            return Result(Outcome.RATE_LIMITED, text, failure.lifts_in, cause)
        fixes: dict[Cause | None, str] = {
            Cause.LOGIN: f"see that the account may use this model, or {self.program.log_in}",
            Cause.CREDIT: "add credit to the account, or choose a model that its plan has",
            Cause.MODEL: "fix `model` in identity.md",
        }
        if fix := fixes.get(cause):
            raise FaultError(f"{self.program.title} cannot reach its model: {one_line(text, 400)}", fix, cause)
        return INTERRUPTED if self._gate.is_interrupted else Result(Outcome.FAILED, text, cause=cause)

    def _measured(self, tokens: int) -> None:
        if tokens and isinstance(self._host, WatchesContext):
            self._host.context_measured(tokens)

    def _compacted(self) -> None:
        if isinstance(self._host, WatchesContext):
            self._host.context_compacted()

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
