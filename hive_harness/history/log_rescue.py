"""Bring the log back from git when it has lost events, so that no `seq` is ever used twice."""

import contextlib
import itertools
import os
import time

from hive_harness.base.files import read_own, size_of, write_atomic
from hive_harness.base.git import GitError
from hive_harness.history.git import Blob, Git
from hive_harness.store.layout import BROKEN_MARK, LOG, LOG_SEGMENTS, Layout
from hive_harness.store.log import EventLog, parse_event


def restore_log(layout: Layout, log: EventLog) -> None:
    """Restore the committed events that are no longer on disk, and leave a report. Hold the journal's lock."""
    git = Git(layout)
    # Mail must flow while git is broken; the committer is the one that reports that.
    with contextlib.suppress(GitError):
        # The commit that the cursor names, not the tip: the tip may be the user's revert of the log.
        cursor = git.cursor(git.tip() if git.exists() else None)
        committed = git.files_beside(cursor.commit, [LOG, f"{LOG_SEGMENTS}/"])
        on_disk = log.last_seq()
        # A trailer can be copied into any commit, so the committed log itself must be ahead too.
        behind = on_disk < cursor.seq and on_disk < _last_seq(git, committed)
        # A missing newest file is no loss if the segments reach far enough: it was just rolled over.
        names = [name for name in committed if behind or (name != LOG and not size_of(layout.path(name)))]
        # The newest file last: its stamp tells the journal to look again, should we be killed half-way.
        for name in sorted(names, key=lambda name: name == LOG):
            good, found = git.run("cat-file", "blob", committed[name].id), read_own(layout.path(name))
            if found != good:
                note = f"{name} was missing or empty, and was restored from commit {cursor.commit}.\n"
                write_atomic(_report_path(layout, name), found or note)
                write_atomic(layout.path(name), good)


def _last_seq(git: Git, files: dict[str, Blob]) -> int:
    lines = git.run("cat-file", "blob", files[LOG].id).splitlines() if LOG in files else []
    return next((event["seq"] for event in map(parse_event, reversed(lines)) if event), 0)


def _report_path(layout: Layout, name: str) -> str:
    stem = layout.path(f"{name.replace('/', '-')}{BROKEN_MARK}{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}")
    numbered = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(path for path in numbered if not os.path.lexists(path))
