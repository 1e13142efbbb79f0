"""Add, show, change and control agents. `agent` is an id or a display name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from hive_harness.base.errors import HiveError
from hive_harness.base.files import list_names
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.store.layout import AGENTS, identity_of

if TYPE_CHECKING:
    from hive_harness.agents.definition import Agent
    from hive_harness.agents.registry import RegistryEntry
    from hive_harness.mail.message import MessageJson
    from hive_harness.runtime.cleaning.agents import AgentRemoved
    from hive_harness.runtime.status import AgentDetails


class AgentSaved(TypedDict):
    id: str
    provider: str
    file: str
    is_new: bool
    paused: bool


class Steered(TypedDict):
    id: str
    message: MessageJson
    in_turn: bool  # Whether a turn in progress will get it.


def _saved(call: Call, agent: Agent, *, is_new: bool = False) -> AgentSaved:
    file = call.hive.layout.path(identity_of(agent.id))
    return {"id": agent.id, "provider": agent.provider, "file": file, "is_new": is_new, "paused": agent.paused}


def _set_keys(call: Call, agent_id: str, keys: Mapping[str, Any]) -> Agent:
    from hive_harness.agents.editing import ensure_agent

    agent = ensure_agent(call.hive.journal, call.hive.settings.current(), agent_id, keys)
    _update_registry(call)
    return agent


def _update_registry(call: Call) -> None:
    """So that it shows a change on return. With no supervisor up, the commit sees to that."""
    if call.hive.supervisor():
        call.hive.reconcile()


@operation(None, Who.BOTH, Effect.READS, tool=False, local=True)
def agent_ids(call: Call) -> list[str]:
    """The names of the agents' folders. It opens no hive, and so is quick enough to complete a command."""
    return list_names(call.layout.path(AGENTS))


@operation("agent list", Who.BOTH, Effect.READS, tool=False)
def agent_list(call: Call) -> list[RegistryEntry]:
    """Every agent, archived ones too."""
    hive = call.current()
    with hive.journal.locked():
        return [hive.registry.entry(agent) for agent in hive.roster.all(retired=True)]


@operation("agent show", Who.BOTH, Effect.READS, tool=False)
def agent_show(call: Call, agent: str) -> AgentDetails:
    """An agent's definition and state."""
    from hive_harness.runtime.status import agent_details

    return agent_details(call.current(), call.hive.roster.named(agent, call.caller))


@operation(None, Who.OPERATOR, Effect.WRITES)
def agent_set(call: Call, agent_id: str, keys: Mapping[str, Any]) -> AgentSaved:
    """Add an agent, or change just these keys of its `identity.md`. A key may be dotted; None removes it."""
    is_new = not call.hive.roster.find(agent_id)
    return _saved(call, _set_keys(call, agent_id, keys), is_new=is_new)


@operation("agent add", Who.OPERATOR, Effect.WRITES)
def agent_add(
    call: Call,
    agent_id: str,
    keys: Mapping[str, Any] | None = None,
    *,
    template: str | None = None,
    yes: bool = False,
    force: bool = False,
) -> AgentSaved:
    """As `agent_set`, with the library: start from a template, and install the skills that the agent names.

    `yes` accepts the commands and permissions that the template sets. `force` lets it replace your edits.
    """
    from hive_harness.operations.library import agent_maker

    present, keys = call.hive.roster.find(agent_id), keys or {}
    if template is None and not (call.hive.root / "library").exists() and "skills" not in keys:
        agent = _set_keys(call, agent_id, keys)
    else:
        maker = agent_maker(call, str(keys.get("cwd") or (present.cwd if present else ".")), yes=yes)
        if template is None:
            agent = maker.change(agent_id, keys)
        else:
            agent, element, kept = maker.add(agent_id, template, keys, force=force)
            call.client.say(f"Using {element}.")
            if kept:
                call.warn(f"{agent_id} keeps its own {', '.join(kept)}; --force takes the template's")
        _update_registry(call)
    if not agent.cwd.is_dir():
        call.warn(f"{agent.cwd} is not a folder; {agent.id} cannot work until it is")
    for warning in agent.warnings:
        call.warn(str(warning))
    if agent.runs_on:
        _warn_of_cluster(call, agent)
    return _saved(call, agent, is_new=not present)


def _warn_of_cluster(call: Call, agent: Agent) -> None:
    from hive_harness.runtime.cluster.needs import files_left_behind, require_movable

    try:
        require_movable(agent)
    except HiveError as error:
        call.warn(f"{agent.id} cannot work yet: {error}")
    if warning := files_left_behind(agent.cwd):
        call.warn(warning)


@operation(None, Who.OPERATOR, Effect.WRITES_IN_STEPS)
def join(call: Call, agent_id: str) -> AgentSaved:
    """The agent with this id. If there is none, it is added as one that the hive does not start."""
    agent = call.hive.roster.find(agent_id)
    return _saved(call, agent) if agent else agent_set(call.client, agent_id, {"provider": "external"})


@operation("agent edit", Who.OPERATOR, Effect.WRITES, http=False)
def agent_edit(call: Call, agent: str, editor: Callable[[str], object]) -> None:
    """Call `editor` with the path of an agent's `identity.md`, and check what it leaves there."""
    saved = _saved(call, call.hive.roster.named(agent))
    editor(saved["file"])
    if error := call.hive.roster.named(saved["id"]).error:
        raise HiveError(error.text, fix=f"the text is saved, and {saved['id']} waits until you fix it")


@operation("prompt", Who.OPERATOR, Effect.READS)
def prompt(call: Call, agent: str) -> str:
    """An agent's system prompt, as it would be sent."""
    from hive_harness.prompt import system_prompt

    found = call.hive.roster.named(agent)
    if found.error:
        raise HiveError(found.error.text, fix=found.error.fix)
    return system_prompt(call.hive, found)


def _switch(call: Call, name: str, key: str, *, on: bool) -> AgentSaved:
    from hive_harness.runtime.control import retry_now
    from hive_harness.runtime.runner_pool import RunnerPool

    agent = _set_keys(call, call.hive.roster.named(name).id, {key: on or None})
    if on:
        RunnerPool(call.hive).stop([agent.id])
    else:
        retry_now(call.hive, agent.id)
    return _saved(call, agent)


@operation("pause", Who.OPERATOR, Effect.WRITES)
def pause(call: Call, agent: str) -> AgentSaved:
    """Stop an agent until `resume`. Its mail stays. On return it has no process."""
    return _switch(call, agent, "paused", on=True)


@operation("resume", Who.OPERATOR, Effect.WRITES)
def resume(call: Call, agent: str) -> AgentSaved:
    """Let a paused or failed agent work again."""
    return _switch(call, agent, "paused", on=False)


@operation("agent archive", Who.OPERATOR, Effect.WRITES)
def archive(call: Call, agent: str) -> AgentSaved:
    """Retire an agent. Its open jobs are refused, and its files stay."""
    return _switch(call, agent, "archived", on=True)


@operation("agent unarchive", Who.OPERATOR, Effect.WRITES)
def unarchive(call: Call, agent: str) -> AgentSaved:
    """Bring an archived agent back."""
    if (found := call.hive.roster.named(agent)).id in call.hive.roster.retired():
        raise HiveError(
            f"{found.id}'s goal has ended", fix=f"`hive goal revise {found.goal} TEXT` brings its team back"
        )
    return _switch(call, agent, "archived", on=False)


@operation("agent remove", Who.OPERATOR, Effect.WRITES)
def agent_remove(call: Call, agent: str) -> AgentRemoved:
    """Stop an agent, and remove its worktree, branch and folder. It is refused while that would lose any work."""
    from hive_harness.operations.goals import look_again
    from hive_harness.runtime.cleaning.agents import remove_agent

    look_again(call)
    return remove_agent(call.hive, call.hive.roster.named(agent))


@operation("restart", Who.OPERATOR, Effect.WRITES)
def restart(call: Call, agent: str, fresh: bool = False) -> AgentSaved:
    """End an agent's processes, and let it try its mail again at once. `fresh` also starts a new session."""
    from hive_harness.runtime import control

    control.restart(call.hive, (found := call.hive.roster.named(agent)).id, fresh=fresh)
    return _saved(call, found)


@operation("interrupt", Who.OPERATOR, Effect.WRITES)
def interrupt(call: Call, agent: str) -> AgentSaved:
    """End an agent's turn. Its mail is set aside, and its job refused."""
    from hive_harness.runtime import control

    control.interrupt(call.hive, (found := call.hive.roster.named(agent)).id)
    return _saved(call, found)


@operation("steer", Who.OPERATOR, Effect.WRITES)
def steer(call: Call, agent: str, text: str) -> Steered:
    """Correct an agent at work. A model in a turn gets the text within that turn, and any other with its next mail."""
    from hive_harness.runtime import control

    message, in_turn = control.steer(call.hive, found := call.hive.roster.named(agent), text)
    return {"id": found.id, "message": message.to_dict(), "in_turn": in_turn}


@operation("takeover", Who.OPERATOR, Effect.WRITES_IN_STEPS, http=False)
def takeover(call: Call, agent: str) -> AgentSaved:
    """Open an agent's session in its CLI, on this terminal. Returns when you leave that."""
    from hive_harness.runtime import control

    control.take_over(call.hive, found := call.hive.roster.named(agent))
    return _saved(call, found)
