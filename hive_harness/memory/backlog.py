"""The notes that have no vector yet. They are embedded outside the index's lock, a batch at a time."""

import sqlite3
from typing import TYPE_CHECKING

from hive_harness.memory.index import Index
from hive_harness.memory.indexing import meaning_text

if TYPE_CHECKING:
    from hive_harness.memory.embedder import Embedder

FEW = 128
"""Up to this many texts are embedded one by one, so that in daily use a vector depends on its text alone."""
_BATCH = 1024


def is_for(db: sqlite3.Connection, fingerprint: str) -> bool:
    """Whether the index's vectors are this model's."""
    return db.execute("SELECT 1 FROM model WHERE fingerprint = ?", [fingerprint]).fetchone() is not None


def switch_to(db: sqlite3.Connection, fingerprint: str) -> None:
    """Forget the vectors of any other model."""
    if not is_for(db, fingerprint):
        for table in ("model", "vectors", "spare_vectors"):
            db.execute(f"DELETE FROM {table}")
        db.execute("UPDATE notes SET embedded = 0 WHERE embedded = 1")
        db.execute("INSERT INTO model VALUES (?)", [fingerprint])


def has_spares(db: sqlite3.Connection) -> bool:
    """Whether vectors of deleted notes are still kept."""
    return db.execute("SELECT 1 FROM spare_vectors").fetchone() is not None


def size(db: sqlite3.Connection) -> int:
    """How many different texts wait."""
    return int(db.execute("SELECT count(DISTINCT meaning_hash) FROM notes WHERE embedded = 0").fetchone()[0])


def embed_batch(index: Index, embedder: "Embedder") -> int:
    """Gives the number of texts that it embedded: 0 when none is left, or the index has gone to another model."""
    sql = "SELECT meaning_hash, heading, text FROM notes WHERE embedded = 0 GROUP BY meaning_hash LIMIT ?"
    with index.open() as db:
        waiting = db.execute(sql, [_BATCH]).fetchall()
    if not waiting:
        return 0
    packed = embedder.packed([meaning_text(heading, text) for _, heading, text in waiting], together=len(waiting) > FEW)
    vectors = [(vector, key) for vector, (key, _, _) in zip(packed, waiting, strict=True)]
    # By hash, not by id: the files may have changed meanwhile.
    chosen = "WHERE embedded = 0 AND meaning_hash = ?"
    with index.open() as db:
        if not is_for(db, embedder.fingerprint):
            return 0
        db.executemany(f"INSERT OR REPLACE INTO vectors SELECT id, ? FROM notes {chosen}", vectors)
        db.executemany(f"UPDATE notes SET embedded = 1 {chosen}", [(key,) for _, key in vectors])
    return len(vectors)
