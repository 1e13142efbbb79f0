"""What a commit says beyond its subject: the text of its mail, and a turn's calls, cost and project commit.

All of it comes from the files as they are committed and from the log, so a body holds nothing that they do not.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import orjson

from hive_harness.base.files import read_own
from hive_harness.base.text import counted, dollars, one_line, printable
from hive_harness.store.events import AnyEvent
from hive_harness.store.journal import Journal
from hive_harness.store.layout import LOG
from hive_harness.store.log import parse_event

MOST_CHARACTERS, MOST_LINES, MOST_CALLS = 2000, 40, 20
MALFORMED = (KeyError, TypeError, AttributeError, ValueError)
"""What a file or a line of the log that was edited by hand can raise. It must not stop all commits."""


class Bodies:
    def __init__(self, journal: Journal, content: Callable[[str], bytes]) -> None:
        """`content` gives what the batch has at a path; nothing if it has no such file."""
        self._journal, self._content = journal, content
        self._log: dict[str, bytes | None] = {}

    def mail_text(self, event: AnyEvent) -> list[str]:
        """The first lines of a message."""
        try:
            text = printable(orjson.loads(self._content(event["file"]))["body"].strip())
        except MALFORMED:
            return []
        shown = "\n".join(text[:MOST_CHARACTERS].split("\n")[:MOST_LINES])
        rest = [f"[… {counted(len(text) - len(shown), 'more character')} in {event['file']}]"] * (shown != text)
        return [*shown.split("\n"), *rest] if text else []

    def turn_facts(self, ended: AnyEvent) -> list[str]:
        lines = []
        for facts in (self._cost, _project_commit, self._calls):
            with contextlib.suppress(*MALFORMED):
                lines += list(facts(ended))
        return lines

    def _calls(self, ended: AnyEvent) -> Iterator[str]:
        calls = []
        for path in (path for path in ended["files"] if path.endswith(".jsonl")):
            for line in self._content(path).splitlines():
                with contextlib.suppress(*MALFORMED):
                    call = orjson.loads(line)
                    calls.append(f"{'allowed' if call['allowed'] else 'denied'} {one_line(call['description'], 120)}")
        yield from (f"call {number}: {call}" for number, call in enumerate(calls[:MOST_CALLS], 1))
        if len(calls) > MOST_CALLS:
            yield f"and {counted(len(calls) - MOST_CALLS, 'more call')}"

    def _cost(self, ended: AnyEvent) -> Iterator[str]:
        if used := [event for event in self._events_of(ended["turn"]) if event["kind"] == "usage"]:
            usd = _total(used, "usd") if any("usd" in event for event in used) else None
            price = dollars(usd, int(_total(used, "unpriced")))
            yield f"cost: {price}, {_total(used, 'input_tokens'):,} tokens in, {_total(used, 'output_tokens'):,} out"

    def _events_of(self, turn: str) -> Iterator[AnyEvent]:
        """Newest first. Those of a long turn are in earlier batches, so the log is searched back to its start."""
        if not self._log:
            with self._journal.locked():  # Only the newest file ever changes.
                self._log = dict.fromkeys(self._journal.log.files()) | {LOG: read_own(self._journal.layout.path(LOG))}
        wanted = b'"turn":' + orjson.dumps(turn)
        for name, kept in reversed(self._log.items()):
            data = read_own(self._journal.layout.path(name)) if kept is None else kept
            end = len(data)
            while (found := data.rfind(wanted, 0, end)) >= 0:
                end = data.rfind(b"\n", 0, found) + 1
                if event := parse_event(data[end : data.find(b"\n", found)]):
                    if event["kind"] == "turn_started":
                        return
                    yield event


def _total(events: Sequence[AnyEvent], key: str) -> float:
    return sum(event.get(key, 0) for event in events)


def _project_commit(ended: AnyEvent) -> Iterator[str]:
    if after := ended.get("commit_after"):
        before = ended.get("commit_before")
        yield f"project commit: {after}" + (f", after {before:.8}" if before else "")
