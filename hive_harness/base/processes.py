"""Name a process so that a reused pid is never mistaken for it, wait for it, end it, and wake it."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from hive_harness.base.platforms import start_time

if TYPE_CHECKING:
    import psutil


class ProcessId(NamedTuple):
    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> "ProcessId | None":
        """The process that has this pid now, if any."""
        started = start_time(pid)
        return cls(pid, started) if started else None

    @classmethod
    def own(cls) -> "ProcessId":
        return cls(os.getpid(), start_time(os.getpid()) or "")

    @classmethod
    def if_alive(cls, record: Any) -> "ProcessId | None":
        """The process that a stored `{"pid", "started"}` names, unless it is gone or the record is damaged."""
        if not isinstance(record, dict) or not isinstance(record.get("pid"), int) or record["pid"] <= 0:
            return None
        found = cls.of(record["pid"])
        return found if found and found.started == record.get("started") else None

    @property
    def alive(self) -> bool:
        return start_time(self.pid) == self.started

    def signal(self, number: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


def identify(processes: "Iterable[psutil.Process]") -> list[ProcessId]:
    # `is_running` comes second, as it is false for a pid that has been given out again.
    return [found for process in processes if (found := ProcessId.of(process.pid)) and process.is_running()]


def wait_until(condition: Callable[[], object], timeout: float, longest_pause: float = 0.05) -> bool:
    """Poll for something that sends no event, such as the end of a process that is not our child."""
    deadline, pause = time.monotonic() + timeout, 0.001
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 1.5, longest_pause)
    return True


def end_processes(find: Callable[[], Iterable[ProcessId]], grace: float) -> None:
    """Ask what `find` gives to stop, and kill what is left after `grace` seconds.

    `find` is asked again until nothing is left, because a process may fork while it is being ended.
    """
    known = set(find())
    for process in known:
        process.signal(signal.SIGTERM)
    wait_until(lambda: not any(process.alive for process in known), grace)

    def kill_the_rest() -> bool:
        known.update(find())
        living = [process for process in known if process.alive]
        for process in living:
            process.signal(signal.SIGKILL)
        return not living

    if known:
        wait_until(kill_the_rest, 10)


class Wakeup:
    """Sleep until a signal, `set` or a time-out; none is lost. One for a process, made in its main thread."""

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)

    def on(self, signals: Collection[int], action: Callable[[], None] = lambda: None) -> None:
        for number in signals:
            signal.signal(number, lambda *_: action())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)

    def set(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._writer, b".")

    def wait(self, timeout: float | None) -> None:
        if select.select([self._reader], [], [], None if timeout is None else max(timeout, 0))[0]:
            os.read(self._reader, 65536)
