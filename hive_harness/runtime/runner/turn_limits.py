"""What stops a turn: its time-out, spending past a budget, and one failing call made again and again."""

import math
import threading
import time
from collections import Counter
from typing import NamedTuple

from hive_harness.agents.activity import OpenTurn
from hive_harness.agents.definition import Agent
from hive_harness.agents.spending import engine_of
from hive_harness.mail.turns import Ending
from hive_harness.parts import Parts
from hive_harness.providers import FaultError, Usage
from hive_harness.store.budgets import price_for
from hive_harness.store.events import UsageReported


class End(NamedTuple):
    """How a turn, or a run of an always-on program, ends. `text` is the final text, or what went wrong."""

    ending: Ending
    text: str
    retry_after: float | None = None
    fault: FaultError | None = None
    cause: str | None = None  # The class of the failure.


class UsageMeter:
    """Logs each report as it comes, so that a crash hides nothing and other agents see it at once."""

    def __init__(self, hive: Parts, agent: Agent, turn: OpenTurn | None) -> None:
        self._hive, self._agent, self._turn = hive, agent, turn
        self._lock = threading.Lock()
        self.total: Usage | None = None
        self.context_tokens: int | None = None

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
                context_tokens=self.context_tokens,
                turn=self._turn.id if self._turn else None,
                conversation=self._turn.conversation if self._turn else None,
            )
        )


class FailedCalls:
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


class TurnClock:
    """Times a turn's work. Time in which it waits for a reply or an approval is not work."""

    def __init__(self, hive: Parts, agent: Agent) -> None:
        self._hive, self._id, self._allowed = hive, agent.id, agent.settings.turn_timeout
        self._worked, self._since, self._is_working = 0.0, time.monotonic(), True

    def check(self) -> End | float:
        try:
            turn = self._hive.activity.of(self._id).turn
        except OSError:
            return 1
        if not turn or turn.interrupted:
            return End(Ending.INTERRUPTED, "the operator interrupted the turn")
        now = time.monotonic()
        self._worked += (now - self._since) * self._is_working
        self._since, self._is_working = now, not turn.awaited
        if not self._allowed or not self._is_working:
            return math.inf
        if self._worked >= self._allowed:
            return End(Ending.FAILED, f"the turn timed out after {self._allowed:g} s (turn_timeout)")
        return self._allowed - self._worked
