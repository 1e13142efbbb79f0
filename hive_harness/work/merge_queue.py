"""The merges that have been asked for, as the log tells them. Each request ends with exactly one event."""

import sqlite3

import orjson

from hive_harness.mail.ledger import Job
from hive_harness.mail.message import Act
from hive_harness.store.events import BranchQueued, Event, MergeOutcome
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS


class MergeQueueView:
    schema = """
        CREATE TABLE merges (seq INTEGER PRIMARY KEY, id TEXT UNIQUE, request BLOB, outcome BLOB);
        CREATE INDEX merges_pending ON merges (seq) WHERE outcome IS NULL;
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        if event["kind"] == "branch_queued":
            index.execute(
                "REPLACE INTO merges VALUES (?, ?, ?, NULL)", (event["seq"], event["id"], orjson.dumps(event))
            )
        elif event["kind"] in ("merged", "merge_rejected", "branch_dequeued"):
            index.execute("UPDATE merges SET outcome = ? WHERE id = ?", (orjson.dumps(event), event.get("request")))


class MergeQueue:
    def __init__(self, journal: Journal) -> None:
        self._query = journal.query

    def pending(self, repository: str | None = None) -> list[BranchQueued]:
        """Oldest first."""
        rows = self._query("SELECT request FROM merges WHERE outcome IS NULL ORDER BY seq")
        requests: list[BranchQueued] = [orjson.loads(row[0]) for row in rows]
        return [request for request in requests if repository in (None, request["repository"])]

    def is_pending(self, request_id: str) -> bool:
        return bool(self._query("SELECT 1 FROM merges WHERE id = ? AND outcome IS NULL", request_id))

    def outcome(self, request_id: str) -> MergeOutcome | None:
        rows = self._query("SELECT outcome FROM merges WHERE id = ? AND outcome IS NOT NULL", request_id)
        return orjson.loads(rows[0][0]) if rows else None

    def promised(self, job_id: str, asker: str) -> list[Job]:
        """The merges whose results are still to come as mail. Until then, the asker's job stays open."""
        asked = [one for one in self.pending() if (one.get("job"), one["actor"]) == (job_id, asker)]
        return [Job(one["id"], HARNESS, asker, Act.REQUEST, job_id, None, False) for one in asked if one["by_mail"]]
