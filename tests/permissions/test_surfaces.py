import pytest

from hive_harness.permissions.rulebook import matches

GUARDED = {"*": "allow", "path": {"*.env": "deny", "~/.ssh/*": "deny"}, "external_directory": "ask"}


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("a*", "a/b\nc", True),
        ("a", "a\n", False),
        ("a", "A", False),
        ("a?c", "ac", False),
        ("a.c", "abc", False),
        ("[ab]+", "[ab]+", True),
        ("a * b *", "a x b", True),
        ("a * b *", "a x bb b", True),
        ("*ab*ab", "ababab", True),
        ("*a" * 30 + "b", "a" * 5000, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_patterns(pattern, text, expected):
    assert matches(pattern, text) is expected


@pytest.mark.parametrize("pattern", ["src/*", "./src/*", "*/src/*", "{cwd}/src/*", "s?c/a.py"])
@pytest.mark.parametrize("path", ["src/a.py", "./src//a.py", "api/../src/a.py", "{cwd}/src/a.py"])
def test_spelling_does_not_matter(world, pattern, path):
    world.rules({"write": {"*": "deny", pattern.format(cwd=world.cwd): "allow"}})
    assert world.file("write", path.format(cwd=world.cwd)) == "allow"
    assert world.file("write", "a.py") == "deny"


def test_an_allow_does_not_match_the_folders_above_the_project(world):
    world.rules({"write": {"*": "deny", "*/project/*": "allow"}})
    assert world.file("write", "a") == "deny"


def test_links_are_judged_by_where_they_lead(world):
    world.rules({**GUARDED, "write": {"*": "deny", "src/*": "allow", "api/*": "allow"}})
    (world.cwd / "src").symlink_to(".")
    (world.cwd / "out").symlink_to("../other")
    (world.cwd / "dangling").symlink_to("../other/new.txt")
    (world.cwd / "prod.env").symlink_to("plain.txt")
    (world.cwd / "loop").symlink_to("loop")
    assert world.file("write", "src/Makefile") == "deny"
    assert [world.file("read", path) for path in ("out/a.txt", "dangling", "out/../x")] == ["ask"] * 3
    assert (world.file("read", "prod.env"), world.file("read", "loop")) == ("deny", "allow")


def test_a_project_reached_through_a_link_is_inside_itself(world):
    world.rules({"read": {"api/*": "allow"}})
    (world.base / "alias").symlink_to(world.cwd)
    world.manager.configure_for_cwd(world.base / "alias")
    assert [world.file("read", start / "api/a") for start in (world.base / "alias", world.cwd)] == ["allow"] * 2


def test_a_rule_for_a_linked_folder_covers_its_target(world):
    (world.home / ".ssh").symlink_to(world.base / "other")
    world.rules(GUARDED)
    assert world.file("read", "../other/a.txt") == "deny"


@pytest.mark.parametrize(
    ("tool", "fields", "state"),
    [
        ("read", {"path": "../project-two/a"}, "ask"),
        ("read", {"path": "../project/a"}, "allow"),
        ("write", {"path": "/dev/null"}, "allow"),
        ("write", {"path": "/dev/stderr"}, "allow"),
        ("read", {"path": "$HOME/.ssh/config"}, "deny"),
        ("read", {"file_path": ".env"}, "deny"),
        ("grep", {"pattern": "x", "path": "~/.ssh"}, "deny"),
        ("grep", {"pattern": ".env"}, "allow"),
        ("grep", {"pattern": "x", "glob": "**/.env"}, "deny"),
        ("upload", {"files": ["a", ".env"]}, "deny"),
        ("mcp", {"server": "fs", "tool": "get", "arguments": {"path": "../other/a.txt"}}, "ask"),
        ("read", {"path": "a\0b"}, "ask"),
        ("read", {"path": ".env\0b"}, "deny"),
        ("read", {"path": "\ud800"}, "ask"),
        ("read", {"path": "a/../" * 5000 + ".env"}, "deny"),
        ("read", {"path": ["a"]}, "ask"),
        ("read", "a", "ask"),
        ("bash", {"command": ["ls"]}, "ask"),
        ("bash", {"cmd": "cat .env"}, "ask"),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_paths_in_any_call(world, tool, fields, state):
    (world.home / ".ssh").mkdir()
    world.rules(GUARDED)
    assert world.check(tool, fields).state == state


def test_relative_paths_start_where_the_shell_stands(world):
    world.rules(GUARDED)
    assert world.bash("cat ../README.md", folder=str(world.cwd / "api")) == "allow"
    assert world.bash("cat a.txt", folder=str(world.base / "other")) == "ask"
    assert world.file("ls", "", folder=str(world.base / "other")) == "ask"


@pytest.mark.parametrize("pattern", ["billing", "refund", "billing:refund", "billing_refund", "bill*"])
@pytest.mark.parametrize("fields", [{"server": "billing", "tool": "refund"}, {"tool": "billing:refund"}])
def test_an_mcp_call_has_four_names(world, pattern, fields):
    world.rules({"mcp": {"*": "allow", pattern: "deny"}})
    assert world.check("mcp", fields).state == "deny"
    assert world.check("mcp", {"server": "docs", "tool": "search"}).state == "allow"


def test_discovery_needs_some_mcp_allow(world):
    world.rules({"mcp": {"billing": "deny"}})
    assert world.check("mcp", {}).state == "ask"
