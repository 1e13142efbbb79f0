"""Start and stop the supervisor, and stop, start, interrupt or take over an agent."""

import os
import signal
import subprocess
import threading
from pathlib import Path

from hive_harness.agents.definition import Agent, on_fallback, traits_of
from hive_harness.base.errors import HiveError
from hive_harness.base.files import remove
from hive_harness.base.processes import ProcessId, wait_until
from hive_harness.base.text import one_line, well_formed
from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import Act, Message
from hive_harness.mail.post import SUBJECT_WIDTH
from hive_harness.parts import Parts
from hive_harness.providers import HasTerminal, load_provider
from hive_harness.runtime.branches import save_work, worktree_of
from hive_harness.runtime.cluster.requests import DriverFiles
from hive_harness.runtime.launch import install_hive_command, prepare, python_command
from hive_harness.runtime.merges.processes import Workers
from hive_harness.runtime.runner_pool import WAKE_UP, RunnerPool, stop_all
from hive_harness.store.events import AgentMarked, SessionDropped, SessionOpened, TurnInterrupted
from hive_harness.store.layout import HUMAN
from hive_harness.store.pid_file import PidFile

LEAVE_AGENTS = signal.SIGUSR1
"""Stops a supervisor, but not its runners."""
_TIMEOUT = 90


def start_detached(hive: Parts, record: PidFile | None = None) -> ProcessId:
    """Gives the supervisor once it is ready, whether it is ours or was there first. `record` names ours at once."""
    if supervisor := hive.supervisor():
        return supervisor
    hive.layout.make_run()
    log = hive.layout.run / "supervisor.log"
    with open(log, "ab") as output:
        start = output.tell()
        argv = python_command("hive_harness.runtime.supervisor", hive.home)
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    if record and (started := ProcessId.of(child.pid)):
        record.announce(started)
    threading.Thread(target=child.wait, daemon=True).start()
    wait_until(lambda: child.returncode is not None or hive.supervisor(), _TIMEOUT)
    if not (supervisor := hive.supervisor()):
        child.kill()
        last_line = os.fsdecode(log.read_bytes()[start:]).strip().rpartition("\n")[2]
        raise HiveError(f"the supervisor did not start: {one_line(last_line, 500) or 'it hung'}", fix=f"see {log}")
    if supervisor.pid != child.pid:  # Left alone, the loser of a race might take over once the winner stops.
        child.kill()
    return supervisor


def shut_down(hive: Parts, *, keep_agents: bool = False) -> bool:
    """Returns once all is gone. Tells whether a supervisor was up."""
    if supervisor := hive.supervisor():
        supervisor.signal(LEAVE_AGENTS if keep_agents else signal.SIGTERM)
        supervisor.signal(signal.SIGCONT)
        if not wait_until(lambda: not supervisor.alive, _TIMEOUT):
            supervisor.signal(signal.SIGKILL)
            wait_until(lambda: not supervisor.alive, 10)
    if (pid_file := PidFile.of_supervisor(hive.layout)).dead():
        pid_file.withdraw()
    # Runners outlive a supervisor that was killed. They are stopped before the commit, which fails on a full disk.
    if not keep_agents:
        stop_agents(hive)
    hive.catch_up()
    return bool(supervisor)


def stop_agents(hive: Parts) -> None:
    """End the run: every runner, merge worker and driver stops, and what was granted for this run is forgotten."""
    runners = RunnerPool(hive)
    runners.stop(known := runners.known())
    Workers(hive).stop()
    stop_all(driver.pid_file.live() for driver in DriverFiles.all(hive.layout))
    for agent_id in known:
        remove(hive.layout.grants(agent_id))


def restart(hive: Parts, agent_id: str, *, fresh: bool = False) -> None:
    """End the agent's processes, and let it try again at once. `fresh` also drops its session."""
    remove(hive.layout.grants(agent_id))
    # Before the stop, as the next runner may start the moment that this one is gone.
    if fresh:
        hive.journal.append(SessionDropped(kind="session_dropped", actor=HUMAN, agent=agent_id))
    RunnerPool(hive).stop([agent_id])
    retry_now(hive, agent_id)


def retry_now(hive: Parts, agent_id: str) -> None:
    """Let an agent that has failed, or is backing off, try again now."""
    with hive.journal.locked():
        state = hive.activity.of(agent_id)
        if state.fault or state.not_before or state.fallback or hive.vendor_waits.recent():
            hive.journal.append(AgentMarked(kind="agent_retried", actor=HUMAN, agent=agent_id))


def interrupt(hive: Parts, agent_id: str) -> None:
    """End the turn in progress: its mail is set aside, and its job refused."""
    runners = RunnerPool(hive)
    with hive.journal.locked():
        if not (turn := hive.activity.of(agent_id).turn):
            raise HiveError(f"{agent_id} is not in a turn", fix=f"`hive pause {agent_id}` keeps it from starting one")
        hive.journal.append(TurnInterrupted(kind="turn_interrupted", actor=HUMAN, agent=agent_id, turn=turn.id))
    runners.signal(agent_id, WAKE_UP)

    def has_ended() -> bool:
        runners.clean_up(agent_id)
        now = hive.activity.of(agent_id).turn
        return not now or now.id != turn.id

    if not wait_until(has_ended, 20):
        runners.stop([agent_id])


def steer(hive: Parts, agent: Agent, text: str) -> tuple[Message, bool]:
    """Send a correction to the job that an agent is on. Tells whether a turn in progress will get it."""
    if not text.strip():
        raise HiveError("the correction is empty", fix=f"say what {agent.id} should do differently")
    subject = one_line(f"Correction: {hive.secrets.mask(text).strip()}", SUBJECT_WIDTH)
    hive.post.require_room(draft := Draft([agent.id], well_formed(text), subject, Act.INFORM))
    with hive.post.batch() as batch:
        batch.recipients(HUMAN, draft)  # Raises for one that gets no mail.
        state, converses = hive.activity.of(agent.id), traits_of(agent).converses
        # Between turns it is about the job that the agent last worked for, if that is still open.
        job_id = state.turn.job if state.turn else state.session_job
        is_on_job = converses and hive.ledger.open_job(job_id, agent.id)
        message = batch.ask_for(HUMAN, draft, job_id if is_on_job else None, {"corrects": agent.id})
    RunnerPool(hive).signal(agent.id, WAKE_UP)
    return message, bool(state.turn and converses and (is_on_job or not job_id))


def take_over(hive: Parts, agent: Agent) -> None:
    """Returns when the operator leaves the CLI. A turn in progress is stopped first, and its mail stays."""
    if agent.runs_on:
        raise HiveError(f"{agent.id}'s session is on a node", fix=f"correct it with `hive steer {agent.id} TEXT`")
    pid_file = PidFile.of_takeover(hive.layout, agent.id)
    with hive.call(), hive.journal.locked():
        agent = on_fallback(agent, (state := hive.activity.of(agent.id)).fallback)
        launch, provider = prepare(hive, agent), load_provider(agent.provider)
        if not issubclass(provider, HasTerminal):
            raise HiveError(f"`{agent.provider}` has no terminal UI", fix=f"`hive logs -f {agent.id}` shows its work")
        if not state.session or state.session_provider != agent.provider:
            raise HiveError(f"{agent.id} has no session yet", fix="send it mail first")
        if other := pid_file.live():
            raise HiveError(f"{agent.id}'s session is already open in pid {other.pid}", fix="exit that first")
        pid_file.announce(ProcessId.own())
        hive.journal.append(SessionOpened(kind="takeover_started", actor=HUMAN, agent=agent.id, session=state.session))
    try:
        RunnerPool(hive).stop([agent.id])
        install_hive_command(hive.layout)
        if agent.worktree:
            worktree_of(hive, agent).prepare(launch.env, lambda: False, catch_up=False)
        argv, env = provider.terminal(launch, hive.activity.of(agent.id).session)
        status = _run_in_terminal(argv, launch.cwd, env, pid_file)
    finally:
        with hive.call():
            save_work(hive, agent, None, alone=False)
            pid_file.withdraw()
            hive.journal.append(AgentMarked(kind="takeover_ended", actor=HUMAN, agent=agent.id))
    if status:
        raise HiveError(f"{argv[0]} exited with status {status}", fix=f"{agent.id} is back at work")


def _run_in_terminal(argv: list[str], cwd: Path, env: dict[str, str], pid_file: PidFile) -> int:
    with subprocess.Popen(argv, cwd=cwd, env=env) as terminal:
        # Should we be killed, the agent must still not share its session with the CLI.
        pid_file.announce(ProcessId.of(terminal.pid) or ProcessId.own())
        # Ctrl-C reaches the CLI by itself. The others are passed on, so that we live to hand the session back.
        before = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}
        for number in (signal.SIGHUP, signal.SIGTERM):
            before[number] = signal.signal(number, lambda received, _: terminal.send_signal(received))
        try:
            return terminal.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
