"""One Claude Code process: its stream-json events, and the answers to what it asks about tool calls."""

import os
import queue
from collections.abc import Callable, Iterator
from dataclasses import replace

from hive_harness.base.jsonc import Json
from hive_harness.providers.calls import Fields, Gate, PathTools, mcp_call, path_call
from hive_harness.providers.cli_provider import PATIENCE
from hive_harness.providers.json_process import ExitedError, JsonProcess, RefusedError, in_thread
from hive_harness.providers.protocol import ToolCall, Verdict

_PATH_TOOLS: PathTools = {
    "Read": ("read", "file_path"),
    "Write": ("write", "file_path"),
    "Edit": ("edit", "file_path"),
    "MultiEdit": ("edit", "file_path"),
    "NotebookEdit": ("edit", "notebook_path"),
    "Grep": ("grep", "path"),
    "Glob": ("find", "path"),
    "LS": ("ls", "path"),
}


def in_policy_terms(name: str, fields: Fields, cwd: str) -> ToolCall:
    """A call of one of Claude Code's tools as the gate knows it. The original fields stay."""
    if name in _PATH_TOOLS:
        return path_call(*_PATH_TOOLS[name], fields, cwd)
    if name == "Skill":
        return ToolCall("skill", {**fields, "name": fields.get("skill", "").removeprefix("/")}, cwd)
    if name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        return mcp_call(server, tool, fields, cwd)
    return ToolCall(name.lower(), fields, cwd)


class Answers:
    """Puts each tool call to the gate once, though the CLI may ask twice: by the hook, then for permission."""

    def __init__(self, gate: Gate, cwd: str) -> None:
        self._gate, self._cwd = gate, cwd
        self._judged: dict[str | None, tuple[ToolCall, Verdict]] = {}

    def to_hook(self, request: Json) -> Json:
        asked, calls = request.get("input") or {}, []

        def read() -> Iterator[ToolCall]:
            call = in_policy_terms(asked["tool_name"], asked["tool_input"], asked.get("cwd") or self._cwd)
            calls.append(replace(call, subagent=asked.get("agent_type")))
            yield calls[0]

        verdict = self._gate.judge(read, asked.get("tool_use_id"))
        if calls:
            self._judged[asked.get("tool_use_id")] = calls[0], verdict
        decision = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow" if verdict.allowed else "deny",
            "permissionDecisionReason": verdict.reason,
        }
        return {"hookSpecificOutput": decision}

    def to_permission(self, request: Json) -> Json:
        key = request.get("tool_use_id")
        judged, earlier = self._judged.pop(key, (ToolCall("", {}, self._cwd), Verdict(False, "")))

        def read() -> Iterator[ToolCall]:
            call = in_policy_terms(request["tool_name"], request["input"], judged.cwd or self._cwd)
            # One of the user's own hooks may have rewritten the call since, and then it is another call.
            if (call := replace(call, subagent=judged.subagent)) != judged or not earlier.allowed:
                yield call

        if (verdict := self._gate.judge(read, key)).allowed:
            return {"behavior": "allow", "updatedInput": request["input"]}
        return {"behavior": "deny", "message": verdict.reason}

    def forget(self) -> None:
        self._judged.clear()


class Channel:
    """Answers the process's questions. `observe` sees each other event at once, and then `next_event` has it."""

    def __init__(self, process: JsonProcess, answers: Answers, observe: Callable[[Json], None]) -> None:
        self._answers, self._observe = answers, observe
        self._events: queue.SimpleQueue[Json | ExitedError] = queue.SimpleQueue()
        self.send = process.send
        process.listen(self._receive, self._events.put)

    def install_gate(self) -> None:
        """Call this before any mail is sent."""
        self.demand("initialize", hooks={"PreToolUse": [{"hookCallbackIds": ["gate"], "timeout": PATIENCE}]})
        # Bare mode turns hooks off; asking for everything keeps the gate in place even then. Not by `--settings`,
        # which would replace the user's own.
        self.demand("apply_flag_settings", settings={"permissions": {"ask": ["*"]}})

    def request(self, subtype: str, **fields: object) -> str:
        request_id = f"{subtype}-{os.urandom(4).hex()}"
        self.send({"type": "control_request", "request_id": request_id, "request": {"subtype": subtype, **fields}})
        return request_id

    def demand(self, subtype: str, **fields: object) -> Json:
        """Wait for the answer to a request, while no turn runs. Raises RefusedError."""
        request_id = self.request(subtype, **fields)
        while (event := self.next_event())["type"] != "result":
            if event["type"] == "control_response" and event["response"].get("request_id") == request_id:
                if event["response"].get("subtype") != "success":
                    raise RefusedError(event["response"].get("error") or f"{subtype} was refused")
                return event["response"].get("response") or {}
        raise RefusedError(failure_in(event))

    def next_event(self) -> Json:
        if isinstance(event := self._events.get(), ExitedError):
            self._events.put(event)  # The next mail must learn of it too.
            raise event
        return event

    def _receive(self, event: Json) -> None:
        if event["type"] == "control_request":
            request_id, request = event["request_id"], event["request"]
            in_thread(lambda: self._answer(request_id, request))
        elif event["type"] == "result":
            self._answers.forget()
            try:
                self._observe(event)
            finally:
                self._events.put(event)  # The turn ends even if its usage cannot be read.
        else:
            self._observe(event)
            if event["type"] != "stream_event":
                self._events.put(event)

    def _answer(self, request_id: str, request: Json) -> None:
        answers = {"hook_callback": self._answers.to_hook, "can_use_tool": self._answers.to_permission}
        response: Json = {"subtype": "error", "error": "nobody is at this terminal"}
        if answer := answers.get(request.get("subtype", "")):
            response = {"subtype": "success", "response": answer(request)}
        self.send({"type": "control_response", "response": {**response, "request_id": request_id}})


def failure_in(result: Json) -> str:
    return str(result.get("result") or "; ".join(result.get("errors", [])) or result.get("subtype", "no reason given"))
