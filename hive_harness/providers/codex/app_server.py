"""One `codex app-server`: its JSON-RPC, its tool calls, and what it spends."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path

from hive_harness.base.jsonc import Json
from hive_harness.providers.calls import Fields, GateClient, mcp_call, patch_calls, path_call, unwrapped
from hive_harness.providers.json_process import MALFORMED, ExitedError, JsonProcess, RefusedError, in_thread
from hive_harness.providers.metering import Tail, TokenCounter, beyond
from hive_harness.providers.protocol import Host, ToolCall, Usage, Verdict

_NO_SUCH_METHOD = -32601
_ITEMS_OF_TOOLS = ("commandExecution", "fileChange", "mcpToolCall")


class AppServer:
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
        with contextlib.suppress(*MALFORMED):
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


class CodexMeter:
    """Reads each model call from the thread's own file, which has it at once.

    The notification comes only when the call's tools have ended, and never after a kill, so it is the fallback.
    """

    def __init__(self, host: Host) -> None:
        self._tokens = TokenCounter(host)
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
        with self._lock, contextlib.suppress(*MALFORMED):
            for record in self._tail.new_records(b'"token_usage_record"') if self._tail else ():
                if record.get("type") == "token_usage_record":
                    counts, model = record["payload"]["usage"], record["payload"].get("model") or self._model
                    usage = Usage(
                        counts["input_tokens"], counts["output_tokens"], None, counts["cached_input_tokens"], model
                    )
                    self._tokens.add("file", usage)

    def observe(self, method: str, params: Json) -> None:
        if not method.endswith(("Delta", "delta")):
            self.read()
        self._has_worked |= method == "turn/started"
        if method == "thread/tokenUsage/updated":
            counts = params["tokenUsage"]["total"]
            total = Usage(counts["inputTokens"], counts["outputTokens"], None, counts["cachedInputTokens"], self._model)
            if self._has_worked:  # A resume first repeats the total so far.
                self._tokens.add("notification", beyond(total, self._total))
            self._total = total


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


def _match_key(call: ToolCall) -> str:
    """What the hook's view of a call and the approval's have in common."""
    if call.tool in ("write", "edit"):
        return ascii((call.tool, os.path.normpath(call.input["path"])))
    if call.tool == "bash":
        return ascii((call.input.get("command"), os.path.normpath(call.cwd or "")))
    return ascii(sorted(call.input.items()))


class CodexToolCalls:
    """A hook sees every call and can give a reason. Codex's own requests for approval are a second check."""

    def __init__(self, gate: GateClient, cwd: str) -> None:
        self._gate, self._cwd = gate, cwd
        self._allowed: set[str] = set()
        self._items: dict[str, Json] = {}
        self._unapplied: dict[str, ToolCall] = {}

    def judge_hook(self, asked: Json) -> Verdict:
        calls = in_policy_terms(asked["tool_name"], asked["tool_input"], asked.get("cwd") or self._cwd)
        verdict = self._gate.judge(lambda: calls, asked["tool_use_id"])
        if verdict.allowed:
            self._allowed.update(map(_match_key, calls))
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
            return (call for call in _calls_of(item, self._cwd) if _match_key(call) not in self._allowed)

        return self._gate.judge(unjudged, item.get("id")).allowed
