"""Codex, driven through its app-server. Our settings go on top of the user's config.toml, which is never written."""

import json
import queue
import shlex
import sys
import time
import tomllib
from pathlib import Path
from typing import ClassVar

from hive_harness.base.jsonc import Json
from hive_harness.base.text import well_formed
from hive_harness.base.version import __version__
from hive_harness.providers.cli_provider import (
    APPROVAL_TIMEOUT,
    LONGEST_RETRY_WAIT,
    ApiStatus,
    CliProvider,
    ModelFailure,
    Program,
    SentPrompt,
    mcp_command,
)
from hive_harness.providers.codex.app_server import AppServer, CodexMeter, CodexToolCalls
from hive_harness.providers.hook_socket import hook_socket
from hive_harness.providers.json_process import MALFORMED, ExitedError, RefusedError
from hive_harness.providers.protocol import FaultError, Host, Launch, Outcome, Result, Traits, Verdict

_STATUSES = {
    "unauthorized": ApiStatus.NO_LOGIN,
    "modelNotFound": ApiStatus.NO_MODEL,
    **dict.fromkeys(("usageLimitExceeded", "rateLimitExceeded"), ApiStatus.RATE_LIMIT),
    **{f"{payer}SpendLimitExceeded": ApiStatus.NO_CREDIT for payer in ("apiKey", "project", "organization")},
}
_STALE = ("no rollout found", "invalid session id", "invalid thread id", "thread not found", "is archived")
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
    traits: ClassVar[Traits] = Traits(
        gated=True,
        reads_by_shell=True,
        blind_spots=("A skill that mail names as `$name` is loaded without a tool call.",),
        state_paths=("~/.codex",),
    )
    program: ClassVar[Program] = Program(
        "Codex",
        "codex",
        "@openai/codex",
        oldest="0.177.3",
        log_in="log in with `codex login`, or set the key that its model provider names",
        noise="bubblewrap|PATH aliases|codex_core::tools::router",
    )

    _server: AppServer

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        super().__init__(launch, host, session_id)
        self._tools = CodexToolCalls(self._gate, str(launch.cwd))
        self._meter = CodexMeter(host)
        self._events: queue.SimpleQueue[tuple[str, Json] | ExitedError] = queue.SimpleQueue()
        self._thread_id = ""
        self._turn_id: str | None = None
        self._lifts_at: float | None = None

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
        self._meter, self._events = CodexMeter(self._host), queue.SimpleQueue()
        script = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("hook.py")), socket_path])
        hook = {"type": "command", "command": script, "timeout": APPROVAL_TIMEOUT, "onFailure": "block"}
        flags = _as_flags({"features.hooks": True, "hooks.PreToolUse": [{"hooks": [hook]}]})
        process = self._spawn([*program, "app-server", *flags], dict(self._launch.env))
        server = self._server = AppServer(process, self._notified, self._tools.answer, self._exited)
        client = {"name": "hive-harness", "version": __version__}
        hello = server.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.program.require(hello.get("userAgent", ""))
        server.send({"method": "initialized"})
        account = server.call("account/read")
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            raise FaultError("Codex is not logged in", self.program.log_in)
        self._open_thread(_settings_for(self._launch) | _UNATTENDED | self._trust_for(script))

    def _trust_for(self, script: str) -> Json:
        """Codex skips a hook that is not trusted, without a word."""
        for listing in self._server.call("hooks/list", cwds=[str(self._launch.cwd)])["data"]:
            for hook in listing["hooks"]:
                if hook.get("command") == script:
                    return {"hooks.state": {hook["key"]: {"enabled": True, "trusted_hash": hook["currentHash"]}}}
        raise FaultError("Codex does not load the hook that gates its tool calls", "allow hooks in its requirements")

    def _open_thread(self, config: Json) -> None:
        prompt = well_formed(self._launch.system_prompt)
        # Its sandbox would keep the shell from the hive's socket, the outbox and `.git`. The policy decides instead.
        params = {"approvalPolicy": "untrusted", "approvalsReviewer": "user", "sandbox": "danger-full-access"}
        thread = {**params, "cwd": str(self._launch.cwd), "developerInstructions": prompt, "config": config}
        resumed = self._resume(thread) if self._session_id else None
        opened = resumed or self._server.call("thread/start", **thread)
        self._thread_id = opened["thread"]["id"]
        self._meter.follow(opened)
        sent = SentPrompt(self._launch, self._thread_id)
        if resumed and not sent.is_current:  # A resumed thread keeps its first instructions until it is compacted.
            text = f"These instructions replace the earlier ones:\n\n{prompt}"
            item = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text}]}
            self._server.call("thread/inject_items", threadId=self._thread_id, items=[item])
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
        self._record_session(self._thread_id)
        try:
            begun = self._server.call("turn/start", threadId=self._thread_id, input=[{"type": "text", "text": text}])
            return self._follow(begun["turn"]["id"])
        except RefusedError as error:
            return ModelFailure(None, str(error))
        finally:
            self._turn_id = None
            self._tools.forget()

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
            retries.note(self._failure(params["error"]) if params.get("willRetry") else None)
            if retries.given_up or self._gate.is_interrupted:
                self._cancel()

    def _next_event(self, timeout: float | None) -> tuple[str, Json]:
        try:
            event = self._events.get(timeout=timeout)
        except queue.Empty:
            return "", {}
        if isinstance(event, ExitedError):
            raise event
        return event

    def _ending(self, turn: Json, answer: str, given_up: ModelFailure | None) -> Result | ModelFailure:
        if turn["status"] == "completed":
            return Result(Outcome.DONE, answer)
        if turn["status"] == "interrupted":  # That leaves its commands running.
            self._server.call("thread/backgroundTerminals/clean", threadId=self._thread_id)
        return given_up or self._failure(turn.get("error") or {"message": f"the turn was {turn['status']}"})

    def _failure(self, error: Json) -> ModelFailure:
        text, info = error.get("additionalDetails") or error["message"], error.get("codexErrorInfo")
        if isinstance(info, dict):
            status = next(iter(info.values())).get("httpStatusCode")
        else:
            status = ApiStatus.NO_LOGIN if "Missing environment variable" in text else _STATUSES.get(info or "")
        wait = self._lifts_at - time.time() if self._lifts_at and info == "usageLimitExceeded" else 0
        return ModelFailure(status, text, wait if wait > 0 else None)

    def _cancel(self) -> None:
        turn_id, self._turn_id = self._turn_id, None
        if turn_id:
            self._server.request("turn/interrupt", threadId=self._thread_id, turnId=turn_id)

    def _judge(self, asked: Json) -> Verdict:
        self._meter.read()  # The model call that wants this tool may be the one that ends the budget.
        return self._tools.judge_hook(asked)

    def _notified(self, method: str, params: Json) -> None:
        self._meter.observe(method, params)
        self._show(*_transcript(method, params))
        if method == "item/started":
            self._tools.item_started(params["item"])
        elif method == "item/completed":
            self._tools.item_completed(params["item"])
        elif method == "thread/tokenUsage/updated":
            self._tools.step_ended()
        elif method == "account/rateLimits/updated":
            windows = [params["rateLimits"].get(name) or {} for name in ("primary", "secondary")]
            self._lifts_at = max((w["resetsAt"] for w in windows if w.get("usedPercent", 0) >= 100), default=None)
        if method in ("turn/started", "turn/completed", "item/started", "item/completed", "error"):
            self._events.put((method, params))

    def _exited(self, error: ExitedError) -> None:
        try:
            self._meter.read()
        finally:
            self._events.put(error)


class _Retries:
    """Codex does not say how long it waits before a retry, so silence after a rate limit is taken for a long wait."""

    def __init__(self) -> None:
        self._failures: list[ModelFailure] = []
        self.given_up: ModelFailure | None = None

    @property
    def longest_silence(self) -> float | None:
        return LONGEST_RETRY_WAIT if self._failures and self._failures[-1].status == ApiStatus.RATE_LIMIT else None

    def note(self, failure: ModelFailure | None) -> None:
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
