"""Teams, and the bundled collection."""

import re

import pytest

from hive_harness import HiveError
from hive_harness.library import UnconfirmedError
from hive_harness.prompt import system_prompt
from hive_harness.runtime.gate.policy import Policy
from tests.library.shelf import agent, from_git, write


def test_everything_installs_and_every_agent_is_sound(maker, team, warnings):
    elements = maker().index.ask("collection")
    assert len({element.name for element in elements}) == len(elements)
    for element in elements:
        assert element.description
        maker().installer.install(element.name, force=True)
        if element.type == "team":
            maker().add_team(element.name)
        elif element.type in ("agent", "template"):
            maker().add(f"solo-{element.name}", element.name, {"cwd": team.cwd})
    for made in team.hive.agents():
        assert (made.error, made.warnings, Policy(team.hive.layout, made.id, made.cwd).dead_rules()) == (None, (), [])
        assert "Say what is so." in (text := system_prompt(team.hive, made))
        assert "type: identity" not in text
    assert (warnings, maker().outdated()) == ([], [])


@pytest.mark.parametrize(
    ("template", "policy", "expected"),
    [
        ("lead", "standard", "deny allow allow ask ask"),
        ("coder", "standard", "allow allow allow deny ask"),
        ("tester", "standard", "allow allow allow deny ask"),
        ("reviewer", "standard", "deny allow deny deny ask"),
        ("researcher", "standard", "deny allow deny deny allow"),
        ("maintainer", "strict", "ask ask ask ask ask"),
        ("maintainer", "relaxed", "allow allow allow ask allow"),
    ],
)
def test_permissions_fit(maker, team, verdict, template, policy, expected):
    maker().installer.install(policy)
    maker().add("ada", template, {"cwd": team.cwd})
    commands = [verdict("ada", "bash", command=command) for command in ("pytest", "git commit -m x", "git push")]
    assert " ".join([verdict("ada", "write", path="a"), *commands, verdict("ada", "webfetch")]) == expected
    assert {verdict("ada", "read", path=".env"), verdict("ada", "bash", command="git push -f")} == {"deny"}
    assert {verdict("ada", "read", path="a"), verdict("ada", "bash", command="hive task list")} == {"allow"}
    assert Policy(team.hive.layout, "ada", team.cwd).dead_rules() == []


def test_a_team_is_added_once_and_can_move_with_its_edits(maker, team, tmp_path):
    assert maker().add_team("dev") == ("lead", ["lead", "coder-1", "coder-2", "reviewer"])
    events = team.events()
    maker().add_team("dev")
    assert team.events() == events
    path = team.root / "agents/coder-1/identity.md"
    path.write_text(path.read_text() + "My edit.\n")
    other = write(tmp_path / "other", {".claude/agents/reviewer.md": agent("reviewer")})
    maker(cwd=other).add_team("dev", {"coder": "external", "coder-2": "claude"})
    agents = {made.id: made for made in team.hive.agents()}
    assert {(made.cwd, made.worktree) for made in agents.values()} == {(other, True)}
    assert [made.id for made in agents.values() if made.provider == "external"] == ["coder-1"]
    assert agents["coder-1"].instructions.endswith("My edit.\n")
    assert "Changes needed" in agents["reviewer"].instructions


@from_git
def test_a_team_from_git_takes_its_own_members_and_is_added_whole_or_not_at_all(maker, shelf, team):
    members = "members:\n- {id: boss, template: coder, provider: external}\n- tester\n- {template: a, command: ./run}"
    shelf.commit({"crew.md": agent("crew", members, "Be kind."), "coder.md": agent("coder"), "a.md": agent("a")})
    with pytest.raises(UnconfirmedError, match=r"\./run"):
        maker().add_team("crew")
    for providers in ("nobody", {"stranger": "claude"}):
        with pytest.raises(HiveError, match=r"nobody|stranger"):
            maker(lambda *_: True).add_team("crew", providers)
    assert team.hive.agents() == []
    assert maker(lambda *_: True).add_team("crew") == ("boss", ["boss", "tester", "a"])
    boss = team.hive.roster.named("boss")
    assert (boss.provider, boss.instructions) == ("external", "Do the work.\n\nBe kind.\n")


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("members: []", "must give 1 to"),
        ("members: [coder, coder]", "twice"),
        ("members: {human: coder}", "reserved"),
        ("members: [coder]\nlead: x", "not one of coder"),
        ("members: [codr]", "nearest: coder"),
    ],
)
def test_a_bad_team(maker, shelf, more, cause):
    shelf.commit({"crew.md": agent("crew", more)})
    with pytest.raises(HiveError, match=cause):
        maker().add_team("crew")


def test_archived_members_stay_out(maker, team):
    maker().add_team("dev")
    team.add("coder-2", archived=True)
    assert maker().add_team("dev").members == ["lead", "coder-1", "reviewer"]
    team.add("lead", archived=True)
    with pytest.raises(HiveError, match="unarchive lead"):
        maker().add_team("dev")


@pytest.mark.parametrize("command", ["git -C . commit -m x", "git -c user.name=a commit", "perl -pi -e s/a/b/ a"])
def test_a_reviewer_changes_nothing_in_other_spellings(maker, team, verdict, command):
    maker().add("rev", "reviewer", {"cwd": team.cwd})
    assert verdict("rev", "bash", command=command) == "deny"


def test_a_reviewer_can_probe_in_the_temporary_folder_even_if_the_project_lies_there(maker, team, verdict):
    maker().add("rev", "reviewer", {"cwd": team.cwd})
    for tool in ("write", "edit"):
        assert verdict("rev", tool, path="/tmp/review-x/probe.py") == "allow"
        assert {verdict("rev", tool, path=str(path)) for path in (team.cwd / "src/a.py", "/opt/a.py")} == {"deny"}
    taught = re.findall(r"`((?:mktemp|python3|node|git archive) .*?)`", team.hive.roster.named("rev").instructions)
    commands = [command.replace("DIR", "/tmp/review-x") for command in (*taught, "rm -r DIR")]
    commands += [command.replace("HEAD", "hive/ada") for command in commands if "HEAD" in command]
    assert [verdict("rev", "bash", command=command) for command in commands] == ["allow"] * 6


def test_a_projects_team_is_updated_by_its_name(maker, team):
    write(team.cwd, {".hive/library/crew.md": agent("crew", "members: [coder]", "Old.")})
    maker().add_team("crew")
    write(team.cwd, {".hive/library/crew.md": agent("crew", "members: [coder]", "New.")})
    assert [(o.outdated.agent, o.result) for o in maker().update(["crew"])] == [("coder", "updated")]
