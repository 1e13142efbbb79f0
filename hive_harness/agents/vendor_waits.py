"""The vendor accounts that cannot be used just now, as the log tells it. One agent's wait holds for all on one."""

import sqlite3
from typing import NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.providers import Cause
from hive_harness.store.events import Event, ProviderAvailable
from hive_harness.store.journal import Journal, now_ms
from hive_harness.store.layout import HUMAN

SET_UP = "set_up"
"""The cause of a wait for a fallback that cannot work, such as one that is not logged in."""
NEEDS_A_FIX = (Cause.CREDIT, SET_UP)
QUOTAS = (Cause.QUOTA, Cause.MODEL_QUOTA)
_OF_EVERY_MODEL = (Cause.OUTAGE, Cause.RATE_LIMIT, Cause.QUOTA)
# Trouble that nobody has met for this long after its wait is taken to be over.
_FORGOTTEN_AFTER_MS = 2 * 3600 * 1000


class VendorWait(NamedTuple):
    account: str
    model: str
    agent: str  # Who met it.
    provider: str
    cause: str
    text: str
    fix: str | None
    since: int  # Epoch ms: when the trouble began, when it was last met, and when to try again.
    met: int
    until: int
    is_told: bool  # The vendor named `until`.

    def lasts(self, seconds: float) -> bool:
        return self.until - self.since >= seconds * 1000

    def is_long(self, seconds: float) -> bool:
        """Whether a fallback should take over."""
        return self.cause in (*QUOTAS, *NEEDS_A_FIX) or self.lasts(seconds)


class VendorWaitsView:
    schema = """
        CREATE TABLE vendor_waits (
            account, model, agent, provider, cause, text, fix, since, met, until, is_told,
            PRIMARY KEY (account, model, agent)
        );
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        if event["kind"] == "provider_unavailable":
            who = event["account"], event.get("model") or "", event["agent"], event["provider"]
            why = event["cause"], event["text"], event.get("fix")
            when = event["since"], event["ts"], event["retry_at"], bool(event.get("is_told"))
            index.execute("REPLACE INTO vendor_waits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", who + why + when)
        elif event["kind"] == "provider_available":
            sql = "DELETE FROM vendor_waits WHERE account = ? AND (model = ? OR until <= ?)"
            index.execute(sql, (event["account"], event.get("model") or "", event["ts"]))
        elif event["kind"] == "agent_retried" and event["actor"] == HUMAN:
            index.execute("DELETE FROM vendor_waits")  # The operator may have fixed any of them; one request tells.


class VendorWaits:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def recent(self) -> list[VendorWait]:
        """Oldest first. One that has run out stays until the vendor has answered again."""
        sql = "SELECT * FROM vendor_waits WHERE until > ?1 - ?2 AND met <= ?1 ORDER BY since, met"
        return [VendorWait(*row) for row in self._journal.query(sql, now_ms(), _FORGOTTEN_AFTER_MS)]

    def binding(self, account: str, agent: Agent, *, of_model_alone: bool = False) -> VendorWait | None:
        """The longest wait that an agent must keep before it calls its model."""

        def binds(wait: VendorWait) -> bool:
            if wait.model == (agent.model or ""):
                return wait.cause != SET_UP or wait.agent == agent.id
            return wait.cause in _OF_EVERY_MODEL and not of_model_alone

        waits = (wait for wait in self.recent() if wait.account == account and wait.until > now_ms() and binds(wait))
        return max(waits, key=lambda wait: wait.until, default=None)

    def began(self, account: str, cause: str) -> int | None:
        """When this trouble was first met, if it has not ended since."""
        return next((wait.since for wait in self.recent() if (wait.account, wait.cause) == (account, cause)), None)

    def lift(self, account: str, agent: Agent, asked_at: int) -> None:
        """The vendor has answered a call that was made after `asked_at`. A wait that is newer than that stays."""
        with self._journal.locked():
            waits = [wait for wait in self.recent() if wait.account == account]
            ends = any(wait.model == (agent.model or "") or wait.until <= now_ms() for wait in waits)
            if ends and all(wait.met <= asked_at for wait in waits):
                event = ProviderAvailable(
                    kind="provider_available", actor=agent.id, agent=agent.id, account=account, provider=agent.provider
                )
                self._journal.append({**event, "model": agent.model})
