"""Take files out of outboxes, exactly once.

A file is claimed by renaming it into `.claimed/` under its new id. The journal then logs the event and delivers the
copies, or does neither. Last, the claim is let go. So after a crash, a claim whose id is in the log only needs
letting go, and any other is routed again.
"""

import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError, ParseError
from hive_harness.base.files import UnreadableError, list_names, move, read_regular, remove
from hive_harness.mail.drafts import Draft, parse_file, read_draft
from hive_harness.mail.ledger import Ledger
from hive_harness.mail.message import ASKING, SIZE_LIMIT, Act, is_id
from hive_harness.mail.post import Batch, Post
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, outbox_of
from hive_harness.store.needs import MOST_OF_A_KIND, Need

SETTLE_TIME = 4.0
"""Seconds for which a file that does not parse must lie unchanged before it counts as broken, not half-written."""
_BATCH_SIZE = 500
_SCRATCH_ENDINGS = (".tmp", ".temp", ".part", ".swp", "~")


class _Waiting(NamedTuple):
    owner: str
    path: str
    is_claimed: bool


class _Content(NamedTuple):
    data: bytes | None
    values: object = None
    error: str | None = None


class Router:
    def __init__(self, journal: Journal, roster: Roster, ledger: Ledger, post: Post) -> None:
        self._journal, self._layout = journal, journal.layout
        self._roster, self._ledger, self._post = roster, ledger, post
        self._settling: dict[str, tuple[float, float]] = {}
        """Files that may be half-written: the time of each, and when it has settled by a clock that cannot jump."""
        self._trash = str(self._layout.run / "trash")

    def route(self, owners: Iterable[str] | None = None) -> set[str]:
        """Route these outboxes, or all. Gives the owners that have a file which may still be being written."""
        unsettled: set[str] = set()
        waiting = [file for owner in self._owners(owners) for file in self._waiting(owner)]
        for start in range(0, len(waiting), _BATCH_SIZE):
            with self._journal.locked():
                with self._post.batch() as batch:
                    claims = [self._route_file(batch, file, unsettled) for file in waiting[start : start + _BATCH_SIZE]]
                for claim in filter(None, claims):
                    self._let_go(*claim)
        if self._settling:
            with self._journal.locked():
                self._settling = {path: known for path, known in self._settling.items() if os.path.lexists(path)}
        return unsettled

    def _owners(self, owners: Iterable[str] | None) -> list[str]:
        return [HUMAN, *self._roster.folders()] if owners is None else sorted(owners)

    def _waiting(self, owner: str) -> Iterator[_Waiting]:
        outbox = self._layout.path(outbox_of(owner))
        names = list_names(outbox)
        claimed = list_names(f"{outbox}/.claimed") if ".claimed" in names else []
        found = [_Waiting(owner, f"{outbox}/.claimed/{name}", True) for name in claimed if is_id(name[:22])]
        found += _in_writing_order(_Waiting(owner, f"{outbox}/{name}", False) for name in names if _is_mail(name))
        if found and not _is_linked(outbox) and (owner == HUMAN or self._roster.find(owner)):
            yield from found

    def _route_file(self, batch: Batch, file: _Waiting, unsettled: set[str]) -> tuple[str, str | None] | None:
        """Gives the claim to let go once the batch is logged, and where to keep it if it was refused."""
        claim = file.path
        if file.is_claimed and (logged := self._ledger.entry(_split_claim(claim)[0])):
            if file.owner == logged.sender or (logged.refused_file or "").startswith(f"{outbox_of(file.owner)}/"):
                return claim, logged.refused_file
            file = file._replace(is_claimed=False)  # The clock was set back, and its id has been given out again.
        try:
            content = self._read(claim)
            if content and not file.is_claimed:
                claim = f"{self._layout.path(outbox_of(file.owner))}/.claimed/{batch.new_id()}-{_safe_name(claim)}"
                if not move(file.path, claim):
                    return None
                # The writer may have put another message under the same name since it was read.
                content = self._read(claim, content)
        except FileNotFoundError:
            return None
        if not content:
            unsettled.add(file.owner)
            return None
        return claim, self._send_or_refuse(batch, file.owner, claim, content)

    def _read(self, path: str, earlier: _Content | None = None) -> _Content | None:
        """A file's JSON, or why it has none. None if its writer may not have finished."""
        try:
            data = read_regular(path, SIZE_LIMIT)
        except UnreadableError as error:
            return _Content(None, error=f"the file {error}")
        if earlier and earlier.data == data:
            return earlier
        try:
            return _Content(data, parse_file(data))
        except ParseError as error:
            if self._is_settling(path):
                return None
            return _Content(data, error=str(error) if data.strip() else "the file is empty")

    def _is_settling(self, path: str) -> bool:
        modified, now = _modified(path), time.monotonic()
        known = self._settling.get(path)
        if known and known[0] == modified:
            return now < known[1]
        if is_fresh(path):
            self._settling[path] = modified, now + SETTLE_TIME - max(time.time() - modified, 0)
            return True
        return False

    def _send_or_refuse(self, batch: Batch, owner: str, claim: str, content: _Content) -> str | None:
        message_id, name = _split_claim(claim)
        cause, draft = content.error, None
        if not cause:
            try:
                draft = read_draft(content.values)
                batch.send(owner, draft, message_id)
                return None
            except HiveError as error:
                cause = str(error)
        kept_at = batch.change.shards.place(f"{outbox_of(owner)}/.failed", os.path.basename(claim))
        body = f"{name} was not sent: {cause}\nThe file is kept as {kept_at} in the hive. Mend it, and send it again."
        refusal = Draft([], body, f"Not sent: {name}", Act.REFUSE, draft.in_reply_to if draft else None)
        batch.refuse_file(owner, message_id, refusal, kept_at, was_ask=bool(draft and draft.act in ASKING))
        return kept_at

    def _let_go(self, claim: str, kept_at: str | None) -> None:
        if kept_at:
            move(claim, self._layout.path(kept_at))
            return
        # Deleting a synced file costs several times a rename, so that is left for `empty_trash`.
        try:
            move(claim, f"{self._trash}/{os.path.basename(claim)}")
        except OSError:
            remove(claim)

    def empty_trash(self) -> None:
        for name in list_names(self._trash):
            remove(f"{self._trash}/{name}")

    def needs(self) -> list[Need]:
        """What lies in an outbox and will never be sent."""
        needs = []
        for owner in self._owners(None):
            outbox = self._layout.path(outbox_of(owner))
            if _is_linked(outbox):
                needs.append(Need("outbox", f"{outbox} is not read: it leads through a link", "make it a real folder"))
                continue
            strays = (name for name in list_names(outbox) if _is_stray(name) and not is_fresh(f"{outbox}/{name}"))
            for name in itertools.islice(strays, MOST_OF_A_KIND):
                needs.append(Need("outbox", f"{outbox}/{name} is not sent", "end its name in .json, or remove it"))
        return needs


def _is_stray(name: str) -> bool:
    return not (_is_mail(name) or name.startswith((".", "#")) or name.endswith(_SCRATCH_ENDINGS))


def _is_mail(name: str) -> bool:
    return name.lower().endswith(".json") and not name.startswith(".")


def _is_linked(outbox: str) -> bool:
    """Through a link, the router would take, or put, files outside the hive."""
    return any(os.path.islink(outbox + part) for part in ("", "/.claimed", "/.sent", "/.failed"))


def _modified(path: str) -> float:
    try:
        return os.lstat(path).st_mtime
    except FileNotFoundError:
        return 0


def is_fresh(path: str) -> bool:
    return abs(time.time() - _modified(path)) < SETTLE_TIME


def _in_writing_order(files: Iterable[_Waiting]) -> list[_Waiting]:
    return sorted(files, key=lambda file: _modified(file.path))


def _safe_name(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", os.path.basename(path)[:-5])[:60] + ".json"


def _split_claim(claim: str) -> tuple[str, str]:
    """A claim's id, and the name that the file had."""
    name = os.path.basename(claim)
    return name[:22], name[23:]
