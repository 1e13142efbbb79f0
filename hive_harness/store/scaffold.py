"""The files and folders of a new hive."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.files import bundled, list_names, read_own, top_of, write_if_missing
from hive_harness.store.events import HiveChanged
from hive_harness.store.journal import Journal
from hive_harness.store.layout import (
    AGENTS,
    APPROVALS,
    EARLIER_DRAFTS,
    GOALS,
    HOME_FOLDERS,
    HUMAN,
    SETTINGS,
    TASKS,
    Layout,
    inbox_of,
    outbox_of,
)
from hive_harness.store.log import EventLog
from hive_harness.store.settings import default_text

FOLDERS = (AGENTS, inbox_of(HUMAN), outbox_of(HUMAN), "identity", "artifacts", APPROVALS, TASKS, GOALS)


def write_settings(layout: Layout) -> None:
    """The first step, which marks the folder as a hive. Somebody else's repository is never taken for one."""
    if os.path.lexists(layout.path(SETTINGS)):
        return
    first = next(EventLog(layout).oldest_first(), None)
    if os.path.lexists(layout.path(".git")) and not (first and first["kind"] == "hive_created"):
        raise HiveError(f"{layout.root} is a git repository, but no hive", fix="choose another home with --home")
    write_if_missing(layout.root / SETTINGS, default_text())


def make_folders(layout: Layout) -> None:
    """Git keeps no empty folder, so a clone lacks these. The home may also have been moved into a repository."""
    if not os.path.lexists(layout.path(SETTINGS)):  # A hive that is being deleted must not grow back.
        return
    for folder in FOLDERS:
        with contextlib.suppress(FileExistsError, NotADirectoryError):  # `hive doctor` tells of a file in the way.
            os.makedirs(layout.path(folder), exist_ok=True)
    with contextlib.suppress(OSError):  # Whoever cannot write to that repository cannot add to it either.
        _exclude_from_repository(layout.home.resolve())


def _exclude_from_repository(home: Path) -> None:
    """Keep the home's folders from the user's `git add -A`. Every command comes here, so this starts no git."""
    if not (top := top_of(home)):
        return
    git = top / ".git"
    if git.is_file():  # A submodule, or a linked worktree.
        git = top / os.fsdecode(read_own(git)).removeprefix("gitdir:").strip()
    git /= os.fsdecode(read_own(git / "commondir")).strip()
    exclude = git / "info/exclude"
    known = read_own(exclude).splitlines()
    patterns = (_pattern(home.relative_to(top) / name) for name in HOME_FOLDERS)
    if (missing := [pattern for pattern in patterns if pattern not in known]) and (git / "HEAD").exists():
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("ab") as file:
            file.write(b"\n".join([b"", b"# The home of a hive (hive-harness)", *missing, b""]))


def _pattern(path: Path) -> bytes:
    """For this one path. No pattern can hold a line break, so a wildcard stands for it."""
    return b"/" + re.sub(rb"[\r\n]", b"?", re.sub(rb"[\\*?\[]", rb"\\\g<0>", os.fsencode(path)))


def complete(journal: Journal, generated: Mapping[str, bytes]) -> None:
    """Add whatever is missing of the templates and of these files, and change nothing that is there."""
    layout, templates = journal.layout, bundled("templates", "hive")
    # Under their own names, git's files would apply to the templates themselves.
    names = {f".{name}" if name.startswith("git") else name: name for name in list_names(templates)}
    files = {name: (templates / template).read_bytes() for name, template in names.items()} | dict(generated)
    with journal.locked():
        for name, data in files.items():
            write_if_missing(layout.root / name, data)
        if not journal.seq:
            journal.append(HiveChanged(kind="hive_created", actor=HUMAN, files=[SETTINGS, EARLIER_DRAFTS, *files]))
