"""Follow the log and the hive's records from commit to commit, and find where they were tampered with.

The log may only grow. Mail, turn records and decided approvals may not change or go once they are in their final place.
"""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple, TypedDict

from hive_harness.audit.commits import Changes, Commit
from hive_harness.audit.events import valid_event
from hive_harness.base.files import list_names
from hive_harness.base.text import one_line
from hive_harness.store.events import Event
from hive_harness.store.layout import AGENTS, APPROVALS, HARNESS, HELD, HUMAN, LOG, Layout, identity_of, owner_of


class ReplayStep(NamedTuple):
    """One state of the hive: a commit, counted from the first, or with no commit the files as they are now."""

    number: int
    commit: Commit | None = None


class VerifyFinding(TypedDict):
    check: str
    text: str
    commit: str | None
    author: str | None
    subject: str | None


class Findings:
    """Each thing is reported once, by a key of the caller's, where it first went wrong."""

    def __init__(self) -> None:
        self.accepted = -1
        """The number of the last step whose findings are known, and do not count."""
        self.found: dict[Hashable, tuple[ReplayStep, str, str]] = {}

    def add(self, key: Hashable, step: ReplayStep, check: str, text: str) -> None:
        # One that was accepted must not hide a later one in the same place.
        if key not in self.found or self.found[key][0].number <= self.accepted < step.number:
            self.found[key] = step, check, text

    def listed(self) -> list[VerifyFinding]:
        return [
            VerifyFinding(
                check=check,
                text=one_line(text, 500),
                commit=commit.id if commit else None,
                author=one_line(commit.author) if commit else None,
                subject=commit.subject if commit else None,
            )
            for (number, commit), check, text in sorted(self.found.values(), key=lambda found: found[0].number)
            if number > self.accepted
        ]


INBOX, SENT, TURNS, CALLS, DECIDED = "inbox", "sent", "turns", "calls", "decided"

_PLACE = re.compile(
    rf"(?:{AGENTS}/(?P<agent>[^/]+)|(?P<other>{HUMAN}|{HARNESS}))/"
    r"(?:inbox/(?:\.aside/|\.done/(?P<shard>[0-9]{6}/)?)?(?P<inbox>[^/.][^/]*)\.json"
    r"|outbox/\.sent/[0-9]{6}/(?P<sent>[^/.][^/]*)\.json"
    r"|turns/[0-9]{6}/(?:(?P<turns>[^/.][^/]*)\.md|(?P<calls>[^/.][^/]*)\.jsonl))"
    rf"|{APPROVALS}/\.decided/[0-9]{{6}}/(?P<decided>[^/.][^/]*)\.json"
    rf"|{HELD}/(?P<held>[^/.][^/]*)\.json"
)


class RecordItem(NamedTuple):
    """One thing in the record. Mail stays the same item as it moves through a mailbox."""

    kind: str
    owner: str
    id: str

    def __str__(self) -> str:
        return {
            INBOX: f"message {self.id} in the inbox of {self.owner}",
            SENT: f"message {self.id}, as {self.owner} sent it,",
            TURNS: f"the record of {self.owner}'s turn {self.id}",
            CALLS: f"the record of the tool calls in {self.owner}'s turn {self.id}",
            DECIDED: f"the decided approval {self.id}",
            HELD: f"the held message {self.id}",
        }[self.kind]


def place_of(path: str) -> tuple[RecordItem, bool] | None:
    """The item at a path, and whether that is its final place."""
    if not (found := _PLACE.fullmatch(path)) or not (kind := found.lastgroup):
        return None
    item = RecordItem(kind, found["agent"] or found["other"] or "", found[kind])
    return item, bool(found["shard"]) or kind not in (INBOX, HELD)


def list_record(layout: Layout) -> list[str]:
    """The paths on disk. An agent may move its mail at any time, so where mail goes is listed after where it was."""
    homes = [HUMAN, HARNESS, *(f"{AGENTS}/{name}" for name in list_names(layout.path(AGENTS)))]
    folders = [f"{home}/{rest}" for home in homes for rest in ("inbox", "outbox/.sent", "turns")]
    walks = (os.walk(layout.path(folder)) for folder in (*folders, HELD, f"{APPROVALS}/.decided"))
    return [f"{top}/{name}".removeprefix(layout.path("")) for walk in walks for top, _, names in walk for name in names]


Contents = Mapping[str, bytes]
"""Files of the log, by name. One that was removed is empty."""


def _order(name: str) -> tuple[bool, int, str]:
    return name == LOG, len(name), name


class LogCheck:
    """The log may only grow, one event after the other."""

    def __init__(self, faults: Findings) -> None:
        self._faults = faults
        self.files: dict[str, bytes] = {}
        self._first_seen: dict[int, int] = {}
        """The hash of each event's line."""
        self._present: set[int] = set()
        self._half_rolled: tuple[ReplayStep, Contents] | None = None
        self.highest = 0

    def step(self, step: ReplayStep, changes: Contents) -> list[Event]:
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

    def _lacks_its_segment(self, step: ReplayStep, changes: Contents) -> bool:
        """The user's `git commit -a`, just after the log has rolled over, takes the new file and not the full one."""
        if not step.commit or step.commit.is_ours or list(changes) != [LOG] or not self.files.get(LOG):
            return False
        first = valid_event(changes[LOG].partition(b"\n")[0])
        return bool(first and first["seq"] > self.highest)

    def _from(self, start: tuple[bool, int, str]) -> bytes:
        names = [LOG] if start[0] else sorted((name for name in self.files if _order(name) >= start), key=_order)
        data = b"".join(self.files.get(name, b"") for name in names)
        # What follows the last newline was torn by a crash, and is cut off by the next writer.
        return data[: data.rfind(b"\n") + 1]

    def _rewrite(self, step: ReplayStep, before: list[bytes], after: list[bytes]) -> list[Event]:
        old, new = set(before), set(after)
        gone = {event["seq"] for line in before if line not in new and (event := valid_event(line))}
        self._present -= gone
        added = self._add(step, [line for line in after if line not in old])
        if removed := sorted(gone - self._present):
            span = f"{len(removed):,} events, from {removed[0]} to {removed[-1]}, were"
            self._fault(step, f"{span if removed[1:] else f'event {removed[0]} was'} removed from the log")
        if _is_in_order(before) and not _is_in_order(after):
            self._fault(step, "the log's events were repeated, or put out of order")
        return added

    def _add(self, step: ReplayStep, lines: list[bytes]) -> list[Event]:
        added = []
        for line in lines:
            if not (event := valid_event(line)):
                self._fault(step, f"a line of the log is not an event: {line[:60].decode(errors='replace')!r}")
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

    def _fault(self, step: ReplayStep, text: str) -> None:
        self._faults.add(("log", step.number), step, "log", text)


def _is_in_order(lines: list[bytes]) -> bool:
    numbers = [event["seq"] for event in map(valid_event, lines) if event]
    return all(earlier < later for earlier, later in itertools.pairwise(numbers))


# Deleting a large folder takes a while, in which a supervisor may commit more than once.
_REMOVAL_MS = 10_000
_NO_AGENTS = ("", HUMAN, HARNESS)
MOVING = "moving"
"""Stands for the content of a file that moved on before it could be read."""


class RecordCheck:
    def __init__(self, faults: Findings, notes: Findings) -> None:
        self._faults, self._notes = faults, notes
        self.copies: dict[RecordItem, dict[str, str]] = defaultdict(dict)
        """Each item's paths, with the ids of their contents."""
        self.arrived: dict[RecordItem, ReplayStep] = {}
        self.last: dict[RecordItem, ReplayStep] = {}
        """Where an item came into the hive, and where it last changed."""
        self.excused: set[RecordItem] = set()
        """Removed in a way that is allowed: by a revert, or with its agent."""
        self._final_content: dict[RecordItem, str] = {}
        self._ended_turns: set[str] = set()
        self.agents: set[str] = set()
        self._files_of: Counter[str] = Counter()
        self._removed: dict[str, list[tuple[RecordItem, ReplayStep]]] = defaultdict(list)

    def follow(self, events: Iterable[Event]) -> None:
        """A record grows for as long as its turn lasts."""
        for event in events:
            if event["kind"] == "turn_ended":
                self._ended_turns.add(event["turn"])
                for item in (RecordItem(kind, event["agent"], event["turn"]) for kind in (TURNS, CALLS)):
                    if content := next(iter(self.copies.get(item, {}).values()), None):
                        self._final_content.setdefault(item, content)

    def step(self, step: ReplayStep, changes: Changes, reverted: Collection[RecordItem] = ()) -> None:
        """`reverted` is what the commits that this one reverts had touched."""
        touched: dict[RecordItem, str | None] = {}
        for path, content in changes.items():
            if place := place_of(path):
                item, is_final = place
                if item not in touched and not self.copies[item]:
                    self.arrived[item] = step
                self._move(item, path, content)
                touched[item] = content if is_final and content else touched.get(item)
            elif (found := owner_of(path)) and path == identity_of(found[0]):
                (self.agents.add if content else self.agents.discard)(found[0])
        for item, final in touched.items():
            self.last[item] = step
            if item.kind == CALLS and final and item._replace(kind=TURNS) not in touched:
                self._check_not_added_late(item, step)
            self._judge(item, step, final, item in reverted)
        for owner in [owner for owner in self._removed if self.is_gone(owner)]:
            self._excuse_removal(owner, step)

    def is_gone(self, owner: str) -> bool:
        """Whether this was an agent, of which neither the definition nor any of the record is left."""
        return owner not in _NO_AGENTS and owner not in self.agents and not self._files_of[owner]

    def _move(self, item: RecordItem, path: str, content: str | None) -> None:
        copies = self.copies[item]
        self._files_of[item.owner] += bool(content) - (path in copies)
        if content:
            copies[path] = content
        else:
            copies.pop(path, None)

    def _check_not_added_late(self, calls: RecordItem, step: ReplayStep) -> None:
        """A trace prefers this file to the Markdown, so adding one would change what a finished turn did."""
        is_by_an_event = step.commit and step.commit.is_ours and step.commit.events
        is_finished = calls._replace(kind=TURNS) in self._final_content
        if is_finished and calls not in self._final_content and not is_by_an_event:
            self._faults.add(calls, step, "records", f"{calls} was added after the turn had ended")

    def _judge(self, item: RecordItem, step: ReplayStep, final: str | None, is_reverted: bool) -> None:
        contents, expected = set(self.copies[item].values()), self._final_content.get(item)
        check = "mail" if item.kind in (INBOX, SENT) else "records"
        named = f"the handled {item}" if item.kind == INBOX else item
        if contents:
            self.excused.discard(item)
        if not contents and is_reverted:
            self.excused.add(item)
            self._notes.add(("revert", item.id), step, "mail", f"a revert took {item.id} out of the hive's files")
        elif not contents:
            if item.owner not in _NO_AGENTS:
                self._removed[item.owner].append((item, step))
            if expected:
                self._faults.add(item, step, check, f"{named} was removed")
        elif expected and contents - {expected, MOVING}:
            self._faults.add(item, step, check, f"{named} was changed")
        elif expected and not final and item.kind == INBOX:
            self._notes.add(("again", item), step, "mail", f"{item} was handled, and made unread again")
        elif final and (item.kind not in (TURNS, CALLS) or item.id in self._ended_turns):
            self._final_content[item] = final

    def _excuse_removal(self, owner: str, step: ReplayStep) -> None:
        """Removing an agent's whole folder is how an agent is removed."""
        for item, removed in self._removed.pop(owner):
            is_recent = not (step.commit and removed.commit) or step.commit.ts - removed.commit.ts <= _REMOVAL_MS
            if is_recent and (step.commit or not removed.commit) and not self.copies[item]:
                self.excused.add(item)
                if (fault := self._faults.found.get(item)) and fault[0] == removed:
                    del self._faults.found[item]
        self._notes.add(("gone", owner, step.number), step, "mail", f"{owner} was removed, with its mail")
