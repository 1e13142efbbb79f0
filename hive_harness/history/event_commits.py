"""Turn events into commits: one for each act, by its actor, and one for the log."""

from collections import defaultdict
from collections.abc import Sequence

from hive_harness.base.text import counted, one_line
from hive_harness.history.fast_import import Files, NewCommit
from hive_harness.history.git import CURSOR_TRAILER, Blob
from hive_harness.history.tracking import is_bookkeeping, is_inside
from hive_harness.store.events import AnyEvent, describe, inbox_copies, touched
from hive_harness.store.layout import HARNESS, REGISTRY

FOLD_ABOVE = 50
"""A batch with more acts than this is a burst."""

_MOST_DETAILS = 20
# What a line of the log that was edited by hand can raise. It must not stop all commits.
_MALFORMED = (KeyError, TypeError, AttributeError)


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


def commits_for(
    acts: Sequence[tuple[AnyEvent, list[str]]], disk: Files, tree: dict[str, Blob | None]
) -> list[NewCommit]:
    """The commits for events, each given with its paths. `tree` starts as main, and ends as they leave it."""
    # Only a file's last state is known, so it goes to the last event that touched it.
    last = {path: event["seq"] for event, paths in acts for path in paths}
    commits = []
    for event, paths in acts:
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
    told = [_describe(event) for event in events[-FOLD_ABOVE:] if not paths_of(event)][-_MOST_DETAILS:]
    if told:
        subject += f": {one_line(told[-1], 80)}"
    return NewCommit(HARNESS, subject, files, [(CURSOR_TRAILER, seq)], told if len(told) > 1 else ())
