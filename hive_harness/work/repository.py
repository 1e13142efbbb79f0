"""Git in a user's repository. Their config applies, as for filters and merge drivers; hooks and signing do not."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.git import Confine, GitError, GitRunner, split_paths, unconfined, without_git_locations
from hive_harness.base.processes import wait_until
from hive_harness.base.text import one_line
from hive_harness.store.layout import AT_HIVE, HARNESS

MAIN = "hive/main"

# A hook or a key's passphrase must not keep an agent's work from being saved; `merge_check` is the gate.
_CONFIG = (
    *("commit.gpgSign=false", "merge.verifySignatures=false"),
    *("gc.auto=0", "maintenance.auto=false", "rerere.enabled=false", "merge.ff=true", "merge.autoStash=false"),
    *("core.quotePath=false", "diff.relative=false", "diff.ignoreSubmodules=dirty"),
)
_OUTPUT_KEPT = 6000
# The pipe on stdin closes when we end, however that happens, and the whole group goes with us.
_KILL_GROUP_ON_EXIT = 'exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec "$@" </dev/null 3<&-'


def _identity(author: str) -> dict[str, str]:
    fields = {"NAME": author, "EMAIL": author + AT_HIVE}
    return {f"GIT_{role}_{field}": value for role in ("AUTHOR", "COMMITTER") for field, value in fields.items()}


def environment_for(author: str) -> dict[str, str]:
    return without_git_locations(os.environ) | _identity(author)


class Checkout(NamedTuple):
    """One entry of `git worktree list`."""

    path: Path
    head: str | None
    branch: str | None


class Repository:
    """Not GitPython: it cannot read a SHA-256 repository, and would read an agent's worktree outside its sandbox."""

    def __init__(self, folder: Path, author: str = HARNESS, confine: Confine = unconfined) -> None:
        self.folder = folder
        self._runner = GitRunner(folder, _CONFIG, _identity(author), confine=confine)

    @classmethod
    def around(cls, cwd: Path) -> "Repository":
        """The repository that holds a folder. Raises HiveError if there is none, or it has no commit."""
        repository = cls(cwd)
        if not cwd.is_dir():
            raise HiveError(f"{cwd} is not a folder", fix="give the folder of a git repository")
        try:
            repository.git("rev-parse", "--show-toplevel")
        except GitError as error:
            if "not a git repository" not in error.stderr:
                raise
            raise HiveError(f"{cwd} is not a git repository", fix="run `git init` there, and commit") from None
        for marker in (folder / ".git" for folder in (cwd, *cwd.parents)):
            # Git never writes one there. It would apply another folder's config, which a sandbox may have written.
            if os.path.lexists(marker / "commondir"):
                raise HiveError(f"{marker / 'commondir'} redirects git", fix="find out who made it, and remove it")
        if not repository.commit_of("HEAD"):
            raise HiveError(f"the repository in {cwd} has no commit", fix="make a first commit there")
        return repository

    def git(self, *arguments: str | Path, stdin: str = "") -> str:
        return os.fsdecode(self._runner.run(*arguments, stdin=os.fsencode(stdin))).removesuffix("\n")

    def succeeds(self, *arguments: str | Path) -> bool:
        with contextlib.suppress(GitError):
            self.git(*arguments)
            return True
        return False

    def names(self, command: str, *arguments: str) -> list[str]:
        """The paths that a command prints, given `-z`."""
        return split_paths(self._runner.run(command, "-z", *arguments))

    def commit_of(self, name: str) -> str | None:
        with contextlib.suppress(GitError):
            return self.git("rev-parse", "-q", "--verify", f"{name}^{{commit}}")
        return None

    def head(self) -> str:
        return self.git("rev-parse", "HEAD")

    def changed_files(self, revisions: str) -> set[str]:
        return set(self.names("diff", "--name-only", "--no-renames", revisions))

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
        """Moving a branch that is checked out would leave that working tree out of step with it."""
        if busy := next((checkout for checkout in self.checkouts() if checkout.branch == MAIN), None):
            raise HiveError(f"{MAIN} is checked out in {busy.path}, so it cannot move", fix="switch branches there")

    def move_main(self, new: str, old: str) -> None:
        self.require_main_free()
        self.git("update-ref", f"refs/heads/{MAIN}", new, old)


def make_workdir(worktree: Path, folder: Path) -> None:
    """A link on the way to it would let whoever wrote the branch choose where programs run, and a sandbox may write."""
    if not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(worktree)):
        raise HiveError(f"{folder} leads out of its worktree by a link", fix="make it a real folder on the branch")
    folder.mkdir(parents=True, exist_ok=True)


class Shell(NamedTuple):
    """How the user's `worktree_setup` and `merge_check` are run."""

    env: Mapping[str, str]
    confine: Confine
    cancelled: Callable[[], bool]

    def run(self, command: str, cwd: Path, timeout: float) -> str | None:
        """Run a command to its end, and leave no process of its group. Gives what went wrong, if anything."""
        with tempfile.TemporaryFile() as output:
            env = {**self.env, "PWD": str(cwd)}
            argv = ["/bin/sh", "-c", _KILL_GROUP_ON_EXIT, "sh", *self.confine(["/bin/sh", "-c", command], cwd, env)]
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
            if status is None and self.cancelled():
                raise HiveError(f"`{one_line(command)}` was stopped before its end")
            start = max(os.fstat(output.fileno()).st_size - _OUTPUT_KEPT, 0)
            tail = os.pread(output.fileno(), _OUTPUT_KEPT, start).decode(errors="replace").strip()
        how = f"took over {timeout:g} s (check_timeout)" if status is None else f"exited with status {status}"
        return None if status == 0 else f"`{one_line(command)}` {how}\n{tail}".strip()
