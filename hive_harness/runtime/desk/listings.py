"""How things stand."""

import itertools

from hive_harness.agents.definition import traits_of
from hive_harness.agents.roster import identity_of
from hive_harness.base.disk_space import is_disk_full
from hive_harness.base.jsonc import Json
from hive_harness.runtime.desk.counter import Counter
from hive_harness.store.events import concerns, describe


class ListingsDesk(Counter):
    def status(self) -> Json:
        from hive_harness.runtime.status import status, status_without_room

        try:
            with self._hive.call():
                pass
            return status(self._hive)
        except OSError:
            if not is_disk_full(self._hive.root):
                raise
            return status_without_room(self._hive)

    def agents(self) -> list[Json]:
        return [self._hive.registry.entry(agent) for agent in self._hive.agents()]

    def agent(self, name: str) -> Json:
        from hive_harness.runtime.status import agent_status

        with self._hive.call():
            agent = self._hive.roster.named(name)
        return agent_status(self._hive, agent) | {
            "command": agent.command,
            "model": agent.model,
            "env": sorted(agent.env),
            "gated": traits_of(agent).gated,
            "blind_spots": list(traits_of(agent).blind_spots),
            "worktree": str(self._hive.layout.worktree(agent.id)) if agent.worktree else None,
            "sandbox": agent.sandbox and agent.sandbox._asdict(),
            "schedule": agent.schedule and agent.schedule.when,
            "budget": {limit.key.removeprefix("budget."): limit.amount for limit in agent.budget},
            "file": self._hive.layout.path(identity_of(agent.id)),
            "error": agent.error and agent.error.text,
            "instructions": agent.instructions,
        }

    def log(self, name: str | None, limit: int) -> list[Json]:
        """The newest events, oldest first, each with a `summary`."""
        hive = self._hive
        with hive.call(), hive.journal.locked():
            owner = name and hive.roster.mailbox(name)
            events = (event for event in hive.journal.log.newest_first() if not owner or concerns(event, owner))
            return [event | {"summary": describe(event)} for event in itertools.islice(events, limit or None)][::-1]

    def approvals(self) -> list[Json]:
        return self._hive.approvals.pending()

    def cost(self) -> Json:
        with self._hive.journal.locked():
            report = self._hive.spending.report()
            for conversation, figures in report["conversations"].items():
                figures["subject"] = self._hive.inboxes.subject(conversation)
        return report
