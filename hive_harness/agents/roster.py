"""The agents that the folders in `agents/` define, and the names by which mail finds them."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hive_harness.agents.definition import Agent, agent_of, definition_from_json, is_id, read_definition
from hive_harness.base.errors import FileError, HiveError, nearest
from hive_harness.base.files import list_names, read_cache, read_text, settled_stamp, top_of
from hive_harness.store.alerts import Alert
from hive_harness.store.cache import FileCache
from hive_harness.store.layout import AGENTS, BROADCAST, HUMAN, REGISTRY, Layout, identity_of, inbox_of, memory_of
from hive_harness.store.settings import Settings, SettingsFile


def checkout_of(agent: Agent) -> Path:
    """The top of the repository that holds an agent's cwd."""
    cwd = agent.cwd.resolve()
    return top_of(cwd) or cwd


def subfolder_of(agent: Agent) -> Path:
    """Where an agent's cwd lies in its repository."""
    return agent.cwd.resolve().relative_to(checkout_of(agent))


def workdir_of(layout: Layout, agent: Agent) -> Path:
    """Where an agent works: its cwd, or the same place in its worktree."""
    return layout.worktree(agent.id) / subfolder_of(agent) if agent.worktree else agent.cwd


def _read(agent_id: str, path: str) -> dict[str, Any]:
    try:
        return read_definition(path, read_text(path))
    except FileError as error:
        return {"error": Alert.of_file("agent", error, f"hive agent edit {agent_id}")._replace(agent=agent_id)}


class Roster:
    """Looks at the files at every call, so that an edit applies at once; only a changed file is parsed again."""

    def __init__(
        self, layout: Layout, settings: SettingsFile, retired: Callable[[], frozenset[str]] = frozenset
    ) -> None:
        """`retired` gives the members of goals that have ended. They pile up, so a list has them only on request."""
        self._layout, self._settings, self.retired = layout, settings, retired
        self._listing: tuple[str | None, frozenset[str], list[str]] = None, frozenset(), []
        self._definitions = FileCache(layout, "definitions", definition_from_json)
        self._agents: dict[str, tuple[dict[str, Any], Settings, Agent]] = {}

    def folders(self, *, retired: bool = False) -> list[str]:
        """The ids that have a folder, whether or not it holds a definition yet."""
        return list(filter(is_id, list_names(self._layout.path(AGENTS)) if retired else self._names()))

    def _names(self) -> list[str]:
        folder, retired, stamp = self._layout.path(AGENTS), self.retired(), None
        with contextlib.suppress(OSError):
            stamp = settled_stamp(os.stat(folder)) if retired else None
        listing = self._listing
        if not stamp or listing[0] != stamp or listing[1] is not retired:
            listing = self._listing = stamp, retired, [name for name in list_names(folder) if name not in retired]
        return listing[2]

    def all(self, *, retired: bool = False) -> list[Agent]:
        settings = self._settings.current()
        agents = [agent for agent_id in self.folders(retired=retired) if (agent := self._load(agent_id, settings))]
        self._definitions.save(self._layout.path(identity_of(agent.id)) for agent in agents)
        return agents

    def teammates(self, agent_id: str) -> list[Agent]:
        """The other members of an agent's goal, or the other agents that have no goal. The operator has all."""
        own = self.find(agent_id)
        others = (agent for agent in self.all() if not agent.archived and agent.id != agent_id)
        return [agent for agent in others if not own or agent.goal == own.goal]

    def find(self, agent_id: str) -> Agent | None:
        return self._load(agent_id, self._settings.current()) if is_id(agent_id) else None

    def is_active(self, agent_id: str) -> bool:
        """Whether it is in the hive and not archived, and so gets mail."""
        return bool((agent := self.find(agent_id)) and not agent.archived)

    def named(self, name: str, caller: str = HUMAN) -> Agent:
        """The agent with this id or display name, in any letter case. Raises HiveError, with the nearest ids.

        To a `caller` in a goal's team, `coder-1` is that goal's, and never another's.
        """
        wanted, own = " ".join(name.split()).casefold(), self.find(caller)
        if own and own.member_of:
            member = self.find(own.id.removesuffix(own.member_of.name) + wanted)
            if member and member.goal == own.goal:
                return member
        if agent := self.find(wanted):
            return agent
        everyone = [agent for agent in self.all() if not own or agent.goal in (None, own.goal)]
        matches = [agent for agent in everyone if agent.name.casefold() == wanted]
        matches = [agent for agent in matches if not agent.archived] or matches
        matches = [agent for agent in matches if agent.goal == (own and own.goal)] or matches
        if len(matches) > 1:
            raise HiveError(f"{name!r} is the name of {' and '.join(agent.id for agent in matches)}", fix="use an id")
        if matches:
            return matches[0]
        ids = {word: agent.id for agent in everyone if not agent.archived for word in (agent.name.lower(), agent.id)}
        close = list(dict.fromkeys(ids[word] for word in nearest(wanted, ids, 6)))[:3]
        hint = f"nearest: {', '.join(close)}" if close else "add one with `hive agent add`"
        raise HiveError(f"there is no agent {name!r:.80}", fix=hint)

    def mailbox(self, name: str, caller: str = HUMAN) -> str:
        """The id of an agent, or `human`."""
        return HUMAN if name.strip().lower() == HUMAN else self.named(name, caller).id

    def recipients(self, to: Sequence[str], sender: str) -> list[str]:
        """Each mailbox that an address list means, once. Raises HiveError if any entry cannot get mail."""
        found = []
        for name in dict.fromkeys(part for entry in to for part in self._split(entry)):
            if name.strip().lower() == BROADCAST:
                found += [agent.id for agent in self.teammates(sender)]
            elif name.strip().lower() == HUMAN:
                found.append(HUMAN)
            elif (agent := self.named(name, sender)).archived:
                fix = f"hive goal revise {agent.goal} TEXT" if agent.goal else f"hive agent unarchive {agent.id}"
                raise HiveError(f"{agent.id} is archived and gets no mail", fix=fix)
            else:
                found.append(agent.id)
        if not found:
            raise HiveError("a broadcast would reach nobody: there is no other agent", fix="write to `human` instead")
        return list(dict.fromkeys(found))

    def _split(self, entry: str) -> list[str]:
        """`ada, bob` is two, unless an agent has that name."""
        if "," not in entry or any(agent.name.casefold() == entry.strip().casefold() for agent in self.all()):
            return [entry]
        return [part for part in entry.split(",") if part.strip()] or [entry]

    def alerts(self) -> list[Alert]:
        """Folders that look like an agent's, but are not read as one."""
        alerts = []
        for name in self._names():
            path = self._layout.path(f"{AGENTS}/{name}")
            if is_id(name) and os.path.exists(f"{path}/identity.md"):
                continue
            found = [file for file in list_names(path) if file.lower().strip() in ("identity.md", "identity.md.txt")]
            if found and not is_id(name):
                alerts.append(Alert("agent", f"{path} is ignored: its name is not an id", "use 1 to 64 of a-z 0-9 _ -"))
            elif found:
                alerts.append(Alert("agent", f"{path}/{found[0]} is ignored", "rename it to identity.md"))
        return alerts

    needs = alerts  # Its released name.

    def _load(self, agent_id: str, settings: Settings) -> Agent | None:
        path = self._layout.path(identity_of(agent_id))
        try:
            definition = self._definitions.get(path, lambda: _read(agent_id, path))
        except (FileNotFoundError, NotADirectoryError):
            # Some editors save by removing the file first. An agent is gone only when nothing of it is left.
            if os.path.exists(self._layout.path(memory_of(agent_id))) or self._has_mail(agent_id):
                missing = Alert("agent", f"{path} is missing", "restore it, or remove the agent's folder")
                return self._broken(agent_id, settings, missing)
            return None
        if "error" in definition:
            return self._broken(agent_id, settings, definition["error"])
        known = self._agents.get(agent_id)
        if not known or known[0] is not definition or known[1] is not settings:
            known = definition, settings, agent_of(agent_id, definition, self._layout.home, settings)
            self._agents[agent_id] = known
        return known[2]

    def _has_mail(self, agent_id: str) -> bool:
        return any(not name.startswith(".") for name in list_names(self._layout.path(inbox_of(agent_id))))

    def _broken(self, agent_id: str, settings: Settings, error: Alert) -> Agent:
        """The agent as the registry last knew it, so that it keeps its name and its place."""
        try:
            known = dict(read_cache(self._layout.path(REGISTRY))["agents"][agent_id])
        except (KeyError, TypeError, ValueError):
            known = {}
        return Agent(
            agent_id,
            name=str(known.get("name", agent_id)),
            role=str(known.get("role", "")),
            cwd=self._layout.home / str(known.get("cwd", "")),
            provider=str(known.get("provider", "")),
            archived=known.get("archived") is True or agent_id in self.retired(),
            settings=settings,
            error=error,
        )
