"""A diff as data: its files, and their lines with numbers."""

import itertools
import re
from collections.abc import Iterator
from typing import Literal, TypedDict

from hive_harness.base.text import well_formed
from hive_harness.work.repository import POINTERS_ONLY, Repository

_OPTIONS = "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short", POINTERS_ONLY
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_NOTES = "new file mode", "deleted file mode", "old mode", "new mode", "Binary files"
_SIGNS: dict[str, Literal["added", "removed", "same"]] = {"+": "added", "-": "removed", " ": "same", "": "same"}


class DiffLine(TypedDict):
    kind: Literal["added", "removed", "same", "note"]  # A note is git's, such as the start of a hunk.
    old: int | None
    new: int | None
    text: str


class FileDiff(TypedDict):
    path: str
    old_path: str | None  # If it was renamed.
    insertions: int
    deletions: int
    lines: list[DiffLine]


class Changes(TypedDict):
    commit: str | None
    files: list[FileDiff]


def files_between(project: Repository, since: str, commit: str) -> list[FileDiff]:
    """The names come from a list of their own, as a patch's headers are quoted and ambiguous."""
    fields = iter(project.names("diff", "--numstat", *_OPTIONS, since, commit, "--"))
    patches = re.split(r"(?m)^(?=diff --git )", project.git("diff", *_OPTIONS, since, commit, "--"))[1:]
    # A file that has become a link has two patches, with one header.
    by_file = ["".join(parts) for _, parts in itertools.groupby(patches, lambda patch: patch.partition("\n")[0])]
    files = []
    for record, patch in zip(fields, by_file, strict=False):
        added, removed, name = record.split("\t", 2)
        old, name = (None, name) if name else (well_formed(next(fields)), next(fields))
        counts = [int(count) if count.isdecimal() else 0 for count in (added, removed)]
        lines = list(_lines_of(well_formed(patch)))
        files.append(
            FileDiff(path=well_formed(name), old_path=old, insertions=counts[0], deletions=counts[1], lines=lines)
        )
    return files


def _lines_of(patch: str) -> Iterator[DiffLine]:
    old = new = 0
    is_in_hunk = False
    for line in patch.removesuffix("\n").split("\n"):
        if hunk := _HUNK.match(line):
            old, new, is_in_hunk = int(hunk[1]), int(hunk[2]), True
        is_in_hunk &= not line.startswith("diff --git ")
        if is_in_hunk and (kind := _SIGNS.get(line[:1])):
            yield DiffLine(
                kind=kind, old=None if kind == "added" else old, new=None if kind == "removed" else new, text=line[1:]
            )
            old, new = old + (kind != "added"), new + (kind != "removed")
        elif is_in_hunk or line.startswith(_NOTES):
            yield DiffLine(kind="note", old=None, new=None, text=line)
