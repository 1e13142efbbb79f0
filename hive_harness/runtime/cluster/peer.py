"""Method calls in both directions over one connection, with the standard library's framing and pickles.

Pickles run code. That adds no trust here: each machine of a Ray cluster can run code on every other.
"""

import contextlib
import functools
import itertools
import os
import socket
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

from hive_harness.base.errors import HiveError
from hive_harness.runtime.cluster import LostError
from hive_harness.work.shell import StoppedError

_LOOK_EVERY = 0.1


class _Call(NamedTuple):
    number: int | None  # None wants no answer.
    role: str
    method: str
    arguments: tuple[Any, ...]


class _Answer(NamedTuple):
    number: int
    value: Any
    error: Exception | None = None


class _Proxy:
    def __init__(self, send: Callable[..., Any]) -> None:
        self._send = send

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self._send, method)


class Peer:
    """Each end serves objects, each under the name of its role. Any thread may call the other end's."""

    def __init__(self, connected: socket.socket, name: str, **served: object) -> None:
        self.name, self.served = name, served
        self.closed = threading.Event()
        self._socket, self._connection = connected, Connection(os.dup(connected.fileno()))
        self._sending, self._numbers = threading.Lock(), itertools.count()
        self._waiting: dict[int, Future[Any]] = {}

    def start(self) -> Self:
        threading.Thread(target=self._read, daemon=True).start()
        return self

    def calls(self, role: str, cancelled: Callable[[], bool] = lambda: False) -> Any:
        """Its methods wait for the result, and raise what was raised there, or LostError.

        Once `cancelled`, the connection is closed, which ends all at the other end, and StoppedError is raised.
        """
        return _Proxy(functools.partial(self._call, role, cancelled))

    def tells(self, role: str) -> Any:
        """Its methods give no result. Each runs before all that is sent later, so it must not wait for anything."""
        return _Proxy(lambda method, *arguments: self._send(_Call(None, role, method, arguments)))

    def close(self, patience: float = 0) -> None:
        """With `patience`, wait as many seconds for the other end to finish first."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self.closed.wait(patience)
            self._socket.shutdown(socket.SHUT_RD)
        self.closed.set()

    def _call(self, role: str, cancelled: Callable[[], bool], method: str, *arguments: Any) -> Any:
        answer = self._waiting[number := next(self._numbers)] = Future()
        try:
            self._send(_Call(number, role, method, arguments))
            while not answer.done():
                if self.closed.is_set() and not answer.done():
                    raise LostError(f"{self.name} is out of reach")
                if wait([answer], _LOOK_EVERY).not_done and cancelled():
                    self.close(patience=10)
                    raise StoppedError(f"the work on {self.name} was stopped")
            return answer.result()
        finally:
            del self._waiting[number]

    def _send(self, message: _Call | _Answer) -> None:
        with self._sending:
            try:
                self._connection.send(message)
            except OSError:
                self.closed.set()

    def _read(self) -> None:
        try:
            while True:
                message: _Call | _Answer = self._connection.recv()
                if isinstance(message, _Answer):
                    if answer := self._waiting.get(message.number):
                        answer.set_exception(message.error) if message.error else answer.set_result(message.value)
                elif message.number is None:
                    self._run(message)
                else:
                    threading.Thread(target=self._run, args=(message,), daemon=True).start()
        except (EOFError, OSError):
            pass
        finally:
            self.close()
            with self._sending:
                self._connection.close()
                self._socket.close()

    def _run(self, call: _Call) -> None:
        value = None
        error: Exception | None = None
        try:
            value = getattr(self.served[call.role], call.method)(*call.arguments)
        except (HiveError, OSError) as known:
            error = known
        except Exception as bug:  # noqa: BLE001 - The caller must get an answer, and may not have that class.
            traceback.print_exc()
            error = RuntimeError(f"{type(bug).__name__}: {bug}")
        if call.number is not None:
            self._send(_Answer(call.number, value, error))
