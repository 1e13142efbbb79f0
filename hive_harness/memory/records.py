"""What memory gives its callers, and what it asks of a back end."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from hive_harness.store.alerts import Alert


class Hit(NamedTuple):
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

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


class Progress(NamedTuple):
    step: str
    done: int
    total: int


class Mined(NamedTuple):
    """What one pass did."""

    files: int
    """How many had changed."""
    notes: int | None
    """How many the index holds now; None if the back end does not say."""
    embedded: int
    skipped: list[Alert]
    """The files that could not be read."""

    def to_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "skipped": [alert.to_dict() for alert in self.skipped]}


OnProgress = Callable[[Progress], None]
Tell = Callable[[str], None]
"""Takes one line for the user."""


def ignore(_: object) -> None:
    """For a caller that wants no progress, or no word."""


class Backend(Protocol):
    def mine(self, progress: OnProgress, tell: Tell, *, unattended: bool) -> Mined:
        """Bring the index up to date. `unattended` is the miner, which does not repeat a download that just failed."""

    def is_behind(self) -> bool:
        """Whether the miner has work. Cheap, and loads no model."""

    def search(self, query: str, agent_id: str | None, limit: int, tell: Tell) -> list[Hit]: ...

    def wake_up(self, agent_id: str, mail_text: str, size: int) -> str: ...

    def alerts(self) -> list[Alert]: ...

    def findings(self) -> list[Alert]: ...

    def environment(self) -> dict[str, str]: ...

    def release(self) -> None:
        """Let go of the model."""
