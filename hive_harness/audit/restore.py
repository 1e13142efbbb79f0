"""Take an agent's files, or the hive's settings, back to an earlier state, in a new commit. Never mail or the log."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hive_harness.agents.definition import require_id
from hive_harness.audit import commits
from hive_harness.audit.commits import SHORT, Commit
from hive_harness.audit.history import Selection, timeline
from hive_harness.base.errors import HiveError
from hive_harness.base.files import TEMPORARY_SUFFIX, remove, write_atomic
from hive_harness.base.processes import wait_until
from hive_harness.base.times import FORMS, read_time, shown_time
from hive_harness.history.git import Blob, Git, blob_id
from hive_harness.history.tracking import BlobReader, LeftOutError, is_inside
from hive_harness.parts import Parts
from hive_harness.permissions.layers import POLICY_FILE
from hive_harness.store.events import FilesChanged
from hive_harness.store.layout import HUMAN, SETTINGS, Layout, folder_of, identity_of

_SETTINGS = (SETTINGS, POLICY_FILE, "identity")
_RECORD = ("inbox", "outbox", "turns")
_LINK, _PROGRAM = "120000", "100755"
_COMMIT_TIMEOUT = 5.0


class Scope(NamedTuple):
    agent: str | None  # None is the hive's settings.
    only: Sequence[str] = ()  # Files or folders, named from the agent's folder or from the hive's.
    is_member: bool = False  # Of a goal, which makes and archives it. An old definition would undo that.

    def __str__(self) -> str:
        whole = f"the files of {self.agent}" if self.agent else "the hive's settings"
        return ", ".join(self.places()) if self.only else whole

    def places(self) -> list[str]:
        prefix = f"{folder_of(self.agent)}/" if self.agent else ""
        named = [prefix + os.path.normpath(name).removeprefix(prefix) for name in self.only]
        return named or ([prefix.rstrip("/")] if self.agent else list(_SETTINGS))

    def holds(self, path: str) -> bool:
        if self.is_member and path == identity_of(self.agent or ""):
            return False
        parts = path.split("/")
        return is_inside(path) and (len(parts) > 2 and parts[2] not in _RECORD if self.agent else parts[0] in _SETTINGS)


class RestorePlan(NamedTuple):
    scope: Scope
    commit: Commit
    now: dict[str, Blob | None]
    then: dict[str, Blob | None]  # Both hold just the paths that differ.
    diff: str


def plan_restore(hive: Parts, scope: Scope, when: str) -> RestorePlan:
    """The way from main to how things were at a commit or a time."""
    git, named = Git(hive.layout), scope.places() if scope.only else []
    if scope.agent:
        require_id(scope.agent)
    if refused := [place for place in named if not scope.holds(place)]:
        allowed = "an agent's own files, but not its mail or turns" if scope.agent else ", ".join(_SETTINGS)
        allowed += ", nor the definition of a goal's member" * scope.is_member
        raise HiveError(f"{refused[0]!r:.80} cannot be restored", fix=f"this restores {allowed}")

    def files_at(commit: str) -> dict[str, Blob]:
        return commits.files_at(git, commit, scope.places(), scope.holds)

    if hive.supervisor():  # It may be about to commit an edit that was just saved.
        wait_until(lambda: not _uncommitted(hive.layout, files_at(commits.require_tip(git))), _COMMIT_TIMEOUT)
    tip = commits.require_tip(git)
    commit = _commit_at(git, tip, when)
    now, then = files_at(tip), files_at(commit.id)
    if not then:
        raise HiveError(f"commit {commit.id[:SHORT]} does not have {scope}", fix="choose one from `hive history`")
    for place in named:
        if not any(f"{path}/".startswith(f"{place}/") for path in (*now, *then)):
            raise HiveError(f"{place!r:.80} is neither in commit {commit.id[:SHORT]} nor on main", fix="check --only")
    _require_committed(hive.layout, now)
    paths = sorted(path for path in {*now, *then} if now.get(path) != then.get(path))
    options = "-p", "--no-renames", "--no-ext-diff", "--no-textconv"
    diff = git.run("diff-tree", *options, tip, commit.id, "--", *paths).decode(errors="replace") if paths else ""
    before, after = ({path: side.get(path) for path in paths} for side in (now, then))
    return RestorePlan(scope, commit, before, after, diff)


def _commit_at(git: Git, tip: str, when: str) -> Commit:
    if (moment := read_time(when)) is None:
        if not (key := commits.resolve(git, when.strip())):
            raise HiveError(f"{when!r:.80} is neither a commit of the hive nor a time", fix=f"give a commit, {FORMS}")
        return commits.read_commits(git, key)[0]
    if not (found := next((one for one in commits.newest_first(git, tip) if one.ts <= moment), None)):
        raise HiveError(f"the hive has no commit from before {shown_time(moment)}", fix="see `hive history`")
    return found


def _uncommitted(layout: Layout, committed: Mapping[str, Blob | None]) -> str | None:
    """The first of these files that is different on disk."""
    blobs = BlobReader(layout, blob_id)
    for path, blob in committed.items():
        with contextlib.suppress(LeftOutError):
            if blobs.read(path) == blob:
                continue
        return path
    return None


def _require_committed(layout: Layout, committed: Mapping[str, Blob | None]) -> None:
    if path := _uncommitted(layout, committed):
        fix = "try again once they are, or move the file away; `hive doctor` says why a file is not committed"
        raise HiveError(f"nothing was restored: {path} has changes that are not committed", fix=fix)


def apply_restore(hive: Parts, plan: RestorePlan) -> str | None:
    """Only what history holds is overwritten, so it can be undone. Gives the new commit, unless commits wait."""
    layout, blobs = hive.layout, {path: blob for path, blob in plan.then.items() if blob}
    contents = commits.read_blobs(Git(layout), (blob.id for blob in blobs.values()))
    with hive.journal.action():
        agent = hive.roster.find(plan.scope.agent or "")
        if agent and hive.activity.of(agent.id).turn and hive.registry.entry(agent)["status"] in ("working", "waiting"):
            raise HiveError(f"nothing was restored: {agent.id} is in a turn", fix=f"wait, or `hive pause {agent.id}`")
        _require_committed(layout, plan.now)
        if kept := [name for path in blobs for name in _obstacles(layout, path) if name not in plan.then]:
            raise HiveError(f"nothing was restored: {kept[0]} is in the way", fix="move it")
        for path in plan.then.keys() - blobs.keys():
            remove(layout.path(path))
        for path, blob in blobs.items():
            _write(layout.path(path), blob.mode, contents[blob.id])
        change = f"Restore {plan.scope} to {plan.commit.id[:SHORT]} of {shown_time(plan.commit.ts)}"
        restored = FilesChanged(kind="restored", actor=HUMAN, change=change, agent=plan.scope.agent)
        event = hive.journal.append(restored | {"restored_to": plan.commit.id, "files": list(plan.then)})

    def commit() -> str | None:
        entries = timeline(hive, Selection(since=event["ts"], kinds=frozenset(["restored"])))
        return next((entry["commit"] for entry in entries if entry["seq"] == event["seq"]), None)

    if hive.supervisor():
        wait_until(commit, _COMMIT_TIMEOUT)
    return commit()


def _obstacles(layout: Layout, path: str) -> Iterator[str]:
    """Nothing is written through a link, or over a folder that has files."""
    if not os.path.islink(place := layout.path(path)):
        yield from (os.path.relpath(f"{top}/{name}", layout.root) for top, _, names in os.walk(place) for name in names)
    while path := path.rpartition("/")[0]:
        if os.path.islink(layout.path(path)) or os.path.isfile(layout.path(path)):
            yield path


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
