"""A program that speaks JSON, one message a line, on its stdin and stdout; and JSON-RPC on top of that."""

import collections
import contextlib
import itertools
import json
import queue
import re
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import IO, cast

from hive_harness.base.jsonc import Json
from hive_harness.base.text import clip, well_formed
from hive_harness.providers.protocol import Host, Launch

MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""The errors that reading a message of an unexpected shape can raise."""

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LINES_KEPT = 10
_LONGEST_NOTICE = 2000
_DRAIN_TIME = 2.0
_EXIT_TIME = 3.0
_NO_SUCH_METHOD = -32601


class ExitedError(Exception):
    """The program is gone. The text reads on from its name: "exited with status 1: ..."."""

    def __init__(self, status: int, last_output: str) -> None:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        super().__init__(f"{how}: {clip(last_output, _LONGEST_NOTICE)}" if last_output else how)
        self.status = status


class RefusedError(Exception):
    """The program answered a request with an error."""

    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(well_formed(text))
        self.code = code


class DeniedError(Exception):
    """Answers a request with an error that is a bare text, the one kind that Gemini CLI passes on to its model."""


class JsonProcess:
    """Lines that are no message, and stderr, go to the transcript, unless they match `noise`."""

    def __init__(self, argv: Sequence[str], launch: Launch, host: Host, noise: str | None = None) -> None:
        self._host, self._noise = host, noise
        self.received = 0
        """How many messages have come."""
        # Written by a thread of its own, so that nobody blocks on a process that has stopped reading.
        self._outgoing: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self.events: queue.SimpleQueue[Json | ExitedError] = queue.SimpleQueue()
        """The messages that `receive` passes on to `next_event`."""
        self._last_output: collections.deque[str] = collections.deque(maxlen=_LINES_KEPT)
        self._process = host.spawn(argv, launch, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.terminate = self._process.terminate
        self._waiter: threading.Thread | None = None
        in_thread(self._write)

    def listen(self, receive: Callable[[Json], None], exited: Callable[[ExitedError], None] = lambda _: None) -> None:
        """`receive` gets each message in order, and must not wait for another. `exited` is called once, last."""
        readers = [in_thread(lambda: self._read_messages(receive)), in_thread(self._read_stderr)]
        self._waiter = in_thread(lambda: exited(self._await_exit(readers)))

    def next_event(self, timeout: float | None = None) -> Json:
        """Raises ExitedError once the program is gone, and `queue.Empty` when the time is up."""
        if isinstance(event := self.events.get(timeout=timeout), ExitedError):
            self.events.put(event)  # The next mail must learn of it too.
            raise event
        return event

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    def send(self, message: Json) -> None:
        self._outgoing.put(message)

    def close(self) -> None:
        """The end of its input is the program's cue to save the session and leave."""
        self._outgoing.put(None)
        waiter = self._waiter or in_thread(self._process.wait)
        for insist in (self.terminate, self._process.kill):
            waiter.join(_EXIT_TIME)
            insist()
        waiter.join(_EXIT_TIME)

    def _write(self) -> None:
        with contextlib.suppress(BrokenPipeError), cast(IO[bytes], self._process.stdin) as pipe:
            while (message := self._outgoing.get()) is not None:
                pipe.write(json.dumps(message).encode() + b"\n")
                pipe.flush()

    def _read_messages(self, receive: Callable[[Json], None]) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe:
            try:
                for line in pipe:
                    self._take(line.decode(errors="replace"), receive)
            except Exception as error:  # noqa: BLE001 - With no reader the turn would hang; this way it fails.
                self._last_output.append(f"its output could not be handled: {type(error).__name__}: {error}")
                self._process.kill()

    def _take(self, line: str, receive: Callable[[Json], None]) -> None:
        try:
            # Not orjson: it refuses the half surrogate pairs that JavaScript leaves where it cuts a text.
            message = json.loads(line)
            if not isinstance(message, dict):
                raise TypeError("a message is an object")
            self.received += 1
            receive(message)
        except MALFORMED:
            self._notice(line)

    def _read_stderr(self) -> None:
        with cast(IO[bytes], self._process.stderr) as pipe:
            for line in pipe:
                with contextlib.suppress(OSError):  # A transcript that cannot be written must not block the pipe.
                    self._notice(line.decode(errors="replace"))

    def _notice(self, line: str) -> None:
        text = _COLOUR.sub("", clip(line.rstrip(), _LONGEST_NOTICE))
        if text:
            self._last_output.append(text.strip())
            if not (self._noise and re.search(self._noise, text)):
                self._host.show("notice", text)

    def _await_exit(self, readers: list[threading.Thread]) -> ExitedError:
        status = self._process.wait()
        self._outgoing.put(None)
        for reader in readers:
            # Not for ever: a child that inherited the pipe keeps it open.
            reader.join(_DRAIN_TIME)
        self.events.put(error := ExitedError(status, "\n".join(self._last_output.copy())))
        return error


class JsonRpc:
    """`notified` gets notifications in order. `answer` gets each request in a thread of its own; None refuses it."""

    def __init__(
        self, process: JsonProcess, notified: Callable[[str, Json], None], answer: Callable[[str, Json], Json | None]
    ) -> None:
        self.process, self._notified, self._answer = process, notified, answer
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._pending: dict[int, Future[Json]] = {}
        self._exit: ExitedError | None = None
        process.listen(self._receive, self._fail_pending)

    def request(self, method: str, **params: object) -> Future[Json]:
        """The future raises RefusedError or ExitedError."""
        answer: Future[Json] = Future()
        with self._lock:
            if self._exit:
                answer.set_exception(self._exit)
            else:
                self._pending[request_id := next(self._ids)] = answer
                self.send(id=request_id, method=method, params=params)
        return answer

    def call(self, method: str, **params: object) -> Json:
        return self.request(method, **params).result()

    def send(self, **message: object) -> None:
        self.process.send({"jsonrpc": "2.0", **message})

    def _receive(self, message: Json) -> None:
        if "method" not in message:
            refusal = _refusal(message["error"]) if message.get("error") else None
            with self._lock:
                answer = self._pending.pop(message["id"])
            if refusal:
                answer.set_exception(refusal)
            else:
                answer.set_result(message.get("result") or {})
        elif "id" in message:
            in_thread(lambda: self._reply(message))
        else:
            self._notified(message["method"], message.get("params") or {})

    def _reply(self, request: Json) -> None:
        reply: Json = {"error": {"code": _NO_SUCH_METHOD, "message": "nobody is at this terminal"}}
        try:
            with contextlib.suppress(OSError, *MALFORMED):
                if (result := self._answer(request["method"], request["params"])) is not None:
                    reply = {"result": result}
        except DeniedError as denial:
            reply = {"error": str(denial)}
        finally:
            self.send(id=request["id"], **reply)

    def _fail_pending(self, error: ExitedError) -> None:
        with self._lock:
            self._exit = error
            while self._pending:
                self._pending.popitem()[1].set_exception(error)


def _refusal(error: Json) -> RefusedError:
    text, data = error.get("message", "Error"), error.get("data")
    details = data.get("details") if isinstance(data, dict) else None
    return RefusedError(f"{text}: {details}" if details else text, error.get("code"))


def in_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
