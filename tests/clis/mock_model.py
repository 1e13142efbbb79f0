"""A scripted model on loopback, so that the real Claude Code, Codex, Gemini CLI and OpenCode run offline.

`model.play(step, ...)` gives a word such as `PLAY_1`; a conversation whose newest such word it is gets those steps:

    {"text": "..."}                                 answer, and end the turn
    {"shell": "..."}                                call the CLI's shell tool
    {"write": "path", "content": "..."}             call its tool for writing a new file
    {"read": "path"}                                call its tool for reading one (Codex has only the shell)
    {"mcp": "server:tool", "input": {...}}          call an MCP tool
    {"tool": "Read", "input": {...}}                call any tool, by the CLI's own name for it
    {"status": 429, "headers": {}, "message": ""}   fail with that HTTP status; `"body"` replaces the whole error
    {"text": "...", "stop": "cut"}                  stop at the token limit; or "blocked", or Gemini's own word
    {"breaks": "server_is_overloaded"}              begin a stream, and end it with that error
    {"drop": True}                                  begin a stream, and close the connection

Any step may add `"delay": seconds` or `"until": threading.Event()`, which hold its reply back, and `"tokens_in"` and
`"cached"`, which it reports.
`model.script[name] = [...]` chooses the word (`PLAY_name`). The step played is the number of tool results after the
word, so the server keeps no state and retries, resumes and several agents at once all work. With no word, or past the
last step, the answer is "ok".
"""

import contextlib
import json
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.clis.mock_model_dialects import DIALECTS, TOKENS_IN, TOKENS_OUT, TOOL_RESULT, Dialect, Json

__all__ = ["TOKENS_IN", "TOKENS_OUT", "Json", "MockModel", "Request", "serve"]

_WORD = re.compile(r"PLAY_(\w+)")


@dataclass(frozen=True)
class Request:
    body: Json
    step: Json
    model: str
    system: str
    conversation: str
    """All the messages, as JSON text."""
    tools: list[str]


class MockModel(ThreadingHTTPServer):
    def __init__(self, host: str) -> None:
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.script: dict[str, list[Json]] = {}
        self.requests: list[Request] = []
        """Those of the agents' conversations, in order; not side requests such as one for a title."""
        self.troubles: list[Json] = []
        self.trouble: Json | None = None
        """Played whatever the script says: each of `troubles` once, and then `trouble` for as long as it is set."""

    def play(self, *steps: Json) -> str:
        name = str(len(self.script) + 1)
        self.script[name] = list(steps)
        return f"PLAY_{name}"

    def choose(self, asked: Dialect, body: Json) -> Json:
        if not asked.tools:
            return {"text": "a side reply"}
        steps: list[Json] = []
        for text in asked.said():
            if text is TOOL_RESULT:
                steps = steps[1:]
            elif names := _WORD.findall(text):
                steps = self.script.get(names[-1], [])
        step = self.troubles.pop(0) if self.troubles else self.trouble or (steps[0] if steps else {"text": "ok"})
        conversation = json.dumps(asked.messages, ensure_ascii=False)
        self.requests.append(Request(body, step, asked.model, asked.system, conversation, asked.tools))
        return step


@contextlib.contextmanager
def serve(host: str = "127.0.0.1") -> Iterator[MockModel]:
    with MockModel(host) as model:
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


def _in_own_terms(step: Json, asked: Dialect) -> Json:
    if not step.keys() & {"shell", "write", "read", "mcp"}:
        return step
    tool, fields = asked.call(step)
    return step | {"tool": tool, "input": fields if isinstance(fields, str) else fields | step.get("input", {})}


def _frame(event: Json) -> str:
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    server: MockModel

    def log_message(self, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        self._send(404, "")

    do_HEAD = do_GET

    def do_POST(self) -> None:
        size = int(self.headers.get("content-length", 0))
        if len(data := self.rfile.read(size)) < size:
            return  # The CLI was interrupted or killed.
        body, path = json.loads(data or "{}"), self.path.partition("?")[0]
        if dialect := next((dialect for end, dialect in DIALECTS.items() if path.endswith(end)), None):
            asked = dialect(body, path)
            self._play(self.server.choose(asked, body), asked)
        elif path.endswith(("/count_tokens", ":countTokens")):
            self._send(200, json.dumps({"input_tokens": TOKENS_IN, "totalTokens": TOKENS_IN}))
        else:
            self._send(404, "{}")

    def _play(self, step: Json, asked: Dialect) -> None:
        time.sleep(step.get("delay", 0))
        if "until" in step:
            step["until"].wait()
        if status := step.get("status"):
            error = step.get("body") or asked.error(status, step.get("message", f"mock {status}"))
            self._send(status, json.dumps(error), step.get("headers"))
        elif "drop" in step:
            self._send(200, ": wait\n\n", {"content-type": "text/event-stream", "content-length": 1000})
        elif "breaks" in step:
            self._send(200, _frame(asked.broken(step["breaks"])), {"content-type": "text/event-stream"})
        elif isinstance(reply := asked.reply(_in_own_terms(step, asked)), list):
            self._send(200, "".join(map(_frame, reply)), {"content-type": "text/event-stream"})
        else:
            self._send(200, json.dumps(reply))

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
