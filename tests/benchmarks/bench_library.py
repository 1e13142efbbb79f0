"""A warm search costs little more than any command, and grows no faster than the library."""

import argparse
import functools
import subprocess
from collections.abc import Iterator
from pathlib import Path

from hive_harness import Hive
from hive_harness.library import UnifiedIndex
from tests.benchmarks.figures import Figure, median_ms
from tests.library.shelf import UNTIDY, Shelf, agent
from tests.team import HIVE

_BODY = "Work with care, and say what you did.\n" * 100


def _hive(home: Path, *arguments: str) -> None:
    subprocess.run([*HIVE, "--home", home, *arguments], cwd=home, check=True, capture_output=True)


def _home_with(scratch: Path, count: int) -> Path:
    """A git source in which one file in ten is untidy."""
    shelf, home = Shelf(scratch / f"shelf-{count}"), scratch / f"home-{count}"
    tidy = "tools: Read, Grep\nmodel: sonnet"
    texts = [agent(f"a{n}", tidy, _BODY) if n % 10 else UNTIDY.replace("API-Critic", f"a{n}") for n in range(count)]
    shelf.commit({f"plugins/p{n // 20}/agents/a{n}.md": text for n, text in enumerate(texts)})
    Hive.init(home).ensure_agent("ada", provider="external")
    _hive(home, "library", "sources", "add", shelf.url)
    _hive(home, "library", "search")
    return home


def run(scratch: Path, options: argparse.Namespace) -> Iterator[Figure]:
    def command(home: Path, *arguments: str) -> float:
        return median_ms(functools.partial(_hive, home, *arguments), runs=9)

    def call(home: Path) -> float:
        return median_ms(lambda: UnifiedIndex(home, home / "hive").search("a77"), runs=9)

    small, large = _home_with(scratch, 1000), _home_with(scratch, 10_000)
    floor, search = command(small, "agent", "list"), command(small, "library", "search", "a77")
    yield Figure("warm search, 1,000 elements", search, "ms", floor, "hive agent list", target=2)
    everything = command(small, "library", "search", "--all")
    yield Figure("warm search that prints all 1,000", everything, "ms", floor, "hive agent list", target=2)
    yield Figure("warm search, 10,000 elements", command(large, "library", "search", "a77"), "ms", search, "1,000", 10)
    yield Figure("the same from Python, 10,000 elements", call(large), "ms", call(small), "1,000")
