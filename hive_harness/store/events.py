"""The events of the log: the fields of each kind, the sentence that describes it, and the files that it changed.

The kinds and their fields are released: add to them, and rename nothing. A field that is None is not stored.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

from hive_harness.base.text import counted, one_line
from hive_harness.store.layout import HELD, MAIN, inbox_of


class _Fields(TypedDict, total=False):
    seq: int
    ts: int  # The journal adds these two: the event's number, and the time in epoch ms.
    files: list[str]  # The paths in `hive/` that go into its commit.


class _Event(_Fields):
    actor: str


class _AgentEvent(_Event):
    agent: str


class Imported(_Fields, total=False):
    origin: str
    digest: str  # What `hive import` made it from.


class HiveChanged(_Event):
    kind: Literal["hive_created", "supervisor_started", "supervisor_stopped"]


class FilesChanged(_Event, Imported):
    kind: Literal["restored", "imported", "library_changed"]
    change: str
    agent: NotRequired[str | None]
    restored_to: NotRequired[str]


class Trusted(_Event):
    kind: Literal["trusted"]
    folder: str


class StateChanged(_Event):
    kind: Literal["state_changed"]
    agent: NotRequired[str | None]
    key: str


class NoteAdded(_Event):
    kind: Literal["memory_added", "board_added"]
    agent: NotRequired[str]
    size: NotRequired[int]  # Of its file, with this note at the end. By that each note gets a commit of its own.
    subject: str


class AgentMarked(_AgentEvent):
    kind: Literal[
        "agent_added",
        "agent_found",
        "agent_gone",
        "agent_retried",
        "session_compacted",
        "takeover_ended",
        "process_started",
    ]


class AgentChanged(_AgentEvent):
    kind: Literal["agent_changed", "worktree_changed"]
    change: str


class AgentPlaced(_AgentEvent):
    kind: Literal["agent_placed"]
    node: NotRequired[str | None]  # With none, it works on the hive's machine again.


class AgentFailed(_AgentEvent):
    kind: Literal["agent_failed"]
    text: str
    fix: str
    signature: str


class SessionOpened(_AgentEvent):
    kind: Literal["session_opened", "takeover_started"]
    session: str
    provider: NotRequired[str | None]


class SessionDropped(_AgentEvent):
    kind: Literal["session_dropped"]
    reason: NotRequired[str]


class _VendorEvent(_AgentEvent):
    account: str  # Equal for agents that draw on one account. It holds no secret.


class ProviderUnavailable(_VendorEvent):
    kind: Literal["provider_unavailable"]
    provider: str
    model: NotRequired[str | None]
    cause: str
    text: str
    fix: NotRequired[str | None]
    since: int
    retry_at: int
    is_told: NotRequired[bool | None]  # The vendor named that time.


class ProviderAvailable(_VendorEvent):
    kind: Literal["provider_available"]
    provider: str
    model: NotRequired[str | None]


class AgentWaits(_VendorEvent):
    kind: Literal["agent_waits"]
    retry_at: int
    text: str


class ProviderSwitched(_AgentEvent):
    kind: Literal["provider_switched"]
    before: str
    after: str  # Each is a provider, with its model if one is named.
    provider: str
    model: NotRequired[str | None]
    command: NotRequired[str | None]
    is_fallback: bool
    reason: str


class ScheduleSet(_AgentEvent):
    kind: Literal["schedule_set"]
    when: str


class MailFacts(Imported, total=False):
    """What is known of a message beyond its own keys."""

    closes: str | None  # The agent whose job it answers.
    turn: str | None
    refused_file: str
    task: str
    scheduled: str
    released: bool
    corrects: str  # The agent that `hive steer` sent it to.


Envelope = TypedDict(
    "Envelope",
    {
        "id": str,
        "from": str,
        "to": str | list[str],
        "act": str,
        "subject": str,
        "conversation": str,
        "in_reply_to": NotRequired[str | None],
        "caused_by": NotRequired[str | None],
        "hops": int,
        "needs_human": NotRequired[bool | None],
        "owed_by": NotRequired[list[str] | None],
    },
)


class MailDelivered(_Event, Envelope, MailFacts):
    kind: Literal["message"]
    delivered: list[str]
    file: str


class MailHeld(_Event, Envelope, MailFacts):
    kind: Literal["held"]
    reason: str
    file: str


class MailDropped(_Event):
    kind: Literal["dropped"]
    id: str
    file: str


class MailHandled(_AgentEvent):
    kind: Literal["handled"]
    ids: list[str]
    subject: str


class MailMoved(_AgentEvent):
    kind: Literal["set_aside", "reopened"]
    id: str
    subject: str
    reason: NotRequired[str | None]
    job: NotRequired[str | None]
    rewound_from: NotRequired[list[str]]  # If git has brought the mail back: the commits that main was moved from.


class Backoff(_Fields, total=False):
    retry_at: int
    setbacks: int


class CommitRange(_Fields, total=False):
    """The project's commits between which a turn's work lies."""

    commit_before: str | None
    commit_after: str


class TurnFacts(CommitRange, total=False):
    cause: str | None  # The class of its failure.
    context_tokens: int | None
    node: str | None


class TurnStarted(_AgentEvent):
    kind: Literal["turn_started"]
    turn: str
    subject: str
    job: NotRequired[str | None]
    messages: list[str]
    conversation: str
    hops: int
    record: str
    signature: str


class TurnWaiting(_AgentEvent):
    kind: Literal["turn_waiting"]
    id: str
    awaited: str | list[str]


class TurnResumed(_AgentEvent):
    kind: Literal["turn_resumed"]
    id: str
    received: NotRequired[list[str] | None]


class TurnInterrupted(_AgentEvent):
    kind: Literal["turn_interrupted"]
    turn: str


class TurnSteered(_AgentEvent):
    kind: Literal["turn_steered"]
    turn: str
    id: str
    subject: str


class TurnEnded(_AgentEvent, TurnFacts, Backoff):
    kind: Literal["turn_ended"]
    outcome: str
    text: NotRequired[str | None]
    turn: str
    subject: str
    conversation: str


class ProcessEnded(_AgentEvent, Backoff):
    kind: Literal["process_ended"]
    text: str


class UsageReported(_AgentEvent):
    kind: Literal["usage"]
    engine: str
    input_tokens: int
    output_tokens: int
    usd: NotRequired[float | None]
    cached_tokens: NotRequired[int | None]
    model: NotRequired[str | None]
    unpriced: NotRequired[int | None]  # Its tokens, if there is no `usd`.
    context_tokens: NotRequired[int | None]
    turn: NotRequired[str | None]
    conversation: NotRequired[str | None]


class ApprovalAsked(_AgentEvent):
    kind: Literal["approval_asked"]
    id: str
    subject: str


class ApprovalDecided(_AgentEvent):
    kind: Literal["approval_decided"]
    id: str
    subject: str
    decision: str
    reason: str
    outcome: str
    attribution: NotRequired[str | None]


class AssignmentFacts(Imported, total=False):
    assigned: str
    job: str | None
    claimed: bool | None
    settled: bool


class TaskAdded(_Event, AssignmentFacts):
    kind: Literal["task_added"]
    task: str
    number: NotRequired[int | None]
    subject: str


class TaskChanged(_Event, AssignmentFacts):
    kind: Literal["task_changed"]
    task: str
    change: str
    subject: NotRequired[str]


class _MergeEvent(_AgentEvent):
    into: NotRequired[str | None]  # A goal's branch. Without it, that is hive/main.
    turn: NotRequired[str | None]
    conversation: NotRequired[str | None]


class BranchQueued(_MergeEvent):
    kind: Literal["branch_queued"]
    id: str
    repository: str  # Its shared git folder.
    tip: str  # The commit to merge. What the agent commits later is not part of it.
    job: NotRequired[str | None]
    by_mail: bool  # Whether the result is sent as mail if nobody waits for it.


class MergeFacts(_MergeEvent):
    request: NotRequired[str]  # The id of its `branch_queued`.


class Merged(MergeFacts):
    kind: Literal["merged"]
    commit: str


class MergeRejected(MergeFacts):
    kind: Literal["merge_rejected"]
    text: str
    details: NotRequired[str]  # What the agent is asked to do.


class BranchDequeued(MergeFacts):
    """Neither merged nor rejected. With no `text`, there was nothing left to merge."""

    kind: Literal["branch_dequeued"]
    text: NotRequired[str | None]
    fix: NotRequired[str | None]


class RunStarted(_Event):
    kind: Literal["run_started"]
    job: str
    subject: str
    lead: str
    members: list[str]
    cwd: str
    base: str
    check: NotRequired[str | None]


class RunEnded(_Event):
    kind: Literal["run_ended"]
    job: str
    outcome: str


GoalEventKind = Literal[
    "goal_added", "goal_changed", "goal_started", "goal_checked", "goal_reviewed", "goal_revised", "goal_ended"
]


class GoalEvent(_Event):
    kind: GoalEventKind
    goal: str
    subject: str
    status: str  # The goal's, after this event.
    change: str
    facts: dict[str, Any]  # The fields of the goal's record that it sets.
    conversation: NotRequired[str | None]


TurnEvent = TurnStarted | TurnWaiting | TurnResumed | TurnInterrupted | TurnSteered | TurnEnded
MergeOutcome = Merged | MergeRejected | BranchDequeued
Event = (
    (HiveChanged | FilesChanged | Trusted | StateChanged | NoteAdded)
    | (AgentMarked | AgentChanged | AgentFailed | SessionOpened | ScheduleSet | ProcessEnded | UsageReported)
    | (AgentPlaced | SessionDropped | ProviderUnavailable | ProviderAvailable | AgentWaits | ProviderSwitched)
    | (MailDelivered | MailHeld | MailDropped | MailHandled | MailMoved)
    | (TurnEvent | ApprovalAsked | ApprovalDecided)
    | (TaskAdded | TaskChanged | BranchQueued | MergeOutcome | RunStarted | RunEnded | GoalEvent)
)
"""Testing `kind` tells a type checker which it is."""

AnyEvent = Mapping[str, Any]
"""For code that treats all kinds alike, a later release's too. mypy takes seconds to `map` over an `Event`."""

_SENTENCES = {
    "hive_created": "Create the hive",
    "supervisor_started": "The supervisor starts",
    "supervisor_stopped": "The supervisor stops",
    "agent_added": "Add agent {agent}",
    "agent_changed": "{agent}: {change}",
    "agent_found": "{agent} joins the hive",
    "agent_gone": "{agent} leaves the hive: its identity.md is gone",
    "agent_failed": "{agent} cannot work: {text}",
    "agent_placed": "{agent} moves to {node}",
    "agent_retried": "{agent} may try again",
    "session_opened": "{agent} starts a new session",
    "session_dropped": "{agent} will start a new session: {reason}",
    "session_compacted": "{agent}'s session is compacted",
    "provider_unavailable": "{provider} fails {agent}, {cause}: {text}",
    "provider_available": "{provider} answers again",
    "agent_waits": "{agent} waits: {text}",
    "provider_switched": "{agent} switches from {before} to {after}: {reason}",
    "message": "{from} → {to}: {act}: {subject}",
    "held": "{from} → {to}: held, {reason}: {subject}",
    "dropped": "Drop held mail {id}",
    "handled": "{agent} has handled {count}: {subject}",
    "set_aside": "{agent}: set aside, {reason}: {subject}",
    "reopened": "{agent} gets another try at: {subject}",
    "turn_started": "{agent} starts a turn: {subject}",
    "turn_waiting": "{agent} waits for {awaited}",
    "turn_resumed": "{agent} continues",
    "turn_interrupted": "Interrupt {agent}",
    "turn_steered": "{agent} is corrected within its turn: {subject}",
    "turn_ended": "{agent} ends a turn, {outcome}: {subject}",
    "approval_asked": "{agent} asks for approval: {subject}",
    "approval_decided": "{agent} is {outcome}: {subject}",
    "trusted": "Trust the policy of {folder}",
    "state_changed": "Change state: {key}",
    "memory_added": "{agent} notes: {subject}",
    "restored": "{change}",
    "imported": "{change}",
    "library_changed": "{change}",
    "task_added": "Add task {task}: {subject}",
    "task_changed": "Task {task} {change}: {subject}",
    "board_added": "{actor} adds to the board: {subject}",
    "schedule_set": "{agent} is on the schedule {when}",
    "worktree_changed": "{agent} {change}",
    "branch_queued": "{actor} puts hive/{agent} in the merge queue",
    "branch_dequeued": "hive/{agent} leaves the merge queue: {text}",
    "merged": "{actor} merges hive/{agent} into {into}",
    "merge_rejected": "Not merged: {text}",
    "run_started": "A run starts: {subject}",
    "run_ended": "The run ends: {outcome}",
    "goal_added": "Add goal {goal}: {subject}",
    "goal_changed": "Goal {goal} {change}",
    "goal_started": "Goal {goal} starts: {subject}",
    "goal_checked": "Goal {goal} {change}",
    "goal_reviewed": "Goal {goal} {change}",
    "goal_revised": "Goal {goal} {change}",
    "goal_ended": "Goal {goal} {change}",
    "usage": "{agent} uses {input_tokens} + {output_tokens} tokens",
    "takeover_started": "{actor} takes over {agent}'s session",
    "takeover_ended": "{actor} hands {agent}'s session back",
    "process_started": "{agent}'s program starts",
    "process_ended": "{agent}'s program ends: {text}",
}
KINDS = tuple(_SENTENCES)


def describe(event: AnyEvent) -> str:
    """One printable line."""
    words: dict[str, object] = defaultdict(str, into=MAIN, node="the hive's machine")
    words.update(
        {key: ", ".join(map(str, value)) if isinstance(value, list) else value for key, value in event.items()}
    )
    words["count"] = counted(len(event.get("ids") or ()), "message")
    return one_line(_SENTENCES.get(event["kind"], "{actor}: {kind}").format_map(words).rstrip(": "), 120)


def is_vendor_wait(event: TurnEnded) -> bool:
    """Whether the vendor ended the turn. Such a turn counts toward no limit, as it is tried again."""
    return "cause" in event and event["outcome"] in ("rate_limited", "unavailable")


def inbox_copies(event: AnyEvent) -> list[str]:
    """Where a `message` event put its copies. Each has the same bytes as the archived `event["file"]`."""
    return [f"{inbox_of(owner)}/{event['id']}.json" for owner in event.get("delivered", ())]


def touched(event: AnyEvent) -> list[str]:
    """The paths in `hive/` that an event created, changed or removed."""
    paths = list(event.get("files", ()))
    if event["kind"] == "message":
        paths += [event["file"], *inbox_copies(event)]
    if event["kind"] in ("held", "dropped") or event.get("released"):
        paths.append(f"{HELD}/{event['id']}.json")
    return paths


def concerns(event: AnyEvent, agent_id: str) -> bool:
    """Whether an event belongs in one agent's history."""
    return agent_id in (event["actor"], event.get("agent"), event.get("from"), *event.get("delivered", ()))
