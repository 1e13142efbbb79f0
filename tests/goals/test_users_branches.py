"""What the user does in git, before and after a goal has started."""

from concurrent.futures import ThreadPoolExecutor

import pytest


def files(backlog, branch="trunk"):
    return backlog.git("ls-tree", "--name-only", branch).split()


def test_an_edit_of_a_file_does_not_take_a_change_of_its_mode(backlog):
    backlog.ready("Make it a program", "chmod +x a.txt")
    backlog.commit("a.txt", "mine\n")
    assert backlog.show("g1")["status"] == "ready"


def test_catching_up_with_the_users_branch_is_no_work(backlog, team):
    team.up()
    goal = backlog.add("Do nothing", backlog.gate("turn"), "git merge trunk")
    backlog.is_at("turn")
    backlog.commit("mine.txt", "mine\n")
    backlog.open("turn")
    facts = backlog.ends(goal)
    assert (facts["status"], facts["reason"]) == ("failed", "its branch does not differ from its base")


@pytest.mark.parametrize("result", ["true", "false"])
def test_a_goal_that_is_cancelled_while_it_is_being_accepted_stays_out(backlog, team, result):
    backlog.ready("Add b", "echo b > b.txt", check=f"test ! -e mine.txt || {{ {backlog.gate('check')}; {result}; }}")
    mine = backlog.commit("mine.txt", "mine\n")
    with ThreadPoolExecutor() as pool:
        accepting = pool.submit(team.run, "goal", "accept", "g1", status=1)
        backlog.is_at("check")
        team.run("goal", "cancel", "g1")
        backlog.open("check")
        assert "was changed meanwhile, and is cancelled" in accepting.result().stderr
    assert (backlog.git("rev-parse", "trunk"), backlog.show("g1")["status"]) == (mine, "cancelled")


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_commit_that_the_user_has_dropped_does_not_come_back(backlog, team, has_moved):
    dropped = backlog.commit("secret.txt", "secret\n")
    backlog.ready("Add b", "echo b > b.txt")
    backlog.ready("Build on it", "echo more >> secret.txt")
    backlog.git("reset", "--hard", "HEAD~")
    assert "needs commits that trunk has dropped" in team.run("goal", "accept", "g2", status=1).stderr
    if has_moved:
        backlog.commit("a.txt", "mine\n")
    team.run("goal", "accept", "g1")
    assert files(backlog) == ["a.txt", "b.txt"]
    assert dropped not in backlog.git("rev-list", "trunk")


def test_a_revision_after_an_accept_that_was_undone_has_all_the_work(backlog, team):
    backlog.ready("Add b", "echo b > b.txt")
    team.run("goal", "accept", "g1", "--squash")
    backlog.git("reset", "--hard", "HEAD~")
    backlog.commit("a.txt", "mine\n")
    team.run("goal", "revise", "g1", "$ echo c > c.txt")
    assert backlog.ends("g1")["size"]["files"] == 2
    team.run("goal", "accept", "g1", "--squash")
    assert files(backlog) == ["a.txt", "b.txt", "c.txt"]


def test_a_goal_outlives_the_name_of_the_users_branch(backlog, team):
    backlog.ready("Add b", "echo b > b.txt")
    backlog.git("branch", "-m", "second")
    team.run("goal", "accept", "g1")
    team.run("clean")
    backlog.git("branch", "-m", "third")
    team.run("goal", "revise", "g1", "$ echo c > c.txt")
    assert backlog.ends("g1")["into"] == "third"
    team.run("goal", "accept", "g1")
    assert files(backlog, "third") == ["a.txt", "b.txt", "c.txt"]


@pytest.mark.parametrize("base", ["refs/heads/dev", "origin/dev"])
def test_another_name_of_a_branch_leads_back_to_it(backlog, base):
    backlog.git("branch", "dev")
    backlog.git("update-ref", "refs/remotes/origin/dev", "HEAD")
    assert backlog.ready("Add b", "echo b > b.txt", base=base)["into"] == "dev"


def test_a_goal_that_starts_during_a_rebase_is_for_that_branch(backlog, team):
    tip = backlog.commit("mine.txt", "mine\n")
    backlog.git("-c", "sequence.editor=echo break >", "rebase", "-i", "HEAD~")
    facts = backlog.ready("Add b", "echo b > b.txt")
    assert (facts["base"], facts["into"]) == (tip, "trunk")
    team.run("goal", "accept", "g1", status=1)
    backlog.git("rebase", "--abort")
    team.run("goal", "accept", "g1")
    assert files(backlog) == ["a.txt", "b.txt", "mine.txt"]
