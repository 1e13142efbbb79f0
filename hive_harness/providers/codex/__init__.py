"""Codex, driven through its app-server. Our settings go on top of the user's config.toml, which is never written."""

import contextlib
import json
import os
import queue
import shlex
import sys
import threading
import time
import tomllib
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

from hive_harness.base.files import size_of
from hive_harness.base.jsonc import Json
from hive_harness.base.text import well_formed
from hive_harness.base.version import __version__
from hive_harness.providers.calls import (
    APPROVAL_TIMEOUT,
    GateClient,
    hook_socket,
    mcp_call,
    named_call,
    patch_calls,
    unwrapped,
)
from hive_harness.providers.cli_provider import (
    CliProvider,
    SentPrompt,
    mcp_command,
)
from hive_harness.providers.failures import LONGEST_RETRY_WAIT, ModelFailure, announced_retry
from hive_harness.providers.installed import CODEX
from hive_harness.providers.json_process import MALFORMED, JsonRpc, RefusedError
from hive_harness.providers.metering import Tail, TokenCounter, beyond
from hive_harness.providers.protocol import (
    Cause,
    FaultError,
    Host,
    Launch,
    Outcome,
    Result,
    ToolCall,
    Traits,
    Usage,
    Verdict,
)

_STALE = ("no rollout found", "invalid session id", "invalid thread id", "thread not found", "is archived")
_ITEMS_OF_TOOLS = ("commandExecution", "fileChange", "mcpToolCall")
_PATH_TOOLS = {"view_image": ("read", "path")}
_LONGEST_ARGUMENT = 100_000
_UNATTENDED = {
    # Typing into a running command reaches no hook, and without a terminal there is nothing to type into.
    "features.unified_exec_tty": False,
    # It runs at OpenAI, where no hook sees it.
    "web_search": "disabled",
    # Teams, goals and waiting are the supervisor's, and nobody is there to ask.
    "agents.enabled": False,
    "features.multi_agent": False,
    "features.goals": False,
    "features.sleep_tool": False,
    "tools.experimental_request_user_input.enabled": False,
}
_NEEDED_BY_HIVE = ("PATH", "AGENT_ID", "AGENT_NAME", "AGENT_DIR", "HIVE_ROOT", "HIVE_HOME", "HIVE_SOCKET")


class CodexProvider(CliProvider):
    traits = Traits(
        gated=True,
        reads_by_shell=True,
        blind_spots=("A skill that mail names as `$name` is loaded without a tool call.",),
        state_paths=("~/.codex",),
    )
    program = CODEX

    _server: JsonRpc
    _tools: "_CodexToolCalls"
    _meter: "_CodexMeter"
    _open_id: str
    """Of the open session, which Codex calls a thread."""
    _turn_id: str | None = None
    _lifts_at: float | None = None
    _steered: list[tuple[Future[Json], str]]

    @classmethod
    def terminal(cls, launch: Launch, session_id: str | None) -> tuple[list[str], dict[str, str]]:
        settings = _settings_for(launch)
        if len((prompt := well_formed(launch.system_prompt)).encode()) < _LONGEST_ARGUMENT:
            settings["developer_instructions"] = prompt
        argv = [*cls.program.find(launch), *(["resume"] if session_id else []), "--no-daemon", *_as_flags(settings)]
        return [*argv, *(["--", session_id] if session_id else [])], dict(launch.env)

    def _start(self) -> None:
        program = self.program.find(self._launch)
        socket_path = self._on_close.enter_context(hook_socket(self._judge))
        self._meter, self._tools = _CodexMeter(self._host), _CodexToolCalls(self._gate, self._cwd)
        self._on_close.callback(self._meter.read)
        self._steered = []
        script = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("hook.py")), socket_path])
        script += " || exit 2"  # An older Codex ignores `onFailure`, and lets the call through on any other status.
        hook = {"type": "command", "command": script, "timeout": APPROVAL_TIMEOUT, "onFailure": "block"}
        flags = _as_flags({"features.hooks": True, "hooks.PreToolUse": [{"hooks": [hook]}]})
        process = self._spawn([*program, "app-server", *flags], dict(self._launch.env))
        server = self._server = JsonRpc(process, self._notified, self._tools.answer)
        client = {"name": "hive-harness", "version": __version__}
        hello = server.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.program.require(hello.get("userAgent", ""), self._launch)
        server.send(method="initialized")
        account = server.call("account/read")
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            raise FaultError("Codex is not logged in", self.program.log_in)
        self._open_session(_settings_for(self._launch) | _UNATTENDED | self._trust_for(script))

    def _trust_for(self, script: str) -> Json:
        """Codex skips a hook that is not trusted, without a word."""
        for listing in self._server.call("hooks/list", cwds=[self._cwd])["data"]:
            for hook in listing["hooks"]:
                if hook.get("command") == script:
                    return {"hooks.state": {hook["key"]: {"enabled": True, "trusted_hash": hook["currentHash"]}}}
        raise FaultError("Codex does not load the hook that gates its tool calls", "allow hooks in its requirements")

    def _open_session(self, config: Json) -> None:
        prompt = well_formed(self._launch.system_prompt)
        # Its sandbox would keep the shell from the hive's socket, the outbox and `.git`. The policy decides instead.
        params = {"approvalPolicy": "untrusted", "approvalsReviewer": "user", "sandbox": "danger-full-access"}
        thread = {**params, "cwd": self._cwd, "developerInstructions": prompt, "config": config}
        resumed = self._resume(thread) if self._session_id else None
        opened = resumed or self._server.call("thread/start", **thread)
        self._open_id = opened["thread"]["id"]
        self._meter.follow(opened)
        sent = SentPrompt(self._launch, self._open_id)
        if resumed and not sent.is_current:  # A resumed session keeps its first instructions until it is compacted.
            text = f"These instructions replace the earlier ones:\n\n{prompt}"
            item = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text}]}
            self._server.call("thread/inject_items", threadId=self._open_id, items=[item])
        sent.save()

    def _resume(self, thread: Json) -> Json | None:
        try:
            return self._server.call("thread/resume", threadId=self._session_id, excludeTurns=True, **thread)
        except RefusedError as error:
            if not any(words in str(error) for words in _STALE):
                raise
        self._forget_session()
        return None

    def _send_turn(self, text: str) -> Result | ModelFailure:
        self._record_session(self._open_id)
        try:
            begun = self._server.call("turn/start", threadId=self._open_id, input=[{"type": "text", "text": text}])
            return self._follow(begun["turn"]["id"])
        except RefusedError as error:
            return ModelFailure(str(error))
        finally:
            with self._steering:
                self._turn_id, steered, self._steered = None, self._steered, []
            # One that was refused came as the turn ended.
            for text in [text for answer, text in steered if answer.exception()]:
                self.steer(text)
            self._tools.allowed.clear()
            self._meter.read()  # After a crash, no notification does.

    def _follow(self, turn_id: str) -> Result | ModelFailure:
        answer, retries = "", _Retries()
        while True:
            method, params = self._next_event(retries.longest_silence)
            if not method:
                retries.give_up()
            elif (params.get("turnId") or params.get("turn", {}).get("id")) != turn_id:
                continue
            elif method == "turn/started":
                self._turn_id = turn_id
            elif method == "turn/completed":
                return self._ending(params["turn"], answer, retries.given_up)
            elif method == "item/completed" and params["item"]["type"] == "agentMessage":
                answer = params["item"]["text"]
            elif method == "item/started" and params["item"]["type"] in _ITEMS_OF_TOOLS:
                answer = ""  # What it said before a call is no answer.
            retries.note(self._failure(params["error"]) if params.get("willRetry") else None)
            if retries.given_up or self._gate.is_interrupted:
                self._cancel()

    def _next_event(self, timeout: float | None) -> tuple[str, Json]:
        try:
            event = self._server.process.next_event(timeout)
        except queue.Empty:
            return "", {}
        return event["method"], event["params"]

    def _ending(self, turn: Json, answer: str, given_up: ModelFailure | None) -> Result | ModelFailure:
        if turn["status"] == "completed":
            return Result(Outcome.DONE, answer)
        if turn["status"] == "interrupted":  # That leaves its commands running.
            self._server.call("thread/backgroundTerminals/clean", threadId=self._open_id)
        return given_up or self._failure(turn.get("error") or {"message": f"the turn was {turn['status']}"})

    def _failure(self, error: Json) -> ModelFailure:
        text, info = error.get("additionalDetails") or error["message"], error.get("codexErrorInfo")
        code, details = next(iter(info.items())) if isinstance(info, dict) else (info or "", {})
        wait = self._lifts_at - time.time() if self._lifts_at and code == "usageLimitExceeded" else 0
        return ModelFailure(text, details.get("httpStatusCode"), code, wait if wait > 0 else None)

    def _add_to_turn(self, text: str) -> bool:
        if turn_id := self._turn_id:
            mail = [{"type": "text", "text": text}]
            answer = self._server.request("turn/steer", threadId=self._open_id, expectedTurnId=turn_id, input=mail)
            self._steered.append((answer, text))
        return bool(turn_id)

    def _cancel(self) -> None:
        turn_id, self._turn_id = self._turn_id, None
        if turn_id:
            self._server.request("turn/interrupt", threadId=self._open_id, turnId=turn_id)

    def _judge(self, request: Json) -> Verdict:
        self._meter.read()  # The model call that wants this tool may be the one that ends the budget.
        return self._tools.judge_hook(request)

    def _notified(self, method: str, params: Json) -> None:
        self._meter.observe(method, params)
        self._show(*_transcript(method, params))
        self._tools.observe(method, params)
        if method == "thread/tokenUsage/updated":
            self._measured(params["tokenUsage"]["last"]["inputTokens"])
        elif method == "item/completed" and params["item"]["type"] == "contextCompaction":
            self._compacted()
        elif method == "account/rateLimits/updated":
            windows = [params["rateLimits"].get(name) or {} for name in ("primary", "secondary")]
            self._lifts_at = max((w["resetsAt"] for w in windows if w.get("usedPercent", 0) >= 100), default=None)
        if method in ("turn/started", "turn/completed", "item/started", "item/completed", "error"):
            self._server.process.events.put({"method": method, "params": params})


class _Retries:
    """Codex does not say how long it waits before a retry, so silence after a rate limit is taken for a long wait."""

    def __init__(self) -> None:
        self._failures: list[ModelFailure] = []
        self.given_up: ModelFailure | None = None

    @property
    def longest_silence(self) -> float | None:
        return LONGEST_RETRY_WAIT if self._failures and self._failures[-1].cause is Cause.RATE_LIMIT else None

    def note(self, failure: ModelFailure | None) -> None:
        failure = failure and announced_retry(failure.text, None, failure.status, failure.code)
        self._failures = [*self._failures, failure] if failure else []
        if failure and failure.ends_retries(len(self._failures)):
            self.give_up()

    def give_up(self) -> None:
        self.given_up = self._failures[-1]


def _transcript(method: str, params: Json) -> tuple[str, str | None]:
    """What a person who follows the agent should see of a notification, as (kind, text)."""
    if method == "error":
        return "notice", ": ".join(filter(None, [params["error"]["message"], params["error"].get("additionalDetails")]))
    if method != "item/completed":
        return "notice", params.get("message") if method == "warning" else None
    item = params["item"]
    if item["type"] == "agentMessage":
        return "text", item["text"]
    blocks = (item.get("result") or {}).get("content", []) if item["type"] == "mcpToolCall" else []
    said = "\n".join(block["text"] for block in blocks if "text" in block)
    return "output", said or item.get("aggregatedOutput") or (item.get("error") or {}).get("message")


def _settings_for(launch: Launch) -> Json:
    """What holds in its terminal UI too."""
    ours = {name: value for name, value in launch.env.items() if name in _NEEDED_BY_HIVE}
    settings: Json = {
        # Without this, Codex writes its trust in the folder into the user's config.toml.
        "projects": {str(launch.cwd): {"trust_level": _trust(launch)}},
        # A login shell resets PATH, and the user's settings may pass on few variables; `hive` needs both.
        "allow_login_shell": False,
        "shell_environment_policy.set": ours,
    }
    if launch.model:
        settings["model"] = launch.model
    if launch.mcp:
        command, *args = mcp_command(launch.mcp, launch.scratch)
        waits = {"required": True, "startup_timeout_sec": 60, "tool_timeout_sec": APPROVAL_TIMEOUT}
        settings[f"mcp_servers.{launch.mcp.name}"] = {"command": command, "args": args, **waits}
    return settings


def _trust(launch: Launch) -> str:
    """The folder that an agent is given counts as trusted, unless the user has told Codex otherwise."""
    home = Path(launch.env.get("CODEX_HOME") or Path(launch.env.get("HOME") or Path.home(), ".codex"))
    try:
        projects = tomllib.loads((home / "config.toml").read_text(encoding="utf-8"))["projects"]
        nearest = next(str(folder) for folder in (launch.cwd, *launch.cwd.parents) if str(folder) in projects)
        return str(projects[nearest]["trust_level"])
    except (OSError, StopIteration, *MALFORMED):
        return "trusted"


def _as_flags(settings: Json) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


class _CodexMeter:
    """Reads each model call from the session's own file, which has it at once.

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
            self._tail = Tail(Path(path), size_of(path))

    def read(self) -> None:
        with self._lock, contextlib.suppress(*MALFORMED):
            for record in self._tail.new_records(b'"token_usage_record"') if self._tail else ():
                if record.get("type") == "token_usage_record":
                    counts, model = record["payload"]["usage"], record["payload"].get("model") or self._model
                    read, written = counts["input_tokens"], counts["output_tokens"]
                    self._tokens.add("file", Usage(read, written, None, counts["cached_input_tokens"], model))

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


class _CodexToolCalls:
    """A hook sees every call and can give a reason. Codex's own requests for approval are a second check."""

    def __init__(self, gate: GateClient, cwd: str) -> None:
        self._gate, self._cwd = gate, cwd
        self.allowed: set[str] = set()
        self._items: dict[str, Json] = {}
        self._unapplied: dict[str, ToolCall] = {}

    def judge_hook(self, request: Json) -> Verdict:
        name, fields, cwd = request["tool_name"], request["tool_input"], request.get("cwd") or self._cwd
        is_patch = name == "apply_patch"
        calls = patch_calls(fields["command"], cwd) if is_patch else [named_call(name, fields, cwd, _PATH_TOOLS)]
        verdict = self._gate.judge(lambda: calls, request["tool_use_id"])
        if verdict.allowed:
            self.allowed.update(map(_match_key, calls))
            if is_patch:
                self._unapplied[request["tool_use_id"]] = calls[0]
        return verdict

    def answer(self, method: str, request: Json) -> Json | None:
        """The answer to a request for approval; None for a request of another kind."""
        if method == "mcpServer/elicitation/request":
            about = request.get("_meta") or {}
            item = {"type": "mcpToolCall", "server": request["serverName"], "tool": about.get("tool_name")}
            item["arguments"] = about.get("tool_params")
            if about.get("codex_approval_kind") == "mcp_tool_call" and self._approves(item):
                return {"action": "accept", "content": {}}
            return {"action": "decline"}
        if method == "item/commandExecution/requestApproval":
            item = {**request, "type": "commandExecution", "id": request["itemId"]}
        elif method == "item/fileChange/requestApproval":
            item = self._items.get(request["itemId"], {})  # The request names no paths.
        else:
            return None
        return {"decision": "accept" if self._approves(item) else "decline"}

    def observe(self, method: str, params: Json) -> None:
        if method == "item/started" and (item := params["item"])["type"] == "fileChange":
            self._items[item["id"]] = item
            self._unapplied.pop(item["id"], None)
        elif method == "item/completed" and (item := params["item"])["type"] in _ITEMS_OF_TOOLS:
            self._items.pop(item["id"], None)
            if call := next(_calls_of(item, self._cwd), None):
                self._gate.ended(item["id"], call, failed=item["status"] != "completed" or bool(item.get("exitCode")))
        elif method == "thread/tokenUsage/updated":
            while self._unapplied:  # A patch that does not apply never becomes an item, and nothing else tells of it.
                self._gate.ended(*self._unapplied.popitem(), failed=True)

    def _approves(self, item: Json) -> bool:
        """Judges what the hook has not allowed as it now stands: another hook may have rewritten it."""
        changed = (call for call in _calls_of(item, self._cwd) if _match_key(call) not in self.allowed)
        return self._gate.judge(lambda: changed, item.get("id")).allowed
