"""What every part of the desk knows: the hive, and who is asking."""

from collections.abc import Callable
from typing import NamedTuple

from hive_harness.hive import Hive


class Caller(NamedTuple):
    id: str
    note: Callable[[str], None]
    """Tells the caller something while a call lasts."""
    is_gone: Callable[[], bool] = lambda: False


class Counter:
    def __init__(self, hive: Hive, caller: Caller) -> None:
        self._hive, self._caller, self._me = hive, caller, caller.id
