"""An agent's calls over its runner's socket, which also reach out of a sandbox.

A connection carries one call. Each line is JSON: the request `{"version", "operation", "arguments"}`, any number of
replies with a `warning`, and one with a `result`, or with an `error` and its `fix`. Replies name the version too.
A connection whose first line is `mcp` carries the Model Context Protocol instead, for as long as the agent's CLI lives.
"""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import socket
from collections.abc import Callable
from typing import Any, BinaryIO

from hive_harness import operations
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import MEGABYTE
from hive_harness.base.sockets import Listener, wait_for_paths
from hive_harness.base.version import RPC_VERSION
from hive_harness.operations import Client, Operation, RunLocallyError

_LONGEST_CALL = 16 * MEGABYTE
# Version 1 took `[method, arguments, options]`. These are the operations that it had under other names.
_VERSION_1_NAMES = {
    "agent_list": "agents",
    "agent_show": "agent",
    "task_list": "tasks",
    "task_show": "task",
    "board_read": "board",
    "mark_read": "ack",
    "dismiss": "ack",
    "state_list": "state",
    "approval_list": "approvals",
    "summary": "report",
}


class Server:
    """Whoever connects calls as the runner's agent."""

    def __init__(self, path: str, new_client: Callable[..., Client]) -> None:
        self._new_client, self._open = new_client, set[socket.socket]()
        self._listener = Listener(path, self._handle)

    def is_idle(self) -> bool:
        return not self._open

    def close(self) -> None:
        self._listener.close()

    def _handle(self, connection: socket.socket) -> None:
        self._open.add(connection)
        try:
            with contextlib.suppress(ConnectionError), connection.makefile("rb") as lines:
                if (line := lines.readline(_LONGEST_CALL)) == b"mcp\n":
                    self._serve_tools(connection, lines)
                else:
                    self._answer(connection, line)
        finally:
            self._open.discard(connection)

    def _serve_tools(self, connection: socket.socket, lines: BinaryIO) -> None:
        from hive_harness.operations.tools import server_for

        server_for(self._new_client()).serve(iter(lambda: lines.readline(_LONGEST_CALL), b""), connection.sendall)

    def _answer(self, connection: socket.socket, line: bytes) -> None:
        def reply(**fields: Any) -> None:
            with contextlib.suppress(OSError):
                connection.sendall(json.dumps({"version": RPC_VERSION, **fields}).encode() + b"\n")

        client = self._new_client(warn=lambda text: reply(warning=text), is_gone=lambda: _is_gone(connection))
        try:
            operation, arguments = _read_request(line, client)
            reply(result=operation(client, **arguments))
        except HiveError as error:
            reply(error=error.text, fix=error.fix)
        except OSError as error:
            reply(error=cause_of(error), fix="")


def _is_gone(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _read_request(line: bytes, client: Client) -> tuple[Operation[..., Any], dict[str, Any]]:
    import msgspec

    try:
        request = json.loads(line)
        if (version := request.get("version") if isinstance(request, dict) else 1) != RPC_VERSION:
            raise ValueError(f"it speaks version {RPC_VERSION}, not {version!r:.20}")
        if not (operation := operations.table().get(request["operation"])) or operation.local:
            raise ValueError(f"it has no operation {request['operation']!r:.80}")
        operation.check_caller(client)
        arguments = operation.signature.bind(**request["arguments"]).arguments
        return operation, {name: msgspec.convert(value, operation.types[name]) for name, value in arguments.items()}
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        text = f"the runner does not understand this call ({error})"
        raise HiveError(text, fix=f"try `hive restart {client.caller}`") from None


class Connection:
    """The agent's end."""

    def __init__(self, path: str, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn

    def call(self, operation: Operation[..., Any], arguments: dict[str, Any]) -> Any:
        reply = self._exchange({"version": RPC_VERSION, "operation": operation.name, "arguments": arguments})
        if (version := reply.get("version", 1)) != RPC_VERSION:
            # The runner is from before an upgrade, which may have removed code that it has yet to import.
            if os.access(os.path.join(os.environ.get("HIVE_HOME", ""), "run"), os.W_OK):
                raise RunLocallyError
            if version == 1:
                return self._call_version_1(operation, arguments)
        return _result_of(reply)

    def _call_version_1(self, operation: Operation[..., Any], arguments: dict[str, Any]) -> Any:
        bound = operation.signature.bind(**arguments)
        bound.apply_defaults()
        if operation.name in ("memory_add", "memory_search"):
            return self._call_memory_of_version_1(operation, bound)
        if operation.name not in ("send", "ask"):
            options = {name: value for name, value in bound.kwargs.items() if value is not None}
            options.pop("timeout", None)  # Its `merge` always waited to the end.
            return _result_of(
                self._exchange([_VERSION_1_NAMES.get(operation.name, operation.name), bound.args, options])
            )
        values = {name: value for name, value in arguments.items() if name not in ("timeout", "receipt")}
        wait = operation.name == "ask"
        result = _result_of(self._exchange(["send", [values, wait, arguments.get("timeout")], {}]))
        return result if wait else result["message"]

    def _call_memory_of_version_1(self, operation: Operation[..., Any], bound: inspect.BoundArguments) -> Any:
        """Its notes had no project or kind. It refuses an option that it lacks, so only those in use are sent."""
        known = operation.signature.parameters
        options = {name: value for name, value in bound.kwargs.items() if value != known[name].default}
        result = _result_of(self._exchange([operation.name, bound.args, options]))
        if operation.name == "memory_add":
            return {"path": result, "project": None, "replaced": None, "similar": []}
        return [{"project": None, "kind": "note", "retired": False, "missing_files": [], **hit} for hit in result]

    def _exchange(self, request: object) -> dict[str, Any]:
        wait_for_paths(self._path)
        try:
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
                connection.connect(self._path)
                connection.sendall(json.dumps(request).encode() + b"\n")
                for reply in map(json.loads, lines):
                    if "result" in reply or "error" in reply:
                        return dict(reply)
                    self._warn(reply.get("warning") or reply.get("note", ""))
            cause = "it closed the connection"
        except OSError as error:
            cause = cause_of(error)
        raise HiveError(
            f"this agent's runner does not answer ({cause})", fix="write mail into $AGENT_DIR/outbox instead"
        )


def _result_of(reply: dict[str, Any]) -> Any:
    if "error" in reply:
        raise HiveError(reply["error"], fix=reply.get("fix", ""))
    return reply["result"]
