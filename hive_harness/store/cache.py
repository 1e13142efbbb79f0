"""What was worked out from files, kept in `run/` until they change, so that the next command need not parse them."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from hive_harness.base.files import read_own, settled_stamp, write_atomic
from hive_harness.base.version import __version__
from hive_harness.store.layout import Layout

T = TypeVar("T")


def _stamp(path: str) -> str | None:
    try:
        return settled_stamp(os.stat(path))
    except OSError as error:
        return str(error.errno)


class FileCache(Generic[T]):
    """A value is stored as JSON, and `restore` makes it a `T` again. Give it a new `name` when `T` changes."""

    def __init__(self, layout: Layout, name: str, restore: Callable[[Any], T]) -> None:
        self._path, self._restore = layout.run / f"{name}-{__version__}.json", restore
        self._entries: dict[str, tuple[dict[str, str | None], T]] | None = None
        self._has_changed = False

    def _load(self) -> dict[str, tuple[dict[str, str | None], T]]:
        try:
            stored = json.loads(read_own(self._path))
            return {key: ({**stamps}, self._restore(value)) for key, (stamps, value) in stored.items()}
        except (OSError, ValueError, TypeError, KeyError, AttributeError):  # It is missing or damaged.
            return {}

    def get(self, key: str, compute: Callable[[], T], paths: Callable[[], Iterable[str]] | None = None) -> T:
        """`key` is the file that the value comes from, unless `paths` gives several."""
        if self._entries is None:
            self._entries = self._load()
        if (known := self._entries.get(key)) and all(_stamp(path) == stamp for path, stamp in known[0].items()):
            return known[1]
        stamps = {path: _stamp(path) for path in (paths() if paths else [key])}
        value = compute()
        if None not in stamps.values():
            self._entries[key], self._has_changed = (stamps, value), True
        return value

    def save(self, keys: Iterable[str]) -> None:
        """Keep the entries with these keys, and drop the rest."""
        if self._entries and self._has_changed and self._path.parent.is_dir():
            self._entries = {key: entry for key in keys if (entry := self._entries.get(key))}
            self._has_changed = False
            with contextlib.suppress(OSError):  # Reading must work on a full disk too.
                write_atomic(self._path, json.dumps(self._entries.copy()), sync=False)
