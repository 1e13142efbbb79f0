"""What each real CLI tells its own model to do asks nothing under the shipped policy."""

import re
from pathlib import Path

import pytest

from tests.clis.fixtures import CLIS
from tests.team import Team

pytestmark = [pytest.mark.clis, pytest.mark.timeout(400)]

LONG_OUTPUT = {"shell": "seq 1 30000"}


@pytest.fixture
def team(tmp_path, clis_env):
    (tmp_path / "scratch").mkdir()
    with Team(tmp_path, env=clis_env | {"TMPDIR": str(tmp_path / "scratch")}, patience=300) as team:
        team.configure(on_ask="deny")
        yield team


def test_no_call_that_a_cli_teaches_needs_approval(team, mock_model):
    for name in CLIS:
        team.add(name, provider=name)
    team.up()

    def play(name, *steps):
        """Gives all that the model has been told by the end."""
        assert team.ask(name, mock_model.play(*steps, {"text": "done"})) == "done"
        return mock_model.requests[-1].system + mock_model.requests[-1].conversation

    def path_in(told, middle):
        """The paths come from the CLI's own words, so that this fails when a CLI moves them."""
        return re.findall(rf"/[\w./-]*{middle}[\w./-]*\w", told)[-1]

    def script(call):
        return {"tool": "exec", "input": f"text(await tools.{call})"}

    told = play("claude", LONG_OUTPUT, {"tool": "ReportFindings", "input": {"findings": []}})
    notes = [path_in(told, "/.claude/projects/[^/]+/memor") + "/a.md"]
    assert "12345" in play("claude", {"write": notes[-1], "content": "a"}, reading(path_in(told, "/tool-results/")))

    message = {"tool": "send_message_to_user_async", "input": {"message": "a"}}
    told = play("codex", script("clock__curr_time({})"), script("list_mcp_resources({})"), message)
    skill = next(Path(path_in(told, "/skills/.syste")).glob("*/SKILL.md"))
    assert skill.read_text().splitlines()[1] in play("codex", {"read": str(skill)}).replace('\\\\\\"', '"')

    background = [{"tool": "list_background_processes", "input": {}}]
    told = play("gemini", *background, {"tool": "read_background_output", "input": {"pid": 1}})
    notes.append(path_in(told, "/memory/MEMORY"))
    play("gemini", {"write": notes[-1], "content": "a"}, {"read": notes[-1]})

    told = play("opencode", LONG_OUTPUT)
    notes.append(f"{team.env['TMPDIR']}/opencode/a.txt")
    assert "12345" in play("opencode", {"write": notes[-1], "content": "a"}, reading(path_in(told, "/tool-output/")))

    assert [event["subject"] for event in team.events("approval_asked")] == []
    assert [Path(note).read_text().strip() for note in notes] == ["a"] * 3
    team.eventually(lambda: len(team.events("turn_ended")) == 2 * len(CLIS))
    records = "".join(record for name in CLIS for record in team.records(name))
    tools = ("reportfindings", "clockcurr_time", "list_mcp_resources", "send_message_to_user_async")
    tools += ("list_background_processes", "read_background_output")
    assert ([tool for tool in tools if tool not in records], "denied" in records) == ([], False)

    assert "Do not retry it" in play("claude", {"shell": "git push"})
    team.eventually(lambda: len(team.events("turn_ended")) > 2 * len(CLIS))
    assert "git push (nobody is there to approve" in team.run("history", "--summary").stdout


def reading(path):
    return {"read": path, "input": {"offset": 12340, "limit": 10}}
