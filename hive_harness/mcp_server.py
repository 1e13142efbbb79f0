"""The MCP server that an agent's CLI starts: it joins its stdio to the agent's runner, which serves the tools.

Each busy agent has one, and its first turn waits for it. So it is run as `python -IS FILE SOCKET`, and imports little:
`socket`, `threading` and `contextlib` would double its start.
"""

import _socket
import _thread
import os
import sys
import time

_CHUNK = 65536
_WAIT_FOR_SOCKET = 3


def _connect(runner: _socket.socket, path: str) -> None:
    """The runner makes its socket again if a cleaner has removed it. An open connection is not affected by that."""
    deadline = time.monotonic() + _WAIT_FOR_SOCKET
    while runner.connect_ex(path):
        if time.monotonic() > deadline:
            return runner.connect(path)
        time.sleep(0.05)
    return None


def _pass_requests(runner: _socket.socket) -> None:
    try:
        runner.sendall(b"mcp\n")
        while data := os.read(0, _CHUNK):
            runner.sendall(data)
        runner.shutdown(_socket.SHUT_WR)
    except OSError:
        pass  # The runner has left, which `main` sees too.


def main(path: str) -> str | None:
    runner = _socket.socket(_socket.AF_UNIX)
    try:
        _connect(runner, path)
    except OSError as error:
        return f"hive: this agent's runner does not answer ({path}: {error.strerror}); `hive restart` the agent"
    _thread.start_new_thread(_pass_requests, (runner,))
    try:
        while data := runner.recv(_CHUNK):
            while data:
                data = data[os.write(1, data) :]
    except ConnectionError:
        pass  # The runner or the CLI has left.
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
