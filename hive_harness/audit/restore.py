"""Take an agent's files, or the hive's settings, back to an earlier state, in a new commit. Never mail or the log."""

import contextlib
import os
import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hive_harness.agents.definition import require_id
from hive_harness.audit import commits
from hive_harness.audit.commits import SHORT, Commit
from hive_harness.base.errors import HiveError
from hive_harness.base.files import TEMPORARY_SUFFIX, remove, write_atomic
from hive_harness.base.times import FORMS, read_time, shown_time
from hive_harness.history.git import Blob, Git, blob_id
from hive_harness.history.tracking import LeftOutError, WorkingTree, is_inside
from hive_harness.permissions.layers import POLICY_FILE
from hive_harness.store.events import Event, FilesChanged
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, SETTINGS, folder_of

_SETTINGS = (SETTINGS, POLICY_FILE, "identity")
_RECORD = ("inbox", "outbox", "turns")
_LINK, _PROGRAM = "120000", "100755"


class Scope(NamedTuple):
    agent: str | None
    """None is the hive's settings."""
    only: Sequence[str] = ()
    """Files or folders, named from the agent's folder or from the hive's."""

    def __str__(self) -> str:
        whole = f"the files of {self.agent}" if self.agent else "the hive's settings"
        return ", ".join(self.places()) if self.only else whole

    def places(self) -> list[str]:
        prefix = f"{folder_of(self.agent)}/" if self.agent else ""
        named = [prefix + os.path.normpath(name).removeprefix(prefix) for name in self.only]
        return named or ([prefix.rstrip("/")] if self.agent else list(_SETTINGS))

    def holds(self, path: str) -> bool:
        parts = path.split("/")
        return is_inside(path) and (len(parts) > 2 and parts[2] not in _RECORD if self.agent else parts[0] in _SETTINGS)


class RestorePlan(NamedTuple):
    scope: Scope
    commit: Commit
    now: dict[str, Blob | None]
    then: dict[str, Blob | None]
    """Both hold just the paths that differ."""
    diff: str


class Restorer:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._layout, self._git = journal, journal.layout, Git(journal.layout)

    def plan(self, scope: Scope, when: str) -> RestorePlan:
        """The way from main to how things were at a commit or a time."""
        if scope.agent:
            require_id(scope.agent)
        for place in scope.places() if scope.only else ():
            if not scope.holds(place):
                allowed = "an agent's own files, but not its mail or turns" if scope.agent else ", ".join(_SETTINGS)
                raise HiveError(f"{place!r:.80} cannot be restored", fix=f"this restores {allowed}")
        tip = commits.require_tip(self._git)
        commit = self._commit_at(tip, when)
        now, then = self._files(tip, scope), self._files(commit.id, scope)
        if not then:
            raise HiveError(
                f"commit {commit.id[:SHORT]} does not have {scope}", fix="`hive history` shows when they came"
            )
        for place in scope.places() if scope.only else ():
            if not any(f"{path}/".startswith(f"{place}/") for path in (*now, *then)):
                raise HiveError(f"{place!r:.80} is neither in commit {commit.id[:SHORT]} nor on main", fix="fix --only")
        self._require_on_disk(now)
        paths = sorted(path for path in {*now, *then} if now.get(path) != then.get(path))
        options = "-p", "--no-renames", "--no-ext-diff", "--no-textconv"
        diff = self._git.run("diff-tree", *options, tip, commit.id, "--", *paths) if paths else b""
        sides = ({path: side.get(path) for path in paths} for side in (now, then))
        return RestorePlan(scope, commit, next(sides), next(sides), diff.decode(errors="replace"))

    def _commit_at(self, tip: str, when: str) -> Commit:
        if (moment := read_time(when)) is None:
            if not (key := commits.resolve(self._git, when.strip())):
                raise HiveError(f"{when!r:.80} is no commit of the hive and no time", fix=f"give a commit, {FORMS}")
            return commits.read_commits(self._git, key, 1)[0]
        if not (found := next((one for one in commits.newest_first(self._git, tip) if one.ts <= moment), None)):
            raise HiveError(
                f"the hive has no commit from before {shown_time(moment)}", fix="`hive history` shows its times"
            )
        return found

    def _files(self, commit: str, scope: Scope) -> dict[str, Blob]:
        return commits.files_at(self._git, commit, scope.places(), scope.holds)

    def unsaved(self, scope: Scope) -> list[str]:
        """The tracked files that differ on disk from main."""
        return self._differing(self._files(commits.require_tip(self._git), scope))

    def _differing(self, expected: Mapping[str, Blob | None]) -> list[str]:
        tree, found = WorkingTree(self._layout, blob_id), []
        for path, blob in expected.items():
            try:
                if tree.read(path) != blob:
                    found.append(path)
            except LeftOutError:
                found.append(path)
        return found

    def _require_on_disk(self, expected: Mapping[str, Blob | None]) -> None:
        if differing := self._differing(expected):
            raise HiveError(
                f"nothing was restored: {differing[0]} has changes that history lacks",
                fix="try again once they are committed, or move the file away (`hive doctor` says why it is not)",
            )

    def apply(self, plan: RestorePlan) -> Event:
        """Only what history holds is overwritten, so a restore can itself be undone."""
        contents = commits.read_blobs(self._git, (blob.id for blob in plan.then.values() if blob))
        with self._journal.locked():
            self._require_on_disk(plan.now)
            for path in (path for path, blob in plan.then.items() if blob):
                self._require_no_obstacle(path, plan)
            for path in (path for path, blob in plan.then.items() if not blob):
                remove(self._layout.path(path))
            for path, blob in plan.then.items():
                if blob:
                    _write(self._layout.path(path), blob.mode, contents[blob.id])
            change = f"Restore {plan.scope} to {plan.commit.id[:SHORT]} of {shown_time(plan.commit.ts)}"
            event = FilesChanged(kind="restored", actor=HUMAN, change=change, agent=plan.scope.agent)
            return self._journal.append(event | {"restored_to": plan.commit.id, "files": list(plan.then)})

    def _require_no_obstacle(self, path: str, plan: RestorePlan) -> None:
        """Nothing is written through a link, or over a folder that keeps files."""
        place = self._layout.path(path)
        inside = (
            [] if os.path.islink(place) else [f"{top}/{name}" for top, _, names in os.walk(place) for name in names]
        )
        obstacles = [os.path.relpath(name, self._layout.root) for name in inside]
        while path := path.rpartition("/")[0]:
            above = self._layout.path(path)
            if os.path.islink(above) or os.path.isfile(above):
                obstacles.append(path)
        if kept := [name for name in obstacles if name not in plan.then]:
            raise HiveError(f"nothing was restored: {kept[0]} is in the way", fix="move it")


def _write(path: str, mode: str, data: bytes) -> None:
    if not os.path.islink(path):
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)
    if mode == _LINK:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        remove(path + TEMPORARY_SUFFIX)
        os.symlink(data, path + TEMPORARY_SUFFIX)
        os.replace(path + TEMPORARY_SUFFIX, path)
        return
    write_atomic(path, data)
    with contextlib.suppress(PermissionError):  # Some shared file systems keep no modes.
        rights = stat.S_IMODE(os.stat(path).st_mode) & ~0o111
        os.chmod(path, rights | (rights & 0o444) >> 2 if mode == _PROGRAM else rights)
