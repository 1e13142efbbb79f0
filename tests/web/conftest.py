import contextlib

import pytest

from tests.clis.fixtures import isolated
from tests.goals.conftest import backlog
from tests.web.served import Served

__all__ = ["backlog", "isolated"]


@pytest.fixture
def web(team):
    with contextlib.closing(Served(team)) as served:
        yield served
