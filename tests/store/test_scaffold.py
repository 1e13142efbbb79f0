import contextlib

import pytest

from hive_harness import Hive


@pytest.mark.parametrize("place", ["project/a [b]*/home ", "linked/.hive"])
def test_a_repository_does_not_see_a_home_that_was_moved_into_it(team, tmp_path, place):
    top, home = tmp_path / place.split("/")[0], tmp_path / place
    team.git("init", "-q", cwd=team.cwd)
    team.git("add", ".", cwd=team.cwd)
    team.git("commit", "-qm", "Start", "--allow-empty", cwd=team.cwd)
    team.git("worktree", "add", "-q", tmp_path / "linked", cwd=team.cwd)
    (exclude := team.cwd / ".git/info/exclude").write_text("mine")
    team.hive.close()
    home.parent.mkdir(exist_ok=True)
    team.home.rename(home)
    for name in ("palace/a", "worktrees/a", "mine", "theirs"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).touch()
    with contextlib.closing(Hive(home)) as hive:
        hive.agents()
        hive.agents()
    assert team.git("ls-files", "-zo", "--exclude-standard", cwd=top) == f"{home.relative_to(top)}/theirs\0"
    assert exclude.read_text().count("#") == 1
    home.rename(team.home)
