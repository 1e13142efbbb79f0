"""Compare the log with the mailboxes, the registry and the commits, as they all stand now."""

import os
from collections.abc import Iterator
from typing import Any

import orjson

from hive_harness.agents.roster import Roster, identity_of
from hive_harness.audit.findings import Findings, Step
from hive_harness.audit.places import INBOX, SENT, Item
from hive_harness.audit.record_check import MOVING, RecordCheck
from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, ParseError
from hive_harness.base.files import MEGABYTE, UnreadableError, read_regular, read_text
from hive_harness.base.jsonc import Json as Event
from hive_harness.mail.message import ID_SHAPE
from hive_harness.store.layout import AGENTS, HARNESS, HELD, HUMAN, REGISTRY, SETTINGS, Layout, has_id_shape

_LOGGED = ("id", "from", "to", "act", "subject")
_MIRRORED = ("name", "role", "provider", "archived")
_SUBJECT_IN_LOG = 200
LARGEST_FILE = 16 * MEGABYTE


class Agreement:
    def __init__(self, layout: Layout, findings: Findings, record: RecordCheck) -> None:
        self._layout, self._findings, self._record = layout, findings, record
        self.messages: dict[str, tuple[Event, Step]] = {}
        self._held: dict[str, tuple[Event, Step]] = {}
        self._actors: dict[int, str] = {}
        self._left: dict[str, int] = {}
        """For each agent that was ever removed, the `seq` at which it last was."""

    def follow(self, events: list[Event], step: Step) -> None:
        for event in events:
            kind = event["kind"]
            self._actors[event["seq"]] = event["actor"]
            if kind == "message":
                if event["id"] in self.messages:
                    self._findings.fault(("twice", event["id"]), step, "log", f"{event['id']} is logged twice")
                kept = {key: event.get(key) for key in (*_LOGGED, "seq")}
                self.messages.setdefault(event["id"], (kept | {"delivered": event.get("delivered", [])}, step))
            if kind == "held":
                self._held[event["id"]] = event, step
            elif kind in ("message", "dropped"):
                self._held.pop(event["id"], None)
            elif kind == "agent_gone":
                self._left[event.get("agent", "")] = event["seq"]

    def check_commit(self, step: Step) -> None:
        """A commit of the harness's is by the actor of the events that it names."""
        if not (commit := step.commit) or not commit.is_ours:
            return
        cursor = commit.cursor
        for seq in [*commit.events, *filter(None, [cursor])]:
            if not (actor := self._actors.get(seq)):
                self._findings.fault(("act", step.number), step, "git", f"it names event {seq}, which the log lacks")
            elif cursor is None and commit.author != (actor if has_id_shape(actor) else HARNESS):
                text = f"it is by {commit.author}, but the log has event {seq} by {actor}"
                self._findings.fault(("act", step.number), step, "git", text)

    def check_message(self, event: Event, step: Step) -> None:
        """A logged message is in its sender's archive as the log has it, and in each mailbox that got it."""
        sent = Item(SENT, event["from"], event["id"])
        archive = self._copies(sent, event, step)
        for path in archive:
            content = self._read(path)
            content["subject"] = str(content.get("subject"))[:_SUBJECT_IN_LOG]
            if differing := [key for key in _LOGGED if content.get(key) != event[key]]:
                text = f"{sent} differs from event {event['seq']} in its {' and '.join(differing)}"
                self._findings.fault(sent, self._record.last[sent], "mail", text)
        for owner in event["delivered"]:
            copies = self._copies(item := Item(INBOX, owner, event["id"]), event, step)
            if archive and set(copies.values()) - {*archive.values(), MOVING} and item not in self._findings.faults:
                self._findings.note(item, self._record.last[item], "mail", f"{item} was edited while it was unread")
            if len(copies) > 1 and all(os.path.lexists(self._layout.path(path)) for path in reversed(copies)):
                self._findings.fault(item, self._record.last[item], "mail", f"{item} is there twice")

    def _copies(self, item: Item, event: Event, logged: Step) -> dict[str, str]:
        copies = self._record.copies.get(item, {})
        went_with_agent = self._record.is_gone(item.owner) or self._left.get(item.owner, 0) > event["seq"]
        if not copies and not went_with_agent and item not in self._record.excused:
            text = f"{item} is missing, though event {event['seq']} put it there"
            self._findings.fault(item, self._record.last.get(item, logged), "mail", text)
        return copies

    def check_the_rest(self) -> None:
        """Held mail is still there, and no mailbox has what the router did not put there."""
        for held, step in self._held.values():
            self._copies(Item(HELD, "", held["id"]), held, step)
        agents = {HARNESS, *self._record.agents, *self._actors.values()} - {HUMAN}
        for item, copies in self._record.copies.items():
            if not copies or item.kind not in (INBOX, SENT):
                continue
            step, event = self._record.arrived[item], self.messages[item.id][0] if item.id in self.messages else None
            if event and item.owner not in (event["delivered"] if item.kind == INBOX else [event["from"]]):
                self._findings.note(item, step, "mail", f"message {item.id} was copied by hand to {item.owner}")
            elif event:
                continue
            elif ID_SHAPE.fullmatch(item.id) or str(self._read(next(iter(copies))).get("from")) in agents:
                self._findings.fault(item, step, "mail", f"{item} passes for routed mail, but is not in the log")
            else:
                self._findings.note(item, step, "mail", f"{item} was put there by hand")

    def _read(self, path: str) -> dict[str, Any]:
        try:
            content = orjson.loads(read_regular(self._layout.path(path), LARGEST_FILE))
        except (OSError, UnreadableError, orjson.JSONDecodeError):
            return {}
        return content if isinstance(content, dict) else {}


def registry_faults(layout: Layout, roster: Roster) -> Iterator[str]:
    """Hold the journal's lock. The registry may lag behind a definition that was saved after it."""
    path = layout.path(REGISTRY)
    try:
        written = os.stat(path).st_ctime_ns
        entries = {key: dict(entry) for key, entry in jsonc.loads(read_text(path, 64 * MEGABYTE))["agents"].items()}
    except FileNotFoundError:
        return
    except (FileError, ParseError, KeyError, TypeError, ValueError, AttributeError):
        yield f"{REGISTRY} is broken; any `hive status` rebuilds it"
        return
    agents = {agent.id: agent for agent in roster.all()}
    for key in sorted({*entries, *agents}):
        agent, entry = agents.get(key), entries.get(key)
        sources = [identity_of(key), f"{AGENTS}/{key}", SETTINGS] if agent else [AGENTS]
        if (agent and agent.error) or max(_changed_at(layout.path(source)) for source in sources) >= written:
            continue
        if not agent or entry is None:
            yield f"{REGISTRY} lacks agent {key}" if agent else f"{REGISTRY} lists {key}, which is no agent"
        elif differing := [name for name in _MIRRORED if entry.get(name) != getattr(agent, name)]:
            yield f"{REGISTRY} differs from {identity_of(key)} in its {' and '.join(differing)}"


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0
