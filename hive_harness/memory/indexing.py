"""Bring the index's notes and words in line with the files, touching only what changed."""

import hashlib
import json
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hive_harness.memory import dates
from hive_harness.memory.index import id_range
from hive_harness.memory.notes import Note, Parser, Place
from hive_harness.memory.sources import Sources
from hive_harness.memory.words import indexed


class _Entry(NamedTuple):
    position: int
    note: Note
    columns: tuple[str, ...]
    """Its row of the table `words`."""


def _hash(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest(), signed=True)


def meaning_text(heading: str, text: str) -> str:
    """What the model reads of a note. Dates are left to the keywords: to a model they are noise."""
    topic, text = dates.without_dates(heading), dates.without_leading_date(text)
    return f"{topic}: {text}" if topic else text


def doubtful_files(db: sqlite3.Connection, stamps: dict[str, str | None]) -> list[str]:
    """The agents whose file is new, is gone or may have changed."""
    known = dict(db.execute("SELECT agent, stamp FROM files"))
    return sorted(agent for agent in {*known, *stamps} if not stamps.get(agent) or stamps[agent] != known.get(agent))


def update(db: sqlite3.Connection, sources: Sources) -> int:
    """Gives the number of files whose text had changed."""
    # Stamps first: a file that changes between the two steps is then read again, not missed.
    stamps, changed = sources.stamps(), 0
    for agent_id in doubtful_files(db, stamps):
        db.execute("INSERT OR IGNORE INTO files VALUES (NULL, ?, NULL, 0, 0, '[]', 0)", [agent_id])
        changed += _update_file(db, agent_id, sources.read(agent_id))
        if agent_id in stamps:
            db.execute("UPDATE files SET stamp = ? WHERE agent = ?", [stamps[agent_id], agent_id])
        else:
            db.execute("DELETE FROM files WHERE agent = ?", [agent_id])
    return changed


def _update_file(db: sqlite3.Connection, agent_id: str, data: bytes) -> bool:
    size, known, resume = db.execute("SELECT size, checksum, resume FROM files WHERE agent = ?", [agent_id]).fetchone()
    checksum = zlib.crc32(memoryview(data)[:size])
    has_only_grown = len(data) >= size and checksum == known
    if has_only_grown and len(data) == size:
        return False
    start = Place(*json.loads(resume)) if has_only_grown else Place()
    parser = Parser(data, start)
    _replace_from(db, agent_id, start.position, parser.notes)
    checksum = zlib.crc32(memoryview(data)[size:], checksum)
    db.execute(
        "UPDATE files SET size = ?, checksum = ?, resume = ?, notes = ? WHERE agent = ?",
        [len(data), checksum, json.dumps(parser.resume), start.position + len(parser.notes), agent_id],
    )
    return True


def _entries(notes: list[Note], first_position: int) -> Iterator[_Entry]:
    """Each note with the words of its neighbours under the same heading, as one often explains the next."""
    texts = [indexed(dates.without_leading_date(note.text)) for note in notes]
    for at, note in enumerate(notes):
        before, after = (
            texts[beside] if 0 <= beside < len(notes) and notes[beside].section == note.section else ""
            for beside in (at - 1, at + 1)
        )
        heading, date = indexed(dates.without_dates(note.heading)), dates.in_words(note.date) if note.date else ""
        yield _Entry(first_position + at, note, (texts[at], before, after, heading, date))


def _replace_from(db: sqlite3.Connection, agent_id: str, position: int, notes: list[Note]) -> None:
    """Make `notes` the agent's notes from `position` on. One that has only moved keeps its words and its vector."""
    # The note before them gains a neighbour, and its row also holds the one before itself.
    sql = "SELECT line, section, heading, date, text FROM notes WHERE agent = ? AND position BETWEEN ? AND ?"
    earlier = [Note(*row) for row in db.execute(f"{sql} ORDER BY position", [agent_id, position - 2, position - 1])]
    old = defaultdict(list)
    sql = "SELECT words_hash, id, position, line, section FROM notes WHERE agent = ? AND position >= ?"
    for words_hash, *row in db.execute(f"{sql} ORDER BY position DESC", [agent_id, position - 1]):
        old[words_hash].append(row)
    new = []
    for entry in _entries(earlier + notes, position - len(earlier)):
        if entry.position < position - 1:
            continue
        words_hash = _hash(entry.note.heading, entry.note.text, *entry.columns)
        if not old.get(words_hash):
            new.append((words_hash, entry))
            continue
        note_id, *place = old[words_hash].pop()
        if place != (now := [entry.position, entry.note.line, entry.note.section]):
            db.execute("UPDATE notes SET position = ?, line = ?, section = ? WHERE id = ?", [*now, note_id])
    _delete(db, sorted((row[0],) for rows in old.values() for row in rows))
    _insert(db, agent_id, new)


def _delete(db: sqlite3.Connection, ids: list[tuple[int]]) -> None:
    # Kept until the next mining: a file that is caught empty while an editor saves it must not lose all its vectors.
    db.executemany(
        "INSERT OR IGNORE INTO spare_vectors SELECT meaning_hash, vector FROM notes JOIN vectors USING (id) "
        "WHERE id = ?",
        ids,
    )
    for table in ("notes", "words", "vectors"):
        db.executemany(f"DELETE FROM {table} WHERE rowid = ?", ids)


def _insert(db: sqlite3.Connection, agent_id: str, entries: list[tuple[int, _Entry]]) -> None:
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
        db.execute("INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        db.execute(
            "INSERT INTO words (rowid, text, before, after, heading, date) VALUES (?, ?, ?, ?, ?, ?)",
            [note_id, *columns],
        )
        if known:
            db.execute("INSERT INTO vectors VALUES (?, ?)", [note_id, known[0]])
