"""A small real Host: it starts real processes, and records what a provider tells it."""

import contextlib
import signal
import subprocess
import uuid
from collections.abc import Callable, Sequence

import psutil

from hive_harness.base.processes import ProcessId, end_processes, wait_until
from hive_harness.providers import Launch, ToolCall, Usage, Verdict
from hive_harness.providers.protocol import Stream

PATIENCE = 60.0
_MARK = "PROVIDER_TEST_HOST"


def eventually(condition: Callable[[], object]) -> None:
    assert wait_until(condition, PATIENCE), "it did not happen in time"


class RecordingHost:
    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []
        self.sessions: list[str] = []
        self.mark = {_MARK: uuid.uuid4().hex}
        self.reset()

    def reset(self) -> None:
        """Forget all but the processes and the sessions."""
        self.gate: Callable[[ToolCall], Verdict] = lambda call: Verdict(True, "all is allowed")
        self.on_spawn: Callable[[], None] = lambda: None
        self.on_usage: Callable[[], None] = lambda: None
        self.ended: list[tuple[str, bool]] = []
        self.calls: list[ToolCall] = []
        self.transcript: list[tuple[str, str]] = []
        self.usage: list[Usage] = []
        self.context: list[int] = []
        self.compactions = 0

    def spawn(
        self, argv: Sequence[str], launch: Launch, *, stdin: Stream, stdout: Stream, stderr: Stream
    ) -> subprocess.Popen[bytes]:
        env = {**launch.env, **self.mark}
        process = subprocess.Popen(argv, cwd=launch.cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
        self.processes.append(process)
        self.on_spawn()
        return process

    def judge(self, call: ToolCall) -> Verdict:
        self.calls.append(call)
        return self.gate(call)

    def show(self, kind: str, text: str) -> None:
        self.transcript.append((kind, text))

    def used(self, usage: Usage) -> None:
        self.usage.append(usage)
        self.on_usage()

    def tool_ended(self, call: str, failed: bool) -> None:
        self.ended.append((call, failed))

    def session_opened(self, session_id: str) -> None:
        self.sessions.append(session_id)

    def context_measured(self, tokens: int) -> None:
        self.context.append(tokens)

    def context_compacted(self) -> None:
        self.compactions += 1

    def shown(self, kind: str) -> str:
        return "\n".join(text for shown_kind, text in self.transcript if shown_kind == kind)

    @property
    def spent(self) -> Usage:
        return Usage(
            sum(usage.input_tokens for usage in self.usage),
            sum(usage.output_tokens for usage in self.usage),
            sum(usage.usd or 0 for usage in self.usage),
            sum(usage.cached_tokens for usage in self.usage),
        )

    def kill_program(self) -> None:
        """kill -9 for the newest program alone: its children live on, as after a real crash."""
        self.processes[-1].send_signal(signal.SIGKILL)
        self.processes[-1].wait()

    def living(self) -> list[ProcessId]:
        """What this host started, and their descendants: known by an inherited mark, which orphans keep too."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == self.mark[_MARK]:
                    found.append(ProcessId.of(process.pid))
        return [process for process in found if process]

    def living_names(self) -> list[str]:
        names = []
        for process in self.living():
            with contextlib.suppress(psutil.Error):
                names.append(psutil.Process(process.pid).name())
        return names

    def end_all(self) -> None:
        end_processes(self.living, grace=0)
