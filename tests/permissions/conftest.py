import json
from pathlib import Path

import pytest

from hive_harness.permissions import PermissionManager


class World:
    """A global folder, a project that holds `.env` and `api/`, a folder beside it, and a home elsewhere."""

    def __init__(self, base: Path) -> None:
        self.base, self.home = base, base / "users" / "me"
        self.root, self.cwd = base / "team" / "hive", base / "project"
        for folder in (self.home, self.root, self.cwd / "api"):
            folder.mkdir(parents=True)
        self.write(self.cwd / ".env", "KEY=1")
        self.write(base / "other" / "a.txt", "a")
        self.files = {
            "global": self.root / "permissions.json",
            "project": self.cwd / ".hive" / "permissions.json",
            "agent": self.root / "agents" / "ada" / "identity.md",
            "project-agent": self.cwd / ".hive" / "agents" / "ada.md",
        }
        self.manager = self.new_manager()

    def new_manager(self, **options):
        manager = PermissionManager(self.root, **options)
        manager.configure_for_cwd(self.cwd)
        return manager

    def write(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def rules(self, permission, layer="global"):
        text = json.dumps({"permission": permission}, indent=1)
        if layer.endswith("agent"):
            text = f"---\npermission: {json.dumps(permission)}\n---\n"
        self.write(self.files[layer], text)

    def check(self, tool, fields, grants=None, **options):
        return self.manager.check_permission(tool, fields, "ada", grants, **options)

    def bash(self, command, grants=None, **options):
        return self.check("bash", {"command": command}, grants, **options).state

    def file(self, tool, path, grants=None, **options):
        return self.check(tool, {"path": str(path)}, grants, **options).state


@pytest.fixture
def world(tmp_path, monkeypatch):
    made = World(tmp_path.resolve())
    monkeypatch.setenv("HOME", str(made.home))
    return made


@pytest.fixture(scope="module")
def shared_world(tmp_path_factory):
    """For tests that change no file. With one cwd, the patterns are compiled once."""
    made = World(tmp_path_factory.mktemp("world").resolve())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(made.home))
        yield made
