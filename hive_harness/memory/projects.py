"""Which repository a folder belongs to, and whether the files that a note names are still there."""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.base.files import StrPath, UnreadableError, read_regular, top_of
from hive_harness.base.git import GitError, GitRunner
from hive_harness.base.text import well_formed
from hive_harness.store.layout import Layout

_URL = re.compile(r"://\S*")
_NAME = re.compile(r"[\w./@+~-]+")
_WITH_ENDING = re.compile(r".*/[^/]*\w\.[A-Za-z][A-Za-z0-9]{0,9}")
_MOST_FILES = 20
_LONGEST_POINTER = 4096
_GIT_TIMEOUT = 1


class Place(NamedTuple):
    """Where somebody works."""

    project: str | None = None  # The repository's main checkout; None outside a repository.
    checkout: str | None = None  # The top of the files that they see: the project, or a worktree of it.
    folder: str | None = None


def _pointed_to(file: Path, prefix: bytes = b"") -> Path:
    path = os.fsdecode(read_regular(file, _LONGEST_POINTER).removeprefix(prefix).strip())
    return Path(os.path.realpath(file.parent / path))


def _project_of(top: Path) -> Path:
    """Reads git's two pointer files, as starting git would cost each turn more than all else here."""
    folder = top / ".git"
    with contextlib.suppress(OSError, UnreadableError, ValueError):
        folder = _pointed_to(folder, b"gitdir:")
        folder = _pointed_to(folder / "commondir")
    # A bare repository has no main checkout, and the worktrees of a submodule cannot tell where that is.
    return folder.parent if folder.name == ".git" else folder


def place_at(layout: Layout, folder: StrPath) -> Place:
    folder = Path(os.path.realpath(folder))
    # The hive's own repository is nobody's project.
    if not (top := top_of(folder)) or top == Path(os.path.realpath(layout.root)):
        return Place(None, str(folder), str(folder))
    return Place(well_formed(str(_project_of(top))), str(top), str(folder))


def place_of(layout: Layout, agent: Agent | None) -> Place:
    if not agent:
        return Place()
    place = place_at(layout, agent.cwd)
    if place.project and agent.worktree and os.path.exists(layout.worktree(agent.id) / ".git"):
        return Place(place.project, str(layout.worktree(agent.id)), str(workdir_of(layout, agent)))
    return place


def _names_in(text: str) -> Iterator[str]:
    names = (name.rstrip(".") for name in _NAME.findall(_URL.sub("", text)))
    return (name for name in dict.fromkeys(names) if "." in name or "/" in name)


def _paths(name: str, place: Place) -> list[str]:
    return [os.path.join(base, os.path.expanduser(name)) for base in {place.checkout, place.folder} if base]


def files_in(text: str, place: Place) -> tuple[str, ...]:
    """The words of a text that are files now."""
    found = [name for name in _names_in(text) if any(map(os.path.isfile, _paths(name, place)))]
    return tuple(found[:_MOST_FILES])


def _is_path_of(name: str, place: Place) -> bool:
    """`tests/db.py` is, where there is a folder `tests`. `and/or`, `Node.js` and `example.com/a.html` are not."""
    if not _WITH_ENDING.fullmatch(name) or not place.project:
        return False
    first = name.removeprefix("./").partition("/")[0]
    if first in ("", "~", ".."):
        return name.startswith(f"{place.project}/")
    return any(map(os.path.isdir, _paths(first, place)))


def _has_had(place: Place, name: str) -> bool:
    try:
        git = GitRunner(place.checkout or "", timeout=_GIT_TIMEOUT)
        return bool(git.run("--literal-pathspecs", "rev-list", "-1", "HEAD", "--", *_paths(name, place)))
    except GitError:
        return False


def missing_files(
    text: str, recorded: Collection[str], project: str | None, place_of_author: Callable[[], Place], reader: Place
) -> list[str]:
    """The files that a note names, and that its project has lost. A reader in that project sees its own checkout."""
    if not (names := list(_names_in(text))):
        return []
    author = place_of_author()
    if project and author.project != project:
        author = Place(project, project, project)
    if not author.checkout or not author.folder:
        return []
    view, main = author, author.project
    if main and (reader.project == main or os.path.exists(f"{main}/.git")):
        top = reader.checkout if reader.project == main and reader.checkout else main
        view = Place(main, top, os.path.normpath(os.path.join(top, os.path.relpath(author.folder, author.checkout))))

    def is_gone(name: str) -> bool:
        if any(map(os.path.lexists, _paths(name, view))):
            return False
        # What the author's worktree alone has is either not merged yet, or has been deleted since it last caught up.
        return not any(map(os.path.lexists, _paths(name, author))) or _has_had(view, name)

    return [name for name in names if (name in recorded or _is_path_of(name, view)) and is_gone(name)]
