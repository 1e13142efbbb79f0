"""Change a hive's git sources and their priority. Each change is an event."""

from dataclasses import replace
from pathlib import Path

from hive_harness.base.errors import FileError, HiveError, nearest
from hive_harness.library.elements import Element
from hive_harness.library.git_source import CachedRepository, normal_address, shown
from hive_harness.library.sources import Places, SourcePriorityConfig
from hive_harness.store.events import FilesChanged
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, SETTINGS
from hive_harness.store.settings import SettingsFile, save_setting


def add_source(journal: Journal, places: Places, address: str) -> tuple[str, list[Element]]:
    """Gives the address as it is saved, and what it has. One that is out of reach is added with a warning."""
    if (
        not address.strip()
        or address.lstrip().startswith("-")
        or "::" in address.split("/")[0]
        or not address.isprintable()
    ):
        raise HiveError(f"{shown(address)!r:.200} is not a git URL or a path")
    if shown(address) != address:
        raise HiveError(
            "the URL holds a password, which would be committed", fix="use a git credential helper or an SSH key"
        )
    address = normal_address(address, Path.cwd())
    with journal.locked():
        if address not in (listed := _listed(journal)):
            _save(journal, [*listed.values(), address], f"Add the source {address}")
    return address, CachedRepository(address, replace(places, failed=places.warn)).elements(refresh=True)


def remove_source(journal: Journal, places: Places, address: str) -> str:
    with journal.locked():
        listed = _listed(journal)
        named = next((key for key, written in listed.items() if address in (written, shown(key))), None)
        if (address := named or normal_address(address, Path.cwd())) not in listed:
            hint = f"nearest: {', '.join(map(shown, nearest(address, listed)))}" if listed else "there are none"
            raise HiveError(f"{shown(address)} is not one of the git sources", fix=hint)
        del listed[address]
        _save(journal, list(listed.values()), f"Remove the source {shown(address)}")
    CachedRepository(address, places).forget()
    return shown(address)


def save_priority(journal: Journal, config: SourcePriorityConfig) -> None:
    with journal.locked():
        config.save(journal.layout.root / SETTINGS)
        _log(journal, f"Ask the sources in the order {', '.join(config.priority)}")


def _listed(journal: Journal) -> dict[str, str]:
    """Each source's normal address, and how it is written."""
    try:
        settings = SettingsFile(journal.layout).saved()
    except FileError as error:
        raise HiveError(error, fix="fix it first") from None
    return {normal_address(written, journal.layout.home): written for written in settings.git_sources}


def _save(journal: Journal, addresses: list[str], change: str) -> None:
    save_setting(journal.layout.root / SETTINGS, "git_sources", addresses)
    _log(journal, change)


def _log(journal: Journal, change: str) -> None:
    journal.append(FilesChanged(kind="library_changed", actor=HUMAN, change=change, files=[SETTINGS]))
