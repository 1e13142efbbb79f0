"""The tree of one piece of work: from the request, through each delegation, turn, tool call and approval."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hive_harness.audit.commits import SHORT, ProjectCommit, Projects
from hive_harness.audit.events import Events, needle, sound_event
from hive_harness.audit.records import RecordedCall, read_record
from hive_harness.audit.targets import Target, Targets, turn_at
from hive_harness.base.jsonc import Json
from hive_harness.base.jsonc import Json as Event
from hive_harness.base.text import dollars, one_line
from hive_harness.history.git import Git
from hive_harness.mail.ledger import Ledger
from hive_harness.store.events import describe
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, HUMAN, Layout

Node = Json

_MAIL = ("message", "held")
_FATES = ("set_aside", "reopened", "dropped")
_IN_A_TURN = (
    *(*_MAIL, "usage", "turn_ended", "approval_asked", "task_added", "task_changed"),
    *("merged", "merge_rejected", "memory_added", "board_added", "state_changed"),
)
_MATCHED_LENGTH = 100


def trace(journal: Journal, ledger: Ledger, projects: Projects, name: str) -> list[Node]:
    """The nodes in reading order. Each has `key, parent, depth, kind, text, ts, ref, trouble, target`."""
    events = Events(journal)
    target = Targets(events, Git(journal.layout), projects).find(name)
    tree = _Tree(journal.layout, ledger, projects)
    for event, turn in _Related(events, _seeds(events, ledger, target.event)):
        tree.add(event, turn)
    return tree.around(target)


def _seeds(events: Events, ledger: Ledger, event: Event) -> set[str]:
    """The conversations and tasks that lead up to an event."""
    seeds = {event.get("conversation"), event.get("task")}
    message_id = event["id"] if event["kind"] in _MAIL else event.get("job")
    if "conversation" not in event and (turn := turn_at(events, event["actor"], event["ts"], event["ts"])):
        seeds.add(turn.get("conversation"))
        message_id = turn.get("job")
    seen, first = set(), None
    while message_id not in seen and (entry := ledger.entry(message_id)):
        seen.add(message_id)
        seeds.add(entry.conversation)
        first, message_id = entry.id, entry.caused_by or entry.in_reply_to
    if first:
        seeds.add(next(events.having("id", first), {}).get("task"))
    return set(filter(None, seeds))


class _Related:
    """The events of some conversations and tasks, and of those that they lead to, each with the turn it fell in."""

    def __init__(self, events: Events, seeds: set[str]) -> None:
        self._events, self._seeds = events, seeds
        self._ids: set[str] = set()
        self._open: dict[str, str] = {}

    def __iter__(self) -> Iterator[tuple[Event, str | None]]:
        for name in self._events.names:
            data = self._events.content(name)
            # An approval or a note names no conversation: it is known by the turn that was open.
            if self._open or any(needle(seed) in data for seed in self._seeds):
                for event in filter(None, map(sound_event, data.splitlines())):
                    turn = self._open.get(event["actor"]) if event["kind"] in _IN_A_TURN else None
                    if event["kind"] in ("turn_started", "turn_ended", "agent_gone"):
                        self._open.pop(event.get("agent", ""), None)
                    if turn or self._belongs(event):
                        self._follow(event)
                        yield event, turn

    def _belongs(self, event: Event) -> bool:
        return (
            not self._seeds.isdisjoint([event.get("conversation"), event.get("task")]) or event.get("id") in self._ids
        )

    def _follow(self, event: Event) -> None:
        self._seeds.update(event[key] for key in ("conversation", "task") if key in event)
        if "id" in event:
            self._ids.add(event["id"])
        if event["kind"] == "turn_started":
            self._open[event["agent"]] = event["turn"]


class _Tree:
    """A node's parent is always there before it, so even an edited log cannot make a circle."""

    def __init__(self, layout: Layout, ledger: Ledger, projects: Projects) -> None:
        self._layout, self._ledger, self._projects = layout, ledger, projects
        self._nodes: dict[str, Node] = {}
        self._children: dict[str | None, list[Node]] = defaultdict(list)

    def _put(self, key: str, kind: str, text: str, ts: int | None, parents: list[str | None], **facts: Any) -> Node:
        if key not in self._nodes:
            parent = next((parent for parent in parents if parent in self._nodes), None)
            blank = {"ref": None, "trouble": False, "target": False}
            self._nodes[key] = {"key": key, "parent": parent, "kind": kind, "text": text, "ts": ts} | blank | facts
            self._children[parent].append(self._nodes[key])
        return self._nodes[key]

    def add(self, event: Event, turn: str | None) -> None:
        kind, key, text, ts = event["kind"], _key_of(event), describe(event), event["ts"]
        if kind in _MAIL:
            self._add_mail(event, turn)
        elif kind == "turn_started":
            parents = [event.get("job"), *event.get("messages", ())]
            facts = {"agent": event["agent"], "record": event.get("record"), "outcome": None, "tokens": 0, "usd": None}
            self._put(key, "turn", "", ts, parents, ref=key, **facts)
        elif kind in ("turn_ended", "usage"):
            self._add_to_turn(event)
        elif kind in ("approval_asked", "approval_decided"):
            self._add_approval(event, turn)
        elif "task" in event:
            task = self._put(key, "task", f"task {key}: {one_line(event.get('subject', ''))}", ts, [turn], ref=key)
            if kind == "task_changed":
                change = f"{task['ref']} {one_line(event.get('change', ''))}"
                self._put(f"event {event['seq']}", kind, change, ts, [key], trouble=change.endswith("blocked"))
        elif kind in (*_FATES, *_IN_A_TURN):
            facts = {"ref": event.get("commit", "")[:SHORT] or None, "trouble": kind in (*_FATES, "merge_rejected")}
            self._put(key, kind, text, ts, [event.get("id"), turn], **facts)

    def _add_mail(self, event: Event, turn: str | None) -> None:
        if event["id"] in self._nodes:
            self._put(f"event {event['seq']}", "released", "released by the operator", event["ts"], [event["id"]])
            return
        parents = [event.get("task"), turn, event.get("in_reply_to"), event.get("caused_by")]
        facts = {key: event.get(key) for key in ("from", "to", "act", "subject")}
        facts |= {"ref": event["id"], "trouble": event["kind"] == "held" or event["act"] == "refuse"}
        self._put(event["id"], "message", describe(event), event["ts"], parents, **facts)

    def _add_to_turn(self, event: Event) -> None:
        if not (node := self._nodes.get(event.get("turn", ""))) or node["kind"] != "turn":
            return
        if event["kind"] == "turn_ended":
            node |= {"outcome": event.get("outcome"), "trouble": event.get("outcome") != "done", "end": event}
        else:
            node["tokens"] += event.get("input_tokens", 0) + event.get("output_tokens", 0)
            node["usd"] = (node["usd"] or 0) + event["usd"] if "usd" in event else node["usd"]

    def _add_approval(self, event: Event, turn: str | None) -> None:
        subject, key = one_line(event["subject"]), event["id"]
        node = self._put(key, "approval", f"waits for approval: {subject}", event["ts"], [turn], ref=key, call=subject)
        if event["kind"] == "approval_decided":
            who = {HUMAN: "the operator", HARNESS: "the harness"}.get(event["actor"], event["actor"])
            why = f" ({event['reason']})" if event.get("reason") else ""
            node["text"] = one_line(f"{event.get('outcome')} by {who}{why}: {subject}", 300)
            node["trouble"] = event.get("decision") == "deny"

    def around(self, target: Target) -> list[Node]:
        """The whole tree that the target is in. Only now are records and repositories read."""
        event = target.event
        node = self._put(_key_of(event), event["kind"], describe(event), event["ts"], [])
        marked = self._add_commit(target.commit, node["key"]) if target.commit else node
        marked["target"] = True
        while node["parent"]:
            node = self._nodes[node["parent"]]
        ordered, stack = [], [(node, 0)]
        while stack:
            node, depth = stack.pop()
            if node["kind"] == "turn":
                self._complete_turn(node)
            elif node["kind"] == "message":
                node["awaits"] = [job.owner for job in self._ledger.debts(node["key"]) if not job.answer]
            ordered.append(node | {"depth": depth})
            stack += [(child, depth + 1) for child in reversed(self._children[node["key"]])]
        return ordered

    def _add_commit(self, commit: ProjectCommit, turn: str) -> Node:
        by = "" if commit.author == self._nodes[turn].get("agent") else f" by {one_line(commit.author)}"
        text, facts = f"commit{by}: {commit.subject}", {"ref": commit.id[:SHORT], "commit": commit.id}
        return self._put(f"{turn} {commit.id}", "commit", text, commit.ts, [turn], **facts)

    def _complete_turn(self, node: Node) -> None:
        """Its tool calls come first, then its commits, and then the rest in the log's order."""
        key, end = node["key"], node.pop("end", None)
        record, logged = read_record(self._layout, node["record"]), self._children.pop(key, [])
        node["text"] = _turn_text(node, end)
        if record.trouble and end:
            self._put(f"{key} record", "damaged", one_line(record.trouble), None, [key], trouble=True)
        for number, call in enumerate(record.calls, 1):
            self._add_call(f"{key} call {number}", key, call, logged)
        for commit in self._projects.made_in(end, record.cwd) if end else ():
            if (made := self._add_commit(commit, key)) in logged:
                logged.remove(made)
                self._children[key].append(made)
        self._children[key] += logged

    def _add_call(self, key: str, turn: str, call: RecordedCall, logged: list[Node]) -> None:
        text, by = one_line(call.description), f", by subagent {call.subagent}" if call.subagent else ""
        verdict = "allowed" if call.allowed else f"denied: {call.reason}"
        facts = {"call": call.description, "allowed": call.allowed, "reason": call.reason, "trouble": not call.allowed}
        self._put(key, "tool_call", one_line(f"{one_line(text, 120)} ({verdict}{by})", 400), call.ts, [turn], **facts)
        for node in logged if "operator" in call.reason else ():
            if node["kind"] == "approval" and node["call"][:_MATCHED_LENGTH] == text[:_MATCHED_LENGTH]:
                logged.remove(node)
                node |= {"parent": key, "text": node["text"].removesuffix(f": {node['call']}")}
                self._children[key].append(node)
                return


def _key_of(event: Event) -> str:
    kind = event["kind"]
    if kind in (*_MAIL, "approval_asked", "approval_decided"):
        return str(event["id"])
    return str(event["turn"] if kind == "turn_started" else event.get("task") or f"event {event['seq']}")


def _turn_text(node: Node, end: Event | None) -> str:
    parts = [f"{node['outcome']} after {max(end['ts'] - node['ts'], 0) / 1000:,.1f} s" if end else "not ended"]
    if node["tokens"]:
        parts.append(f"{node['tokens']:,} tokens")
    if node["usd"]:
        parts.append(dollars(node["usd"]))
    why = f": {end['text']}" if end and end.get("text") else ""
    return one_line(f"{node['agent']}'s turn, {', '.join(parts)}{why}", 300)
