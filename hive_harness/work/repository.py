"""Git in a user's repository. Their config applies, as for filters and merge drivers; hooks and signing do not."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line
from hive_harness.history.git import GIT_PLACES, GitError
from hive_harness.store.layout import AT_HIVE, HARNESS

MAIN = "hive/main"

# A hook or a key's passphrase must not keep an agent's work from being saved; `merge_check` is the gate.
_CONFIG = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "commit.gpgSign=false", "merge.verifySignatures=false"),
    *("gc.auto=0", "maintenance.auto=false", "rerere.enabled=false", "merge.ff=true", "merge.autoStash=false"),
    *("core.quotePath=false", "diff.relative=false", "diff.ignoreSubmodules=dirty"),
)
_OUTPUT_KEPT = 6000
# The pipe on stdin closes when we end, however that happens, and the whole group goes with us.
_TETHERED = 'exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec "$@" </dev/null 3<&-'


Confine = Callable[[Sequence[str], Path, Mapping[str, str]], Sequence[str]]
"""Given a command, its folder and its environment: the command that runs it in an agent's sandbox."""


def unconfined(argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> Sequence[str]:
    return argv


def environment_for(author: str, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    env = {name: value for name, value in base.items() if name not in GIT_PLACES}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": author, f"GIT_{role}_EMAIL": author + AT_HIVE}
    return env


class Checkout(NamedTuple):
    """One entry of `git worktree list`."""

    path: Path
    head: str | None
    branch: str | None


class Repository:
    def __init__(self, folder: Path, author: str = HARNESS, confine: Confine = unconfined) -> None:
        self.folder, self._author, self._confine = folder, author, confine

    @classmethod
    def around(cls, cwd: Path) -> "Repository":
        """The repository that holds a folder. Raises HiveError if there is none, or it has no commit."""
        repository = cls(cwd)
        if not cwd.is_dir():
            raise HiveError(f"{cwd} is not a folder", fix="give the folder of a git repository")
        try:
            repository.git("rev-parse", "--show-toplevel")
        except GitError as error:
            if "not a git repository" not in str(error):
                raise
            raise HiveError(f"{cwd} is not a git repository", fix="run `git init` there, and commit") from None
        for marker in (folder / ".git" for folder in (cwd, *cwd.parents)):
            # Git makes none there. It would put another folder's config in force, which a sandbox may have written.
            if os.path.lexists(marker / "commondir"):
                raise HiveError(f"{marker / 'commondir'} leads git elsewhere", fix="look at who made it, and remove it")
        if not repository.commit_of("HEAD"):
            raise HiveError(f"the repository in {cwd} has no commit", fix="make a first one")
        return repository

    def git(self, *arguments: str | Path, stdin: str = "") -> str:
        done = self._run(arguments, stdin)
        if done.returncode:
            cause = one_line(os.fsdecode(done.stderr or done.stdout), 400) or f"exit status {done.returncode}"
            raise GitError(f"`git {arguments[0]}` failed in {self.folder}: {cause}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def succeeds(self, *arguments: str | Path) -> bool:
        return self._run(arguments, "").returncode == 0

    def names(self, *arguments: str) -> list[str]:
        """The paths that a command prints, given `-z`."""
        return list(filter(None, self.git(arguments[0], "-z", *arguments[1:]).split("\0")))

    def _run(self, arguments: tuple[str | Path, ...], stdin: str) -> subprocess.CompletedProcess[bytes]:
        env = environment_for(self._author) | {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        command = ["git", *(part for setting in _CONFIG for part in ("-c", setting)), "-C", self.folder, *arguments]
        argv = self._confine(list(map(str, command)), self.folder, env)
        return subprocess.run(argv, env=env, input=os.fsencode(stdin), capture_output=True, check=False)

    def commit_of(self, name: str) -> str | None:
        return os.fsdecode(self._run(("rev-parse", "-q", "--verify", f"{name}^{{commit}}"), "").stdout).strip() or None

    def tip_of(self, branch: str) -> str | None:
        return self.commit_of(f"refs/heads/{branch}")

    def contains(self, newer: str, older: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", older, newer)

    def path(self, option: str) -> Path:
        """`--git-dir`, `--git-common-dir` or `--show-toplevel`."""
        return Path(os.path.realpath(self.folder / self.git("rev-parse", option)))

    def uncommitted(self) -> list[str]:
        # As a flag, which `.gitmodules` cannot overrule: git would run in a nested repository, under its config.
        entries = self.names("status", "--porcelain", "--no-renames", "-uall", "--ignore-submodules=dirty")
        return [entry[3:] for entry in entries]

    def unmerged_paths(self) -> list[str]:
        return self.names("diff", "--name-only", "--diff-filter=U")

    def checkouts(self) -> list[Checkout]:
        found = []
        for block in self.git("worktree", "list", "--porcelain").split("\n\n"):
            facts = dict(line.partition(" ")[::2] for line in block.split("\n") if line)
            branch = facts.get("branch", "").removeprefix("refs/heads/") or None
            found.append(Checkout(Path(os.path.realpath(facts.get("worktree", ""))), facts.get("HEAD"), branch))
        return found

    def ensure_branch(self, branch: str, start: str) -> None:
        # Tried before it is looked for, as another agent's runner may be making it at this moment.
        if not self.succeeds("branch", "--no-track", branch, start) and not self.tip_of(branch):
            self.git("branch", "--no-track", branch, start)

    def require_main_free(self) -> None:
        """It must never move under the feet of a working tree."""
        if busy := next((checkout for checkout in self.checkouts() if checkout.branch == MAIN), None):
            raise HiveError(
                f"{MAIN} is checked out in {busy.path}, so it cannot move", fix="switch to another branch there"
            )

    def move_main(self, new: str, old: str) -> None:
        self.require_main_free()
        self.git("update-ref", f"refs/heads/{MAIN}", new, old)


def make_workdir(worktree: Path, folder: Path) -> None:
    """A link on the way to it would let whoever wrote the branch choose where programs run, and a sandbox may write."""
    if not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(worktree)):
        raise HiveError(f"{folder} leads out of its worktree by a link", fix="make it a real folder on the branch")
    folder.mkdir(parents=True, exist_ok=True)


def run_step(
    command: str, cwd: Path, env: Mapping[str, str], timeout: float, cancelled: Callable[[], bool], confine: Confine
) -> str | None:
    """Run one of the user's commands to its end, and leave none of its group. Gives what went wrong, if anything."""
    with tempfile.TemporaryFile() as output:
        env = {**env, "PWD": str(cwd)}
        argv = ["/bin/sh", "-c", _TETHERED, "sh", *confine(["/bin/sh", "-c", command], cwd, env)]
        process = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output, process_group=0
        )
        deadline = time.monotonic() + timeout
        try:
            while process.returncode is None and not cancelled() and time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
            status = process.returncode
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        if status is None and cancelled():
            raise HiveError(f"`{one_line(command)}` was stopped before its end")
        start = max(os.fstat(output.fileno()).st_size - _OUTPUT_KEPT, 0)
        said = os.pread(output.fileno(), _OUTPUT_KEPT, start).decode(errors="replace").strip()
    how = f"took over {timeout:g} s (check_timeout)" if status is None else f"exited with status {status}"
    return None if status == 0 else f"`{one_line(command)}` {how}\n{said}".strip()
