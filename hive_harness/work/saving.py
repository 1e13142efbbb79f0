"""Which files of a working tree are the agent's work, and how to stage them."""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.files import MEGABYTE, UnreadableError, read_regular
from hive_harness.base.git import GitError
from hive_harness.work.repository import GITLINK, POINTERS_ONLY, DiffEntry, Repository

# Left on disk even where the project forgets to ignore them: they would only conflict.
_CACHE = re.compile(r"(?:^|/)(?:(?:__pycache__|\.(?:pytest|mypy|ruff)_cache|node_modules|\.venv)(?:/|\Z)|\.env/)")
_SECRET_NAME = re.compile(
    r"""\.env([._-].*)? | .*\.env | \.envrc | \.dev\.vars | id_(rsa|dsa|ecdsa|ed25519)(_\w+)?
    | .*\.(pem|key|p8|p12|pfx|jks|keystore|ppk|kdbx|tfstate) | \.(netrc|pypirc|pgpass|htpasswd|git-credentials)
    | \.?(credentials|secrets?|client_secret.*|service[-_]account.*)(\.(json|ya?ml|toml|ini))?""",
    re.VERBOSE | re.IGNORECASE,
)
_EXAMPLE_NAME = re.compile(r"(^|[._-])(example|sample|template|tmpl|dist|defaults)($|[._-])", re.IGNORECASE)
_SECRET_CONTENT = re.compile(
    rb'\A\s*-----BEGIN [A-Z ]*PRIVATE KEY|\A\s*\{[^{}]*"private_key":\s*"-----BEGIN|^//\S+:_authToken=(?!\$)\S',
    re.MULTILINE,
)
_LARGEST_SECRET = 16384
_CONFLICT_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)


class UnsavedError(HiveError):
    """Some of an agent's work is in its worktree, and cannot be committed."""


def digest(path: Path) -> str:
    """Tells two states of a tracked file apart."""
    if path.is_symlink():
        return f"link to {os.readlink(path)}"
    if not path.is_file():
        return "no file"
    with open(path, "rb") as file:
        return f"{path.stat().st_mode:o} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def is_cache(name: str) -> bool:
    """Whether a path in a working tree is of something that a tool makes again."""
    return bool(_CACHE.search(name))


def looks_secret(path: Path) -> bool:
    if _SECRET_NAME.fullmatch(path.name) and not _EXAMPLE_NAME.search(path.name):
        return True
    with contextlib.suppress(OSError, UnreadableError):
        return bool(_SECRET_CONTENT.search(read_regular(path, _LARGEST_SECRET)))
    return False


def is_harmful_link(tree: Path, checkout: Path, name: str) -> bool:
    """Whether a link takes the place of something in the user's checkout, which git would delete to make room."""
    if not (tree / name).is_symlink():
        return False
    target, replaced = Path(os.path.realpath(tree / name)), Path(os.path.realpath(checkout / name))
    return target == replaced or bool(Repository(checkout).ignored([f"{name}/"]))


class IndexDiff(NamedTuple):
    """How a working tree differs from its index."""

    written: list[str]
    deleted: list[str]
    left_out: list[str]  # Untracked files that look like secrets, and harmful links.
    repositories: list[str]  # Untracked repositories, to which a commit could only point.


class WorkingTree:
    """A worktree, or a submodule in one. `made` has set-up's files, each tracked one with its digest."""

    def __init__(
        self,
        repository: Repository,
        checkout: Path,
        made: Mapping[str, str],
        upstream: str | None = None,
        git_folder: Path | None = None,
    ) -> None:
        self.repository, self._made, self._known_git_folder = repository, made, git_folder
        self.checkout = checkout  # The user's own copy.
        self.upstream = upstream  # The commit that the agent has last had from its integration branch.

    def nested(self, path: str, users_path: str) -> "WorkingTree":
        made = {key.removeprefix(f"{path}/"): value for key, value in self._made.items() if key.startswith(f"{path}/")}
        upstream = None
        with contextlib.suppress(GitError):
            upstream = self.upstream and self.repository.git("rev-parse", "--verify", f"{self.upstream}:{path}")
        return WorkingTree(self.repository.nested(path), self.checkout / users_path, made, upstream)

    def is_clean(self) -> bool:
        """A quick test for the usual case, in which there is nothing to save. False says only that there may be."""
        if self.is_merging() or self.is_rebasing() or self.repository.uncommitted():
            return False
        # `git status` looks neither at a file that it was told to overlook, nor into a submodule.
        entries = self.repository.names("ls-files", "-v", "--stage")
        return all(entry[0] == "H" and entry[2:8] != GITLINK for entry in entries)

    def changes(self) -> IndexDiff:
        """The agent's, that is. Submodules that are still there are not among them."""
        folder, found, modified = self.repository.folder, IndexDiff([], [], [], []), self.modified()
        for name, change in modified.items():
            if name not in self._made or self._made[name] != digest(folder / name):
                (found.deleted if change.status == "D" else found.written).append(name)
        # What is installed later in an environment that set-up made is no more the agent's work than the rest of it.
        environments = tuple(name.removesuffix("pyvenv.cfg") for name in self._made if name.endswith("/pyvenv.cfg"))
        untracked = [name for name in self.untracked() if name not in self._made and not name.startswith(environments)]
        is_tracked = functools.cache(lambda path: bool(self.repository.names("ls-files", f":(literal){path}")))
        deleted = [modified[name] for name in found.deleted]
        for name in untracked:
            if (cache := _CACHE.search(name)) and not is_tracked(name[: cache.end()]):
                if any(Path(name).name == Path(one.name).name for one in deleted) and self._was_moved(name, deleted):
                    found.written.append(name)
            elif name.endswith("/"):
                found.repositories.append(name)
            elif looks_secret(folder / name) or is_harmful_link(folder, self.checkout, name):
                (found.written if self._was_moved(name, deleted) else found.left_out).append(name)
            else:
                found.written.append(name)
        return found

    def _was_moved(self, name: str, deleted: list[DiffEntry]) -> bool:
        """To leave out a tracked file under its new name would save only its deletion."""
        path = self.repository.folder / name
        if not deleted or path.is_symlink() or not path.is_file():
            return False
        return self.repository.git("hash-object", "--", name) in {change.before for change in deleted}

    def modified(self) -> dict[str, DiffEntry]:
        """The tracked files that differ from the index."""
        self._stop_overlooking()
        self.repository.succeeds("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
        changes = (one for one in self.repository.changes("diff-files", "-0") if one.mode != GITLINK)
        folder = self.repository.folder
        return {one.name: one if os.path.lexists(folder / one.name) else one._replace(status="D") for one in changes}

    def untracked(self) -> list[str]:
        return self.repository.names("ls-files", "--others", "--exclude-standard")

    def _stop_overlooking(self) -> None:
        """Git can be told not to look at a file. Only those that a sparse checkout leaves off the disk stay so."""
        repository = self.repository
        flagged = [(entry[0], entry[2:]) for entry in repository.names("ls-files", "-v") if entry[0] not in "HM"]
        repository.update_index([name for tag, name in flagged if tag in "hs"], "--no-assume-unchanged")
        if skipped := [name for tag, name in flagged if tag in "Ss"]:
            if repository.git("config", "--type=bool", "--default=false", "core.sparseCheckout") == "true":
                skipped = [name for name in skipped if os.path.lexists(repository.folder / name)]
            repository.update_index(skipped, "--no-skip-worktree")

    def is_merging(self) -> bool:
        return (self._git_folder / "MERGE_HEAD").exists()

    def is_rebasing(self) -> bool:
        return any((self._git_folder / name).exists() for name in ("rebase-merge", "rebase-apply"))

    @functools.cached_property
    def _git_folder(self) -> Path:
        return self._known_git_folder or self.repository.path("--git-dir")

    def require_no_conflicts(self, prefix: str = "") -> None:
        """`prefix` is its path within the worktree."""
        if self.is_rebasing():
            raise UnsavedError("a rebase is unfinished" + (f" in {prefix}" if prefix else ""))
        conflicts = self.repository.unmerged_paths()
        if self.is_merging():
            conflicts += self.repository.names("diff", "--name-only", "--cached", POINTERS_ONLY, "-G^<<<<<<< ")
        for name in conflicts:
            with contextlib.suppress(OSError, UnreadableError):
                if _CONFLICT_MARKER.search(read_regular(self.repository.folder / name, 64 * MEGABYTE)):
                    raise UnsavedError(f"{prefix}{name} still has conflict markers")

    def stage(self, changes: IndexDiff) -> None:
        # Not with `git add`, which skips what lies outside a sparse checkout's patterns.
        self.repository.update_index(changes.deleted, "--force-remove")
        self.repository.update_index(changes.written, "--add", "--remove", "--replace")

    def staged(self) -> list[str]:
        return [change.name for change in self.repository.changes("diff-index", "--cached", "HEAD", "--")]

    def commit(self, message: str) -> None:
        self.repository.git("commit", "--quiet", "--allow-empty", "--cleanup=verbatim", "-F", "-", stdin=message)
