"""Tasks whose files the user's git has put back to an earlier state."""

import contextlib
import functools
import json

from hive_harness.base.files import read_own
from hive_harness.mail.message import Act
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import Layout
from hive_harness.work.task_files import DOING, OPEN, Task
from hive_harness.work.tasks import TaskFlow


class GuardedTaskFlow(TaskFlow):
    def advance(self) -> dict[str, Task]:
        with self._journal.locked():
            return self.files.all() if self._journal.frozen else super().advance()

    def _wake_owners(self, tasks: dict[str, Task]) -> None:
        repeats = self._repeats(tasks)
        super()._wake_owners({key: task for key, task in tasks.items() if key not in repeats})

    def alerts(self) -> list[Alert]:
        alerts = super().alerts()
        with self._journal.locked():
            for key, task in self._repeats(self.files.all()).items():
                text = f"task {key} was done, and git has brought back its earlier file: {task.title}"
                fix = f"hive task done {key} (or, to run it again, hive task assign {key} {self.mailbox_of(task)})"
                alerts.append(Alert("task", text, fix, task=key))
        return alerts

    def _repeats(self, tasks: dict[str, Task]) -> dict[str, Task]:
        """Finished tasks that are open again. One that is reopened by hand has a new text: it has the answer too."""
        if not (reopened := {key: task for key, task in tasks.items() if task.owner and task.status in (OPEN, DOING)}):
            return {}
        sql = """SELECT task FROM assignments JOIN jobs ON jobs.id = request JOIN messages ON messages.id = answer
            WHERE task IN (SELECT value FROM json_each(?)) AND state = 'settled' AND messages.act = ?"""
        layout, done = self._journal.layout, self._journal.query(sql, json.dumps([*reopened]), str(Act.DONE))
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
