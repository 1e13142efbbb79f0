"""An agent's own worktree and branch. Nothing here deletes a commit, or a file that is the agent's work."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import checkout_of, workdir_of
from hive_harness.base.errors import HiveError
from hive_harness.base.files import list_names, remove, write_if_missing
from hive_harness.base.git import Confine, GitError
from hive_harness.base.locks import FileLock
from hive_harness.base.platforms import process_errors
from hive_harness.base.processes import wait_until
from hive_harness.base.text import one_line, well_formed
from hive_harness.store.events import AgentChanged, Event
from hive_harness.store.layout import HARNESS, SETTINGS, Layout, branch_of, kept_branch
from hive_harness.work import checkouts, own_tree
from hive_harness.work.repository import Repository
from hive_harness.work.saving import UnsavedError, WorkingTree, digest
from hive_harness.work.shell import Shell
from hive_harness.work.submodules import all_changes, check_out_all, stage_all, submodules_of, unsaved
from hive_harness.work.worktree_notes import notes_in

_PARKED = ".parked"
_SET_UP_MARK = "hive-set-up"
_STALE_LOCK = 30
_CLOCK_TICK = 0.02  # A file's time may lag the clock by as much.


class EventSink(Protocol):
    """The journal, or on a node what stands in for it."""

    layout: Layout

    def append(self, event: Event, /) -> object: ...


class Saved(NamedTuple):
    left_out: list[str]  # Untracked files that are not committed on purpose, and that the operator should know of.
    trouble: HiveError | None = None  # Why some of the agent's work is not on its branch.


class Worktree:
    """Its methods raise HiveError."""

    def __init__(self, journal: EventSink, agent: Agent, confine: Confine) -> None:
        self._journal, self._agent, self._confine = journal, agent, confine
        self.path, self.branch = journal.layout.worktree(agent.id), branch_of(agent.id)
        self._main = agent.integration_branch
        # Git can be made to run programs by what is in a working tree, so it runs in the agent's sandbox.
        self._own, self._outside = Repository(self.path, agent.id, confine), Repository(self.path)

    def git_folder(self) -> Path | None:
        """None unless the worktree is sound. Its links are repaired first, if the home or the project was moved.

        Without its own `.git`, git would take a repository around the home for it. With a copy of another checkout's,
        its files would be committed to that one's branch. Without an index, its checkout was cut short, and a commit
        would delete every file that had not arrived.
        """
        if not (self.path / ".git").is_file():
            return None
        with contextlib.suppress(HiveError, FileNotFoundError, PermissionError):
            try:
                folder = self._outside.path("--git-dir")
            except GitError:
                self._repair()
                folder = self._outside.path("--git-dir")
            made_for = (folder / os.fsdecode((folder / "gitdir").read_bytes())).parent
            if not made_for.exists():
                self._outside.worktree("repair")
            elif not made_for.samefile(self.path):
                return None
            return folder if (folder / "index").exists() else None
        return None

    def _repair(self) -> None:
        project = Repository.around(self._agent.cwd)
        with contextlib.suppress(GitError):
            project.worktree("repair", self.path)

    def _belongs_to(self, project: Repository) -> bool:
        return bool(self.git_folder()) and self._outside.shared_folder() == project.shared_folder()

    def require_own_branch(self, project: Repository) -> None:
        """Another hive's agent of the same id would have the same branch, under other checks."""
        for path, _, _ in project.checkouts():
            other = Layout(path.parent.parent)
            is_twin = path == other.worktree(self._agent.id) and path != self.path.resolve()
            if is_twin and path.exists() and os.path.exists(other.path(SETTINGS)):
                fix = "give this agent another id, or give this hive its own clone of the repository"
                raise HiveError(f"{self.branch} belongs to another hive, in {other.home}", fix=fix)

    def prepare(self, env: Mapping[str, str], cancelled: Callable[[], bool], *, catch_up: bool) -> None:
        """Create it if it is missing, and get it ready for a turn."""
        project = Repository.around(self._agent.cwd)
        project.ensure_branch(self._main, self._agent.member_of.base if self._agent.member_of else "HEAD")
        is_saved = not self.save("Keep what an earlier turn left").trouble
        if not self._belongs_to(project):
            self._create(project)
            is_saved = True
        folder = self._outside.path("--git-dir")
        self._check_out_submodules(folder)
        if catch_up and (obstacle := self.catch_up()):
            self._log_change(f"has not caught up with {self._main}: {obstacle}")
        workdir = workdir_of(self._journal.layout, self._agent)
        checkouts.make_folder(self.path, workdir)
        if is_saved:  # Otherwise the agent's own changes would be taken for those of set-up.
            self._set_up(project, folder, workdir, Shell(env, self._confine, cancelled))
        own_tree.adapt(project.folder, self.path, workdir, env)

    def catch_up(self) -> str | None:
        """Merge the integration branch. Gives what is in the way, if anything.

        A conflict is left for `hive merge` to send back, so that no turn starts within one.
        """
        main = f"refs/heads/{self._main}"
        if not (folder := self.git_folder()) or self._own.contains("HEAD", main):
            return None
        with self._lock():
            tree = self._tree(folder)
            if tree.is_merging() or tree.is_rebasing() or self._own.current_branch() != self.branch:
                return "it is off its branch, or in a merge or a rebase"
            self._make_room(folder, tree, self._own.changed_files(f"HEAD...{main}"))
            try:
                self._own.git("merge", "-m", f"Catch up with {self._main}", main)
            except GitError as error:
                conflicts = self._own.unmerged_paths()
                self._own.succeeds("merge", "--abort")
                return f"it conflicts in {one_line(', '.join(conflicts))}" if conflicts else error.text
        self._check_out_submodules(folder)
        return None

    def _make_room(self, folder: Path, tree: WorkingTree, incoming: set[str]) -> None:
        """Git would refuse to overwrite the files that no save takes, and the worktree would never catch up."""
        with notes_in(folder) as notes:
            made = {name: notes.made.pop(name) for name in incoming & notes.made.keys()}
        for name in (name for name, left in made.items() if left == digest(self.path / name)):
            self._own.git("--literal-pathspecs", "checkout", "HEAD", "--", name)
        if in_the_way := incoming.intersection(tree.untracked()):
            parked = self._parking_place()
            for name in sorted(in_the_way - set(tree.changes().written)):
                (parked / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(parked / name)
                self._log_change(f"has its own {name} kept in {parked}, as {self._main} now has that file")

    def _check_out_submodules(self, folder: Path) -> None:
        if (self.path / ".gitmodules").exists():
            with contextlib.suppress(UnsavedError):  # That is the agent's to resolve, and the next save reports it.
                check_out_all(self._tree(folder))

    def _lock(self) -> FileLock:
        """A merge may save the worktree just as its runner starts a turn."""
        (folder := self._journal.layout.agent_run(self._agent.id)).mkdir(parents=True, exist_ok=True)
        return FileLock(folder / "worktree.lock")

    def _set_up(self, project: Repository, folder: Path, workdir: Path, shell: Shell) -> None:
        settings = self._agent.settings
        is_due = bool(settings.worktree_setup) and not os.path.lexists(folder / _SET_UP_MARK)
        with notes_in(folder) as notes:
            if not notes.has_included:
                notes.made |= dict.fromkeys(checkouts.copy_included(project, self.path), "")
            notes.has_included, notes.is_setting_up = True, is_due
        if is_due:
            failure = shell.run(settings.worktree_setup, workdir, settings.check_timeout)
            self._tree(folder)
            if failure:
                raise HiveError(f"its worktree_setup failed: {failure.in_one_line()}", fix="correct that command")
            write_if_missing(folder / _SET_UP_MARK, "")

    def _tree(self, folder: Path) -> WorkingTree:
        """If set-up has just run, even one that was killed, all that has changed is noted as its work."""
        checkout = checkout_of(self._agent)
        with notes_in(folder) as notes:
            if notes.is_setting_up:
                notes.made |= all_changes(WorkingTree(self._own, checkout, {}))
                notes.is_setting_up = False
        upstream = None
        if (self.path / ".gitmodules").exists():
            with contextlib.suppress(GitError):
                merging = ["MERGE_HEAD"] * (folder / "MERGE_HEAD").exists()
                upstream = self._own.git("merge-base", f"refs/heads/{self._main}", "HEAD", *merging)
        return WorkingTree(self._own, checkout, notes.made, upstream, folder)

    def start_over(self, start: str) -> None:
        """Put the branch back on a commit. What it had beyond that is kept on a branch of its own."""
        project = Repository.around(self._agent.cwd)
        self.require_own_branch(project)
        if self._belongs_to(project) and (folder := self.git_folder()):
            self.save("Keep what an earlier turn left", alone=True)
            with notes_in(folder) as notes:
                notes.rescued = []
            if self.uncommitted() or (tree := self._tree(folder)).is_merging() or tree.is_rebasing():
                self._move_aside()
        if not (tip := project.tip_of(self.branch)) or project.contains(start, tip):
            return
        project.ensure_branch(name := kept_branch(self.branch, tip), tip)
        if self._belongs_to(project):
            self._own.git("checkout", "--quiet", "--force", "-B", self.branch, start)
        else:
            project.git("update-ref", f"refs/heads/{self.branch}", start, tip)
        self._log_change(f"starts again from {self._main}; its earlier work is kept on {name}")

    def retire(self) -> Path | None:
        """Remove it, once no process of the agent is left. If its branch lacks anything, it is parked, at this path."""
        self._remove_if_never_filled()
        if not os.path.lexists(self.path):
            return None
        try:
            left_out, trouble = self.save("Keep what the agent left", alone=True)
        except HiveError as error:
            left_out, trouble = [], error
        if left_out or trouble:
            return self._move_aside()
        checkouts.discard(self._journal.layout, self.path)
        return None

    def _remove_if_never_filled(self) -> None:
        """A runner that was killed as it made the worktree has left nothing worth parking."""
        with contextlib.suppress(OSError):
            if not self.path.is_symlink() and os.listdir(self.path) in ([], [".git"]) and not self.git_folder():
                (self.path / ".git").unlink(missing_ok=True)
                self.path.rmdir()

    def _create(self, project: Repository) -> None:
        self.require_own_branch(project)
        self._remove_if_never_filled()
        if os.path.lexists(self.path):
            self._move_aside()
        for path, head, branch in project.checkouts():
            if path == self.path.resolve() and head and not branch:  # Deleted by hand, with a commit on no branch.
                self._keep_on_branch(project, head)
            elif branch == self.branch and path != self.path.resolve() and path.exists():
                raise HiveError(f"{self.branch} is checked out in {path}", fix="switch branches there")
        project.ensure_branch(self.branch, f"refs/heads/{self._main}")
        project.unlock(self.branch)
        checkouts.add_worktree(project, self._own, self.branch)
        left_out = "; the uncommitted changes there are not in it" if project.uncommitted() else ""
        self._log_change(f"gets a worktree of {self._agent.cwd}{left_out}")

    def _parking_place(self) -> Path:
        return self.path.parent / _PARKED / f"{self._agent.id}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"

    def _move_aside(self) -> Path:
        """Move a worktree of another repository, or a folder that is none, out of the way, ignored files and all."""
        (target := self._parking_place()).parent.mkdir(exist_ok=True)
        is_worktree = bool(self.git_folder())
        if is_worktree:
            self._own.succeeds("checkout", "--quiet", "--detach")
        self.path.rename(target)
        if is_worktree:
            Repository(target).succeeds("worktree", "repair")
        self._log_change(f"has its old worktree kept in {target}")
        return target

    def save(self, subject: str, turn_id: str | None = None, *, alone: bool = False) -> Saved:
        """Commit the agent's work, under its name. `alone` says that none of its processes is left."""
        if not self.path.exists():
            return Saved([])
        if not (folder := self.git_folder()):
            text = (
                f"its worktree has lost its link to git, which `git worktree repair` in {self._agent.cwd} may restore"
            )
            fix = f"try that, or send it mail: its next turn gets a new worktree, and this one is kept in {_PARKED}"
            return Saved([], UnsavedError(text, fix=fix))
        trailer = f"\n\nHive-Turn: {turn_id}" if turn_id else ""
        try:
            with self._lock():
                self._remove_stale_locks(folder, alone=alone)
                return Saved(self._save(folder, f"{one_line(subject, 100) or 'Work'}{trailer}\n"))
        except UnsavedError as error:
            return Saved([], error)

    def _save(self, folder: Path, message: str) -> list[str]:
        started = time.time() - _CLOCK_TICK
        tree, off_branch = self._tree(folder), self._own.current_branch() != self.branch
        if not off_branch and tree.is_clean():
            self._require_nothing_rescued(folder)
            return []
        tree.require_no_conflicts()
        if off_branch and (head := self._own.commit_of("HEAD")):
            # It may have checked out the integration branch, or a branch of the user's. Our commit must move neither.
            self._own.git("update-ref", "--no-deref", "HEAD", head)
        try:
            left_out = stage_all(tree, message)
        finally:  # What can be saved is, even if something else cannot.
            if tree.is_merging() or not self._own.commit_of("HEAD") or tree.staged():
                tree.commit(message)
            if off_branch:
                self._return_to_branch(folder)
        # What a program that is still running has written since is for the next save.
        changed = [] if tree.is_clean() else unsaved(tree)
        if missing := [name for name in changed if not _has_changed_since(self.path / name, started)]:
            raise UnsavedError(f"git did not take {one_line(', '.join(missing))}")
        self._require_nothing_rescued(folder)
        return left_out

    def snapshot(self) -> str | None:
        """A commit of the work as it lies, conflict markers and all. Neither the worktree nor a branch changes."""
        if not (folder := self.git_folder()):
            return None
        with self._lock(), notes_in(folder) as notes:
            copy = self._own.with_index(folder / "hive-snapshot-index")
            copy.git("read-tree", "HEAD")
            tree = WorkingTree(copy, checkout_of(self._agent), notes.made)
            tree.stage(tree.changes())
            if not tree.staged():
                return copy.head()
            return copy.git("commit-tree", "-p", "HEAD", "-m", "Keep what could not be saved", copy.git("write-tree"))

    def _remove_stale_locks(self, folder: Path, *, alone: bool) -> None:
        self._outside.unlock(self.branch)
        for lock in (*folder.glob("*.lock"), *self._submodule_locks()):
            with contextlib.suppress(FileNotFoundError):
                is_old = abs(time.time() - lock.stat().st_mtime) > _STALE_LOCK
                if alone or is_old or wait_until(lambda: not _is_git_running_in(self.path), 2):
                    remove(lock)

    def _submodule_locks(self) -> Iterator[Path]:
        if (self.path / ".gitmodules").exists():
            for submodule in submodules_of(WorkingTree(self._own, self._agent.cwd, {})):
                if not (git_folder := self.path / submodule.path / ".git").is_symlink():
                    yield from git_folder.glob("*.lock")

    def _return_to_branch(self, folder: Path) -> None:
        """An agent may have left its branch. What it committed elsewhere joins that branch, or gets one of its own."""
        if not (head := self._own.commit_of("HEAD")):
            return
        tip = self._own.tip_of(self.branch)
        if not tip or not self._own.contains(head, tip):  # With no tip, the user has renamed the branch away.
            if (name := self._keep_on_branch(self._own, head)) and tip:
                with notes_in(folder) as notes:
                    notes.rescued.append(name)
            head = tip or self._own.tip_of(self._main) or head
        self._own.git("checkout", "--quiet", "-B", self.branch, head)

    def _keep_on_branch(self, repository: Repository, commit: str) -> str | None:
        """Gives the name of the branch, if it needed one."""
        if repository.is_on_a_branch(commit):
            return None
        repository.git("branch", name := f"{self.branch}-rescued-{commit[:8]}", commit)
        self._log_change(f"left a commit on no branch; it is kept on {name}")
        return name

    def _require_nothing_rescued(self, folder: Path) -> None:
        with notes_in(folder) as notes:
            tips = {name: self._own.tip_of(name) for name in notes.rescued}
            notes.rescued = [name for name, tip in tips.items() if tip and not self._own.contains("HEAD", tip)]
        for name in notes.rescued:
            fix = f"take it with `{self._outside.command(f'merge {name}')}`, or rename or delete that branch"
            raise UnsavedError(f"what it did off its branch is on {name}", fix=fix)

    def uncommitted(self) -> list[str]:
        """The agent's work that is not committed."""
        with contextlib.suppress(HiveError):
            if folder := self.git_folder():
                with self._lock(), notes_in(folder) as notes:
                    return [] if notes.is_setting_up else unsaved(self._tree(folder))
        return []

    def _log_change(self, change: str) -> None:
        self._journal.append(
            AgentChanged(kind="worktree_changed", actor=HARNESS, agent=self._agent.id, change=well_formed(change))
        )


def parked_worktrees(layout: Layout) -> dict[Path, str]:
    """Each with the id of its agent, which its name has before the date, the time and a random part."""
    return {layout.worktree(_PARKED) / name: name.rsplit("-", 3)[0] for name in list_names(layout.worktree(_PARKED))}


def _has_changed_since(path: Path, moment: float) -> bool:
    """For a file that is gone, its folder tells."""
    return next(one for one in (path, *path.parents) if os.path.lexists(one)).lstat().st_ctime >= moment


def _is_git_running_in(folder: Path) -> bool:
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(*process_errors()):
            if process.name() == "git" and Path(process.cwd()).is_relative_to(folder.resolve()):
                return True
    return False
