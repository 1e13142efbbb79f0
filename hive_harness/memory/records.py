"""What memory gives its callers."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypedDict, cast

from hive_harness.base.errors import HiveError
from hive_harness.store.alerts import Alert, AlertJson

Kind = Literal["note", "task", "goal", "board"]


class HitJson(TypedDict):
    agent: str
    line: int
    text: str
    score: float
    path: str
    date: str | None
    heading: str
    project: str | None
    kind: Kind
    retired: bool
    missing_files: list[str]


class MemoryHit(NamedTuple):
    agent: str
    line: int  # The note's first line, counted from 1.
    text: str
    score: float  # Higher is better. Scores compare within one search only.
    path: str
    date: str | None = None  # `YYYY-MM-DD`, from the start of the note or from a heading above it.
    heading: str = ""
    project: str | None = None  # The path of the repository that it belongs to. None if it is general.
    kind: Kind = "note"
    retired: bool = False  # It was replaced or forgotten.
    missing_files: tuple[str, ...] = ()  # Those that it names, and that are gone.

    def to_dict(self) -> HitJson:
        return cast(HitJson, self._asdict() | {"missing_files": list(self.missing_files)})


class Query(NamedTuple):
    text: str
    limit: int
    agent: str | None = None
    kinds: tuple[Kind, ...] = ("note",)
    with_retired: bool = False


class AddedJson(TypedDict):
    path: str
    project: str | None
    replaced: HitJson | None
    similar: list[HitJson]


class Added(NamedTuple):
    path: str
    project: str | None
    replaced: MemoryHit | None


class Progress(NamedTuple):
    step: str
    done: int
    total: int


class MinedJson(TypedDict):
    files: int
    notes: int | None
    embedded: int
    skipped: list[AlertJson]
    results: int


class Mined(NamedTuple):
    """What one pass did."""

    files: int  # How many had changed.
    notes: int | None  # How many the index holds now; None if the back end does not say.
    embedded: int
    skipped: list[Alert]  # The files that could not be read.
    results: int = 0  # How many passages of tasks, goals and the board it holds. The other counts are of notes.

    def to_dict(self) -> MinedJson:
        return cast(MinedJson, self._asdict() | {"skipped": [alert.to_dict() for alert in self.skipped]})


OnProgress = Callable[[Progress], None]
Tell = Callable[[str], None]
"""Takes one line for the user."""


def ignore(_: object) -> None:
    """For a caller that wants no progress or warnings."""


class NotInstalledError(HiveError):
    """The back end's program is missing, which `alerts` reports already."""
