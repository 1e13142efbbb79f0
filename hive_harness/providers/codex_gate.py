"""Codex's tool calls. A hook sees them all and can give a reason; its requests for approval stand behind the hook."""

import os
from collections.abc import Iterator

from hive_harness.base.jsonc import Json
from hive_harness.providers.calls import Fields, Gate, mcp_call, patch_calls, path_call, unwrapped
from hive_harness.providers.protocol import ToolCall, Verdict

_ITEMS_OF_TOOLS = ("commandExecution", "fileChange", "mcpToolCall")


def in_policy_terms(name: str, fields: Fields, cwd: str) -> list[ToolCall]:
    if name == "apply_patch":
        return patch_calls(fields["command"], cwd)
    if name == "view_image":
        return [path_call("read", "path", fields, cwd)]
    if name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        return [mcp_call(server, tool, fields, cwd)]
    return [ToolCall(name.lower(), fields, cwd)]


def _calls_of(item: Json, cwd: str) -> Iterator[ToolCall]:
    if item["type"] == "commandExecution":
        yield ToolCall("bash", {"command": unwrapped(item["command"])}, item.get("cwd") or cwd)
    elif item["type"] == "mcpToolCall":
        yield mcp_call(item["server"], item["tool"], item.get("arguments") or {}, cwd)
    else:
        for change in item["changes"]:
            tool = "edit" if change["kind"]["type"] == "update" else "write"
            yield ToolCall(tool, {"path": change["path"], "diff": change["diff"]}, cwd)
            if target := change["kind"].get("move_path"):
                yield ToolCall("write", {"path": target}, cwd)


def _gist(call: ToolCall) -> str:
    """What the hook's view of a call and the approval's have in common."""
    if call.tool in ("write", "edit"):
        return ascii((call.tool, os.path.normpath(call.input["path"])))
    if call.tool == "bash":
        return ascii((call.input.get("command"), os.path.normpath(call.cwd or "")))
    return ascii(sorted(call.input.items()))


class CodexGate:
    def __init__(self, gate: Gate, cwd: str) -> None:
        self._gate, self._cwd = gate, cwd
        self._allowed: set[str] = set()
        self._items: dict[str, Json] = {}
        self._unapplied: dict[str, ToolCall] = {}

    def judge_hook(self, asked: Json) -> Verdict:
        calls = in_policy_terms(asked["tool_name"], asked["tool_input"], asked.get("cwd") or self._cwd)
        verdict = self._gate.judge(lambda: calls, asked["tool_use_id"])
        if verdict.allowed:
            self._allowed.update(map(_gist, calls))
            if asked["tool_name"] == "apply_patch":
                self._unapplied[asked["tool_use_id"]] = calls[0]
        return verdict

    def answer(self, method: str, asked: Json) -> Json | None:
        """The answer to a request for approval; None for a request of another kind."""
        if method == "mcpServer/elicitation/request":
            about = asked.get("_meta") or {}
            call = {
                "server": asked["serverName"],
                "tool": about.get("tool_name"),
                "arguments": about.get("tool_params"),
            }
            if about.get("codex_approval_kind") == "mcp_tool_call" and self._approves({"type": "mcpToolCall", **call}):
                return {"action": "accept", "content": {}}
            return {"action": "decline"}
        if method == "item/commandExecution/requestApproval":
            item = {**asked, "type": "commandExecution", "id": asked["itemId"]}
        elif method == "item/fileChange/requestApproval":
            item = self._items.get(asked["itemId"], {})  # The request names no paths.
        else:
            return None
        return {"decision": "accept" if self._approves(item) else "decline"}

    def item_started(self, item: Json) -> None:
        if item["type"] == "fileChange":
            self._items[item["id"]] = item
            self._unapplied.pop(item["id"], None)

    def item_completed(self, item: Json) -> None:
        self._items.pop(item["id"], None)
        if item["type"] in _ITEMS_OF_TOOLS and (call := next(_calls_of(item, self._cwd), None)):
            self._gate.ended(item["id"], call, failed=item["status"] != "completed" or bool(item.get("exitCode")))

    def step_ended(self) -> None:
        """A patch that does not apply never becomes an item, and nothing else tells of it."""
        while self._unapplied:
            self._gate.ended(*self._unapplied.popitem(), failed=True)

    def forget(self) -> None:
        self._allowed.clear()

    def _approves(self, item: Json) -> bool:
        """Judges what the hook has not allowed as it now stands: another hook may have rewritten it."""

        def unjudged() -> Iterator[ToolCall]:
            return (call for call in _calls_of(item, self._cwd) if _gist(call) not in self._allowed)

        return self._gate.judge(unjudged, item.get("id")).allowed
