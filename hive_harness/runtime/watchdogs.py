"""What stops a turn from the inside: spending past a budget, and one failing call made again and again."""

import threading
from collections import Counter
from dataclasses import asdict

from hive_harness.agents.activity import OpenTurn
from hive_harness.agents.definition import Agent
from hive_harness.agents.spending import engine_of
from hive_harness.hive import Hive
from hive_harness.providers import Usage
from hive_harness.store.budgets import price_for


class Meter:
    """Logs each report as it comes, so that a crash hides nothing and other agents see it at once."""

    def __init__(self, hive: Hive, agent: Agent, turn: OpenTurn | None) -> None:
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
        facts = asdict(usage) | {"usd": usd, "cached_tokens": usage.cached_tokens or None}
        if usd is None:
            facts["unpriced"] = usage.input_tokens + usage.output_tokens
        if self._turn:
            facts |= {"turn": self._turn.id, "conversation": self._turn.conversation}
        self._hive.journal.record("usage", agent.id, agent=agent.id, engine=engine_of(agent), **facts)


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
