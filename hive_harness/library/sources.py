"""What a source must do, the two that read folders, and the order in which sources are searched.

Each source is loaded through an entry point, the built-in ones too.
"""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from hive_harness.base import jsonc
from hive_harness.base.errors import HiveError, ParseError
from hive_harness.base.files import StrPath, bundled
from hive_harness.base.text import one_line
from hive_harness.library.elements import COLLECTION, GITHUB, LIBRARY, LOCAL, POLICY, Element, Warn
from hive_harness.library.scanning import scan_folder
from hive_harness.store.settings import Settings, save_setting

ENTRY_POINT_GROUP = "hive_harness.library_sources"
_PROJECT_FOLDERS = (".hive/library", ".claude/agents", ".claude/skills")


@dataclass(frozen=True)
class Places:
    """All that a source is made with."""

    cwd: Path
    root: Path | None
    """The folder that holds `library/`: in a hive, `<home>/hive`."""
    cache: Path
    settings: Settings
    warn: Warn
    """For one bad file."""
    failed: Warn
    """For a part of the source that is out of reach. It warns, or raises, as `fallback_on_error` says."""


class Source(Protocol):
    """A class that is made with `Places`. If it has `places`, a list of texts, `hive library sources` shows them."""

    display_name: str

    def elements(self, *, refresh: bool) -> Iterable[Element]:
        """Where two have the same key, the first counts. `refresh` asks for the newest, not for what is cached."""


@functools.cache  # Reading the entry points takes longer than most searches.
def registered_sources() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name)}


def load_source(name: str, places: Places) -> Source:
    if name not in registered_sources():
        raise HiveError(f"Unknown source: {name}", fix=f"choose from {', '.join(registered_sources())}")
    try:
        make: Callable[[Places], Source] = registered_sources()[name].load()
    except (ImportError, AttributeError) as error:
        raise HiveError(f"it does not load: {error}", fix="install its package again") from error
    return make(places)


class LocalSource:
    display_name = "Local folders"

    def __init__(self, places: Places) -> None:
        self._places = places
        self.places = [*_PROJECT_FOLDERS, *([str(places.root / LIBRARY)] if places.root else [])]

    def elements(self, *, refresh: bool) -> Iterator[Element]:
        cwd, root, cache, warn = self._places.cwd, self._places.root, self._places.cache, self._places.warn
        library = root and os.path.realpath(root / LIBRARY)
        for folder in _PROJECT_FOLDERS:
            if os.path.realpath(cwd / folder) != library:
                yield from scan_folder(cwd / folder, warn, cache=cache, links_within=str(cwd))
        if root:
            # The links here are the user's own.
            yield from scan_folder(root / LIBRARY, warn, place=LIBRARY, cache=cache, links_within="/")


class CollectionSource:
    display_name = "Bundled collection"
    # `hive/` and `agent/` beside them are what `hive init` and `hive agent add` write.
    _FOLDERS = ("agents", "teams", "skills", "instructions", "identity", "policies")

    def __init__(self, places: Places) -> None:
        self._places = places

    def elements(self, *, refresh: bool) -> Iterator[Element]:
        for folder in self._FOLDERS:
            for element in scan_folder(bundled("templates", folder), self._places.warn, cache=self._places.cache):
                yield element._replace(place="", file=f"{folder}/{element.file}", trusted=True)
        path, description = bundled("templates", "hive", "permissions.json"), "The policy that `hive init` writes."
        yield Element(POLICY, "standard", description, str(path), file="hive/permissions.json", trusted=True)


VARIABLE = "SOURCE_PRIORITY"
TABLE = "source_priority"
BUILT_IN = (LOCAL, GITHUB, COLLECTION)
_SWITCHES = ("stop_on_first", "check_all_for_updates", "fallback_on_error")
_SPELLINGS = {name.replace("_", ""): name for name in ("priority", *_SWITCHES)}


def log_warning(text: str) -> None:
    import logging

    logging.getLogger("hive_harness.library").warning("%s", text)


@dataclass(frozen=True)
class SourcePriorityConfig:
    priority: Sequence[str] = field(default_factory=lambda: list(BUILT_IN))
    """A source that is not listed is not asked."""
    stop_on_first: bool = True
    """Stop at the first source with a hit."""
    check_all_for_updates: bool = False
    """Ask every source anyway, to flag copies that differ."""
    fallback_on_error: bool = True
    """Warn and go on past a source that fails, rather than raise."""

    def __post_init__(self) -> None:
        if isinstance(self.priority, list | tuple):
            names = [str(name).strip() for name in self.priority]
            object.__setattr__(self, "priority", [n.lower() if n.lower() in BUILT_IN else n for n in names])

    @classmethod
    def load(
        cls,
        options: object = None,
        table: object = None,
        *,
        more_sources: Collection[str] = (),
        warn: Warn = log_warning,
    ) -> "SourcePriorityConfig":
        """The first valid layer of `options`, `table` (that of `hive.toml`), $SOURCE_PRIORITY and the defaults."""
        variable = os.environ.get(VARIABLE, "").strip()
        for where, layer in [("the options", options), (f"[{TABLE}] in hive.toml", table), (VARIABLE, variable)]:
            if layer in (None, "", (), {}):
                continue
            try:
                return cls.parse(jsonc.loads(str(layer)) if where == VARIABLE else layer, more_sources)
            except HiveError as error:
                warn(f"ignoring {where}: {error.cause if isinstance(error, ParseError) else error}")
        return cls()

    @classmethod
    def parse(cls, layer: object, more_sources: Collection[str] = ()) -> "SourcePriorityConfig":
        """Keys may be `stop_on_first` or `stopOnFirst`. Raises HiveError, with all that is wrong."""
        layer = asdict(layer) if isinstance(layer, cls) else layer
        if not isinstance(layer, Mapping):
            raise HiveError('it must be a table, such as {"priority": ["local", "collection"]}')
        names = {key: _SPELLINGS.get(re.sub("[-_]", "", str(key)).lower()) for key in layer}
        config = cls(**{name: layer[key] for key, name in names.items() if name and layer[key] is not None})
        errors = config.validate(more_sources)
        if errors := errors + [f"Unknown setting: {one_line(str(key))}" for key, name in names.items() if not name]:
            raise HiveError("; ".join(errors))
        return config

    def validate(self, more_sources: Collection[str] = ()) -> list[str]:
        """All its errors. `more_sources` are known besides those with an entry point."""
        errors = [f"{name} must be true or false" for name in _SWITCHES if not isinstance(getattr(self, name), bool)]
        if not isinstance(self.priority, list):
            return ["Priority must be a list of sources", *errors]
        if not self.priority:
            errors.append("Priority list cannot be empty")
        if len(set(self.priority)) < len(self.priority):
            errors.append("Duplicate sources in priority list")
        others = [name for name in dict.fromkeys(self.priority) if name not in (*BUILT_IN, *more_sources)]
        return errors + [f"Unknown source: {one_line(name)}" for name in others if name not in registered_sources()]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def save(self, path: StrPath, more_sources: Collection[str] = ()) -> None:
        """Write it as `[source_priority]` into this `hive.toml`. Raises HiveError if it is invalid."""
        if errors := self.validate(more_sources):
            raise HiveError(f"the source priority is not saved: {'; '.join(errors)}")
        save_setting(Path(path), TABLE, self.to_dict())
