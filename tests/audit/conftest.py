import json
import shutil

import pytest

from tests import scripted
from tests.team import Team, eventually

HOSTILE = '\x1b[2J\x1b]0;x\x07"]) --> x <img src=x> `%%{init}%%` [bold]$$'


def start_project(team):
    team.git("init", "-q", "-b", "trunk", cwd=team.cwd)
    (team.cwd / ".gitignore").write_text("*_agent.py\n")
    commit_all(team, "Start", cwd=team.cwd)


def commit_all(team, subject="Tidy up", cwd=None):
    """Commit as the operator. Gives the commit."""
    team.git("add", "-A", cwd=cwd)
    team.git("commit", "-q", "-m", subject, cwd=cwd)
    return head(team, cwd)


def head(team, cwd=None):
    return team.git("rev-parse", "HEAD", cwd=cwd).strip()


def copy_of(prepared, folder):
    """A team with a copy of a prepared team's hive, which costs less than preparing it again."""
    shutil.copytree(prepared.root, folder / "home/hive", symlinks=True)
    return Team(folder)


@pytest.fixture(scope="session")
def night(tmp_path_factory):
    """A finished run, to be read only: a lead gives a task to a coder, asks a model, and merges."""
    folder = tmp_path_factory.mktemp("night")
    with Team(folder) as team:
        # Only for the run: while PYTHONPATH is changed, every `team.run` of every test starts a process.
        with pytest.MonkeyPatch.context() as monkeypatch:
            scripted.install(folder, monkeypatch)
            _run_the_night(team)
        yield team


def _run_the_night(team):
    start_project(team)
    steps = [{"shell": "ls"}, {"shell": "sudo ls"}, {"shell": "frobnicate --all"}]
    steps.append({"use": {"input_tokens": 1000, "output_tokens": 200, "usd": 0.25}})
    team.add("model", provider="scripted", permission={"bash": {"ls": "allow", "sudo *": "deny", "frob*": "ask"}})
    coder = """
        Path("own.txt").write_text("1")
        subprocess.run("git add own.txt && git commit -qm 'Commit by itself'", shell=True)
        Path("left.txt").write_text("2")
        print("Written\\n\\n1. denied: a line that only looks like a call\\n```")
    """
    team.script("coder", coder, worktree=True)
    lead = f"""
        if "job" not in message:
            hive("send", "model", {json.dumps(steps)!r}, "--subject", {HOSTILE!r}, "--act", "request")
            hive("task", "add", "Write the parser", "--owner", "coder")
        elif len(message["replies"]) == 2:
            hive("merge", "coder")
            print("All done")
    """
    team.script("lead", lead)
    team.up()
    team.request = team.hive.send("lead", "Ship the parser")
    team.approval = eventually(team.hive.approvals.pending)[0]["id"]
    team.run("approve", team.approval)
    team.answer = team.answer_to(team.request)
    eventually(lambda: not team.hive.activity.open_turns())
    team.run("down")
