"""What a benchmark reports, and how it takes a time."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Figure(NamedTuple):
    """A measurement. With a `floor` from the same run, `target` bounds their ratio; without, the value itself."""

    name: str
    value: float
    unit: str
    floor: float | None = None
    floor_name: str = ""
    target: float | None = None
    at_least: bool = False

    @property
    def score(self) -> float:
        return self.value if self.floor is None else self.value / self.floor

    @property
    def missed(self) -> bool:
        return self.target is not None and (self.score < self.target if self.at_least else self.score > self.target)

    def __str__(self) -> str:
        line = f"{self.name:<52} {self.value:>10.3f} {self.unit:<3}"
        if self.floor is not None:
            line += f" {self.score:7.2f} x {self.floor_name} ({self.floor:.3f} {self.unit})"
        if self.target is not None:
            line += f"  target {'>=' if self.at_least else '<='} {self.target:g}: {'MISSED' if self.missed else 'met'}"
        return line


def median_ms(action: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def in_turns(*measures: Callable[[], float], runs: int) -> list[float]:
    """The median of each. They take turns because a machine's speed drifts, by more than some targets allow."""
    rounds = [[measure() for measure in measures] for _ in range(runs)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]
