"""What the providers over the Agent Client Protocol share: the session, the turn and the transcript."""

import abc
import re
from typing import TYPE_CHECKING

from hive_harness.base.jsonc import Json
from hive_harness.providers.cli_provider import NO_LOGIN, RATE_LIMIT, CliProvider, Trouble, mcp_command
from hive_harness.providers.json_process import RefusedError
from hive_harness.providers.protocol import FaultError, Host, Launch, Outcome, Result

if TYPE_CHECKING:
    from hive_harness.providers.acp_link import Link

_AUTH_REQUIRED = -32000
_PROTOCOL_VERSION = 1
_SIGNS = {
    RATE_LIMIT: re.compile(r"\b429\b|rate.?limit|too many requests|usage limit|quota", re.IGNORECASE),
    NO_LOGIN: re.compile(r"\b401\b|unauthori[sz]ed|authenticat|api.?key", re.IGNORECASE),
}


def status_in(text: str) -> int | None:
    """The protocol has no code for a model's errors, so their words must tell."""
    return next((status for status, sign in _SIGNS.items() if sign.search(text)), None)


def choose(request: Json, *, allow: bool) -> Json:
    """Never an `always` option: the next call must be asked again."""
    kind = "allow_once" if allow else "reject_once"
    for option in request["options"]:
        if option["kind"] == kind:
            return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
    return {"outcome": {"outcome": "cancelled"}}


class AcpBase(CliProvider):
    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        super().__init__(launch, host, session_id)
        self._cwd = str(launch.cwd)
        self._link: Link | None = None
        self._open_id = ""
        self._is_prompting = False
        self._given_up: Trouble | None = None
        self._chunks: list[str] = []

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

    def _servers(self) -> dict[str, list[str]]:
        mcp = self._launch.mcp
        return {mcp.name: mcp_command(mcp, self._launch.scratch)} if mcp else {}

    def _start(self) -> None:
        process = self._spawn(*self._command())
        from hive_harness.providers.acp_link import Link  # While the program starts, which takes longer still.

        link = self._link = Link(process, self._notified, self._permit)
        hello = link.initialize()
        self.program.require((hello.get("agentInfo") or {}).get("version") or "")
        if (spoken := hello.get("protocolVersion")) != _PROTOCOL_VERSION:
            raise self.program.cannot_start(f"it speaks version {spoken} of the protocol, not {_PROTOCOL_VERSION}")
        try:
            session = self._reopen(link, hello.get("agentCapabilities") or {})
            if session is None:
                session = link.new_session(self._launch.cwd, self._servers())
        except RefusedError as error:
            if error.code == _AUTH_REQUIRED:
                raise FaultError(f"{self.program.title} is not logged in: {error}", self.program.log_in) from None
            raise
        self._open_id = self._session_id or session["sessionId"]
        self._opened(session)

    def _reopen(self, link: "Link", can: Json) -> Json | None:
        if not self._session_id:
            return None
        # `resume` spares the replay of the whole conversation.
        resumes = (can.get("sessionCapabilities") or {}).get("resume") is not None
        try:
            if resumes or can.get("loadSession"):
                return link.reopen("resume" if resumes else "load", self._session_id, self._launch.cwd, self._servers())
        except RefusedError as error:
            if error.code == _AUTH_REQUIRED:  # No code is set aside for a stale id, so any other is taken for that.
                raise
        self._forget_conversation()
        return None

    def _choose_model(self, session: Json) -> None:
        if not (model := self._launch.model) or not self._link:
            return
        options = [option for option in session.get("configOptions") or [] if option.get("category") == "model"]
        try:
            if not options:
                raise RefusedError("it offers no choice of model")
            self._link.set_option(self._open_id, options[0]["id"], model)
        except RefusedError as error:
            text = f"{self.program.title} does not take the model {model!r}: {error}"
            raise FaultError(text, "fix or remove `model` in identity.md") from None

    def _converse(self, text: str) -> Result | Trouble:
        assert self._link
        self._name_conversation(self._open_id)
        if not re.match(r"[\w#]", text):  # A leading `/` or `$` would run one of the agent's own commands.
            text = f"Mail:\n\n{text}"
        self._given_up, self._is_prompting, answer = None, True, {}
        try:
            answer = self._link.prompt(self._open_id, text, lambda: self._cancel() if self._gate.is_shut else None)
        except RefusedError as error:
            self._show("notice", str(error))
            return self._given_up or self._trouble(error)
        finally:
            self._is_prompting = False
            said = self._flush()
            is_cut_short = self._gate.is_shut
            self._answered(answer)
        reason = "cancelled" if is_cut_short and not said else answer.get("stopReason")
        if reason == "end_turn" and not self._given_up:
            return Result(Outcome.DONE, said)
        return self._given_up or Trouble(None, f"the agent stopped early ({reason})")

    def _trouble(self, error: RefusedError) -> Trouble:
        if error.code == _AUTH_REQUIRED:
            return Trouble(NO_LOGIN, str(error))
        return Trouble(error.code if 400 < (error.code or 0) < 500 else status_in(str(error)), str(error))

    def _retrying(self, attempt: int, text: str, wait: float) -> None:
        self._show("notice", f"{text}; retry {attempt} in {wait:.1f} s")
        if status_in(text) == RATE_LIMIT and (trouble := Trouble(RATE_LIMIT, text, wait)).outlasts(attempt):
            self._given_up = trouble
            self._cancel()

    def _cancel(self) -> None:
        if self._link and self._is_prompting:
            self._link.cancel(self._open_id)

    def _notified(self, method: str, params: Json) -> None:
        if method != "session/update" or not self._is_prompting:  # Loading a conversation replays it.
            return
        update = params["update"]
        if update["sessionUpdate"] == "agent_message_chunk":
            self._chunks.append(str(update["content"].get("text", "")))
        elif update["sessionUpdate"] == "tool_call":
            self._flush()
        if update.get("status") in ("completed", "failed"):
            blocks = [block["content"] for block in update.get("content") or [] if block["type"] == "content"]
            self._show("output", "\n".join(block["text"] for block in blocks if "text" in block))
        self._updated(update)

    def _flush(self) -> str:
        """Show the text that has streamed in since the last tool call."""
        text, self._chunks = "".join(self._chunks), []
        self._show("text", text)
        return text
