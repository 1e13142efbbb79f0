"""What the harness remembers of a worktree. It lies in the worktree's git folder, and so goes when that does."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hive_harness.base.files import MEGABYTE, UnreadableError, read_regular, write_atomic

_FILE = "hive-notes.json"


@dataclass
class Notes:
    made: dict[str, str] = field(default_factory=dict)  # Set-up's files, each tracked one with its digest.
    is_setting_up: bool = False  # Set-up has been started, and what it made is yet to be noted.
    has_included: bool = False  # The files of `.worktreeinclude` have been copied.
    rescued: list[str] = field(default_factory=list)  # The branches of work that the agent did while off its own.


@contextlib.contextmanager
def notes_in(git_folder: Path) -> Iterator[Notes]:
    """They are written back if they are changed. The agent can write there too, so they may be anything."""
    try:
        notes = Notes(**json.loads(read_regular(git_folder / _FILE, 64 * MEGABYTE)))
        notes.made, notes.rescued = dict(notes.made), list(map(str, notes.rescued))
    except (FileNotFoundError, UnreadableError, ValueError, TypeError):
        notes = Notes()
    before = asdict(notes)
    yield notes
    if vars(notes) != before:
        write_atomic(git_folder / _FILE, json.dumps(vars(notes)), sync=False)
