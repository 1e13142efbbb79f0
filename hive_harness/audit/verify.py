"""Check the record: replay every commit, take the files on disk as one more, and see that all agree.

It changes nothing, so what was tampered with on disk is not made part of history by looking at it.
"""

import os
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

import orjson

from hive_harness.agents.roster import Roster, identity_of
from hive_harness.audit import commits
from hive_harness.audit.commits import SHORT, Changes, Commit
from hive_harness.audit.events import LogSnapshot
from hive_harness.audit.replay import (
    INBOX,
    MOVING,
    SENT,
    Contents,
    Findings,
    Item,
    LogCheck,
    RecordCheck,
    ReplayStep,
    VerifyFinding,
    list_record,
    place_of,
)
from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, ParseError
from hive_harness.base.files import MEGABYTE, UnreadableError, list_names, read_regular, read_text
from hive_harness.base.git import GitError
from hive_harness.history.git import BRANCH_REF, Git, blob_id
from hive_harness.history.tracking import is_bookkeeping
from hive_harness.mail.message import ID_SHAPE
from hive_harness.store.events import AnyEvent, Event
from hive_harness.store.journal import Journal
from hive_harness.store.layout import (
    AGENTS,
    BROKEN_MARK,
    HARNESS,
    HELD,
    HUMAN,
    REGISTRY,
    SETTINGS,
    Layout,
    has_id_shape,
)

VerifyProgress = Callable[[str, int, int], None]
"""Is told what is being checked, how many of those are done, and how many there are."""

# Each commit may bring a version of the log, of up to 256 KB or one burst.
_PAGE = 200
# A burst's commit has some lines for each event, so the length of its message tells how many files it changes.
_PAGE_CHARACTERS = 500_000
_FILES_A_REPORT = 2000
_LOGGED = ("id", "from", "to", "act", "subject")
_MIRRORED = ("name", "role", "provider", "archived")
_SUBJECT_IN_LOG = 200
_LARGEST_FILE = 16 * MEGABYTE


class VerifyJson(TypedDict):
    ok: bool
    commit: str | None
    """The first that has a fault."""
    tip: str
    commits: int
    events: int
    messages: int
    faults: list[VerifyFinding]
    notes: list[VerifyFinding]


def verify(
    journal: Journal,
    roster: Roster,
    *,
    after: str | None = None,
    anchor: str | None = None,
    progress: VerifyProgress = lambda what, done, total: None,
) -> VerifyJson:
    """Faults up to the commit `after` do not count. History must still hold the commit `anchor`."""
    return _Verification(journal, roster, progress).run(after, anchor)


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


class _Verification:
    def __init__(self, journal: Journal, roster: Roster, progress: VerifyProgress) -> None:
        self._journal, self._layout, self._roster, self._progress = journal, journal.layout, roster, progress
        self._git, self._findings = Git(self._layout), Findings()
        self._log, self._record = LogCheck(self._findings), RecordCheck(self._findings)
        self._agreement = _Agreement(self._layout, self._findings, self._record)
        self._registry: tuple[str | None, ReplayStep] | None = None
        # In this order, so that each is as new as the one before, however busy the hive is.
        self._reflog = self._git.read(f"logs/{BRANCH_REF}").splitlines()
        self._tip = commits.require_tip(self._git)
        history = list(commits.newest_first(self._git, self._tip))[::-1]
        self._steps = {commit.id: ReplayStep(number, commit) for number, commit in enumerate(history)}
        self._history, self._now = history, ReplayStep(len(history))

    def run(self, after: str | None, anchor: str | None) -> VerifyJson:
        if after is not None:
            if not (accepted := self._step_of(after)):
                raise HiveError(
                    f"{after!r:.80} is no commit on main", fix="give --after one that `hive verify` has named"
                )
            self._findings.accepted = accepted.number
        if anchor is not None and not self._step_of(anchor):
            self._findings.fault("anchor", self._now, "git", f"history no longer holds {anchor:.40}: it was rewritten")
        self._replay()
        self._take_the_disk()
        self._compare()
        self._look_for_rewrites()
        faults = self._findings.listed(self._findings.faults)
        return VerifyJson(
            ok=not faults,
            commit=next(filter(None, (fault["commit"] for fault in faults)), None),
            tip=self._tip,
            commits=len(self._history),
            events=self._log.highest,
            messages=len(self._agreement.messages),
            faults=faults,
            notes=self._findings.listed(self._findings.notes),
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
                    self._registry = changes[REGISTRY], step

    def _take(self, step: ReplayStep, changes: Changes, log: Contents, reverted: set[Item]) -> None:
        self._record.step(step, changes, reverted)
        if log or not step.commit:
            events = self._log.step(step, log)
            self._record.follow(events)
            self._agreement.follow(events, step)

    def _reverted_by(self, commit: Commit) -> Iterator[Item]:
        """What the reverted commits brought into the hive. Saying "This reverts" excuses the loss of nothing else."""
        for step in filter(None, map(self._step_of, commit.reverts)):
            if step.commit and step.number < self._steps[commit.id].number:
                paths = commits.changes_of(self._git, [step.commit])[step.commit.id]
                items = (place[0] for place in map(place_of, paths) if place)
                yield from (item for item in items if self._record.arrived.get(item) == step)

    def _take_the_disk(self) -> None:
        rescued = self._rescued_logs()
        with self._journal.locked():
            events, paths = LogSnapshot(self._journal), list_record(self._layout)
            agents = {key for key in self._roster.folders() if os.path.lexists(self._layout.path(identity_of(key)))}
            self._check_registry()
        for name in self._rescued_logs():
            report = self._findings.note if name in rescued else self._findings.fault
            report(name, self._now, "log", f"the log had lost events, and was restored from git; see {name}")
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
            if place := place_of(path):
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
        if not (faults := list(_registry_faults(self._layout, self._roster))):
            return
        with open(self._layout.path(REGISTRY), "rb") as file:
            is_committed = self._registry and self._registry[0] == blob_id(file.read())
        step = self._registry[1] if self._registry and is_committed else self._now
        # As the harness committed it, it can only be behind; in a clone, the files' times do not show that.
        for text in () if step.commit and step.commit.is_ours else faults:
            self._findings.fault(text, step, "registry", text)

    def _compare(self) -> None:
        for step in self._steps.values():
            self._agreement.check_commit(step)
        for number, (event, step) in enumerate(self._agreement.messages.values()):
            if number % _FILES_A_REPORT == 0:
                self._progress("messages", number, len(self._agreement.messages))
            self._agreement.check_message(event, step)
        self._agreement.check_the_rest()

    def _look_for_rewrites(self) -> None:
        """This repository's reflog knows each commit that the harness put on main. An amend or a reset drops one."""
        ours = [line.split()[1] if line.endswith("\thive: commit") else None for line in self._reflog]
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
                self._findings.fault(key, step, "git", text)


class _Agreement:
    """Compares the log with the mailboxes and the commits, as they all stand now."""

    def __init__(self, layout: Layout, findings: Findings, record: RecordCheck) -> None:
        self._layout, self._findings, self._record = layout, findings, record
        self.messages: dict[str, tuple[AnyEvent, ReplayStep]] = {}
        self._held: dict[str, tuple[AnyEvent, ReplayStep]] = {}
        self._actors: dict[int, str] = {}
        self._left: dict[str, int] = {}
        """For each agent that was ever removed, the `seq` at which it last was."""

    def follow(self, events: list[Event], step: ReplayStep) -> None:
        for event in events:
            self._actors[event["seq"]] = event["actor"]
            if event["kind"] == "message":
                if event["id"] in self.messages:
                    self._findings.fault(("twice", event["id"]), step, "log", f"{event['id']} is logged twice")
                kept = {key: event.get(key) for key in (*_LOGGED, "seq")}
                self.messages.setdefault(event["id"], (kept | {"delivered": event.get("delivered", [])}, step))
            if event["kind"] == "held":
                self._held[event["id"]] = event, step
            elif event["kind"] == "message" or event["kind"] == "dropped":
                self._held.pop(event["id"], None)
            elif event["kind"] == "agent_gone":
                self._left[event.get("agent", "")] = event["seq"]

    def check_commit(self, step: ReplayStep) -> None:
        """A commit of the harness's is by the actor of the events that it names."""
        if not (commit := step.commit) or not commit.is_ours:
            return
        cursor = commit.cursor
        for seq in [*commit.events, *filter(None, [cursor])]:
            if not (actor := self._actors.get(seq)):
                self._findings.fault(("act", step.number), step, "git", f"it names event {seq}, which the log lacks")
            elif cursor is None and commit.author != (actor if has_id_shape(actor) else HARNESS):
                text = f"it is by {commit.author}, but the log has event {seq} by {actor}"
                self._findings.fault(("act", step.number), step, "git", text)

    def check_message(self, event: AnyEvent, step: ReplayStep) -> None:
        """A logged message is in its sender's archive as the log has it, and in each mailbox that got it."""
        sent = Item(SENT, event["from"], event["id"])
        archive = self._copies(sent, event, step)
        for path in archive:
            content = self._read(path)
            content["subject"] = str(content.get("subject"))[:_SUBJECT_IN_LOG]
            if differing := [key for key in _LOGGED if content.get(key) != event[key]]:
                text = f"{sent} differs from event {event['seq']} in its {' and '.join(differing)}"
                self._findings.fault(sent, self._record.last[sent], "mail", text)
        for owner in event["delivered"]:
            copies = self._copies(item := Item(INBOX, owner, event["id"]), event, step)
            if archive and set(copies.values()) - {*archive.values(), MOVING} and item not in self._findings.faults:
                self._findings.note(item, self._record.last[item], "mail", f"{item} was edited while it was unread")
            if len(copies) > 1 and all(os.path.lexists(self._layout.path(path)) for path in reversed(copies)):
                self._findings.fault(item, self._record.last[item], "mail", f"{item} is there twice")

    def _copies(self, item: Item, event: AnyEvent, logged: ReplayStep) -> dict[str, str]:
        copies = self._record.copies.get(item, {})
        went_with_agent = self._record.is_gone(item.owner) or self._left.get(item.owner, 0) > event["seq"]
        if not copies and not went_with_agent and item not in self._record.excused:
            text = f"{item} is missing, though event {event['seq']} put it there"
            self._findings.fault(item, self._record.last.get(item, logged), "mail", text)
        return copies

    def check_the_rest(self) -> None:
        """Held mail is still there, and no mailbox has what the router did not put there."""
        for held, step in self._held.values():
            self._copies(Item(HELD, "", held["id"]), held, step)
        agents = {HARNESS, *self._record.agents, *self._actors.values()} - {HUMAN}
        for item, copies in self._record.copies.items():
            if not copies or item.kind not in (INBOX, SENT):
                continue
            step, event = self._record.arrived[item], self.messages[item.id][0] if item.id in self.messages else None
            if event and item.owner not in (event["delivered"] if item.kind == INBOX else [event["from"]]):
                self._findings.note(item, step, "mail", f"message {item.id} was copied by hand to {item.owner}")
            elif event:
                continue
            elif ID_SHAPE.fullmatch(item.id) or str(self._read(next(iter(copies))).get("from")) in agents:
                self._findings.fault(item, step, "mail", f"{item} passes for routed mail, but is not in the log")
            else:
                self._findings.note(item, step, "mail", f"{item} was put there by hand")

    def _read(self, path: str) -> dict[str, Any]:
        try:
            content = orjson.loads(read_regular(self._layout.path(path), _LARGEST_FILE))
        except (OSError, UnreadableError, orjson.JSONDecodeError):
            return {}
        return content if isinstance(content, dict) else {}


def _registry_faults(layout: Layout, roster: Roster) -> Iterator[str]:
    """Hold the journal's lock. The registry may lag behind a definition that was saved after it."""
    path = layout.path(REGISTRY)
    try:
        written = os.stat(path).st_ctime_ns
        entries = {key: dict(entry) for key, entry in jsonc.loads(read_text(path, 64 * MEGABYTE))["agents"].items()}
    except FileNotFoundError:
        return
    except (FileError, ParseError, KeyError, TypeError, ValueError, AttributeError):
        yield f"{REGISTRY} is broken; any `hive status` rebuilds it"
        return
    agents = {agent.id: agent for agent in roster.all()}
    for key in sorted({*entries, *agents}):
        agent, entry = agents.get(key), entries.get(key)
        sources = [identity_of(key), f"{AGENTS}/{key}", SETTINGS] if agent else [AGENTS]
        if (agent and agent.error) or max(_changed_at(layout.path(source)) for source in sources) >= written:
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
