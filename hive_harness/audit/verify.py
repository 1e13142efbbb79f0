"""Check the record: replay every commit, take the files on disk as one more, and see that all agree.

It changes nothing, so what was tampered with on disk is not made part of history by looking at it.
"""

import os
from collections.abc import Callable, Iterator
from typing import Any

from hive_harness.agents.roster import Roster, identity_of
from hive_harness.audit import commits
from hive_harness.audit.agreement import LARGEST_FILE, Agreement, registry_faults
from hive_harness.audit.commits import SHORT, Changes, Commit
from hive_harness.audit.events import Events
from hive_harness.audit.findings import Findings, Step
from hive_harness.audit.log_check import Contents, LogCheck
from hive_harness.audit.places import Item, list_record, place_of
from hive_harness.audit.record_check import MOVING, RecordCheck
from hive_harness.base.errors import HiveError
from hive_harness.base.files import UnreadableError, list_names, read_regular
from hive_harness.base.git import GitError
from hive_harness.history.git import BRANCH_REF, Git, blob_id
from hive_harness.history.tracking import is_bookkeeping
from hive_harness.store.journal import Journal
from hive_harness.store.layout import BROKEN_MARK, REGISTRY

Progress = Callable[[str, int, int], None]
"""Is told what is being checked, how many of those are done, and how many there are."""

# Each commit may bring a version of the log, of up to 256 KB or one burst.
_PAGE = 200
# A burst's commit has some lines for each act, so the length of its message tells how many files it changes.
_PAGE_CHARACTERS = 500_000
_FILES_A_REPORT = 2000


def verify(
    journal: Journal,
    roster: Roster,
    *,
    after: str | None = None,
    anchor: str | None = None,
    progress: Progress = lambda what, done, total: None,
) -> dict[str, Any]:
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
    def __init__(self, journal: Journal, roster: Roster, progress: Progress) -> None:
        self._journal, self._layout, self._roster, self._progress = journal, journal.layout, roster, progress
        self._git, self._findings = Git(self._layout), Findings()
        self._log, self._record = LogCheck(self._findings), RecordCheck(self._findings)
        self._agreement = Agreement(self._layout, self._findings, self._record)
        self._registry: tuple[str | None, Step] | None = None
        # In this order, so that each is as new as the one before, however busy the hive is.
        self._reflog = self._git.read(f"logs/{BRANCH_REF}").splitlines()
        self._tip = commits.require_tip(self._git)
        history = list(commits.newest_first(self._git, self._tip))[::-1]
        self._steps = {commit.id: Step(number, commit) for number, commit in enumerate(history)}
        self._history, self._now = history, Step(len(history))

    def run(self, after: str | None, anchor: str | None) -> dict[str, Any]:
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
        findings, faults = self._findings, self._findings.listed(self._findings.faults)
        counts = {"commits": len(self._history), "events": self._log.highest, "messages": len(self._agreement.messages)}
        verdict = {"ok": not faults, "commit": next(filter(None, (fault["commit"] for fault in faults)), None)}
        return verdict | {"tip": self._tip, **counts, "faults": faults, "notes": findings.listed(findings.notes)}

    def _step_of(self, name: str) -> Step | None:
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

    def _take(self, step: Step, changes: Changes, log: Contents, reverted: set[Item]) -> None:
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
            events, paths = Events(self._journal), list_record(self._layout)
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
                    changes[path] = blob_id(read_regular(self._layout.path(path), LARGEST_FILE))
                except FileNotFoundError:
                    changes[path] = None if place[1] else known.get(path, MOVING)
                except UnreadableError as error:
                    changes[path] = str(error)
                if changes[path] == known.get(path):
                    del changes[path]
        return changes

    def _check_registry(self) -> None:
        if not (faults := list(registry_faults(self._layout, self._roster))):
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
