"""A runner's socket. Whoever calls it gets the desk, as that runner's agent; `client.py` has the other end."""

import contextlib
import json
import os
import shutil
import socket
import threading
import time
from typing import Any

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import MEGABYTE, new_socket_path
from hive_harness.base.processes import wait_until
from hive_harness.hive import Hive
from hive_harness.runtime.desk import Caller, Desk
from hive_harness.runtime.launch import hive_command
from hive_harness.runtime.runner_pool import socket_link

_LONGEST_CALL = 16 * MEGABYTE


class Switchboard:
    def __init__(self, hive: Hive, agent_id: str) -> None:
        self._hive, self._id = hive, agent_id
        self.path = new_socket_path("hive-", socket_link(hive.layout, agent_id))
        self._open_calls: set[socket.socket] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.path)
        self._listener.listen(64)
        os.symlink(hive_command(hive.layout), os.path.join(os.path.dirname(self.path), "hive"))
        threading.Thread(target=self._accept, daemon=True).start()

    def drain(self) -> None:
        """Give calls whose callers have gone a moment to clear up, such as a merge's check."""
        wait_until(lambda: not self._open_calls, 3)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            shutil.rmtree(os.path.dirname(self.path))
            socket_link(self._hive.layout, self._id).unlink()

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:  # Out of file handles: the caller stays in the queue.
                time.sleep(0.2)
            else:
                self._open_calls.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        def say(**reply: Any) -> None:
            with contextlib.suppress(OSError):
                connection.sendall(json.dumps(reply).encode() + b"\n")

        def is_gone() -> bool:
            try:
                return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            except OSError as error:
                return not isinstance(error, BlockingIOError)

        desk = Desk(self._hive, Caller(self._id, lambda text: say(note=text), is_gone))
        with connection, connection.makefile("rb") as lines:
            try:
                name, arguments, options = json.loads(lines.readline(_LONGEST_CALL))
                if name.startswith("_"):
                    raise AttributeError(name)
                say(result=getattr(desk, name)(*arguments, **options))
            except (HiveError, OSError) as error:
                say(error=cause_of(error))
            except (ValueError, TypeError, AttributeError) as error:
                say(error=f"the runner does not understand this call ({error}); try `hive restart {self._id}`")
            finally:
                self._open_calls.discard(connection)
