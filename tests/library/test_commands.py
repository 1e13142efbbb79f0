import os
import pty
import subprocess

import pytest

from tests.library.shelf import ROUTES, UNTIDY, agent, from_git, write
from tests.team import HIVE


@pytest.mark.parametrize("supervised", [False, True])
@from_git
def test_from_a_source_to_an_agent_with_each_step_in_history(team, shelf, supervised):
    shelf.commit({"a/b/critique.md": UNTIDY, "routes/SKILL.md": ROUTES, "routes/old.md": "old"})
    if supervised:
        team.up()
    assert "2 elements" in team.run("library", "sources", "add", shelf.url).stdout
    [hit] = team.json("library", "search", "api", "--type", "agent")
    assert (hit["name"], hit["type"], hit["source"], hit["place"]) == ("API-Critic", "agent", "github", shelf.url)
    team.run("agent", "add", "ada", "--template", "api-critic", "--set", "env.A=b")
    team.committed()
    shelf.commit({"a/b/critique.md": UNTIDY + "New.\n", "routes/old.md": None})
    assert f"shadows github ({shelf.url}), which differs" in team.run("library", "search", "--all", "critic").stdout
    assert [entry["name"] for entry in team.json("library", "outdated")] == ["API-Critic", "routes"]
    assert "API-Critic" in team.run("library", "outdated").stdout
    team.run("library", "update")
    assert (team.json("library", "outdated"), "New." in team.run("prompt", "ada").stdout) == ([], True)
    team.committed()
    team.run("library", "sources", "remove", shelf.url)
    team.committed()
    assert team.json("library", "sources")[1] == {
        "name": "github",
        "display_name": "Git repositories",
        "priority": 2,
        "places": [],
    }
    history = team.history("library", "agents/ada/identity.md")
    assert {line.split(":")[0] for line in history} == {"human"}
    assert [line.split()[1] for line in history] == ["Add", "Install", "Install", "ada", "Update", "Update", "ada"]


def test_consent_by_flag_and_on_a_terminal(team):
    write(team.cwd, {".claude/agents/a.md": agent("a", 'command: "echo \\e[2Jhi"')})
    refused = team.run("agent", "add", "ada", "--template", "a", status=1).stderr
    assert (refused.count("\n"), "--yes" in refused, "echo" in refused, "\x1b" in refused) == (1, True, True, False)
    for answer, status in [(b"n\n", 1), (b"y\n", 0)]:
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        command = [*HIVE, "--home", team.home, "agent", "add", "ada", "--template", "a"]
        assert subprocess.run(command, cwd=team.cwd, stdin=theirs, stderr=theirs).returncode == status
        assert (b"sets `command`" in os.read(ours, 10_000), bool(team.hive.agents())) == (True, not status)
        os.close(ours)
        os.close(theirs)
    assert "sets `command`" in team.run("agent", "add", "bob", "--template", "a", "--yes").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("library install reviwer", "nearest: reviewer"),
        ("agent add ada --template dev", "the name of the team"),
        ("agent add ada --template coder --set max_attempts=x", "max_attempts"),
        ("agent add ../ada --template coder", "not an id"),
        ("library update nothing", "not installed"),
        ("library search --source nowhere", "Unknown source: nowhere"),
        ("library sources order local local", "Duplicate"),
        ("library sources remove nowhere", "not one of the git sources"),
        ("library sources add file://me:made-up@/shelf", "holds a password"),
        ("library sources add -- --option", "not a git URL"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(team, arguments, cause):
    [line] = team.run(*arguments.split(), status=1).stderr.splitlines()
    assert (cause in line, team.events("library_changed"), team.hive.agents()) == (True, [], [])


def test_a_dead_source_is_a_warning(team, tmp_path):
    assert "dead" in team.run("library", "sources", "add", "../dead").stderr
    done = team.run("library", "search", "coder")
    assert (str(tmp_path / "dead") in done.stderr, "collection" in done.stdout) == (True, True)
    team.run("library", "sources", "remove", tmp_path / "dead")
    assert "dead" not in team.run("library", "search", "coder").stderr


def test_looking_needs_no_hive_and_changing_is_for_the_operator(team, tmp_path):
    env = {"HIVE_HOME": str(tmp_path / "none"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert "reviewer" in team.run("library", "search", env=env).stdout
    assert not (tmp_path / "none").exists()
    team.add("ada")
    assert "reviewer" in team.run("library", "search", env={"AGENT_ID": "ada"}).stdout
    assert "for the operator" in team.run("library", "install", "coder", env={"AGENT_ID": "ada"}, status=1).stderr


def test_sources_are_not_changed_while_the_settings_are_broken(team, shelf):
    path = team.root / "hive.toml"
    path.write_text(broken := path.read_text().replace("git_sources = []", 'git_sources = "one"'))
    assert "fix it first" in team.run("library", "sources", "add", shelf.url, status=1).stderr
    assert path.read_text() == broken
