"""The `agent-client-protocol` package's connection, for callers that are threads. It takes a second to import."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, schema
from acp.connection import Connection
from pydantic import BaseModel

from hive_harness.base.jsonc import Json
from hive_harness.base.version import __version__
from hive_harness.providers.json_process import MALFORMED, ExitedError, JsonProcess, RefusedError, in_thread


class DeniedError(RequestError):
    """An error that is a bare text. It is outside JSON-RPC, but the one kind that Gemini CLI passes to its model."""

    def __init__(self, reason: str) -> None:
        super().__init__(0, reason)

    def to_error_obj(self) -> Any:
        return str(self)


class _Transport:
    def __init__(self, process: JsonProcess) -> None:
        self._process = process
        self.incoming: asyncio.Queue[Json | None] = asyncio.Queue()

    async def send(self, message: Json) -> None:
        self._process.send(message)

    async def receive(self) -> Json | None:
        return await self.incoming.get()

    async def close(self) -> None:
        """The process is its owner's to close."""


class AcpConnection:
    """Its calls raise RefusedError or ExitedError.

    What the agent sends is not held to the package's schema: one field from a newer agent would lose the whole update.
    """

    def __init__(
        self, process: JsonProcess, notified: Callable[[str, Json], None], permit: Callable[[Json], Json]
    ) -> None:
        self._notified, self._permit = notified, permit
        self._transport = _Transport(process)
        self._exit: Future[ExitedError] = Future()
        self._lock = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._connection = self._loop.run_until_complete(self._connect())
        in_thread(self._serve)
        process.listen(self._receive, self._end)

    def initialize(self) -> Json:
        client = schema.Implementation(name="hive-harness", version=__version__)
        return self._call("initialize", schema.InitializeRequest(protocol_version=PROTOCOL_VERSION, client_info=client))

    def new_session(self, cwd: Path, servers: dict[str, list[str]]) -> Json:
        return self._call("session/new", schema.NewSessionRequest(cwd=str(cwd), mcp_servers=_stdio(servers)))

    def reopen(self, how: str, session_id: str, cwd: Path, servers: dict[str, list[str]]) -> Json:
        """`how` is `load` or `resume`, which take the same fields."""
        request = schema.LoadSessionRequest(session_id=session_id, cwd=str(cwd), mcp_servers=_stdio(servers))
        return self._call(f"session/{how}", request)

    def set_option(self, session_id: str, option: str, value: str) -> None:
        request = schema.SetSessionConfigOptionSelectRequest(session_id=session_id, config_id=option, value=value)
        self._call("session/set_config_option", request)

    def prompt(self, session_id: str, text: str, sent: Callable[[], None]) -> Json:
        blocks: list[Any] = [schema.TextContentBlock(type="text", text=text)]
        return self._call("session/prompt", schema.PromptRequest(session_id=session_id, prompt=blocks), sent)

    def cancel(self, session_id: str) -> None:
        params = _wire(schema.CancelNotification(session_id=session_id))
        self._submit(self._connection.send_notification("session/cancel", params))

    def _call(self, method: str, request: BaseModel, sent: Callable[[], None] = lambda: None) -> Json:
        answer = self._submit(self._connection.send_request(method, _wire(request)))
        sent()
        try:
            return answer.result() or {}
        except RequestError as error:
            details = error.data.get("details") if isinstance(error.data, dict) else None
            raise RefusedError(f"{error}: {details}" if details else str(error), error.code) from None
        except ConnectionError:
            raise self._exit.result() from None

    def _submit(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        with self._lock:  # Work that is submitted before the exit starts before the connection ends, and so fails.
            if not self._exit.done():
                return asyncio.run_coroutine_threadsafe(work, self._loop)
        work.close()
        too_late: Future[Any] = Future()
        too_late.set_exception(ConnectionError())
        return too_late

    async def _connect(self) -> Connection:
        return Connection(self._handle, self._transport, listening=False)

    def _serve(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._live())

    async def _live(self) -> None:
        await self._connection.main_loop()
        await self._connection.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    def _receive(self, message: Json) -> None:
        if "id" not in message:  # Not through the loop, so that no answer or request overtakes an update before it.
            self._notified(message["method"], message.get("params") or {})
        elif isinstance(message.get("error") or {}, dict) and not self._exit.done():
            self._loop.call_soon_threadsafe(self._transport.incoming.put_nowait, message)

    def _end(self, error: ExitedError) -> None:
        with self._lock:
            self._exit.set_result(error)
            self._loop.call_soon_threadsafe(self._transport.incoming.put_nowait, None)

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json:
        if method != "session/request_permission":
            raise RequestError.method_not_found(method)
        answer: Future[Json] = Future()
        answer.set_running_or_notify_cancel()
        in_thread(lambda: self._decide(params, answer))  # Not the loop's executor: exit would wait for a person.
        return await asyncio.wrap_future(answer)

    def _decide(self, params: Json, answer: Future[Json]) -> None:
        try:
            answer.set_result(self._permit(params))
        except DeniedError as denial:
            answer.set_exception(denial)
        except (OSError, *MALFORMED):
            answer.set_exception(RequestError.invalid_params())


def _stdio(servers: dict[str, list[str]]) -> list[Any]:
    return [schema.McpServerStdio(name=name, command=argv[0], args=argv[1:], env=[]) for name, argv in servers.items()]


def _wire(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True, exclude_unset=True)
