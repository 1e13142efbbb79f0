"""What only the operator may do: start and stop the supervisor, and stop, start or interrupt an agent."""

import os
import signal
import subprocess
import threading
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.files import remove
from hive_harness.base.processes import ProcessId, wait_until
from hive_harness.base.text import one_line, well_formed
from hive_harness.hive import Hive
from hive_harness.runtime.gate import GRANTS
from hive_harness.runtime.launch import python_command
from hive_harness.runtime.runners import POKE, Runners
from hive_harness.store.layout import HUMAN
from hive_harness.store.presence import Presence

LEAVE_AGENTS = signal.SIGUSR1
"""Stops a supervisor, but not its runners."""
_PATIENCE = 90


def start_detached(hive: Hive) -> ProcessId:
    """Gives the supervisor once it is ready, whether it is ours or was there first."""
    if supervisor := hive.supervisor():
        return supervisor
    hive.layout.make_run()
    log = hive.layout.run / "supervisor.log"
    with open(log, "ab") as output:
        start = output.tell()
        argv = python_command("hive_harness.runtime.supervisor", hive.home)
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    threading.Thread(target=child.wait, daemon=True).start()
    wait_until(lambda: child.returncode is not None or hive.supervisor(), _PATIENCE)
    if not (supervisor := hive.supervisor()):
        child.kill()
        last_words = os.fsdecode(log.read_bytes()[start:]).strip().rpartition("\n")[2]
        raise HiveError(f"the supervisor did not start: {one_line(last_words, 500) or 'it hung'}; see {log}")
    if supervisor.pid != child.pid:  # Left alone, the loser of a race might take over once the winner stops.
        child.kill()
    return supervisor


def shut_down(hive: Hive, *, keep_agents: bool = False) -> bool:
    """Returns once all is gone. Tells whether a supervisor was up."""
    if supervisor := hive.supervisor():
        supervisor.signal(LEAVE_AGENTS if keep_agents else signal.SIGTERM)
        supervisor.signal(signal.SIGCONT)
        if not wait_until(lambda: not supervisor.alive, _PATIENCE):
            supervisor.signal(signal.SIGKILL)
            wait_until(lambda: not supervisor.alive, 10)
    if (presence := Presence.of_supervisor(hive.layout)).dead():
        presence.withdraw()
    # Runners outlive a supervisor that was killed. They come before the chores, which fail on a full disk.
    if not keep_agents:
        stop_agents(hive)
    with hive.call():
        return bool(supervisor)


def stop_agents(hive: Hive) -> None:
    """End the run: every runner stops, and what was granted for this run is forgotten."""
    runners = Runners(hive)
    runners.stop(known := runners.known())
    for agent_id in known:
        remove(hive.layout.agent_run(agent_id) / GRANTS)


def switch(hive: Hive, name: str, key: str, on: bool) -> Agent:
    """Set or clear `paused` or `archived`. When this returns, an agent that was switched off has no process."""
    agent = hive.ensure_agent(hive.roster.named(name).id, **{key: on or None})
    with hive.call():
        if on:
            Runners(hive).stop([agent.id])
        else:
            forgive(hive, agent.id)
    return agent


def restart(hive: Hive, name: str, *, fresh: bool = False) -> Agent:
    """End the agent's processes, and let it try again at once. `fresh` also drops its conversation."""
    with hive.call():
        agent = hive.roster.named(name)
        remove(hive.layout.agent_run(agent.id) / GRANTS)
        # Before the stop, as the next runner may start the moment that this one is gone.
        if fresh:
            hive.journal.record("session_dropped", HUMAN, agent=agent.id)
        Runners(hive).stop([agent.id])
        forgive(hive, agent.id)
    return agent


def forgive(hive: Hive, agent_id: str) -> None:
    """Let an agent that has failed, or is backing off, try again now."""
    with hive.journal.locked():
        state = hive.activity.of(agent_id)
        if state.fault or state.not_before:
            hive.journal.record("agent_retried", HUMAN, agent=agent_id)


def interrupt(hive: Hive, name: str) -> Agent:
    """End the turn in progress: its mail is set aside, and its job refused."""
    runners = Runners(hive)
    with hive.call():
        agent = hive.roster.named(name)
        with hive.journal.locked():
            if not (turn := hive.activity.of(agent.id).turn):
                raise HiveError(f"{agent.id} is not in a turn; `hive pause {agent.id}` keeps it from starting one")
            hive.journal.record("turn_interrupted", HUMAN, agent=agent.id, turn=turn.id)
        runners.signal(agent.id, POKE)

        def has_ended() -> bool:
            runners.clear_up(agent.id)
            now = hive.activity.of(agent.id).turn
            return not now or now.id != turn.id

        if not wait_until(has_ended, 20):
            runners.stop([agent.id])
    return agent


def trust_project(hive: Hive, folder: str) -> list[Path]:
    """Trust a project's policy files as they are now. Gives their paths."""
    from hive_harness.runtime.trust import TRUST, trust

    with hive.call(), hive.journal.locked():
        if paths := trust(hive.layout, folder):
            hive.journal.record(
                "trusted", HUMAN, folder=well_formed(os.path.realpath(os.path.expanduser(folder))), files=[TRUST]
            )
    return paths
