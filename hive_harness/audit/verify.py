"""Check the record: replay every commit, take the files on disk as one more, and see that all agree.

It changes nothing, so what was tampered with on disk is not made part of history by looking at it.
"""

import contextlib
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypedDict

import orjson

from hive_harness.audit import commits, replay
from hive_harness.audit.commits import SHORT, Changes, Commit
from hive_harness.audit.events import LogSnapshot
from hive_harness.audit.replay import INBOX, MOVING, SENT, Findings, ItemState, RecordItem, ReplayStep, VerifyFinding
from hive_harness.audit.scratch import ScratchTable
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

_PAGE = 200
# Each version of the log has up to 256 KB, or one burst.
_LOGS_AT_ONCE = 20
# A burst's commit has some lines for each event, so the length of its message tells how many files it changes.
_PAGE_BYTES = 500_000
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


class _LoggedMail(NamedTuple):
    seq: int
    step: int
    fields: dict[str, Any]  # Those in `_LOGGED`.
    delivered: list[str]


class Verification:
    def __init__(self, hive: Parts, progress: Callable[[str, int, int], None]) -> None:
        """`progress` is told what is being checked, how many of those are done, and how many there are."""
        self._hive, self._layout, self._git, self._progress = hive, hive.layout, Git(hive.layout), progress
        self._faults, self._notes = Findings(), Findings()
        self._log, self._record = replay.LogCheck(self._faults), replay.RecordCheck(self._faults, self._notes)
        self._registry: dict[str | None, ReplayStep] = {}
        """The id of the registry's newest committed content, with the step that committed it."""
        self._messages, self._message_count = ScratchTable(_LoggedMail), 0
        self._held: dict[str, tuple[int, int]] = {}
        """The `seq` and the step of each message that is still held."""
        self._actors: dict[int, str] = {}
        self._left: dict[str, int] = {}
        """For each agent that was ever removed, the `seq` at which it last was."""
        self._rewound: dict[str, list[str]] = {}
        self._accepted_rewinds: set[str] = set()
        """The commits that main was moved back from: by the mail set aside for it, and once the operator has chosen."""
        # In this order, so that each is as new as the one before, however busy the hive is.
        self._reflog = self._git.read(f"logs/{BRANCH_REF}").splitlines()
        self._tip = commits.require_tip(self._git)
        self._ids = commits.ids_of(self._git, self._tip)
        self._commits = ScratchTable(Commit, most_in_memory=1)
        self._now = ReplayStep(len(self._ids))
        self._step = functools.lru_cache(maxsize=16)(self._read_step)

    def run(self, after: str | None, anchor: str | None) -> VerifyJson:
        """Faults up to the commit `after` do not count. History must still hold the commit `anchor`."""
        with contextlib.closing(self._record), contextlib.closing(self._messages), contextlib.closing(self._commits):
            return self._run(after, anchor)

    def _run(self, after: str | None, anchor: str | None) -> VerifyJson:
        if after is not None:
            if (accepted := self._number_of(after)) is None:
                raise HiveError(f"{after!r:.80} is not a commit on main", fix="give one that `hive verify` has named")
            self._faults.accepted = self._notes.accepted = accepted
        if anchor is not None and self._number_of(anchor) is None:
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
            commits=len(self._ids),
            events=self._log.highest,
            messages=self._message_count,
            faults=faults,
            notes=self._notes.listed(),
        )

    def _number_of(self, name: str) -> int | None:
        """Of a commit on main."""
        key = name if name in self._ids else commits.resolve(self._git, name)
        return self._ids.index(key) if key in self._ids else None

    def _read_step(self, number: int) -> ReplayStep:
        """One that has been replayed."""
        return ReplayStep(number, self._commits.get(str(number)))

    def _replay(self) -> None:
        numbers = itertools.count()
        for page in commits.in_pages(self._git, self._ids, _PAGE, _PAGE_BYTES):
            steps = [ReplayStep(next(numbers), commit) for commit in page]
            self._progress("commits", steps[0].number, len(self._ids))
            changed = commits.changes_of(self._git, page)
            logs = self._read_logs(
                [key for commit in page for path, key in changed[commit.id].items() if key and _is_log(path)]
            )
            for step, commit in zip(steps, page, strict=True):
                self._commits.put(str(step.number), commit)
                changes = changed[commit.id]
                log = {path: next(logs) if key else b"" for path, key in changes.items() if _is_log(path)}
                self._take(step, changes, log, set(self._reverted_by(commit, step.number)))
                if REGISTRY in changes:
                    self._registry = {changes[REGISTRY]: step}

    def _read_logs(self, ids: list[str]) -> Iterator[bytes]:
        for start in range(0, len(ids), _LOGS_AT_ONCE):
            some = ids[start : start + _LOGS_AT_ONCE]
            yield from map(commits.read_blobs(self._git, some).__getitem__, some)

    def _take(self, step: ReplayStep, changes: Changes, log: replay.Contents, reverted: set[RecordItem]) -> None:
        self._record.step(step, changes, reverted)
        if log or not step.commit:
            events = self._log.step(step, log)
            self._record.follow(events)
            self._follow(events, step)

    def _reverted_by(self, commit: Commit, own_number: int) -> Iterator[RecordItem]:
        """What the reverted commits brought into the hive. Saying "This reverts" excuses the loss of nothing else."""
        for number in map(self._number_of, _REVERTS.findall(commit.message)):
            if number is not None and number < own_number and (reverted := self._step(number).commit):
                paths = commits.changes_of(self._git, [reverted])[reverted.id]
                items = (place[0] for place in map(replay.place_of, paths) if place)
                yield from (item for item in items if self._record.state_of(item).arrived == number)

    def _take_the_disk(self) -> None:
        root, rescued = self._layout.root, self._rescued_logs()
        with self._hive.journal.locked():
            self._hive.journal.require_thawed()
            events, listed = LogSnapshot(self._hive.journal), replay.list_record(self._layout)
            agents = {
                key for key in self._hive.roster.folders(retired=True) if os.path.lexists(root / identity_of(key))
            }
            self._check_registry()
        for name in self._rescued_logs():
            findings = self._notes if name in rescued else self._faults
            findings.add(name, self._now, "log", f"the log had lost events, and was restored from git; see {name}")
        contents = ((name, events.content(name)) for name in {*events.names, *self._log.names()})
        log = {name: data for name, data in contents if data != self._log.content(name)}
        changes = self._changes_on_disk(listed)
        changes |= {identity_of(key): MOVING if key in agents else None for key in agents ^ self._record.agents}
        self._take(self._now, changes, log, set())

    def _rescued_logs(self) -> list[str]:
        return [name for name in list_names(self._layout.root) if BROKEN_MARK in name and name.startswith("log")]

    def _changes_on_disk(self, listed: dict[str, set[str]]) -> Changes:
        """Each file is read: git's own view of the disk can be told to overlook one. It uses up `listed`."""
        changes: Changes = {}
        total = sum(map(len, listed.values()))
        for number, (path, known, is_listed) in enumerate(self._known_and_listed(listed)):
            if number % _FILES_A_REPORT == 0:
                self._progress("files", min(number, total), total)
            if (content := self._content_on_disk(path, known) if is_listed else None) != known:
                changes[path] = content
        return changes

    def _known_and_listed(self, listed: dict[str, set[str]]) -> Iterator[tuple[str, str | None, bool]]:
        """Each path of the record, with its content in history, and whether it is on disk."""
        for _, state in self._record.states():
            for path, content in state.copies.items():
                folder, _, name = path.rpartition("/")
                yield path, content, name in listed.get(folder, ())
                listed.get(folder, set()).discard(name)
        new = (f"{folder}/{name}" for folder, names in listed.items() for name in sorted(names))
        yield from ((path, None, True) for path in new if replay.place_of(path))

    def _content_on_disk(self, path: str, known: str | None) -> str | None:
        try:
            return blob_id(read_regular(self._layout.path(path), _LARGEST_FILE))
        except FileNotFoundError:
            is_final = (place := replay.place_of(path)) and place[1]
            return None if is_final else known or MOVING
        except UnreadableError as error:
            return str(error)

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
        on_main = set(self._ids)
        for key, following in zip(ours, [*ours[1:], None], strict=False):
            if not key or following or key in on_main:
                continue
            try:
                fork = self._git.run("merge-base", key, self._tip).decode().strip()
            except GitError:
                fork = ""
            if fork != key:
                number = self._ids.index(fork) + 1 if fork in on_main else 0
                step = self._step(min(number, len(self._ids) - 1))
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
            self._actors[event["seq"]] = sys.intern(event["actor"])
            if event["kind"] == "message":
                self._follow_mail(event, step)
            self._follow_rewinds(event)
            if event["kind"] == "held":
                self._held[event["id"]] = event["seq"], step.number
            elif event["kind"] == "message" or event["kind"] == "dropped":
                self._held.pop(event["id"], None)
            elif event["kind"] == "agent_gone":
                self._left[event.get("agent", "")] = event["seq"]

    def _follow_mail(self, event: AnyEvent, step: ReplayStep) -> None:
        if self._messages.get(event["id"]):
            self._faults.add(("twice", event["id"]), step, "log", f"{event['id']} is logged twice")
        else:
            fields = {key: event.get(key) for key in _LOGGED}
            self._messages.put(event["id"], _LoggedMail(event["seq"], step.number, fields, event.get("delivered", [])))
            self._message_count += 1

    def _follow_rewinds(self, event: AnyEvent) -> None:
        if event["kind"] == "set_aside" and isinstance(commits := event.get("rewound_from"), list):
            self._rewound[event["id"]] = list(map(str, commits))
        elif event["kind"] in ("reopened", "handled") and event["actor"] == HUMAN:
            ids = self._rewound.keys() & event.get("ids", [event.get("id")])
            self._accepted_rewinds.update(*(self._rewound[key] for key in ids))

    def _check_authors(self) -> None:
        """A commit of the harness's is by the actor of the events that it names."""
        for number, commit in (pair for pair in self._commits.items() if pair[1].is_ours):
            step, cursor = ReplayStep(int(number), commit), commit.cursor
            for seq in [*commit.events, *filter(None, [cursor])]:
                if not (actor := self._actors.get(seq)):
                    self._faults.add(("act", step.number), step, "git", f"it names event {seq}, which the log lacks")
                elif cursor is None and commit.author != (actor if has_id_shape(actor) else HARNESS):
                    text = f"it is by {commit.author}, but the log has event {seq} by {actor}"
                    self._faults.add(("act", step.number), step, "git", text)

    def _check_mail(self) -> None:
        for number, (_, mail) in enumerate(self._messages.items()):
            if number % _FILES_A_REPORT == 0:
                self._progress("messages", number, self._message_count)
            self._check_message(mail)
        for key, logged in self._held.items():
            self._expect(RecordItem(HELD, "", key), *logged)

    def _check_message(self, mail: _LoggedMail) -> None:
        """A logged message is in its sender's archive as the log has it, and in each mailbox that got it."""
        sent = RecordItem(SENT, mail.fields["from"], mail.fields["id"])
        archive = self._expect(sent, mail.seq, mail.step)
        for path in archive.copies:
            content = self._read(path)
            content["subject"] = str(content.get("subject"))[:_SUBJECT_IN_LOG]
            if differing := [key for key in _LOGGED if content.get(key) != mail.fields[key]]:
                text = f"{sent} differs from event {mail.seq} in its {' and '.join(differing)}"
                self._faults.add(sent, self._step(archive.last or 0), "mail", text)
        for owner in mail.delivered:
            copies, _, last, *_ = self._expect(item := RecordItem(INBOX, owner, sent.id), mail.seq, mail.step)
            is_edited = archive.copies and set(copies.values()) - {*archive.copies.values(), MOVING}
            if is_edited and item not in self._faults.found:
                self._notes.add(item, self._step(last or 0), "mail", f"{item} was edited while it was unread")
            if len(copies) > 1 and all(os.path.lexists(self._layout.path(path)) for path in reversed(copies)):
                self._faults.add(item, self._step(last or 0), "mail", f"{item} is there twice")

    def _expect(self, item: RecordItem, seq: int, logged: int) -> ItemState:
        """The state of an item that the event `seq`, first seen in the step `logged`, put into the hive."""
        state = self._record.state_of(item)
        went_with_agent = self._record.is_gone(item.owner) or self._left.get(item.owner, 0) > seq
        if not state.copies and not went_with_agent and not state.is_excused:
            text = f"{item} is missing, though event {seq} put it there"
            self._faults.add(item, self._step(logged if state.last is None else state.last), "mail", text)
        return state

    def _check_unlogged_mail(self) -> None:
        """No mailbox has what the router did not put there."""
        agents = {HARNESS, *self._record.agents, *self._actors.values()} - {HUMAN}
        for item, (copies, arrived, *_) in self._record.states():
            if not copies or item.kind not in (INBOX, SENT):
                continue
            mail = self._messages.get(item.id)
            if mail and item.owner in (mail.delivered if item.kind == INBOX else [mail.fields["from"]]):
                continue
            step = self._step(arrived)
            if mail:
                self._notes.add(item, step, "mail", f"message {item.id} was copied by hand to {item.owner}")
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
