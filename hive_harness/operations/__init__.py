"""All that anyone can ask of a hive, as typed functions in one table.

    @operation("task note", Who.BOTH, Effect.WRITES)
    def task_note(call: Call, task: str, text: str) -> TaskEntry: ...

From that declaration follow the check of the caller, the gate's verdict on `hive task note`, the commit, the call over
an agent's socket, the MCP tool, the HTTP route and the method of `Hive`. An interface holds a `Client`, and calls
`operations.work.task_note(client, "t1", "...")`. Arguments and results are JSON values, apart from callbacks.

The modules are imported on first use, and import what is slow inside their functions: every command pays for that.
"""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
import importlib
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath
from hive_harness.store.layout import HUMAN, SETTINGS, Layout, find_home

if TYPE_CHECKING:
    from hive_harness.operations import (
        agents,
        approvals,
        audit,
        dashboard,
        goals,
        library,
        mail,
        memory,
        setup,
        status,
        web,
        work,
    )
    from hive_harness.parts import Parts
    from hive_harness.runtime.gate.builtin_rules import CommandRules

_MODULES = (
    "setup",
    "status",
    "agents",
    "mail",
    "goals",
    "work",
    "approvals",
    "memory",
    "library",
    "audit",
    "dashboard",
    "web",
)
__all__ = [
    "HUMAN",
    "agents",
    "approvals",
    "audit",
    "dashboard",
    "goals",
    "library",
    "mail",
    "memory",
    "setup",
    "status",
    "web",
    "work",
]

P = ParamSpec("P")
R = TypeVar("R")


class Who(enum.Enum):
    OPERATOR = "the operator"
    AGENT = "agents"
    BOTH = "the operator and agents"
    BOTH_BY_POLICY = "the operator, and agents as far as their policy allows the command"


class Effect(enum.Enum):
    READS = "reads"
    WRITES = "writes"  # It returns committed, unless a supervisor is up to do that.
    WRITES_IN_STEPS = "writes, and commits each step"
    """For what lasts long, makes the hive, or must work while commits cannot."""


class RunLocallyError(Exception):
    """Raised by a `Remote` that cannot serve this call, where the caller can open the hive itself."""


class Remote(Protocol):
    def call(self, operation: Operation[..., Any], arguments: dict[str, Any]) -> Any: ...


def _ignore(text: str) -> None:
    pass


class Client:
    """Who asks, of which hive, and how to reach them while a call lasts. Threads may share one."""

    def __init__(
        self,
        hive: Parts | StrPath | None = None,
        caller: str = HUMAN,
        *,
        say: Callable[[str], None] = _ignore,
        warn: Callable[[str], None] = _ignore,
        confirm: Callable[[str, Sequence[str]], bool] = lambda what, risks: False,
        is_gone: Callable[[], bool] = lambda: False,
        remote: Remote | None = None,
        passive: bool = False,
    ) -> None:
        """`hive` is an open hive, or its home. The reads of a `passive` client never route mail or commit."""
        self.home: StrPath | None = hive if isinstance(hive, str | os.PathLike | None) else hive.home
        self._hive: Parts | None = None if isinstance(hive, str | os.PathLike | None) else hive
        self.caller, self.remote, self.passive = caller, remote, passive
        self.say, self.warn, self.confirm, self.is_gone = say, warn, confirm, is_gone

    def telling(
        self, warn: Callable[[str], None], *, passive: bool = False, is_gone: Callable[[], bool] | None = None
    ) -> Client:
        """The same caller, whose warnings go elsewhere. If the hive is open already, the two share it."""
        other = copy.copy(self)
        other.say, other.warn, other.passive, other.is_gone = warn, warn, passive, is_gone or self.is_gone
        other.confirm = lambda what, risks: False  # Nobody is at this terminal for it.
        return other

    def require_operator(self, command: str) -> None:
        if self.caller != HUMAN:
            raise HiveError(f"`{command}` is for the operator, not for agent {self.caller}", fix="ask `human` by mail")

    def find_home(self) -> Path:
        return find_home(self.home)

    def close(self) -> None:
        if self._hive:
            self._hive.close()


class Call:
    """What an operation works with. Only operations get one, so no interface can reach past them."""

    def __init__(self, client: Client) -> None:
        self.client, self.caller, self.warn = client, client.caller, client.warn

    @property
    def layout(self) -> Layout:
        """Where the hive is, or would be."""
        return Layout(self.client.find_home())

    @property
    def has_hive(self) -> bool:
        return os.path.lexists(self.layout.path(SETTINGS))

    @property
    def hive(self) -> Parts:
        if not self.client._hive:
            from hive_harness.parts import Parts

            hive = Parts(self.client.home)
            if self.caller != HUMAN and not hive.roster.find(self.caller):
                raise HiveError(f"$AGENT_ID {self.caller!r:.80} is no agent of {hive.home}", fix="fix or unset it")
            self.client._hive = hive
        return self.client._hive

    def create_hive(self) -> Parts:
        from hive_harness.parts import create_hive

        self.client._hive = create_hive(self.client.home)
        return self.client._hive

    def current(self) -> Parts:
        """The hive, for a read that must see new mail and hand edits. With no supervisor up, it takes those in."""
        if not self.client.passive:
            self.hive.catch_up()
        return self.hive


@dataclass
class Operation(Generic[P, R]):
    function: Callable[Concatenate[Call, P], R]
    command: str | None
    who: Who
    effect: Effect
    tool: str | None
    local: bool
    http: bool

    @property
    def name(self) -> str:
        return self.function.__name__

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """As its callers see it: without the `Call`."""
        whole = inspect.signature(self.function)
        return whole.replace(parameters=list(whole.parameters.values())[1:])

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        """Of its parameters. The result's is left alone, as its module is imported only for the type checker."""
        return {name: self.type_of(name) for name in self.signature.parameters}

    def type_of(self, parameter: str) -> Any:
        hint = self.signature.parameters[parameter].annotation
        return eval(hint, self.function.__globals__) if isinstance(hint, str) else hint

    def check_caller(self, client: Client) -> None:
        name = f"hive {self.command}" if self.command else self.name
        if self.who is Who.OPERATOR:
            client.require_operator(name)
        elif self.who is Who.AGENT and client.caller == HUMAN:
            raise HiveError(f"`{name}` is for agents", fix="ask one by mail")

    def __call__(self, client: Client, /, *args: P.args, **kwargs: P.kwargs) -> R:
        self.check_caller(client)
        if client.remote and not self.local:
            with contextlib.suppress(RunLocallyError):
                return cast(R, client.remote.call(self, self.signature.bind(*args, **kwargs).arguments))
        call = Call(client)
        with call.hive.call() if self.effect is Effect.WRITES else contextlib.nullcontext():
            return self.function(call, *args, **kwargs)


def operation(
    command: str | None, who: Who, effect: Effect, *, tool: str | bool = True, local: bool = False, http: bool = True
) -> Callable[[Callable[Concatenate[Call, P], R]], Operation[P, R]]:
    """Declare an operation. Its docstring is what a model reads of its MCP tool, and a programmer of its method.

    `command` is the `hive` command that calls it, if one does. `tool` is its MCP tool's name, if that is another, or
    False for none. A `local` one runs in the caller's process even inside an agent, and not in the agent's runner.
    Without `http` it has no route in `hive web`: it needs a terminal, never ends, or reads a file by its path.
    """
    is_tool = tool and who in (Who.AGENT, Who.BOTH)

    def declare(function: Callable[Concatenate[Call, P], R]) -> Operation[P, R]:
        name = tool if isinstance(tool, str) else function.__name__
        return Operation(function, command, who, effect, name if is_tool else None, local, http)

    return declare


@functools.cache
def table() -> dict[str, Operation[..., Any]]:
    members = (member for name in _MODULES for member in vars(__getattr__(name)).values())
    return {member.name: member for member in members if isinstance(member, Operation)}


@functools.cache
def command_rules() -> CommandRules:
    """The gate's verdict on each `hive` command. None leaves it to the policy files."""
    verdicts: dict[Who, Any] = {Who.OPERATOR: "deny", Who.BOTH_BY_POLICY: None}
    return {tuple(op.command.split()): verdicts.get(op.who, "allow") for op in table().values() if op.command}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
