"""`hive.toml`: each setting's type, default and meaning stand here once, and the file is written from them."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from hive_harness.base.errors import FileError, HiveError, nearest
from hive_harness.base.files import read_text, write_atomic
from hive_harness.base.text import normal_key
from hive_harness.base.toml import SettingError, Validator, line_of, load_toml, unchecked, validated
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.budgets import Limit, Price, read_budget, read_prices
from hive_harness.store.fallbacks import Fallback, read_fallbacks
from hive_harness.store.layout import SETTINGS, SETTINGS_SCHEMA, Layout

FORMAT = 1
_HOST, _PORT = r"([\w.-]+|\[[\da-f:]+\])", r"([1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
_NO_NUL = r"\A[^\0]*\Z"


def _setting(
    default: Any, meaning: str, *, least: float = 0, per_agent: bool = False, table: str = "", one_of: str = ""
) -> Any:
    """A setting with a `table` may stand in it, or at the top level. `memory_backend` is `[memory] backend`."""
    limits = {"least": least, "choices": one_of.split()}
    return field(default=default, metadata={"meaning": meaning, "per_agent": per_agent, "table": table, **limits})


def _section(read: Callable[[object, Validator], Any], meaning: str, example: str) -> Any:
    """A table that is read whole. `read` raises SettingError."""
    return field(default=(), metadata={"read": read, "meaning": meaning, "example": example})


@dataclass(frozen=True)
class Settings:
    default_provider: str = _setting("claude", "The provider for agents that set neither `provider` nor `command`.")
    notify: str = _setting("", "A shell command to run for each new alert. It gets the alert as JSON on stdin.")
    notify_urls: tuple[str, ...] = _setting(
        (),
        'Apprise URLs to send alerts and finished goals to, such as ["${NTFY_URL}"]. A variable keeps one out of git.',
    )
    web_url: str = _setting("", "The address at which you reach `hive web`, if that is through a tunnel or a proxy.")
    max_running: int = _setting(4, "How many turns may run at once. Turns that wait for a reply do not count.", least=1)
    max_goals: int = _setting(4, "How many goals may be worked on at once. Those that wait do not count.", least=1)
    max_hops: int = _setting(40, "The longest chain of messages between agents. More mail is held.", least=1)
    max_turns: int = _setting(200, "The most turns in one mail thread. After that, its mail is held.", least=1)
    max_attempts: int = _setting(3, "How often a message is tried before it is set aside.", least=1, per_agent=True)
    retry_delay: float = _setting(1, "Seconds before a retry or restart. It doubles each time.", per_agent=True)
    turn_timeout: float = _setting(3600, "Seconds of work after which a turn fails. 0 means no limit.", per_agent=True)
    idle_timeout: float = _setting(120, "Seconds without mail before an agent's processes exit.", per_agent=True)
    approval_timeout: float = _setting(3600, "Seconds until a tool call with no approval is denied.", per_agent=True)
    on_ask: str = _setting(
        "wait",
        'What a tool call that needs approval does: "wait" for it, or "deny" at once and be listed for later.',
        per_agent=True,
        one_of="wait deny",
    )
    fallback: tuple[Fallback, ...] = _setting(
        (),
        'The providers that take over, in order, such as ["codex", { provider = "opencode", model = "M" }].',
        per_agent=True,
    )
    fallback_after: float = _setting(
        300, "Seconds of an outage or a rate limit after which a fallback takes over, or you are told.", per_agent=True
    )
    session: str = _setting(
        "continuous",
        'A model\'s session: "continuous" over all its jobs, or a new one "per_job".',
        per_agent=True,
        one_of="continuous per_job",
    )
    old_cli: str = _setting(
        "refuse", 'A CLI older than the oldest one tested: "refuse" or "allow".', per_agent=True, one_of="refuse allow"
    )
    max_repeats: int = _setting(
        10, "Stop an agent when one tool call fails this often with no progress between.", least=2, per_agent=True
    )
    merge_check: str = _setting(
        "", "A bash command that must pass on the merged files before `hive merge` moves hive/main.", per_agent=True
    )
    worktree_setup: str = _setting("", "A bash command to prepare a new worktree, such as `npm ci`.", per_agent=True)
    check_timeout: float = _setting(
        1800, "Seconds that `merge_check` or `worktree_setup` may take.", least=0.1, per_agent=True
    )
    git_sources: tuple[str, ...] = _setting((), "Git repositories (URLs or paths) to search for agents and skills.")
    git_timeout: float = _setting(60, "Seconds that fetching one of `git_sources` may take.", least=0.1)
    git_refresh: float = _setting(3600, "Seconds until a search fetches a remote source again.")
    mine_interval: float = _setting(
        600, "Seconds between full checks for new notes. A saved change is indexed at once.", least=0.1, table="memory"
    )
    embedding_model: str = _setting(
        "Xenova/all-MiniLM-L6-v2",
        'An ONNX model for memory search: its name on the Hugging Face hub, a folder, or "" for keywords only.',
        table="memory",
    )
    wake_up_size: int = _setting(
        4000, "The most characters of notes that come with a new session or job. 0 means none.", table="memory"
    )
    memory_backend: str = _setting(
        "builtin", 'The search back end: "builtin" or "mempalace".', table="memory", one_of="builtin mempalace"
    )
    memory_program: str = _setting("mempalace", "MemPalace's program: a name on the PATH, or a path.", table="memory")
    cluster_address: str = _setting(
        "",
        'The Ray cluster for work with `runs_on`: "HOST:PORT" of one that this machine has joined, or "local".',
        table="cluster",
    )
    budget: tuple[Limit, ...] = _section(
        read_budget,
        "Spending limits for all agents together. Totals: usd, tokens, turns. Daily: usd_per_day and so on.",
        "usd_per_day = 20",
    )
    prices: tuple[Price, ...] = _section(
        read_prices,
        "Dollars per million tokens, by model or provider, for CLIs that report no cost. A * matches any text.",
        '"some-model*" = { input = 1.25, cached = 0.125, output = 10 }',
    )
    # Kept as it is written, so that a fault in one project holds up only that project's goals.
    projects: object = _section(
        unchecked,
        "Repositories by name, each with a `cwd` and defaults for its goals. Also as tables: [projects.app].",
        'app = { cwd = "~/src/app", check = "pytest -q" }',
    )
    # Kept as it is written: the library knows the sources, and skips an invalid table with a warning.
    source_priority: object = _section(
        unchecked,
        "The search order of library sources. Also: stop_on_first, check_all_for_updates, fallback_on_error.",
        'priority = ["local", "github", "collection"]',
    )


FIELDS = {setting.name: setting for setting in fields(Settings) if "read" not in setting.metadata}
SECTIONS = {setting.name: setting for setting in fields(Settings) if "read" in setting.metadata}
PER_AGENT = [name for name, setting in FIELDS.items() if setting.metadata["per_agent"]]
TABLES = {setting.metadata["table"] for setting in FIELDS.values()} - {""}


def check_setting(name: str, value: object, validate: Validator = validated) -> Any:
    """The value as its plain type. Raises SettingError, which says what the setting takes."""
    setting = FIELDS[name]
    kind, least, choices = setting.type, setting.metadata["least"], setting.metadata["choices"]
    if name == "fallback":
        return read_fallbacks(value)
    if name == "web_url":
        error = SettingError('`web_url` must be an address with no path, such as "https://box.example.net:8443"')
        return validate(value, str, error, pattern=rf"\A\s*(https?://{_HOST}(:{_PORT})?/?)?\s*\Z").strip()
    if name == "cluster_address":
        error = SettingError('the cluster\'s `address` must be "local", "auto" or "HOST:PORT", such as "10.0.0.5:6379"')
        return validate(value, str, error, pattern=rf"\A\s*(local|auto|{_HOST}:{_PORT})?\s*\Z").strip()
    if choices:
        error = SettingError(f"`{name}` must be {' or '.join(map(json.dumps, choices))}, not {value!r:.40}")
        return validate(str(value).strip().lower(), Literal[*choices], error)
    if kind is str:
        return validate(value, str, SettingError(f"`{name}` must be text in quotes"), pattern=_NO_NUL).strip()
    if kind in (int, float):
        wanted = "a whole number" if kind is int else "a number of seconds"
        error = SettingError(f"`{name}` must be {wanted}, {least} or more, not {value!r:.40}")
        return kind(validate(value, float, error, ge=least, lt=1e12, multiple_of=1 if kind is int else None))
    error = SettingError(f'`{name}` must be a list of strings, such as ["one", "two"]')
    entries = (validate(entry, str, error, pattern=_NO_NUL).strip() for entry in validate(value, list, error))
    return tuple(filter(None, entries))


def _key_in_table(name: str) -> str:
    return name.removeprefix(f"{FIELDS[name].metadata['table']}_")


def spellings(table: str) -> dict[str, str]:
    """The keys that may stand in a table, or with "" at the top level, and the setting that each means."""
    names = [name for name, setting in FIELDS.items() if table in ("", setting.metadata["table"])]
    return {key: name for name in names for key in (_key_in_table(name), name)}


def default_text() -> str:
    """A new `hive.toml`."""
    parts = [
        f"#:schema ./{SETTINGS_SCHEMA}\n\n"
        "# The settings of this hive. A saved change applies at once.\n"
        f"# An agent's identity.md may override {', '.join(PER_AGENT)}.\n",
        f"# The version of the layout on disk. Leave it as it is.\nformat = {FORMAT}\n",
    ]
    # Tables are written as comments: below a real one, a line added at the end of the file would fall into it.
    tables: dict[str, str] = {}
    for name, item in FIELDS.items():
        key, meaning, table = _key_in_table(name), item.metadata["meaning"], item.metadata["table"]
        line = f"{key} = {json.dumps(item.default)}"
        if key == name:
            parts.append(f"# {meaning}\n{line}\n")
        else:
            tables[table] = tables.get(table, f"# [{table}]\n") + f"# {line}  # {meaning}\n"
    for name, item in SECTIONS.items():
        tables[name] = f"# [{name}]  # {item.metadata['meaning']}\n# {item.metadata['example']}\n"
    return "\n".join([*parts, *tables.values()])


def _entries(document: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """(table, key, value). The top level comes first, so that a table overrides it."""
    tables = [key for key, value in document.items() if normal_key(key) in TABLES and isinstance(value, dict)]
    yield from (("", key, value) for key, value in document.items() if key not in tables)
    yield from ((normal_key(table), key, value) for table in tables for key, value in document[table].items())


def _warning(table: str, key: str) -> tuple[str, str] | None:
    """What to say of an unknown key, and the fix. At the top level, one that is like no setting is the user's own."""
    if table and normal_key(key) in FIELDS:
        return f"`{key}` does nothing under [{table}]", "move it above the first table"
    if not table and normal_key(key) in TABLES:
        return f"`{key}` is a table, and a value for it does nothing", f"write [{key}], and its keys below"
    known = [*spellings(table)] if table else [*spellings(table), *SECTIONS, *TABLES]
    if close := nearest(normal_key(key), known, 1, cutoff=0 if table else 0.8):
        return f"`{key}` is not a setting, and does nothing", f"rename it to `{close[0]}`, or remove it"
    return None


def _parse(path: str, text: str, validate: Validator = validated) -> tuple[Settings, list[Alert]]:
    values, warnings = {}, list[Alert]()
    document = load_toml(path, text)
    for table, key, value in _entries(document):
        if name := spellings(table).get(normal_key(key)):
            try:
                values[name] = check_setting(name, value, validate)
            except SettingError as error:
                raise FileError(path, error.text, line_of(key, text, table), fix=error.fix) from None
        elif not table and (section := SECTIONS.get(normal_key(key))):
            try:
                values[section.name] = section.metadata["read"](value, validate)
            except SettingError as error:
                raise FileError(path, error.text, line_of(key, text), fix=error.fix) from None
        elif (table, key) != ("", "format") and len(warnings) < MOST_OF_A_KIND and (warning := _warning(table, key)):
            problem, fix = warning
            warnings.append(Alert.of_file("settings", FileError(path, problem, line_of(key, text, table)), fix))
    if {normal_key(key): value for key, value in document.items()}.get("format") != FORMAT:
        raise FileError(path, f"the file must say `format = {FORMAT}`", line_of("format", text))
    return Settings(**values), warnings


@functools.lru_cache(4)
def _outcome(path: str, text: str, validate: Validator) -> tuple[Settings, list[Alert]] | FileError:
    try:
        return _parse(path, text, validate)
    except FileError as error:
        return error


def _parse_once(path: str, text: str, validate: Validator = validated) -> tuple[Settings, list[Alert]]:
    """A broken file is asked for as often as a good one."""
    if isinstance(found := _outcome(path, text, validate), FileError):
        raise FileError(path, found.problem, found.line, fix=found.fix)
    return found


class SettingsFile:
    """The settings as they are saved now. While the file is broken, its last good text applies."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._path = layout, layout.path(SETTINGS)
        self._last_good = layout.run / "hive.toml.good"
        self._cached: tuple[str, Settings, list[Alert]] | None = None

    def require_known_format(self) -> None:
        """Raise unless this release may open the hive. Writes nothing, and works despite a syntax error."""
        try:
            self._refuse_newer(read_text(self._path))
        except (FileNotFoundError, NotADirectoryError):
            if (self._layout.root / ".git").is_dir():
                raise HiveError(f"{self._path} is missing", fix="restore it from git, or run `hive init`") from None
            raise HiveError(f"there is no hive in {self._layout.home}", fix="run `hive init`, or pass --home") from None
        except FileError:
            return

    def _refuse_newer(self, text: str) -> None:
        top_level = re.split(r"^[ \t]*\[", text, maxsplit=1, flags=re.MULTILINE)[0]
        found = re.search(r"^[ \t]*[\"']?format[\"']?[ \t]*=[ \t]*[\"']?([0-9]{1,9})", top_level, re.M | re.I)
        if found and int(found[1]) > FORMAT:
            text = f"{self._path} has format {found[1]}, and this release reads format {FORMAT}"
            raise HiveError(text, fix="upgrade hive-harness")

    def current(self) -> Settings:
        return self._read()[0]

    def alerts(self) -> list[Alert]:
        return self._read()[1]

    needs = alerts  # Its released name.

    def saved(self) -> Settings:
        """For a change to the file, which must not start from its last good text. Raises FileError."""
        return self._load()[0]

    def _read(self) -> tuple[Settings, list[Alert]]:
        try:
            return self._load()
        except FileNotFoundError:
            return self._fall_back(f"{self._path} is missing", 1)
        except FileError as error:
            return self._fall_back(str(error), error.line)

    def _load(self) -> tuple[Settings, list[Alert]]:
        text = read_text(self._path)
        if (cached := self._cached) and cached[0] == text:
            return cached[1:]
        self._refuse_newer(text)
        is_known_good = False
        with contextlib.suppress(OSError):
            is_known_good = self._last_good.read_bytes() == text.encode()
        # Only the first command after an edit pays for importing the validator.
        settings, warnings = _parse_once(self._path, text, unchecked if is_known_good else validated)
        self._cached = text, settings, warnings
        # Only a safety net: a full disk must not make good settings unreadable.
        with contextlib.suppress(OSError):
            if not is_known_good:
                self._layout.make_run()
                write_atomic(self._last_good, text, sync=False)
        return settings, warnings

    def _fall_back(self, problem: str, line: int) -> tuple[Settings, list[Alert]]:
        try:
            settings, source = _parse_once(self._path, read_text(self._last_good))[0], "its last good settings"
        except (FileNotFoundError, FileError):
            settings, source = Settings(), "the defaults"
        fix = f"fix the file; until then {source} apply"
        return settings, [Alert("settings", problem, fix, file=self._path, line=line)]


def save_setting(path: Path, name: str, value: Any) -> None:
    """Change one key of a `hive.toml`, and keep everything else in the file."""
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        document = tomlkit.parse(read_text(path) if path.exists() else f"format = {FORMAT}\n")
    except TOMLKitError as error:
        raise FileError(path, "not valid TOML", getattr(error, "line", 1), fix="fix it first") from None
    key = next((key for key in document if normal_key(key) == name), name)
    if isinstance(value, Mapping) and isinstance(table := document.get(key), dict):
        for stale in set(table) - set(value):
            del table[stale]
        table.update(value)
    else:
        document[key] = value
    write_atomic(os.path.realpath(path), tomlkit.dumps(document))
