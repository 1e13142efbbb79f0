"""What every provider promises. Its traits decide which of the promises are its own."""

import threading
import uuid
from collections.abc import Callable
from dataclasses import replace

import pytest

from hive_harness.providers import (
    FaultError,
    Outcome,
    Result,
    Style,
    ToolCall,
    Traits,
    Verdict,
    load_provider,
    provider_names,
)
from tests.clis.mock_model import TOKENS_IN, TOKENS_OUT
from tests.providers.host import PATIENCE, eventually
from tests.providers.stages import STAGES, mail

LONG_WORK = "touch begun; exec sleep 600"


def where(applies: Callable[[Traits], bool]) -> pytest.MarkDecorator:
    cases = [
        pytest.param(name, marks=kind.marks) for name, kind in STAGES.items() if applies(load_provider(name).traits)
    ]
    return pytest.mark.parametrize("stage", cases, indirect=True)


every = where(lambda traits: True)
unmanaged = where(lambda traits: traits.style is Style.UNMANAGED)
managed = where(lambda traits: traits.style is not Style.UNMANAGED)
takes_turns = where(lambda traits: traits.style is Style.TURNS)
converses = where(lambda traits: traits.style is Style.TURNS and not traits.one_message)
gated = where(lambda traits: traits.gated)


def begin_long_work(stage):
    running = stage.begin(stage.doing(LONG_WORK, text="the long work"))
    eventually(lambda: stage.host.processes and (stage.cwd / "begun").exists())
    return running


def test_every_provider_has_a_stage():
    assert set(provider_names()) <= set(STAGES)


@every
def test_nothing_starts_before_a_turn(stage):
    stage.kind.check(stage.launch)
    stage.provider.interrupt()
    stage.provider.close()
    assert not stage.host.processes


@unmanaged
def test_an_unmanaged_agent_refuses_to_run(stage):
    with pytest.raises(FaultError):
        stage.provider.run(mail("hello"))
    assert not stage.host.processes


@managed
def test_a_large_system_prompt_reaches_the_program(stage):
    prompt = "Größe " * 40_000 + "end of the prompt"  # More than one argument of a command may hold.
    stage.start(system_prompt=prompt).run(stage.doing())
    assert prompt in stage.heard()


@takes_turns
def test_large_mail_reaches_the_program(stage):
    text = "日本語 " * 20_000
    stage.provider.run(stage.doing(text=text))
    assert text in stage.heard()


@managed
def test_work_happens_in_the_cwd_and_environment_and_ends_with_the_final_text(stage):
    provider = stage.start(env={**stage.launch.env, "AGENT_ID": "ada"})
    assert provider.run(stage.doing('echo "$AGENT_ID" | tee who >&2', "fertig ✓")) == Result(Outcome.DONE, "fertig ✓")
    assert (stage.cwd / "who").read_text() == "ada\n"


@managed
def test_output_is_shown(stage):
    stage.provider.run(stage.doing("echo $((6 * 7))"))
    assert "42" in stage.host.shown("output")


@managed
def test_a_failure_is_a_result_and_the_next_turn_works(stage):
    result = stage.provider.run(stage.failing("out of cheese"))
    assert result.outcome is Outcome.FAILED
    assert "out of cheese" in result.text
    assert stage.provider.run(stage.doing()) == Result(Outcome.DONE, "done")


@managed
def test_a_missing_program_is_a_fault(stage):
    with pytest.raises(FaultError, match="no-such-program"):
        stage.start(command="no-such-program --flag").run(mail("hello"))


@managed
def test_an_interrupt_ends_the_turn_and_not_the_next(stage):
    running = begin_long_work(stage)
    stage.provider.interrupt()
    assert running.result(PATIENCE).outcome is Outcome.FAILED
    assert stage.provider.run(stage.doing()) == Result(Outcome.DONE, "done")


@managed
def test_an_interrupt_during_start_up_is_not_lost(stage):
    stage.host.on_spawn = stage.provider.interrupt
    assert stage.begin(stage.doing(LONG_WORK)).result(PATIENCE).outcome is Outcome.FAILED


@managed
def test_a_crash_fails_the_turn_and_not_the_next(stage):
    running = begin_long_work(stage)
    stage.host.kill_program()
    result = running.result(PATIENCE)
    assert result.outcome is Outcome.FAILED
    assert "signal 9" in result.text
    assert stage.provider.run(stage.doing()) == Result(Outcome.DONE, "done")


@managed
def test_a_background_child_does_not_hold_the_turn(stage):
    assert stage.begin(stage.doing("sleep 600 &")).result(PATIENCE).outcome is Outcome.DONE


@managed
def test_close_leaves_no_process_and_no_file(stage):
    stage.provider.run(stage.doing())
    stage.provider.close()
    assert [process.poll() for process in stage.host.processes] == [0]
    eventually(lambda: not stage.host.living())
    assert not list(stage.cwd.iterdir())


@takes_turns
@pytest.mark.parametrize("form", ["@{path}", "read @{path} now", "/clear", "/context {path}", "!cat {path}"])
def test_mail_stays_text(stage, form):
    private = stage.root / "private.txt"
    private.write_text("the-private-words")
    text = form.format(path=private)
    assert stage.provider.run(stage.doing(text=text)) == Result(Outcome.DONE, "done")
    assert text in stage.heard()
    assert "the-private-words" not in stage.heard()


@gated
def test_an_allowed_call_is_judged_once_and_runs(stage):
    stage.provider.run(stage.doing("touch made"))
    [call] = stage.host.calls
    assert (call.tool, call.input["command"], call.cwd, call.subagent) == ("bash", "touch made", str(stage.cwd), None)
    assert (stage.cwd / "made").exists()


@gated
def test_a_denied_call_does_not_run_and_the_agent_learns_why(stage):
    stage.host.gate = lambda call: Verdict(False, "not on Fridays")
    assert stage.provider.run(stage.doing("touch made")).outcome is Outcome.DONE
    assert not (stage.cwd / "made").exists()
    assert "not on Fridays" in stage.heard()
    assert len(stage.host.calls) == 1


@gated
def test_a_gate_that_raises_denies(stage):
    def broken(call: ToolCall) -> Verdict:
        raise RuntimeError("the policy fell over")

    stage.host.gate = broken
    assert stage.provider.run(stage.doing("touch made")).outcome is Outcome.DONE
    assert not (stage.cwd / "made").exists()
    assert "the policy fell over" in stage.heard()


@gated
def test_a_turn_that_waits_for_a_person_can_be_interrupted(stage):
    decided = threading.Event()
    stage.host.gate = lambda call: Verdict(decided.wait(PATIENCE * 2), "approved too late")
    running = stage.begin(stage.doing("touch made"))
    eventually(lambda: stage.host.calls)
    stage.provider.interrupt()
    assert running.result(PATIENCE).outcome is Outcome.FAILED
    decided.set()
    assert stage.provider.run(stage.doing()) == Result(Outcome.DONE, "done")
    assert not (stage.cwd / "made").exists()


@converses
def test_one_process_holds_the_conversation(stage):
    stage.provider.run(stage.doing(text="the first mail"))
    assert stage.provider.run(stage.doing(answer="second")).text == "second"
    assert "the first mail" in stage.heard()
    assert (len(stage.host.processes), len(stage.host.sessions)) == (1, 1)
    assert stage.host.shown("text") == "done\nsecond"


@converses
def test_the_conversation_is_named_before_its_first_turn_ends(stage):
    begin_long_work(stage)
    assert len(stage.host.sessions) == 1


@converses
def test_a_resumed_conversation_gets_the_changed_prompt(stage):
    stage.provider.run(stage.doing(text="the first mail"))
    stage.start(stage.host.sessions[-1], system_prompt="You are Grace.").run(stage.doing())
    assert "the first mail" in stage.heard()
    assert "You are Grace." in stage.heard()
    assert "You are Ada." not in stage.heard()


@converses
def test_a_program_killed_while_idle_resumes_without_failing_a_turn(stage):
    stage.provider.run(stage.doing(text="the first mail"))
    stage.host.kill_program()
    assert stage.provider.run(stage.doing()) == Result(Outcome.DONE, "done")
    assert "the first mail" in stage.heard()
    assert len(set(stage.host.sessions)) == 1


@converses
def test_a_program_killed_in_a_turn_resumes_and_its_tokens_count(stage):
    stage.provider.run(stage.doing(text="the first mail"))
    running = begin_long_work(stage)
    stage.host.kill_program()
    running.result(PATIENCE)
    stage.provider.run(stage.doing())
    assert "the first mail" in stage.heard()
    assert stage.host.spent.input_tokens == 5 * TOKENS_IN


@converses
def test_spend_neither_drops_nor_doubles(stage):
    stage.provider.run(stage.doing())
    price = stage.host.spent.usd
    assert price > 0

    def resume() -> None:
        stage.start(stage.host.sessions[-1])

    for turns, before in enumerate([lambda: None, stage.host.kill_program, resume, stage.host.kill_program], 2):
        before()
        stage.provider.run(stage.doing())
        spent = stage.host.spent
        assert (spent.input_tokens, spent.output_tokens) == (turns * 2 * TOKENS_IN, turns * 2 * TOKENS_OUT)
        assert spent.usd == pytest.approx(turns * price)


@converses
@pytest.mark.parametrize("stale", [str(uuid.UUID(int=7, version=4)), "thread-of-another-cli", "--help"])
def test_a_stale_id_opens_a_new_conversation(stage, stale):
    assert stage.start(stale).run(stage.doing()) == Result(Outcome.DONE, "done")
    assert stage.host.sessions[-1] != stale
    assert "opening a new one" in stage.host.shown("notice")


@converses
def test_no_login_is_a_fault(stage):
    stage.launch = replace(stage.launch, env=stage.logged_out())
    with pytest.raises(FaultError, match="log in"):
        stage.provider.run(stage.doing())


@converses
def test_a_refused_key_is_a_fault_without_many_retries(stage):
    with pytest.raises(FaultError, match="401"):
        stage.provider.run(stage.playing({"status": 401}))
    assert len(stage.model.requests) <= 3
    assert stage.provider.run(stage.doing()) == Result(Outcome.DONE, "done")


@converses
@pytest.mark.parametrize("headers", [{}, {"retry-after": "3600"}], ids=["short", "long"])
def test_a_rate_limit_is_not_a_failure(stage, headers):
    running = stage.begin(stage.playing({"status": 429, "headers": headers}))
    assert running.result(PATIENCE).outcome is Outcome.RATE_LIMITED
    assert "429" in stage.host.shown("notice")
    assert stage.provider.run(stage.doing()) == Result(Outcome.DONE, "done")
