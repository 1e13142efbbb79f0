"""Follow the log and the hive's records from commit to commit, and find where they were tampered with.

The log may only grow. Mail, turn records and decided approvals may not change or go once they are in their final place.
"""

import itertools
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypedDict

from hive_harness.audit.commits import Changes, Commit
from hive_harness.audit.events import valid_event
from hive_harness.audit.scratch import ScratchTable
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

    @property
    def key(self) -> str:
        # The id first, as those grow with time: a table then changes mostly at its end.
        return f"{self.id}/{self.kind}/{self.owner}"

    def __str__(self) -> str:
        return {
            INBOX: f"message {self.id} in the inbox of {self.owner}",
            SENT: f"message {self.id}, as {self.owner} sent it,",
            TURNS: f"the record of {self.owner}'s turn {self.id}",
            CALLS: f"the record of the tool calls in {self.owner}'s turn {self.id}",
            DECIDED: f"the decided approval {self.id}",
            HELD: f"the held message {self.id}",
        }[self.kind]


class ItemState(NamedTuple):
    """What is known of an item. Steps are given by their numbers."""

    copies: dict[str, str]  # Its paths, with the ids of their contents.
    arrived: int = 0  # Where it came into the hive.
    last: int | None = None  # Where it last changed.
    final: str | None = None  # The content that it must keep.
    is_excused: bool = False  # Removed in a way that is allowed: by a revert, or with its agent.


def place_of(path: str) -> tuple[RecordItem, bool] | None:
    """The item at a path, and whether that is its final place."""
    if not (found := _PLACE.fullmatch(path)) or not (kind := found.lastgroup):
        return None
    item = RecordItem(kind, found["agent"] or found["other"] or "", found[kind])
    return item, bool(found["shard"]) or kind not in (INBOX, HELD)


def list_record(layout: Layout) -> dict[str, set[str]]:
    """The names in each folder. An agent may move its mail at any time, so `.done` is listed after the inbox."""
    homes = [HUMAN, HARNESS, *(f"{AGENTS}/{name}" for name in list_names(layout.path(AGENTS)))]
    folders = [f"{home}/{rest}" for home in homes for rest in ("inbox", "outbox/.sent", "turns")]
    walks = (os.walk(layout.path(folder)) for folder in (*folders, HELD, f"{APPROVALS}/.decided"))
    return {top.removeprefix(layout.path("")): set(names) for walk in walks for top, _, names in walk}


Contents = Mapping[str, bytes]
"""Files of the log, by name. One that was removed is empty."""


def _order(name: str) -> tuple[bool, int, str]:
    return name == LOG, len(name), name


class LogCheck:
    """The log may only grow, one event after the other."""

    def __init__(self, faults: Findings) -> None:
        self._faults = faults
        self._files: dict[str, bytes] = {}
        """The full segments are compressed, as they are seldom needed again."""
        self._first_seen: dict[int, int] = {}
        """The hash of each event's line."""
        self._absent: set[int] = set()
        self._half_rolled: tuple[ReplayStep, Contents] | None = None
        self.highest = 0

    def names(self) -> list[str]:
        return list(self._files)

    def content(self, name: str) -> bytes:
        data = self._files.get(name, b"")
        return zlib.decompress(data) if data and name != LOG else data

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
        self._files |= {name: data if name == LOG else zlib.compress(data, 1) for name, data in changes.items()}
        after = self._from(start)
        if after.startswith(before):
            return self._add(step, after[len(before) :].splitlines())
        return self._rewrite(step, before.splitlines(), after.splitlines())

    def _lacks_its_segment(self, step: ReplayStep, changes: Contents) -> bool:
        """The user's `git commit -a`, just after the log has rolled over, takes the new file and not the full one."""
        if not step.commit or step.commit.is_ours or list(changes) != [LOG] or not self.content(LOG):
            return False
        first = valid_event(changes[LOG].partition(b"\n")[0])
        return bool(first and first["seq"] > self.highest)

    def _from(self, start: tuple[bool, int, str]) -> bytes:
        names = [LOG] if start[0] else sorted((name for name in self._files if _order(name) >= start), key=_order)
        data = b"".join(map(self.content, names))
        # What follows the last newline was torn by a crash, and is cut off by the next writer.
        return data[: data.rfind(b"\n") + 1]

    def _rewrite(self, step: ReplayStep, before: list[bytes], after: list[bytes]) -> list[Event]:
        old, new = set(before), set(after)
        gone = {event["seq"] for line in before if line not in new and (event := valid_event(line))}
        self._absent |= gone
        added = self._add(step, [line for line in after if line not in old])
        if removed := sorted(gone & self._absent):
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
            elif seq not in self._absent:
                self._fault(step, f"event {seq} was repeated in the log")
            self._absent.discard(seq)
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
        self._states = ScratchTable(ItemState)
        self._ended_turns: set[str] = set()
        self.agents: set[str] = set()
        self._files_of: Counter[str] = Counter()
        self._removed: dict[str, list[tuple[RecordItem, ReplayStep]]] = defaultdict(list)

    def state_of(self, item: RecordItem) -> ItemState:
        return self._states.get(item.key) or ItemState({})

    def states(self) -> Iterator[tuple[RecordItem, ItemState]]:
        for key, state in self._states.items():
            item_id, kind, owner = key.split("/")
            yield RecordItem(kind, owner, item_id), state

    def close(self) -> None:
        self._states.close()

    def follow(self, events: Iterable[Event]) -> None:
        """A record grows for as long as its turn lasts."""
        for event in events:
            if event["kind"] == "turn_ended":
                self._ended_turns.add(event["turn"])
                for item in (RecordItem(kind, event["agent"], event["turn"]) for kind in (TURNS, CALLS)):
                    if (state := self.state_of(item)).copies and not state.final:
                        self._states.put(item.key, state._replace(final=next(iter(state.copies.values()))))

    def step(self, step: ReplayStep, changes: Changes, reverted: Collection[RecordItem] = ()) -> None:
        """`reverted` is what the commits that this one reverts had touched."""
        touched: dict[RecordItem, tuple[ItemState, str | None]] = {}
        for path, content in changes.items():
            if place := place_of(path):
                item, is_final = place
                state, final = touched.get(item) or (self._touch(item, step), None)
                self._move(item, state.copies, path, content)
                touched[item] = state, content if is_final and content else final
            elif (found := owner_of(path)) and path == identity_of(found[0]):
                (self.agents.add if content else self.agents.discard)(found[0])
        for item, (state, final) in touched.items():
            if item.kind == CALLS and final and not state.final and item._replace(kind=TURNS) not in touched:
                self._check_not_added_late(item, step)
            self._states.put(item.key, self._judge(item, state, step, final, item in reverted))
        for owner in [owner for owner in self._removed if self.is_gone(owner)]:
            self._excuse_removal(owner, step)

    def is_gone(self, owner: str) -> bool:
        """Whether this was an agent, of which neither the definition nor any of the record is left."""
        return owner not in _NO_AGENTS and owner not in self.agents and not self._files_of[owner]

    def _touch(self, item: RecordItem, step: ReplayStep) -> ItemState:
        copies, arrived, _, final, is_excused = self.state_of(item)
        return ItemState(copies, arrived if copies else step.number, step.number, final, is_excused)

    def _move(self, item: RecordItem, copies: dict[str, str], path: str, content: str | None) -> None:
        self._files_of[item.owner] += bool(content) - (path in copies)
        if content:
            copies[path] = content
        else:
            copies.pop(path, None)

    def _check_not_added_late(self, calls: RecordItem, step: ReplayStep) -> None:
        """A trace prefers this file to the Markdown, so adding one would change what a finished turn did."""
        is_by_an_event = step.commit and step.commit.is_ours and step.commit.events
        if not is_by_an_event and self.state_of(calls._replace(kind=TURNS)).final:
            self._faults.add(calls, step, "records", f"{calls} was added after the turn had ended")

    def _judge(
        self, item: RecordItem, state: ItemState, step: ReplayStep, final: str | None, is_reverted: bool
    ) -> ItemState:
        contents, expected = set(state.copies.values()), state.final
        is_excused = not contents and (state.is_excused or is_reverted)
        check, handled = "mail" if item.kind in (INBOX, SENT) else "records", "the handled " * (item.kind == INBOX)
        if not contents and is_reverted:
            self._notes.add(("revert", item.id), step, "mail", f"a revert took {item.id} out of the hive's files")
        elif not contents:
            if item.owner not in _NO_AGENTS:
                self._removed[item.owner].append((item, step))
            if expected:
                self._faults.add(item, step, check, f"{handled}{item} was removed")
        elif expected and contents - {expected, MOVING}:
            self._faults.add(item, step, check, f"{handled}{item} was changed")
        elif expected and not final and item.kind == INBOX:
            self._notes.add(("again", item), step, "mail", f"{item} was handled, and made unread again")
        elif final and (item.kind not in (TURNS, CALLS) or item.id in self._ended_turns):
            expected = final
        return ItemState(state.copies, state.arrived, state.last, expected, is_excused)

    def _excuse_removal(self, owner: str, step: ReplayStep) -> None:
        """Removing an agent's whole folder is how an agent is removed."""
        for item, removed in self._removed.pop(owner):
            is_recent = not (step.commit and removed.commit) or step.commit.ts - removed.commit.ts <= _REMOVAL_MS
            if is_recent and (step.commit or not removed.commit) and not (state := self.state_of(item)).copies:
                self._states.put(item.key, state._replace(is_excused=True))
                if (fault := self._faults.found.get(item)) and fault[0] == removed:
                    del self._faults.found[item]
        self._notes.add(("gone", owner, step.number), step, "mail", f"{owner} was removed, with its mail")
