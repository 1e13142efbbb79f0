"""Where a hook or plugin inside a CLI asks the gate: one line of JSON, answered with the verdict."""

import contextlib
import json
import os
import shutil
import socket
from collections.abc import Callable

from hive_harness.base.files import new_socket_path
from hive_harness.base.jsonc import Json
from hive_harness.providers.json_process import MISSHAPEN, in_thread
from hive_harness.providers.protocol import Verdict


class HookSocket:
    """A question that gets no answer, for whatever reason, is a denial to the one who asks."""

    def __init__(self, judge: Callable[[Json], Verdict]) -> None:
        self._judge = judge
        self.path = new_socket_path("hive-gate-")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.path)
        self._listener.listen(64)
        in_thread(self._serve)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # Closing alone does not wake `accept`.
        self._listener.close()
        shutil.rmtree(os.path.dirname(self.path), ignore_errors=True)

    def _serve(self) -> None:
        with contextlib.suppress(OSError), self._listener:
            while True:
                self._answer_aside(self._listener.accept()[0])

    def _answer_aside(self, connection: socket.socket) -> None:
        def answer() -> None:
            with contextlib.suppress(OSError, *MISSHAPEN), connection, connection.makefile("rb") as question:
                verdict = self._judge(json.loads(question.readline()))
                connection.sendall(json.dumps({"allowed": verdict.allowed, "reason": verdict.reason}).encode() + b"\n")

        in_thread(answer)
