"""Run git on the hive's repository, so that the user's config, hooks and environment change nothing."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from typing import IO, NamedTuple

from hive_harness.base.files import read_own
from hive_harness.base.git import GitError, GitRunner, split_paths
from hive_harness.base.locks import FileLock
from hive_harness.history.guard import BRANCH, git_folder
from hive_harness.history.guard import BRANCH_REF as BRANCH_REF
from hive_harness.store.layout import AT_HIVE, HARNESS, Layout

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
CURSOR_TRAILER, COVERED_TRAILER = "Hive-Log", "Hive-Includes"
REFLOG_MESSAGE = "hive: commit"

_STORY = (
    f"log --basic-regexp --invert-grep --grep='^{CURSOR_TRAILER}:' --date=format-local:'%Y-%m-%d %H:%M' "
    "--format='%C(auto)%h%Creset %ad %C(cyan)%<(10)%an%Creset %s'"
)
_HAS_STORY = re.compile(r"(?mi)^\s*(\[alias\]\s*)?story\s*=")
_TIMEOUT = 120
_FOLDERS_A_CALL = 200
_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_COMMITTER_NAME": HARNESS,
    "GIT_COMMITTER_EMAIL": HARNESS + AT_HIVE,
}
# These override the repository's own config, which cannot be switched off.
_CONFIG = [
    f"core.attributesFile={os.devnull}",
    f"core.excludesFile={os.devnull}",
    "core.autocrlf=false",
    "core.ignoreStat=false",
    "core.fsync=objects,reference",
    "i18n.logOutputEncoding=UTF-8",
    # One synced pack a batch, rather than a second process that writes a file for each object.
    "fastimport.unpackLimit=0",
]


class Blob(NamedTuple):
    """A file as a tree or the index holds it."""

    mode: str
    id: str


class Cursor(NamedTuple):
    """The newest event in history, and the commit whose log ends with it."""

    seq: int = 0
    commit: str | None = None


def blob_id(data: bytes) -> str:
    """The id that git knows these bytes by."""
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def commit_lock(layout: Layout, timeout: float = 60) -> FileLock:
    """Held by whichever process of the harness writes to the repository."""
    layout.make_run()
    return FileLock(layout.run / "commit.lock", timeout)


def init_repository(layout: Layout) -> None:
    """Make `hive/` a repository on branch main, unless it is one."""
    layout.root.mkdir(parents=True, exist_ok=True)
    with commit_lock(layout):
        if not (git := Git(layout)).exists():
            git.runner._replace(variables=_ENVIRONMENT).run(
                "init", "--quiet", "--template=", f"--initial-branch={BRANCH}"
            )


def add_story_alias(git: "Git") -> None:
    """Define `git story`, unless the repository has one. A clone, or a hive of an earlier release, has none."""
    if not _HAS_STORY.search(git.read("config")):
        with contextlib.suppress(GitError):  # As when the user's git holds the config. The next commit tries again.
            git.run("config", "--local", "alias.story", _STORY)


class Git:
    """It parses plumbing output, because it serves nearly every command, and GitPython is slow to import."""

    def __init__(self, layout: Layout) -> None:
        self.root, self.folder = str(layout.root), git_folder(layout)
        # Naming both stops git from finding an enclosing repository, and from asking who owns this one.
        variables = _ENVIRONMENT | {"GIT_DIR": self.folder, "GIT_WORK_TREE": self.root}
        self.runner = GitRunner(self.root, _CONFIG, variables, isolated=True, timeout=_TIMEOUT)

    def run(self, *arguments: str, stdin: bytes | IO[bytes] = b"", index: str | None = None) -> bytes:
        """What a command prints. Raises GitError."""
        return self.runner.run(*arguments, stdin=stdin, stdout=None, **({"GIT_INDEX_FILE": index} if index else {}))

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
        # The other parents of a merge count the events of another copy of the hive.
        options = "-1", "--first-parent", "-E", f"--grep={pattern}", "--format=%B"
        found = self.run("rev-list", *options, tip, "--").decode(errors="replace")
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
