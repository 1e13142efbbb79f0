"""This version beside the release, which is taken from the repository's history."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from hive_harness import operations, rpc
from hive_harness.operations import Client
from hive_harness.store.pid_file import PidFile
from tests.team import HIVE, Team, eventually

RELEASE = "de7e2d9"
CHECKOUT = Path(__file__).parents[1]
FOLDERS = ("hive_harness", "templates")

AGENT = """
print("started", file=open("started", "a"), flush=True)
until("go")
for words in ("send bob ping --wait", "memory add noted", "task add counted", "status", "approve x"):
    print(hive(*words.split()).returncode, end=" ")
print(hive("send", "bob", "again", "--wait").stdout, end="")
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE, *FOLDERS], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def start_a_turn_under(team, code):
    team.script("ada", AGENT, max_attempts=1)
    team.add("bob", "echo pong")
    team.up(env={"PYTHONPATH": str(code)})
    job = team.hive.send("ada", "go")
    team.file("started")
    return job, PidFile.of_runner(team.hive.layout, "ada")


def test_a_runner_of_the_release_finishes_its_turn_after_an_upgrade_in_place(team, hive, release, tmp_path):
    installed = shutil.copytree(release, tmp_path / "installed")
    job, pid_file = start_a_turn_under(team, installed)
    old_runner = pid_file.live()
    assert pid_file.is_outdated()
    team.run("down", "--keep-agents")
    for name in FOLDERS:
        shutil.rmtree(installed / name)
        (installed / name).symlink_to(CHECKOUT / name)
    team.up()
    (team.cwd / "go").touch()

    assert team.answer_to(job).body == "0 0 0 0 1 pong"
    assert (team.file("started"), [task["title"] for task in hive.task_list()]) == ("started\n", ["counted"])
    eventually(lambda: not old_runner.alive)
    assert (team.answer_to(hive.send("ada", "once more")).act, pid_file.is_outdated()) == ("done", False)
    hive.down()
    assert (hive.verify()["ok"], "from human, request: go" in "".join(hive.transcript("ada", 0))) == (True, True)


def test_a_sandboxed_agent_still_reaches_a_runner_of_the_release(team, hive, release, monkeypatch):
    job, _ = start_a_turn_under(team, release)
    monkeypatch.setenv("HIVE_HOME", os.devnull)  # As in a sandbox, there is no hive that it could write.
    socket = os.readlink(team.home / "run/agents/ada/socket")
    client = Client(os.devnull, "ada", remote=rpc.Connection(socket, print))
    calls = {
        **dict.fromkeys(["status", "log", "cost", "agent_list", "inbox", "task_list", "board_read", "state_list"], ()),
        **dict.fromkeys(["approval_list", "memory_wake_up", "history", "summary"], ()),
        **dict.fromkeys(["thread", "trace"], (job.id,)),
        **dict.fromkeys(["memory_add", "memory_search", "board_add", "task_add", "agent_show"], ("bob",)),
        **dict.fromkeys(["task_show", "task_claim", "task_done"], ("t1",)),
        **dict.fromkeys(["task_note", "task_block", "task_assign"], ("t1", "human")),
        "state_set": ("k", "4"),
        "state_get": ("k",),
        "state_unset": ("k",),
        "mark_read": (job.id,),
        "dismiss": (job.id,),
        "send": ("bob", "hello"),
        "ask": ("bob", "ping"),
    }
    results = {name: operations.table()[name](client, *arguments) for name, arguments in calls.items()}
    assert (results["ask"]["answers"][0]["body"], results["send"]["from"], results["state_get"]) == ("pong", "ada", 4)
    assert [(hit["path"], hit["project"]) for hit in results["memory_search"]] == [
        (results["memory_add"]["path"], None)
    ]
    assert operations.work.task_edit(client, "t1", priority="high")["priority"] == "high"
    with pytest.raises(operations.HiveError, match="not a git repository"):
        operations.work.merge(client, "bob")


def test_a_hive_that_the_release_wrote_goes_on_under_the_new_rules(tmp_path, release):
    def as_released(*words):
        env = os.environ | {"PYTHONPATH": str(release)}
        return subprocess.check_output([*HIVE, "--home", tmp_path / "home", *words], env=env, cwd=tmp_path, text=True)

    as_released("init")
    with Team(tmp_path) as team:
        as_released("agent", "add", "ada", "--provider", "command", "--command", "echo Answered")
        as_released("up", "--detach")
        as_released("send", "ada", "Old question", "--wait")
        as_released("down")
        old_tip, old_commits = team.git("rev-parse", "HEAD").strip(), team.history()
        assert "ada: ada ends a turn, done: Old question" in old_commits
        question = team.events("message")[0]["id"]
        turn_end = team.git("log", "--format=%H", "--grep=^ada ends a turn").strip()
        reports = [("history", "-n", "0"), ("trace", question), ("trace", turn_end)]
        before = [json.loads(as_released(*words, "--json")) for words in reports]

        team.up()
        assert team.ask("ada", "New question") == "Answered"
        eventually(lambda: f"Hive-Log: {team.hive.journal.seq}\n" in team.git("log", "-1"))
        assert len(team.history()) - len(old_commits) <= 5
        assert team.git("story", "--reverse", "--format=%s", f"{old_tip}..").splitlines() == [
            "human → ada: request: New question",
            "ada → human: done: Answered",
            "human has handled 1 message: Answered",
        ]
        team.run("down")
        for words, old in zip(reports, before, strict=True):
            assert lost_from(old, team.json(*words)[: len(old)], words[0]) == []
        assert team.json("verify", "--anchor", old_tip)["faults"] == []
        as_released("verify")


def lost_from(old, new, path=""):
    """The places where `new` lacks, or has changed, what `old` holds. Text for people may change."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = old.keys() - {"summary", "text", "fix", "reason", "until", "since"} | (old.keys() - new.keys())
        return [lost for key in keys for lost in lost_from(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [lost for one, other in zip(old, new, strict=True) for lost in lost_from(one, other, f"{path}[]")]
    return [] if old == new else [f"{path}: {old!r} became {new!r}"]


def test_json_is_what_the_release_prints(tmp_path, release):
    subprocess.run(["git", "clone", "-q", CHECKOUT / "tests/format-1.bundle", tmp_path / "home/hive"], check=True)
    with Team(tmp_path) as team:
        team.run("status")
        first = team.events("message")[0]["id"]
        for command in [
            *("status", "agent list", "agent show ada", "inbox ada", f"thread {first}", "task list", "task show t1"),
            *("board", "state", "cost", "log", "memory search comb", "history -n 0", "history --summary --since 99w"),
            *(f"trace {first}", "verify", "library search lead", 'permissions check ada bash {"command":"ls"}'),
        ]:
            old = json.loads(team.run(*command.split(), "--json", env={"PYTHONPATH": str(release)}).stdout)
            new = json.loads(team.run(*command.split(), "--json").stdout.replace(str(CHECKOUT), str(release)))
            assert old, command
            assert lost_from(old, new, command) == []
