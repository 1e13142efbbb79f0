"""Claude Code, driven over stream-json."""

import functools
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from http import HTTPStatus

from hive_harness.base.files import write_atomic
from hive_harness.base.jsonc import Json
from hive_harness.providers.calls import APPROVAL_TIMEOUT, Fields, GateClient, PathTools, named_call
from hive_harness.providers.cli_provider import (
    INTERRUPTED,
    CliProvider,
    mcp_command,
    prompt_file,
)
from hive_harness.providers.failures import ModelFailure, announced_retry
from hive_harness.providers.installed import CLAUDE
from hive_harness.providers.json_process import ExitedError, JsonProcess, RefusedError, in_thread
from hive_harness.providers.metering import beyond
from hive_harness.providers.protocol import Host, Launch, Outcome, Result, ToolCall, Traits, Usage, Verdict

_DISALLOWED_TOOLS = (
    # Mail, schedules and worktrees are the supervisor's. Monitor also runs commands that no `bash` rule would match.
    *("SendMessage", "ListAgents", "TeamCreate", "TeamDelete", "Workflow", "RemoteTrigger", "PushNotification"),
    *("CronCreate", "CronDelete", "CronList", "ScheduleWakeup", "Monitor", "EnterWorktree", "ExitWorktree"),
    # These wait for a person at the terminal.
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode"),
)
_FLAGS = (
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    *("--replay-user-messages", "--include-partial-messages"),
    *("--permission-mode", "default", "--permission-prompt-tool", "stdio"),
    *("--disallowedTools", ",".join(_DISALLOWED_TOOLS)),
)
# A subagent would run in the background, and the turn would answer its mail before the work is done.
_DEFAULT_ENV = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
# What Claude Code sets for its own children, as when a hive is started from inside it.
_PARENT_MARKS = (
    *("CLAUDECODE", "CLAUDE_PID", "CLAUDE_EFFORT", "AI_AGENT", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_EXECPATH"),
    *("CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SESSION_ATTENDED", "CLAUDE_CODE_SSE_PORT"),
    *("CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_CHILD_NOTES_DIR"),
    *("CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN"),
    *("CLAUDE_CODE_PERSONS_COREDUMP_FILTER", "CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS"),
)
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
# Without a scan of old transcripts, and without holding up an interrupt.
_TOTALS_ONLY = {"skip_behaviors": True, "detached": True}
# The second is for an id that is no UUID, such as another provider's.
_STALE = ("No conversation found", "valid session ID")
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
    if name == "Skill":
        return ToolCall("skill", {**fields, "name": fields.get("skill", "").removeprefix("/")}, cwd)
    return named_call(name, fields, cwd, _PATH_TOOLS)


class _Channel:
    """Answers the process's questions. `observe` sees each other event at once, and then `next_event` has it."""

    def __init__(self, process: JsonProcess, gate: GateClient, cwd: str, observe: Callable[[Json], None]) -> None:
        self._gate, self._cwd, self._observe = gate, cwd, observe
        self._judged: dict[str | None, tuple[ToolCall, Verdict]] = {}
        self.send, self.next_event, self._events = process.send, process.next_event, process.events
        process.listen(self._receive)

    def install_gate(self) -> None:
        """Call this before any mail is sent."""
        self.call("initialize", hooks={"PreToolUse": [{"hookCallbackIds": ["gate"], "timeout": APPROVAL_TIMEOUT}]})
        # Bare mode turns hooks off; asking for everything keeps the gate in place even then. Not by `--settings`,
        # which would replace the user's own.
        self.call("apply_flag_settings", settings={"permissions": {"ask": ["*"]}})

    def request(self, subtype: str, **fields: object) -> str:
        request_id = f"{subtype}-{os.urandom(4).hex()}"
        self.send({"type": "control_request", "request_id": request_id, "request": {"subtype": subtype, **fields}})
        return request_id

    def call(self, subtype: str, **fields: object) -> Json:
        """Wait for the answer to a request, while no turn runs. Raises RefusedError."""
        request_id = self.request(subtype, **fields)
        while (event := self.next_event())["type"] != "result":
            if event["type"] == "control_response" and event["response"].get("request_id") == request_id:
                if event["response"].get("subtype") != "success":
                    raise RefusedError(event["response"].get("error") or f"{subtype} was refused")
                return event["response"].get("response") or {}
        raise RefusedError(_failure_in(event))

    def _receive(self, event: Json) -> None:
        if event["type"] == "control_request":
            in_thread(functools.partial(self._answer, event["request_id"], event["request"]))
        elif event["type"] == "result":
            self._judged.clear()
            try:
                self._observe(event)
            finally:
                self._events.put(event)  # The turn ends even if its usage cannot be read.
        else:
            self._observe(event)
            if event["type"] != "stream_event" or event["event"]["type"] == "message_delta":
                self._events.put(event)

    def _answer(self, request_id: str, request: Json) -> None:
        answers = {"hook_callback": self._answer_hook, "can_use_tool": self._answer_permission}
        response: Json = {"subtype": "error", "error": "nobody is at this terminal"}
        if answer := answers.get(request.get("subtype", "")):
            response = {"subtype": "success", "response": answer(request)}
        self.send({"type": "control_response", "response": {**response, "request_id": request_id}})

    def _answer_hook(self, request: Json) -> Json:
        use, calls = request.get("input") or {}, []

        def read() -> Iterator[ToolCall]:
            call = in_policy_terms(use["tool_name"], use["tool_input"], use.get("cwd") or self._cwd)
            calls.append(replace(call, subagent=use.get("agent_type")))
            yield calls[0]

        verdict = self._gate.judge(read, use.get("tool_use_id"))
        if calls:
            self._judged[use.get("tool_use_id")] = calls[0], verdict
        decision = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow" if verdict.allowed else "deny",
            "permissionDecisionReason": verdict.reason,
        }
        return {"hookSpecificOutput": decision}

    def _answer_permission(self, request: Json) -> Json:
        """The CLI may ask about a call twice, by the hook and then for permission. The gate hears of it once."""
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


class ClaudeProvider(CliProvider):
    traits = Traits(
        gated=True,
        model_aliases=("sonnet", "opus", "haiku"),
        state_paths=("~/.claude", "~/.claude.json"),
        reports_dollars=True,
    )
    program = CLAUDE

    _channel: _Channel
    _meter: "_ClaudeMeter"
    _tool_uses: dict[str, Json]
    _queued: set[str] | None = None
    """The ids of the turn's texts that the CLI has yet to take up. None between turns."""

    @classmethod
    def terminal(cls, launch: Launch, session_id: str | None) -> tuple[list[str], dict[str, str]]:
        argv = [*cls.program.find(launch), "--system-prompt-snapshot", "off"]
        argv += ["--append-system-prompt-file", str(prompt_file(launch))]
        if launch.mcp:
            command, *args = mcp_command(launch.mcp, launch.scratch)
            servers = json.dumps({"mcpServers": {launch.mcp.name: {"command": command, "args": args}}})
            write_atomic(launch.scratch / "mcp.json", servers, sync=False)
            argv.append(f"--mcp-config={launch.scratch / 'mcp.json'}")
        argv += [f"--model={launch.model}"] if launch.model else []
        argv += [f"--resume={session_id}"] if session_id else []
        return argv, {name: value for name, value in launch.env.items() if name not in _PARENT_MARKS}

    def _start(self) -> None:
        argv, env = self.terminal(self._launch, self._session_id)
        process = self._spawn([*argv, *_FLAGS], _DEFAULT_ENV | env)
        self._tool_uses = {}
        self._meter = _ClaudeMeter(self._host, lambda: self._channel.request("get_usage", **_TOTALS_ONLY))
        self._channel = _Channel(process, self._gate, self._cwd, self._observe)
        try:
            self._channel.install_gate()
        except (RefusedError, ExitedError) as error:
            if not self._session_id or not any(words in str(error) for words in _STALE):
                raise
            self.close()
            self._forget_session()
            self._start()
            return
        self.program.require(self._channel.call("get_binary_version").get("version", ""), self._launch)
        so_far = self._channel.call("get_usage", **_TOTALS_ONLY).get("session", {})
        self._meter.totals = _by_model(so_far.get("model_usage", {}))

    def _send_turn(self, text: str) -> Result | ModelFailure:
        """A correction that comes too late to join the turn begins another, whose answer then counts."""
        with self._steering:
            self._queued = {self._post(text)}
        if self._gate.is_interrupted:  # It came before the mail did, so the CLI had nothing to stop.
            self._cancel()
        while True:
            ending = self._follow_turn() if self._await_start() else INTERRUPTED
            with self._steering:
                if self._queued and self._can_go_on(ending):
                    continue
                if self._queued:
                    self._cancel()
                self._queued = None
                return ending

    def _post(self, text: str) -> str:
        mail_id, message = str(uuid.uuid4()), {"role": "user", "content": text}
        # Without `client_composed`, `@path` would inline a file behind the gate's back and `/x` would run a command.
        self._channel.send({"type": "user", "message": message, "uuid": mail_id, "client_composed": True})
        return mail_id

    def _add_to_turn(self, text: str) -> bool:
        if self._queued is not None:
            self._queued.add(self._post(text))
        return self._queued is not None

    def _leaves_queue(self, event: Json) -> bool:
        with self._steering:
            if not self._queued or event.get("command_uuid") not in self._queued or event["state"] == "queued":
                return False
            self._queued.remove(event["command_uuid"])
            return True

    def _await_start(self) -> bool:
        """All before the mail's start belongs to a turn that the CLI began by itself."""
        while not self._leaves_queue(event := self._channel.next_event()):
            pass
        return bool(event["state"] == "started")

    def _follow_turn(self) -> Result | ModelFailure:
        limit: Json = {}
        error, given_up, reply = "", None, _Reply()
        while (event := self._channel.next_event())["type"] != "result":
            self._leaves_queue(event)
            reply.observe(event)
            if info := event.get("rate_limit_info"):
                limit = info if info.get("status") == "rejected" else {}
            elif event["type"] == "assistant" and event.get("error") and not event.get("parent_tool_use_id"):
                error = event["error"]
            elif event.get("subtype") == "api_retry":
                wait = event["retry_delay_ms"] / 1000
                failure = announced_retry(_api_error(event), wait, event.get("error_status"))
                if failure.ends_retries(event["attempt"]):
                    given_up = failure
                    self._cancel()
        if not event.get("is_error"):
            return Result(Outcome.DONE, reply.beginning + (event.get("result") or ""))
        codes = error, event.get("api_error"), event.get("terminal_reason"), event.get("stop_reason")
        code = " ".join(filter(None, codes))
        failure = given_up or ModelFailure(_failure_in(event), event.get("api_error_status"), code)
        if limit and failure.status == HTTPStatus.TOO_MANY_REQUESTS:
            wait = max(limit["resetsAt"] - time.time(), 0) if limit.get("resetsAt") else None
            return replace(failure, code=f"usage limit {limit.get('rateLimitType')}", retry_after=wait)
        return failure

    def _cancel(self) -> None:
        if channel := getattr(self, "_channel", None):
            channel.request("interrupt", cancel_queued=True)

    def _observe(self, event: Json) -> None:
        """Called between turns too: the CLI can start one by itself."""
        if event.get("subtype") == "init":
            self._record_session(event["session_id"])
        elif event.get("subtype") == "compact_boundary":
            self._compacted()
        elif event["type"] == "assistant" and not event.get("parent_tool_use_id"):
            self._measured(sum(event["message"].get("usage", {}).get(name) or 0 for name in _INPUT_COUNTS))
        self._meter.observe(event)
        for kind, text in _transcript(event):
            self._show(kind, text)
        if event["type"] in ("assistant", "user") and isinstance(blocks := event["message"]["content"], list):
            self._follow_tools(blocks)

    def _follow_tools(self, blocks: list[Json]) -> None:
        """By the model's own blocks, since a call with a bad input fails before it reaches the gate."""
        for block in blocks:
            if block["type"] == "tool_use":
                self._tool_uses[block["id"]] = block
            elif block["type"] == "tool_result" and (use := self._tool_uses.pop(block["tool_use_id"], None)):
                call = in_policy_terms(use["name"], use["input"], self._cwd)
                self._gate.ended(use["id"], call, failed=bool(block.get("is_error")))


class _Reply:
    """The CLI has a reply that was cut off at the token limit continued, and its result holds only the last part."""

    def __init__(self) -> None:
        self.beginning = self._said = ""

    def observe(self, event: Json) -> None:
        if event.get("parent_tool_use_id"):
            return
        if event["type"] == "assistant":
            self._said += _text(event["message"]["content"])
        elif event["type"] == "stream_event":
            if (reason := event["event"]["delta"].get("stop_reason")) != "end_turn":
                self.beginning = self.beginning + self._said if reason == "max_tokens" else ""
            self._said = ""


class _ClaudeMeter:
    """Asks for the process's running totals after each model call, and reports how they have grown.

    They are measured from the process's start: a resume carries them on from the last clean exit, or from zero.
    """

    def __init__(self, host: Host, ask: Callable[[], object]) -> None:
        self._host, self._ask = host, ask
        self.totals: dict[str, Usage] | None = None

    def observe(self, event: Json) -> None:
        if event["type"] == "result":
            self._report(event.get("modelUsage", {}))
        elif event["type"] == "control_response" and event["response"]["request_id"].startswith("get_usage"):
            self._report(event["response"]["response"]["session"]["model_usage"])
        elif event["type"] == "stream_event":
            if event["event"]["type"] == "message_delta" and event["event"]["delta"]["stop_reason"] != "end_turn":
                self._ask()  # After `end_turn` the result follows, with the same totals.
        elif event["type"] in ("assistant", "user") and event.get("parent_tool_use_id"):
            self._ask()  # A subagent's calls are not streamed.

    def _report(self, models: Json) -> None:
        if self.totals is None:
            return
        for model, total in _by_model(models).items():
            added = beyond(total, self.totals.get(model, Usage()))
            if added.input_tokens or added.output_tokens:
                self.totals[model] = total
                self._host.used(added)


def _by_model(models: Json) -> dict[str, Usage]:
    totals = {}
    for model, counts in models.items():
        cached = counts["cacheReadInputTokens"]
        read = counts["inputTokens"] + counts["cacheCreationInputTokens"] + cached
        usd = None if counts.get("costBasis") == "unknown" else counts["costUSD"]  # Then the figure is a guess.
        totals[model] = Usage(read, counts["outputTokens"], usd, cached, model)
    return totals


def _api_error(retry: Json) -> str:
    status = retry.get("error_status")
    return f"API error {status} ({retry['error']})" if status else f"the API's connection failed ({retry['error']})"


def _transcript(event: Json) -> Iterator[tuple[str, str]]:
    """What a person who follows the agent should see of an event, as (kind, text)."""
    if event["type"] == "assistant":
        yield "notice" if event.get("error") else "text", _text(event["message"]["content"])
    elif event["type"] == "user" and isinstance(blocks := event["message"]["content"], list):
        yield from (("output", _text(block.get("content") or "")) for block in blocks if block["type"] == "tool_result")
    elif event.get("subtype") == "api_retry":
        yield "notice", f"{_api_error(event)}; retry {event['attempt']} in {event['retry_delay_ms'] / 1000:.1f} s"
    elif event.get("subtype") == "model_fallback":
        yield "notice", event.get("content", "")


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "\n".join(block["text"] for block in content if "text" in block)


def _failure_in(result: Json) -> str:
    return str(result.get("result") or "; ".join(result.get("errors", [])) or result.get("subtype", "no reason given"))
