"""What happened, and why."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hive_harness.base.errors import HiveError
from hive_harness.base.files import list_names
from hive_harness.runtime.desk.counter import Counter, Json
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import AGENTS, HARNESS, HUMAN, LOG, LOG_SEGMENTS, folder_of

if TYPE_CHECKING:
    from hive_harness.audit.projects import Projects

_GROWING = (AGENTS, HUMAN, HARNESS, LOG, LOG_SEGMENTS, "inbox", "outbox", "turns")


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
        """With no supervisor up, commit hand edits first. Not those in old mail: looking there costs as it grows."""
        hive = self._hive
        if not hive.supervisor():
            homes = ["", *(f"{folder_of(agent_id)}/" for agent_id in hive.roster.folders())]
            names = ((home, name) for home in homes for name in list_names(hive.layout.path(home)))
            hive.router.route()
            hive.settle({home + name for home, name in names if name not in _GROWING})

    def _projects(self) -> "Projects":
        from hive_harness.audit.projects import Projects

        return Projects(self._hive.roster)

    def _whose(self, name: str | None) -> str | None:
        """An agent that has left the hive still has a history."""
        if name is None:
            return None
        try:
            return self._hive.roster.mailbox(name)
        except HiveError:
            if (key := name.strip().lower()) == HARNESS or self._has_left(key):
                return key
            raise

    def _has_left(self, agent_id: str) -> bool:
        from hive_harness.audit.events import Events

        return any(Events(self._hive.journal).having("agent", agent_id))

    def _still_open(self, agent_id: str | None) -> Json:
        from hive_harness.runtime.overview import needs_you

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
        return {"needs_you": [need._asdict() for need in needs_you(hive)], "jobs": jobs, "tasks": tasks}
