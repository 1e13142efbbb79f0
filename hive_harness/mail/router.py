"""Take files out of outboxes, exactly once.

A file is claimed by renaming it into `.claimed/` under its new id. The journal then logs the event and delivers the
copies, or does neither. Last, the claim is released. So after a crash, a claim whose id is in the log only needs
releasing, and any other is routed again.
"""

import os
import time
from collections import deque
from collections.abc import Iterable

from hive_harness.base.errors import HiveError
from hive_harness.base.files import MEGABYTE, move, remove
from hive_harness.mail.drafts import Draft, read_draft
from hive_harness.mail.ledger import Ledger
from hive_harness.mail.message import ASKING, Act
from hive_harness.mail.outboxes import Outboxes, OutboxFile, time_until_quiet
from hive_harness.mail.post import Batch, NoActError, Post
from hive_harness.store.journal import Journal
from hive_harness.store.layout import outbox_of

_BATCH_FILES, _BATCH_BYTES = 1000, 4 * MEGABYTE
_DELETED_AT_ONCE = 20


class Router:
    def __init__(self, journal: Journal, outboxes: Outboxes, ledger: Ledger, post: Post) -> None:
        self._journal, self._layout = journal, journal.layout
        self._outboxes, self._ledger, self._post = outboxes, ledger, post

    def route(self, owners: Iterable[str] | None = None, *, patient: bool = False) -> set[str]:
        """Route these outboxes, or all. Gives the owners whose files must wait, as for their writers to finish.

        A caller that will not come back is `patient`: it waits the second that Markdown must have lain.
        """
        owners = self._outboxes.owners() if owners is None else sorted(owners)
        waiting = deque(file for owner in owners for file in self._outboxes.waiting(owner))
        if patient and (seconds := time_until_quiet(waiting)):
            time.sleep(seconds)
        unsettled: set[str] = set()
        while waiting:
            with self._journal.locked():
                if self._journal.frozen:
                    return {file.owner for file in waiting}
                self._route_batch(_read_batch(waiting), unsettled)
        if len(self._outboxes.routed) <= _DELETED_AT_ONCE:
            self.empty_trash()
        return unsettled

    def _route_batch(self, files: list[OutboxFile], unsettled: set[str]) -> None:
        # Step by step, not file by file: Python that alternates with system calls runs at half its speed.
        logged, unlogged = self._sort_out_logged(files)
        with self._post.batch() as batch:
            whole = [file for file in unlogged if self._is_whole(file, unsettled)]
            claimed = self._claim(whole, [file.id or batch.new_id() for file in whole], unsettled)
            for file in claimed:
                self._send_or_refuse(batch, file)
        for file in (*logged, *claimed):
            if file.kept_at:
                move(file.path, self._layout.path(file.kept_at))
            else:
                self._outboxes.routed.add(file.path)
        self._outboxes.forget_the_gone()

    def _sort_out_logged(self, files: list[OutboxFile]) -> tuple[list[OutboxFile], list[OutboxFile]]:
        """The claims that only need releasing, and the other files."""
        logged, others = [], []
        for file in files:
            entry = self._ledger.entry(file.id)
            if entry and file.owner in (entry.sender, entry.refused_owner):
                file.kept_at = entry.refused_file
                logged.append(file)
                continue
            if entry:  # The clock was set back, and its id has been given out again.
                file.id = ""
            others.append(file)
        return logged, others

    def _is_whole(self, file: OutboxFile, unsettled: set[str]) -> bool:
        if self._outboxes.is_whole(file):
            return True
        unsettled.add(file.owner)
        return False

    def _claim(self, files: list[OutboxFile], ids: list[str], unsettled: set[str]) -> list[OutboxFile]:
        mask = self._journal.secrets.masker()
        claimed = [file for file, new_id in zip(files, ids, strict=True) if file.id or file.claim(new_id, mask)]
        # The writer may have put another message under the same name since it was read.
        return [file for file in claimed if not file.has_changed() or (file.read() and self._is_whole(file, unsettled))]

    def _send_or_refuse(self, batch: Batch, file: OutboxFile) -> None:
        cause, draft, was_ask = file.error, None, False
        if not cause:
            try:
                draft = read_draft(file.values)
                batch.send(file.owner, draft, file.id)
                return
            except HiveError as error:
                # What names no act may be a question, so its sender's job must stay open for another try.
                was_ask = isinstance(error, NoActError) or bool(draft and draft.act in ASKING)
                cause = _cause_when_masked(batch, file) or str(error)
        file.kept_at = batch.change.shards.place(f"{outbox_of(file.owner)}/.failed", os.path.basename(file.path))
        fix = f"The file is kept as {file.kept_at} in the hive. Fix it, and send it again."
        body, subject = f"{file.name} was not sent: {cause}\n{fix}", f"Not sent: {file.name}"
        refusal = Draft([], body, subject, Act.REFUSE, draft.in_reply_to if draft else None)
        batch.refuse_file(file.owner, file.id, refusal, file.kept_at, was_ask=was_ask)

    def empty_trash(self) -> None:
        """Delete the claims that have been routed. After a burst, `route` leaves this slow step for later."""
        for path in self._outboxes.routed.copy():
            remove(path)
            self._outboxes.routed.discard(path)


def _cause_when_masked(batch: Batch, file: OutboxFile) -> str | None:
    """An error may quote a value cut short or in lower case, and such a secret would no longer be recognised."""
    if (masked := batch.change.mask.data(file.values)) is not file.values:
        try:
            batch.recipients(file.owner, read_draft(masked))
        except HiveError as error:
            return str(error)
    return None


def _read_batch(waiting: deque[OutboxFile]) -> list[OutboxFile]:
    files: list[OutboxFile] = []
    size = 0
    while waiting and len(files) < _BATCH_FILES and size < _BATCH_BYTES:
        if (file := waiting.popleft()).read():
            files.append(file)
            size += len(file.data or b"")
    return files
