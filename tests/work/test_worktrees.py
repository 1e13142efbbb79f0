import shutil
import signal

import pytest

from hive_harness.runtime.runner_pool import RunnerPool
from tests.team import eventually
from tests.work.turns import work, work_here


def test_work_is_committed_merged_and_caught_up_with(team, git):
    work(team, "ada", "echo new > b.txt; mkdir __pycache__; touch __pycache__/x .env")
    assert git("log", "-1", "--format=%an", "--name-only", "hive/ada").split() == ["ada", "b.txt"]
    assert "+new" in team.run("diff", "ada").stdout
    assert work(team, "bob", "ls b.txt || true").body == ""
    team.run("merge", "ada")
    assert (git("show", "hive/main:b.txt"), work(team, "bob", "cat b.txt").body) == ("new", "new")
    assert "already" in team.run("merge", "ada").stdout


def test_a_conflict_goes_to_the_agent_and_markers_are_never_committed(team, hive, git):
    for name in ("ada", "bob"):
        work_here(team, name, f"echo {name} > a.txt")
    team.run("merge", "ada")
    merged = git("rev-parse", "hive/main")
    assert "conflicts with hive/main in a.txt" in team.run("merge", "bob", status=1).stderr
    assert "git merge hive/main" in hive.thread(team.events("message", to="bob")[-1]["id"])[0].body
    work_here(team, "bob", "git merge hive/main; git add -A")
    team.run("merge", "bob", status=1)
    assert git("rev-parse", "hive/main") == merged
    work_here(team, "bob", "echo both > a.txt")
    team.run("merge", "bob")
    assert git("show", "hive/main:a.txt") == "both"


def test_a_failed_check_counts_toward_the_job_of_whoever_merged(team, git):
    team.configure(
        merge_check="test -e ready && test ! -e bad || { echo found bad; exit 3; }", worktree_setup="touch ready"
    )
    team.add("ada", "grep -q 'found bad' && rm bad || touch bad good")
    team.script("lead", 'print(hive("merge", "ada").stdout)')
    work(team, "ada", "go")
    assert team.ask("lead", "merge it").startswith("Merged hive/ada")
    assert [event["kind"] for event in team.events(actor="lead") if "merge" in event["kind"]] == [
        "merge_rejected",
        "merged",
    ]
    assert {"good", "bad"} & set(git("ls-tree", "--name-only", "hive/main").split()) == {"good"}


def test_hive_main_does_not_move_under_a_working_tree(team, git, tmp_path):
    work_here(team, "ada", "touch b.txt")
    git("worktree", "add", "-q", tmp_path / "look", "hive/main")
    assert "is checked out in" in team.run("merge", "ada", status=1).stderr


@pytest.mark.parametrize("how", ["crash", "archive"])
def test_an_edit_a_new_file_and_a_commit_on_no_branch_survive(team, hive, git, how):
    work_here(team, "ada", "touch first")
    team.up()
    command = "git checkout -q --detach HEAD~; touch loose; git add loose; git commit -nqm Loose"
    command += "; echo edit > a.txt; touch new"
    job = hive.send("ada", f"{command}; echo $$ > {team.cwd}/pid; sleep 600", subject="sh")
    team.file("pid")
    if how == "crash":
        RunnerPool(hive).signal("ada", signal.SIGKILL)
    else:
        team.run("agent", "archive", "ada")
    assert team.answer_to(job).act == "refuse"
    [rescued] = git("branch", "--list", "hive/ada-rescued-*").split()
    assert {"loose", "new"} <= set(git("ls-tree", "--name-only", rescued).split())
    assert (git("show", f"{rescued}:a.txt"), git("show", "hive/ada:first")) == ("edit", "")


@pytest.mark.parametrize("branch", ["hive/main", "topic"])
def test_what_is_left_on_another_branch_is_not_committed_there(team, git, branch):
    git("branch", "topic")
    work_here(team, "ada", f"git checkout -q {branch}; echo left > b.txt")
    assert (git("rev-parse", branch), git("show", "hive/ada:b.txt")) == (git("rev-parse", "trunk"), "left")


@pytest.mark.parametrize("command", ["cp ../bob/.git .", 'echo "gitdir: $(git rev-parse --git-common-dir)" > .git'])
def test_a_git_file_that_leads_to_another_checkout_is_not_followed(team, git, command):
    work_here(team, "bob", "true")
    work_here(team, "ada", f"echo mine > b.txt; {command}")
    assert (git("diff", "trunk", "hive/bob"), git("status", "--porcelain")) == ("", "")
    assert "git worktree repair" in team.alerts("worktree")[0].text
    git("worktree", "repair")
    assert "+mine" in team.run("diff", "ada").stdout


def test_a_worktree_goes_on_in_a_home_that_was_moved(team, git, tmp_path):
    work_here(team, "ada", "touch .env")
    shutil.copytree(team.home, tmp_path / "moved", ignore=shutil.ignore_patterns("run"))
    shutil.rmtree(team.home / "worktrees")
    (tmp_path / "moved/worktrees/ada/b.txt").write_text("left\n")
    assert "+left" in team.run("--home", tmp_path / "moved", "diff", "ada").stdout


def test_no_link_of_an_agents_is_followed_out_of_its_worktree(team, git, tmp_path):
    (team.cwd / "sub").mkdir()
    (outside := tmp_path / "outside").mkdir()
    team.add("ada", cwd=team.cwd / "sub", worktree_setup="true", merge_check="touch checked")
    work(team, "ada", f'ln -sf {outside}/mark "$(git rev-parse --git-dir)/hive-set-up"')
    work(team, "ada", f"cd ..; rmdir sub; ln -s {outside} sub")
    assert "leads out of its worktree" in team.run("merge", "ada", status=1).stderr
    team.hive.send("ada", "touch ran", subject="sh")
    assert "leads out of its worktree" in eventually(lambda: team.alerts("fault"))[0].text
    assert list(outside.iterdir()) == []


def test_a_worktree_deleted_by_hand_comes_back_from_its_branch(team, git):
    work(team, "ada", "echo kept > b.txt")
    shutil.rmtree(team.home / "worktrees/ada")
    assert work(team, "ada", "cat b.txt").body == "kept"


def test_moving_to_another_repository_keeps_the_old_worktree(team, git, tmp_path):
    work(team, "ada", "echo one > b.txt; echo secret > .env")
    team.git("clone", "-q", team.cwd, tmp_path / "other")
    team.add("ada", cwd=tmp_path / "other")
    assert work(team, "ada", "test ! -e b.txt && echo fresh").body == "fresh"
    assert [path.read_text() for path in team.home.glob("worktrees/.parked/ada-*/.env")] == ["secret\n"]
    team.add("ada", cwd=team.cwd)
    assert work(team, "ada", "cat b.txt").body == "one"


def test_the_policy_is_the_projects_and_the_boundary_is_the_worktree(team, git):
    def state(tool, text):
        return team.json("permissions", "check", "ada", tool, text)["state"]

    work_here(team, "ada", "true")
    (team.cwd / ".hive").mkdir()
    (team.cwd / ".hive/permissions.json").write_text('{"permission": {"bash": {"ls *": "deny"}}}')
    assert [state("bash", '{"command": "ls"}'), state("write", '{"path": "a.txt"}')] == ["deny", "allow"]
    assert state("write", f'{{"path": "{team.cwd}/a.txt"}}') == "ask"
    assert state("write", '{"path": "../bob/a.txt"}') == "deny"


def test_no_repository_and_no_commit_are_told_before_anything_runs(team, hive):
    team.add("ada", "echo ran", worktree=True)
    job = hive.send("ada", "go")
    team.up()
    assert "not a git repository" in eventually(team.alerts)[0].text
    team.git("init", "-q", cwd=team.cwd)
    eventually(lambda: any("has no commit" in alert.text for alert in team.alerts()))
    assert team.events("turn_started") == []
    team.git("commit", "-qm", "Start", "--allow-empty", cwd=team.cwd)
    assert team.answer_to(job).body == "ran"


def test_a_checkout_that_was_cut_short_is_made_again_and_deletes_nothing(team, git):
    work_here(team, "ada", "true")
    (team.cwd / ".git/worktrees/ada/index").unlink()
    (team.cwd / ".git/worktrees/ada/locked").write_text("initializing")
    (team.home / "worktrees/ada/a.txt").unlink()
    assert (work_here(team, "ada", "cat a.txt"), git("diff", "trunk", "hive/ada")) == ("base", "")


def test_work_that_cannot_be_committed_raises_an_alert(team, git):
    work(team, "ada", "git init -q nested && touch nested/x")
    assert "nested/ is a repository of its own" in team.alerts("worktree")[0].text
    work(team, "ada", "rm -r nested/.git")
    assert (team.alerts(), git("show", "hive/ada:nested/x")) == ([], "")


def test_the_check_gets_the_agents_env_and_a_relative_diff_hides_nothing(team, git):
    git("config", "diff.relative", "true")
    (team.cwd / "sub").mkdir()
    team.add("ada", cwd=team.cwd / "sub", env={"MODE": "fast"}, merge_check='test "$MODE" = fast')
    work_here(team, "ada", "touch ../top")
    assert "Merged" in team.run("merge", "ada").stdout
