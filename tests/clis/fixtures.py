"""The real Claude Code, cut off from every real account. A conftest.py imports these to offer them."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
import pytest

from tests.clis.mock_model import MockModel, serve

PROGRAMS = Path(__file__).parents[2] / ".clis" / "node_modules" / ".bin"
_HOW = "run these tests with `make test-clis`"


def isolation_problem() -> str | None:
    """Why a real CLI must not be started here, if there is a reason."""
    # A new namespace may hold idle tunnel devices, so what counts is which ones are up.
    up = sorted(name for name, link in psutil.net_if_stats().items() if "up" in link.flags.split(","))
    if sys.platform != "linux" or up != ["lo"]:
        return f"this is not a loopback-only network namespace (up: {', '.join(up) or 'nothing'})"
    if inherited := sorted(name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE"))):
        return f"the environment is not empty (it has {', '.join(inherited)})"
    return None


@pytest.fixture(scope="session")
def isolated() -> None:
    """Fails rather than skips: a suite that did not run must not look green."""
    if problem := isolation_problem():
        pytest.fail(f"{problem}; {_HOW}", pytrace=False)


@pytest.fixture(scope="session")
def claude_program(isolated: None) -> Path:
    """The pinned program, never one that happens to be on the PATH."""
    if not os.access(PROGRAMS / "claude", os.X_OK):
        pytest.fail(f"the pinned Claude Code is not installed; {_HOW}", pytrace=False)
    return PROGRAMS / "claude"


@pytest.fixture
def mock_model(isolated: None) -> Iterator[MockModel]:
    with serve() as model:
        yield model


@pytest.fixture
def claude_env(claude_program: Path, mock_model: MockModel, tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """A whole environment, in which `claude` is the pinned program and its model is the mock."""
    return {
        "PATH": os.pathsep.join([str(claude_program.parent), str(Path(sys.executable).parent), os.defpath]),
        "HOME": str(tmp_path_factory.mktemp("home")),
        "CLAUDE_CODE_TMPDIR": str(tmp_path_factory.mktemp("claude")),
        "ANTHROPIC_BASE_URL": mock_model.url,
        "ANTHROPIC_API_KEY": "made-up",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
