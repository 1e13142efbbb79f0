"""What every provider promises within a turn. The tests of one provider share its program and its session."""

import socket
import sys
import threading

import pytest

from hive_harness.providers import Outcome, Result, ToolCall, Verdict
from tests.clis.fixtures import CLIS
from tests.clis.mock_model import TOKENS_IN, TOKENS_OUT
from tests.providers import stages
from tests.providers.host import PATIENCE, eventually
from tests.providers.stages import GREETER, on, where

DONE = Result(Outcome.DONE, "done")

managed = where(stages.is_managed, "warm")
takes_turns = where(stages.takes_turns, "warm")
converses = where(stages.converses, "warm")
gated = where(lambda traits: traits.gated, "warm")
real = on(*CLIS, fixture="warm")


@converses
def test_mcp_tools_are_there_from_the_first_turn_and_judged_once(warm):
    assert warm.provider.run(warm.playing({"mcp": "greeter:greet", "input": {"n": 1}}, {"text": "done"})) == DONE
    assert [(call.tool, call.input) for call in warm.host.calls] == [
        ("mcp", {"server": "greeter", "tool": "greet", "n": 1})
    ]
    assert GREETER.env["GREETING"] in warm.heard()
    assert GREETER.env["GREETING"] in warm.host.shown("output")


@managed
def test_work_happens_in_the_cwd_and_environment_and_ends_with_the_final_text(warm):
    assert warm.provider.run(warm.doing('echo "$AGENT_ID" | tee who >&2', "fertig ✓")) == Result(
        Outcome.DONE, "fertig ✓"
    )
    assert (warm.cwd / "who").read_text() == "ada\n"


@managed
def test_the_shell_reaches_the_hive_command_its_socket_and_the_outbox(warm):
    for folder in ("bin", "ada"):
        (warm.root / folder).mkdir()
    call = "import os, socket; s = socket.socket(socket.AF_UNIX); s.connect(os.environ['HIVE_SOCKET']); s.send(b'hi')"
    (warm.root / "bin/hive").write_text(f"#!{sys.executable}\n{call}\n")
    (warm.root / "bin/hive").chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(warm.launch.env["HIVE_SOCKET"])
        listener.listen()
        listener.setblocking(False)
        warm.provider.run(warm.doing('hive && touch "$AGENT_DIR/mail.json"'))
        with listener.accept()[0] as connection:
            assert connection.recv(2) == b"hi"
    assert (warm.root / "ada/mail.json").exists()


@managed
def test_output_is_shown(warm):
    warm.provider.run(warm.doing("expr 6 \\* 7"))
    assert "42" in warm.host.shown("output")


@managed
def test_a_failure_is_a_result_and_the_next_turn_works(warm):
    result = warm.provider.run(warm.failing("out of cheese"))
    assert result.outcome is Outcome.FAILED
    assert "out of cheese" in result.text
    assert warm.provider.run(warm.doing()) == DONE


@managed
def test_an_interrupt_ends_the_turn_and_not_the_next(warm):
    running = warm.begin_long_work()
    warm.provider.interrupt()
    assert running.result(PATIENCE).outcome is Outcome.FAILED
    eventually(lambda: "sleep" not in warm.host.living_names())
    assert warm.provider.run(warm.doing()) == DONE


@takes_turns
@pytest.mark.parametrize("form", ["@{path}", "read @{path} now", "/clear", "/help", " /init {path}", "!cat {path}"])
def test_mail_stays_text(warm, form):
    private = warm.root / "private.txt"
    private.write_text("the-private-words")
    text = form.format(path=private)
    assert warm.provider.run(warm.doing(text=text)) == DONE
    assert text.strip() in warm.heard()
    assert "the-private-words" not in warm.heard()


@gated
@pytest.mark.parametrize("command", ["touch made", "ls", """echo "it's" '$x' \\"; true\necho `pwd` ^!"""])
def test_an_allowed_call_is_judged_once_and_runs(warm, command):
    warm.provider.run(warm.doing(command))
    [call] = warm.host.calls
    assert (call.tool, call.input["command"], call.cwd, call.subagent) == ("bash", command, str(warm.cwd), None)
    assert (warm.cwd / "made").exists() or command != "touch made"


@gated
def test_files_are_written_and_read_through_the_gate(warm):
    path = warm.cwd / "notes.md"
    warm.provider.run(warm.playing({"write": "notes.md", "content": "one\n"}, {"read": "notes.md"}))
    reading = ("bash", None) if warm.name == "codex" else ("read", str(path))
    assert [(call.tool, call.input.get("path")) for call in warm.host.calls] == [("write", str(path)), reading]
    assert path.read_text() == "one\n"


@gated
@pytest.mark.parametrize(
    "step",
    [
        {"shell": "touch denied"},
        {"shell": "cat secret"},
        {"write": "denied", "content": "x"},
        {"read": "secret"},
        {"mcp": "greeter:greet"},
    ],
    ids=["shell", "safe-shell", "write", "read", "mcp"],
)
def test_a_denied_call_does_not_run_and_the_agent_learns_why_and_goes_on(warm, step, request):
    (warm.cwd / "secret").write_text("the-secret-words")
    reason = f"not on Fridays, {request.node.callspec.id}"
    warm.host.gate = lambda call: Verdict(False, reason)
    assert warm.provider.run(warm.playing(step, {"text": "done"})) == DONE
    assert not (warm.cwd / "denied").exists()
    assert reason in warm.heard()
    assert "the-secret-words" not in warm.heard()
    assert (len(warm.host.calls), warm.host.ended) == (1, [])


@gated
def test_a_gate_that_raises_denies(warm):
    def broken(call: ToolCall) -> Verdict:
        raise RuntimeError("the policy fell over")

    warm.host.gate = broken
    assert warm.provider.run(warm.doing("touch unjudged")) == DONE
    assert not (warm.cwd / "unjudged").exists()
    assert "the policy fell over" in warm.heard()


@gated
def test_a_turn_that_waits_for_a_person_can_be_interrupted(warm):
    decided = threading.Event()
    warm.host.gate = lambda call: Verdict(decided.wait(PATIENCE * 2), "approved too late")
    running = warm.begin(warm.doing("touch late"))
    eventually(lambda: warm.host.calls)
    warm.provider.interrupt()
    assert running.result(PATIENCE).outcome is Outcome.FAILED
    decided.set()
    assert warm.provider.run(warm.doing()) == DONE
    assert not (warm.cwd / "late").exists()


@gated
def test_each_call_is_reported_when_it_ends_and_equal_calls_have_one_name(warm):
    failing, long = {"shell": "echo no; exit 3"}, f"true {'x' * 300}\ntrue"
    steps = [failing, {"shell": f"{long} 1"}, failing, {"shell": f"{long} 2"}, {"read": "missing"}]
    warm.provider.run(warm.playing(*steps, {"mcp": "greeter:greet", "input": {"n": 0}}))
    names, failures = zip(*warm.host.ended, strict=True)
    assert failures == (True, False, True, False, True, True)
    assert names[0] == names[2] == "bash: echo no; exit 3"
    assert len(set(names)) == 5
    assert all(len(name) < 250 and "\n" not in name for name in names)


@converses
def test_cached_tokens_are_a_part_of_the_input(warm):
    warm.provider.run(warm.playing({"shell": "true"}, {"text": "done", "cached": 30}))
    spent = warm.host.spent
    assert (spent.input_tokens, spent.cached_tokens, spent.output_tokens) == (2 * TOKENS_IN, 30, 2 * TOKENS_OUT)


@real
def test_usage_comes_after_each_model_call_with_its_model(warm):
    release = threading.Event()
    running = warm.begin(warm.playing({"shell": "true"}, {"text": "done", "until": release}))
    eventually(lambda: warm.host.usage)
    [usage] = warm.host.usage
    release.set()
    assert (usage.input_tokens, usage.output_tokens) == (TOKENS_IN, TOKENS_OUT)
    assert (usage.usd is None) == (warm.name in ("codex", "gemini"))
    assert running.result(PATIENCE) == DONE
    assert usage.model == warm.model.requests[-1].model
    assert len(warm.host.usage) == 2


@converses
def test_an_interrupt_from_a_usage_report_stops_the_spending(warm):
    warm.host.on_usage = warm.provider.interrupt
    turn = warm.playing({"shell": "true"}, {"shell": "touch overrun", "delay": 1}, {"text": "done"})
    assert warm.begin(turn).result(PATIENCE).outcome is Outcome.FAILED
    assert not (warm.cwd / "overrun").exists()
    assert warm.name == "acp" or warm.host.spent.input_tokens == TOKENS_IN


@converses
@pytest.mark.parametrize("headers", [{"retry-after": "1"}, {"retry-after": "3600"}], ids=["short", "long"])
def test_a_rate_limit_is_not_a_failure(warm, headers):
    running = warm.begin(warm.playing({"status": 429, "headers": headers}))
    assert running.result(PATIENCE).outcome is Outcome.RATE_LIMITED
    assert "429" in warm.host.shown("notice")
    assert warm.provider.run(warm.doing()) == DONE


@converses
def test_a_correction_reaches_the_next_model_call_and_the_turn_keeps_its_past(warm):
    (warm.cwd / "go").unlink(missing_ok=True)
    waiting = {"shell": "touch waits; until test -e go; do sleep 0.05; done; rm waits"}
    running = warm.begin(warm.playing({"shell": "expr 1200 + 34"}, waiting, {"text": "wrong"}, text="the-first-plan"))
    eventually((warm.cwd / "waits").exists)
    calls = len(warm.model.requests)
    assert warm.provider.steer(warm.model.play({"text": "corrected"}) + " @x, `use tabs`")
    (warm.cwd / "go").touch()
    assert running.result(PATIENCE) == Result(Outcome.DONE, "corrected")
    heard = [request.conversation for request in warm.model.requests[calls:]]
    assert (len(heard) <= 2, heard[-1].count("`use tabs`")) == (True, 1)
    assert ("the-first-plan" in heard[-1], "1234" in heard[-1]) == (True, True)
    assert not warm.provider.steer("too late")
    (warm.cwd / "waits").unlink(missing_ok=True)


@converses
@pytest.mark.parametrize("step", [{"text": "wrong"}, {"shell": "true"}], ids=["last-call", "more-to-come"])
def test_a_correction_during_a_model_call_is_not_lost(warm, step):
    release, calls = threading.Event(), len(warm.model.requests)
    running = warm.begin(warm.playing(step | {"until": release}, {"shell": "true", "delay": 0.5}, {"text": "wrong"}))
    eventually(lambda: len(warm.model.requests) > calls)
    assert warm.provider.steer(warm.model.play({"text": "corrected"}))
    release.set()
    assert running.result(PATIENCE) == Result(Outcome.DONE, "corrected")
    assert len(warm.model.requests) - calls <= 3
    assert warm.provider.run(warm.doing()) == DONE


@takes_turns
def test_large_mail_reaches_the_program(warm):
    text = "日本語 " * 20_000
    warm.provider.run(warm.doing(text=text))
    assert text in warm.heard()


@managed
def test_a_background_child_does_not_hold_the_turn(warm):
    # OpenCode's shell tool waits, up to its own time limit, for whatever holds its output.
    command = "tail -f /dev/null >/dev/null 2>&1 &" if warm.name == "opencode" else "tail -f /dev/null &"
    assert warm.begin(warm.doing(command)).result(PATIENCE).outcome is Outcome.DONE
