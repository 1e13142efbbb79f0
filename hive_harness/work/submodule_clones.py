"""A worktree's clone of one of the user's submodules. It borrows their objects, and gives back what is new."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from hive_harness.base.files import UnreadableError, read_regular, write_atomic
from hive_harness.base.git import GitError
from hive_harness.work.repository import Repository

PUBLISHED = "refs/hive/commits"
"""In the user's copy: a ref for each commit that an agent's branch points at, so that git keeps it."""
_SHARED_CONFIG = r"^(remote\.origin|filter|diff|merge|lfs)\."
_UNFINISHED = "hive-unfinished"


def link_keys(source: Repository, git_folder: Path) -> None:
    """git-crypt looks for its keys in the git folder of the very working tree that it runs in."""
    for keys in (source.path("--git-dir") / "git-crypt", source.shared_folder() / "git-crypt"):
        if keys.is_dir() and not os.path.lexists(git_folder / "git-crypt"):
            (git_folder / "git-crypt").symlink_to(os.path.relpath(keys, git_folder.resolve()))


def needs_clone(own: Repository) -> bool:
    """Whether the folder is empty, or its clone was cut short."""
    return not any(own.folder.iterdir()) or os.path.lexists(own.folder / ".git" / _UNFINISHED)


def clone(users: Repository, own: Repository, commit: str) -> None:
    """With no network, unless the user's copy lacks the commit. Raises GitError."""
    shutil.rmtree(git_folder := own.folder / ".git", ignore_errors=True)
    (git_folder / _UNFINISHED).mkdir(parents=True)
    own.git("init", "--quiet", "--template=", f"--object-format={users.git('rev-parse', '--show-object-format')}")
    with contextlib.suppress(GitError):
        for setting in users.names("config", "--local", "--get-regexp", _SHARED_CONFIG):
            name, has_value, value = setting.partition("\n")
            own.git("config", "--add", "--", name, value if has_value else "true")
    theirs = users.shared_folder()
    write_atomic(git_folder / "objects/info/alternates", os.fsencode(theirs / "objects") + b"\n", sync=False)
    if (theirs / "shallow").exists():
        shutil.copyfile(theirs / "shallow", git_folder / "shallow")
    link_keys(users, git_folder)
    refs = users.git("for-each-ref", "--format=create %(refname) %(objectname)", "refs/remotes/origin", "refs/tags")
    own.git("update-ref", "--stdin", stdin=f"{refs}\n".lstrip())
    obtain(users, own, commit)
    own.git("checkout", "--quiet", "--force", "--detach", commit)
    (git_folder / _UNFINISHED).rmdir()


def follow_move(users: Repository, own: Repository) -> None:
    """If the user's project was moved, tell the clone where the borrowed objects are now."""
    path = own.folder.resolve() / ".git/objects/info/alternates"
    with contextlib.suppress(OSError, UnreadableError):
        if path.resolve() == path and not os.path.isdir(read_regular(path).removesuffix(b"\n")):
            write_atomic(path, os.fsencode(users.shared_folder() / "objects") + b"\n", sync=False)


def obtain(users: Repository | None, own: Repository, commit: str) -> None:
    """Raises GitError."""
    if users and not own.commit_of(commit):
        with contextlib.suppress(GitError):
            _fetch(own, str(users.folder), commit)
    if not own.commit_of(commit):
        _fetch(own, "origin", commit)


def publish(users: Repository, own: Repository, commit: str) -> None:
    """Copy a commit to the user's copy, with the large files that LFS keeps beside git's objects."""
    store = users.shared_folder() / "lfs/objects"
    for source in (own.path("--git-dir") / "lfs/objects").glob("*/*/*"):
        if source.is_file() and not (target := store / source.name[:2] / source.name[2:4] / source.name).exists():
            _copy_if_sound(source, target)
    _fetch(users, str(own.folder), f"{commit}:{PUBLISHED}/{commit}")


def _copy_if_sound(source: Path, target: Path) -> None:
    """LFS names a file by its hash. So the agent cannot have us copy something that it may not read."""
    with open(source, "rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != source.name:
            return
        file.seek(0)
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(partial := target.with_suffix(".partial"), "wb") as copy:
            shutil.copyfileobj(file, copy)
    partial.rename(target)


def _fetch(target: Repository, source: str, refspec: str) -> None:
    options = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"
    target.git("-c", "protocol.version=2", "fetch", *options, source, refspec)
