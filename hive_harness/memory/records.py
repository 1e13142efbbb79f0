"""What memory gives its callers, and what it asks of a back end."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypedDict, cast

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
    line: int
    """The note's first line, counted from 1."""
    text: str
    score: float
    """Higher is better. Scores compare within one search only."""
    path: str
    date: str | None = None
    """`YYYY-MM-DD`, from the start of the note or from a heading above it."""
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

    files: int
    """How many had changed."""
    notes: int | None
    """How many the index holds now; None if the back end does not say."""
    embedded: int
    skipped: list[Alert]
    """The files that could not be read."""

    def to_dict(self) -> MinedJson:
        skipped = [alert.to_dict() for alert in self.skipped]
        return MinedJson(files=self.files, notes=self.notes, embedded=self.embedded, skipped=skipped)


OnProgress = Callable[[Progress], None]
Tell = Callable[[str], None]
"""Takes one line for the user."""


def ignore(_: object) -> None:
    """For a caller that wants no progress or warnings."""


class NotInstalledError(HiveError):
    """The back end's program is missing, which `alerts` reports already."""


class Backend(Protocol):
    def mine(self, progress: OnProgress, tell: Tell, *, unattended: bool) -> Mined:
        """Bring the index up to date. `unattended` is the miner, which does not repeat a download that just failed."""

    def is_behind(self) -> bool:
        """Whether the miner has work. Cheap, and loads no model."""

    def search(self, query: str, agent_id: str | None, limit: int, tell: Tell) -> list[MemoryHit]: ...

    def wake_up(self, agent_id: str, mail_text: str, size: int) -> str: ...

    def alerts(self) -> list[Alert]: ...

    def findings(self) -> list[Alert]: ...

    def environment(self) -> dict[str, str]: ...

    def release(self) -> None:
        """Unload the model."""
