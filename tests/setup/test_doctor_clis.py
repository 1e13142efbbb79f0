"""What `hive doctor` says of the CLIs' versions, of who pays, and of fallbacks."""

import json
import sys

import pytest

from hive_harness.base.processes import ProcessId
from hive_harness.providers import installed
from hive_harness.providers.installed import CLAUDE, CODEX
from tests.providers.stages import HERE


def said(team, check, status=0):
    found = json.loads(team.run("doctor", "--json", status=status).stdout)
    return [f"{one['level']}: {one['text']}; {one['fix']}" for one in found if one["check"] == check]


def test_each_program_is_asked_once_and_an_old_one_is_a_problem_unless_it_is_allowed(team, stand_in):
    stand_in("claude", f"echo x >> asked; echo '{CLAUDE.oldest} (Claude Code)'")
    stand_in("codex", "echo codex-cli 0.99.0")
    for name, provider in [("ada", "claude"), ("bob", "claude"), ("eve", "codex")]:
        team.add(name, provider=provider)
    recent, old = said(team, "version", status=1)
    assert recent.startswith(f"ok: Claude Code {CLAUDE.oldest} at ")
    assert f"too old for eve: version {CODEX.oldest} or newer is needed; {CODEX.update}" in old
    assert team.file("asked") == "x\n"
    team.configure(old_cli="allow")
    assert said(team, "version")[1].startswith("note: Codex 0.99.0")


def test_an_old_cli_is_refused_until_it_is_allowed(team, stand_in):
    stand_in("claude", (HERE / "old_cli.py").read_text(), f"{sys.executable} -S")
    team.add("ada", provider="claude")
    team.up()
    team.hive.send("ada", "hello")
    assert 'old_cli = "allow"' in team.eventually(lambda: team.alerts("fault"))[0].fix
    team.add("ada", old_cli="allow")
    team.eventually(lambda: len(team.events("turn_started")) > 1)
    team.eventually(lambda: not any("too old" in alert.text for alert in team.alerts()))


@pytest.mark.parametrize(("script", "why"), [("echo sk-secret", "printed no version"), ("exit 3", "status 3")])
def test_a_program_that_tells_no_version_gets_a_note(team, stand_in, script, why):
    stand_in("claude", script)
    team.add("ada", provider="claude")
    [note] = said(team, "version")
    assert (note[:5], why in note, "sk-secret" in note) == ("note:", True, False)


def test_a_program_that_hangs_is_ended(team, stand_in, monkeypatch):
    monkeypatch.setattr(installed, "VERSION_TIMEOUT", 1)
    stand_in("claude", "sleep 1000 & echo $! > pid; wait")
    team.add("ada", provider="claude")
    assert "took over 1 s" in said(team, "version")[0]
    team.eventually(lambda: not ProcessId.of(int(team.file("pid"))))


def test_it_says_who_pays_and_shows_no_key(team, user, stand_in, monkeypatch):
    stand_in("claude", f"echo {CLAUDE.oldest}")
    team.add("ada", provider="claude")
    assert said(team, "billing")[0].startswith("note: who pays for Claude Code (ada) is unknown")
    (user / ".claude").mkdir()
    (user / ".claude/.credentials.json").write_text('{"claudeAiOauth": {}}')
    assert said(team, "billing")[0].startswith("ok: a subscription pays for Claude Code (ada)")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    team.add("bob", provider="claude", env={"CLAUDE_CODE_USE_BEDROCK": "1"})
    key, cloud = said(team, "billing")
    assert key.startswith("note: an API key pays for Claude Code (ada), from ANTHROPIC_API_KEY; you also have a subs")
    assert "Bedrock pays for Claude Code (bob)" in cloud
    assert "made-up-key" not in team.run("doctor").stdout


def test_a_fallback_is_checked_before_it_is_needed(team, stand_in):
    stand_in("claude", f"echo {CLAUDE.oldest}")
    team.configure(fallback=["codex"])
    team.add("ada", provider="claude"), team.add("bob", provider="claude"), team.add("program", "cat")
    [missing] = said(team, "fallback")
    assert missing.startswith("note: codex, a fallback of ada, bob, would be skipped: the program 'codex' is not on")
    stand_in("codex", f"echo {CODEX.oldest}")
    team.add("ada", budget={"usd": 5})
    no_price, ready = said(team, "fallback")
    assert "of ada, would be skipped: " in no_price
    assert "the price of codex is unknown; under [prices]" in no_price
    assert ready.startswith("ok: codex, a fallback of bob, is ready")
    assert "Codex (ada's fallback, bob's fallback)" in said(team, "billing")[1]
    stand_in("codex", "echo 0.1.0")
    assert "too old for ada's fallback, bob's fallback" in said(team, "version", status=1)[1]


def test_a_fault_of_the_agent_is_not_blamed_on_its_fallback(team, stand_in):
    stand_in("claude", f"echo {CLAUDE.oldest}"), stand_in("codex", f"echo {CODEX.oldest}")
    team.add("ada", provider="claude", fallback=["codex"], env={"KEY": "${NOT_SET_ANYWHERE}"})
    assert said(team, "fallback", status=1) == []
