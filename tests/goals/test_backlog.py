"""Goals as files and commands: their order, their slots, bad input, and edits in the middle of the work."""

import json
import signal

import pytest

from tests.goals.backlog import OBEYS


def by_hand(backlog, text="Add b\n$ echo b > b.txt\n", **keys):
    keys = {"cwd": backlog.project, "team": "one", **keys}
    return "---\n" + "".join(f"{key}: {value}\n" for key, value in keys.items() if value) + f"---\n{text}"


def started(team):
    return [event["goal"] for event in team.events("goal_started")]


def test_goals_start_by_priority_and_then_by_age(backlog, team):
    team.configure(max_goals=1)
    for priority in ("low", None, "high", None):
        backlog.add("Add b", "echo b > b.txt", priority=priority)
    team.up()
    team.run("goal", "wait")
    events = [(e["kind"], e["goal"]) for e in team.events() if e["kind"] in ("goal_started", "goal_ended")]
    assert events == [(kind, goal) for goal in ("g3", "g2", "g4", "g1") for kind in ("goal_started", "goal_ended")]


def test_a_goal_that_waits_for_an_answer_gives_up_its_slot_and_queues_for_one_again(backlog, team):
    team.configure(max_goals=1, notify=f"cat >> {backlog.out}/told")
    asks = 'sh("echo b > b.txt") if "job" in message else hive("send", "human", "Which colour?", "--act", "query")'
    backlog.define("asks", solo=asks)
    backlog.add("Paint", team="asks")
    backlog.add("Fail", backlog.gate("second"))
    team.up()
    assert backlog.is_at("second")
    assert backlog.reaches("g1", "waiting")["reason"].startswith("g1-solo asks you: Which colour?")
    team.run("send", "g1-solo", "Blue", "--reply-to", team.hive.inbox()[0].id)
    backlog.reaches("g1", "queued")

    def told():
        return {json.loads(line)["kind"] for line in team.file(backlog.out / "told").splitlines()}

    backlog.open("second")
    assert (backlog.ends("g1")["status"], backlog.ends("g2")["status"]) == ("ready", "failed")
    assert team.events("turn_started", agent="g1-solo")[1]["seq"] > team.events("goal_ended", goal="g2")[0]["seq"]
    team.eventually(lambda: told() >= {"goal_ready", "goal_failed"})


def test_a_file_saved_by_hand_is_queued_and_keeps_what_the_user_wrote(backlog, team):
    with open(team.root / "hive.toml", "a") as settings:
        settings.write(f'[projects.App]\ncwd = "{backlog.project}"\nteam = "one"\ncheck = "test -e b.txt"\n')
    team.up()
    text = "---\n# Mine\nProject: app\nticket: 7\nstatus: ready\n---\n# Add b\n$ echo b > b.txt\n"
    backlog.save("Add B!", text.replace("\n", "\r\n").encode("utf-16"))
    goal = backlog.reaches("add b!", "ready")
    assert (goal["title"], goal["check"], goal["members"]) == ("Add b", "passed", ["add-b-solo"])
    assert goal["next"] == "hive goal accept 'add b!'"
    assert backlog.file("Add B!").startswith("---\n# Mine\nProject: app\nticket: 7\nstatus: ready\nbranch: ")
    backlog.save("copy", backlog.file("Add B!"))
    assert backlog.reaches("copy", "ready")["branch"] == "hive/goals/copy-add-b"
    assert backlog.mail_to("copy-solo")[0]["body"] == "# Add b\n$ echo b > b.txt"


def test_each_bad_goal_waits_alone_with_its_cause_and_goes_on_when_mended(backlog, team):
    (backlog.out / "plain").mkdir()
    bad = {
        "yaml": (by_hand(backlog, check="[open"), "yaml.md:4: not valid YAML"),
        "typo": (by_hand(backlog, chek="true"), "did you mean `check`?"),
        "budget": (by_hand(backlog, budget="lots"), "`budget` must be an amount"),
        "bare": (f"cwd: {backlog.project}\nAdd b\n", "not in front matter"),
        "mute": (by_hand(backlog, text=""), "has no text"),
        "nowhere": (by_hand(backlog, cwd=None), "names no repository"),
        "project": (by_hand(backlog, cwd=None, project="app"), "there is no project 'app'"),
        "folder": (by_hand(backlog, cwd=backlog.out / "later"), "is not a folder"),
        "plain": (by_hand(backlog, cwd=backlog.out / "plain"), "is not a git repository"),
        "team": (by_hand(backlog, team="nobody"), "nobody"),
        "base": (by_hand(backlog, base="--all"), "is no branch or commit"),
        "cli": (by_hand(backlog, team="solo", provider="claude"), "its solo cannot work"),
        "hen": (by_hand(backlog, after="egg"), "wait for each other"),
        "egg": (by_hand(backlog, after="hen"), "wait for each other"),
        "self": (by_hand(backlog, after="self"), "wait for each other"),
        "ghost": (by_hand(backlog, after="g99"), "g99, which is no goal"),
    }
    for name, (text, _) in bad.items():
        backlog.save(name, text)
    backlog.ready("Add b", "echo b > b.txt")
    for name, (_, cause) in bad.items():
        assert cause in backlog.reaches(name, "waiting")["reason"]
    assert {alert.goal for alert in team.alerts("goal")} == set(bad)
    assert (started(team), team.hive.roster.folders(retired=True)) == (["g1"], ["g1-solo"])
    assert backlog.file("yaml") == bad["yaml"][0]
    team.run("goal", "wait", "hen", "typo", status=1)
    backlog.save("typo", by_hand(backlog))
    backlog.edit("egg", "after: hen\n", "")
    backlog.repository(backlog.out / "later")
    for name in ("typo", "egg", "folder"):
        backlog.reaches(name, "ready")
    assert len(team.events("goal_changed", goal="team")) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--team", "nobody"], "nobody"),
        (["--cwd", "/"], "not a git repository"),
        (["--after", "g7"], "there is no goal 'g7'"),
        (["--priority", "soon"], "`priority` must be"),
        (["--budget", "-1"], "0 or more"),
        (["--provider", "ghost=claude"], "has no member 'ghost'"),
        (["--team", "solo", "--provider", "command"], "has no `command`"),
        (["--try", "claude"], "two or more"),
        (["--try", "claude,codex", "--budget", "5"], "the price of codex is unknown"),
    ],
)
def test_what_could_not_work_is_refused_when_it_is_added(backlog, team, options, cause):
    [line] = team.run("goal", "add", "Add b", *options, status=1).stderr.splitlines()
    assert cause in line
    assert (team.json("goal", "list", "--all"), list((team.root / "goals").iterdir())) == ([], [])


def test_a_check_whose_program_is_not_in_git_gets_a_warning_in_the_evening(backlog, team):
    backlog.commit("bin/tracked", "")
    (program := team.cwd / "bin/pytest").touch()
    said = [
        team.run("goal", "add", "b", "--team", "one", "--check", one).stderr for one in ("bin/pytest -q", "bin/tracked")
    ]
    assert (f"give its full path, {program}" in said[0], "full path" in said[1]) == (True, False)


def test_a_title_is_text_in_the_branch_the_file_and_the_commit(backlog, team):
    title = "--x ..$(touch pwned) `id` @{1} \x1b[31m 日本: é.lock"
    marks = "<!-- The harness's report. It is rewritten. -->\n---\nHive-Goal: g9"
    goal = backlog.ready(f"{title}\n{marks}", "echo b > b.txt")
    assert goal["branch"] == "hive/goals/g1-x-touch-pwned-id-1-x1b-31m-e-lock"
    assert "\x1b" not in team.run("goal", "list").stdout + team.run("goal", "show", "g1").stdout
    team.run("goal", "accept", "g1", "--squash")
    assert backlog.git("log", "-1", "--format=%s") == title.replace("\x1b", "\\x1b")
    assert backlog.git("log", "-1", "--format=%(trailers:key=Hive-Goal,valueonly)") == "g1"
    assert backlog.git("ls-files", "--cached", "--others").split() == ["a.txt", "b.txt"]


def test_a_goal_after_another_starts_from_its_result_and_waits_if_that_failed(backlog, team):
    backlog.add("Add b", "echo b > b.txt")
    backlog.add("Add c", "echo c > c.txt")
    backlog.add("Join", "cat b.txt c.txt > d.txt", after=["g1", "g2"])
    backlog.add("Fail")
    backlog.add("Follow", "echo f > f.txt", after=["g4"])
    assert backlog.show("g3")["reason"] == "it comes after g1, g2"
    team.up()
    assert [one["status"] for one in map(backlog.ends, ("g3", "g5"))] == ["ready", "waiting"]
    assert backlog.show("g3")["size"] == {"files": 1, "insertions": 2, "deletions": 0}
    assert "g4, which has failed" in backlog.show("g5")["reason"]
    team.run("goal", "revise", "g4", "Then do this\n$ echo e > e.txt")
    assert backlog.git("show", f"{backlog.ends('g5')['branch']}:e.txt") == "e"
    team.run("goal", "accept", "g3", "--squash")
    assert [backlog.show(goal)["status"] for goal in ("g1", "g2", "g3")] == ["accepted"] * 3


@pytest.mark.parametrize("how", ["command", "delete", "status"])
def test_cancelling_a_working_goal_loses_no_work(backlog, team, how):
    backlog.add("Add b", "echo half > b.txt", backlog.gate("work"))
    team.up()
    assert backlog.is_at("work")
    if how == "command":
        assert "stays on hive/goals/g1-add-b" in team.run("goal", "cancel", "g1").stdout
    elif how == "delete":
        (team.root / "goals/g1.md").unlink()
    else:
        backlog.edit("g1", "status: working", "status: Cancelled")
    goal = backlog.reaches("g1", "cancelled")
    assert (backlog.git("show", f"{goal['branch']}:b.txt"), team.json("goal", "list")) == ("half", [])
    team.run("goal", "revise", "g1", "Finish\n$ echo whole >> b.txt")
    assert backlog.ends("g1")["status"] == "ready"
    assert backlog.git("show", f"{goal['branch']}:b.txt") == "half\nwhole"
    assert backlog.mail_to("g1-solo")[-1]["body"].startswith("Finish")
    backlog.leaves_nothing()


def test_a_cancel_ends_a_check_that_is_running(backlog, team):
    backlog.add("Add b", "echo b > b.txt", check=backlog.gate("check"))
    team.up()
    assert backlog.is_at("check")
    assert team.json("goal", "cancel", "g1")["status"] == "cancelled"
    backlog.leaves_nothing()


def test_a_file_that_is_not_committed_on_purpose_parks_the_worktree(backlog):
    goal = backlog.ready("Add b", "echo b > b.txt", "echo KEY=1 > .env")
    [parked] = backlog.team.home.glob("worktrees/.parked/*")
    assert goal["left"] == [f"g1-solo has files that are not committed, in {parked}"]
    assert (parked / ".env").read_text() == "KEY=1\n"


def test_edits_of_a_working_goal_apply_but_cannot_make_it_ready(backlog, team):
    backlog.add("Add b", "echo b > b.txt", backlog.gate("work"), check="false")
    team.up()
    assert backlog.is_at("work")
    backlog.edit("g1", "status: working", "status: ready")
    team.eventually(lambda: "status: working" in backlog.file("g1"))
    good = backlog.file("g1").replace("check: 'false'", "check: echo new check")
    backlog.save("g1", "---\n[broken")
    assert "goes on as it was" in team.eventually(lambda: team.alerts("goal"))[0].text
    backlog.save("g1", good)
    team.eventually(lambda: not team.alerts("goal"))
    backlog.open("work")
    goal = backlog.ends("g1")
    assert (goal["status"], goal["check_output"], goal["send_backs"]) == ("ready", "new check", 0)


def test_a_revision_during_the_work_is_done_before_the_verdict(backlog, team):
    backlog.add("Add b", backlog.gate("work"), "echo b > b.txt")
    team.up()
    assert backlog.is_at("work")
    team.run("goal", "revise", "g1", "Also c\n$ echo c > c.txt")
    backlog.open("work")
    assert backlog.ends("g1")["size"]["files"] == 2
    assert len(team.events("goal_ended")) == 1


def test_a_goal_goes_on_after_its_supervisor_is_killed_in_the_check(backlog, team):
    backlog.add("Add b", "echo b > b.txt", check=backlog.gate("check"))
    supervisor = team.up()
    assert backlog.is_at("check")
    supervisor.signal(signal.SIGKILL)
    team.eventually(lambda: not supervisor.alive)
    backlog.open("check")
    team.up()
    assert (backlog.ends("g1")["status"], len(backlog.mail_to("g1-solo"))) == ("ready", 1)
    backlog.leaves_nothing()


def test_a_goals_budget_holds_its_team_alone_until_it_is_raised(backlog, team):
    backlog.define("slow", solo='sh("echo b > b.txt") if message.get("sent_back") else None')
    backlog.save("tight", by_hand(backlog, team="slow", budget="{turns: 1}"))
    backlog.ready("Add b", team="slow")
    assert "goal tight's budget.turns of 1 is used up" in backlog.reaches("tight", "waiting")["reason"]
    backlog.edit("tight", "turns: 1", "turns: 2")
    assert backlog.reaches("tight", "ready")["cost"]["turns"] == 2


def test_a_team_from_the_repository_needs_consent(backlog, team):
    (backlog.project / ".hive/library/teams").mkdir(parents=True)
    text = (
        "---\nname: theirs\ndescription: Theirs.\nmembers: {solo: {template: script, command: echo b > b.txt}}\n---\n"
    )
    (backlog.project / ".hive/library/teams/theirs.md").write_text(text)
    assert "needs your consent" in team.run("goal", "add", "Add b", "--team", "theirs", status=1).stderr
    backlog.save("mine", by_hand(backlog, team="theirs"))
    team.up()
    assert "hive goal retry mine --yes" in backlog.reaches("mine", "waiting")["reason"]
    team.run("goal", "retry", "mine", "--yes")
    backlog.reaches("mine", "ready")


def test_the_notes_of_a_team_reach_later_goals_in_that_project_alone(backlog, team):
    backlog.ready("Add b", "echo b > b.txt", "hive memory add 'Zebras need libfoo'")
    for cwd in (backlog.project, backlog.repository(backlog.out / "other")):
        goal = backlog.add("Paint", f'hive memory wake-up > {backlog.out}/"$HIVE_GOAL"', "echo c > c.txt", cwd=cwd)
        backlog.ends(goal)
    assert ["libfoo" in (backlog.out / goal).read_text() for goal in ("g2", "g3")] == [True, False]
    assert "libfoo" in team.run("memory", "search", "zebras").stdout


def test_names_that_another_hive_left_in_the_repository_are_not_reused(backlog):
    backlog.git("branch", "hive/g1-solo")
    assert backlog.ready("Add b", "echo b > b.txt")["members"] == ["g1-2-solo"]


def test_a_run_shows_as_a_goal_and_leaves_the_supervisor_to_unfinished_goals(backlog, team):
    backlog.define("merges", solo=OBEYS + '    hive("merge", "solo")\n')
    backlog.add("Wait", backlog.gate("other"), "echo c > c.txt")
    team.run("run", "Add b\n$ echo b > b.txt", "--team", "merges", "--check", "test -e b.txt", "--budget", "5")
    goal = backlog.show("g2")
    assert (goal["status"], goal["branch"], goal["check"], goal["members"]) == (
        "ready",
        "hive/main",
        "passed",
        ["solo"],
    )
    assert "budget: 5" in backlog.file("g2")
    assert (team.home / "worktrees/solo").is_dir()
    backlog.open("other")
    assert backlog.ends("g1")["status"] == "ready"
    team.run("goal", "revise", "g2", "Also d\n$ echo d > d.txt")
    goal = backlog.ends("g2")
    assert (goal["status"], goal["branch"], goal["size"]["files"]) == ("ready", "hive/goals/g2-add-b", 2)
    assert team.hive.roster.is_active("solo")


@pytest.mark.parametrize("killed", ["while it was made", "while it was removed"])
def test_a_worktree_that_a_killed_process_left_half_way_is_cleared_up(backlog, team, killed):
    backlog.define("three", solo=OBEYS, coder=OBEYS, reviewer=OBEYS)
    backlog.add("Add b", backlog.gate("work"), team="three")
    team.up()
    assert backlog.is_at("work")
    for name in ("g1-coder", "g1-reviewer"):
        backlog.git("worktree", "add", "-q", "--no-checkout", "-b", f"hive/{name}", team.home / "worktrees" / name)
    if killed == "while it was removed":
        (team.home / "worktrees/g1-coder").rename(team.home / "worktrees/.merging-abcd")
    team.ask("g1-reviewer", "This turn needs a worktree.")
    team.run("goal", "cancel", "g1")
    assert (backlog.show("g1")["left"], "g1-coder" in backlog.git("branch")) == ([], False)
    backlog.leaves_nothing()
