"""The policy inside a hive. Every command here is only judged."""

import contextlib
import json
from pathlib import Path

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.base.files import dump_json
from hive_harness.operations import command_rules
from hive_harness.permissions import Grant
from hive_harness.providers.protocol import ToolCall
from hive_harness.runtime.gate.policy import Policy, trust_project
from hive_harness.store.journal import Journal
from hive_harness.store.layout import Layout


@pytest.fixture
def layout(world):
    for agent in ("ada", "bob"):
        for name in ("inbox/m1.json", "outbox/draft.json", "memory.md"):
            world.write(world.root / "agents" / agent / name, "{}")
    (world.root / "agents/ada/inbox/.done").mkdir()
    (world.cwd / "shortcut").symlink_to(world.root / "agents/bob")
    return Layout(world.root.parent)


@pytest.fixture
def policy(world, layout):
    return Policy(layout, "ada", world.cwd, commands=command_rules)


def trust(layout, folder):
    with contextlib.closing(Journal(layout)) as journal:
        return list(map(Path, trust_project(journal, folder)))


def bash(policy, command, cwd=None):
    return policy.check(ToolCall("bash", {"command": command}, cwd))


@pytest.mark.parametrize(
    ("tool", "path"),
    [
        ("read", "agents/bob/memory.md"),
        ("grep", "."),
        ("edit", "agents/ada/memory.md"),
        ("write", "agents/ada/state.json"),
        ("write", "agents/ada/outbox/new.json"),
    ],
)
def test_what_an_agent_may_do_needs_no_rule(world, policy, tool, path):
    world.rules({"*": "deny", "path": "deny"})
    result = policy.check(ToolCall(tool, {"path": str(world.root / path)}))
    assert (result.state, result.origin) == ("allow", "hive")


@pytest.mark.parametrize(
    "path",
    [
        *("hive/permissions.json", "hive/trust.json", "hive/board.md", "hive/.git/config", "hive/approvals/a.json"),
        *("hive/agents/ada/identity.md", "hive/agents/ada/inbox/m2.json", "hive/agents/ada/outbox/.sent/a.json"),
        *("hive/agents/ada/outbox/../../bob/outbox/a.json", "hive/agents/ada2/memory.md", "run/a", "palace/a"),
        *("worktrees/bob/a", "../project/.hive/permissions.json", "../project/.hive/agents/bob.md"),
        *("../other/.hive/permissions.json", "../project/shortcut/memory.md"),
    ],
)
def test_no_rule_or_grant_opens_the_rest(world, layout, policy, path):
    world.rules({"*": "allow"})
    policy.grants.append(Grant("*", "*"))
    target = f"{layout.home}/{path}"
    results = [policy.check(ToolCall(tool, {"path": target})) for tool in ("write", "edit")]
    for line in ("echo a > {}", "tee -a {}", "cp a {}", "rm {}", "sed -i s/a/b/ {}", "dd of={}", "tool {}"):
        results.append(bash(policy, line.format(target)))
    assert {(result.state, result.origin) for result in results} == {("deny", "hive")}


def test_links_open_no_way_out_of_the_outbox_or_into_a_policy(world, policy):
    world.rules({"*": "allow", "path": {"*.env": "deny"}})
    (world.root / "agents/ada/outbox/link").symlink_to(world.files["global"])
    (world.root / "peek").symlink_to(world.cwd / ".env")
    world.write(world.cwd / "config/rules.json", "{}")
    (world.cwd / ".hive").mkdir()
    world.files["project"].symlink_to(world.cwd / "config/rules.json")
    lines = ("echo > $AGENT_DIR/outbox/link", "cat $HIVE_ROOT/peek", "echo > config/rules.json", "rm -r config")
    assert [bash(policy, line).state for line in lines] == ["deny"] * 4


@pytest.mark.parametrize(
    "command",
    [
        *("hive", "hive --help", "hive approve --help", "hive agent list --json", "hive agent show bob", "hive inbox"),
        *("hive send bob 'rm -rf /; hive approve a'", "hive memory add .env", "hive task add /etc/passwd"),
        *(
            'hive send bob "--home is odd"',
            "hive send bob - <<'E' 2>&1\n$(rm x)\nhive down\nE",
            "hive ack a && hive log",
        ),
        *("timeout 60 hive send bob a --wait", "LANG=C hive status >/dev/null", "hive state set HIVE_HOME=1"),
        *('cat "$HIVE_ROOT/board.md"', "ls $AGENT_DIR/inbox", "echo '- a' >> $AGENT_DIR/memory.md"),
        *("cat > $AGENT_DIR/outbox/a.json <<'E'\n{}\nE", "mv $AGENT_DIR/inbox/*.json $AGENT_DIR/inbox/.done/"),
        *("mkdir -p $AGENT_DIR/inbox/.done", "mv $AGENT_DIR/outbox/a.tmp $AGENT_DIR/outbox/a.json"),
    ],
)
def test_own_commands_need_no_rule(world, policy, command):
    world.rules({"*": "deny", "path": {"*.env": "deny"}})
    result = bash(policy, command)
    assert result.state == "allow", result.reason


@pytest.mark.parametrize(
    "command",
    [
        *("hive inbox; make", "hive inbox | make", 'hive send bob "$(make)"', "hive send bob - <<E\n$(make)\nE"),
        *("hive send bob - < ../other/a.txt", "./hive inbox", "PATH=. hive inbox", "hive cost"),
        *("cat $HIVE_ROOT/board.md ../other/a.txt", "cat $HIVE_ROOT/$X", "cp .env $AGENT_DIR/outbox/"),
    ],
)
def test_what_comes_with_them_is_still_judged(policy, command):
    assert bash(policy, command).state == "ask"


@pytest.mark.parametrize(
    "command",
    [
        *("hive approve a", "hive deny a --reason --help", "hive trust", "hive agent add eve", "hive down", "hive $X"),
        *("hive 'approve' a", ".venv/bin/hive down", "python -m hive_harness down", "uv run hive down"),
        *(
            "sh -c 'hive approve a'",
            "xargs hive approve",
            "H=hive; $H down",
            "hive --home /a inbox",
            "hive log --home=/a",
        ),
        *("AGENT_ID=bob hive inbox", "env -u AGENT_ID hive inbox", "env -i hive inbox", "env HIVE_HOME=/a hive log"),
        *("unset AGENT_ID; hive inbox", "export HIVE_ROOT=/a; hive log", "AGENT_ID= sh -c 'hive inbox'"),
        *("f() { hive inbox; }; unset AGENT_ID; f", "exec -c hive inbox", "sudo hive inbox"),
        *("hive inbox > $HIVE_ROOT/board.md", "cd $HIVE_ROOT && echo > hive.toml", "cd $HIVE_ROOT; git reset --hard"),
        *("git -C $HIVE_ROOT commit", "rm -r $HIVE_HOME", "rm -r .hive", "cp a/permissions.json .hive/", "mv a .hive"),
        *("mv $AGENT_DIR/inbox/m1.json .", "mv shortcut/inbox/m1.json $AGENT_DIR/inbox/.done/", "rm shortcut/*.md"),
        *("ln -s $HIVE_ROOT/hive.toml a", "find $HIVE_ROOT -delete", "sort -o $HIVE_ROOT/a b", "cp -t $HIVE_ROOT a"),
    ],
)
def test_the_operators_business_is_denied(world, policy, command):
    world.rules({"*": "allow"})
    result = bash(policy, command)
    assert (result.state, result.origin) == ("deny", "hive")


@pytest.mark.parametrize(
    "command",
    [
        *("npm run build", "pytest .", "git add . && git commit -m hive", "cp hive/board.md .", "git -C hive log"),
        *(
            "sed -n 1p hive/board.md",
            "HIVE_HOME=/a pytest; hive inbox",
            "echo > worktrees/ada/a",
            "cat .hive/agents/a.md",
        ),
    ],
)
def test_an_agent_can_work_in_the_home_itself(world, layout, command):
    world.rules({"*": "allow"})
    layout.make_run()
    result = bash(Policy(layout, "ada", layout.home, commands=command_rules), command)
    assert result.state == "allow", result.reason


def test_the_shells_folder_counts(world, policy):
    own = str(world.root / "agents/ada")
    assert bash(policy, "mv inbox/m1.json inbox/.done", own).state == "allow"
    assert bash(policy, "echo > identity.md", own).state == "deny"


def test_the_hives_own_tools_are_allowed(policy):
    states = [policy.check(ToolCall("mcp", {"server": name, "tool": "send"})).state for name in ("hive", "hive_x")]
    assert states == ["allow", "ask"]


def test_grants_come_back_from_json(world, layout, policy):
    stored = dump_json(bash(policy, "make docs").grants)
    later = Policy(layout, "ada", world.cwd, commands=command_rules)
    later.grants += map(Grant.of, json.loads(stored))
    assert (bash(later, "make docs").state, bash(policy, "make docs").state) == ("allow", "ask")


def test_trust_is_for_one_text(world, layout, policy):
    world.rules({"bash": {"make": "allow"}}, "project")
    world.rules({"bash": {"rm *": "deny"}}, "project-agent")
    assert (bash(policy, "make").state, bash(policy, "rm a").state) == ("ask", "deny")
    assert [(alert.kind, alert.fix) for alert in policy.alerts()] == [("trust", f"hive trust {world.cwd}")]
    assert trust(layout, world.cwd) == [world.files["project"], world.files["project-agent"]]
    assert (bash(policy, "make").state, policy.alerts()) == ("allow", [])
    world.rules({"bash": {"make": "allow", "curl *": "allow"}}, "project")
    assert (bash(policy, "make").state, len(policy.alerts())) == ("ask", 1)


def test_the_trust_file_is_the_users_to_edit(world, layout, policy):
    world.rules({"*": "allow"}, "project")
    record = world.root / "trust.json"
    world.write(record, '{"note": "mine", "files": {"/elsewhere": "sha256:0"},}')
    trust(layout, world.cwd)
    kept = json.loads(record.read_text())
    assert (kept["note"], len(kept["files"])) == ("mine", 2)
    world.write(record, "{\n oops")
    assert bash(policy, "make").state == "ask"
    assert f"{record}:2:" in policy.alerts()[0].text
    with pytest.raises(HiveError, match=r"trust\.json:2"):
        trust(layout, world.cwd)
    assert record.read_text() == "{\n oops"


def test_only_a_valid_project_can_be_trusted(world, layout):
    assert trust(layout, world.cwd) == []
    with pytest.raises(HiveError, match="is not a folder"):
        trust(layout, world.base / "gone")
    world.write(world.files["project"], "{")
    with pytest.raises(HiveError, match=r"permissions\.json:1"):
        trust(layout, world.cwd)
    assert not (world.root / "trust.json").exists()


def test_the_last_valid_denies_serve_another_process(world, layout, policy):
    world.rules({"bash": {"*": "allow", "rm *": "deny"}})
    assert policy.alerts() == []
    world.write(world.files["global"], '{\n"permission": oops}')
    later = Policy(layout, "bob", world.cwd, commands=command_rules)
    assert [bash(later, line).state for line in ("rm a", "ls", "hive inbox")] == ["deny", "ask", "allow"]
    [alert] = later.alerts()
    assert (alert.kind, f"{world.files['global']}:2:" in alert.text) == ("policy", True)


def test_dead_rules_of_the_agents_layers(world, policy):
    world.rules({"bash": {"ls": "allow", "*": "ask"}}, "agent")
    assert [rule.pattern for rule in policy.dead_rules()] == ["ls"]
