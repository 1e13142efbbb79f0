"""Lend an agent's conversation to the operator."""

import signal
import subprocess
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.processes import ProcessId
from hive_harness.hive import Hive
from hive_harness.providers import HasTerminal, load_provider
from hive_harness.runtime.launch import install_hive_command, prepare
from hive_harness.runtime.runners import Runners, save_work, worktree_of
from hive_harness.store.layout import HUMAN
from hive_harness.store.presence import Presence


def take_over(hive: Hive, name: str) -> Agent:
    """Returns when the operator leaves the CLI. A turn in progress is stopped first, and its mail stays."""
    agent = hive.roster.named(name)
    presence = Presence.of_takeover(hive.layout, agent.id)
    with hive.call(), hive.journal.locked():
        launch, provider, state = prepare(hive, agent), load_provider(agent.provider), hive.activity.of(agent.id)
        if not issubclass(provider, HasTerminal):
            raise HiveError(f"a `{agent.provider}` agent has no terminal UI; `hive logs -f {agent.id}` shows its work")
        if not state.session or state.session_provider != agent.provider:
            raise HiveError(f"{agent.id} has no conversation yet; send it mail first")
        if other := presence.live():
            raise HiveError(f"{agent.id} is taken over already (pid {other.pid}); leave that first")
        presence.announce(ProcessId.own())
        hive.journal.record("takeover_started", HUMAN, agent=agent.id, session=state.session)
    try:
        Runners(hive).stop([agent.id])
        install_hive_command(hive.layout)
        if agent.worktree:
            worktree_of(hive, agent).prepare(launch.env, lambda: False, catch_up=False)
        argv, env = provider.terminal(launch, hive.activity.of(agent.id).session)
        status = _run_in_terminal(argv, launch.cwd, env, presence)
    finally:
        with hive.call():
            save_work(hive, agent, None, alone=False)
            presence.withdraw()
            hive.journal.record("takeover_ended", HUMAN, agent=agent.id)
    if status:
        raise HiveError(f"{argv[0]} exited with status {status}; {agent.id} carries on")
    return agent


def _run_in_terminal(argv: list[str], cwd: Path, env: dict[str, str], presence: Presence) -> int:
    with subprocess.Popen(argv, cwd=cwd, env=env) as terminal:
        # Should we be killed, the agent must still not share its conversation with the CLI.
        presence.announce(ProcessId.of(terminal.pid) or ProcessId.own())
        # Ctrl-C reaches the CLI by itself. The others are passed on, so that we live to hand the conversation back.
        before = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}
        for number in (signal.SIGHUP, signal.SIGTERM):
            before[number] = signal.signal(number, lambda received, _: terminal.send_signal(received))
        try:
            return terminal.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
