"""An alert, and a place for those that cannot be worked out again from the hive's files."""

import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypedDict

from hive_harness.base.errors import FileError, HiveError, cause_of
from hive_harness.base.files import dump_json, list_names, read_cache, remove, write_atomic
from hive_harness.store.layout import Layout

MOST_OF_A_KIND = 20
"""Entries about one file or folder. The next show once those are fixed."""
_FIX = "fix that; the hive then continues by itself"


class AlertJson(TypedDict):
    kind: str
    text: str
    fix: str


class Alert(NamedTuple):
    """A problem or a question that needs the operator, with the command that fixes it."""

    kind: str
    text: str
    fix: str
    agent: str = ""
    message: str = ""
    approval: str = ""
    task: str = ""
    """The ids of what it is about, for the dashboard's keys. `message` is one to answer, release or drop."""
    file: str = ""
    line: int = 0  # Where to edit.
    goal: str = ""

    @classmethod
    def of_file(cls, kind: str, error: FileError, fix: str = "") -> "Alert":
        """With a `fix` of its own, the error's becomes part of the text."""
        return cls(kind, str(error) if fix else error.text, fix or error.fix, file=error.path, line=error.line)

    def __str__(self) -> str:
        return f"{self.text}; {self.fix}"

    def to_dict(self) -> AlertJson:
        return {"kind": self.kind, "text": self.text, "fix": self.fix}


class Problems:
    """Alerts that one process meets and another must show, such as commits that wait. One for each key."""

    def __init__(self, layout: Layout) -> None:
        self._folder = layout.run / "problems"

    def report(self, key: str, need: Alert) -> None:
        path = self._folder / f"{key}.json"
        try:
            if read_cache(path) != list(need):
                write_atomic(path, dump_json(list(need)), sync=False)
        except OSError as error:
            # A short link takes neither a block nor a file handle, so it can tell that those have run out.
            self._folder.mkdir(exist_ok=True)
            if not os.path.lexists(path):
                os.symlink(error.strerror or "", path)

    def clear(self, key: str) -> None:
        remove(self._folder / f"{key}.json")

    def replace(self, prefix: str, alerts: Iterable[Alert]) -> None:
        """Make these the only ones whose keys start with `prefix`. Equal ones are one."""
        keys = {f"{prefix}{zlib.crc32(ascii(alert).encode()):08x}": alert for alert in alerts}
        for key, alert in keys.items():
            self.report(key, alert)
        for key in {name.removesuffix(".json") for name in list_names(self._folder) if name.startswith(prefix)} - {
            *keys
        }:
            self.clear(key)

    @contextlib.contextmanager
    def reporting(self, key: str, what: str) -> Iterator[None]:
        """For a step of a long-lived process, which must not die of it: the failure is shown until the step works."""
        fix = _FIX
        try:
            yield
            self.clear(key)
            return
        except (HiveError, OSError) as error:
            cause = cause_of(error)
        except Exception as error:  # noqa: BLE001 - Agents go on working, and need their mail.
            import traceback

            traceback.print_exc()
            cause, fix = f"{type(error).__name__}: {error}", "report this bug, with run/supervisor.log"
        with contextlib.suppress(OSError):
            if self._folder.parent.is_dir():  # A hive that is being deleted must not grow back.
                self.report(key, Alert("supervisor", f"{what} are held up: {cause}", fix))

    def all(self) -> list[Alert]:
        found = (self._read(name) for name in list_names(self._folder) if name.endswith(".json"))
        return list(filter(None, found))

    def _read(self, name: str) -> Alert | None:
        try:
            text = f"{name.removesuffix('.json')} is held up: {os.readlink(self._folder / name)}"
        except OSError:
            entry = read_cache(self._folder / name)
            return Alert(*entry) if entry else None
        return Alert("supervisor", text, _FIX)
