"""The one way to change a hive: under its lock, as events with the files that belong to them.

A change is made in this order, so that a crash at any point leaves all of an event or none of it:

1. its new files are written to `.staged/`, each named by its event's `seq` and its target, and synced;
2. the events are appended to the log and synced: this is the commit point;
3. the staged files are renamed into place.

Whoever takes the lock next finishes what is staged for a logged event, and deletes the rest.

Questions about the past are answered by `run/index-*.db`, which views fill from the events. It is a cache: when it is
missing, damaged or no longer matches the log, it is built again.

While a `Guard` says that the hive is frozen, the files on disk are not the hive's own. The index then stays as it was,
and only events that change no file are taken.
"""

import contextlib
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, cast

from hive_harness.base.disk_space import require_space
from hive_harness.base.errors import HiveError
from hive_harness.base.files import list_names, move, remove, sync_files, write_new
from hive_harness.base.locks import FileLock
from hive_harness.base.text import well_formed
from hive_harness.store.alerts import Alert
from hive_harness.store.events import AnyEvent, Event, touched
from hive_harness.store.layout import STAGED, Layout, Shards
from hive_harness.store.log import EventLog
from hive_harness.store.secrets import Secrets

_LOCK_TIMEOUT = 120
_POSITION = "CREATE TABLE position (seq INTEGER, ts INTEGER, stamp TEXT); INSERT INTO position VALUES (0, 0, '');"


Surround = Callable[[], contextlib.AbstractContextManager[None]]


class FrozenError(HiveError, OSError):
    """Like a full disk, it is nobody's fault and passes, so whoever outlasts an OSError outlasts this."""

    def __init__(self, why: Alert) -> None:
        super().__init__(why.text, fix=why.fix)


class Guard(Protocol):
    """Protects the log from whatever else writes to the hive's folder."""

    def why_frozen(self) -> Alert | None: ...

    def recover(self, log: EventLog) -> list[Event]:
        """Bring back the events that the log has lost. Gives the events to log next."""

    def keep(self, stamp: str) -> None:
        """From now on, protect the log's newest file, if it has this stamp."""

    def append(self, events: Sequence[Event]) -> bool:
        """Store the events of a frozen hive for `recover`. False if that cannot be done."""


class View(Protocol):
    """Tables in the index. They follow from the events alone."""

    schema: str

    def apply(self, index: sqlite3.Connection, event: Event) -> None: ...


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def _inode_in(stamp: str) -> str:
    return stamp.partition(":")[0]


class _NewFile(NamedTuple):
    staged: str
    target: str
    data: bytes


class Change:
    """Events being gathered. The index shows each at once, so that a later one can depend on an earlier."""

    def __init__(
        self, layout: Layout, index: sqlite3.Connection, views: Sequence[View], seq: int, secrets: Secrets
    ) -> None:
        self._layout, self._index, self._views, self._seq = layout, index, views, seq
        self.secrets, self.mask = secrets, secrets.masker()
        self.shards = Shards(layout)
        self.events: list[Event] = []
        self.files: list[_NewFile] = []

    def append(self, event: Event, writes: dict[str, bytes] | None = None) -> Event:
        """Add an event, and the files that appear if and only if it is logged. Gives the event as it is stored.

        A secret in the event is masked. The files are written as they are, since they may hold a person's own text.
        """
        self._seq += 1
        stamp = {"seq": self._seq, "ts": now_ms(), "kind": event["kind"], "actor": event["actor"]}
        event = cast(Event, self.mask.values(stamp | {key: value for key, value in event.items() if value is not None}))
        for target, data in (writes or {}).items():
            staged = self._layout.path(f"{STAGED}/{self._seq}%{target.replace('/', '%')}")
            self.files.append(_NewFile(staged, self._layout.path(target), data))
        for view in self._views:
            view.apply(self._index, event)
        self.events.append(event)
        return event

    def add(self, kind: str, actor: str, fields: dict[str, Any], writes: dict[str, bytes] | None = None) -> Event:
        """The released, untyped form of `append`."""
        return self.append(cast(Event, {**fields, "kind": kind, "actor": actor}), writes)


class Journal:
    def __init__(
        self,
        layout: Layout,
        views: Sequence[View] = (),
        guard: Guard | None = None,
        call: Surround = contextlib.nullcontext,
        secrets: Secrets | None = None,
    ) -> None:
        """`call` surrounds each `action`."""
        self._guard, self._call, self.secrets = guard, call, secrets or Secrets(layout)
        self.frozen: Alert | None = None
        """Why nothing may be decided or changed now. Read it under the lock."""
        self._stamp = self._kept_inode = ""
        self.layout, self.log = layout, EventLog(layout)
        self._views = views
        self._schema = _POSITION + "".join(view.schema for view in views)
        # Two releases may run side by side during an upgrade; each keeps the index that its own views describe.
        self.index_name = f"index-{zlib.crc32(self._schema.encode()):08x}.db"
        self._index_path = str(layout.run / self.index_name)
        self._index: sqlite3.Connection | None = None
        self._index_inode = 0
        self._threads = threading.RLock()
        self._processes = FileLock(layout.run / "hive.lock", _LOCK_TIMEOUT)
        self._depth = 0
        self._holder: int | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out other threads and processes, with the index up to date. May be nested; hold it briefly."""
        with self._threads:
            self._depth += 1
            try:
                if self._depth > 1:
                    yield
                    return
                self._holder = threading.get_ident()
                self.layout.make_run()
                with self._processes:
                    self._catch_up()
                    yield
            except sqlite3.DatabaseError as error:
                if self._depth > 1 or error.sqlite_errorcode in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
                    raise
                require_space(self.layout.run)
                self._discard_index()
                raise OSError(f"{self._index_path}: {error}; it will be rebuilt, so try again") from error
            finally:
                self._depth -= 1
                self._holder = self._holder if self._depth else None

    def require_thawed(self) -> None:
        """Raise while git has put other files in place of the hive's."""
        with self.locked():
            if self.frozen:
                raise FrozenError(self.frozen)

    @contextlib.contextmanager
    def action(self) -> Iterator[None]:
        """As `locked`, for a change that somebody asked for. Unless it is part of a larger one, it is committed too."""
        with contextlib.nullcontext() if self._holder == threading.get_ident() else self._call(), self.locked():
            yield

    @contextlib.contextmanager
    def change(self) -> Iterator[Change]:
        """Gather events, and write them on leaving. An exception leaves nothing of them. Not to be nested."""
        with self.locked():
            index = self._connection()
            change = Change(self.layout, index, self._views, self.seq, self.secrets)
            index.execute("BEGIN")
            try:
                yield change
                if change.events:
                    self._write(change)
                index.execute("COMMIT")
            except BaseException:
                index.rollback()
                # An outer holder of the lock may go on to log more: it must not reuse a `seq` that is staged or logged.
                self._catch_up()
                raise

    def _write(self, change: Change) -> None:
        if self.frozen:
            changes_files = change.files or any(map(touched, change.events))
            if changes_files or not (self._guard and self._guard.append(change.events)):
                raise FrozenError(self.frozen)
            self._set_position(change.events[-1], "")
            return
        for file in change.files:
            write_new(file.staged, file.data)
        sync_files([file.staged for file in change.files])
        if _inode_in(self.log.stamp()) != _inode_in(self._stamp):
            raise FrozenError(Alert("log", "the log was replaced just now, so nothing was done", "try again"))
        stamp = self.log.append(change.events)
        for file in change.files:
            move(file.staged, file.target)
        self._set_position(change.events[-1], stamp)
        self._follow(stamp)

    def append(self, event: Event) -> Event:
        """Log one event that writes no file."""
        with self.change() as change:
            return change.append(event)

    def record(self, kind: str, actor: str, **fields: Any) -> Event:
        """The released, untyped form of `append`."""
        with self.change() as change:
            return change.add(kind, actor, fields)

    def query(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        # The index is used under the lock alone, so a caller that holds it needs no more than this.
        with self._threads:
            if self._depth:
                values = [well_formed(value) if isinstance(value, str) else value for value in parameters]
                return self._connection().execute(sql, values).fetchall()
            with self.locked():
                return self.query(sql, *parameters)

    @property
    def seq(self) -> int:
        """The number of the newest event."""
        return int(self.query("SELECT seq FROM position")[0][0])

    def after(self, seq: int) -> list[Event]:
        with self.locked():
            return self.log.after(seq) if self.seq > seq else []

    def close(self) -> None:
        with self._threads:
            if self._index:
                self._index.close()
            self._index = None

    def _finish_staged(self) -> None:
        folder = self.layout.path(STAGED)
        try:
            names = os.listdir(folder)
        except FileNotFoundError:
            os.mkdir(folder)
            return
        for name in names:
            seq, _, target = name.partition("%")
            if seq.isdecimal() and int(seq) <= self.seq and ".." not in target:
                move(f"{folder}/{name}", self.layout.path(target.replace("%", "/")))
            else:
                remove(f"{folder}/{name}")

    def _connection(self) -> sqlite3.Connection:
        if not self._index:
            self._index = sqlite3.connect(self._index_path, isolation_level=None, check_same_thread=False)
            self._index.row_factory = sqlite3.Row
            self._index.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            self._index_inode = os.stat(self._index_path).st_ino
        return self._index

    def _discard_index(self) -> None:
        self.close()
        for name in list_names(self.layout.run):
            if name.startswith(os.path.basename(self._index_path)):
                remove(self.layout.run / name)

    def _position(self) -> sqlite3.Row | None:
        """How far the index has read the log; None if there is no usable index."""
        try:
            if os.stat(self._index_path).st_ino != self._index_inode:
                self.close()
            position: sqlite3.Row | None = self._connection().execute("SELECT * FROM position").fetchone()
        except (FileNotFoundError, sqlite3.DatabaseError):
            return None
        return position

    def _set_position(self, event: AnyEvent, stamp: str) -> None:
        self._connection().execute("UPDATE position SET seq = ?, ts = ?, stamp = ?", (event["seq"], event["ts"], stamp))

    def _follow(self, stamp: str) -> None:
        """Note the log that the index now matches."""
        self._stamp = stamp
        if self._guard and _inode_in(stamp) != self._kept_inode:
            self._guard.keep(stamp)
            self._kept_inode = _inode_in(stamp)

    def _catch_up(self) -> None:
        # The stamp first: if git has changed it, the guard then finds that git at work, or what it has done.
        position, stamp = self._position(), self.log.stamp()
        self.frozen = self._guard.why_frozen() if self._guard else None
        if self.frozen:
            if not position:
                self._read_log(None, "")
            return
        consequences = []
        if not position or position["stamp"] != stamp:
            # In this order, so that a log that is set aside is kept whole.
            consequences = self._guard.recover(self.log) if self._guard else []
            self.log.cut_torn_line()
            stamp, self._kept_inode = self.log.stamp(), ""
            self._read_log(position, stamp)
        self._follow(stamp)
        self._finish_staged()
        for event in consequences:
            self.append(event)

    def _read_log(self, position: sqlite3.Row | None, stamp: str) -> None:
        tail = self.log.after(position["seq"] - 1) if position and position["seq"] else []
        if position and tail and (tail[0]["seq"], tail[0]["ts"]) == (position["seq"], position["ts"]):
            self._replay(iter(tail[1:]), tail[0], stamp)
        else:
            self._discard_index()
            self._connection().executescript(self._schema)
            self._replay(self.log.oldest_first(), {"seq": 0, "ts": 0}, stamp)

    def _replay(self, events: Iterator[Event], last: AnyEvent, stamp: str) -> None:
        index = self._connection()
        with index:
            index.execute("BEGIN")
            for event in events:
                last = event
                for view in self._views:
                    # A line that was edited by hand must not shut the whole hive; `hive doctor` checks the log.
                    with contextlib.suppress(KeyError, TypeError, sqlite3.IntegrityError, sqlite3.ProgrammingError):
                        view.apply(index, event)
            self._set_position(last, stamp)
