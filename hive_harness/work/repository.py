"""Git in a user's repository. Their config applies, as for filters and merge drivers; their hooks do not."""

import contextlib
import os
import re
import shlex
import time
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.files import remove
from hive_harness.base.git import Confine, GitError, GitRunner, split_paths, unconfined, without_git_locations
from hive_harness.base.locks import FileLock
from hive_harness.base.processes import wait_until
from hive_harness.store.layout import AT_HIVE, HARNESS

GITLINK, SYMLINK = "160000", "120000"
"""The modes of a submodule and of a link."""

# A key's passphrase must not keep an agent's work from being saved, so only `sign` signs.
_CONFIG = (
    *("commit.gpgSign=false", "merge.verifySignatures=false", "log.showSignature=false", "core.logAllRefUpdates=true"),
    *("gc.auto=0", "maintenance.auto=false", "rerere.enabled=false", "merge.ff=true", "merge.autoStash=false"),
    *("core.quotePath=false", "diff.relative=false", "diff.ignoreSubmodules=dirty", "submodule.recurse=false"),
    *("grep.patternType=basic", "core.safecrlf=false"),
)
# As a flag, which `.gitmodules` cannot overrule: a pointer always counts, and git never runs in a nested repository.
POINTERS_ONLY = "--ignore-submodules=dirty"
_LOCK_IN_THE_WAY = re.compile(r"Unable to create '(.+\.lock)': File exists")
# Git holds the lock of a branch for milliseconds.
_STALE_BRANCH_LOCK = 3
_TIME_TO_SIGN = 60
_FOLDERS = "--git-dir", "--git-common-dir"


def _identity(author: str, roles: tuple[str, ...] = ("AUTHOR", "COMMITTER")) -> dict[str, str]:
    fields = {"NAME": author, "EMAIL": author + AT_HIVE}
    return {f"GIT_{role}_{field}": value for role in roles for field, value in fields.items()}


def environment_for(author: str) -> dict[str, str]:
    return without_git_locations(os.environ) | _identity(author)


class Checkout(NamedTuple):
    """One entry of `git worktree list`. A bare repository has no `head`."""

    path: Path
    head: str | None
    branch: str | None


class DiffEntry(NamedTuple):
    """One entry of `git diff --raw`. `mode` is the new one, and `before` and `after` are the ids of the content."""

    name: str
    status: str
    mode: str
    before: str
    after: str
    old_mode: str = ""


class Repository:
    """Not GitPython: it cannot read a SHA-256 repository, and would read an agent's worktree outside its sandbox."""

    def __init__(self, folder: Path, author: str = HARNESS, confine: Confine = unconfined) -> None:
        self.folder, self._author, self._confine = folder, author, confine
        self._runner = GitRunner(folder, _CONFIG, _identity(author), confine=confine)
        self._folders: dict[str, Path] = {}
        """Known only of a user's checkout. A worktree may be removed, or made anew, while this lives."""

    @classmethod
    def around(cls, cwd: Path) -> "Repository":
        """The checkout that holds a folder, from its top. Raises HiveError if there is none, or it has no commit."""
        if not cwd.is_dir():
            raise HiveError(f"{cwd} is not a folder", fix="give the folder of a git repository")
        try:
            known = cls._at_once(cwd)
            repository = known or cls(cls(cwd).path("--show-toplevel"))
        except GitError as error:
            if "not a git repository" in error.stderr:
                raise HiveError(f"{cwd} is not a git repository", fix="run `git init` there, and commit") from None
            if "must be run in a work tree" in error.stderr:
                raise cls(cwd)._bare_error() from None
            raise
        for marker in (folder / ".git" for folder in (cwd, *cwd.parents)):
            # Git never writes one there. It would apply another folder's config, which a sandbox may have written.
            if os.path.lexists(marker / "commondir"):
                raise HiveError(f"{marker / 'commondir'} redirects git", fix="find out who made it, and remove it")
        if not known and not repository.commit_of("HEAD"):
            raise HiveError(f"the repository in {cwd} has no commit", fix="make a first commit there")
        return repository

    @classmethod
    def _at_once(cls, cwd: Path) -> "Repository | None":
        """With one git, for the usual case: a sound repository, with no line break in its paths."""
        with contextlib.suppress(GitError, ValueError):
            lines = cls(cwd).git("rev-parse", "--show-toplevel", *_FOLDERS, "--verify", "HEAD^{commit}").split("\n")
            top, own, shared = (Path(os.path.realpath(cwd / line)) for line in lines[:-1])
            repository = cls(top)
            repository._folders = dict(zip(_FOLDERS, (own, shared), strict=True))
            return repository
        return None

    @classmethod
    def by_git_folder(cls, folder: Path) -> "Repository":
        """For reading its branches and commits, whatever has become of its checkouts."""
        repository = cls(folder)
        repository._runner = GitRunner(folder, _CONFIG, {"GIT_DIR": str(folder)})
        repository._folders = dict.fromkeys(_FOLDERS, folder)
        return repository

    def _bare_error(self) -> HiveError:
        own = (one for one in self.checkouts() if one.branch and not one.branch.startswith("hive/"))
        found = next((one.path for one in own if one.path.is_dir()), None)
        fix = f"give {found} as the cwd" if found else f"run `{self.command('worktree add main')}`, and use that folder"
        return HiveError(f"{self.folder} is a bare repository or a git folder, not a checkout", fix=fix)

    def nested(self, name: str) -> "Repository":
        """The repository in a subfolder, with the same author and sandbox. The sandbox stays that of the whole tree."""
        return Repository(self.folder / name, self._author, lambda argv, _, env: self._confine(argv, self.folder, env))

    def with_index(self, path: Path) -> "Repository":
        """The same checkout, seen through another index file."""
        other = Repository(self.folder, self._author, self._confine)
        other._runner = self._runner._replace(variables={**self._runner.variables, "GIT_INDEX_FILE": str(path)})
        return other

    def command(self, arguments: str) -> str:
        """For a person to run, from any folder."""
        return f"git -C {shlex.quote(str(self.folder))} {arguments}"

    def git(self, *arguments: str | Path, stdin: str = "") -> str:
        try:
            return os.fsdecode(self._runner.run(*arguments, stdin=os.fsencode(stdin))).removesuffix("\n")
        except GitError as error:
            if not (lock := _LOCK_IN_THE_WAY.search(error.stderr)):
                raise
            fix = f"if no git is running there, remove it: rm {shlex.quote(lock[1])}"
            raise GitError(f"a git command has left the lock {lock[1]}", error.status, error.stderr, fix=fix) from None

    def succeeds(self, *arguments: str | Path) -> bool:
        with contextlib.suppress(GitError):
            self.git(*arguments)
            return True
        return False

    def names(self, command: str, *arguments: str) -> list[str]:
        """The paths that a command prints, given `-z`."""
        return split_paths(self._runner.run(command, "-z", *arguments))

    def blob(self, name: str) -> bytes:
        return self._runner.run("cat-file", "blob", name)

    def changes(self, command: str, *arguments: str) -> list[DiffEntry]:
        """What one of the diff commands finds."""
        fields = iter(self.names(command, "--raw", "--no-abbrev", "--no-renames", POINTERS_ONLY, *arguments))
        pairs = ((facts.split(), name) for facts, name in zip(fields, fields, strict=True))
        return [DiffEntry(name, status, mode, old, new, was[1:]) for (was, mode, old, new, status), name in pairs]

    def update_index(self, names: list[str], *options: str) -> None:
        if names:
            self.git("update-index", *options, "-z", "--stdin", stdin="\0".join([*names, ""]))

    def ignored(self, names: list[str]) -> list[str]:
        """Those of the names that git ignores here. A folder's ends in a slash."""
        with contextlib.suppress(GitError):
            lines = "".join(f"./{name}\0" for name in names)
            return [name[2:] for name in self.git("check-ignore", "-z", "--stdin", stdin=lines).split("\0")[:-1]]
        return []

    def commit_of(self, name: str) -> str | None:
        with contextlib.suppress(GitError):
            return self.git("rev-parse", "-q", "--verify", f"{name}^{{commit}}")
        return None

    def head(self) -> str:
        return self.git("rev-parse", "HEAD")

    def current_branch(self) -> str | None:
        return self.git("branch", "--show-current") or None

    def tree_of(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}")

    def is_on_a_branch(self, commit: str) -> bool:
        return bool(self.git("for-each-ref", "--count=1", "--contains", commit, "refs/heads"))

    def changed_files(self, revisions: str) -> set[str]:
        return {change.name for change in self.changes("diff", revisions, "--")}

    def tip_of(self, branch: str) -> str | None:
        return self.commit_of(f"refs/heads/{branch}")

    def contains(self, newer: str, older: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", older, newer)

    def merge_base(self, one: str, other: str) -> str | None:
        with contextlib.suppress(GitError):
            return self.git("merge-base", one, other)
        return None

    def branch_tips(self) -> dict[str, str]:
        lines = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads").splitlines()
        return dict(line.partition(" ")[::2] for line in lines)

    def path(self, option: str) -> Path:
        """`--git-dir`, `--git-common-dir` or `--show-toplevel`."""
        return self._folders.get(option) or Path(os.path.realpath(self.folder / self.git("rev-parse", option)))

    def shared_folder(self) -> Path:
        """The git folder that all its worktrees share. It names the repository."""
        return self.path("--git-common-dir")

    def uncommitted(self) -> list[str]:
        return [entry[3:] for entry in self.names("status", "--porcelain", "--no-renames", "-uall", POINTERS_ONLY)]

    def unmerged_paths(self) -> list[str]:
        return self.names("diff", "--name-only", "--diff-filter=U", POINTERS_ONLY)

    def conflicts_of(self, *arguments: str) -> list[str]:
        """Run a merge or a cherry-pick. Gives the paths that conflict, and raises GitError for any other failure."""
        try:
            self.git(*arguments)
        except GitError:
            if paths := self.unmerged_paths():
                return paths
            raise
        return []

    def worktree(self, *arguments: str | Path) -> str:
        """`git worktree`, one at a time: it fails if it meets a worktree that is half made."""
        with FileLock(self.shared_folder() / "hive-worktrees"):
            return self.git("worktree", *arguments)

    def checkouts(self) -> list[Checkout]:
        found = []
        for block in self.worktree("list", "--porcelain").split("\n\n"):
            facts = dict(line.partition(" ")[::2] for line in block.split("\n") if line)
            branch = facts.get("branch", "").removeprefix("refs/heads/") or None
            found.append(Checkout(Path(os.path.realpath(facts.get("worktree", ""))), facts.get("HEAD"), branch))
        return found

    def require_names_free(self, *branches: str) -> None:
        """Git cannot have both `a` and `a/b`."""
        for other in self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/hive").splitlines():
            for branch in branches:
                if branch.startswith(f"{other}/") or other.startswith(f"{branch}/"):
                    rename = self.command(f"branch -m {shlex.join([other, other.replace('/', '-') + '-old'])}")
                    raise HiveError(f"git cannot make {branch} beside the branch `{other}`", fix=f"rename it: {rename}")

    def unlock(self, branch: str) -> None:
        """Remove the lock of one of the hive's own branches, if a killed git left it."""
        lock = self.shared_folder() / f"refs/heads/{branch}.lock"
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            seen = lock.stat().st_mtime
            patience = _STALE_BRANCH_LOCK - abs(time.time() - seen)
            if not wait_until(lambda: lock.stat().st_mtime != seen, patience):
                remove(lock)

    def ensure_branch(self, branch: str, start: str) -> None:
        if self.tip_of(branch):
            return
        self.require_names_free(branch)
        self.unlock(branch)
        try:
            self.git("branch", "--no-track", branch, start)
        except GitError:
            if not wait_until(lambda: self.tip_of(branch), 1):  # Another agent's runner may be making it too.
                raise

    def signs_commits(self) -> bool:
        setting = GitRunner(self.folder).run("config", "--type=bool", "--default=false", "commit.gpgSign")
        return setting.strip() == b"true"

    def commit_tree(self, tree: str, parents: list[str], message: str, author: str | None) -> str:
        """Make a commit, signed if the user's are. With no `author`, it is the user's own."""
        if self.signs_commits():
            return self.sign(tree, parents, message, author)
        runner = GitRunner(self.folder, variables=_identity(author) if author else {})
        arguments = ["commit-tree", *(f"-p{parent}" for parent in parents), tree]
        return runner.run(*arguments, stdin=os.fsencode(message)).decode().strip()

    def knows_user(self) -> bool:
        """Whether git has a name and an address for the user's commits."""
        with contextlib.suppress(GitError):
            return all(GitRunner(self.folder).run("var", f"GIT_{role}_IDENT") for role in ("AUTHOR", "COMMITTER"))
        return False

    def sign(self, tree: str, parents: list[str], message: str, author: str | None) -> str:
        """Make a commit with the user's key. They are its committer, as forges match the key to that address."""
        variables = _identity(author, ("AUTHOR",)) if author else {}
        runner = GitRunner(self.folder, variables=variables, timeout=_TIME_TO_SIGN)
        try:
            arguments = ["commit-tree", "-S", *(word for parent in parents for word in ("-p", parent)), tree]
            return runner._replace(own_session=True).run(*arguments, stdin=os.fsencode(message)).decode().strip()
        except GitError as error:
            fix = f"unlock your key, or turn signing off: {self.command('config commit.gpgSign false')}"
            raise HiveError(f"merge commits cannot be signed: {error.text}", fix=fix) from None
