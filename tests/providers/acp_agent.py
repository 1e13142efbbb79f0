"""A plain ACP agent whose model is the mock: `acp_agent.py URL FOLDER`.

Like some real ones, it ends its turn at a denial, and its cost starts from zero in each process.
"""

import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
import uuid
from pathlib import Path

URL, FOLDER = sys.argv[1], Path(sys.argv[2])
KINDS = {"Bash": "execute", "Write": "edit", "Read": "read"}
PRICE = 0.25


class RefusalError(Exception):
    """Its arguments are a JSON-RPC error's code and message."""


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


class Agent:
    def __init__(self):
        self.answers, self.ids, self.cancelled = queue.SimpleQueue(), itertools.count(), threading.Event()
        self.messages, self.cost, self.shell, self.model = [], 0, None, "plain"

    def initialize(self, **_):
        return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}

    def new(self, **params):
        (FOLDER / (name := str(uuid.uuid4()))).write_text("[]")
        return {"sessionId": name, **self.load(sessionId=name, **params)}

    def load(self, **params):
        if "MOCK_KEY" not in os.environ:
            raise RefusalError(-32000, "Authentication required")
        self.file, self.servers = FOLDER / params["sessionId"], params["mcpServers"]
        if not self.file.exists():
            raise RefusalError(-32002, "Resource not found")
        self.messages = json.loads(self.file.read_text())
        self.update("agent_message_chunk", content={"type": "text", "text": "a replay"})
        return {"configOptions": [{"id": "brain", "category": "model"}]}

    def set_config_option(self, value, **_):
        if value == "nope":
            raise RefusalError(-32602, "no such model")
        self.model = value
        return {}

    def prompt(self, prompt, **_):
        usage = {"inputTokens": 0, "outputTokens": 0, "cachedReadTokens": 0, "totalTokens": 0}
        goes_on = not prompt[0]["text"].startswith("/")
        self.remember("user", prompt)
        while goes_on and not self.cancelled.is_set():
            block = self.ask_model(usage)
            if goes_on := block["type"] == "tool_use":
                goes_on = self.use(block)
            else:
                for half in (block["text"][:2], block["text"][2:]):
                    self.update("agent_message_chunk", content={"type": "text", "text": half})
        if late := os.environ.get("LATE_COST"):
            cost = {"amount": self.cost + float(late), "currency": "USD"}
            threading.Timer(0.3, self.update, ["usage_update"], {"used": 1, "size": 2, "cost": cost}).start()
        return {"stopReason": "cancelled" if self.cancelled.is_set() else "end_turn", "usage": usage}

    def ask_model(self, usage):
        body = {"model": self.model, "messages": self.messages, "tools": [{"name": name} for name in KINDS]}
        try:
            reply = json.load(urllib.request.urlopen(f"{URL}/v1/messages", json.dumps(body).encode()))
        except urllib.error.HTTPError as error:
            raise RefusalError(-32603, json.load(error)["error"]["message"]) from None
        for name, count in zip(
            ("inputTokens", "cachedReadTokens", "outputTokens"), reply["usage"].values(), strict=True
        ):
            usage[name] += count
            usage["totalTokens"] += count
        self.cost += PRICE
        self.update("usage_update", used=1, size=2, cost={"amount": self.cost, "currency": "USD"})
        self.remember("assistant", reply["content"])
        return reply["content"][0]

    def use(self, block):
        call = {"toolCallId": block["id"]}
        self.update("tool_call", **call, title=block["name"], kind=KINDS.get(block["name"]), rawInput=block["input"])
        options = [
            {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")
        ]
        send(id=next(self.ids), method="session/request_permission", params={"toolCall": call, "options": options})
        allowed = self.answers.get()["result"]["outcome"].get("optionId") == "allow_once"
        failed, text = self.execute(block["name"], block["input"]) if allowed else (True, "rejected")
        content = [{"type": "content", "content": {"type": "text", "text": text}}]
        self.update("tool_call_update", **call, status="failed" if failed else "completed", content=content)
        self.remember("user", [{"type": "tool_result", "content": text}])
        return allowed

    def execute(self, name, fields):
        if name == "Write":
            return False, str(Path(fields["file_path"]).write_text(fields["content"]))
        if name == "Read":
            return (False, path.read_text()) if (path := Path(fields["file_path"])).exists() else (True, "missing")
        if name == "Bash":
            with tempfile.TemporaryFile("w+") as out:
                self.shell = subprocess.Popen(
                    fields["command"], shell=True, stdin=subprocess.DEVNULL, stdout=out, stderr=out
                )
                if self.cancelled.is_set():
                    self.shell.kill()
                failed = self.shell.wait() != 0
                out.seek(0)
                return failed, out.read()
        request = json.dumps({"id": 1, "method": "tools/call", "params": {"arguments": fields}})
        argv = [self.servers[0]["command"], *self.servers[0]["args"]]
        result = json.loads(subprocess.check_output(argv, input=request, text=True))["result"]
        return result.get("isError"), result["content"][0]["text"]

    def remember(self, role, content):
        self.messages.append({"role": role, "content": content})
        self.file.write_text(json.dumps(self.messages))

    def update(self, name, **fields):
        send(method="session/update", params={"sessionId": self.file.name, "update": {"sessionUpdate": name, **fields}})

    def answer(self, request):
        try:
            send(id=request["id"], result=getattr(self, request["method"].rpartition("/")[2])(**request["params"]))
        except RefusalError as refusal:
            send(id=request["id"], error=dict(zip(("code", "message"), refusal.args, strict=True)))

    def serve(self):
        for line in sys.stdin:
            with (FOLDER / "received.jsonl").open("a") as received:
                received.write(line)
            message = json.loads(line)
            if "method" not in message:
                self.answers.put(message)
            elif "id" in message:
                self.cancelled.clear()
                threading.Thread(target=self.answer, args=(message,), daemon=True).start()
            else:
                self.cancelled.set()
                if self.shell:
                    self.shell.kill()


Agent().serve()
