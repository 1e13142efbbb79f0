"""What has been spent, as the log tells it, and whether a budget allows more."""

import json
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, NotRequired, TypedDict

from hive_harness.agents.definition import Agent, traits_of
from hive_harness.providers import FaultError
from hive_harness.store.budgets import Limit, price_for
from hive_harness.store.events import Event, TurnEnded, TurnStarted, UsageReported, is_vendor_wait
from hive_harness.store.goal_records import STATUSES, Goal, GoalRecords
from hive_harness.store.journal import Journal, now_ms

_SUMS = "total(usd) AS usd, total(tokens) AS tokens, total(turns) AS turns, total(unpriced) AS unpriced"
_COLUMNS = "usd, tokens, turns, unpriced"
_ADD = ", ".join(f"{name} = {name} + excluded.{name}" for name in _COLUMNS.split(", "))
_ADD_GIVEN = ", ".join(f"{name} = {name} + ?" for name in _COLUMNS.split(", "))
_MOST_THREADS = 1000
# Sums of cents are not exact in binary.
_ROUNDING = 1e-9


def _day_of(epoch_ms: int) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(epoch_ms / 1000))


def engine_of(agent: Agent) -> str:
    """What is learnt about a price holds for as long as this stays the same."""
    return f"{agent.provider} {agent.model or ''}".strip()


class SpendingView:
    """A `usage` event has either `usd`, or `unpriced`: its tokens, whose price is unknown."""

    schema = f"""
        CREATE TABLE spent (agent TEXT, day TEXT, model TEXT, {_COLUMNS}, PRIMARY KEY (agent, day, model));
        CREATE TABLE unpriced (agent TEXT PRIMARY KEY, engine, model);
        CREATE TABLE spent_on (conversation TEXT PRIMARY KEY, {_COLUMNS});
        CREATE TABLE switches (seq INTEGER PRIMARY KEY, ts, agent, earlier, later, reason, {_COLUMNS});
        CREATE INDEX switches_by_agent ON switches (agent, seq);
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        if event["kind"] == "turn_started":
            self._add(index, event, "", (0, 0, 1, 0))
        elif event["kind"] == "turn_ended" and is_vendor_wait(event):
            self._add(index, event, "", (0, 0, -1, 0))
        elif event["kind"] == "provider_switched":
            switch = event["seq"], event["ts"], event["agent"], event["before"], event["after"], event["reason"]
            index.execute("REPLACE INTO switches VALUES (?, ?, ?, ?, ?, ?, 0, 0, 0, 0)", switch)
        elif event["kind"] == "usage":
            tokens = event.get("input_tokens", 0) + event.get("output_tokens", 0)
            if "usd" in event:
                index.execute("DELETE FROM unpriced WHERE agent = ?", (event["agent"],))
            elif tokens:
                values = event["agent"], event.get("engine"), event.get("model")
                index.execute("REPLACE INTO unpriced VALUES (?, ?, ?)", values)
            amounts = event.get("usd") or 0, tokens, 0, event.get("unpriced") or 0
            self._add(index, event, event.get("model") or "", amounts)

    def _add(
        self,
        index: sqlite3.Connection,
        event: TurnStarted | TurnEnded | UsageReported,
        model: str,
        amounts: tuple[float, ...],
    ) -> None:
        key = event["agent"], _day_of(event["ts"]), model
        sql = f"INSERT INTO spent VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (agent, day, model) DO UPDATE SET {_ADD}"
        index.execute(sql, key + amounts)
        if conversation := event.get("conversation"):
            sql = f"INSERT INTO spent_on VALUES (?, ?, ?, ?, ?) ON CONFLICT (conversation) DO UPDATE SET {_ADD}"
            index.execute(sql, (conversation, *amounts))
        sql = f"UPDATE switches SET {_ADD_GIVEN} WHERE seq = (SELECT max(seq) FROM switches WHERE agent = ?)"
        index.execute(sql, (*amounts, event["agent"]))


class Spend(TypedDict):
    usd: float | None  # What is known, and None if nothing is: an unknown price is never a zero.
    tokens: int
    turns: int
    unpriced_tokens: int
    subject: NotRequired[str]  # Of a thread.


class Switch(Spend):
    """A change of provider, with what the agent spent from then until its next one."""

    ts: int
    agent: str
    before: str
    after: str
    reason: str


class GoalSpend(Spend):
    title: str
    status: str
    project: str  # Its `project`, or else its repository's folder.
    members: list[str]  # Empty for a run, whose agents do other work too.
    thread: str | None


class CostReport(Spend):
    goals: dict[str, GoalSpend]  # Each that has started, oldest first.
    projects: dict[str, Spend]  # The sums of their goals.
    agents: dict[str, Spend]
    days: dict[str, Spend]
    conversations: dict[str, Spend]
    switches: list[Switch]


def _figures(row: sqlite3.Row) -> Spend:
    unpriced = int(row["unpriced"])
    turns = max(int(row["turns"]), 0)  # One that began yesterday may have been taken back today.
    usd = round(row["usd"], 6) if row["usd"] or not unpriced else None
    return {"usd": usd, "tokens": int(row["tokens"]), "turns": turns, "unpriced_tokens": unpriced}


def _sum(parts: Collection[Spend]) -> Spend:
    usd, unpriced = sum(part["usd"] or 0.0 for part in parts), sum(part["unpriced_tokens"] for part in parts)
    return {
        "usd": round(usd, 6) if usd or not unpriced else None,
        "tokens": sum(part["tokens"] for part in parts),
        "turns": sum(part["turns"] for part in parts),
        "unpriced_tokens": unpriced,
    }


def _by_project(goals: Iterable[GoalSpend]) -> dict[str, Spend]:
    groups = defaultdict(list)
    for goal in goals:
        groups[goal["project"]].append(goal)
    return {project: _sum(groups[project]) for project in sorted(groups)}


def _project_of(goal: Goal) -> str:
    """By the shared git folder, so that the subfolders and worktrees of one repository count together."""
    folder, name = os.path.split(goal.repository or "")
    return goal.keys.get("project") or (folder if name == ".git" else goal.repository or "")


def _switch(row: sqlite3.Row) -> Switch:
    _, ts, agent, before, after, reason = row[:6]
    return {"ts": ts, "agent": agent, "before": before, "after": after, "reason": reason, **_figures(row)}


class _Binding(NamedTuple):
    limit: Limit
    used: float
    whose: str
    fix: str


def no_price(limit: Limit, name: str, verb: str = "cannot") -> FaultError:
    fix = f'under [prices] in hive.toml, write "{name}" = {{ input = DOLLARS, output = DOLLARS }}'
    return FaultError(f"{limit.key} {verb} be enforced, as the price of {name} is unknown", fix)


def require_price(agent: Agent, limits: Iterable[Limit]) -> None:
    """Raise FaultError if one of these is in dollars, and the agent's model would report none."""
    traits, limit = traits_of(agent), next((limit for limit in limits if limit.measure == "usd"), None)
    has_price = traits.reports_dollars or price_for(agent.settings.prices, agent.model, agent.provider)
    if limit and traits.converses and not has_price:
        raise no_price(limit, agent.model or agent.provider, "could not")


class Spending:
    def __init__(self, journal: Journal, goals: GoalRecords) -> None:
        self._journal, self._query, self._goals = journal, journal.query, goals

    def report(self) -> CostReport:
        """The totals, and the same by goal, project, agent and day, and by thread and switch (the newest 1,000)."""
        with self._journal.locked():
            newest = f"SELECT * FROM spent_on WHERE tokens OR usd ORDER BY conversation DESC LIMIT {_MOST_THREADS}"
            switches = f"SELECT * FROM switches ORDER BY seq DESC LIMIT {_MOST_THREADS}"
            goals = {goal.id: self._goal_spend(goal) for goal in self._goals.with_status(*STATUSES) if goal.repository}
            return {
                **self.total(),
                "goals": goals,
                "projects": _by_project(goals.values()),
                "agents": self._by("agent"),
                "days": self._by("day"),
                "conversations": {row[0]: _figures(row) for row in reversed(self._query(newest))},
                "switches": [_switch(row) for row in reversed(self._query(switches))],
            }

    def total(self) -> Spend:
        return _figures(self._query(f"SELECT {_SUMS} FROM spent")[0])

    def of_agent(self, agent_id: str) -> Spend:
        return _figures(self._query(f"SELECT {_SUMS} FROM spent WHERE agent = ?", agent_id)[0])

    def _goal_spend(self, goal: Goal) -> GoalSpend:
        return {
            **self.of_goal(goal),
            "title": goal.title,
            "status": goal.status,
            "project": _project_of(goal),
            "members": [] if goal.is_run else goal.members,
            "thread": goal.thread,
        }

    def _by(self, column: str) -> dict[str, Spend]:
        return {row[0]: _figures(row) for row in self._query(f"SELECT {column}, {_SUMS} FROM spent GROUP BY 1")}

    def on(self, conversation: str) -> Spend:
        return _figures(self._query(f"SELECT {_SUMS} FROM spent_on WHERE conversation = ?", conversation)[0])

    def of_goal(self, goal: Goal, day: str | None = None) -> Spend:
        """What its members have spent. A run's members do other work too, so for a run its thread counts."""
        if goal.is_run:
            return self.on(goal.thread or "")
        condition = "agent IN (SELECT value FROM json_each(?1)) AND (?2 IS NULL OR day = ?2)"
        return _figures(self._query(f"SELECT {_SUMS} FROM spent WHERE {condition}", json.dumps(goal.members), day)[0])

    def limits(self, agent: Agent) -> list[Limit]:
        return [binding.limit for binding in self._bindings(agent)]

    def _bindings(self, agent: Agent) -> Iterator[_Binding]:
        """The agent's own limits, the hive's and its goal's."""
        today = _day_of(now_ms())
        for limit, owner in [(one, agent.id) for one in agent.budget] + [(one, None) for one in agent.settings.budget]:
            sql = f"SELECT {_SUMS} FROM spent WHERE (?1 IS NULL OR agent = ?1) AND (?2 IS NULL OR day = ?2)"
            used = self._query(sql, owner, today if limit.per_day else None)[0][limit.measure]
            fix = f"hive agent add {owner} --set {limit.key}=MORE" if owner else f"raise `{limit.key}` in hive.toml"
            yield _Binding(limit, used, "its" if owner else "the hive's", fix)
        if goal := self._goals.served_by(agent.id):
            for limit in goal.budget:
                spend = self.of_goal(goal, today if limit.per_day else None)
                used = {"usd": spend["usd"] or 0, "tokens": spend["tokens"], "turns": spend["turns"]}[limit.measure]
                yield _Binding(
                    limit, used, f"goal {goal.id}'s", f"raise `budget` in {self._journal.layout.path(goal.file)}"
                )

    def _lacks_price(self, agent: Agent) -> str | None:
        """The model, or else the provider, whose last report had no price and would have none now."""
        rows = self._query("SELECT model FROM unpriced WHERE agent = ? AND engine = ?", agent.id, engine_of(agent))
        if rows and not price_for(agent.settings.prices, rows[0][0], agent.model, agent.provider):
            return str(rows[0][0] or agent.provider)
        return None

    def overrun(self, agent: Agent, *, before_turn: bool = False) -> FaultError | None:
        """Why the agent may spend no more. A turn that has begun is counted already, and may go on."""
        for limit, used, whose, fix in self._bindings(agent):
            if limit.measure == "usd" and (name := self._lacks_price(agent)):
                return no_price(limit, name)
            if used >= limit.amount - _ROUNDING and (before_turn or limit.measure != "turns"):
                amount = f"${limit.amount:g}" if limit.measure == "usd" else f"{limit.amount:,.0f}"
                text = f"{whose} {limit.key} of {amount} is used up"
                return FaultError(text, fix + (", or wait for tomorrow" if limit.per_day else ""))
        return None
