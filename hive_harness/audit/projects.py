"""The repositories that agents work in, read with GitPython. Loading that is slow, so it waits until one is asked."""

import re
import shutil
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError
from hive_harness.base.jsonc import Json as Event
from hive_harness.base.text import one_line
from hive_harness.store.layout import AT_HIVE

if TYPE_CHECKING:
    import git

_MOST_IN_A_TURN = 50
_ID = re.compile("[0-9a-f]{40,64}")
_TURN = re.compile(r"^Hive-Turn: (\S+)$", re.MULTILINE)
_FORMAT = "--format=%x00%H%n%P%n%at%n%ae%n%B"


class ProjectCommit(NamedTuple):
    id: str
    parents: list[str]
    ts: int
    author: str
    """An agent's id, or else an address."""
    subject: str
    turn: str | None


class Project:
    def __init__(self, repository: "git.Repo") -> None:
        self._git = repository.git
        # The caller may be inside a hook of another repository.
        self._git.update_environment(GIT_DIR=str(repository.git_dir), GIT_COMMON_DIR=str(repository.common_dir))

    def _list(self, *arguments: str) -> list[ProjectCommit]:
        status, output, _ = self._git.rev_list(
            _FORMAT, *arguments, "--", with_exceptions=False, with_extended_output=True, stdout_as_string=False
        )
        commits = []
        for record in [] if status else output.decode(errors="replace").split("\0")[1:]:
            key, parents, seconds, address, message = f"{record}\n".split("\n", 4)
            turn, subject = next(iter(_TURN.findall(message)), None), one_line(message.partition("\n")[0])
            author, ts = address.removesuffix(AT_HIVE), min(int(seconds or 0), 10**10) * 1000
            commits.append(ProjectCommit(key, parents.split(), ts, author, subject, turn))
        return commits

    def commit(self, name: str) -> ProjectCommit | None:
        if not name or name.startswith(("-", "^")) or ".." in name or not name.isprintable():
            return None
        return next(iter(self._list("--max-count=1", f"{name}^{{commit}}")), None)

    def made_in(self, ended: Event, most: int = _MOST_IN_A_TURN) -> list[ProjectCommit]:
        """The commits by which a turn moved HEAD, oldest first; of very many, the newest."""
        before, after = ended.get("commit_before"), ended.get("commit_after", "")
        if not _ID.fullmatch(after) or (before and not _ID.fullmatch(before)):
            return []
        return self._list("--first-parent", f"--max-count={most}", f"{before}..{after}" if before else after)[::-1]


class Projects:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._opened: dict[str, Project | None] = {}

    def _at(self, folders: Iterable[str]) -> list[Project]:
        if not shutil.which("git"):
            raise HiveError("git is not installed, or not on PATH", fix="install git 2.32 or newer")
        import git

        for folder in (folders := list(dict.fromkeys(folders))):
            if folder not in self._opened:
                try:
                    with git.Repo(folder, search_parent_directories=True, expand_vars=False) as repository:
                        self._opened[folder] = Project(repository)
                except (git.GitError, OSError, ValueError):
                    self._opened[folder] = None
        return [project for folder in folders if (project := self._opened[folder])]

    def find(self, name: str) -> tuple[Project, ProjectCommit] | None:
        projects = self._at(str(agent.cwd) for agent in self._roster.all())
        found = {commit.id: (project, commit) for project in projects if (commit := project.commit(name))}
        if len(found) > 1:
            raise HiveError(
                f"{name!r:.80} is a commit in {len(found)} of the agents' repositories", fix="give its whole id"
            )
        return next(iter(found.values()), None)

    def made_in(self, ended: Event, cwd: str | None) -> list[ProjectCommit]:
        """`cwd` is where the turn ran. If the repository is gone, only the last commit's id is known."""
        if not (after := ended.get("commit_after")):
            return []
        agent = self._roster.find(ended["agent"])
        for project in self._at(filter(None, [cwd, str(agent.cwd) if agent else None])):
            if project.commit(after):
                return project.made_in(ended)
        return [ProjectCommit(after, [], ended["ts"], ended["agent"], "(its repository is not here)", None)]
