"""The provider protocol across a `Peer`: the provider is on the node, and all of its host but `spawn` is at home."""

import contextlib
import subprocess
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from hive_harness.providers import (
    FaultError,
    Host,
    Launch,
    Outcome,
    Provider,
    Result,
    Steerable,
    ToolCall,
    Traits,
    Turn,
    Usage,
    Verdict,
    WatchesContext,
)
from hive_harness.providers.cli_provider import INTERRUPTED
from hive_harness.runtime.cluster import LostError
from hive_harness.runtime.cluster.peer import Peer


class RemoteProvider(Provider):
    """At home. `open_there` has the node serve a `ServedProvider`; it is called before the first turn."""

    traits: ClassVar[Traits] = Traits()

    def __init__(self, peer: Peer, host: Host, open_there: Callable[[], None]) -> None:
        self._peer, self._host, self._open_there = peer, host, open_there
        self._there: ServedProvider = peer.calls("provider")
        self._is_open = self._is_interrupted = False

    @classmethod
    def check(cls, launch: Launch) -> None:
        """The node does that."""

    def run(self, turn: Turn) -> Result:
        self._is_interrupted = False
        self._peer.served |= {"host": self._host, "turn": turn}
        try:
            if not self._is_open:
                self._open_there()
                self._is_open = True
            return INTERRUPTED if self._is_interrupted else self._there.run(replace(turn, opening=str, notes=str))
        except LostError as error:
            return Result(Outcome.FAILED, error.text)
        except FaultError as error:
            raise FaultError(f"on {self._peer.name}, {error.text}", error.fix, error.cause) from None

    def interrupt(self) -> None:
        self._is_interrupted = True
        if self._is_open:
            self._peer.tells("provider").interrupt()

    def close(self) -> None:
        with contextlib.suppress(LostError):
            if self._is_open:
                self._there.close()


class _SteerableProvider(RemoteProvider):
    def steer(self, text: str) -> bool:
        with contextlib.suppress(LostError):
            return self._is_open and self._there.steer(text)
        return False


def remote_provider(kind: type[Provider], peer: Peer, host: Host, open_there: Callable[[], None]) -> RemoteProvider:
    return (_SteerableProvider if issubclass(kind, Steerable) else RemoteProvider)(peer, host, open_there)


class ServedProvider:
    """On the node."""

    def __init__(self, peer: Peer, provider: Provider) -> None:
        self._peer, self._provider = peer, provider
        self.interrupt, self.close = provider.interrupt, provider.close

    def run(self, turn: Turn) -> Result:
        at_home = self._peer.calls("turn")
        return self._provider.run(replace(turn, opening=at_home.opening, notes=at_home.notes))

    def steer(self, text: str) -> bool:
        return isinstance(self._provider, Steerable) and self._provider.steer(text)


class NodeHost:
    """On the node. Once the hive is out of reach, every call is denied, and the node process ends the agent."""

    def __init__(self, peer: Peer, spawn: Callable[..., subprocess.Popen[bytes]]) -> None:
        self._home = peer.calls("host")
        self.spawn = spawn
        # These take no lock at home, and need no answer.
        told: Host = peer.tells("host")
        watcher: WatchesContext = peer.tells("host")
        self.show, self.tool_ended, self.context_measured = told.show, told.tool_ended, watcher.context_measured

    def judge(self, call: ToolCall) -> Verdict:
        try:
            verdict: Verdict = self._home.judge(call)
        except LostError as error:
            return Verdict(False, error.text)
        return verdict

    def used(self, usage: Usage) -> None:
        """Waited for, so that an interrupt for the budget comes before the next model call."""
        with contextlib.suppress(LostError):
            self._home.used(usage)

    def session_opened(self, session_id: str) -> None:
        with contextlib.suppress(LostError):
            self._home.session_opened(session_id)

    def context_compacted(self) -> None:
        with contextlib.suppress(LostError):
            self._home.context_compacted()
