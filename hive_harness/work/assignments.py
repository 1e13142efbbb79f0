"""Who gave which task to whom, as the log tells it. An assignment is live until its outcome is filed."""

import sqlite3
from typing import NamedTuple

from hive_harness.store.events import Event
from hive_harness.store.journal import Journal


class Assignment(NamedTuple):
    task: str
    owner: str
    assigner: str
    cause: str | None
    """The job that the assigner was serving."""
    claimed: bool
    """The owner took it, and needs no request."""
    request: str | None
    """The message that woke the owner; None while the task waits for others."""
    state: str
    """`live`; `settled`; or `revived`, when its request was set aside and has been released."""


class AssignmentsView:
    schema = """
        CREATE TABLE assignments (task TEXT PRIMARY KEY, owner, assigner, cause, claimed, request, state);
        CREATE INDEX assignments_live ON assignments (task) WHERE state != 'settled';
        CREATE TABLE task_numbers (number INTEGER PRIMARY KEY);
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        match event["kind"]:
            case "reopened":
                index.execute("UPDATE assignments SET state = 'revived' WHERE request = ?", (event.get("job"),))
            case "message" | "held" if "task" in event:
                index.execute("UPDATE assignments SET request = ? WHERE task = ?", (event["id"], event["task"]))
            case "task_added" | "task_changed" if "assigned" in event:
                values = event["task"], event["assigned"], event["actor"], event.get("job"), event.get("claimed", False)
                index.execute("REPLACE INTO assignments VALUES (?, ?, ?, ?, ?, NULL, 'live')", values)
            case "task_changed" if "settled" in event:
                state = "settled" if event["settled"] else "live"
                index.execute("UPDATE assignments SET state = ? WHERE task = ?", (state, event["task"]))
        if event["kind"] == "task_added" and "number" in event:
            index.execute("REPLACE INTO task_numbers VALUES (?)", (event["number"],))


def assignments(journal: Journal) -> dict[str, Assignment]:
    return {row[0]: Assignment(*row) for row in journal.query("SELECT * FROM assignments WHERE state != 'settled'")}


def highest_number(journal: Journal) -> int:
    """So that the id of a task that was deleted is not given out again."""
    return int(journal.query("SELECT max(number) FROM task_numbers")[0][0] or 0)
