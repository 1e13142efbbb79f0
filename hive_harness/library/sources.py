"""What a source must do, and the two that read folders. Each enters through an entry point, the built-in ones too."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hive_harness.base.errors import HiveError
from hive_harness.base.files import bundled
from hive_harness.library.elements import LIBRARY, POLICY, Element, Warn
from hive_harness.library.scanning import scan_folder
from hive_harness.store.settings import Settings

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


def source_names() -> list[str]:
    from importlib.metadata import entry_points

    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_source(name: str) -> Callable[[Places], Source]:
    from importlib.metadata import entry_points

    if not (points := entry_points(group=ENTRY_POINT_GROUP, name=name)):
        raise HiveError(f"Unknown source: {name}", fix=f"choose from {', '.join(source_names())}")
    try:
        source: Callable[[Places], Source] = points[name].load()
    except (ImportError, AttributeError) as error:
        raise HiveError(f"it does not load: {error}", fix="install its package again") from error
    return source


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
