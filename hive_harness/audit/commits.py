"""Read the hive's commits, through the git that the user's config, replace refs and environment cannot sway."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.history.git import CURSOR_TRAILER, Git, GitError, split_paths
from hive_harness.store.layout import AT_HIVE, HARNESS, Layout

SHORT = 8
_FORMAT = "--format=%x00%H%n%P%n%ct%n%an%n%ce%n%B"
_FIRST_PAGE, _LARGEST_PAGE = 32, 5000
_EVENT = re.compile(r"^Hive-Event: ([0-9]{1,18})$", re.MULTILINE)
_CURSOR = re.compile(rf"^{CURSOR_TRAILER}: ([0-9]{{1,18}})$", re.MULTILINE)
_REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{7,40})", re.MULTILINE)

Changes = dict[str, str | None]
"""For each path that changed, the id of its new content; None if it was removed."""


class Commit(NamedTuple):
    id: str
    parent: str | None
    ts: int
    author: str
    is_ours: bool
    """The harness made it, rather than the user's own git."""
    message: str

    @property
    def short_id(self) -> str:
        return self.id[:SHORT]

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def events(self) -> list[int]:
        return [int(seq) for seq in _EVENT.findall(self.message)]

    @property
    def cursor(self) -> int | None:
        """For a commit of the log: the newest event in it."""
        return max(map(int, _CURSOR.findall(self.message)), default=None)

    @property
    def reverts(self) -> list[str]:
        return _REVERTS.findall(self.message)


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def require_tip(git: Git) -> str:
    if not git.exists():
        raise HiveError(
            f"{git.root} has no history, as its .git is gone", fix="put it back, or start anew with `hive init`"
        )
    if not (tip := git.tip()):
        raise HiveError(f"{git.root} has no commit on main", fix="`hive doctor` says why")
    return tip


def resolve(git: Git, name: str) -> str | None:
    """The id of the commit with this name, if there is one."""
    if not name or name.startswith(("-", "^")) or not name.isprintable():
        return None
    try:
        return git.run("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}").decode().strip()
    except GitError:
        return None


def read_commits(git: Git, start: str, count: int, paths: Iterable[str] = ()) -> list[Commit]:
    """A commit and those before it on its branch, newest first; with `paths`, only those that change one of them."""
    output = git.run("rev-list", "--first-parent", f"--max-count={count}", _FORMAT, start, "--", *paths)
    commits = []
    for record in output.decode(errors="replace").split("\0")[1:]:
        key, parents, seconds, author, committer, rest = record.split("\n", 5)
        # Git heads each record with a line of its own, which so ends the one before.
        message = re.sub(r"\ncommit [0-9a-f]{40}\n\Z", "", rest)
        is_ours = committer == HARNESS + AT_HIVE
        ts = min(int(seconds or 0), 10**10) * 1000
        commits.append(Commit(key, parents.partition(" ")[0] or None, ts, author, is_ours, message))
    return commits


def recent(layout: Layout, paths: Iterable[str], limit: int) -> list[Commit]:
    """The newest commits that change something at or below `paths`, newest first."""
    git = Git(layout)
    return read_commits(git, require_tip(git), limit, paths)


def newest_first(git: Git, tip: str | None) -> Iterator[Commit]:
    """Read in growing pages, so that a caller who stops early pays only for what it took."""
    size = _FIRST_PAGE
    while tip and (page := read_commits(git, tip, size)):
        yield from page
        tip, size = page[-1].parent, min(size * 2, _LARGEST_PAGE)


def changes_of(git: Git, commits: Sequence[Commit]) -> dict[str, Changes]:
    """What each commit changed against its first parent."""
    pairs = "".join(f"{commit.id} {commit.parent or ''}".strip() + "\n" for commit in commits)
    options = "--stdin", "--root", "-r", "-z", "--no-renames", "--no-abbrev"
    # Git would load the index, though it has no use for it here.
    records = iter(split_paths(git.run("diff-tree", *options, stdin=pairs.encode(), index=git.path("hive-no-index"))))
    found: dict[str, Changes] = {commit.id: {} for commit in commits}
    changes: Changes = {}
    for record in records:
        if record.startswith(":"):
            new = record.split()[3]
            changes[next(records)] = new if new.strip("0") else None
        else:
            changes = found[record]
    return found


def read_blobs(git: Git, ids: Iterable[str]) -> dict[str, bytes]:
    if not (wanted := list(dict.fromkeys(ids))):
        return {}
    output, start, found = git.run("cat-file", "--batch", stdin="\n".join([*wanted, ""]).encode()), 0, {}
    for key in wanted:
        body = output.index(b"\n", start) + 1
        if not (size := output[start:body].split()[-1]).isdigit():
            raise GitError(f"git has lost the object {key}", fix="`git fsck` in the hive says more")
        found[key], start = output[body : body + int(size)], body + int(size) + 1
    return found
