"""The hive's status and its alerts. They are worked out from the files each time, so they cannot go stale."""

import os
import shlex
from collections.abc import Iterator
from typing import Any, TypedDict

from hive_harness.agents.activity import State
from hive_harness.agents.definition import Agent, missing_cwd, traits_of
from hive_harness.agents.registry import RegistryEntry
from hive_harness.base.disk_space import is_disk_full, tells_of_shortage
from hive_harness.base.files import list_names
from hive_harness.base.platforms import is_suspended
from hive_harness.base.text import one_line
from hive_harness.base.times import shown_time
from hive_harness.history.tracking import secret_alerts
from hive_harness.mail.message import seconds_since
from hive_harness.mail.turns import STEADY_AFTER
from hive_harness.parts import Parts
from hive_harness.providers import Style
from hive_harness.runtime.branch_alerts import branch_alerts
from hive_harness.runtime.cluster import NODE_LOST, waits
from hive_harness.runtime.goals.board import GoalEntry, entries
from hive_harness.runtime.vendor_alerts import vendor_alerts
from hive_harness.store.alerts import Alert, AlertJson
from hive_harness.store.cache import FileCache
from hive_harness.store.goal_records import FAILED, READY
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import BROKEN_MARK, HUMAN, REGISTRY, TRUST, identity_of
from hive_harness.store.pid_file import PidFile

_SHOWN_IN_SECONDS = 600
_MOST_RESULTS = 50


class AgentStatus(RegistryEntry):
    pid: int | None
    unread: int
    doing: str | None
    fallback: str | None  # The provider, and its model, that stands in for the agent's own.
    context_tokens: int | None  # The size of its session at the last model call.
    compactions: int
    goal: str | None
    node: str | None  # The node of the cluster that has its turn, or had its last.


class AgentDetails(AgentStatus):
    command: str | None
    model: str | None
    env: list[str]  # The names alone.
    gated: bool
    blind_spots: list[str]
    worktree: str | None
    runs_on: dict[str, float] | None
    sandbox: dict[str, Any] | None
    schedule: str | None
    budget: dict[str, float]
    file: str
    error: str | None
    instructions: str


class SupervisorStatus(TypedDict):
    pid: int


class Status(TypedDict):
    home: str
    supervisor: SupervisorStatus | None
    agents: list[AgentStatus]
    unread: int
    needs_you: list[AlertJson]
    goals: list[GoalEntry]  # The unfinished ones, and the newest of those that are ready or have failed.
    goal_counts: dict[str, int]  # Of all goals, by status.


def status_of(hive: Parts) -> Status:
    return status_with_alerts(hive)[0]


def status_with_alerts(hive: Parts) -> tuple[Status, list[Alert]]:
    """The alerts again, with what each is about."""
    active = [agent for agent in hive.roster.all() if not agent.archived]
    with hive.journal.locked():
        agents = [agent_status(hive, agent) for agent in active]
        goals = entries(hive, [*hive.goals.unfinished(), *hive.goals.newest(_MOST_RESULTS, READY, FAILED)])
        counts = hive.goals.counts()
    alerts = _alerts(hive, active)
    return _status_of(hive, agents, alerts) | {"goals": goals, "goal_counts": counts}, alerts


def status_on_full_disk(hive: Parts) -> Status:
    """What can be told with no write, and so with no index."""
    agents: list[AgentStatus] = [
        {
            **hive.registry.entry(agent, State()),
            "status": "waiting",
            "pid": runner.pid if (runner := PidFile.of_runner(hive.layout, agent.id).live()) else None,
            "unread": len(hive.inboxes.unread(agent.id)),
            "doing": "waits for disk space",
            "fallback": None,
            "context_tokens": None,
            "compactions": 0,
            "goal": agent.goal,
            "node": None,
        }
        for agent in hive.roster.all()
        if not agent.archived
    ]
    return _status_of(hive, agents, [_full_disk(hive), *hive.problems.all()])


def _status_of(hive: Parts, agents: list[AgentStatus], alerts: list[Alert]) -> Status:
    supervisor = hive.supervisor()
    return {
        "home": str(hive.home),
        "supervisor": {"pid": supervisor.pid} if supervisor else None,
        "agents": agents,
        "unread": len(hive.inboxes.unread(HUMAN)),
        "needs_you": [alert.to_dict() for alert in alerts],
        "goals": [],
        "goal_counts": {},
    }


def _full_disk(hive: Parts) -> Alert:
    text = f"the disk that holds {hive.home} is full, so mail, turns and commits wait"
    return Alert("disk", text, "free some space; the hive then continues by itself")


def agent_status(hive: Parts, agent: Agent) -> AgentStatus:
    entry, runner = hive.registry.entry(agent), PidFile.of_runner(hive.layout, agent.id).live()
    state = hive.activity.of(agent.id)
    doing = state.turn.subject if state.turn and runner else None
    if not doing and entry["status"] == "waiting":
        seconds = max(state.not_before - now_ms(), 0) / 1000
        when = f"in {seconds:.0f} s" if seconds < _SHOWN_IN_SECONDS else f"at {shown_time(state.not_before)}"
        doing = f"tries again {when}: {state.last_error}"
    return {
        **entry,
        "pid": runner and runner.pid,
        "unread": len(hive.inboxes.unread(agent.id)),
        "doing": doing,
        "fallback": " ".join(filter(None, state.fallback[:2])) if state.fallback else None,
        "context_tokens": state.context_tokens,
        "compactions": state.compactions,
        "goal": agent.goal,
        "node": state.node if agent.runs_on else None,
    }


def agent_details(hive: Parts, agent: Agent) -> AgentDetails:
    return {
        **agent_status(hive, agent),
        "command": agent.command,
        "model": agent.model,
        "env": sorted(agent.env),
        "gated": traits_of(agent).gated,
        "blind_spots": list(traits_of(agent).blind_spots),
        "worktree": str(hive.layout.worktree(agent.id)) if agent.worktree and not agent.runs_on else None,
        "runs_on": dict(agent.runs_on) or None,
        "sandbox": agent.sandbox._asdict() if agent.sandbox else None,
        "schedule": agent.schedule.when if agent.schedule else None,
        "budget": {limit.key.removeprefix("budget."): limit.amount for limit in agent.budget},
        "file": hive.layout.path(identity_of(agent.id)),
        "error": agent.error.text if agent.error else None,
        "instructions": agent.instructions,
    }


def alerts_of(hive: Parts) -> list[Alert]:
    return _alerts(hive, [agent for agent in hive.roster.all() if not agent.archived])


def _alerts(hive: Parts, agents: list[Agent]) -> list[Alert]:
    with hive.journal.locked():
        if frozen := hive.journal.frozen:  # Any other alert would be about files that are not the hive's.
            return [frozen]
        alerts = [*hive.approvals.alerts(), *hive.stuck.alerts(), *hive.task_flow.alerts(), *hive.goals.alerts()]
        alerts += [alert for agent in agents for alert in _of_agent(hive, agent)]
        alerts += vendor_alerts(hive, agents)
    alerts += [*hive.settings.alerts(), *hive.roster.alerts(), *hive.registry.alerts(), *hive.outboxes.alerts()]
    alerts += [*hive.state.alerts(hive.roster.folders()), *hive.memory.alerts(), *_of_policies(hive, agents)]
    alerts += [wait.alert for wait in waits.current(hive.layout)]
    alerts += [*branch_alerts(hive, agents), *hive.secrets.alerts(), *secret_alerts(hive.layout)]
    if PidFile.of_supervisor(hive.layout).dead():
        alerts.insert(0, Alert("supervisor", "the supervisor has died, so no agent is woken", "hive up --detach"))
    elif (supervisor := hive.supervisor()) and is_suspended(supervisor.pid):
        text = "the supervisor is stopped, as by Ctrl-Z, so no mail moves"
        alerts.insert(0, Alert("suspended", text, f"`fg` in its terminal, or kill -CONT {supervisor.pid}"))
    if is_disk_full(hive.root):
        alerts.insert(0, _full_disk(hive))
    return list(dict.fromkeys([*alerts, *hive.problems.all(), *_rescued_logs(hive)]))


def _of_agent(hive: Parts, agent: Agent) -> Iterator[Alert]:
    state = hive.activity.of(agent.id)
    is_unsteady = state.setbacks >= agent.settings.max_attempts and now_ms() < state.not_before + STEADY_AFTER * 1000
    if agent.error:
        yield agent.error
    elif fault := missing_cwd(agent) or state.fault:
        yield Alert("fault", f"{agent.id} cannot work: {fault.text}", fault.fix, agent.id)
    elif state.setbacks and tells_of_shortage(state.last_error) and hive.inboxes.unread(agent.id):
        yield Alert("room", f"{agent.id} could not work: {state.last_error}", "free some space; it retries by itself")
    elif state.last_cause == NODE_LOST and state.setbacks >= agent.settings.max_attempts:
        text = f"{agent.id} has lost its node {state.setbacks} times in a row: {state.last_error}"
        yield Alert("cluster", text, "`hive doctor` checks the nodes; it retries by itself", agent.id)
    elif is_unsteady and not agent.paused and traits_of(agent).style is Style.ALWAYS_ON:
        text = f"{agent.id}'s program keeps exiting, and is restarted"
        yield Alert("restarts", text, f"hive logs {agent.id}", agent.id)
    yield from agent.warnings
    yield from _overdue(hive, agent)


def _overdue(hive: Parts, agent: Agent) -> Iterator[Alert]:
    """The hive cannot make an agent answer that handles its own mail."""
    allowed, job = agent.settings.turn_timeout, hive.ledger.oldest_debt(agent.id)
    entry = hive.ledger.entry(job.id) if job and traits_of(agent).style is not Style.TURNS else None
    if job and entry and 0 < allowed < seconds_since(hive.inboxes.archived(entry).created_at):
        text = f"{agent.id} has not answered {job.asker} for over {allowed:g} s"
        fix = f"run {agent.id}, or refuse for it: hive ack {job.id} --agent {agent.id}"
        yield Alert("overdue", f"{text}: {one_line(hive.inboxes.subject(job.id))}", fix, agent.id, job.id)


def _of_policies(hive: Parts, agents: list[Agent]) -> Iterator[Alert]:
    """They are cached, as loading the policy's code and parsing its layers would double the time of a status."""

    def paths() -> list[str]:
        from hive_harness.permissions import FilePolicyLoader

        return [hive.layout.path(TRUST), *(path for _, path in FilePolicyLoader(hive.root).files(cwd, agent.id))]

    def check() -> list[Alert]:
        from hive_harness.runtime.gate.policy import Policy

        return Policy(hive.layout, agent.id, agent.cwd).alerts()

    cache, keys = FileCache(hive.layout, "policy-alerts", lambda rows: list(map(Alert._make, rows))), []
    for agent in (agent for agent in agents if not agent.error):
        keys.append(key := f"{hive.root}\n{(cwd := os.path.realpath(agent.cwd))}\n{agent.id}")
        # Trust changes nothing for an agent that the policy does not apply to.
        yield from (alert for alert in cache.get(key, check, paths) if alert.kind != "trust" or traits_of(agent).gated)
    cache.save(keys)


def _rescued_logs(hive: Parts) -> Iterator[Alert]:
    for name in list_names(hive.root):
        if BROKEN_MARK in name and not name.startswith(REGISTRY):
            text = f"the log had lost events, and was restored from git; what was found is kept in {hive.root / name}"
            yield Alert("log", text, f"rm {shlex.quote(str(hive.root / name))}")


def delays(hive: Parts, awaited: list[str]) -> list[str]:
    """What may keep these agents from answering, as lines for someone who waits."""
    lines = [f"alert: {alert.text} → {alert.fix}" for alert in alerts_of(hive)]
    for agent in filter(None, map(hive.roster.find, awaited)):
        state = hive.activity.of(agent.id)
        if agent.paused:
            lines.append(f"{agent.id} is paused → hive resume {agent.id}")
        elif traits_of(agent).style is Style.UNMANAGED:
            lines.append(f"the hive does not start {agent.id}: it answers only if you run it")
        elif state.not_before > now_ms():
            lines.append(f"{agent.id} will try again: {state.last_error}")
    return lines
