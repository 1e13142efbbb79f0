"""Decide which commits to make: one for each act, one for each author of hand edits, and one for the log."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from hive_harness.base.text import counted, one_line, printable
from hive_harness.history.commit_bodies import MALFORMED, Bodies
from hive_harness.history.git import COVERED_TRAILER, CURSOR_TRAILER, Blob
from hive_harness.history.tracking import INBOX_DONE, is_bookkeeping, is_inside, spelled
from hive_harness.store.events import AnyEvent, describe, inbox_copies, touched
from hive_harness.store.layout import AGENTS, HARNESS, HUMAN, REGISTRY, has_id_shape, owner_of

FOLD_ABOVE = 50
"""A batch with more commits than this gets one for each author's mail and one for each author's other changes."""

_MOST_EVENTS_LISTED, _MOST_EDITS_LISTED = 20, 50
_MAIL = ("message", "held")

Files = Mapping[str, Blob | None]
"""What is at each path; None for nothing."""


class NewCommit(NamedTuple):
    author: str
    subject: str
    files: Files
    trailers: Sequence[tuple[str, object]] = ()
    details: Sequence[str] = ()  # A list for the body.
    time_ms: int | None = None
    quoted: Sequence[str] = ()  # The lines of its mail.

    def message(self) -> str:
        # Every piece is one line that starts with marks or words of ours, so no agent's text can pass for a trailer.
        paragraphs = [
            one_line(self.subject, 120),
            "\n".join(f"> {part}".rstrip() for line in self.quoted for part in printable(line).split("\n")),
            "\n".join(f"- {one_line(line)}" for line in self.details),
            "\n".join(f"{key}: {one_line(str(value))}" for key, value in self.trailers),
        ]
        return "\n\n".join(filter(None, paragraphs)) + "\n"


def paths_of(event: AnyEvent) -> list[str]:
    """The paths that go into an event's own commit."""
    try:
        return [path for path in touched(event) if is_inside(path) and not is_bookkeeping(path)]
    except MALFORMED:
        return []


def _describe(event: AnyEvent) -> str:
    try:
        return describe(event)
    except MALFORMED:
        return f"Event {event['seq']}"


class Act(NamedTuple):
    """An event that changed files."""

    event: AnyEvent
    files: Files
    covered: Sequence[AnyEvent] = ()  # Earlier events, whose changes are only known as part of this one's.


def find_acts(
    events: Sequence[tuple[AnyEvent, list[str]]],
    disk: Files,
    tree: dict[str, Blob | None],
    start_of: Callable[[Blob, int], Blob | None],
) -> list[Act]:
    """The acts among events, each given with its paths. `tree` starts as main, and ends as they leave it.

    `start_of` gives the first so many bytes of a file, if they are whole lines.
    """
    # Only a file's last state is known, so it goes to the last event that touched it.
    last = {path: event["seq"] for event, paths in events for path in paths}
    acts = []
    covered: dict[int, list[AnyEvent]] = defaultdict(list)
    for event, paths in events:
        files = {path: disk[path] for path in paths if last[path] == event["seq"] and path in disk}
        if paths and event["kind"] == "message" and (sent := disk.get(str(event.get("file")))):
            # Mail is seen to arrive, even if it has moved on since.
            files.update((path, sent) for path in inbox_copies(event) if path in paths)
        elif len(paths) == 1 and not files and isinstance(size := event.get("size"), int):
            # So is each note, as those after it were only appended.
            start = start_of(whole, size) if (whole := disk.get(paths[0])) else None
            files = {paths[0]: start} if start else {}
        if files := {path: blob for path, blob in files.items() if tree.get(path) != blob}:
            tree.update(files)
            acts.append(Act(event, files, covered.pop(event["seq"], ())))
        elif paths:
            covered[last[paths[0]]].append(event)
    return acts


def commits_for_acts(acts: Sequence[Act], events: Sequence[AnyEvent], bodies: Bodies) -> list[NewCommit]:
    """`events` are all of the batch."""
    groups = _join_turns(acts, events)
    if len(groups) > FOLD_ABOVE:
        return _fold(acts, bodies)
    return [_commit_for(group, bodies) for group in groups]


def _join_turns(acts: Sequence[Act], events: Sequence[AnyEvent]) -> list[list[Act]]:
    """The acts of each commit. A turn's answer, its handled mail and its end are one, where the first of them was."""
    turn_of = _parts_of_turns(events)
    groups: list[list[Act]] = []
    turns: dict[int, int] = {}
    changed_in: dict[str, int] = {}
    for act in acts:
        turn = turn_of.get(act.event["seq"])
        place = turns.get(turn, len(groups)) if turn else len(groups)
        # It cannot go before a commit that changes the same file, as when its mail arrived after the answer.
        if place == len(groups) or any(changed_in.get(path, 0) > place for path in act.files):
            place = len(groups)
            groups.append([])
        groups[place].append(act)
        changed_in.update(dict.fromkeys(act.files, place))
        if turn:
            turns[turn] = place
    return groups


def _parts_of_turns(events: Sequence[AnyEvent]) -> dict[int, int]:
    """For each event that goes with the end of a turn, the `seq` of that end."""
    parts: dict[int, int] = {}
    ends: dict[str, int] = {}
    for event in reversed(events):
        kind, actor = event["kind"], str(event["actor"])
        if kind == "turn_ended":
            ends[actor] = event["seq"]
        elif kind == "turn_started":
            ends.pop(actor, None)
        is_answer = kind == "message" and ("closes" in event or event.get("act") == "done")
        if actor in ends and (is_answer or kind in ("handled", "turn_ended")):
            parts[event["seq"]] = ends[actor]
    return parts


def is_one_turn(events: Sequence[AnyEvent]) -> bool:
    """Whether these are the parts of one turn's commit, rather than a burst."""
    parts = _parts_of_turns(events)
    return len(parts) == len(events) and len(set(parts.values())) == 1


def chief_of(events: Sequence[AnyEvent]) -> int:
    """Which of a commit's events it is named for: its first mail, or with none the last."""
    return next((number for number, event in enumerate(events) if event["kind"] in _MAIL), -1)


def _commit_for(group: Sequence[Act], bodies: Bodies) -> NewCommit:
    events = [act.event for act in group]
    chief, mail = events[chief_of(events)], [event for event in events if event["kind"] in _MAIL]
    details = [_describe(event) for act in group for event in (*act.covered, act.event) if event is not chief]
    details = details[-_MOST_EVENTS_LISTED:]
    if events[-1]["kind"] == "turn_ended":
        details += bodies.turn_facts(events[-1])
    quoted = [line for event in mail for line in ("", *bodies.mail_text(event))][1:]
    return NewCommit(
        str(chief["actor"]), _describe(chief), _files_of(group), _trailers_of(group), details, chief["ts"], quoted
    )


def _files_of(group: Sequence[Act]) -> Files:
    return {path: blob for act in group for path, blob in act.files.items()}


def _trailers_of(group: Sequence[Act]) -> list[tuple[str, object]]:
    own = dict.fromkeys(trailer for act in group for trailer in _trailers(act.event))
    return [*own, *((COVERED_TRAILER, event["seq"]) for act in group for event in act.covered)]


def _trailers(event: AnyEvent) -> list[tuple[str, object]]:
    ids = event.get("ids")
    is_mail = not event["kind"].startswith(("approval", "task"))
    messages = [is_mail and event.get("id"), *(ids if isinstance(ids, list) else ())]
    trailers = [("Hive-Event", event["seq"]), *(("Hive-Message", message) for message in messages)]
    trailers += [("Hive-Conversation", event.get("conversation")), ("Hive-Attribution", event.get("attribution"))]
    return [(key, str(value)) for key, value in trailers if value]


def _fold(acts: Sequence[Act], bodies: Bodies) -> list[NewCommit]:
    # Mail comes first, so that it arrives before it moves on. Any other file is in its last state at once.
    groups = defaultdict(list)
    last = {path: act for act in acts for path in act.files}
    for act in sorted(acts, key=lambda act: act.event["kind"] != "message"):
        is_mail = act.event["kind"] == "message"
        files = act.files if is_mail else {path: last[path].files[path] for path in act.files}
        groups[is_mail, str(act.event["actor"])].append(act._replace(files=files))
    return [_join(group, *key) if len(group) > 1 else _commit_for(group, bodies) for key, group in groups.items()]


def _join(group: Sequence[Act], is_mail: bool, author: str) -> NewCommit:
    number = len(group)
    return NewCommit(
        author,
        f"{author} sends {counted(number, 'message')}" if is_mail else f"{author} makes {counted(number, 'change')}",
        _files_of(group),
        _trailers_of(group),
        [_describe(act.event) for act in group],
        group[-1].event["ts"],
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
