"""Start, stop and clean up after runners.

A runner's record changes only under the journal's lock, and a runner that it does not name exits at once. So however
many starts race, an agent has one.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from hive_harness.agents.definition import Agent, traits_of
from hive_harness.audit.records import TurnRecord
from hive_harness.base.files import list_names, new_socket_path, remove_socket_at
from hive_harness.base.processes import ProcessId, wait_until
from hive_harness.base.text import clip, one_line
from hive_harness.mail.turns import STEADY_AFTER, Ending, back_off, setback_facts
from hive_harness.parts import Parts
from hive_harness.providers import Style
from hive_harness.runtime.branches import save_work
from hive_harness.runtime.launch import hive_command, python_command
from hive_harness.store.events import Backoff, TurnFacts
from hive_harness.store.layout import AGENTS, Layout
from hive_harness.store.pid_file import PidFile

WAKE_UP = signal.SIGURG
"""Tells a runner to look at the hive again. Unlike most signals, it is harmless before there is a handler."""
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_STOP_TIMEOUT = 20


def socket_link(layout: Layout, agent_id: str) -> Path:
    """Points to the runner's socket, which is elsewhere, as a socket's path must be short."""
    return layout.agent_run(agent_id) / "socket"


def new_socket(layout: Layout, agent_id: str) -> str:
    """The path for a runner's socket. Beside it is a `hive`, for a home that no PATH can name."""
    path = new_socket_path("hive-", socket_link(layout, agent_id))
    os.symlink(hive_command(layout), os.path.join(os.path.dirname(path), "hive"))
    return path


def remove_socket(layout: Layout, agent_id: str) -> None:
    remove_socket_at(socket_link(layout, agent_id))


def spawn(argv: list[str], log: Path, pid_file: PidFile) -> subprocess.Popen[bytes]:
    """Start a runner or a merge worker. Hold the journal's lock."""
    # The child inherits the mask, so a stop that comes while Python starts waits for its handler. `os.posix_spawn`
    # could set a mask too, but in conda's build of Python it cannot start a session.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        with open(log, "ab") as out:
            child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=out, start_new_session=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    pid_file.announce(ProcessId.of(child.pid) or ProcessId(child.pid, ""))
    return child


def stop_all(processes: Iterable[ProcessId | None]) -> None:
    """Ask them to stop, even if they are suspended, and kill those that do not."""
    living = list(filter(None, processes))
    for numbers in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        for process in living:
            for number in numbers:
                process.signal(number)
        wait_until(lambda: not any(process.alive for process in living), _STOP_TIMEOUT)


class RunnerPool:
    def __init__(self, hive: Parts) -> None:
        self._hive, self._layout = hive, hive.layout
        self._children: list[subprocess.Popen[bytes]] = []

    def live(self, agent_id: str) -> ProcessId | None:
        return PidFile.of_runner(self._layout, agent_id).live()

    def known(self) -> set[str]:
        """The agents that have ever had a runner here, or that the log says are in a turn."""
        known = set(list_names(self._layout.run / AGENTS)) - self._hive.roster.retired()
        with contextlib.suppress(OSError):  # They must be stopped on a full disk too, where there may be no index.
            known |= self._hive.activity.open_turns().keys()
        return known

    def start(self, agent_id: str) -> None:
        with self._hive.journal.locked():
            # One that has died this instant is cleaned up first: its record is the only way to what it has left.
            if self.live(agent_id) or PidFile.of_runner(self._layout, agent_id).dead():
                return
            folder = self._layout.agent_run(agent_id)
            folder.mkdir(parents=True, exist_ok=True)
            argv = python_command("hive_harness.runtime.runner", self._layout.home, agent_id)
            self._children.append(spawn(argv, folder / "runner.log", PidFile.of_runner(self._layout, agent_id)))

    def signal(self, agent_id: str, number: int) -> None:
        if runner := self.live(agent_id):
            runner.signal(number)

    def reap(self) -> None:
        self._children = [child for child in self._children if child.poll() is None]

    def stop(self, agent_ids: Iterable[str]) -> None:
        """Returns once every process of these agents is gone. Their mail stays, and no attempt is counted."""
        runners = {agent_id: self.live(agent_id) for agent_id in agent_ids}
        stop_all(runners.values())
        for agent_id in runners:
            self.clean_up(agent_id, Ending.STOPPED)

    def clean_up(self, agent_id: str, ending: Ending = Ending.FAILED) -> None:
        """If the runner was killed: end what it left running, and close what it left open."""
        hive, pid_file = self._hive, PidFile.of_runner(self._layout, agent_id)
        if dead := pid_file.dead():
            from hive_harness.runtime.process_tree import end_orphans

            end_orphans(dead, self._layout.agent_run(agent_id))
            if (agent := hive.roster.find(agent_id)) and pid_file.dead() == dead:
                save_work(hive, agent, hive.activity.of(agent_id).turn, alone=True)
        with hive.journal.locked():
            state = hive.activity.of(agent_id)
            if pid_file.live() or pid_file.dead() != dead or not (dead or state.is_at_work):
                return
            cause = f"its runner died; {self._layout.agent_run(agent_id) / 'runner.log'} may say why"
            if state.turn:
                hive.router.route([agent_id])
                ending = Ending.INTERRUPTED if state.turn.interrupted else ending
                TurnRecord(self._layout, state.turn, self._hive.secrets.masker()).close(ending, cause)
                close_turn(hive, agent_id, ending, cause)
            agent, has_failed = hive.roster.find(agent_id), ending is Ending.FAILED
            if agent and (state.serving or (has_failed and traits_of(agent).style is Style.ALWAYS_ON)):
                close_process(hive, agent, cause, 0 if has_failed else None)
            if dead:
                remove_socket(self._layout, agent_id)
            hive.problems.clear(f"runner-{agent_id}")
            pid_file.withdraw()


def close_process(hive: Parts, agent: Agent, text: str, lasted: float | None) -> None:
    """Log the end of an always-on program. `lasted` is its seconds, unless it ended because we asked it to."""
    facts = Backoff()
    if lasted is not None:
        setbacks = 1 + hive.activity.of(agent.id).setbacks * (lasted < STEADY_AFTER)
        facts = setback_facts(setbacks, back_off(agent.settings.retry_delay, setbacks))
    hive.journal.append(
        {"kind": "process_ended", "actor": agent.id, "agent": agent.id, "text": one_line(clip(text, 400), 500), **facts}
    )


def close_turn(
    hive: Parts, agent_id: str, ending: Ending, text: str, delay: float | None = None, **facts: Unpack[TurnFacts]
) -> None:
    """End the open turn, and all that lasts only as long as a turn."""
    agent = hive.roster.find(agent_id)
    settings = agent.settings if agent else hive.settings.current()
    with hive.journal.locked():
        hive.approvals.withdraw(agent_id, "the turn ended")
        hive.state.clear_temp(agent_id)
        hive.turns.end(agent_id, settings, ending, text, delay, **facts)
        hive.task_flow.advance()
