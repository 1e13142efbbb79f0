"""What piles up in `run/`. None of it is part of the hive's record."""

import functools
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from hive_harness.agents.definition import is_id
from hive_harness.base.errors import HiveError
from hive_harness.base.files import list_names, remove
from hive_harness.base.locks import FileLock
from hive_harness.base.version import __version__
from hive_harness.parts import Parts
from hive_harness.runtime.cleaning.leftover import Leftover, OpenPaths, bytes_in, statuses_below
from hive_harness.runtime.goals.steps import lock_name
from hive_harness.store.goal_records import ON_THE_BOARD
from hive_harness.store.layout import AGENTS, GOALS
from hive_harness.store.pid_file import PidFile

TRANSCRIPT_DAYS = 14
_INDEX = re.compile(r"(index-[0-9a-f]{8}\.db)(-wal|-shm|-journal)?")
_CACHE = re.compile(r"[a-z-]+-([0-9]+\.[0-9][\w.+]*)\.json")


def transcripts(hive: Parts, open_paths: OpenPaths) -> Iterator[Leftover]:
    """The whole folder of each agent that has left, which also has its logs and scratch files."""
    for agent_id in filter(is_id, list_names(hive.layout.run / AGENTS)):
        if not _has_left(hive, agent_id):
            continue
        statuses = list(statuses_below(path := hive.layout.agent_run(agent_id)))
        found = functools.partial(Leftover, "transcript", str(path), size=sum(one.st_size for one in statuses))
        if any(time.time() - one.st_mtime < TRANSCRIPT_DAYS * 86400 for one in statuses):
            yield found(f"less than {TRANSCRIPT_DAYS} days old")
        elif path in open_paths or PidFile.of_runner(hive.layout, agent_id).live():
            yield found("in use")
        else:
            why = f"of an agent that has left, and over {TRANSCRIPT_DAYS} days old"
            yield found(why, functools.partial(_remove_folder, hive, agent_id))


def _has_left(hive: Parts, agent_id: str) -> bool:
    return agent_id in hive.roster.retired() or not hive.roster.find(agent_id)


def _remove_folder(hive: Parts, agent_id: str) -> None:
    with hive.journal.locked():  # A runner starts only under this lock.
        if not _has_left(hive, agent_id):
            raise HiveError("its agent has come back just now")
        shutil.rmtree(hive.layout.agent_run(agent_id))


def goal_locks(hive: Parts, open_paths: OpenPaths) -> Iterator[Leftover]:
    """Two processes could each hold a lock whose file was replaced, so only those go that no step will ask for."""
    folder, needed = hive.layout.run / GOALS, _needed_locks(hive)
    for path in (folder / name for name in list_names(folder) if name.endswith(".lock") and name not in needed):
        if path in open_paths:
            yield Leftover("lock", str(path), "in use")
        else:
            why = "of a goal that is accepted or cancelled"
            yield Leftover("lock", str(path), why, functools.partial(_remove_lock, hive, path))


def _needed_locks(hive: Parts) -> set[str]:
    return {lock_name(goal) for goal in hive.goals.with_status(*ON_THE_BOARD)}


def _remove_lock(hive: Parts, path: Path) -> None:
    with hive.journal.locked():
        if path.name in _needed_locks(hive) or not (lock := FileLock(path)).acquire(0):
            raise HiveError("in use")
        try:
            remove(path)
        finally:
            lock.release()


def indexes(hive: Parts, open_paths: OpenPaths) -> Iterator[Leftover]:
    """Those of other releases, which build them again if they come back."""
    paths = [hive.layout.run / name for name in list_names(hive.layout.run)]
    for path in paths:
        index, cache = _INDEX.fullmatch(path.name), _CACHE.fullmatch(path.name)
        if (index and index[1] != hive.journal.index_name) or (cache and cache[1] != __version__):
            found = functools.partial(Leftover, "index", str(path), size=bytes_in(path))
            # A database and its write-ahead log stay or go together.
            if any(one in open_paths for one in paths if one.name.startswith(index[1] if index else path.name)):
                yield found("in use")
            else:
                yield found("from another release", functools.partial(_remove_index, hive, path))


def _remove_index(hive: Parts, path: Path) -> None:
    with hive.journal.locked():  # Every release uses its index under this lock alone.
        remove(path)
