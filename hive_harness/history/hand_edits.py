"""Find what changed on disk with no event to say who did it, and infer its author."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from hive_harness.base.files import bundled, dump_json, read_cache, remove, write_atomic
from hive_harness.base.text import counted
from hive_harness.history.fast_import import Files, NewCommit
from hive_harness.history.git import Git, split_paths
from hive_harness.history.git_locks import NotNowError, waiting_alert
from hive_harness.history.tracking import is_transient, spelled
from hive_harness.store.layout import AGENTS, HUMAN, Layout, has_id_shape, owner_of

STAGED_GRACE = 120.0
"""Seconds for which a path that the user has staged is left for the user to commit."""

# Git matches each file against each argument, so past this many it is cheaper to look at whole folders.
_MOST_PLACES = 100
_MOST_DETAILS = 50
_DONE = "inbox/.done/"


class Scan(NamedTuple):
    changed: set[str]
    staged: set[str]
    """Also changed, but the user is about to commit them."""


def is_unrouted(path: str) -> bool:
    """Whether a path is directly in an outbox, where it is the router's to move."""
    folder, _, name = (owner_of(path) or ("", ""))[1].rpartition("/")
    return folder == "outbox" and name not in (".sent", ".failed")


def moved_to_done(layout: Layout, paths: Iterable[str]) -> set[str]:
    """Where agents have moved these inbox files themselves. No watcher looks there, and a move is one commit."""
    inboxes = (path.rpartition("/inbox/") for path in paths)
    places = (f"{folder}/{_DONE}{name}" for folder, _, name in inboxes if folder and "/" not in name)
    return {place for place in places if os.path.lexists(layout.path(place))}


def status(git: Git, *arguments: str) -> list[str]:
    """The records of `git status`, in its second porcelain format."""
    # Deleting `.gitignore` must not put the secrets that it named into history.
    shipped = ["-c", f"core.excludesFile={bundled('templates', 'hive', 'gitignore')}"]
    options = ["--porcelain=v2", "-z", "-uall", "--no-renames", "--ignore-submodules=all", *arguments]
    return split_paths(git.run(*([] if os.path.isfile(f"{git.root}/.gitignore") else shipped), "status", *options))


def scan(git: Git, layout: Layout, places: Collection[str] | None) -> Scan:
    """What differs from main at or below `places`; None is everywhere."""
    while places and len(places) > _MOST_PLACES:
        places = {place.rpartition("/")[0] for place in places}
        places = None if "" in places else places
    changed, staged = set(), {}
    for record in status(git, "--", *(places or ())):
        if record.startswith("u "):
            cause = f"{record.split(' ', 10)[10]} has a conflict"
            raise NotNowError(waiting_alert(git, cause, "resolve it, then `{git} add` it"))
        if record.startswith("? "):
            if not is_unrouted(path := record[2:].rstrip("/")):
                changed.add(path)
        elif record.startswith("1 "):
            _, state, *_, staged_id, path = record.split(" ", 8)
            changed.add(path)
            if state[0] != ".":
                staged[path] = staged_id
    recent = _recently_staged(layout, staged, forget=places is None)
    return Scan({path for path in changed - recent if not is_transient(path)}, recent)


def _recently_staged(layout: Layout, staged: dict[str, str], forget: bool) -> set[str]:
    # The index does not say when an entry was staged, so go by when we first saw it.
    cache, now = layout.run / "staged.json", time.time()
    known = read_cache(cache) or {}
    keys = {path: f"{blob_id} {path!a}" for path, blob_id in staged.items()}
    seen = ({} if forget else known) | {key: known.get(key, now) for key in keys.values()}
    if not seen:
        remove(cache)
    elif seen != known:
        write_atomic(cache, dump_json(seen), sync=False)
    return {path for path, key in keys.items() if abs(now - seen[key]) < STAGED_GRACE}


def commits_for(edits: Files, before: Files) -> list[NewCommit]:
    """One commit for each inferred author. `edits` holds only what differs from `before`."""
    done = {_place_in_inbox(path) for path, blob in edits.items() if blob and f"/{_DONE}" in path}
    by_author = defaultdict(list)
    for path in sorted(edits):
        by_author[_author(path, edits, done)].append(path)
    commits = []
    for author, paths in by_author.items():
        lines = [f"{_verb(path, edits, before)} {spelled(path)}" for path in paths]
        moved = sum(path in done and not edits[path] for path in paths)
        subject = f"{author} has handled {counted(moved, 'message')}" if moved * 2 == len(paths) else _summary(lines)
        rest = [f"and {len(lines) - _MOST_DETAILS:,} more"] if len(lines) > _MOST_DETAILS else []
        details = [*lines[:_MOST_DETAILS], *rest] if len(lines) > 1 else []
        files = {path: edits[path] for path in paths}
        commits.append(NewCommit(author, subject, files, [("Hive-Attribution", "inferred")], details))
    return commits


def _verb(path: str, edits: Files, before: Files) -> str:
    return "Remove" if not edits[path] else "Edit" if before.get(path) else "Add"


def _place_in_inbox(handled: str) -> str:
    return f"{handled.partition(f'/{_DONE}')[0]}/inbox/{os.path.basename(handled)}"


def _author(path: str, edits: Files, done: Collection[str]) -> str:
    owner, rest = owner_of(path) or ("", "")
    # Whoever removes an agent removes its memory too, and that is not the agent's doing.
    removed = edits.get(f"{AGENTS}/{owner}/identity.md", True) is None
    if removed or not path.startswith(f"{AGENTS}/") or not has_id_shape(owner):
        return HUMAN
    own = rest in ("memory.md", "state.json") or rest.startswith(("outbox/", "turns/", _DONE))
    return owner if own or (path in done and not edits[path]) else HUMAN


def _summary(lines: list[str]) -> str:
    if len(lines) == 1:
        return lines[0]
    verbs, paths = zip(*(line.split(" ", 1) for line in lines), strict=True)
    verb = verbs[0] if len(set(verbs)) == 1 else "Change"
    folder = os.path.commonpath(paths)
    names = ", ".join(path.removeprefix(f"{folder}/") for path in paths[:4])
    what = names if len(paths) <= 3 and len(names) <= 60 else counted(len(paths), "file")
    return f"{verb} {what} in {folder}" if folder else f"{verb} {what}"
