"""Where things stand on the timeline, in percent of its width and height."""

import math
import time
from typing import NamedTuple

from hive_harness import operations as ops

_STEPS = [1000 * seconds for seconds in (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 14400, 43200, 86400)]
_MOST_TICKS = 6
_THINNEST = 0.35


class Axis(NamedTuple):
    start: int
    end: int

    @classmethod
    def of(cls, timeline: "ops.web.Timeline") -> "Axis":
        """From the first activity to the last, so that a short run is no sliver at the edge."""
        spans = [span for lane in timeline["lanes"] for span in lane["spans"]]
        start = min((span["start"] for span in spans), default=timeline["since"])
        end = max((span["end"] for span in spans), default=timeline["until"])
        margin = max((end - start) // 40, 200)
        return cls(start - margin, end + margin)

    def at(self, ts: int) -> float:
        return round(min(max((ts - self.start) / (self.end - self.start), 0), 1) * 100, 2)

    def width(self, start: int, end: int) -> float:
        return round(max(self.at(end) - self.at(start), _THINNEST), 2)

    def ticks(self) -> list[int]:
        """At round times of this machine's clock."""
        least = (self.end - self.start) / _MOST_TICKS
        step = next((step for step in _STEPS if step >= least), math.ceil(least / _STEPS[-1]) * _STEPS[-1])
        first = self.start + step - (self.start + time.localtime(self.start // 1000).tm_gmtoff * 1000) % step
        return [ts for ts in range(first, self.end, step) if 4 < self.at(ts) < 96]


class Curve(NamedTuple):
    path: str  # For SVG, in a box of 100 by 100.
    budget: float | None  # Its distance from the top.
    last: float

    @classmethod
    def of(cls, timeline: "ops.web.Timeline", axis: Axis) -> "Curve":
        points, budget = timeline["spending"]["points"], timeline["spending"]["budget"]
        points = [point for point in points if point[0] <= axis.end]
        top = max(budget or 0, *(amount for _, amount in points)) * 1.15 or 1
        steps = {axis.at(ts): round(100 - amount / top * 100, 2) for ts, amount in points}
        path = "M0 100" + "".join(f"H{x}V{y}" for x, y in steps.items()) + "H100"
        return cls(path, None if budget is None else round(100 - budget / top * 100, 2), points[-1][1])
