"""The files that are the hive's record, by what their paths say: mail, turn records and decided approvals."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from hive_harness.base.files import list_names
from hive_harness.store.layout import AGENTS, APPROVALS, HARNESS, HELD, HUMAN, Layout

INBOX, SENT, TURNS, CALLS, DECIDED = "inbox", "sent", "turns", "calls", "decided"

_PLACE = re.compile(
    rf"(?:{AGENTS}/(?P<agent>[^/]+)|(?P<other>{HUMAN}|{HARNESS}))/"
    r"(?:inbox/(?:\.aside/|\.done/(?P<shard>[0-9]{6}/)?)?(?P<inbox>[^/.][^/]*)\.json"
    r"|outbox/\.sent/[0-9]{6}/(?P<sent>[^/.][^/]*)\.json"
    r"|turns/[0-9]{6}/(?:(?P<turns>[^/.][^/]*)\.md|(?P<calls>[^/.][^/]*)\.jsonl))"
    rf"|{APPROVALS}/\.decided/[0-9]{{6}}/(?P<decided>[^/.][^/]*)\.json"
    rf"|{HELD}/(?P<held>[^/.][^/]*)\.json"
)


class Item(NamedTuple):
    """One thing in the record. Mail stays the same item as it moves through a mailbox."""

    kind: str
    owner: str
    id: str

    def __str__(self) -> str:
        return {
            INBOX: f"message {self.id} in the inbox of {self.owner}",
            SENT: f"message {self.id}, as {self.owner} sent it,",
            TURNS: f"the record of {self.owner}'s turn {self.id}",
            CALLS: f"the record of the tool calls in {self.owner}'s turn {self.id}",
            DECIDED: f"the decided approval {self.id}",
            HELD: f"the held message {self.id}",
        }[self.kind]


def place_of(path: str) -> tuple[Item, bool] | None:
    """The item at a path, and whether that is where it comes to rest."""
    if not (found := _PLACE.fullmatch(path)) or not (kind := found.lastgroup):
        return None
    item = Item(kind, found["agent"] or found["other"] or "", found[kind])
    return item, bool(found["shard"]) or kind not in (INBOX, HELD)


def list_record(layout: Layout) -> list[str]:
    """The paths on disk. An agent may move its mail at any time, so where mail goes is listed after where it was."""
    homes = [HUMAN, HARNESS, *(f"{AGENTS}/{name}" for name in list_names(layout.path(AGENTS)))]
    folders = [f"{home}/{rest}" for home in homes for rest in ("inbox", "outbox/.sent", "turns")]
    return [path for folder in (*folders, HELD, f"{APPROVALS}/.decided") for path in _below(layout, folder, 2)]


def _below(layout: Layout, folder: str, depth: int) -> Iterator[str]:
    try:
        with os.scandir(layout.path(folder)) as scan:
            entries = list(scan)
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield f"{folder}/{entry.name}"
        elif depth:
            yield from _below(layout, f"{folder}/{entry.name}", depth - 1)
