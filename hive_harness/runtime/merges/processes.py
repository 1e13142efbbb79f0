"""The processes around the merge queue: its workers, and the callers that wait for them."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from hive_harness.base.files import list_names
from hive_harness.base.processes import ProcessId
from hive_harness.parts import Parts
from hive_harness.runtime.launch import python_command, signature_of
from hive_harness.runtime.runner_pool import spawn, stop_all
from hive_harness.store.layout import Layout
from hive_harness.store.pid_file import PidFile

_RESTART_GAP = 1.0
_ARRIVING = "arriving"


def worker_log(layout: Layout) -> Path:
    return layout.run / "merges.log"


class Workers:
    """As with runners, a worker's record changes only under the journal's lock. So no request is left without one."""

    def __init__(self, hive: Parts) -> None:
        self._hive, self._folder = hive, hive.layout.run / "merges" / "workers"
        self._started_at: dict[str, float] = {}

    def pid_file(self, repository: str) -> PidFile:
        return PidFile(self._folder / f"{signature_of(repository)}.json")

    def start(self, repository: str) -> bool:
        """Tells whether one was started: not if it is there, has nothing to do, or has only just crashed."""
        hive, pid_file = self._hive, self.pid_file(repository)
        with hive.journal.locked():
            has_crashed = pid_file.dead() and time.monotonic() - self._started_at.get(repository, 0) < _RESTART_GAP
            if has_crashed or pid_file.live() or not hive.merge_queue.pending(repository):
                return False
            argv = python_command("hive_harness.runtime.merges", hive.home, repository)
            child = spawn(argv, worker_log(hive.layout), pid_file)
        threading.Thread(target=child.wait, daemon=True).start()
        self._started_at[repository] = time.monotonic()
        return True

    def keep_alive(self) -> bool:
        """For the supervisor. Tells whether any request is pending."""
        repositories = {request["repository"] for request in self._hive.merge_queue.pending()}
        for repository in repositories:
            self.start(repository)
        return bool(repositories)

    def stop(self) -> None:
        """Their requests stay in the queue."""
        stop_all(PidFile(self._folder / name).live() for name in list_names(self._folder))


class Callers:
    """Each has a record, named by the request that it waits for. A result that nobody waits for goes by mail."""

    def __init__(self, layout: Layout) -> None:
        self._folder = layout.run / "merges" / "callers"

    @contextlib.contextmanager
    def waiting_for(self, request_id: str) -> Iterator[PidFile]:
        record = PidFile(self._folder / f"{request_id}.{os.urandom(4).hex()}.json")
        try:
            record.announce(ProcessId.own())
            yield record
        finally:
            record.withdraw()

    def arriving(self) -> contextlib.AbstractContextManager[PidFile]:
        """For one that is still saving the agent's work. The worker waits a little, to check its branch with others."""
        return self.waiting_for(_ARRIVING)

    def is_any_arriving(self) -> bool:
        return self.is_any_waiting(_ARRIVING)

    def is_any_waiting(self, request_id: str) -> bool:
        records = [
            PidFile(self._folder / name) for name in list_names(self._folder) if name.startswith(f"{request_id}.")
        ]
        for record in records:
            if record.dead():
                record.withdraw()
        return any(record.live() for record in records)
