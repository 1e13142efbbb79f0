"""The agents' notes, and the state keys that their instructions read."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from hive_harness.base.errors import HiveError
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.store.layout import HUMAN

if TYPE_CHECKING:
    from hive_harness.memory.records import AddedJson, HitJson, MinedJson, Progress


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
def memory_add(
    call: Call, text: str, agent: str | None = None, *, general: bool = False, replaces: str | None = None
) -> AddedJson:
    """Note a fact, decision or pitfall for yourself and the team. Write it so that it stands alone.

    The note is for your repository, unless `general` says that it holds in all. `replaces` retires the note that it
    corrects, given as AGENT:LINE. The result's `similar` has older notes that say nearly the same: forget one of your
    project that is now wrong. Only the operator names an `agent`.
    """
    memory, owner = call.hive.memory, _owner(call, agent, to_write=True)
    old = memory.locate(replaces, call.caller) if replaces else None
    owner = _required(owner or (old[0] if old else None))
    similar = memory.similar(text, owner, call.warn)
    path, project, replaced = memory.add_note(text, owner, call.caller, general=general, replaces=replaces or None)
    others = [hit.to_dict() for hit in similar if not replaced or hit[:2] != replaced[:2]]
    return {"path": path, "project": project, "replaced": replaced.to_dict() if replaced else None, "similar": others}


@operation("memory forget", Who.BOTH, Effect.WRITES)
def memory_forget(call: Call, note: str) -> HitJson:
    """Retire anyone's note that is no longer true, given as AGENT:LINE. Its text stays in the file."""
    return call.hive.memory.forget(note, call.caller).to_dict()


def _folder_of_searcher(call: Call, owner: str | None) -> str | None:
    """An agent's own. The operator's is the current one, or outside any repository that of the agent which is named."""
    from hive_harness.agents.roster import workdir_of
    from hive_harness.memory.projects import place_at

    layout = call.hive.layout
    if call.caller == HUMAN:
        with contextlib.suppress(FileNotFoundError):
            if place_at(layout, os.getcwd()).project:
                return os.getcwd()
    if not (agent := call.hive.roster.find(owner or "" if call.caller == HUMAN else call.caller)):
        return None
    return str(folder if (folder := workdir_of(layout, agent)).is_dir() else agent.cwd)


@operation("memory search", Who.BOTH, Effect.READS)
def memory_search(
    call: Call,
    query: str,
    agent: str | None = None,
    limit: int = 10,
    *,
    kind: Literal["note", "task", "goal", "board", "all"] = "note",
    include_retired: bool = False,
) -> list[HitJson]:
    """Find the team's notes, or one agent's, by keywords and meaning. Search before you investigate something.

    Your project's come first; one with another `project` may not hold in yours. `missing_files` are files that a hit
    names and that are gone. `kind` searches the results of finished tasks or goals, or the board, instead.
    """
    try:
        owner = call.hive.roster.named(agent, call.caller).id if agent and call.caller != HUMAN else agent or None
        cwd = _folder_of_searcher(call, owner)
        hits = call.hive.memory.search(
            query, owner, limit, call.warn, kind=kind, include_retired=include_retired, cwd=cwd
        )
        return [hit.to_dict() for hit in hits]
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
    """Index the notes, results and the board now, and fetch the model if it is missing."""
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
