"""The tree of one piece of work: from the request, through each delegation, turn, tool call and approval."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypedDict, Unpack, cast

from hive_harness.audit import commits
from hive_harness.audit.commits import SHORT, Project, ProjectCommit, Projects
from hive_harness.audit.events import LogSnapshot, needle, sound_event
from hive_harness.audit.records import RecordedCall, read_record
from hive_harness.base.errors import HiveError
from hive_harness.base.text import dollars, one_line
from hive_harness.history.git import Git
from hive_harness.mail.ledger import Ledger
from hive_harness.store.events import (
    AnyEvent,
    ApprovalAsked,
    ApprovalDecided,
    Event,
    MailDelivered,
    MailHeld,
    TurnEnded,
    UsageReported,
    describe,
)
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, HUMAN, Layout

_MAIL = ("message", "held")
_FATES = ("set_aside", "reopened", "dropped")
_IN_A_TURN = (
    *(*_MAIL, "usage", "turn_ended", "approval_asked", "task_added", "task_changed"),
    *("merged", "merge_rejected", "memory_added", "board_added", "state_changed"),
)
_MATCHED_LENGTH = 100
_MOST_TURNS_TRIED, _MOST_COMMITS_TRIED = 50, 5000
# A commit's time is cut to whole seconds.
_SECOND = 1000

_Sender = TypedDict("_Sender", {"from": str}, total=False)


class _NodeFacts(_Sender, total=False):
    ref: str | None
    trouble: bool
    """Every node has these two. The rest are those of a message, a turn, a tool call or approval, and a commit."""
    to: str | list[str] | None
    act: str
    subject: str
    awaits: list[str]
    agent: str
    record: str | None
    outcome: str | None
    tokens: int
    usd: float | None
    call: str
    allowed: bool
    reason: str
    commit: str


class TraceNode(_NodeFacts):
    key: str
    parent: str | None
    kind: str
    text: str
    ts: int | None
    target: bool
    depth: int


class _Traced(NamedTuple):
    event: AnyEvent
    commit: ProjectCommit | None = None
    """The commit that was asked about, which `event` led to."""


def trace(journal: Journal, ledger: Ledger, projects: Projects, name: str) -> list[TraceNode]:
    """The nodes in reading order."""
    events = LogSnapshot(journal)
    target = _Finder(events, Git(journal.layout), projects).find(name)
    tree = _Tree(journal.layout, ledger, projects)
    for event, turn in _Related(events, _seeds(events, ledger, target.event)):
        tree.add(event, turn)
    return tree.around(target)


def _seeds(events: LogSnapshot, ledger: Ledger, event: AnyEvent) -> set[str]:
    """The conversations and tasks that lead up to an event."""
    seeds = {event.get("conversation"), event.get("task")}
    message_id = event["id"] if event["kind"] in _MAIL else event.get("job")
    if "conversation" not in event and (turn := _turn_at(events, event["actor"], event["ts"], event["ts"])):
        seeds.add(turn.get("conversation"))
        message_id = turn.get("job")
    seen, first = set(), None
    while message_id not in seen and (entry := ledger.entry(message_id)):
        seen.add(message_id)
        seeds.add(entry.conversation)
        first, message_id = entry.id, entry.caused_by or entry.in_reply_to
    if first and (origin := next(events.having("id", first), None)):
        seeds.add(origin.get("task"))
    return set(filter(None, seeds))


class _Related:
    """The events of some conversations and tasks, and of those that they lead to, each with the turn it fell in."""

    def __init__(self, events: LogSnapshot, seeds: set[str]) -> None:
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
                        self._open.pop(str(event.get("agent")), None)
                    if turn or self._belongs(event):
                        self._follow(event)
                        yield event, turn

    def _belongs(self, event: AnyEvent) -> bool:
        return (
            not self._seeds.isdisjoint([event.get("conversation"), event.get("task")]) or event.get("id") in self._ids
        )

    def _follow(self, event: AnyEvent) -> None:
        self._seeds.update(event[key] for key in ("conversation", "task") if key in event)
        if "id" in event:
            self._ids.add(event["id"])
        if event["kind"] == "turn_started":
            self._open[event["agent"]] = event["turn"]


class _Tree:
    """A node's parent is always there before it, so even an edited log cannot make a circle."""

    def __init__(self, layout: Layout, ledger: Ledger, projects: Projects) -> None:
        self._layout, self._ledger, self._projects = layout, ledger, projects
        self._nodes: dict[str, TraceNode] = {}
        self._children: dict[str | None, list[TraceNode]] = defaultdict(list)
        self._ends: dict[str, TurnEnded] = {}

    def _put(
        self, key: str, kind: str, text: str, ts: int | None, parents: list[str | None], **facts: Unpack[_NodeFacts]
    ) -> TraceNode:
        """A node that is there already stays as it is."""
        if key not in self._nodes:
            parent = next((parent for parent in parents if parent in self._nodes), None)
            node = {"key": key, "parent": parent, "kind": kind, "text": text, "ts": ts}
            self._nodes[key] = cast(TraceNode, node | {"ref": None, "trouble": False, "target": False} | facts)
            self._children[parent].append(self._nodes[key])
        return self._nodes[key]

    def add(self, event: Event, turn: str | None) -> None:
        kind, key, ts = event["kind"], _key_of(event), event["ts"]
        match event["kind"]:
            case "message" | "held":
                self._add_mail(event, turn)
            case "turn_started":
                parents, record = [event.get("job"), *event.get("messages", ())], event.get("record")
                facts = _NodeFacts(ref=key, agent=event["agent"], record=record, outcome=None, tokens=0, usd=None)
                self._put(key, "turn", "", ts, parents, **facts)
            case "turn_ended" | "usage":
                self._add_to_turn(event)
            case "approval_asked" | "approval_decided":
                self._add_approval(event, turn)
            case "task_added" | "task_changed":
                self._put(key, "task", f"task {key}: {one_line(event.get('subject', ''))}", ts, [turn], ref=key)
                if event["kind"] == "task_changed":
                    change = f"{key} {one_line(event.get('change', ''))}"
                    self._put(f"event {event['seq']}", kind, change, ts, [key], trouble=change.endswith("blocked"))
            case _ if kind in (*_FATES, *_IN_A_TURN):
                other: AnyEvent = event
                ref, is_trouble = other.get("commit", "")[:SHORT] or None, kind in (*_FATES, "merge_rejected")
                self._put(key, kind, describe(event), ts, [other.get("id"), turn], ref=ref, trouble=is_trouble)

    def _add_mail(self, event: MailDelivered | MailHeld, turn: str | None) -> None:
        key, is_trouble = event["id"], event["kind"] == "held" or event["act"] == "refuse"
        if key in self._nodes:
            self._put(f"event {event['seq']}", "released", "released by the operator", event["ts"], [key])
            return
        parents = [event.get("task"), turn, event.get("in_reply_to"), event.get("caused_by")]
        node = self._put(key, "message", describe(event), event["ts"], parents, ref=key, trouble=is_trouble)
        node |= {"from": event["from"], "to": event.get("to"), "act": event["act"], "subject": event["subject"]}

    def _add_to_turn(self, event: TurnEnded | UsageReported) -> None:
        if not (node := self._nodes.get(event.get("turn") or "")) or node["kind"] != "turn":
            return
        if event["kind"] == "turn_ended":
            node |= {"outcome": event.get("outcome"), "trouble": event.get("outcome") != "done"}
            self._ends[node["key"]] = event
        else:
            node["tokens"] += event.get("input_tokens", 0) + event.get("output_tokens", 0)
            if (usd := event.get("usd")) is not None:
                node["usd"] = (node["usd"] or 0) + usd

    def _add_approval(self, event: ApprovalAsked | ApprovalDecided, turn: str | None) -> None:
        subject, key = one_line(event["subject"]), event["id"]
        node = self._put(key, "approval", f"waits for approval: {subject}", event["ts"], [turn], ref=key, call=subject)
        if event["kind"] == "approval_decided":
            who = {HUMAN: "the operator", HARNESS: "the harness"}.get(event["actor"], event["actor"])
            why = f" ({event['reason']})" if event.get("reason") else ""
            node["text"] = one_line(f"{event.get('outcome')} by {who}{why}: {subject}", 300)
            node["trouble"] = event.get("decision") == "deny"

    def around(self, target: _Traced) -> list[TraceNode]:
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

    def _add_commit(self, commit: ProjectCommit, turn: str) -> TraceNode:
        by = "" if commit.author == self._nodes[turn].get("agent") else f" by {one_line(commit.author)}"
        key, text = f"{turn} {commit.id}", f"commit{by}: {commit.subject}"
        return self._put(key, "commit", text, commit.ts, [turn], ref=commit.id[:SHORT], commit=commit.id)

    def _complete_turn(self, node: TraceNode) -> None:
        """Its tool calls come first, then its commits, and then the rest in the log's order."""
        key, end = node["key"], self._ends.get(node["key"])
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

    def _add_call(self, key: str, turn: str, call: RecordedCall, logged: list[TraceNode]) -> None:
        text, by = one_line(call.description), f", by subagent {call.subagent}" if call.subagent else ""
        verdict = "allowed" if call.allowed else f"denied: {call.reason}"
        facts = _NodeFacts(call=call.description, allowed=call.allowed, reason=call.reason, trouble=not call.allowed)
        self._put(key, "tool_call", one_line(f"{one_line(text, 120)} ({verdict}{by})", 400), call.ts, [turn], **facts)
        for node in logged if "operator" in call.reason else ():
            if node["kind"] == "approval" and node["call"][:_MATCHED_LENGTH] == text[:_MATCHED_LENGTH]:
                logged.remove(node)
                node |= {"parent": key, "text": node["text"].removesuffix(f": {node['call']}")}
                self._children[key].append(node)
                return


def _key_of(event: AnyEvent) -> str:
    kind = event["kind"]
    if kind in (*_MAIL, "approval_asked", "approval_decided"):
        return str(event["id"])
    return str(event["turn"] if kind == "turn_started" else event.get("task") or f"event {event['seq']}")


def _turn_text(node: TraceNode, end: TurnEnded | None) -> str:
    parts = [f"{node['outcome']} after {max(end['ts'] - (node['ts'] or 0), 0) / 1000:,.1f} s" if end else "not ended"]
    if node["tokens"]:
        parts.append(f"{node['tokens']:,} tokens")
    if node["usd"]:
        parts.append(dollars(node["usd"]))
    why = f": {end['text']}" if end and end.get("text") else ""
    return one_line(f"{node['agent']}'s turn, {', '.join(parts)}{why}", 300)


def _turn_at(events: LogSnapshot, agent_id: str, first_ms: int, last_ms: int) -> AnyEvent | None:
    """The start of the agent's last turn that was open in this span."""
    found = None
    for event in events.holding(b'"actor":%b,"agent":' % needle(agent_id)):
        if event["kind"] == "turn_started" and event["ts"] <= last_ms:
            found = event
        elif event["kind"] == "turn_ended" and event["ts"] < first_ms:
            found = None
        elif event["ts"] > last_ms:
            break
    return found


class _Finder:
    """From what the user names to the event that a trace is about."""

    def __init__(self, events: LogSnapshot, git: Git, projects: Projects) -> None:
        self._events, self._git, self._projects = events, git, projects

    def find(self, name: str) -> _Traced:
        if event := self._by_id(name.strip().lower()):
            return _Traced(event)
        if found := self._projects.find(name.strip()):
            return self._of_project_commit(*found)
        if self._git.exists() and (commit := commits.resolve(self._git, name.strip())):
            return self._of_hive_commit(commit)
        raise HiveError(
            f"there is no message, task, turn or approval {name!r:.80}, and no agent's repository has such a commit",
            fix="`hive history` shows what there is",
        )

    def _by_id(self, key: str) -> AnyEvent | None:
        """Each thing is first named by the event that made it."""
        found = self._events.holding(needle(key))
        return next((event for event in found if key in (event.get("id"), event.get("turn"), event.get("task"))), None)

    def _of_hive_commit(self, key: str) -> _Traced:
        commit = commits.read_commits(self._git, key, 1)[0]
        if len(commit.events) > 1:
            raise HiveError(
                f"that commit holds {len(commit.events)} events", fix="trace one of the ids in its trailers"
            )
        event = self._events.numbered(commit.events[0]) if commit.events else None
        if event:
            named = [event.get("id"), event.get("task"), event.get("turn"), *event.get("ids", ())]
            origin = self._by_id(first) if (first := next(filter(None, named), None)) else None
            if origin := origin or _turn_at(self._events, event["actor"], event["ts"], event["ts"]):
                return _Traced(origin)
        raise HiveError(f"no request led to that commit of the hive: {commit.author}: {one_line(commit.subject, 80)}")

    def _of_project_commit(self, project: Project, commit: ProjectCommit) -> _Traced:
        merge = next((event for event in self._events.having("commit", commit.id) if event["kind"] == "merged"), None)
        if merge and "turn" in merge:
            return _Traced(merge)
        # The operator's own merge has no request behind it, but the work that it brought in has.
        work = project.commit(commit.parents[-1]) if merge and commit.parents else commit
        if work and (turn := self._turn_of(project, work)):
            return _Traced(turn, work)
        raise HiveError(f"no turn made commit {commit.id[: commits.SHORT]}, by {commit.author}: {commit.subject}")

    def _turn_of(self, project: Project, commit: ProjectCommit) -> AnyEvent | None:
        if commit.turn and (turn := self._by_id(commit.turn)):
            return turn
        ends = [event for event in self._events.holding(b'"commit_after"') if event["kind"] == "turn_ended"]
        # Agents that share a folder all see its HEAD move, so the author's own turns come first.
        ends.sort(key=lambda event: (event["agent"] != commit.author, event.get("commit_after") != commit.id))
        likely = [event for event in ends if event["ts"] >= commit.ts or event.get("commit_after") == commit.id]
        for ended in likely[:_MOST_TURNS_TRIED]:
            if any(made.id == commit.id for made in project.made_in(ended, _MOST_COMMITS_TRIED)):
                return self._by_id(ended["turn"])
        # The turn is still open, or was killed, or the commit has been rebased since.
        return _turn_at(self._events, commit.author, commit.ts, commit.ts + _SECOND - 1)
