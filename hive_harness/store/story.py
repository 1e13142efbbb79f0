"""What each kind of event says to a reader, and which files it changed: the words and contents of its commit."""

from collections import defaultdict

from hive_harness.base.text import counted, one_line
from hive_harness.store.layout import HELD, inbox_of
from hive_harness.store.log import Event

_SENTENCES = {
    "hive_created": "Create the hive",
    "supervisor_started": "The supervisor starts",
    "supervisor_stopped": "The supervisor stops",
    "agent_added": "Add agent {agent}",
    "agent_changed": "{agent}: {change}",
    "agent_found": "{agent} joins the hive",
    "agent_gone": "{agent} leaves the hive: its identity.md is gone",
    "agent_failed": "{agent} cannot work: {text}",
    "agent_retried": "{agent} may try again",
    "session_opened": "{agent} opens a new conversation with its model",
    "session_dropped": "{agent} will start a new conversation with its model",
    "message": "{from} → {to}: {act}: {subject}",
    "held": "{from} → {to}: held, {reason}: {subject}",
    "dropped": "Drop held mail {id}",
    "handled": "{agent} has handled {count}: {subject}",
    "set_aside": "{agent}: set aside, {reason}: {subject}",
    "reopened": "{agent} gets another try at: {subject}",
    "turn_started": "{agent} starts a turn: {subject}",
    "turn_waiting": "{agent} waits for {awaited}",
    "turn_resumed": "{agent} goes on",
    "turn_interrupted": "Interrupt {agent}",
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
    "merged": "{actor} merges hive/{agent} into hive/main",
    "merge_rejected": "Not merged: {text}",
    "run_started": "A run starts: {subject}",
    "run_ended": "The run ends: {outcome}",
    "usage": "{agent} uses {input_tokens} + {output_tokens} tokens",
    "takeover_started": "{actor} takes over {agent}'s conversation",
    "takeover_ended": "{actor} hands {agent}'s conversation back",
    "process_started": "{agent}'s program starts",
    "process_ended": "{agent}'s program ends: {text}",
}
KINDS = tuple(_SENTENCES)


def describe(event: Event) -> str:
    """One printable line."""
    words: dict[str, object] = defaultdict(str)
    words.update(
        {key: ", ".join(map(str, value)) if isinstance(value, list) else value for key, value in event.items()}
    )
    words["count"] = counted(len(event.get("ids") or ()), "message")
    return one_line(_SENTENCES.get(event["kind"], "{actor}: {kind}").format_map(words).rstrip(": "), 120)


def inbox_copies(event: Event) -> list[str]:
    """Where a `message` event put its copies. Each has the same bytes as the archived `event["file"]`."""
    return [f"{inbox_of(owner)}/{event['id']}.json" for owner in event.get("delivered", ())]


def touched(event: Event) -> list[str]:
    """The paths in `hive/` that an event created, changed or removed."""
    paths = list(event.get("files", ()))
    if event["kind"] == "message":
        paths += [event["file"], *inbox_copies(event)]
    if event["kind"] in ("held", "dropped") or event.get("released"):
        paths.append(f"{HELD}/{event['id']}.json")
    return paths


def concerns(event: Event, agent_id: str) -> bool:
    """Whether an event belongs in one agent's story."""
    return agent_id in (event["actor"], event.get("agent"), event.get("from"), *event.get("delivered", ()))
