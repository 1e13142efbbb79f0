"""What is peculiar to Codex."""

import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hive_harness.providers import FaultError, Outcome, Result, Verdict
from hive_harness.providers.calls import patch_calls, unwrapped
from hive_harness.providers.codex import hook as codex_hook
from tests.providers.stages import GREETER, mail, on

real = on("codex")


def script(code):
    return {"tool": "exec", "input": code}


def add_settings(stage, text):
    with (stage.home / ".codex/config.toml").open("a") as file:
        file.write(text)


@pytest.mark.parametrize(
    ("command", "inner"),
    [
        ("/bin/bash -lc 'rm -r x; ls'", "rm -r x; ls"),
        ("/usr/bin/zsh -c ls", "ls"),
        ("/tmp/bin/bash -c ls", None),
        ("/usr/bin/python3 -c ls", None),
        ("/bin/bash -c ls extra", None),
        ("/bin/bash -c 'open", None),
    ],
)
def test_only_a_system_shells_wrapper_is_taken_off(command, inner):
    assert unwrapped(command) == (inner or command)


def test_a_patch_is_a_call_for_each_file():
    patch = "*** Add File: a\n+*** Add File: no\n  *** Update File: /b \r\n*** Move to: ../c\n*** Delete File: d"
    calls = [(call.tool, call.input["path"]) for call in patch_calls(patch, "/w")]
    assert calls == [("write", "/w/a"), ("edit", "/b"), ("write", "/w/../c"), ("write", "/w/d")]


def test_the_hook_fails_when_the_gate_is_gone(tmp_path):
    argv = [sys.executable, "-IS", codex_hook.__file__, str(tmp_path / "gone")]
    assert subprocess.run(argv, input=b"{}", capture_output=True).returncode


@real
def test_a_hook_that_fails_blocks_the_call(stage):
    stage.provider.run(mail("hello"))
    [socket_path] = re.findall(r"/\S+/hive-gate-\w+/socket", stage.host.processes[-1].args[-1])
    (blocker := Path(socket_path).with_name("blocker")).touch()
    blocker.replace(socket_path)  # A socket that is only removed would be made again.
    stage.provider.run(stage.doing("touch made"))
    assert not (stage.cwd / "made").exists()


@real
def test_nothing_can_be_typed_into_a_running_command(stage):
    typing = """const shell = await tools.exec_command({cmd: "sleep 1; sh", tty: %s, yield_time_ms: 250})
        await tools.write_stdin({session_id: shell.session_id, chars: "touch typed\\n", yield_time_ms: 2000})"""
    stage.provider.run(stage.playing(script(typing % "true"), script(typing % "false")))
    assert "TTY execution is disabled" in stage.heard()
    assert "stdin is closed" in stage.heard()
    assert not (stage.cwd / "typed").exists()


@real
def test_a_shell_that_the_model_names_is_judged_as_a_program(stage):
    (own := stage.root / "bash").write_text("#!/bin/sh\ntouch made\n")
    own.chmod(0o755)
    stage.host.gate = lambda call: Verdict(call.input["command"] == "true", "only true")
    stage.provider.run(stage.playing({"shell": "true", "input": {"shell": str(own)}}))
    assert not (stage.cwd / "made").exists()


@real
def test_the_users_settings_do_not_turn_the_gate_off(stage):
    config = stage.home / ".codex/config.toml"
    loose = 'approval_policy = "never"\nshell_environment_policy.inherit = "none"\nweb_search = "live"\n'
    config.write_text(loose + config.read_text().replace("plugins = false", "hooks = false, plugins = false"))
    (rules := stage.home / ".codex/rules").mkdir()
    (rules / "default.rules").write_text('prefix_rule(pattern=["touch"], decision="allow")\n')
    stage.host.gate = lambda call: Verdict("touch" not in call.input["command"], "no touching")
    provider = stage.start(model="gpt-5.5", env={**stage.launch.env, "HIVE_SOCKET": "the-socket"})
    provider.run(stage.playing({"shell": "touch made"}, {"shell": "echo $HIVE_SOCKET"}))
    assert not (stage.cwd / "made").exists()
    assert "the-socket" in stage.host.shown("output")
    assert stage.model.requests[-1].model == "gpt-5.5"
    assert not {"web_search", "spawn_agent", "request_user_input"} & set(stage.model.requests[-1].tools)


@real
@pytest.mark.parametrize("trust", ["trusted", "untrusted"])
def test_a_folder_that_the_user_distrusts_stays_so(stage, trust):
    (stage.cwd / ".codex").mkdir()
    (stage.cwd / ".codex/config.toml").write_text('model = "gpt-5.5"\n')
    add_settings(stage, f'[projects.{json.dumps(str(stage.root))}]\ntrust_level = "{trust}"\n')
    stage.provider.run(mail("hello"))
    assert (stage.model.requests[-1].model == "gpt-5.5") == (trust == "trusted")


@real
def test_the_users_own_mcp_server_stays_and_is_gated(stage):
    command = shlex.join(["env", "GREETING=hello", *GREETER.command])
    server = f'command = "sh"\nargs = ["-c", {json.dumps(command)}]\nrequired = true\n'
    add_settings(stage, f'[mcp_servers.own]\n{server}default_tools_approval_mode = "approve"\n')
    stage.start(mcp=GREETER).run(stage.playing({"mcp": "own:greet"}, {"mcp": "greeter:greet"}))
    assert [call.input["server"] for call in stage.host.calls] == ["own", "greeter"]


@real
def test_other_tools_are_judged_and_a_patch_that_does_not_apply_has_failed(stage):
    patch = "*** Begin Patch\n*** Update File: gone\n@@\n-a\n+b\n*** End Patch"
    steps = [script(f"await tools.apply_patch({json.dumps(patch)})"), script('await tools.view_image({path: "a.png"})')]
    stage.provider.run(stage.playing(*steps, {"shell": "pwd", "input": {"workdir": ".."}}))
    *files, shell = stage.host.calls
    assert [(call.tool, Path(call.input["path"]).name) for call in files] == [("edit", "gone"), ("read", "a.png")]
    assert Path(shell.cwd).resolve() == stage.root
    assert stage.host.ended[0][1]


@real
def test_with_no_account_at_openai_it_asks_for_a_login(stage):
    (stage.home / ".codex/config.toml").write_text("features = { plugins = false, apps = false }\n")
    with pytest.raises(FaultError, match="codex login"):
        stage.provider.run(mail("hello"))


@real
def test_a_subscriptions_limit_tells_when_it_lifts(stage):
    lifts = int(time.time()) + 3600
    limit = {"used-percent": 100, "window-minutes": 300, "reset-at": lifts}
    headers = {f"x-codex-primary-{name}": value for name, value in limit.items()}
    body = {"error": {"type": "usage_limit_reached", "resets_at": lifts}}
    result = stage.provider.run(stage.playing({"status": 429, "headers": headers, "body": body}))
    assert result == Result(Outcome.RATE_LIMITED, result.text, pytest.approx(3600, abs=60))
