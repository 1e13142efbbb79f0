"""Find, install and update agents, skills and teams. They are local, as they search the caller's folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from hive_harness.base.errors import FileError, HiveError, nearest
from hive_harness.base.files import StrPath
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.store.events import FilesChanged
from hive_harness.store.layout import HUMAN, SETTINGS
from hive_harness.store.settings import SettingsFile, save_setting

if TYPE_CHECKING:
    from hive_harness.library.agents import AgentMaker
    from hive_harness.library.index import LibraryHitJson, UnifiedIndex


class LibrarySearch(TypedDict):
    hits: list[LibraryHitJson]
    total: int  # Before the limit.
    timings: dict[str, float]  # Seconds, for each source that was asked.
    not_asked: list[str]


class InstalledElement(TypedDict):
    element: str
    path: str


class OutdatedJson(TypedDict):
    name: str
    type: str
    source: str
    place: str
    file: str
    edited: bool
    agent: str | None


class UpdatedElement(TypedDict):
    name: str
    what: str
    result: str  # updated, kept (it has local edits) or failed.
    reason: str


class SourceEntry(TypedDict):
    name: str
    display_name: str
    priority: int | None  # 1 is asked first; None is not asked.
    places: list[str]


class SourceAdded(TypedDict):
    address: str
    elements: int


def agent_maker(call: Call, cwd: StrPath, *, yes: bool = False) -> AgentMaker:
    from hive_harness.library import AgentMaker

    def confirm(what: str, risks: Sequence[str]) -> bool:
        if not yes:
            return call.client.confirm(what, risks)
        for line in (what, *(line for risk in risks for line in risk.splitlines())):
            call.warn(line)
        return True

    return AgentMaker(call.hive.journal, cwd, confirm, call.warn)


def _index(call: Call, cwd: StrPath = ".") -> UnifiedIndex:
    """Searching needs no hive, and opens none."""
    from hive_harness.library import UnifiedIndex

    if not call.has_hive and not (call.layout.root / ".git").exists():
        return UnifiedIndex(cwd, warn=call.warn)
    SettingsFile(call.layout).require_known_format()
    return UnifiedIndex(cwd, call.layout.root, warn=call.warn)


@operation("library search", Who.BOTH_BY_POLICY, Effect.READS, local=True)
def library_search(
    call: Call,
    query: str = "",
    type: str | None = None,
    *,
    sources: Sequence[str] = (),
    include_all: bool = False,
    limit: int | None = None,
    refresh: bool = False,
    cwd: StrPath = ".",
) -> LibrarySearch:
    """Search names and descriptions. Without `include_all` it stops at the first source with a hit."""
    index, priority = _index(call, cwd), list(dict.fromkeys(sources)) or None
    found = index.search(query, type, priority=priority, include_all=include_all, limit=limit, refresh=refresh)
    hits = [hit.to_dict() for hit in found.hits]
    return {"hits": hits, "total": found.total, "timings": found.timings, "not_asked": found.not_asked}


@operation("library install", Who.OPERATOR, Effect.WRITES)
def library_install(
    call: Call,
    name: str,
    type: str | None = None,
    *,
    source: str | None = None,
    force: bool = False,
    yes: bool = False,
    cwd: StrPath = ".",
) -> list[InstalledElement]:
    """Copy an element into the hive, with the members and skills that it needs."""
    installed = agent_maker(call, cwd, yes=yes).installer.install(name, type, source=source, force=force)
    return [{"element": str(element), "path": str(path)} for element, path in installed]


@operation("library outdated", Who.BOTH_BY_POLICY, Effect.READS, local=True)
def library_outdated(call: Call, names: Sequence[str] = ()) -> list[OutdatedJson]:
    """The elements and agents whose origin has changed."""
    return [
        OutdatedJson(name=e.name, type=e.type, source=e.source, place=e.place, file=file, edited=edited, agent=agent)
        for e, file, edited, agent in agent_maker(call, ".").outdated(names)
    ]


@operation("library update", Who.OPERATOR, Effect.WRITES)
def library_update(
    call: Call, names: Sequence[str] = (), *, force: bool = False, yes: bool = False
) -> list[UpdatedElement]:
    """Update elements, and the agents made from them. Local edits stay, unless `force` is set."""
    return [
        {
            "name": entry.agent or entry.element.name,
            "what": f"{entry.agent}, made from {entry.element.name}" if entry.agent else str(entry.element),
            "result": result,
            "reason": reason,
        }
        for entry, result, reason in agent_maker(call, ".", yes=yes).update(names, force=force)
    ]


@operation("library sources", Who.BOTH_BY_POLICY, Effect.READS, local=True)
def source_list(call: Call) -> list[SourceEntry]:
    """The library's sources, in their order."""
    from hive_harness.library.sources import registered_sources

    index, entries = _index(call), list[SourceEntry]()
    for name in dict.fromkeys([*index.config.priority, *registered_sources()]):
        try:
            source = index.source(name)
            display_name, places = source.display_name, list(getattr(source, "places", ()))
        except HiveError as error:
            call.warn(f"source {name}: {error}")
            display_name, places = "", []
        priority = index.config.priority.index(name) + 1 if name in index.config.priority else None
        entries.append({"name": name, "display_name": display_name, "priority": priority, "places": places})
    return entries


@operation("library sources add", Who.OPERATOR, Effect.WRITES)
def source_add(call: Call, url: str) -> SourceAdded:
    """Add a git repository, by URL or path. `URL#BRANCH` names a branch or tag."""
    from hive_harness.library.git_source import CachedRepository, checked_address

    index, address = _index(call), checked_address(url)
    with call.hive.journal.locked():
        if address not in (listed := _git_sources(call)):
            save_setting(call.layout.root / SETTINGS, "git_sources", [*listed.values(), address])
            _log(call, f"Add the source {address}")
    # One that is out of reach is added all the same, with a warning.
    elements = CachedRepository(address, index.places).elements(refresh=True)
    if "github" not in index.config.priority:
        call.warn("git sources are not searched; add `github` with `hive library sources order`")
    return {"address": address, "elements": len(elements)}


@operation("library sources remove", Who.OPERATOR, Effect.WRITES)
def source_remove(call: Call, url: str) -> str:
    """Remove a git repository, and return its address. What was installed from it stays."""
    from hive_harness.library.git_source import CachedRepository, normal_address, without_secret

    with call.hive.journal.locked():
        listed = _git_sources(call)
        named = (address for address, written in listed.items() if url in (written, without_secret(address)))
        shown = without_secret(address := next(named, normal_address(url, Path.cwd())))
        if not listed.pop(address, None):
            hint = f"nearest: {', '.join(map(without_secret, nearest(address, listed)))}"
            raise HiveError(f"{shown} is not one of the git sources", fix=hint if listed else "there are none")
        save_setting(call.layout.root / SETTINGS, "git_sources", list(listed.values()))
        _log(call, f"Remove the source {shown}")
    CachedRepository(address, _index(call).places).forget()
    return shown


@operation("library sources order", Who.OPERATOR, Effect.WRITES)
def source_order(call: Call, names: Sequence[str]) -> list[str]:
    """Set which sources are asked, first to last."""
    config = replace(_index(call).config, priority=tuple(names))
    with call.hive.journal.locked():
        config.save(call.layout.root / SETTINGS)
        _log(call, f"Ask the sources in the order {', '.join(config.priority)}")
    return list(config.priority)


def _git_sources(call: Call) -> dict[str, str]:
    """Each source's normal address, and how it is written."""
    from hive_harness.library.git_source import normal_address

    try:
        return {normal_address(written, call.hive.home): written for written in call.hive.settings.saved().git_sources}
    except FileError as error:
        raise HiveError(error, fix="fix it first") from None


def _log(call: Call, change: str) -> None:
    call.hive.journal.append(FilesChanged(kind="library_changed", actor=HUMAN, change=change, files=[SETTINGS]))
