"""Checks of a hive. Each is a function that yields findings; one that fails is a finding, and the rest still run."""

import contextlib
import functools
import itertools
import os
import re
import shlex
import shutil
import sqlite3
from collections.abc import Callable, Iterator

from hive_harness.base import platforms
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import MEGABYTE, TEMPORARY_SUFFIX, bundled, list_names, remove, write_if_missing
from hive_harness.base.git import OLDEST_GIT, GitError
from hive_harness.base.locks import FileLock
from hive_harness.base.sqlite import require_sqlite
from hive_harness.base.text import counted
from hive_harness.doctor import clis, cluster, forges, policy, schemas
from hive_harness.doctor.findings import FIXED, NOTE, OK, PROBLEM, Finding
from hive_harness.history import tracking
from hive_harness.history.committer import TIDY_PACKS
from hive_harness.history.git import Git, commit_lock
from hive_harness.history.git_locks import STALE_AFTER, RetryLaterError, age_of, lock_names, require_no_locks
from hive_harness.history.page_file import PageFile
from hive_harness.parts import Parts
from hive_harness.permissions.layers import POLICY_FILE
from hive_harness.prompt import system_prompt
from hive_harness.runtime.launch import require_ready
from hive_harness.runtime.service import Service
from hive_harness.runtime.service.environment import left_behind
from hive_harness.runtime.status import alerts_of
from hive_harness.store import scaffold
from hive_harness.store.layout import AGENTS, identity_of, inbox_of, outbox_of

_LITTLE_SPACE, _FEW_INODES = 200 * MEGABYTE, 2000
_LOCK_TIMEOUT = 5.0
_LEFTOVER_AGE = 3600
_MOST_LISTED = 20
_WATCHES_AN_AGENT, _WATCHES_BESIDES = 6, 20
_LIMITS = "/proc/sys/fs/inotify"
_FIXES = {
    "is named in .gitignore": "leave it if it is a secret or a cache; otherwise remove its pattern from .gitignore",
    "is unreadable": "make it readable",
    "is a git repository of its own": "move it out of the hive, or back it up by itself",
}


def _repository(hive: Parts) -> Iterator[Finding]:
    git, command = Git(hive.layout), f"git -C {shlex.quote(str(hive.root))}"
    if not shutil.which("git"):
        yield Finding("git", PROBLEM, "git is not on PATH, so nothing is committed", "install git 2.32 or newer")
        return
    version = git.run("version").decode().strip()
    if tuple(map(int, re.findall("[0-9]+", version)[:2])) < OLDEST_GIT:
        yield Finding("git", PROBLEM, f"{version} is too old", "install git 2.32 or newer")
    elif not git.exists():
        yield Finding("git", PROBLEM, f"{hive.root} has no .git", "put it back, or start a new history: hive init")
    else:
        try:
            git.run("rev-list", "--objects", "--quiet", "--all")
            yield Finding("git", OK, f"{version}; no object of the history is missing")
        except GitError as error:
            yield Finding("git", PROBLEM, str(error), f"{command} fsck; then fetch what it lacks from a clone")
    if (packs := sum(name.endswith(".pack") for name in list_names(git.path("objects/pack")))) > 2 * TIDY_PACKS:
        yield Finding("git", NOTE, f"{packs} packs slow git down", f"{command} repack -d", hive.committer.tidy)


def _held(hive: Parts, name: str, effect: str) -> Iterator[Finding]:
    hive.layout.make_run()
    if (lock := FileLock(hive.layout.run / name)).acquire(_LOCK_TIMEOUT):
        lock.release()
    else:
        text = f"{lock.path} has been held for {_LOCK_TIMEOUT:g} s, and meanwhile {effect}"
        yield Finding("locks", PROBLEM, text, f"resume or end {_holders(lock.path)}; do not delete the file")


def _holders(path: str) -> str:
    import psutil

    found, real = [], os.path.realpath(path)
    for process in psutil.process_iter():
        with contextlib.suppress(*platforms.process_errors()):
            if process.pid != os.getpid() and any(file.path == real for file in process.open_files()):
                found.append(f"process {process.pid} ({process.status()})")
    return " or ".join(found) or "the process that holds it"


def _git_locks(hive: Parts) -> Iterator[Finding]:
    git = Git(hive.layout)

    def clear() -> None:
        with commit_lock(hive.layout), contextlib.suppress(RetryLaterError):
            require_no_locks(git)

    old = [path for path in map(git.path, lock_names(git)) if age_of(path) > STALE_AFTER]
    for path in old:
        text = f"{path} has been there for over {STALE_AFTER:g} s"
        yield Finding("locks", PROBLEM, text, "finish the git command that holds it; with none, remove it", clear)
    if not old:
        yield Finding("locks", OK, "none is stuck")


def _disk(hive: Parts) -> Iterator[Finding]:
    free, system, run = shutil.disk_usage(hive.root).free, os.statvfs(hive.root), hive.layout.run
    text = f"{free // MEGABYTE:,} MB free"
    yield Finding("disk", OK, text) if free >= _LITTLE_SPACE else Finding("disk", PROBLEM, text, "free some space")
    if system.f_files and system.f_favail < _FEW_INODES:
        yield Finding("disk", PROBLEM, f"only {system.f_favail:,} more files fit on the disk", "delete some")
    for folder in (hive.root, run):
        if folder.exists() and not os.access(folder, os.W_OK | os.X_OK):
            yield Finding("disk", PROBLEM, f"{folder} cannot be written", "fix its owner, its mode or its mount")
    if run.exists() and run.stat().st_mode & 0o077:
        text = f"other users can read {run}, which holds transcripts"
        yield Finding("disk", PROBLEM, text, f"chmod 700 {shlex.quote(str(run))}", lambda: run.chmod(0o700))


def _missing_files(hive: Parts) -> Iterator[Finding]:
    """What `hive init` makes."""
    path_of = hive.layout.path
    agents = [key for key in list_names(path_of(AGENTS)) if os.path.exists(path_of(identity_of(key)))]
    folders = map(path_of, [*scaffold.FOLDERS, *map(inbox_of, agents), *map(outbox_of, agents)])
    for path in itertools.filterfalse(os.path.isdir, folders):
        if os.path.lexists(path):
            yield Finding("files", PROBLEM, f"{path} should be a folder", "move that file away")
        else:
            yield Finding("files", NOTE, f"{path} is missing", "make that folder", functools.partial(os.makedirs, path))
    for name in (".gitignore", ".gitattributes"):
        if not os.path.lexists(hive.root / name):
            shipped = bundled("templates", "hive", name.removeprefix(".")).read_bytes()
            write = functools.partial(write_if_missing, hive.root / name, shipped)
            yield Finding("files", NOTE, f"{name} is missing, and your own git commands use it", "hive init", write)
    if not os.path.lexists(hive.root / POLICY_FILE):
        yield Finding("policy", NOTE, "the hive has no permissions.json", "hive init writes the shipped one")


def _untracked(hive: Parts) -> Iterator[Finding]:
    git = Git(hive.layout)
    if not git.exists() or not shutil.which("git"):
        return
    pages = PageFile(hive.layout).names()
    excluded = [(path, why) for path, why in hive.committer.excluded() if path not in pages]
    for path, why in excluded[:_MOST_LISTED]:
        fix = _FIXES.get(why, "keep it outside the hive, or back it up by itself")
        yield Finding("files", NOTE, f"{path} is not committed: it {why}", fix)
    if len(excluded) > _MOST_LISTED:
        more = f"{len(excluded) - _MOST_LISTED:,} more files are not committed"
        yield Finding("files", NOTE, more, "`git status --ignored` in the hive lists them")
    ignored = (record[2:] for record in tracking.status(git, "--ignored=matching") if record.startswith("! "))
    for path in (hive.layout.path(path) for path in ignored if path.endswith(TEMPORARY_SUFFIX)):
        if age_of(path) > _LEFTOVER_AGE:
            text = f"{tracking.spelled(path)} is left from a write that was killed"
            yield Finding("files", NOTE, text, "delete it", functools.partial(remove, path))
    if not excluded:
        yield Finding("files", OK, "no file is left out of history")


def _watches(hive: Parts) -> Iterator[Finding]:
    if not platforms.IS_LINUX:
        return
    try:
        with contextlib.closing(platforms.Inotify()) as inotify:
            inotify.add(str(hive.root))
    except OSError as error:
        fix = "raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl"
        yield Finding("watching", PROBLEM, f"no folder can be watched ({error.strerror}), so the hive polls", fix)
        return
    agents = len(list_names(hive.layout.path(AGENTS)))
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


def _log(hive: Parts) -> Iterator[Finding]:
    with hive.journal.locked():
        damaged, seq = hive.journal.log.damaged_lines(), hive.journal.seq
    for name, line in damaged[:10]:
        text = f"{hive.root / name}:{line} is not an event, or is out of sequence"
        yield Finding("log", PROBLEM, text, "run `hive verify` to find the commit that did it; git has the old text")
    if not damaged:
        yield Finding("log", OK, f"{counted(seq, 'event')}, with no gap")


def _supervisor(hive: Parts) -> Iterator[Finding]:
    if supervisor := hive.supervisor():
        yield Finding("supervisor", OK, f"up (pid {supervisor.pid})")
    else:
        yield Finding("supervisor", NOTE, "down, so no agent is woken", "hive up --detach")


def _service(hive: Parts) -> Iterator[Finding]:
    if not (service := Service(hive.layout)).path.exists():
        return
    yield Finding("service", OK, f"installed as {service.path}")
    if names := left_behind(service.env_file, hive.roster.all(), hive.token_variables()):
        text = f"this shell has {', '.join(names)}, and the service does not, so another account may pay there"
        yield Finding("service", NOTE, text, f"add what the agents need to {service.env_file}")
    if service.env_file.exists() and service.env_file.stat().st_mode & 0o077:
        text, fix = f"other users can read {service.env_file}", f"chmod 600 {shlex.quote(str(service.env_file))}"
        yield Finding("service", PROBLEM, text, fix, lambda: service.env_file.chmod(0o600))


def _agents(hive: Parts) -> Iterator[Finding]:
    """In this shell's environment, which the supervisor's may differ from."""
    for agent in hive.roster.all():
        if agent.archived or agent.error or hive.activity.of(agent.id).fault:
            continue  # It is archived, or has an alert already.
        try:
            if not os.path.isdir(agent.cwd):  # That is an alert, but its instructions can still be checked.
                system_prompt(hive, agent, with_team=False)
                continue
            require_ready(hive, agent)
        except HiveError as error:
            fix = error.fix or f"hive agent edit {agent.id}"
            yield Finding("agent", PROBLEM, f"{agent.id} cannot work: {error.text}", fix)
        else:
            ready = Finding("agent", OK, f"{agent.id} ({agent.provider}) is ready")
            paused = Finding("agent", NOTE, f"{ready.text}, but paused", f"hive resume {agent.id}")
            yield paused if agent.paused else ready


def _memory(hive: Parts) -> Iterator[Finding]:
    notes = [Finding("memory", NOTE, alert.text, alert.fix) for alert in hive.memory.findings()]
    yield from notes or [Finding("memory", OK, "search uses keywords and meaning")]


def _alerts(hive: Parts) -> Iterator[Finding]:
    for alert in alerts_of(hive):
        is_routine = alert.kind in ("question", "attention", "approval")
        yield Finding("needs you", NOTE if is_routine else PROBLEM, alert.text, alert.fix)


def _catch_up(hive: Parts) -> Iterator[Finding]:
    """With no supervisor up, every command routes and commits. What that puts right is not worth a finding."""
    if not (held := list(_held(hive, "commit.lock", "nothing is committed"))):
        hive.catch_up()
    yield from held


_CHECKS = [
    # The name, the check, and whether it must take a lock.
    ("files", _catch_up, True),
    ("git", _repository, False),
    ("locks", _git_locks, True),
    ("files", _missing_files, False),
    ("files", _untracked, False),
    ("disk", _disk, False),
    ("watching", _watches, False),
    ("supervisor", _supervisor, False),
    ("service", _service, True),
    ("log", _log, True),
    ("agent", _agents, True),
    ("fallback", clis.check_fallbacks, True),
    ("version", clis.check_programs, True),
    ("policy", policy.check, True),
    ("files", schemas.check, True),
    ("forge", forges.check, True),
    ("cluster", cluster.check, True),
    ("memory", _memory, True),
    ("needs you", _alerts, True),
]


def _run(hive: Parts, name: str, check: Callable[[Parts], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from check(hive)
    except (HiveError, OSError) as error:
        yield Finding(name, PROBLEM, f"this could not be checked: {cause_of(error)}", "fix that, and try again")


def examine(hive: Parts) -> list[Finding]:
    try:
        require_sqlite()
    except HiveError as error:  # Most of the checks need it.
        return [Finding("sqlite", PROBLEM, error.text, error.fix)]
    stuck = list(_run(hive, "locks", lambda hive: _held(hive, "hive.lock", "no mail moves")))
    if stuck:
        stuck.append(Finding("locks", NOTE, "the log, the agents and memory were not checked", "free the lock first"))
    results = (_run(hive, name, check) for name, check, takes_lock in _CHECKS if not (stuck and takes_lock))
    return list(itertools.chain(stuck, [Finding("sqlite", OK, f"version {sqlite3.sqlite_version}")], *results))


def repair(hive: Parts) -> list[Finding]:
    """Apply the safe fixes, and examine again. Only what is gone by then counts as fixed."""
    before = examine(hive)
    if not (tried := [(finding, finding.repair) for finding in before if finding.repair]):
        return before
    failures = []
    for finding, apply in tried:
        try:
            apply()
        except (HiveError, OSError) as error:
            failures.append(Finding(finding.check, PROBLEM, f"a fix failed: {cause_of(error)}", finding.fix))
    after = examine(hive)
    left = {finding.text for finding in after}
    fixed = [Finding(finding.check, FIXED, finding.text) for finding, _ in tried if finding.text not in left]
    return [*fixed, *failures, *(finding._replace(repair=None) for finding in after)]
