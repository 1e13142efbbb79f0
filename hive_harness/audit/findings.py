"""What a verification finds, and in which commit."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from hive_harness.audit.commits import Commit
from hive_harness.base.text import one_line


class Step(NamedTuple):
    """One state of the hive: a commit, counted from the first, or with no commit the files as they are now."""

    number: int
    commit: Commit | None = None


class Finding(NamedTuple):
    step: Step
    check: str
    text: str

    def as_json(self) -> dict[str, Any]:
        commit = self.step.commit
        place = {
            "commit": commit and commit.id,
            "author": commit and one_line(commit.author),
            "subject": commit and one_line(commit.subject),
        }
        return {"check": self.check, "text": one_line(self.text, 500), **place}


class Findings:
    """Each thing is reported once, by a key of the caller's, where it first went wrong."""

    def __init__(self) -> None:
        self.faults: dict[Hashable, Finding] = {}
        self.notes: dict[Hashable, Finding] = {}
        """What is allowed, but an auditor should know."""
        self.accepted = -1
        """The number of the last step whose faults are known, and do not count."""

    def fault(self, key: Hashable, step: Step, check: str, text: str) -> None:
        # A fault that was accepted must not hide a later one in the same place.
        if key not in self.faults or self.faults[key].step.number <= self.accepted < step.number:
            self.faults[key] = Finding(step, check, text)

    def note(self, key: Hashable, step: Step, check: str, text: str) -> None:
        self.notes.setdefault(key, Finding(step, check, text))

    def listed(self, findings: dict[Hashable, Finding]) -> list[dict[str, Any]]:
        counted = (finding for finding in findings.values() if finding.step.number > self.accepted)
        return [finding.as_json() for finding in sorted(counted, key=lambda finding: finding.step.number)]
