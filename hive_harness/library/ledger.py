"""`library/installed.json`: where each installed element, and each agent made from one, came from."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, ParseError
from hive_harness.base.files import MEGABYTE, dump_json, read_text, write_atomic
from hive_harness.library.elements import LIBRARY, TYPES, Origin
from hive_harness.store.events import FilesChanged
from hive_harness.store.layout import HUMAN

if TYPE_CHECKING:
    from hive_harness.store.journal import Journal

LEDGER = f"{LIBRARY}/installed.json"


@dataclass(frozen=True)
class Installed:
    origin: Origin
    hash: str
    """Of what was written. A copy with another hash has been edited."""
    trusted: bool


@dataclass(frozen=True)
class Derived:
    """An agent that was made from a template."""

    template: Origin
    team: Origin | None
    hash: str
    """Of the template and the team, as they were."""
    given: dict[str, Any]
    """The keys that they gave. One that has another value now has been edited."""
    instructions: str
    """The hash of the instructions that they gave."""

    @property
    def origins(self) -> list[Origin]:
        return [self.template, self.team] if self.team else [self.template]


@dataclass
class Entries:
    elements: dict[str, Installed] = field(default_factory=dict)
    agents: dict[str, Derived] = field(default_factory=dict)


class InstallLedger:
    """With a journal, each change is an event, and so a commit."""

    def __init__(self, root: Path, journal: "Journal | None") -> None:
        self._path, self._journal = root / LEDGER, journal
        self._lock = FileLock(root / LIBRARY / ".lock")

    def read(self) -> Entries:
        try:
            stored = jsonc.loads(read_text(self._path, 64 * MEGABYTE))
            return Entries(
                {key: _installed(**entry) for key, entry in stored.get("elements", {}).items()},
                {key: _derived(**entry) for key, entry in stored.get("agents", {}).items()},
            )
        except (FileNotFoundError, NotADirectoryError):
            return Entries()
        except ParseError as error:
            raise FileError(self._path, error.cause, error.line, fix="fix it, or restore it from git") from None
        except (AttributeError, TypeError):
            raise FileError(self._path, "an entry is not as the library wrote it", fix="restore it from git") from None

    @contextlib.contextmanager
    def locked(self) -> Iterator[Entries]:
        with self._journal.locked() if self._journal else self._lock:
            yield self.read()

    def write(self, entries: Entries) -> None:
        stored = {"elements": _stored(entries.elements), "agents": _stored(entries.agents)}
        write_atomic(self._path, dump_json(stored))

    def log(self, change: str, files: Iterable[str]) -> None:
        if self._journal:
            self._journal.append(
                FilesChanged(kind="library_changed", actor=HUMAN, change=change, files=sorted(set(files)))
            )


def _stored(entries: dict[str, Any]) -> dict[str, Any]:
    return {
        key: {name: value._asdict() if isinstance(value, Origin) else value for name, value in asdict(entry).items()}
        for key, entry in sorted(entries.items())
    }


def _origin(stored: dict[str, str]) -> Origin:
    origin = Origin(**stored)
    if origin.type not in TYPES or not all(isinstance(part, str) for part in origin):
        raise TypeError
    return origin


def _installed(origin: dict[str, str], hash: str, trusted: object) -> Installed:
    return Installed(_origin(origin), hash, trusted is True)


def _derived(template: dict[str, str], team: Any, hash: str, given: dict[str, Any], instructions: str) -> Derived:
    return Derived(_origin(template), _origin(team) if team else None, hash, {**given}, instructions)
