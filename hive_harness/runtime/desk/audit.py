"""What happened, and why."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hive_harness.base.errors import HiveError
from hive_harness.base.jsonc import Json
from hive_harness.runtime.desk.counter import Counter
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import HARNESS

if TYPE_CHECKING:
    from hive_harness.audit.projects import Projects


class AuditDesk(Counter):
    def history(
        self,
        name: str | None = None,
        since: int = 0,
        until: int | None = None,
        kinds: Sequence[str] = (),
        pattern: str | None = None,
        limit: int = 0,
    ) -> list[Json]:
        """The timeline, oldest first. Times are in epoch ms."""
        from hive_harness.audit import history

        wanted = history.read_kinds(kinds), history.read_pattern(pattern) if pattern else None
        self._catch_up()
        return history.timeline(self._hive.journal, history.Selection(self._whose(name), since, until, *wanted, limit))

    def report(self, name: str | None, since: int, until: int | None = None) -> Json:
        """What each agent did in a span of time, and what is open now."""
        from hive_harness.audit.history import Selection, timeline
        from hive_harness.audit.report import Report

        hive, agent_id = self._hive, self._whose(name)
        self._catch_up()
        entries = timeline(hive.journal, Selection(agent_id, since, until))
        report = Report(hive.layout, hive.ledger, self._projects()).of(entries, agent_id)
        return {"since": since, "until": until or now_ms(), **report, "open": self._still_open(agent_id)}

    def trace(self, name: str) -> list[Json]:
        from hive_harness.audit.trace import trace

        return trace(self._hive.journal, self._hive.ledger, self._projects(), name)

    def _catch_up(self) -> None:
        """With no supervisor up, hand edits are committed first, so that they have their place in the timeline."""
        from hive_harness.audit.history import may_be_behind

        if not self._hive.supervisor() and may_be_behind(self._hive.layout):
            self._hive.router.route()
            self._hive.settle()

    def _projects(self) -> "Projects":
        from hive_harness.audit.projects import Projects

        return Projects(self._hive.roster)

    def _whose(self, name: str | None) -> str | None:
        """An agent that has left the hive still has a history."""
        from hive_harness.audit.events import Events

        if name is None:
            return None
        try:
            return self._hive.roster.mailbox(name)
        except HiveError:
            if (key := name.strip().lower()) == HARNESS or Events(self._hive.journal).tells_of(key):
                return key
            raise

    def _still_open(self, agent_id: str | None) -> Json:
        from hive_harness.runtime.status import alerts_of

        hive = self._hive
        with hive.journal.locked():
            owed = [
                job
                for owner in hive.ledger.debtors()
                if agent_id in (None, owner)
                for job in hive.ledger.owed_by(owner)
            ]
            jobs = [
                {"id": job.id, "owner": job.owner, "asker": job.asker, "subject": hive.inboxes.subject(job.id)}
                for job in sorted(owed)
            ]
            tasks = [
                task for task in hive.tasks.all() if task["status"] != "done" and agent_id in (None, task["owner"])
            ]
        return {"needs_you": [alert.to_dict() for alert in alerts_of(hive)], "jobs": jobs, "tasks": tasks}
