"""The Ray actor on a node. It only passes bytes to and from a node process, which does the work.

Ray kills an actor outright, and its children with it. The node process is no child, so it lives to end what it started.
"""

import socket
import subprocess
import sys

# Up to 100 kB, Ray sends a value within the call, and its object store stays unused.
CHUNK = 90_000


class Relay:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-P", "-m", "hive_harness.runtime.cluster.node"]
            subprocess.run(argv, stdin=theirs.fileno(), start_new_session=True, check=True)

    def send(self, data: bytes) -> None:
        """No bytes say that the hive has finished."""
        self._socket.sendall(data) if data else self._socket.shutdown(socket.SHUT_WR)

    def receive(self) -> bytes:
        """No bytes say that the node process, and all that it started, is gone."""
        return self._socket.recv(CHUNK)
