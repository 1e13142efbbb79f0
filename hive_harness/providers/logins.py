"""Where each CLI keeps its state, and which account pays for its calls. Reads its files, and runs nothing."""

import contextlib
import enum
import functools
import itertools
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hive_harness.base import jsonc
from hive_harness.base.errors import HiveError
from hive_harness.base.files import MEGABYTE, read_text, stamp_of
from hive_harness.base.toml import load_toml

Env = Mapping[str, str]

# A usual place in the home folder, the variable that moves it, and its name inside that variable's folder.
_MOVED = (
    (".claude", "CLAUDE_CONFIG_DIR", ""),
    (".claude.json", "CLAUDE_CONFIG_DIR", ".claude.json"),
    (".codex", "CODEX_HOME", ""),
    (".gemini", "GEMINI_CLI_HOME", ".gemini"),
    (".config/gcloud", "CLOUDSDK_CONFIG", ""),
    (".config", "XDG_CONFIG_HOME", ""),
    (".cache", "XDG_CACHE_HOME", ""),
    (".local/share", "XDG_DATA_HOME", ""),
    (".local/state", "XDG_STATE_HOME", ""),
)
FOLDER_VARIABLES = tuple(dict.fromkeys(variable for _, variable, _ in _MOVED))


def place_of(name: str, env: Env) -> Path:
    """Where a CLI with this environment keeps what usually lies at `~/name`. A relative path starts at its cwd."""
    for usual, variable, inside in _MOVED:
        if Path(name).is_relative_to(usual) and env.get(variable):
            return Path(env[variable], inside, Path(name).relative_to(usual))
    return Path(env.get("HOME") or Path.home(), name)


@dataclass(frozen=True)
class Cloud:
    """A cloud that serves models, and bills its own customer for them."""

    title: str
    folder: str
    """Where its tools keep their login, in the home folder."""
    files: tuple[str, ...]
    """The variables that name a file with a login."""
    account: tuple[str, ...]
    """The variables that choose the account, and the region, which has quotas of its own."""
    instead: str
    """The variable that logs in without the folder."""

    def paths(self, env: Env) -> list[Path]:
        """What a CLI with this environment reads to log in."""
        # gcloud, unlike the CLIs, does not follow XDG_CONFIG_HOME.
        folders = [] if env.get(self.instead) else [place_of(self.folder, {**env, "XDG_CONFIG_HOME": ""})]
        return [*folders, *(Path(env[name]) for name in self.files if env.get(name))]


BEDROCK = Cloud(
    "Amazon Bedrock",
    ".aws",
    ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION", "ANTHROPIC_BEDROCK_BASE_URL"),
    instead="AWS_BEARER_TOKEN_BEDROCK",
)
VERTEX = Cloud(
    "Google Vertex AI",
    ".config/gcloud",
    ("GOOGLE_APPLICATION_CREDENTIALS",),
    (
        *("ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION", "ANTHROPIC_VERTEX_BASE_URL"),
        *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_API_KEY"),
    ),
    instead="GOOGLE_APPLICATION_CREDENTIALS",
)
FOUNDRY = Cloud(
    "Microsoft Foundry",
    ".azure",
    (),
    ("ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_API_KEY"),
    instead="ANTHROPIC_FOUNDRY_API_KEY",
)
CLOUDS = (BEDROCK, VERTEX, FOUNDRY)


class Billing(enum.StrEnum):
    KEY = "key"
    SUBSCRIPTION = "subscription"
    CLOUD = "cloud"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Login:
    billing: Billing
    source: str
    """Where it was found, for a person: the name of a variable, a setting or a file. Never a secret."""
    account: tuple[object, ...] = field(repr=False)
    """What tells this account from another. It may hold secrets."""
    cloud: Cloud | None = None
    cloud_paths: tuple[Path, ...] = ()
    """What the CLI reads to log in to that cloud."""
    overrides_subscription: bool = False


def login_of(provider: str, env: Env, model: str | None, command: str | None) -> Login | None:
    """None for a provider that is not one of the four CLIs. A project's own settings are not read."""
    try:
        flags = shlex.split(command or "")[1:]
    except ValueError:
        flags = []
    return find(env, model, flags) if (find := _FINDERS.get(provider)) else None


def settings_file(provider: str, env: Env) -> Path | None:
    """The CLI's file that can choose a cloud."""
    return place_of(name, env) if (name := _SETTINGS.get(provider)) else None


_SETTINGS = {"claude": ".claude/settings.json", "codex": ".codex/config.toml", "gemini": ".gemini/settings.json"}
_CLAUDE_CLOUDS = {"BEDROCK": BEDROCK, "MANTLE": BEDROCK, "VERTEX": VERTEX, "FOUNDRY": FOUNDRY}
_OPENCODE_CLOUDS = {"amazon-bedrock": BEDROCK, "google-vertex": VERTEX, "google-vertex-anthropic": VERTEX}
_OPENCODE_KEYS = {"google": ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY")}


def _claude(env: Env, model: str | None, flags: list[str]) -> Login:
    """In the order in which Claude Code takes them."""
    folder, settings = place_of(".claude", env), _read(place_of(_SETTINGS["claude"], env))
    for value in _values(flags, "--settings"):
        given = _parse(value) if value.lstrip().startswith("{") else _read(Path(value)) if os.path.isabs(value) else {}
        settings |= given | {"env": _table(settings, "env") | _table(given, "env")}
    env = {**env, **{name: str(value) for name, value in _table(settings, "env").items()}}
    for name, cloud in _CLAUDE_CLOUDS.items():
        if env.get(variable := f"CLAUDE_CODE_USE_{name}", "").strip().lower() in ("1", "true", "yes", "on"):
            return _in_cloud(cloud, variable, env)
    # On macOS the login itself is in the keychain, and only the note of its account is in a file.
    state = _read(place_of(".claude.json", env))
    has_login = "claudeAiOauth" in _read(folder / ".credentials.json") or (
        "oauthAccount" in state and "primaryApiKey" not in state
    )
    token, url = env.get("CLAUDE_CODE_OAUTH_TOKEN"), _url(env.get("ANTHROPIC_BASE_URL"))
    keys = {name: env.get(name) for name in ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")}
    for name, key in (keys | {"apiKeyHelper": settings.get("apiKeyHelper")}).items():
        if key:
            return Login(Billing.KEY, name, (str(key), url), overrides_subscription=bool(has_login or token))
    if token:
        return Login(Billing.SUBSCRIPTION, "CLAUDE_CODE_OAUTH_TOKEN", (token, url))
    billing = Billing.SUBSCRIPTION if has_login else Billing.KEY if "primaryApiKey" in state else Billing.UNKNOWN
    return _stored(billing, folder, url)


def _codex(env: Env, model: str | None, flags: list[str]) -> Login:
    folder, config = place_of(".codex", env), _read(place_of(_SETTINGS["codex"], env))
    overrides = dict(value.partition("=")[::2] for value in _values(flags, "-c", "--config"))
    vendor = overrides.get("model_provider", "").strip("\"'") or str(config.get("model_provider", "openai"))
    if vendor == "amazon-bedrock":
        return _in_cloud(BEDROCK, "model_provider", env)
    own = _table(config, "model_providers", vendor)
    url = _url(own.get("base_url") or config.get("openai_base_url") or env.get("OPENAI_BASE_URL"))
    if key := env.get(name := str(own.get("env_key", ""))):
        return Login(Billing.KEY, name, (key, url))
    stored = _read(folder / "auth.json") if vendor == "openai" or own.get("requires_openai_auth") else {}
    has_key = stored.get("OPENAI_API_KEY") and stored.get("auth_mode") in (None, "apikey")
    billing = Billing.KEY if has_key else Billing.SUBSCRIPTION if stored.get("tokens") else Billing.UNKNOWN
    # With no login in the file, these are all that is known of the account.
    keys = () if stored else _set(env, "CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY")
    return _stored(billing, folder, vendor, url, keys)


def _gemini(env: Env, model: str | None, flags: list[str]) -> Login:
    chosen = _table(_read(place_of(_SETTINGS["gemini"], env)), "security", "auth").get("selectedType")
    url = _url(env.get("GOOGLE_GEMINI_BASE_URL"))
    if chosen == "vertex-ai" or (not chosen and env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true"):
        return _in_cloud(VERTEX, "selectedType" if chosen else "GOOGLE_GENAI_USE_VERTEXAI", env)
    if chosen != "oauth-personal" and (key := env.get("GEMINI_API_KEY")):
        return Login(Billing.KEY, "GEMINI_API_KEY", (key, url))
    billing = {"oauth-personal": Billing.SUBSCRIPTION}.get(str(chosen), Billing.UNKNOWN)
    return _stored(billing, place_of(".gemini", env), url, env.get("GOOGLE_CLOUD_PROJECT"))


def _opencode(env: Env, model: str | None, flags: list[str]) -> Login:
    folder, settings = place_of(".local/share/opencode", env), place_of(".config/opencode", env)
    given = _parse(env.get("OPENCODE_CONFIG_CONTENT", ""))
    named = _read(Path(env["OPENCODE_CONFIG"])) if env.get("OPENCODE_CONFIG") else {}
    configs = [given, named, _read(settings / "opencode.jsonc"), _read(settings / "opencode.json")]
    vendor = str(model or next((config["model"] for config in configs if "model" in config), "")).partition("/")[0]
    if cloud := _OPENCODE_CLOUDS.get(vendor):
        login = _in_cloud(cloud, "model", env)
        # An agent can write OpenCode's files, so a model that only they name gives it no right to the cloud's login.
        return login if model or "model" in given else Login(login.billing, login.source, login.account, cloud)
    options: dict[str, Any] = {}
    for config in configs:
        options = _table(config, "provider", vendor, "options") | options
    prefix = vendor.upper().replace("-", "_")
    url = _url(options.get("baseURL") or env.get(f"{prefix}_BASE_URL"))
    if key := str(options.get("apiKey", "")):
        variable = key.removeprefix("{env:").removesuffix("}")
        return Login(Billing.KEY, "apiKey", (vendor, env.get(variable, key), url))
    if kind := _table(_read(folder / "auth.json"), vendor).get("type"):
        return _stored(Billing.SUBSCRIPTION if kind == "oauth" else Billing.KEY, folder, vendor, url)
    for name, key in _set(env, *_OPENCODE_KEYS.get(vendor, [f"{prefix}_API_KEY"])):
        return Login(Billing.KEY, name, (vendor, key, url))
    keys = () if vendor else _set(env, *sorted(name for name in env if name.endswith("_API_KEY")))
    return _stored(Billing.UNKNOWN, folder, vendor, url, keys)


_FINDERS: dict[str, Callable[[Env, str | None, list[str]], Login]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
}


def _in_cloud(cloud: Cloud, source: str, env: Env) -> Login:
    paths = tuple(cloud.paths(env))
    account = (cloud.title, *map(os.path.realpath, paths), _set(env, *cloud.account))
    return Login(Billing.CLOUD, source, account, cloud, paths)


def _stored(billing: Billing, folder: Path, *more: object) -> Login:
    """By its folder, as the tokens in it change from hour to hour."""
    return Login(billing, f"the login in {folder}", (os.path.realpath(folder), *more))


def _set(env: Env, *names: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, env[name]) for name in names if env.get(name))


def _url(value: object) -> str:
    return str(value or "").rstrip("/")


def _values(flags: list[str], *names: str) -> list[str]:
    """Of `--name VALUE` and of `--name=VALUE`."""
    pairs = [*itertools.pairwise(flags), *(flag.partition("=")[::2] for flag in flags)]
    return [value for name, value in pairs if name in names and value]


def _read(path: Path) -> dict[str, Any]:
    """Empty for a file that is missing or damaged, which is the CLI's to report."""
    with contextlib.suppress(HiveError, OSError, ValueError):
        return dict(_load(path, stamp_of(path)))
    return {}


@functools.lru_cache(maxsize=32)
def _load(path: Path, stamp: str) -> dict[str, Any]:
    """Once for all agents: `.claude.json` grows to megabytes. Of that file only the names of the keys are kept."""
    text = read_text(path, 64 * MEGABYTE)
    if path.name == ".claude.json":
        return dict.fromkeys(_parse(text))
    return load_toml(str(path), text) if path.suffix == ".toml" else _parse(text)


def _parse(text: str) -> dict[str, Any]:
    with contextlib.suppress(HiveError, ValueError):
        return _table(jsonc.loads(text))
    return {}


def _table(value: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
