"""One `codex app-server`: its JSON-RPC, and what it spends."""

import contextlib
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from hive_harness.base.jsonc import Json
from hive_harness.providers.json_process import MISSHAPEN, ExitedError, JsonProcess, RefusedError, in_thread
from hive_harness.providers.metering import Tail, Tally, beyond
from hive_harness.providers.protocol import Host, Usage

_NO_SUCH_METHOD = -32601


class Server:
    """`notified` gets notifications in order. `answer` gets each request in a thread; None refuses it."""

    def __init__(
        self,
        process: JsonProcess,
        notified: Callable[[str, Json], None],
        answer: Callable[[str, Json], Json | None],
        exited: Callable[[ExitedError], None],
    ) -> None:
        self._notified, self._answer, self._exited = notified, answer, exited
        self.send = process.send
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._pending: dict[int, Future[Json]] = {}
        self._exit: ExitedError | None = None
        process.listen(self._receive, self._end)

    def request(self, method: str, **params: object) -> Future[Json]:
        """The future raises RefusedError or ExitedError."""
        answer: Future[Json] = Future()
        with self._lock:
            if self._exit:
                answer.set_exception(self._exit)
            else:
                self._pending[request_id := next(self._ids)] = answer
                self.send({"id": request_id, "method": method, "params": params})
        return answer

    def call(self, method: str, **params: object) -> Json:
        return self.request(method, **params).result()

    def _receive(self, message: Json) -> None:
        if "method" not in message:
            error = message.get("error")
            refusal = error and RefusedError(error["message"], error.get("code"))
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
        with contextlib.suppress(*MISSHAPEN):
            if (result := self._answer(request["method"], request["params"])) is not None:
                reply = {"result": result}
        self.send({"id": request["id"], **reply})

    def _end(self, error: ExitedError) -> None:
        try:
            self._exited(error)
        finally:
            with self._lock:
                self._exit = error
                while self._pending:
                    self._pending.popitem()[1].set_exception(error)


class Meter:
    """Reads each model call from the thread's own file, which has it at once.

    The notification comes only when the call's tools have ended, and never after a kill, so it is the fallback.
    """

    def __init__(self, host: Host) -> None:
        self._tally = Tally(host)
        self._lock = threading.Lock()
        self._tail: Tail | None = None
        self._model: str | None = None
        self._total = Usage()
        self._has_worked = False

    def follow(self, opened: Json) -> None:
        self._model = opened.get("model")
        if path := opened["thread"].get("path"):
            tail = Tail(Path(path))
            tail.skip()
            self._tail = tail

    def read(self) -> None:
        with self._lock, contextlib.suppress(*MISSHAPEN):
            for record in self._tail.news(b'"token_usage_record"') if self._tail else ():
                if record.get("type") == "token_usage_record":
                    counts, model = record["payload"]["usage"], record["payload"].get("model") or self._model
                    usage = Usage(
                        counts["input_tokens"], counts["output_tokens"], None, counts["cached_input_tokens"], model
                    )
                    self._tally.add("file", usage)

    def observe(self, method: str, params: Json) -> None:
        if not method.endswith(("Delta", "delta")):
            self.read()
        self._has_worked |= method == "turn/started"
        if method == "thread/tokenUsage/updated":
            counts = params["tokenUsage"]["total"]
            total = Usage(counts["inputTokens"], counts["outputTokens"], None, counts["cachedInputTokens"], self._model)
            if self._has_worked:  # A resume first repeats the total so far.
                self._tally.add("notification", beyond(total, self._total))
            self._total = total
