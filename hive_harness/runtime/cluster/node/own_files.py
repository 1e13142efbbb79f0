"""An agent's folder on a node: copies of the hive's files come in, and its outbox and its changes go home."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from hive_harness.base.files import UnreadableError, list_names, read_regular, remove, write_atomic
from hive_harness.base.platforms import is_open_for_writing
from hive_harness.mail.outboxes import QUIET_TIME, is_mail, modified_at
from hive_harness.runtime.cluster.files import LARGEST_FILE, OWN_FILES, Copies
from hive_harness.store.layout import Layout, folder_of


class OwnFiles:
    def __init__(self, layout: Layout, agent_id: str) -> None:
        self._root, self._folder = layout.root, layout.root / folder_of(agent_id)
        self._given = dict.fromkeys(OWN_FILES, b"")
        # Mail that an earlier process left belongs to a turn that has been given up, and may have been done elsewhere.
        shutil.rmtree(self._folder, ignore_errors=True)
        for name in ("outbox", "inbox"):
            (self._folder / name).mkdir(parents=True)
        self.store({f"{folder_of(agent_id)}/{name}": (b"{}\n" * name.endswith(".json"), False) for name in OWN_FILES})

    def store(self, copies: Copies) -> None:
        for place, (data, is_program) in copies.items():
            if (path := self._root / place).parent == self._folder:
                self._given[path.name] = data
                path.write_bytes(data)  # In place, as a sandbox may have it mounted.
            else:
                write_atomic(path, data, sync=False)
                path.chmod(0o700 if is_program else 0o600)

    def take_mail(self, *, is_turn_over: bool) -> Iterator[tuple[str, bytes]]:
        """Oldest first. Until the turn is over, only as far as the files look finished."""
        outbox = self._folder / "outbox"
        paths = [str(outbox / name) for name in list_names(outbox) if is_mail(name)]
        for path in sorted(paths, key=modified_at):
            if not is_turn_over and (time.time() - modified_at(path) < QUIET_TIME or is_open_for_writing(path)):
                return
            data = _read(Path(path))
            remove(path)
            yield os.path.basename(path), data or b""

    def take_changes(self) -> dict[str, tuple[bytes, bytes]]:
        """Each file that the agent has changed, as it was and as it is."""
        now = {name: data for name in OWN_FILES if (data := _read(self._folder / name)) is not None}
        changes = {name: (self._given[name], data) for name, data in now.items() if data != self._given[name]}
        self._given |= now
        return changes


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(FileNotFoundError, UnreadableError):
        return read_regular(path, LARGEST_FILE)
    return None
