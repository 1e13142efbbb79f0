"""A file for a program's output, which holds little disk however much is written."""

import contextlib
import fcntl
import os
import tempfile
import threading
import time
from typing import Self

from hive_harness.base import platforms
from hive_harness.base.files import MEGABYTE, StrPath

KEPT = MEGABYTE
"""The bytes that can be read from its start, and from its end."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.05


class OutputFile:
    """Give `writer` to the program. A thread frees the middle for as long as any process has it, also after `close`.

    A pipe would stay open while a background child held it, and Node drops what a pipe has not taken when it exits.
    """

    def __init__(self, folder: StrPath | None = None) -> None:
        self._own, path = tempfile.mkstemp(dir=folder)
        try:
            self.writer = open(path, "a+b", 0)  # noqa: SIM115
        except OSError:
            os.close(self._own)
            raise
        finally:
            os.unlink(path)
        with contextlib.suppress(OSError):  # The lock is inherited, so it lasts until the last writer is gone.
            fcntl.flock(self.writer, fcntl.LOCK_SH)
        self._lock = threading.RLock()
        self._dropped, self._before_drop = 0, b""
        threading.Thread(target=self._keep_small, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.close()

    @property
    def size(self) -> int:
        """All the bytes that were written."""
        with self._lock:
            return self._length() + self._dropped

    @property
    def is_size_exact(self) -> bool:
        """If not, more may have been written than `size` says."""
        return not self._dropped

    def head(self) -> bytes:
        return os.pread(self._own, KEPT, 0)

    def tail(self, length: int = KEPT, after: int = 0) -> tuple[bytes, int]:
        """The last bytes, none from before the offset `after`, and the offset at which they end."""
        with self._lock:
            end = self._length()
            length = max(min(length, end + self._dropped - after), 0)
            start = max(end - length, KEPT if self._dropped else 0)
            data = os.pread(self._own, max(end - start, 0), start)
            missing = length - len(data)
            return (self._before_drop[-missing:] if missing else b"") + data, end + self._dropped

    def _length(self) -> int:
        return os.fstat(self._own).st_size

    def _keep_small(self) -> None:
        trimmed_at, pause, is_last = 0, _LONGEST_PAUSE, False
        while not is_last:
            time.sleep(pause)
            is_last, pause = self.writer.closed and not self._has_writers(), min(pause * 2, _LONGEST_PAUSE)
            with self._lock, contextlib.suppress(OSError):
                if (length := self._length()) > 3 * KEPT and abs(length - trimmed_at) > KEPT:
                    trimmed_at, pause = self._trim(length), _SHORTEST_PAUSE
        os.close(self._own)

    def _trim(self, length: int) -> int:
        """Gives the file's length afterwards."""
        if not self._dropped and platforms.punch_hole(self._own, KEPT, (length // KEPT - 2) * KEPT):
            return length
        # The writers append, so they go on at the new end. What they write between these two calls is lost.
        self._before_drop, size = self.tail()
        os.ftruncate(self._own, KEPT)
        self._dropped = size - KEPT
        return KEPT

    def _has_writers(self) -> bool:
        try:
            fcntl.flock(self._own, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
