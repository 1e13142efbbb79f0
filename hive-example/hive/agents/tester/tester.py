"""The tester runs each suite that it finds, for a limited time, and reports only what the output shows."""

import os
import signal
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, os.path.join(os.environ["HIVE_ROOT"], "lib"))

from agent import answer, counted, first_few, read_mail, remember
from files import list_files
from results import Reading
from running import Run, is_under_test, run, time_allowed
from suites import NotRun, Suite, find_suites


def main() -> None:
    if not read_mail()["requires_reply"]:
        return
    # As an exception, so that a turn that is stopped still removes its scratch folder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="hive-tester-", ignore_cleanup_errors=True) as scratch:
        lines = examine(Path(scratch))
    remember(f"Tests: {lines[0]}")
    answer(lines)


def examine(scratch: Path) -> list[str]:
    if is_under_test():
        return ["not run: this folder's tests started this demo, and would start it again without end"]
    paths = list_files().paths
    before = stamps(paths)
    suites = find_suites(paths, scratch)
    if not suites:
        looked_for = "Looked for pytest and unittest files, and at the top level for npm, cargo, go and make tests."
        return ["none found, so none were run", looked_for]
    seconds = time_allowed() / max(sum(isinstance(suite, Suite) for suite in suites), 1)
    reports = [report(suite, paths, scratch, seconds) for suite in suites]
    verdicts = [f"{lines[0]} ({suite.tool})" for suite, lines in zip(suites, reports, strict=True)]
    details = [line for lines in reports for line in lines[1:]]
    after = stamps(list_files().paths)
    if changed := sorted({str(path) for path, _ in before ^ after}):
        details.append(f"{counted(len(changed), 'file')} changed while the tests ran: {', '.join(first_few(changed))}")
    return ["; ".join(verdicts), *details]


def stamps(paths: list[Path]) -> set[tuple[Path, float]]:
    return {(path, os.path.getmtime(path)) for path in paths if os.path.exists(path)}


def report(suite: Suite | NotRun, paths: list[Path], scratch: Path, seconds: float) -> list[str]:
    """The verdict, then the details."""
    if isinstance(suite, NotRun):
        return [f"not run: {suite.reason}"]
    try:
        result = run(suite, paths, scratch, seconds)
    except OSError as error:
        return [f"no result: {error}"]
    reading = suite.read(result.output)
    details = first_few(reading.failures)
    if result.status is None:
        details += [f"It was stopped in {reading.running}."] if reading.running else []
        details.append(f"The tests hang, or need longer: set DEMO_TEST_SECONDS (now {time_allowed():g}).")
    elif reading.running:
        details.append(f"It ended in the middle of {reading.running}.")
    if not reading.failures and not reading.running and (result.status != 0 or not reading.counts):
        details += last_words(result.output)
    place = ", in a copy of the project" if suite.in_copy else ""
    details.append(f"Ran `{suite.shown}` for {result.seconds:.1f} s{place}.")
    return [verdict(result, reading, seconds), *details]


def verdict(result: Run, reading: Reading, seconds: float) -> str:
    counts, total = reading.counts, reading.total
    tally = ", ".join(f"{count:,} {outcome}" for outcome, count in (counts or {}).items())
    if result.status is None:
        progress = f", with {tally or 'none finished'}" if tally or total else ""
        return f"unfinished: stopped after {seconds:g} s{progress}" + (f" of {total:,}" if total else "")
    ending = f"exited with status {result.status}" if result.status >= 0 else f"died of signal {-result.status}"
    if counts is None:
        return f"the command {ending}"
    if not counts:
        return f"no result: the command {ending} before any test finished" if result.status or total else "no test ran"
    if reading.running:
        return f"unfinished: the command {ending} during a test, with {tally}" + (f" of {total:,}" if total else "")
    is_explained = result.status == 0 or (result.status > 0 and counts.keys() & {"failed", "in error"})
    return tally if is_explained else f"{tally}, but the command {ending}"


def last_words(output: str) -> list[str]:
    return [f"| {line[:160]}" for line in output.splitlines() if line.strip()][-6:]


if __name__ == "__main__":
    main()
