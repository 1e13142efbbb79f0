"""The runner's side of the provider protocol: the provider's life, its processes, its gate and its records."""

import concurrent.futures
import contextlib
import subprocess
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING

from hive_harness.agents.activity import OpenTurn
from hive_harness.agents.definition import Agent, SandboxOptions, traits_of
from hive_harness.agents.roster import workdir_of
from hive_harness.agents.transcript import Transcript
from hive_harness.audit.records import RecordedNote, TurnRecord, describe_call
from hive_harness.base.errors import cause_of
from hive_harness.base.secrets import Masker
from hive_harness.base.text import clip, fenced, one_line, well_formed
from hive_harness.mail.message import Message
from hive_harness.mail.turns import Ending, Work
from hive_harness.memory.records import MemoryHit
from hive_harness.parts import Parts
from hive_harness.prompt import fill
from hive_harness.providers import FaultError, Launch, Outcome, Provider, Result, ToolCall, Turn, Usage, load_provider
from hive_harness.providers.protocol import Steerable, Stream, Verdict
from hive_harness.runtime.fallback import account_for
from hive_harness.runtime.folder_state import describe_folder
from hive_harness.runtime.gate.judge import Gate
from hive_harness.runtime.launch import confinement, own_variables, prepare
from hive_harness.runtime.process_tree import GRACE, ProcessTree
from hive_harness.runtime.runner.turn_limits import End, FailedCalls, UsageMeter
from hive_harness.runtime.sandbox import Sandbox
from hive_harness.store.events import AgentMarked, CommitRange, SessionDropped, SessionOpened, TurnFacts, TurnSteered
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import branch_of

if TYPE_CHECKING:
    from hive_harness.runtime.cluster.agent import RemoteAgent

# Seconds for a provider to stop by itself, so that its session is saved whole.
_TIME_TO_STOP = 1.5


class AgentHost:
    def __init__(self, hive: Parts, agent: Agent, socket: str, gate: Gate, on_halt: Callable[[], None]) -> None:
        """`on_halt` is called, from any thread, when `halted` is set."""
        self._hive, self._agent, self._socket, self._on_halt = hive, agent, socket, on_halt
        self.tree = ProcessTree()
        self.remote: RemoteAgent | None = None
        """Set while the agent is on a node. Its provider and its processes are then there."""
        self.mask = Masker()
        self.halted: End | None = None
        """Why the turn must not go on."""
        self._transcript = Transcript(hive.layout, agent.id)
        self._gate = gate
        self._provider: Provider | None = None
        self._started_as: tuple[str, Launch, SandboxOptions | None] | None = None
        self._record: TurnRecord | None = None
        self._meter, self._failures = UsageMeter(hive, agent, None), FailedCalls()
        self._began_at: int | None = None
        """When the turn began, until its model has first answered."""

    def begin_turn(self, agent: Agent, turn: OpenTurn, work: Work) -> None:
        self._use(agent)
        self.halted, self._meter, self._failures = None, UsageMeter(self._hive, agent, turn), FailedCalls()
        self._began_at = now_ms()
        self._record = TurnRecord(self._hive.layout, turn, self.mask)
        if agent.runs_on:
            self._record.open(agent.cwd, work, f"refs/heads/{branch_of(agent.id)}", self._node)
        else:
            self._record.open(workdir_of(self._hive.layout, agent), work)
        for message in work.messages:
            self.show("mail", f"from {message.sender}, {message.act}: {clip(self.mask(message.body), 2000)}")

    def end_turn(self, end: End) -> TurnFacts:
        """Gives the facts for the turn's last event."""
        record, self._record = self._record, None
        self.show("turn", end.ending if end.ending is Ending.DONE else f"{end.ending}: {end.text}")
        commits = record.close(end.ending, end.text, self._meter.total) if record else CommitRange()
        return {**commits, "cause": end.cause, "context_tokens": self._meter.context_tokens, "node": self._node}

    @property
    def _node(self) -> str | None:
        return self.remote.node.name if self.remote else None

    def describe_folder(self) -> str:
        return self.remote.describe_folder() if self.remote else describe_folder(self._hive.layout, self._agent)

    def notes_given(self, notes: Sequence[MemoryHit], faults: Sequence[str]) -> None:
        for fault in faults:
            self.show("notice", fault)
        if record := self._record:
            record.add_notes([RecordedNote(note.agent, note.line, note.text) for note in notes], faults)

    def drop_session(self, reason: str) -> None:
        """The provider's next turn opens a new session."""
        self._close_provider()
        self._meter.context_tokens, agent_id = None, self._agent.id
        self.show("notice", f"a new session will be opened: {reason}")
        self._hive.journal.append(SessionDropped(kind="session_dropped", actor=agent_id, agent=agent_id, reason=reason))

    @property
    def is_steerable(self) -> bool:
        return isinstance(self._provider, Steerable)

    def steer(self, turn: OpenTurn, correction: Message) -> bool:
        """Whether the provider has taken it."""
        provider, agent_id = self._provider, self._agent.id
        if not (isinstance(provider, Steerable) and provider.steer(fill("correction", body=fenced(correction.body)))):
            return False
        self.show("mail", f"from {correction.sender}, a correction: {clip(self.mask(correction.body), 2000)}")
        if record := self._record:
            record.add_correction(correction)
        subject = self.mask(correction.subject)[:200]
        self._hive.journal.append(
            TurnSteered(
                kind="turn_steered", actor=agent_id, agent=agent_id, turn=turn.id, id=correction.id, subject=subject
            )
        )
        return True

    def start(self, agent: Agent, turn: Turn) -> Future[Result]:
        """Run the provider in a thread; it is started anew if its launch has changed. Raises FaultError."""
        self._use(agent)
        launch = prepare(self._hive, agent, self._socket)
        if not self._provider or self._started_as != (agent.provider, launch, agent.sandbox):
            # What an earlier turn left running is outside a sandbox that is new or tighter.
            if self._started_as and self._started_as[2] != agent.sandbox:
                self.shut_down()
            self._close_provider()
            state = self._hive.activity.of(agent.id)
            session = state.session if state.session_provider == agent.provider else None
            self._provider = self._new_provider(agent, launch, session)
            self._started_as = agent.provider, launch, agent.sandbox
        self._gate.open_for(agent, self.mask, self.remote)
        running: Future[Result] = Future()
        threading.Thread(target=_run, args=(self._provider, turn, running), daemon=True).start()
        return running

    def _new_provider(self, agent: Agent, launch: Launch, session: str | None) -> Provider:
        if self.remote:
            return self.remote.provider(agent, launch, self, session)
        if agent.sandbox:
            Sandbox(self._hive.layout, agent, traits_of(agent)).prove(launch.env)
        return load_provider(agent.provider)(launch, self, session)

    def abort(self, running: Future[Result]) -> None:
        self._interrupt()
        if concurrent.futures.wait([running], _TIME_TO_STOP).not_done:
            self._end_processes()
            if concurrent.futures.wait([running], GRACE).not_done:
                self._provider = None  # It is stuck in `run`, and must not be closed there.

    def shut_down(self) -> None:
        """Leave no process of the agent."""
        self._gate.close()
        try:
            self._close_provider()
        finally:
            self._end_processes()

    def _end_processes(self) -> None:
        self.remote.end_processes() if self.remote else self.tree.end()

    def _interrupt(self) -> None:
        self._gate.close()
        if provider := self._provider:
            provider.interrupt()

    def _close_provider(self) -> None:
        provider, self._provider = self._provider, None
        if provider:
            provider.close()

    def _use(self, agent: Agent) -> None:
        self._agent, secrets = agent, self._hive.secrets
        secrets.learn()
        self.mask = secrets.masker()
        with contextlib.suppress(FaultError):  # Then nothing starts, and `prepare` says why.
            self.mask = secrets.masker(own_variables(agent))

    def _halt(self, end: End) -> None:
        if not self.halted:
            self.halted = end
            self._interrupt()
            self._on_halt()

    def _check_budget(self) -> None:
        latest = self._hive.roster.find(self._agent.id)  # A limit that was changed applies to the turn in progress.
        agent = self._agent
        if latest and not latest.error:
            agent = replace(latest, provider=agent.provider, model=agent.model)
        if overrun := self._hive.spending.overrun(agent):
            self._halt(End(Ending.STOPPED, overrun.text))

    def spawn(
        self, argv: Sequence[str], launch: Launch, *, stdin: Stream, stdout: Stream, stderr: Stream
    ) -> subprocess.Popen[bytes]:
        argv = confinement(self._hive.layout, self._agent)(argv, launch.cwd, launch.env)
        return self.tree.spawn(argv, launch, stdin=stdin, stdout=stdout, stderr=stderr)

    def judge(self, call: ToolCall) -> Verdict:
        record, description, ts = self._record, describe_call(call), now_ms()
        self.show("tool", clip(self.mask(description), 2000))
        if not record:
            return Verdict(False, "no turn is open; wait for mail")
        self._check_budget()
        verdict = Verdict(False, self.halted.text) if self.halted else self._gate.judge(call)
        record.add_call(call, verdict, ts)
        if not verdict.allowed:
            self.show("denied", verdict.reason)
            self.tool_ended(description, failed=True)
        return verdict

    def tool_ended(self, call: str, failed: bool) -> None:
        if (count := self._failures.count(call, failed)) >= self._agent.settings.max_repeats:
            self._halt(End(Ending.STUCK, f"one call failed {count} times (max_repeats): {one_line(self.mask(call))}"))

    def show(self, kind: str, text: str) -> None:
        self._transcript.add(kind, self.mask(text))

    def used(self, usage: Usage) -> None:
        try:
            self._meter.add(usage)
            self._check_budget()
            self.provider_answered()
        except OSError as error:  # What cannot be counted must not be spent.
            self._halt(End(Ending.STOPPED, f"its spending cannot be recorded: {cause_of(error)}"))

    def provider_answered(self) -> None:
        """That ends the wait of all who share its account."""
        began_at, self._began_at = self._began_at, None
        if began_at and self._hive.vendor_waits.recent():
            self._hive.vendor_waits.lift(account_for(self._agent), self._agent, began_at)

    def context_measured(self, tokens: int) -> None:
        self._meter.context_tokens = tokens

    def context_compacted(self) -> None:
        self.show("notice", "the session was compacted")
        self._hive.journal.append(AgentMarked(kind="session_compacted", actor=self._agent.id, agent=self._agent.id))

    def session_opened(self, session_id: str) -> None:
        agent_id, provider = self._agent.id, self._started_as[0] if self._started_as else None
        self._hive.journal.append(
            SessionOpened(kind="session_opened", actor=agent_id, agent=agent_id, session=session_id, provider=provider)
        )


def _run(provider: Provider, turn: Turn, running: Future[Result]) -> None:
    try:
        result = provider.run(turn)
        running.set_result(replace(result, text=well_formed(result.text)))
    except FaultError as error:
        running.set_exception(error)
    except OSError as error:
        running.set_exception(FaultError(cause_of(error), "fix that"))
    except Exception as error:  # noqa: BLE001 - A provider may be anyone's code; its bug fails one turn.
        traceback.print_exc()
        running.set_result(Result(Outcome.FAILED, f"the provider broke: {type(error).__name__}: {error}"))
