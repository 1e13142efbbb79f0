"""An agent's folder on a node: copies of the hive's files come in, and its outbox and its changes go home."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from hive_harness.base.errors import ParseError
from hive_harness.base.files import UnreadableError, list_names, read_regular, remove, write_atomic
from hive_harness.base.platforms import is_open_for_writing
from hive_harness.mail.drafts import parse_file
from hive_harness.mail.outboxes import QUIET_TIME, is_mail, is_stray, modified_at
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

    def empty_outbox(self, send: Callable[[str, bytes], None], *, is_turn_over: bool) -> None:
        """Oldest first. Until the turn is over, only mail, and only as far as the files look finished.

        What is no mail goes too in the end, as it is at home that it gets its alert.
        """
        outbox = self._folder / "outbox"
        names = [name for name in list_names(outbox) if is_mail(name) or (is_turn_over and is_stray(name))]
        for path in sorted((str(outbox / name) for name in names), key=modified_at):
            data = _read(Path(path)) or b""
            if not is_turn_over and not _is_finished(path, data):
                return
            send(os.path.basename(path), data)
            shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else remove(path)

    def hand_over_changes(self, take: Callable[[str, bytes, bytes], None]) -> None:
        """Each file that the agent has changed: its name, what it was, and what it is."""
        for name in OWN_FILES:
            if (data := _read(self._folder / name)) is not None and data != self._given[name]:
                take(name, self._given[name], data)
                self._given[name] = data


def _is_finished(path: str, data: bytes) -> bool:
    if path.lower().endswith(".json"):
        with contextlib.suppress(ParseError):
            parse_file(data)
            return True
        return False
    return time.time() - modified_at(path) >= QUIET_TIME and not is_open_for_writing(path)


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(FileNotFoundError, UnreadableError):
        return read_regular(path, LARGEST_FILE)
    return None
