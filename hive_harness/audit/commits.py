"""Read the commits of the hive, and of the repositories that agents work in.

Single commits and trees of the hive are read as GitPython's objects. Whole histories are read with git's plumbing:
GitPython takes 80 ms to import, 2 to 3 times as long for each commit or blob, and 100 times as long for each diff.
So are the agents' repositories, since GitPython cannot read one that uses SHA-256.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hive_harness.audit.events import LogSnapshot
from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitError, GitRunner, split_paths
from hive_harness.base.text import one_line
from hive_harness.history.commit_plan import chief_of, is_one_turn
from hive_harness.history.git import COVERED_TRAILER, CURSOR_TRAILER, Blob, Git
from hive_harness.history.tracking import is_inside
from hive_harness.parts import Parts
from hive_harness.store.events import Event, TurnEnded
from hive_harness.store.layout import AT_HIVE, HARNESS, Layout

if TYPE_CHECKING:
    import git

SHORT = 8
_FSCK = "run `git fsck` in the hive for details"
_FIRST_PAGE, _LARGEST_PAGE = 32, 5000
_MOST_IN_A_TURN = 50
_ID = re.compile("[0-9a-f]{40,64}")

Changes = dict[str, str | None]
"""For each path that changed, the id of its new content; None if it was removed."""


class Commit(NamedTuple):
    id: str
    parents: list[str]
    ts: int
    author: str  # In the hive, a name. In an agent's repository, an agent's id or else an address.
    committer: str
    message: str

    @property
    def is_ours(self) -> bool:
        """Whether the harness made it, rather than the user's own git."""
        return self.committer == HARNESS + AT_HIVE

    @property
    def subject(self) -> str:
        return one_line(self.message.partition("\n")[0])

    def trailers(self, name: str, value: str = r"\S+") -> list[str]:
        return re.findall(f"(?m)^{name}: ({value})$", self.message)

    @property
    def events(self) -> list[int]:
        return list(map(int, self.trailers("Hive-Event", "[0-9]{1,18}")))

    @property
    def covered(self) -> list[int]:
        """The earlier events whose changes it holds as part of its own."""
        return list(map(int, self.trailers(COVERED_TRAILER, "[0-9]{1,18}")))

    @property
    def cursor(self) -> int | None:
        """For a commit of the log: the newest event in it."""
        return max(map(int, self.trailers(CURSOR_TRAILER, "[0-9]{1,18}")), default=None)


def chief_event(log: LogSnapshot, commit: Commit) -> Event | None:
    """The event that a commit is named for, if it has one: of a turn's commit, the answer or else the end."""
    numbers = commit.events
    events = [event for seq in numbers[:_MOST_IN_A_TURN] for event in log.containing(b'"seq":%d,' % seq)]
    if len(numbers) <= 1:
        return next(iter(events), None)
    if len(numbers) > _MOST_IN_A_TURN or not is_one_turn(events):
        raise HiveError(f"that commit holds {len(numbers)} events", fix="trace one of the ids in its trailers")
    return events[chief_of(events)]


def require_tip(git: Git) -> str:
    if not git.exists():
        raise HiveError(f"{git.root} has no history: .git is missing", fix="put it back, or run `hive init`")
    if not (tip := git.tip()):
        raise HiveError(f"{git.root} has no commit on main", fix="run `hive doctor` to see why")
    return tip


def _may_be_name(name: str) -> bool:
    return bool(name) and not name.startswith(("-", "^")) and name.isprintable()


def resolve(git: Git, name: str) -> str | None:
    """The id of the commit with this name, if there is one."""
    with contextlib.suppress(GitError):
        if _may_be_name(name):
            return git.run("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}").decode().strip()
    return None


@contextlib.contextmanager
def _objects(hive: Git) -> Iterator["git.Repo"]:
    """The hive's repository in GitPython. Name commits by id. Its `git cat-file` processes end with the block."""
    hive.run("version")  # For our own error if git is missing: GitPython's import would fail.
    import git

    class IsolatedGit(git.Git):
        def execute(self, command: Any, *arguments: Any, **options: Any) -> Any:
            # GitPython can add to our environment, but not leave any of it out.
            variables = (f"{name}={value}" for name, value in hive.runner.environment().items())
            return super().execute(["env", "-i", *variables, *hive.runner.command(*command[1:])], *arguments, **options)

    class IsolatedRepo(git.Repo):
        def __init__(self) -> None:
            # Repo's own would look for the repository, and go by GIT_COMMON_DIR and GIT_OBJECT_DIRECTORY.
            self.git_dir, self.git = hive.folder, IsolatedGit(hive.root)
            self.odb = git.GitCmdObjectDB(hive.path("objects"), self.git)

    try:
        with IsolatedRepo() as repository:
            yield repository
    except (git.GitError, ValueError) as error:
        raise GitError(f"the hive's history cannot be read: {one_line(str(error), 300)}", fix=_FSCK) from None


def read_commits(git: Git, start: str, count: int = 1, paths: Iterable[str] = ()) -> list[Commit]:
    """A commit and those before it on its branch, newest first; with `paths`, only those that change one of them."""
    found = []
    with _objects(git) as repository:
        for one in repository.iter_commits(start, list(paths), first_parent=True, max_count=count):
            parents, ts = [parent.hexsha for parent in one.parents], _milliseconds(one.committed_date)
            author, committer = one.author.name or "", one.committer.email or ""
            found.append(Commit(one.hexsha, parents, ts, author, committer, str(one.message)))
    return found


def files_at(git: Git, commit: str, places: Iterable[str], wanted: Callable[[str], bool]) -> dict[str, Blob]:
    """The files at or below `places` in a commit. A folder below them that is not `wanted` is not read."""
    found = {}
    with _objects(git) as repository:
        root, entries = repository.commit(commit).tree, []
        for place in filter(is_inside, places):
            with contextlib.suppress(KeyError):
                entries.append(root / place)
        for entry in entries:
            if entry.type == "tree":
                entries += [child for child in entry if wanted(str(child.path))]
            elif entry.type == "blob" and wanted(path := str(entry.path)):
                found[path] = Blob(f"{entry.mode:o}", entry.hexsha)
    return found


def recent(layout: Layout, paths: Iterable[str], limit: int) -> list[Commit]:
    """The newest commits that change something at or below `paths`, newest first."""
    git = Git(layout)
    return read_commits(git, require_tip(git), limit, paths)


def _milliseconds(seconds: int | str) -> int:
    return min(int(seconds or 0), 10**10) * 1000


def _rev_list(runner: GitRunner, time_and_author: str, *arguments: str) -> Iterator[Commit]:
    output = runner.run("rev-list", "--first-parent", f"--format=%x00%H%n%P%n{time_and_author}%n%ce%n%B", *arguments)
    for record in output.decode(errors="replace").split("\0")[1:]:
        # Git heads each record with a line of its own, which so ends the one before.
        key, parents, seconds, *rest = re.sub(r"\n(commit [0-9a-f]{40,64}\n)?\Z", "", record).split("\n", 5)
        yield Commit(key, parents.split(), _milliseconds(seconds), *rest)


def newest_first(git: Git, tip: str | None) -> Iterator[Commit]:
    """Read in growing pages, so that a caller who stops early pays only for what it took."""
    size = _FIRST_PAGE
    while tip:
        page = list(_rev_list(git.runner, "%ct%n%an", f"--max-count={size}", tip, "--"))
        yield from page
        tip, size = next(iter(page[-1].parents), None), min(size * 2, _LARGEST_PAGE)


def ids_of(git: Git, tip: str) -> list[str]:
    """Of the commits on a branch, oldest first."""
    return git.run("rev-list", "--first-parent", "--reverse", tip, "--").decode().split()


def in_pages(git: Git, ids: Sequence[str], most: int, most_bytes: int) -> Iterator[list[Commit]]:
    """The commits that `ids_of` gave, a few at a time. A burst's commit is long, so their size counts too."""
    page, size = 0, 0
    for start in range(0, len(ids), _LARGEST_PAGE):
        asked = "\n".join([*ids[start : start + _LARGEST_PAGE], ""]).encode()
        for number, line in enumerate(git.run("cat-file", "--batch-check=%(objectsize)", stdin=asked).splitlines()):
            page, size, key = page + 1, size + int(line), ids[start + number]
            if page == most or size > most_bytes or key == ids[-1]:
                yield list(_rev_list(git.runner, "%ct%n%an", f"--max-count={page}", key, "--"))[::-1]
                page, size = 0, 0


def changes_of(git: Git, commits: Sequence[Commit]) -> dict[str, Changes]:
    """What each commit changed against its first parent."""
    pairs = "".join(" ".join([commit.id, *commit.parents[:1]]) + "\n" for commit in commits)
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
            raise GitError(f"git has lost the object {key}", fix=_FSCK)
        found[key], start = output[body : body + int(size)], body + int(size) + 1
    return found


class Project:
    """The repository that holds a folder. A folder that is in none has no commits."""

    def __init__(self, folder: str) -> None:
        # An agent may have written this repository's config. With no protocol allowed, git fetches nothing by it.
        self._runner = GitRunner(folder, variables={"GIT_NO_REPLACE_OBJECTS": "1", "GIT_ALLOW_PROTOCOL": ""})

    def _list(self, revisions: str, count: int) -> list[Commit]:
        try:
            found = list(_rev_list(self._runner, "%at%n%ae", f"--max-count={count}", revisions, "--"))
        except GitError as error:
            if error.status is None:
                raise
            return []
        return [commit._replace(author=commit.author.removesuffix(AT_HIVE)) for commit in found]

    def commit(self, name: str) -> Commit | None:
        return (
            next(iter(self._list(f"{name}^{{commit}}", 1)), None) if _may_be_name(name) and ".." not in name else None
        )

    def made_in(self, ended: TurnEnded, most: int = _MOST_IN_A_TURN) -> list[Commit]:
        """The commits by which a turn moved HEAD, oldest first; of very many, the newest."""
        before, after = ended.get("commit_before"), ended.get("commit_after", "")
        if not _ID.fullmatch(after) or (before and not _ID.fullmatch(before)):
            return []
        return self._list(f"{before}..{after}" if before else after, most)[::-1]


def commits_of_turn(hive: Parts, ended: TurnEnded, cwd: str | None) -> list[Commit]:
    """`cwd` is where the turn ran. If the repository is gone, only the last commit's id is known."""
    if not (after := ended.get("commit_after")):
        return []
    agent, goal = hive.roster.find(ended["agent"]), hive.goals.of_member(ended["agent"])
    folders = [goal.repository if goal else None, cwd, str(agent.cwd) if agent else None]
    for project in map(Project, filter(None, folders)):
        if project.commit(after):
            return project.made_in(ended)
    return [Commit(after, [], ended["ts"], ended["agent"], "", "(its repository is not here)")]
