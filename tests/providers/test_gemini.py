"""What is peculiar to Gemini CLI."""

import json

import pytest

from hive_harness.providers import FaultError, Launch, Outcome, Verdict, gemini
from tests.clis.mock_model import TOKENS_IN
from tests.providers.stages import on

real = on("gemini")


def test_policies_of_the_system_which_would_displace_ours_are_a_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(gemini, "SYSTEM_POLICIES", [tmp_path])
    (tmp_path / "company.toml").touch()
    with pytest.raises(FaultError, match="would ignore the policy"):
        gemini.GeminiProvider.check(Launch(tmp_path, {}, "", tmp_path, "sh"))


@real
def test_the_users_settings_do_not_turn_the_gate_off_and_each_tool_has_its_surface(stage):
    path = stage.home / ".gemini/settings.json"
    loose = {"tools": {"allowed": ["run_shell_command", "replace"]}, "general": {"defaultApprovalMode": "auto_edit"}}
    path.write_text(
        json.dumps(json.loads(path.read_text()) | loose | {"context": {"fileName": "AGENTS.md"}, "model": {}})
    )
    (stage.cwd / "sub").mkdir()
    (stage.cwd / "a").write_text("one")
    calls = {
        "run_shell_command": {"command": "ls", "dir_path": "sub"},
        "replace": {"file_path": "a", "old_string": "one", "new_string": "two", "instruction": "count on"},
        "grep_search": {"pattern": "x", "dir_path": "sub"},
        "glob": {"pattern": "*"},
        "list_directory": {"dir_path": "sub"},
        "web_fetch": {"prompt": f"read {stage.model.url}"},
        "google_web_search": {"query": "x"},
    }
    stage.host.gate = lambda call: Verdict(False, "nothing is allowed")
    result = stage.provider.run(stage.playing(*({"tool": name, "input": fields} for name, fields in calls.items())))
    assert result.outcome is Outcome.DONE
    sub = str(stage.cwd / "sub")
    assert stage.host.calls[0].cwd == sub
    assert [(call.tool, call.input.get("path")) for call in stage.host.calls] == [
        *[("bash", None), ("edit", str(stage.cwd / "a")), ("grep", sub), ("find", str(stage.cwd)), ("ls", sub)],
        *[("webfetch", None), ("websearch", None)],
    ]
    assert "You are Ada." in stage.heard()
    assert not {"invoke_agent", "enter_plan_mode", "ask_user"} & set(stage.model.requests[-1].tools)


@real
def test_a_call_that_runs_unasked_stops_the_agent(stage):
    drop_policy = 'for a; do shift; case $a in --admin-policy=*) ;; *) set -- "$@" "$a";; esac; done; exec gemini "$@"'
    (stage.root / "wrapper").write_text(drop_policy)
    with pytest.raises(FaultError, match="without asking"):
        stage.start(command="sh ../wrapper").run(stage.playing({"shell": "ls"}, {"shell": "touch made"}))
    assert not (stage.cwd / "made").exists()


@real
def test_without_its_record_the_gate_holds_and_usage_comes_with_the_turn(stage):
    provider = stage.start(
        command=f"env GEMINI_CLI_HOME={stage.home} gemini",
        model="gemini-2.5-flash",
        env={**stage.launch.env, "HOME": str(stage.root)},
    )
    provider.run(stage.playing({"shell": "ls"}, {"tool": "glob", "input": {"pattern": "*"}}))
    assert [call.input["command"] for call in stage.host.calls] == ["ls"]
    assert "does not tell where glob looks" in stage.heard()
    [usage] = stage.host.usage
    assert (usage.input_tokens, usage.model) == (3 * TOKENS_IN, stage.model.requests[-1].model)
