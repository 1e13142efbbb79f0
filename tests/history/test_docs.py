"""The commands in docs/history.md."""

import subprocess

from tests.history.repository import CHECKOUT, USER, Repository


def test_each_command_finds_something(repo: Repository) -> None:
    message_id = repo.send(subject="pagination", body="Add pagination")["id"]
    repo.send(conversation=message_id)
    repo.write("agents/ada/memory.md", "# Memory")
    repo.commit()
    page = (CHECKOUT / "docs/history.md").read_text(encoding="utf-8")
    commands = [line for line in page.splitlines() if line.startswith("git log")]
    assert commands
    for command in commands:
        assert subprocess.check_output(command, shell=True, cwd=repo.root, env=USER | {"ID": message_id}), command
