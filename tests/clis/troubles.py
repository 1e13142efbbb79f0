"""What vendors say when they do not answer, as steps of the mock model. The bodies are reconstructions."""

import time


def anthropic(status, kind, message, **more):
    return {"status": status, "body": {"type": "error", "error": {"type": kind, "message": message}}, **more}


def openai(status, code, message):
    return {"status": status, "body": {"error": {"type": code, "code": code, "message": message}}}


def claude_weekly_limit(seconds):
    """Claude Code reads these headers only with a subscription's login."""
    limit = {"status": "rejected", "reset": int(time.time() + seconds), "representative-claim": "seven_day"}
    return {"status": 429, "headers": {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}}


def codex_weekly_limit(seconds):
    return {"status": 429, "body": {"error": {"type": "usage_limit_reached", "resets_at": int(time.time() + seconds)}}}


OVERLOADED = anthropic(529, "overloaded_error", "Overloaded")
FORBIDDEN = anthropic(403, "permission_error", "Your API key does not have permission to use the specified resource.")
SPEND_LIMIT = {
    "status": 400,
    "message": "You have reached your specified API usage limits. You will regain access on 2999-01-01 at 00:00 UTC.",
}
NO_CREDIT = {"status": 400, "message": "Your credit balance is too low to access the Anthropic API."}
TOO_LONG = {"status": 400, "message": "prompt is too long: 250000 tokens > 200000 maximum"}
POISONED = {"status": 400, "message": "messages.2: `tool_use` ids were found without `tool_result` blocks after: t1"}
OPENAI_OVERLOADED = openai(503, "server_is_overloaded", "The server is overloaded.")
OPENAI_NO_CREDIT = openai(429, "insufficient_quota", "You exceeded your current quota, please check your plan.")
OPENAI_TOO_LONG = {"breaks": "context_length_exceeded"}
GEMINI_OVERLOADED = {"status": 503, "message": "The model is overloaded."}
GEMINI_NO_PLAN = {
    "status": 429,
    "message": "You exceeded your current quota.\n* Quota exceeded for metric: m, limit: 0\nPlease retry in 34s.",
}
DROPPED = {"drop": True}
EMPTY = {"text": ""}
CUT_OFF = {"text": "half an ans", "stop": "cut"}
BLOCKED = {"text": "I was", "stop": "blocked"}
