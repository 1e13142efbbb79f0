"""What is peculiar to the provider for any ACP agent."""

import json
from dataclasses import replace

import pytest

from hive_harness.providers import FaultError, Launch, Outcome, Result, Verdict
from hive_harness.providers.acp import AcpProvider, in_policy_terms
from tests.providers.host import PATIENCE, eventually
from tests.providers.stages import GREETER, mail, on


@pytest.mark.parametrize(
    ("told", "calls"),
    [
        ({"kind": "execute", "title": "ls -l"}, [("bash", "ls -l")]),
        ({"kind": "execute", "title": "List", "rawInput": {"command": ["/bin/sh", "-c", "ls"]}}, [("bash", "ls")]),
        ({"kind": "move", "locations": [{"path": "a"}, {"path": "/b"}]}, [("write", "/w/a"), ("write", "/b")]),
        ({"kind": "edit", "content": [{"type": "diff", "path": "/a", "oldText": "x"}]}, [("edit", "/a")]),
        ({"kind": "edit", "content": [{"type": "diff", "path": "/a", "oldText": None}]}, [("write", "/a")]),
        ({"kind": "search"}, [("grep", "/w")]),
        ({"kind": "read", "title": "something"}, [("unnamed_read", None)]),
        ({"title": "hive_send_mail"}, [("mcp", None)]),
        ({"kind": "fetch", "rawInput": "junk"}, [("webfetch", None)]),
    ],
)
def test_calls_in_the_policys_terms(told, calls):
    mapped = in_policy_terms(told, "/w", "hive")
    assert [(call.tool, call.input.get("command") or call.input.get("path")) for call in mapped] == calls


def test_it_needs_a_command(tmp_path):
    with pytest.raises(FaultError, match="no `command`"):
        AcpProvider.check(Launch(tmp_path, {}, "", tmp_path))


@on("acp")
@pytest.mark.parametrize("command", ["cat", "true", "sh -c 'echo hello; exit 1'"])
def test_a_program_that_is_no_agent_is_a_fault(stage, command):
    with pytest.raises(FaultError, match="cannot start"):
        stage.start(command=command).run(mail("hello"))


@on("acp")
def test_the_model_is_chosen_by_the_agents_own_option(stage):
    stage.start(model="clever").run(mail("hello"))
    assert stage.model.requests[-1].model == "clever"
    with pytest.raises(FaultError, match="`model`"):
        stage.start(model="nope").run(mail("hello"))


@on("acp")
def test_an_unchanged_prompt_is_told_once(stage):
    stage.provider.run(mail("hello"))
    stage.start(stage.host.sessions[-1]).run(mail("hello"))
    assert stage.heard().count("You are Ada.") == 1


@pytest.mark.clis  # The protocol's own package is the outside program here.
@on("acp")
def test_all_that_is_sent_fits_the_protocols_schema(stage):
    from acp import schema

    stage.start(model="clever", mcp=GREETER).run(stage.doing())
    stage.start(stage.host.sessions[-1], mcp=GREETER)
    running = stage.begin_long_work()
    stage.provider.interrupt()
    running.result(PATIENCE)
    models = {
        "initialize": schema.InitializeRequest,
        "session/new": schema.NewSessionRequest,
        "session/load": schema.LoadSessionRequest,
        "session/set_config_option": schema.SetSessionConfigOptionSelectRequest,
        "session/prompt": schema.PromptRequest,
        "session/cancel": schema.CancelNotification,
        None: schema.RequestPermissionResponse,
    }
    messages = list(map(json.loads, (stage.root / "received.jsonl").read_text().splitlines()))
    assert {message.get("method") for message in messages} == set(models)
    for message in messages:
        sent = message.get("params") or message["result"]
        parsed = models[message.get("method")].model_validate(sent)
        assert (message["jsonrpc"], parsed.model_dump(by_alias=True, exclude_unset=True)) == ("2.0", sent)


@on("acp")
def test_a_cost_that_is_told_after_the_turn_counts(stage):
    stage.start(env={**stage.launch.env, "LATE_COST": "1"}).run(mail("hello"))
    eventually(lambda: stage.host.spent.usd == 1.25)


@on("opencode")
def test_a_real_agent_works_by_its_command_alone(stage):
    settings = {
        "OPENCODE_CONFIG_CONTENT": json.dumps({"permission": {"*": "ask"}}),
        "OPENCODE_SERVER_PASSWORD": "made-up",
    }
    stage.kind, stage.launch = AcpProvider, replace(stage.launch, env={**stage.launch.env, **settings})
    stage.host.gate = lambda call: Verdict("denied" not in call.input.get("command", ""), "not that one")
    steps = [{"shell": "touch made"}, {"mcp": "greeter:greet"}, {"shell": "touch denied"}, {"text": "done"}]
    assert stage.start(command="opencode acp", mcp=GREETER).run(stage.playing(*steps)) == Result(Outcome.DONE, "done")
    assert [call.tool for call in stage.host.calls] == ["bash", "mcp", "bash"]
    assert [path.name for path in stage.cwd.iterdir()] == ["made"]
    assert "not that one" in stage.heard()
    assert stage.host.spent.usd > 0
