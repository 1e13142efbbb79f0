"""The timeline: the log's events, each with its commit, and between them the commits that have no event."""

import bisect
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NotRequired, TypedDict, cast

from hive_harness.audit import commits
from hive_harness.audit.commits import Commit
from hive_harness.audit.events import DAMAGED, LogSnapshot
from hive_harness.base.errors import HiveError, nearest
from hive_harness.base.text import one_line
from hive_harness.history.commit_plan import paths_of
from hive_harness.history.git import Git
from hive_harness.parts import Parts
from hive_harness.store.events import KINDS, AnyEvent, concerns, describe
from hive_harness.store.layout import HARNESS, HUMAN, LOG_SEGMENTS, Layout, folder_of

EDIT, COMMIT = "edit", "commit"
"""The kinds of a file that was changed on disk, and of a commit that the user made."""

_KINDS = [*KINDS, EDIT, COMMIT, DAMAGED]
_NOTES = ("memory_added", "board_added")
_DIFFS_A_CALL = 200
_GROWING = ("inbox", "turns", "imported", LOG_SEGMENTS)


class HistoryEntry(TypedDict):
    """An event's entry has all the fields of that event too."""

    seq: int | None  # None for an edit, or a commit of the user's.
    ts: int
    kind: str
    actor: str
    summary: str
    commit: str | None  # The hive's commit that holds it; None until there is one.
    project_commit: NotRequired[str]  # For a merge, the event's own `commit`, which is in the agent's repository.
    files: NotRequired[list[str]]


_Placed = tuple[tuple[int, int], HistoryEntry]


class Selection(NamedTuple):
    agent: str | None = None
    since: int = 0
    until: int | None = None
    kinds: frozenset[str] = frozenset()
    pattern: re.Pattern[str] | None = None
    limit: int = 0  # The newest so many; 0 is all.

    def matches(self, entry: AnyEvent) -> bool:
        if entry["ts"] < self.since or (self.until is not None and entry["ts"] > self.until):
            return False
        if self.kinds and entry["kind"] not in self.kinds:
            return False
        if self.agent and not _concerns(entry, self.agent):
            return False
        return not self.pattern or any(map(self.pattern.search, _texts(entry)))


def read_kinds(words: Sequence[str]) -> frozenset[str]:
    """`turn` stands for `turn_started`, `turn_ended` and so on."""
    kinds: set[str] = set()
    for word in (part.strip().lower().replace("-", "_") for entry in words for part in entry.split(",")):
        if not (found := [kind for kind in _KINDS if word in (kind, kind.partition("_")[0])]):
            close = nearest(word, sorted({*_KINDS, *(kind.partition("_")[0] for kind in _KINDS)}))
            raise HiveError(f"there is no kind {word!r:.80}", fix=f"nearest: {', '.join(close)}")
        kinds.update(found)
    return frozenset(kinds)


def read_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        fix = "put \\ before a special character"
        raise HiveError(f"{text!r:.80} is not a regular expression ({error})", fix=fix) from None


def resolve_agent(hive: Parts, name: str) -> str:
    """An agent that has left the hive still has a history."""
    try:
        return hive.roster.mailbox(name)
    except HiveError:
        if (key := name.strip().lower()) == HARNESS or any(LogSnapshot(hive.journal).having("agent", key)):
            return key
        if hive.goals.find(key):
            fix = f"name one of its members, or run `hive trace {shlex.quote(key)}`"
            raise HiveError(f"{key} is a goal, not an agent", fix=fix) from None
        raise


def _summary_of(event: AnyEvent) -> str:
    if event["kind"] == DAMAGED:
        return f"{event['text']} is not a valid event; run `hive verify`"
    return str(event.get("summary") or describe(event))


def _concerns(entry: AnyEvent, agent_id: str) -> bool:
    has_its_files = any(path.startswith(f"{folder_of(agent_id)}/") for path in entry.get("files", ()))
    return has_its_files or concerns(entry, agent_id) or entry.get("assigned") == agent_id


def _texts(entry: AnyEvent) -> Iterator[str]:
    yield _summary_of(entry)
    for value in entry.values():
        yield from (text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str))


def may_have_edits(layout: Layout) -> bool:
    """Whether a file was saved since the last commit. Asking git would cost as the mail grows; this skips the mail."""
    try:
        committed = os.stat(Git(layout).path("index")).st_mtime_ns
        for folder, folders, files in os.walk(layout.root):
            folders[:] = [name for name in folders if not name.startswith(".") and name not in _GROWING]
            if any(os.lstat(f"{folder}/{name}").st_ctime_ns >= committed for name in (".", *files)):
                return True
    except FileNotFoundError:
        return True
    return False


def timeline(hive: Parts, selection: Selection) -> list[HistoryEntry]:
    """Oldest first."""
    git = Git(hive.layout)
    tip = git.tip() if git.exists() else None  # Before the log, so that no commit is newer than the events.
    chosen = filter(selection.matches, LogSnapshot(hive.journal).newest_first(selection.since))
    events = list(itertools.islice(chosen, selection.limit or None))
    is_full = selection.limit and len(events) == selection.limit
    # A commit's time is in whole seconds.
    floor = (events[-1]["ts"] if is_full else selection.since) // 1000 * 1000
    passed = list(_back_to(git, tip, floor, events[-1]["seq"] if events else None))
    placed = list(_with_commits(git, events[::-1], passed))
    placed += [(place, entry) for place, entry in _other_commits(git, passed, floor) if selection.matches(entry)]
    return [entry for _, entry in sorted(placed, key=lambda pair: pair[0])][-selection.limit :]


def _back_to(git: Git, tip: str | None, ts: int, seq: int | None) -> Iterator[Commit]:
    for commit in commits.newest_first(git, tip):
        yield commit
        if commit.ts < ts and (cursor := commit.cursor) is not None and (seq is None or cursor < seq):
            return


def _with_commits(git: Git, events: Sequence[AnyEvent], passed: list[Commit]) -> Iterator[_Placed]:
    """An event that changed files has the commit with that change. Any other has the one that put it into the log."""
    own = {seq: commit.id for commit in passed for seq in (*commit.events, *commit.covered)}
    notes = [event for event in events if event["kind"] in _NOTES and event["seq"] not in own]
    own |= _covering_commits(git, notes, passed) if notes else {}
    logs = ((cursor, commit.id) for commit in reversed(passed) if (cursor := commit.cursor) is not None)
    log = next(logs, None)
    for event in events:
        while log and log[0] < event["seq"]:
            log = next(logs, None)
        commit = own.get(event["seq"]) or (log[1] if log else None)
        entry = cast(HistoryEntry, {**event, "summary": _summary_of(event), "commit": commit})
        if "commit" in event:
            entry["project_commit"] = event["commit"]
        yield (event["seq"], 0), entry


def _covering_commits(git: Git, events: Sequence[AnyEvent], passed: list[Commit]) -> dict[int, str]:
    """The first release put a note into the commit of the batch's last event on that file, with no trailer for it."""
    named = sorted((seq, number) for number, commit in enumerate(passed) for seq in commit.events)
    cursors = sorted(cursor for commit in passed if (cursor := commit.cursor) is not None)
    later: dict[int, tuple[list[str], list[Commit]]] = {}
    for event in events:
        if (paths := paths_of(event)) and (batch := bisect.bisect_left(cursors, event["seq"])) < len(cursors):
            first, end = (bisect.bisect_left(named, (seq + 1,)) for seq in (event["seq"], cursors[batch]))
            later[event["seq"]] = paths, [passed[number] for number in dict.fromkeys(n for _, n in named[first:end])]
    wanted = {commit.id: commit for _, candidates in later.values() for commit in candidates}
    changes = commits.changes_of(git, list(wanted.values())) if wanted else {}
    return {
        seq: commit.id
        for seq, (paths, candidates) in later.items()
        for commit in reversed(candidates)  # So that the first counts.
        if not changes[commit.id].keys().isdisjoint(paths)
    }


def _other_commits(git: Git, passed: list[Commit], floor: int) -> Iterator[_Placed]:
    """Hand edits and the user's own commits, each with its place: after the newest event that was committed by then."""
    others, seq = [], 0
    for number, commit in enumerate(reversed(passed), 1):
        if numbers := [*commit.events, *filter(None, [commit.cursor])]:
            seq = max(seq, *numbers)
        elif commit.ts >= floor and commit.cursor is None:
            others.append(((seq, number), commit))
    for start in range(0, len(others), _DIFFS_A_CALL):
        page = others[start : start + _DIFFS_A_CALL]
        changes = commits.changes_of(git, [commit for _, commit in page])
        for place, commit in page:
            kind, actor = (EDIT, commit.author) if commit.is_ours else (COMMIT, HUMAN)
            summary = one_line(f"{commit.author}: {commit.subject}", 160)
            ts, key, files = commit.ts, commit.id, list(changes[commit.id])
            yield place, HistoryEntry(seq=None, ts=ts, kind=kind, actor=actor, files=files, summary=summary, commit=key)
