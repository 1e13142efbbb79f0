"""Decide who works: start a turn for an agent that has mail, and keep always-on agents running."""

import math
import signal
import time

from hive_harness.agents.activity import State
from hive_harness.agents.definition import Agent, traits_of
from hive_harness.base.disk_space import require_space
from hive_harness.base.processes import ProcessId
from hive_harness.parts import Parts
from hive_harness.providers import FaultError, Style
from hive_harness.runtime.fallback import Choice
from hive_harness.runtime.launch import report_fault, require_ready, setup_signature, signature_of
from hive_harness.runtime.runner_pool import WAKE_UP, RunnerPool
from hive_harness.store.events import AgentMarked
from hive_harness.store.goal_records import WORKING
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import HARNESS
from hive_harness.store.pid_file import PidFile

# For what sends us no event: a runner that is not our child dies, or a missing cwd or program appears.
_POLL_INTERVAL = 1.0


class Dispatcher:
    def __init__(self, hive: Parts, runners: RunnerPool) -> None:
        self._hive, self._runners = hive, runners
        self._due: dict[str, float] = {}
        self._watched: dict[str, ProcessId] = {}
        self._queue: dict[str, str] = {}
        """Agents that wait for a slot, each with the id of its oldest message."""

    def seconds_to_wait(self) -> float:
        """Seconds until `dispatch` should be called, even if nothing happens."""
        waits = [due - time.monotonic() for due in self._due.values()]
        return min([*waits, _POLL_INTERVAL if self._watched else math.inf])

    def dispatch(self, agent_ids: set[str]) -> None:
        """Look at these agents, and at those whose time has come."""
        self._runners.reap()
        due = {agent_id for agent_id, when in self._due.items() if when <= time.monotonic()}
        ended = {agent_id for agent_id, runner in self._watched.items() if not runner.alive}
        if chosen := sorted(agent_ids | due | ended):
            self._look_at(chosen)
        while self._queue:
            with self._hive.journal.locked():
                if self._hive.activity.running() >= self._hive.settings.current().max_running:
                    break
                self._review(min(self._queue, key=self._queue.__getitem__), has_slot=True)

    def _look_at(self, agent_ids: list[str]) -> None:
        # Taking the lock costs more than looking at an idle agent, so it is taken for all at once.
        with self._hive.journal.locked():
            orphaned = [] if self._hive.journal.frozen else list(filter(self._has_lost_its_runner, agent_ids))
        for agent_id in orphaned:
            self._runners.clean_up(agent_id)
        with self._hive.journal.locked():
            for agent_id in agent_ids:
                self._due.pop(agent_id, None)
                self._review(agent_id)

    def _has_lost_its_runner(self, agent_id: str) -> bool:
        pid_file, state = PidFile.of_runner(self._hive.layout, agent_id), self._hive.activity.of(agent_id)
        return not pid_file.live() and bool(pid_file.dead() or state.is_at_work)

    def _review(self, agent_id: str, *, has_slot: bool = False) -> None:
        self._queue.pop(agent_id, None)
        if self._hive.journal.frozen:  # Its definition and its mail may be those of another time.
            self._due[agent_id] = time.monotonic() + _POLL_INTERVAL / 2
        else:
            self._steer(agent_id, has_slot)

    def _steer(self, agent_id: str, has_slot: bool) -> None:
        agent, state = self._hive.roster.find(agent_id), self._hive.activity.of(agent_id)
        pid_file = PidFile.of_runner(self._hive.layout, agent_id)
        if pid_file.dead():  # Just now: it must be cleaned up before another starts.
            self._due[agent_id] = 0
        elif PidFile.of_takeover(self._hive.layout, agent_id).live():
            self._due[agent_id] = time.monotonic() + _POLL_INTERVAL
        elif not agent or agent.paused or agent.archived:
            self._runners.signal(agent_id, signal.SIGTERM)
        elif state.is_at_work:
            self._runners.signal(agent_id, WAKE_UP)
        elif pid_file.is_outdated():  # It has finished its turn. The next gets a runner of this release.
            self._runners.signal(agent_id, signal.SIGTERM)
            self._due[agent_id] = time.monotonic() + _POLL_INTERVAL / 10
        elif not agent.error:
            self._offer_work(agent, state, has_slot)
        if agent and agent.schedule and not (agent.paused or agent.archived):
            wait = self._hive.schedules.tend(agent, always_answers=traits_of(agent).style is Style.TURNS)
            if wait is not None:
                self._due[agent_id] = min(self._due.get(agent_id, math.inf), time.monotonic() + wait)
        if runner := pid_file.live() or pid_file.dead():
            self._watched[agent_id] = runner
        else:
            self._watched.pop(agent_id, None)

    def _offer_work(self, agent: Agent, state: State, has_slot: bool) -> None:
        style = traits_of(agent).style
        unread = self._hive.inboxes.unread(agent.id) if style is Style.TURNS else []
        if not unread and style is not Style.ALWAYS_ON:
            self._handle_idle(agent, state, style)
        elif (delay := state.not_before - now_ms()) > 0 and not state.is_vendor_wait:
            self._due[agent.id] = time.monotonic() + delay / 1000
        elif not (choice := Choice(self._hive, agent, state)).chosen:
            self._due[agent.id] = time.monotonic() + min(choice.log_wait(), _POLL_INTERVAL)
        elif unread and not has_slot and not state.fault:
            self._queue[agent.id] = unread[0]
        elif not (signature := self._check(agent, state, unread)) or not self._may_work(agent):
            self._due[agent.id] = time.monotonic() + _POLL_INTERVAL
        elif not unread:
            self._runners.start(agent.id)
            self._runners.signal(agent.id, WAKE_UP)
        elif has_slot:
            self._begin_turn(agent, choice, signature)
        else:
            self._queue[agent.id] = unread[0]

    def _may_work(self, agent: Agent) -> bool:
        """A member of a goal's team works only while that goal has a slot."""
        goal = self._hive.goals.of_member(agent.id) if agent.member_of else None
        return not goal or (goal.status == WORKING and goal.is_set_up and not goal.ending)

    def _handle_idle(self, agent: Agent, state: State, style: Style) -> None:
        if state.fault:
            self._hive.journal.append(AgentMarked(kind="agent_retried", actor=HARNESS, agent=agent.id))
        is_in_debt = style is Style.TURNS and self._hive.ledger.owed_by(agent.id)
        if is_in_debt and not self._hive.stuck.holds_a_job_of(agent.id):
            self._hive.turns.follow_up(agent)

    def _check(self, agent: Agent, state: State, unread: list[str]) -> str | None:
        """The signature of the agent's set-up, if it can work with that."""
        fault, signature = None, setup_signature(agent, unread, ProcessId.own())
        try:
            require_ready(self._hive, agent)
        except FaultError as error:
            fault, signature = error, signature_of(str(error))
        if state.fault and state.fault.signature == signature:
            return None
        if fault:
            report_fault(self._hive, agent.id, fault, signature)
            return None
        if state.fault:
            self._hive.journal.append(AgentMarked(kind="agent_retried", actor=HARNESS, agent=agent.id))
        return signature

    def _begin_turn(self, agent: Agent, choice: Choice, signature: str) -> None:
        require_space(self._hive.root)
        messages = self._hive.turns.choose(agent.id, traits_of(agent).one_message)
        if self._hive.stuck.catch_repeats(agent.id, [message.id for message in messages]):
            self._due[agent.id] = 0
        elif messages:
            choice.log_switch()
            self._hive.outboxes.pin(agent.id)
            self._runners.start(agent.id)
            self._hive.turns.begin(agent.id, messages, signature)
            self._runners.signal(agent.id, WAKE_UP)
        else:  # What is in the inbox may be half-written.
            self._due[agent.id] = time.monotonic() + _POLL_INTERVAL
