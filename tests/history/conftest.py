from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.history.repository import Repository


@pytest.fixture
def repo(tmp_path: Path) -> Iterator[Repository]:
    repository = Repository.copied(tmp_path / "home")
    yield repository
    repository.journal.close()
