"""A backlog whose project is on a forge, with a team of one script."""

import contextlib
import json
import math

import pytest

from hive_harness.runtime.forge.polling import Polling
from tests.goals.backlog import Backlog

DOES_AS_TOLD = r"""
    import re
    for commit in re.findall(r"git merge (\w{40})", message["body"]):
        sh(f"git merge -q --no-edit -X ours {commit}")
    for command in re.findall(r"(?m)^\$ (.*)", message["body"]):
        sh(command)
    print((OUT / "answer").read_text() if (OUT / "answer").exists() else "I did it.")
"""


class Linked(Backlog):
    """The supervisor looks at the forge once an hour. So a test says when a poll is made, and knows what it saw."""

    def __init__(self, team, world):
        super().__init__(team)
        self.world, self._settings = world, (team.root / "hive.toml").read_text()
        self.define("one", solo=DOES_AS_TOLD)
        self.git("remote", "add", "origin", world.remote)
        self.git("push", "-q", world.own_remote, "trunk")
        world.has_begun()
        self._polling = Polling(self.hive, lambda: False, lambda: None)
        self.configure()

    def configure(self, **keys):
        table = {"cwd": str(self.project), "team": "one", "token": "${FORGE}", "poll_interval": 3600}
        table |= {"forge": "github"} if self.world.forge == "github" else {}  # Gitea tells what it is.
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in (table | keys).items() if value is not None)
        (draft := self.out / "hive.toml").write_text(f"{self._settings}\n[projects.app]\n{lines}")
        draft.replace(self.team.root / "hive.toml")

    def poll(self):
        """As the supervisor does. Gives the alerts."""
        for poller in self._polling._pollers.values():
            poller.due_at = -math.inf
        self._polling.step()
        return [str(alert) for alert in self._polling._alerts]

    def published(self, title="Add b", *commands, **options):
        """Gives the pull request, as the forge has it."""
        goal = self.ready(title, *(commands or ["echo b > b.txt"]), **options)["id"]
        self.run("goal", "pr", goal)
        return self.world.pulls()[-1]

    def next_round(self, goal="g1"):
        """Poll, let the team work, and wait for the supervisor's push. Gives what the lead was sent."""
        before = len(self.mail_to(f"{goal}-solo"))
        assert self.poll() == []
        self.is_pushed(goal)
        [mail] = self.mail_to(f"{goal}-solo")[before:]
        return mail["body"]

    def is_pushed(self, goal):
        found = self.team.eventually(lambda: (one := self.hive.goals.find(goal)) and one.is_published and one)
        self.team.eventually(lambda: self.head(found.open_pull) == found.pull["head"])

    def head(self, number):
        return next(one["head"]["sha"] for one in self.world.pulls() if one["number"] == number)

    def is_quiet(self):
        """A poll finds nothing to do."""
        before = [event for event in self.team.events() if "goal" in event]
        assert self.poll() == []
        assert [event for event in self.team.events() if "goal" in event] == before

    @contextlib.contextmanager
    def closing(self):
        with contextlib.closing(self._polling):
            yield self


def on(*worlds):
    """For a test that needs only some of the forges."""
    cases = [pytest.param(name, marks=[] if name == "mock" else [pytest.mark.clis]) for name in worlds]
    return pytest.mark.parametrize("world", cases, indirect=True)
