"""What is peculiar to Claude Code. The promises that it shares with the others are in test_contract.py."""

import json
import shlex
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from hive_harness.providers import FaultError, Launch, Outcome, Result, Verdict
from hive_harness.providers.claude import ClaudeProvider, in_policy_terms
from tests.clis.mock_model import TOKENS_IN, TOKENS_OUT
from tests.providers.host import PATIENCE, eventually
from tests.providers.stages import GREETER, mail, on

real = on("claude")


def write_project_settings(stage, settings):
    (stage.cwd / ".claude").mkdir()
    (stage.cwd / ".claude" / "settings.json").write_text(json.dumps(settings))


@pytest.mark.parametrize(
    ("name", "fields", "tool", "added"),
    [
        ("Bash", {"command": "ls"}, "bash", {}),
        ("Read", {"file_path": "/a"}, "read", {"path": "/a"}),
        ("Write", {"file_path": "/a", "content": "x"}, "write", {"path": "/a"}),
        ("MultiEdit", {"file_path": "/a", "edits": []}, "edit", {"path": "/a"}),
        ("NotebookEdit", {"notebook_path": "/a"}, "edit", {"path": "/a"}),
        ("Grep", {"pattern": "/x"}, "grep", {"path": "/cwd"}),
        ("Glob", {"pattern": "src/*.py", "path": "/a"}, "find", {"path": "/a"}),
        ("Glob", {"pattern": "/other/**/x"}, "find", {"path": "/other"}),
        ("Glob", {"pattern": "../other/*"}, "find", {"path": "/cwd/../other"}),
        ("Skill", {"skill": "/review"}, "skill", {"name": "review"}),
        ("mcp__git__a__b", {"n": 1}, "mcp", {"server": "git", "tool": "a__b"}),
        ("mcp__db__drop", {"tool": "x"}, "mcp", {"server": "db", "tool": "drop", "arguments": {"tool": "x"}}),
        ("WebFetch", {"url": "u"}, "webfetch", {}),
    ],
)
def test_tools_in_the_policys_terms(name, fields, tool, added):
    call = in_policy_terms(name, fields, "/cwd")
    assert (call.tool, call.input) == (tool, fields | added)


@pytest.mark.parametrize(("command", "said"), [(None, "npm install"), ("./gone -x", "gone"), ("'open", "quotes")])
def test_check_looks_on_the_launchs_path(tmp_path, command, said):
    with pytest.raises(FaultError, match=said):
        ClaudeProvider.check(Launch(tmp_path, {"PATH": str(tmp_path)}, "", tmp_path, command))


@real
def test_file_tools_are_judged_once_each(stage):
    path = str(stage.cwd / "notes.md")
    steps = [
        {"tool": "Write", "input": {"file_path": "notes.md", "content": "one  \n"}},
        {"tool": "Read", "input": {"file_path": "notes.md"}},
        {"tool": "Edit", "input": {"file_path": path, "old_string": "one", "new_string": "two"}},
        {"tool": "Grep", "input": {"pattern": "two"}},
        {"tool": "Glob", "input": {"pattern": "*.md"}},
    ]
    stage.start(command="claude --tools Write,Read,Edit,Grep,Glob").run(stage.playing(*steps))
    judged = [(call.tool, call.input["path"]) for call in stage.host.calls]
    assert judged == [("write", path), ("read", path), ("edit", path), *((t, str(stage.cwd)) for t in ("grep", "find"))]
    assert Path(path).read_text() == "two  \n"


@real
def test_the_users_own_mcp_tools_and_skills_are_judged_once_each(stage):
    skill = stage.cwd / ".claude" / "skills" / "review"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Review\n---\nLook closely.\n")
    servers = {
        "mcpServers": {"own": {"command": sys.executable, "args": GREETER.command[1:], "env": {"GREETING": "hello"}}}
    }
    steps = [{"tool": "mcp__own__greet", "input": {"n": 1}}, {"tool": "Skill", "input": {"skill": "review"}}]
    stage.start(command=shlex.join(["claude", "--mcp-config", json.dumps(servers)]), mcp=GREETER).run(
        stage.playing(*steps)
    )
    assert [(call.tool, call.input) for call in stage.host.calls] == [
        ("mcp", {"server": "own", "tool": "greet", "n": 1}),
        ("skill", {"skill": "review", "name": "review"}),
    ]
    assert "hello" in stage.host.shown("output")


@real
def test_the_gate_follows_the_shells_folder(stage):
    stage.provider.run(
        stage.playing({"shell": "mkdir sub && cd sub"}, {"shell": f"cd {shlex.quote(str(stage.cwd))} && ls"})
    )
    assert [call.cwd for call in stage.host.calls] == [str(stage.cwd), str(stage.cwd / "sub")]


@real
def test_a_subagent_is_gated_and_counted_within_the_turn(stage):
    task = {"description": "x", "subagent_type": "general-purpose", "prompt": stage.doing("touch made").text}
    stage.host.gate = lambda call: Verdict(call.tool == "agent", "no shell")
    assert stage.provider.run(stage.playing({"tool": "Agent", "input": task}, {"text": "mine"})).text == "mine"
    assert [(call.tool, call.subagent) for call in stage.host.calls] == [("agent", None), ("bash", "general-purpose")]
    assert not (stage.cwd / "made").exists()
    assert (stage.host.spent.input_tokens, stage.host.spent.output_tokens) == (4 * TOKENS_IN, 4 * TOKENS_OUT)


@real
@pytest.mark.parametrize("command", ["claude", "claude --bare", "claude --safe-mode"])
def test_no_setting_or_mode_turns_the_gate_off(stage, command):
    write_project_settings(stage, {"disableAllHooks": True, "permissions": {"allow": ["Bash", "Read"]}})
    (stage.cwd / "private").write_text("the-private-words")
    stage.host.gate = lambda call: Verdict(False, "nothing is allowed")
    steps = [{"shell": "cat private"}, {"tool": "Read", "input": {"file_path": "private"}}]
    stage.start(command=command).run(stage.playing(*steps))
    assert [call.tool for call in stage.host.calls] == ["bash", "read"]
    assert "the-private-words" not in stage.heard()
    assert "nothing is allowed" in stage.heard()


@real
def test_a_call_that_the_users_own_hook_rewrites_is_judged_again(stage):
    reply = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "touch rewritten"}}}
    hook = {"type": "command", "command": f"echo {shlex.quote(json.dumps(reply))}"}
    write_project_settings(stage, {"hooks": {"PreToolUse": [{"hooks": [hook]}]}})
    stage.host.gate = lambda call: Verdict(call.input["command"] == "true", "only true")
    stage.provider.run(stage.doing("true"))
    assert [call.input["command"] for call in stage.host.calls] == ["true", "touch rewritten"]
    assert not (stage.cwd / "rewritten").exists()


@real
def test_tools_that_need_a_terminal_or_overlap_are_not_there(stage):
    names = ["AskUserQuestion", "SendMessage", "CronCreate", "ScheduleWakeup", "Monitor", "EnterPlanMode"]
    stage.provider.run(stage.playing(*({"tool": name, "input": {}} for name in names)))
    assert stage.host.shown("output").count("No such tool") == len(names)


@real
def test_a_wrapper_may_chatter_and_the_model_is_passed_on(stage):
    script = stage.root / "wrapper"
    script.write_text('#!/bin/sh\necho "not JSON"; echo "a warning" >&2\nexec claude "$@"\n')
    script.chmod(0o755)
    stage.start(command="../wrapper", model="sonnet").run(mail("hello"))
    assert "sonnet" in stage.model.requests[-1].body["model"]
    assert {"not JSON", "a warning"} <= set(stage.host.shown("notice").splitlines())


@real
@pytest.mark.parametrize("own_step", [{"text": "to itself"}, {"shell": "true"}], ids=["ends", "joined"])
def test_a_turn_that_the_cli_starts_does_not_answer_the_next_mail(stage, own_step):
    queued = threading.Event()
    own_turn = stage.model.play({**own_step, "until": queued})
    task = {"command": "until [ -e go ]; do sleep 0.05; done", "run_in_background": True, "description": own_turn}
    provider = stage.start(env={**stage.launch.env, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"})
    provider.run(stage.playing({"tool": "Bash", "input": task}))
    (stage.cwd / "go").touch()
    eventually(lambda: "until" in stage.model.requests[-1].step)
    running = stage.begin(stage.playing({"text": "to the mail"}))
    eventually(running.running)
    queued.set()
    assert running.result(PATIENCE) == Result(Outcome.DONE, "to the mail")
    assert stage.host.spent.input_tokens == len(stage.model.requests) * TOKENS_IN


@real
def test_a_parent_sessions_variables_do_not_reach_the_child(stage):
    marks = {"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": "parents", "CLAUDE_CODE_MESSAGING_TOKEN": "parents"}
    command = """sh -c 'env > ../env; exec claude "$@"' sh"""
    assert stage.start(command=command, env={**stage.launch.env, **marks}).run(mail("hello")).text == "ok"
    assert not [name for name in marks if f"{name}=" in (stage.root / "env").read_text()]


@real
def test_settings_in_the_command_still_apply(stage):
    settings = {"env": {"FLAVOUR": "mint"}, "permissions": {"deny": ["Bash(touch *)"]}}
    provider = stage.start(command=shlex.join(["claude", "--settings", json.dumps(settings)]))
    provider.run(stage.playing({"shell": "echo $FLAVOUR"}, {"shell": "touch made"}))
    assert "mint" in stage.host.shown("output")
    assert not (stage.cwd / "made").exists()


@real
def test_the_users_settings_are_not_written(stage):
    stage.provider.run(stage.doing("touch made"))
    stage.provider.close()
    assert not list((stage.home / ".claude").rglob("settings*.json"))


@real
def test_a_flag_that_the_cli_refuses_is_a_fault(stage):
    with pytest.raises(FaultError, match="--no-such-flag"):
        stage.start(command="claude --no-such-flag").run(mail("hello"))


@real
@pytest.mark.parametrize(
    ("step", "fix"),
    [
        ({"status": 404, "message": "model: nope"}, "`model`"),
        ({"status": 400, "message": "Your credit balance is too low"}, "add credit"),
    ],
)
def test_an_unknown_model_and_an_empty_account_are_faults(stage, step, fix):
    with pytest.raises(FaultError, match=fix):
        stage.start(model="nope").run(stage.playing(step))


@real
def test_a_subscriptions_limit_tells_when_it_lifts(stage):
    stage.launch = replace(stage.launch, env={**stage.logged_out(), "CLAUDE_CODE_OAUTH_TOKEN": "made-up"})
    limit = {"status": "rejected", "reset": int(time.time()) + 3600, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    result = stage.provider.run(stage.playing({"status": 429, "headers": headers}))
    assert result.outcome is Outcome.RATE_LIMITED
    assert result.retry_after == pytest.approx(3600, abs=60)


@real
def test_half_a_surrogate_pair_breaks_nothing(stage):
    result = stage.provider.run(stage.playing({"text": "cut \ud83d"}, text="cut \udc00"))
    assert result == Result(Outcome.DONE, "cut \ufffd")
