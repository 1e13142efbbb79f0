"""Agents that are any program: run once a message, kept running, or run by the user."""

import codecs
import os
import subprocess
import tempfile
import threading
from dataclasses import replace
from typing import IO, ClassVar

import orjson

from hive_harness.base.files import MEGABYTE, write_atomic
from hive_harness.providers.json_process import ExitedError, in_thread
from hive_harness.providers.protocol import FaultError, Host, Launch, Outcome, Provider, Result, Style, Traits, Turn

# How a POSIX shell says "found but not executable" and "not found".
_CANNOT_START = (126, 127)
_STDERR_KEPT = 2000
_SHOW_EVERY = 0.2


class _Capture:
    """One output stream, in a file: a pipe would stay open for as long as any background child held it."""

    def __init__(self, kind: str, host: Host, file: IO[bytes]) -> None:
        self._kind, self._host, self._file = kind, host, file
        self._shown = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def read(self, start: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, max(start, 0))

    def show_new(self, *, discard: bool) -> None:
        size = self.size
        start = max(self._shown, size - MEGABYTE)
        if size > start:
            self._host.show(self._kind, self._decoder.decode(self.read(start, size - start)))
        self._shown = size
        if discard and size > MEGABYTE:  # The file is in append mode, so the writer carries on at its new end.
            self._file.truncate(0)
            self._shown = 0


class _ShellProvider:
    """Runs `command` through the shell."""

    traits: ClassVar[Traits]

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        self._launch, self._host = launch, host
        self._process: subprocess.Popen[bytes] | None = None
        self._interrupted = threading.Event()

    @classmethod
    def check(cls, launch: Launch) -> None:
        if not launch.command:
            raise FaultError("there is no `command` to run", "set one in identity.md")

    def interrupt(self) -> None:
        self._interrupted.set()
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        """Nothing outlives `run`."""

    def _execute(self, prompt: str, stdin: bytes) -> Result:
        self._interrupted.clear()
        prompt_file = self._launch.scratch / "prompt.md"
        write_atomic(prompt_file, prompt, sync=False)
        launch = replace(self._launch, env={**self._launch.env, "HIVE_PROMPT_FILE": str(prompt_file)})
        with (
            tempfile.TemporaryFile(dir=launch.scratch) as source,
            tempfile.TemporaryFile("a+b", dir=launch.scratch) as out,
            tempfile.TemporaryFile("a+b", dir=launch.scratch) as err,
        ):
            source.write(stdin)
            source.seek(0)
            stdout, stderr = _Capture("output", self._host, out), _Capture("stderr", self._host, err)
            argv = ["/bin/sh", "-c", launch.command or ""]
            self._process = self._host.spawn(argv, launch, stdin=source, stdout=out, stderr=err)
            if self._interrupted.is_set():  # It came while there was no process to signal yet.
                self._process.terminate()
            return self._result(self._follow(self._process, stdout, stderr), stdout, stderr)

    def _follow(self, process: subprocess.Popen[bytes], stdout: _Capture, stderr: _Capture) -> int:
        # Popen.wait with a time-out polls; a thread that blocks sees the end at once.
        waiter = in_thread(process.wait)
        ended = False
        while not ended:
            waiter.join(_SHOW_EVERY)
            ended = not waiter.is_alive()
            stdout.show_new(discard=not ended and self.traits.style is Style.ALWAYS_ON)
            stderr.show_new(discard=not ended)
        return process.returncode

    def _result(self, status: int, stdout: _Capture, stderr: _Capture) -> Result:
        if status == 0:
            text = stdout.read(0, MEGABYTE).decode(errors="replace").rstrip("\r\n")
            cut = f"\n[cut: the output has {stdout.size:,} bytes]" if stdout.size > MEGABYTE else ""
            return Result(Outcome.DONE, text + cut)
        said = stderr if stderr.size else stdout
        last_output = said.read(said.size - _STDERR_KEPT, _STDERR_KEPT).decode(errors="replace").strip()
        if status in _CANNOT_START:
            raise FaultError(f"its command cannot start: {last_output or status}", "install it, or fix `command`")
        return Result(Outcome.FAILED, f"the command {ExitedError(status, last_output)}")


class CommandProvider(_ShellProvider):
    """Once a message: the message as JSON on stdin; exit 0 means handled, and stdout is the final text."""

    traits: ClassVar[Traits] = Traits(one_message=True)

    def run(self, turn: Turn) -> Result:
        message = orjson.dumps(turn.message, option=orjson.OPT_APPEND_NEWLINE)
        return self._execute(f"{self._launch.system_prompt}\n\n{turn.text_for(is_new=True)}", message)


class ProcessProvider(_ShellProvider):
    """Always on: the program reads its inbox and writes its outbox itself."""

    traits: ClassVar[Traits] = Traits(Style.ALWAYS_ON)

    def run(self, turn: Turn) -> Result:
        return self._execute(self._launch.system_prompt, b"")


class ExternalProvider(Provider):
    """A mailbox and a memory for an agent that the user runs. The protocol's empty methods do for the rest."""

    traits: ClassVar[Traits] = Traits(Style.UNMANAGED)

    def run(self, turn: Turn) -> Result:
        raise FaultError("an external agent is never started", "run it yourself")
