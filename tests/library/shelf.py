"""Folders and git repositories of elements."""

import os
import subprocess
from pathlib import Path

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
    def __init__(self, path: Path):
        self.path, self.url = path, path.as_uri()
        path.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
        identity = ["-c", "user.name=Author", "-c", "user.email=author@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=self.path, env=env, check=True)

    def commit(self, files):
        write(self.path, files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
