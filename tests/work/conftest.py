import pytest

SHELL = 'subprocess.run(message["body"], shell=True, check=True) if message["subject"] == "sh" else print("noted")'


@pytest.fixture
def git(team):
    """Git in the user's project, whose commit hook always fails."""

    def git(*arguments):
        return team.git(*arguments, cwd=team.cwd).strip()

    for name in ("ada", "bob"):
        team.script(name, SHELL, worktree=True, max_attempts=1)
    (team.cwd / "a.txt").write_text("base\n")
    for arguments in (["init", "-qb", "trunk"], ["add", "."], ["commit", "-qm", "Start"]):
        git(*arguments)
    hook = team.cwd / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    start = git("rev-parse", "trunk")
    yield git
    assert (git("rev-parse", "HEAD"), git("branch", "--show-current")) == (start, "trunk")
    assert (team.cwd / "a.txt").read_text() == "base\n"
