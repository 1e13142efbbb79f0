"""Run the user's `worktree_setup` and `merge_check`."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.git import Confine
from hive_harness.base.processes import wait_until
from hive_harness.base.text import one_line

_OUTPUT_KEPT = 6000
# The pipe on stdin closes when we end, however that happens, and the whole group goes with us.
_KILL_GROUP_ON_EXIT = 'exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec "$@" </dev/null 3<&-'
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
_KILLED = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGKILL, 128 + signal.SIGTERM)
_SYNTAX_ERROR = re.compile(r"^bash: -c: line \d+: ", re.MULTILINE)
_NO_SUCH_MODULE = re.compile(r"^\S*python[\d.]*: No module named .*\Z", re.MULTILINE)
_NO_SUCH_FILE = re.compile(r"^bash: .*: No such file or directory$", re.MULTILINE)
_SOURCES = re.compile(r"(?:^|[;&|({\n])\s*(?:source|\.)\s")


class StoppedError(HiveError):
    """A command was ended because its caller is stopping. That says nothing about what it checks."""


class Failure(NamedTuple):
    summary: str
    output: str = ""
    has_started: bool = True  # If not, the command never got as far as looking at the project.
    was_killed: bool = False  # From outside, as when memory runs short. Then it is worth another try.

    def __str__(self) -> str:
        return f"{self.summary}\n{self.output}".strip()

    def in_one_line(self) -> str:
        last_lines = one_line(" ".join(self.output.splitlines()[-3:]), 300)
        return f"{self.summary} ({last_lines})" if last_lines else self.summary


class Shell(NamedTuple):
    env: Mapping[str, str]
    confine: Confine
    cancelled: Callable[[], bool]
    on_output: Callable[[str], None] = lambda tail: None  # Gets the end of each command's output.

    def run(self, command: str, cwd: Path, timeout: float) -> Failure | None:
        """Run a command to its end, and leave no process of its group. Raises StoppedError."""
        # Bash, as the commands are written and tried in it: Debian's `sh` has no `source`.
        bash = shutil.which("bash") or shutil.which("bash", path=os.defpath) or "/bin/sh"
        with tempfile.TemporaryFile() as output:
            env = {**self.env, "PWD": str(cwd)}
            argv = ["/bin/sh", "-c", _KILL_GROUP_ON_EXIT, "sh", *self.confine([bash, "-c", command, "bash"], cwd, env)]
            process = subprocess.Popen(
                argv, cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output, process_group=0
            )
            try:
                wait_until(lambda: process.poll() is not None or self.cancelled(), timeout)
                status = process.returncode
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
            if status != 0 and self.cancelled():
                raise StoppedError(f"`{one_line(command)}` was stopped before its end")
            start = max(os.fstat(output.fileno()).st_size - _OUTPUT_KEPT, 0)
            tail = os.pread(output.fileno(), _OUTPUT_KEPT, start).decode(errors="replace").strip()
        self.on_output(tail)
        if status == 0:
            return None
        how = f"took over {timeout:g} s (check_timeout)" if status is None else f"exited with status {status}"
        return Failure(f"`{one_line(command)}` {how}", tail, _has_started(command, status, tail), status in _KILLED)


def _has_started(command: str, status: int | None, output: str) -> bool:
    signs = [_SYNTAX_ERROR, _NO_SUCH_MODULE, *([_NO_SUCH_FILE] if _SOURCES.search(command) else [])]
    return status not in (_NOT_EXECUTABLE, _NOT_FOUND) and not any(sign.search(output) for sign in signs)
