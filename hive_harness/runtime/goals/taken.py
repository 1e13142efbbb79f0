"""Notice what the user has done in git to the goals that have ended: taken one, added to it, or deleted its branch."""

import contextlib
import functools
import zlib
from pathlib import Path
from typing import Any

from hive_harness.base.errors import HiveError
from hive_harness.base.files import dump_json, read_cache, write_atomic
from hive_harness.parts import Parts
from hive_harness.store.goal_records import ACCEPTED, CANCELLED, FAILED, NO_VERDICT, QUEUED, READY, Goal
from hive_harness.store.layout import HUMAN
from hive_harness.work.repository import Repository


def follow_branches(hive: Parts) -> None:
    """Every look at the board comes here, so a repository whose branches are as they were costs one git."""
    cache = hive.layout.run / "goal-branches.json"
    before, seen = read_cache(cache) or {}, {}
    for folder, version in hive.goals.with_results().items():
        with contextlib.suppress(HiveError):  # It may be on a disk that is not mounted just now.
            tips = (project := Repository.by_git_folder(Path(folder))).branch_tips()
            stamp = [version, zlib.crc32(ascii(tips).encode())]
            known = before.get(folder) or {}
            seen[folder] = known
            if known.get("stamp") != stamp:
                seen[folder] = {"stamp": stamp, "goals": _Look(hive, project, tips).follow(known.get("goals", {}))}
    if seen != before:
        with contextlib.suppress(OSError):
            write_atomic(cache, dump_json(seen), sync=False)


class _Look:
    """At one repository. Git is asked once for what many goals share."""

    def __init__(self, hive: Parts, project: Repository, tips: dict[str, str]) -> None:
        self._hive, self._project, self._tips = hive, project, tips
        self._merged_into = functools.cache(self._branches_in)
        self._touched = functools.cache(self._files_in)

    def follow(self, known: dict[str, list[str | None]]) -> dict[str, list[str | None]]:
        """Gives each goal's branches as they are now. One whose branches are as `known` is passed over."""
        goals, folder = self._hive.goals, str(self._project.folder)
        ended = [one for one in goals.with_status(READY, FAILED) if one.repository == folder and one.tip and one.size]
        seen = {
            goal.id: [self._tips.get(goal.into or ""), self._tips.get(goal.branch or ""), goal.tip] for goal in ended
        }
        moved = [goal for goal in ended if seen[goal.id] not in (known.get(goal.id), [goal.since, goal.tip, goal.tip])]
        for goal in ended:
            if self._has_landed(goal):
                mark_accepted(self._hive, goal, f"{goal.into} has {goal.landing!s:.10}", taken_as=goal.landing)
        # Ancestry first: of two tries with the same change, it tells which one was taken.
        for is_taken in (self._is_merged, self._is_rewritten):
            for goal in moved:
                if goal.into in self._tips and goals.find(goal.id) == goal and is_taken(goal):
                    mark_accepted(self._hive, goal, f"you took it into {goal.into} yourself", tip=self._tip_of(goal))
        for goal in moved:
            if goal.status == READY and not goal.is_run and self._tips.get(goal.branch or "") != goal.commit:
                self._void(goal)
        return seen

    def _tip_of(self, goal: Goal) -> str:
        """A run's branch goes on to later runs."""
        return (None if goal.is_run else self._tips.get(goal.branch or "")) or goal.tip or ""

    def _branches_in(self, commit: str) -> set[str]:
        return set(
            self._project.git("for-each-ref", "--format=%(objectname)", "--merged", commit, "refs/heads").split()
        )

    def _files_in(self, revisions: str) -> set[str]:
        return set(
            self._project.names("log", "--first-parent", "--format=", "--name-only", "--no-renames", revisions, "--")
        )

    def _has_landed(self, goal: Goal) -> bool:
        """Whether `hive goal accept` was killed once it had moved the user's branch."""
        theirs = self._tips.get(goal.into or "")
        is_same = self._tip_of(goal) == goal.commit
        return bool(theirs and goal.landing and is_same and self._project.contains(theirs, goal.landing))

    def _is_merged(self, goal: Goal) -> bool:
        tip, theirs = self._tip_of(goal), self._tips[goal.into or ""]
        is_branch = tip == self._tips.get(goal.branch or "")
        is_in = tip in self._merged_into(theirs) if is_branch else self._project.contains(theirs, tip)
        return is_in and not self._project.contains(goal.since or "", tip)  # Not one that was reset to its start.

    def _is_rewritten(self, goal: Goal) -> bool:
        from hive_harness.work.goal_branches import has_change_of

        since, theirs = goal.since or "", self._tips[goal.into or ""]
        with contextlib.suppress(HiveError):  # Its commits may have been pruned.
            may_be = not goal.first_path or goal.first_path in self._touched(f"{since}..{theirs}")
            return may_be and has_change_of(self._project, goal, since, self._tip_of(goal), theirs)
        return False

    def _void(self, goal: Goal) -> None:
        with self._hive.journal.action():
            if self._hive.goals.find(goal.id) != goal:
                return
            # Asked again: the goal may have ended just now, on a commit that is newer than our look.
            if not (tip := self._project.tip_of(goal.branch or "")):
                self._hive.goals.cancel(goal, f"its branch was deleted, at {goal.tip}")
            elif tip != goal.commit:
                facts = {**NO_VERDICT, "status": QUEUED, "tip": tip, "round": goal.round + 1}
                self._hive.goals.update(
                    goal, "goal_changed", "has a new commit, which voids its verdict", report="", **facts
                )


def mark_accepted(hive: Parts, goal: Goal, how: str, **facts: Any) -> list[Goal]:
    """Gives the other goals of its `--try`, which are cancelled."""
    with hive.journal.action():
        now = hive.goals.named(goal.id)
        if now.status == ACCEPTED or now.round != goal.round:  # A revision has come meanwhile, and goes on.
            return []
        rivals = [one for one in hive.goals.rivals_of(goal) if one.status not in (ACCEPTED, CANCELLED)]
        # These first: after a kill, the next look notices a goal that was taken, but not an accepted one's rivals.
        rivals = [hive.goals.cancel(one, f"{goal.id} was accepted in its place") for one in rivals]
        if now.is_unfinished:  # Its pull request was merged during a revision.
            facts |= {"round": now.round + 1, "revisions": [], "held": None, "fault": None, "problem": None}
        if now.has_team:
            hive.goals.update(now, "goal_changed", f"is to be accepted: {how}", HUMAN, ending=[ACCEPTED, None], **facts)
        else:
            hive.goals.update(now, "goal_ended", f"is accepted: {how}", HUMAN, status=ACCEPTED, reason=None, **facts)
        return rivals
