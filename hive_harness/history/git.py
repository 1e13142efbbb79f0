"""Run git on the hive's repository, so that the user's config, hooks and environment change nothing."""

import os
import re
import subprocess
from collections.abc import Iterable
from typing import IO, NamedTuple

from filelock import FileLock

from hive_harness.base.errors import HiveError
from hive_harness.base.files import read_own
from hive_harness.base.text import one_line
from hive_harness.store.layout import AT_HIVE, HARNESS, Layout

BRANCH = "main"
BRANCH_REF = f"refs/heads/{BRANCH}"
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
CURSOR_TRAILER = "Hive-Log"
GIT_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_OBJECT_DIRECTORY")
"""Set when we were started from a git hook or alias. They would turn git on the wrong repository."""

_TIMEOUT = 120
_LOCK_TIMEOUT = 60
_FOLDERS_A_CALL = 200
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_COMMITTER_NAME": HARNESS,
    "GIT_COMMITTER_EMAIL": HARNESS + AT_HIVE,
}
# These override the repository's own config, which cannot be switched off.
_CONFIG = [
    f"core.hooksPath={os.devnull}",
    f"core.attributesFile={os.devnull}",
    f"core.excludesFile={os.devnull}",
    "core.fsmonitor=false",
    "core.autocrlf=false",
    "core.ignoreStat=false",
    "core.fsync=objects,reference",
    "i18n.logOutputEncoding=UTF-8",
    # One synced pack a batch, rather than a second process that writes a file for each object.
    "fastimport.unpackLimit=0",
]


class GitError(HiveError):
    """Git is missing, or a command of ours failed."""


class Blob(NamedTuple):
    """A file as a tree or the index holds it."""

    mode: str
    id: str


class Cursor(NamedTuple):
    """The newest event in history, and the commit whose log ends with it."""

    seq: int = 0
    commit: str | None = None


def _run(command: list[str], cwd: str, stdin: bytes | IO[bytes] = b"", index: str | None = None) -> bytes:
    environment = {"PATH": os.environ.get("PATH", os.defpath), **_ENVIRONMENT}
    if index:
        environment["GIT_INDEX_FILE"] = index
    name = next(word for word in command if not word.startswith("-") and "=" not in word)
    data, file = (stdin, None) if isinstance(stdin, bytes) else (None, stdin)
    try:
        done = subprocess.run(
            ["git", *command], cwd=cwd, env=environment, input=data, stdin=file, capture_output=True, timeout=_TIMEOUT
        )
    except FileNotFoundError as error:
        if error.filename != "git":
            raise
        raise GitError("git is not installed, or not on PATH", fix="install git 2.32 or newer") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"`git {name}` did not end within {_TIMEOUT} s") from None
    if done.returncode:
        cause = one_line(done.stderr.decode(errors="replace"), 300) or f"exit status {done.returncode}"
        raise GitError(f"`git {name}` failed: {cause}")
    return done.stdout


def split_paths(output: bytes) -> list[str]:
    """The records of a command that was run with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def join_paths(records: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{record}\0" for record in records))


def commit_lock(layout: Layout) -> FileLock:
    """Held by whichever process of the harness writes to the repository."""
    return FileLock(layout.run / "commit.lock", _LOCK_TIMEOUT, thread_local=False, poll_interval=0.005)


def init_repository(layout: Layout) -> None:
    """Make `hive/` a repository on branch main, unless it is one."""
    layout.root.mkdir(parents=True, exist_ok=True)
    layout.make_run()
    with commit_lock(layout):
        if not Git(layout).exists():
            _run(["init", "--quiet", "--template=", f"--initial-branch={BRANCH}"], str(layout.root))


class Git:
    def __init__(self, layout: Layout) -> None:
        self.root, self.folder = str(layout.root), layout.path(".git")
        if os.path.isfile(self.folder):  # As `git init --separate-git-dir` leaves it.
            self.folder = os.path.join(self.root, os.fsdecode(read_own(self.folder).removeprefix(b"gitdir:").strip()))
        # Naming both stops git from finding an enclosing repository, and from asking who owns this one.
        self._options = [f"--git-dir={self.folder}", f"--work-tree={self.root}"]
        self._options += [word for setting in _CONFIG for word in ("-c", setting)]

    def run(self, *arguments: str, stdin: bytes | IO[bytes] = b"", index: str | None = None) -> bytes:
        """What a command prints. Raises GitError."""
        return _run([*self._options, *arguments], self.root, stdin, index)

    def path(self, name: str) -> str:
        """The absolute path of something in `.git/`."""
        return f"{self.folder}/{name}"

    def read(self, name: str) -> str:
        """The text of a file in `.git/`; none if there is no such file."""
        return os.fsdecode(read_own(self.path(name)))

    def exists(self) -> bool:
        return all(os.path.exists(self.path(name)) for name in ("HEAD", "objects", "refs"))

    def tip(self) -> str | None:
        """The newest commit on main, whatever is checked out."""
        loose = self.read(BRANCH_REF).strip()
        if re.fullmatch("[0-9a-f]{40}", loose):
            return loose
        return self.run("for-each-ref", "--format=%(objectname)", BRANCH_REF).decode().strip() or None

    def cursor(self, tip: str | None) -> Cursor:
        if not tip:
            return Cursor()
        pattern = f"^{CURSOR_TRAILER}: ([0-9]+)$"
        found = self.run("rev-list", "-1", "-E", f"--grep={pattern}", "--format=%B", tip, "--").decode(errors="replace")
        # Commits that the user has squashed together bring a trailer each.
        numbers = re.findall(pattern, found, re.MULTILINE)
        return Cursor(max(map(int, numbers)), found.split()[1]) if numbers else Cursor()

    def files_beside(self, commit: str | None, paths: Iterable[str]) -> dict[str, Blob]:
        """What a commit has at these paths, and in the same folders. The size of the whole tree does not matter."""
        # By folder, because git matches each entry against each argument.
        places = sorted({path[: path.rfind("/") + 1] or path for path in paths}) if commit else []
        found = {}
        for start in range(0, len(places), _FOLDERS_A_CALL):
            listing = self.run("ls-tree", "-z", str(commit), "--", *places[start : start + _FOLDERS_A_CALL])
            for record in split_paths(listing):
                details, _, path = record.partition("\t")
                mode, kind, object_id = details.split()
                if kind == "blob":
                    found[path] = Blob(mode, object_id)
        return found
