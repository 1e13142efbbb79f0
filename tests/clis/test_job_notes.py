"""What the real Claude Code is given from memory, and what it can do about it."""

import pytest

from tests.memory.team import repository
from tests.memory.test_turn_notes import CARD, given
from tests.team import Team


@pytest.mark.clis
def test_claude_code_gets_a_jobs_note_and_replaces_it(tmp_path, claude_env, mock_model):
    with Team(tmp_path, env=claude_env) as team:
        repository(team.cwd)
        team.add("ada", provider="claude"), team.add("bob")
        team.hive.memory.add(CARD, "bob")
        team.up()
        assert given(team, "Hello") == []
        correct = {"mcp": "hive:memory_add", "input": {"text": "A retry is now safe", "replaces": "bob:2"}}
        assert given(team, "Fix the retry " + mock_model.play(correct, {"text": "ok"})) == ["bob:2"]
        assert f"{CARD} (agents/bob/memory.md:2" in mock_model.requests[-1].conversation
        assert [hit["agent"] for hit in team.json("memory", "search", "retry")] == ["ada"]
        team.run("verify")
