"""What the hive needs of the SQLite that Python was built with, which is usually the system's own."""

import contextlib
import sqlite3

from hive_harness.base.errors import HiveError

OLDEST = (3, 26)
"""That of Red Hat Enterprise Linux 8. No statement may need a newer one."""
_EXTENSIONS = {"JSON1": "SELECT json('1')", "FTS5": "CREATE VIRTUAL TABLE words USING fts5 (text)"}
_FIX = "install hive-harness with a Python that brings its own SQLite, such as uv's or conda-forge's"


def require_sqlite() -> None:
    """Raise HiveError if it is too old, or lacks an extension."""
    name = f"Python's SQLite {sqlite3.sqlite_version}"
    if sqlite3.sqlite_version_info < OLDEST:
        raise HiveError(f"{name} is too old: version {OLDEST[0]}.{OLDEST[1]} or newer is needed", fix=_FIX)
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        for extension, statement in _EXTENSIONS.items():
            try:
                db.execute(statement)
            except sqlite3.OperationalError:
                raise HiveError(f"{name} was built without {extension}", fix=_FIX) from None
