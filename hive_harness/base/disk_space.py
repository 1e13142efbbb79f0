"""Running out of disk or of file handles: not an agent's fault, and over once space is freed."""

import errno
import os

from hive_harness.base.files import StrPath

# Enough to finish what has been begun: a turn's answer, its events and their place in the index.
_LEAST_BYTES, _LEAST_FILES = 256 * 1024, 16
SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE)


def is_disk_full(folder: StrPath) -> bool:
    """Needs neither a write nor a file handle. A file system that gives no total has no limit."""
    disk = os.statvfs(folder)
    blocks, files = (disk.f_bavail, disk.f_favail) if os.geteuid() else (disk.f_bfree, disk.f_ffree)
    return bool((disk.f_blocks and blocks * disk.f_frsize < _LEAST_BYTES) or (disk.f_files and files < _LEAST_FILES))


def require_space(folder: StrPath) -> None:
    """Before new work, so that it fails whole and not half-way."""
    if is_disk_full(folder):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(folder))


def tells_of_shortage(text: str) -> bool:
    """For a turn's failure, which may come from another program, and so has only the system's words."""
    return any(os.strerror(number) in text for number in SHORTAGES)
