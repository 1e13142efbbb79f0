"""Submodules in a worktree. Each is a clone of the user's own copy, which also gets every commit that is made in it."""

import contextlib
import os
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitError
from hive_harness.work.repository import GITLINK, Repository
from hive_harness.work.saving import UnsavedError, WorkingTree, digest

_AGREED = "refs/hive/agreed"
"""In a submodule: where it and its pointer last agreed. When they differ, this tells which of the two has moved."""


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


class Submodule:
    def __init__(self, parent: WorkingTree, name: str, pointer: str) -> None:
        self._parent, self.name, self._pointer = parent.repository, name, pointer
        self.tree = parent.nested(name)
        self._own = self.tree.repository
        self._users = Repository(self.tree.checkout) if (self.tree.checkout / ".git").exists() else None

    @property
    def is_checked_out(self) -> bool:
        """Without a sound `.git` of its own, git would take the repository around it."""
        with contextlib.suppress(GitError):
            return self._own.git("rev-parse", "--show-prefix", "--verify", "HEAD").startswith("\n")
        return False

    def check_out(self) -> None:
        """Bring it to its pointer, unless the agent has moved it. It stays empty if the user's own copy is."""
        if self._users and (self._is_empty() or self._was_cut_short()):
            self._clone(self._users)
        if self.is_checked_out:
            self._follow_pointer()
            for nested in submodules_of(self.tree):
                nested.check_out()

    def _is_empty(self) -> bool:
        return not any(self._own.folder.iterdir())

    def _was_cut_short(self) -> bool:
        return (self._own.folder / ".git").exists() and not self.is_checked_out

    def _clone(self, users: Repository) -> None:
        # In steps that can all be repeated. HEAD gets a commit last, which marks the clone as whole.
        hashing = users.git("rev-parse", "--show-object-format")
        self._own.git("init", "--quiet", "--template=", f"--object-format={hashing}")
        with contextlib.suppress(GitError):
            self._own.git("config", "remote.origin.url", users.git("config", "remote.origin.url"))
            self._own.git("config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
        _fetch(self._own, users.folder, "+refs/remotes/origin/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
        self._obtain_pointer()
        self._own.git("update-ref", _AGREED, self._pointer)
        self._own.git("checkout", "--quiet", "--force", "--detach", self._pointer)

    def _obtain_pointer(self) -> None:
        for source in [str(self._users.folder), "origin"] if self._users else ["origin"]:
            if not self._own.commit_of(self._pointer):
                with contextlib.suppress(GitError):
                    _fetch(self._own, source, self._pointer)
        if not self._own.commit_of(self._pointer):
            text = f"the submodule {self.name} points at {self._pointer[:10]}, which is nowhere to be found"
            raise HiveError(text, fix=f"fetch that commit into {self.tree.checkout}, or correct the pointer")

    def _follow_pointer(self) -> None:
        """Git moves only the pointer, as in a merge. Staging the folder as it stands would undo that move."""
        head, agreed = self._own.head(), self._own.commit_of(_AGREED)
        if self._pointer in (head, agreed):
            return
        is_unmoved = head == agreed if agreed else self._was_pointed_at(head)
        if not (is_unmoved or agreed):
            return
        self._obtain_pointer()
        step = ["checkout", "--detach"] if is_unmoved else ["merge", "-m", "Catch up with the superproject"]
        if not self._own.succeeds(*step, self._pointer):
            self._own.succeeds("merge", "--abort")
            raise UnsavedError(f"the changes in the submodule {self.name} conflict with its update to {self._pointer}")
        self._own.git("update-ref", _AGREED, self._pointer)

    def _was_pointed_at(self, commit: str) -> bool:
        return bool(self._parent.git("log", "-1", "--format=%H", f"--find-object={commit}", "HEAD", "--"))

    def save(self, message: str) -> list[str]:
        """Commit the agent's work in it, and stage the pointer. Gives what was left out. Raises UnsavedError."""
        if not self.is_checked_out:
            if not (self._is_empty() or self._was_cut_short()):
                raise UnsavedError(f"there are files in {self.name}, which is a submodule that is not checked out")
            return []
        self._follow_pointer()
        left_out = stage_all(self.tree, message)
        if self.tree.staged():
            if not self._users:
                raise self._nowhere_to_keep()
            self.tree.commit(message)
        if (head := self._own.head()) != self._own.commit_of(_AGREED):
            self._publish(head)
            self._parent.git("update-index", "--cacheinfo", GITLINK, head, self.name)
            self._own.git("update-ref", _AGREED, head)
        return [f"{self.name}/{name}" for name in left_out]

    def _publish(self, commit: str) -> None:
        """Whoever takes the branch must be able to check out what it points at."""
        if self._users:
            _fetch(self._users, self._own.folder, f"{commit}:refs/hive/commits/{commit}")
        elif self._is_new(commit) and not self._own.git("for-each-ref", "--contains", commit, "refs/remotes"):
            raise self._nowhere_to_keep()

    def _is_new(self, commit: str) -> bool:
        """The user may have pinned a commit that is on no branch of the remote, and that is no fault of the agent's."""
        made_here = self._own.git("reflog", "--grep-reflog=^commit", "--format=%H", "HEAD", "--")
        return commit != self._pointer or bool(made_here)

    def _nowhere_to_keep(self) -> UnsavedError:
        update = Repository(self.tree.checkout.parent).command("submodule update --init")
        text = f"the work in the submodule {self.name} would exist only in this worktree"
        return UnsavedError(text, fix=f"push it, or check out your own copy, to keep it in: {update}")


def _fetch(target: Repository, source: Path | str, *refspecs: str) -> None:
    options = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow"
    target.git("-c", "protocol.version=2", "fetch", *options, source, *refspecs)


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
            names += [f"{submodule.name}/{name}" for name in unsaved(submodule.tree)]
    return list(dict.fromkeys(names))


def all_changes(tree: WorkingTree) -> dict[str, str]:
    """Every file that differs from the index, in submodules too. Each tracked one comes with its digest."""
    found = dict.fromkeys(tree.untracked(), "")
    found |= {name: digest(tree.repository.folder / name) for name in tree.modified()}
    for submodule in submodules_of(tree):
        if submodule.is_checked_out:
            found |= {f"{submodule.name}/{name}": value for name, value in all_changes(submodule.tree).items()}
    return found
