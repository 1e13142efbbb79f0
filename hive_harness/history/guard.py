"""Keep the hive's record safe from the user's own git commands.

While git has put other files in place of the hive's, the hive is *frozen*: it decides nothing, and changes no file.

The log's newest file has a second name, a hard link in `.git/hive/`. Git replaces a file and never writes into it, so
whatever git does to `log.jsonl`, the link keeps every event, at no cost for each.

This runs whenever the journal's lock is taken, so it imports the rest of `history` only once git has done something.
"""

import contextlib
import os
from collections.abc import Sequence

from hive_harness.base.files import list_names, read_own, remove, settled_stamp, size_of, stamp_of, write_atomic
from hive_harness.store.alerts import Alert
from hive_harness.store.events import Event
from hive_harness.store.layout import LOG, Layout
from hive_harness.store.log import EventLog, events_in, lines_of

BRANCH = "main"
BRANCH_REF = f"refs/heads/{BRANCH}"
INDEX_LOCK, OUR_MARK = "index.lock", "held by hive-harness\n"
OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "REVERT_HEAD": "revert",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "sequencer": "revert",
    "BISECT_LOG": "bisect",
}
"""What is in `.git/` while each is half done."""


def git_folder(layout: Layout) -> str:
    folder = layout.path(".git")
    if os.path.isfile(folder):  # As `git init --separate-git-dir` leaves it.
        return os.path.join(layout.root, os.fsdecode(read_own(folder).removeprefix(b"gitdir:").strip()))
    return folder


class GitGuard:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._git_folder = layout, git_folder(layout)
        self.folder = f"{self._git_folder}/hive"
        """For what must outlast both `git clean -x` and the loss of `run/`."""
        self._log, self._kept = layout.path(LOG), f"{self.folder}/{LOG}"
        self._clear_at: str | None = None

    def why_frozen(self) -> Alert | None:
        # Git makes a lock file in its folder before it changes anything, so most often one `stat` answers.
        try:
            stamp = settled_stamp(os.stat(self._git_folder))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stamp or stamp != self._clear_at:
            if not self._is_untouched():
                from hive_harness.history.git import Git
                from hive_harness.history.git_locks import why_frozen

                if alert := why_frozen(Git(self._layout)):
                    return alert
            self._clear_at = stamp
        return None

    def _is_untouched(self) -> bool:
        names = list_names(self._git_folder)
        return (
            OPERATIONS.keys().isdisjoint(names)
            and (INDEX_LOCK not in names or size_of(f"{self._git_folder}/{INDEX_LOCK}") == len(OUR_MARK))
            and read_own(f"{self._git_folder}/HEAD") == f"ref: {BRANCH_REF}\n".encode()
            and stamp_of(self._kept) in ("missing", stamp_of(self._log))
        )

    def recover(self, log: EventLog) -> list[Event]:
        from hive_harness.history.log_rescue import recover_log

        return recover_log(self._layout, log, read_own(self._kept))

    def keep(self, stamp: str) -> None:
        if stamp_of(self._kept) == stamp:
            return
        # Without `.git`, or on a file system that has no links, only what is committed can be brought back.
        with contextlib.suppress(OSError):
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.folder)
            remove(link := f"{self._kept}.new")
            try:
                os.link(self._log, link)
            except OSError:
                remove(self._kept)
                raise
            if stamp_of(link) == stamp:  # Otherwise git has replaced the log this instant.
                os.replace(link, self._kept)

    def append(self, events: Sequence[Event]) -> bool:
        kept = read_own(self._kept)
        if follows := [event["seq"] + 1 for event in events_in(kept)[-1:]] == [events[0]["seq"]]:
            # As a new file: through the link, this would change a `log.jsonl` that git has not replaced.
            write_atomic(self._kept, kept + lines_of(events))
        return follows
