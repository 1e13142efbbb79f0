"""The agents' notes, and the state keys that their instructions read."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hive_harness.base.errors import HiveError
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.store.layout import HUMAN

if TYPE_CHECKING:
    from hive_harness.memory.records import HitJson, MinedJson, Progress


def _owner(call: Call, name: str | None, *, to_write: bool = False) -> str | None:
    """The agent that a call is about: the one named, else the caller."""
    own = None if call.caller == HUMAN else call.caller
    owner = call.hive.roster.named(name, call.caller).id if name else own
    if to_write and call.caller not in (HUMAN, owner):
        raise HiveError(f"{call.caller} cannot write for {owner}", fix=f"leave out --agent, or ask {owner} by mail")
    return owner


def _required(owner: str | None) -> str:
    if not owner:
        raise HiveError("each agent has its own memory", fix="name the agent (`hive agent list` shows the ids)")
    return owner


@operation("memory add", Who.BOTH, Effect.WRITES)
def memory_add(call: Call, text: str, agent: str | None = None) -> str:
    """Note a fact, decision or pitfall for yourself and the team. Write it so that it stands alone.

    Only the operator names an `agent`. Returns the path of the file.
    """
    return call.hive.memory.add(text, _required(_owner(call, agent, to_write=True)), call.caller)


@operation("memory search", Who.BOTH, Effect.READS)
def memory_search(call: Call, query: str, agent: str | None = None, limit: int = 10) -> list[HitJson]:
    """Find the team's notes, or one agent's, by keywords and meaning. Search before you investigate something."""
    try:
        owner = call.hive.roster.named(agent, call.caller).id if agent and call.caller != HUMAN else agent or None
        return [hit.to_dict() for hit in call.hive.memory.search(query, owner, limit, call.warn)]
    finally:
        if call.caller != HUMAN:  # An agent's runner may live for hours, and should not keep the model loaded.
            call.hive.memory.release()


@operation("memory wake-up", Who.BOTH, Effect.READS)
def memory_wake_up(call: Call, agent: str | None = None) -> str:
    """A digest of your newest notes, or those of `agent`."""
    owner = _required(_owner(call, agent))
    return call.hive.memory.wake_up(owner, forerunners=call.hive.goals.forerunners(owner))


# Local, so that the model stays out of an agent's runner. Only the index changes, which is a cache.
@operation("memory mine", Who.BOTH, Effect.READS, tool=False, local=True)
def memory_mine(call: Call, progress: Callable[[Progress], None] | None = None) -> MinedJson:
    """Index every `memory.md` now, and fetch the model if it is missing."""
    try:
        mined = call.hive.memory.mine(progress, call.warn)
    except OSError as error:
        if call.caller != HUMAN and error.errno == errno.EROFS:
            raise HiveError("a sandboxed agent cannot mine", fix="just search, which finds every saved note") from None
        raise
    for alert in mined.skipped:
        call.warn(str(alert))
    return mined.to_dict()


@operation("state", Who.BOTH, Effect.READS, tool=False)
def state_list(call: Call, agent: str | None = None) -> dict[str, Any]:
    """The shared keys, and an agent's own."""
    return call.hive.state.values(_owner(call, agent))


@operation("state get", Who.BOTH, Effect.READS, tool=False)
def state_get(call: Call, key: str, agent: str | None = None) -> Any:
    """The value of one key."""
    return call.hive.state.get(key, _owner(call, agent))


@operation("state set", Who.BOTH, Effect.WRITES)
def state_set(call: Call, key: str, value: str, agent: str | None = None) -> None:
    """Keep a value, as JSON or plain text. The team shares keys that start with `app:`; others are your own.

    Only the operator names an `agent`.
    """
    from hive_harness.agents.state import value_of

    call.hive.state.set(key, value_of(value), _owner(call, agent, to_write=True), call.caller)


@operation("state unset", Who.BOTH, Effect.WRITES, tool=False)
def state_unset(call: Call, key: str, agent: str | None = None) -> bool:
    """Remove a key. Returns whether it was set."""
    return call.hive.state.unset(key, _owner(call, agent, to_write=True), call.caller)
