"""Agents that are any program: run once a message, kept running, or run by the user."""

import codecs
import subprocess
import tempfile
import threading
from dataclasses import replace
from typing import ClassVar

import orjson

from hive_harness.base.files import write_atomic
from hive_harness.base.output_file import KEPT, OutputFile
from hive_harness.providers.json_process import ExitedError, in_thread
from hive_harness.providers.protocol import FaultError, Host, Launch, Outcome, Provider, Result, Style, Traits, Turn

# How a POSIX shell says "found but not executable" and "not found".
_CANNOT_START = (126, 127)
_STDERR_KEPT = 2000
_SHOW_EVERY = 0.2


class _Follower:
    """Shows what is new in one output stream."""

    def __init__(self, kind: str, host: Host, output: OutputFile) -> None:
        self._kind, self._host, self._output = kind, host, output
        self._shown = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def show_new(self) -> None:
        new, self._shown = self._output.tail(after=self._shown)
        if new:
            self._host.show(self._kind, self._decoder.decode(new))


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
            OutputFile(launch.scratch) as stdout,
            OutputFile(launch.scratch) as stderr,
        ):
            source.write(stdin)
            source.seek(0)
            argv = ["/bin/sh", "-c", launch.command or ""]
            self._process = self._host.spawn(argv, launch, stdin=source, stdout=stdout.writer, stderr=stderr.writer)
            if self._interrupted.is_set():  # It came while there was no process to signal yet.
                self._process.terminate()
            return self._result(self._follow(self._process, stdout, stderr), stdout, stderr)

    def _follow(self, process: subprocess.Popen[bytes], stdout: OutputFile, stderr: OutputFile) -> int:
        followers = _Follower("output", self._host, stdout), _Follower("stderr", self._host, stderr)
        # Popen.wait with a time-out polls; a thread that blocks sees the end at once.
        waiter = in_thread(process.wait)
        ended = False
        while not ended:
            waiter.join(_SHOW_EVERY)
            ended = not waiter.is_alive()
            for follower in followers:
                follower.show_new()
        return process.returncode

    def _result(self, status: int, stdout: OutputFile, stderr: OutputFile) -> Result:
        if status == 0:
            text = stdout.head().decode(errors="replace").rstrip("\r\n")
            size = f"{'' if stdout.is_size_exact else 'at least '}{stdout.size:,}"
            return Result(Outcome.DONE, text + (f"\n[cut: the output has {size} bytes]" if stdout.size > KEPT else ""))
        last_output = (stderr if stderr.size else stdout).tail(_STDERR_KEPT)[0].decode(errors="replace").strip()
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
