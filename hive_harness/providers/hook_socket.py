"""Where a hook or plugin inside a CLI asks the gate: one line of JSON, answered with the verdict."""

import contextlib
import json
import os
import shutil
import socket
import socketserver
from collections.abc import Callable, Iterator

from hive_harness.base.files import new_socket_path
from hive_harness.base.jsonc import Json
from hive_harness.providers.json_process import MALFORMED, in_thread
from hive_harness.providers.protocol import Verdict


class _HookServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True  # Closing must not wait for a person's answer.
    request_queue_size = 64


@contextlib.contextmanager
def hook_socket(judge: Callable[[Json], Verdict]) -> Iterator[str]:
    """Gives the socket's path. On any error the connection closes unanswered, which the hook takes as a denial."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(OSError, *MALFORMED):
                verdict = judge(json.loads(self.rfile.readline()))
                self.wfile.write(json.dumps({"allowed": verdict.allowed, "reason": verdict.reason}).encode() + b"\n")

    with _HookServer(path := new_socket_path("hive-gate-"), Handler) as server:
        in_thread(server.serve_forever)
        try:
            yield path
        finally:
            with contextlib.suppress(OSError):
                server.socket.shutdown(socket.SHUT_RDWR)  # Wakes the loop, so that closing need not wait for its poll.
            server.shutdown()
            shutil.rmtree(os.path.dirname(path), ignore_errors=True)
