"""Check the record: replay every commit, take the files on disk as one more, and see that all agree.

It changes nothing, so what was tampered with on disk is not made part of history by looking at it.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

import orjson

from hive_harness.audit import commits, replay
from hive_harness.audit.commits import SHORT, Changes, Commit
from hive_harness.audit.events import LogSnapshot
from hive_harness.audit.replay import INBOX, MOVING, SENT, Findings, RecordItem, ReplayStep, VerifyFinding
from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, ParseError
from hive_harness.base.files import MEGABYTE, UnreadableError, list_names, read_own, read_regular, read_text
from hive_harness.base.git import GitError
from hive_harness.history.git import BRANCH_REF, REFLOG_MESSAGE, Git, blob_id
from hive_harness.history.tracking import is_bookkeeping
from hive_harness.mail.message import ID_SHAPE
from hive_harness.parts import Parts
from hive_harness.store.events import AnyEvent, Event
from hive_harness.store.layout import (
    AGENTS,
    BROKEN_MARK,
    HARNESS,
    HELD,
    HUMAN,
    REGISTRY,
    SETTINGS,
    has_id_shape,
    identity_of,
)

# Each commit may bring a version of the log, of up to 256 KB or one burst.
_PAGE = 200
# A burst's commit has some lines for each event, so the length of its message tells how many files it changes.
_PAGE_CHARACTERS = 500_000
_FILES_A_REPORT = 2000
_LOGGED = ("id", "from", "to", "act", "subject")
_MIRRORED = ("name", "role", "provider", "archived")
_SUBJECT_IN_LOG = 200
_LARGEST_FILE = 16 * MEGABYTE
_REVERTS = re.compile("(?m)^This reverts commit ([0-9a-f]{7,40})")


class VerifyJson(TypedDict):
    ok: bool
    commit: str | None  # The first that has a fault.
    tip: str
    commits: int
    events: int
    messages: int
    faults: list[VerifyFinding]
    notes: list[VerifyFinding]


def _is_log(path: str) -> bool:
    return path != REGISTRY and is_bookkeeping(path)


def _pages(history: list[Commit]) -> Iterator[list[Commit]]:
    """As many commits as git is asked about at once, and as are then held in memory."""
    page: list[Commit] = []
    characters = 0
    for commit in history:
        page.append(commit)
        characters += len(commit.message)
        if len(page) == _PAGE or characters > _PAGE_CHARACTERS or commit is history[-1]:
            yield page
            page, characters = [], 0


class Verification:
    def __init__(self, hive: Parts, progress: Callable[[str, int, int], None]) -> None:
        """`progress` is told what is being checked, how many of those are done, and how many there are."""
        self._hive, self._layout, self._git, self._progress = hive, hive.layout, Git(hive.layout), progress
        self._faults, self._notes = Findings(), Findings()
        self._log, self._record = replay.LogCheck(self._faults), replay.RecordCheck(self._faults, self._notes)
        self._registry: dict[str | None, ReplayStep] = {}
        """The id of the registry's newest committed content, with the step that committed it."""
        self._messages: dict[str, tuple[AnyEvent, ReplayStep]] = {}
        self._held: dict[str, tuple[AnyEvent, ReplayStep]] = {}
        self._actors: dict[int, str] = {}
        self._left: dict[str, int] = {}
        """For each agent that was ever removed, the `seq` at which it last was."""
        self._rewound: dict[str, list[str]] = {}
        self._accepted_rewinds: set[str] = set()
        """The commits that main was moved back from: by the mail set aside for it, and once the operator has chosen."""
        # In this order, so that each is as new as the one before, however busy the hive is.
        self._reflog = self._git.read(f"logs/{BRANCH_REF}").splitlines()
        self._tip = commits.require_tip(self._git)
        history = list(commits.newest_first(self._git, self._tip))[::-1]
        self._steps = {commit.id: ReplayStep(number, commit) for number, commit in enumerate(history)}
        self._history, self._now = history, ReplayStep(len(history))

    def run(self, after: str | None, anchor: str | None) -> VerifyJson:
        """Faults up to the commit `after` do not count. History must still hold the commit `anchor`."""
        if after is not None:
            if not (accepted := self._step_of(after)):
                raise HiveError(f"{after!r:.80} is not a commit on main", fix="give one that `hive verify` has named")
            self._faults.accepted = self._notes.accepted = accepted.number
        if anchor is not None and not self._step_of(anchor):
            self._faults.add("anchor", self._now, "git", f"history no longer holds {anchor:.40}: it was rewritten")
        self._replay()
        self._take_the_disk()
        self._check_authors()
        self._check_mail()
        self._check_unlogged_mail()
        self._look_for_rewrites()
        faults = self._faults.listed()
        return VerifyJson(
            ok=not faults,
            commit=next(filter(None, (fault["commit"] for fault in faults)), None),
            tip=self._tip,
            commits=len(self._history),
            events=self._log.highest,
            messages=len(self._messages),
            faults=faults,
            notes=self._notes.listed(),
        )

    def _step_of(self, name: str) -> ReplayStep | None:
        return self._steps.get(name) or self._steps.get(commits.resolve(self._git, name) or "")

    def _replay(self) -> None:
        for page in _pages(self._history):
            self._progress("commits", self._steps[page[0].id].number, len(self._history))
            changed = commits.changes_of(self._git, page)
            logs = (key for changes in changed.values() for path, key in changes.items() if key and _is_log(path))
            blobs = commits.read_blobs(self._git, logs)
            for commit in page:
                changes, step = changed[commit.id], self._steps[commit.id]
                log = {path: blobs[key] if key else b"" for path, key in changes.items() if _is_log(path)}
                self._take(step, changes, log, set(self._reverted_by(commit)))
                if REGISTRY in changes:
                    self._registry = {changes[REGISTRY]: step}

    def _take(self, step: ReplayStep, changes: Changes, log: replay.Contents, reverted: set[RecordItem]) -> None:
        self._record.step(step, changes, reverted)
        if log or not step.commit:
            events = self._log.step(step, log)
            self._record.follow(events)
            self._follow(events, step)

    def _reverted_by(self, commit: Commit) -> Iterator[RecordItem]:
        """What the reverted commits brought into the hive. Saying "This reverts" excuses the loss of nothing else."""
        for step in filter(None, map(self._step_of, _REVERTS.findall(commit.message))):
            if step.commit and step.number < self._steps[commit.id].number:
                paths = commits.changes_of(self._git, [step.commit])[step.commit.id]
                items = (place[0] for place in map(replay.place_of, paths) if place)
                yield from (item for item in items if self._record.arrived.get(item) == step)

    def _take_the_disk(self) -> None:
        root, rescued = self._layout.root, self._rescued_logs()
        with self._hive.journal.locked():
            self._hive.journal.require_thawed()
            events, paths = LogSnapshot(self._hive.journal), replay.list_record(self._layout)
            agents = {
                key for key in self._hive.roster.folders(retired=True) if os.path.lexists(root / identity_of(key))
            }
            self._check_registry()
        for name in self._rescued_logs():
            findings = self._notes if name in rescued else self._faults
            findings.add(name, self._now, "log", f"the log had lost events, and was restored from git; see {name}")
        contents = ((name, events.content(name)) for name in {*events.names, *self._log.files})
        log = {name: data for name, data in contents if data != self._log.files.get(name, b"")}
        changes = self._changes_on_disk(paths)
        changes |= {identity_of(key): MOVING if key in agents else None for key in agents ^ self._record.agents}
        self._take(self._now, changes, log, set())

    def _rescued_logs(self) -> list[str]:
        return [name for name in list_names(self._layout.root) if BROKEN_MARK in name and name.startswith("log")]

    def _changes_on_disk(self, paths: list[str]) -> Changes:
        """Each file is read: git's own view of the disk can be told to overlook one."""
        known = {path: key for copies in self._record.copies.values() for path, key in copies.items()}
        changes: Changes = dict.fromkeys(known)
        for number, path in enumerate(paths):
            if number % _FILES_A_REPORT == 0:
                self._progress("files", number, len(paths))
            if place := replay.place_of(path):
                try:
                    changes[path] = blob_id(read_regular(self._layout.path(path), _LARGEST_FILE))
                except FileNotFoundError:
                    changes[path] = None if place[1] else known.get(path, MOVING)
                except UnreadableError as error:
                    changes[path] = str(error)
                if changes[path] == known.get(path):
                    del changes[path]
        return changes

    def _check_registry(self) -> None:
        if not (faults := list(_registry_faults(self._hive))):
            return
        step = self._registry.get(blob_id(read_own(self._layout.path(REGISTRY))), self._now)
        # As the harness committed it, it can only be behind; in a clone, the files' times do not show that.
        for text in () if step.commit and step.commit.is_ours else faults:
            self._faults.add(text, step, "registry", text)

    def _look_for_rewrites(self) -> None:
        """This repository's reflog knows each commit that the harness put on main. An amend or a reset drops one."""
        ours = [line.split()[1] if line.endswith(f"\t{REFLOG_MESSAGE}") else None for line in self._reflog]
        for key, following in zip(ours, [*ours[1:], None], strict=False):
            if not key or following or key in self._steps:
                continue
            try:
                fork = self._git.run("merge-base", key, self._tip).decode().strip()
            except GitError:
                fork = ""
            if fork != key:
                number = self._steps[fork].number + 1 if fork in self._steps else 0
                step = self._steps[self._history[min(number, len(self._history) - 1)].id]
                text = f"history was rewritten here: the harness's commit {key[:SHORT]} is no longer on main"
                (self._notes if self._is_accepted(key) else self._faults).add(key, step, "git", text)

    def _is_accepted(self, dropped: str) -> bool:
        for commit in self._accepted_rewinds:
            with contextlib.suppress(GitError):
                self._git.run("merge-base", "--is-ancestor", "--", dropped, commit)
                return True
        return False

    def _follow(self, events: list[Event], step: ReplayStep) -> None:
        for event in events:
            self._actors[event["seq"]] = event["actor"]
            if event["kind"] == "message":
                if event["id"] in self._messages:
                    self._faults.add(("twice", event["id"]), step, "log", f"{event['id']} is logged twice")
                kept = {key: event.get(key) for key in (*_LOGGED, "seq")}
                self._messages.setdefault(event["id"], (kept | {"delivered": event.get("delivered", [])}, step))
            self._follow_rewinds(event)
            if event["kind"] == "held":
                self._held[event["id"]] = event, step
            elif event["kind"] == "message" or event["kind"] == "dropped":
                self._held.pop(event["id"], None)
            elif event["kind"] == "agent_gone":
                self._left[event.get("agent", "")] = event["seq"]

    def _follow_rewinds(self, event: AnyEvent) -> None:
        if event["kind"] == "set_aside" and isinstance(commits := event.get("rewound_from"), list):
            self._rewound[event["id"]] = list(map(str, commits))
        elif event["kind"] in ("reopened", "handled") and event["actor"] == HUMAN:
            ids = self._rewound.keys() & event.get("ids", [event.get("id")])
            self._accepted_rewinds.update(*(self._rewound[key] for key in ids))

    def _check_authors(self) -> None:
        """A commit of the harness's is by the actor of the events that it names."""
        for commit in (commit for commit in self._history if commit.is_ours):
            step, cursor = self._steps[commit.id], commit.cursor
            for seq in [*commit.events, *filter(None, [cursor])]:
                if not (actor := self._actors.get(seq)):
                    self._faults.add(("act", step.number), step, "git", f"it names event {seq}, which the log lacks")
                elif cursor is None and commit.author != (actor if has_id_shape(actor) else HARNESS):
                    text = f"it is by {commit.author}, but the log has event {seq} by {actor}"
                    self._faults.add(("act", step.number), step, "git", text)

    def _check_mail(self) -> None:
        for number, (event, step) in enumerate(self._messages.values()):
            if number % _FILES_A_REPORT == 0:
                self._progress("messages", number, len(self._messages))
            self._check_message(event, step)
        for event, step in self._held.values():
            self._copies(RecordItem(HELD, "", event["id"]), event, step)

    def _check_message(self, event: AnyEvent, step: ReplayStep) -> None:
        """A logged message is in its sender's archive as the log has it, and in each mailbox that got it."""
        sent = RecordItem(SENT, event["from"], event["id"])
        archive = self._copies(sent, event, step)
        for path in archive:
            content = self._read(path)
            content["subject"] = str(content.get("subject"))[:_SUBJECT_IN_LOG]
            if differing := [key for key in _LOGGED if content.get(key) != event[key]]:
                text = f"{sent} differs from event {event['seq']} in its {' and '.join(differing)}"
                self._faults.add(sent, self._record.last[sent], "mail", text)
        for owner in event["delivered"]:
            copies = self._copies(item := RecordItem(INBOX, owner, event["id"]), event, step)
            if archive and set(copies.values()) - {*archive.values(), MOVING} and item not in self._faults.found:
                self._notes.add(item, self._record.last[item], "mail", f"{item} was edited while it was unread")
            if len(copies) > 1 and all(os.path.lexists(self._layout.path(path)) for path in reversed(copies)):
                self._faults.add(item, self._record.last[item], "mail", f"{item} is there twice")

    def _copies(self, item: RecordItem, event: AnyEvent, logged: ReplayStep) -> dict[str, str]:
        copies = self._record.copies.get(item, {})
        went_with_agent = self._record.is_gone(item.owner) or self._left.get(item.owner, 0) > event["seq"]
        if not copies and not went_with_agent and item not in self._record.excused:
            text = f"{item} is missing, though event {event['seq']} put it there"
            self._faults.add(item, self._record.last.get(item, logged), "mail", text)
        return copies

    def _check_unlogged_mail(self) -> None:
        """No mailbox has what the router did not put there."""
        agents = {HARNESS, *self._record.agents, *self._actors.values()} - {HUMAN}
        for item, copies in self._record.copies.items():
            if not copies or item.kind not in (INBOX, SENT):
                continue
            step, event = self._record.arrived[item], self._messages[item.id][0] if item.id in self._messages else None
            if event and item.owner not in (event["delivered"] if item.kind == INBOX else [event["from"]]):
                self._notes.add(item, step, "mail", f"message {item.id} was copied by hand to {item.owner}")
            elif event:
                continue
            elif ID_SHAPE.fullmatch(item.id) or str(self._read(next(iter(copies))).get("from")) in agents:
                self._faults.add(item, step, "mail", f"{item} looks like delivered mail, but is not in the log")
            else:
                self._notes.add(item, step, "mail", f"{item} was put there by hand")

    def _read(self, path: str) -> dict[str, Any]:
        try:
            content = orjson.loads(read_regular(self._layout.path(path), _LARGEST_FILE))
        except (OSError, UnreadableError, orjson.JSONDecodeError):
            return {}
        return content if isinstance(content, dict) else {}


def _registry_faults(hive: Parts) -> Iterator[str]:
    """Hold the journal's lock. The registry may lag behind a definition that was saved after it."""
    path = hive.layout.path(REGISTRY)
    try:
        written = os.stat(path).st_ctime_ns
        entries = {key: dict(entry) for key, entry in jsonc.loads(read_text(path, 64 * MEGABYTE))["agents"].items()}
    except FileNotFoundError:
        return
    except (FileError, ParseError, KeyError, TypeError, ValueError, AttributeError):
        yield f"{REGISTRY} is broken; any `hive status` rebuilds it"
        return
    agents = {agent.id: agent for agent in hive.roster.all()}
    for key in sorted({*entries, *agents} - hive.roster.retired()):
        agent, entry = agents.get(key), entries.get(key)
        sources = [identity_of(key), f"{AGENTS}/{key}", SETTINGS] if agent else [AGENTS]
        if (agent and agent.error) or max(_changed_at(hive.layout.path(source)) for source in sources) >= written:
            continue
        if not agent or entry is None:
            yield f"{REGISTRY} lacks agent {key}" if agent else f"{REGISTRY} lists {key}, which is no agent"
        elif differing := [name for name in _MIRRORED if entry.get(name) != getattr(agent, name)]:
            yield f"{REGISTRY} differs from {identity_of(key)} in its {' and '.join(differing)}"


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0
