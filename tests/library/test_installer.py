import os

import pytest

from hive_harness import HiveError
from hive_harness.library import ElementInstaller, UnconfirmedError
from tests.library.shelf import ROUTES, UNTIDY, agent, from_git, write


@pytest.fixture
def installer(index):
    return ElementInstaller(index())


@from_git
def test_an_element_is_copied_as_it_is_with_its_skills_and_only_once(installer, shelf):
    write(shelf.path, {"s/routes/bin/run.sh": "#!/bin/sh\n"}).joinpath("s/routes/bin/run.sh").chmod(0o755)
    shelf.commit({"a/b/critique.md": UNTIDY, "s/routes/SKILL.md": ROUTES, "s/routes/logo.png": b"\0\xff"})
    [(_, copy), (_, skill)] = installer.install("api-critic")
    assert (copy.name, copy.read_text(), (skill / "logo.png").read_bytes()) == ("api-critic.md", UNTIDY, b"\0\xff")
    assert os.access(skill / "bin/run.sh", os.X_OK)
    copy.write_text(UNTIDY + "mine")
    with pytest.raises(HiveError, match="already installed"):
        installer.install("API-critic")
    assert (len(installer.install("api-critic", force=True)), copy.read_text()) == (1, UNTIDY)


def test_the_preferred_source_is_taken_else_the_first(installer, shelf):
    shelf.commit({"coder.md": agent("coder")})
    assert installer.install("coder")[0][0].source == "github"
    assert installer.install("coder", source="collection", force=True)[0][0].source == "collection"
    assert installer.install("tester", source="github")[0][0].source == "collection"


@pytest.mark.parametrize("name", ["../../out", "/tmp/out", "a/b", "a\\b", "..", ".git", "x" * 200])
def test_a_name_that_looks_like_a_path_is_refused(installer, shelf, name):
    shelf.commit({"agents/x.md": agent(name)})
    with pytest.raises(HiveError, match="not a safe name"):
        installer.install(name)
    assert not installer.root.exists()


@pytest.mark.parametrize(("name", "file"), [("Code Reviewer", "code reviewer"), ("a:b", "a-b"), ("CON", "_con")])
def test_an_odd_name_gets_a_portable_file(installer, shelf, name, file):
    shelf.commit({"x.md": agent(name)})
    assert installer.install(name)[0][1].name == f"{file}.md"
    assert installer.index.resolve(name).in_library


@from_git
def test_links_out_and_large_skills_are_refused(installer, shelf, tmp_path):
    write(shelf.path, {f"{name}/SKILL.md": agent(name) for name in ("leaky", "large", "fine")})
    (shelf.path / "leaky/notes").symlink_to(write(tmp_path, {"private": "mine"}) / "private")
    (shelf.path / "fine/again.md").symlink_to("SKILL.md")
    shelf.commit({"large/a": "x" * 2**20, "large/b": "x" * 2**20})
    for name, cause in [("leaky", "link out of its folder"), ("large", "2 MB")]:
        with pytest.raises(HiveError, match=cause):
            installer.install(name)
    assert not installer.root.exists()
    assert not (installer.install("fine")[0][1] / "again.md").is_symlink()
    (installer.root / "library/agents").symlink_to(shelf.path)
    with pytest.raises(HiveError, match="is a link out of"):
        installer.install("coder")


@from_git
def test_an_update_takes_the_origins_change_and_keeps_a_local_edit(installer, shelf, warnings):
    shelf.commit({"a.md": agent("a"), "b.md": agent("b"), "c.md": agent("c"), "s/SKILL.md": ROUTES, "s/old": ""})
    a, b, c, skill = (installer.install(name)[0][1] for name in ("a", "b", "c", "routes"))
    b.write_text(agent("b", body="mine"))
    assert installer.outdated() == []
    moved = {"a.md": None, "moved/a.md": agent("a", body="new"), "b.md": agent("b", body="new"), "c.md": None}
    shelf.commit(moved | {"s/old": None, "s/new": ""})
    assert [(e.element.name, e.edited) for e in installer.outdated()] == [("a", False), ("b", True), ("routes", False)]
    assert [outcome.result for outcome in installer.update()] == ["updated", "kept", "updated"]
    assert (a.read_text(), b.read_text(), c.exists()) == (agent("a", body="new"), agent("b", body="mine"), True)
    assert (sorted(os.listdir(skill)), os.listdir(skill.parent)) == (["SKILL.md", "new"], ["routes"])
    assert ["agent c is no longer in" in text for text in warnings] == [True]
    installer.update(["b"], force=True)
    assert (b.read_text(), installer.outdated()) == (agent("b", body="new"), [])
    with pytest.raises(HiveError, match="nearest: routes"):
        installer.update(["route"])


def test_a_broken_record_is_reported_and_never_overwritten(installer):
    for text in ("{", '{"elements": {"x": 1}}', "[]"):
        write(installer.root, {"library/installed.json": text})
        with pytest.raises(HiveError, match=r"installed\.json:1"):
            installer.install("coder")
        assert (installer.root / "library/installed.json").read_text() == text


def test_a_foreign_policy_needs_consent_and_an_edited_one_needs_force(maker, shelf, team):
    shelf.commit({"policies/open.json": '{"permission": {"*": "allow"}}', "policies/bad.json": '{"permission": 1}'})
    policy = team.root / "permissions.json"
    shipped = policy.read_text()
    with pytest.raises(UnconfirmedError, match='"allow"'):
        maker().installer.install("open")
    with pytest.raises(HiveError, match=r"bad\.json:1"):
        maker(lambda *_: True).installer.install("bad")
    for name in ("strict", "relaxed", "standard"):
        maker().installer.install(name)
    assert policy.read_text() == shipped
    policy.write_text(shipped + "// mine\n")
    with pytest.raises(HiveError, match="has been edited"):
        maker().installer.install("strict")
