"""What a check of the hive has found."""

from collections.abc import Callable
from typing import NamedTuple

OK, NOTE, PROBLEM, FIXED = "ok", "note", "problem", "fixed"


class Finding(NamedTuple):
    check: str
    level: str
    text: str
    fix: str = ""
    repair: Callable[[], object] | None = None
    """Does `fix`. Only a fix that loses nothing, and needs no choice, has one."""
