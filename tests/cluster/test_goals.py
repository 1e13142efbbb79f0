"""Goals and checks on nodes."""

from tests.goals.backlog import APPROVES, OBEYS

LEADS = """
    if message["from"] == "human":
        hive("send", os.environ["HIVE_GOAL"] + "-coder", message["body"])
    else:
        merged = hive("merge", message["from"])
        print(merged.stderr, *sorted(Path().glob("*.new")))
"""


def test_two_goals_are_merged_and_checked_on_nodes_side_by_side(team, hive, backlog, cluster):
    backlog.define("three", lead=LEADS, coder=OBEYS, reviewer=APPROVES)
    # Neither check can end before the other has begun.
    meet = f"cp *.new {backlog.out} && cd {backlog.out} && until test -e a.new -a -e b.new; do sleep 0.02; done"
    check = f'test -e made && {meet}; echo "checked on $NODE"'
    project = {"cwd": str(team.cwd), "worktree_setup": "touch made", "runs_on": "cluster"}
    team.run("init")
    with open(team.root / "hive.toml", "a") as file:
        file.write("\n[projects.app]\n" + "".join(f'{key} = "{value}"\n' for key, value in project.items()))
    team.up()
    goals = [
        backlog.add(name, f"touch {name}.new", team="three", check=check, cwd=None, project="app") for name in "ab"
    ]
    for name, facts in zip("ab", map(backlog.ends, goals), strict=True):
        assert (facts["status"], facts["check_output"], facts["review"]) == ("ready", "checked on n1", "approved")
        assert backlog.git("diff", "--name-only", "trunk", facts["commit"]) == f"{name}.new"
        assert f"{name}.new" in facts["answer"]  # The lead's worktree caught up within its turn.
    assert {event["node"] for event in team.events("turn_ended")} == {"n1"}

    backlog.ready("One more", "touch c", runs_on="cluster")
    team.eventually(lambda: len(list(cluster.folder.glob("n1/.local/state/*/*/[wp]*/*"))) == 2)
    backlog.leaves_nothing()


def test_a_check_that_fails_on_a_node_sends_the_goal_back_and_one_that_waits_says_so(team, hive, backlog, cluster):
    team.up()
    goal = backlog.add("Fail", "touch b", check="echo broken; false", runs_on="special=1")
    assert "n1 has 0 special of the 1 needed" in backlog.reaches(goal, "waiting")["reason"]
    backlog.edit(goal, "special=1", "cluster")
    assert "exited with status 1 on the node n1 (broken)" in backlog.ends(goal)["reason"]


def test_what_a_cancelled_goal_has_not_committed_stays_on_its_node_and_is_reported(team, backlog, cluster):
    team.up()
    goal = backlog.add("Stop", "touch b .env; git init -q sub; touch sub/f", backlog.gate("never"), runs_on="cluster")
    backlog.is_at("never")
    team.run("goal", "cancel", goal)
    assert f"worktrees/{goal}-solo on the node n1" in backlog.ends(goal)["left"][0]
    spent = backlog.ready("Next", "touch c", runs_on="cluster")["id"]
    backlog.ready("Last", "touch d", runs_on="cluster")
    team.eventually(lambda: not list(cluster.folder.rglob(f"worktrees/{spent}-*")))
    assert len(list(cluster.folder.rglob("worktrees/*/sub/f"))) == 1


def test_files_that_a_node_will_not_get_are_named_when_the_goal_is_added(team, backlog, cluster):
    backlog.commit(".gitignore", "local.cfg\n")
    backlog.commit(".worktreeinclude", "local.cfg\n")
    (team.cwd / "local.cfg").touch()
    added = team.run("goal", "add", "Go", "--cwd", team.cwd, "--check", "true", "--runs-on", "cluster")
    assert "a node does not get the files of .worktreeinclude (local.cfg)" in added.stderr
