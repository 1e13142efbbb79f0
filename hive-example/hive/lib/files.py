"""Which files make up the project in the current folder."""

import os
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

MOST_FILES = 100_000
_NOT_THE_PROJECTS = {".git", ".hg", ".svn", ".venv", "venv", "node_modules", "__pycache__", ".tox", ".nox"}
_NOT_THE_PROJECTS |= {".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}


class Listing(NamedTuple):
    paths: list[Path]
    """Relative to the project."""
    from_git: bool
    gaps: list[str]
    """What is missing from `paths`, in words."""


def list_files() -> Listing:
    """Those that git tracks or would track, or else all. Installed packages, caches and this hive are left out."""
    gaps: list[str] = []
    known_to_git = _git_files(Path())
    home = Path(os.path.relpath(os.path.realpath(os.environ["HIVE_HOME"])))
    own = (
        path
        for path in known_to_git or _walk(gaps)
        if _NOT_THE_PROJECTS.isdisjoint(path.parts[:-1]) and home not in path.parents and os.path.lexists(path)
    )
    paths = sorted(islice(own, MOST_FILES + 1))
    if len(paths) > MOST_FILES:
        gaps.append(f"Only the first {MOST_FILES:,} files were listed.")
    return Listing(paths[:MOST_FILES], bool(known_to_git), gaps)


def _git_files(folder: Path) -> list[Path]:
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout
    paths = []
    for name in sorted(set(listed.split(b"\0")) - {b""}):
        path = folder / os.fsdecode(name)
        if os.path.islink(path) or not os.path.isdir(path):
            paths.append(path)
        elif os.path.exists(path / ".git"):  # A submodule, which git lists as one name.
            paths += _git_files(path)
    return paths


def _walk(gaps: list[str]) -> Iterator[Path]:
    def note_gap(error: OSError) -> None:
        gaps.append(f"The folder {error.filename} could not be listed: {error.strerror}.")

    for folder, folders, names in os.walk(".", onerror=note_gap):
        folders[:] = sorted(name for name in folders if not _is_generated(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names))


def _is_generated(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "CACHEDIR.TAG")
    return folder.name in _NOT_THE_PROJECTS or any(os.path.exists(folder / mark) for mark in marks)


def text_of(path: Path) -> str:
    """The start of a file; nothing if it is missing, unreadable, or a pipe that would block."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(1_000_000)
