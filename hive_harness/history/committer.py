"""Commit every change to a hive under the name of whoever made it, safely beside the user's own git commands."""

import contextlib
import re
from collections.abc import Callable, Collection

from filelock import Timeout

from hive_harness.base.disk_space import require_space
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import remove
from hive_harness.base.text import printable
from hive_harness.history import hand_edits
from hive_harness.history.batch import CommitBatch
from hive_harness.history.branch import Branch
from hive_harness.history.git import Git, GitError, commit_lock
from hive_harness.history.git_locks import NotNowError, require_main, require_no_locks, waiting_alert
from hive_harness.history.tracking import is_transient, read_exclusions, spelled
from hive_harness.store.alerts import Alert, Problems
from hive_harness.store.journal import Journal

PROBLEM_KEY = "commits"
TIDY_PACKS = 20
BUSY_PACKS = 100
"""How many packs are too many when the hive is quiet, and when it never is or has no supervisor."""

_ATTEMPTS = 3
_MOST_HINTS = 50_000
_DAMAGED_INDEX = re.compile("index file (corrupt|smaller than expected)")


class Committer:
    """For one thread. Any number of processes may each have one. Never call it with the journal's lock held."""

    def __init__(
        self, journal: Journal, problems: Problems, in_progress: Callable[[], Collection[str]] = tuple
    ) -> None:
        """`in_progress` gives the files that are still being written; it is called under the journal's lock."""
        self._journal, self._layout, self._problems, self._in_progress = journal, journal.layout, problems, in_progress
        self._git = Git(self._layout)
        self._branch = Branch(self._git)
        self._lock = commit_lock(self._layout)
        self._hints: set[str] | None = set()
        self._cursor: tuple[str | None, int] = None, 0
        self.waiting = False
        """Something was left for later: call `commit` again soon. It remembers its hints."""

    def commit(self, hints: set[str] | None = None) -> int:
        """Commit all new events, and the hand edits at or below `hints`; None is everywhere.

        Gives the number of commits made. What stands in the way is reported as a problem, not raised.
        """
        if hints is None or self._hints is None or "" in hints or len(self._hints) > _MOST_HINTS:
            self._hints = None
        else:
            self._hints |= hints
        self.waiting = True
        try:
            self._layout.make_run()
            with self._lock:
                return self._commit_patiently()
        except (NotNowError, HiveError, OSError) as error:
            # On a full disk even the report can fail; `waiting` brings us back.
            with contextlib.suppress(OSError):
                if alert := self._alert_for(error):
                    self._problems.report(PROBLEM_KEY, alert)
            return 0

    def tidy(self) -> None:
        """Keep git quick. Call it when the hive is quiet; it costs next to nothing if nothing has changed."""
        # Whatever stops this also stops the next commit, which reports it.
        with contextlib.suppress(NotNowError, GitError, OSError):
            self._layout.make_run()
            with self._lock.acquire(timeout=0):
                require_main(self._git)
                self._branch.repack(TIDY_PACKS)
                self._branch.refresh()

    def excluded(self) -> list[tuple[str, str]]:
        """What is in the hive but not in its history, as printable paths, each with the reason."""
        if not self._git.exists():
            return []
        records = hand_edits.status(self._git, "--ignored=matching")
        ignored = (record[2:].rstrip("/") for record in records if record.startswith("! "))
        found = {path: "is named in .gitignore" for path in ignored if not is_transient(path)}
        return sorted((printable(spelled(path)), why) for path, why in (found | read_exclusions(self._git)).items())

    def _commit_patiently(self) -> int:
        # Losing a race to the user's git is no reason for a command to return with its change uncommitted.
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._commit_once()
            except NotNowError as error:
                if error.alert:
                    raise
            except GitError as error:
                if _DAMAGED_INDEX.search(str(error)):
                    self._branch.discard_index()
                elif "cannot lock ref" not in str(error):
                    raise
        return self._commit_once()

    def _commit_once(self) -> int:
        require_space(self._layout.root)  # Each try would leave half a pack, and a crash report of git's.
        require_main(self._git)
        require_no_locks(self._git)
        self._branch.recover()
        tip = self._git.tip()
        if tip != self._cursor[0]:
            self._cursor = tip, self._git.cursor(tip).seq
        spool_path = self._layout.run / "commit.import"
        with open(spool_path, "w+b") as spool:
            remove(spool_path)  # So that a git left running by a killed committer never reads the next batch.
            batch = CommitBatch(self._journal, self._git, self._branch, spool, *self._cursor)
            batch.gather(self._hints, self._in_progress)
            made = batch.commit()
        self._cursor, self._hints = (batch.tip, batch.seq), batch.postponed
        self.waiting = bool(batch.postponed)
        self._problems.clear(PROBLEM_KEY)
        with contextlib.suppress(NotNowError, GitError, OSError):
            if made and self._branch.repack(BUSY_PACKS):
                self._branch.refresh()
        return made

    def _alert_for(self, error: Exception) -> Alert | None:
        if isinstance(error, NotNowError):
            return error.alert
        if isinstance(error, Timeout):
            cause = f"another process has held {self._lock.lock_file} for {self._lock.timeout:.0f} s"
            return waiting_alert(self._git, cause, "resume or end that process")
        if isinstance(error, OSError):
            return waiting_alert(self._git, cause_of(error), "fix that; commits then catch up by themselves")
        return waiting_alert(self._git, str(error), "fix that (`{git} fsck` may say more); commits then catch up")
