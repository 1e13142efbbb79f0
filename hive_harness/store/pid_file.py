"""Which of the hive's own processes are alive. A record names a pid and its start time, so it cannot go stale."""

import contextlib
import os
from typing import Any

from hive_harness.base.files import StrPath, dump_json, read_cache, remove, write_atomic
from hive_harness.base.processes import ProcessId
from hive_harness.base.version import RPC_VERSION
from hive_harness.store.layout import Layout


class PidFile:
    def __init__(self, path: StrPath) -> None:
        self._path = path

    @classmethod
    def of_supervisor(cls, layout: Layout) -> "PidFile":
        return cls(layout.run / "supervisor.json")

    @classmethod
    def of_runner(cls, layout: Layout, agent_id: str) -> "PidFile":
        return cls(layout.agent_file(agent_id, "runner.json"))

    @classmethod
    def of_takeover(cls, layout: Layout, agent_id: str) -> "PidFile":
        """The `hive takeover` that has an agent's session. The agent is paused for just as long as it lives."""
        return cls(layout.agent_file(agent_id, "takeover.json"))

    def live(self) -> ProcessId | None:
        return ProcessId.if_alive(self._record())

    def is_outdated(self) -> bool:
        """Whether the process is alive, and from before an upgrade."""
        return bool(self.live()) and (self._record() or {}).get("rpc") != RPC_VERSION

    def is_own(self) -> bool:
        """Whether the record still names this process. One that is out of file handles must not leave for that."""
        try:
            return self.live() == ProcessId.own()
        except OSError:
            return os.path.exists(self._path)

    def dead(self) -> ProcessId | None:
        """The process, if it died without clearing up."""
        record = self._record()
        if not record or ProcessId.if_alive(record):
            return None
        return ProcessId(record.get("pid", 0), record.get("started", ""))

    def announce(self, process: ProcessId) -> None:
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        record = {**process._asdict(), "folder": self._folder(), "rpc": RPC_VERSION}
        write_atomic(self._path, dump_json(record), sync=False)

    def _folder(self) -> int:
        return os.stat(os.path.dirname(self._path)).st_ino

    def _record(self) -> dict[str, Any] | None:
        """None also for a record that was copied with its home: that process is another hive's."""
        if isinstance(record := read_cache(self._path), dict):
            with contextlib.suppress(FileNotFoundError):
                return record if record.get("folder") == self._folder() else None
        return None

    def withdraw(self) -> None:
        remove(self._path)
