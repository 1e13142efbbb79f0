"""Watch a folder tree for changes. Events are hints: whoever uses them also looks for itself now and then."""

import contextlib
import os
import queue
import select
from collections.abc import Callable
from typing import Protocol

from hive_harness.base import platforms
from hive_harness.base.files import StrPath

EVERYTHING = ""
"""Among the changed paths when events were lost, so that anything may have changed."""

FolderFilter = Callable[[str], bool]


class Watcher(Protocol):
    def wait(self, timeout: float | None) -> set[str]:
        """Block until something changes, `wake` is called or the time is up. Gives paths relative to the root."""

    def wake(self) -> None:
        """End the current or next `wait`. Safe from any thread and from a signal handler."""

    def close(self) -> None: ...


def watch(root: StrPath, descend: FolderFilter = lambda folder: False) -> Watcher:
    """Watch `root`, and those folders below it, present or to come, whose relative path `descend` accepts."""
    if platforms.IS_LINUX:
        # Out of inotify instances or watches: watchdog would be too, unless it polls.
        try:
            return InotifyWatcher(os.fspath(root), descend)
        except OSError:
            return WatchdogWatcher(os.fspath(root), descend, poll=True)
    return WatchdogWatcher(os.fspath(root), descend)


class InotifyWatcher:
    """Linux. watchdog holds all events for 500 ms after a move into an unwatched folder, as archiving mail is."""

    def __init__(self, root: str, descend: FolderFilter) -> None:
        self._root, self._descend = root, descend
        self._folders: dict[int, str] = {}
        self._unwatched: set[str] = set()
        self._inotify = platforms.Inotify()
        self._woken, self._waker = (open(end, mode, 0) for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True))  # noqa: SIM115
        os.set_blocking(self._waker.fileno(), False)
        self._poll = select.poll()
        self._poll.register(self._inotify.descriptor, select.POLLIN)
        self._poll.register(self._woken, select.POLLIN)
        try:
            self._add("")
        except OSError:
            self.close()
            raise

    def _add(self, folder: str) -> set[str]:
        """Watch a tree. Gives what is in it already: no event will tell of that."""
        path = os.path.join(self._root, folder)
        found = set()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            self._folders[self._inotify.add(path)] = folder
            for entry in list(os.scandir(path)):
                child = os.path.join(folder, entry.name)
                found.add(child)
                if entry.is_dir(follow_symlinks=False) and self._descend(child):
                    found |= self._add(child)
        return found

    def wait(self, timeout: float | None) -> set[str]:
        ready = dict(self._poll.poll(None if timeout is None else max(timeout, 0) * 1000))
        if self._woken.fileno() in ready:
            self._woken.read(4096)
        changed: set[str] = set()
        for watch, mask, name in self._inotify.read():
            if mask & platforms.Inotify.OVERFLOW:
                changed.add(EVERYTHING)
                self._unwatched.add("")
            elif mask & platforms.Inotify.IGNORED:
                self._folders.pop(watch, None)
            elif (folder := self._folders.get(watch)) is not None:
                path = f"{folder}/{name}" if folder else name
                changed.add(path)
                if mask & platforms.Inotify.IS_DIR and self._descend(path):
                    self._unwatched.add(path)
        for folder in list(self._unwatched):
            with contextlib.suppress(OSError):  # Out of file handles or watches: the next wait tries again.
                changed |= self._add(folder)
                self._unwatched.remove(folder)
        return changed

    def wake(self) -> None:
        with contextlib.suppress(ValueError, OSError):  # Closed already.
            self._waker.write(b".")

    def close(self) -> None:
        self._inotify.close()
        self._waker.close()
        self._woken.close()


class WatchdogWatcher:
    """Any system: one recursive watch, with what `descend` rejects filtered out."""

    def __init__(self, root: str, descend: FolderFilter, *, poll: bool = False) -> None:
        from watchdog.events import FileSystemEvent, FileSystemEventHandler
        from watchdog.observers import Observer
        from watchdog.observers.polling import PollingObserver

        root = os.path.realpath(root)
        changes: queue.SimpleQueue[str | None] = queue.SimpleQueue()

        def wanted(folder: str) -> bool:
            return not folder or (descend(folder) and wanted(os.path.dirname(folder)))

        class Collector(FileSystemEventHandler):
            def on_any_event(self, event: FileSystemEvent) -> None:
                if event.event_type in ("opened", "closed_no_write"):
                    return
                for path in filter(None, (event.src_path, event.dest_path)):
                    relative = os.path.relpath(os.fsdecode(path), root)
                    if relative != "." and wanted(os.path.dirname(relative)):
                        changes.put(relative)

        self._changes = changes
        self._observer = PollingObserver() if poll else Observer()
        self._observer.schedule(Collector(), root, recursive=True)
        self._observer.start()

    def wait(self, timeout: float | None) -> set[str]:
        changed: list[str | None] = []
        with contextlib.suppress(queue.Empty):
            changed.append(self._changes.get(timeout=None if timeout is None else max(timeout, 0)))
            while True:
                changed.append(self._changes.get_nowait())
        return {path for path in changed if path is not None}

    def wake(self) -> None:
        self._changes.put(None)

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
