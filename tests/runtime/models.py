"""Agents that converse with no real CLI: the plain ACP agent, with the mock as its vendor."""

import contextlib
import shlex
import sys

import pytest

from tests.clis.mock_model import serve
from tests.providers.stages import HERE


class Vendor:
    """One account. Agents share it if they have its `command`."""

    def __init__(self, model, folder):
        folder.mkdir()
        self.model = model
        self.command = shlex.join([sys.executable, "-S", str(HERE / "acp_agent.py"), model.url, str(folder)])
        self.as_fallback = {"provider": "acp", "command": self.command}

    def add(self, team, agent_id, **keys):
        team.add(agent_id, self.command, provider="acp", env={"MOCK_KEY": "made-up"}, **keys)

    def heard(self):
        return self.model.requests[-1].conversation


@pytest.fixture
def vendors(tmp_path):
    """Two, which know the same scripts."""
    with contextlib.ExitStack() as stack:
        first, second = (Vendor(stack.enter_context(serve()), tmp_path / name) for name in ("first", "second"))
        second.model.script = first.model.script
        yield first, second
