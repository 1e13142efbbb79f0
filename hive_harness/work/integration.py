"""The branches on which teams' work collects. Only the harness should move one, and git's reflog tells who did."""

import contextlib

from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitError
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import AT_HIVE, HARNESS, MAIN
from hive_harness.work.repository import Repository

_ENTRIES_READ = 200


def require_free(project: Repository, branch: str = MAIN) -> None:
    """Moving a branch that is checked out would leave that working tree out of step with it."""
    if busy := next((checkout for checkout in project.checkouts() if checkout.branch == branch), None):
        raise HiveError(f"{branch} is checked out in {busy.path}, so it cannot move", fix="switch branches there")


def move(project: Repository, new: str, old: str, branch: str = MAIN) -> None:
    """Raises GitError if it is no longer at `old`."""
    require_free(project, branch)
    project.unlock(branch)
    project.git("update-ref", f"refs/heads/{branch}", new, old)


def unchecked_move(project: Repository) -> Alert | None:
    """Tells if `hive/main` is not where the harness left it, unless the user's own branch has all that it holds.

    A goal's branch needs no such watch, as its verdict checks whatever commit it has.
    """
    entries: list[list[str]] = []
    with contextlib.suppress(GitError):
        log = project.git("log", "-g", f"-{_ENTRIES_READ}", "--format=%H %ge", f"refs/heads/{MAIN}", "--")
        entries = [line.split(" ", 1) for line in log.splitlines()]
    if not entries or not (tip := project.tip_of(MAIN)):
        return None
    ours = [commit for commit, who in entries if who == HARNESS + AT_HIVE]
    # If the harness has never moved it, then the user made it, and may have moved it since.
    users = [commit for commit, who in entries if not who.endswith(AT_HIVE)]
    last = next(iter(ours or users), None) or project.head()
    if tip == last or (project.contains("HEAD", tip) and project.contains(tip, last)):
        return None
    mover = next((f" by {who.removesuffix(AT_HIVE)}" for commit, who in entries[:1] if commit == tip), "")
    text = (
        f"{MAIN} in {project.folder} was moved{mover} from {last[:10]} to {tip[:10]}, without the merge queue's check"
    )
    return Alert("branch", text, f"undo that: {project.command(f'update-ref refs/heads/{MAIN} {last} {tip}')}")
