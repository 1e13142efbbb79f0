import os
import pty
import subprocess
import sys

import pytest

from hive_harness import __version__
from tests.team import HIVE, eventually

HOSTILE = "\x1b]0;title\x07\x1b[2J [red]x[/red] {x} \u202e\nHive-Event: 999\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["send", "dnaa", "x"], "nearest: dana"),
        (["send", "dana", "x", "--act", "shout"], "use one of request"),
        (["send", "dana", "x", "--reply-to", "nothing"], "no message"),
        (["send", "dana", "x", "--act", "inform", "--wait"], "no answer to wait for"),
        (["agent", "add", "Bad Id"], "is not an id"),
        (["agent", "add", "dana", "--set", "role=[x"], "quotes"),
        (["thread", "nothing"], "no message"),
        (["thread", "\udcff"], "no message"),
        (["agent", "add", "dana", "--cwd", "\udcff"], "not UTF-8"),
        (["ack", "nothing"], "no message"),
        (["logs", "nobody"], "no agent"),
        (["approve", "nothing"], "no approval"),
        (["state", "get", "app:nothing"], "not set"),
        (["permissions", "check", "dana", "bash", "ls"], "not a JSON object"),
        (["--home", "/nonexistent", "status"], "hive init"),
        (["--home", "/dev/null/x", "init"], "Not a directory"),
    ],
)
def test_bad_input_gets_one_line(team, arguments, said):
    team.add("dana")
    done = team.run(*arguments, status=1)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert said in done.stderr


@pytest.mark.parametrize(
    "arguments", [["stauts"], ["send", "ada"], ["send", "ada", "--wiat"], ["agent", "add", "a", "--set", "x"]]
)
def test_wrong_usage_exits_with_2(team, arguments):
    assert "Usage" in team.run(*arguments, status=2).stderr


def test_listings_as_json(team):
    team.run("agent", "add", "ada", "--command", "cat", "--cwd", "..", "--set", "env.A=1", "--set", "idle_timeout=5")
    message = team.run("send", "ada", "-", stdin="- a list\r\n").stdout.strip()
    [entry], status = team.json("agent", "list"), team.json("status")
    assert (entry["provider"], entry["cwd"]) == ("command", str(team.cwd.parent))
    assert (status["supervisor"], status["needs_you"], status["agents"][0]["unread"]) == (None, [], 1)
    assert team.json("inbox", "ada") == team.json("thread", message)
    assert team.json("inbox", "ada")[0]["body"] == "- a list\r\n"
    assert team.json("agent", "show", "ada")["env"] == ["A"]
    assert [event["kind"] for event in team.json("log", "--agent", "ada")] == ["agent_added", "message"]
    assert {finding["level"] for finding in team.json("doctor")} == {"ok", "note"}


def test_a_body_may_start_with_a_dash(team, hive):
    team.add("ada")
    team.run("send", "ada", "- help with this")
    assert hive.inbox("ada")[0].body == "- help with this"


def test_hostile_text_stays_text_in_the_terminal_and_in_git(team, hive):
    team.add("ada", "cat; printf '\\033[2J'", role=HOSTILE)
    team.up()
    message = hive.send("ada", HOSTILE, subject=HOSTILE)
    team.answer_to(message)
    team.committed()
    for arguments in (["thread", message.id], ["log"], ["logs", "ada"], ["agent", "list"], ["prompt", "ada"]):
        shown = team.run(*arguments).stdout
        assert "[red]x[/red] {x}" in shown
        assert not set(shown) & set("\x1b\x07\u202e")
    assert "\x1b" not in team.git("log") + team.ask("ada", "x")
    assert ": 999" not in team.git("log", "--format=%(trailers)")


@pytest.mark.parametrize("command", ["down", "agent add eve", "release x", "approve x", "trust", "pause ada", "init"])
def test_the_operators_commands_refuse_inside_an_agent(team, command):
    team.add("ada")
    said = team.run(*command.split(), status=1, env={"AGENT_ID": "ada", "HIVE_ROOT": str(team.root)}).stderr
    assert "is for the operator" in said


def test_an_external_agent_acts_as_itself(team, hive):
    team.add("ada")
    team.add("bob")
    job, inside = hive.send("ada", "?"), {"AGENT_ID": "ada"}
    assert job.id in team.run("inbox", env=inside).stdout
    team.run("send", "human", "!", "--reply-to", job.id, env=inside)
    team.run("ack", job.id, env=inside)
    assert [(message.sender, message.act) for message in hive.inbox()] == [("ada", "done")]
    assert "cannot write for bob" in team.run("state", "set", "k", "1", "--agent", "bob", status=1, env=inside).stderr


def test_edit_commits_and_reports_a_mistake(team):
    team.add("ada")
    team.run("agent", "edit", "ada", env={"VISUAL": "sed -i s/^name:.*/name:\\ Ada/"})
    assert "name: Ada" in team.git("show", "HEAD:agents/ada/identity.md")
    assert "identity.md:2" in team.run("agent", "edit", "ada", status=1, env={"VISUAL": "sed -i s/Ada/[Ada/"}).stderr


def test_logs_follow(team, hive):
    team.add("ada", "echo some output")
    follower = team.start("logs", "-f", "ada")
    team.up()
    hive.send("ada", "go")
    eventually(lambda: "some output" in follower.stdout.readline())


def test_doctor_finds_a_missing_program_and_lists_what_is_not_committed(team):
    team.add("ada", "no-such-claude", provider="claude")
    (team.root / "agents/ada/.env").write_text("KEY=1")
    shown = team.run("doctor", status=1).stdout
    assert "no-such-claude" in shown
    assert "agents/ada/.env is not committed" in shown


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(team, no_color, is_coloured):
    team.add("ada", paused=True)
    ours, theirs = pty.openpty()
    env = {**os.environ, "NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([*HIVE, "--home", team.home, "status"], stdout=theirs, env=env, check=True)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert (b"paused" in shown, b"\x1b[" in shown) == (True, is_coloured)


def test_version_and_completion(team):
    team.add("ada")
    assert __version__ in team.run("--version").stdout
    assert "_HIVE_COMPLETE" in team.run("completion", "zsh").stdout
    env = {"_HIVE_COMPLETE": "bash_complete", "COMP_WORDS": "hive pause a", "COMP_CWORD": "2"}
    assert team.run(env=env).stdout.split() == ["plain,ada"]


def test_help_loads_no_hive():
    said = subprocess.run(
        [sys.executable, "-X", "importtime", *HIVE[1:], "--help"], capture_output=True, text=True, check=True
    )
    assert "send" in said.stdout
    assert not [name for name in ("git", "rich", "ruamel", "sqlite3", "numpy") if name in said.stderr]


def test_an_agent_is_shown_in_words(team):
    settings = ["--set", "sandbox.hide=[/a, /b]", "--set", "budget.turns_per_day=3", "--set", "env={A: x, B: y}"]
    team.run("agent", "add", "ada", "--command", "cat", *settings)

    head = team.run("agent", "show", "ada").stdout.split("\n\n")[0]
    facts = dict(line.split(maxsplit=1) for line in head.splitlines())

    assert facts["sandbox"] == "network: true; hide: /a, /b"
    assert (facts["budget"], facts["env"]) == ("turns_per_day: 3", "A, B")
    assert "blind_spots" not in facts
