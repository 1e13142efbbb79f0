"""Codex, driven through its app-server."""

import queue
import shlex
import sys
import time
from pathlib import Path
from typing import ClassVar

from hive_harness.base.jsonc import Json
from hive_harness.base.text import well_formed
from hive_harness.base.version import __version__
from hive_harness.providers.cli_provider import (
    LONGEST_RETRY_WAIT,
    NO_CREDIT,
    NO_LOGIN,
    NO_MODEL,
    PATIENCE,
    RATE_LIMIT,
    CliProvider,
    Program,
    PromptReceipt,
    Trouble,
)
from hive_harness.providers.codex_gate import CodexGate
from hive_harness.providers.codex_server import Meter, Server
from hive_harness.providers.codex_settings import UNATTENDED, as_flags, settings_for
from hive_harness.providers.hook_socket import HookSocket
from hive_harness.providers.json_process import ExitedError, RefusedError
from hive_harness.providers.protocol import FaultError, Host, Launch, Outcome, Result, Traits, Verdict

_STATUSES = {
    "unauthorized": NO_LOGIN,
    "modelNotFound": NO_MODEL,
    **dict.fromkeys(("usageLimitExceeded", "rateLimitExceeded"), RATE_LIMIT),
    **{f"{payer}SpendLimitExceeded": NO_CREDIT for payer in ("apiKey", "project", "organization")},
}
_STALE = ("no rollout found", "invalid session id", "invalid thread id", "thread not found", "is archived")
_LONGEST_ARGUMENT = 100_000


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

    _server: Server

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        super().__init__(launch, host, session_id)
        self._tools = CodexGate(self._gate, str(launch.cwd))
        self._meter = Meter(host)
        self._socket: HookSocket | None = None
        self._events: queue.SimpleQueue[tuple[str, Json] | ExitedError] = queue.SimpleQueue()
        self._thread_id = ""
        self._turn_id: str | None = None
        self._lifts_at: float | None = None

    @classmethod
    def terminal(cls, launch: Launch, session_id: str | None) -> tuple[list[str], dict[str, str]]:
        settings = settings_for(launch)
        if len((prompt := well_formed(launch.system_prompt)).encode()) < _LONGEST_ARGUMENT:
            settings["developer_instructions"] = prompt
        argv = [*cls.program.find(launch), *(["resume"] if session_id else []), "--no-daemon", *as_flags(settings)]
        return [*argv, *(["--", session_id] if session_id else [])], dict(launch.env)

    def close(self) -> None:
        super().close()
        if self._socket:
            self._socket.close()

    def _start(self) -> None:
        program = self.program.find(self._launch)
        self._socket, self._meter, self._events = HookSocket(self._judge), Meter(self._host), queue.SimpleQueue()
        script = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("codex_hook.py")), self._socket.path])
        hook = {"type": "command", "command": script, "timeout": PATIENCE, "onFailure": "block"}
        flags = as_flags({"features.hooks": True, "hooks.PreToolUse": [{"hooks": [hook]}]})
        process = self._spawn([*program, "app-server", *flags], dict(self._launch.env))
        server = self._server = Server(process, self._notified, self._tools.answer, self._exited)
        client = {"name": "hive-harness", "version": __version__}
        hello = server.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.program.require(hello.get("userAgent", ""))
        server.send({"method": "initialized"})
        account = server.call("account/read")
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            raise FaultError("Codex is not logged in", self.program.log_in)
        self._open_thread(settings_for(self._launch) | UNATTENDED | self._trust_for(script))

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
        receipt = PromptReceipt(self._launch, self._thread_id)
        if resumed and not receipt.is_current:  # A resumed thread keeps its first instructions until it is compacted.
            text = f"These instructions replace the earlier ones:\n\n{prompt}"
            item = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text}]}
            self._server.call("thread/inject_items", threadId=self._thread_id, items=[item])
        receipt.sign()

    def _resume(self, thread: Json) -> Json | None:
        try:
            return self._server.call("thread/resume", threadId=self._session_id, excludeTurns=True, **thread)
        except RefusedError as error:
            if not any(words in str(error) for words in _STALE):
                raise
        self._forget_conversation()
        return None

    def _converse(self, text: str) -> Result | Trouble:
        self._name_conversation(self._thread_id)
        try:
            begun = self._server.call("turn/start", threadId=self._thread_id, input=[{"type": "text", "text": text}])
            return self._follow(begun["turn"]["id"])
        except RefusedError as error:
            return Trouble(None, str(error))
        finally:
            self._turn_id = None
            self._tools.forget()

    def _follow(self, turn_id: str) -> Result | Trouble:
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
            retries.note(self._trouble(params["error"]) if params.get("willRetry") else None)
            if retries.given_up or self._gate.is_shut:
                self._cancel()

    def _next_event(self, timeout: float | None) -> tuple[str, Json]:
        try:
            event = self._events.get(timeout=timeout)
        except queue.Empty:
            return "", {}
        if isinstance(event, ExitedError):
            raise event
        return event

    def _ending(self, turn: Json, answer: str, given_up: Trouble | None) -> Result | Trouble:
        if turn["status"] == "completed":
            return Result(Outcome.DONE, answer)
        if turn["status"] == "interrupted":  # That leaves its commands running.
            self._server.call("thread/backgroundTerminals/clean", threadId=self._thread_id)
        return given_up or self._trouble(turn.get("error") or {"message": f"the turn was {turn['status']}"})

    def _trouble(self, error: Json) -> Trouble:
        text, info = error.get("additionalDetails") or error["message"], error.get("codexErrorInfo")
        if isinstance(info, dict):
            status = next(iter(info.values())).get("httpStatusCode")
        else:
            status = NO_LOGIN if "Missing environment variable" in text else _STATUSES.get(info or "")
        wait = self._lifts_at - time.time() if self._lifts_at and info == "usageLimitExceeded" else 0
        return Trouble(status, text, wait if wait > 0 else None)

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
        self._troubles: list[Trouble] = []
        self.given_up: Trouble | None = None

    @property
    def longest_silence(self) -> float | None:
        return LONGEST_RETRY_WAIT if self._troubles and self._troubles[-1].status == RATE_LIMIT else None

    def note(self, trouble: Trouble | None) -> None:
        self._troubles = [*self._troubles, trouble] if trouble else []
        if trouble and trouble.outlasts(len(self._troubles)):
            self.give_up()

    def give_up(self) -> None:
        self.given_up = self._troubles[-1]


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
