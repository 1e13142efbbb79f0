"""A safety setting takes effect, or stops the agent."""

import pytest

from hive_harness import HiveError
from hive_harness.agents.definition import parse_agent, read_definition
from hive_harness.providers import Traits
from hive_harness.runtime.sandbox import Sandbox
from hive_harness.store.layout import Layout
from hive_harness.store.settings import Settings
from tests.team import Team

BLOCK = "---\nmodel: m\nsandbox: true\n---\nWork.\n"


def front(lines):
    return f"---\n{lines}\n---\nWork.\n"


@pytest.mark.parametrize(
    "text",
    [
        *(start + BLOCK for start in ("Here it is:\n\n", "# Ada\n", "```markdown\n", "\u200b", "<!-- x -->\n")),
        *(start + BLOCK for start in ("---\nname: Ada\n---\n", "---\n---\n```\n", front("name: Ada"))),
        *(BLOCK.replace("---", mark) for mark in ("—", "–––", "--", "----", "+++", "---\u00a0", "***", "")),
        *("".join(start + line for line in BLOCK.splitlines(True)) for start in ("  ", "\t", "> ", "\u00a0")),
        *(BLOCK.replace("\n", " "), BLOCK[4:], BLOCK.replace("---\nWork", "Work")),
        "+++\nworktree = true\n+++\n",
        '{"sandbox": true}',
        "Sure!\n\n---\ndescription: x\nprovider: codex\n---\n",
        "Be careful.\nSandbox: Yes\n",
        front("name: Ada") + "budget:\n  usd: 5\n",
        front("name: Ada") + "permission:\n  bash:\n    rm *: deny\n",
    ],
)
def test_pasted_front_matter_stops_the_agent(text):
    with pytest.raises(HiveError, match="front matter"):
        read_definition("identity.md", text)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        *((f"{key}: true", "`sandbox`") for key in ("sandbx", "“sandbox”", "use_sandbox", "sandbox\u200b", "sand box")),
        *((f"{key}: true", "`worktree`") for key in ("worktre", "work-tree", "Worktrees")),
        *((lines, "`budget`") for lines in ("budgt: {usd: 1}", "budget.usd: 1", "max_budget: 5")),
        *((f"{key}: {{bash: deny}}", "`permission`") for key in ("permissions", "premision")),
        ("merge_chek: make", "`merge_check`"),
        ("comand: date", "`command`"),
        ("pasued: true", "`paused`"),
        ("{name: a, sandbox:true}", "`sandbox`"),
        ("sandbox:", "has no value"),
        ("sandbox: true\nnetwork: false", "below `sandbox:`"),
        ("sandbox: true\n\u00a0\u00a0hide: [a]", "below `sandbox:`"),
        ("budget:\nusd: 5", "below `budget:`"),
        ("permission:\nbash: deny", "below `permission:`"),
        ("env:\n  A: b\n  sandbox: true", "is indented"),
        ("settings: {agent: [{worktree: yes}]}", "inside `settings`"),
        ("permission:\n  bash: ask\n  budget: {usd: 1}", "is indented"),
        ("role: |\n  Tests\n  sandbox: true", "is indented"),
        ("role: Tests\n  sandbox:\u00a0true", "is indented"),
        ("sandbox:\n\tnetwork: false", "not valid YAML"),
        ("sandbox: true\nSandbox: false", "twice"),
        ("sandbox: {hide: [a], Hide: [b]}", "twice"),
        ("sandbox: “true”", "true or false"),
        ("sandbox: {network: }", "`network`"),
        *((f"sandbox:\n  hide: {value}", "bare `~`") for value in ("~", "[a, ~]")),
    ],
)
def test_a_mistyped_setting_stops_the_agent(lines, said):
    with pytest.raises(HiveError, match=said):
        read_definition("identity.md", front(lines))


@pytest.mark.parametrize(
    "text",
    [
        front("mission: ship it\nnetwork: mainnet\nhide: true\nbudget_owner: Kim\nstyle: ask\ncommands: [a]"),
        front("env: {SANDBOX: true}\nnotes: {budget: tight, sandbox: aws}\nbudget:\nsandbox: 'no'"),
        front("command: serve --sandbox=true\nrole: 'Says worktree: no'"),
        front("name: Ada") + f"For example:\n```\n{BLOCK}```\n\n---\nname: a heading\n",
        "Role: reviewer\n\nBudget: small.\n\n---\n\nSandbox: use the staging one.\n**model**: any\n",
    ],
)
def test_what_is_harmless_is_accepted(text):
    assert not read_definition("identity.md", text).get("sandbox")


def test_setting_a_key_does_not_bury_pasted_front_matter(team, hive):
    team.add("ada")
    (team.root / "agents/ada/identity.md").write_text("Here:\n---\nprovider: codex\n---\n")
    with pytest.raises(HiveError, match=r"identity\.md:3"):
        hive.ensure_agent("ada", role="x")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Team(tmp_path_factory.mktemp("hidden")) as team:
        (team.cwd / "tracked").touch()
        for command in (["init", "-q"], ["add", "tracked"]):
            team.git(*command, cwd=team.cwd)
        yield team


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *((f"hide: ['{path}']", "matches nothing") for path in ("later", "*.pem", "a b", "{a,b}", "%HOME%", "$(pwd)")),
        *((f"{key}: ['{path}']", "does not exist") for key in ("hide", "write") for path in ("$UNSET/a", "~no.body")),
        ("hide: [/]", "would hide /"),
        ("hide: [.git/info], write: [.git/info/]", "must write"),
        ("hide: ['track*']", "git tracks tracked"),
        ("write: ['a/*']", "not a plain path"),
        ("write: [$HIVE_ROOT]", "as a whole"),
    ],
)
def test_a_path_that_would_do_nothing_is_refused(project, monkeypatch, options, said):
    monkeypatch.setattr("shutil.which", lambda name: name)
    text = front(f"cwd: {project.cwd}\nworktree: true\nsandbox: {{{options}}}")
    agent = parse_agent("ada", "identity.md", text, project.home, Settings())
    with pytest.raises(HiveError, match=said):
        Sandbox(Layout(project.home), agent, Traits()).check()
