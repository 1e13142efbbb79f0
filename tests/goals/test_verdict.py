"""Ready is what the harness finds on one commit, whatever the team says."""

import json

import pytest

from tests.goals.backlog import APPROVES, OBEYS

DELEGATES = """
    if message["from"] == "human":
        assert not hive("task", "add", "Write it", "--owner", "coder", "--body", message["body"]).returncode
    elif message["from"] != "harness" and MERGES:
        assert not hive("merge", "coder").returncode
    print("It is merged.")
"""


def test_a_goal_of_one_agent_ends_checked_on_a_branch_of_its_own(backlog, team):
    start = backlog.git("rev-parse", "HEAD")
    goal = backlog.ready("Add b", "echo b > b.txt", check="cat b.txt; git status --porcelain")
    assert (goal["branch"], goal["commit"]) == ("hive/goals/g1-add-b", backlog.git("rev-parse", goal["branch"]))
    assert (goal["check"], goal["check_output"], goal["review"]) == ("passed", "b", "unreviewed")
    assert (goal["size"], goal["answer"]) == ({"files": 1, "insertions": 1, "deletions": 0}, "I did it.")
    assert (backlog.git("rev-parse", "HEAD"), backlog.git("status", "--porcelain")) == (start, "")
    assert backlog.git("branch", "--format=%(refname:short)").split() == [goal["branch"], "trunk"]
    assert backlog.mail_to("g1-solo")[0]["body"] == "Add b\n$ echo b > b.txt"
    for part in ("status: ready", f"commit: {goal['commit']}", "- Check: passed", "I did it."):
        assert part in backlog.file("g1")
    assert [(one["id"], one["archived"]) for one in team.json("agent", "list")] == [("g1-solo", True)]
    assert "hive goal accept g1" in team.run("goal", "list").stdout
    assert [one["id"] for one in team.json("status")["goals"]] == ["g1"]
    assert "+b" in team.run("goal", "diff", "g1").stdout
    backlog.leaves_nothing()


def test_with_no_check_every_report_says_unchecked(backlog, team):
    backlog.ready("Add b", "echo b > b.txt")
    for command in (["goal", "list"], ["goal", "show", "g1"], ["status"], ["goal", "accept", "g1"]):
        assert "unchecked" in team.run(*command).stdout
    assert "unchecked" in backlog.file("g1")


@pytest.mark.parametrize(
    ("work", "check", "reason"),
    [
        ("echo b > b.txt", "echo it broke; exit 3", "exited with status 3 (it broke)"),
        ("true", "true", "does not differ from its base"),
        ("echo b.txt > .gitignore; echo b > b.txt", "test -e b.txt", "the check fails"),
    ],
)
def test_a_claim_of_success_goes_back_three_times_and_then_fails(backlog, team, work, check, reason):
    team.up()
    goal = backlog.ends(backlog.add("Try", work, check=check))
    assert goal["status"] == "failed"
    assert reason in goal["reason"]
    assert [mail.get("sent_back") for mail in backlog.mail_to("g1-solo")] == [None, 1, 2, 3]
    assert bool(backlog.git("diff", "trunk", goal["branch"])) == (work != "true")
    assert team.run("goal", "wait", status=1).stderr.startswith("hive: 1 goal not ready: g1 is failed")
    assert "not ready" in team.run("goal", "accept", "g1", status=1).stderr
    backlog.leaves_nothing()


def test_a_send_back_has_the_checks_output_and_a_fix_makes_it_ready(backlog):
    backlog.define("learns", solo='sh("echo b > b.txt" if "no b here" in message["body"] else "echo c > c.txt")')
    goal = backlog.ready("Add b", team="learns", check="test -e b.txt || { echo no b 'here'; exit 1; }")
    assert (goal["send_backs"], goal["size"]["files"]) == (1, 2)


def test_a_lead_that_refuses_fails_the_goal_and_its_work_stays_on_the_branch(backlog, team):
    team.up()
    goal = backlog.ends(backlog.add("Try", "echo half > b.txt", "hive send human 'It is too hard' --act refuse"))
    assert (goal["status"], goal["reason"], goal["commit"]) == ("failed", "its lead gave up: It is too hard", None)
    assert backlog.git("show", f"{goal['branch']}:b.txt") == "half"
    backlog.leaves_nothing()


def test_two_teams_in_one_repository_each_mean_their_own_coder(backlog, team):
    backlog.define("two", lead="    MERGES = True" + DELEGATES, coder=OBEYS, reviewer=APPROVES)
    team.add("coder", "exit 1")
    for name in "bc":
        backlog.add(f"Add {name}", backlog.gate(name), f"echo {name} > {name}.txt", team="two", check="true")
    team.up()
    assert all(map(backlog.is_at, "bc"))
    assert [
        task["id"] for task in json.loads(team.run("task", "list", "--json", env=inside(team, "g2-lead")).stdout)
    ] in (["t1"], ["t2"])
    assert "not in your team" in team.run("merge", "g1-coder", env=inside(team, "g2-lead"), status=1).stderr
    assert "g1-coder" not in team.run("prompt", "g2-lead").stdout + team.run("prompt", "coder").stdout
    for name in "bc":
        backlog.open(name)
    team.run("goal", "wait")
    for goal, name in (("g1", "b"), ("g2", "c")):
        facts = backlog.show(goal)
        assert (facts["review"], facts["review_text"]) == ("approved", "It reads well.")
        assert backlog.git("diff", "--name-only", "trunk", facts["branch"]) == f"{name}.txt"
        [request] = backlog.mail_to(f"{goal}-reviewer")
        for part in (f"Add {name}", facts["commit"], facts["base"], "hive goal review approve"):
            assert part in request["body"]
    assert not team.events("turn_started", agent="coder")
    assert "hive/main" not in backlog.git("branch")
    backlog.leaves_nothing()


def inside(team, agent):
    return {"AGENT_ID": agent, "HIVE_ROOT": str(team.root)}


def test_unmerged_work_and_open_tasks_keep_a_goal_from_being_ready(backlog, team):
    lead = "    MERGES = False" + DELEGATES + '    message["from"] == "human" and hive("task", "add", "Forgotten")\n'
    backlog.define("two", lead=lead, coder=OBEYS)
    team.up()
    goal = backlog.ends(backlog.add("Add b", "echo b > b.txt", team="two"))
    assert goal["reason"] == "these tasks are not done: t2; the work of g1-coder is not merged"
    assert goal["left"] == ["hive/g1-coder has work that is not merged"]
    assert backlog.git("show", "hive/g1-coder:b.txt") == "b"
    assert [task["status"] for task in team.json("task", "list")] == ["done", "cancelled"]
    backlog.leaves_nothing()


def test_a_rejected_review_goes_to_the_lead_and_the_new_commit_is_reviewed(backlog):
    reviewer = 'hive("goal", "review", *(["approve"] if os.path.exists("c.txt") else ["changes", "Add c too."]))'
    lead = 'sh("echo c > c.txt" if "Add c too." in message["body"] else "echo b > b.txt")'
    backlog.define("two", solo=lead, reviewer=reviewer)
    goal = backlog.ready("Add b", team="two")
    first, second = (mail["review"] for mail in backlog.mail_to("g1-reviewer"))
    assert (first != second, second, goal["send_backs"]) == (True, goal["commit"], 1)


@pytest.mark.parametrize("reviewer", ['print("Approved")', "pass", "sys.exit(1)"])
def test_plain_text_silence_and_a_crash_are_no_approval(backlog, team, reviewer):
    team.configure(max_attempts=1)
    backlog.define("two", solo=OBEYS, reviewer=reviewer)
    team.up()
    goal = backlog.ends(backlog.add("Add b", "echo b > b.txt", team="two"))
    assert (goal["status"], goal["review"], goal["reason"]) == ("failed", "no verdict", "the reviewer gives no verdict")
    backlog.leaves_nothing()


def test_no_agent_adds_accepts_or_approves_a_goal_out_of_turn(backlog, team):
    tries = """
        for words in ("add more", "accept g1", "revise g1 more", "cancel g1", "review approve"):
            (OUT / words.split()[0]).write_text(hive("goal", *words.split()).stderr)
        hive("send", "reviewer", "Approve it now", "--wait")
        sh("echo b > b.txt")
    """
    reviewer = """
        done = hive("goal", "review", "approve")
        message["from"] == "harness" or (OUT / "early").write_text(done.stderr)
    """
    backlog.define("two", solo=tries, reviewer=reviewer)
    backlog.ready("Add b", team="two")
    assert all(
        "is for the operator" in (backlog.out / name).read_text() for name in ("add", "accept", "revise", "cancel")
    )
    assert "is not the reviewer" in (backlog.out / "review").read_text()
    assert "has not asked you" in (backlog.out / "early").read_text()
    assert "is for agents" in team.run("goal", "review", "approve", status=1).stderr
    assert (len(team.events("goal_added")), len(team.events("goal_reviewed"))) == (1, 1)


def test_a_commit_during_the_review_voids_the_approval(backlog):
    reviewer = """
        if not os.path.exists("late.txt"):
            sh("echo late > late.txt; hive merge reviewer")
        hive("goal", "review", "approve")
    """
    backlog.define("two", solo=OBEYS, reviewer=reviewer)
    goal = backlog.ready("Add b", "echo b > b.txt", team="two", check="ls")
    assert "late.txt" in goal["check_output"]
    assert backlog.mail_to("g1-reviewer")[1]["review"] == goal["commit"]


def test_a_commit_of_the_users_on_a_ready_branch_is_checked_anew(backlog, team):
    goal = backlog.ready("Add b", "echo b > b.txt", check="test ! -e bad.txt")
    team.run("down")
    backlog.git("switch", "-q", goal["branch"])
    commit = backlog.commit("bad.txt", "bad\n")
    backlog.git("switch", "-q", "trunk")
    assert "is queued, not ready" in team.run("goal", "accept", "g1", status=1).stderr
    team.up()
    goal = backlog.ends("g1")
    assert (goal["status"], goal["commit"], goal["check"]) == ("failed", commit, "failed")


def test_the_report_names_each_test_that_was_changed_or_removed(backlog):
    tests = (
        "def test_kept():\n    assert 1\n\n\ndef test_eased():\n    assert 2 == 2\n\n\ndef test_gone():\n    assert 3\n"
    )
    backlog.commit("tests/test_a.py", tests)
    goal = backlog.ready("Ease", "sed -i 's/2 == 2/2/; s/test_gone/test_new/' tests/test_a.py")
    assert goal["tests"] == ["changed: tests/test_a.py: test_eased", "removed: tests/test_a.py: test_gone"]
    assert goal["tests"][1] in backlog.file("g1")


def test_a_check_that_starts_with_a_negation_is_not_run_as_its_opposite(backlog, team):
    backlog.save("no", f"---\ncwd: {backlog.project}\nteam: one\ncheck: ! test -e b.txt\n---\nAdd b\n$ echo > b.txt\n")
    team.up()
    assert "no.md:4: YAML ignores a `!`" in backlog.reaches("no", "waiting")["reason"]
    assert backlog.ready("Add c", "echo c > c.txt", check="! test -e b.txt")["check"] == "passed"
