"""What a row stands for: it decides what is shown beside the row, and what the keys do."""

import re
from typing import NamedTuple

from hive_harness.agents.roster import identity_of
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import APPROVALS, TASKS, Layout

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
    alert: Alert | None = None
    unread: tuple[str, ...] = ()
    text: str = ""


# An error about a file starts with its place. A task's file, which may be named in any case, is in the fix.
_PLACE = re.compile(r"(/.+?):([0-9]+): ")
_FILE_TO_EDIT = re.compile(r"edit (/.+)")


def of_need(alert: Alert, layout: Layout) -> Target:
    agent, message, approval, task = alert.agent, alert.message, alert.approval, alert.task
    file, line = "", 0
    if place := _PLACE.match(alert.text):
        file, line = place[1], int(place[2])
    elif named := _FILE_TO_EDIT.match(alert.fix):
        file = named[1]
    elif approval or task:
        file = layout.path(f"{APPROVALS}/{approval}.json" if approval else f"{TASKS}/{task}.md")
    elif agent and not message:
        file = layout.path(identity_of(agent))
    return Target(NEED, "\n".join(map(str, alert)), agent, message, approval, task, file, line, alert)


def of_agent(agent_id: str, layout: Layout) -> Target:
    return Target(AGENT, agent_id, agent_id, file=layout.path(identity_of(agent_id)))
