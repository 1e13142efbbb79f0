"""Decide which commits to make: one for each event, one for each author of hand edits, and one for the log."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from hive_harness.base.text import counted, one_line
from hive_harness.history.git import CURSOR_TRAILER, Blob
from hive_harness.history.tracking import INBOX_DONE, is_bookkeeping, is_inside, spelled
from hive_harness.store.events import AnyEvent, describe, inbox_copies, touched
from hive_harness.store.layout import AGENTS, HARNESS, HUMAN, REGISTRY, has_id_shape, owner_of

FOLD_ABOVE = 50
"""A batch with more commits than this gets one for each author's mail and one for each author's other changes."""

_MOST_EVENTS_LISTED, _MOST_EDITS_LISTED = 20, 50
# What a line of the log that was edited by hand can raise. It must not stop all commits.
_MALFORMED = (KeyError, TypeError, AttributeError)

Files = Mapping[str, Blob | None]
"""What is at each path; None for nothing."""


class NewCommit(NamedTuple):
    author: str
    subject: str
    files: Files
    trailers: Sequence[tuple[str, object]] = ()
    details: Sequence[str] = ()  # A list for the body.
    time_ms: int | None = None

    def message(self) -> str:
        # Every piece is one line that starts with words of ours, so no text of an agent's can pass for a trailer.
        paragraphs = [
            one_line(self.subject, 120),
            "\n".join(f"- {one_line(line)}" for line in self.details),
            "\n".join(f"{key}: {one_line(str(value))}" for key, value in self.trailers),
        ]
        return "\n\n".join(filter(None, paragraphs)) + "\n"


def paths_of(event: AnyEvent) -> list[str]:
    """The paths that go into an event's own commit."""
    try:
        return [path for path in touched(event) if is_inside(path) and not is_bookkeeping(path)]
    except _MALFORMED:
        return []


def _describe(event: AnyEvent) -> str:
    try:
        return describe(event)
    except _MALFORMED:
        return f"Event {event['seq']}"


def commits_for_events(
    events: Sequence[tuple[AnyEvent, list[str]]], disk: Files, tree: dict[str, Blob | None]
) -> list[NewCommit]:
    """The commits for events, each given with its paths. `tree` starts as main, and ends as they leave it."""
    # Only a file's last state is known, so it goes to the last event that touched it.
    last = {path: event["seq"] for event, paths in events for path in paths}
    commits = []
    for event, paths in events:
        files = {path: disk[path] for path in paths if last[path] == event["seq"] and path in disk}
        if paths and event["kind"] == "message" and (sent := disk.get(str(event["file"]))):
            # Mail is seen to arrive, even if it has moved on since.
            files.update((path, sent) for path in inbox_copies(event) if path in paths)
        if files := {path: blob for path, blob in files.items() if tree.get(path) != blob}:
            tree.update(files)
            commit = NewCommit(str(event["actor"]), _describe(event), files, _trailers(event), time_ms=event["ts"])
            commits.append((event["kind"] == "message", commit))
    return _fold(commits) if len(commits) > FOLD_ABOVE else [commit for _, commit in commits]


def _trailers(event: AnyEvent) -> list[tuple[str, object]]:
    ids = event.get("ids")
    is_mail = not event["kind"].startswith(("approval", "task"))
    messages = [is_mail and event.get("id"), *(ids if isinstance(ids, list) else ())]
    trailers = [("Hive-Event", event["seq"]), *(("Hive-Message", message) for message in messages)]
    trailers += [("Hive-Conversation", event.get("conversation")), ("Hive-Attribution", event.get("attribution"))]
    return [(key, str(value)) for key, value in trailers if value]


def _fold(commits: Sequence[tuple[bool, NewCommit]]) -> list[NewCommit]:
    # Only an inbox copy is in two commits, its message's and a later one. So with mail first, any order ends right.
    groups = defaultdict(list)
    for is_mail, commit in sorted(commits, key=lambda pair: not pair[0]):
        groups[is_mail, commit.author].append(commit)
    return [_join(group, is_mail) if len(group) > 1 else group[0] for (is_mail, _), group in groups.items()]


def _join(group: Sequence[NewCommit], is_mail: bool) -> NewCommit:
    author, number = group[-1].author, len(group)
    return NewCommit(
        author,
        f"{author} sends {counted(number, 'message')}" if is_mail else f"{author} makes {counted(number, 'change')}",
        {path: blob for commit in group for path, blob in commit.files.items()},
        list(dict.fromkeys(trailer for commit in group for trailer in commit.trailers)),
        [commit.subject for commit in group],
        group[-1].time_ms,
    )


def log_commit(events: Sequence[AnyEvent], seq: int, files: Files) -> NewCommit:
    """The harness's commit of the log and the registry. Its trailer is the cursor."""
    if not events:
        subject = "Update the registry" if set(files) == {REGISTRY} else "Record a change to the log"
        return NewCommit(HARNESS, subject, files, [(CURSOR_TRAILER, seq)])
    first = events[0]["seq"]
    subject = f"Log event {seq}" if first == seq else f"Log events {first} to {seq}"
    # The others have commits of their own, and a search for their words should find just those.
    listed = [_describe(event) for event in events[-FOLD_ABOVE:] if not paths_of(event)][-_MOST_EVENTS_LISTED:]
    if listed:
        subject += f": {one_line(listed[-1], 80)}"
    return NewCommit(HARNESS, subject, files, [(CURSOR_TRAILER, seq)], listed if len(listed) > 1 else ())


def commits_for_edits(edits: Files, before: Files) -> list[NewCommit]:
    """One commit for each inferred author. `edits` holds only what differs from `before`."""
    filed = (path.partition(f"/{INBOX_DONE}") for path, blob in edits.items() if blob)
    done = {f"{folder}/inbox/{os.path.basename(rest)}" for folder, _, rest in filed if rest}
    by_author = defaultdict(list)
    for path in sorted(edits):
        by_author[_author(path, edits, done)].append(path)
    commits = []
    for author, paths in by_author.items():
        verbs = ["Remove" if not edits[path] else "Edit" if before.get(path) else "Add" for path in paths]
        lines = [f"{verb} {spelled(path)}" for verb, path in zip(verbs, paths, strict=True)]
        moved = sum(path in done and not edits[path] for path in paths)
        handled = f"{author} has handled {counted(moved, 'message')}"
        subject = handled if moved * 2 == len(paths) else _summary(verbs, list(map(spelled, paths)))
        rest = [f"and {len(lines) - _MOST_EDITS_LISTED:,} more"] if len(lines) > _MOST_EDITS_LISTED else []
        details = [*lines[:_MOST_EDITS_LISTED], *rest] if len(lines) > 1 else []
        files = {path: edits[path] for path in paths}
        commits.append(NewCommit(author, subject, files, [("Hive-Attribution", "inferred")], details))
    return commits


def _author(path: str, edits: Files, done: Collection[str]) -> str:
    owner, rest = owner_of(path) or ("", "")
    # Whoever removes an agent removes its memory too, and that is not the agent's doing.
    removed = edits.get(f"{AGENTS}/{owner}/identity.md", True) is None
    if removed or not path.startswith(f"{AGENTS}/") or not has_id_shape(owner):
        return HUMAN
    own = rest in ("memory.md", "state.json") or rest.startswith(("outbox/", "turns/", INBOX_DONE))
    return owner if own or (path in done and not edits[path]) else HUMAN


def _summary(verbs: list[str], paths: list[str]) -> str:
    if len(paths) == 1:
        return f"{verbs[0]} {paths[0]}"
    verb = verbs[0] if len(set(verbs)) == 1 else "Change"
    folder = os.path.commonpath(paths)
    names = ", ".join(path.removeprefix(f"{folder}/") for path in paths[:4])
    what = names if len(paths) <= 3 and len(names) <= 60 else counted(len(paths), "file")
    return f"{verb} {what} in {folder}" if folder else f"{verb} {what}"
