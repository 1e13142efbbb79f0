"""What differs by platform: Linux's own calls, and what stands in for them elsewhere."""

import contextlib
import functools
import os
import struct
import sys
from collections.abc import Iterator
from typing import Any

IS_LINUX = sys.platform == "linux"

_PR_SET_CHILD_SUBREAPER = 36
_FALLOC_FL_KEEP_SIZE, _FALLOC_FL_PUNCH_HOLE = 1, 2
_F_PUNCHHOLE = 99


@functools.cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int, path: str | None = None) -> int:
    import ctypes

    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return result


def sync_file_system(path: str | os.PathLike[str]) -> bool:
    """Flush the file system that holds `path`, in one call. False where there is no such call."""
    if not IS_LINUX:
        return False
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _checked(_libc().syncfs(descriptor), os.fspath(path))
    finally:
        os.close(descriptor)
    return True


def punch_hole(descriptor: int, start: int, length: int) -> bool:
    """Free whole blocks of a file, and keep its size. False where the system or the file system cannot."""
    import ctypes
    import fcntl

    try:
        if sys.platform == "linux":
            fallocate = getattr(_libc(), "fallocate64", None) or _libc().fallocate  # musl has only the second.
            mode = _FALLOC_FL_KEEP_SIZE | _FALLOC_FL_PUNCH_HOLE
            _checked(fallocate(descriptor, mode, ctypes.c_int64(start), ctypes.c_int64(length)))
        elif sys.platform == "darwin":
            fcntl.fcntl(descriptor, _F_PUNCHHOLE, struct.pack("IIqq", 0, 0, start, length))
    except OSError:
        return False
    return sys.platform in ("linux", "darwin")


def is_open_for_writing(path: str) -> bool:
    """Whether any process has this file open to write. False where the system cannot tell."""
    if sys.platform != "linux" or not IS_LINUX:
        return False
    import fcntl
    import signal

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        # Linux refuses a read lease on such a file. A writer that comes during ours would kill us with SIGIO.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def process_errors() -> tuple[type[Exception], ...]:
    """What a look into another process can raise. On macOS, psutil's `cmdline` and `environ` raise SystemError."""
    import psutil

    return psutil.Error, OSError, SystemError


def adopt_orphans(is_on: bool = True) -> None:
    """Become the parent of every descendant whose own parent dies, so that none can leave our process tree."""
    if IS_LINUX:
        _checked(_libc().prctl(_PR_SET_CHILD_SUBREAPER, int(is_on), 0, 0, 0))


@functools.cache
def _boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read()[:8]


def is_suspended(pid: int) -> bool:
    """Whether a process is stopped, as by Ctrl-Z."""
    if not IS_LINUX:
        import psutil

        with contextlib.suppress(psutil.Error):
            return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        return False
    with contextlib.suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[:1] == [b"T"]
    return False


def start_time(pid: int) -> str | None:
    """When a live process started, in a form that does not move when the clock is set."""
    if not IS_LINUX:
        import psutil

        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                # The kernel's own figure, by which psutil tells processes apart. `create_time` follows the clock.
                started = vars(process)["_ident"][1]
                return None if started is None else str(started)
        return None
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    # A zombie with other threads still running has not yet let go of its files and locks.
    if not fields or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1):
        return None
    return f"{_boot_id()}:{int(fields[19])}"


def candidate_pids(prefix: bytes) -> list[int]:
    """At least the processes whose name starts with `prefix`. Loading psutil would double a small commit's cost."""
    if not IS_LINUX:
        import psutil

        return psutil.pids()
    found = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", "rb", buffering=0) as file:
            if file.read(len(prefix)) == prefix:
                found.append(int(pid))
    return found


class Inotify:
    """The kernel's file events, one watch a folder."""

    CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x8, 0x40, 0x80, 0x100, 0x200
    OVERFLOW, IGNORED, IS_DIR = 0x4000, 0x8000, 0x40000000
    _ONLY_DIR = 0x1000000
    _HEADER = struct.Struct("iIII")

    def __init__(self) -> None:
        self.descriptor = _checked(_libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, folder: str) -> int:
        mask = self.CLOSE_WRITE | self.MOVED_FROM | self.MOVED_TO | self.CREATE | self.DELETE | self._ONLY_DIR
        return _checked(_libc().inotify_add_watch(self.descriptor, os.fsencode(folder), mask), folder)

    def read(self) -> Iterator[tuple[int, int, str]]:
        """The waiting events, as (watch, mask, name)."""
        try:
            data = os.read(self.descriptor, 1 << 18)
        except BlockingIOError:
            return
        offset = 0
        while offset < len(data):
            watch, mask, _, length = self._HEADER.unpack_from(data, offset)
            offset += self._HEADER.size + length
            yield watch, mask, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))

    def close(self) -> None:
        os.close(self.descriptor)
