"""The runs of `hive run`, as the log tells them, so that one can be resumed after a stop or a crash."""

import sqlite3
from pathlib import Path
from typing import NamedTuple

import orjson

from hive_harness.store.events import Event, RunStarted
from hive_harness.store.journal import Journal


class Run(NamedTuple):
    job: str  # The goal's message; also its thread.
    seq: int
    lead: str
    members: list[str]
    cwd: Path
    base: str  # The user's commit when it started.
    check: str | None
    is_over: bool


class RunsView:
    schema = "CREATE TABLE runs (seq INTEGER PRIMARY KEY, job TEXT, event BLOB, is_over INTEGER);"

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        if event["kind"] == "run_started":
            index.execute("REPLACE INTO runs VALUES (?, ?, ?, 0)", (event["seq"], event["job"], orjson.dumps(event)))
        elif event["kind"] == "run_ended":
            index.execute("UPDATE runs SET is_over = 1")


def last_run(journal: Journal) -> Run | None:
    return _newest(journal, "TRUE")


def run_of(journal: Journal, conversation: str) -> Run | None:
    """The run whose goal began this thread."""
    return _newest(journal, "job = ?", conversation)


def _newest(journal: Journal, condition: str, *parameters: object) -> Run | None:
    sql = f"SELECT event, is_over FROM runs WHERE {condition} ORDER BY seq DESC LIMIT 1"
    for data, is_over in journal.query(sql, *parameters):
        facts: RunStarted = orjson.loads(data)
        team = facts["lead"], facts["members"], Path(facts["cwd"]), facts["base"], facts.get("check")
        return Run(facts["job"], facts["seq"], *team, bool(is_over))
    return None
