"""Gemini CLI, over the Agent Client Protocol. Its own record of the session fills in what that leaves out."""

import contextlib
import json
import os
import re
import tempfile
import threading
import zlib
from http import HTTPStatus
from pathlib import Path

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError
from hive_harness.base.files import MEGABYTE, write_atomic
from hive_harness.base.jsonc import Json
from hive_harness.base.text import fenced, well_formed
from hive_harness.providers.acp import AcpBase, permission_answer
from hive_harness.providers.calls import Fields, GateClient, PathTools, mcp_call, own_tool_call, shell_call
from hive_harness.providers.failures import ModelFailure
from hive_harness.providers.installed import GEMINI
from hive_harness.providers.json_process import MALFORMED, DeniedError, RefusedError
from hive_harness.providers.logins import place_of
from hive_harness.providers.metering import Tail, TokenCounter
from hive_harness.providers.protocol import Cause, FaultError, Host, Launch, Result, ToolCall, Traits, Usage

_SHELL = "run_shell_command"
_PATH_TOOLS: PathTools = {
    "read_file": ("read", "file_path"),
    "write_file": ("write", "file_path"),
    "replace": ("edit", "file_path"),
    "grep_search": ("grep", "dir_path"),
    "glob": ("find", "dir_path"),
    "list_directory": ("ls", "dir_path"),
}
_RENAMED = {
    "activate_skill": "skill",
    "web_fetch": "webfetch",
    "google_web_search": "websearch",
    "write_todos": "todowrite",
}
SYSTEM_POLICIES = (Path("/etc/gemini-cli/policies"), Path("/Library/Application Support/GeminiCli/policies"))
_RETRY = re.compile(r"\[Retry (\d+)/\d+\] (.*)\. Retrying in (\d+)s", re.DOTALL)
_EXIT_STATUS = re.compile(r"\\n(Exit Code: -?[1-9]\d*|Signal: \w+)\\n")
_FAILURES = ("Error", "Failed", "File not found", "Path is a directory")
_LONG_WAIT = 60
_ENV = {
    # Otherwise a second process does the work, at twice the memory.
    "GEMINI_CLI_NO_RELAUNCH": "true",
    # In a container it would find neither the gate's policy nor the hive's socket.
    "GEMINI_SANDBOX": "false",
}


def in_policy_terms(name: str, fields: Fields, cwd: str) -> ToolCall:
    if name == _SHELL:
        return shell_call(fields, cwd, fields.get("dir_path"))
    return own_tool_call(_RENAMED.get(name, name), fields, cwd, _PATH_TOOLS)


class GeminiProvider(AcpBase):
    traits = Traits(
        gated=True,
        blind_spots=(
            "Tools of an MCP server that Gemini CLI's settings mark `trust: true` run unasked.",
            "Skills that are built into Gemini CLI are loaded unasked.",
        ),
        state_paths=("~/.gemini",),
    )
    program = GEMINI

    _file: "_SessionFile"
    _responses: "_Responses"
    _ran_unasked: str | None = None
    _has_called = False

    @classmethod
    def check(cls, launch: Launch) -> None:
        super().check(launch)
        for folder in SYSTEM_POLICIES:
            if any(folder.glob("*.toml")):
                text = f"Gemini CLI would ignore the policy that gates its tool calls, as {folder} holds policies"
                raise FaultError(text, "choose another provider")

    @classmethod
    def terminal(cls, launch: Launch, session_id: str | None) -> tuple[list[str], dict[str, str]]:
        folder, trust = _write_prompt(launch), launch.scratch / "gemini-trust.json"
        # The UI would ask whether to trust the prompt's folder, and write the answer into the user's own list.
        write_atomic(trust, json.dumps({str(folder): "TRUST_FOLDER"}), sync=False)
        argv = [*cls.program.find(launch), "--skip-trust", f"--include-directories={folder}"]
        argv += [f"--model={launch.model}"] if launch.model else []
        argv += [f"--resume={session_id}"] if session_id else []
        return argv, {**launch.env, **_ENV, "GEMINI_CLI_TRUSTED_FOLDERS_PATH": str(trust)}

    def close(self) -> None:
        if self._process:  # While it has an MCP server, the end of its input does not end it. It saves as it goes.
            self._process.terminate()
        super().close()

    def _command(self) -> tuple[list[str], dict[str, str]]:
        self.check(self._launch)
        argv, env = self.terminal(self._launch, None)
        # Not beside the prompt, where the agent's file tools may write.
        policy = _without_commas(self._launch.scratch) / "gemini-policy.toml"
        write_atomic(policy, Path(__file__).with_name("policy.toml").read_bytes(), sync=False)
        self._responses = _Responses(self._launch)
        self._on_close.callback(self._responses.clear)
        if not _has_google_login(self._launch):  # While it records, the CLI would not fetch that login's admin rules.
            argv.append(f"--record-responses={self._responses.path}")
        return [*argv, "--acp", "--approval-mode=default", f"--admin-policy={policy}"], env

    def _opened(self, session: Json) -> None:
        self._file = _SessionFile(self._launch, self._open_id, self._host, self._gate)

    def _send_turn(self, text: str) -> Result | ModelFailure:
        self._ran_unasked, self._has_called = None, False
        self._responses.clear()
        ending = super()._send_turn(text)
        if self._ran_unasked:
            text = f"Gemini CLI ran {self._ran_unasked} without asking, so it has not loaded the gate's policy"
            raise FaultError(text, "take any policy or approval flags out of `command`")
        if isinstance(ending, Result) and (reason := self._responses.last_finish_reason()) != "STOP":
            return ModelFailure(f"the model's reply ended with finishReason {reason}")
        return ending

    def _permit(self, request: Json) -> Json:
        report, self._has_called = request["toolCall"], True
        self._file.read()
        verdict = self._gate.judge(lambda: [self._call_of(report)], report["toolCallId"])
        if not verdict.allowed:
            raise DeniedError(f"The call was denied: {verdict.reason}")
        return permission_answer(request, allow=True)

    def _call_of(self, report: Json) -> ToolCall:
        """Only the record has the arguments. What the request does say counts first, as a file can be forged."""
        name, recorded = report["toolCallId"].partition("__")[0], self._file.arguments.get(report["toolCallId"])
        fields = {"title": report["title"]} if recorded is None else dict(recorded)
        if mcp := report.get("_meta", {}).get("gemini-cli", {}).get("mcp"):
            return mcp_call(mcp["server_name"], mcp["tool_name"], fields, self._cwd)
        if name == _SHELL:
            fields["command"] = report["title"]
        elif name in _PATH_TOOLS and report.get("locations"):
            fields[_PATH_TOOLS[name][1]] = report["locations"][0]["path"]
        elif name in _PATH_TOOLS and recorded is None:
            raise LookupError(f"Gemini CLI does not tell where {name} looks")
        return in_policy_terms(name, fields, self._cwd)

    def _updated(self, update: Json) -> None:
        if update["sessionUpdate"] == "agent_thought_chunk":
            if retry := _RETRY.match(update["content"]["text"]):
                self._retrying(int(retry[1]), retry[2], float(retry[3]))
        elif update["sessionUpdate"] == "agent_message_chunk":
            if update.get("_meta", {}).get("reset"):  # The reply broke off, and starts again.
                del self._chunks[:-1]
        else:
            self._file.read()
        if update["sessionUpdate"] == "tool_call" and update["status"] == "in_progress":
            name = update["toolCallId"].partition("__")[0]
            # It does not ask about a command that would start its own terminal UI, which it then refuses.
            if name in _PATH_TOOLS or (name == _SHELL and "gemini" not in update["title"]):
                self._ran_unasked = name
                self.interrupt()

    def _answered(self, answer: Json) -> None:
        self._file.settle(answer)

    def _gives_up(self, failure: ModelFailure, attempt: int) -> bool:
        """To cancel a model call makes the CLI forget the whole turn, so work that is done is worth its retries."""
        is_passing = failure.cause in (Cause.OUTAGE, Cause.RATE_LIMIT) and (failure.retry_after or 0) < _LONG_WAIT
        return not (is_passing and self._has_called) and super()._gives_up(failure, attempt)

    def _failure(self, error: RefusedError) -> ModelFailure:
        # It gives 500 for whatever has no status, so the words decide first.
        by_words, is_guessed = ModelFailure(str(error)), error.code == HTTPStatus.INTERNAL_SERVER_ERROR
        return by_words if is_guessed and by_words.cause else super()._failure(error)


class _Responses:
    """The CLI's record of the model's responses, which alone tells that a reply was cut off or blocked half-way."""

    def __init__(self, launch: Launch) -> None:
        # Not in the scratch folder, which a sandbox keeps from being written.
        self.path = _own_folder(launch) / "tmp" / f"hive-{zlib.crc32(os.fsencode(launch.scratch)):08x}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)

    def last_finish_reason(self) -> str:
        reason = "STOP"
        with contextlib.suppress(*MALFORMED):
            for record in Tail(self.path).new_records(b'"generateContentStream"'):
                candidates = (one for chunk in record["response"] for one in chunk.get("candidates") or [])
                reason = [reason, *filter(None, (one.get("finishReason") for one in candidates))][-1]
        return reason


def _own_folder(launch: Launch) -> Path:
    return launch.cwd / place_of(".gemini", launch.env)


def _has_google_login(launch: Launch) -> bool:
    with contextlib.suppress(OSError, FileError, *MALFORMED):
        auth = jsonc.read_file(str(_own_folder(launch) / "settings.json"), MEGABYTE)["security"]["auth"]
        return auth["selectedType"] in ("oauth-personal", "compute-default-credentials", "cloud-shell")
    return bool(launch.env.get("GOOGLE_GENAI_USE_GCA"))


def _write_prompt(launch: Launch) -> Path:
    """A folder whose GEMINI.md is added to the CLI's own prompt, anew at every start."""
    prompt = well_formed(launch.system_prompt)
    folder = _without_commas(launch.scratch) / "instructions"
    folder.mkdir(exist_ok=True)
    # Outside a code block, `@name` would import a file.
    write_atomic(folder / "GEMINI.md", fenced(prompt) if re.search(r"(^|\s)@\S", prompt) else prompt, sync=False)
    return folder


def _without_commas(scratch: Path) -> Path:
    """The CLI splits a path in a flag at its commas, so such a folder is reached through a link."""
    if "," not in str(scratch):
        return scratch
    note = scratch / "gemini-link"
    if not (note.is_symlink() and note.readlink().resolve() == scratch.resolve()):
        link = Path(tempfile.mkdtemp(prefix="hive-gemini-")) / "scratch"
        link.symlink_to(scratch)
        note.unlink(missing_ok=True)
        note.symlink_to(link)
    return note.readlink()


class _SessionFile:
    """The CLI's file of the session: each model call's tokens, and each tool call's arguments and result."""

    def __init__(self, launch: Launch, session_id: str, host: Host, gate: GateClient) -> None:
        self._tails = [Tail(path) for path in _own_folder(launch).glob(f"tmp/*/chats/session-*-{session_id[:8]}.jsonl")]
        self._cwd, self._gate, self._tokens = str(launch.cwd), gate, TokenCounter(host)
        self._lock = threading.Lock()
        self.arguments: dict[str, Fields] = {}
        # A message is written again whenever it changes.
        self._seen: set[str] = set()
        for message in self._new_messages():
            self._seen.update([message["id"], *(call["id"] for call in message.get("toolCalls") or [])])

    def read(self) -> None:
        with self._lock:
            for message in self._new_messages():
                with contextlib.suppress(*MALFORMED):
                    self._count(message)
                    for call in message.get("toolCalls") or []:
                        self._follow(call)

    def settle(self, answer: Json) -> None:
        """The turn's own total counts too, in case the file is missing or has changed its form."""
        self.read()
        self.arguments.clear()
        with contextlib.suppress(*MALFORMED):
            counts, models = answer["usage"], answer["_meta"]["quota"]["model_usage"]
            written = counts["outputTokens"] + counts.get("thoughtTokens", 0)
            usage = Usage(counts["inputTokens"], written, None, counts.get("cachedReadTokens", 0), models[-1]["model"])
            self._tokens.add("answer", usage)

    def _new_messages(self) -> list[Json]:
        return [message for tail in self._tails for message in tail.new_records(b'"type":"gemini"') if "id" in message]

    def _count(self, message: Json) -> None:
        if (counts := message.get("tokens")) and message["id"] not in self._seen:
            self._seen.add(message["id"])
            read, written = counts["input"] + counts.get("tool", 0), counts["output"] + counts.get("thoughts", 0)
            self._tokens.add("file", Usage(read, written, None, counts.get("cached", 0), message.get("model")))

    def _follow(self, call: Json) -> None:
        self.arguments[call["id"]] = call["args"]
        if call["status"] in ("success", "error") and call["id"] not in self._seen:
            self._seen.add(call["id"])
            # To the CLI a tool has succeeded whenever it has answered, whatever it says.
            result, shown = json.dumps(call.get("result")), str(call.get("resultDisplay"))
            failed = bool(_EXIT_STATUS.search(result)) if call["name"] == _SHELL else shown.startswith(_FAILURES)
            known = in_policy_terms(call["name"], call["args"], self._cwd)
            self._gate.ended(call["id"], known, failed=failed or call["status"] == "error")
