"""The backlog: add a goal, change its record and its file together, and take in what the user has saved.

Nothing here runs git or starts a process, so all of it is done under the hive's lock.
"""

import contextlib
import functools
import graphlib
import os
import re
import shlex
import time
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from hive_harness.agents.definition import parse_document
from hive_harness.base.errors import FileError, HiveError, hint
from hive_harness.base.files import dump_json, list_names, read_cache, read_text, settled_stamp, write_atomic
from hive_harness.base.frontmatter import Document
from hive_harness.base.text import one_line, title_of
from hive_harness.base.watch import EVERYTHING
from hive_harness.mail.outboxes import modified_at
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.cache import FileCache
from hive_harness.store.events import GoalEvent, GoalEventKind
from hive_harness.store.goal_records import (
    ACCEPTED,
    CANCELLED,
    FAILED,
    ON_THE_BOARD,
    QUEUED,
    WAITING,
    Goal,
    GoalRecords,
)
from hive_harness.store.journal import Change, Journal
from hive_harness.store.layout import GOALS, HARNESS, HUMAN, SETTINGS
from hive_harness.store.settings import SettingsFile
from hive_harness.work import goal_files
from hive_harness.work.goal_files import GoalFile
from hive_harness.work.task_files import FILE_NAME, PRIORITIES

_NUMBERED = re.compile(r"g([0-9]{1,9})")
_LONGEST_REASON = 700
# Seconds. Some editors remove a file before they write it anew.
_TIME_TO_SAVE = 1.0


def rank_of(goal: Goal) -> tuple[int, int]:
    """Sorts by priority, then by age."""
    return PRIORITIES.index(goal.keys.get("priority", "normal")), goal.seq


def becoming(goal: Goal, status: str, reason: str | None) -> str:
    """For the log."""
    return f"{'has' if status == FAILED else 'is'} {status}: {reason or goal.title}"


def command_for(verb: str, goal: Goal) -> str:
    return f"hive goal {verb} {shlex.quote(goal.id)}"


class Goals(GoalRecords):
    def __init__(self, journal: Journal, settings: SettingsFile) -> None:
        super().__init__(journal)
        self._journal, self._layout, self._settings = journal, journal.layout, settings
        self._files = FileCache(journal.layout, "goals", GoalFile._make)

    def named(self, name: str) -> Goal:
        """Raises HiveError."""
        key = name.strip().lower()
        if goal := self.find(key) or self.find(f"g{key}") or self.find(key.removesuffix(".md")):
            return goal
        fix = hint(key, self.ids(), cutoff=0.8) or "`hive goal list --all` shows the ids"
        raise HiveError(f"there is no goal {name!r:.80}", fix=fix)

    def cwd_of(self, keys: Mapping[str, Any]) -> Path:
        """As in an agent's file, a relative one starts at the home."""
        return Path(os.path.normpath(self._layout.home / os.path.expanduser(keys["cwd"])))

    def text_of(self, goal: Goal) -> str:
        """The user's words as they stand in its file. Raises FileError, or FileNotFoundError."""
        return goal_files.text_of(self._layout.path(goal.file)) or goal.title

    def text_if_any(self, goal: Goal) -> str | None:
        with contextlib.suppress(FileError, FileNotFoundError):
            return self.text_of(goal)
        return None

    def next_id(self) -> str:
        """By the log too, so that the id of a goal that was deleted is not given out again."""
        names = (*self.ids(), *(name.lower().removesuffix(".md") for name in list_names(self._layout.path(GOALS))))
        return f"g{max((int(found[1]) for name in names if (found := _NUMBERED.fullmatch(name))), default=0) + 1}"

    def add(self, change: Change, written: Mapping[str, Any], text: str, actor: str = HUMAN, **facts: Any) -> Goal:
        """`written` goes into the file as it is. Raises HiveError."""
        keys, goal_id = goal_files.read_keys(written), self.next_id()
        facts |= {"file": f"{GOALS}/{goal_id}.md", "keys": self.with_project(keys)}
        text = self._journal.secrets.hide(text, f"the text of goal {goal_id}", facts["file"])
        facts |= {"title": keys.get("title") or title_of(text)}
        document = goal_files.new_document(written, text)
        return self.log(change, Goal(goal_id), "goal_added", "", actor, document=document, **facts)

    def set_keys(self, goal: Goal, written: Mapping[str, Any]) -> None:
        """As if the user had edited its file."""
        keys = goal.keys | goal_files.read_keys(written)
        if document := self._document(goal):
            document.fields.update(written)
        with self._journal.change() as change:
            self.log(
                change, goal, "goal_changed", f"gets a new {', '.join(written)}", HUMAN, document=document, keys=keys
            )

    def restore_file(self, goal: Goal, text: str) -> None:
        document = goal_files.new_document(goal_files.to_write(goal.keys), text)
        with self._journal.change() as change:
            self.log(change, goal, "goal_changed", "gets its file back", HUMAN, document=document, is_deleted=False)

    def with_project(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """Raises HiveError."""
        keys, mask = goal_files.with_project(keys, self._settings.current().projects), self._journal.secrets.mask
        # The log is the goal's record, and a check that was masked there could not be run.
        for key in keys.keys() & {"check", "worktree_setup"}:
            if mask(keys[key]) != keys[key]:
                raise HiveError(f"its `{key}` holds a secret", fix="read that from a variable, as with $TOKEN")
        return keys

    def update(
        self, goal: Goal, kind: GoalEventKind, what: str, actor: str = HARNESS, report: str | None = None, **facts: Any
    ) -> Goal:
        """Log what has happened, set these fields of the record, and show them in the file."""
        with self._journal.change() as change:
            return self.log(change, self.find(goal.id) or goal, kind, what, actor, report, **facts)

    def log(
        self,
        change: Change,
        goal: Goal,
        kind: GoalEventKind,
        what: str,
        actor: str = HARNESS,
        report: str | None = None,
        document: Document | None = None,
        **facts: Any,
    ) -> Goal:
        """As `update`, within a larger change. `goal` must have been read under the same hold of the lock."""
        facts, what, report = change.mask.values(facts), change.mask(what), report and change.mask(report)
        if facts.get("reason"):
            facts["reason"] = one_line(facts["reason"], _LONGEST_REASON)
        after, writes = goal._replace(**facts), {}
        is_shown = report is not None or document or goal_files.shown_of(goal) != goal_files.shown_of(after)
        if is_shown and (document := document or self._document(after)):
            writes[after.file] = goal_files.showing(document, after, report)
        event = GoalEvent(
            kind=kind,
            actor=actor,
            goal=goal.id,
            subject=after.title,
            status=after.status,
            change=one_line(what, _LONGEST_REASON),
            facts={key: value for key, value in facts.items() if key not in ("title", "status")},
            conversation=after.thread,
            files=[after.file] if writes or actor == HUMAN else [],
        )
        change.append(event, writes)
        return self.find(goal.id) or after

    def _document(self, goal: Goal) -> Document | None:
        """None for a file that is gone or broken. It is left alone, and shows the status once it is mended."""
        with contextlib.suppress(FileError, FileNotFoundError):
            if not self._read(path := self._layout.path(goal.file)).error:
                return parse_document(path, read_text(path))
        return None

    def cancel(self, goal: Goal, reason: str, actor: str = HUMAN, **facts: Any) -> Goal:
        """One that has a team is only marked here. Whoever winds it up gives it the status."""
        facts |= {"round": goal.round + 1, "revisions": [], "fault": None, "problem": None, "held": None}
        if goal.has_team:
            return self.update(goal, "goal_changed", "is to be cancelled", actor, ending=[CANCELLED, reason], **facts)
        return self.update(goal, "goal_ended", "is cancelled", actor, status=CANCELLED, reason=reason, **facts)

    def take_in(self, changed: Set[str] | None = None) -> None:
        """Bring the records in step with the files: queue a new one, follow an edit, and cancel a deleted one.

        Ended goals pile up. With `changed`, the paths that a watcher has told of, the others of those are passed over.
        """
        with self._journal.locked():
            if self._journal.frozen:
                return
            open_ids = {goal.id for goal in self.unfinished()}
            if changed is None or not changed.isdisjoint((EVERYTHING, SETTINGS, GOALS)):
                self._take_in_all(open_ids)
            else:
                due = open_ids | {_id_of(path) for path in changed if path.startswith(f"{GOALS}/")}
                self._follow(due, self._file_names(due) if due else {})
            self.look_for_problems()

    def _take_in_all(self, open_ids: set[str]) -> None:
        """The file of an ended goal that was in step, and has not been written since, is not read again."""
        names, ended = self._file_names(), self.ids() - open_ids
        before = read_cache(cache := self._layout.run / "goals-in-step.json") or {}
        stamps = {key: self._stamp(found) for key, found in names.items() if key in ended}
        in_step = {key for key, stamp in stamps.items() if stamp and stamp == before.get(key)}
        self._follow((names.keys() | self.ids(with_deleted=False)) - in_step, names)
        if stamps != before:
            with contextlib.suppress(OSError):
                write_atomic(cache, dump_json(stamps), sync=False)

    def _follow(self, ids: set[str], names: Mapping[str, list[str]]) -> None:
        files = {key: file for key in ids & names.keys() if (file := self._file_of(key, names[key]))}
        for goal_id in sorted(files, key=lambda key: self._age(files[key][0])):
            (self._follow_file if self.find(goal_id) else self._add_saved)(goal_id, *files[goal_id])
        for goal_id in ids - names.keys():
            if (goal := self.find(goal_id)) and not goal.is_deleted:
                self._follow_deletion(goal)
        self._files.save(self._layout.path(goal.file) for goal in self.unfinished())

    def _read(self, path: str) -> GoalFile:
        return self._files.get(path, functools.partial(goal_files.parse, path))

    def _file_names(self, only: set[str] | None = None) -> dict[str, list[str]]:
        """By id. There are two for an id if they differ only in their case."""
        names: dict[str, list[str]] = {}
        for name in list_names(self._layout.path(GOALS)):
            key = name[:-3].lower()
            if (only is None or key in only) and FILE_NAME.fullmatch(name) and name.isprintable():
                names.setdefault(key, []).append(f"{GOALS}/{name}")
        return names

    def _stamp(self, paths: list[str]) -> str | None:
        try:
            return None if paths[1:] else settled_stamp(os.stat(self._layout.path(paths[0])))
        except OSError:
            return None

    def _file_of(self, goal_id: str, paths: list[str]) -> tuple[str, GoalFile] | None:
        if paths[1:]:
            return paths[0], GoalFile(goal_id, error=f"{' and '.join(paths)} have the same id; rename one")
        try:
            return paths[0], self._read(self._layout.path(paths[0]))
        except FileNotFoundError:
            return None

    def _age(self, file: str) -> tuple[float, int, str]:
        return modified_at(self._layout.path(file)), len(file), file

    def _add_saved(self, goal_id: str, path: str, file: GoalFile) -> None:
        """What a copied file says of its status and report belongs to the original."""
        facts: dict[str, Any] = {"title": file.title} | self._facts_of(file) | {"file": path}
        if file.says_cancelled:
            facts |= {"status": CANCELLED, "reason": "its file said so"}
        elif facts["problem"]:
            facts |= {"status": WAITING, "reason": facts["problem"]}
        with self._journal.change() as change:
            self.log(change, Goal(goal_id), "goal_added", "", HUMAN, "", **facts)

    def _facts_of(self, file: GoalFile) -> dict[str, Any]:
        """As the log would hold them, or each look would find that they differ."""
        facts: dict[str, Any] = {"problem": file.error}
        if not file.error:
            try:
                facts |= {"title": file.title, "keys": self.with_project(file.keys)}
            except HiveError as error:
                facts |= {"title": file.title, "problem": str(error)}
        return self._journal.secrets.masker().values(facts)

    def _follow_file(self, goal_id: str, path: str, file: GoalFile) -> None:
        goal = self.named(goal_id)
        if goal.is_deleted and not (goal.is_unfinished or file.has_status):
            self._add_saved(goal_id, path, file)  # Not the old file brought back, but a new one with its name.
            return
        facts: dict[str, Any] = self._facts_of(file) | {"file": path, "is_deleted": False}
        if not goal.is_unfinished:  # Its other keys count again once it is revised.
            facts = {key: value for key, value in facts.items() if key not in ("keys", "problem")}
        if edits := {key: value for key, value in facts.items() if value != getattr(goal, key)}:
            what = (
                f"has a fault in its file: {facts['problem']}" if facts.get("problem") else f"is edited: {file.title}"
            )
            goal = self.update(goal, "goal_changed", what, HUMAN, fault=None, **edits)
        if file.says_cancelled and goal.status in ON_THE_BOARD and not goal.is_run:
            if not goal.ending:
                self.cancel(goal, "its file said so")
        elif not file.error and file.shown != goal_files.shown_of(goal) and (document := self._document(goal)):
            with self._journal.change() as change:
                self.log(change, goal, "goal_changed", f"is shown as {goal.status} again", document=document)

    def _follow_deletion(self, goal: Goal) -> None:
        if abs(time.time() - modified_at(self._layout.path(GOALS))) < _TIME_TO_SAVE:
            return
        if goal.status in ON_THE_BOARD and not (goal.is_run and goal.is_unfinished):
            self.cancel(goal, "its file was deleted", is_deleted=True)
        else:
            self.update(goal, "goal_changed", "has no file any more", HUMAN, is_deleted=True)

    def look_for_problems(self) -> None:
        """Give each goal that has no team yet its status: queued, or waiting for what the user must mend."""
        with self._journal.locked():
            goals = {goal.id: goal for goal in self.unfinished() if not (goal.has_team or goal.is_run)}
            circles = _circles({key: goal.after for key, goal in goals.items() if not goal.branch})
            for goal in goals.values():
                obstacle = goal.problem or self._obstacle(goal, circles.get(goal.id)) or goal.fault
                ahead = [one.id for one in self.predecessors(goal) if one.is_unfinished]
                reason = obstacle or (f"it comes after {', '.join(ahead)}" if ahead else None)
                self.set_status(goal, WAITING if obstacle else QUEUED, reason)

    def set_status(self, goal: Goal, status: str, reason: str | None) -> Goal:
        reason = reason and self._journal.secrets.mask(reason)
        if (status, reason and one_line(reason, _LONGEST_REASON)) == (goal.status, goal.reason):
            return goal
        return self.update(goal, "goal_changed", becoming(goal, status, reason), status=status, reason=reason)

    def can_start(self, goal: Goal) -> bool:
        """For one with no team: whether only a slot is needed, or another try."""
        is_free = not goal.problem and not self._obstacle(goal, None)
        return is_free and not any(one.is_unfinished for one in self.predecessors(goal))

    def predecessors(self, goal: Goal) -> list[Goal]:
        """Those that it has yet to start from. For one of a `--try` that was dropped, the accepted one stands."""
        found = filter(None, map(self.find, [] if goal.branch else goal.after))
        return [next((one for one in self.rivals_of(named) if one.status == ACCEPTED), named) for named in found]

    def _obstacle(self, goal: Goal, circle: list[str] | None) -> str | None:
        edit = f"change `after` in {self._layout.path(goal.file)}"
        if not os.path.isdir(cwd := self.cwd_of(goal.keys)):
            return f"{cwd} is not a folder; make it, or change `cwd` in {self._layout.path(goal.file)}"
        if goal.held:
            return goal.held
        if circle:
            return f"these goals wait for each other: {' → '.join(circle)}; {edit}"
        if missing := [key for key in goal.after if not goal.branch and not self.find(key)]:
            return f"it comes after {missing[0]}, which is no goal; {edit}"
        if lost := next((one for one in self.predecessors(goal) if one.status in (FAILED, CANCELLED)), None):
            how = "has failed" if lost.status == FAILED else "is cancelled"
            return f"it comes after {lost.id}, which {how}; revise that, or {edit}"
        return None

    def alerts(self) -> Iterator[Alert]:
        """A goal that waits for one of its members needs none: that member has one."""
        held = [goal for goal in self.in_trouble() if goal.problem or goal.fault or not goal.has_team]
        for goal in held[:MOST_OF_A_KIND]:
            reason, file = goal.problem or goal.fault or goal.reason, self._layout.path(goal.file)
            text = f"goal {goal.id} {'waits' if goal.status == WAITING else 'goes on as it was'}: {reason}"
            yield Alert("goal", text, f"fix that, or {command_for('cancel', goal)}", file=file, line=1, goal=goal.id)
        for name in list_names(folder := self._layout.path(GOALS)):
            if name.lower().endswith((".txt", ".markdown")):
                yield Alert("goal", f"{folder}/{name} is ignored", "give it a name that ends in .md")


def _id_of(path: str) -> str:
    return os.path.basename(path)[:-3].lower()


def _circles(after: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """For each goal that waits for itself: the way round, with the first goal again at the end."""
    found: dict[str, list[str]] = {}
    while True:
        try:
            graphlib.TopologicalSorter({key: ids for key, ids in after.items() if ids and key not in found}).prepare()
        except graphlib.CycleError as error:
            found |= dict.fromkeys(error.args[1], error.args[1][::-1])
        else:
            return found
