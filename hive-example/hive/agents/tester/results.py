"""Read what a test tool printed, whether it came to its end or was stopped."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

_OUTCOMES = {
    "passed": ("passed", "pass", "ok"),
    "failed": ("failed", "fail"),
    "in error": ("error", "errors", "cancelled"),
    "skipped": ("skipped", "skip", "ignored"),
    "failed as expected": ("xfailed", "xfail"),
    "passed unexpectedly": ("xpassed", "xpass"),
}


class Reading(NamedTuple):
    counts: dict[str, int] | None
    """By outcome; None if the output is of no known shape."""
    failures: list[str]
    total: int | None = None
    running: str | None = None
    """The test that had started last, if it has no outcome."""


def _all(pattern: str, text: str) -> list[Any]:
    return re.findall(pattern, text, re.MULTILINE)


def _tally(pairs: Iterable[tuple[str | int, str]]) -> dict[str, int]:
    words = Counter[str]()
    for count, word in pairs:
        words[word.lower()] += int(count)
    totals = {outcome: sum(words[word] for word in spellings) for outcome, spellings in _OUTCOMES.items()}
    return {outcome: count for outcome, count in totals.items() if count}


def _one_each(words: Iterable[str]) -> dict[str, int]:
    return _tally((1, word) for word in words)


def _collected(output: str) -> int | None:
    found = re.search(r"collected (\d+) items?(?:.* (\d+) selected)?|workers? \[(\d+) items?\]", output)
    return int(found[2] or found[1] or found[3]) if found else None


def read_pytest(output: str) -> Reading:
    outcome = "PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS"
    if summaries := _all(r"^=+ (.*) in [\d.]+s\b.*=$", output):
        counts = _tally(_all(r"(\d+) (\w+)", summaries[-1]))
        failures = _all(r"^(?:FAILED|ERROR) .*", output.partition("short test summary info")[2])
    else:
        finished = _all(rf"^(\S.*::.*) ({outcome})\b", output)
        counts = _one_each(word for _, word in finished)
        failures = [f"{word} {name}" for name, word in finished if word in ("FAILED", "ERROR")]
    # The summary names a file that cannot be imported, but not the cause.
    causes = dict.fromkeys(_all(r"^E +((?:ModuleNotFound|Import|Syntax)Error: .*)", output))
    failures = [cause for cause in causes if not any(cause in line for line in failures)] + failures
    started = _all(r"^[^\s:]+\.py::.*", re.split(r"^(?:=+ (?:FAILURES|ERRORS|warnings)|!!!)", output, flags=re.M)[0])
    running = started[-1].strip() if started and not re.search(outcome, started[-1]) else None
    return Reading(counts, failures, _collected(output), running)


def read_unittest(output: str) -> Reading:
    """The lines that run_unittest.py tells."""
    outcomes, failures, total, running = [], [], None, None
    for kind, *facts in map(json.loads, _all(r"^@unittest (\[.*\])$", output)):
        total = facts[0] if kind == "collected" else total
        running = facts[0] if kind == "started" else None
        if kind == "ended":
            name, outcome, cause = facts
            outcomes.append(outcome)
            if outcome in ("FAIL", "ERROR"):
                failures.append(": ".join(filter(None, [outcome, name.partition(" (")[0], cause.partition("\n")[0]])))
    return Reading(_one_each(outcomes), failures, total, running)


def read_cargo(output: str) -> Reading:
    finished = _all(r"^test (.*) \.\.\. (ok|FAILED|ignored)\b", output)
    failures = [f"FAILED {name}" for name, word in finished if word == "FAILED"]
    return Reading(_one_each(word for _, word in finished), failures or _all(r"^error\b.*", output))


def read_go(output: str) -> Reading:
    finished = _all(r"^--- (PASS|FAIL|SKIP): (\S+)", output)
    failures = [f"FAIL {name}" for word, name in finished if word == "FAIL"]
    return Reading(_one_each(word for word, _ in finished), failures + _all(r"^\S+\.go:\d+:\d+: .*", output))


def read_npm(output: str) -> Reading:
    """Node's own runner, Jest and Vitest are counted."""
    if own := _all(r"^[#ℹ] (pass|fail|cancelled|skipped) (\d+)$", output):
        failures = [f"FAILED {name}" for name in _all(r"^ *not ok \d+ - (.*)", output)]
        return Reading(_tally((count, word) for word, count in own), failures)
    summaries = _all(r"^ *Tests:? +(\d+ .*)", output)
    return Reading(_tally(_all(r"(\d+) (\w+)", " ".join(summaries))) if summaries else None, [])


def read_unknown(output: str) -> Reading:
    return Reading(None, [])
