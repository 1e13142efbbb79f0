"""The keys that instructions read as `{key}`, and an agent's instructions with them filled in."""

import functools
import json
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import orjson

from hive_harness.agents.definition import Agent, is_id
from hive_harness.agents.roster import workdir_of
from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, located_in
from hive_harness.base.files import MEGABYTE, list_names, read_text, remove, write_atomic
from hive_harness.base.text import one_line, well_formed
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.events import StateChanged
from hive_harness.store.journal import Journal
from hive_harness.store.layout import AGENTS, Layout, folder_of, identity_of
from hive_harness.templating import ArtifactFolders, TemplateError, inject_session_state, is_state_key

STATE = "state.json"
ARTIFACTS = "artifacts"
BUILT_INS = ("agent_id", "agent_name", "role", "cwd", "provider", "model", "agent_dir", "hive_root")
"""Nothing here changes by itself, so a prompt changes only when someone edits something."""

_SHARED_PREFIXES = ("app:", "user:")
_TEMP_PREFIX = "temp:"


class _StateFile(NamedTuple):
    path: str
    tracked_as: str | None  # The path in `hive/`; None for the file of `temp:` keys, which is outside it.
    owner: str | None


class StateFiles:
    """Reads the files at every call. One that does not parse raises FileError, and is left as it is."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self.layout = journal, journal.layout

    def values(self, agent_id: str | None = None) -> dict[str, Any]:
        """The shared keys, and with an agent its own and its `temp:` keys. The built-ins are not among them."""
        self._require_agent(agent_id)
        return {
            key: value
            for file in _files(self.layout, agent_id)
            for key, value in _read(file.path).items()
            # A key in the wrong file is not read: an agent may write its own file, and must not mask a shared key.
            if is_state_key(key) and key not in BUILT_INS and _file_of(self.layout, key, agent_id) == file
        }

    def get(self, key: str, agent_id: str | None = None) -> Any:
        """Raises HiveError for a key that is not set, since None is a value."""
        _refuse_built_in(key)
        found = _read(self._require_file(key, agent_id).path)
        if key not in found:
            raise HiveError(f"`{one_line(key)}` is not set", fix=f"set it with `{_set_command(key, agent_id)}`")
        return found[key]

    def set(self, key: str, value: object, agent_id: str | None, actor: str) -> bool:
        """Tells whether anything changed."""
        _refuse_built_in(key)
        file, text = self._require_file(key, agent_id), _as_json(key, value)
        if file.tracked_as and self._journal.secrets.mask(key) != key:
            raise HiveError("the key's name holds a secret, which the log would keep", fix="choose another name")
        with self._journal.action():
            found = _read(file.path)
            # As text, because Python takes 1, 1.0 and true for equal.
            if key in found and json.dumps(found[key]) == text:
                return False
            self._save(file, found | {key: json.loads(text)}, key, actor)
        return True

    def unset(self, key: str, agent_id: str | None, actor: str) -> bool:
        """Tells whether the key was set."""
        file = self._require_file(key, agent_id)
        with self._journal.action():
            found = _read(file.path)
            if key not in found:
                return False
            del found[key]
            self._save(file, found, key, actor)
        return True

    def clear_temp(self, agent_id: str) -> None:
        """Drop an agent's `temp:` keys. For the end of a turn."""
        if os.path.lexists(path := _temp(self.layout, agent_id).path):
            with self._journal.locked():
                remove(path)

    def alerts(self, agent_ids: Collection[str] | None = None) -> list[Alert]:
        """Of the shared file, and those of these agents, by default all."""
        ids = list(filter(is_id, list_names(self.layout.path(AGENTS)))) if agent_ids is None else agent_ids
        files = [_shared(self.layout), *(kind(self.layout, agent_id) for kind in (_own, _temp) for agent_id in ids)]
        found = []
        for file in (file for file in files if os.access(file.path, os.F_OK, follow_symlinks=False)):
            try:
                found += _misspelt(file.path)[:MOST_OF_A_KIND]
            except FileError as error:
                found.append(Alert.of_file("state", error, f"fix {file.path} in an editor, or remove it"))
        return found

    needs = alerts  # Its released name.

    def _require_agent(self, agent_id: str | None) -> None:
        if agent_id is not None and not (is_id(agent_id) and os.path.isdir(self.layout.path(folder_of(agent_id)))):
            raise HiveError(f"there is no agent {agent_id!r:.80}", fix="`hive agent list` shows the ids")

    def _require_file(self, key: str, agent_id: str | None) -> _StateFile:
        if not is_state_key(key):
            fix = "use letters, digits and _, with no digit first, optionally after app:, user: or temp:"
            raise HiveError(f"{key!r:.80} is not a key", fix=fix)
        self._require_agent(agent_id)
        if file := _file_of(self.layout, key, agent_id):
            return file
        fix = f"add --agent ID, or use the shared key app:{one_line(key.removeprefix(_TEMP_PREFIX))}"
        raise HiveError(f"`{one_line(key)}` belongs to one agent", fix=fix)

    def _save(self, file: _StateFile, values: dict[str, Any], key: str, actor: str) -> None:
        if jsonc.is_too_deep(values):
            raise HiveError(f"{file.path} is unchanged: {jsonc.TOO_DEEP}")
        if jsonc.indentation(values) > MEGABYTE or len(data := _dump(values)) > MEGABYTE:
            raise HiveError(f"{file.path} is unchanged: it would be over 1 MB", fix="keep long text in an artifact")
        write_atomic(os.path.realpath(file.path), data)
        # The log is in git too, so a `temp:` key has no event.
        if file.tracked_as:
            key = self._journal.secrets.mask(key)  # One that was written by hand can be unset.
            self._journal.append(
                StateChanged(kind="state_changed", actor=actor, agent=file.owner, key=key, files=[file.tracked_as])
            )


def value_of(text: str) -> Any:
    """What is typed for a key: JSON if it parses, else the text."""
    try:
        orjson.loads(text)  # Stricter than json, which takes NaN; but it rounds long integers.
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _shared(layout: Layout) -> _StateFile:
    return _StateFile(layout.path(STATE), STATE, None)


def _own(layout: Layout, agent_id: str) -> _StateFile:
    relative = f"{folder_of(agent_id)}/{STATE}"
    return _StateFile(layout.path(relative), relative, agent_id)


def _temp(layout: Layout, agent_id: str) -> _StateFile:
    return _StateFile(layout.agent_file(agent_id, "temp-state.json"), None, agent_id)


def _files(layout: Layout, agent_id: str | None) -> list[_StateFile]:
    return [_shared(layout), *([_own(layout, agent_id), _temp(layout, agent_id)] if agent_id else [])]


def _file_of(layout: Layout, key: str, agent_id: str | None) -> _StateFile | None:
    """The one file that holds a key; None if that takes an agent and there is none."""
    if key.startswith(_SHARED_PREFIXES):
        return _shared(layout)
    if agent_id is None:
        return None
    return _temp(layout, agent_id) if key.startswith(_TEMP_PREFIX) else _own(layout, agent_id)


def _read(path: str) -> dict[str, Any]:
    try:
        text = read_text(path)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise FileError(path, f"the file cannot be read: {error.strerror}") from None
    with located_in(path):
        found = jsonc.loads(text) if text.strip() else None
    if not isinstance(found, dict):
        raise FileError(path, 'the file must hold one JSON object, such as {} or {"key": "value"}')
    return found


def _misspelt(path: str) -> list[Alert]:
    """Keys that only spaces, or the letter case of their prefix, keep from being read. Raises FileError."""
    alerts = []
    for key in _read(path):
        prefix, colon, name = key.rpartition(":")
        if not is_state_key(key) and is_state_key(meant := prefix.strip().lower() + colon + name.strip()):
            text = f"{path}: the key {key!r:.80} is not read"
            alerts.append(Alert("state", text, f"write it as `{one_line(meant)}`", file=path))
    return alerts


def _dump(values: dict[str, Any]) -> bytes:
    # Not orjson: it refuses long integers and half surrogate pairs, which a hand edit may have left in other keys.
    return f"{json.dumps(values, indent=2, ensure_ascii=False)}\n".encode(errors="backslashreplace")


def _as_json(key: str, value: object) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise HiveError(f"the value for `{one_line(key)}` cannot be written as JSON: {error}") from None


def _refuse_built_in(key: str) -> None:
    if key in BUILT_INS:
        raise HiveError(f"`{key}` is built in: it comes from the agent's definition, and no state file holds it")


def _set_command(key: str, agent_id: str | None) -> str:
    whose = "" if key.startswith(_SHARED_PREFIXES) else f" --agent {agent_id}"
    return f"hive state set {one_line(key)} VALUE{whose}"


class _TemplateState(Mapping[str, Any]):
    """Reads a file only when a placeholder asks for it, so that a broken one stops only the agents that use it."""

    def __init__(self, agent: Agent, state: StateFiles) -> None:
        self._agent_id, self._state, self._read = agent.id, state, functools.cache(_read)
        folder, root = state.layout.path(folder_of(agent.id)), str(state.layout.root)
        cwd = str(workdir_of(state.layout, agent))
        facts = agent.id, agent.name, agent.role, cwd, agent.provider, agent.model, folder, root
        self._built_ins = dict(zip(BUILT_INS, facts, strict=True))

    def __getitem__(self, key: str) -> Any:
        file = None if key in BUILT_INS else _file_of(self._state.layout, key, self._agent_id)
        return self._read(file.path)[key] if file else self._built_ins[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._built_ins | self._state.values(self._agent_id))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def render_instructions(agent: Agent, state: StateFiles) -> str:
    """Raises FileError: at the placeholder's line of `identity.md`, or in a broken state file or artifact."""
    if not agent.template:
        return agent.instructions
    artifacts = ArtifactFolders(agent.cwd / ".hive" / ARTIFACTS, state.layout.path(ARTIFACTS))
    try:
        return well_formed(inject_session_state(agent.instructions, _TemplateState(agent, state), artifacts))
    except TemplateError as error:
        fix = f"{error.fix}, or put `template: false` in the front matter"
        if error.kind == "missing_key":
            fix += f"; to fill it, run `{_set_command(error.name, agent.id)}`"
        path = state.layout.path(identity_of(agent.id))
        raise FileError(path, error.problem, agent.instructions_line + error.line - 1, fix=fix) from None
