"""Agents made from templates."""

import pytest

from hive_harness import HiveError
from hive_harness.library import UnconfirmedError
from hive_harness.prompt import system_prompt
from tests.library.shelf import ROUTES, UNTIDY, agent, from_git, write


def prompt(team, agent_id):
    return system_prompt(team.hive, team.hive.roster.named(agent_id))


@from_git
def test_a_claude_code_file_works_as_it_is(maker, shelf, team, verdict):
    shelf.commit({"x/critique.md": UNTIDY, "routes/SKILL.md": ROUTES})
    made = maker().add("ada", "api-critic", {"cwd": team.cwd}).agent
    assert (made.name, made.role, made.model, made.warnings) == ("ada", "Use when reviewing an API.", "sonnet", ())
    skill, text = team.root / "library/skills/routes/SKILL.md", prompt(team, "ada")
    assert all(part in text for part in ["/tasks/{id} and {{name}}, and $HOME stays", "plural nouns", str(skill)])
    assert "quince" not in text
    assert verdict("ada", "bash", command=f"cat {skill}") == verdict("ada", "read", path=str(skill)) == "allow"


@pytest.mark.parametrize(
    ("model", "keys", "kept"),
    [
        ("Opus", {}, "opus"),
        ("inherit", {}, None),
        ("claude-opus-4-1", {}, "claude-opus-4-1"),
        ("opus", {"provider": "external"}, None),
        ("claude-opus-4-1", {"provider": "external"}, None),
        ("opus", {"command": "cat"}, None),
        ("some-model", {"provider": "external"}, "some-model"),
        ("opus", {"provider": "external", "model": "mine"}, "mine"),
    ],
)
def test_a_model_alias_is_kept_only_for_a_provider_that_knows_it(maker, shelf, model, keys, kept):
    shelf.commit({"a.md": agent("a", f"model: {model}")})
    assert maker().add("ada", "a", keys).agent.model == kept


def test_the_alias_goes_when_the_provider_changes_later(maker, shelf):
    shelf.commit({"a.md": agent("a", "model: opus")})
    maker().add("ada", "a")
    assert maker().change("ada", {"provider": "claude"}).model == "opus"
    assert maker().change("ada", {"provider": "external"}).model is None


def test_which_skills_a_prompt_lists(maker, shelf, team, warnings):
    write(team.cwd, {".claude/skills/routes/SKILL.md": ROUTES})
    team.add("ada")
    assert str(team.cwd / ".claude/skills/routes/SKILL.md") in prompt(team, "ada")
    maker().change("ada", {"skills": "debugging"})
    assert ("`debugging`" in prompt(team, "ada"), "`routes`" in prompt(team, "ada")) == (True, False)
    team.add("ada", skills=[])
    assert "Your skills" not in prompt(team, "ada")
    team.add("ada", skills=["absent"])
    with pytest.raises(HiveError, match="'absent' is not installed"):
        prompt(team, "ada")
    shelf.commit({"a.md": agent("a", "skills: absent, web:routes")})
    assert maker().add("bob", "a").agent.skills == ("routes",)
    assert "is missing a skill" in warnings[-1]


def test_an_instruction_template_is_filled_in(maker, team):
    maker().add("ada", "maintainer", {"cwd": team.cwd, "name": "Ada"})
    assert f"You are Ada, and you look after the project in {team.cwd}" in prompt(team, "ada")


RISKY = [
    "command: ./run",
    "Command: ./run",
    "env: {A: b}",
    "cwd: /",
    "merge-check: make",
    "worktree_setup: make",
    "sandbox: false",
    "schedule: {every: 1h, request: Go}",
    "turn_timeout: 0",
    "max_attempts: 99",
    "provider: process",
    "permission: {bash: allow}",
    "permission: {bash: ask}",
    "permission: {bash: {'git *': ask}}",
    "permission: {path: {'*.env': ask}}",
    "permission: {'b*': ask}",
]


@pytest.mark.parametrize("more", RISKY)
def test_what_runs_something_or_lifts_a_limit_needs_consent(maker, shelf, team, more):
    shelf.commit({"a.md": agent("a", more)})
    write(team.cwd, {".claude/agents/b.md": agent("b", more)})
    for name in ("a", "b", "a", "b"):
        with pytest.raises(UnconfirmedError):
            maker().add("ada", name)
        assert not (team.root / "agents/ada").exists()
        # An installed copy is trusted no more than its origin.
        maker().installer.install(name, force=True)
    seen = []
    maker(lambda what, risks: seen.append(risks) or True).add("ada", "a")
    maker().add("ada", "a")
    assert len(seen) == 1


@pytest.mark.parametrize(
    "more",
    [
        "turn_timeout: 60",
        "budget: {usd: 1}",
        "worktree: true",
        "provider: claude",
        "permission: {write: deny, bash: {'git commit *': ask}}",
        "permissionMode: bypassPermissions\nhooks: {Stop: [{command: ./run}]}\nenv.A: b",
    ],
)
def test_what_only_tightens_or_is_left_out_needs_none(maker, shelf, more):
    shelf.commit({"a.md": agent("a", more)})
    made = maker().add("ada", "a").agent
    assert (made.command, made.env) == (None, {})


def test_the_users_own_library_and_keys_need_none(maker, shelf, team):
    write(team.root, {"library/agents/mine.md": agent("mine", "command: ./run")})
    shelf.commit({"a.md": agent("a", "command: ./theirs")})
    assert maker().add("ada", "mine").agent.provider == "command"
    assert maker().add("bob", "a", {"command": "./ours"}).agent.command == "./ours"


@pytest.mark.parametrize(
    "more", ["provider: nobody", "permission: maybe", "max_attempts: many", "env: 3", f"permission: {{read: {2**70}}}"]
)
def test_a_bad_template_names_itself_and_leaves_nothing(maker, shelf, team, more):
    shelf.commit({"a.md": agent("a", more)})
    with pytest.raises(HiveError, match=r"agent a from github .* cannot be used"):
        maker(lambda *_: True).add("ada", "a")
    assert [(team.root / name).exists() for name in ("agents/ada", "library")] == [False, False]


@from_git
def test_agents_follow_their_template_but_for_their_edits(maker, shelf, team):
    shelf.commit({"a.md": agent("a", "model: opus", "Old.")})
    for agent_id in ("ada", "bob"):
        maker().add(agent_id, "a")
    path = team.root / "agents/bob/identity.md"
    path.write_text(path.read_text().replace("---\n", "---\n# Mine\n", 1) + "My edit.\n")
    shelf.commit({"a.md": agent("a", "model: haiku", "New.")})
    assert [(o.outdated.agent, o.result) for o in maker().update()] == [
        (None, "updated"),
        ("ada", "updated"),
        ("bob", "kept"),
    ]
    assert [(a.model, a.instructions) for a in team.hive.agents()] == [
        ("haiku", "New.\n"),
        ("haiku", "Old.\nMy edit.\n"),
    ]
    assert [(entry.agent, entry.edited) for entry in maker().outdated()] == [("bob", True)]
    maker().update(["bob"], force=True)
    assert (path.read_text().endswith("---\nNew.\n"), "# Mine" in path.read_text(), maker().outdated()) == (
        True,
        True,
        [],
    )


@pytest.mark.parametrize("more", ["tools: Read\nworktree: true\ncommand: ./run", "worktree: true", "tools: Read"])
def test_an_update_that_loosens_needs_consent(maker, team, more):
    write(team.cwd, {".claude/agents/a.md": agent("a", "tools: Read\nworktree: true")})
    maker().add("ada", "a")
    before = (team.root / "agents/ada/identity.md").read_text()
    write(team.cwd, {".claude/agents/a.md": agent("a", more)})
    assert [outcome.result for outcome in maker(cwd=team.home).update(force=True)] == ["failed"]
    assert (team.root / "agents/ada/identity.md").read_text() == before
    assert [outcome.result for outcome in maker(lambda *_: True).update()] == ["updated"]


def test_a_template_over_an_agent_keeps_its_own_instructions_unless_forced(maker, team):
    team.add("ada")
    write(team.root, {"agents/bob/identity.md": "---\nrole: mine\n---\nI am {agent_id}.\n"})
    assert maker().add("ada", "coder").kept == []
    assert maker().add("bob", "coder").kept == ["role", "instructions"]
    assert "I am bob." in prompt(team, "bob")
    assert "show that it works" in maker().add("bob", "coder", force=True).agent.instructions


def test_numbers_that_are_texts_stay_as_written(maker, team):
    env = {"PYTHON": "3.10", "ZIP": "0123", "ACCOUNT": "1" * 30}
    more = "model: 4.10\nbudget: {usd: 1.50}\nenv:\n" + "".join(f"  {name}: {text}\n" for name, text in env.items())
    write(team.cwd, {".claude/agents/a.md": agent("a", more.strip())})
    made = maker(lambda *_: True).add("ada", "a")
    assert (made.agent.env, made.agent.model, maker().add("ada", "a").kept) == (env, "4.10", [])


def test_a_model_that_is_left_out_is_told_of_unless_the_user_has_chosen_one(maker, shelf, warnings):
    shelf.commit({"a.md": agent("a", "model: opus")})
    maker().add("ada", "a", {"provider": "external", "model": "mine"})
    maker().add("bob", "a", {"provider": "external"})
    assert [text.partition(" is ")[0] for text in warnings] == ["bob: the model 'opus'"]
