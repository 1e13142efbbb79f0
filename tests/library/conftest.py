import shutil

import pytest

from hive_harness.library import AgentMaker, UnifiedIndex
from hive_harness.operations import command_rules
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.policy import Policy
from tests.library.shelf import Shelf


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Empty for each test, but at one path: a policy's patterns are compiled anew for every folder, which is slow."""
    (path := tmp_path_factory.getbasetemp() / "library").mkdir()
    yield path
    shutil.rmtree(path)


@pytest.fixture
def with_git():
    pass


@pytest.fixture
def shelf(tmp_path, request):
    return Shelf(tmp_path / "shelf", is_repository="with_git" in request.fixturenames)


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def index(tmp_path, shelf, warnings):
    """Makes an index with no hive, over `project/`, `root/library/` and the shelf."""

    def make(config=None, **options):
        options = {"git_sources": [shelf.url], "cache": tmp_path / "cache", "warn": warnings.append, **options}
        return UnifiedIndex(tmp_path / "project", tmp_path / "root", config, **options)

    shelf.commit({})
    return make


@pytest.fixture
def maker(team, shelf, warnings):
    """Makes an AgentMaker for a hive that has the shelf as a source."""
    shelf.commit({})
    team.configure(git_sources=[shelf.url])
    return lambda confirm=None, cwd=team.cwd: AgentMaker(team.hive.journal, cwd, confirm, warnings.append)


@pytest.fixture
def verdict(team):
    def check(agent_id, tool, **fields):
        return (
            Policy(team.hive.layout, agent_id, team.cwd, commands=command_rules)
            .check(ToolCall(tool, fields, str(team.cwd)))
            .state
        )

    return check
