"""`hive.toml`: each setting's type, default and meaning stand here once, and the file is written from them."""

import contextlib
import json
import math
import re
import tomllib
from dataclasses import dataclass, field, fields
from typing import Any

from hive_harness.base.errors import FileError, HiveError, nearest
from hive_harness.base.files import read_text, write_atomic
from hive_harness.store.layout import SETTINGS, Layout
from hive_harness.store.needs import Need

FORMAT = 1


def _setting(default: Any, meaning: str, *, least: float = 0, per_agent: bool = False) -> Any:
    return field(default=default, metadata={"meaning": meaning, "least": least, "per_agent": per_agent})


@dataclass(frozen=True)
class Settings:
    default_provider: str = _setting("claude", "The provider of an agent that names neither a provider nor a command.")
    notify: str = _setting("", "A shell command, run for each new entry of `needs you` with its JSON on stdin.")
    max_running: int = _setting(4, "Turns in progress at once. A turn that waits for a reply does not count.", least=1)
    max_hops: int = _setting(40, "Mail this many steps from the human is the last to pass; more is held.", least=1)
    max_turns: int = _setting(200, "After this many turns in one conversation, its mail is held.", least=1)
    max_attempts: int = _setting(3, "Failed turns on one message before it is set aside.", least=1, per_agent=True)
    retry_delay: float = _setting(
        1, "Seconds before the first retry or restart; each next one doubles.", per_agent=True
    )
    turn_timeout: float = _setting(
        3600, "Seconds of work before a turn is ended as failed; 0 is no limit.", per_agent=True
    )
    idle_timeout: float = _setting(120, "Seconds without mail before an agent's processes exit.", per_agent=True)
    approval_timeout: float = _setting(
        3600, "Seconds for which a tool call waits for your approval before it is denied.", per_agent=True
    )


FIELDS = {setting.name: setting for setting in fields(Settings)}
PER_AGENT = [name for name, setting in FIELDS.items() if setting.metadata["per_agent"]]


def normal_key(key: object) -> str:
    """A key as the code spells it, whatever its letter case, spaces or hyphens."""
    return str(key).strip().lower().replace("-", "_")


def check_setting(name: str, value: object) -> Any:
    """The value as its plain type. Raises ValueError, which says what the setting takes."""
    kind, least = FIELDS[name].type, FIELDS[name].metadata["least"]
    if kind is str:
        if isinstance(value, str) and "\0" not in value:
            return str(value).strip()
        raise ValueError(f"`{name}` must be text in quotes")
    if isinstance(value, int | float) and not isinstance(value, bool) and least <= value < 1e12:
        if kind is float:
            return float(value)
        if value == math.floor(value):
            return int(value)
    wanted = "a whole number" if kind is int else "a number of seconds"
    raise ValueError(f"`{name}` must be {wanted}, {least} or more, not {value!r:.40}")


def default_text() -> str:
    """A new `hive.toml`."""
    parts = [
        "# The settings of this hive. A saved change applies at once.\n"
        f"# An agent's identity.md may override {', '.join(PER_AGENT)}.\n",
        f"# The version of the layout on disk. Leave it as it is.\nformat = {FORMAT}\n",
    ]
    parts += [f"# {item.metadata['meaning']}\n{name} = {json.dumps(item.default)}\n" for name, item in FIELDS.items()]
    return "\n".join(parts)


def _line_of(key: str, text: str) -> int:
    found = re.search(rf"^[ \t]*[\"']?{re.escape(key)}\b", text, re.MULTILINE)
    return text.count("\n", 0, found.start()) + 1 if found else 1


def _load_toml(path: str, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
        cause = str(error)[: place.start() if place else None]
        raise FileError(path, f"not valid TOML: {cause}", line) from None


def _parse(path: str, text: str) -> tuple[Settings, list[Need]]:
    values, doubts = {}, []
    table = _load_toml(path, text)
    for key, value in table.items():
        name = normal_key(key)
        if name in FIELDS:
            try:
                values[name] = check_setting(name, value)
            except ValueError as error:
                raise FileError(path, str(error), _line_of(key, text)) from None
        elif close := nearest(name, FIELDS, 1, cutoff=0.8):
            doubt = FileError(path, f"`{key}` is not a setting, and does nothing", _line_of(key, text))
            doubts.append(Need("settings", str(doubt), f"rename it to `{close[0]}`, or remove it"))
    if {normal_key(key): value for key, value in table.items()}.get("format") != FORMAT:
        raise FileError(path, f"the file must say `format = {FORMAT}`", _line_of("format", text))
    return Settings(**values), doubts


class SettingsFile:
    """The settings as they are saved now. While the file is broken, its last good text applies."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._path = layout, layout.path(SETTINGS)
        self._last_good = layout.run / "hive.toml.good"
        self._cached: tuple[str, Settings, list[Need]] | None = None

    def require_known_format(self) -> None:
        """Raise unless this release may open the hive. Writes nothing, and sees through a syntax error."""
        try:
            self._refuse_newer(read_text(self._path))
        except (FileNotFoundError, NotADirectoryError):
            if (self._layout.root / ".git").is_dir():
                raise HiveError(f"{self._path} is missing; restore it from git, or run `hive init`") from None
            raise HiveError(f"there is no hive in {self._layout.home}; run `hive init`, or pass --home") from None
        except FileError:
            return

    def _refuse_newer(self, text: str) -> None:
        top_level = re.split(r"^[ \t]*\[", text, maxsplit=1, flags=re.MULTILINE)[0]
        found = re.search(r"^[ \t]*[\"']?format[\"']?[ \t]*=[ \t]*[\"']?([0-9]{1,9})", top_level, re.M | re.I)
        if found and int(found[1]) > FORMAT:
            raise HiveError(
                f"{self._path} has format {found[1]}, and this release reads format {FORMAT}; upgrade hive-harness"
            )

    def current(self) -> Settings:
        return self._read()[0]

    def needs(self) -> list[Need]:
        return self._read()[1]

    def _read(self) -> tuple[Settings, list[Need]]:
        try:
            text = read_text(self._path)
            if cached := self._cached:
                if cached[0] == text:
                    return cached[1:]
            self._refuse_newer(text)
            settings, doubts = _parse(self._path, text)
        except FileNotFoundError:
            return self._fall_back(f"{self._path} is missing")
        except FileError as error:
            return self._fall_back(str(error))
        self._cached = text, settings, doubts
        # Only a safety net: a full disk must not make good settings unreadable.
        with contextlib.suppress(OSError):
            if not self._last_good.exists() or self._last_good.read_bytes() != text.encode():
                write_atomic(self._last_good, text, sync=False)
        return settings, doubts

    def _fall_back(self, trouble: str) -> tuple[Settings, list[Need]]:
        try:
            settings, source = _parse(self._path, read_text(self._last_good))[0], "its last good settings"
        except (FileNotFoundError, FileError):
            settings, source = Settings(), "the defaults"
        return settings, [Need("settings", trouble, f"mend the file; until then {source} apply")]
