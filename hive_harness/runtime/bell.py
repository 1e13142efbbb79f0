"""Sleep until a signal comes, another thread rings, or the time is up."""

import contextlib
import os
import select
import signal
from collections.abc import Callable, Collection


class Bell:
    """One for a process, made in its main thread. A ring is never lost: the next `wait` returns at once."""

    def __init__(self) -> None:
        self._heard, self._rung = os.pipe()
        os.set_blocking(self._rung, False)
        signal.set_wakeup_fd(self._rung, warn_on_full_buffer=False)

    def on(self, signals: Collection[int], action: Callable[[], None] = lambda: None) -> None:
        for number in signals:
            signal.signal(number, lambda *_: action())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._rung, b".")

    def wait(self, timeout: float | None) -> None:
        if select.select([self._heard], [], [], None if timeout is None else max(timeout, 0))[0]:
            os.read(self._heard, 65536)
