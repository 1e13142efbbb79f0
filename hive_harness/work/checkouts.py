"""Make a worktree that works as the user's own checkout does, for an agent or for one check."""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.files import list_names, remove
from hive_harness.base.git import Confine, GitError
from hive_harness.base.processes import ProcessId
from hive_harness.store.layout import Layout
from hive_harness.work.repository import Repository
from hive_harness.work.submodule_clones import link_keys

_SCRATCH = re.compile(r"\.merging-(?:(\d+)-)?\w+")
_INCLUDE = ".worktreeinclude"


def add_worktree(project: Repository, own: Repository, *target: str, whole: bool = False) -> None:
    """`own` is the worktree to be. It is as sparse as the user's checkout, unless it must be `whole`."""
    own.folder.parent.mkdir(exist_ok=True)
    project.worktree("add", "--quiet", "--force", "--force", "--no-checkout", own.folder, *target)
    git_folder = Repository(own.folder).path("--git-dir")
    link_keys(project, git_folder)
    if whole:
        remove(git_folder / "info/sparse-checkout")
    # By `own`, and so in the sandbox: the branch chooses among the user's filters, which may run scripts that it holds.
    own.git("reset", "--quiet", "--hard")


def included(project: Repository) -> list[str]:
    """The ignored files that `.worktreeinclude` names. It is the user's that counts, never a branch's."""
    if not (project.folder / _INCLUDE).is_file():
        return []
    listed = project.names("ls-files", "--others", "--ignored", f"--exclude-from={_INCLUDE}")
    return project.ignored([name for name in listed if not name.endswith("/")])


def copy_included(project: Repository, tree: Path) -> list[str]:
    for name in (names := included(project)):
        if not os.path.lexists(target := tree / name):
            make_folder(tree, target.parent)
            source = project.folder / name
            if source.is_symlink() and not source.resolve().is_relative_to(project.folder):
                target.symlink_to(source.resolve())
            else:
                shutil.copy2(source, target, follow_symlinks=False)
    return names


def make_folder(tree: Path, folder: Path) -> None:
    """A link on the way to it would let whoever wrote the branch choose where programs run, and files are written."""
    if not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(tree)):
        raise HiveError(f"{folder} leads out of its worktree by a link", fix="make it a real folder on the branch")
    folder.mkdir(parents=True, exist_ok=True)


def scratch_name() -> str:
    return f".merging-{os.getpid()}-{os.urandom(4).hex()}"


def _scratch_path(layout: Layout) -> Path:
    return layout.worktree(scratch_name())


def is_abandoned_scratch(name: str) -> bool:
    """Whether this is the name of a scratch worktree whose process has died."""
    found = _SCRATCH.fullmatch(name)
    return bool(found and not (found[1] and ProcessId.of(int(found[1]))))


def discard(layout: Layout, worktree: Path) -> None:
    """Remove a worktree. It is renamed first: half removed, it would look like an agent's deletion of those files."""
    project, known_as = Repository.by_git_folder(Repository(worktree).shared_folder()), os.path.realpath(worktree)
    worktree.rename(doomed := _scratch_path(layout))
    project.worktree("remove", "--force", "--force", known_as)
    shutil.rmtree(doomed, ignore_errors=True)


@contextlib.contextmanager
def scratch(layout: Layout, project: Repository, commit: str, confine: Confine) -> Iterator[Repository]:
    """A new worktree with all the files of a commit, which is removed afterwards."""
    own = Repository(_scratch_path(layout), confine=confine)
    try:
        add_worktree(project, own, "--detach", commit, whole=True)
        yield own
    finally:
        _remove_scratches(layout, project, own.folder.name)


def clear_up(layout: Layout, project: Repository, agent_ids: Collection[str]) -> None:
    """After killed processes: remove their scratch worktrees, and have git forget these agents' if they are gone."""
    # Git's folder for a worktree has its name, with a dash for a first dot. Mostly there is none, and no git is run.
    names = [*list_names(project.shared_folder() / "worktrees"), *list_names(layout.worktree(""))]
    if not any(name.startswith(tuple(agent_ids)) or is_abandoned_scratch(f".{name[1:]}") for name in names):
        return
    _remove_scratches(layout, project, None)
    paths = {Path(os.path.realpath(layout.worktree(agent_id))) for agent_id in agent_ids}
    for path, _, branch in project.checkouts():
        if path in paths and branch and not path.exists():  # With no branch, only that record holds its commit.
            with contextlib.suppress(GitError):
                project.worktree("remove", "--force", "--force", path)


def _remove_scratches(layout: Layout, project: Repository, own: str | None) -> None:
    """Our own, and those that killed processes left. They hold nothing that is not on a branch."""
    parent = Path(os.path.realpath(layout.worktree("")))
    known = [checkout.path for checkout in project.checkouts() if checkout.path.parent == parent]
    for path in {*known, *(parent / name for name in list_names(parent))}:
        if path.name == own or is_abandoned_scratch(path.name):
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(GitError):
                project.worktree("remove", "--force", "--force", path)
