"""What memory gives its callers."""

from collections.abc import Callable
from typing import NamedTuple, TypedDict, cast

from hive_harness.base.errors import HiveError
from hive_harness.store.alerts import Alert, AlertJson


class HitJson(TypedDict):
    agent: str
    line: int
    text: str
    score: float
    path: str
    date: str | None
    heading: str


class MemoryHit(NamedTuple):
    agent: str
    line: int  # The note's first line, counted from 1.
    text: str
    score: float  # Higher is better. Scores compare within one search only.
    path: str
    date: str | None = None  # `YYYY-MM-DD`, from the start of the note or from a heading above it.
    heading: str = ""

    def to_dict(self) -> HitJson:
        return cast(HitJson, self._asdict())


class Progress(NamedTuple):
    step: str
    done: int
    total: int


class MinedJson(TypedDict):
    files: int
    notes: int | None
    embedded: int
    skipped: list[AlertJson]


class Mined(NamedTuple):
    """What one pass did."""

    files: int  # How many had changed.
    notes: int | None  # How many the index holds now; None if the back end does not say.
    embedded: int
    skipped: list[Alert]  # The files that could not be read.

    def to_dict(self) -> MinedJson:
        return cast(MinedJson, self._asdict() | {"skipped": [alert.to_dict() for alert in self.skipped]})


OnProgress = Callable[[Progress], None]
Tell = Callable[[str], None]
"""Takes one line for the user."""


def ignore(_: object) -> None:
    """For a caller that wants no progress or warnings."""


class NotInstalledError(HiveError):
    """The back end's program is missing, which `alerts` reports already."""
