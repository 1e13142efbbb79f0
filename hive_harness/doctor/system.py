"""The doctor's checks of the repository, the locks, the disk and the system: those that need no agent."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from filelock import FileLock, Timeout

from hive_harness.agents.roster import identity_of
from hive_harness.base import platforms
from hive_harness.base.files import MEGABYTE, TEMPORARY_SUFFIX, bundled, list_names, remove, write_if_missing
from hive_harness.base.git import GitError
from hive_harness.base.text import counted
from hive_harness.history import tracking
from hive_harness.history.committer import TIDY_PACKS, Committer
from hive_harness.history.git import BRANCH_REF, Git, commit_lock
from hive_harness.history.git_locks import STALE_AFTER, RetryLaterError, require_no_locks
from hive_harness.history.tracking import spelled
from hive_harness.permissions.layers import POLICY_FILE
from hive_harness.store import scaffold
from hive_harness.store.layout import AGENTS, Layout, inbox_of, outbox_of

OK, NOTE, PROBLEM, FIXED = "ok", "note", "problem", "fixed"

_OLDEST_GIT = (2, 32)
_LITTLE_ROOM, _FEW_INODES = 200 * MEGABYTE, 2000
_LOCK_PATIENCE = 5.0
_LEFTOVER_AGE = 3600
_MOST_LISTED = 20
_WATCHES_AN_AGENT, _WATCHES_BESIDES = 6, 20
_LIMITS = "/proc/sys/fs/inotify"
_FIXES = {
    "is named in .gitignore": "nothing, if it is a secret or a cache; else take its pattern out of .gitignore",
    "is unreadable": "make it readable",
    "is a git repository of its own": "move it out of the hive, or back it up by itself",
}


class Finding(NamedTuple):
    check: str
    level: str
    text: str
    fix: str = ""
    repair: Callable[[], object] | None = None
    """Does `fix`. Only a fix that loses nothing, and needs no choice, has one."""


def repository(layout: Layout, committer: Committer) -> Iterator[Finding]:
    git, command = Git(layout), f"git -C {shlex.quote(str(layout.root))}"
    if not shutil.which("git"):
        yield Finding("git", PROBLEM, "git is not on PATH, so nothing is committed", "install git 2.32 or newer")
        return
    version = git.run("version").decode().strip()
    if tuple(map(int, re.findall("[0-9]+", version)[:2])) < _OLDEST_GIT:
        yield Finding("git", PROBLEM, f"{version} is too old", "install git 2.32 or newer")
    elif not git.exists():
        yield Finding("git", PROBLEM, f"{layout.root} has no .git", "put it back, or start a new history: hive init")
    else:
        try:
            git.run("rev-list", "--objects", "--quiet", "--all")
            yield Finding("git", OK, f"{version}; no object of the history is missing")
        except GitError as error:
            yield Finding("git", PROBLEM, str(error), f"{command} fsck; then fetch what it lacks from a clone")
    if (packs := sum(name.endswith(".pack") for name in list_names(git.path("objects/pack")))) > 2 * TIDY_PACKS:
        yield Finding("git", NOTE, f"{packs} packs slow git down", f"{command} repack -d", committer.tidy)


def hive_lock(layout: Layout) -> Finding | None:
    """Whether somebody sits on the lock that nearly every other check needs."""
    layout.make_run()
    return _held(FileLock(layout.run / "hive.lock"), "no mail moves")


def _held(lock: FileLock, effect: str) -> Finding | None:
    try:
        with lock.acquire(timeout=_LOCK_PATIENCE, poll_interval=0.001):
            return None
    except Timeout:
        text = f"{lock.lock_file} has been held for {_LOCK_PATIENCE:g} s, and meanwhile {effect}"
        return Finding("locks", PROBLEM, text, f"resume or end {_holders(lock.lock_file)}; do not delete the file")


def _holders(path: str) -> str:
    import psutil

    found, real = [], os.path.realpath(path)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and any(file.path == real for file in process.open_files()):
                found.append(f"process {process.pid} ({process.status()})")
    return " or ".join(found) or "the process that holds it"


def commit_locks(layout: Layout) -> Finding | None:
    return _held(FileLock(commit_lock(layout).path), "nothing is committed")


def git_locks(layout: Layout) -> Iterator[Finding]:
    git = Git(layout)

    def clear() -> None:
        with commit_lock(layout), contextlib.suppress(RetryLaterError):
            require_no_locks(git)

    paths = map(git.path, ("index.lock", "HEAD.lock", f"{BRANCH_REF}.lock"))
    old = [path for path in paths if _age(path) > STALE_AFTER]
    for path in old:
        text = f"{path} has been there for over {STALE_AFTER:g} s"
        yield Finding("locks", PROBLEM, text, "finish the git command that holds it; with none, remove it", clear)
    if not old:
        yield Finding("locks", OK, "none is stuck")


def _age(path: str) -> float:
    try:
        return time.time() - os.lstat(path).st_mtime
    except OSError:
        return 0


def disk(layout: Layout) -> Iterator[Finding]:
    free, system = shutil.disk_usage(layout.root).free, os.statvfs(layout.root)
    text = f"{free // MEGABYTE:,} MB free"
    yield Finding("disk", OK, text) if free >= _LITTLE_ROOM else Finding("disk", PROBLEM, text, "make room")
    if system.f_files and system.f_favail < _FEW_INODES:
        yield Finding("disk", PROBLEM, f"there is room for only {system.f_favail:,} more files", "delete some")
    for folder in (layout.root, layout.run):
        if folder.exists() and not os.access(folder, os.W_OK | os.X_OK):
            yield Finding("disk", PROBLEM, f"{folder} cannot be written", "fix its owner, its mode or its mount")
    if layout.run.exists() and stat.S_IMODE(layout.run.stat().st_mode) & 0o077:
        text = f"others can look into {layout.run}, which has transcripts"
        fix = f"chmod 700 {shlex.quote(str(layout.run))}"
        yield Finding("disk", PROBLEM, text, fix, functools.partial(layout.run.chmod, 0o700))


def furniture(layout: Layout) -> Iterator[Finding]:
    """What `hive init` makes."""
    agents = [key for key in list_names(layout.path(AGENTS)) if os.path.exists(layout.path(identity_of(key)))]
    mailboxes = [box for key in agents for box in (inbox_of(key), outbox_of(key))]
    for path in map(layout.path, [*scaffold.FOLDERS, *mailboxes]):
        if not os.path.lexists(path):
            yield Finding("files", NOTE, f"{path} is missing", "make that folder", functools.partial(os.makedirs, path))
        elif not os.path.isdir(path):
            yield Finding("files", PROBLEM, f"{path} should be a folder", "move that file away")
    for name in (".gitignore", ".gitattributes"):
        if not os.path.lexists(layout.root / name):
            shipped = bundled("templates", "hive", name.removeprefix(".")).read_bytes()
            write = functools.partial(write_if_missing, layout.root / name, shipped)
            yield Finding("files", NOTE, f"{name} is missing, and your own git goes by it", "hive init", write)
    if not os.path.lexists(layout.root / POLICY_FILE):
        yield Finding("policy", NOTE, "the hive has no permissions.json", "hive init writes the shipped one")


def untracked(layout: Layout, committer: Committer) -> Iterator[Finding]:
    git = Git(layout)
    if not git.exists() or not shutil.which("git"):
        return
    excluded = committer.excluded()
    for path, why in excluded[:_MOST_LISTED]:
        fix = _FIXES.get(why, "keep it outside the hive, or back it up by itself")
        yield Finding("files", NOTE, f"{path} is not committed: it {why}", fix)
    if len(excluded) > _MOST_LISTED:
        more = f"{len(excluded) - _MOST_LISTED:,} more files are not committed"
        yield Finding("files", NOTE, more, "`git status --ignored` in the hive lists them")
    ignored = (record[2:] for record in tracking.status(git, "--ignored=matching") if record.startswith("! "))
    for path in (layout.path(path) for path in ignored if path.endswith(TEMPORARY_SUFFIX)):
        if _age(path) > _LEFTOVER_AGE:
            text = f"{spelled(path)} is left from a write that was killed"
            yield Finding("files", NOTE, text, "delete it", functools.partial(remove, path))
    if not excluded:
        yield Finding("files", OK, "no file is left out of history")


def watches(layout: Layout) -> Iterator[Finding]:
    if not platforms.IS_LINUX:
        return
    try:
        with contextlib.closing(platforms.Inotify()) as inotify:
            inotify.add(str(layout.root))
    except OSError as error:
        fix = "raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl"
        yield Finding("watching", PROBLEM, f"no folder can be watched ({error.strerror}), so the hive polls", fix)
        return
    agents = len(list_names(layout.path(AGENTS)))
    # The supervisor, the miner and a viewer have an instance each, and so has each agent that waits.
    yield from watch_limits({"watches": agents * _WATCHES_AN_AGENT + _WATCHES_BESIDES, "instances": agents + 3})


def watch_limits(needed: dict[str, int], folder: str = _LIMITS) -> Iterator[Finding]:
    for name, count in needed.items():
        try:
            with open(f"{folder}/max_user_{name}") as file:
                limit = int(file.read())
        except (OSError, ValueError):
            yield Finding("watching", OK, f"inotify works; its limit of {name} cannot be read here")
            continue
        text = f"the hive may need {count:,} of the {limit:,} inotify {name} that all your programs share"
        fix = f"sudo sysctl fs.inotify.max_user_{name}={max(limit, count) * 4}"
        yield Finding("watching", OK, text) if count * 2 <= limit else Finding("watching", NOTE, text, fix)


def log(layout: Layout, damaged: list[tuple[str, int]], seq: int) -> Iterator[Finding]:
    for name, line in damaged[:10]:
        text = f"{layout.path(name)}:{line} is no event, or is out of sequence"
        yield Finding("log", PROBLEM, text, "`hive verify` names the commit that did it, and git has what it was")
    if not damaged:
        yield Finding("log", OK, f"{counted(seq, 'event')}, with no gap")
