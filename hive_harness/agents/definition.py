"""`identity.md`, the one definition of an agent, as a typed record."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from hive_harness.agents import slips
from hive_harness.agents.resources import Resources, read_resources
from hive_harness.base.errors import FileError, HiveError, hint, located_in, nearest
from hive_harness.base.frontmatter import Document, as_written
from hive_harness.base.text import normal_key, one_line, well_formed
from hive_harness.base.times import span_parts
from hive_harness.base.toml import SettingError
from hive_harness.providers import FaultError, Traits, load_provider
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.budgets import Limit, read_budget
from hive_harness.store.fallbacks import Fallback
from hive_harness.store.layout import BROADCAST, GOAL_BRANCHES, HARNESS, HUMAN, MAIN, has_id_shape
from hive_harness.store.settings import PER_AGENT, Settings, check_setting

_SHORTEST, _LONGEST = 1, 10 * 366 * 86400
_WHEN_KEYS = ("cron", "every", "interval")
_TEXT_KEYS = ("request", "body", "message", "prompt")
_SHAPE = 'must be an interval such as `30m`, a cron line such as "0 9 * * 1-5", or `every` or `cron` with a `request`'


class Schedule(NamedTuple):
    when: str  # As written.
    interval: float | None  # Seconds; None for a cron line.
    request: str = ""

    def next_after(self, moment: float) -> float:
        """In epoch seconds. A cron line is in local time."""
        if self.interval:
            return moment + self.interval
        from croniter import croniter

        # Naive times, so that 9:00 stays 9:00 when the clocks change. In the hour that repeats, one may lie behind us.
        times = croniter(self.when, datetime.fromtimestamp(moment))
        while (found := float(times.get_next(datetime).timestamp())) <= moment:
            pass
        return found


def read_schedule(value: object) -> Schedule:
    """Raises SettingError."""
    request = ""
    if isinstance(value, Mapping):
        keys = {str(key).strip().lower(): entry for key, entry in value.items()}
        whens, texts = ([keys[key] for key in names if key in keys] for names in (_WHEN_KEYS, _TEXT_KEYS))
        for key in keys.keys() - {*_WHEN_KEYS, *_TEXT_KEYS}:
            if close := hint(key, _WHEN_KEYS + _TEXT_KEYS):
                raise SettingError(f"has no key `{key:.40}`", fix=close)
        if len(whens) != 1 or len(texts) > 1 or len(keys) != 1 + len(texts):
            raise SettingError(_SHAPE)
        value, request = whens[0], well_formed(str(texts[0] or "")) if texts else ""
    when = " ".join(str(value).lower().split())
    schedule = Schedule(when, _seconds(when.removeprefix("every ")), request)
    if schedule.interval is not None and not _SHORTEST <= schedule.interval <= _LONGEST:
        raise SettingError("must be between one second and ten years")
    try:
        schedule.next_after(1_800_000_000)
    except (ValueError, KeyError, IndexError):
        raise SettingError(_SHAPE) from None
    return schedule


def _seconds(text: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    return sum(count * unit for count, unit in parts) if (parts := span_parts(text)) else None


_WINDOWS_NAMES = {"con", "prn", "aux", "nul", *(f"{port}{number}" for port in ("com", "lpt") for number in range(10))}
_RESERVED = {HUMAN, HARNESS, BROADCAST, "main", *_WINDOWS_NAMES}
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_READ_BY_THE_POLICY = "permission"


@functools.lru_cache(4096)
def is_id(text: str) -> bool:
    return has_id_shape(text) and text not in _RESERVED


def require_id(text: str) -> None:
    if text in _RESERVED:
        raise HiveError(f"the id {text!r} is reserved", fix="choose another")
    if not is_id(text):
        raise HiveError(f"{text!r:.80} is not an id", fix="use 1 to 64 of a-z 0-9 _ -, starting with a letter or digit")


class SandboxOptions(NamedTuple):
    network: bool = True
    write: tuple[str, ...] = ()  # More paths that may be written.
    hide: tuple[str, ...] = ()


class Membership(NamedTuple):
    """An agent's place in the team of one goal."""

    goal: str
    name: str  # What its teammates call it. Its id is the goal's key, a hyphen and this.
    branch: str  # The goal's.
    base: str  # The commit at which that branch started.


@dataclass(frozen=True)
class Agent:
    id: str
    name: str
    cwd: Path
    provider: str
    settings: Settings  # The hive's, with this agent's overrides.
    role: str = ""
    command: str | None = None
    model: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)  # As written: `${VAR}` is not yet expanded.
    budget: tuple[Limit, ...] = ()
    worktree: bool = False
    sandbox: SandboxOptions | None = None
    runs_on: Resources = ()
    schedule: Schedule | None = None
    skills: tuple[str, ...] | None = None
    """The names of the skills in its prompt. None is all that its project and the hive have."""
    member_of: Membership | None = None
    paused: bool = False
    archived: bool = False
    instructions: str = ""
    instructions_line: int = 1
    template: bool = True  # Whether placeholders in the instructions are filled in.
    warnings: tuple[Alert, ...] = ()  # What is odd in the file, but does not stop the agent.
    error: Alert | None = None  # Why the file cannot be used. Such an agent gets its mail, and starts no turn.

    @property
    def goal(self) -> str | None:
        return self.member_of.goal if self.member_of else None

    @property
    def integration_branch(self) -> str:
        """Where its work is merged."""
        return self.member_of.branch if self.member_of else MAIN

    @property
    def doubts(self) -> tuple[Alert, ...]:
        """The released name of `warnings`."""
        return self.warnings


def traits_of(agent: Agent) -> Traits:
    """An unknown provider counts as an ordinary one: it is reported when there is mail for it."""
    try:
        return load_provider(agent.provider).traits
    except FaultError:
        return Traits()


def on_fallback(agent: Agent, fallback: Sequence[str | None] | None) -> Agent:
    """The agent on this fallback; as it is, if its list has none such."""
    found = (one for one in agent.settings.fallback if list(one) == fallback)
    return next((replace(agent, **one._asdict()) for one in found), agent)


def missing_cwd(agent: Agent) -> FaultError | None:
    if os.path.isdir(agent.cwd):
        return None
    return FaultError(f"its cwd, {agent.cwd}, is not a folder", f"make that folder, or hive agent edit {agent.id}")


def _text(value: object) -> str:
    if isinstance(value, Mapping | list):
        raise SettingError("must be text", fix="put it in quotes")
    text = well_formed(as_written(value))
    if "\0" in text:
        raise SettingError("holds a zero byte")
    return text


def _trimmed(value: object) -> str:
    return _text(value).strip()


def _flag(value: object) -> bool:
    word = _trimmed(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise SettingError("must be true or false")
    return word in ("true", "yes", "on", "1")


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(_VARIABLE.fullmatch(str(name)) for name in value):
        raise SettingError("must be indented `NAME: value` lines")
    return {str(name): "" if entry is None else _text(entry) for name, entry in value.items()}


def _names(value: object) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        raise SettingError("must be a list of names")
    entries = value if isinstance(value, list) else _text(value).split(",")
    return tuple(dict.fromkeys(filter(None, map(_trimmed, entries))))


def _sandbox(value: object) -> SandboxOptions | None:
    if not isinstance(value, Mapping):
        return SandboxOptions() if _flag(value) else None
    options = {normal_key(key): entry for key, entry in value.items()}
    for key in options.keys() - set(SandboxOptions._fields):
        raise SettingError(f"has no key `{one_line(key, 60)}`", fix=hint(key, SandboxOptions._fields, cutoff=0))
    try:
        network = _flag(options.get("network", True))
    except SettingError:
        raise SettingError("needs true or false for `network`") from None
    return SandboxOptions(network, _paths(options.get("write")), _paths(options.get("hide")))


def _paths(value: object) -> tuple[str, ...]:
    if isinstance(value, list) and None in value:
        raise SettingError("lists an empty path, which is how YAML reads a bare `~`", fix='write "~"')
    if isinstance(value, Mapping | bool):
        raise SettingError("needs a list of paths for `write` and `hide`")
    return () if value is None else _names(value)


def _membership(value: object) -> Membership:
    if isinstance(value, Mapping) and set(value) == set(Membership._fields):
        found = Membership(**{key: _trimmed(entry) for key, entry in value.items()})
        if found.branch.startswith(GOAL_BRANCHES) and re.fullmatch("[0-9a-f]+", found.base):
            return found
    raise SettingError("is written by the harness, for a member of a goal's team", fix="restore it, or remove it")


_READERS: dict[str, Callable[[object], Any]] = {
    "name": lambda value: one_line(_text(value), 100),
    "role": lambda value: one_line(_text(value), 500),
    "cwd": _trimmed,
    "provider": lambda value: _trimmed(value).lower(),
    "command": _trimmed,
    "model": _trimmed,
    "env": _environment,
    "worktree": _flag,
    "sandbox": _sandbox,
    "runs_on": read_resources,
    "schedule": read_schedule,
    "skills": _names,
    "member_of": _membership,
    "paused": _flag,
    "archived": _flag,
    "template": _flag,
}
KEYS = [*_READERS, *PER_AGENT, "budget", _READ_BY_THE_POLICY]


def _read_value(name: str, value: object) -> Any:
    if name in PER_AGENT:
        return check_setting(name, value)
    if name == "budget":
        return read_budget(value)
    try:
        return _READERS[name](value) if name in _READERS else None
    except SettingError as error:
        raise SettingError(f"`{name}` {error.text}", fix=error.fix) from None


def key_meant_by(name: str) -> str | None:
    """The key that an unknown one is a typo for. One that is like none is the user's own."""
    return None if name in KEYS else next(iter(nearest(name, set(KEYS) - {"member_of"}, 1, cutoff=0.8)), None)


def _read_fields(path: str, document: Document) -> tuple[dict[str, Any], tuple[Alert, ...]]:
    values: dict[str, Any] = {}
    warnings = []
    for key, value in document.fields.items():
        name, line = normal_key(key), document.line_of(key)
        if value is None:
            continue
        if name in values:
            raise FileError(path, f"`{name}` is given twice", line, fix="keep one")
        try:
            values[name] = _read_value(name, value)
        except SettingError as error:
            raise FileError(path, error.text, line, fix=error.fix) from None
        if meant := key_meant_by(name):
            cause, fix = f"`{key}` is not a known key, and does nothing", f"rename it to `{meant}`, or remove it"
            if meant in ("sandbox", "budget"):  # To run on would be less safe than was asked.
                raise FileError(path, cause, line, fix=fix)
            warnings.append(Alert.of_file("agent", FileError(path, cause, line), fix))
    return {name: value for name, value in values.items() if value not in (None, "")}, (*warnings[:MOST_OF_A_KIND],)


def parse_document(path: str, text: str) -> Document:
    with located_in(path):
        return Document.parse(text)


def parse_identity(path: str, text: str) -> Document:
    """Raises FileError, also for settings that did not get into the front matter."""
    with located_in(path):
        slips.check_text(text, document := Document.parse(text), KEYS)
    return document


def read_definition(path: str, text: str) -> dict[str, Any]:
    """All that the file says, whatever the hive's settings are. Raises FileError."""
    if not text.strip():
        raise FileError(path, "the file is empty")
    document = parse_identity(path, text)
    with located_in(path):
        slips.check_keys(document, KEYS)
    values, warnings = _read_fields(path, document)
    return values | {"instructions": document.body, "instructions_line": document.body_line, "warnings": warnings}


_FROM_JSON: dict[str, Callable[[Any], Any]] = {
    "budget": lambda rows: tuple(map(Limit._make, rows)),
    "warnings": lambda rows: tuple(map(Alert._make, rows)),
    "sandbox": lambda row: SandboxOptions(row[0], tuple(row[1]), tuple(row[2])),
    "runs_on": lambda rows: tuple(map(tuple, rows)),
    "schedule": Schedule._make,
    "skills": tuple,
    "member_of": Membership._make,
    "fallback": lambda rows: tuple(map(Fallback._make, rows)),
    "error": Alert._make,
}


def definition_from_json(values: dict[str, Any]) -> dict[str, Any]:
    return values | {key: _FROM_JSON[key](values[key]) for key in values.keys() & _FROM_JSON}


def agent_of(agent_id: str, definition: Mapping[str, Any], home: Path, settings: Settings) -> Agent:
    values = dict(definition)
    overrides = {name: values.pop(name) for name in PER_AGENT if name in values}
    values["cwd"] = _folder(home, os.path.expanduser(values.get("cwd", ".")))
    values.setdefault("name", agent_id)
    values.setdefault("provider", "command" if "command" in values else settings.default_provider.lower())
    return Agent(agent_id, settings=replace(settings, **overrides) if overrides else settings, **values)


@functools.lru_cache(256)  # Many agents share a cwd, and making a Path costs as much as the rest of an Agent.
def _folder(home: Path, cwd: str) -> Path:
    return Path(os.path.normpath(os.path.join(home, cwd)))


def parse_agent(agent_id: str, path: str, text: str, home: Path, settings: Settings) -> Agent:
    """Raises FileError."""
    return agent_of(agent_id, read_definition(path, text), home, settings)
