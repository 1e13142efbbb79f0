"""The real command, on a pseudo-terminal."""

import subprocess
import sys

from tests import scripted
from tests.team import eventually
from tests.tui.driving import Terminal


def test_with_no_terminal_it_says_so_in_one_line(team):
    done = team.run("top", status=1)
    assert (done.stdout, done.stderr.count("\n"), "needs a terminal" in done.stderr) == ("", 1, True)


def test_it_is_the_operators(team):
    team.add("ada")
    assert "is for the operator" in team.run("top", status=1, env={"AGENT_ID": "ada"}).stderr


def test_help_does_not_load_textual():
    code = "import sys, hive_harness.cli.agents; sys.exit('textual' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_escape_of_an_agent_reaches_the_terminal(team, hive):
    team.add("ada")
    hive.send("human", "\x1b]0;title\x07 the end", sender="ada", act="query")
    with Terminal(team.home) as terminal:
        terminal.shows(r"\x1b]0;title\x07 the end")
        assert terminal.quit() == 0
        assert b"\x1b]0;title" not in terminal.raw


def test_text_that_is_typed_ahead_is_not_taken_for_commands(team, hive):
    team.add("ada")
    with Terminal(team.home) as terminal:
        terminal.shows("p pause")
        terminal.type("squit, pause it\x13")
        terminal.shows("Sent to ada")
    assert [message.body for message in hive.inbox("ada")] == ["quit, pause it"]


def test_a_broken_file_opens_at_its_line_and_the_edit_is_committed(team, tmp_path):
    team.add("ada")
    identity = team.root / "agents/ada/identity.md"
    good = identity.read_text()
    identity.write_text("---\nname: [ada\n---\n")
    (tmp_path / "good").write_text(good + "Fixed.\n")
    editor = tmp_path / "nano"
    editor.write_text(f'#!/bin/sh\necho "opened $1 $2"; read answer; cp {tmp_path}/good "$3"\n')
    editor.chmod(0o755)
    with Terminal(team.home, {"EDITOR": f"{editor} -w"}) as terminal:
        terminal.shows("e edit")
        terminal.type("e")
        terminal.shows("opened -w +2")
        terminal.type("\n")
        terminal.shows("No alerts")
        assert terminal.quit() == 0
    assert "Fixed." in team.git("show", "HEAD:agents/ada/identity.md")


def test_a_missing_editor_and_a_refused_takeover_are_one_line_each(team):
    team.add("ada", "true")
    with Terminal(team.home, {"EDITOR": "no-such-editor"}) as terminal:
        terminal.shows("e edit")
        terminal.type("e")
        terminal.shows("was not found; set $EDITOR")
        terminal.type("t")
        terminal.shows("has no terminal UI")
        assert terminal.quit() == 0


def test_a_takeover_has_the_terminal_and_gives_it_back(team, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    team.add("ada", provider="scripted")
    team.up()
    team.ask("ada", "[]")
    with Terminal(team.home) as terminal:
        terminal.shows("t take over")
        terminal.type("t")
        terminal.shows(f"conversation-1 {team.cwd}")
        eventually(lambda: team.status_of("ada")["status"] == "paused")
        (team.cwd / "leave").touch()
        terminal.shows("ada is back at work")
        assert terminal.quit() == 0
