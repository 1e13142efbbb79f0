"""The real agent CLIs, cut off from every real account. A conftest.py imports these to offer them."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
import pytest

from tests.clis.mock_model import MockModel, serve

PROGRAMS = Path(__file__).parents[2] / (os.environ.get("TEST_CLIS") or ".clis") / "node_modules" / ".bin"
CLIS = ("claude", "codex", "gemini", "opencode")
"""Each is the name of a program, and of its provider."""
KEYS = ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "MOCK_KEY")
"""Without these variables, none of them is logged in."""
_ACCOUNT_VARIABLES = ("ANTHROPIC_", "CLAUDE", "CODEX_", "OPENAI_", "GEMINI_", "GOOGLE_", "OPENCODE_")
_CODEX_CONFIG = """
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false }}

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "MOCK_KEY"
"""
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "model": {"name": "gemini-2.5-pro"},
}
_HOW = "run these tests with `make test-clis`"


def isolation_problem() -> str | None:
    """Why a real CLI must not be started here, if there is a reason."""
    # A new namespace may hold idle tunnel devices, so what counts is which ones are up.
    up = sorted(name for name, link in psutil.net_if_stats().items() if "up" in link.flags.split(","))
    if sys.platform != "linux" or up != ["lo"]:
        return f"this is not a loopback-only network namespace (up: {', '.join(up) or 'nothing'})"
    if inherited := sorted(name for name in os.environ if name.startswith(_ACCOUNT_VARIABLES)):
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
def clis_env(isolated: None, mock_model: MockModel, tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """A whole environment, in which each of CLIS is the pinned program, logged in, and its model is the mock."""
    return environment(tmp_path_factory.mktemp("clis"), mock_model.url)


@pytest.fixture
def claude_env(clis_env: dict[str, str]) -> dict[str, str]:
    return clis_env


def environment(folder: Path, url: str) -> dict[str, str]:
    """Makes a home in `folder`. Only for use behind the `isolated` fixture."""
    if missing := [name for name in CLIS if not os.access(PROGRAMS / name, os.X_OK)]:
        pytest.fail(f"not installed: the pinned {', '.join(missing)}; {_HOW}", pytrace=False)
    write_settings(folder / "home", url)
    (folder / "tmp").mkdir()
    node = Path(shutil.which("node") or "/usr/bin/node").parent
    offline = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    return {
        "PATH": os.pathsep.join([str(PROGRAMS), str(Path(sys.executable).parent), os.defpath, str(node)]),
        "HOME": str(folder / "home"),
        "CLAUDE_CODE_TMPDIR": str(folder / "tmp"),
        "ANTHROPIC_BASE_URL": url,
        "GOOGLE_GEMINI_BASE_URL": url,
        **dict.fromkeys(KEYS, "made-up"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        **{f"OPENCODE_DISABLE_{name}": "1" for name in offline},
        "npm_config_offline": "true",
    }


def write_settings(home: Path, url: str) -> None:
    opencode = {
        "$schema": "https://opencode.ai/config.json",
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}},
    }
    files = {
        ".codex/config.toml": _CODEX_CONFIG.format(url=url),
        ".gemini/settings.json": json.dumps(_GEMINI_SETTINGS),
        ".config/opencode/opencode.json": json.dumps(opencode),
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
