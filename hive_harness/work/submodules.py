"""Submodules in a worktree. Each is a clone of the user's own copy, which also gets every commit that is made in it."""

import contextlib
import os
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitError
from hive_harness.work import submodule_clones as clones
from hive_harness.work.repository import GITLINK, Repository
from hive_harness.work.saving import UnsavedError, WorkingTree, digest

# Git moves only a submodule's pointer, as in a merge, and whoever then stages the folder undoes that move. Two refs in
# the submodule tell such a stale folder from one that the agent has moved on purpose.
_AGREED = "refs/hive/agreed"  # Where the submodule and its pointer last agreed.
_ABSORBED = "refs/hive/absorbed"  # The last pointer from `hive/main` that the submodule has taken in.


def submodules_of(parent: WorkingTree) -> list["Submodule"]:
    """Those whose folder is there. A sparse checkout may leave one out, and an agent may delete or replace one."""
    top = Path(os.path.realpath(parent.repository.folder))
    entries = [entry.split("\t", 1) for entry in parent.repository.names("ls-files", "--stage") if entry[:6] == GITLINK]
    pointers = {name: facts.split()[1] for facts, name in entries}
    present = [name for name in pointers if (top / name).is_dir() and (top / name).resolve() == top / name]
    return [Submodule(parent, name, pointers[name]) for name in present]


def is_leftover(parent: WorkingTree, name: str) -> bool:
    """Whether an untracked repository is an untouched submodule that the project no longer has."""
    own = parent.repository.nested(name)
    return (agreed := own.commit_of(_AGREED)) is not None and agreed == own.commit_of("HEAD") and not own.uncommitted()


def _paths_by_name(repository: Repository) -> dict[str, str]:
    with contextlib.suppress(GitError):
        entries = repository.names("config", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
        return dict(entry.removeprefix("submodule.").split(".path\n", 1) for entry in entries if ".path\n" in entry)
    return {}


class Submodule:
    def __init__(self, parent: WorkingTree, path: str, pointer: str) -> None:
        self._parent, self.path, self._pointer = parent.repository, path, pointer
        users_path, self._added_as = path, None
        if not (parent.checkout / path / ".git").exists():  # The branch may have moved it, or added it.
            name = next((name for name, at in _paths_by_name(self._parent).items() if at == path), "")
            known = _paths_by_name(Repository(parent.checkout))
            users_path, self._added_as = known.get(name, path), None if name in known else name
        self.tree = parent.nested(path, users_path)
        self._own = self.tree.repository
        self._users = Repository(self.tree.checkout) if (self.tree.checkout / ".git").exists() else None
        if self._users:
            clones.follow_move(self._users, self._own)

    @property
    def is_checked_out(self) -> bool:
        """Without a sound `.git` of its own, git would take the repository around it."""
        with contextlib.suppress(GitError):
            is_own = self._own.git("rev-parse", "--show-prefix", "--verify", "HEAD").startswith("\n")
            return is_own and not clones.needs_clone(self._own)
        return False

    def check_out(self) -> None:
        """Bring it to its pointer, unless the agent has moved it. It stays empty if the user has left theirs so."""
        try:
            if self._users and clones.needs_clone(self._own):
                clones.clone(self._users, self._own, self._pointer)
                self._own.git("update-ref", _AGREED, self._pointer)
            elif self._added_as and clones.needs_clone(self._own):
                # Not with `--init`, which would write to the user's config.
                active = f"submodule.{self._added_as}.active=true"
                self._parent.git("-c", active, "--literal-pathspecs", "submodule", "update", "--", self.path)
        except GitError as error:
            text = f"the submodule {self.path} cannot be checked out at {self._pointer[:10]}: {error.text}"
            raise HiveError(text, fix=f"fetch that commit into {self.tree.checkout}, or correct the pointer") from None
        if self.is_checked_out:
            self._catch_up()
            check_out_all(self.tree)

    def _catch_up(self) -> None:
        head, agreed = self._own.head(), self._own.commit_of(_AGREED)
        is_unmoved = head == agreed if agreed else head != self._pointer and self._was_pointed_at(head)
        if self._pointer not in (head, agreed) and (agreed or is_unmoved):
            self._take(self._pointer, is_unmoved=is_unmoved)
            self._own.git("update-ref", _AGREED, self._pointer)
        # The agent may have committed the stale folder itself, so that the pointer no longer tells.
        upstream, absorbed = self.tree.upstream, self._own.commit_of(_ABSORBED)
        if upstream and upstream != absorbed:
            if absorbed and upstream != agreed:
                self._take(upstream, is_unmoved=self._own.head() == absorbed)
            self._own.succeeds("update-ref", _ABSORBED, upstream)

    def _was_pointed_at(self, commit: str) -> bool:
        return bool(self._parent.git("log", "-1", "--format=%H", f"--find-object={commit}", "HEAD", "--"))

    def _take(self, commit: str, *, is_unmoved: bool) -> None:
        """The agent's edits and commits are kept."""
        clones.obtain(self._users, self._own, commit)
        step = ["checkout", "--detach"] if is_unmoved else ["merge", "-m", "Catch up with the project"]
        if not self._own.succeeds(*step, commit):
            self._own.succeeds("merge", "--abort")
            fix = f"in {self._own.folder}, commit, run `git merge {commit}`, and resolve the conflicts"
            raise UnsavedError(f"the work in the submodule {self.path} conflicts with an update of it", fix=fix)

    def save(self, message: str) -> list[str]:
        """Commit the agent's work in it, and stage the pointer. Gives what was left out. Raises UnsavedError."""
        if not self.is_checked_out:
            if not clones.needs_clone(self._own):
                raise UnsavedError(f"there are files in {self.path}, which is a submodule that is not checked out")
            return []
        self.tree.require_no_conflicts(f"{self.path}/")
        if not self.tree.is_merging():
            self._catch_up()
        left_out = stage_all(self.tree, message)
        if self.tree.staged() or self.tree.is_merging():
            if not self._users:
                raise self._nowhere_to_keep()
            self.tree.commit(message)
            self._catch_up()
        if (head := self._own.head()) != self._own.commit_of(_AGREED):
            self._publish(head)
        self._parent.git("update-index", "--cacheinfo", GITLINK, head, self.path)
        self._own.git("update-ref", _AGREED, head)
        return [f"{self.path}/{name}" for name in left_out]

    def _publish(self, commit: str) -> None:
        """Whoever takes the branch must be able to check out what it points at."""
        if self._users:
            clones.publish(self._users, self._own, commit)
        # The user may have pinned a commit that is on no branch of the remote, which is no fault of the agent's.
        elif commit != self.tree.upstream and not self._own.git("for-each-ref", "--contains", commit, "refs/remotes"):
            raise self._nowhere_to_keep()

    def _nowhere_to_keep(self) -> UnsavedError:
        text = f"the work in the submodule {self.path} would exist only in this worktree"
        return UnsavedError(text, fix=f"push it, or check out your own copy at {self.tree.checkout} to keep it in")


def check_out_all(tree: WorkingTree) -> None:
    for submodule in submodules_of(tree):
        submodule.check_out()


def stage_all(tree: WorkingTree, message: str) -> list[str]:
    """Stage the agent's work, and commit that in submodules. Gives what was left out. Raises UnsavedError."""
    tree.stage(changes := tree.changes())
    left_out = changes.left_out + [name for submodule in submodules_of(tree) for name in submodule.save(message)]
    for name in changes.repositories:
        if not is_leftover(tree, name):
            raise UnsavedError(f"{name} is a repository of its own")
    return left_out


def unsaved(tree: WorkingTree) -> list[str]:
    """The agent's work that HEAD does not hold, in submodules too."""
    changes = tree.changes()
    names = [*changes.written, *changes.deleted, *tree.staged()]
    names += [name for name in changes.repositories if not is_leftover(tree, name)]
    for submodule in submodules_of(tree):
        if submodule.is_checked_out:
            names += [f"{submodule.path}/{name}" for name in unsaved(submodule.tree)]
    return list(dict.fromkeys(names))


def all_changes(tree: WorkingTree) -> dict[str, str]:
    """Every file that differs from the index, in submodules too. Each tracked one comes with its digest."""
    found = dict.fromkeys(tree.untracked(), "")
    found |= {name: digest(tree.repository.folder / name) for name in tree.modified()}
    for submodule in submodules_of(tree):
        if submodule.is_checked_out:
            found |= {f"{submodule.path}/{name}": value for name, value in all_changes(submodule.tree).items()}
    return found
