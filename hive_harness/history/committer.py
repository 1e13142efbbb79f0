"""Commit every change to a hive under the name of whoever made it, safely beside the user's own git commands."""

import contextlib
import re
import threading
from collections.abc import Callable, Collection, Iterable
from typing import IO

from hive_harness.base.disk_space import require_space
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import read_own, remove, size_of, stamp_of
from hive_harness.base.git import GitError
from hive_harness.base.locks import LockTimeoutError
from hive_harness.base.text import printable
from hive_harness.history import commit_plan, commit_timing, git_locks, tracking
from hive_harness.history.branch import Branch, FastImport
from hive_harness.history.commit_bodies import Bodies
from hive_harness.history.git import Blob, Git, add_story_alias, commit_lock
from hive_harness.history.git_locks import RetryLaterError, waiting
from hive_harness.history.log_rescue import restore_log
from hive_harness.history.tracking import is_bookkeeping, is_inside, is_transient, read_exclusions, write_exclusions
from hive_harness.store.alerts import Problems
from hive_harness.store.events import Event
from hive_harness.store.journal import Journal, now_ms
from hive_harness.store.layout import LOG, LOG_SEGMENTS, REGISTRY
from hive_harness.store.log import parse_event

OpenFiles = Callable[[], Collection[str]]
"""Gives the files that are still being written. It is called under the journal's lock."""
PROBLEM_KEY = "commits"
TIDY_PACKS, BUSY_PACKS = 20, 100
"""How many packs are too many when the hive is quiet, and when it never is or has no supervisor."""

_ATTEMPTS, _MOST_HINTS = 3, 50_000
_DAMAGED_INDEX = "index file (corrupt|smaller than expected)"


class CommitBatch:
    """The events and hand edits that history lacks. Used once, with the commit lock held: `gather`, then `commit`."""

    def __init__(self, journal: Journal, git: Git, branch: Branch, spool: IO[bytes], tip: str | None, seq: int) -> None:
        self._journal, self._layout, self._git, self._branch = journal, journal.layout, git, branch
        self._import = FastImport(spool)
        self._blobs = tracking.BlobReader(journal.layout, self._import.add_blob)
        self._events: list[tuple[Event, list[str]]] = []
        self._disk: dict[str, Blob | None] = {}
        self._left_out: dict[str, str] = {}
        self._found: set[str] = set()
        self._index_stamp = ""
        self.tip, self.seq = tip, seq
        """The newest commit and the newest committed event; `commit` moves both."""
        self.postponed: set[str] = set()
        self.wait_ms = 0
        """If `commit` found that the batch is not due: how long until it is."""

    def gather(self, hints: set[str] | None, in_progress: OpenFiles) -> None:
        """Read what has changed at `hints`, and what the new events have touched.

        Nearly everything is read without the journal's lock. If the harness changes one of those files meanwhile, it
        does so under the lock and with an event: the second look finds that event, and reads the file again. So no
        change of the harness's is taken for a hand edit, and mail waits only for what happened in between.
        """
        self._add_events(self._journal.after(self.seq))
        self._add_hand_edits(hints)
        with self._journal.locked():
            if self._journal.frozen:
                raise RetryLaterError(self._journal.frozen)
            if self._journal.seq < self._newest():
                self._handle_truncated_log()
            self._add_events(self._journal.after(self._newest()))
            if self._events or any(map(is_bookkeeping, self._found)):
                self._add_bookkeeping()
            for path in in_progress():
                self._disk.pop(path, None)

    def commit(self, reconciled_at: int | None) -> int:
        """Gives the number of commits made. With `reconciled_at`, as in `Committer.commit_if_due`."""
        self._exclude()
        tree: dict[str, Blob | None] = dict(self._git.files_beside(self.tip, [*self._disk, *self._left_out]))
        events = [event for event, _ in self._events]
        acts = commit_plan.find_acts(self._events, self._disk, tree, self._start_of)
        rest = {path: blob for path, blob in self._disk.items() if tree.get(path) != blob}
        edits = {path: blob for path, blob in rest.items() if not is_bookkeeping(path)}
        if reconciled_at is not None and not edits:
            self.wait_ms = commit_timing.wait_ms(events, {act.event["seq"] for act in acts}, now_ms(), reconciled_at)
            if not events and rest.keys() == {REGISTRY}:
                self.wait_ms = commit_timing.registry_wait_ms(self._layout.path(REGISTRY), now_ms())
            if self.wait_ms:
                return 0
        commits = commit_plan.commits_for_acts(acts, events, Bodies(self._journal, self._content))
        commits += commit_plan.commits_for_edits(edits, tree)
        # Even with no file in it, as when the user has committed the log, this commit is needed to move the cursor.
        if events or len(edits) < len(rest):
            bookkeeping = {path: blob for path, blob in rest.items() if path not in edits}
            commits.append(commit_plan.log_commit(events, self._newest(), bookkeeping))
        if commits:
            git_locks.require_no_commit_open(self._git)
            tip = self._import.run(self._git, self.tip, commits)
            self._branch.advance(self.tip, tip, list(edits), self._index_stamp)
            self.tip, self.seq = tip, self._newest()
        return len(commits)

    def changed_bookkeeping(self) -> set[str]:
        """Hints for the next look at a batch that is not due. Its events name the other files again."""
        return set(filter(is_bookkeeping, self._found))

    def _content(self, path: str) -> bytes:
        return self._import.read_blob(blob.id) if (blob := self._disk.get(path)) else b""

    def _start_of(self, blob: Blob, size: int) -> Blob | None:
        start = self._import.read_blob(blob.id)[:size]
        return Blob(blob.mode, self._import.add_blob(start)) if len(start) == size and start.endswith(b"\n") else None

    def _newest(self) -> int:
        return self._events[-1][0]["seq"] if self._events else self.seq

    def _handle_truncated_log(self) -> None:
        """The log was cut short just now, or while git could not be run to restore it."""
        restore_log(self._layout, self._journal.log)
        if self._events or self._journal.log.last_seq() != self._journal.seq:
            raise RetryLaterError
        # History has no more than the disk, so the cursor is wrong. Going over every event again puts it right.
        self.seq = 0

    def _read(self, paths: Iterable[str]) -> None:
        for path in paths:
            try:
                self._disk[path] = self._blobs.read(path)
                self._left_out.pop(path, None)
            except tracking.LeftOutError as error:
                self._left_out[path] = str(error)
                self._disk.pop(path, None)

    def _add_events(self, events: list[Event]) -> None:
        new = [(event, commit_plan.paths_of(event)) for event in events]
        self._events += new
        self._read(dict.fromkeys(path for _, paths in new for path in paths))

    def _add_hand_edits(self, hints: set[str] | None) -> None:
        returned = self._include_again(hints)
        places = None
        if hints is not None:
            inside = set(filter(is_inside, hints))
            places = {path for path in inside if not is_transient(path) and not tracking.is_unrouted(path)}
            places = ((places | tracking.moved_to_done(self._layout, inside)) - self._disk.keys()) | returned
            # These two are read anyway, which is cheaper than asking git about them.
            self._found = places & {LOG, REGISTRY}
            places -= self._found
        self._index_stamp = self._branch.index_stamp()
        if places is None or places:
            changed, self.postponed = tracking.scan(self._git, self._layout, places)
            self._found |= changed
        self._read([path for path in self._found - self._disk.keys() if not is_bookkeeping(path)])

    def _add_bookkeeping(self) -> None:
        log = self._journal.log
        segments = {path for path in self._found if path.startswith(f"{LOG_SEGMENTS}/") and is_bookkeeping(path)}
        # The journal notices only what happens to the newest file.
        if any(not size_of(self._layout.path(name)) for name in segments):
            restore_log(self._layout, log)
        for name in reversed(log.files()):
            segments.add(name)
            if 0 < self._first_seq(name) <= self.seq:
                break
        self._read([*sorted(segments), REGISTRY])
        # Committing a log that was cut short this instant would make it the one to restore from.
        if log.last_seq() != self._journal.seq:
            raise RetryLaterError

    def _first_seq(self, name: str) -> int:
        with contextlib.suppress(FileNotFoundError), open(self._layout.path(name), "rb") as file:
            return event["seq"] if (event := parse_event(file.readline())) else 0
        return 0

    def _include_again(self, hints: set[str] | None) -> set[str]:
        """Let git see again the excluded files that are gone or have become small text."""
        exclusions = read_exclusions(self._git)
        suspects = (path for path in exclusions if hints is None or _is_at_or_below(path, hints))
        returned = {path for path in suspects if not self._blobs.why_left_out(path)}
        if returned:
            self._branch.assume_unchanged(returned, False)
            write_exclusions(self._git, {path: why for path, why in exclusions.items() if path not in returned})
        return returned

    def _exclude(self) -> None:
        if self._left_out:
            exclusions = read_exclusions(self._git)
            if exclusions | self._left_out != exclusions:
                write_exclusions(self._git, exclusions | self._left_out)
            # An exclusion means nothing for a file that is tracked already.
            self._branch.assume_unchanged(self._left_out, True)


def _is_at_or_below(path: str, places: Collection[str]) -> bool:
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)


class Committer:
    """For one thread. Any number of processes may each have one. Never call it with the journal's lock held."""

    def __init__(self, journal: Journal, problems: Problems, in_progress: OpenFiles = tuple) -> None:
        self._journal, self._layout, self._problems, self._in_progress = journal, journal.layout, problems, in_progress
        self._git = Git(self._layout)
        self._branch = Branch(self._git)
        self._hints: set[str] | None = set()
        self._wait_ms = 0
        self.waiting = False
        """Something was left for later: call `commit` again soon. It remembers its hints."""

    def commit(self, hints: set[str] | None = None) -> int:
        """Commit all new events, and the hand edits at or below `hints`; None is everywhere.

        Gives the number of commits made. What stands in the way is reported as a problem, not raised.
        """
        return self._commit(hints, None)

    def commit_if_due(self, hints: set[str] | None, reconciled_at: int) -> float | None:
        """As `commit`, but it lets events wait for those that belong with them. Gives the seconds that they still may.

        Call it again by then. `reconciled_at` is the epoch ms at which the caller began to update the registry.
        """
        self._commit(hints, reconciled_at)
        return self._wait_ms / 1000 or None

    def _commit(self, hints: set[str] | None, reconciled_at: int | None) -> int:
        if hints is None or self._hints is None or "" in hints or len(self._hints) > _MOST_HINTS:
            self._hints = None
        else:
            self._hints |= hints
        self.waiting, self._wait_ms = True, 0
        try:
            with commit_lock(self._layout):
                return self._commit_with_retries(reconciled_at)
        except (RetryLaterError, HiveError, OSError) as error:
            # On a full disk even the report can fail; `waiting` brings us back.
            with contextlib.suppress(OSError):
                if alert := self._as_waiting(error).alert:
                    self._problems.report(PROBLEM_KEY, alert)
            return 0

    def scan_ahead(self, places: Collection[str] | None = None) -> Callable[[], set[str] | None]:
        """Look for hand edits in the background, at `places` or anywhere.

        Gives a function that waits for that, and gives hints for `commit`.
        """
        hints: set[str] | None = None
        registry = stamp_of(self._layout.path(REGISTRY))

        def scan() -> None:
            nonlocal hints
            with contextlib.suppress(RetryLaterError, HiveError, OSError):  # `commit` meets it again, and reports it.
                if not any(tracking.scan(self._git, self._layout, places)):
                    hints = set(read_exclusions(self._git))

        def wait() -> set[str] | None:
            thread.join()
            # It is written with no event. To name it always would have the whole log read each time.
            is_new = hints is not None and registry != stamp_of(self._layout.path(REGISTRY))
            return {REGISTRY, *(hints or ())} if is_new else hints

        (thread := threading.Thread(target=scan)).start()
        return wait

    def tidy(self) -> None:
        """Keep git quick. Call it when the hive is quiet; it costs next to nothing if nothing has changed."""
        # Whatever stops this also stops the next commit, which reports it.
        with contextlib.suppress(RetryLaterError, HiveError, OSError), commit_lock(self._layout, timeout=0):
            git_locks.require_main(self._git)
            self._branch.repack(TIDY_PACKS)
            self._branch.refresh()

    def excluded(self) -> list[tuple[str, str]]:
        """What is in the hive but not in its history, as printable paths, each with the reason."""
        if not self._git.exists():
            return []
        records = tracking.status(self._git, "--ignored=matching")
        ignored = (record[2:].rstrip("/") for record in records if record.startswith("! "))
        found = {path: "is named in .gitignore" for path in ignored if not is_transient(path)}
        return sorted(
            (printable(tracking.spelled(path)), why) for path, why in (found | read_exclusions(self._git)).items()
        )

    def _commit_with_retries(self, reconciled_at: int | None) -> int:
        # Losing a race to the user's git is no reason for a command to return with its change uncommitted.
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._commit_once(reconciled_at)
            except RetryLaterError as error:
                if error.alert:
                    raise
            except GitError as error:
                if re.search(_DAMAGED_INDEX, error.stderr):
                    self._branch.discard_index()
                elif "cannot lock ref" not in error.stderr:
                    raise
        return self._commit_once(reconciled_at)

    def _commit_once(self, reconciled_at: int | None) -> int:
        require_space(self._layout.root)  # Each try would leave half a pack, and a crash report of git's.
        git_locks.require_no_locks(self._git)  # First, as a stale lock would also stop the way back to main.
        git_locks.require_main(self._git)
        self._branch.recover()
        add_story_alias(self._git)
        # The cursor of the last tip is kept, so that a command with nothing to commit starts only `git status`.
        tip, cache = self._git.tip(), self._layout.run / "commit.cursor"
        known = re.fullmatch(f"{tip} ([0-9]+)\n".encode(), read_own(cache))
        seq = int(known[1]) if known else self._git.cursor(tip).seq
        spool_path = self._layout.run / "commit.import"
        with open(spool_path, "w+b") as spool:
            remove(spool_path)  # So that a git left running by a killed committer never reads the next batch.
            batch = CommitBatch(self._journal, self._git, self._branch, spool, tip, seq)
            batch.gather(self._hints, self._in_progress)
            made = batch.commit(reconciled_at)
        if made or not known:
            cache.write_text(f"{batch.tip} {batch.seq}\n")
        self._hints, self.waiting = batch.postponed, bool(batch.postponed)
        if batch.wait_ms:
            self._hints, self._wait_ms = batch.postponed | batch.changed_bookkeeping(), batch.wait_ms
        self._problems.clear(PROBLEM_KEY)
        with contextlib.suppress(RetryLaterError, GitError, OSError):
            if made and self._branch.repack(BUSY_PACKS):
                self._branch.refresh()
        return made

    def _as_waiting(self, error: Exception) -> RetryLaterError:
        if isinstance(error, RetryLaterError):
            return error
        if isinstance(error, LockTimeoutError):
            return waiting(self._git, error.text, "resume or end that process")
        more = "" if isinstance(error, OSError) else " (`{git} fsck` may say more)"
        return waiting(self._git, cause_of(error), f"fix that{more}; commits then catch up by themselves")
