"""`tools` takes away, and never gives."""

import itertools

import pytest

from hive_harness.permissions.results import STRICTNESS
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.policy import Policy
from tests.library.shelf import agent, write

COMMANDS = ["ls", "git status", "git diff --stat", "git push", "git push --force", "git reset --hard", "curl x"]
COMMANDS += ["npm test", "make install", "make", "rm -rf .", "cat .env", "python -m pip install x", "git commit"]
CALLS = [
    *(("bash", {"command": command}) for command in COMMANDS),
    *itertools.product(["read", "write", "edit", "grep"], [{"path": p} for p in ("docs/a", "docs/.git/a", "b", "/x")]),
    *(("mcp", {"server": "forge", "tool": tool}) for tool in ("list", "delete")),
    ("webfetch", {}),
    ("other", {}),
]
LISTS = [
    "tools: Read, Bash, Write, WebFetch, mcp__forge",
    "tools: Bash(git:*), Bash(curl:*), Bash(make *), Edit(docs/**), Read(./docs/**), mcp__forge__delete",
    "tools: Bash(git push:*), Bash(git reset --hard), Bash(python -m:*), Bash(g*), Bash(git commit:*), Write(**)",
    "disallowedTools: Read(./b), Bash(ls:*), mcp__forge__list, Write(b)",
    "permission: {bash: {'ls *': deny}, read: {b: deny}}",
]
POLICIES = [
    None,
    '{"permission": {"*": "deny"}}',
    '{"permission": {"*": "allow", "bash": "deny", "read": "ask", "mcp": {"forge": "allow", "delete": "deny"}}}',
    '{"permission": {"*": "allow", "bash": {"git *": "ask", "git commit *": "deny", "curl *": "deny"}}}',
    '{"permission": {"read": {"docs/*": "deny"}, "edit": {"docs/a": "ask"}, "bash": {"git diff --stat": "deny"}}}',
]


@pytest.fixture
def add(maker, team):
    def add(more, agent_id="ada"):
        write(team.cwd, {".claude/agents/a.md": agent("a", more)})
        maker(lambda *_: True).add(agent_id, "a", {"cwd": team.cwd})

    return add


@pytest.mark.parametrize(
    "tools", ["Read, Grep, Glob", "[Read, Grep, Glob]", "\n  - read\n  - grep\n  - glob", "Read Grep Glob"]
)
def test_what_is_not_listed_is_denied_but_the_hive_stays_open(add, team, verdict, tools):
    add(f"tools: {tools}")
    assert {verdict("ada", tool, path="a") for tool in ("read", "grep", "find", "ls")} == {"allow"}
    assert {verdict("ada", tool, path="a") for tool in ("write", "edit", "webfetch", "agent", "mcp")} == {"deny"}
    assert (verdict("ada", "bash", command="ls"), verdict("ada", "read", path=".env")) == ("deny", "deny")
    assert {
        verdict("ada", "bash", command="hive send human - <<'EOF'\nhello\nEOF"),
        verdict("ada", "bash", command="hive memory add note"),
        verdict("ada", "write", path=str(team.root / "agents/ada/outbox/a.json")),
    } == {"allow"}
    call = ToolCall("mcp", {"server": "hive", "tool": "send"}, str(team.cwd))
    assert Policy(team.hive.layout, "ada", team.cwd).check(call).state == "allow"


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("", "allow allow allow ask"),
        ("tools: '*'", "allow allow allow ask"),
        ("tools: *", "allow allow allow ask"),
        ("tools:", "allow allow allow ask"),
        ("tools: []", "deny deny deny deny"),
        ("tools: Bash", "deny allow allow ask"),
        ("tools: MultiEdit, Bash(git diff:*)", "allow deny allow deny"),
        ("tools: Bash(ls, git push:*)", "deny allow deny ask"),
        ("tools: {edit: false}", "deny allow allow ask"),
        ("disallowedTools: NotebookEdit, Bash(git diff:*)", "allow allow deny ask"),
        ("permissionMode: plan", "deny allow allow ask"),
        ("tools: Bash(git diff:*), Bash(ls:*)\npermission: {bash: {'ls *': deny}}", "deny deny allow deny"),
    ],
)
def test_the_forms_of_tools(add, verdict, more, expected):
    add(more)
    commands = [verdict("ada", "bash", command=command) for command in ("ls", "git diff", "git push")]
    assert " ".join([verdict("ada", "edit", path="a"), *commands]) == expected


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("layer", ["global", "project"])
def test_no_call_is_judged_more_loosely_than_without(add, team, policy, layer):
    if policy:
        write(team.root if layer == "global" else team.cwd / ".hive", {"permissions.json": policy})
    team.add("plain")
    calls = [ToolCall(tool, fields, str(team.cwd)) for tool, fields in CALLS]

    def strictness(agent_id):
        judge = Policy(team.hive.layout, agent_id, team.cwd)
        return [STRICTNESS[judge.check(call).state] for call in calls]

    plain = strictness("plain")
    for number, more in enumerate(LISTS):
        add(more, agent_id := f"ada-{number}")
        assert [
            call for call, own, least in zip(calls, strictness(agent_id), plain, strict=True) if own < least
        ] == [], more


def test_a_program_with_no_reading_tools_keeps_the_commands_that_read(add, verdict):
    add("tools: Read, Glob\nprovider: codex")
    commands = ["cat a", "nl a | sed -n 1,9p", "rg --files", "rg word", "sed -i s/a/b/ a", "rm a", "cat .env"]
    assert [verdict("ada", "bash", command=command) for command in commands] == ["allow"] * 3 + ["deny"] * 4
