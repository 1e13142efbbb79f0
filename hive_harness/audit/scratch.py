"""Tables for what a check must remember of every message and commit, so that its memory does not grow with them."""

import marshal
import sqlite3
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from hive_harness.base.errors import HiveError

Row = TypeVar("Row", bound=tuple[Any, ...])

_MOST_IN_MEMORY, _CACHE_KB = 5000, 8000


class ScratchTable(Generic[Row]):
    """Named tuples of plain values, by a key. The newest are in memory, and the rest in a file that has no name."""

    def __init__(self, row: type[Row], most_in_memory: int = _MOST_IN_MEMORY) -> None:
        self._row, self._most = row, most_in_memory
        self._newest: dict[str, Row] = {}
        self._has_spilled = False
        self._database = sqlite3.connect("")
        self._database.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KB}; CREATE TABLE rows (key BLOB UNIQUE, row)"
        )

    def get(self, key: str) -> Row | None:
        if (row := self._newest.get(key)) is not None or not self._has_spilled:
            return row
        found = self._database.execute("SELECT row FROM rows WHERE key = ?", (_encoded(key),)).fetchone()
        return self._decoded(found[0]) if found else None

    def put(self, key: str, row: Row) -> None:
        self._newest[key] = row
        if len(self._newest) >= self._most:
            self._spill()

    def items(self) -> Iterator[tuple[str, Row]]:
        """In the order in which the keys were first put. Put nothing meanwhile."""
        self._spill()
        for key, data in self._database.execute("SELECT key, row FROM rows ORDER BY rowid"):
            yield key.decode(errors="surrogatepass"), self._decoded(data)

    def close(self) -> None:
        self._database.close()

    def _decoded(self, data: bytes) -> Row:
        return tuple.__new__(self._row, marshal.loads(data))

    def _spill(self) -> None:
        rows = ((_encoded(key), marshal.dumps(tuple(row))) for key, row in self._newest.items())
        try:
            self._database.executemany("INSERT INTO rows VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET row = ?2", rows)
            self._database.commit()
        except sqlite3.OperationalError as error:
            fix = "free some space there, or name another folder in $TMPDIR"
            raise HiveError(f"a temporary file cannot be written: {error}", fix=fix) from None
        self._newest, self._has_spilled = {}, True


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # A file's name need not be UTF-8.
