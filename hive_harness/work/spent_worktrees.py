"""Whether a worktree that nobody works in holds anything that would be lost with it."""

import os
from pathlib import Path

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import list_names
from hive_harness.base.git import Confine
from hive_harness.base.text import one_line
from hive_harness.work.repository import Repository
from hive_harness.work.saving import WorkingTree, is_cache
from hive_harness.work.submodules import submodules_of, unsaved
from hive_harness.work.worktree_notes import notes_in


def unique_work(path: Path, checkout: Path, confine: Confine) -> str | None:
    """What only this worktree has, as words that follow its name. In doubt, it has something."""
    try:
        if not (folder := _git_folder(path)):
            return "has files that git does not know"
        with notes_in(folder) as notes:
            made = notes.made
        tree = WorkingTree(own := Repository(path, confine=confine), checkout, made)
        if tree.is_merging() or tree.is_rebasing():
            return "is in the middle of a merge or a rebase"
        if names := dict.fromkeys([*unsaved(tree), *(name for name in _never_saved(tree) if name not in made)]):
            return f"has files that are not committed: {one_line(', '.join(names), 100)}"
        if not own.is_on_a_branch("HEAD"):
            return f"has a commit that is on no branch: {own.head()[:10]}"
    except (HiveError, OSError) as error:
        return f"cannot be read: {cause_of(error)}"
    return None


def _git_folder(path: Path) -> Path | None:
    """Without a link in both directions, git would answer for another checkout."""
    if path.is_symlink() or not (path / ".git").is_file():
        return None
    folder = Repository(path).path("--git-dir")
    made_for = (folder / os.fsdecode((folder / "gitdir").read_bytes())).parent
    return folder if made_for.exists() and made_for.samefile(path) else None


def _never_saved(tree: WorkingTree) -> list[str]:
    """What no save would take. Ignored files count, as they may be data or secrets. Caches do not."""
    ignored = tree.repository.names("ls-files", "--others", "--ignored", "--exclude-standard")
    names = [*tree.changes().left_out, *(name for name in ignored if not is_cache(name))]
    for submodule in submodules_of(tree):
        own = submodule.tree.repository
        inside = _never_saved(submodule.tree) if submodule.is_checked_out else list_names(own.folder)
        names += [f"{submodule.path}/{name}" for name in inside]
        if submodule.is_checked_out and own.head() != tree.repository.git("rev-parse", f":0:{submodule.path}"):
            names.append(submodule.path)
    return names
