"""One search over all sources, in their order of priority."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from hive_harness.base.errors import HiveError, cause_of, nearest
from hive_harness.base.files import StrPath
from hive_harness.library.elements import LIBRARY, SKILL, Element, Warn, check_type, content_of
from hive_harness.library.sources import Places, Source, SourcePriorityConfig, load_source, log_warning
from hive_harness.store.layout import SETTINGS, Layout
from hive_harness.store.settings import Settings, SettingsFile


class NotFoundError(HiveError):
    """No source has an element of that name. The message lists the nearest."""


class SourceError(HiveError):
    """A source failed, and the configuration says not to go on without it."""


class CopyJson(TypedDict):
    source: str
    place: str
    path: str
    differs: bool


class LibraryHitJson(CopyJson):
    name: str
    type: str
    description: str
    shadows: list[CopyJson]


class LibraryHit(NamedTuple):
    element: Element
    shadows: Sequence[Element] = ()
    """The other copies, in the sources that were asked."""

    @property
    def name(self) -> str:
        return self.element.name

    @property
    def type(self) -> str:
        return self.element.type

    @property
    def source(self) -> str:
        return self.element.source

    def differing(self) -> list[Element]:
        own = self.shadows and _readable(self.element)
        return [copy for copy in self.shadows if _readable(copy) != own]

    def to_dict(self) -> LibraryHitJson:
        own, differing = self.element, self.differing()
        return LibraryHitJson(
            name=own.name,
            type=own.type,
            description=own.description,
            source=own.source,
            place=own.place,
            path=own.path,
            shadows=[
                CopyJson(source=e.source, place=e.place, path=e.path, differs=e in differing) for e in self.shadows
            ],
            differs=bool(differing),
        )


Hit = LibraryHit


@dataclass
class SearchResult:
    hits: list[LibraryHit] = field(default_factory=list)
    total: int = 0
    """Before the limit."""
    timings: dict[str, float] = field(default_factory=dict)
    """Seconds, for each source that was asked."""
    not_asked: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[LibraryHit]:
        return iter(self.hits)

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, place: int) -> LibraryHit:
        return self.hits[place]


def preferred_first(priority: Sequence[str], preferred: str | None) -> Sequence[str]:
    return list(dict.fromkeys([preferred, *priority] if preferred else priority))


def as_configured(source: str, error: Exception, config: SourcePriorityConfig) -> bool:
    return config.fallback_on_error


def first_wins(copies: Sequence[Element]) -> LibraryHit:
    return LibraryHit(copies[0], copies[1:])


class UnifiedIndex:
    """`root` holds `library/` and, if it is a hive's, `hive.toml`. `sources` adds or replaces sources by name.

    `order` gives the sources to ask, `fallback` whether to go on past a failure, and `merge` makes one hit of an
    element's copies. Use an index from one thread at a time.
    """

    def __init__(
        self,
        cwd: StrPath = ".",
        root: StrPath | None = None,
        config: SourcePriorityConfig | Mapping[str, Any] | None = None,
        *,
        git_sources: Sequence[str] | None = None,
        cache: StrPath | None = None,
        sources: Mapping[str, Callable[[Places], Source]] | None = None,
        order: Callable[[Sequence[str], str | None], Sequence[str]] = preferred_first,
        fallback: Callable[[str, Exception, SourcePriorityConfig], bool] = as_configured,
        merge: Callable[[Sequence[Element]], LibraryHit] = first_wins,
        warn: Warn = log_warning,
    ) -> None:
        self._own_sources, self._order, self._fallback, self._merge = dict(sources or {}), order, fallback, merge
        self._tell, self._warnings, self._told = warn, list[str](), set[str]()
        folder = Path(os.path.abspath(os.path.expanduser(root))) if root else None
        settings, default_cache = self._settings_and_cache(folder)
        if git_sources is not None:
            settings = replace(settings, git_sources=tuple(map(str, git_sources)))
        here = Path(os.path.abspath(os.path.expanduser(cwd)))
        self.places = Places(here, folder, Path(cache or default_cache).absolute(), settings, self.warn, self.warn)
        table = settings.source_priority
        self.config = SourcePriorityConfig.load(config, table, more_sources=self._own_sources, warn=self.warn)

    def _settings_and_cache(self, root: Path | None) -> tuple[Settings, Path]:
        if root and (root / SETTINGS).is_file() and (layout := Layout(root.parent)).root == root:
            layout.make_run()
            settings = SettingsFile(layout)
            for alert in settings.alerts():
                self.warn(str(alert))
            return settings.current(), layout.run / LIBRARY
        return Settings(), Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hive-harness", LIBRARY)

    def warn(self, text: str) -> None:
        """Says each thing once."""
        self._warnings.append(text)
        if text not in self._told:
            self._told.add(text)
            self._tell(text)

    def source(self, name: str, config: SourcePriorityConfig | None = None) -> Source:
        def failed(text: str) -> None:
            self._failed(name, HiveError(text), config or self.config)

        places = replace(self.places, failed=failed)
        return self._own_sources[name](places) if name in self._own_sources else load_source(name, places)

    def ask(self, name: str, *, refresh: bool = False, config: SourcePriorityConfig | None = None) -> list[Element]:
        """All that one source has."""
        try:
            found = self.source(name, config).elements(refresh=refresh)
            return [element._replace(source=name) for element in found]
        except SourceError:
            raise
        except Exception as error:  # noqa: BLE001 - A source may be anybody's code, and the others must still serve.
            self._failed(name, error, config or self.config)
            return []

    def _failed(self, name: str, error: Exception, config: SourcePriorityConfig) -> None:
        cause = cause_of(error) or type(error).__name__
        if not self._fallback(name, error, config):
            raise SourceError(f"source {name}: {cause}") from error
        self.warn(f"source {name}: {cause}")

    def order(self, preferred: str | None = None, priority: Sequence[str] | None = None) -> list[str]:
        names = self._checked(self.config.priority if priority is None else priority)
        return list(self._order(names, self._checked([preferred])[0] if preferred else None))

    def _checked(self, names: Sequence[str]) -> Sequence[str]:
        listed = [names] if isinstance(names, str) else list(names)
        return SourcePriorityConfig.parse({"priority": listed}, self._own_sources).priority

    def search(
        self,
        query: str | None = "",
        type: str | None = None,
        *,
        sources: Sequence[str] | None = None,
        priority: Sequence[str] | None = None,
        preferred: str | None = None,
        include_all: bool = False,
        limit: int | None = None,
        options: SourcePriorityConfig | Mapping[str, Any] | None = None,
        refresh: bool = False,
    ) -> SearchResult:
        """Each word of the query must be in a name, description, tag or path. The best match comes first."""
        kind = None if type is None else check_type(type)
        result, copies, self._warnings = SearchResult(), dict[str, list[Element]](), []
        config = SourcePriorityConfig.load(options, self.config, more_sources=self._own_sources, warn=self.warn)
        names = self.order(preferred, config.priority if priority is None else priority)
        words, ranks = (query or "").casefold().split(), dict[str, int]()
        included = names if sources is None else self._checked(sources) if sources else ()
        for name in [name for name in names if name in included]:
            if ranks and config.stop_on_first and not include_all and not config.check_all_for_updates:
                result.not_asked.append(name)
                continue
            started = time.perf_counter()
            for element in self.ask(name, refresh=refresh, config=config):
                if kind in (None, element.type):
                    # Copies that do not match are kept too, since one of them may shadow a copy that does.
                    copies.setdefault(key := element.key, []).append(element)
                    if (rank := _rank(element, words)) is not None:
                        ranks[key] = min(rank, ranks.get(key, rank))
            result.timings[name] = time.perf_counter() - started
        best = sorted(ranks, key=ranks.__getitem__)[: None if limit is None else max(limit, 0)]
        result.hits = [self._merge(copies[key]) for key in best]
        return replace(result, total=len(ranks), warnings=list(dict.fromkeys(self._warnings)))

    def resolve(
        self,
        name: str,
        type: str | Sequence[str] | None = None,
        *,
        preferred: str | None = None,
        refresh: bool = False,
        accept: Callable[[Element], bool] = lambda _: True,
    ) -> Element:
        """The element of exactly this name, in any letter case. Of several types, the earlier counts."""
        types = [check_type(kind) for kind in ([type] if isinstance(type, str) else type or ())]
        seen: list[Element] = []
        for source in self.order(preferred):
            seen += (offered := self.ask(source, refresh=refresh))
            found = [e for e in offered if e.name.lower() == name.strip().lower() and accept(e)]
            if len(kinds := sorted({element.type for element in found})) > 1 and not types:
                raise HiveError(f"{source} has more than one {name!r:.80}", fix=f"pass --type {' or '.join(kinds)}")
            for kind in types or kinds:
                if copies := [element for element in found if element.type == kind]:
                    return self._merge(copies).element
        raise _not_found(name, types, seen)


def _rank(element: Element, words: list[str]) -> int | None:
    name = element.name.casefold()
    file = element.file.rpartition("/")[0] if element.type == SKILL else element.file.rpartition(".")[0]
    text = f"{name} {element.description} {element.tags} {file.rpartition('/')[2]}".casefold()
    if not all(word in text for word in words):
        return None
    return 0 if name in (" ".join(words), "-".join(words)) else 1 + sum(word not in name for word in words)


def _not_found(name: str, types: Sequence[str], seen: list[Element]) -> NotFoundError:
    fitting = [element for element in seen if not types or element.type in types]
    names = {word.lower(): element.name for element in fitting for word in (Path(element.file).stem, element.name)}
    close = list(dict.fromkeys(names[word] for word in nearest(name, names, 6)))[:3]
    hint = f"nearest: {', '.join(close)}" if close else "`hive library search --all` lists what there is"
    if other := next((e for e in seen if e.name.lower() == name.lower() and types and e.type not in types), None):
        hint = f"that is the name of the {other}; {hint}"
    return NotFoundError(f"there is no {(types[0] if types else 'element')} {name!r:.80} in the library", fix=hint)


def _readable(element: Element) -> object:
    try:
        return {name: file.data for name, file in content_of(element).items()}
    except HiveError:
        return element.path
