"""Goals with the bundled teams, the shipped policy and real CLIs."""

import re
import sys

import pytest

from tests.clis.test_mixed_team import PROJECT, play_by_mail, pytest_passes
from tests.team import Team

pytestmark = [pytest.mark.clis, pytest.mark.timeout(400)]

CHECK = f"{sys.executable} -B -m pytest -q -p no:cacheprovider"
FINDING = "CHANGES:1 does not name `add`, as it's meant to."


@pytest.fixture
def team(tmp_path, clis_env):
    with Team(tmp_path, env=clis_env, patience=300) as team:
        for name, text in PROJECT.items():
            (team.cwd / name).write_text(text)
        for arguments in (["init", "-qb", "trunk"], ["add", "."], ["commit", "-qm", "Start"]):
            team.git(*arguments, cwd=team.cwd)
        yield team


def taught(mail, start):
    """The command as the mail gives it, so that what is taught is what is tried."""
    return {"shell": re.search(f"`({start} .*?)`", mail)[1]}


def task(title, owner):
    return {"mcp": "hive:task_add", "input": {"title": title, "owner": owner, "body": "In the top folder."}}


def lead(mail):
    if "From `human`" in mail:
        return [task("Fix add", "coder-1"), {"shell": "hive task add 'Perhaps more'"}, {"text": "Assigned."}]
    if "hive task cancel" in mail:
        return [{"shell": "hive task cancel t2"}, {"text": "add() adds."}]
    if FINDING in mail:
        return [task("Mend CHANGES", "coder-2"), {"text": "Assigned."}]
    owner = re.search(r"From `g1-(.*?)`", mail)[1]
    return [{"mcp": "hive:merge", "input": {"agent": owner}}, {"text": "add() adds."}]


def reviewer(mail, is_first):
    command = re.search(r"hive goal review changes .*?\nEOF", mail, re.DOTALL)[0].split("\n")
    changes = {"shell": "\n".join([command[0], FINDING, command[-1]])}
    approve = {"mcp": "hive:goal_review", "input": {"verdict": "approve", "text": "I ran the tests."}}
    return [
        taught(mail, "git diff"),
        changes if is_first else approve,
        {"text": "Reviewed."},
    ]


def solo(mail, beside):
    if "`git merge " in mail:
        return [taught(mail, "git merge"), {"shell": "printf 'add\\ndouble\\n' > CHANGES"}, {"text": "Resolved."}]
    if "Note it in CHANGES" in mail:
        return [{"shell": "echo double > CHANGES"}, {"text": "It doubles, and CHANGES says so."}]
    if "The goal is not ready" in mail:
        return [{"shell": "sed -i 's/3 /2 /' double.py"}, {"text": "It doubles."}]
    return [{"shell": "echo 'def double(n): return 3 * n' > double.py"}, beside("g1-coder-1", "It doubles.")]


def test_two_goals_on_two_clis_run_at_once_and_one_goes_through_a_rejected_review(team, hive, mock_model):
    def beside(other, text):
        """Neither can end its turn before the other's model has been asked."""

        def is_asked():
            return any(f"(`{other}`):" in one.conversation for one in mock_model.requests)

        return lambda: team.eventually(is_asked) and {"text": text}

    def steps_for(name, mail):
        if name == "g1-coder-1":
            return [{"shell": "sed -i 's/a - b/a + b/' calc.py && echo fix > CHANGES"}, beside("g2-solo", "Fixed.")]
        if name == "g1-coder-2":
            return [{"shell": "echo add > CHANGES"}, {"text": "Mended."}]
        if name == "g1-reviewer":
            return reviewer(mail, mail == first_mail.setdefault(name, mail))
        return lead(mail) if name == "g1-lead" else solo(mail, beside)

    first_mail = {}
    play_by_mail(mock_model, steps_for)
    team.configure(approval_timeout=1)
    doubles = "python3 -B -c 'import double; assert double.double(2) == 4'"
    team.run("goal", "add", "Fix add, which subtracts", "--provider", "claude", "--check", CHECK)
    team.run("goal", "add", "Write double", "--provider", "codex", "--team", "solo", "--check", doubles)
    team.up()
    team.run("goal", "wait")
    first, second = map(hive.goal_show, ("g1", "g2"))
    reviews = [event["facts"]["review"] for event in team.events("goal_reviewed")]
    assert (reviews, first["review_text"], first["send_backs"]) == (["changes", "approved"], "I ran the tests.", 2)
    assert (first["check"], second["check"], second["send_backs"]) == ("passed", "passed", 1)
    changed = [team.git("diff", "--name-only", "trunk", one["commit"], cwd=team.cwd).split() for one in (first, second)]
    assert changed == [["CHANGES", "calc.py"], ["double.py"]]
    told = {re.search("You are the agent `(.*?)`", str(one.body))[1]: one for one in mock_model.requests}
    assert {name for name, one in told.items() if "claude" not in one.model} == {"g2-solo"}
    assert ("+add" in told["g1-reviewer"].conversation, FINDING in told["g1-lead"].conversation) == (True, True)

    team.run("goal", "revise", "g2", "Note it in CHANGES")
    team.run("goal", "wait")
    team.run("goal", "accept", "g1", "--squash")
    assert "conflicts with trunk in CHANGES" in team.run("goal", "accept", "g2", status=1).stderr
    team.run("goal", "wait")
    team.run("goal", "accept", "g2")
    assert ((team.cwd / "CHANGES").read_text(), pytest_passes(CHECK, team.cwd)) == ("add\ndouble\n", True)
    assert not [one for one in mock_model.requests if "hive/main" in str(one.body)]
    assert (team.events("approval_asked"), team.alerts(), list(team.home.glob("worktrees/*"))) == ([], [], [])
    team.run("down")
    assert team.processes() == []


def test_a_missing_login_is_met_by_one_goal_and_the_others_wait_unstarted(team, hive, mock_model):
    team.configure(max_goals=1)
    text = "Write it. " + mock_model.play({"shell": "touch new"}, {"text": "Written."})
    goals = [hive.goal_add(text, team="solo", provider="claude", cwd=team.cwd)["id"] for _ in range(3)]
    mock_model.trouble = {"status": 401, "message": "invalid x-api-key"}
    team.up()
    team.eventually(lambda: all(hive.goals.named(goal).status == "waiting" for goal in goals))
    assert all("claude has refused g1-solo" in hive.goals.named(goal).reason for goal in goals[1:])
    # A new supervisor tries each goal at once, in order. So once the last one waits, all have had a second try.
    team.run("down")
    team.up()
    late = hive.goal_add(text, team="solo", provider="claude", cwd=team.cwd)["id"]
    team.eventually(lambda: hive.goals.named(late).status == "waiting")
    assert [event["goal"] for event in team.events("goal_started")] == ["g1"]
    assert len(team.events("turn_started")) <= 2  # One for each supervisor.
    mock_model.trouble = None
    team.run("goal", "retry", "g1")
    team.run("goal", "wait")
    assert (len(team.events("goal_started")), team.alerts()) == (4, [])


def test_a_goals_budget_in_dollars_stops_a_real_turn_until_it_is_raised(team, hive, mock_model):
    steps = ({"shell": f"touch {n}", "tokens_in": 40_000, "delay": 0.3} for n in range(6))
    text = "Write it. " + mock_model.play(*steps, {"text": "Written."})
    team.run("goal", "add", text, "--team", "solo", "--provider", "claude", "--budget", "0.3")
    team.up()
    team.eventually(lambda: hive.goals.named("g1").status == "waiting")
    goal, calls = hive.goal_show("g1"), len(mock_model.requests)
    assert ("budget" in goal["reason"], goal["cost"]["usd"] >= 0.3, calls <= 3) == (True, True, True)
    path = team.root / "goals/g1.md"
    path.write_text(path.read_text().replace("0.3", "30", 1))
    team.eventually(lambda: hive.goals.named("g1").status == "ready")
    assert hive.goal_show("g1")["size"]["files"] == 6
