"""Tasks whose files the user's git has put back to an earlier state."""

import contextlib
import functools
import json
from collections.abc import Mapping

from hive_harness.base.files import read_own
from hive_harness.mail.message import Act
from hive_harness.store.journal import Journal
from hive_harness.store.layout import Layout
from hive_harness.work.task_files import DOING, OPEN, Task


def repeats(journal: Journal, tasks: Mapping[str, Task]) -> dict[str, Task]:
    """Finished tasks that are open again. One that is reopened by hand has a new text: it has the answer too."""
    if not (reopened := {key: task for key, task in tasks.items() if task.owner and task.status in (OPEN, DOING)}):
        return {}
    sql = """SELECT task FROM assignments JOIN jobs ON jobs.id = request JOIN messages ON messages.id = answer
        WHERE task IN (SELECT value FROM json_each(?)) AND state = 'settled' AND messages.act = ?"""
    layout, done = journal.layout, journal.query(sql, json.dumps([*reopened]), str(Act.DONE))
    finished = (reopened[row[0]] for row in done)
    return {task.id: task for task in finished if _is_old(layout, task.file, read_own(layout.path(task.file)))}


@functools.lru_cache(100)
def _is_old(layout: Layout, path: str, text: bytes) -> bool:
    """Whether one commit gave a file this text, and a later one took it away."""
    from hive_harness.base.git import GitError
    from hive_harness.history.git import BRANCH_REF, Git, blob_id

    with contextlib.suppress(GitError):
        commits = Git(layout).run("log", "-2", "--format=%H", f"--find-object={blob_id(text)}", BRANCH_REF, "--", path)
        return len(commits.split()) > 1
    return False
