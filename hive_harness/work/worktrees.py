"""An agent's own worktree and branch. Nothing here deletes a file or a commit of the agent's."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.base.errors import HiveError
from hive_harness.base.files import UnreadableError, read_regular, remove, write_if_missing
from hive_harness.base.git import Confine, GitError
from hive_harness.base.text import one_line, well_formed
from hive_harness.store.events import AgentChanged
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, branch_of
from hive_harness.work.repository import MAIN, Repository, Shell, make_workdir

_PARKED = ".parked"
_SET_UP_MARK = "hive-set-up"
_STALE_LOCK = 30
_MERGING, _REBASING = ("MERGE_HEAD",), ("rebase-merge", "rebase-apply")
_CONFLICT_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)
# Left on disk even where the project forgets to ignore them: they would only conflict, or leak.
_NEVER_ADDED = ("__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", "node_modules/", ".venv/", ".env")


class Worktree:
    """Its methods raise HiveError."""

    def __init__(self, journal: Journal, agent: Agent, confine: Confine) -> None:
        self._journal, self._agent, self._confine = journal, agent, confine
        self.path, self.branch = journal.layout.worktree(agent.id), branch_of(agent.id)
        # Git can be made to run programs by what is in a working tree, so it runs in the agent's sandbox.
        self._own, self._outside = Repository(self.path, agent.id, confine), Repository(self.path)

    def _is_intact(self) -> bool:
        """Without its own `.git`, git would take a repository around the home for it.

        With a copy of another checkout's, its files would be committed to that one's branch. Without an index, its
        checkout was cut short, and a commit would delete every file that had not arrived.
        """
        with contextlib.suppress(GitError, FileNotFoundError):
            if (self.path / ".git").is_file() and ((folder := self._git_folder()) / "index").exists():
                made_for = (folder / os.fsdecode((folder / "gitdir").read_bytes())).parent
                return not made_for.exists() or made_for.samefile(self.path)  # The home may have been moved.
        return False

    def _git_folder(self) -> Path:
        return self._outside.path("--git-dir")

    def prepare(self, env: Mapping[str, str], cancelled: Callable[[], bool], *, catch_up: bool) -> None:
        """Create it if it is missing, and get it ready for a turn."""
        project = Repository.around(self._agent.cwd)
        project.ensure_branch(MAIN, "HEAD")
        self.save("Keep what an earlier turn left")
        if not self._belongs_to(project):
            self._create(project)
        folder = self._git_folder()
        # A conflict is left for `hive merge` to send back, so that a turn never starts in the middle of one.
        merge = "merge", "-m", f"Catch up with {MAIN}", f"refs/heads/{MAIN}"
        if catch_up and not _is_mid_operation(folder) and not self._own.succeeds(*merge):
            self._own.succeeds("merge", "--abort")
        workdir = workdir_of(self._journal.layout, self._agent)
        make_workdir(self.path, workdir)
        mark, settings = folder / _SET_UP_MARK, self._agent.settings
        if (command := settings.worktree_setup) and not os.path.lexists(mark):
            if failure := Shell(env, self._confine, cancelled).run(command, workdir, settings.check_timeout):
                raise HiveError(f"its worktree_setup failed: {one_line(failure, 500)}", fix="correct that command")
            write_if_missing(mark, "")

    def _belongs_to(self, project: Repository) -> bool:
        return self._is_intact() and self._outside.path("--git-common-dir") == project.path("--git-common-dir")

    def start_over(self) -> None:
        """Put the branch back on `hive/main`. What it had beyond that is kept on a branch of its own."""
        project = Repository.around(self._agent.cwd)
        if self._belongs_to(project):
            self.save("Keep what an earlier turn left", alone=True)
            if self.uncommitted() or _is_mid_operation(self._git_folder()):
                self._move_aside()
        tip, main = project.tip_of(self.branch), project.tip_of(MAIN)
        if not tip or not main or project.contains(main, tip):
            return
        project.ensure_branch(name := f"{self.branch}-kept-{tip[:8]}", tip)
        if self._belongs_to(project):
            self._own.git("checkout", "--quiet", "-B", self.branch, main)
        else:
            project.git("update-ref", f"refs/heads/{self.branch}", main, tip)
        self._log_change(f"starts again from {MAIN}; its earlier work is kept on {name}")

    def _create(self, project: Repository) -> None:
        if os.path.lexists(self.path):
            self._move_aside()
        for path, head, branch in project.checkouts():
            if path == self.path.resolve() and head and not branch:  # Deleted by hand, with a commit on no branch.
                self._keep_on_branch(project, head)
            elif branch == self.branch and path != self.path.resolve() and path.exists():
                raise HiveError(f"{self.branch} is checked out in {path}", fix="switch branches there")
        project.ensure_branch(self.branch, f"refs/heads/{MAIN}")
        self.path.parent.mkdir(exist_ok=True)
        project.git("worktree", "add", "--quiet", "--force", "--force", self.path, self.branch)
        left_out = "; the uncommitted changes there are not in it" if project.uncommitted() else ""
        self._log_change(f"gets a worktree of {self._agent.cwd}{left_out}")

    def _move_aside(self) -> None:
        """Move a worktree of another repository, or a folder that is none, out of the way, ignored files and all."""
        target = self.path.parent / _PARKED / f"{self._agent.id}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        target.parent.mkdir(exist_ok=True)
        is_worktree = self._is_intact()
        if is_worktree:
            self._own.succeeds("checkout", "--quiet", "--detach")
        self.path.rename(target)
        if is_worktree:
            Repository(target).succeeds("worktree", "repair")
        self._log_change(f"has its old worktree kept in {target}")

    def save(self, subject: str, turn_id: str | None = None, *, alone: bool = False) -> str | None:
        """Commit what is there, under the agent's name. `alone` says that none of its processes is left.

        Gives the reason if something had to stay uncommitted, in the worktree.
        """
        if not self.path.exists():
            return None
        if not self._is_intact():
            return f"its worktree has lost its link to git, which `git worktree repair` in {self._agent.cwd} restores"
        lock = (folder := self._git_folder()) / "index.lock"
        with contextlib.suppress(FileNotFoundError):
            if alone or abs(time.time() - lock.stat().st_mtime) > _STALE_LOCK:
                remove(lock)
        if _is_mid_operation(folder, _REBASING):
            return "a rebase is unfinished"
        is_merging = _is_mid_operation(folder, _MERGING)
        staged = self._own.names("diff", "--name-only", "--cached", "-G^<<<<<<< ") if is_merging else []
        conflicts = self._own.unmerged_paths() + staged
        if unresolved := next((name for name in conflicts if _has_markers(self.path / name)), None):
            return f"{unresolved} still has conflict markers"
        off_branch = self._own.git("branch", "--show-current") != self.branch
        if off_branch and (head := self._own.commit_of("HEAD")):
            # It may have checked out `hive/main`, or a branch of the user's. Our commit must move neither.
            self._own.git("update-ref", "--no-deref", "HEAD", head)
        self._own.git("add", "--update")
        untracked = self._untracked()
        # A name that ends in a slash is a repository of its own, which a commit could only point to.
        if new := [name for name in untracked if not name.endswith("/")]:
            self._own.git("update-index", "--add", "--replace", "-z", "--stdin", stdin="\0".join([*new, ""]))
        if is_merging or not self._own.succeeds("diff", "--cached", "--quiet"):
            trailer = f"\n\nHive-Turn: {turn_id}" if turn_id else ""
            message = f"{one_line(subject, 100) or 'Work'}{trailer}\n"
            self._own.git("commit", "--quiet", "--cleanup=verbatim", "-F", "-", stdin=message)
        if off_branch:
            self._return_to_branch()
        return next((f"{name} is a repository of its own" for name in untracked if name.endswith("/")), None)

    def _return_to_branch(self) -> None:
        """An agent may have left its branch. What it committed elsewhere joins that branch, or gets one of its own."""
        if not (head := self._own.commit_of("HEAD")):
            return
        tip = self._own.tip_of(self.branch)
        if not tip or not self._own.contains(head, tip):  # With no tip, the user has renamed the branch away.
            self._keep_on_branch(self._own, head)
            head = tip or self._own.tip_of(MAIN) or head
        self._own.git("checkout", "--quiet", "-B", self.branch, head)

    def _keep_on_branch(self, repository: Repository, commit: str) -> None:
        if not repository.git("for-each-ref", "--count=1", "--contains", commit, "refs/heads"):
            repository.git("branch", name := f"{self.branch}-rescued-{commit[:8]}", commit)
            self._log_change(f"left a commit on no branch; it is kept on {name}")

    def uncommitted(self) -> list[str]:
        with contextlib.suppress(GitError):
            if self._is_intact():
                return self._own.names("diff", "--name-only", "HEAD") + self._untracked()
        return []

    def _untracked(self) -> list[str]:
        return self._own.names("ls-files", "--others", "--exclude-standard", *(f"-x{name}" for name in _NEVER_ADDED))

    def _log_change(self, change: str) -> None:
        self._journal.append(
            AgentChanged(kind="worktree_changed", actor=HARNESS, agent=self._agent.id, change=well_formed(change))
        )


def _is_mid_operation(git_folder: Path, names: tuple[str, ...] = _MERGING + _REBASING) -> bool:
    return any((git_folder / name).exists() for name in names)


def _has_markers(path: Path) -> bool:
    try:
        return bool(_CONFLICT_MARKER.search(read_regular(path, 2**26)))
    except (OSError, UnreadableError):
        return False
