"""What stops a turn from the inside: spending past a budget, and one failing call made again and again."""

import threading
from collections import Counter

from hive_harness.agents.activity import OpenTurn
from hive_harness.agents.definition import Agent
from hive_harness.agents.spending import engine_of
from hive_harness.parts import Parts
from hive_harness.providers import Usage
from hive_harness.store.budgets import price_for
from hive_harness.store.events import UsageReported


class Meter:
    """Logs each report as it comes, so that a crash hides nothing and other agents see it at once."""

    def __init__(self, hive: Parts, agent: Agent, turn: OpenTurn | None) -> None:
        self._hive, self._agent, self._turn = hive, agent, turn
        self._lock = threading.Lock()
        self.total: Usage | None = None

    def add(self, usage: Usage) -> None:
        agent, usd = self._agent, usage.usd
        if usd is None and (price := price_for(agent.settings.prices, usage.model, agent.model, agent.provider)):
            usd = price.of(usage.input_tokens, usage.cached_tokens, usage.output_tokens)
        with self._lock:
            before = self.total or Usage()
            tokens = before.input_tokens + usage.input_tokens, before.output_tokens + usage.output_tokens
            self.total = Usage(*tokens, before.usd if usd is None else (before.usd or 0) + usd)
        self._hive.journal.append(
            UsageReported(
                kind="usage",
                actor=agent.id,
                agent=agent.id,
                engine=engine_of(agent),
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                usd=usd,
                cached_tokens=usage.cached_tokens or None,
                model=usage.model,
                unpriced=usage.input_tokens + usage.output_tokens if usd is None else None,
                turn=self._turn.id if self._turn else None,
                conversation=self._turn.conversation if self._turn else None,
            )
        )


class Repeats:
    """Any new call that works is progress: a test that fails again after each new edit is no loop."""

    def __init__(self) -> None:
        self._failures: Counter[int] = Counter()
        self._worked: set[int] = set()

    def count(self, call: str, failed: bool) -> int:
        """How often this call has failed since the last progress."""
        key = hash(call)
        if failed:
            self._failures[key] += 1
        elif key in self._worked:
            del self._failures[key]
        else:
            self._worked.add(key)
            self._failures.clear()
        return self._failures[key]
