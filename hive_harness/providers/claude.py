"""Claude Code, driven over stream-json: one process that lasts for many turns."""

import math
import os
import shlex
import shutil
import threading
import time
import uuid
from dataclasses import replace
from typing import Any, ClassVar

from hive_harness.base.files import write_atomic
from hive_harness.base.text import clip, one_line, well_formed
from hive_harness.providers.claude_channel import EXITED, Channel, Event
from hive_harness.providers.protocol import FaultError, Host, Launch, Outcome, Result, Traits, Turn, Usage

_DISALLOWED_TOOLS = (
    # Mail, schedules and worktrees are the supervisor's. Monitor also runs commands that no `bash` rule would match.
    *("SendMessage", "ListAgents", "TeamCreate", "TeamDelete", "Workflow", "RemoteTrigger", "PushNotification"),
    *("CronCreate", "CronDelete", "CronList", "ScheduleWakeup", "Monitor", "EnterWorktree", "ExitWorktree"),
    # These wait for a person at the terminal.
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode"),
)
_FLAGS = (
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    "--replay-user-messages",
    *("--permission-mode", "default", "--permission-prompt-tool", "stdio"),
    *("--system-prompt-snapshot", "off"),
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
_FIXES = {  # The CLI's errors that no mail is to blame for.
    "authentication_failed": "log in with `claude auth login`, or set ANTHROPIC_API_KEY",
    "billing_error": "add credit to the account",
    "model_not_found": "mend `model` in identity.md",
}
# The CLI would retry ten times, for minutes. One retry is enough to renew a token, and three to ride out a burst.
_RETRIES_ALLOWED = {"authentication_failed": 1, "rate_limit": 3}
_LAST_WORDS_KEPT = 2000
_INTERRUPTED = Result(Outcome.FAILED, "the turn was interrupted")


class ClaudeProvider:
    """Claude Code. `command`, if set, replaces the program and may add flags."""

    traits: ClassVar[Traits] = Traits(
        gated=True, model_aliases=("sonnet", "opus", "haiku"), state_paths=("~/.claude", "~/.claude.json")
    )

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        self._launch, self._host, self._session_id = launch, host, session_id
        self._channel: Channel | None = None
        self._interrupted = threading.Event()

    @classmethod
    def check(cls, launch: Launch) -> None:
        _program(launch)

    def run(self, turn: Turn) -> Result:
        self._interrupted.clear()
        try:
            if self._channel:
                exchange = _Exchange(self._channel, self._interrupted)
                result = exchange.run(turn.text_for(is_new=not self._session_id))
                if exchange.received or self._interrupted.is_set():
                    return result
                self.close()  # It died while idle, which is not this mail's failure.
            exchange = _Exchange(self._start(), self._interrupted)
            return exchange.run(turn.text_for(is_new=not self._session_id))
        except _StartError as error:
            return Result(Outcome.FAILED, str(error))
        except FaultError:
            self.close()  # Only a new process is sure to see the login that mends this.
            raise

    def interrupt(self) -> None:
        self._interrupted.set()
        if channel := self._channel:
            _interrupt(channel)

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _start(self) -> Channel:
        channel = self._channel = self._spawn()
        event = channel.install_gate()
        if event is None:
            return channel
        self.close()
        if self._session_id and _is_stale(event):
            self._host.show("notice", f"the conversation {self._session_id} is gone; opening a new one")
            self._session_id = None
            return self._start()
        if event["type"] == EXITED and (event["status"] < 0 or self._interrupted.is_set()):
            raise _StartError(_cause(event))
        raise FaultError(f"Claude Code cannot start: {one_line(_cause(event), 400)}", "update it, or mend `command`")

    def _spawn(self) -> Channel:
        launch = self._launch
        prompt_file = launch.scratch / "system-prompt.md"
        write_atomic(prompt_file, well_formed(launch.system_prompt), sync=False)
        argv = [*_program(launch), *_FLAGS, "--append-system-prompt-file", str(prompt_file)]
        if launch.model:
            argv.append(f"--model={launch.model}")
        if self._session_id:
            argv.append(f"--resume={self._session_id}")
        env = _DEFAULT_ENV | {name: value for name, value in launch.env.items() if name not in _PARENT_MARKS}
        meter = _Meter(self._host)
        return Channel(argv, replace(launch, env=env), self._host, lambda event: self._observe(event, meter))

    def _observe(self, event: Event, meter: "_Meter") -> None:
        """Called between turns too: the CLI can start one by itself."""
        if event.get("subtype") == "init" and event["session_id"] != self._session_id:
            self._session_id = event["session_id"]
            self._host.session_opened(event["session_id"])
        for kind, text in _transcript(event):
            if text:
                self._host.show(kind, well_formed(text))
        meter.observe(event)


class _StartError(Exception):
    """The process was ended while it started."""


class _Exchange:
    """One mail, followed to its own result."""

    def __init__(self, channel: Channel, interrupted: threading.Event) -> None:
        self._channel, self._interrupted = channel, interrupted
        self._id = str(uuid.uuid4())
        self.received = False
        self._started = False
        self._error, self._error_text = "", ""
        self._lifts_at: float | None = None

    def run(self, text: str) -> Result:
        # Without `client_composed`, `@path` would inline a file behind the gate's back and `/x` would run a command.
        message = {"role": "user", "content": well_formed(text)}
        self._channel.send({"type": "user", "message": message, "uuid": self._id, "client_composed": True})
        if self._interrupted.is_set():  # It came before the mail did, so the CLI had nothing to stop.
            _interrupt(self._channel)
        while True:
            event = self._channel.events.get()
            if event["type"] == EXITED:
                self._channel.events.put(event)  # The next mail must learn of it too.
                return Result(Outcome.FAILED, f"Claude Code {_cause(event)}")
            if event.get("command_uuid") == self._id:
                self.received = True
                self._started |= event["state"] == "started"
                if event["state"] == "cancelled" and not self._started:
                    return _INTERRUPTED
            elif self._started:  # All before that belongs to a turn that the CLI began by itself.
                if event["type"] == "result":
                    return self._result(event)
                self._note_trouble(event)

    def _note_trouble(self, event: Event) -> None:
        if event["type"] == "rate_limit_event" and event["rate_limit_info"].get("status") == "rejected":
            self._lifts_at = event["rate_limit_info"].get("resetsAt")
        elif event["type"] == "assistant" and event.get("error") and not event.get("parent_tool_use_id"):
            self._error = event["error"]
        elif event.get("subtype") == "api_retry" and event["attempt"] > _RETRIES_ALLOWED.get(event["error"], math.inf):
            self._error, self._error_text = event["error"], _api_error(event)
            self._lifts_at = time.time() + event["retry_delay_ms"] / 1000
            _interrupt(self._channel)

    def _result(self, event: Event) -> Result:
        if not event.get("is_error"):
            return Result(Outcome.DONE, well_formed(event.get("result") or ""))
        text = self._error_text or _cause(event)
        if self._error in _FIXES:
            raise FaultError(f"Claude Code cannot reach its model: {one_line(text)}", _FIXES[self._error])
        if self._error == "rate_limit":
            return Result(Outcome.RATE_LIMITED, text, max(self._lifts_at - time.time(), 0) if self._lifts_at else None)
        return _INTERRUPTED if self._interrupted.is_set() else Result(Outcome.FAILED, text)


class _Meter:
    """Reports tokens as each reply comes, so that a crash does not hide them, and the rest with the result.

    `total_cost_usd` is of no use: a resume carries it on from the last clean exit, whatever was spent since.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._replies: dict[str, Usage] = {}

    def observe(self, event: Event) -> None:
        if event["type"] == "assistant":
            self._count_reply(event["message"])
        elif event["type"] == "result":
            self._settle(list(event.get("model_usage_since_last_result", {}).values()))

    def _count_reply(self, message: Event) -> None:
        counts = message.get("usage") or {}
        read = _total([counts], "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        if read and message["id"] not in self._replies:  # Each block of a reply repeats its usage.
            self._replies[message["id"]] = Usage(read, _total([counts], "output_tokens"))
            self._host.used(self._replies[message["id"]])

    def _settle(self, models: list[Event]) -> None:
        read = _total(models, "inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens")
        read -= sum(reply.input_tokens for reply in self._replies.values())
        written = _total(models, "outputTokens") - sum(reply.output_tokens for reply in self._replies.values())
        self._replies.clear()
        if models:
            self._host.used(Usage(max(read, 0), max(written, 0), _total(models, "costUSD")))


def _total(records: list[Event], *keys: str) -> Any:
    return sum(record.get(key) or 0 for record in records for key in keys)


def _program(launch: Launch) -> list[str]:
    try:
        name, *flags = shlex.split(launch.command or "") or ["claude"]
    except ValueError as error:
        raise FaultError(f"`command` does not parse: {error}", "mend its quotes in identity.md") from None
    path = os.path.join(launch.cwd, os.path.expanduser(name)) if os.sep in name else name
    found = shutil.which(path, path=launch.env.get("PATH", os.defpath))
    if not found:
        fix = "install it, or mend `command`" if launch.command else "npm install -g @anthropic-ai/claude-code"
        raise FaultError(f"the program {name!r} is not on the agent's PATH", fix)
    return [found, *flags]


def _interrupt(channel: Channel) -> None:
    channel.request("interrupt", cancel_queued=True)


def _is_stale(event: Event) -> bool:
    # An id that is no UUID, such as another provider's, is refused in words alone.
    return event.get("startup_failure_reason") == "resume_target_not_found" or "valid session ID" in _cause(event)


def _cause(event: Event) -> str:
    """What went wrong, by an exit, a result or a refused request."""
    if event["type"] == EXITED:
        status, last_words = event["status"], clip(event["stderr"], _LAST_WORDS_KEPT)
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{how}: {last_words}" if last_words else how
    said = event.get("result") or "; ".join(event.get("errors", [])) or event.get("response", {}).get("error")
    return well_formed(said or event.get("subtype", "no reason given"))


def _api_error(retry: Event) -> str:
    return f"API error {retry.get('error_status') or 'without a status'} ({retry['error']})"


def _transcript(event: Event) -> list[tuple[str, str]]:
    """What a person who follows the agent should see of an event, as (kind, text)."""
    if event["type"] == "assistant":
        return [("notice" if event.get("error") else "text", _text(event["message"]["content"]))]
    if event["type"] == "user" and isinstance(blocks := event["message"]["content"], list):
        return [("output", _text(block.get("content") or "")) for block in blocks if block["type"] == "tool_result"]
    if event.get("subtype") == "api_retry":
        return [("notice", f"{_api_error(event)}; retry {event['attempt']} in {event['retry_delay_ms'] / 1000:.1f} s")]
    if event.get("subtype") == "model_fallback":
        return [("notice", event.get("content", ""))]
    return []


def _text(content: str | list[Event]) -> str:
    return content if isinstance(content, str) else "\n".join(block["text"] for block in content if "text" in block)
