"""What the parts of one import share: what has come already, the new ids, and the account for the user."""

import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from hive_harness.agents.roster import Roster
from hive_harness.audit.events import Events
from hive_harness.base.jsonc import Json as Event
from hive_harness.base.text import one_line
from hive_harness.importer.source import Source
from hive_harness.store.journal import Journal

IMPORTED = "imported"
_COUNTED = ("agents", "unread", "handled", "tasks", "board", "files")
# Room for a number, within the 64 characters of an id.
_LONGEST_STEM = 56


def free_id(wanted: str, fallback: str, is_free: Callable[[str], bool]) -> str:
    """`wanted` if that may be used, else the nearest that may."""
    if is_free(wanted):
        return wanted
    stem = re.sub(r"[^a-z0-9_-]+", "-", wanted.lower()).strip("-_")[:_LONGEST_STEM] or fallback
    candidate, number = stem, 1
    while not is_free(candidate):
        number += 1
        candidate = f"{stem}-{number}"
    return candidate


class Transfer:
    def __init__(self, source: Source, journal: Journal, roster: Roster) -> None:
        self.source, self.journal, self.layout, self.roster = source, journal, journal.layout, roster
        self.folder = f"{IMPORTED}/{source.key}"
        """Where the files go that are kept as they are."""
        self.agents: dict[str, str] = {}
        """The new id for each old one."""
        self.counts: Counter[str] = Counter()
        self.to_keep: list[str] = []
        self._account: dict[str, list[dict[str, str]]] = {"renamed": [], "not_carried": [], "notes": []}
        events = Events(journal).holding(b'"origin":"%b/' % source.key.encode())
        self._earlier = {event["origin"]: event for event in events if "origin" in event}

    def origin(self, kind: str, name: str) -> str:
        return f"{self.source.key}/{kind}/{ascii(name)[1:-1]}"

    def earlier(self, kind: str, name: str) -> Event | None:
        """The event with which an earlier run brought this over."""
        return self._earlier.get(self.origin(kind, name))

    def renamed(self, kind: str, old: str, new: str) -> None:
        if old != new:
            self._account["renamed"].append({"kind": kind, "from": one_line(old), "to": new})

    def leave(self, what: str, why: str) -> None:
        self._account["not_carried"].append({"what": one_line(what), "why": one_line(why, 500)})

    def keep(self, path: str, why: str) -> None:
        """For a file that cannot be used as what it was meant to be."""
        place = self.source.root / path
        if place.is_file() and not place.is_symlink() and os.access(place, os.R_OK):
            self.to_keep.append(path)
            why += f"; a copy is kept in {self.folder}/"
        self.leave(path, why)

    def note(self, what: str, why: str) -> None:
        self._account["notes"].append({"what": one_line(what), "why": one_line(why, 500)})

    def report(self) -> dict[str, Any]:
        imported = {key: self.counts[key] for key in _COUNTED}
        places = {"source": str(self.source.root), "kept_in": self.folder, "agents": list(self.agents.values())}
        return {**places, "imported": imported, **self._account}
