"""A scripted model on loopback that speaks Anthropic's Messages API, so that a real CLI runs offline.

`model.play(step, ...)` gives a word such as `PLAY_1`; a conversation whose newest such word it is gets those steps:

    {"text": "..."}                                 answer, and end the turn
    {"shell": "..."}                                call the shell tool
    {"tool": "Read", "input": {...}}                call any tool
    {"status": 429, "headers": {}, "message": ""}   fail with that HTTP status

Any step may add `"until": threading.Event()`, which holds its reply back. `model.script[name] = [...]` chooses the
word (`PLAY_name`). The step played is the number of tool results after the word, so the server keeps no state and
retries, resumes and several agents at once all work. With no word, or past the last step, the answer is "ok".
"""

import contextlib
import json
import re
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

TOKENS_IN, TOKENS_OUT = 100, 10
"""What every reply reports."""

_WORD = re.compile(r"PLAY_(\w+)")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


@dataclass(frozen=True)
class Request:
    body: Json
    step: Json

    @property
    def system(self) -> str:
        return "\n".join(block["text"] for block in _blocks(self.body.get("system")))

    @property
    def conversation(self) -> str:
        """All the messages, as JSON text."""
        return json.dumps(self.body["messages"], ensure_ascii=False)

    @property
    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.body["tools"]]


class MockModel(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script: dict[str, list[Json]] = {}
        self.requests: list[Request] = []
        """Those of the agents' conversations, in order; not side requests such as one for a title."""

    def play(self, *steps: Json) -> str:
        name = str(len(self.script) + 1)
        self.script[name] = list(steps)
        return f"PLAY_{name}"

    def choose(self, body: Json) -> Json:
        if not body.get("tools"):
            return {"text": "a side reply"}
        steps: list[Json] = []
        for block in _said_to_the_model(body):
            if block["type"] == "tool_result":
                steps = steps[1:]
            elif names := _WORD.findall(block.get("text", "")):
                steps = self.script.get(names[-1], [])
        step = steps[0] if steps else {"text": "ok"}
        self.requests.append(Request(body, step))
        return step


@contextlib.contextmanager
def serve() -> Iterator[MockModel]:
    with MockModel() as model:
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


def _blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _said_to_the_model(body: Json) -> Iterator[Json]:
    for message in body["messages"]:
        if message["role"] != "assistant":
            yield from _blocks(message["content"])


def _reply(step: Json, model: str) -> Json:
    if "shell" in step:
        step = {"tool": "Bash", "input": {"command": step["shell"]}}
    if "tool" in step:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": step["tool"], "input": step["input"]}
    else:
        block = {"type": "text", "text": step["text"]}
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": "tool_use" if "tool" in step else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
    }


def _streamed(reply: Json) -> str:
    [block] = reply["content"]
    if block["type"] == "tool_use":
        empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    opening = {"content": [], "stop_reason": None, "usage": {"input_tokens": TOKENS_IN, "output_tokens": 1}}
    events = {
        "message_start": {"message": reply | opening},
        "content_block_start": {"index": 0, "content_block": block | empty},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": reply["stop_reason"]}, "usage": {"output_tokens": TOKENS_OUT}},
        "message_stop": {},
    }
    return "".join(f"event: {kind}\ndata: {json.dumps({'type': kind, **rest})}\n\n" for kind, rest in events.items())


class _Handler(BaseHTTPRequestHandler):
    server: MockModel

    def log_message(self, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        self._send(404, "")

    do_HEAD = do_GET

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        path = self.path.partition("?")[0]
        if path.endswith("/messages"):
            self._play(self.server.choose(body), body)
        elif path.endswith("/count_tokens"):
            self._send(200, json.dumps({"input_tokens": TOKENS_IN}))
        else:
            self._send(404, "{}")

    def _play(self, step: Json, body: Json) -> None:
        if "until" in step:
            step["until"].wait()
        if status := step.get("status"):
            error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": step.get("message", f"mock {status}")}
            self._send(status, json.dumps({"type": "error", "error": error}), step.get("headers"))
        elif body.get("stream"):
            self._send(200, _streamed(_reply(step, body["model"])), {"content-type": "text/event-stream"})
        else:
            self._send(200, json.dumps(_reply(step, body["model"])))

    def _send(self, status: int, text: str, headers: Json | None = None) -> None:
        data = text.encode()
        with contextlib.suppress(ConnectionError):  # The CLI was interrupted or killed.
            self.send_response(status)
            for name, value in (
                {"content-type": "application/json", "content-length": len(data)} | (headers or {})
            ).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)
