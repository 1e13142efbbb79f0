"""What a row stands for: it decides what is shown beside the row, and what the keys do."""

import re
from typing import NamedTuple

from hive_harness.agents.roster import identity_of
from hive_harness.store.layout import APPROVALS, TASKS, Layout
from hive_harness.store.needs import Need

AGENT, THREAD, TASK, NOTE, NEED, EVENTS = "agent", "thread", "task", "note", "need", "events"


class Target(NamedTuple):
    kind: str
    key: str
    """The same for as long as the thing lasts, so that the cursor stays on it when rows move."""
    agent: str = ""
    message: str = ""
    """What an answer, a release or a drop applies to."""
    approval: str = ""
    task: str = ""
    file: str = ""
    line: int = 0
    need: Need | None = None
    unread: tuple[str, ...] = ()
    text: str = ""


# An entry's `fix` is written by the harness, and names ids; its `text` may quote an agent, so only its start is read.
_IN_FIX = {
    "approval": re.compile(r"(?:mend the file, or )?hive approve (\S+)"),
    "message": re.compile(r"(?:hive release|hive thread|hive send .* --reply-to|run .* hive ack) (.+?)(?:,| \(| --|$)"),
    "agent": re.compile(r"(?:(?:make that folder, or )?hive agent edit|hive logs|hive send|run) ([a-z0-9_-]+)"),
    "task": re.compile(r"hive task \w+ ([^\s,]+)"),
}
_FAILED_AGENT = re.compile(r"([a-z0-9_-]+) cannot work: ")
_PLACE = re.compile(r"(/.+?):([0-9]+): ")
_FILE_TO_EDIT = re.compile(r"edit (/.+)")


def of_need(need: Need, layout: Layout) -> Target:
    ids = {name: found[1] for name, shape in _IN_FIX.items() if (found := shape.match(need.fix))}
    if need.kind == "fault":  # Its fix may be a provider's words.
        ids = {"agent": found[1]} if (found := _FAILED_AGENT.match(need.text)) else {}
    agent, message, approval, task = (ids.get(name, "") for name in ("agent", "message", "approval", "task"))
    agent = agent or approval.rpartition("-")[0]
    file, line = "", 0
    if place := _PLACE.match(need.text):
        file, line = place[1], int(place[2])
    elif named := _FILE_TO_EDIT.match(need.fix):
        file = named[1]
    elif approval or task:
        file = layout.path(f"{APPROVALS}/{approval}.json" if approval else f"{TASKS}/{task}.md")
    elif agent and not message:
        file = layout.path(identity_of(agent))
    return Target(NEED, "\n".join(need), agent, message, approval, task, file, line, need)


def of_agent(agent_id: str, layout: Layout) -> Target:
    return Target(AGENT, agent_id, agent_id, file=layout.path(identity_of(agent_id)))
