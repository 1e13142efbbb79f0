"""Goals in `hive trace`, `history`, `cost`, `restore` and `verify`."""

import json

import pytest

from hive_harness.base.errors import HiveError
from tests import scripted
from tests.goals.backlog import Backlog

LEAD = """
    if message.get("sent_back"):
        sh("echo fixed >> b.txt")
    else:
        hive("send", "coder", "Write c", "--wait")
        hive("merge", "coder")
    print("Done.")
"""
REVIEWER = """
    is_fixed = subprocess.run(["git", "cat-file", "-e", message["review"] + ":b.txt"]).returncode == 0
    hive("goal", "review", *(["approve", "Fine."] if is_fixed else ["changes", "Add b."]))
"""


@pytest.fixture
def backlog(team):
    return Backlog(team)


def target_of(backlog, name):
    """The root of a trace, what was named, and its parent."""
    nodes = {node["key"]: node for node in backlog.json("trace", name)}
    (target,) = (node for node in nodes.values() if node["target"])
    return next(iter(nodes)), target, nodes.get(target["parent"])


def test_a_goal_is_traced_from_its_id_and_from_each_of_its_commits(backlog, team):
    backlog.define("three", lead=LEAD, coder='sh("echo c > c.txt")', reviewer=REVIEWER)
    checked = backlog.ready("Add b and c", team="three", check="true")["commit"]
    backlog.hive.goal_accept("g1", squash=True)
    backlog.hive.down()

    nodes = backlog.json("trace", "G1")
    steps = [(node["kind"].removeprefix("goal_"), node["trouble"]) for node in nodes if node["depth"] == 1]
    steps = [step for step in steps if step[0] != "merged"]
    job, check = ("message", False), ("checked", False)
    first, second = [job, check, job, ("reviewed", True)], [job, check, job, ("reviewed", False)]
    assert steps == [("started", False), *first, *second, ("ended", False), ("ended", False)]
    assert "merged" in [node["kind"] for node in nodes]
    assert "goal g1, accepted: Add b and c" in backlog.run("trace", "g1").stdout

    root, _, turn = target_of(backlog, checked)
    assert (root, turn["agent"]) == ("goal g1", "g1-lead")
    assert target_of(backlog, backlog.hive.history(kinds=["goal_ended"])[-1]["commit"])[1]["kind"] == "goal_ended"
    for rewrite in (["status"], ["commit", "--amend", "--no-edit", "--author=Ada <ada@example.com>"]):
        backlog.git(*rewrite)
        root, commit, step = target_of(backlog, "trunk")
        assert (root, commit["commit"]) == ("goal g1", backlog.git("rev-parse", "trunk"))
        assert "is accepted" in step["text"]
    backlog.git("commit", "--allow-empty", "--date=2020-01-01T00:00", "-m", "Of another hive\n\nHive-Goal: g1")
    with pytest.raises(HiveError, match="no turn made"):
        backlog.hive.trace("trunk")


def test_the_summary_opens_with_the_board_and_a_restore_leaves_the_team_archived(backlog, team):
    backlog.ready("Add \x1b[2Jb", "echo b > b.txt")
    backlog.define("quitter", solo="raise SystemExit(3)")
    team.configure(max_attempts=1)
    assert backlog.ends(backlog.add("Give up", team="quitter"))["status"] == "failed"
    backlog.hive.down()

    text = backlog.run("history", "--summary").stdout
    assert text.split("\n")[2:5] == backlog.run("goal", "list").stdout.split("\n")[:3]
    assert "\x1b" not in text
    assert "g1-solo" not in text
    assert "g2-solo: " in text
    assert "commit: Add" in backlog.run("history", "--summary", "--agent", "g1-solo").stdout
    report = backlog.hive.summary()
    assert report["agents"]["g1-solo"]["goal"] == "g1"

    backlog.edit("g1", "team: one", "team: one\ntitle: Renamed")
    assert backlog.hive.summary(since=report["until"] + 1)["goals"] == []
    with pytest.raises(HiveError, match="g1 is a goal"):
        backlog.hive.history("g1")
    at_work = backlog.hive.history("g1-solo", kinds=["message"])[0]["commit"]
    assert backlog.hive.restore("g1-solo", at_work)["files"] == []
    backlog.run("verify")


def test_cost_is_split_by_goal_and_project(backlog, team, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    with (team.root / "hive.toml").open("a") as settings:
        settings.write(f"\n[projects.app]\ncwd = {json.dumps(str(team.cwd))}\n")
    (team.cwd / "sub").mkdir()
    backlog.commit("sub/s.txt", "s")
    team.up()
    for usd, place in [(1, {"project": "app"}), (2, {"cwd": team.cwd}), (4, {"cwd": team.cwd / "sub"})]:
        steps = json.dumps([{"use": {"input_tokens": 10, "output_tokens": 0, "usd": usd}}])
        goal = backlog.hive.goal_add(steps, team="solo", provider="scripted", **place)["id"]
        team.eventually(lambda goal=goal: backlog.show(goal)["cost"]["usd"])
        backlog.hive.goal_cancel(goal)

    report = backlog.json("cost")
    assert {key: row["usd"] for key, row in report["goals"].items()} == {"g1": 1, "g2": 2, "g3": 4}
    assert {key: row["usd"] for key, row in report["projects"].items()} == {"app": 1, str(team.cwd): 6}
    assert len(report["agents"]) == 3
    headings = [line.split()[0] for line in backlog.run("cost").stdout.split("\n") if "TOKENS" in line]
    assert headings == ["PROJECT", "GOAL", "DAY"]
