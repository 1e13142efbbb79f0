"""`palace/notes-N.db`: a cache of the notes, their words and their vectors. When it is damaged, it is thrown away."""

import contextlib
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from hive_harness.base.errors import HiveError
from hive_harness.base.files import remove
from hive_harness.memory.words import TOKENIZER

T = TypeVar("T")

IDS_PER_AGENT = 1 << 40
"""An agent's notes have the ids from its file's number times this, so that a search of one agent reads one range."""

_SCHEMA = f"""
-- Raise this number when the same text would be cut or tokenized differently: 2
CREATE TABLE files (
    number INTEGER PRIMARY KEY, agent TEXT UNIQUE, stamp TEXT, size INTEGER, checksum INTEGER, resume TEXT,
    notes INTEGER);
CREATE TABLE notes (
    id INTEGER PRIMARY KEY, agent TEXT, position INTEGER, line INTEGER, section INTEGER, heading TEXT, date TEXT,
    text TEXT, words_hash INTEGER, meaning_hash INTEGER, embedded INTEGER);
CREATE INDEX notes_in_order ON notes (agent, position);
CREATE INDEX notes_by_meaning ON notes (embedded, meaning_hash);
CREATE VIRTUAL TABLE words USING fts5 (text, before, after, heading, date, tokenize = '{TOKENIZER}');
CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB);
CREATE TABLE spare_vectors (meaning_hash INTEGER PRIMARY KEY, vector BLOB);
CREATE TABLE model (fingerprint TEXT);
"""
_PAGE_SIZE = 8192
_LOCK_TIMEOUT = 120
# Building the index again would not help with these.
_NOT_DAMAGE = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_BUSY,
}


class DamagedError(HiveError):
    """The index was unusable, and is gone now."""


def rebuilding(action: Callable[[], T]) -> T:
    """Run something that starts by bringing the index up to date, and once more if it meets damage."""
    try:
        return action()
    except DamagedError:
        return action()


def id_range(db: sqlite3.Connection, agent_id: str | None) -> tuple[int, int]:
    """The lowest and highest id that the notes of one agent, or of all, can have."""
    if agent_id is None:
        return 0, (1 << 63) - 1
    found = db.execute("SELECT number FROM files WHERE agent = ?", [agent_id]).fetchone()
    return (found[0] * IDS_PER_AGENT, (found[0] + 1) * IDS_PER_AGENT - 1) if found else (0, 0)


def count_notes(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT total(notes) FROM files").fetchone()[0])


class Index:
    def __init__(self, palace: Path) -> None:
        # Two releases may run side by side during an upgrade; each keeps the index that it understands.
        self.path = palace / f"notes-{zlib.crc32(_SCHEMA.encode()):08x}.db"

    @contextlib.contextmanager
    def open(self) -> Iterator[sqlite3.Connection]:
        """One transaction, alone. Nobody keeps the file open outside the lock, so it can be replaced safely."""
        self.path.parent.mkdir(exist_ok=True)
        lock = FileLock(self.path.with_name("index.lock"), _LOCK_TIMEOUT, poll_interval=0.002)
        try:
            with lock, self._discarded_if_damaged(), contextlib.closing(self._connect()) as db:
                db.execute("BEGIN")
                yield db
                db.execute("COMMIT")
        except Timeout:
            raise HiveError(
                f"another process has held {lock.lock_file} for {_LOCK_TIMEOUT} s", fix="resume or end it"
            ) from None

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, isolation_level=None)
        try:
            db.executescript(f"PRAGMA page_size = {_PAGE_SIZE}; PRAGMA synchronous = NORMAL")
            if not db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
                db.executescript(f"BEGIN; {_SCHEMA} COMMIT")
            # SQLite notices a missing page, but reads the missing part of one as zeros.
            if self.path.stat().st_size % _PAGE_SIZE:
                raise sqlite3.DatabaseError("the file is cut short")
        except BaseException:
            db.close()
            raise
        return db

    @contextlib.contextmanager
    def _discarded_if_damaged(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
                raise HiveError(
                    f"{self.path}: {error}", fix="check that its folder is writable and has room"
                ) from error
            remove(self.path)
            remove(f"{self.path}-journal")
            raise DamagedError(f"{self.path}: {error}", fix="it will be rebuilt, so try again") from error
