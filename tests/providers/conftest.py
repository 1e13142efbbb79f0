from collections.abc import Iterator
from dataclasses import replace

import pytest

from tests.clis.fixtures import isolated
from tests.providers.stages import GREETER, STAGES, Stage

__all__ = ["isolated"]


def _new_stage(request: pytest.FixtureRequest) -> Stage:
    if STAGES[request.param].is_real_cli:
        request.getfixturevalue("isolated")
    return STAGES[request.param](request.param, request.getfixturevalue("tmp_path_factory").mktemp(request.param))


@pytest.fixture
def stage(request: pytest.FixtureRequest) -> Iterator[Stage]:
    """The stage of the provider that the test is parametrised with."""
    stage = _new_stage(request)
    yield stage
    stage.clean_up()


@pytest.fixture(scope="module")
def warm_stages() -> Iterator[dict[str, Stage]]:
    stages: dict[str, Stage] = {}
    yield stages
    for stage in stages.values():
        stage.clean_up()


@pytest.fixture
def warm(request: pytest.FixtureRequest, warm_stages: dict[str, Stage]) -> Iterator[Stage]:
    """A stage that a module's tests share, with an MCP server: some CLIs take ten seconds to start."""
    if request.param not in warm_stages:
        new = warm_stages[request.param] = _new_stage(request)
        hive = {"AGENT_ID": "ada", "HIVE_SOCKET": str(new.root / "socket"), "AGENT_DIR": str(new.root / "ada")}
        path = f"{new.root / 'bin'}:{new.launch.env['PATH']}"
        new.launch = replace(new.launch, mcp=GREETER, env={**new.launch.env, **hive, "PATH": path})
    stage, failures = warm_stages[request.param], request.session.testsfailed
    stage.host.reset()
    yield stage
    if request.session.testsfailed > failures:  # Whatever state it is in must not fail the next test.
        warm_stages.pop(request.param).clean_up()
