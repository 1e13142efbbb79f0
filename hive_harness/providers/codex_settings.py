"""What Codex is told on top of the user's config.toml, which is never written."""

import json
import tomllib
from pathlib import Path

from hive_harness.base.jsonc import Json
from hive_harness.providers.cli_provider import PATIENCE, mcp_command
from hive_harness.providers.json_process import MISSHAPEN
from hive_harness.providers.protocol import Launch

UNATTENDED = {
    # Typing into a running command reaches no hook, and without a terminal there is nothing to type into.
    "features.unified_exec_tty": False,
    # It runs at OpenAI, where no hook sees it.
    "web_search": "disabled",
    # Teams, goals and waiting are the supervisor's, and nobody is there to ask.
    "agents.enabled": False,
    "features.multi_agent": False,
    "features.goals": False,
    "features.sleep_tool": False,
    "tools.experimental_request_user_input.enabled": False,
}
_NEEDED_BY_HIVE = ("PATH", "AGENT_ID", "AGENT_NAME", "AGENT_DIR", "HIVE_ROOT", "HIVE_HOME", "HIVE_SOCKET")


def settings_for(launch: Launch) -> Json:
    """What holds in its terminal UI too."""
    ours = {name: value for name, value in launch.env.items() if name in _NEEDED_BY_HIVE}
    settings: Json = {
        # Without this, Codex writes its trust in the folder into the user's config.toml.
        "projects": {str(launch.cwd): {"trust_level": _trust(launch)}},
        # A login shell resets PATH, and the user's settings may pass on few variables; `hive` needs both.
        "allow_login_shell": False,
        "shell_environment_policy.set": ours,
    }
    if launch.model:
        settings["model"] = launch.model
    if launch.mcp:
        command, *args = mcp_command(launch.mcp, launch.scratch)
        waits = {"required": True, "startup_timeout_sec": 60, "tool_timeout_sec": PATIENCE}
        settings[f"mcp_servers.{launch.mcp.name}"] = {"command": command, "args": args, **waits}
    return settings


def _trust(launch: Launch) -> str:
    """The folder that an agent is given counts as trusted, unless the user has told Codex otherwise."""
    home = Path(launch.env.get("CODEX_HOME") or Path(launch.env.get("HOME") or Path.home(), ".codex"))
    try:
        projects = tomllib.loads((home / "config.toml").read_text(encoding="utf-8"))["projects"]
        nearest = next(str(folder) for folder in (launch.cwd, *launch.cwd.parents) if str(folder) in projects)
        return str(projects[nearest]["trust_level"])
    except (OSError, StopIteration, *MISSHAPEN):
        return "trusted"


def as_flags(settings: Json) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
