"""A night with nobody there: real CLIs, and vendors that fail."""

import re
import sys

import pytest

from tests.clis import troubles as t
from tests.clis.mock_model_dialects import Anthropic, Responses
from tests.clis.test_mixed_team import PROJECT, play_by_mail, pytest_passes, team

__all__ = ["team"]

pytestmark = [pytest.mark.clis, pytest.mark.timeout(400)]
WEEK = 7 * 86400


def test_a_run_finishes_through_overloads_a_dropped_connection_an_empty_reply_and_a_weekly_limit(
    team, hive, mock_model, tmp_path
):
    for name, text in PROJECT.items():
        (team.cwd / name).write_text(text)
    for arguments in (["init", "-qb", "trunk"], ["add", "."], ["commit", "-qm", "Start"]):
        team.git(*arguments, cwd=team.cwd)
    team.configure(fallback=["gemini"], max_attempts=2, notify="cat >> woken")
    # More of each than a CLI retries by itself.
    leads_troubles = [*[t.OVERLOADED] * 9, *[t.DROPPED] * 5, t.EMPTY, t.EMPTY]
    on_codex = [{"shell": "sed -i 's/a - b/a + b/' calc.py"}]

    def steps_for(name, mail):
        if name != "lead":
            return [{"shell": "echo add > CHANGES"}, {"text": "add is fixed"}]
        if not team.events("task_added"):
            return [{"mcp": "hive:task_add", "input": {"title": "Fix add", "owner": "coder-1"}}]
        if "add is fixed" not in mail:
            return [{"text": "assigned"}]
        return [{"shell": "hive merge coder-1"}, {"text": "It is merged."}]

    play_by_mail(mock_model, steps_for)
    by_mail = mock_model.choose

    def choose(asked, body):
        step = by_mail(asked, body)
        if asked.tools and isinstance(asked, Responses):
            return on_codex.pop() if on_codex else t.codex_weekly_limit(WEEK)
        is_troubled = asked.tools and isinstance(asked, Anthropic) and leads_troubles
        return leads_troubles.pop(0) if is_troubled else step

    mock_model.choose = choose
    check = f"{sys.executable} -m pytest -q -p no:cacheprovider"
    providers = ["--provider", "claude", "--provider", "coder-1=codex"]
    shown = team.run("run", "Make the tests pass", "--team", "pair", "--check", check, *providers).stdout
    assert ("It is merged." in shown, "2 files changed" in shown, leads_troubles) == (True, True, [])
    team.git("clone", "-qb", "hive/main", team.cwd, tmp_path / "result")
    assert pytest_passes(check, tmp_path / "result")
    assert {event.get("cause") for event in team.events("turn_ended")} == {None, "outage", "empty", "quota"}
    assert re.search(r"coder-1 +codex → gemini .* codex is out of quota until", team.run("cost").stdout)
    leads, [*_, handover] = ([r for r in mock_model.requests if name in r.model] for name in ("claude", "gemini"))
    assert leads[-1].conversation.count("Mail for you") == 2
    assert all(words in handover.conversation for words in ("Fix add", "a + b/' calc.py", "calc.py | 2 +-"))
    # The one alert comes at the start, and says that the tests fail.
    assert re.findall(r'"kind": "(\w+)"', (team.home / "woken").read_text()) == ["check"]
    assert (team.alerts(), team.processes()) == ([], [])


def test_mail_that_is_too_long_for_codex_spoils_no_later_job(team, hive, mock_model):
    def choose(asked, body):
        step = by_script(asked, body)
        return t.OPENAI_TOO_LONG if len(mock_model.requests[-1].conversation) > 900_000 else step

    by_script, mock_model.choose = mock_model.choose, choose
    team.add("ada", provider="codex")
    team.up()
    huge, small = hive.send("ada", "word " * 185_000), hive.send("ada", mock_model.play({"text": "fine"}))
    assert (team.answer_to(huge).act, team.answer_to(small).body) == ("refuse", "fine")
    assert max(len(request.conversation) for request in mock_model.requests) < 1_000_000


def test_claude_gets_a_new_session_after_a_refusal_and_is_steered_in_its_turn(team, hive, mock_model):
    team.add("ada", provider="claude", max_attempts=1)
    team.up()
    team.ask("ada", "the first job")
    mock_model.troubles = [t.BLOCKED] * 2
    job = hive.send("ada", mock_model.play({"shell": "echo > begun; until test -e go; do sleep 0.1; done"}))
    team.file("begun")
    team.run("steer", "ada", mock_model.play({"text": "corrected"}))
    team.eventually(lambda: team.events("turn_steered"))
    (team.cwd / "go").touch()
    assert (team.answer_to(job).body, "the first job" in mock_model.requests[-1].conversation) == ("corrected", False)
    assert (len(team.events("turn_started")), team.status_of("ada")["context_tokens"]) == (3, 100)
