"""What the steps of an import share: the Munder Difflin hive on disk, and the state of the import."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

from hive_harness.agents.roster import Roster
from hive_harness.audit.events import LogSnapshot
from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, ParseError, located_in
from hive_harness.base.files import MEGABYTE, UnreadableError, decode, list_names, read_regular
from hive_harness.base.text import one_line, well_formed
from hive_harness.store.events import AnyEvent
from hive_harness.store.journal import Journal

LARGEST = 1024 * MEGABYTE
_COUNTED = ("agents", "unread", "handled", "tasks", "board", "files")
# Leaves space for a number, within the 64 characters of an id.
_LONGEST_STEM = 56

Renaming = TypedDict("Renaming", {"kind": str, "from": str, "to": str})


class ImportNote(TypedDict):
    what: str
    why: str


class ImportJson(TypedDict):
    source: str
    kept_in: str
    agents: list[str]
    imported: dict[str, int]
    """How many `agents`, `unread`, `handled`, `tasks`, `board` and `files` are new."""
    renamed: list[Renaming]
    not_carried: list[ImportNote]
    notes: list[ImportNote]


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def text_of(value: object) -> str:
    """A value of the source's as text that can be written: "" for none."""
    return "" if value is None else well_formed(str(value)).replace("\0", "")


class OldHive:
    """No link in it is followed, and no path is made from what its files say."""

    def __init__(self, path: str) -> None:
        """`path` is the folder that holds `registry.json`, or the home above it. Raises HiveError."""
        given = Path(os.path.realpath(os.path.expanduser(path)))
        if not given.is_dir():
            raise HiveError(f"{given} is not a folder", fix="give the hive's folder, unpacked if it is an archive")
        self.root = Path(os.path.realpath(given / "hive")) if (given / "hive/registry.json").exists() else given
        if (self.root / "hive.toml").exists():
            raise HiveError(
                f"{self.root} is a hive of this harness already", fix="open it with --home, or `git clone` it"
            )
        if not os.path.lexists(self.root / "registry.json"):
            raise HiveError(f"{given} is no Munder Difflin hive: there is no registry.json in it, or in its hive/")
        with located_in(self.root / "registry.json"):
            registry = jsonc.loads(decode(self.read("registry.json")))
        if not isinstance(registry, dict) or not isinstance(registry.get("agents"), dict):
            raise FileError(self.root / "registry.json", 'it must hold {"agents": {id: {...}}}')
        self.entries = {key: entry if isinstance(entry, dict) else {} for key, entry in registry["agents"].items()}
        self.god = text_of(registry.get("godId"))
        self.agent_folders = [name for name in self.names("agents") if self.is_folder(f"agents/{name}")]
        self.key = self._key()

    def _key(self) -> str:
        """Tells this hive from others, even if it is moved or goes on: its log's first line has the time it began."""
        try:
            first = self.read("log.jsonl").partition(b"\n")[0].strip()
        except FileError:
            first = b""
        return digest_of(first or os.fsencode(self.root))[:8]

    def require_apart_from(self, home: Path) -> None:
        target = Path(os.path.realpath(home / "hive"))
        if target.is_relative_to(self.root) or self.root.is_relative_to(target):
            raise HiveError(
                f"{home} overlaps the hive to import, which must stay untouched", fix="choose another --home"
            )

    def is_folder(self, path: str) -> bool:
        place = os.path.join(self.root, path) if path else str(self.root)
        return os.path.isdir(place) and os.path.realpath(place) == place

    def has(self, path: str) -> bool:
        return os.path.lexists(self.root / path)

    def names(self, folder: str) -> list[str]:
        return list_names(self.root / folder) if self.is_folder(folder) else []

    def read(self, path: str, limit: int = LARGEST) -> bytes:
        """Raises FileError."""
        try:
            return read_regular(self.root / path, limit)
        except UnreadableError as error:
            raise FileError(self.root / path, f"it {error}") from None
        except FileNotFoundError:
            raise FileError(self.root / path, "it is missing") from None

    def json(self, path: str, limit: int = 64 * MEGABYTE) -> Any:
        """Raises FileError, whose cause has the line: the report of an import shows only causes."""
        try:
            return jsonc.loads(decode(self.read(path, limit)))
        except ParseError as error:
            raise FileError(self.root / path, str(error), error.line) from None


def free_id(wanted: str, fallback: str, is_free: Callable[[str], bool]) -> str:
    """`wanted` if that may be used, else the nearest that may."""
    if is_free(wanted):
        return wanted
    stem = re.sub(r"[^a-z0-9_-]+", "-", wanted.lower()).strip("-_")[:_LONGEST_STEM] or fallback
    candidate, number = stem, 1
    while not is_free(candidate):
        number += 1
        candidate = f"{stem}-{number}"
    return candidate


class Transfer:
    """What has come already, the new ids, and the report for the user."""

    def __init__(self, source: OldHive, journal: Journal, roster: Roster) -> None:
        self.source, self.journal, self.layout, self.roster = source, journal, journal.layout, roster
        self.folder = f"imported/{source.key}"
        """Where the files go that are kept as they are."""
        self.agents: dict[str, str] = {}
        """The new id for each old one."""
        self.counts: Counter[str] = Counter()
        self.to_keep: list[str] = []
        self._renamed: list[Renaming] = []
        self._not_carried: list[ImportNote] = []
        self._notes: list[ImportNote] = []
        events = LogSnapshot(journal).holding(b'"origin":"%b/' % source.key.encode())
        self._earlier = {event.get("origin"): event for event in events}

    def origin(self, kind: str, name: str) -> str:
        return f"{self.source.key}/{kind}/{ascii(name)[1:-1]}"

    def earlier(self, kind: str, name: str) -> AnyEvent | None:
        """The event with which an earlier run brought this over."""
        return self._earlier.get(self.origin(kind, name))

    def read(self, path: str, limit: int = LARGEST) -> bytes | None:
        """None if there is no such file, or if it cannot be read, which is reported."""
        try:
            return self.source.read(path, limit) if self.source.has(path) else None
        except FileError as error:
            self.leave(path, error.cause)
            return None

    def renamed(self, kind: str, old: str, new: str) -> None:
        if old != new:
            self._renamed.append({"kind": kind, "from": one_line(old), "to": new})

    def leave(self, what: str, why: str) -> None:
        self._not_carried.append({"what": one_line(what), "why": one_line(why, 500)})

    def keep(self, path: str, why: str) -> None:
        """For a file that cannot be used as what it was meant to be."""
        place = self.source.root / path
        if place.is_file() and not place.is_symlink() and os.access(place, os.R_OK):
            self.to_keep.append(path)
            why += f"; a copy is kept in {self.folder}/"
        self.leave(path, why)

    def note(self, what: str, why: str) -> None:
        self._notes.append({"what": one_line(what), "why": one_line(why, 500)})

    def report(self) -> ImportJson:
        return ImportJson(
            source=str(self.source.root),
            kept_in=self.folder,
            agents=list(self.agents.values()),
            imported={key: self.counts[key] for key in _COUNTED},
            renamed=self._renamed,
            not_carried=self._not_carried,
            notes=self._notes,
        )
