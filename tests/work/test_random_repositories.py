"""What is merged equals what was left. Expectations come from the files alone, and the user's git takes the result."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.work.turns import prepare

SEEDS = range(int(os.environ.get("REPOSITORY_SEEDS", "4")))
NAMES = ["a", "b.txt", "sp ace", "-dash", "é", "new\nline", "*", ":(top)x", os.fsdecode(b"\xff"), "x.log", "build"]


def is_ignored(name):
    return any(part.endswith(".log") for part in name.parts) or "build" in name.parts[:-1]


def files_of(top):
    """Each file's kind and content."""
    found = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in [*folders, *names] if name != ".git"):
            if path.is_symlink():
                found[path.relative_to(top)] = "link", os.readlink(path)
            elif path.is_file():
                found[path.relative_to(top)] = "program" if path.stat().st_mode & 0o100 else "file", path.read_bytes()
    return found


class Editor:
    def __init__(self, chance, top, submodules=()):
        self.chance, self.top, self.submodules = chance, top, submodules

    def new_path(self):
        """Whatever is in its way is removed, so files become folders and links, and the other way round."""
        path = self.top / self.chance.choice(["", *self.submodules])
        for _ in range(self.chance.choice([0, 0, 1, 2])):
            path /= self.chance.choice(NAMES)
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
        path /= self.chance.choice(NAMES)
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        return path

    def edit(self, times):
        for _ in range(times):
            old = [self.top / name for name in sorted(files_of(self.top)) if not name.name.startswith(".git")]
            path = self.chance.choice(old) if old else None
            match self.chance.choice(["write", "write", "link", "append", "mode", "delete", "rename"]):
                case "link" if (link := self.new_path()).name != "build":
                    link.symlink_to(self.chance.choice(["a", "../b.txt", "nowhere"]))
                case "append" if path and not path.is_symlink():
                    path.write_bytes(path.read_bytes() + b"more\r\n")
                case "mode" if path and not path.is_symlink():
                    path.chmod(path.stat().st_mode ^ 0o111)
                case "delete" if path:
                    path.unlink()
                case "rename" if path and not path.is_symlink():
                    path.rename(moving := self.top / ".moving")
                    moving.rename(self.new_path())
                case _:
                    self.new_path().write_bytes(self.chance.randbytes(self.chance.choice([0, 5, 5000])))


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_merged_equals_what_was_left(team, tmp_path, seed):
    def git(folder, *arguments):
        return team.git("-c", "protocol.file.allow=always", *arguments, cwd=folder)

    def repository(folder, depth):
        """Gives the paths of its submodules."""
        folder.mkdir(exist_ok=True)
        git(folder, "init", "-q")
        Editor(chance, folder).edit(8)
        (folder / ".gitignore").write_text("*.log\nbuild/\n")
        submodules = []
        if depth:
            inner = repository(source := tmp_path / f"source-{depth}", depth - 1)
            git(folder, "submodule", "-q", "add", source, name := chance.choice(["lib", "deps/my lib"]))
            git(folder, "submodule", "-q", "update", "--init", "--recursive")
            submodules = [name, *(f"{name}/{nested}" for nested in inner)]
        git(folder, "add", "-A")
        git(folder, "commit", "-qm", "Start")
        return submodules

    chance = random.Random(seed)
    submodules = repository(team.cwd, seed % 3)
    for name in ("ada", "bob"):
        team.add(name, worktree=True)
        prepare(team, name)
    for name in ("ada", "bob"):
        prepare(team, name)
        editor = Editor(chance, tree := team.home / "worktrees" / name, submodules)
        editor.edit(6)
        if chance.random() < 0.5:
            git(folder := tree / chance.choice(["", *submodules]), "add", "-A")
            git(folder, "commit", "-qm", "Mine", "--allow-empty")
        editor.edit(6)
        left = {path: content for path, content in files_of(tree).items() if not is_ignored(path)}
        team.run("merge", name)
        git(team.cwd, "merge", "-q", "hive/main")
        git(team.cwd, "submodule", "-q", "update", "--recursive", "--no-fetch")
        assert {path: content for path, content in files_of(team.cwd).items() if not is_ignored(path)} == left
        tracked = os.fsdecode(subprocess.check_output(["git", "ls-files", "-z", "--recurse-submodules"], cwd=team.cwd))
        assert {Path(path) for path in tracked.split("\0")[:-1]} == left.keys()
    assert team.alerts() == []
