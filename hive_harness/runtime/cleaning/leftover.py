"""One thing that `hive clean` has looked at, and what its finders share."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.platforms import process_errors


class Leftover(NamedTuple):
    kind: str
    name: str
    why: str  # It goes, or it stays.
    remove: Callable[[], None] | None = None  # None if it stays. It raises HiveError if it must stay after all.
    size: int = 0
    repository: str | None = None


def statuses_below(path: Path) -> Iterator[os.stat_result]:
    """Of a file, or of a folder and all that is in it. No link is followed."""
    walk = () if path.is_symlink() else os.walk(path)
    inside = (os.path.join(folder, name) for folder, folders, files in walk for name in (*folders, *files))
    for one in (str(path), *inside):
        with contextlib.suppress(OSError):
            yield os.lstat(one)


def bytes_in(path: Path) -> int:
    return sum(status.st_size for status in statuses_below(path))


class OpenPaths:
    """The files that live processes have open below a folder, and their cwds. Asking is slow, so it is done once."""

    def __init__(self, *folders: Path) -> None:
        self._folders = tuple(map(os.path.realpath, folders))

    @functools.cached_property
    def _paths(self) -> set[Path]:
        import psutil

        found = set()
        for process in psutil.process_iter():
            with contextlib.suppress(*process_errors()):
                found.add(process.cwd())
                found.update(file.path for file in process.open_files())
        inside = (Path(path) for path in found if path and path.startswith(self._folders))
        return {one for path in inside for one in (path, *path.parents)}

    def __contains__(self, path: Path) -> bool:
        return Path(os.path.realpath(path)) in self._paths
