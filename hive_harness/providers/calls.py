"""Tool calls on their way to the gate: in the policy's terms, judged, and reported when they end."""

import contextlib
import itertools
import json
import os
import queue
import re
import shlex
import socket
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from hive_harness.base.files import new_socket_path
from hive_harness.base.jsonc import Json
from hive_harness.base.sockets import Listener
from hive_harness.base.text import one_line
from hive_harness.providers.json_process import MALFORMED, in_thread
from hive_harness.providers.protocol import Host, ToolCall, Verdict

Fields = Mapping[str, Any]
PathTools = Mapping[str, tuple[str, str]]
"""By the CLI's name for a tool: the policy's name, and the field that holds the path."""

APPROVAL_TIMEOUT = 2_000_000
"""Seconds for whatever may wait for a person. 23 days is about the longest that a JavaScript timer holds."""
_STOPPED = Verdict(False, "the turn was interrupted")
_PATCH_HEADER = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.MULTILINE)
_LONGEST_NAME = 200
# The model may name the shell, so a `bash` that lies anywhere else is a program like any other.
_SYSTEM_SHELL = re.compile(r"(/usr|/usr/local|/opt/homebrew|/run/current-system/sw)?/bin/(ba|z|da)?sh")


def named_call(name: str, fields: Fields, cwd: str, path_tools: PathTools) -> ToolCall:
    """For a CLI that names the tools of MCP servers `mcp__SERVER__TOOL`."""
    if name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        return mcp_call(server, tool, fields, cwd)
    return own_tool_call(name, fields, cwd, path_tools)


def own_tool_call(name: str, fields: Fields, cwd: str, path_tools: PathTools) -> ToolCall:
    """A call of one of the CLI's own tools. The original fields stay."""
    if name not in path_tools:
        return ToolCall(name.lower(), fields, cwd)
    tool, key = path_tools[name]
    path = os.path.join(cwd, fields.get(key) or cwd)
    if tool == "find":  # A pattern can lead out of the folder that it is given.
        pattern = fields.get("pattern", "")
        fixed = list(itertools.takewhile(lambda part: not set(part) & set("*?[{"), PurePath(pattern).parts))
        if os.path.isabs(pattern) or ".." in fixed:
            path = os.path.join(path, *fixed)
    return ToolCall(tool, {**fields, "path": path}, cwd)


def unwrapped(command: str) -> str:
    """`ls` for `/bin/bash -c ls`."""
    try:
        shell, flag, script = shlex.split(command)
    except ValueError:
        return command
    return script if _SYSTEM_SHELL.fullmatch(shell) and flag in ("-c", "-lc") else command


def shell_call(fields: Fields, cwd: str, folder: str | None) -> ToolCall:
    return ToolCall("bash", fields, os.path.join(cwd, folder) if folder else cwd)


def mcp_call(server: str, tool: str, fields: Fields, cwd: str) -> ToolCall:
    added: dict[str, Any] = {"server": server, "tool": tool}
    if added.keys() & fields.keys():  # Whoever approves the call must still see the fields that these replace.
        added["arguments"] = dict(fields)
    return ToolCall("mcp", {**fields, **added}, cwd)


def patch_calls(patch: str, cwd: str) -> list[ToolCall]:
    """One call for each file that an `apply_patch` text touches."""
    calls = []
    for action, name in _PATCH_HEADER.findall(patch):
        tool = "edit" if action == "Update File" else "write"
        calls.append(ToolCall(tool, {"path": os.path.join(cwd, name.strip()), "patch": patch}, cwd))
    return calls or [ToolCall("apply_patch", {"patch": patch}, cwd)]


def name_of(call: ToolCall) -> str:
    """One line that is equal for equal calls. A model's `description` of a call is no part of what it does."""
    fields = {key: value for key, value in call.input.items() if key != "description"}
    plain = fields.keys() == {"command"} and isinstance(fields["command"], str)
    whole = f"{call.tool}: {fields['command'] if plain else json.dumps(fields, sort_keys=True, ensure_ascii=False)}"
    line = one_line(whole, _LONGEST_NAME)
    return line if line == whole else f"{line} #{zlib.crc32(ascii(whole).encode()):08x}"


class GateClient:
    """Asks `Host.judge`. It denies on any error, and at once when the turn is interrupted."""

    def __init__(self, host: Host, on_judged: Callable[[], None]) -> None:
        """`on_judged` is called after each verdict, before the CLI hears it."""
        self._host, self._on_judged = host, on_judged
        self.open_calls: set[str | None] = set()
        """Those that are being judged, or are running."""
        self._lock = threading.Lock()
        self._waiting: set[queue.SimpleQueue[Verdict]] = set()
        self._denied: set[str | None] = set()
        self.is_interrupted = False

    def reset(self) -> None:
        with self._lock:
            self.is_interrupted = False
            self._denied.clear()
            self.open_calls.clear()

    def interrupt(self) -> None:
        with self._lock:
            self.is_interrupted = True
            for answer in self._waiting:
                answer.put(_STOPPED)

    def judge(self, calls: Callable[[], Iterable[ToolCall]], call_id: str | None = None) -> Verdict:
        """All that one call of the CLI amounts to must be allowed. `calls` runs here, as reading them can fail too."""
        answer: queue.SimpleQueue[Verdict] = queue.SimpleQueue()
        with self._lock:
            self._waiting.add(answer)
            self.open_calls.add(call_id)
        in_thread(lambda: answer.put(self._ask(calls)))
        verdict = answer.get()
        self._on_judged()
        with self._lock:
            self._waiting.discard(answer)
            if not verdict.allowed:
                self._denied.add(call_id)
                self.open_calls.discard(call_id)
        return verdict

    def ended(self, call_id: str, call: ToolCall, *, failed: bool) -> None:
        """A denial is the host's own doing, and a call that an interrupt cut short has not failed."""
        self.open_calls.discard(call_id)
        if call_id not in self._denied and not self.is_interrupted:
            self._host.tool_ended(name_of(call), failed)

    def _ask(self, calls: Callable[[], Iterable[ToolCall]]) -> Verdict:
        verdict = Verdict(True, "it was allowed already")
        try:
            for call in calls():
                if not (verdict := _STOPPED if self.is_interrupted else self._host.judge(call)).allowed:
                    break
        except Exception as error:  # noqa: BLE001 - Some CLIs run a call whose check answers with an error.
            return Verdict(False, f"the permission check failed: {type(error).__name__}: {error}")
        return _STOPPED if self.is_interrupted else verdict


@contextlib.contextmanager
def hook_socket(judge: Callable[[Json], Verdict]) -> Iterator[str]:
    """Gives the path where a CLI's hook asks the gate. After an error it gets no answer, and so denies the call."""

    def answer(connection: socket.socket) -> None:
        with contextlib.suppress(OSError, *MALFORMED), connection.makefile("rb") as lines:
            verdict = judge(json.loads(lines.readline()))
            connection.sendall(json.dumps({"allowed": verdict.allowed, "reason": verdict.reason}).encode() + b"\n")

    with contextlib.closing(Listener(path := new_socket_path("hive-gate-"), answer)):
        yield path
