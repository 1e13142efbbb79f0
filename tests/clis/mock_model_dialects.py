"""The three model APIs that the mock speaks: how each is asked, and how it answers."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

TOKENS_IN, TOKENS_OUT = 100, 10
"""What every reply reports."""

TOOL_RESULT = None
"""Stands for a tool's result among the texts that were said to the model."""


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def _blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _texts(content: str | list[Json] | None) -> list[str]:
    return [block.get("text", "") for block in _blocks(content)]


class Anthropic:
    """The Messages API, for Claude Code and OpenCode."""

    def __init__(self, body: Json, path: str) -> None:
        self.body, self.messages = body, body["messages"]
        self.system = "\n".join(_texts(body.get("system")))
        self.tools = [tool["name"] for tool in body.get("tools") or []]
        self.model = body["model"]

    def said(self) -> Iterator[str | None]:
        for message in self.messages:
            if message["role"] != "assistant":
                for block in _blocks(message["content"]):
                    yield TOOL_RESULT if block["type"] == "tool_result" else block.get("text", "")

    def call(self, step: Json) -> tuple[str, Json]:
        opencode = "bash" in self.tools
        if "shell" in step:
            return "bash" if opencode else "Bash", {"command": step["shell"]}
        if "mcp" in step:
            return ("{}_{}" if opencode else "mcp__{}__{}").format(*step["mcp"].split(":")), {}
        name, path = "write" if "write" in step else "read", "filePath" if opencode else "file_path"
        content = {"content": step["content"]} if "write" in step else {}
        return name if opencode else name.title(), {path: step[name], **content}

    @staticmethod
    def error(status: int, message: str) -> Json:
        kinds = {400: "invalid_request", 401: "authentication", 404: "not_found", 429: "rate_limit"}
        return {"type": "error", "error": {"type": f"{kinds.get(status, 'api')}_error", "message": message}}

    @staticmethod
    def broken(code: str) -> Json:
        return {"type": "error", "error": {"type": code, "message": code}}

    def reply(self, step: Json) -> Json | list[Json]:
        stops = {"cut": "max_tokens", "blocked": "refusal", None: "tool_use" if "tool" in step else "end_turn"}
        if "tool" in step:
            block = {"type": "tool_use", "id": _new_id("toolu"), "name": step["tool"], "input": step["input"]}
        else:
            block = {"type": "text", "text": step["text"]}
        cached = step.get("cached", 0)
        message = {
            "id": _new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [block],
            "stop_reason": stops[step.get("stop")],
            "stop_sequence": None,
            "usage": {"input_tokens": step.get("tokens_in", TOKENS_IN) - cached, "cache_read_input_tokens": cached},
        }
        message["usage"]["output_tokens"] = TOKENS_OUT
        return self._streamed(message) if self.body.get("stream") else message

    @staticmethod
    def _streamed(message: Json) -> list[Json]:
        [block] = message["content"]
        if block["type"] == "tool_use":
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
        events = {
            "message_start": {"message": message | opening},
            "content_block_start": {"index": 0, "content_block": block | empty},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": message["stop_reason"]}, "usage": {"output_tokens": TOKENS_OUT}},
            "message_stop": {},
        }
        return [{"type": kind, **rest} for kind, rest in events.items()]


class Responses:
    """OpenAI's Responses API, for Codex. Its default model calls tools from JavaScript, through `exec`."""

    def __init__(self, body: Json, path: str) -> None:
        items = body["input"]
        self.messages = [item for item in items if item.get("role") != "developer" and "tools" not in item]
        told = [text for item in items if item.get("role") == "developer" for text in _texts(item.get("content"))]
        self.system = "\n".join([body.get("instructions", ""), *told])
        offered = [tool for holder in (body, *items) for tool in holder.get("tools") or []]
        self.tools = [inner.get("name", inner.get("type")) for tool in offered for inner in tool.get("tools") or [tool]]
        if (body.get("text") or {}).get("format"):  # The request for a title offers tools too.
            self.tools = []
        self.model = body["model"]

    def said(self) -> Iterator[str | None]:
        for item in self.messages:
            if item.get("type", "").endswith("_output"):
                yield TOOL_RESULT
            elif item.get("role") == "user" or item.get("type") == "agent_message":
                yield from _texts(item.get("content"))

    def call(self, step: Json) -> tuple[str, Json | str]:
        if "write" in step:
            lines = "".join(f"+{line}\n" for line in step["content"].splitlines())
            name, fields = "apply_patch", f"*** Begin Patch\n*** Add File: {step['write']}\n{lines}*** End Patch"
        elif "mcp" in step:
            name, fields = "mcp__{}__{}".format(*step["mcp"].split(":")), step.get("input", {})
        else:
            command = step.get("shell") or f"cat '{step['read']}'"
            name, fields = "exec_command", {"cmd": command, "yield_time_ms": 30_000, **step.get("input", {})}
        if "exec" not in self.tools:
            return name, fields
        return "exec", f'// @exec: {{"yield_time_ms": 600000}}\ntext(await tools.{name}({json.dumps(fields)}))'

    @staticmethod
    def error(status: int, message: str) -> Json:
        code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status, "mock_error")
        return {"error": {"type": code, "code": code, "message": message}}

    @staticmethod
    def broken(code: str) -> Json:
        return {
            "type": "response.failed",
            "response": {"id": _new_id("resp"), "error": {"code": code, "message": code}},
        }

    def reply(self, step: Json) -> list[Json]:
        if "tool" not in step:
            content = [{"type": "output_text", "text": step["text"]}]
            item = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": content}
        elif isinstance(step["input"], str):
            item = {"type": "custom_tool_call", "input": step["input"]}
        else:
            item = {"type": "function_call", "arguments": json.dumps(step["input"])}
        if "tool" in step:
            item |= {"call_id": _new_id("call"), "name": step["tool"], "namespace": step.get("namespace")}
        read = step.get("tokens_in", TOKENS_IN)
        usage = {"input_tokens": read, "output_tokens": TOKENS_OUT, "total_tokens": read + TOKENS_OUT}
        usage |= {"input_tokens_details": {"cached_tokens": step.get("cached", 0)}}
        response = {"id": _new_id("resp")}
        end = {"type": "response.completed", "response": response | {"usage": usage}}
        if stop := step.get("stop"):
            end["type"] = "response.incomplete"
            end["response"]["incomplete_details"] = {
                "reason": "max_output_tokens" if stop == "cut" else "content_filter"
            }
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            end,
        ]


class Gemini:
    """generateContent, for Gemini CLI."""

    def __init__(self, body: Json, path: str) -> None:
        self.messages = body["contents"]
        self.system = "\n".join(_texts(body.get("systemInstruction", {}).get("parts")))
        self.tools = [one["name"] for tool in body.get("tools") or [] for one in tool.get("functionDeclarations") or []]
        self.model, _, self._verb = path.rpartition("/")[2].partition(":")
        self._wants_json = body.get("generationConfig", {}).get("responseMimeType") == "application/json"

    def said(self) -> Iterator[str | None]:
        for content in self.messages:
            if content.get("role") != "model":
                for part in content["parts"]:
                    yield TOOL_RESULT if "functionResponse" in part else part.get("text", "")

    def call(self, step: Json) -> tuple[str, Json]:
        if "shell" in step:
            return "run_shell_command", {"command": step["shell"]}
        if "mcp" in step:
            return "mcp_{}_{}".format(*step["mcp"].split(":")), {}
        if "write" in step:
            return "write_file", {"file_path": step["write"], "content": step["content"]}
        return "read_file", {"file_path": step["read"]}

    @staticmethod
    def error(status: int, message: str) -> Json:
        kinds = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        return {"error": {"code": status, "status": kinds.get(status, "INTERNAL"), "message": message}}

    def reply(self, step: Json) -> Json | list[Json]:
        if "tool" in step:
            part = {"functionCall": {"name": step["tool"], "args": step["input"]}}
        elif self._wants_json:  # With no model named, a side request chooses one, and is retried until it parses.
            part = {
                "text": json.dumps({"complexity_reasoning": "mock", "complexity_score": 1, "model_choice": "flash"})
            }
        else:
            part = {"text": step["text"]}
        read, stop = step.get("tokens_in", TOKENS_IN), step.get("stop", "STOP")
        usage = {"promptTokenCount": read, "candidatesTokenCount": TOKENS_OUT}
        usage |= {"cachedContentTokenCount": step.get("cached", 0), "totalTokenCount": read + TOKENS_OUT}
        stop = {"cut": "MAX_TOKENS", "blocked": "SAFETY"}.get(stop, stop)
        candidate = {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": stop}
        chunk = {"candidates": [candidate], "usageMetadata": usage}
        return [chunk] if self._verb == "streamGenerateContent" else chunk


Dialect = Anthropic | Responses | Gemini
DIALECTS: dict[str, type[Dialect]] = {
    "/messages": Anthropic,
    "/responses": Responses,
    ":generateContent": Gemini,
    ":streamGenerateContent": Gemini,
}
"""By the end of the request's path."""
