"""What is done about each class of failure: wait, replace the session, count an attempt, or tell the operator."""

from hive_harness.agents.activity import State
from hive_harness.agents.definition import Agent
from hive_harness.agents.vendor_waits import NEEDS_A_FIX, QUOTAS, SET_UP
from hive_harness.base.text import clip, one_line
from hive_harness.mail.turns import RATE_LIMIT_BACK_OFF, Ending, back_off
from hive_harness.parts import Parts
from hive_harness.providers import Cause
from hive_harness.runtime.fallback import account_for, fallbacks_of
from hive_harness.runtime.runner.host import AgentHost
from hive_harness.runtime.runner.turn_limits import End
from hive_harness.store.events import ProviderUnavailable
from hive_harness.store.journal import now_ms

# All in seconds.
_RETRY_WITHOUT_RESET = 1800
_LONGEST_TOLD_WAIT = 35 * 86400
_SHORTEST_PAUSE, _LONGEST_PAUSE_IN_OUTAGE, _LONGEST_PAUSE_IN_LIMIT = 0.1, 120, 300


def handle_failure(hive: Parts, host: AgentHost, agent: Agent, before: State, end: End) -> End:
    """Gives the ending that the turn should have. `agent` is on the provider used, and `before` is from its start."""
    if cause := _cause_of_wait(agent, before, end):
        return _wait(hive, agent, cause, end)
    # A request that is refused twice for no known reason may be refused for something in the session.
    if end.cause == Cause.SESSION or (end.cause == Cause.REQUEST and before.last_cause == Cause.REQUEST):
        host.drop_session(one_line(end.text))
        if end.cause == Cause.SESSION and before.session and before.session_provider == agent.provider:
            return end._replace(ending=Ending.STOPPED)  # Only what fails in a new session too is the mail's fault.
    return end


def _cause_of_wait(agent: Agent, state: State, end: End) -> str | None:
    if end.ending is Ending.RATE_LIMITED:
        return end.cause or Cause.RATE_LIMIT
    if end.ending is Ending.FAILED and end.cause == Cause.OUTAGE:
        return end.cause
    # With a fallback, a fault must not stop the agent, as another provider may do.
    if end.fault and end.cause == Cause.CREDIT and (state.fallback or any(fallbacks_of(agent))):
        return end.cause
    return SET_UP if end.fault and state.fallback else None


def _wait(hive: Parts, agent: Agent, cause: str, end: End) -> End:
    account, now = account_for(agent), now_ms()
    told = end.retry_after if 0 < (end.retry_after or 0) < _LONGEST_TOLD_WAIT else None
    with hive.journal.locked():
        state = hive.activity.of(agent.id)
        # The agent's own time counts too: if its mail alone makes the vendor fail, the others' calls end each wait.
        own = state.unserved_since if state.last_cause == cause else None
        since = min(filter(None, [hive.vendor_waits.began(account, cause), own, now]))
        seconds = told or _pause(agent, cause, state.setbacks + 1, (now - since) / 1000)
        event = ProviderUnavailable(
            kind="provider_unavailable",
            actor=agent.id,
            agent=agent.id,
            account=account,
            provider=agent.provider,
            model=agent.model,
            cause=cause,
            text=one_line(clip(end.text, 400), 500),
            fix=end.fault.fix if end.fault else None,
            since=since,
            retry_at=now + int(seconds * 1000),
            is_told=bool(told and (cause in QUOTAS or told >= agent.settings.fallback_after)) or None,
        )
        hive.journal.append(event)
    ending = Ending.RATE_LIMITED if end.ending is Ending.RATE_LIMITED else Ending.UNAVAILABLE
    return End(ending, end.text, seconds, cause=cause)


def _pause(agent: Agent, cause: str, setbacks: int, lasted: float) -> float:
    """As long again as the trouble has lasted, so the pauses double whichever agents meet it."""
    if cause in (*QUOTAS, *NEEDS_A_FIX):
        return _RETRY_WITHOUT_RESET
    if cause == Cause.RATE_LIMIT:
        return min(max(back_off(RATE_LIMIT_BACK_OFF, setbacks), lasted), _LONGEST_PAUSE_IN_LIMIT)
    return min(max(back_off(agent.settings.retry_delay, setbacks), lasted, _SHORTEST_PAUSE), _LONGEST_PAUSE_IN_OUTAGE)
