"""Bring back the events that the log has lost, so that no `seq` is used twice and no finished job runs again.

Only one thing takes the log back: moving main to before its events, as `git reset --hard` does.
"""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence

from hive_harness.base.files import move, read_own, size_of, write_atomic
from hive_harness.base.git import GitError
from hive_harness.history.commit_plan import paths_of
from hive_harness.history.git import BRANCH_REF, REFLOG_MESSAGE, Blob, Git
from hive_harness.store.events import AnyEvent, Event, MailMoved
from hive_harness.store.layout import BROKEN_MARK, HARNESS, HUMAN, LOG, LOG_SEGMENTS, Layout, inbox_of
from hive_harness.store.log import EventLog, events_in

_LOG_FILES = (LOG, f"{LOG_SEGMENTS}/")
_CONFLICT_MARK = re.compile(rb"(?m)^<<<<<<< ")
_IN_A_SHARD = re.compile("/[0-9]{6}/")
_UNTRACKED_IN_STASH = "refs/stash^3"


def recover_log(layout: Layout, log: EventLog, kept: bytes) -> list[Event]:
    """Put the log right after someone else has changed it. `kept` is its newest file as the hive last had it.

    Hold the journal's lock. Gives the events to log next.
    """
    git, files, dropped = Git(layout), {}, None
    # Mail must flow while git is broken; the committer is the one that reports that.
    with contextlib.suppress(GitError):
        if commit := _dropped_tip(git):
            files, dropped = _log_only_in(git, commit), commit
    files |= {LOG: kept} if kept else {}
    known = [event for name in sorted(files, key=_newest_last) for event in events_in(files[name])]
    if known and not _continues(layout, log, known[-1]):
        present = set(map(_key, log.after(known[0]["seq"] - 1)))
        lost = [event for event in known if _key(event) not in present]
        if dropped and (undone := _follow_main_back(git, log, dropped, lost)):
            return list(_set_aside_repeats(layout, undone, dropped))
        _write_back(git, layout, log, files)
        _restore_mail(git, layout, lost)
    restore_log(layout, log)
    return []


def restore_log(layout: Layout, log: EventLog) -> None:
    """Restore the committed events that are no longer on disk, and leave a report. Hold the journal's lock."""
    git = Git(layout)
    with contextlib.suppress(GitError):
        # The commit that the cursor names, not the tip: the tip may be the user's revert of the log.
        cursor = git.cursor(git.tip() if git.exists() else None)
        committed = git.files_beside(cursor.commit, _LOG_FILES)
        # A trailer can be copied into any commit, so the committed log itself must be ahead too.
        behind = log.last_seq() < cursor.seq and _is_ahead(git, committed, log)
        # A missing newest file is no loss if the segments reach far enough: it was just rolled over.
        names = [name for name in committed if behind or (name != LOG and not size_of(layout.path(name)))]
        for name in sorted(names, key=_newest_last):
            _replace(layout, name, _content(git, committed[name]))


def _newest_last(name: str) -> tuple[bool, str]:
    """Also the order to write in: the newest file's stamp tells the journal to look again, should we be killed."""
    return name == LOG, name


def _key(event: AnyEvent) -> tuple[int, int]:
    """Tells an event from one that another copy of the hive has given the same number."""
    return event["seq"], event["ts"]


def _content(git: Git, blob: Blob) -> bytes:
    return git.run("cat-file", "blob", blob.id)


def _are_of_one_hive(events: Sequence[AnyEvent]) -> bool:
    return len({event["seq"] for event in events}) == len(set(map(_key, events)))


def _continues(layout: Layout, log: EventLog, last: Event) -> bool:
    """Whether the log on disk has this event, and was not merged with another's."""
    newest = read_own(layout.path(LOG))
    has_it = _key(last) in map(_key, [*(events := events_in(newest)), *log.after(last["seq"] - 1)[:1]])
    return has_it and _are_of_one_hive(events) and not _CONFLICT_MARK.search(newest)


def _is_ahead(git: Git, committed: Mapping[str, Blob], log: EventLog) -> bool:
    events = events_in(_content(git, committed[LOG])) if LOG in committed else []
    last = list(itertools.islice(log.newest_first(), 1))
    return bool(events) and log.last_seq() < events[-1]["seq"] and _are_of_one_hive([*events, *last])


def _recent_tips(git: Git, ref: str) -> Iterator[str]:
    """Where a ref has pointed, newest first, back to the harness's last commit."""
    for line in reversed(git.read(f"logs/{ref}").splitlines()):
        yield from line.split()[1:2]
        if line.endswith(f"\t{REFLOG_MESSAGE}"):
            return


def _dropped_tip(git: Git) -> str | None:
    """A commit that main was at, and no longer holds."""
    tip = git.tip() if git.exists() else None
    earlier = (commit for commit in _recent_tips(git, BRANCH_REF) if tip and commit != tip)
    return next((commit for commit in earlier if git.run("rev-list", "-1", commit, f"^{tip}", "--")), None)


def _log_only_in(git: Git, commit: str) -> dict[str, bytes]:
    theirs, ours = git.files_beside(commit, _LOG_FILES), git.files_beside(git.tip(), _LOG_FILES)
    return {name: _content(git, blob) for name, blob in theirs.items() if ours.get(name) != blob}


def _follow_main_back(git: Git, log: EventLog, dropped: str, lost: list[Event]) -> list[Event]:
    """Gives the events that the move of main has undone; none if it has undone no event's files."""
    tip, committed = git.tip(), git.cursor(dropped).seq
    # The log is committed last in each batch, so main may hold the files of events that its log lacks.
    since = git.cursor(tip).commit
    messages = git.run("rev-list", "--format=%B", str(tip), *([f"^{since}"] if since else []), "--")
    newest = max(map(int, re.findall(rb"(?m)^Hive-Event: ([0-9]+)$", messages)), default=0)
    standing = [event for event in lost if log.last_seq() < lost[0]["seq"] and event["seq"] <= newest]
    undone = lost[len(standing) :]
    if not any(paths_of(event) for event in undone if event["seq"] <= committed):
        return []
    if standing:
        log.append(standing)
    return undone


def _set_aside_repeats(layout: Layout, undone: list[Event], dropped: str) -> Iterator[MailMoved]:
    """Mail that is unread again, though an agent has worked on it, waits for the operator."""
    worked_on: dict[tuple[str, str], tuple[str, str | None]] = {}
    commits = [dropped]
    for event in undone:
        if event["kind"] == "turn_started":
            worked_on |= {(event["agent"], key): (event["subject"], event.get("job")) for key in event["messages"]}
        elif event["kind"] == "set_aside":  # As after an earlier reset, which took the turn's events.
            worked_on[event["agent"], event["id"]] = event["subject"], event.get("job")
            commits += event.get("rewound_from", [])
        elif event["kind"] == "handled" and event["agent"] != HUMAN:
            for key in event["ids"]:
                worked_on.setdefault((event["agent"], key), (event["subject"], key))
    for (owner, key), (subject, job) in worked_on.items():
        files = [f"{inbox_of(owner)}/{folder}{key}.json" for folder in ("", ".aside/")]
        if move(*map(layout.path, files)):
            yield MailMoved(
                kind="set_aside",
                actor=HARNESS,
                agent=owner,
                id=key,
                subject=subject,
                files=files,
                job=job,
                reason=f"{owner} had worked on it before git took the hive back from commit {dropped:.8}",
                rewound_from=sorted(set(commits)),
            )


def _write_back(git: Git, layout: Layout, log: EventLog, files: Mapping[str, bytes]) -> None:
    # A log that is just as main has it comes from a checkout or an abort, and is nothing to tell anyone about.
    is_routine = False
    with contextlib.suppress(GitError):
        found = read_own(layout.path(LOG))
        is_routine = files.get(LOG, b"").startswith(found) and 0 < git.cursor(git.tip()).seq <= log.last_seq()
    for name in sorted(files, key=_newest_last):
        _replace(layout, name, files[name], report=not is_routine)


def _restore_mail(git: Git, layout: Layout, events: Sequence[Event]) -> None:
    """Git takes files away with the events, if the user has committed them on another branch or stashed them."""
    last = {path: event["kind"] for event in events for path in paths_of(event)}
    lasting = (path for path, kind in last.items() if kind in ("message", "held") or _IN_A_SHARD.search(path))
    missing = {path for path in lasting if not os.path.lexists(layout.path(path))}
    for commit in dict.fromkeys([*_recent_tips(git, "HEAD"), _UNTRACKED_IN_STASH]):
        with contextlib.suppress(GitError):
            found = git.files_beside(commit, missing)
            for path in missing & found.keys():
                write_atomic(layout.path(path), _content(git, found[path]))
                missing.remove(path)


def _replace(layout: Layout, name: str, good: bytes, *, report: bool = True) -> None:
    if (found := read_own(layout.path(name))) != good:
        if report:
            write_atomic(_report_path(layout, name), found or f"{name} was missing or empty, and was restored.\n")
        write_atomic(layout.path(name), good)


def _report_path(layout: Layout, name: str) -> str:
    stem = layout.path(f"{name.replace('/', '-')}{BROKEN_MARK}{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}")
    numbered = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(path for path in numbered if not os.path.lexists(path))
