import json
import subprocess
import sys
from pathlib import Path

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.permissions import PermissionSession


class Double:
    def __init__(self):
        self.configured = []

    def configure_for_cwd(self, cwd):
        self.configured.append(cwd)

    def check_permission(self, tool, input, agent_name=None, session_rules=None):
        return tool, input, agent_name, [tuple(rule[:2]) for rule in session_rules]

    def get_tool_permission(self, tool, agent_name=None):
        return "deny"

    def get_config_issues(self, agent_name=None):
        return [agent_name]

    def get_policy_cache_stamp(self, agent_name=None):
        return "stamp"


def test_a_session_needs_only_five_members():
    session = PermissionSession(manager := Double())
    session.reload()
    session.reset_for_new_session("/a")
    session.grant("bash", "make *")
    session.reload()
    assert session.check_permission("bash", {}, "ada") == ("bash", {}, "ada", [("bash", "make *")])
    assert (session.get_tool_permission("ls"), session.get_config_issues("ada")) == ("deny", ["ada"])
    assert session.get_policy_cache_stamp() == "stamp"
    session.reset_for_new_session("/b")
    assert (manager.configured, session.grants) == ([None, "/a", "/a", "/b"], [])


@pytest.mark.parametrize(
    ("tool", "asked", "other"),
    [
        ("bash", {"command": "make a && make b > ../other/log"}, {"command": "make c"}),
        ("bash", {"command": "rm *.pyc"}, {"command": "rm -r api x.pyc"}),
        ("bash", {"command": "ls | xargs wc"}, {"command": "ls | xargs rm"}),
        ("bash", {"command": "ls !(a)"}, {"command": "ls !(b)"}),
        ("bash", {"command": "cd $X"}, {"command": "cd $Y"}),
        ("write", {"path": "a"}, {"path": "b"}),
        ("read", {"path": "../other/a.txt"}, {"path": "../other/b.txt"}),
        ("mcp", {"server": "a", "tool": "b"}, {"server": "a", "tool": "c"}),
        ("skill", {"name": "a"}, {"name": "b"}),
        ("webfetch", {"url": "https://a.test"}, None),
    ],
)
def test_the_grants_of_an_ask_survive_json_and_allow_that_call_alone(world, tool, asked, other):
    grants = json.loads(json.dumps(world.check(tool, asked).to_dict()))["grants"]
    again = world.check(tool, asked, grants)
    assert (again.state, again.origin) == ("allow", "session")
    assert world.check(tool if other else "websearch", other, grants).state == "ask"


def test_a_grant_opens_an_outside_folder_but_never_the_home_or_a_parent(world):
    world.rules({"read": "allow"})
    grants = [
        grant for path in ("../other/a.txt", "~/a", "../a") for grant in world.check("read", {"path": path}).grants
    ]
    states = [world.file("read", path, grants) for path in ("../other/b", "~/a", "~/b", "../b")]
    assert states == ["allow", "allow", "ask", "ask"]


def test_a_grant_covers_one_command_of_a_chain(world):
    world.rules({"bash": {"rm *": "deny"}})
    lines = ("make a", "make a; curl b", "make a; rm b", 'make "half', "make ../other/a.txt")
    assert [world.bash(line, [("bash", "make *")]) for line in lines] == ["allow", "ask", "deny", "ask", "ask"]


def test_what_is_not_a_grant_is_refused(world):
    with pytest.raises(HiveError, match="is not a grant"):
        world.bash("ls", ["ab"])


def test_the_package_loads_no_hive_and_no_grammar_until_it_must():
    code = (
        "import sys; from hive_harness.permissions import PermissionManager as M;"
        "M().check_permission('read', {'path': 'a'}); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tree_sitter", "hive_harness.permissions.shell", "hive_harness.store", "ruamel.yaml"} & set(loaded)


def test_paths_and_grants_as_a_python_caller_has_them(world):
    world.rules({"read": "allow", "path": {"*.env": "deny"}})
    assert world.check("read", {"path": world.cwd / "a.txt"}).state == "allow"
    assert world.check("read", {"path": "a.txt", "file_path": ".env"}).state == "deny"
    assert world.check("upload", {"files": (world.cwd / ".env",)}).state == "deny"
    assert world.bash("make", [{"surface": "bash", "pattern": "make *", "action": "allow"}]) == "allow"
    with pytest.raises(HiveError, match="is not a grant"):
        world.bash("make", [{"surface": "bash", "pattern": "make *", "action": "deny"}])


def test_is_trusted_may_take_its_argument_for_a_path(world):
    world.rules({"bash": "allow"}, "project")
    world.manager = world.new_manager(is_trusted=lambda path: Path(path).is_relative_to(world.cwd))
    assert world.bash("make") == "allow"
