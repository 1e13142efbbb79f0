"""Serve functions as tools over the Model Context Protocol: JSON-RPC, one message a line.

The protocol's own library takes 0.7 s and 50 MB to import, which every agent would pay each time that it wakes.
"""

import contextlib
import functools
import inspect
import json
import os
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from hive_harness.base.errors import HiveError, cause_of, hint
from hive_harness.base.jsonc import Json
from hive_harness.base.text import one_line, well_formed

# These begin with `initialize`. The later one has no handshake: each request names it.
_HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_VERSION = "2026-07-28"
_VERSION_KEY, _SERVER_KEY = "io.modelcontextprotocol/protocolVersion", "io.modelcontextprotocol/serverInfo"
_NOT_CACHED = {"cacheScope": "private", "ttlMs": 0}
_NOT_JSON, _BAD_REQUEST, _NO_METHOD, _BAD_PARAMS, _BAD_VERSION = -32700, -32600, -32601, -32602, -32022
_BOOLEANS = dict.fromkeys(("yes", "y", "on", "t"), True) | dict.fromkeys(("no", "n", "off", "f"), False)

_RequestId = int | str
_current = threading.local()


def is_cancelled() -> bool:
    """Whether the client has given up on the tool call that this thread runs, or has left."""
    return bool((cancelled := getattr(_current, "cancelled", None)) and cancelled())


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Mapping[str, inspect.Parameter]
    """Their annotations are types, not text."""
    function: Callable[..., str]

    def listing(self) -> Json:
        properties = {
            name: _schema_of(one.annotation) | ({} if one.default is one.empty else {"default": one.default})
            for name, one in self.parameters.items()
        }
        required = [name for name, one in self.parameters.items() if one.default is one.empty]
        schema = {"type": "object", "properties": properties} | ({"required": required} if required else {})
        return {"name": self.name, "description": self.description, "inputSchema": schema}

    def call(self, given: Json) -> str:
        """Raises HiveError for a missing or wrong argument. One that the tool does not have is ignored."""
        arguments = {}
        for name, parameter in self.parameters.items():
            if name in given:
                try:
                    arguments[name] = _converted(given[name], parameter.annotation)
                except ValueError as error:
                    text = f"`{name}` of {self.name} is wrong: {one_line(str(error))}"
                    raise HiveError(text, fix=f"its schema is {json.dumps(_schema_of(parameter.annotation))}") from None
            elif parameter.default is parameter.empty:
                raise HiveError(f"{self.name} needs `{name}`", fix=f"its arguments are {', '.join(self.parameters)}")
        return self.function(**arguments)


@functools.cache
def _schema_of(kind: Any) -> Json:
    schema = msgspec.json.schema(kind)
    for choice in schema.get("anyOf", [schema]):
        if all(isinstance(value, str) for value in choice.get("enum", [None])):
            choice["type"] = "string"  # Some models' APIs refuse an `enum` that has no type.
    return schema


def _converted(value: object, kind: Any) -> Any:
    """Models and clients often send a number, a flag or a list as text."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        if isinstance(value, str):
            with contextlib.suppress(ValueError, RecursionError):
                meant = _BOOLEANS[value.lower()] if value.lower() in _BOOLEANS else json.loads(value)
                return msgspec.convert(meant, kind, strict=False)
        raise


class Server(NamedTuple):
    name: str
    version: str
    instructions: str
    tools: Mapping[str, Tool]

    def serve(self, lines: Iterable[bytes], write: Callable[[bytes], object]) -> None:
        """Answer one client, until its lines and its calls have ended."""
        _Connection(self, write).serve(lines)

    def serve_stdio(self) -> None:
        """The protocol gets streams of its own, so that nothing that a tool prints or starts can disturb it."""

        def write(line: bytes) -> None:
            while line:
                line = line[os.write(replies, line) :]

        replies = os.dup(1)
        os.dup2(2, 1)
        with open(os.dup(0), "rb") as requests, open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
            self.serve(requests, write)


class _ProtocolError(Exception):
    def __init__(self, code: int, message: str, **more: object) -> None:
        self.json = {"code": code, "message": message, **more}


class _Connection:
    def __init__(self, server: Server, write: Callable[[bytes], object]) -> None:
        self._server, self._write, self._lock = server, write, threading.Lock()
        self._about = {"name": server.name, "version": server.version}
        self._calls: dict[threading.Thread, _RequestId] = {}
        self._cancelled: set[threading.Thread] = set()
        self._has_ended = False

    def serve(self, lines: Iterable[bytes]) -> None:
        with contextlib.suppress(ConnectionError):
            for line in filter(bytes.strip, lines):
                self._receive(line)
        self._has_ended = True
        for thread in list(self._calls):
            thread.join()

    def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            return self._send(None, error={"code": _NOT_JSON, "message": "this line is not JSON"})
        match message:
            case {"method": str(method), "id": int(request_id) | str(request_id)}:
                try:
                    self._answer(request_id, method, message.get("params") or {})
                except _ProtocolError as error:
                    self._send(request_id, error=error.json)
            case {"method": "notifications/cancelled", "params": {"requestId": wanted}}:
                self._cancelled |= {thread for thread, its_id in self._calls.copy().items() if its_id == wanted}
            case {"method": str()} | {"result": _} | {"error": _}:
                pass  # Another notification, or an answer: neither gets a reply.
            case _:
                self._send(None, error={"code": _BAD_REQUEST, "message": "this is not a JSON-RPC request"})
        return None

    def _answer(self, request_id: _RequestId, method: str, params: Any) -> None:
        if not isinstance(params, dict):
            raise _ProtocolError(_BAD_PARAMS, "`params` must be an object")
        envelope = self._envelope(params)
        if method != "tools/call":
            return self._send(request_id, result=self._result(method, params, bool(envelope)) | envelope)
        name, arguments = params.get("name"), params.get("arguments") or {}
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise _ProtocolError(_BAD_PARAMS, "a call has a `name`, and an object as its `arguments`")
        # A call may wait for mail or for a merge, and others must not wait for it.
        thread = threading.Thread(target=self._call, args=(request_id, name, arguments, envelope), daemon=True)
        self._calls[thread] = request_id
        return thread.start()

    def _envelope(self, params: Json) -> Json:
        """What the stateless version adds to every result; nothing for a request of an older one."""
        if not isinstance(meta := params.get("_meta"), dict) or _VERSION_KEY not in meta:
            return {}
        if meta[_VERSION_KEY] != _STATELESS_VERSION:
            versions = {"supported": [_STATELESS_VERSION], "requested": meta[_VERSION_KEY]}
            raise _ProtocolError(_BAD_VERSION, "Unsupported protocol version", data=versions)
        return {"resultType": "complete", "_meta": {_SERVER_KEY: self._about}}

    def _result(self, method: str, params: Json, is_stateless: bool) -> Json:
        offer = {"capabilities": {"tools": {}}, "instructions": self._server.instructions}
        match method:
            case "initialize":
                asked = params.get("protocolVersion")
                version = asked if asked in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[-1]
                return {"protocolVersion": version, "serverInfo": self._about, **offer}
            case "server/discover":
                return {"supportedVersions": [_STATELESS_VERSION], **offer, **_NOT_CACHED}
            case "tools/list":
                tools = [tool.listing() for tool in self._server.tools.values()]
                return {"tools": tools, **(_NOT_CACHED if is_stateless else {})}
            case "ping":
                return {}
        raise _ProtocolError(_NO_METHOD, f"there is no method {method!r:.80}")

    def _call(self, request_id: _RequestId, name: str, arguments: Json, envelope: Json) -> None:
        thread, tools = threading.current_thread(), self._server.tools
        _current.cancelled = lambda: self._has_ended or thread in self._cancelled
        try:
            if name not in tools:
                raise HiveError(f"there is no tool {name!r:.80}", fix=hint(name, tools))
            text, has_failed = tools[name].call(arguments), False
        except (HiveError, OSError) as error:
            text, has_failed = cause_of(error), True
        except Exception as error:  # noqa: BLE001 - Without an answer, the model would wait for ever.
            traceback.print_exc()
            text, has_failed = f"{name} broke: {type(error).__name__}: {error}", True
        if thread not in self._cancelled:
            content = [{"type": "text", "text": well_formed(text)}]
            self._send(request_id, result={"content": content, "isError": has_failed, **envelope})
        del self._calls[thread]
        self._cancelled.discard(thread)

    def _send(self, request_id: _RequestId | None, **outcome: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", "id": request_id, **outcome}).encode() + b"\n"
        with self._lock, contextlib.suppress(OSError):  # The client has left, which its input will tell.
            self._write(line)
