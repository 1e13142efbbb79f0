"""Store commits with `git fast-import`, then move main and git's index to them together."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO

from hive_harness.base.files import TEMPORARY_SUFFIX, list_names, remove, stamp_of, write_atomic
from hive_harness.base.git import GitError, split_paths
from hive_harness.history.commit_plan import NewCommit
from hive_harness.history.git import BRANCH_REF, EMPTY_TREE, REFLOG_MESSAGE, Blob, Git, blob_id
from hive_harness.history.git_locks import RetryLaterError, index_locked, require_main, wait_for_index_readers
from hive_harness.store.layout import AT_HIVE, HARNESS, has_id_shape

_REF = b"refs/hive/batch"
_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f"\\]')


class FastImport:
    """Its cost does not grow with the number of tracked files. The stream is kept in a file, not in memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._end = spool, 0
        self._written: dict[str, tuple[int, int]] = {}
        """Where in the stream each blob is, and its size."""
        self._folders: set[str] = set()

    def add_blob(self, data: bytes) -> str:
        """Gives the blob's id."""
        if (key := blob_id(data)) not in self._written:
            record = b"blob\n" + _data(data)
            self._end += self._spool.write(record)
            self._written[key] = self._end - len(data) - 1, len(data)
        return key

    def read_blob(self, key: str) -> bytes:
        """One that was added."""
        start, size = self._written[key]
        self._spool.flush()
        return os.pread(self._spool.fileno(), size, start)

    def run(self, git: Git, parent: str | None, commits: Sequence[NewCommit]) -> str:
        """Store the commits, one upon the other, and give the id of the last. No branch moves."""
        self._spool.write(b"reset %b\nfrom %b\n" % (_REF, parent.encode()) if parent else b"")
        for commit in commits:
            self._write(commit)
        # A branch that ends the stream empty is not written, so there is no ref to lock or to clean up.
        self._spool.write(b"get-mark :1\nreset %b\n\ndone\n" % _REF)
        self._spool.flush()
        self._spool.seek(0)
        return git.run("fast-import", "--quiet", "--done", stdin=self._spool).decode().strip()

    def _write(self, commit: NewCommit) -> None:
        people = b"author %b\ncommitter %b\n" % (_signature(commit.author, commit.time_ms), _signature(HARNESS, None))
        lines = [b"commit %b\nmark :1\n" % _REF, people, _data(commit.message().encode())]
        # A file that gave way to a folder is gone already, and deleting its path would take the folder too.
        gone = [path for path, blob in commit.files.items() if not blob and path not in self._folders]
        lines += [b"D %b\n" % _quoted(path) for path in gone]
        for path, blob in commit.files.items():
            if blob:
                lines.append(b"M %b %b %b\n" % (blob.mode.encode(), blob.id.encode(), _quoted(path)))
                while (path := path.rpartition("/")[0]) and path not in self._folders:
                    self._folders.add(path)
        self._spool.write(b"".join(lines) + b"\n")


def _data(data: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(data), data)


def _quoted(path: str) -> bytes:
    return b'"%b"' % _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], os.fsencode(path))


def _signature(name: str, time_ms: int | None) -> bytes:
    # A line of the log that was edited by hand may hold any actor and any time.
    name = name if has_id_shape(name) else HARNESS
    seconds = time_ms // 1000 if time_ms and 0 < time_ms < 10**13 else int(time.time())
    return f"{name} <{name}{AT_HIVE}> {seconds} {time.strftime('%z', time.localtime(seconds))}".encode()


_COPY = "hive-index-"
_MARKER = "hive-moving"
"""Holds the old and the new tip while the index and the branch may differ."""
_ABSENT = Blob("0", "0" * 40)
# Up to about 2,000 files, checking them all against the disk costs no more than starting git.
_SMALL_INDEX = 256 * 1024
_REFRESH = ["-q", "--unmerged", "--ignore-submodules", "--refresh"]
_LEFTOVER_AGE = 3600


class Branch:
    """Main and the index. Over a stale index, the user's next commit would undo the harness's.

    Every method is called with the commit lock held, and raises RetryLaterError or GitError.
    """

    def __init__(self, git: Git) -> None:
        self._git, self._index = git, git.path("index")
        self._refreshed = ""

    def index_stamp(self) -> str:
        return stamp_of(self._index)

    def advance(self, old: str | None, new: str, unstaged: Collection[str], stamp: str) -> None:
        """Move main, unless it has moved, or the user has staged one of `unstaged` since the index had `stamp`."""
        git = self._git
        changes = self._changes(old or EMPTY_TREE, new)
        with index_locked(git):
            require_main(git)
            if git.tip() != old or (unstaged and stamp != self.index_stamp() and self._staged(old) & set(unstaged)):
                raise RetryLaterError
            with self._index_copy() as copy:
                self._set_entries(copy, changes)
                write_atomic(git.path(_MARKER), f"{old or EMPTY_TREE} {new}\n", sync=False)
            # The index first: `git commit` reads the branch and then the index, and must never find the index older.
            git.run("update-ref", "-m", REFLOG_MESSAGE, BRANCH_REF, new, old or "")
            remove(git.path(_MARKER))
            wait_for_index_readers(git)

    def recover(self) -> None:
        """Make the index match the branch, if it is gone or a committer was killed between moving the two."""
        git = self._git
        if not os.path.exists(self._index) and git.tip():
            with index_locked(git), self._index_copy() as copy:
                git.run("read-tree", BRANCH_REF, index=copy)
        if os.path.exists(git.path(_MARKER)):
            with index_locked(git):
                # The commits are gone only if they never reached main and the user has pruned them since.
                paths: Collection[str] = ()
                with contextlib.suppress(GitError, ValueError):
                    old, new = git.read(_MARKER).split()
                    paths = self._changes(old, new)
                # From the tip as it is now: the branch may not have moved, or the user may have moved it since.
                present = git.files_beside(git.tip(), paths)
                with self._index_copy() as copy:
                    self._set_entries(copy, {path: present.get(path, _ABSENT) for path in paths})
                remove(git.path(_MARKER))

    def discard_index(self) -> None:
        """For an index that git cannot read, as a power cut can leave it. `recover` makes a new one."""
        with index_locked(self._git):
            remove(self._index)

    def assume_unchanged(self, paths: Collection[str], wanted: bool) -> None:
        """Have git stop, or start again, comparing tracked files with the disk. Untracked paths are skipped."""
        if tracked := set(paths) & set(split_paths(self._git.run("ls-files", "-z", "--cached"))):
            flag = "--assume-unchanged" if wanted else "--no-assume-unchanged"
            with index_locked(self._git), self._index_copy() as copy:
                self._update_index(copy, [flag, "--stdin"], tracked)

    def refresh(self) -> None:
        """Note the size and time of newly committed files, so that `git status` need not read them."""
        stamp = self.index_stamp()
        if stamp == self._refreshed or not os.path.exists(self._index):
            return
        # The slow part runs unlocked, and is thrown away if the user's git has written the index meanwhile.
        with contextlib.ExitStack() as lock, self._index_copy() as copy:
            self._update_index(copy, _REFRESH)
            lock.enter_context(index_locked(self._git))
            if stamp != self.index_stamp():
                raise RetryLaterError
        self._refreshed = self.index_stamp()

    def repack(self, most_packs: int) -> bool:
        """Merge the packs, of which each batch makes one, if there are too many. Large old ones stay as they are."""
        folder = self._git.path("objects/pack")
        names = list_names(folder)
        if sum(name.endswith(".pack") for name in names) <= most_packs:
            return False
        self._git.run("-c", "pack.threads=1", "repack", "-d", "-q", "-n", "--geometric=2", "--no-write-bitmap-index")
        for path in (f"{folder}/{name}" for name in names if name.startswith("tmp_")):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - os.path.getmtime(path) > _LEFTOVER_AGE:
                    remove(path)
        return True

    def _changes(self, old: str, new: str) -> dict[str, Blob]:
        # Git would load the index, though it has no use for it here.
        unused = self._git.path(f"{_COPY}none")
        records = split_paths(self._git.run("diff-tree", "-r", "-z", "--no-renames", old, new, "--", index=unused))
        # Each pair is `:<old mode> <new mode> <old id> <new id> <status>` and a path; a removed file has mode 0.
        return {path: Blob(*details.split()[1:4:2]) for details, path in zip(records[::2], records[1::2], strict=True)}

    def _staged(self, tip: str | None) -> set[str]:
        return set(split_paths(self._git.run("diff-index", "--cached", "--name-only", "-z", tip or EMPTY_TREE, "--")))

    def _set_entries(self, index: str, entries: Mapping[str, Blob]) -> None:
        records = [f"{blob.mode} {blob.id}\t{path}" for path, blob in entries.items()]
        self._update_index(index, ["--index-info"], records)
        if os.path.exists(index) and os.path.getsize(index) <= _SMALL_INDEX:
            self._update_index(index, _REFRESH)

    def _update_index(self, index: str, options: Sequence[str], records: Collection[str] = ()) -> None:
        stdin = os.fsencode("".join(f"{record}\0" for record in records))
        self._git.run("update-index", "-z", *options, stdin=stdin, index=index)

    @contextlib.contextmanager
    def _index_copy(self) -> Iterator[str]:
        """A copy for git to change while we hold the lock that it would want. It replaces the index on success."""
        for name in list_names(self._git.folder):
            if name.startswith(_COPY) or name.endswith(TEMPORARY_SUFFIX):
                remove(self._git.path(name))
        # A name of its own, since the git of a committer that was killed may still be writing the last one.
        copy = self._git.path(f"{_COPY}{os.getpid()}")
        try:
            if os.path.exists(self._index):
                _clone(self._index, copy)
            yield copy
            if os.path.exists(copy):
                os.replace(copy, self._index)
        finally:
            remove(copy)


def _clone(source: str, target: str) -> None:
    # Git never writes an index in place, so a link will do. It goes by the file's time, so a copy must keep that.
    try:
        os.link(source, target)
    except OSError:
        import shutil

        shutil.copy2(source, target)
