"""An MCP server with one tool, `greet`, which answers with $GREETING. Like the hive's own, it is slow to start."""

import json
import os
import sys
import time

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "greeter", "version": "1"},
    },
    "tools/list": {
        "tools": [{"name": "greet", "inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}}]
    },
    "tools/call": {"content": [{"type": "text", "text": os.environ["GREETING"]}]},
}

time.sleep(1)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        if request["method"] == "tools/call" and request["params"]["arguments"].get("n") == 0:
            result = {"content": [{"type": "text", "text": "nobody to greet"}], "isError": True}
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
