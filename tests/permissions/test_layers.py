import os

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.permissions import FilePolicyLoader, Layer, PermissionManager

POLICY = """// Ours.
{
  "$schema": "https://example.test/schema.json",
  "permission": {
    "bash": { /* general first */
      "*": "allow",
      "rm *": {"action": "deny", "reason": "use trash"},
    },
  },
}
"""


class Keeper(dict):
    keep = dict.__setitem__
    recall = dict.get


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_result_names_rule_file_line_and_reason(world, encoding, newline):
    world.write(world.files["global"], POLICY.replace("\n", newline).encode(encoding))
    found = world.check("bash", {"command": "ls; rm x"}).to_dict()
    assert found | {"reason": ""} == {
        "state": "deny",
        "rule": "rm *",
        "origin": "global",
        "surface": "bash",
        "subject": "rm x",
        "file": str(world.files["global"]),
        "line": 7,
        "reason": "",
        "grants": [],
    }
    assert found["reason"].endswith("use trash")
    assert world.manager.get_config_issues("ada") == []


def test_front_matter_rules_know_their_line(world):
    world.write(world.files["agent"], "---\nname: Ada\npermission:\n  bash:\n    ls: allow\n    rm *: deny\n---\nHi")
    result = world.check("bash", {"command": "rm x"})
    assert (result.state, result.origin, result.line) == ("deny", "agent", 6)


def test_each_layer_outranks_those_below(world):
    for layer, state in zip(world.files, ("deny", "allow", "ask", "allow"), strict=True):
        world.rules({"bash": {"make *": state}}, layer)
        result = world.check("bash", {"command": "make"})
        assert (result.state, result.origin) == (state, layer)
    assert world.manager.check_permission("bash", {"command": "make"}).origin == "project"


def test_a_repeated_key_keeps_the_lower_layers_place(world):
    world.rules({"bash": {"*": "ask", "git *": "deny"}})
    world.rules({"bash": {"*": "allow"}}, "project")
    assert (world.bash("git log"), world.bash("make")) == ("deny", "allow")


def test_an_allow_list_shuts_out_lower_allows_and_keeps_lower_denies(world):
    world.rules({"read": "allow", "bash": {"*": "ask", "git *": "allow", "git log -p": "deny"}})
    world.rules({"bash": {"*": "deny", "git *": "allow", "ls": "allow"}}, "project")
    world.rules({"bash": {"pwd": "allow"}}, "agent")
    assert [world.bash(line) for line in ("git log", "git log -p", "pwd", "make")] == ["allow", "deny", "allow", "deny"]
    assert world.file("read", "a") == "allow"


def test_a_top_level_deny_is_an_allow_list_for_every_surface(world):
    world.rules({"*": "allow", "write": "allow", "bash": {"git *": "allow"}})
    world.rules({"*": "deny", "read": "allow"}, "agent")
    assert (world.file("read", "a"), world.file("write", "a"), world.bash("git log")) == ("allow", "deny", "deny")
    assert world.manager.get_tool_permission("write", "ada") == "deny"
    assert world.manager.get_tool_permission("write") == "allow"


def test_an_untrusted_project_only_tightens(world):
    world.manager = world.new_manager(is_trusted=lambda layer: False)
    world.rules({"bash": {"*": "ask", "ls *": "allow", "rm *": "deny"}})
    world.rules({"bash": {"rm *": "allow", "make": "allow", "ls -R": "deny"}}, "project")
    world.rules({"bash": "allow"}, "project-agent")
    assert [world.bash(line) for line in ("rm x", "make", "ls -R", "ls")] == ["deny", "ask", "deny", "allow"]


@pytest.mark.parametrize(
    ("layer", "text", "line", "cause"),
    [
        ("project", '{\n"permission": {\n"read": "allow"\n"ls": "ask"}}', 4, "not valid JSON"),
        ("project", '{"permission": {\n"bash": {\n"rm *": "dney"}}}', 3, "allow, ask or deny"),
        ("project", '{"permission": {\n"bash": ["deny"]}}', 2, "allow, ask or deny"),
        ("project", '{"permission": {\n"bash": {"x": {"action": "deny", "reason": 3}}}}', 2, "must be text"),
        ("project", '{"permission": {"ls": "deny",\n"ls": "allow"}}', 2, "two values"),
        ("project", '{\n"permissions": {"bash": "deny"}}', 2, "belong under"),
        ("project", '{\n"bash": {"*": "deny"}}', 2, "belong under"),
        ("project", '{\n"permission": null}', 2, "must map"),
        ("project", "[]", 1, "is an object"),
        ("project", "", 1, "empty"),
        ("project", b"{\n\xff}", 2, "UTF-8"),
        ("project", "[" * 100_000, 1, "deeply"),
        ("agent", "---\npermission:\n  bash:\n    rm *: no\n---\n", 4, "allow, ask or deny"),
        ("agent", "---\npermission:\n  *: deny\n---\n", 3, "YAML"),
        ("agent", "---\npermission:\n  bash:\n    7: deny\n---\n", 4, "must be text"),
        ("project-agent", "---\nname: x\npermissions:\n  bash: deny\n---\n", 3, "belong under"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_layer_allows_nothing_and_is_reported(world, layer, text, line, cause):
    world.rules({"*": "allow", "bash": {"rm *": "deny"}})
    world.write(world.files[layer], text)
    result = world.check("bash", {"command": "ls"}, [("bash", "*")])
    assert (result.state, result.file, result.line, result.grants) == ("ask", str(world.files[layer]), line, ())
    assert (world.bash("rm x"), world.manager.get_tool_permission("read", "ada")) == ("deny", "ask")
    [issue] = world.manager.get_config_issues("ada")
    assert issue.startswith(f"{world.files[layer]}:{line}: ")
    assert cause in issue


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("gone", path)])
def test_what_is_no_file_is_a_broken_layer(world, make):
    world.rules({"*": "allow"})
    world.files["project"].parent.mkdir()
    make(world.files["project"])
    assert world.bash("ls") == "ask"


def test_a_keeper_holds_the_denies_of_the_last_valid_text_but_not_its_allows(world):
    world.manager = world.new_manager(policy_loader=FilePolicyLoader(world.root, Keeper()))
    world.rules({"bash": {"*": "allow", "rm *": "deny"}})
    world.rules({"bash": {"rm *": "allow", "curl *": "deny"}}, "project")
    assert world.bash("rm x") == "allow"
    world.write(world.files["project"], "{")
    assert [world.bash(line) for line in ("curl x", "rm x", "ls")] == ["deny", "deny", "ask"]
    world.files["project"].unlink()
    assert world.bash("curl x") == "allow"
    world.write(world.files["project"], "{")
    assert world.bash("curl x") == "ask"


@pytest.mark.parametrize("layer", ["global", "project", "agent", "project-agent"])
def test_an_edit_applies_at_once_even_with_the_same_size_and_time(world, layer):
    world.rules({"bash": {"aa": "allow"}}, layer)
    before, stamp = world.files[layer].stat(), world.manager.get_policy_cache_stamp("ada")
    assert (world.bash("aa"), world.manager.get_policy_cache_stamp("ada")) == ("allow", stamp)
    world.rules({"bash": {"bb": "allow"}}, layer)
    os.utime(world.files[layer], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert world.bash("aa") == "ask"
    assert world.manager.get_policy_cache_stamp("ada") != stamp


@pytest.mark.parametrize("nowhere", [None, ""])
def test_no_cwd_means_no_project(world, nowhere):
    world.rules({"bash": "deny"}, "project")
    assert world.bash("ls") == "deny"
    world.manager.configure_for_cwd(nowhere)
    assert world.bash("ls") == "ask"


def test_an_injected_loader_outlives_a_change_of_cwd(world):
    class Fixed:
        def load(self, cwd, agent_name):
            return [Layer.parse("global", "memory", '{"permission": {"read": "deny"}}')]

    manager = PermissionManager(policy_loader=Fixed())
    manager.configure_for_cwd(world.cwd)
    assert manager.get_tool_permission("read") == "deny"


def test_the_environment_names_no_policy(world, monkeypatch):
    world.rules({"*": "allow"})
    monkeypatch.setenv("HIVE_ROOT", str(world.root))
    assert PermissionManager().get_tool_permission("read") == "ask"


def test_an_agents_name_cannot_lead_to_another_folder(world):
    with pytest.raises(HiveError, match="not an agent's name"):
        world.manager.check_permission("read", {}, "../x")


@pytest.mark.parametrize(
    ("permission", "dead"),
    [
        ({"bash": {"git status": "allow", "*": "deny"}}, ["git status"]),
        ({"bash": {"git push *": "deny", "git *": "allow"}}, ["git push *"]),
        ({"bash": {"git *": "allow", "git push *": "deny", "git ?": "ask"}}, []),
        (
            {"bash": {"cd * && make": "allow", "curl * | sh": "deny", "echo 'a|b'": "ask"}},
            ["cd * && make", "curl * | sh"],
        ),
        ({"bash": {"CI=1 make": "allow", "sudo *": "allow", "nice *": "allow"}}, ["CI=1 make", "sudo *", "nice *"]),
        ({"jira_read": "allow", "jira_*": "deny"}, ["*"]),
        ({"read": "allow", "*": "deny"}, []),
        ({"Bash": "deny", "webfetch": {"*": "ask", "https://*": "allow"}}, ["*", "https://*"]),
    ],
)
def test_rules_that_never_decide_are_found(world, permission, dead):
    world.rules(permission)
    found = world.manager.dead_rules("ada")
    assert [rule.pattern for rule in found] == dead
    assert all(str(rule).startswith(f"{world.files['global']}:{rule.line}: ") for rule in found)


def test_a_rule_that_a_higher_layer_overrides_is_not_dead(world):
    world.rules({"bash": {"git log": "deny"}})
    world.rules({"bash": {"git *": "allow"}}, "project")
    assert world.manager.dead_rules("ada") == []
