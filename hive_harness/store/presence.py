"""Which of the hive's own processes are alive. A record names a pid and its start time, so it cannot go stale."""

from pathlib import Path

from hive_harness.base.files import dump_json, read_cache, remove, write_atomic
from hive_harness.base.processes import ProcessId
from hive_harness.store.layout import Layout


class Presence:
    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def of_supervisor(cls, layout: Layout) -> "Presence":
        return cls(layout.run / "supervisor.json")

    @classmethod
    def of_runner(cls, layout: Layout, agent_id: str) -> "Presence":
        return cls(layout.agent_run(agent_id) / "runner.json")

    def live(self) -> ProcessId | None:
        return ProcessId.if_alive(read_cache(self._path))

    def dead(self) -> ProcessId | None:
        """The process, if it died without clearing up."""
        record = read_cache(self._path)
        if not isinstance(record, dict) or ProcessId.if_alive(record):
            return None
        return ProcessId(record.get("pid", 0), record.get("started", ""))

    def announce(self, process: ProcessId) -> None:
        write_atomic(self._path, dump_json(process._asdict()), sync=False)

    def withdraw(self) -> None:
        remove(self._path)
