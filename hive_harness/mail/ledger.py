"""Who sent what, and who still owes an answer, as the log tells it."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hive_harness.store.events import Event, MailDelivered, MailHandled, MailHeld, MailMoved, is_vendor_wait
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, HUMAN, owner_of


class Entry(NamedTuple):
    """A message, without its body."""

    id: str
    sender: str
    act: str
    subject: str
    conversation: str
    in_reply_to: str | None
    caused_by: str | None
    hops: int
    file: str
    held: str | None  # Why it is being held, if it is.
    refused_file: str | None  # Where the outbox file that this message refuses was put.

    @property
    def refused_owner(self) -> str | None:
        """Whose outbox that file was in."""
        return found[0] if (found := owner_of(self.refused_file or "")) else None


class Job(NamedTuple):
    """The answer that one recipient owes. A request to three recipients is three of these."""

    id: str
    owner: str
    asker: str
    act: str
    cause: str | None  # The job that the asker was serving.
    answer: str | None
    served: bool  # A turn has started on it.


class Filed(NamedTuple):
    """Mail that has left an inbox: handled, or set aside."""

    id: str
    ts: int
    file: str


class LedgerView:
    schema = """
        CREATE TABLE messages (
            id TEXT PRIMARY KEY, sender, act, subject, conversation, in_reply_to, caused_by, hops, file, held,
            refused_file
        ) WITHOUT ROWID;
        CREATE INDEX messages_by_conversation ON messages (conversation);
        CREATE INDEX messages_by_parent ON messages (in_reply_to) WHERE in_reply_to IS NOT NULL;
        CREATE INDEX messages_held ON messages (held) WHERE held IS NOT NULL;
        CREATE TABLE jobs (id TEXT, owner, asker, act, cause, answer, served, PRIMARY KEY (id, owner)) WITHOUT ROWID;
        CREATE INDEX jobs_by_cause ON jobs (cause) WHERE cause IS NOT NULL;
        CREATE INDEX jobs_open ON jobs (owner) WHERE answer IS NULL;
        CREATE TABLE conversations (id TEXT PRIMARY KEY, turns INTEGER);
        CREATE INDEX messages_refusing ON messages (caused_by) WHERE refused_file IS NOT NULL;
        CREATE TABLE heard (owner TEXT PRIMARY KEY, hops, ts) WITHOUT ROWID;
        CREATE TABLE newest_turn (id TEXT); INSERT INTO newest_turn VALUES ('');
        CREATE TABLE flagged (id TEXT PRIMARY KEY);
        CREATE TABLE aside (owner, id, reason, job, PRIMARY KEY (owner, id));
        CREATE TABLE filed (owner, id, ts, file, PRIMARY KEY (owner, id)) WITHOUT ROWID;
        CREATE TABLE sessions (owner TEXT PRIMARY KEY, is_open, last_job) WITHOUT ROWID;
        CREATE TABLE session_jobs (owner, job, conversation, turn, PRIMARY KEY (owner, job)) WITHOUT ROWID;
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        self._follow_session(index, event)
        match event["kind"]:
            case "message" | "held":
                self._add_message(index, event)
            case "dropped":
                index.execute("UPDATE messages SET held = NULL, file = ? WHERE id = ?", (event["file"], event["id"]))
            case "turn_started":
                self._count_turn(index, event["conversation"])
                index.execute("UPDATE newest_turn SET id = max(id, ?)", (event["turn"],))
                job = event.get("job"), event["agent"]
                index.execute("UPDATE jobs SET served = 1 WHERE id = ? AND owner = ?", job)
            case "turn_ended" if is_vendor_wait(event):
                index.execute("UPDATE conversations SET turns = turns - 1 WHERE id = ?", (event["conversation"],))
            case "handled":
                if event["agent"] == HUMAN:
                    index.executemany("DELETE FROM flagged WHERE id = ?", [(key,) for key in event["ids"]])
                self._file(index, event)
            case "set_aside":
                values = event["agent"], event["id"], event["reason"], event.get("job")
                index.execute("REPLACE INTO aside VALUES (?, ?, ?, ?)", values)
                self._file(index, event)
            case "reopened":
                job = event.get("job"), event["agent"]
                index.execute("UPDATE jobs SET answer = NULL WHERE id = ? AND owner = ?", job)
                index.execute("DELETE FROM filed WHERE owner = ? AND id = ?", (event["agent"], event["id"]))

    def _follow_session(self, index: sqlite3.Connection, event: Event) -> None:
        """Keep the jobs that each agent's session has had a turn on. One that failed may never have reached it."""
        match event["kind"]:
            case "turn_started":
                sql = "INSERT INTO sessions VALUES (?1, 0, ?2) ON CONFLICT (owner) DO UPDATE SET last_job = ?2"
                index.execute(sql, (event["agent"], event.get("job")))
            case "session_opened" | "session_dropped" | "agent_gone":
                is_open = event["kind"] == "session_opened"
                index.execute("UPDATE sessions SET is_open = ? WHERE owner = ?", (is_open, event["agent"]))
                index.execute("DELETE FROM session_jobs WHERE owner = ?", (event["agent"],))
            case "turn_ended" if event["outcome"] == "done":
                sql = """REPLACE INTO session_jobs
                    SELECT owner, last_job, ?, ? FROM sessions WHERE owner = ? AND is_open AND last_job IS NOT NULL"""
                index.execute(sql, (event["conversation"], event["turn"], event["agent"]))

    def _file(self, index: sqlite3.Connection, event: MailHandled | MailMoved) -> None:
        # Of a message's paths, the last is where it went.
        places = {str(path).rpartition("/")[2].removesuffix(".json"): path for path in event["files"]}
        rows = [(event["agent"], key, event["ts"], path) for key, path in places.items()]
        index.executemany("REPLACE INTO filed VALUES (?, ?, ?, ?)", rows)

    def _add_message(self, index: sqlite3.Connection, event: MailDelivered | MailHeld) -> None:
        key, sender, act, conversation = event["id"], event["from"], event["act"], event["conversation"]
        parent, cause = event.get("in_reply_to"), event.get("caused_by")
        row = key, sender, act, event["subject"], conversation, parent, cause, event["hops"], event["file"]
        index.execute(
            "REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*row, event.get("reason"), event.get("refused_file")),
        )
        if event.get("released"):
            index.execute("DELETE FROM conversations WHERE id = ?", (conversation,))
            index.execute("DELETE FROM jobs WHERE id = ?", (key,))
        elif parent and "turn" not in event and sender not in (HUMAN, HARNESS):
            # An agent that handles its own mail has no turns to count; each of its replies stands for one.
            self._count_turn(index, conversation)
        for owner in event.get("owed_by") or ():
            index.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, NULL, 0)", (key, owner, sender, act, cause))
        if "closes" in event:
            index.execute("UPDATE jobs SET answer = ? WHERE id = ? AND owner = ?", (key, parent, event["closes"]))
        if event["kind"] == "held":
            return
        for owner in event.get("delivered", ()):
            index.execute("REPLACE INTO heard VALUES (?, ?, ?)", (owner, event["hops"], event["ts"]))
        if event.get("needs_human"):
            index.execute("REPLACE INTO flagged VALUES (?)", (key,))

    def _count_turn(self, index: sqlite3.Connection, conversation: str) -> None:
        sql = "INSERT INTO conversations VALUES (?, 1) ON CONFLICT (id) DO UPDATE SET turns = turns + 1"
        index.execute(sql, (conversation,))


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self._query = journal.query

    def _entries(self, condition: str, *parameters: object) -> list[Entry]:
        return [Entry(*row) for row in self._query(f"SELECT * FROM messages WHERE {condition}", *parameters)]

    def _jobs(self, condition: str, *parameters: object) -> list[Job]:
        return [Job(*row) for row in self._query(f"SELECT * FROM jobs WHERE {condition}", *parameters)]

    def entry(self, message_id: str | None) -> Entry | None:
        return next(iter(self._entries("id = ?", message_id)), None) if message_id else None

    def newest_id(self) -> str:
        return str(self._query("SELECT max(id) FROM messages")[0][0] or "")

    def last_id_given(self) -> str:
        """To a message or to a turn."""
        return str(self._query("SELECT max(id, coalesce((SELECT max(id) FROM messages), '')) FROM newest_turn")[0][0])

    def conversation(self, conversation: str) -> list[Entry]:
        return self._entries("conversation = ? ORDER BY id", conversation)

    def newest(self, limit: int) -> list[Entry]:
        """Newest first. Costs what it gives, however much mail there is."""
        return self._entries("TRUE ORDER BY id DESC LIMIT ?", limit)

    def messages_in(self, conversation: str) -> int:
        return int(self._query("SELECT count(*) FROM messages WHERE conversation = ?", conversation)[0][0])

    def turns_in(self, conversation: str) -> int:
        return sum(row[0] for row in self._query("SELECT turns FROM conversations WHERE id = ?", conversation))

    def held(self) -> list[Entry]:
        return sorted(self._entries("held IS NOT NULL"))

    def is_held(self, message_id: str | None) -> bool:
        return bool((entry := self.entry(message_id)) and entry.held)

    def flagged(self) -> list[Entry]:
        """Mail with `needs_human` that the human has not handled."""
        return self._entries("id IN (SELECT id FROM flagged) ORDER BY id")

    def aside(self, owner: str, message_id: str) -> tuple[str, str | None]:
        """Why a message was set aside, and the job that was refused for it."""
        rows = self._query("SELECT reason, job FROM aside WHERE owner = ? AND id = ?", owner, message_id)
        return (rows[0][0], rows[0][1]) if rows else ("moved there by hand", None)

    def filed(self, owner: str, ids: Sequence[str]) -> list[Filed]:
        """Those of these messages that have left this inbox before."""
        sql = "SELECT id, ts, file FROM filed WHERE owner = ? AND id IN (SELECT value FROM json_each(?))"
        return [Filed(*row) for row in self._query(sql, owner, json.dumps(ids))] if ids else []

    def filers(self, among: Sequence[str]) -> list[str]:
        """Those of these mailboxes from which mail has ever been filed."""
        sql = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM filed WHERE filed.owner = value)"
        return [row[0] for row in self._query(sql, json.dumps(among))]

    def debts(self, job_id: str) -> list[Job]:
        return self._jobs("id = ?", job_id)

    def answered_by(self, message_id: str, job_id: str | None) -> list[Job]:
        return self._jobs("id = ? AND answer = ?", job_id, message_id)

    def open_job(self, job_id: str | None, owner: str) -> Job | None:
        found = self._jobs("id = ? AND owner = ? AND answer IS NULL", job_id, owner) if job_id else []
        return next(iter(found), None)

    def owed_by(self, owner: str) -> list[Job]:
        """The open jobs that have reached this mailbox."""
        return sorted(job for job in self._jobs("owner = ? AND answer IS NULL", owner) if not self.is_held(job.id))

    def owed_to(self, askers: Sequence[str], owner: str) -> Job | None:
        """The oldest open job that has reached this mailbox from one of these."""
        reached = "NOT EXISTS (SELECT 1 FROM messages WHERE messages.id = jobs.id AND held IS NOT NULL)"
        condition = f"owner = ? AND answer IS NULL AND asker IN (SELECT value FROM json_each(?)) AND {reached}"
        return next(iter(self._jobs(f"{condition} ORDER BY id LIMIT 1", owner, json.dumps(askers))), None)

    def was_asked_by(self, asker: str, owner: str) -> bool:
        return bool(self._query("SELECT 1 FROM jobs WHERE owner = ? AND asker = ? LIMIT 1", owner, asker))

    def finished_in(self, conversation: str, owner: str) -> list[Entry]:
        """The jobs of a thread that this mailbox no longer owes, oldest first."""
        is_finished = "EXISTS (SELECT 1 FROM jobs WHERE jobs.id = messages.id AND owner = ? AND answer IS NOT NULL)"
        return self._entries(f"conversation = ? AND {is_finished} ORDER BY id", conversation, owner)

    def session_jobs(self, owner: str, conversation: str) -> dict[str, str]:
        """The jobs of a thread that the agent's present session has had a whole turn on, each with its last turn."""
        sql = "SELECT job, turn FROM session_jobs WHERE owner = ? AND conversation = ?"
        return {row[0]: row[1] for row in self._query(sql, owner, conversation)}

    def oldest_debt(self, owner: str) -> Job | None:
        return next(iter(self._jobs("owner = ? AND answer IS NULL ORDER BY id LIMIT 1", owner)), None)

    def hops_heard(self, owner: str, since_ms: int) -> int | None:
        """The hops of the last mail that reached a mailbox, if that was recently."""
        rows = self._query("SELECT hops FROM heard WHERE owner = ? AND ts >= ?", owner, since_ms)
        return int(rows[0][0]) if rows else None

    def debtors(self) -> list[str]:
        return [row[0] for row in self._query("SELECT DISTINCT owner FROM jobs WHERE answer IS NULL")]

    def replies_to(self, message_id: str) -> list[Entry]:
        return self._entries("in_reply_to = ? AND held IS NULL ORDER BY id", message_id)

    def causes(self, message_id: str | None) -> Iterator[Entry]:
        """A message, the job that it was sent for, the job that that was sent for, and so on."""
        while entry := self.entry(message_id):
            yield entry
            # Ids only fall along a true chain; the test keeps an edited log from making a circle.
            message_id = entry.caused_by if (entry.caused_by or "") < entry.id else None

    def is_pending(self, job: Job) -> bool:
        """Whether the asker is still without an answer."""
        return job.answer is None or self.is_held(job.answer)

    def asked_for(self, job_id: str, asker: str) -> list[Job]:
        """What an agent asked of others while it served a job."""
        return self._jobs("cause = ? AND asker = ?", job_id, asker)

    def replies_for(self, job_id: str, asker: str) -> list[Entry]:
        """The delivered replies to those asks, and the refusals of asks that could not be sent. Oldest first."""
        asks = "SELECT id FROM jobs WHERE cause = ?1 AND asker = ?2"
        refusals = self._entries("caused_by = ? AND refused_file IS NOT NULL AND held IS NULL", job_id)
        own = [entry for entry in refusals if entry.refused_owner == asker]
        return sorted([*self._entries(f"in_reply_to IN ({asks}) AND held IS NULL", job_id, asker), *own])
