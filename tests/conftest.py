import os
import signal

import pytest

from tests.team import Team

# A shell starts a background job with SIGINT ignored, which the programs that get a Ctrl-C here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
