"""OpenCode, over the Agent Client Protocol, with a plugin that gates its tool calls and reports its usage."""

import contextlib
import json
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from hive_harness.base.jsonc import Json
from hive_harness.providers.acp import AcpBase, permission_answer
from hive_harness.providers.calls import (
    APPROVAL_TIMEOUT,
    Fields,
    hook_socket,
    mcp_call,
    own_tool_call,
    patch_calls,
    shell_call,
)
from hive_harness.providers.cli_provider import mcp_command, prompt_file
from hive_harness.providers.failures import ModelFailure
from hive_harness.providers.installed import OPENCODE
from hive_harness.providers.json_process import RefusedError
from hive_harness.providers.protocol import FaultError, Host, Launch, Outcome, Result, ToolCall, Traits, Usage, Verdict

_PATH_TOOLS = {
    "read": ("read", "filePath"),
    "write": ("write", "filePath"),
    "edit": ("edit", "filePath"),
    "grep": ("grep", "path"),
    "glob": ("find", "path"),
    "list": ("ls", "path"),
}
_CONFIG = "OPENCODE_CONFIG_CONTENT"
_LOOPBACK = "127.0.0.1,localhost"


def in_policy_terms(name: str, fields: Fields, cwd: str, servers: Iterable[str] = ()) -> list[ToolCall]:
    """`servers` are the names of the MCP servers, whose tools are called `<server>_<tool>`."""
    if name == "bash":
        return [shell_call(fields, cwd, fields.get("workdir"))]
    if name == "apply_patch":
        return patch_calls(fields["patchText"], cwd)
    for server in sorted(servers, key=len, reverse=True):
        if name.startswith(prefix := re.sub(r"[^a-zA-Z0-9_-]", "_", server) + "_"):
            return [mcp_call(server, name.removeprefix(prefix), fields, cwd)]
    return [own_tool_call(name, fields, cwd, _PATH_TOOLS)]


class OpenCodeProvider(AcpBase):
    traits = Traits(
        gated=True,
        blind_spots=("The formatters and language servers that OpenCode starts after an edit run unasked.",),
        state_paths=("~/.local/share/opencode", "~/.local/state/opencode", "~/.cache/opencode", "~/.config/opencode"),
        reports_dollars=True,
    )
    program = OPENCODE
    keeps_unfinished_turns = True

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        super().__init__(launch, host, session_id)
        self._mcp_servers: list[str] | None = None
        """None until the plugin has loaded."""
        self._error: Json = {}
        self._reply = _Reply()
        self._on_open = contextlib.ExitStack()
        self._reported: set[str] = set()

    @classmethod
    def terminal(cls, launch: Launch, session_id: str | None) -> tuple[list[str], dict[str, str]]:
        argv = [*cls.program.find(launch), *([f"--model={launch.model}"] if launch.model else [])]
        return [*argv, *([f"--session={session_id}"] if session_id else [])], _environment(launch, _config(launch))

    def _command(self) -> tuple[list[str], dict[str, str]]:
        argv, config = self.program.find(self._launch), _config(self._launch)
        config["plugin"] = [*config.get("plugin", []), Path(__file__).with_name("plugin.js").as_uri()]
        # A title costs a model call that nothing reports.
        config.setdefault("agent", {})["title"] = {"disable": True}
        if (id_file := _project_id_file(self._launch.cwd)) and not id_file.exists():
            self._on_open.enter_context(contextlib.suppress(OSError))
            self._on_open.callback(id_file.unlink)
            self._on_close.callback(self._on_open.close)  # In case it never gets that far.
        socket_path, self._mcp_servers = self._on_close.enter_context(hook_socket(self._judge)), None
        env = _environment(self._launch, config) | {"HIVE_GATE_SOCKET": socket_path}
        return [*argv, "acp", "--hostname=127.0.0.1", "--port=0", "--mdns=false"], env

    def _servers(self) -> list[Json]:
        return []  # They are in the settings, where a time limit can be given too.

    def _opened(self, session: Json) -> None:
        self._on_open.close()
        if self._mcp_servers is None:  # OpenCode skips a plugin that does not load, without a word.
            text = "OpenCode has not loaded the plugin that gates its tool calls"
            raise FaultError(text, "unset OPENCODE_PURE, and take `--pure` out of `command`")
        self._choose_model(session)

    def _send_turn(self, text: str) -> Result | ModelFailure:
        self._error, self._reply = {}, _Reply()
        ending = super()._send_turn(text)
        return self._reply.ending() if isinstance(ending, Result) else ending

    def _add_to_turn(self, text: str) -> bool:
        if self._is_prompting:
            self._reply.reopen()
            self._prompt(text)
        return self._is_prompting

    def _updated(self, update: Json) -> None:
        if update["sessionUpdate"] == "agent_message_chunk":
            self._reply.texts[update["messageId"]] += update["content"].get("text", "")

    def _context_is(self, tokens: int) -> None:
        """Its steps tell sooner."""

    def _count(self, step: Json) -> None:
        usage, self._error = _usage(step), {}  # It has got over any error before this.
        if not step.get("subagent"):
            self._reply.add(step)
            if step["summary"]:
                self._compacted()
            else:
                self._measured(usage.input_tokens)
        self._host.used(usage)

    def _permit(self, request: Json) -> Json:
        """OpenCode's own questions come after the plugin's, so the gate has allowed this call."""
        return permission_answer(request, allow=not self._gate.is_interrupted)

    def _judge(self, request: Json) -> Verdict:
        def calls() -> list[ToolCall]:
            return [replace(call, subagent=request.get("subagent")) for call in self._calls_of(request)]

        return self._gate.judge(calls, request["id"])

    def _calls_of(self, report: Json) -> list[ToolCall]:
        return in_policy_terms(report["tool"], report["args"], self._cwd, self._mcp_servers or ())

    def _notified(self, method: str, params: Json) -> None:
        if method == "_hive/ready":
            self._mcp_servers = params["servers"]
        elif method == "_hive/retry":
            self._retrying(params["attempt"], params["message"], max(params["next"] / 1000 - time.time(), 0))
        elif method == "_hive/error":
            self._error = self._error or params
        elif method == "_hive/step" and self._is_new(params["id"]):
            self._count(params)
        elif method == "_hive/tool" and self._is_new(params["id"]):
            self._gate.ended(params["id"], self._calls_of(params)[0], failed=params["failed"])
        else:
            super()._notified(method, params)

    def _is_new(self, key: str) -> bool:
        known = key in self._reported
        self._reported.add(key)
        return not known

    def _answered(self, answer: Json) -> None:
        self._reported.clear()

    def _failure(self, error: RefusedError) -> ModelFailure:
        if not self._error:
            return super()._failure(error)
        text = self._error.get("message") or str(error)
        return ModelFailure(text, self._error.get("status"), self._error.get("name") or "")


class _Reply:
    """Which of a turn's messages is the answer.

    A compaction's summary comes as a message too, and then the model is told to go on, even if it had finished.
    """

    def __init__(self) -> None:
        self.texts: defaultdict[str, str] = defaultdict(str)
        self._last: Json = {}
        self._has_finished = False

    def add(self, step: Json) -> None:
        if step["summary"]:
            self._has_finished = self._last.get("reason") in ("stop", "length")
        elif not self._has_finished or step["reason"] == "tool-calls":
            self._last, self._has_finished = step, False

    def reopen(self) -> None:
        self._has_finished = False

    def ending(self) -> Result | ModelFailure:
        if self._last.get("reason") == "length":
            return ModelFailure("the model's reply was cut off at its limit", code="max_tokens")
        return Result(Outcome.DONE, self.texts[self._last.get("message", "")])


def _project_id_file(cwd: Path) -> Path | None:
    """Where OpenCode, as it starts, notes a repository's id in its git folder. It can work the id out again."""
    import git

    with contextlib.suppress(git.GitError, OSError, ValueError):
        return Path(git.Repo(cwd, search_parent_directories=True, expand_vars=False).common_dir, "opencode")
    return None


def _usage(step: Json) -> Usage:
    counts, cache = step["tokens"], step["tokens"]["cache"]
    read, written = counts["input"] + cache["read"] + cache["write"], counts["output"] + counts["reasoning"]
    # Zero is also what it gives for a model whose price it does not know.
    return Usage(read, written, step["cost"] or None, cache["read"], step.get("model"))


def _config(launch: Launch) -> Json:
    """Settings that OpenCode lays over the user's own files."""
    try:
        config: Json = {**json.loads(launch.env.get(_CONFIG) or "{}")}
    except (ValueError, TypeError):
        raise FaultError(f"{_CONFIG} is not a JSON object", "fix or unset it") from None
    config["instructions"] = [*config.get("instructions", []), str(prompt_file(launch))]
    if launch.mcp:
        command = mcp_command(launch.mcp, launch.scratch)
        server = {"type": "local", "command": command, "timeout": APPROVAL_TIMEOUT * 1000}
        config.setdefault("mcp", {})[launch.mcp.name] = server
    return config


def _environment(launch: Launch, config: Json) -> dict[str, str]:
    env = dict(launch.env)
    if any(env.get(name) for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")):
        # It calls its own port, and would do that through the proxy.
        exempt = env.get("no_proxy") or env.get("NO_PROXY")
        env["no_proxy"] = env["NO_PROXY"] = exempt if exempt == "*" else ",".join(filter(None, [exempt, _LOOPBACK]))
    # Its HTTP API can run any command, and is open to every local user unless it has a password.
    return {**env, _CONFIG: json.dumps(config), "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe()}
