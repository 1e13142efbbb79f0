"""The files and folders of a new hive."""

import contextlib
import os

from hive_harness.base.errors import HiveError
from hive_harness.base.files import bundled, list_names, write_if_missing
from hive_harness.store.events import HiveChanged
from hive_harness.store.journal import Journal
from hive_harness.store.layout import AGENTS, APPROVALS, HUMAN, SETTINGS, TASKS, Layout, inbox_of, outbox_of
from hive_harness.store.log import EventLog
from hive_harness.store.settings import default_text

FOLDERS = (AGENTS, inbox_of(HUMAN), outbox_of(HUMAN), "identity", "artifacts", APPROVALS, TASKS)


def write_settings(layout: Layout) -> None:
    """The first step, which marks the folder as a hive. Somebody else's repository is never taken for one."""
    if os.path.lexists(layout.path(SETTINGS)):
        return
    first = next(EventLog(layout).oldest_first(), None)
    if os.path.lexists(layout.path(".git")) and not (first and first["kind"] == "hive_created"):
        raise HiveError(f"{layout.root} is a git repository, but no hive", fix="choose another home with --home")
    write_if_missing(layout.root / SETTINGS, default_text())


def make_folders(layout: Layout) -> None:
    """Git keeps no empty folder, so a clone lacks these."""
    if not os.path.lexists(layout.path(SETTINGS)):  # A hive that is being deleted must not grow back.
        return
    for folder in FOLDERS:
        with contextlib.suppress(FileExistsError, NotADirectoryError):  # `hive doctor` tells of a file in the way.
            os.makedirs(layout.path(folder), exist_ok=True)


def complete(journal: Journal) -> None:
    """Add whatever is missing, and change nothing that is there."""
    layout, templates = journal.layout, bundled("templates", "hive")
    # Under their own names, git's files would apply to the templates themselves.
    names = {f".{name}" if name.startswith("git") else name: name for name in list_names(templates)}
    with journal.locked():
        for name, template in names.items():
            write_if_missing(layout.root / name, (templates / template).read_bytes())
        if not journal.seq:
            journal.append(HiveChanged(kind="hive_created", actor=HUMAN, files=[SETTINGS, *names]))
