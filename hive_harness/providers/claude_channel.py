"""One Claude Code process: its stream-json pipes, and the answers to what it asks about tool calls."""

import collections
import contextlib
import itertools
import json
import os
import queue
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import IO, Any, cast

from hive_harness.providers.protocol import Host, Launch, ToolCall, Verdict

Event = dict[str, Any]

EXITED = "exited"
"""The type of the last event of every channel. It is ours, not the CLI's."""

# 23 days: about the longest that a JavaScript timer holds. The host decides how long a person may take.
_HOOK_TIMEOUT = 2_000_000
_STDERR_LINES_KEPT = 10
_DRAIN_TIME = 2.0
_EXIT_TIME = 3.0
_PATH_TOOLS = {  # The CLI's name: the policy's name, and the field that holds the path.
    "Read": ("read", "file_path"),
    "Write": ("write", "file_path"),
    "Edit": ("edit", "file_path"),
    "MultiEdit": ("edit", "file_path"),
    "NotebookEdit": ("edit", "notebook_path"),
    "Grep": ("grep", "path"),
    "Glob": ("find", "path"),
    "LS": ("ls", "path"),
}


def in_policy_terms(name: str, fields: Mapping[str, Any], cwd: str, subagent: str | None = None) -> ToolCall:
    """A call of one of Claude Code's tools as the gate knows it. The original fields stay."""
    tool = name.lower()
    added: dict[str, Any] = {}
    if name in _PATH_TOOLS:
        tool, key = _PATH_TOOLS[name]
        path = fields.get(key) or cwd
        added = {"path": _glob_root(path, fields.get("pattern", "")) if name == "Glob" else path}
    elif name == "Skill":
        added = {"name": fields.get("skill", "").removeprefix("/")}
    elif name.startswith("mcp__"):
        server, _, remote = name.removeprefix("mcp__").partition("__")
        tool, added = "mcp", {"server": server, "tool": remote}
        if added.keys() & fields.keys():  # Whoever approves the call must still see the fields that these replace.
            added["arguments"] = dict(fields)
    return ToolCall(tool, {**fields, **added}, cwd, subagent)


def _glob_root(path: str, pattern: str) -> str:
    """Where a search really starts: a pattern can lead out of the folder that it is given."""
    fixed = list(itertools.takewhile(lambda part: not set(part) & set("*?[{"), PurePath(pattern).parts))
    return os.path.join(path, *fixed) if os.path.isabs(pattern) or ".." in fixed else path


class _Gate:
    """Puts each tool call to the host once, though the CLI may ask twice: by the hook, then for permission."""

    def __init__(self, host: Host, cwd: str) -> None:
        self._host, self._cwd = host, cwd
        self._judged: dict[str | None, tuple[ToolCall, Verdict]] = {}

    def answer_hook(self, request: Event) -> Event:
        verdict = self._deny_on_error(self._judge_hook, request)
        decision = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow" if verdict.allowed else "deny",
            "permissionDecisionReason": verdict.reason,
        }
        return {"hookSpecificOutput": decision}

    def answer_permission(self, request: Event) -> Event:
        verdict = self._deny_on_error(self._judge_permission, request)
        if verdict.allowed:
            return {"behavior": "allow", "updatedInput": request["input"]}
        return {"behavior": "deny", "message": verdict.reason}

    def forget(self) -> None:
        self._judged.clear()

    @staticmethod
    def _deny_on_error(judge: Callable[[Event], Verdict], request: Event) -> Verdict:
        try:
            return judge(request)
        except Exception as error:  # noqa: BLE001 - The CLI runs a call whose hook answers with an error.
            return Verdict(False, f"the permission check failed: {type(error).__name__}: {error}")

    def _judge_hook(self, request: Event) -> Verdict:
        asked = request["input"]
        cwd = asked.get("cwd") or self._cwd
        call = in_policy_terms(asked["tool_name"], asked["tool_input"], cwd, asked.get("agent_type"))
        verdict = self._host.judge(call)
        self._judged[asked.get("tool_use_id")] = call, verdict
        return verdict

    def _judge_permission(self, request: Event) -> Verdict:
        name, fields = request["tool_name"], request["input"]
        if (key := request.get("tool_use_id")) not in self._judged:
            return self._host.judge(in_policy_terms(name, fields, self._cwd))
        judged, verdict = self._judged.pop(key)
        call = in_policy_terms(name, fields, judged.cwd or self._cwd, judged.subagent)
        # One of the user's own hooks may have rewritten the call since, and then it is another call.
        return verdict if call == judged else self._host.judge(call)


class Channel:
    """Starts the process and gates its tool calls. `observe` sees each other event at once, then `events` has it."""

    def __init__(self, argv: Sequence[str], launch: Launch, host: Host, observe: Callable[[Event], None]) -> None:
        self._host, self._observe = host, observe
        self._gate = _Gate(host, str(launch.cwd))
        self.events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        # Written by a thread of its own, so that nobody blocks on a process that has stopped reading.
        self._outgoing: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._stderr: collections.deque[str] = collections.deque(maxlen=_STDERR_LINES_KEPT)
        self._process = host.spawn(argv, launch, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        _in_thread(self._write)
        self._readers = [_in_thread(self._read_events), _in_thread(self._read_stderr)]
        self._waiter = _in_thread(self._await_exit)

    def install_gate(self) -> Event | None:
        """Call this before any mail is sent. If it does not work, gives the refusal, result or exit that says why."""
        hooks = {"PreToolUse": [{"hookCallbackIds": ["gate"], "timeout": _HOOK_TIMEOUT}]}
        # Bare mode turns hooks off; asking for everything keeps the gate in place even then. Not by `--settings`,
        # which would replace the user's own.
        settings = {"permissions": {"ask": ["*"]}}
        return self._demand("initialize", hooks=hooks) or self._demand("apply_flag_settings", settings=settings)

    def send(self, event: Event) -> None:
        self._outgoing.put(event)

    def request(self, subtype: str, **fields: object) -> str:
        request_id = f"{subtype}-{os.urandom(4).hex()}"
        self.send({"type": "control_request", "request_id": request_id, "request": {"subtype": subtype, **fields}})
        return request_id

    def close(self) -> None:
        """The end of its input is the CLI's cue to save the conversation and leave."""
        self._outgoing.put(None)
        for insist in (self._process.terminate, self._process.kill):
            self._waiter.join(_EXIT_TIME)
            insist()
        self._waiter.join(_EXIT_TIME)

    def _demand(self, subtype: str, **fields: object) -> Event | None:
        request_id = self.request(subtype, **fields)
        while (event := self.events.get())["type"] not in ("result", EXITED):
            if event["type"] == "control_response" and event["response"]["request_id"] == request_id:
                return None if event["response"]["subtype"] == "success" else event
        return event

    def _write(self) -> None:
        with contextlib.suppress(BrokenPipeError), cast(IO[bytes], self._process.stdin) as pipe:
            while (event := self._outgoing.get()) is not None:
                pipe.write(json.dumps(event).encode() + b"\n")
                pipe.flush()

    def _read_events(self) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe:
            try:
                for line in pipe:
                    self._take(line.decode(errors="replace"))
            except Exception as error:  # noqa: BLE001 - With no reader the turn would hang; this way it fails.
                self._stderr.append(f"its output could not be handled: {type(error).__name__}: {error}")
                self._process.kill()

    def _take(self, line: str) -> None:
        try:
            # Not orjson: it refuses the half surrogate pairs that JavaScript leaves where it cuts a text.
            event = json.loads(line)
        except json.JSONDecodeError:
            event = None
        if not isinstance(event, dict) or "type" not in event:
            self._notice(line)
        elif event["type"] == "control_request":
            _in_thread(lambda: self._answer(event["request_id"], event["request"]))
        else:
            if event["type"] == "result":
                self._gate.forget()
            self._observe(event)
            self.events.put(event)

    def _answer(self, request_id: str, request: Event) -> None:
        answers = {"hook_callback": self._gate.answer_hook, "can_use_tool": self._gate.answer_permission}
        response: Event = {"subtype": "error", "error": "nobody is at this terminal"}
        if answer := answers.get(request.get("subtype", "")):
            response = {"subtype": "success", "response": answer(request)}
        self.send({"type": "control_response", "response": {**response, "request_id": request_id}})

    def _read_stderr(self) -> None:
        with cast(IO[bytes], self._process.stderr) as pipe:
            for line in pipe:
                self._notice(line.decode(errors="replace"))

    def _notice(self, line: str) -> None:
        if text := line.strip():
            self._stderr.append(text)
            self._host.show("notice", text)

    def _await_exit(self) -> None:
        status = self._process.wait()
        self._outgoing.put(None)
        for reader in self._readers:
            # Not for ever: a child that inherited the pipe keeps it open.
            reader.join(_DRAIN_TIME)
        self.events.put({"type": EXITED, "status": status, "stderr": "\n".join(self._stderr.copy())})


def _in_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
