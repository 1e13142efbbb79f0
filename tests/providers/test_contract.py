"""What every provider promises about starting, ending and resuming. Its traits decide which promises are its own.

Some CLIs take ten seconds to start, so a test here checks all that one start can show.
"""

import shlex
import signal
import subprocess
import sys
import uuid
from dataclasses import replace

import pytest

from hive_harness.providers import FaultError, Outcome, Result, load_provider, provider_names
from tests.clis.fixtures import CLIS
from tests.clis.mock_model import TOKENS_IN, TOKENS_OUT
from tests.providers.host import PATIENCE, eventually
from tests.providers.stages import GREETER, HERE, LONG_WORK, STAGES, converses, is_managed, mail, on, where

DONE = Result(Outcome.DONE, "done")
SETTINGS = (".codex/config.toml", ".gemini/settings.json", ".config/opencode/opencode.json")


def opening_with(turn, words):
    return replace(turn, opening=lambda: words)


def test_every_provider_has_a_stage():
    assert set(provider_names()) <= set(STAGES)


def test_loading_every_provider_imports_no_protocol_package():
    code = "import sys, hive_harness.providers as p; [*map(p.load_provider, p.provider_names())]; print(*sys.modules)"
    assert not {"acp", "pydantic", "asyncio"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


@where(lambda traits: True)
def test_nothing_starts_before_a_turn(stage):
    stage.kind.check(stage.launch)
    stage.provider.interrupt()
    stage.provider.close()
    assert not stage.host.processes


@where(lambda traits: not is_managed(traits))
def test_an_unmanaged_agent_refuses_to_run(stage):
    with pytest.raises(FaultError):
        stage.provider.run(mail("hello"))
    assert not stage.host.processes


@where(is_managed)
def test_a_missing_program_is_a_fault(stage):
    with pytest.raises(FaultError, match="no-such-program"):
        stage.start(command="no-such-program --flag").run(mail("hello"))


@where(is_managed)
def test_a_large_prompt_arrives_and_close_leaves_no_process_and_no_file(stage):
    prompt = "Größe " * 40_000 + "@../heard ${x} end of the prompt"  # More than one argument of a command may hold.
    settings = {path: path.read_text() for name in SETTINGS if (path := stage.root / "home" / name).exists()}
    assert stage.start(system_prompt=prompt, mcp=GREETER).run(stage.doing()) == DONE
    assert prompt in stage.heard()
    stage.provider.close()
    assert [process.poll() for process in stage.host.processes] == [
        128 + signal.SIGTERM if stage.name == "gemini" else 0
    ]
    eventually(lambda: not stage.host.living())
    assert not list(stage.cwd.iterdir())
    assert {path: path.read_text() for path in settings} == settings


@where(is_managed)
def test_an_interrupt_during_start_up_is_not_lost(stage):
    stage.host.on_spawn = stage.provider.interrupt
    assert stage.begin(stage.doing(LONG_WORK)).result(PATIENCE).outcome is Outcome.FAILED
    stage.host.on_spawn = lambda: None
    assert stage.provider.run(stage.doing()) == DONE


@where(lambda traits: is_managed(traits) and not converses(traits))
def test_a_crash_fails_the_turn_and_not_the_next(stage):
    running = stage.begin_long_work()
    stage.host.kill_program()
    assert running.result(PATIENCE) == Result(Outcome.FAILED, "the command was killed by signal 9")
    assert stage.provider.run(stage.doing()) == DONE


@where(converses)
def test_a_crash_fails_the_turn_and_the_next_resumes_its_session(stage):
    running = stage.begin_long_work()
    assert len(stage.host.sessions) == 1
    # These two tell of a model call only when its tools, or its turn, have ended.
    lost = int(stage.name in ("opencode", "acp"))
    eventually(lambda: lost or stage.host.usage)
    if stage.name == "claude":  # It saves its session in batches. Killed before the first, it has none to resume.
        eventually(
            lambda: any("tool_use" in path.read_text() for path in stage.home.glob(".claude/projects/*/*.jsonl"))
        )
    stage.host.kill_program()
    result = running.result(PATIENCE)
    assert result.outcome is Outcome.FAILED
    assert "signal 9" in result.text
    assert stage.provider.run(stage.doing()) == DONE
    assert "the long work" in stage.heard()
    assert len(stage.host.sessions) == 1
    assert stage.host.spent.input_tokens == (3 - lost) * TOKENS_IN


@where(converses)
def test_a_session_and_its_spend_outlast_a_kill_and_a_new_prompt(stage):
    stage.provider.run(opening_with(stage.doing(text="the first mail"), "the first opening"))
    price = stage.host.spent.usd
    assert bool(price) == (stage.name not in ("codex", "gemini"))

    def resume() -> None:
        stage.start(stage.host.sessions[-1], system_prompt="You are Grace.")

    for turns, before in enumerate([lambda: None, stage.host.kill_program, resume], 2):
        before()
        assert stage.provider.run(opening_with(stage.doing(), "a later opening")) == DONE
        spent = stage.host.spent
        assert (spent.input_tokens, spent.output_tokens) == (turns * 2 * TOKENS_IN, turns * 2 * TOKENS_OUT)
        assert spent.usd == pytest.approx(turns * price)
    heard = stage.heard()
    assert (len(stage.host.processes), len(stage.host.sessions)) == (3, 1)
    assert stage.host.shown("text").split() == ["done"] * 4
    assert [words in heard for words in ("the first mail", "the first opening", "a later opening")] == [
        True,
        True,
        False,
    ]
    assert heard.count("You are Grace.") == 1
    assert heard.count("You are Ada.") == ("replace the earlier ones" in heard)


@where(converses)
def test_a_stale_id_opens_a_new_session(stage):
    stale = str(uuid.UUID(int=7, version=4))
    assert stage.start(stale).run(opening_with(stage.doing(), "the opening")) == DONE
    assert stage.host.sessions[-1] != stale
    assert "opening a new one" in stage.host.shown("notice")
    assert "the opening" in stage.heard()


@on("claude", "codex")
@pytest.mark.parametrize("stale", ["thread-of-another-cli", "--help"])
def test_an_id_of_the_wrong_form_is_stale_too(stage, stale):
    assert stage.start(stale).run(stage.doing()) == DONE


@where(converses)
def test_no_login_is_a_fault(stage):
    stage.launch = replace(stage.launch, env=stage.logged_out())
    with pytest.raises(FaultError, match="log in"):
        stage.provider.run(stage.doing())


@where(converses)
def test_junk_does_not_end_a_turn_and_a_refused_key_is_a_fault(stage):
    program = stage.launch.command or stage.name
    provider = stage.start(command=f"{shlex.join([sys.executable, str(HERE / 'chatter.py')])} {program}")
    assert provider.run(stage.doing("echo the-cue")) == DONE
    assert "not JSON" in stage.host.shown("notice")
    assert max(len(text) for _, text in stage.host.transcript) < 10_000
    assert stage.host.spent.input_tokens == 2 * TOKENS_IN
    with pytest.raises(FaultError, match=r"401.*log in"):
        provider.run(stage.playing({"status": 401}))
    assert len(stage.model.requests) <= 5


@pytest.mark.parametrize("name", CLIS)
def test_a_cli_that_is_missing_or_too_old_is_named_with_its_install_command(name, tmp_path):
    stage, install = STAGES["external"](name, tmp_path), load_provider(name).program.install
    stage.launch = replace(stage.launch, env={"PATH": str(tmp_path)})
    with pytest.raises(FaultError, match=f"'{name}' is not on .*; {install}"):
        stage.kind.check(stage.launch)
    (tmp_path / name).write_text(f"#!{sys.executable} -S\n{(HERE / 'old_cli.py').read_text()}")
    (tmp_path / name).chmod(0o755)
    with pytest.raises(FaultError, match=f"0.1.2 is too old.*; {install}"):
        stage.provider.run(mail("hello"))
    (tmp_path / name).write_text("#!/bin/sh\necho unknown option >&2; exit 2\n")
    with pytest.raises(FaultError, match=f"unknown option.*{install}"):
        stage.provider.run(mail("hello"))
    stage.clean_up()


@pytest.mark.parametrize("name", CLIS)
def test_the_oldest_version_that_is_accepted_is_the_one_that_is_tested(name):
    assert f"{name.upper()}_OLDEST := {load_provider(name).program.oldest}\n" in (HERE / "../../Makefile").read_text()
