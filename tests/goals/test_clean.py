"""`hive clean` and `hive agent remove` free what is spent, and never work that was not taken."""

import os
import subprocess
import time

from hive_harness import __version__
from tests.goals.backlog import OBEYS


def names(items, kind):
    return {os.path.basename(one["name"]): one["why"] for one in items if one["kind"] == kind}


def branches(backlog):
    return set(backlog.git("branch", "--format=%(refname:short)").split())


def test_only_branches_whose_work_you_still_have_are_removed(backlog, team):
    titles = "merged", "squashed", "own", "dropped", "grown", "viewed", "needed", "undone"
    goals = {title: backlog.add(title, f"echo 1 > {title}") for title in titles}
    team.up()
    assert {one["status"] for one in team.hive.goal_wait(timeout=team.patience)} == {"ready"}
    team.hive.down()
    branch = {title: f"hive/goals/{goal}-{title}" for title, goal in goals.items()}
    for title in ("merged", "squashed", "grown", "viewed", "needed", "undone"):
        team.hive.goal_accept(goals[title], squash=title == "squashed")
    backlog.git("reset", "-q", "--hard", "HEAD^")
    team.hive.goal_cancel(goals["dropped"])
    backlog.git("branch", "-f", branch["grown"], "trunk")
    backlog.git("worktree", "add", "-q", backlog.out / "view", branch["viewed"])
    backlog.git("branch", "hive/ada-kept-0123abcd")
    later = backlog.add("later", base=branch["needed"])
    backlog.git("merge", "-q", "--squash", branch["own"])
    backlog.git("commit", "-qm", "My own squash")
    before = branches(backlog)

    planned = team.json("clean", "--dry-run")
    assert "Would remove" in team.run("clean", "--dry-run").stdout
    assert branches(backlog) == before
    assert team.json("clean") == planned | {"dry_run": False}
    assert before - branches(backlog) == {branch["merged"], branch["squashed"], branch["own"]}
    assert names(planned["kept"], "branch") == {
        "g4-dropped": "goal g4 is cancelled, and you have not taken it",
        "g5-grown": "it has changed since goal g5 was accepted",
        "g6-viewed": f"it is checked out in {backlog.out / 'view'}",
        "g7-needed": f"goal {later} builds on it",
        "g8-undone": "goal g8 was accepted, but its work is no longer found on a branch of yours",
        "ada-kept-0123abcd": "it has work that was set aside",
    }
    assert (len(names(planned["removed"], "lock")), team.json("clean")["removed"]) == (8, [])

    team.hive.goal_cancel(later)
    team.hive.goal_revise(goals["squashed"], "$ echo 2 > squashed")
    team.up()
    assert backlog.ends(goals["squashed"])["size"] == {"files": 1, "insertions": 1, "deletions": 1}


def test_a_parked_worktree_goes_once_it_holds_nothing_of_its_own(backlog, team):
    backlog.commit(".gitignore", "data/\n__pycache__/\n")
    backlog.ready("Add b", "echo b > b; echo KEY=1 > .env; mkdir data __pycache__; touch data/x __pycache__/y")
    [parked] = team.home.glob("worktrees/.parked/*")

    def why_kept():
        return names(team.json("clean")["kept"], "worktree").get(parked.name)

    assert why_kept() == "it has files that are not committed: .env, data/x"
    (parked / ".env").unlink()
    (parked / "data/x").unlink()
    backlog.commit("c", "c\n", cwd=parked)
    assert "a commit that is on no branch" in why_kept()
    backlog.git("branch", "mine", cwd=parked)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=parked) as shell:
        assert why_kept() == "it is in use"
    for pid in (shell.pid, os.getpid()):
        backlog.git("worktree", "add", "-q", "--detach", team.home / f"worktrees/.merging-{pid}-00")
    (loose := parked.with_name("g1-solo-20260101-000000-abcd")).mkdir()
    (loose / "notes").write_text("mine")
    report = team.json("clean")
    assert names(report["removed"], "worktree").keys() == {parked.name, f".merging-{shell.pid}-00"}
    assert (report["bytes"] > 0, parked.exists(), (loose / "notes").exists()) == (True, False, True)
    assert len(backlog.git("worktree", "list").splitlines()) == 2


def test_old_files_of_run_go_unless_they_are_in_use(team):
    team.add("ada")
    run, old = team.home / "run", time.time() - 15 * 86400
    for name in ("ada", "gone", "read", "recent"):
        (path := run / "agents" / name / "transcript.jsonl").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}\n")
        for one in (path, path.parent) * (name != "recent"):
            os.utime(one, (old, old))
    spent = {"index-00000000.db", "index-00000000.db-wal", "policy-alerts-0.0.1.json"}
    for name in (*spent, "index-11111111.db", "index-11111111.db-wal", f"tasks-{__version__}.json"):
        (run / name).write_text("{}")
    with open(run / "index-11111111.db"), open(run / "agents/read/transcript.jsonl"):
        report = team.json("clean")
    assert {os.path.basename(one["name"]) for one in report["removed"]} == {"gone", *spent}
    assert names(report["kept"], "transcript") == {"read": "in use", "recent": "less than 14 days old"}
    assert sorted(os.listdir(run / "agents")) == ["ada", "read", "recent"]
    assert "2 index files: from another release" in team.run("clean").stdout


def test_an_agent_is_removed_only_once_its_work_is_safe(backlog, team, hive):
    team.script("ada", "def sh(line): subprocess.run(line, shell=True)\nif True:" + OBEYS, worktree=True)
    team.up()
    team.ask("ada", "$ echo b > b; echo KEY=1 > .env; hive memory add 'Mind the gap'")

    def refusal():
        return team.run("agent", "remove", "ada", status=1).stderr

    assert "has files that are not committed: .env" in refusal()
    (team.home / "worktrees/ada/.env").unlink()
    assert "hive/ada has work that is not merged; hive merge ada, or keep it" in refusal()
    team.run("merge", "ada")
    (key := team.root / "agents/ada/deploy.key").write_text("secret")
    assert "history lacks agents/ada/deploy.key" in refusal()
    assert not hive.roster.find("ada").paused
    key.unlink()

    job = hive.send("ada", f"$ hive send human Which? --act query; {backlog.gate('busy')}")
    backlog.is_at("busy")
    team.run("task", "add", "Write it", "--owner", "ada")
    assert team.json("agent", "remove", "ada") == {"id": "ada", "branch": "hive/ada", "tasks": ["t1"]}
    assert (team.answer_to(job).act, hive.tasks.show("t1")["owner"]) == ("refuse", None)
    assert (branches(backlog), hive.agent_list()) == ({"trunk", "hive/main"}, [])
    backlog.leaves_nothing()
    removal = team.git("log", "-1", "--format=%H", "--", "agents/ada/memory.md").strip()
    assert "Mind the gap" in team.git("show", f"{removal}^:agents/ada/memory.md")
    assert not (team.root / "agents/ada").exists()
    team.add("ada")
    team.run("verify")


def test_a_member_is_removed_once_its_goal_is_off_the_board(backlog, team):
    backlog.ready("Add b", "echo b > b", "hive memory add 'Mind the gap'")
    said = team.run("agent", "remove", "g1-solo", status=1).stderr
    assert "member of goal g1, which is ready; hive goal accept g1, or hive goal cancel g1" in said
    team.run("goal", "accept", "g1")
    team.run("agent", "remove", "g1-solo")
    assert team.json("memory", "search", "gap") == []
    for command in ("goal show g1", "goal diff g1", "cost", "history", "clean", "doctor"):
        team.run(*command.split())
    backlog.leaves_nothing()
    team.run("goal", "revise", "g1", "$ echo c > c")
    team.up()
    assert backlog.ends("g1")["status"] == "ready"
    backlog.leaves_nothing()
