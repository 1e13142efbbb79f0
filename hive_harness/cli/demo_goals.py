"""The second half of `hive demo`: two goals for one fault, of which the harness finds one ready."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitRunner
from hive_harness.cli.output import print_event
from hive_harness.operations import Client

_GOALS = {"careful": "Lose no cent in split()", "hasty": "The same, in a hurry"}
"""The title for each team of the example's library."""
_SHOWN_EVENTS = ("goal_started", "goal_checked", "goal_reviewed", "goal_ended")
_LOOK_EVERY = 0.2


def run_goals(client: Client, repository: Path, check_for_stop: Callable[[], None]) -> None:
    """`repository` is a new copy of the sample. Returns when both goals have ended."""
    _commit_all(repository)
    seq = ops.status.log(client, limit=1)[0]["seq"]
    check = f"{_python()} -B -m unittest discover -s tests"
    for team, title in _GOALS.items():
        ops.goals.goal_add(client, title, cwd=repository, team=team, check=check)
    while True:
        goals = ops.goals.goal_wait(client, timeout=_LOOK_EVERY)
        check_for_stop()
        for event in (event for event in ops.status.log(client, limit=0) if event["seq"] > seq):
            seq = event["seq"]
            if event["kind"] in _SHOWN_EVENTS or event.get("act") == "done":
                print_event(event)
        if stuck := next((goal for goal in goals if goal["status"] == "waiting"), None):
            raise HiveError(f"goal {stuck['id']} waits: {stuck['reason']}")
        if all(goal["status"] not in ("queued", "working") for goal in goals):
            return


def _commit_all(repository: Path) -> None:
    """Apart from the user's git config, so that no template, filter or passphrase of theirs gets in the way."""
    variables = {"GIT_CONFIG_NOSYSTEM": "1"}
    git = GitRunner(repository, ("user.name=demo", "user.email=demo@hive.local"), variables, isolated=True)
    git.run("init", "--quiet", "--initial-branch=main")
    git.run("config", "commit.gpgSign", "false")
    git.run("add", ".")
    git.run("commit", "--quiet", "--message", "Add up a bill, and split it")


def _python() -> str:
    """The short name reads better on the board, but may be missing, or too old for the sample."""
    if shutil.which("python3") and not subprocess.run(["python3", "-c", "list[int]"], capture_output=True).returncode:
        return "python3"
    return shlex.quote(sys.executable)
