"""The MCP server that an agent's CLI starts: it joins its stdio to the agent's runner, which serves the tools.

Each busy agent has one, and its first turn waits for it. So it is run as `python -IS FILE SOCKET`, and imports little.
"""

import contextlib
import os
import socket
import sys
import threading
import time

_CHUNK = 65536
_WAIT_FOR_SOCKET = 3


def _connect(runner: socket.socket, path: str) -> None:
    """The runner makes its socket again if a cleaner has removed it. An open connection is not affected by that."""
    deadline = time.monotonic() + _WAIT_FOR_SOCKET
    while runner.connect_ex(path):
        if time.monotonic() > deadline:
            return runner.connect(path)
        time.sleep(0.05)
    return None


def _pass_requests(runner: socket.socket) -> None:
    with contextlib.suppress(OSError):
        runner.sendall(b"mcp\n")
        while data := os.read(0, _CHUNK):
            runner.sendall(data)
        runner.shutdown(socket.SHUT_WR)


def main(path: str) -> str | None:
    runner = socket.socket(socket.AF_UNIX)
    try:
        _connect(runner, path)
    except OSError as error:
        return f"hive: this agent's runner does not answer ({path}: {error.strerror}); `hive restart` the agent"
    threading.Thread(target=_pass_requests, args=[runner], daemon=True).start()
    with contextlib.suppress(ConnectionError):
        while data := runner.recv(_CHUNK):
            while data:
                data = data[os.write(1, data) :]
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
