"""What the operator is told of trouble at a vendor. An alert's text stays the same while the trouble does."""

import time
from collections.abc import Iterator

from hive_harness.agents.definition import Agent
from hive_harness.agents.vendor_waits import NEEDS_A_FIX, QUOTAS, SET_UP, VendorWait
from hive_harness.parts import Parts
from hive_harness.providers import Cause
from hive_harness.store.alerts import Alert

_TROUBLES: dict[str, str] = {
    Cause.OUTAGE: "is down",
    Cause.RATE_LIMIT: "is rate-limited",
    Cause.CREDIT: "is out of credit",
    SET_UP: "cannot work",
    **dict.fromkeys(QUOTAS, "is out of quota"),
}


def _local(epoch_ms: int) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M %Z", time.localtime(epoch_ms / 1000))


def describe_wait(wait: VendorWait) -> str:
    when = f"until {_local(wait.until)}" if wait.is_told else f"since {_local(wait.since)}"
    return f"{wait.provider} {_TROUBLES.get(wait.cause, 'is unavailable')} {when}"


def vendor_alerts(hive: Parts, agents: list[Agent]) -> Iterator[Alert]:
    """One for each account that needs a fix, or that keeps mail waiting for long. A fallback at work wakes nobody."""
    by_id, told = {agent.id: agent for agent in agents}, set()
    for wait in hive.vendor_waits.recent():
        if (key := (wait.account, wait.cause)) in told:
            continue
        if wait.cause in NEEDS_A_FIX and wait.agent in by_id:
            whose = "fallback" if wait.cause == SET_UP else "provider"
            text = f"{wait.agent}'s {whose} {wait.provider} {_TROUBLES[wait.cause]}: {wait.text}"
            yield Alert("fault", text, f"{wait.fix}; then `hive restart {wait.agent}`", wait.agent)
        elif waiter := next((agent for agent in agents if _is_held_up(hive, agent, wait)), None):
            name = wait.agent if wait.agent in by_id else waiter.id
            fix = f"it goes on by itself; `hive restart {name}` tries now, and `fallback` can name another provider"
            yield Alert("vendor", f"{describe_wait(wait)}, so mail waits", fix, name)
        else:
            continue
        told.add(key)


def _is_held_up(hive: Parts, agent: Agent, wait: VendorWait) -> bool:
    if agent.paused or not wait.lasts(agent.settings.fallback_after):
        return False
    return hive.activity.of(agent.id).waits_for == wait.account and bool(hive.inboxes.unread(agent.id))
