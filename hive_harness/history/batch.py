"""One batch of commits: gather the events and hand edits that history lacks, and put them on main."""

from collections.abc import Callable, Collection, Iterable
from typing import IO

from hive_harness.base.files import size_of
from hive_harness.history import event_commits, hand_edits
from hive_harness.history.branch import Branch
from hive_harness.history.fast_import import Import, NewCommit
from hive_harness.history.git import Blob, Git
from hive_harness.history.git_locks import NotNowError, require_no_commit_open
from hive_harness.history.log_rescue import restore_log
from hive_harness.history.tracking import (
    LeftOutError,
    WorkingTree,
    is_bookkeeping,
    is_inside,
    is_transient,
    read_exclusions,
    write_exclusions,
)
from hive_harness.store.events import Event
from hive_harness.store.journal import Journal
from hive_harness.store.layout import LOG, LOG_SEGMENTS, REGISTRY
from hive_harness.store.log import parse_event


class CommitBatch:
    """Used once, with the commit lock held: `gather`, then `commit`."""

    def __init__(self, journal: Journal, git: Git, branch: Branch, spool: IO[bytes], tip: str | None, seq: int) -> None:
        self._journal, self._layout, self._git, self._branch = journal, journal.layout, git, branch
        self._import = Import(spool)
        self._working_tree = WorkingTree(journal.layout, self._import.add_blob)
        self._acts: list[tuple[Event, list[str]]] = []
        self._disk: dict[str, Blob | None] = {}
        self._left_out: dict[str, str] = {}
        self._found: set[str] = set()
        self._index_stamp = ""
        self.tip, self.seq = tip, seq
        """The newest commit and the newest committed event; `commit` moves both."""
        self.postponed: set[str] = set()

    def gather(self, hints: set[str] | None, in_progress: Callable[[], Collection[str]]) -> None:
        """Read what has changed at `hints`, and what the new events have touched.

        Nearly everything is read without the journal's lock. If the harness changes one of those files meanwhile, it
        does so under the lock and with an event: the second look finds that event, and reads the file again. So no
        act is taken for a hand edit, and mail waits only for what happened in between.
        """
        self._add_events(self._journal.after(self.seq))
        self._add_hand_edits(hints)
        with self._journal.locked():
            if self._journal.seq < self._newest():
                self._meet_short_log()
            self._add_events(self._journal.after(self._newest()))
            if self._acts or any(map(is_bookkeeping, self._found)):
                self._add_bookkeeping()
            for path in in_progress():
                self._disk.pop(path, None)

    def commit(self) -> int:
        """Gives the number of commits made."""
        self._exclude()
        commits, edited = self._plan()
        if commits:
            require_no_commit_open(self._git)
            tip = self._import.run(self._git, self.tip, commits)
            self._branch.advance(self.tip, tip, edited, self._index_stamp)
            self.tip, self.seq = tip, self._newest()
        return len(commits)

    def _newest(self) -> int:
        return self._acts[-1][0]["seq"] if self._acts else self.seq

    def _meet_short_log(self) -> None:
        """The log was cut short just now, or while git could not be run to restore it."""
        restore_log(self._layout, self._journal.log)
        if self._acts or self._journal.log.last_seq() != self._journal.seq:
            raise NotNowError
        # History has no more than the disk, so the cursor is wrong. Going over every event again puts it right.
        self.seq = 0

    def _read(self, paths: Iterable[str]) -> None:
        for path in paths:
            try:
                self._disk[path] = self._working_tree.read(path)
                self._left_out.pop(path, None)
            except LeftOutError as error:
                self._left_out[path] = str(error)
                self._disk.pop(path, None)

    def _add_events(self, events: list[Event]) -> None:
        new = [(event, event_commits.paths_of(event)) for event in events]
        self._acts += new
        self._read(dict.fromkeys(path for _, paths in new for path in paths))

    def _add_hand_edits(self, hints: set[str] | None) -> None:
        returned = self._readmit(hints)
        places = None
        if hints is not None:
            places = {path for path in hints - self._disk.keys() if _may_be_edit(path)} | returned
            places |= hand_edits.moved_to_done(self._layout, filter(is_inside, hints)) - self._disk.keys()
            # These two are read anyway, which is cheaper than asking git about them.
            self._found = places & {LOG, REGISTRY}
            places -= self._found
        self._index_stamp = self._branch.index_stamp()
        if places is None or places:
            scan = hand_edits.scan(self._git, self._layout, places)
            self._found |= scan.changed
            self.postponed = scan.staged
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
            raise NotNowError

    def _first_seq(self, name: str) -> int:
        try:
            with open(self._layout.path(name), "rb") as file:
                event = parse_event(file.readline())
        except FileNotFoundError:
            return 0
        return event["seq"] if event else 0

    def _readmit(self, hints: set[str] | None) -> set[str]:
        """Let git see again the excluded files that are gone or have become small text."""
        exclusions = read_exclusions(self._git)
        suspects = (path for path in exclusions if hints is None or _is_at_or_below(path, hints))
        returned = {path for path in suspects if not self._working_tree.why_left_out(path)}
        if returned:
            self._branch.overlook(returned, False)
            write_exclusions(self._git, {path: why for path, why in exclusions.items() if path not in returned})
        return returned

    def _exclude(self) -> None:
        if self._left_out:
            exclusions = read_exclusions(self._git)
            if exclusions | self._left_out != exclusions:
                write_exclusions(self._git, exclusions | self._left_out)
            # An exclusion means nothing for a file that is tracked already.
            self._branch.overlook(self._left_out, True)

    def _plan(self) -> tuple[list[NewCommit], list[str]]:
        """The commits to make, and the paths in them that were edited by hand."""
        tree: dict[str, Blob | None] = dict(self._git.files_beside(self.tip, [*self._disk, *self._left_out]))
        commits = event_commits.commits_for(self._acts, self._disk, tree)
        rest = {path: blob for path, blob in self._disk.items() if tree.get(path) != blob}
        edits = {path: blob for path, blob in rest.items() if not is_bookkeeping(path)}
        commits += hand_edits.commits_for(edits, tree)
        # Even with no file in it, as when the user has committed the log, this commit is needed to move the cursor.
        if self._acts or len(edits) < len(rest):
            books = {path: blob for path, blob in rest.items() if path not in edits}
            commits.append(event_commits.log_commit([event for event, _ in self._acts], self._newest(), books))
        return commits, list(edits)


def _may_be_edit(path: str) -> bool:
    return is_inside(path) and not is_transient(path) and not hand_edits.is_unrouted(path)


def _is_at_or_below(path: str, places: Collection[str]) -> bool:
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)
