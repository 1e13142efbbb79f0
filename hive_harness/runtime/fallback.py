"""Which provider an agent's next turn runs on: its own, a fallback, or none until a wait is over."""

import os
from collections.abc import Iterator
from dataclasses import replace

from hive_harness.agents.activity import State
from hive_harness.agents.definition import Agent, on_fallback, traits_of
from hive_harness.agents.spending import engine_of, require_price
from hive_harness.agents.vendor_waits import VendorWait
from hive_harness.parts import Parts
from hive_harness.providers import FaultError, load_provider
from hive_harness.providers.installed import account_of
from hive_harness.runtime.launch import own_variables, require_ready
from hive_harness.runtime.vendor_alerts import describe_wait
from hive_harness.store.events import AgentWaits, ProviderSwitched
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import HARNESS

_LONG_WAIT_MS = 60_000


def account_for(agent: Agent) -> str:
    """Raises FaultError."""
    return account_of(agent.provider, {**os.environ, **own_variables(agent)}, agent.model, agent.command)


def fallbacks_of(agent: Agent) -> Iterator[Agent]:
    """The agent on each of its fallbacks. A program has none, and a list for the whole hive may name its own model."""
    for fallback in agent.settings.fallback if traits_of(agent).converses else ():
        if fallback != (agent.provider, agent.model, agent.command):
            yield replace(agent, **fallback._asdict())


def require_usable(hive: Parts, agent: Agent, stand_in: Agent) -> None:
    """Raise FaultError unless `stand_in` can do the agent's work, under the same policy and budget."""
    traits = load_provider(stand_in.provider).traits
    if not traits.converses or (traits_of(agent).gated and not traits.gated):
        raise FaultError(f"`{stand_in.provider}` is no model whose calls pass the policy", "take it out of `fallback`")
    require_price(stand_in, hive.spending.limits(agent))
    require_ready(hive, stand_in)


class Choice:
    """Who takes the agent's next turn. Make it, and act on it, under one hold of the journal's lock."""

    def __init__(self, hive: Parts, agent: Agent, state: State) -> None:
        self._hive, self._agent, self._state = hive, agent, state
        self._waits: list[VendorWait] = []
        self.chosen = self._choose()
        """The agent on the provider to use. None if it must wait."""

    def _choose(self) -> Agent | None:
        agent, waits = self._agent, self._hive.vendor_waits
        if not waits.recent():
            return agent
        try:
            own_account = account_for(agent)
        except FaultError:
            return agent  # The check before its turn reports that.
        for candidate in (agent, *fallbacks_of(agent)):
            account, is_own = account_for(candidate), candidate is agent
            # Whoever names another model of the same account means it for when the first is not to be had.
            if wait := waits.binding(account, candidate, of_model_alone=not is_own and account == own_account):
                self._waits.append(wait)
                if not wait.is_long(agent.settings.fallback_after):
                    break
            elif is_own or self._is_usable(candidate):
                return candidate
        return None

    def _is_usable(self, stand_in: Agent) -> bool:
        try:
            require_usable(self._hive, self._agent, stand_in)
        except FaultError:
            return False
        return True

    def long_wait(self) -> str | None:
        """What it waits for, if that takes so long that its goal should give up its slot."""
        wait = None if self.chosen else min(self._waits, key=lambda wait: wait.until)
        return describe_wait(wait) if wait and wait.until - wait.met >= _LONG_WAIT_MS else None

    def log_wait(self) -> float:
        """Say what the agent waits for, unless the log says that already. Gives the seconds that are left."""
        state, wait = self._state, min(self._waits, key=lambda wait: wait.until)
        all_are_long = all(wait.is_long(self._agent.settings.fallback_after) for wait in self._waits)
        account = self._waits[0].account if all_are_long else wait.account
        if (state.not_before, state.waits_for) != (wait.until, account):
            event = AgentWaits(
                kind="agent_waits",
                actor=HARNESS,
                agent=self._agent.id,
                account=account,
                retry_at=wait.until,
                text=describe_wait(wait),
            )
            self._hive.journal.append(event)
        return (wait.until - now_ms()) / 1000

    def log_switch(self) -> None:
        """Call it before the turn begins. The runner takes the provider from the log."""
        agent, chosen = self._agent, self.chosen or self._agent
        is_fallback = chosen is not agent
        if self._state.fallback == ([chosen.provider, chosen.model, chosen.command] if is_fallback else None):
            return
        event = ProviderSwitched(
            kind="provider_switched",
            actor=HARNESS,
            agent=agent.id,
            before=engine_of(on_fallback(agent, self._state.fallback)),
            after=engine_of(chosen),
            provider=chosen.provider,
            model=chosen.model,
            command=chosen.command if is_fallback else None,
            is_fallback=is_fallback,
            reason=describe_wait(self._waits[-1]) if is_fallback else "the wait is over",
        )
        self._hive.journal.append(event)
