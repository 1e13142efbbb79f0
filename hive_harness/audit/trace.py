"""The tree of one piece of work: from the goal or request, through each delegation, turn, tool call and approval."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TypedDict, Unpack, cast

from hive_harness.audit import commits, goal_steps
from hive_harness.audit.commits import SHORT, Commit, Project
from hive_harness.audit.events import GOAL_KINDS, LogSnapshot, as_logged, valid_event
from hive_harness.audit.records import RecordedCall, RecordedNote, read_record
from hive_harness.base.dates import without_leading_date
from hive_harness.base.errors import HiveError
from hive_harness.base.text import dollars, one_line
from hive_harness.history.git import Git
from hive_harness.parts import Parts
from hive_harness.store import events
from hive_harness.store.events import AnyEvent, Event, TurnEnded, describe
from hive_harness.store.goal_records import Goal
from hive_harness.store.layout import HARNESS, HUMAN

_MAIL = ("message", "held")
_MOVES = ("set_aside", "reopened", "dropped")
_IN_A_TURN = (
    *(*_MAIL, "usage", "turn_ended", "approval_asked", "task_added", "task_changed"),
    *("merged", "merge_rejected", "branch_dequeued", "memory_added", "board_added", "state_changed"),
)
_MATCHED_LENGTH = 100
_MOST_TURNS_TRIED, _MOST_COMMITS_TRIED = 50, 5000
# A commit's time is cut to whole seconds, so within one second the kind decides the order.
_SECOND = 1000
_RANKS = {"damaged": -4, "note": -3, "tool_call": -2, "commit": -1}

_Sender = TypedDict("_Sender", {"from": str}, total=False)


class _NodeFacts(_Sender, total=False):
    ref: str | None
    trouble: bool
    """Every node has these two. The rest are those of a message, a turn, a call or approval, a commit and a note."""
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
    line: int
    note: str


class TraceNode(_NodeFacts):
    key: str
    parent: str | None
    kind: str
    text: str
    ts: int | None
    target: bool
    depth: int


def trace(hive: Parts, name: str) -> list[TraceNode]:
    """The nodes in reading order."""
    log, tree = LogSnapshot(hive.journal), _Tree(hive)
    target, commit = _find(hive, log, name.strip())
    seeds, steps = _seeds(hive, log, target), []
    if goal := _goal_behind(hive, target, seeds):
        seeds |= goal_steps.threads_of(log, goal)
        steps = [(event, None) for event in goal_steps.events_of(log, goal)]
        tree.plant(goal, steps[0][0]["ts"] if steps else None)
    others = (pair for pair in _related(log, seeds) if pair[0]["kind"] not in GOAL_KINDS)
    for event, turn in heapq.merge(steps, others, key=lambda pair: pair[0]["seq"]):
        tree.add(event, turn)
    return tree.around(target, commit)


def _goal_behind(hive: Parts, event: AnyEvent, threads: set[str]) -> Goal | None:
    """A run's tree starts at its request, unless its goal is what was asked about."""
    if event["kind"] in GOAL_KINDS:
        return hive.goals.find(event["goal"])
    return next((goal for goal in map(hive.goals.of_thread, sorted(threads)) if goal and not goal.is_run), None)


def _values(event: AnyEvent, *keys: str) -> list[str]:
    return [event[key] for key in keys if event.get(key)]


def _seeds(hive: Parts, log: LogSnapshot, event: AnyEvent) -> set[str]:
    """The threads and tasks that lead up to an event."""
    seeds = set(_values(event, "conversation", "task"))
    message_id = event["id"] if event["kind"] in _MAIL else event.get("job")
    if "conversation" not in event and (turn := _turn_at(log, event["actor"], event["ts"], event["ts"])):
        seeds.update(_values(turn, "conversation"))
        message_id = turn.get("job")
    seen, first = set(), None
    while message_id not in seen and (entry := hive.ledger.entry(message_id)):
        seen.add(message_id)
        seeds.add(entry.conversation)
        first, message_id = entry.id, entry.caused_by or entry.in_reply_to
    return seeds.union(_values(next(log.having("id", first), {}), "task") if first else ())


def _related(log: LogSnapshot, seeds: set[str]) -> Iterator[tuple[Event, str | None]]:
    """The events of some threads and tasks, and of those that they lead to, each with the turn that it fell in."""
    ids: set[str] = set()
    open_turns: dict[str, str] = {}
    for data in map(log.content, log.names):
        # An approval or a note names no thread: it is known by the turn that was open.
        if not open_turns and not any(as_logged(seed) in data for seed in seeds):
            continue
        for event in filter(None, map(valid_event, data.splitlines())):
            turn = open_turns.get(event["actor"]) if event["kind"] in _IN_A_TURN else None
            if event["kind"] in ("turn_started", "turn_ended", "agent_gone"):
                open_turns.pop(str(event.get("agent")), None)
            links, own_id = _values(event, "conversation", "task"), _values(event, "id")
            if turn or not seeds.isdisjoint(links) or not ids.isdisjoint(own_id):
                seeds.update(links)
                ids.update(own_id)
                if event["kind"] == "turn_started":
                    open_turns[event["agent"]] = event["turn"]
                yield event, turn


class _Tree:
    """A node's parent is always there before it, so even an edited log cannot make a cycle."""

    def __init__(self, hive: Parts) -> None:
        self._hive = hive
        self._nodes: dict[str, TraceNode] = {}
        self._children: dict[str | None, list[TraceNode]] = defaultdict(list)
        self._goal: str | None = None
        """The key of the goal's node, if there is one. What has no other parent stands below it."""
        self._ends: dict[str, TurnEnded] = {}
        self._decisions: dict[str, str] = {}
        """What an approval's node says when it stands below its tool call."""

    def _put(
        self, key: str, kind: str, text: str, ts: int | None, parents: list[str | None], **facts: Unpack[_NodeFacts]
    ) -> TraceNode:
        """A node that is there already stays as it is."""
        if key not in self._nodes:
            parent = next((parent for parent in (*parents, self._goal) if parent in self._nodes), None)
            node = {"key": key, "parent": parent, "kind": kind, "text": text, "ts": ts}
            self._nodes[key] = cast(TraceNode, node | {"ref": None, "trouble": False, "target": False} | facts)
            self._children[parent].append(self._nodes[key])
        return self._nodes[key]

    def plant(self, goal: Goal, ts: int | None) -> None:
        text = one_line(f"goal {goal.id}, {goal.status}: {goal.title}", 300)
        self._goal = self._put(f"goal {goal.id}", "goal", text, ts, [], ref=goal.id)["key"]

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
                    text, is_blocked = f"{key} {one_line(event.get('change', ''))}", event.get("change") == "is blocked"
                    self._put(f"event {event['seq']}", kind, text, ts, [key], trouble=is_blocked)
            case _ if kind in GOAL_KINDS:
                if step := goal_steps.step_of(cast(events.GoalEvent, event)):
                    self._put(
                        key, kind, step.text, ts, [], ref=step.commit and step.commit[:SHORT], trouble=step.trouble
                    )
            case _ if kind in (*_MOVES, *_IN_A_TURN):
                ref = event["commit"][:SHORT] if event["kind"] == "merged" else None
                is_trouble = kind in (*_MOVES, "merge_rejected")
                self._put(key, kind, describe(event), ts, [*_values(event, "id"), turn], ref=ref, trouble=is_trouble)

    def _add_mail(self, event: events.MailDelivered | events.MailHeld, turn: str | None) -> None:
        key, is_trouble = event["id"], event["kind"] == "held" or event["act"] == "refuse"
        if key in self._nodes:
            self._put(f"event {event['seq']}", "released", "released by the operator", event["ts"], [key])
            return
        parents = [event.get("task"), turn, event.get("in_reply_to"), event.get("caused_by")]
        node = self._put(key, "message", describe(event), event["ts"], parents, ref=key, trouble=is_trouble)
        node |= {"from": event["from"], "to": event.get("to"), "act": event["act"], "subject": event["subject"]}

    def _add_to_turn(self, event: TurnEnded | events.UsageReported) -> None:
        if not (node := self._nodes.get(event.get("turn") or "")) or node["kind"] != "turn":
            return
        if event["kind"] == "turn_ended":
            node |= {"outcome": event.get("outcome"), "trouble": event.get("outcome") != "done"}
            self._ends[node["key"]] = event
        else:
            node["tokens"] += event.get("input_tokens", 0) + event.get("output_tokens", 0)
            if (usd := event.get("usd")) is not None:
                node["usd"] = (node["usd"] or 0) + usd

    def _add_approval(self, event: events.ApprovalAsked | events.ApprovalDecided, turn: str | None) -> None:
        subject, key, decision = one_line(event["subject"]), event["id"], "waits for approval"
        if event["kind"] == "approval_decided":
            who = {HUMAN: "the operator", HARNESS: "the harness"}.get(event["actor"], event["actor"])
            decision = f"{event.get('outcome')} by {who}" + (f" ({event['reason']})" if event.get("reason") else "")
        self._decisions[key] = one_line(decision, 300)
        node = self._put(key, "approval", "", event["ts"], [turn], ref=key, call=subject)
        node |= {"text": one_line(f"{decision}: {subject}", 300), "trouble": event.get("decision") == "deny"}

    def around(self, event: AnyEvent, commit: Commit | None) -> list[TraceNode]:
        """The whole tree that an event is in. Only now are records and repositories read."""
        node = target = self._put(_key_of(event), event["kind"], describe(event), event["ts"], [])
        while node["parent"]:
            node = self._nodes[node["parent"]]
        ordered, stack = [], [(node, 0)]
        while stack:
            node, depth = stack.pop()
            children = self._children[node["key"]]
            if node["kind"] == "turn":
                self._complete_turn(node)
            elif node["kind"] == "message":
                node["awaits"] = [job.owner for job in self._hive.ledger.debts(node["key"]) if not job.answer]
            if node is target:
                (self._add_commit(commit, node["key"]) if commit else node)["target"] = True
            if node["kind"] == "turn":
                children.sort(key=lambda child: ((child["ts"] or 0) // _SECOND, _RANKS.get(child["kind"], 0)))
            ordered.append(node | {"depth": depth})
            stack += [(child, depth + 1) for child in reversed(children)]
        return ordered

    def _add_commit(self, commit: Commit, turn: str) -> TraceNode:
        by = "" if commit.author == self._nodes[turn].get("agent") else f" by {one_line(commit.author)}"
        key, text = f"{turn} {commit.id}", f"commit{by}: {commit.subject}"
        return self._put(key, "commit", text, commit.ts, [turn], ref=commit.id[:SHORT], commit=commit.id)

    def _complete_turn(self, node: TraceNode) -> None:
        key, end = node["key"], self._ends.get(node["key"])
        record = read_record(self._hive.layout, node["record"])
        node["text"] = _turn_text(node, end)
        if record.error and end:
            self._put(f"{key} record", "damaged", one_line(record.error), None, [key], trouble=True)
        for number, note in enumerate(record.notes, 1):
            self._add_note(f"{key} note {number}", node, note)
        calls = [self._add_call(f"{key} call {number}", key, call) for number, call in enumerate(record.calls, 1)]
        for approval in [child for child in self._children[key] if child["kind"] == "approval"]:
            self._move_below_its_call(approval, calls)
        for commit in commits.commits_of_turn(self._hive, end, record.cwd) if end else ():
            self._add_commit(commit, key)

    def _add_note(self, key: str, turn: TraceNode, note: RecordedNote) -> None:
        text, ref = f"was given the note: {one_line(without_leading_date(note.text), 120)}", f"{note.agent}:{note.line}"
        self._put(
            key, "note", text, turn["ts"], [turn["key"]], ref=ref, agent=note.agent, line=note.line, note=note.text
        )

    def _add_call(self, key: str, turn: str, call: RecordedCall) -> TraceNode:
        by = f", by subagent {call.subagent}" if call.subagent else ""
        verdict = "allowed" if call.allowed else f"denied: {call.reason}"
        text = one_line(f"{one_line(call.description, 120)} ({verdict}{by})", 400)
        facts = _NodeFacts(call=call.description, allowed=call.allowed, reason=call.reason, trouble=not call.allowed)
        return self._put(key, "tool_call", text, call.ts, [turn], **facts)

    def _move_below_its_call(self, approval: TraceNode, calls: list[TraceNode]) -> None:
        """That is the last such call before the approval was asked for or, where calls have no times, the first."""
        earlier = (call for call in calls if (call["ts"] or 0) <= (approval["ts"] or 0))
        alike = [call for call in earlier if one_line(call["call"]).startswith(approval["call"][:_MATCHED_LENGTH])]
        if call := max(alike, key=lambda call: call["ts"] or 0, default=None):
            calls.remove(call)
            self._children[approval["parent"]].remove(approval)
            self._children[call["key"]].append(approval)
            approval |= {"parent": call["key"], "text": self._decisions[approval["key"]]}


def _key_of(event: AnyEvent) -> str:
    if event["kind"] == "goal_added":
        return f"goal {event['goal']}"
    if event["kind"] in (*_MAIL, "approval_asked", "approval_decided"):
        return str(event["id"])
    return str(event["turn"] if event["kind"] == "turn_started" else event.get("task") or f"event {event['seq']}")


def _turn_text(node: TraceNode, end: TurnEnded | None) -> str:
    parts = [f"{node['outcome']} after {max(end['ts'] - (node['ts'] or 0), 0) / 1000:,.1f} s" if end else "not ended"]
    if node["tokens"]:
        parts.append(f"{node['tokens']:,} tokens")
    if node["usd"]:
        parts.append(dollars(node["usd"]))
    why = f": {end['text']}" if end and end.get("text") else ""
    return one_line(f"{node['agent']}'s turn, {', '.join(parts)}{why}", 300)


def _turn_at(log: LogSnapshot, agent_id: str, first_ms: int, last_ms: int) -> AnyEvent | None:
    """The start of the agent's last turn that was open in this span."""
    found = None
    for event in log.containing(b'"actor":%b,"agent":' % as_logged(agent_id)):
        if event["kind"] == "turn_started" and event["ts"] <= last_ms:
            found = event
        elif event["kind"] == "turn_ended" and event["ts"] < first_ms:
            found = None
        elif event["ts"] > last_ms:
            break
    return found


def _find(hive: Parts, log: LogSnapshot, name: str) -> tuple[AnyEvent, Commit | None]:
    """The event that a trace is about, and if `name` is a commit that the event led to, that commit."""
    if event := _by_id(log, name.lower()):
        return event, None
    if (goal := hive.goals.find(name.lower())) and (added := next(goal_steps.events_of(log, goal), None)):
        return added, None
    if url := re.match(r"https?://.*/(?:pulls?|issues)/\d+", name):  # Also the address of one of its tabs.
        if linked := goal_steps.with_link(log, url[0]):
            return linked, None
        raise HiveError(f"no goal of this hive has {one_line(url[0])}", fix="see `hive goal list --all`")
    folders = [*(str(agent.cwd) for agent in hive.roster.all()), *hive.goals.repositories()]
    projects = map(Project, dict.fromkeys(folders))
    found = {commit.id: (project, commit) for project in projects if (commit := project.commit(name))}
    if len(found) > 1:
        raise HiveError(f"{name!r:.80} is a commit in {len(found)} of the agents' repositories", fix="give its full id")
    if found:
        return _cause_of_project_commit(hive, log, *found.popitem()[1])
    if (git := Git(hive.layout)).exists() and (key := commits.resolve(git, name)):
        return _cause_of_hive_commit(log, commits.read_commits(git, key)[0]), None
    raise HiveError(f"there is no message, goal, task, turn, approval or commit {name!r:.80}", fix="see `hive history`")


def _by_id(log: LogSnapshot, key: str) -> AnyEvent | None:
    """Each thing is first named by the event that made it."""
    found = log.containing(as_logged(key))
    return next((event for event in found if key in _values(event, "id", "turn", "task")), None)


def _cause_of_hive_commit(log: LogSnapshot, commit: Commit) -> AnyEvent:
    if event := commits.chief_event(log, commit):
        if event["kind"] in GOAL_KINDS:
            return event
        named = _values(event, "id", "task", "turn") or (event.get("ids") if event["kind"] == "handled" else None)
        if origin := (named and _by_id(log, named[0])) or _turn_at(log, event["actor"], event["ts"], event["ts"]):
            return origin
    raise HiveError(f"no request led to that commit of the hive: {commit.author}: {one_line(commit.subject, 80)}")


def _cause_of_project_commit(
    hive: Parts, log: LogSnapshot, project: Project, commit: Commit
) -> tuple[AnyEvent, Commit | None]:
    if event := goal_steps.with_link(log, commit.id) or goal_steps.acceptance_of(hive, log, commit):
        return event, commit
    merge = next((event for event in log.having("commit", commit.id) if event["kind"] == "merged"), None)
    if merge and "turn" in merge:
        return merge, None
    # The operator's own merge has no request behind it, but the work that it brought in has.
    work = project.commit(commit.parents[-1]) if merge and commit.parents else commit
    if work and (turn := _turn_of(log, project, work)):
        return turn, work
    if checked := goal_steps.naming(log, "commit", commit):  # As the harness's merge of the lead's work.
        return checked, commit
    raise HiveError(f"no turn made commit {commit.id[:SHORT]}, by {commit.author}: {commit.subject}")


def _turn_of(log: LogSnapshot, project: Project, commit: Commit) -> AnyEvent | None:
    if (named := commit.trailers("Hive-Turn")) and (turn := _by_id(log, named[0])):
        return turn
    ends = [event for event in log.containing(b'"commit_after"') if event["kind"] == "turn_ended"]
    # Agents that share a folder all see its HEAD move, so the author's own turns come first.
    ends.sort(key=lambda event: (event["agent"] != commit.author, event.get("commit_after") != commit.id))
    likely = [event for event in ends if event["ts"] >= commit.ts or event.get("commit_after") == commit.id]
    for ended in likely[:_MOST_TURNS_TRIED]:
        if any(made.id == commit.id for made in project.made_in(ended, _MOST_COMMITS_TRIED)):
            return _by_id(log, ended["turn"])
    # The turn is still open, or was killed, or the commit has been rebased since.
    return _turn_at(log, commit.author, commit.ts, commit.ts + _SECOND - 1)
