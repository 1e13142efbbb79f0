import os
import shutil
import signal

import pytest

from hive_harness.providers.installed import PROGRAMS
from tests.team import Team

# A shell starts a background job with SIGINT ignored, which the programs that get a Ctrl-C here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _without_your_programs(tmp_path_factory):
    """Your own agent CLIs must never be started, so they are taken off the PATH."""
    barred, folders = set(PROGRAMS), os.get_exec_path()
    for place, folder in enumerate(folders):
        if any(shutil.which(name, path=folder) for name in barred):
            folders[place] = str(links := tmp_path_factory.mktemp("bin"))
            for name in set(os.listdir(folder)) - barred:
                (links / name).symlink_to(os.path.abspath(os.path.join(folder, name)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.pathsep.join(folders))
        yield


@pytest.fixture(autouse=True)
def _outside_any_hive(monkeypatch):
    """The tests may be run by an agent, or by someone who has a hive of their own."""
    for name in list(os.environ):
        if name.startswith(("HIVE_", "AGENT_")) or name == "SOURCE_PRIORITY":
            monkeypatch.delenv(name)


@pytest.fixture
def team(tmp_path):
    with Team(tmp_path) as team:
        yield team


@pytest.fixture
def hive(team):
    return team.hive
