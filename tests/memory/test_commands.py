"""`hive memory`, as a user runs it."""

import contextlib
import functools
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from hive_harness import Hive
from hive_harness.operations import Client
from hive_harness.rpc import Server
from hive_harness.runtime.runner_pool import new_socket
from tests.memory.team import Team, repository
from tests.team import new_hive, run_in_process


@pytest.fixture
def team(tmp_path: Path) -> Team:
    hive = new_hive(tmp_path / "home")
    for agent_id in ("ada", "bob"):
        hive.ensure_agent(agent_id, provider="external", cwd=str(tmp_path))
    hive.close()
    return Team(hive.home)


def command(team: Team, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "hive_harness", "--home", str(team.home), "memory", *arguments]


def run(team: Team, *arguments: str, stdin: str = "", **env: str) -> subprocess.CompletedProcess[str]:
    return run_in_process(["--home", str(team.home), "memory", *arguments], stdin, os.environ | env, team.home)


def test_add_search_and_wake_up(team: Team) -> None:
    assert run(team, "add", "--force is never needed", "--agent", "ada").returncode == 0
    assert run(team, "add", "-", "--agent", "bob", stdin="from a pipe").returncode == 0
    [hit] = json.loads(run(team, "search", "--force", "--json").stdout)
    assert (hit["agent"], hit["line"]) == ("ada", 2)
    shown = f"{team.path('ada')}:2  ada  {hit['date']}\n  --force is never needed\n"
    assert run(team, "search", "force").stdout == shown
    assert run(team, "search", "force", "--agent", "bob").stdout == "No note matches.\n"
    assert "from a pipe (agents/bob/memory.md:2" in run(team, "wake-up", "bob").stdout
    log = subprocess.check_output(["git", "-C", team.layout.root, "log", "--format=%an: %s"], text=True)
    assert "human: bob notes: from a pipe" in log


def test_a_note_cannot_steer_the_terminal(team: Team) -> None:
    team.append("ada", "## \x1b]0;title\x07\n- needle \x1b[2J [red]\n")
    for output in (run(team, "search", "needle").stdout, run(team, "wake-up", "ada").stdout):
        assert "\x1b" not in output
        assert "needle \\x1b[2J [red]" in output


@pytest.mark.parametrize("arguments", [["add", "x"], ["add", "", "--agent", "ada"], ["search", "x", "--agent", "eve"]])
def test_misuse_is_one_line(team: Team, arguments: list[str]) -> None:
    done = run(team, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)


def test_inside_an_agent_the_commands_act_as_that_agent(team: Team) -> None:
    team.layout.agent_run("ada").mkdir(parents=True)
    team.layout.agent_run("ada").mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        server = Server(path := new_socket(team.layout, "ada"), functools.partial(Client, Hive(team.home), "ada"))
        stack.callback(server.close)
        env = {"AGENT_ID": "ada", "HIVE_ROOT": str(team.layout.root), "HIVE_SOCKET": path}
        assert run(team, "add", "my own", **env).returncode == 0
        assert run(team, "add", "not mine", "--agent", "bob", **env).returncode == 1
        assert json.loads(run(team, "search", "own", "--json", **env).stdout)[0]["agent"] == "ada"
        assert "my own" in run(team, "wake-up", **env).stdout
        assert json.loads(run(team, "mine", "--json", **env).stdout)["notes"] == 1


def test_mine_shows_a_bar_on_a_terminal(with_model: Team) -> None:
    with_model.append("ada", "- one\n- two\n")
    ours, theirs = pty.openpty()
    shown, env = b"", os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command(with_model, "mine"), stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert process.stdout.read() == b"The index holds 2 notes: 2 files changed, 2 embedded.\n"
    assert b"Embedding notes" in shown


def test_replace_forget_and_search_in_two_projects(team: Team, tmp_path: Path) -> None:
    shop, blog = repository(tmp_path / "shop"), repository(tmp_path / "blog")
    team.write("ada", "", cwd=shop), team.write("bob", "", cwd=blog)
    assert run(team, "add", "The port is 80", "--agent", "ada").stdout.endswith(f"It belongs to {shop}\n")
    shown = run(team, "add", "The port is 81", "--agent", "bob", "--general").stdout
    assert ("nearly the same as ada:1" in shown, shown.endswith("  The port is 80\n")) == (True, True)
    added = json.loads(run(team, "add", "The port is 82", "--replaces", "ada:1", "--json").stdout)
    assert (added["path"], added["replaced"]["line"]) == (str(team.path("ada")), 1)
    assert [hit["agent"] for hit in added["similar"]] == ["bob"]
    done = run_in_process(
        ["--home", str(team.home), "memory", "search", "port 81", "--json"], "", dict(os.environ), shop
    )
    assert [hit["project"] for hit in json.loads(done.stdout)] == [str(shop), None]
    assert run(team, "forget", "bob:1").stdout.endswith("retired\n  The port is 81\n")
    assert run(team, "search", "port", "--all").stdout.count("retired\n") == 2
