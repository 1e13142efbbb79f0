"""Follow the log through history. It may only grow, one event after the other."""

import itertools
from collections.abc import Mapping

from hive_harness.audit.events import sound_event
from hive_harness.audit.findings import Findings, Step
from hive_harness.base.jsonc import Json as Event
from hive_harness.store.layout import LOG

Contents = Mapping[str, bytes]
"""Files of the log, by name. One that was removed is empty."""


def _order(name: str) -> tuple[bool, int, str]:
    return name == LOG, len(name), name


def _span(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"event {numbers[0]}"
    return f"{len(numbers):,} events, from {min(numbers)} to {max(numbers)},"


class LogCheck:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.files: dict[str, bytes] = {}
        self._first_seen: dict[int, int] = {}
        """The hash of each event's line."""
        self._present: set[int] = set()
        self._half_rolled: tuple[Step, Contents] | None = None
        self.highest = 0

    def step(self, step: Step, changes: Contents) -> list[Event]:
        """Take the log's files that changed. Gives the events that are seen for the first time."""
        if self._half_rolled:
            (step, earlier), self._half_rolled = self._half_rolled, None
            changes = {**earlier, **changes}
        elif self._lacks_its_segment(step, changes):
            self._half_rolled = step, changes
            return []
        if not changes:
            return []
        start = min(map(_order, changes))
        before = self._from(start)
        self.files.update(changes)
        after = self._from(start)
        if after.startswith(before):
            return self._add(step, after[len(before) :].splitlines())
        return self._rewrite(step, before.splitlines(), after.splitlines())

    def _lacks_its_segment(self, step: Step, changes: Contents) -> bool:
        """The user's `git commit -a`, just after the log has rolled over, takes the new file and not the full one."""
        if not step.commit or step.commit.is_ours or list(changes) != [LOG] or not self.files.get(LOG):
            return False
        first = sound_event(changes[LOG].partition(b"\n")[0])
        return bool(first and first["seq"] > self.highest)

    def _from(self, start: tuple[bool, int, str]) -> bytes:
        names = [LOG] if start[0] else sorted((name for name in self.files if _order(name) >= start), key=_order)
        data = b"".join(self.files.get(name, b"") for name in names)
        # What follows the last newline was torn by a crash, and is cut off by the next writer.
        return data[: data.rfind(b"\n") + 1]

    def _rewrite(self, step: Step, before: list[bytes], after: list[bytes]) -> list[Event]:
        old, new = set(before), set(after)
        gone = {event["seq"] for line in before if line not in new and (event := sound_event(line))}
        self._present -= gone
        added = self._add(step, [line for line in after if line not in old])
        if removed := sorted(gone - self._present):
            self._fault(step, f"{_span(removed)} {'was' if len(removed) == 1 else 'were'} removed from the log")
        if _is_in_order(before) and not _is_in_order(after):
            self._fault(step, "the log's events were repeated, or put out of order")
        return added

    def _add(self, step: Step, lines: list[bytes]) -> list[Event]:
        added = []
        for line in lines:
            if not (event := sound_event(line)):
                self._fault(step, f"the log was given a line that is no event: {line[:60].decode(errors='replace')!r}")
                continue
            seq = event["seq"]
            if seq not in self._first_seen:
                if seq != self.highest + 1:
                    self._fault(step, f"event {seq} follows event {self.highest} in the log")
                self._first_seen[seq], self.highest = hash(line), max(seq, self.highest)
                added.append(event)
            elif self._first_seen[seq] != hash(line):
                self._fault(step, f"event {seq} was changed in the log")
            elif seq in self._present:
                self._fault(step, f"event {seq} was repeated in the log")
            self._present.add(seq)
        return added

    def _fault(self, step: Step, text: str) -> None:
        self._findings.fault(("log", step.number), step, "log", text)


def _is_in_order(lines: list[bytes]) -> bool:
    numbers = [event["seq"] for event in map(sound_event, lines) if event]
    return all(earlier < later for earlier, later in itertools.pairwise(numbers))
