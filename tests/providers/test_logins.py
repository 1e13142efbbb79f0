"""Which account pays, as each CLI's environment and files tell it."""

import json
from pathlib import Path
from typing import Any

import pytest

from hive_harness.providers.installed import account_of
from hive_harness.providers.logins import login_of

SUBSCRIBED = {".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "s3cret"}}}
KEY = {"ANTHROPIC_API_KEY": "s3cret"}
OWN_VENDOR = 'model_provider = "own"\n[model_providers.own]\nenv_key = "OWN_KEY"\n'


def write(home: Path, files: dict[str, Any]) -> None:
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("provider", "env", "files", "expected"),
    [
        ("claude", {}, {}, "unknown"),
        ("claude", KEY, {}, "key"),
        ("claude", {"ANTHROPIC_API_KEY": ""}, SUBSCRIBED, "subscription"),
        ("claude", {}, {".claude.json": {"oauthAccount": {}}}, "subscription"),
        ("claude", {}, {".claude.json": {"oauthAccount": {}, "primaryApiKey": "s3cret"}}, "key"),
        ("claude", {"CLAUDE_CODE_OAUTH_TOKEN": "s3cret"}, {}, "subscription"),
        ("claude", KEY, SUBSCRIBED, "key over subscription"),
        ("claude", {}, SUBSCRIBED | {".claude/settings.json": {"env": KEY}}, "key over subscription"),
        ("claude", {}, {".claude/settings.json": {"apiKeyHelper": "echo s3cret"}}, "key"),
        ("claude", KEY | {"CLAUDE_CODE_USE_BEDROCK": "1"}, {}, "Amazon Bedrock"),
        ("claude", KEY | {"CLAUDE_CODE_USE_BEDROCK": "0"}, {}, "key"),
        ("claude", {}, {".claude/settings.json": {"env": {"CLAUDE_CODE_USE_VERTEX": 1}}}, "Google Vertex AI"),
        ("claude", {}, {".claude/settings.json": "{", ".claude.json": "[]"}, "unknown"),
        ("codex", {}, {".codex/auth.json": {"OPENAI_API_KEY": "s3cret"}}, "key"),
        ("codex", {"OPENAI_API_KEY": "s3cret"}, {".codex/auth.json": {"tokens": {"a": "s3cret"}}}, "subscription"),
        ("codex", {"OWN_KEY": "s3cret"}, {".codex/config.toml": OWN_VENDOR}, "key"),
        ("codex", {}, {".codex/config.toml": 'model_provider = "amazon-bedrock"'}, "Amazon Bedrock"),
        ("codex", {}, {".codex/config.toml": "="}, "unknown"),
        ("gemini", {"GEMINI_API_KEY": "s3cret"}, {}, "key"),
        ("gemini", {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, {}, "Google Vertex AI"),
        (
            "gemini",
            {"GEMINI_API_KEY": "s3cret"},
            {".gemini/settings.json": {"security": {"auth": {"selectedType": "oauth-personal"}}}},
            "subscription",
        ),
        ("opencode", KEY, {".config/opencode/opencode.jsonc": '{"model": "anthropic/x", /* mine */}'}, "key"),
        (
            "opencode",
            {"OPENCODE_CONFIG_CONTENT": '{"model": "openai/x"}'},
            {".local/share/opencode/auth.json": {"openai": {"type": "oauth"}}},
            "subscription",
        ),
        ("opencode", {"OPENCODE_CONFIG_CONTENT": '{"model": "amazon-bedrock/x"}'}, {}, "Amazon Bedrock"),
    ],
)
def test_who_pays(tmp_path: Path, provider: str, env: dict[str, str], files: dict[str, Any], expected: str) -> None:
    write(tmp_path, files)
    env = {"HOME": str(tmp_path), **env}
    login = login_of(provider, env, None, None)
    assert login
    found = login.cloud.title if login.cloud else login.billing
    assert found + " over subscription" * login.overrides_subscription == expected
    assert "s3cret" not in repr(login) + account_of(provider, env, None, None)


def test_agents_share_an_id_when_they_share_an_account(tmp_path: Path) -> None:
    def account(provider: str, model: str | None = None, command: str | None = None, **env: str) -> str:
        return account_of(provider, {"HOME": str(tmp_path), **env}, model, command)

    write(tmp_path, {"own/config.toml": OWN_VENDOR})
    own, bedrock = {"CODEX_HOME": f"{tmp_path}/own"}, {"CLAUDE_CODE_USE_BEDROCK": "1"}
    accounts = [
        {
            account("claude"),
            account("claude", "opus", "/opt/old/claude --verbose", AGENT_ID="b", OPENAI_API_KEY="x", AWS_PROFILE="x"),
            account("claude", CLAUDE_CONFIG_DIR=f"{tmp_path}/.claude/", ANTHROPIC_API_KEY=""),
        },
        {account("claude", CLAUDE_CONFIG_DIR=f"{tmp_path}/work")},
        {account("claude", command="claude-work")},
        {account("claude", **KEY), account("claude", CLAUDE_CONFIG_DIR=f"{tmp_path}/work", **KEY)},
        {account("claude", ANTHROPIC_API_KEY="other")},
        {account("claude", ANTHROPIC_BASE_URL="http://127.0.0.1:1", **KEY)},
        {account("claude", **bedrock), account("claude", **bedrock, **KEY)},
        {account("claude", AWS_PROFILE="work", **bedrock)},
        {account("codex"), account("codex", **KEY)},
        {account("codex", OWN_KEY="a", **own)},
        {account("codex", OWN_KEY="b", **own)},
        {account("gemini", GEMINI_API_KEY="a")},
        {account("gemini", GEMINI_API_KEY="b")},
        {account("opencode", "anthropic/a", **KEY), account("opencode", "anthropic/b", OPENAI_API_KEY="x", **KEY)},
        {account("opencode", "anthropic/a", ANTHROPIC_API_KEY="other")},
        {account("opencode", "openai/a", **KEY)},
        {account("acp", command="one"), account("acp", command="one", **KEY)},
        {account("acp", command="two")},
    ]
    assert [len(ids) for ids in accounts] == [1] * len(accounts)
    assert len(set().union(*accounts)) == len(accounts)
