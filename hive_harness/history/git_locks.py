"""Whether the harness may write to the repository now, or must wait for the user's own git commands."""

import contextlib
import itertools
import os
import shlex
import time
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from hive_harness.base import platforms
from hive_harness.base.files import list_names, read_own, remove, write_new
from hive_harness.base.git import GitError
from hive_harness.base.processes import ProcessId, wait_until
from hive_harness.base.text import printable
from hive_harness.history.git import Git
from hive_harness.history.guard import BRANCH, BRANCH_REF, INDEX_LOCK, OPERATIONS, OUR_MARK
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import LOG

if TYPE_CHECKING:
    import psutil

STALE_AFTER = 5.0
"""Seconds after which a lock is removed if nobody holds it, and reported if somebody does."""

_SHORT_WAIT = 0.5
_LONGEST_INDEX_READ = 2.0
_LONGEST_CHECKOUT = 5.0
NEEDED_LOCKS = (INDEX_LOCK, "HEAD.lock", f"{BRANCH_REF}.lock")
# These can live for hours, behind a pager or a library, and take none of the locks.
_READERS = {"blame", "cat-file", "fsmonitor--daemon", "grep", "log", "rev-list", "show"}
# These read the index first, and lock it afterwards without looking again.
_LATE_LOCKERS = {"am", "cherry-pick", "commit", "merge", "rebase", "reset", "revert", "stash"}
_FILE_WRITERS = _LATE_LOCKERS - {"commit"} | {"checkout", "read-tree", "restore", "switch"}


class RetryLaterError(Exception):
    """Commits must wait. Without an alert, the wait is too short to tell anyone about."""

    def __init__(self, alert: Alert | None = None) -> None:
        super().__init__(alert.text if alert else "git is busy")
        self.alert = alert


def _alert(git: Git, text: str, fix: str) -> Alert:
    """`{git}` in the fix becomes a command that works from any folder."""
    return Alert("commits", printable(text), printable(fix.replace("{git}", f"git -C {shlex.quote(git.root)}")))


def waiting(git: Git, cause: str, fix: str) -> RetryLaterError:
    return RetryLaterError(_alert(git, f"commits are waiting: {cause}", fix))


def why_frozen(git: Git) -> Alert | None:
    """Why the files may not be the hive's present state. A git that is changing them gets a moment to finish."""
    if not git.exists():
        return None
    if not (cause := _file_writer(git) or _operation(git) or (None if _shows_main(git) else _other_head(git))):
        return None
    return _alert(git, f"mail, turns and commits are waiting: {cause[0]}", cause[1])


def require_main(git: Git) -> None:
    """Raise RetryLaterError unless main is checked out, with no operation of the user's half done."""
    if not git.exists():
        raise waiting(git, f"{git.root} is not a git repository", "hive init")
    if cause := _operation(git) or _other_head(git):
        raise waiting(git, *cause)


def _file_writer(git: Git) -> tuple[str, str] | None:
    for process, age in _running(git, _FILE_WRITERS):
        if not _ends(process, _LONGEST_CHECKOUT - age):
            return f"git (process {process.pid}) is changing the hive's files", "let it finish, or end it"
    return None


def _operation(git: Git) -> tuple[str, str] | None:
    """The one that is half done, and the way out of it."""
    for name, operation in OPERATIONS.items():
        if os.path.exists(git.path(name)):
            if name == "sequencer" and git.read("sequencer/todo").startswith("pick"):
                operation = "cherry-pick"
            has_two_logs = b"\n<<<<<<< " in b"\n" + read_own(f"{git.root}/{LOG}")
            advice = ", and two logs cannot be merged" if has_two_logs else "; finish it, or abort it"
            fix = "{git} bisect reset" if operation == "bisect" else f"{{git}} {operation} --abort"
            return f"a git {operation} is in progress{advice}", fix
    return None


def _other_head(git: Git) -> tuple[str, str] | None:
    """What is checked out in place of main, and the way back."""
    if (head := git.read("HEAD").strip()) == f"ref: {BRANCH_REF}":
        return None
    branch = head.partition("refs/heads/")[2]
    cause = f"branch {branch} is checked out, not {BRANCH}" if branch else "HEAD is detached"
    # `--merge` takes along what an agent has written meanwhile, such as a note.
    return cause, f"{{git}} switch {'--merge' if git.tip() else '-c'} {BRANCH}"


def _shows_main(git: Git) -> bool:
    """Whether HEAD is at main's commit, under whatever name. With no main, there is no other state to mistake."""
    if git.read("HEAD").strip() == f"ref: {BRANCH_REF}":
        return True
    try:
        return not (tip := git.tip()) or git.run("rev-parse", "HEAD").decode().strip() == tip
    except GitError:
        return False


def lock_names(git: Git) -> list[str]:
    """The lock files in `.git/`, whoever made them."""
    below = [os.path.relpath(top, git.folder) for top, _, _ in os.walk(git.path("refs"))]
    folders = ["", *(f"{folder}/" for folder in (*below, "objects", "objects/info", "objects/pack"))]
    return [folder + name for folder in folders for name in list_names(git.path(folder)) if name.endswith(".lock")]


def require_no_locks(git: Git) -> None:
    """Remove git's locks if they are stale, and raise RetryLaterError if one that we need stays.

    The others would stop the user's own git, and the fixes that we print. Hold the commit lock.
    """
    for name in sorted(lock_names(git), key=NEEDED_LOCKS.__contains__):
        if name in NEEDED_LOCKS:
            _require_free(git, name)
        elif age_of(git.path(name)) > STALE_AFTER:
            with contextlib.suppress(RetryLaterError, OSError):
                _require_free(git, name)


def age_of(path: str) -> float:
    """Seconds since a file was written; 0 if it is gone."""
    try:
        return time.time() - os.lstat(path).st_mtime
    except OSError:
        return 0


def require_no_commit_open(git: Git) -> None:
    """Raise RetryLaterError during a `git commit`: it holds no lock in the editor, and fails if main moves."""
    for process, age in _running(git, {"commit"}):
        if age > STALE_AFTER:
            cause = f"your `git commit` (process {process.pid}) is still open"
            raise waiting(git, cause, "finish it, or close its editor")
        if not _ends(process, _SHORT_WAIT):
            raise RetryLaterError


def wait_for_index_readers(git: Git) -> None:
    """Call with the index locked, after replacing it.

    A command that has read the old index and not yet asked for the lock would write the old one back, and the user's
    next commit would undo ours. While we keep the lock, it fails as git does at any lock, and changes nothing.
    """
    for process, _ in _running(git, _LATE_LOCKERS):
        _ends(process, _LONGEST_INDEX_READ)


def _ends(process: ProcessId, timeout: float) -> bool:
    return wait_until(lambda: not process.alive, timeout)


def _running(git: Git, commands: Collection[str]) -> list[tuple[ProcessId, float]]:
    """These git commands, as far as they are at work in the hive, each with its age in seconds."""
    found = []
    for pid in platforms.candidate_pids(b"git"):
        import psutil

        with contextlib.suppress(*platforms.process_errors()):
            process = psutil.Process(pid)
            wanted = _subcommand(process.cmdline()) in commands and _is_git_at_work(process, git, owner=None)
            if wanted and (identity := ProcessId.of(pid)):
                found.append((identity, time.time() - process.create_time()))
    return found


@contextlib.contextmanager
def index_locked(git: Git) -> Iterator[None]:
    """Keep the user's git from changing the index or committing. Hold the commit lock."""
    _require_free(git, INDEX_LOCK)
    try:
        write_new(git.path(INDEX_LOCK), OUR_MARK.encode())
    except FileExistsError:
        raise RetryLaterError from None
    try:
        yield
    finally:
        remove(git.path(INDEX_LOCK))


def _require_free(git: Git, name: str) -> None:
    path = git.path(name)
    with contextlib.suppress(FileNotFoundError):
        seen = os.lstat(path)
        # We hold the commit lock, so a lock with our mark is a dead committer's. Its git may still be running.
        ours = seen.st_size == len(OUR_MARK) and git.read(name) == OUR_MARK
        young = abs(time.time() - seen.st_mtime) < STALE_AFTER
        if young and not ours:
            if wait_until(lambda: not os.path.lexists(path), _SHORT_WAIT):
                return
            raise RetryLaterError
        if holder := _holder(git, path, seen.st_uid):
            fix = f"finish or end process {holder}; the lock is then cleared"
            raise RetryLaterError() if young else waiting(git, f"{path} is in use by process {holder}", fix)
        # Looking took time, in which the lock may have been given up and taken again.
        now = os.lstat(path)
        if (now.st_ino, now.st_mtime_ns) != (seen.st_ino, seen.st_mtime_ns):
            raise RetryLaterError
        os.unlink(path)


def _holder(git: Git, lock: str, owner: int) -> int | None:
    """A process that may own a lock. Having it open is not the only sign: git closes it while an editor runs."""
    import psutil

    processes = list(psutil.process_iter())
    for process in processes:
        with contextlib.suppress(*platforms.process_errors()):
            if _is_git_at_work(process, git, owner):
                return process.pid
    real_lock = os.path.realpath(lock)
    for process in processes:
        with contextlib.suppress(*platforms.process_errors()):
            if any(file.path == real_lock for file in process.open_files()):
                return process.pid
    return None


def _is_git_at_work(process: "psutil.Process", git: Git, owner: int | None) -> bool:
    """A git that we may not look into counts if it is `owner`'s."""
    import psutil

    if process.name().partition("-")[0] != "git":
        return False
    try:
        if _subcommand(words := process.cmdline()) in _READERS:
            return False
        cwd, named = process.cwd(), process.environ().get("GIT_DIR", "")
    except (psutil.AccessDenied, SystemError):
        return process.uids().effective == owner
    places = [os.path.realpath(os.path.join(cwd, word.removeprefix("--git-dir="))) for word in (named, *words[1:])]
    return bool(cwd) and (cwd == os.path.realpath(git.root) or os.path.realpath(git.folder) in (cwd, *places))


def _subcommand(words: list[str]) -> str:
    own = (word for before, word in itertools.pairwise(words) if before not in ("-c", "-C", "--git-dir", "--work-tree"))
    return next((word for word in own if not word.startswith("-")), "")
