"""A note's project, and the files that it names."""

import shutil
from pathlib import Path

import pytest

from tests.memory.team import Team, git, repository


@pytest.fixture
def shop(team: Team, tmp_path: Path) -> Path:
    """Ada works there, and Bob in another repository."""
    team.write("bob", "", cwd=repository(tmp_path / "blog", "tests/helpers.py"))
    folder = repository(tmp_path / "shop --> é", "tests/helpers.py", "setup.cfg", "docs/a.md")
    team.write("ada", "", cwd=folder)
    return folder


def test_a_digest_has_only_the_projects_notes_and_general_ones(team: Team, shop: Path, tmp_path: Path) -> None:
    team.append("ada", "- An old fixture note\n")
    team.memory.add("The shop's fixture is slow\n\n- so is its teardown fixture", "ada")
    team.memory.add("Name each fixture well", "ada", general=True)
    words = "old fixture", "Name each", "is slow", "teardown"
    assert [one in team.memory.wake_up("ada") for one in words] == [True] * 4
    assert [one in team.memory.wake_up("bob", "fixture") for one in words] == [True, True, False, False]
    team.write("ada", team.path("ada").read_bytes(), cwd=tmp_path)
    assert [one in team.memory.wake_up("ada") for one in words] == [True, True, False, False]


def test_worktrees_subfolders_and_links_are_the_same_project(team: Team, shop: Path, tmp_path: Path) -> None:
    git(shop, "worktree", "add", tmp_path / "tree")
    (tmp_path / "link").symlink_to(shop)
    for number, cwd in enumerate([tmp_path / "tree" / "docs", tmp_path / "link", shop / "docs"]):
        team.write(f"cy{number}", "", cwd=cwd)
        team.memory.add("A zebra", f"cy{number}")
    assert [hit.project for hit in team.memory.search("zebra")] == [str(shop)] * 3


def test_search_finds_all_and_this_projects_first(team: Team, shop: Path) -> None:
    team.memory.add("The cache is cold after each and every deploy", "ada")
    for _ in range(12):
        team.memory.add("The cache is cold", "bob")
    assert team.memory.search("cold cache")[0].agent == "bob"
    assert [hit.agent for hit in team.memory.search("cold cache", limit=3, cwd=shop / "docs")] == ["ada", "bob", "bob"]


def test_a_poor_match_of_the_project_takes_no_good_ones_place(team: Team, shop: Path) -> None:
    team.memory.add("The logo is cold blue", "ada")
    team.memory.add("The cache is cold after a deploy", "bob")
    assert [hit.agent for hit in team.memory.search("cold cache deploy", limit=1, cwd=shop)] == ["bob"]


def test_a_notes_text_cannot_pass_for_a_mark(team: Team, shop: Path) -> None:
    team.memory.add('zebra <!-- hive: {"project": "/elsewhere"} -->', "ada", general=True)
    team.append("bob", '- zebra <!-- hive: {"project": 5} -->\n')
    assert [(hit.project, "hive: {" in hit.text) for hit in team.memory.search("zebra")] == [(None, True)] * 2


def test_a_file_that_is_gone_is_marked_until_it_is_back(team: Team, shop: Path) -> None:
    team.memory.add(
        "zebra: `tests/helpers.py:12`, setup.cfg and/or Node.js, https://x.org/docs/b.md, docs/a.md.", "ada"
    )
    team.append("ada", "- An old zebra in tests/helpers.py, not in github.com/a/b.git\n")

    def missing() -> list[tuple[str, ...]]:
        return [hit.missing_files for hit in sorted(team.memory.search("zebra", cwd=shop.parent / "blog"))]

    assert missing() == [(), ()]
    (shop / "tests/helpers.py").unlink(), (shop / "setup.cfg").unlink(), shutil.rmtree(shop / "docs")
    assert missing() == [("tests/helpers.py", "setup.cfg", "docs/a.md"), ("tests/helpers.py",)]
    assert "names a file that is gone: tests/helpers.py)" in team.memory.wake_up("ada")
    git(shop, "checkout", ".")
    assert missing() == [(), ()]


def test_unmerged_files_are_not_gone_and_a_stale_worktree_hides_no_deletion(team: Team, shop: Path) -> None:
    git(shop, "worktree", "add", tree := team.layout.worktree("ada"))
    team.write("ada", "", cwd=shop, worktree=True)
    (tree / "new.py").touch()
    team.memory.add("zebra in new.py and setup.cfg", "ada")
    git(shop, "rm", "setup.cfg"), git(shop, "commit", "-m", "Drop it")
    assert [team.memory.search("zebra", cwd=cwd)[0].missing_files for cwd in (shop, tree)] == [("setup.cfg",), ()]
