"""An agent's processes, all of them: those that ignore signals, start a session, or outlive their parent too."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Sequence

import psutil

from hive_harness.base import platforms
from hive_harness.base.processes import ProcessId, end_processes, identify
from hive_harness.providers import FaultError, Launch
from hive_harness.providers.protocol import Stream

GRACE = 3.0
_MARK = "HIVE_RUNNER"


def _mark_of(runner: ProcessId) -> str:
    return f"{runner.pid}:{runner.started}"


def _belongs_to_agent(pid: int) -> bool:
    """The agent's programs each start a session; the runner's own children, such as git, stay in the runner's."""
    try:
        return os.getsid(pid) != os.getsid(0)
    except OSError:
        return False


class ProcessTree:
    """The descendants of this process. Orphans are adopted, so none can leave."""

    def __init__(self) -> None:
        platforms.adopt_orphans()
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()

    def spawn(
        self, argv: Sequence[str], launch: Launch, *, stdin: Stream, stdout: Stream, stderr: Stream
    ) -> subprocess.Popen[bytes]:
        env = {**launch.env, _MARK: _mark_of(ProcessId.own())}
        with self._lock:
            try:
                child = subprocess.Popen(
                    argv, cwd=launch.cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
                )
            except OSError as error:
                cause = f"{error.filename or argv[0]}: {error.strerror}"
                raise FaultError(f"its program cannot start: {cause}", "fix that") from None
            self._children = {pid: known for pid, known in self._children.items() if known.returncode is None}
            self._children[child.pid] = child
        return child

    def reap_orphans(self) -> None:
        """Collect adopted processes that have ended, and leave each other child's status to whoever started it."""
        with self._lock, contextlib.suppress(ChildProcessError):
            while platforms.IS_LINUX and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                child = self._children.get(ended.si_pid)
                if child and child.returncode is None:
                    if child.poll() is None:
                        return
                elif _belongs_to_agent(ended.si_pid):
                    os.waitpid(ended.si_pid, 0)
                else:
                    return

    def end(self) -> None:
        def find() -> list[ProcessId]:
            return identify(one for one in psutil.Process().children(recursive=True) if _belongs_to_agent(one.pid))

        end_processes(find, GRACE)
        if not platforms.IS_LINUX:
            end_orphans(ProcessId.own())
        self.reap_orphans()


def end_orphans(runner: ProcessId) -> None:
    """End what a runner started, when it cannot: those that carry its mark in their environment, and their children."""

    def find() -> list[ProcessId]:
        marked = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == _mark_of(runner):
                    marked += [process, *process.children(recursive=True)]
        return identify(process for process in marked if process.pid != os.getpid())

    end_processes(find, grace=1)
