"""The Agent Client Protocol: what its providers share, and the one for any agent that `command` starts."""

import abc
import json
import os
import re
import shlex
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from http import HTTPStatus

from hive_harness.base.files import read_cache, write_atomic
from hive_harness.base.jsonc import Json
from hive_harness.base.text import one_line, well_formed
from hive_harness.base.version import __version__
from hive_harness.providers.calls import mcp_call, name_of, shell_call, unwrapped
from hive_harness.providers.cli_provider import CliProvider, SentPrompt, mcp_command
from hive_harness.providers.failures import ModelFailure, announced_retry
from hive_harness.providers.installed import Program
from hive_harness.providers.json_process import JsonRpc, RefusedError
from hive_harness.providers.protocol import FaultError, Host, Launch, Outcome, Result, ToolCall, Traits, Usage

_AUTH_REQUIRED = -32000
_PROTOCOL_VERSION = 1
_FILE_KINDS = {"read": "read", "edit": "edit", "delete": "write", "move": "write", "search": "grep"}
_PATH_FIELDS = ("path", "file_path", "filePath", "filepath")
_MOST_FOLLOW_UPS = 3


def permission_answer(request: Json, *, allow: bool) -> Json:
    """Never an `always` option: the next call must be asked again."""
    kind = "allow_once" if allow else "reject_once"
    for option in request["options"]:
        if option["kind"] == kind:
            return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
    return {"outcome": {"outcome": "cancelled"}}


class AcpBase(CliProvider):
    """What the agent sends is not held to the protocol's schema: one field from a newer agent would lose an update."""

    keeps_unfinished_turns = False

    _rpc: JsonRpc
    _open_id: str
    _chunks: list[str]
    _replies: list[Future[Json]]
    """To the prompts of this turn."""
    _context = 0
    _is_prompting = False
    _given_up: ModelFailure | None = None

    @abc.abstractmethod
    def _command(self) -> tuple[list[str], dict[str, str]]:
        """The argv and the whole environment."""

    @abc.abstractmethod
    def _opened(self, session: Json) -> None:
        """The session is open, and no mail has been sent yet."""

    @abc.abstractmethod
    def _permit(self, request: Json) -> Json:
        """Answer a request for permission. It has a thread of its own."""

    def _updated(self, update: Json) -> None:
        """An update within a turn, which is in the transcript already."""

    def _answered(self, answer: Json) -> None:
        """The prompt has ended; `answer` is empty if it failed."""

    def _servers(self) -> list[Json]:
        if not self._launch.mcp:
            return []
        command, *args = mcp_command(self._launch.mcp, self._launch.scratch)
        return [{"name": self._launch.mcp.name, "command": command, "args": args, "env": []}]

    def _answer(self, method: str, params: Json) -> Json | None:
        return self._permit(params) if method == "session/request_permission" else None

    def _start(self) -> None:
        self._rpc = JsonRpc(self._spawn(*self._command()), self._notified, self._answer)
        client = {"name": "hive-harness", "version": __version__}
        hello = self._rpc.call("initialize", protocolVersion=_PROTOCOL_VERSION, clientInfo=client)
        self.program.require((hello.get("agentInfo") or {}).get("version") or "", self._launch)
        if (spoken := hello.get("protocolVersion")) != _PROTOCOL_VERSION:
            raise self.program.cannot_start(f"it speaks version {spoken} of the protocol, not {_PROTOCOL_VERSION}")
        try:
            session = self._reopen(hello.get("agentCapabilities") or {})
            if session is None:
                session = self._rpc.call("session/new", cwd=self._cwd, mcpServers=self._servers())
        except RefusedError as error:
            if error.code == _AUTH_REQUIRED:
                raise FaultError(f"{self.program.title} is not logged in: {error}", self.program.log_in) from None
            raise
        self._open_id = self._session_id or session["sessionId"]
        self._opened(session)

    def _reopen(self, capabilities: Json) -> Json | None:
        if not self._session_id:
            return None
        # `resume` spares the replay of the whole session.
        how = "load" if (capabilities.get("sessionCapabilities") or {}).get("resume") is None else "resume"
        try:
            if how == "resume" or capabilities.get("loadSession"):
                params = {"sessionId": self._session_id, "cwd": self._cwd, "mcpServers": self._servers()}
                return self._rpc.call(f"session/{how}", **params)
        except RefusedError as error:
            if error.code == _AUTH_REQUIRED:  # No code is set aside for a stale id, so any other is taken for that.
                raise
        self._forget_session()
        return None

    def _choose_model(self, session: Json) -> None:
        if not (model := self._launch.model):
            return
        options = [option for option in session.get("configOptions") or [] if option.get("category") == "model"]
        try:
            if not options:
                raise RefusedError("it offers no choice of model")
            self._rpc.call("session/set_config_option", sessionId=self._open_id, configId=options[0]["id"], value=model)
        except RefusedError as error:
            text = f"{self.program.title} does not take the model {model!r}: {error}"
            raise FaultError(text, "fix or remove `model` in identity.md") from None

    def _send_turn(self, text: str) -> Result | ModelFailure:
        self._record_session(self._open_id)
        if not re.match(r"[\w#]", text):  # A leading `/` or `$` would run one of the agent's own commands.
            text = f"Mail:\n\n{text}"
        self._given_up, self._chunks, self._is_prompting, answer = None, [], True, {}
        self._replies = []
        try:
            self._prompt(text)
            if self._gate.is_interrupted:  # It came before the mail did, so the agent had nothing to stop.
                self._cancel()
            while reply := self._next_reply():
                answer = reply.result()
        except RefusedError as error:
            self._show("notice", str(error))
            return self._given_up or self._failure(error)
        finally:
            self._is_prompting = False
            said = self._flush()
            is_cut_short = self._gate.is_interrupted
            self._answered(answer)
        reason = "cancelled" if is_cut_short and not said else answer.get("stopReason")
        if reason == "end_turn" and not self._given_up:
            return Result(Outcome.DONE, said)
        return self._given_up or ModelFailure(f"the agent stopped early ({reason})")

    def _prompt(self, text: str) -> None:
        prompt = [{"type": "text", "text": text}]
        self._replies.append(self._rpc.request("session/prompt", sessionId=self._open_id, prompt=prompt))

    def _next_reply(self) -> Future[Json] | None:
        with self._steering:
            self._is_prompting = bool(self._replies)
            return self._replies.pop(0) if self._replies else None

    def _failure(self, error: RefusedError) -> ModelFailure:
        if error.code == _AUTH_REQUIRED:
            return ModelFailure(str(error), HTTPStatus.UNAUTHORIZED)
        return ModelFailure(str(error), error.code if (error.code or 0) > 0 else None)

    def _retrying(self, attempt: int, text: str, wait: float) -> None:
        self._show("notice", f"{text}; retry {attempt} in {wait:.1f} s")
        if self._gives_up(failure := announced_retry(text, wait), attempt):
            self._given_up = failure
            self._cancel()

    def _gives_up(self, failure: ModelFailure, attempt: int) -> bool:
        return failure.ends_retries(attempt)

    def _context_is(self, tokens: int) -> None:
        """The protocol does not tell of a compaction, but nothing else makes a session shrink by as much."""
        if 0 < tokens < self._context / 2:
            self._compacted()
        self._context = tokens or self._context
        self._measured(tokens)

    def _cancel(self) -> None:
        if self._is_prompting:
            self._rpc.send(method="session/cancel", params={"sessionId": self._open_id})

    def _notified(self, method: str, params: Json) -> None:
        if method != "session/update" or not self._is_prompting:  # Loading a session replays it.
            return
        update = params["update"]
        if update["sessionUpdate"] == "agent_message_chunk":
            self._chunks.append(str(update["content"].get("text", "")))
        elif update["sessionUpdate"] == "tool_call":
            self._flush()
        elif update["sessionUpdate"] == "usage_update":
            self._context_is(update.get("used") or 0)
        if update.get("status") in ("completed", "failed"):
            blocks = [block["content"] for block in update.get("content") or [] if block["type"] == "content"]
            self._show("output", "\n".join(block["text"] for block in blocks if "text" in block))
        self._updated(update)

    def _flush(self) -> str:
        """Show the text that has streamed in since the last tool call."""
        text, self._chunks = "".join(self._chunks), []
        self._show("text", text)
        return text


def in_policy_terms(report: Json, cwd: str, server: str | None = None) -> Iterator[ToolCall]:
    """A tool call as the protocol describes it. `server` is the one MCP server whose name is known."""
    fields = raw if isinstance(raw := report.get("rawInput"), dict) else {}
    kind, title = report.get("kind") or "other", report.get("title") or ""
    if kind == "execute":
        command = fields.get("command") or fields.get("cmd") or title
        command = unwrapped(command if isinstance(command, str) else shlex.join(command))
        yield shell_call({**fields, "command": command}, cwd, fields.get("cwd") or fields.get("workdir"))
    elif kind in _FILE_KINDS and (paths := _paths(report, fields) or ([cwd] if kind == "search" else [])):
        diffs = [block for block in report.get("content") or [] if block.get("type") == "diff"]
        writes_whole = "content" in fields or any(not diff.get("oldText") for diff in diffs)
        tool = "write" if kind == "edit" and writes_whole else _FILE_KINDS[kind]
        for path in dict.fromkeys(os.path.join(cwd, path) for path in paths):
            yield ToolCall(tool, {**fields, "path": path}, cwd)
    elif server and (remote := _tool_of(server, report.get("name") or title)):
        yield mcp_call(server, remote, fields, cwd)
    else:
        # A file tool that names no file must not pass under the rules for files.
        tool = "webfetch" if kind == "fetch" else f"unnamed_{kind}" if kind in _FILE_KINDS else kind
        yield ToolCall(tool, {"title": title, **fields}, cwd)


def _paths(report: Json, fields: Json) -> list[str]:
    places = [*(report.get("locations") or []), *(report.get("content") or [])]
    in_fields = [fields[key] for key in _PATH_FIELDS if key in fields]
    return [place["path"] for place in places if "path" in place] + in_fields


def _tool_of(server: str, name: str) -> str | None:
    prefixes = (f"mcp__{server}__", f"mcp_{server}_", f"{server}_", f"{server}/", f"{server}:")
    return next((name.removeprefix(prefix) for prefix in prefixes if name.startswith(prefix)), None)


class AcpProvider(AcpBase):
    traits = Traits(
        gated=True,
        blind_spots=(
            "The gate sees only the calls that the agent asks permission for, and only what it says about them.",
            "The agent may read a file that mail names as `@path` without a tool call.",
        ),
    )
    program = Program("the ACP agent")

    _cost: "_Cost"
    _has_worked: bool

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        super().__init__(launch, host, session_id)
        self._calls: dict[str, Json] = {}
        self._denials: list[str] = []

    def _command(self) -> tuple[list[str], dict[str, str]]:
        self._cost, self._has_worked = _Cost(self._launch, self._session_id or ""), False
        return self.program.find(self._launch), dict(self._launch.env)

    def _opened(self, session: Json) -> None:
        if not self._session_id:
            self._cost = _Cost(self._launch, self._open_id)
        self._choose_model(session)

    def _send_turn(self, text: str) -> Result | ModelFailure:
        """The protocol has no place for a system prompt, nor for the reason of a denial. Both go with the mail."""
        self._has_worked = True
        sent = SentPrompt(self._launch, self._open_id)
        if not sent.is_current:
            heading = "# Your instructions" + (", which replace the earlier ones" if self._session_id else "")
            text = f"{heading}\n\n{well_formed(self._launch.system_prompt)}\n\n# Your mail\n\n{text}"
        ending = super()._send_turn(self._with_denials(text))
        if isinstance(ending, Result):
            sent.save()
        for _ in range(_MOST_FOLLOW_UPS):  # Some agents end their turn at a denial, to wait for a person.
            if ending != Result(Outcome.DONE) or not self._denials or self._gate.is_interrupted:
                break
            ending = super()._send_turn(self._with_denials("Go on in another way, or say what you could not do."))
        return ending

    def steer(self, text: str) -> bool:
        """At once: the agent may work for long without asking about any call."""
        if is_taken := super().steer(text):
            self._pass_corrections()
        return is_taken

    def _with_denials(self, text: str) -> str:
        denials, self._denials = self._denials, []
        return "\n\n".join([*denials, text])

    def _permit(self, request: Json) -> Json:
        report = dict(self._merge_update({**request["toolCall"], "asked": True}))
        verdict = self._gate.judge(lambda: self._in_policy_terms(report), report["toolCallId"])
        if self._gate.is_interrupted:
            return {"outcome": {"outcome": "cancelled"}}
        if not verdict.allowed:
            self._denials.append(f"Your call `{one_line(report.get('title', ''))}` was denied: {verdict.reason}")
        return permission_answer(request, allow=verdict.allowed)

    def _merge_update(self, update: Json) -> Json:
        """Each message about a call holds only what has changed."""
        known = self._calls.setdefault(update["toolCallId"], {})
        known.update({key: value for key, value in update.items() if value})
        return known

    def _in_policy_terms(self, report: Json) -> Iterator[ToolCall]:
        return in_policy_terms(report, self._cwd, self._launch.mcp.name if self._launch.mcp else None)

    def _notified(self, method: str, params: Json) -> None:
        super()._notified(method, params)
        cost = params.get("update", {}).get("cost") if method == "session/update" else None
        # Loading a session repeats its total so far. The cost of a turn may come after its end.
        if cost and cost["currency"] == "USD" and (usd := self._cost.rise_to(cost["amount"])) and self._has_worked:
            self._host.used(Usage(usd=usd, model=self._launch.model))

    def _updated(self, update: Json) -> None:
        if "toolCallId" in update and (report := self._merge_update(update)).get("status") in ("completed", "failed"):
            call = next(self._in_policy_terms(self._calls.pop(report["toolCallId"])))
            if not report.get("asked"):
                self._show("notice", f"not put to the gate: {name_of(call)}")
            self._gate.ended(report["toolCallId"], call, failed=report["status"] == "failed")

    def _answered(self, answer: Json) -> None:
        self._calls.clear()
        if counts := answer.get("usage"):
            written = (counts.get("outputTokens") or 0) + (counts.get("thoughtTokens") or 0)
            # Agents differ on whether `inputTokens` holds the cached ones; the total does.
            read = max(counts.get("inputTokens") or 0, (counts.get("totalTokens") or 0) - written)
            usage = Usage(read, written, None, counts.get("cachedReadTokens") or 0, self._launch.model)
            self._host.used(replace(usage, usd=0.0) if self._cost.is_known else usage)


class _Cost:
    """A session's running total in dollars, which a new process may carry on or start again from zero."""

    def __init__(self, launch: Launch, session_id: str) -> None:
        self._path, self._session_id = launch.scratch / "cost.json", session_id
        saved = read_cache(self._path)
        self._total = saved.get(session_id, 0.0) if isinstance(saved, dict) else 0.0
        self.is_known = False

    def rise_to(self, total: float) -> float:
        restarted = total < self._total or (total == self._total and not self.is_known)
        rise = total if restarted else total - self._total
        self._total, self.is_known = total, self.is_known or total > 0
        write_atomic(self._path, json.dumps({self._session_id: total}), sync=False)
        return rise
