"""Answers every request, in each CLI's protocol at once, with a version from long ago."""

import json
import sys

ANSWER = {"version": "0.1.2", "userAgent": "hive-harness/0.1.2 (Linux)", "agentInfo": {"version": "0.1.2"}}

for request in map(json.loads, sys.stdin):
    response = {"subtype": "success", "request_id": request.get("request_id"), "response": ANSWER}
    reply = {"type": "control_response", "response": response, "id": request.get("id"), "result": ANSWER}
    print(json.dumps(reply), flush=True)
