"""An agent's socket on a node leads to its runner's, so its `hive` commands and MCP tools work as from a sandbox."""

import contextlib
import itertools
import socket
import threading

from hive_harness.base.sockets import wait_for_paths
from hive_harness.runtime.cluster import LostError

_CHUNK = 65536


class HomeEnd:
    """Served to the node."""

    def __init__(self, path: str) -> None:
        self._path, self._numbers = path, itertools.count()
        self._open: dict[int, socket.socket] = {}

    def connect(self) -> int:
        wait_for_paths(self._path)
        connection = self._open[number := next(self._numbers)] = socket.socket(socket.AF_UNIX)
        connection.connect(self._path)
        return number

    def write(self, number: int, data: bytes) -> None:
        """No bytes say that the agent has finished writing."""
        if connection := self._open.get(number):
            connection.sendall(data) if data else connection.shutdown(socket.SHUT_WR)

    def read(self, number: int) -> bytes:
        return connection.recv(_CHUNK) if (connection := self._open.get(number)) else b""

    def disconnect(self, number: int) -> None:
        if connection := self._open.pop(number, None):
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for number in list(self._open):
            self.disconnect(number)


def pass_home(home: HomeEnd, connection: socket.socket) -> None:
    """On the node, for one connection of the agent's."""

    def pass_requests() -> None:
        with contextlib.suppress(LostError, OSError):
            with contextlib.suppress(ConnectionError):
                while data := connection.recv(_CHUNK):
                    home.write(number, data)
            home.write(number, b"")

    with contextlib.suppress(LostError, OSError):
        number = home.connect()
        threading.Thread(target=pass_requests, daemon=True).start()
        try:
            while data := home.read(number):
                connection.sendall(data)
        finally:
            home.disconnect(number)
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
