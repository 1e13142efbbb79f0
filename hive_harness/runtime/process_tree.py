"""An agent's processes, all of them: those that ignore signals, start a session, or outlive their parent too."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

import psutil

from hive_harness.base import platforms
from hive_harness.base.files import dump_json, read_cache, write_atomic
from hive_harness.base.processes import ProcessId, end_processes, identify
from hive_harness.providers import FaultError, Launch
from hive_harness.providers.protocol import Stream

GRACE = 3.0
_MARK = "HIVE_RUNNER"
_SEEN = "processes.json"


def _mark_of(runner: ProcessId) -> str:
    return f"{runner.pid}:{runner.started}"


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def _belongs_to_agent(pid: int) -> bool:
    """The agent's programs each start a session; the runner's own children, such as git, stay in the runner's."""
    return _session_of(pid) not in (None, os.getsid(0))


def _relatives(known: Collection[ProcessId], sessions: Collection[int] = ()) -> set[ProcessId]:
    """All in these sessions, and in those of the known processes that live, with their descendants."""
    living = {_session_of(process.pid) for process in known if process.alive}
    wanted, found = {*sessions, *living} - {None, os.getsid(0)}, dict[int, psutil.Process]()
    for pid in psutil.pids() if wanted else ():
        if pid not in found and _session_of(pid) in wanted:
            with contextlib.suppress(*platforms.process_errors()):
                found[pid] = psutil.Process(pid)
                found |= {child.pid: child for child in found[pid].children(recursive=True)}
    return set(identify(found.values()))


class ProcessTree:
    """The descendants of this process. On Linux orphans are adopted, so none can leave.

    Elsewhere they are found by a mark in their environment. macOS shows no environment for Apple's own programs, such
    as `sh`, so those are followed by their session. A session's number may be given out again once it is empty, so it
    counts only while a process that was seen in it lives.
    """

    def __init__(self) -> None:
        platforms.adopt_orphans()
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()
        self._seen: set[ProcessId] = set()
        self._sessions: set[int] = set()
        """Those whose leader lived at the last look. Its end wakes the runner, which then looks again."""
        self._folder: Path | None = None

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
            if not platforms.IS_LINUX:
                self._sessions.add(child.pid)
                self._folder = launch.scratch
                self._look()
        return child

    def _look(self) -> None:
        """Note the agent's processes where they can be read if this one is killed. Hold the lock."""
        led = set(filter(ProcessId.of, self._sessions))
        seen, self._sessions = _relatives(self._seen, self._sessions), led
        if self._folder and not seen <= self._seen:
            with contextlib.suppress(OSError):
                record = {_mark_of(ProcessId.own()): [process._asdict() for process in seen]}
                write_atomic(self._folder / _SEEN, dump_json(record), sync=False)
        self._seen = seen

    def reap_orphans(self) -> None:
        """Collect adopted processes that have ended, and leave each other child's status to whoever started it."""
        with self._lock, contextlib.suppress(ChildProcessError):
            if not platforms.IS_LINUX:
                self._look()
                return
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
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
            found = identify(one for one in psutil.Process().children(recursive=True) if _belongs_to_agent(one.pid))
            if platforms.IS_LINUX:
                return found
            with self._lock:
                self._seen |= {*found, *_marked(ProcessId.own())}
                self._look()
                return list(self._seen)

        end_processes(find, GRACE)
        self.reap_orphans()


def _marked(runner: ProcessId) -> list[ProcessId]:
    """Those that carry a runner's mark in their environment, and their descendants."""
    marked = []
    for process in psutil.process_iter():
        with contextlib.suppress(*platforms.process_errors()):
            if process.environ().get(_MARK) == _mark_of(runner):
                marked += [process, *process.children(recursive=True)]
    return identify(process for process in marked if process.pid != os.getpid())


def end_orphans(runner: ProcessId, folder: Path) -> None:
    """End what a runner started, when it cannot. `folder` is the `scratch` of its launches."""
    record = read_cache(folder / _SEEN)
    entries = record.get(_mark_of(runner)) if isinstance(record, dict) else None
    known = set(filter(None, map(ProcessId.if_alive, entries if isinstance(entries, list) else [])))

    def find() -> set[ProcessId]:
        known.update(_marked(runner))
        if not platforms.IS_LINUX:
            known.update(_relatives(known))
        return known

    end_processes(find, grace=1)
