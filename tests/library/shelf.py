"""Folders and git repositories of elements."""

import os
import subprocess
from pathlib import Path

import pytest

from_git = pytest.mark.usefixtures("with_git")
"""The test's shelf is a git repository."""

UNTIDY = """\
---
name: API-Critic
description: Use when reviewing an API. Examples: <example>Context: a new route
user: "look at /tasks/{id}"
assistant: "I will"</example>
tools: Read, Grep, Glob
model: sonnet
color: red
skills:
  - routes
---
You judge routes such as /tasks/{id} and {{name}}, and $HOME stays.
"""
ROUTES = "---\nname: routes\ndescription: How routes are named: plural nouns\n---\nThe secret word is {quince}.\n"


def agent(name, more="", body="Do the work."):
    return f"---\nname: {name}\ndescription: The {name} agent\n{more}\n---\n{body}\n".replace("\n\n---", "\n---")


def write(folder: Path, files):
    """None removes a file."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class Shelf:
    """A source of elements. As a plain folder it starts no git, and the library reads it in the same way."""

    def __init__(self, path: Path, *, is_repository=True):
        self.path, self.url, self._is_repository = path, path.as_uri(), is_repository
        path.mkdir()
        if is_repository:
            self.git("init", "-q", "--template=", "-b", "main")

    def git(self, *arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
        config = ["-c", "user.name=Author", "-c", "user.email=author@example.com", "-c", "maintenance.auto=false"]
        subprocess.run(["git", *config, *arguments], cwd=self.path, env=env, check=True)

    def commit(self, files):
        write(self.path, files)
        if self._is_repository:
            self.git("add", "-A")
            self.git("commit", "-q", "--allow-empty", "-m", "Change")
