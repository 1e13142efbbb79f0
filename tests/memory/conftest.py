from collections.abc import Iterator
from pathlib import Path

import pytest

from hive_harness.memory.model import Model, ModelFiles
from tests.clis.fixtures import isolated
from tests.memory.team import MODEL, Team

__all__ = ["isolated"]


@pytest.fixture(scope="session")
def model_files(tmp_path_factory: pytest.TempPathFactory) -> ModelFiles:
    """The real model, fetched once into the usual cache. Fails rather than skips."""
    model = Model(MODEL, tmp_path_factory.mktemp("download"))
    if model.may_download():
        model.download(print)
    return model.files() or pytest.fail(str(model.why_missing()), pytrace=False)


@pytest.fixture
def team(tmp_path: Path) -> Iterator[Team]:
    """With keywords alone."""
    made = Team(tmp_path / "Zoë's home")
    yield made
    made.journal.close()


@pytest.fixture
def with_model(team: Team, model_files: ModelFiles) -> Team:
    team.configure(embedding_model=MODEL)
    return team
