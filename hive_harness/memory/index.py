"""`palace/notes-N.db`: a cache of the notes, their words and their vectors. When it is damaged, it is rebuilt.

Tasks, goals and the board each have such a file too, so that their words do not change the scores of notes. In those,
the column `agent` holds a file's path.
"""

import contextlib
import functools
import hashlib
import json
import re
import sqlite3
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, ParamSpec, Protocol, TypeVar

from hive_harness.base.dates import in_words, without_dates, without_leading_date
from hive_harness.base.errors import HiveError
from hive_harness.base.files import remove
from hive_harness.base.locks import FileLock
from hive_harness.memory.embedder import Embedder
from hive_harness.memory.notes import Checkpoint, Note, Parsed

_LONGEST_QUERY = 4000
_CAMEL_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")
_COMPOUND = re.compile(r"[^\W_]+(?:[-_./\\:@]+[^\W_]+)*")
_CONTRACTION = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|d|m|ll|re|ve))\b", re.IGNORECASE)
_STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but by can could did do
    does doing during each for from had has have having he her here hers him his how i if in into is it its just me more
    most my no nor not of on or other our ours she should so some such than that the their theirs them then there these
    they this those to too us very was we were what when where which while who whom whose why will with would you your
    yours""".split()  # noqa: SIM905
)


@functools.cache
def _unspaced() -> re.Pattern[str]:
    """Runs of Thai, kana, Han or Hangul. Compiled on demand, as these ranges take milliseconds."""
    return re.compile("[\u0e01-\u0e5b\u3005\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af]+")


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


def indexed(text: str) -> str:
    """The text, plus what FTS5 does not split: parts of `camelCase`, and characters and pairs of unspaced scripts."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = _unspaced().sub(lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", text)
    if not _CAMEL_BREAK.search(text):
        return text
    return " ".join([text, *(_CAMEL_BREAK.sub(" ", word) for word in _WORD.findall(text) if _CAMEL_BREAK.search(word))])


def terms_of(query: str) -> list[str]:
    """The words and phrases to look for, each quoted so that nothing in it is FTS5 syntax."""
    query = query[:_LONGEST_QUERY]
    terms: list[str] = []
    if not query.isascii():
        query = unicodedata.normalize("NFKC", query)
        terms += [pair for run in _unspaced().findall(query) for pair in _pairs(run) or [run]]
        query = _unspaced().sub(" ", query)
    for compound in _COMPOUND.findall(_CONTRACTION.sub("", query)):
        words = _WORD.findall(compound)
        parts = [part for word in words for part in _CAMEL_BREAK.split(word)]
        # As phrases too, so that the very path or identifier beats a note that merely has the same words.
        terms += [" ".join(words), " ".join(parts), *words, *parts]
    terms = list(dict.fromkeys(term.lower() for term in terms))
    return [f'"{term}"' for term in [term for term in terms if term not in _STOP_WORDS] or terms]


P = ParamSpec("P")
T = TypeVar("T")

IDS_PER_AGENT = 1 << 40
"""An agent's notes have the ids from its file's number times this, so that a search of one agent reads one range."""

# The second way, which also strips letters with two accents, came with SQLite 3.27.
_TOKENIZER = f"porter unicode61 remove_diacritics {2 if sqlite3.sqlite_version_info >= (3, 27) else 1}"
_SCHEMA = f"""
-- Raise this number when the same text would be cut or tokenized differently: 2
CREATE TABLE files (
    number INTEGER PRIMARY KEY, agent TEXT UNIQUE, stamp TEXT, size INTEGER, checksum INTEGER, resume TEXT,
    notes INTEGER);
CREATE TABLE notes (
    id INTEGER PRIMARY KEY, agent TEXT, position INTEGER, line INTEGER, section INTEGER, heading TEXT, date TEXT,
    text TEXT, key TEXT, is_indented INTEGER, project TEXT, files TEXT, author TEXT, words_hash INTEGER,
    meaning_hash INTEGER, embedded INTEGER);
CREATE INDEX notes_in_order ON notes (agent, position);
CREATE INDEX notes_by_meaning ON notes (embedded, meaning_hash);
CREATE INDEX notes_by_key ON notes (key);
CREATE INDEX notes_by_project ON notes (project) WHERE project IS NOT NULL;
CREATE TABLE retirements (agent TEXT, line INTEGER, key TEXT, copy INTEGER);
CREATE VIRTUAL TABLE words USING fts5 (text, before, after, heading, date, tokenize = '{_TOKENIZER}');
CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB);
CREATE TABLE spare_vectors (meaning_hash INTEGER PRIMARY KEY, vector BLOB);
CREATE TABLE model (fingerprint TEXT);
"""
_PAGE_SIZE = 8192
_LOCK_TIMEOUT = 120
# Building the index again would not help with these.
_NOT_DAMAGE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")


class Source(Protocol):
    """Files to index, each known by a key."""

    def path(self, key: str, /) -> str: ...

    def stamps(self) -> dict[str, str | None]: ...

    def read(self, key: str, /) -> bytes: ...

    def parse(self, data: bytes, start: Checkpoint) -> Parsed: ...


class DamagedIndexError(HiveError):
    """The index was unusable, and is gone now."""


def retried_after_damage(action: Callable[P, T]) -> Callable[P, T]:
    """For a function that starts by bringing the index up to date, so that a second call rebuilds it."""

    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with contextlib.suppress(DamagedIndexError):
            return action(*args, **kwargs)
        return action(*args, **kwargs)

    return run


def id_range(db: sqlite3.Connection, agent_id: str | None) -> tuple[int, int]:
    """The lowest and highest id that the notes of one agent, or of all, can have."""
    if agent_id is None:
        return 0, (1 << 63) - 1
    found = db.execute("SELECT number FROM files WHERE agent = ?", [agent_id]).fetchone()
    return (found[0] * IDS_PER_AGENT, (found[0] + 1) * IDS_PER_AGENT - 1) if found else (0, 0)


def count_notes(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT total(notes) FROM files").fetchone()[0])


class Index:
    def __init__(self, palace: Path, name: str = "notes") -> None:
        # Two releases may run side by side during an upgrade; each keeps the index that it understands.
        self.path = palace / f"{name}-{zlib.crc32(_SCHEMA.encode()):08x}.db"
        self._name, self._lock = name, palace / ("index.lock" if name == "notes" else f"{name}.lock")

    @contextlib.contextmanager
    def open(self) -> Iterator[sqlite3.Connection]:
        """One transaction, alone. Nobody keeps the file open outside the lock, so it can be replaced safely."""
        self.path.parent.mkdir(exist_ok=True)
        with FileLock(self._lock, _LOCK_TIMEOUT):
            try:
                with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as db:
                    self._begin(db)
                    yield db
                    db.execute("COMMIT")
            except sqlite3.DatabaseError as error:
                cause = f"{self.path}: {error}"
                if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                    raise HiveError(cause, fix="check that its folder is writable and the disk is not full") from error
                remove(self.path)
                remove(f"{self.path}-journal")
                raise DamagedIndexError(cause, fix="it will be rebuilt, so try again") from error

    def _begin(self, db: sqlite3.Connection) -> None:
        db.executescript(f"PRAGMA page_size = {_PAGE_SIZE}; PRAGMA synchronous = NORMAL")
        if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            db.executescript(f"BEGIN; {_SCHEMA} COMMIT")
            self._inherit_vectors(db)
        # SQLite notices a missing page, but reads the missing part of one as zeros.
        if self.path.stat().st_size % _PAGE_SIZE:
            raise sqlite3.DatabaseError("the file is cut short")
        db.execute("BEGIN")

    def _inherit_vectors(self, db: sqlite3.Connection) -> None:
        """From the index of another release, if it can be read, so that an upgrade embeds nothing again."""
        others = (path for path in self.path.parent.glob(f"{self._name}-*.db") if path != self.path)
        if not (other := max(others, key=lambda path: path.stat().st_mtime, default=None)):
            return
        with contextlib.suppress(sqlite3.DatabaseError), contextlib.closing(sqlite3.connect(other)) as old, db:
            db.execute("BEGIN")
            db.executemany("INSERT INTO model VALUES (?)", old.execute("SELECT fingerprint FROM model"))
            vectors = old.execute("SELECT meaning_hash, vector FROM notes JOIN vectors USING (id)")
            db.executemany("INSERT OR IGNORE INTO spare_vectors VALUES (?, ?)", vectors)


class _Row(NamedTuple):
    position: int
    note: Note
    columns: tuple[str, ...]  # Its row of the table `words`.


def _hash(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest(), signed=True)


def meaning_text(heading: str, text: str) -> str:
    """What the model reads of a note. Dates are left to the keywords: to a model they are noise."""
    topic, text = without_dates(heading), without_leading_date(text)
    return f"{topic}: {text}" if topic else text


def stale_files(db: sqlite3.Connection, stamps: dict[str, str | None]) -> list[str]:
    """The agents whose file is new, is gone or may have changed."""
    known = dict(db.execute("SELECT agent, stamp FROM files"))
    return sorted(agent for agent in {*known, *stamps} if not stamps.get(agent) or stamps[agent] != known.get(agent))


def update_notes(db: sqlite3.Connection, source: Source) -> int:
    """Bring notes and words in line with the files, touching only what changed. Gives the number of changed files."""
    # Stamps first: a file that changes between the two steps is then read again, not missed.
    stamps, changed = source.stamps(), 0
    for agent_id in stale_files(db, stamps):
        db.execute("INSERT OR IGNORE INTO files VALUES (NULL, ?, NULL, 0, 0, '[]', 0)", [agent_id])
        changed += _update_file(db, agent_id, source)
        if agent_id in stamps:
            db.execute("UPDATE files SET stamp = ? WHERE agent = ?", [stamps[agent_id], agent_id])
        else:
            db.execute("DELETE FROM files WHERE agent = ?", [agent_id])
    return changed


def _update_file(db: sqlite3.Connection, agent_id: str, source: Source) -> bool:
    data = source.read(agent_id)
    size, known, resume = db.execute("SELECT size, checksum, resume FROM files WHERE agent = ?", [agent_id]).fetchone()
    checksum = zlib.crc32(memoryview(data)[:size])
    has_only_grown = len(data) >= size and checksum == known
    if has_only_grown and len(data) == size:
        return False
    start = Checkpoint(*json.loads(resume)) if has_only_grown else Checkpoint()
    parser = source.parse(data, start)
    _replace_from(db, agent_id, start.position, parser.notes)
    db.execute("DELETE FROM retirements WHERE agent = ? AND line >= ?", [agent_id, start.line])
    rows = [(agent_id, line, one.key, one.copy) for line, one in parser.retirements]
    db.executemany("INSERT INTO retirements VALUES (?, ?, ?, ?)", rows)
    checksum = zlib.crc32(memoryview(data)[size:], checksum)
    db.execute(
        "UPDATE files SET size = ?, checksum = ?, resume = ?, notes = ? WHERE agent = ?",
        [len(data), checksum, json.dumps(parser.resume), start.position + len(parser.notes), agent_id],
    )
    return True


def _entries(notes: list[Note], first_position: int) -> Iterator[_Row]:
    """Each note with the words of its neighbours under the same heading, as one often explains the next."""
    texts = [indexed(without_leading_date(note.text)) for note in notes]
    for at, note in enumerate(notes):
        before, after = (
            texts[beside] if 0 <= beside < len(notes) and notes[beside].section == note.section else ""
            for beside in (at - 1, at + 1)
        )
        heading, date = indexed(without_dates(note.heading)), in_words(note.date) if note.date else ""
        yield _Row(first_position + at, note, (texts[at], before, after, heading, date))


def _replace_from(db: sqlite3.Connection, agent_id: str, position: int, notes: list[Note]) -> None:
    """Make `notes` the agent's notes from `position` on. One that has only moved keeps its words and its vector."""
    # The note before them gains a neighbour, and its row also holds the one before itself.
    sql = f"SELECT {', '.join(Note._fields)} FROM notes WHERE agent = ? AND position BETWEEN ? AND ?"
    earlier = [Note(*row) for row in db.execute(f"{sql} ORDER BY position", [agent_id, position - 2, position - 1])]
    old = defaultdict(list)
    sql = "SELECT words_hash, id, position, line, section FROM notes WHERE agent = ? AND position >= ?"
    for words_hash, *row in db.execute(f"{sql} ORDER BY position DESC", [agent_id, position - 1]):
        old[words_hash].append(row)
    new = []
    for entry in _entries(earlier + notes, position - len(earlier)):
        if entry.position < position - 1:
            continue
        note = entry.note
        facts = note.key or "", "-" * note.is_indented, note.project or "", note.files, note.author or ""
        words_hash = _hash(note.heading, note.text, *facts, *entry.columns)
        if not old.get(words_hash):
            new.append((words_hash, entry))
            continue
        note_id, *place = old[words_hash].pop()
        if place != (now := [entry.position, note.line, note.section]):
            db.execute("UPDATE notes SET position = ?, line = ?, section = ? WHERE id = ?", [*now, note_id])
    _delete(db, sorted((row[0],) for rows in old.values() for row in rows))
    _insert(db, agent_id, new)


def _delete(db: sqlite3.Connection, ids: list[tuple[int]]) -> None:
    # Kept until the next mining: a file that is caught empty while an editor saves it must not lose all its vectors.
    vector = "SELECT meaning_hash, vector FROM notes JOIN vectors USING (id) WHERE id = ?"
    db.executemany(f"INSERT OR IGNORE INTO spare_vectors {vector}", ids)
    for table in ("notes", "words", "vectors"):
        db.executemany(f"DELETE FROM {table} WHERE rowid = ?", ids)


def _insert(db: sqlite3.Connection, agent_id: str, entries: list[tuple[int, _Row]]) -> None:
    lowest, highest = id_range(db, agent_id)
    last = db.execute("SELECT max(id) FROM notes WHERE id BETWEEN ? AND ?", [lowest, highest]).fetchone()[0]
    for note_id, (words_hash, (position, note, columns)) in enumerate(entries, (last or lowest) + 1):
        meaning_hash = _hash(meaning_text(note.heading, note.text))
        known = db.execute(
            "SELECT vector FROM spare_vectors WHERE meaning_hash = :hash UNION ALL "
            "SELECT vector FROM notes JOIN vectors USING (id) WHERE embedded = 1 AND meaning_hash = :hash LIMIT 1",
            {"hash": meaning_hash},
        ).fetchone()
        row = [note_id, agent_id, position, *note, words_hash, meaning_hash, bool(known)]
        db.execute(f"INSERT INTO notes VALUES ({', '.join('?' * len(row))})", row)
        sql = "INSERT INTO words (rowid, text, before, after, heading, date) VALUES (?, ?, ?, ?, ?, ?)"
        db.execute(sql, [note_id, *columns])
        if known:
            db.execute("INSERT INTO vectors VALUES (?, ?)", [note_id, known[0]])


SMALL_BACKLOG = 128
"""Up to this many texts are embedded one by one, so that in daily use a vector depends on its text alone."""
_BATCH = 1024


def has_vectors_of(db: sqlite3.Connection, fingerprint: str) -> bool:
    """Whether the index's vectors are this model's."""
    return db.execute("SELECT 1 FROM model WHERE fingerprint = ?", [fingerprint]).fetchone() is not None


def switch_model(db: sqlite3.Connection, fingerprint: str) -> None:
    """Forget the vectors of any other model."""
    if not has_vectors_of(db, fingerprint):
        for table in ("model", "vectors", "spare_vectors"):
            db.execute(f"DELETE FROM {table}")
        db.execute("UPDATE notes SET embedded = 0 WHERE embedded = 1")
        db.execute("INSERT INTO model VALUES (?)", [fingerprint])


def has_spare_vectors(db: sqlite3.Connection) -> bool:
    """Whether vectors of deleted notes are still kept."""
    return db.execute("SELECT 1 FROM spare_vectors").fetchone() is not None


def backlog_size(db: sqlite3.Connection) -> int:
    """How many different texts have no vector yet."""
    return int(db.execute("SELECT count(DISTINCT meaning_hash) FROM notes WHERE embedded = 0").fetchone()[0])


def embed_batch(index: Index, embedder: Embedder) -> int:
    """Embeds outside the index's lock. Gives the number of texts: 0 if none is left, or the model has changed."""
    sql = "SELECT meaning_hash, heading, text FROM notes WHERE embedded = 0 GROUP BY meaning_hash LIMIT ?"
    with index.open() as db:
        waiting = db.execute(sql, [_BATCH]).fetchall()
    if not waiting:
        return 0
    texts = [meaning_text(heading, text) for _, heading, text in waiting]
    packed = embedder.packed(texts, together=len(waiting) > SMALL_BACKLOG)
    vectors = [(vector, key) for vector, (key, _, _) in zip(packed, waiting, strict=True)]
    # By hash, not by id: the files may have changed meanwhile.
    chosen = "WHERE embedded = 0 AND meaning_hash = ?"
    with index.open() as db:
        if not has_vectors_of(db, embedder.fingerprint):
            return 0
        db.executemany(f"INSERT OR REPLACE INTO vectors SELECT id, ? FROM notes {chosen}", vectors)
        db.executemany(f"UPDATE notes SET embedded = 1 {chosen}", [(key,) for _, key in vectors])
    return len(vectors)
