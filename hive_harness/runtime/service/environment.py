"""A service's environment: what is no secret goes into its definition, and the rest into a private file."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import FileError
from hive_harness.base.files import read_text
from hive_harness.providers.installed import PROGRAMS
from hive_harness.providers.logins import CLOUDS, FOLDER_VARIABLES, place_of

FILE_VARIABLE = "HIVE_SERVICE_ENV"
"""Tells `hive up` that a service manager has started it, and names the private file."""

# By name, and not by pattern: even a base URL or a proxy may hold a password.
_CARRIED = (
    *FOLDER_VARIABLES,
    *(name for cloud in CLOUDS for name in cloud.files),
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "OPENCODE_CONFIG"),
    *("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE", "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION"),
    *("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
    *("CLAUDE_CODE_USE_FOUNDRY", "ANTHROPIC_FOUNDRY_RESOURCE"),
)
_READ_BY_CLIS = re.compile(
    r"(ANTHROPIC|OPENAI|CODEX|GEMINI|GOOGLE|OPENCODE|AWS)_\w+|CLAUDE_CODE_OAUTH_TOKEN|\w+_API_KEY|(?i:\w+_proxy)"
)
_ALWAYS_SET = ("HOME", "USER", "LOGNAME", "SHELL")
_ASSIGNMENT = re.compile(r"""(?:export\s+)?([A-Za-z_][A-Za-z0-9_]*)=(["']?)([^\0]*)\2""")
_HEADING = "# Variables for a hive's service, such as keys: one NAME=value a line. Nothing is expanded.\n"


def file_for(name: str) -> Path:
    """Outside the home, which is copied and backed up, and which sandboxed agents can read."""
    return place_of(".config/hive-harness", os.environ).absolute() / f"{name}.env"


def carried() -> dict[str, str]:
    """What this shell passes on to the service."""
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    # A version manager such as fnm puts a link on the PATH that lasts only as long as the shell.
    for found in filter(None, map(shutil.which, ("node", *PROGRAMS))):
        if (folder := os.path.dirname(found)) in folders:
            folders.insert(folders.index(folder) + 1, os.path.realpath(folder))
    path = os.pathsep.join(dict.fromkeys(folders or os.defpath.split(os.pathsep)))
    return {"PATH": path} | {name: os.environ[name] for name in _CARRIED if os.environ.get(name)}


def left_behind(path: Path, agents: Iterable[Agent], tokens: Iterable[str] = ()) -> list[str]:
    """The variables of this shell that these agents need, or that hold `tokens`, and that the service lacks."""
    agents = [agent for agent in agents if not agent.archived]
    named = {name for agent in agents for value in agent.env.values() for name in re.findall(r"\$\{(\w+)\}", value)}
    named.update(tokens)
    needed = {name for name, value in os.environ.items() if value and (name in named or _READ_BY_CLIS.fullmatch(name))}
    return sorted(needed - {"PATH", *_CARRIED, *_ALWAYS_SET, *read_file(path)})


def create_file(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
        path.write_text(_HEADING)


def read_file(path: Path) -> dict[str, str]:
    """Raises FileError, which never quotes the file."""
    try:
        lines = [line.strip() for line in read_text(path).splitlines()]
    except FileNotFoundError:
        return {}
    variables = {}
    for number, line in enumerate(lines, 1):
        if found := _ASSIGNMENT.fullmatch(line):
            variables[found[1]] = found[3]
        elif line and not line.startswith("#"):
            raise FileError(path, "this is not NAME=value", number, fix="correct or remove it")
    return variables
