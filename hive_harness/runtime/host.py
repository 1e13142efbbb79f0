"""The runner's side of the provider protocol: the provider's life, its processes, its gate and its records."""

import concurrent.futures
import contextlib
import threading
import traceback
from collections.abc import Mapping
from concurrent.futures import Future

from hive_harness.agents.activity import OpenTurn
from hive_harness.agents.definition import Agent
from hive_harness.base.text import Masker, clip, well_formed
from hive_harness.hive import Hive
from hive_harness.mail.turns import Ending, Work
from hive_harness.providers import (
    FaultError,
    Launch,
    Outcome,
    Provider,
    Result,
    ToolCall,
    Turn,
    Usage,
    Verdict,
    load_provider,
)
from hive_harness.runtime.gate import Gate
from hive_harness.runtime.launch import own_variables, prepare
from hive_harness.runtime.records import Transcript, TurnRecord, describe_call
from hive_harness.runtime.trees import GRACE, Tree

# For a provider to wind up by itself, so that its conversation is saved whole.
_COURTESY = 1.5


class AgentHost:
    def __init__(self, hive: Hive, agent_id: str, variables: Mapping[str, str]) -> None:
        self._hive, self._id, self._variables = hive, agent_id, variables
        self.tree = Tree()
        self.spawn = self.tree.spawn
        self.mask = Masker()
        self._transcript = Transcript(hive.layout, agent_id)
        self._gate = Gate(hive, agent_id)
        self._provider: Provider | None = None
        self._started_as: tuple[str, Launch] | None = None
        self._record: TurnRecord | None = None
        self._usage: Usage | None = None
        self._lock = threading.Lock()

    def begin_turn(self, agent: Agent, turn: OpenTurn, work: Work) -> None:
        self._learn_secrets(agent)
        self._record = TurnRecord(self._hive.layout, turn, self.mask)
        self._record.open(agent.cwd, work)
        for message in work.messages:
            self.show("mail", f"from {message.sender}, {message.act}: {clip(self.mask(message.body), 2000)}")

    def end_turn(self, ending: Ending, text: str) -> Usage | None:
        """Gives what was spent since the last turn ended."""
        with self._lock:
            record, usage, self._record, self._usage = self._record, self._usage, None, None
        if record:
            record.close(ending, text, usage)
        self.show("turn", ending if ending is Ending.DONE else f"{ending}: {text}")
        return usage

    def start(self, agent: Agent, turn: Turn) -> Future[Result]:
        """Run the provider in a thread; it is started anew if its launch has changed. Raises FaultError."""
        self._learn_secrets(agent)
        launch = prepare(self._hive, agent, self._variables)
        if not self._provider or self._started_as != (agent.provider, launch):
            self._close_provider()
            state = self._hive.activity.of(self._id)
            session = state.session if state.session_provider == agent.provider else None
            self._started_as = agent.provider, launch
            self._provider = load_provider(agent.provider)(launch, self, session)
        self._gate.open_for(agent, self.mask)
        running: Future[Result] = Future()
        threading.Thread(target=_run, args=(self._provider, turn, running), daemon=True).start()
        return running

    def abort(self, running: Future[Result]) -> None:
        self._gate.close()
        if self._provider:
            self._provider.interrupt()
        if concurrent.futures.wait([running], _COURTESY).not_done:
            self.tree.end()
            if concurrent.futures.wait([running], GRACE).not_done:
                self._provider = None  # It is stuck in `run`, and must not be closed there.

    def shut_down(self) -> None:
        """Leave no process of the agent."""
        self._gate.close()
        try:
            self._close_provider()
        finally:
            self.tree.end()

    def _close_provider(self) -> None:
        provider, self._provider = self._provider, None
        if provider:
            provider.close()

    def _learn_secrets(self, agent: Agent) -> None:
        with contextlib.suppress(FaultError):  # Then nothing starts, and `prepare` says why.
            self.mask = Masker(own_variables(agent).values())

    def judge(self, call: ToolCall) -> Verdict:
        record = self._record
        self.show("tool", clip(self.mask(describe_call(call)), 2000))
        verdict = self._gate.judge(call) if record else Verdict(False, "no turn is open; wait for mail")
        if record:
            record.add_call(call, verdict)
        if not verdict.allowed:
            self.show("denied", verdict.reason)
        return verdict

    def show(self, kind: str, text: str) -> None:
        self._transcript.add(kind, self.mask(text))

    def used(self, usage: Usage) -> None:
        with self._lock:
            before = self._usage or Usage()
            usd = before.usd if usage.usd is None else (before.usd or 0) + usage.usd
            tokens = before.input_tokens + usage.input_tokens, before.output_tokens + usage.output_tokens
            self._usage = Usage(*tokens, usd)

    def allowance(self) -> float | None:
        return None

    def tool_ended(self, call: str, failed: bool) -> None:
        pass

    def session_opened(self, session_id: str) -> None:
        provider = self._started_as and self._started_as[0]
        self._hive.journal.record("session_opened", self._id, agent=self._id, session=session_id, provider=provider)


def _run(provider: Provider, turn: Turn, running: Future[Result]) -> None:
    try:
        result = provider.run(turn)
        running.set_result(Result(result.outcome, well_formed(result.text), result.retry_after))
    except FaultError as error:
        running.set_exception(error)
    except Exception as error:  # noqa: BLE001 - A provider may be anyone's code; its bug fails one turn.
        traceback.print_exc()
        running.set_result(Result(Outcome.FAILED, f"the provider broke: {type(error).__name__}: {error}"))
