"""The files of the hive that an agent on a node has a copy of: its notes, its state and its skills."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, ParseError
from hive_harness.base.files import MEGABYTE, UnreadableError, decode, dump_json, read_regular, stamp_of, write_atomic
from hive_harness.library.elements import LIBRARY
from hive_harness.library.skills import skills_of
from hive_harness.parts import Parts
from hive_harness.store.layout import folder_of

OWN_FILES = ("memory.md", "state.json")
"""Those that the agent may write."""
LARGEST_FILE = 16 * MEGABYTE

Copies = Mapping[str, tuple[bytes, bool]]
"""By the path in the node's `hive/`: the content, and whether it is a program."""


class SentFiles:
    """For one node process."""

    def __init__(self, hive: Parts, agent_id: str) -> None:
        self._hive, self._folder = hive, folder_of(agent_id)
        self._stamps: dict[str, str] = {}
        self.skills: dict[str, str] = {}
        """For each skill's file, its path in the node's `hive/`."""

    def changed(self, agent: Agent) -> Copies:
        """Since the last call."""
        own = {f"{self._folder}/{name}": self._hive.layout.path(f"{self._folder}/{name}") for name in OWN_FILES}
        copies = {}
        for place, path in (own | dict(self._skill_files(agent))).items():
            if (stamp := stamp_of(path)) != self._stamps.get(place):
                with contextlib.suppress(FileNotFoundError, UnreadableError):
                    copies[place] = read_regular(path, LARGEST_FILE), os.access(path, os.X_OK)
                self._stamps[place] = stamp
        return copies

    def _skill_files(self, agent: Agent) -> Iterator[tuple[str, str]]:
        with contextlib.suppress(FileError):  # The prompt is made next, and reports it.
            for skill in skills_of(agent, self._hive.layout):
                file, place = Path(skill.path), f"{LIBRARY}/skills/{re.sub(r'[^a-z0-9_-]', '_', skill.name.lower())}"
                self.skills[skill.path] = f"{place}/{file.name}"
                yield self.skills[skill.path], os.path.realpath(file)
                for path in file.parent.rglob("*") if file.name.lower() == "skill.md" else ():
                    if path != file and not path.is_dir() and ".git" not in path.relative_to(file.parent).parts:
                        yield f"{place}/{path.relative_to(file.parent)}", str(path)

    def take_back(self, name: str, before: bytes, after: bytes) -> bool:
        """What the agent has made of one of its own files. False if that clashes with a change that was made here."""
        path = Path(self._hive.layout.path(place := f"{self._folder}/{name}"))
        self._stamps.pop(place, None)
        with self._hive.journal.locked():
            now = path.read_bytes() if path.exists() else b""
            merge = _merge_notes if name.endswith(".md") else _merge_state
            if (merged := after if now == before else merge(before, now, after)) is None:
                return False
            write_atomic(os.path.realpath(path), merged)
        return True


def _merge_notes(before: bytes, here: bytes, there: bytes) -> bytes | None:
    """One side must have only appended, as `hive memory add` does."""
    for edited, extended in ((here, there), (there, here)):
        if extended.startswith(before):
            return edited + extended[len(before) :]
    return None


def _merge_state(*versions: bytes) -> bytes | None:
    """Key by key. Where both have set one, the agent's counts."""
    with contextlib.suppress(ParseError):
        before, here, there = (jsonc.loads(decode(data).strip() or "{}") for data in versions)
        if isinstance(before, dict) and isinstance(here, dict) and isinstance(there, dict):
            kept = {key: value for key, value in here.items() if key in there or key not in before}
            return dump_json(kept | {key: value for key, value in there.items() if (key, value) not in before.items()})
    return None
