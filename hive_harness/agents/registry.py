"""`registry.json`: a mirror of the definitions and of what each agent is doing. Nothing is decided by it."""

import os
import time
from typing import Any, TypedDict

from hive_harness.agents.activity import Activity, State
from hive_harness.agents.definition import Agent
from hive_harness.agents.editing import complete_folder
from hive_harness.agents.roster import Roster
from hive_harness.base import files, jsonc
from hive_harness.base.disk_space import is_disk_full
from hive_harness.base.errors import FileError
from hive_harness.base.files import MEGABYTE, TEMPORARY_SUFFIX, dump_json, list_names, remove
from hive_harness.base.jsonc import Json
from hive_harness.store.alerts import Alert
from hive_harness.store.events import AgentMarked
from hive_harness.store.journal import Journal, now_ms
from hive_harness.store.layout import BROKEN_MARK, HARNESS, REGISTRY, memory_of
from hive_harness.store.pid_file import PidFile


class RegistryEntry(TypedDict):
    id: str
    name: str
    role: str
    cwd: str
    provider: str
    status: str  # idle, working, waiting, paused or failed.
    sessionId: str | None
    lastSeen: int | None
    cwdValid: bool
    archived: bool


def _load(path: str) -> dict[str, Any]:
    """Raises FileError, or FileNotFoundError."""
    content = jsonc.read_file(path, 64 * MEGABYTE)
    agents = content.get("agents") if isinstance(content, dict) else None
    if not isinstance(agents, dict) or not all(isinstance(entry, dict) for entry in agents.values()):
        raise FileError(path, 'it must hold {"agents": {id: {...}}}')
    return dict(content)


class Registry:
    def __init__(self, journal: Journal, roster: Roster, activity: Activity) -> None:
        self._journal, self._layout, self._roster, self._activity = journal, journal.layout, roster, activity
        self._path = self._layout.path(REGISTRY)

    def entry(self, agent: Agent, state: State | None = None) -> RegistryEntry:
        state = state or self._activity.of(agent.id)
        return {
            "id": agent.id,
            "name": agent.name,
            "role": agent.role,
            "cwd": os.fsencode(agent.cwd).decode(errors="replace"),
            "provider": agent.provider,
            "status": self._status(agent, state),
            "sessionId": state.session,
            "lastSeen": state.last_seen,
            "cwdValid": os.path.isdir(agent.cwd),
            "archived": agent.archived,
        }

    def _status(self, agent: Agent, state: State) -> str:
        if state.is_at_work and PidFile.of_runner(self._layout, agent.id).live():
            return "waiting" if state.turn and state.turn.awaited else "working"
        if agent.paused or (not agent.archived and PidFile.of_takeover(self._layout, agent.id).live()):
            return "paused"
        if agent.error or (state.fault and not agent.archived):
            return "failed"
        return "waiting" if state.not_before > now_ms() and not agent.archived else "idle"

    def sync(self) -> None:
        """Bring the file up to date, and complete the folders of agents that were made by hand."""
        with self._journal.locked():
            agents = self._roster.all()
            states = self._activity.all([agent.id for agent in agents])
            entries = {agent.id: self.entry(agent, states.get(agent.id) or State()) for agent in agents}
            entries = self._journal.secrets.masker().values(entries)
            # Most often nothing has changed, and comparing bytes is quicker than parsing what a person may have edited.
            data = dump_json({"agents": entries})
            is_current = files.size_of(self._path) == len(data) and files.read_own(self._path) == data
            before = {"agents": entries} if is_current else self._read() or {}
            known: dict[str, Any] = before.get("agents", {})
            self._log_added_and_removed(agents, known)
            merged = {agent_id: {**known.get(agent_id, {}), **entry} for agent_id, entry in entries.items()}
            if (after := {**before, "agents": merged}) != before:
                self._write(after)
            for name in list_names(self._layout.root):
                if name.startswith(f".{REGISTRY}.") and name.endswith(TEMPORARY_SUFFIX):
                    remove(self._layout.path(name))  # Its writer held the lock, and so was killed.

    def _write(self, content: dict[str, Any]) -> None:
        try:
            files.write_atomic(self._path, dump_json(content))
        except OSError:
            # A full disk is reported as that. A call that has done its work must not fail for a mirror.
            if not is_disk_full(self._layout.root):
                raise

    def _log_added_and_removed(self, agents: list[Agent], known: dict[str, Json]) -> None:
        with self._journal.change() as change:
            for agent in agents:
                if not (agent.error or (agent.archived and agent.id in known)) and complete_folder(self._layout, agent):
                    files = [memory_of(agent.id)]
                    change.append(AgentMarked(kind="agent_found", actor=HARNESS, agent=agent.id, files=files))
            for agent_id in known.keys() - {agent.id for agent in agents} - self._roster.retired():
                change.append(AgentMarked(kind="agent_gone", actor=HARNESS, agent=agent_id))

    def _read(self) -> dict[str, Any] | None:
        try:
            return _load(self._path)
        except FileNotFoundError:
            return None
        except FileError:
            stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
            os.rename(self._path, f"{self._path}{BROKEN_MARK}{stamp}-{os.urandom(2).hex()}")
            return None

    def alerts(self) -> list[Alert]:
        """One for each broken registry that was set aside, until the user removes it."""
        alerts = []
        for name in list_names(self._layout.root):
            if name.startswith(REGISTRY + BROKEN_MARK):
                try:
                    _load(self._layout.path(name))
                except FileError as error:
                    text = f"{REGISTRY} was broken, and has been rebuilt. Its text is kept in {error}"
                    alerts.append(Alert("registry", text, "delete that file; an agent is edited in its identity.md"))
        return alerts

    needs = alerts  # Its released name.
