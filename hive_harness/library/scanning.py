"""Find the elements in a folder of any layout. What a file holds is remembered until the file changes."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from hive_harness.base.errors import FileError, cause_of
from hive_harness.base.files import TEMPORARY_SUFFIX, is_within, read_cache, read_text, settled_stamp, write_atomic
from hive_harness.base.text import one_line, well_formed
from hive_harness.library.elements import AGENT, IDENTITY, POLICY, SKILL, TEAM, TEMPLATE, Element, Warn
from hive_harness.library.lenient_yaml import names_in, read_definition

_SKIPPED = {".git", "node_modules", ".venv", "__pycache__", "ISSUE_TEMPLATE"}
_BY_FOLDER = {"agents": AGENT, "subagents": AGENT, "teams": TEAM, "templates": TEMPLATE, "commands": ""}
# Web pages, slash commands and editors' rules have front matter too.
_OTHER_KINDS = {"title", "layout", "about", "argument_hint", "allowed_tools", "globs", "applyto"}
_EXAMPLES = re.compile(r"(?:Examples?:\s*)?(?:\\n|<example>)")
_DEEPEST = 32
# Change this with any change to what is read from a file, or old caches will go on answering.
_CACHE_FORMAT = "facts-1"

_Facts = list[str]
"""Type, name, description and tags; empty for a file that is no element."""


def scan_folder(
    folder: str | Path, warn: Warn, *, place: str | None = None, cache: Path | None = None, links_within: str = ""
) -> list[Element]:
    """Links are followed inside the folder, and inside `links_within`. A file that cannot be read is a warning."""
    if not os.path.isdir(folder):
        return []
    folder = os.path.abspath(folder)
    place = folder if place is None else place
    index = cache and cache / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]}.json"
    stored = read_cache(index) if index else None
    known = stored.get(_CACHE_FORMAT) if isinstance(stored, dict) else None
    bounds = [os.path.realpath(path) for path in (folder, links_within) if path]
    scan = _Scan(folder, bounds, warn, known if isinstance(known, dict) else {})
    found = [
        Element(facts[0], facts[1], facts[2], f"{folder}/{file}", "", place, file, False, facts[3])
        for file, facts in scan.walk("", (bounds[0],), in_skill=False)
    ]
    if index and scan.seen != scan.known:
        with contextlib.suppress(OSError):  # Without the cache, the next search is only slower.
            write_atomic(index, orjson.dumps({_CACHE_FORMAT: scan.seen}), sync=False)
    return found


@dataclass
class _Scan:
    folder: str
    bounds: list[str]
    warn: Warn
    known: Mapping[str, Any]
    seen: dict[str, Any] = field(default_factory=dict)
    linked: set[str] = field(default_factory=set)

    def walk(self, prefix: str, above: tuple[str, ...], *, in_skill: bool) -> Iterator[tuple[str, _Facts]]:
        try:
            entries = sorted(os.scandir(f"{self.folder}/{prefix}"), key=lambda entry: entry.name)
        except OSError as error:
            self.warn(f"skipped {cause_of(error)}")
            return
        # A skill's other files are its references. But a SKILL.md at the very top may stand beside anything.
        in_skill |= bool(prefix) and any(entry.name.lower() == "skill.md" for entry in entries)
        folders = []
        for entry in entries:
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                folders.append(entry)
            elif _is_candidate(entry, in_skill) and (facts := self._facts(prefix, entry)):
                yield prefix + entry.name, facts
        for entry in folders:
            if real := self._way_into(entry, above):
                yield from self.walk(f"{prefix}{entry.name}/", (*above, real), in_skill=in_skill)

    def _way_into(self, entry: os.DirEntry[str], above: tuple[str, ...]) -> str | None:
        if entry.name in _SKIPPED or entry.name.endswith(TEMPORARY_SUFFIX) or len(above) > _DEEPEST:
            return None
        if not entry.is_symlink():
            return f"{above[-1]}/{entry.name}"
        real = os.path.realpath(entry)
        # What lies in the folder is found under its own name.
        if is_within(real, above[0]) or is_within(above[0], real) or real in self.linked or self._leads_out(entry):
            return None
        self.linked.add(real)
        return real

    def _leads_out(self, entry: os.DirEntry[str]) -> bool:
        if entry.is_symlink() and not any(is_within(os.path.realpath(entry), bound) for bound in self.bounds):
            self.warn(f"skipped {entry.path}: it is a link out of its folder")
            return True
        return False

    def _facts(self, prefix: str, entry: os.DirEntry[str]) -> _Facts:
        file = prefix + entry.name
        if not file.isascii() and well_formed(file) != file:
            self.warn(f"skipped {entry.path}: its name is not UTF-8")
            return []
        try:
            if self._leads_out(entry):
                return []
            stamp = settled_stamp(entry.stat())
            known = self.known.get(file) if stamp else None
            is_known = isinstance(known, list) and len(known) in (1, 5) and known[0] == stamp
            facts: _Facts = known[1:] if known and is_known else _read_facts(entry.path, self.folder, file)
        except (FileError, OSError) as error:
            self.warn(f"skipped {cause_of(error)}")
            return []
        if stamp:
            self.seen[file] = [stamp, *facts]
        return facts


def _is_candidate(entry: os.DirEntry[str], in_skill: bool) -> bool:
    name = entry.name.lower()
    if in_skill or name.startswith((".", "readme.")):
        return name == "skill.md"
    return name.endswith(".md") or (name.endswith(".json") and entry.path.endswith(f"/policies/{entry.name}"))


def _read_facts(path: str, folder: str, file: str) -> _Facts:
    *folders, name = [os.path.basename(folder), *file.split("/")]
    stem = name.rpartition(".")[0]
    if name.lower().endswith(".json"):
        text = read_text(path)
        comment = re.match(r"\s*//(.*)", text)
        return [POLICY, stem, one_line(comment[1] if comment else ""), ""] if '"permission"' in text else []
    if not (definition := read_definition(path)):
        return []
    fields = definition.fields
    if not (kind := SKILL if stem.lower() == "skill" else _type_of(fields, folders)):
        return []
    own_name = fields.get("name")
    own_name = one_line(str(own_name), 300) if isinstance(own_name, str | int) else ""
    description = _EXAMPLES.split(str(fields.get("description") or fields.get("role") or ""))[0]
    tags = " ".join(names_in(fields.get("tags")))
    return [kind, own_name or (folders[-1] if kind == SKILL else stem), one_line(description, 1024), tags]


def _type_of(fields: Mapping[str, Any], folders: list[str]) -> str:
    if (declared := str(fields.get("type")).lower()) in (AGENT, TEAM, TEMPLATE, IDENTITY):
        return declared
    if "members" in fields:
        return TEAM
    if "name" in fields and "tools" in fields:
        return AGENT
    for folder in reversed(folders):
        if folder.lower() in _BY_FOLDER and (folder.lower() != "templates" or "model" not in fields):
            return _BY_FOLDER[folder.lower()]
    if "name" in fields and "description" in fields and "allowed_tools" not in fields:
        return AGENT
    return AGENT if fields.keys() & {"name", "description", "role"} and _OTHER_KINDS.isdisjoint(fields) else ""
