"""The morning: take one goal and drop another, on a branch that may have moved."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_harness.runtime.goals import accepting
from tests.goals.backlog import OBEYS


def files(backlog, branch="trunk"):
    return backlog.git("ls-tree", "--name-only", branch).split()


def test_one_goal_is_taken_and_another_dropped_with_uncommitted_files_untouched(backlog, team):
    first = backlog.ready("Add b\n\nWith a reason.", "echo b > b.txt", check="test -e b.txt")
    second = backlog.ready("Add c", "echo c > c.txt")
    (backlog.project / "a.txt").write_text("mine\n")
    (backlog.project / "staged.txt").write_text("staged\n")
    backlog.git("add", "staged.txt")
    status = backlog.git("status", "--porcelain")
    assert team.run("goal", "accept", "g1").stdout == "Goal g1 is merged into trunk: Add b\n"
    team.run("goal", "cancel", "g2")
    assert (files(backlog), backlog.git("status", "--porcelain")) == (["a.txt", "b.txt"], status)
    assert backlog.git("rev-parse", "HEAD^2") == first["commit"]
    assert "c.txt" in files(backlog, second["branch"])
    assert team.json("goal", "list") == []
    assert [one["status"] for one in team.json("goal", "list", "--all")] == ["accepted", "cancelled"]
    assert "+b" in team.run("goal", "diff", "g1").stdout


def test_a_squash_is_the_users_commit_and_describes_the_change(backlog, team):
    backlog.ready("Add b\n\nWith a reason.", "echo b > b.txt", check="test -e b.txt")
    team.run("goal", "accept", "g1", "--squash")
    assert backlog.git("log", "--format=%an %cn %s").splitlines() == [
        "Operator Operator Add b",
        "Operator Operator Write a.txt",
    ]
    parts = ["With a reason.\n$ echo b > b.txt", "I did it.", "Checked with `test -e b.txt`.", "Hive-Goal: g1"]
    assert backlog.git("log", "-1", "--format=%b") == "\n\n".join(parts)


@pytest.mark.parametrize("ignored", [False, True])
def test_an_uncommitted_file_in_the_way_stops_it(backlog, team, ignored):
    backlog.ready("Add b", "echo b > b.txt")
    (backlog.project / "b.txt").write_text("mine\n")
    (backlog.project / ".git/info/exclude").write_text("b.txt\n" * ignored)
    assert "would overwrite your uncommitted b.txt" in team.run("goal", "accept", "g1", status=1).stderr
    assert ((backlog.project / "b.txt").read_text(), files(backlog)) == ("mine\n", ["a.txt"])
    assert backlog.show("g1")["status"] == "ready"


def test_a_moved_branch_is_checked_first_and_need_not_be_checked_out(backlog, team):
    backlog.ready("Add b", "echo b > b.txt", check=f"ls >> {backlog.out}/seen")
    backlog.commit("later.txt", "later\n")
    backlog.git("switch", "-qc", "elsewhere")
    team.run("goal", "accept", "g1")
    assert (backlog.out / "seen").read_text().split()[-3:] == files(backlog) == ["a.txt", "b.txt", "later.txt"]
    assert not (backlog.project / "b.txt").exists()


@pytest.mark.parametrize(("name", "cause"), [("b.txt", "conflicts with trunk in b.txt"), ("c.txt", "fails the check")])
def test_a_conflict_or_a_failure_of_the_merged_result_goes_back_to_the_team(backlog, team, name, cause):
    mends = """
    if message["from"] == "harness":
        subprocess.run(["git", "merge", message["body"].split("`git merge ")[1].split("`")[0]])
        sh("echo both > b.txt")
    """
    backlog.define("mends", solo=OBEYS + mends)
    backlog.ready("Add b", "echo b > b.txt", team="mends", check="test ! -e c.txt || grep both b.txt")
    backlog.commit("other.txt", "other\n")
    moved = backlog.commit(name, "mine\n")
    assert cause in team.run("goal", "accept", "g1", status=1).stderr
    assert (backlog.git("rev-parse", "HEAD"), backlog.git("status", "--porcelain")) == (moved, "")
    goal = backlog.ends("g1")
    assert (goal["status"], goal["size"]["files"]) == ("ready", 1)
    team.run("goal", "accept", "g1", "--squash")
    assert (backlog.project / "b.txt").read_text() == "both\n"
    backlog.leaves_nothing()


@pytest.mark.parametrize("how", ["merge", "squash", "rebase", "squash and go on"])
def test_the_users_own_merge_squash_or_rebase_counts_as_accepted(backlog, how):
    goal = backlog.ready("Change a", "sed -i s/2/two/ a.txt", "git commit -qam two", "echo b > b.txt")
    backlog.ready("The same change", "sed -i s/2/two/ a.txt", "echo b > b.txt", "echo c > c.txt")
    backlog.commit("a.txt", (backlog.project / "a.txt").read_text().replace("4", "four"))
    assert backlog.show("g1")["status"] == "ready"
    if how == "rebase":
        backlog.git("cherry-pick", f"trunk..{goal['branch']}")
    else:
        backlog.git("merge", "--no-commit", "--no-ff" if how == "merge" else "--squash", goal["branch"])
        backlog.git("commit", "-qm", "Mine")
    if how == "squash and go on":
        backlog.commit("b.txt", "changed again\n")
        backlog.git("branch", "-D", goal["branch"])
    assert [backlog.show(one)["status"] for one in ("g1", "g2")] == ["accepted", "ready"]


def test_accepting_one_goal_does_not_accept_another_with_the_same_change(backlog, team):
    for title in ("First", "Second"):
        backlog.ready(title, "echo b > b.txt")
    team.run("goal", "accept", "g1", "--squash")
    assert backlog.show("g2")["status"] == "ready"


def test_work_on_top_of_a_squash_brings_only_its_own_change(backlog, team):
    backlog.ready("Add b", "echo 1 > b.txt")
    backlog.ready("Change b", "echo 2 > b.txt", after=["g1"])
    for goal in ("g1", "g2"):
        team.run("goal", "accept", goal, "--squash")
    team.run("goal", "revise", "g2", "Again\n$ echo 3 > b.txt")
    assert backlog.ends("g2")["size"] == {"files": 1, "insertions": 1, "deletions": 1}
    team.run("goal", "accept", "g2", "--squash")
    assert (backlog.project / "b.txt").read_text() == "3\n"


def test_a_dropped_goals_work_does_not_come_in_with_a_later_one(backlog, team):
    backlog.ready("Add b", "echo b > b.txt")
    backlog.ready("Add c", "echo c > c.txt", after=["g1"])
    team.run("goal", "cancel", "g1")
    assert "has the work of g1, which is cancelled" in team.run("goal", "accept", "g2", status=1).stderr
    assert files(backlog) == ["a.txt"]


def test_of_two_tries_that_are_accepted_at_once_only_one_lands(backlog, team):
    backlog.add("Add one", "echo b > $HIVE_GOAL.txt", tries=["command:one", "command:two"])
    team.up()
    assert [backlog.ends(goal)["status"] for goal in ("g1", "g2")] == ["ready", "ready"]
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(backlog.hive.goal_accept, goal) for goal in ("g1", "g2")]
    [refusal] = [call.exception() for call in calls if call.exception()]
    assert "is cancelled" in str(refusal)
    assert files(backlog) in (["a.txt", "g1.txt"], ["a.txt", "g2.txt"])


def test_accepting_one_try_cancels_the_others_even_at_work(backlog, team):
    backlog.define(
        "slow", solo=f'os.environ["HIVE_GOAL"] == "g2" and sh({backlog.gate("slow")!r})\nsh("echo b > b.txt")'
    )
    first = team.json("goal", "add", "Add b", "--team", "slow", "--try", "command:one,command:two")
    assert [one["tries"] for one in (first, *first["rivals"])] == ["g1", "g1"]
    team.up()
    assert backlog.is_at("slow")
    backlog.reaches("g1", "ready")
    assert "Side by side" in team.run("goal", "show", "g1").stdout
    team.run("goal", "accept", "g1")
    assert (backlog.show("g2")["status"], backlog.show("g2")["reason"]) == ("cancelled", "g1 was accepted in its place")
    backlog.leaves_nothing()


def test_an_accept_that_dies_once_the_branch_has_moved_counts_for_all_that_it_took(backlog, team, monkeypatch):
    def move_and_die(*arguments):
        move(*arguments)
        raise SystemExit(9)

    backlog.ready("Add b", "echo 1 > b.txt")
    backlog.ready("Change b", "echo 2 > b.txt", after=["g1"])
    move = accepting._move
    monkeypatch.setattr(accepting, "_move", move_and_die)
    team.run("goal", "accept", "g2", "--squash", status=9)
    assert team.json("goal", "list") == []
    assert [team.hive.goals.named(goal).taken_as for goal in ("g1", "g2")] == [backlog.git("rev-parse", "HEAD")] * 2


def test_a_check_that_keeps_being_killed_during_an_accept_does_not_wake_the_team(backlog, team):
    backlog.ready("Add b", "echo b > b.txt", check="test ! -e later.txt || kill -KILL $$")
    backlog.commit("later.txt", "later\n")
    assert "killed each time" in team.run("goal", "accept", "g1", status=1).stderr
    assert (backlog.show("g1")["status"], files(backlog)) == ("ready", ["a.txt", "later.txt"])
