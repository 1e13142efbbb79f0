import contextlib

import pytest

from tests.clis.fixtures import isolated
from tests.forges import real_gitea
from tests.forges.github_mock import GitHubMock
from tests.forges.linked import Linked
from tests.team import Team

__all__ = ["isolated"]


@pytest.fixture(scope="session")
def gitea_server(isolated, tmp_path_factory):
    with real_gitea.server(tmp_path_factory.mktemp("gitea")) as found:
        yield found


@pytest.fixture(params=["mock", *(pytest.param(name, marks=pytest.mark.clis) for name in ("validated", "gitea"))])
def world(request, tmp_path, monkeypatch):
    """`make test` has the mock alone. `make test-clis` holds that to GitHub's description, and adds a real Gitea."""
    if request.param == "gitea":
        found = real_gitea.RealGitea(tmp_path, *request.getfixturevalue("gitea_server"))
    else:
        found = GitHubMock(tmp_path, validated=request.param == "validated")
    monkeypatch.setenv("FORGE", found.token)
    with contextlib.closing(found):
        yield found


@pytest.fixture
def linked(world, tmp_path):
    with Team(tmp_path) as team, Linked(team, world).closing() as found:
        yield found
