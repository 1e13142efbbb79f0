"""Follow mail, turn records and approvals through history. What has come to rest may not change or go."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from hive_harness.agents.roster import identity_of
from hive_harness.audit.commits import Changes
from hive_harness.audit.findings import Findings, Step
from hive_harness.audit.places import CALLS, INBOX, SENT, TURNS, Item, place_of
from hive_harness.base.jsonc import Json as Event
from hive_harness.store.layout import HARNESS, HUMAN, owner_of

# Deleting a large folder takes a while, in which a supervisor may commit more than once.
_REMOVAL_MS = 10_000
_NO_AGENTS = ("", HUMAN, HARNESS)
MOVING = "moving"
"""Stands for the content of a file that moved on before it could be read."""


class RecordCheck:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.copies: dict[Item, dict[str, str]] = defaultdict(dict)
        """Each item's paths, with the ids of their contents."""
        self.arrived: dict[Item, Step] = {}
        self.last: dict[Item, Step] = {}
        """Where an item came into the hive, and where it last changed."""
        self.excused: set[Item] = set()
        """Taken out in the open: by a revert, or with its agent."""
        self._sealed: dict[Item, str] = {}
        self._ended_turns: set[str] = set()
        self.agents: set[str] = set()
        self._files_of: Counter[str] = Counter()
        self._removed: dict[str, list[tuple[Item, Step]]] = defaultdict(list)

    def follow(self, events: Iterable[Event]) -> None:
        """A record grows for as long as its turn lasts."""
        for event in events:
            if event["kind"] == "turn_ended":
                self._ended_turns.add(event["turn"])
                for item in (Item(kind, event["agent"], event["turn"]) for kind in (TURNS, CALLS)):
                    if content := next(iter(self.copies.get(item, {}).values()), None):
                        self._sealed.setdefault(item, content)

    def step(self, step: Step, changes: Changes, reverted: Collection[Item] = ()) -> None:
        """`reverted` is what the commits that this one reverts had touched."""
        touched: dict[Item, str | None] = {}
        for path, content in changes.items():
            if place := place_of(path):
                item, is_at_rest = place
                if item not in touched and not self.copies[item]:
                    self.arrived[item] = step
                self._move(item, path, content)
                touched[item] = content if is_at_rest and content else touched.get(item)
            elif (found := owner_of(path)) and path == identity_of(found[0]):
                (self.agents.add if content else self.agents.discard)(found[0])
        for item, at_rest in touched.items():
            self.last[item] = step
            if item.kind == CALLS and at_rest and item._replace(kind=TURNS) not in touched:
                self._check_not_added_late(item, step)
            self._judge(item, step, at_rest, item in reverted)
        for owner in [owner for owner in self._removed if self.is_gone(owner)]:
            self._excuse_removal(owner, step)

    def is_gone(self, owner: str) -> bool:
        """Whether this was an agent, of which neither the definition nor any of the record is left."""
        return owner not in _NO_AGENTS and owner not in self.agents and not self._files_of[owner]

    def _move(self, item: Item, path: str, content: str | None) -> None:
        copies = self.copies[item]
        self._files_of[item.owner] += bool(content) - (path in copies)
        if content:
            copies[path] = content
        else:
            copies.pop(path, None)

    def _check_not_added_late(self, calls: Item, step: Step) -> None:
        """A trace prefers this file to the Markdown, so adding one would change what a finished turn did."""
        is_by_an_event = step.commit and step.commit.is_ours and step.commit.events
        if calls not in self._sealed and calls._replace(kind=TURNS) in self._sealed and not is_by_an_event:
            self._findings.fault(calls, step, "records", f"{calls} was added after the turn had ended")

    def _judge(self, item: Item, step: Step, at_rest: str | None, is_reverted: bool) -> None:
        contents, sealed = set(self.copies[item].values()), self._sealed.get(item)
        if contents:
            self.excused.discard(item)
        if not contents and is_reverted:
            self.excused.add(item)
            self._findings.note(("revert", item.id), step, "mail", f"a revert took {item.id} out of the hive's files")
        elif not contents:
            if item.owner not in _NO_AGENTS:
                self._removed[item.owner].append((item, step))
            if sealed:
                self._findings.fault(item, step, _check_of(item), f"{_named(item)} was removed")
        elif sealed and contents - {sealed, MOVING}:
            self._findings.fault(item, step, _check_of(item), f"{_named(item)} was changed")
        elif sealed and not at_rest and item.kind == INBOX:
            self._findings.note(("again", item), step, "mail", f"{item} was handled, and made unread again")
        elif at_rest and (item.kind not in (TURNS, CALLS) or item.id in self._ended_turns):
            self._sealed[item] = at_rest

    def _excuse_removal(self, owner: str, step: Step) -> None:
        """Removing an agent's whole folder is how an agent is removed."""
        for item, removed in self._removed.pop(owner):
            is_recent = not (step.commit and removed.commit) or step.commit.ts - removed.commit.ts <= _REMOVAL_MS
            if is_recent and (step.commit or not removed.commit) and not self.copies[item]:
                self.excused.add(item)
                if (fault := self._findings.faults.get(item)) and fault.step == removed:
                    del self._findings.faults[item]
        self._findings.note(("gone", owner, step.number), step, "mail", f"{owner} was removed, with its mail")


def _named(item: Item) -> str:
    return f"the handled {item}" if item.kind == INBOX else str(item)


def _check_of(item: Item) -> str:
    return "mail" if item.kind in (INBOX, SENT) else "records"
