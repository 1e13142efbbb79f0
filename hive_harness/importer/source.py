"""A Munder Difflin hive on disk. No link in it is followed, and no path is made from what its files say."""

import hashlib
import os
from pathlib import Path
from typing import Any

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, ParseError, located_in
from hive_harness.base.files import MEGABYTE, UnreadableError, decode, list_names, read_regular
from hive_harness.base.text import well_formed

LARGEST = 1024 * MEGABYTE


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def text_of(value: object) -> str:
    """A value of the source's as text that can be written: "" for none."""
    return "" if value is None else well_formed(str(value)).replace("\0", "")


class Source:
    """`path` is the folder that holds `registry.json`, or the home above it. Raises HiveError."""

    def __init__(self, path: str) -> None:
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
        """Raises FileError, whose cause has the line: the account of an import shows only causes."""
        try:
            return jsonc.loads(decode(self.read(path, limit)))
        except ParseError as error:
            raise FileError(self.root / path, str(error), error.line) from None
