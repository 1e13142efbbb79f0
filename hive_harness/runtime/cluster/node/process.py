"""The life of a node process."""

import contextlib
import os
import socket
from collections.abc import Callable
from typing import Any, Protocol

from hive_harness.base.errors import HiveError
from hive_harness.base.processes import Wakeup
from hive_harness.runtime import end_start_up
from hive_harness.runtime.cluster.peer import Peer
from hive_harness.runtime.runner_pool import STOP_SIGNALS

_TICK = 0.25
# What Ray gives its workers. With the token among these, an agent could run code outside its sandbox, on any node.
_RAYS_VARIABLES = ("RAY_", "SPT_NOENV", "PYTHONBREAKPOINT", "OMP_NUM_THREADS")


class Work(Protocol):
    def tick(self) -> None:
        """Called a few times a second."""

    def close(self) -> None:
        """Leave no process."""


class NodeProcess:
    def __init__(self, descriptor: int) -> None:
        for name in [name for name in os.environ if name.startswith(_RAYS_VARIABLES)]:
            del os.environ[name]
        self._descriptor = descriptor
        self._work: Work | None = None

    def start(self, kind: Callable[..., Work], *arguments: Any) -> None:
        """The hive's first call. It then calls the work itself."""
        self._work = self._peer.served["work"] = kind(self._peer, *arguments)
        end_start_up()

    def run(self) -> None:
        self._peer = Peer(socket.socket(fileno=self._descriptor), "the hive", process=self)
        Wakeup().on(STOP_SIGNALS, self._peer.closed.set)
        self._peer.start()
        while not self._peer.closed.wait(_TICK):
            with contextlib.suppress(HiveError, OSError):
                if self._work:
                    self._work.tick()
        if self._work:
            self._work.close()
