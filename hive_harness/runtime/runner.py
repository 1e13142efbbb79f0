"""One live agent: run the turns that the supervisor opens for it, and leave when there are none.

A runner needs no supervisor to finish its turn, so the supervisor can be restarted or upgraded at any time.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict
from typing import Any

from hive_harness.agents.activity import OpenTurn
from hive_harness.agents.definition import Agent
from hive_harness.base.errors import FileError, describe_os_error
from hive_harness.base.processes import ProcessId
from hive_harness.base.text import clip, one_line
from hive_harness.hive import Hive
from hive_harness.mail.router import SETTLE_TIME
from hive_harness.mail.turns import Ending, back_off
from hive_harness.prompt import turn_of
from hive_harness.providers import FaultError, Outcome, Result, Style, Turn
from hive_harness.runtime.bell import Bell
from hive_harness.runtime.host import AgentHost
from hive_harness.runtime.launch import circumstances, traits_of
from hive_harness.runtime.overview import STEADY_AFTER
from hive_harness.runtime.runners import POKE, STOP_SIGNALS, close_turn
from hive_harness.runtime.switchboard import Switchboard
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import HARNESS
from hive_harness.store.presence import Presence

_LONGEST_NAP = 5.0

Stop = tuple[Ending, str]


class Runner:
    def __init__(self, hive: Hive, agent_id: str) -> None:
        self._hive, self._id = hive, agent_id
        self._presence = Presence.of_runner(hive.layout, agent_id)
        self._stopping = False
        self._bell = Bell()
        self._bell.on(STOP_SIGNALS, self._stop)
        self._bell.on((POKE, signal.SIGCHLD))
        self._switchboard = Switchboard(hive, agent_id)
        self._host = AgentHost(hive, agent_id, {"HIVE_SOCKET": self._switchboard.path})

    def _stop(self) -> None:
        self._stopping = True

    def run(self) -> None:
        try:
            while True:
                self._work_until_idle()
                self._host.shut_down()
                if self._retire():
                    break
        except BaseException:
            self._host.shut_down()
            self._switchboard.close()
            raise
        if not self._hive.supervisor():
            self._hive.settle()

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
                self._serve(agent)
                return
            elif (left := idle_since + agent.settings.idle_timeout - time.monotonic()) > 0:
                self._nap(left)
            else:
                return

    def _retire(self) -> bool:
        """Turns are opened under the same lock, so one is either seen here or gets a new runner."""
        with self._hive.journal.locked():
            if self._hive.activity.of(self._id).turn:
                if not self._stopping:
                    return False
                close_turn(self._hive, self._id, Ending.STOPPED, "the agent was stopped")
            self._switchboard.close()
            self._presence.withdraw()
            return True

    def _nap(self, seconds: float) -> None:
        self._bell.wait(min(seconds, _LONGEST_NAP))
        self._host.tree.reap_orphans()
        if self._presence.live() != ProcessId.own():
            raise SystemExit("the hive, or its run folder, was removed")

    def _take_turn(self, agent: Agent, turn: OpenTurn) -> None:
        fault, retry_after = None, None
        try:
            work = self._hive.turns.work(self._id, turn)
            self._host.begin_turn(agent, turn, work)
            if not work.messages:
                ending, text = Ending.STOPPED, "its mail was taken out of the inbox"
            elif isinstance(
                result := self._attend(agent, turn_of(self._hive, agent, work), self._limit(agent)), Result
            ):
                ending, text, retry_after = Ending(result.outcome), result.text, result.retry_after
            else:
                ending, text = result
        except FaultError as error:
            fault, ending, text = error, Ending.FAULT, error.text
        except FileError as error:
            ending, text = Ending.FAILED, str(error)
        if ending not in (Ending.DONE, Ending.RATE_LIMITED):
            self._host.shut_down()
            text = self._host.mask(text)
        usage = self._host.end_turn(ending, text)
        facts = asdict(usage) if usage else {}
        self._persist(lambda: self._close(turn, ending, text, retry_after, fault, facts))
        if not self._hive.supervisor():
            self._hive.settle()

    def _close(
        self,
        turn: OpenTurn,
        ending: Ending,
        text: str,
        wait: float | None,
        fault: FaultError | None,
        facts: dict[str, Any],
    ) -> None:
        # The outbox comes first: a file there may be the answer, or a request that keeps the job open.
        deadline = time.monotonic() + SETTLE_TIME + 1
        while self._hive.router.route([self._id]) and ending is Ending.DONE and time.monotonic() < deadline:
            self._bell.wait(0.1)
        with self._hive.journal.locked():
            close_turn(self._hive, self._id, ending, text, wait, **facts)
            if fault:
                self._report(fault, turn.signature)

    def _persist(self, step: Callable[[], None]) -> None:
        """Finished work is not thrown away because the disk is full for a while."""
        while True:
            try:
                return step()
            except OSError:
                if self._stopping:
                    raise
                self._nap(1)

    def _report(self, fault: FaultError, signature: str) -> None:
        text, fix = one_line(self._host.mask(fault.text), 600), f"{fault.fix}; then `hive restart {self._id}`"
        self._hive.journal.record("agent_failed", HARNESS, agent=self._id, text=text, fix=fix, signature=signature)

    def _attend(self, agent: Agent, turn: Turn, reason_to_stop: Callable[[], Stop | float]) -> Result | Stop:
        """Let the provider work. `reason_to_stop` gives one, or the seconds after which to ask again."""
        running: Future[Result] = self._host.start(agent, turn)
        running.add_done_callback(lambda _: self._bell.ring())
        while not running.done():
            verdict = (Ending.STOPPED, "the agent was stopped") if self._stopping else reason_to_stop()
            if isinstance(verdict, tuple):
                self._host.abort(running)
                return verdict
            self._nap(verdict)
        return running.result()

    def _limit(self, agent: Agent) -> Callable[[], Stop | float]:
        """Watches a turn. Time in which it waits for a reply or an approval is not work."""
        allowed = agent.settings.turn_timeout
        worked, since, was_working = 0.0, time.monotonic(), True

        def check() -> Stop | float:
            nonlocal worked, since, was_working
            try:
                turn = self._hive.activity.of(self._id).turn
            except OSError:
                return 1
            if not turn or turn.interrupted:
                return Ending.INTERRUPTED, "the operator interrupted the turn"
            now = time.monotonic()
            worked += (now - since) * was_working
            since, was_working = now, not turn.awaited
            if allowed and worked >= allowed:
                return Ending.FAILED, f"the turn timed out after {allowed:g} s (turn_timeout)"
            return allowed - worked if allowed and was_working else _LONGEST_NAP

        return check

    def _serve(self, agent: Agent) -> None:
        """Run an always-on program once. The supervisor starts it again, after the back-off."""

        def changed() -> Stop | float:
            now = self._hive.roster.find(self._id)
            if now and not now.error and _program_of(now) != _program_of(agent):
                return Ending.STOPPED, "its definition changed"
            return _LONGEST_NAP

        self._hive.journal.record("process_started", self._id, agent=self._id)
        started, fault, facts = time.monotonic(), None, {}
        try:
            result = self._attend(agent, Turn("", {}), changed)
        except FaultError as error:
            fault, result = error, (Ending.FAULT, error.text)
        self._host.shut_down()
        if isinstance(result, Result):
            text = result.text if result.outcome is Outcome.FAILED else "the command exited with status 0"
            setbacks = 1 + (
                self._hive.activity.of(self._id).setbacks if time.monotonic() - started < STEADY_AFTER else 0
            )
            facts = {
                "setbacks": setbacks,
                "retry_at": now_ms() + int(back_off(agent.settings.retry_delay, setbacks) * 1000),
            }
        else:
            text = result[1]
        text = one_line(clip(self._host.mask(text), 400), 500)
        with self._hive.journal.locked():
            self._hive.journal.record("process_ended", self._id, agent=self._id, text=text, **facts)
            if fault:
                self._report(fault, circumstances(agent, [], self._hive.supervisor()))


def _program_of(agent: Agent) -> tuple[object, ...]:
    return agent.provider, agent.command, agent.cwd, agent.env, agent.model, agent.name


def main(home: str, agent_id: str) -> None:
    try:
        os.chdir(home)
        hive = Hive(home)
        with hive.journal.locked():
            is_named = Presence.of_runner(hive.layout, agent_id).live() == ProcessId.own()
        if is_named:
            Runner(hive, agent_id).run()
    except OSError as error:
        with contextlib.suppress(OSError):
            print(describe_os_error(error), file=sys.stderr)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
