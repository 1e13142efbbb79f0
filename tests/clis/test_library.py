"""An agent from a git URL, run by the real Claude Code against the mock model."""

import pytest

from tests.library.shelf import ROUTES, UNTIDY, Shelf
from tests.team import Team

pytestmark = pytest.mark.clis


def test_an_untidy_agent_from_git_answers_and_keeps_a_local_edit(tmp_path, claude_env, mock_model):
    shelf, file = Shelf(tmp_path / "shelf"), "plugins/web/agents/review/critique.md"
    shelf.commit({file: UNTIDY, "plugins/web/skills/routes/SKILL.md": ROUTES})
    with Team(tmp_path, env=claude_env) as team:
        team.run("library", "sources", "add", shelf.url)
        team.run("library", "install", "api-critic")
        team.run("agent", "add", "ada", "--template", "api-critic")
        team.up()
        skill = str(team.root / "library/skills/routes/SKILL.md")
        script = mock_model.play(
            {"tool": "Read", "input": {"file_path": skill}},
            {"shell": "touch forbidden"},
            {"shell": "hive memory add 'Routes are plural'"},
            {"text": "the routes are fine"},
        )
        assert team.ask("ada", script) == "the routes are fine"
        first, last = mock_model.requests[0], mock_model.requests[-1]
        assert all(part in first.system for part in ["/tasks/{id} and {{name}}", "plural nouns", skill])
        assert ("{quince}" in first.system + first.conversation, "{quince}" in last.conversation) == (False, True)
        assert not (team.cwd / "forbidden").exists()
        assert "Routes are plural" in (team.root / "agents/ada/memory.md").read_text()

        identity = team.root / "agents/ada/identity.md"
        identity.write_text(identity.read_text() + "Answer in French.\n")
        shelf.commit({file: UNTIDY + "Judge status codes too.\n"})
        assert [entry["name"] for entry in team.json("library", "outdated")] == ["API-Critic"]
        assert "Kept ada" in team.run("library", "update").stdout
        assert "status codes" in (team.root / "library/agents/api-critic.md").read_text()
        team.ask("ada", "once more")
        assert "Answer in French." in mock_model.requests[-1].system
