"""Recall: the share of a question's evidence lines among the hits that fit in a budget, averaged over questions."""

import json
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

ENGINEERING = Path(__file__).parent / "engineering"
ENGINEERING_BUDGET = 400
"""About three notes: the whole file is little more than twice the usual budget."""

_OVERHEAD = 14

Search = Callable[[str, str], Iterable[tuple[int, str]]]
"""From a query and an agent to (line, text) pairs, best first."""


def _share(hits: Iterable[tuple[int, str]], evidence: set[int], budget: int) -> float:
    found = set()
    for line, text in hits:
        budget -= len(text) + _OVERHEAD
        if budget < 0:
            break
        found.add(line)
    return len(found & evidence) / len(evidence)


def recall(folders: Iterable[Path], search: Search, budget: int = 2000) -> float:
    """In percent. Each folder is named as its agent, and has a `memory.md` and a `questions.jsonl`."""
    return 100 * statistics.mean(
        _share(search(question["q"], folder.name), set(question["lines"]), budget)
        for folder in folders
        for question in map(json.loads, (folder / "questions.jsonl").read_text("utf-8").splitlines())
    )
