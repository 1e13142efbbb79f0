from collections.abc import Iterator

import pytest

from tests.clis.fixtures import claude_env, claude_program, isolated, mock_model
from tests.providers.stages import STAGES, Stage

__all__ = ["claude_env", "claude_program", "isolated", "mock_model"]


@pytest.fixture
def stage(request: pytest.FixtureRequest) -> Iterator[Stage]:
    """The stage of the provider that the test is parametrised with."""
    stage = STAGES[request.param](request.param, request)
    yield stage
    stage.clean_up()
