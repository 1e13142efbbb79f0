"""Which notes in the index have been replaced or forgotten, and how to name one so that it can be."""

import itertools
import sqlite3

from hive_harness.base.errors import HiveError
from hive_harness.memory.marks import Target


def _starting_at(db: sqlite3.Connection, agent_id: str, position: int) -> list[int]:
    """The ids of a note's pieces, and of what is indented below it."""
    sql = "SELECT id, key, is_indented, section FROM notes WHERE agent = ? AND position >= ? ORDER BY position"
    rows = db.execute(sql, [agent_id, position])
    first, _, is_indented, section = next(rows)
    rest = itertools.takewhile(lambda row: not row[1] or (row[2] and not is_indented and row[3] == section), rows)
    return [first, *(row[0] for row in rest)]


def retired_ids(db: sqlite3.Connection) -> set[int]:
    sql = "SELECT position FROM notes INDEXED BY notes_by_key WHERE agent = ? AND key = ?"
    ids = set()
    for agent_id, key, copy in db.execute("SELECT DISTINCT agent, key, copy FROM retirements").fetchall():
        for (position,) in sorted(db.execute(sql, [agent_id, key]))[copy - 1 : copy]:
            ids.update(_starting_at(db, agent_id, position))
    return ids


def target_at(db: sqlite3.Connection, agent_id: str, line: int) -> tuple[Target, int]:
    """The note that has this line, and its id. Raises HiveError if there is none, or if it is retired."""
    above = "FROM notes WHERE agent = ? AND line <= ? {} ORDER BY position DESC LIMIT 1"
    piece = db.execute(f"SELECT line, text {above.format('')}", [agent_id, line]).fetchone()
    if not piece or line > piece[0] + piece[1].count("\n"):
        raise HiveError(f"there is no note at {agent_id}:{line}", fix="`hive memory search` shows each note's line")
    sql = f"SELECT id, position, line, key {above.format('AND key IS NOT NULL')}"
    note_id, position, first_line, key = db.execute(sql, [agent_id, line]).fetchone()
    if note_id in retired_ids(db):
        raise HiveError(f"the note at {agent_id}:{line} is retired already", fix="search for the one that replaced it")
    sql = "SELECT count(*) FROM notes WHERE agent = ? AND key = ? AND position <= ?"
    return Target(agent_id, first_line, key, db.execute(sql, [agent_id, key, position]).fetchone()[0]), note_id
