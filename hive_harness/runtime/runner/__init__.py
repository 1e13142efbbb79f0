"""One live agent: run the turns that the supervisor opens for it, and leave when there are none.

A runner needs no supervisor to finish its turn, so the supervisor can be restarted or upgraded at any time.
"""

import errno
import functools
import os
import signal
import time
from collections.abc import Callable
from typing import TypeVar

from hive_harness.agents.activity import OpenTurn, State
from hive_harness.agents.definition import Agent, on_fallback, traits_of
from hive_harness.base.disk_space import SHORTAGES, is_disk_full, tells_of_shortage
from hive_harness.base.errors import FileError, HiveError, cause_of
from hive_harness.base.processes import Wakeup, wait_until
from hive_harness.base.text import one_line
from hive_harness.mail.outboxes import SETTLE_TIME
from hive_harness.mail.turns import Ending, Work
from hive_harness.parts import Parts
from hive_harness.prompt import turn_of
from hive_harness.providers import Cause, FaultError, Outcome, Style, Turn
from hive_harness.runtime.branches import save_work
from hive_harness.runtime.cluster import LostError
from hive_harness.runtime.gate.judge import Gate
from hive_harness.runtime.launch import preload, report_fault, setup_signature
from hive_harness.runtime.runner.handover import with_handover
from hive_harness.runtime.runner.host import AgentHost
from hive_harness.runtime.runner.placement import Placement, lost
from hive_harness.runtime.runner.setbacks import handle_failure
from hive_harness.runtime.runner.turn_limits import End, TurnClock
from hive_harness.runtime.runner.turn_notes import TurnNotes
from hive_harness.runtime.runner_pool import STOP_SIGNALS, WAKE_UP, close_process, close_turn, new_socket, remove_socket
from hive_harness.store.events import AgentMarked, TurnFacts
from hive_harness.store.pid_file import PidFile
from hive_harness.work.shell import StoppedError

_T = TypeVar("_T")
_LONGEST_SLEEP = 5.0
_WAIT_FOR_SPACE = 2.0
_SMALLEST_BLOCK = 512
_STEER_AGAIN = 0.1
_SPARE_HANDLES = 8
# After these the CLI is well, and what the agent has left running is still of use.
_LEAVE_IT_SOUND = (Cause.OUTAGE, Cause.EMPTY, Cause.CUT_OFF)
_CHANGED = End(Ending.STOPPED, "its definition changed")
_STOPPED = End(Ending.STOPPED, "the agent was stopped")


class Runner:
    def __init__(self, hive: Parts, agent: Agent, gate: Gate) -> None:
        self._hive, self._id = hive, agent.id
        self._pid_file = PidFile.of_runner(hive.layout, agent.id)
        self._stopping = False
        self._wakeup = Wakeup()
        self._wakeup.on(STOP_SIGNALS, self._stop)
        self._wakeup.on((WAKE_UP, signal.SIGCHLD))
        self.socket = new_socket(hive.layout, agent.id)
        self._host = AgentHost(hive, agent, self.socket, gate, self._wakeup.set)
        self._placement = Placement(hive, agent.id, self._host, self.socket)
        # Given up once handles run out, so that the turn can still be closed and a new runner can take over.
        self._spare_handles = [os.open(os.devnull, os.O_RDONLY) for _ in range(_SPARE_HANDLES)]

    def _free_spare_handles(self) -> None:
        while self._spare_handles:
            os.close(self._spare_handles.pop())

    def _stop(self) -> None:
        self._stopping = True

    def run(self, is_socket_idle: Callable[[], bool]) -> None:
        preload()
        try:
            while True:
                end = self._work_while_able()
                self._host.shut_down()
                self._placement.leave()
                wait_until(is_socket_idle, 3)  # A call whose caller has left, such as a merge, may be cleaning up.
                if self._try_to_exit(end):
                    break
        except BaseException:
            self._host.shut_down()
            remove_socket(self._hive.layout, self._id)
            raise
        if not self._hive.supervisor():
            self._hive.settle()

    def _work_while_able(self) -> End:
        """Gives the ending for a turn that it leaves open."""
        try:
            self._work_until_idle()
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            self._free_spare_handles()
            self._stop()
            return End(Ending.STOPPED, cause_of(error), _WAIT_FOR_SPACE)
        return _STOPPED

    def _work_until_idle(self) -> None:
        idle_since = time.monotonic()
        while not self._stopping:
            agent, turn = self._hive.roster.find(self._id), self._hive.activity.of(self._id).turn
            if not agent:
                self._stop()
            elif turn:
                self._take_turn(agent, turn)
                idle_since = time.monotonic()
            elif traits_of(agent).style is Style.ALWAYS_ON:
                self._run_always_on(agent)
                return
            elif (left := idle_since + agent.settings.idle_timeout - time.monotonic()) > 0:
                self._sleep(left)
            else:
                return

    def _try_to_exit(self, end: End) -> bool:
        """Turns are opened under the same lock, so one is either seen here or gets a new runner."""
        with self._hive.journal.locked():
            if self._hive.activity.of(self._id).turn:
                if not self._stopping:
                    return False
                close_turn(self._hive, self._id, end.ending, end.text, end.retry_after)
            remove_socket(self._hive.layout, self._id)
            self._pid_file.withdraw()
            return True

    def _sleep(self, seconds: float) -> None:
        self._wakeup.wait(min(seconds, _LONGEST_SLEEP))
        self._host.tree.reap_orphans()
        if not self._pid_file.is_own():
            raise SystemExit("the hive, or its run folder, was removed")

    def _take_turn(self, agent: Agent, turn: OpenTurn) -> None:
        try:
            state = self._hive.activity.of(self._id)
            end = self._unless_shortage(self._run_turn(on_fallback(agent, state.fallback), turn, state))
        except OSError as error:
            if error.errno not in SHORTAGES:
                raise
            end = End(Ending.STOPPED, cause_of(error), _WAIT_FOR_SPACE)
        is_clean = end.ending in (Ending.DONE, Ending.RATE_LIMITED) or end.cause in _LEAVE_IT_SOUND
        if not is_clean or self._host.halted:
            self._retry(self._host.shut_down)
        if end.ending is not Ending.DONE:
            end = end._replace(text=self._host.mask(end.text))
        save_work(self._hive, agent, turn, alone=not is_clean)
        end = self._retry(functools.partial(self._placement.finish, agent, end))
        facts = self._host.end_turn(end)
        self._retry(lambda: self._close(turn, end, facts))
        if end.ending is Ending.STOPPED and end.retry_after:
            self._stop()  # The handles that ran out may be this process's own; the next try gets a new one.
        if not self._hive.supervisor():
            self._hive.settle()

    def _unless_shortage(self, end: End) -> End:
        """A lack of disk space or file handles is nobody's fault: no attempt is counted, and it is tried again."""
        if end.fault and tells_of_shortage(end.text):
            return End(Ending.STOPPED, end.text, _WAIT_FOR_SPACE)
        # A program's output is kept on the same disk, which cuts it at the end of a block, and often unnoticed.
        is_cut = end.ending is Ending.DONE and (len(end.text.encode()) + 1) % _SMALLEST_BLOCK <= 1
        if (is_cut or end.ending in (Ending.FAILED, Ending.FAULT)) and is_disk_full(self._hive.root):
            return End(Ending.STOPPED, os.strerror(errno.ENOSPC), _WAIT_FOR_SPACE)
        return end

    def _run_turn(self, agent: Agent, turn: OpenTurn, state: State) -> End:
        try:
            work = self._hive.turns.work(self._id, turn)
        except FileError as error:
            return End(Ending.FAILED, str(error))
        notes = TurnNotes(self._hive, agent, work, self._host.notes_given)
        early = self._prepare_place(agent, work)
        self._host.begin_turn(agent, turn, work)
        if not work.messages:
            return End(Ending.STOPPED, "its mail was taken out of the inbox")
        if early and agent.runs_on and state.fallback:  # No node may have that fallback. Its own provider may return.
            return handle_failure(self._hive, self._host, agent, state, early)
        if state.node or agent.runs_on:  # A move drops the session.
            state = self._hive.activity.of(self._id)
        return early or self._run_mail(agent, turn, state, work, notes)

    def _run_mail(self, agent: Agent, turn: OpenTurn, state: State, work: Work, notes: TurnNotes) -> End:
        hive, host, clock = self._hive, self._host, TurnClock(self._hive, agent)
        if agent.settings.session == "per_job" and state.session and turn.job not in (None, state.session_job):
            host.drop_session("it has a new job")
            state = hive.activity.of(self._id)

        def check() -> End | float:
            verdict = clock.check()
            return verdict if isinstance(verdict, End) else self._steer(agent, turn, self._placement.follow(verdict))

        told = with_handover(hive, agent, state, turn, notes.added_to(turn_of(hive, agent, work)), host.describe_folder)
        end = self._unless_needless(turn, self._run_provider(agent, told, check))
        if host.halted and turn.corrections:  # The model may have been stopped before it got them.
            end = host.halted
        if end.ending is Ending.DONE:
            host.provider_answered()
            return end
        if end.fault and tells_of_shortage(end.text):
            return end
        return handle_failure(hive, host, agent, state, end._replace(text=host.mask(end.text)))

    def _steer(self, agent: Agent, turn: OpenTurn, seconds: float) -> End | float:
        """Pass on the operator's corrections. Gives a reason to stop, or the seconds after which to look again."""
        if not traits_of(agent).converses:
            return seconds
        try:
            seen = [*turn.messages, *turn.corrections]
            for key in self._hive.turns.unread_corrections(self._id, turn.job, seen):
                if not self._host.is_steerable:
                    # An older one was left out of this turn on purpose, and would be left out of the next too.
                    return End(Ending.STOPPED, "it was stopped for a correction") if key > turn.id else seconds
                if not ((message := self._hive.inboxes.read(self._id, key)) and self._host.steer(turn, message)):
                    return min(seconds, _STEER_AGAIN)  # The provider is starting, or its turn is ending.
                turn.corrections.append(key)
        except (OSError, FileError):
            return min(seconds, 1)
        return seconds

    def _prepare_place(self, agent: Agent, work: Work | None = None) -> End | None:
        """Gives the turn's ending, if it cannot go on."""
        definition = self._hive.roster.find(self._id)

        def reason_to_stop() -> End | None:
            if self._stopping or not agent.runs_on:
                return _STOPPED if self._stopping else None
            # It may wait for a node all night.
            if isinstance(verdict := TurnClock(self._hive, agent).check(), End):
                return verdict
            now = self._hive.roster.find(self._id)
            return _CHANGED if now and definition and _place_of(now) != _place_of(definition) else None

        try:
            self._placement.prepare(agent, work, lambda: bool(reason_to_stop()))
        except HiveError as error:
            if end := reason_to_stop():
                return end
            if isinstance(error, LostError | StoppedError):
                return lost(agent, error)
            return End(Ending.FAULT, error.text, fault=FaultError(error.text, error.fix or "fix that"))
        return None

    def _run_provider(self, agent: Agent, turn: Turn, check: Callable[[], End | float]) -> End:
        """Let the provider work. `check` gives a reason to stop it, or the seconds after which to ask again."""
        host = self._host
        try:
            running = host.start(agent, turn)
            running.add_done_callback(lambda _: self._wakeup.set())
            while not running.done() and not host.halted:
                if isinstance(verdict := _STOPPED if self._stopping else check(), End):
                    host.abort(running)
                    return verdict
                self._sleep(verdict)
            if host.halted:
                host.abort(running)
                # If the call that used up the budget was the turn's last, its answer is paid for.
                if host.halted.ending is Ending.STUCK or not running.done() or running.result().outcome != Outcome.DONE:
                    return host.halted
            result = running.result()
        except FaultError as error:
            return End(Ending.FAULT, error.text, fault=error, cause=error.cause)
        return End(Ending(result.outcome), result.text, result.retry_after, cause=result.cause)

    def _unless_needless(self, turn: OpenTurn, end: End) -> End:
        """A model with nothing to say has not failed, if nobody waits for its words."""
        if end.cause == Cause.EMPTY:
            with self._hive.journal.locked():
                self._hive.router.route([self._id])
                if not self._hive.turns.needs_answer(self._id, self._hive.activity.of(self._id).turn or turn):
                    return End(Ending.DONE, "")
        return end

    def _close(self, turn: OpenTurn, end: End, facts: TurnFacts) -> None:
        # The outbox comes first: a file there may be the answer, or a request that keeps the job open.
        deadline = time.monotonic() + SETTLE_TIME + 1
        while self._hive.router.route([self._id]) and end.ending is Ending.DONE and time.monotonic() < deadline:
            self._wakeup.wait(0.1)
        with self._hive.journal.locked():
            close_turn(self._hive, self._id, end.ending, end.text, end.retry_after, **facts)
            if end.fault:
                self._report(end.fault, turn.signature)

    def _retry(self, step: Callable[[], _T]) -> _T:
        """Finished work is not thrown away because the disk is full for a while."""
        while True:
            with self._hive.problems.reporting(f"runner-{self._id}", f"{self._id}'s answer and mail"):
                return step()
            if self._stopping:
                raise SystemExit("stopped before the turn could be closed")
            self._free_spare_handles()
            self._sleep(1)

    def _report(self, fault: FaultError, signature: str) -> None:
        text, fix = one_line(self._host.mask(fault.text), 600), f"{fault.fix}; then `hive restart {self._id}`"
        report_fault(self._hive, self._id, FaultError(text, fix), signature)

    def _run_always_on(self, agent: Agent) -> None:
        """Run an always-on program once. The supervisor starts it again, after the back-off."""

        def check() -> End | float:
            now = self._hive.roster.find(self._id)
            if now and not now.error and _program_of(now) != _program_of(agent):
                return _CHANGED
            return _LONGEST_SLEEP

        self._hive.journal.append(AgentMarked(kind="process_started", actor=self._id, agent=self._id))
        started = time.monotonic()
        end = self._prepare_place(agent) or self._run_provider(agent, Turn("", {}), check)
        self._host.shut_down()
        save_work(self._hive, agent, None, alone=True)
        text = "the command exited with status 0" if end.ending is Ending.DONE else self._host.mask(end.text)
        with self._hive.journal.locked():
            is_short = bool(end.fault) and tells_of_shortage(end.text)
            must_back_off = is_short or end.ending in (Ending.DONE, Ending.FAILED)
            close_process(self._hive, agent, text, time.monotonic() - started if must_back_off else None)
            if end.fault and not is_short:
                self._report(end.fault, setup_signature(agent, [], self._hive.supervisor()))


def _place_of(agent: Agent) -> tuple[object, ...]:
    return _program_of(agent), agent.runs_on, agent.settings.cluster_address


def _program_of(agent: Agent) -> tuple[object, ...]:
    return agent.provider, agent.command, agent.cwd, agent.env, agent.model, agent.name, agent.worktree, agent.sandbox
