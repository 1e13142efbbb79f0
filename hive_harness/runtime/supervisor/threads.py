"""The supervisor's threads all start and stop in one way."""

import threading
from collections.abc import Callable


class BackgroundThread:
    """A thread that has something to do when `wanted` is set, and ends when `stopping` is."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.wanted, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=work, daemon=True)
        self._thread.start()

    def _join(self, timeout: float | None = None) -> None:
        self._stopping.set()
        self.wanted.set()
        self._thread.join(timeout)
