"""A test marked `shared` uses the supervisor, and the runners, that an earlier test of its module has started."""

import contextlib
import shutil

import pytest

from hive_harness.base.files import write_atomic
from hive_harness.base.processes import wait_until
from tests.team import Team


class SharedTeam(Team):
    """Each test finds the settings, the agents' keys and the cwd as new, and sees only its own events."""

    def __init__(self, folder):
        super().__init__(folder)
        self._settings = (self.root / "hive.toml").read_text()
        self._keys, self._defined, self._since = {}, set(), 0
        self.up()

    def add(self, agent_id, command=None, **keys):
        if agent_id in self._keys.keys() - self._defined:  # By an earlier test, whose keys must go.
            keys = dict.fromkeys(self._keys[agent_id]) | {"cwd": self.cwd, **keys}
        self._defined.add(agent_id)
        self._keys.setdefault(agent_id, set()).update(keys)
        return super().add(agent_id, command, **keys)

    def events(self, kind=None, **fields):
        return [event for event in super().events(kind, **fields) if event["seq"] > self._since]

    def reset(self):
        """Tells whether that left nothing that could disturb the next test."""
        hive = self.hive

        def is_idle():
            with hive.journal.locked():
                return not (hive.activity.open_turns() or any(map(hive.inboxes.unread, self._keys)))

        if not hive.supervisor() or not wait_until(is_idle, 5):
            return False
        for alert in self.alerts():
            if alert.kind in ("set_aside", "held"):
                hive.dismiss(alert.message)
        hive.inboxes.mark_handled("human", hive.inboxes.unread("human"), "human")
        write_atomic(self.root / "hive.toml", self._settings)
        for path in self.cwd.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._since, self._defined = hive.journal.seq, set()
        return not (self.alerts() or hive.ledger.debtors())


@pytest.fixture(scope="module")
def _shared_teams(tmp_path_factory):
    """Gives a function that gives the shared team, which is replaced if it cannot be reset."""
    with contextlib.ExitStack() as stack:
        team = None

        def next_team():
            nonlocal team
            if not (team and team.reset()):
                stack.close()
                team = stack.enter_context(SharedTeam(tmp_path_factory.mktemp("shared")))
            return team

        yield next_team


@pytest.fixture
def team(request, tmp_path, _shared_teams):
    if request.node.get_closest_marker("shared"):
        yield _shared_teams()
    else:
        with Team(tmp_path) as team:
            yield team
