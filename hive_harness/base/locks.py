"""A lock between processes. The filelock package would do, but importing it doubles the time of `hive status`."""

import fcntl
import math
import os
from typing import Self

from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath
from hive_harness.base.processes import wait_until


class LockTimeoutError(HiveError):
    pass


class FileLock:
    """The kernel frees it when its holder dies. Threads take turns with it too. It is not reentrant."""

    def __init__(self, path: StrPath, timeout: float = math.inf) -> None:
        self.path, self.timeout = os.fspath(path), timeout
        self._descriptor = -1

    def acquire(self, timeout: float) -> bool:
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)

        def take() -> bool:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        is_held = False
        try:
            if is_held := wait_until(take, timeout, longest_pause=0.002):
                self._descriptor = descriptor
        finally:
            if not is_held:
                os.close(descriptor)
        return is_held

    def release(self) -> None:
        descriptor = self._descriptor
        # Closing alone is not enough while a child that was just forked still shares the descriptor.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)

    def __enter__(self) -> Self:
        if not self.acquire(self.timeout):
            raise LockTimeoutError(f"a process has held {self.path} for {self.timeout:g} s", fix="resume or end it")
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
