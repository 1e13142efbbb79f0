import pytest

from tests.goals.backlog import Backlog


@pytest.fixture
def backlog(team):
    return Backlog(team)
