"""Any agent that speaks the Agent Client Protocol, started by `command`."""

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from hive_harness.base.files import read_cache, write_atomic
from hive_harness.base.jsonc import Json
from hive_harness.base.text import one_line, well_formed
from hive_harness.providers.acp_provider import AcpBase, choose
from hive_harness.providers.calls import mcp_call, name_of, shell_call, unwrapped
from hive_harness.providers.cli_provider import Program, PromptReceipt, Trouble
from hive_harness.providers.protocol import Host, Launch, Outcome, Result, ToolCall, Traits, Usage

_FILE_KINDS = {"read": "read", "edit": "edit", "delete": "write", "move": "write", "search": "grep"}
_PATH_FIELDS = ("path", "file_path", "filePath", "filepath")
_MOST_NUDGES = 3


def in_policy_terms(told: Json, cwd: str, server: str | None = None) -> Iterator[ToolCall]:
    """A tool call as the protocol describes it. `server` is the one MCP server whose name is known."""
    fields = raw if isinstance(raw := told.get("rawInput"), dict) else {}
    kind, title = told.get("kind") or "other", told.get("title") or ""
    if kind == "execute":
        command = fields.get("command") or fields.get("cmd") or title
        command = unwrapped(command if isinstance(command, str) else shlex.join(command))
        yield shell_call({**fields, "command": command}, cwd, fields.get("cwd") or fields.get("workdir"))
    elif kind in _FILE_KINDS and (paths := _paths(told, fields) or ([cwd] if kind == "search" else [])):
        tool = "write" if kind == "edit" and _writes_whole(told, fields) else _FILE_KINDS[kind]
        for path in dict.fromkeys(os.path.join(cwd, path) for path in paths):
            yield ToolCall(tool, {**fields, "path": path}, cwd)
    elif server and (remote := _tool_of(server, told.get("name") or title)):
        yield mcp_call(server, remote, fields, cwd)
    else:
        # A file tool that names no file must not pass under the rules for files.
        tool = "webfetch" if kind == "fetch" else f"unnamed_{kind}" if kind in _FILE_KINDS else kind
        yield ToolCall(tool, {"title": title, **fields}, cwd)


def _writes_whole(told: Json, fields: Json) -> bool:
    diffs = [block for block in told.get("content") or [] if block.get("type") == "diff"]
    return "content" in fields or any(not diff.get("oldText") for diff in diffs)


def _paths(told: Json, fields: Json) -> list[str]:
    places = [*(told.get("locations") or []), *(told.get("content") or [])]
    return [place["path"] for place in places if "path" in place] + [
        fields[key] for key in _PATH_FIELDS if key in fields
    ]


def _tool_of(server: str, name: str) -> str | None:
    prefixes = (f"mcp__{server}__", f"mcp_{server}_", f"{server}_", f"{server}/", f"{server}:")
    return next((name.removeprefix(prefix) for prefix in prefixes if name.startswith(prefix)), None)


class AcpProvider(AcpBase):
    traits: ClassVar[Traits] = Traits(
        gated=True,
        blind_spots=(
            "The gate sees only the calls that the agent asks permission for, and only what it says about them.",
            "The agent may read a file that mail names as `@path` without a tool call.",
        ),
    )
    program: ClassVar[Program] = Program("the ACP agent")

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        super().__init__(launch, host, session_id)
        self._calls: dict[str, Json] = {}
        self._denials: list[str] = []
        self._cost = _Cost(launch, "")
        self._has_worked = False

    def _command(self) -> tuple[list[str], dict[str, str]]:
        self._cost, self._has_worked = _Cost(self._launch, self._session_id or ""), False
        return self.program.find(self._launch), dict(self._launch.env)

    def _opened(self, session: Json) -> None:
        if not self._session_id:
            self._cost = _Cost(self._launch, self._open_id)
        self._choose_model(session)

    def _converse(self, text: str) -> Result | Trouble:
        """The protocol has no place for a system prompt, nor for the reason of a denial. Both go with the mail."""
        self._has_worked = True
        receipt = PromptReceipt(self._launch, self._open_id)
        if not receipt.is_current:
            heading = "# Your instructions" + (", which replace the earlier ones" if self._session_id else "")
            text = f"{heading}\n\n{well_formed(self._launch.system_prompt)}\n\n# Your mail\n\n{text}"
        ending = super()._converse(self._with_denials(text))
        if isinstance(ending, Result):
            receipt.sign()
        for _ in range(_MOST_NUDGES):  # Some agents end their turn at a denial, to wait for a person.
            if ending != Result(Outcome.DONE) or not self._denials or self._gate.is_shut:
                break
            ending = super()._converse(self._with_denials("Go on in another way, or say what you could not do."))
        return ending

    def _with_denials(self, text: str) -> str:
        denials, self._denials = self._denials, []
        return "\n\n".join([*denials, text])

    def _permit(self, request: Json) -> Json:
        told = dict(self._learn({**request["toolCall"], "asked": True}))
        verdict = self._gate.judge(lambda: self._in_policy_terms(told), told["toolCallId"])
        if self._gate.is_shut:
            return {"outcome": {"outcome": "cancelled"}}
        if not verdict.allowed:
            self._denials.append(f"Your call `{one_line(told.get('title', ''))}` was denied: {verdict.reason}")
        return choose(request, allow=verdict.allowed)

    def _learn(self, news: Json) -> Json:
        """Each message about a call holds only what has changed."""
        known = self._calls.setdefault(news["toolCallId"], {})
        known.update({key: value for key, value in news.items() if value})
        return known

    def _in_policy_terms(self, told: Json) -> Iterator[ToolCall]:
        return in_policy_terms(told, self._cwd, self._launch.mcp.name if self._launch.mcp else None)

    def _notified(self, method: str, params: Json) -> None:
        super()._notified(method, params)
        cost = params.get("update", {}).get("cost") if method == "session/update" else None
        # Loading a conversation repeats its total so far. The cost of a turn may come after its end.
        if cost and cost["currency"] == "USD" and (usd := self._cost.rise_to(cost["amount"])) and self._has_worked:
            self._host.used(Usage(usd=usd, model=self._launch.model))

    def _updated(self, update: Json) -> None:
        if "toolCallId" in update and (told := self._learn(update)).get("status") in ("completed", "failed"):
            call = next(self._in_policy_terms(self._calls.pop(told["toolCallId"])))
            if not told.get("asked"):
                self._show("notice", f"not put to the gate: {name_of(call)}")
            self._gate.ended(told["toolCallId"], call, failed=told["status"] == "failed")

    def _answered(self, answer: Json) -> None:
        self._calls.clear()
        if counts := answer.get("usage"):
            written = (counts.get("outputTokens") or 0) + (counts.get("thoughtTokens") or 0)
            # Agents differ on whether `inputTokens` holds the cached ones; the total does.
            read = max(counts.get("inputTokens") or 0, (counts.get("totalTokens") or 0) - written)
            usage = Usage(read, written, None, counts.get("cachedReadTokens") or 0, self._launch.model)
            self._host.used(replace(usage, usd=0.0) if self._cost.is_told else usage)


class _Cost:
    """A conversation's running total in dollars, which a new process may carry on or start again from zero."""

    def __init__(self, launch: Launch, session_id: str) -> None:
        self._path, self._session_id = launch.scratch / "cost.json", session_id
        saved = read_cache(self._path)
        self._total = saved.get(session_id, 0.0) if isinstance(saved, dict) else 0.0
        self.is_told = False

    def rise_to(self, total: float) -> float:
        restarted = total < self._total or (total == self._total and not self.is_told)
        rise = total if restarted else total - self._total
        self._total, self.is_told = total, self.is_told or total > 0
        write_atomic(self._path, json.dumps({self._session_id: total}), sync=False)
        return rise
