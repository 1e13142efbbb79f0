"""Create an agent's folder, and change keys of its `identity.md` with everything else in the file kept."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hive_harness.agents.definition import Agent, key_meant_by, parse_agent, parse_identity, require_id
from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.files import bundled, read_text, write_atomic, write_if_missing
from hive_harness.base.text import normal_key, well_formed
from hive_harness.providers import load_provider
from hive_harness.store.events import AgentChanged, AgentMarked
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, Layout, identity_of, inbox_of, memory_of, outbox_of
from hive_harness.store.settings import Settings

_SWITCHES = {"paused": ("resumed", "paused"), "archived": ("unarchived", "archived")}


def complete_folder(layout: Layout, agent: Agent) -> bool:
    """Make what a folder that was made by hand, or cloned, lacks. Tells whether that included `memory.md`."""
    for folder in (f"{inbox_of(agent.id)}/.done", outbox_of(agent.id)):
        if not os.path.lexists(layout.path(folder)):
            with contextlib.suppress(NotADirectoryError):  # Its mail then says so.
                os.makedirs(layout.path(folder), exist_ok=True)
    return write_if_missing(layout.root / memory_of(agent.id), f"# Memory — {agent.name}\n")


def ensure_agent(journal: Journal, settings: Settings, agent_id: str, changes: Mapping[str, Any]) -> Agent:
    """Set dotted keys; None removes one. A new agent works in the caller's folder, unless `cwd` is given."""
    require_id(agent_id)
    layout, path = journal.layout, journal.layout.path(identity_of(agent_id))
    with journal.locked():
        is_new = not os.path.lexists(path)
        if is_new:
            changes = {"name": agent_id, "cwd": ".", **changes}
        document = parse_identity(path, read_text(bundled("templates", "agent", "identity.md") if is_new else path))
        changed = [key for key, value in changes.items() if _assign(document.fields, key, _plain(key, value))]
        text = document.render()
        try:
            agent = parse_agent(agent_id, path, text, layout.home, settings)
        except FileError as error:
            refusal = HiveError(f"{path} is unchanged: {error.problem}", fix=error.fix)
            raise refusal if changed else error from None
        if "provider" in changed:
            load_provider(agent.provider)
        if changed:
            write_atomic(os.path.realpath(path), text)
        files = [identity_of(agent_id), *([memory_of(agent_id)] if complete_folder(layout, agent) else [])]
        if is_new:
            journal.append(AgentMarked(kind="agent_added", actor=HUMAN, agent=agent_id, files=files))
        elif changed:
            change = _summary(agent, changed)
            journal.append(AgentChanged(kind="agent_changed", actor=HUMAN, agent=agent_id, change=change, files=files))
    return agent


def _summary(agent: Agent, changed: list[str]) -> str:
    if len(changed) == 1 and changed[0] in _SWITCHES:
        return _SWITCHES[changed[0]][getattr(agent, changed[0])]
    return f"change {', '.join(changed)}"


def _plain(key: str, value: Any) -> Any:
    """A value that YAML can hold. A relative `cwd` is the caller's, while in the file it would be the home's."""
    if key == "cwd" and isinstance(value, str | Path):
        path = os.path.abspath(os.path.expanduser(value))
        if well_formed(path) != path:
            raise HiveError(f"{path!a} is not UTF-8, so identity.md cannot name it", fix="rename it, or link to it")
        return path
    if isinstance(value, Mapping):
        return {name: _plain("", entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain("", entry) for entry in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _assign(fields: dict[Any, Any], dotted: str, value: Any) -> bool:
    """Tells whether anything changed."""
    first, *rest = dotted.split(".")
    name = normal_key(first)
    if not all([name, *rest]):
        raise HiveError(f"{dotted!r} is not a key", fix="write one such as `model` or `env.TOKEN`")
    if value is not None and (meant := key_meant_by(name)):
        raise HiveError(f"`{first}` is not a key of an agent", fix=f"did you mean `{meant}`?")
    *parents, last = [next((key for key in fields if normal_key(key) == name), first.strip()), *rest]
    for parent in parents:
        if fields.get(parent) is None or (name == "sandbox" and isinstance(fields[parent], bool)):
            if value is None:
                return False
            fields[parent] = {}
        fields = fields[parent]
        if not isinstance(fields, dict):
            raise HiveError(f"`{dotted}` cannot be set, as `{parent}` holds no keys")
    if fields.get(last) == value:
        return False
    if value is None:
        del fields[last]
    else:
        fields[last] = value
    return True
