"""The desk, from inside an agent: through its runner's socket. Kept light, as each `hive` command loads it."""

import json
import socket
from collections.abc import Callable
from typing import Any

from hive_harness.base.errors import HiveError, cause_of


class RemoteDesk:
    """Has the methods of `Desk`."""

    def __init__(self, path: str, note: Callable[[str], None]) -> None:
        self._path, self._note = path, note

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments, **options: self._call([name, arguments, options])

    def _call(self, call: list[Any]) -> Any:
        try:
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
                connection.connect(self._path)
                connection.sendall(json.dumps(call).encode() + b"\n")
                for reply in map(json.loads, lines):
                    if "error" in reply:
                        raise HiveError(reply["error"])
                    if "result" in reply:
                        return reply["result"]
                    self._note(reply["note"])
            cause = "it closed the connection"
        except OSError as error:
            cause = cause_of(error)
        raise HiveError(
            f"this agent's runner does not answer ({cause})", fix="write mail into $AGENT_DIR/outbox instead"
        )
