"""What is peculiar to OpenCode."""

import json
import subprocess
import urllib.error
import urllib.request

import psutil
import pytest

from hive_harness.providers import FaultError, Launch, Outcome, Verdict
from hive_harness.providers.opencode import OpenCodeProvider, in_policy_terms
from tests.clis.mock_model import TOKENS_IN
from tests.providers.host import PATIENCE
from tests.providers.stages import mail, on

real = on("opencode")


@pytest.mark.parametrize(
    ("name", "fields", "tool", "added"),
    [
        ("edit", {"filePath": "a"}, "edit", {"path": "/w/a"}),
        ("glob", {"pattern": "/other/*"}, "find", {"path": "/other"}),
        ("grep", {"pattern": "x", "path": "/a"}, "grep", {}),
        ("skill", {"name": "review"}, "skill", {}),
        ("my_db_drop_all", {}, "mcp", {"server": "my.db", "tool": "drop_all"}),
        ("my_list", {}, "mcp", {"server": "my", "tool": "list"}),
        ("apply_patch", {"patchText": "*** Delete File: a"}, "write", {"path": "/w/a"}),
    ],
)
def test_tools_in_the_policys_terms(name, fields, tool, added):
    [call] = in_policy_terms(name, fields, "/w", ["my", "my.db"])
    assert call.tool == tool
    assert call.input.items() >= added.items()


@pytest.mark.parametrize(
    ("env", "exempt"),
    [
        ({}, None),
        ({"http_proxy": "p"}, "127.0.0.1,localhost"),
        ({"HTTP_PROXY": "p", "NO_PROXY": ".corp"}, ".corp,127.0.0.1,localhost"),
        ({"ALL_PROXY": "p", "no_proxy": "*"}, "*"),
    ],
)
def test_its_own_port_is_not_reached_through_a_proxy(tmp_path, env, exempt):
    _, whole = OpenCodeProvider.terminal(Launch(tmp_path, env, "", tmp_path, "sh"), None)
    assert (whole.get("no_proxy"), whole.get("NO_PROXY")) == (exempt, exempt)


@real
def test_without_its_plugin_no_mail_is_sent(stage):
    with pytest.raises(FaultError, match="plugin"):
        stage.start(env={**stage.launch.env, "OPENCODE_PURE": "1"}).run(mail("hello"))
    assert not stage.model.requests


@real
def test_a_subagent_is_gated_and_counted_and_the_users_settings_hold(stage):
    (outside := stage.root / "outside").write_text("the-outside-words")
    settings = json.dumps({"permission": {"webfetch": "deny", "bash": "allow", "read": "ask"}})
    stage.start(model="anthropic/claude-haiku-4-5", env={**stage.launch.env, "OPENCODE_CONFIG_CONTENT": settings})
    stage.host.gate = lambda call: Verdict(call.tool != "bash", "no shell")
    errand = stage.model.play({"shell": "touch made"}, {"read": str(outside)})
    task = {"tool": "task", "input": {"description": "x", "subagent_type": "general", "prompt": errand}}
    assert stage.begin(stage.playing(task, {"read": str(outside)}, {"text": "mine"})).result(PATIENCE).text == "mine"
    judged = [(call.tool, call.subagent) for call in stage.host.calls]
    assert judged == [("task", None), ("bash", "general"), ("read", "general"), ("read", None)]
    assert not (stage.cwd / "made").exists()
    assert "the-outside-words" in stage.heard()
    assert "webfetch" not in stage.model.requests[-1].tools
    assert stage.host.spent.input_tokens == 6 * TOKENS_IN
    assert {usage.model for usage in stage.host.usage} == {"claude-haiku-4-5"}


@real
def test_its_port_has_a_password_and_the_repository_stays_as_it_was(stage):
    git = ["git", "-C", stage.cwd, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    before = set(stage.cwd.rglob("*"))
    assert stage.provider.run(stage.doing('echo "[$OPENCODE_SERVER_PASSWORD]"')).outcome is Outcome.DONE
    assert "[]" in stage.host.shown("output")
    links = psutil.Process(stage.host.processes[-1].pid).net_connections()
    [(address, port)] = [link.laddr for link in links if link.status == psutil.CONN_LISTEN]
    assert address == "127.0.0.1"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"http://{address}:{port}/session")
    stage.provider.close()
    assert set(stage.cwd.rglob("*")) == before
