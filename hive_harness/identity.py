"""An agent's identity files, such as SOUL.md: the project's, else the global ones. Usable with no hive."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.files import MEGABYTE, StrPath, read_text, write_atomic
from hive_harness.base.text import well_formed
from hive_harness.base.watch import Watcher, watch

DEFAULT_FILE_NAMES = ("SOUL.md", "USER.md", "AGENTS.md", "TOOLS.md", "IDENTITY.md")
LOADED, CHANGED, ERROR = "identity:loaded", "identity:changed", "identity:error"

_SIZE_LIMIT = 16 * MEGABYTE
_NOT_PLAIN = re.compile(r"[/\\\x00-\x1f\ud800-\udfff]|\A[.\s]*\Z")
_SWEEP_SECONDS = 0.25
_SETTLE_SECONDS, _SETTLE_ROUNDS = 0.05, 10

Source = Literal["project", "global"]
_Events = list[tuple[str, object]]


class IdentityFile(NamedTuple):
    name: str
    content: str
    """Trimmed. Empty only in the `identity:changed` event of a name that no longer has a file."""
    source: Source
    path: Path
    last_modified: float
    """Seconds since the epoch."""


class IdentityManager:
    """Safe to use from several threads. Listeners run with no lock held, so they may call any method."""

    def __init__(
        self,
        global_dir: StrPath,
        file_names: Iterable[str] | None = None,
        project_dir: StrPath = ".hive",
        watch_for_changes: bool = False,
    ) -> None:
        if isinstance(file_names, str):
            raise HiveError(f"file_names must be a list of names, such as [{file_names!r:.80}]")
        self.global_dir, self.project_dir = _absolute(global_dir), project_dir
        self.file_names = tuple(dict.fromkeys(DEFAULT_FILE_NAMES if file_names is None else file_names))
        self.watch_for_changes = watch_for_changes
        self._lock = threading.RLock()
        self._listeners: dict[str, list[Callable[[Any], object]]] = {LOADED: [], CHANGED: [], ERROR: []}
        self._loaded = False
        self._project: Path | None = None
        self._files: dict[str, IdentityFile | None] = {}
        self._errors: dict[str, FileError] = {}
        self._watches: list[_FolderWatch] = []

    def load(self, cwd: StrPath) -> list[IdentityFile]:
        """Forget what is held and read the files for `cwd`. A file that cannot be read goes to `errors`."""
        with self._lock:
            project = _absolute(cwd) / self.project_dir
            # A watch that stayed on the old folder would miss every change.
            replaced = self._replace_watches(project if self.watch_for_changes or self._watches else None)
            events, self._loaded = self._move_to(project), True
            files = self.get_all()
        _join(replaced)
        self._emit([*events, (LOADED, list(files))])
        return files

    def get(self, name: str) -> IdentityFile | None:
        with self._lock:
            return self._files.get(name)

    def get_all(self) -> list[IdentityFile]:
        """In the order of `file_names`; other names that were `set` come last."""
        with self._lock:
            return [file for file in self._files.values() if file]

    @property
    def errors(self) -> list[FileError]:
        """The files that are there but cannot be read. The global file does not stand in for such a one."""
        with self._lock:
            return list(self._errors.values())

    def get_prompt_injection(self) -> str:
        return "\n\n---\n\n".join(f"## {file.name}\n\n{file.content}" for file in self.get_all())

    def set(self, name: str, content: str) -> None:
        """Write the project's file. Raises HiveError for misuse, and OSError if the write fails."""
        if not self._loaded or not self._project:
            raise HiveError("there is no project to write to yet", fix="call load(cwd) before set()")
        if _NOT_PLAIN.search(name):
            raise HiveError(f"{name!r:.80} is not a plain file name", fix="give one such as 'SOUL.md'")
        if len(data := well_formed(content).encode()) > _SIZE_LIMIT:
            raise HiveError(f"{name} would have {len(data):,} bytes, over the limit of {_SIZE_LIMIT // MEGABYTE} MB")
        try:
            with self._lock:
                path = self._project / name
                write_atomic(path, data)
                events = self._resolve(self._project, [name])
                events = events or [(CHANGED, self._files[name] or IdentityFile(name, "", "project", path, 0.0))]
        except OSError as error:
            self._emit([(ERROR, error)])
            raise
        self._emit(events)

    def watch(self, cwd: StrPath) -> None:
        """Follow changes from now on, in place of any earlier watch. Another `cwd` than the last moves the manager."""
        with self._lock:
            project = _absolute(cwd) / self.project_dir
            replaced = self._replace_watches(project)
            events = self._resolve(project, self._files) if project == self._project else self._move_to(project)
        _join(replaced)
        self._emit(events)

    def unwatch(self) -> None:
        with self._lock:
            replaced = self._replace_watches(None)
        _join(replaced)

    def on(self, event: str, listener: Callable[[Any], object]) -> None:
        if event not in self._listeners:
            raise HiveError(f"there is no event {event!r:.80}", fix=f"choose from {', '.join(self._listeners)}")
        self._listeners[event].append(listener)

    def _move_to(self, project: Path) -> _Events:
        self._project, self._files, self._errors = project, {}, {}
        return [event for event in self._resolve(project, self.file_names) if event[0] == ERROR]

    def _resolve(self, project: Path, names: Iterable[str]) -> _Events:
        """Read these names again. Gives the events for what differs."""
        events: _Events = []
        for name in list(names):
            old = self._files.setdefault(name, None)
            try:
                new = _read(name, "project", project) or _read(name, "global", self.global_dir)
            except FileError as error:
                if str(self._errors.get(name)) != str(error):
                    events.append((ERROR, error))
                self._errors[name] = error
                continue
            self._errors.pop(name, None)
            self._files[name] = new
            if new and (not old or (old.content, old.source) != (new.content, new.source)):
                events.append((CHANGED, new))
            elif old and not new:
                events.append((CHANGED, old._replace(content="")))
        return events

    def _replace_watches(self, project: Path | None) -> list["_FolderWatch"]:
        """Gives the old watches, to be joined once the lock is free: they may be waiting for it."""
        folders = dict.fromkeys([project, self.global_dir] if project else [])
        replaced, self._watches = self._watches, [_FolderWatch(f, self.file_names, self._reload) for f in folders]
        for old in replaced:
            old.stop()
        return replaced

    def _reload(self, sender: "_FolderWatch") -> None:
        with self._lock:
            events = self._resolve(self._project, self._files) if self._project and sender in self._watches else []
        self._emit(events)

    def _emit(self, events: _Events) -> None:
        for event, payload in events:
            if event == ERROR and isinstance(payload, FileError) and not self._listeners[ERROR]:
                _warn(str(payload))
            for listener in list(self._listeners[event]):
                try:
                    listener(payload)
                except Exception as error:  # noqa: BLE001 - The other listeners, and the watch, must go on.
                    _warn(f"a listener of {event} failed", error)


class _FolderWatch(threading.Thread):
    """Calls back when one of some files in a folder may have changed. File events give speed; a sweep of the files'
    stamps finds what they miss: a folder that appears, is replaced or moves with its parent, and a link's target."""

    def __init__(self, folder: Path, names: Sequence[str], changed: Callable[["_FolderWatch"], None]) -> None:
        super().__init__(name="identity-watch", daemon=True)
        self._folder, self._names, self._changed = folder, names, changed
        self._stopping, self._swapping = threading.Event(), threading.Lock()
        self._watcher: Watcher | None = None
        self._renew_watcher()
        self._seen = self._stamps()
        self.start()

    def stop(self) -> None:
        self._stopping.set()
        with self._swapping:
            if self._watcher:
                self._watcher.wake()

    def run(self) -> None:
        try:
            while not self._stopping.is_set():
                notified = self._wait()
                if notified or self._stamps() != self._seen:
                    if not notified:
                        self._renew_watcher()
                    self._settle()
                    self._changed(self)
        finally:
            self._stopping.set()
            self._renew_watcher()

    def _stamps(self) -> list[object]:
        return [_stamp(self._folder / name) for name in self._names]

    def _wait(self) -> bool:
        """Tells whether an event named one of the files."""
        if self._watcher:
            return not self._watcher.wait(_SWEEP_SECONDS).isdisjoint(self._names)
        self._stopping.wait(_SWEEP_SECONDS)
        return False

    def _settle(self) -> None:
        """Let a save end. Editors empty a file or move it away first, and that must not count as a deletion."""
        self._seen = self._stamps()
        for _ in range(_SETTLE_ROUNDS):
            self._stopping.wait(_SETTLE_SECONDS)
            before, self._seen = self._seen, self._stamps()
            if before == self._seen:
                return

    def _renew_watcher(self) -> None:
        with self._swapping:
            if self._watcher:
                self._watcher.close()
            self._watcher = None
            if not self._stopping.is_set() and os.path.isdir(self._folder):
                with contextlib.suppress(OSError):  # The sweep alone still sees every change.
                    self._watcher = watch(self._folder)


def _stamp(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _join(watches: Iterable[_FolderWatch]) -> None:
    # A listener that ends the watch runs on one of its threads, and the other may be about to do the same.
    if not isinstance(threading.current_thread(), _FolderWatch):
        for stopped in watches:
            stopped.join()


def _read(name: str, source: Source, folder: Path) -> IdentityFile | None:
    path = folder / name
    try:
        modified, content = os.stat(path).st_mtime, read_text(path, _SIZE_LIMIT).strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise FileError(path, f"the file cannot be read: {error.strerror}") from None
    return IdentityFile(name, content, source, path, modified) if content else None


def _absolute(path: StrPath) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _warn(text: str, error: Exception | None = None) -> None:
    import logging

    logging.getLogger(__name__).warning("%s", text, exc_info=error)


_shared: IdentityManager | None = None
_shared_lock = threading.Lock()


def _default_home() -> Path:
    """The rule of `store.layout.find_home`, which this module may not import."""
    if given := os.environ.get("HIVE_HOME"):
        return _absolute(given)
    homes = (folder for folder in (Path.cwd(), *Path.cwd().parents) if os.path.isfile(folder / "hive" / "hive.toml"))
    return next(homes, None) or Path.home() / ".hive-harness"


def get_identity_manager() -> IdentityManager:
    """The shared instance, on `hive/identity` of the default home as it is at the first call."""
    global _shared
    with _shared_lock:
        _shared = _shared or IdentityManager(_default_home() / "hive" / "identity")
        return _shared


def reset_identity_manager() -> None:
    """Stop the shared instance's watch and forget it."""
    global _shared
    with _shared_lock:
        old, _shared = _shared, None
    if old:
        old.unwatch()
