"""Rendering is linear: ten times the text takes about ten times as long, where a quadratic scan would take 100."""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from hive_harness.templating import inject_session_state
from tests.benchmarks.figures import Figure, median_ms

_SIZE = 1_000_000
_PROSE = "Review what {agent} sends, keep ${HOME} as it is, and answer in {user:lang?} by the end of the day.\n"
_SHAPES: dict[str, Callable[[int], str]] = {
    "prose with placeholders": lambda size: _PROSE * (size // len(_PROSE)),
    "placeholders alone": lambda size: "{agent}" * (size // 7),
    "placeholders that all differ": lambda size: "".join(f"{{k{number:06}?}}" for number in range(size // 10)),
    "a run of {": lambda size: "{" * size,
    "a run of {, then text, never closed": lambda size: "{" * (size // 2) + "a" * (size // 2),
    "a run of {, a key, a run of }": lambda size: "{" * (size // 2) + "agent" + "}" * (size // 2),
    "{a repeated, never closed": lambda size: "{a" * (size // 2),
}


def run(scratch: Path, options: argparse.Namespace) -> Iterator[Figure]:
    for name, make in _SHAPES.items():
        small, large = (
            median_ms(functools.partial(inject_session_state, make(size), {"agent": "Wren"}), runs=9)
            for size in (_SIZE // 10, _SIZE)
        )
        yield Figure(f"1 MB: {name}", large, "ms", small, "100 KB", target=25)
