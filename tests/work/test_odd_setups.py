import os
import shlex
import shutil

import pytest

from hive_harness import HiveError
from hive_harness.runtime.launch import require_ready
from tests.team import Team
from tests.work.turns import prepare, work_here


def fault_of(team, name):
    with pytest.raises(HiveError) as caught:
        require_ready(team.hive, team.hive.roster.named(name))
    return caught.value


@pytest.mark.parametrize("branch", ["hive", "hive/main/old", "hive/ada/x"])
def test_a_branch_in_the_way_gets_a_fix_that_works(team, git, branch):
    git("branch", branch)
    git(*shlex.split(fault_of(team, "ada").fix.partition("git ")[2]))
    assert work_here(team, "ada", "cat a.txt") == "base"


def test_the_root_of_a_bare_clone_gets_a_fix_that_works(team, git, tmp_path):
    git("clone", "-q", "--bare", ".", tmp_path / "app/.bare")
    (tmp_path / "app/.git").write_text("gitdir: ./.bare\n")
    team.add("ada", cwd=tmp_path / "app")
    git(*shlex.split(fault_of(team, "ada").fix.split("`")[1])[1:])
    team.add("ada", cwd=fault_of(team, "ada").fix.split()[1])
    work_here(team, "ada", "touch b.txt")
    assert "Merged" in team.run("merge", "ada").stdout


def test_two_hives_share_a_repository_but_never_a_branch(team, git, tmp_path):
    work_here(team, "ada", "touch b.txt")
    with Team(tmp_path, "second") as second:
        for name in ("ada", "cy"):
            second.add(name, worktree=True)
        assert "belongs to another hive" in second.run("merge", "ada", status=1).stderr
        with pytest.raises(HiveError, match="belongs to another hive"):
            prepare(second, "ada")
        work_here(second, "cy", "touch c.txt")
        second.run("merge", "cy")
    team.run("merge", "ada")
    assert (git("diff", "--name-only", "trunk", "hive/main").split(), team.alerts()) == (["b.txt", "c.txt"], [])


def test_a_home_that_was_moved_tells_git_when_the_supervisor_starts(team, git, tmp_path):
    work_here(team, "ada", "touch b.txt")
    shutil.copytree(team.home, tmp_path / "moved", ignore=shutil.ignore_patterns("run"))
    shutil.rmtree(team.home / "worktrees")
    with Team(tmp_path, "moved") as moved:
        moved.up()
    assert "prunable" not in git("worktree", "list")


def test_a_project_that_was_moved_keeps_its_worktrees(team, git, tmp_path):
    work_here(team, "ada", "touch .env")
    team.cwd.rename(tmp_path / "moved")
    team.add("ada", cwd=tmp_path / "moved")
    assert work_here(team, "ada", "ls .env") == ".env"
    (tmp_path / "moved").rename(team.cwd)


def test_odd_settings_of_the_users_do_not_hide_a_merge(team, git, tmp_path):
    (config := tmp_path / "config").write_text("[grep]\npatternType = fixed\n[safe]\nbareRepository = explicit\n")
    work_here(team, "ada", "touch b.txt")
    assert "Merged" in team.run("merge", "ada", env={"GIT_CONFIG_GLOBAL": str(config)}).stdout


def test_the_locks_of_a_killed_git_stop_nothing(team, git):
    work_here(team, "ada", "true")
    own = [f"worktrees/ada/{name}" for name in ("index", "HEAD", "ORIG_HEAD")]
    for name in [*own, "refs/heads/hive/ada", "refs/heads/hive/main", "refs/heads/hive/bob", "index", "config"]:
        (lock := team.cwd / f".git/{name}.lock").touch()
        os.utime(lock, (lock.stat().st_mtime - 10,) * 2)
    for name in ("ada", "bob"):
        work_here(team, name, f"touch {name}")
        team.run("merge", name)
    assert git("diff", "--name-only", "trunk", "hive/main").split() == ["ada", "bob"]
    assert (team.cwd / ".git/index.lock").exists(), "the user's own lock is theirs"
