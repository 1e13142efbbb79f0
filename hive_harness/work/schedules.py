"""Send agents their scheduled requests. They never pile up: the next is counted from the last one that was sent."""

import sqlite3
import time

from hive_harness.agents.definition import Agent
from hive_harness.mail.drafts import Draft
from hive_harness.mail.inboxes import Inboxes
from hive_harness.mail.ledger import Ledger
from hive_harness.mail.message import Act
from hive_harness.mail.post import Post
from hive_harness.store.events import Event, ScheduleSet
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, HUMAN

_DEFAULT_REQUEST = "It is time for your scheduled work. Do what your instructions say."
# A last run further ahead than this means that the clock was set back.
_CLOCK_SLACK = 60


class SchedulesView:
    schema = "CREATE TABLE schedules (agent TEXT PRIMARY KEY, rule, since, request);"

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        if event["kind"] == "schedule_set":
            change = "ON CONFLICT (agent) DO UPDATE SET rule = excluded.rule, since = excluded.since"
            sql = f"INSERT INTO schedules VALUES (?, ?, ?, NULL) {change}"
            index.execute(sql, (event["agent"], event["when"], event["ts"]))
        elif (event["kind"] == "message" or event["kind"] == "held") and "scheduled" in event:
            values = event["ts"], event["id"], event["to"]
            index.execute("UPDATE schedules SET since = ?, request = ? WHERE agent = ?", values)


class Schedules:
    def __init__(self, journal: Journal, ledger: Ledger, post: Post, inboxes: Inboxes) -> None:
        self._journal, self._ledger, self._post, self._inboxes = journal, ledger, post, inboxes

    def tend(self, agent: Agent, *, always_answers: bool) -> float | None:
        """Send the request if it is due. Gives the seconds until the next; None while the last is not finished."""
        if not (schedule := agent.schedule):
            return None
        with self._journal.locked():
            now = time.time()
            rows = self._journal.query("SELECT rule, since, request FROM schedules WHERE agent = ?", agent.id)
            if not rows or rows[0]["rule"] != schedule.when or rows[0]["since"] / 1000 > now + _CLOCK_SLACK:
                event = ScheduleSet(kind="schedule_set", actor=HARNESS, agent=agent.id, when=schedule.when)
                self._journal.append(event)
                return schedule.next_after(now) - now
            last = rows[0]["request"]
            is_unanswered = always_answers and self._ledger.open_job(last, agent.id)
            if last and (is_unanswered or self._inboxes.is_unread(agent.id, last)):
                return None
            if (left := schedule.next_after(rows[0]["since"] / 1000) - now) > 0:
                return left
            with self._post.batch() as batch:
                draft = Draft([agent.id], schedule.request or _DEFAULT_REQUEST, act=Act.REQUEST)
                batch.ask_for(HUMAN, draft, None, {"scheduled": schedule.when}, actor=HARNESS)
            return None
