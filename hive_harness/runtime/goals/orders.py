"""What the user tells the backlog: add a goal, revise it, cancel it, have it tried again, or wait for it."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line, well_formed
from hive_harness.library.agents import AgentMaker
from hive_harness.parts import Parts
from hive_harness.runtime import control
from hive_harness.runtime.branches import Warn, uncommitted_in
from hive_harness.runtime.cluster.needs import files_left_behind, require_movable
from hive_harness.runtime.goals import ending, starting
from hive_harness.runtime.goals.steps import OvertakenError, alone_with, project_of
from hive_harness.runtime.waiting import changes
from hive_harness.store.goal_records import ACCEPTED, CANCELLED, NO_VERDICT, QUEUED, READY, WAITING, Goal, Revision
from hive_harness.store.layout import HUMAN, LOG
from hive_harness.work import goal_branches, goal_files
from hive_harness.work.repository import Repository

MakerFor = Callable[[Any], AgentMaker]
"""For a cwd. It asks the user for consent."""
# A supervisor that is only being restarted must not end a wait.
_SUPERVISOR_GRACE = 10


def require_text(text: str, what: str) -> str:
    if not (text := well_formed(text).replace("\r\n", "\n").strip()):
        raise HiveError(f"the {what} is empty", fix="say what you want done")
    if "\0" in text:
        raise HiveError(f"the {what} holds a zero byte", fix="give plain text")
    if len(text) > goal_files.LONGEST_TEXT:
        limit = f"{goal_files.LONGEST_TEXT:,} characters"
        raise HiveError(f"the {what} is over the limit of {limit}", fix="put the rest in a file of the repository")
    return text


def add(
    hive: Parts, text: str, variants: Sequence[Mapping[str, Any]], maker_for: MakerFor, warn: Warn, **facts: Any
) -> list[Goal]:
    """One goal for each set of keys. What is sure to go wrong at night is refused now, and then none is added."""
    text, consents = require_text(text, "goal"), []
    for written in variants:
        keys = hive.goals.with_project(goal_files.read_keys(written))
        project = Repository.around(hive.goals.cwd_of(keys))
        goal_branches.resolve_base(project, keys.get("base"))
        consents.append(_consent_for(hive, keys, maker_for))
    if program := _untracked_program(hive, keys):
        fix = (
            "have `worktree_setup` make it"
            if keys.get("runs_on", "home") != "home"
            else f"give its full path, {program}"
        )
        warn(f"the check runs in a clean checkout, which will not have {program.name}; {fix}")
    if keys.get("runs_on", "home") != "home" and (warning := files_left_behind(project.folder)):
        warn(warning)
    if "base" not in keys and (changed := uncommitted_in(project, hive.home)):
        names = one_line(", ".join(changed), 100)
        warn(f"{project.folder} has uncommitted changes ({names}), which the team will not see")
    with hive.call(), hive.journal.locked():
        with hive.journal.change() as change:
            added: list[Goal] = []
            for written, consent in zip(variants, consents, strict=True):
                tries = (added[0].id if added else hive.goals.next_id()) if len(variants) > 1 else None
                added.append(hive.goals.add(change, written, text, consent=consent, tries=tries, **facts))
        hive.goals.look_for_problems()
        return [hive.goals.named(goal.id) for goal in added]


def _untracked_program(hive: Parts, keys: Mapping[str, Any]) -> Path | None:
    """Such as `.venv/bin/pytest`, if the check starts with that and no set-up could make it."""
    word, cwd = next(iter(keys.get("check", "").split()), ""), hive.goals.cwd_of(keys)
    has_setup = keys.get("worktree_setup") or hive.settings.current().worktree_setup
    if has_setup or "/" not in word or word.startswith(("/", "..")) or not os.path.isfile(path := cwd / word):
        return None
    return None if Repository.around(cwd).succeeds("ls-files", "--error-unmatch", "--", str(path)) else path


def _consent_for(hive: Parts, keys: Mapping[str, Any], maker_for: MakerFor) -> list[str]:
    maker = maker_for(hive.goals.cwd_of(keys))
    draft = starting.draft_team(maker, keys)
    for member in starting.draft_members(hive, draft, keys, lambda name: name, None):
        if member.agent.runs_on:
            require_movable(member.agent)
    maker.installer.require_consent(draft.origin, draft.risks)
    return draft.risks


def finish_endings(hive: Parts, goals: Sequence[Goal]) -> None:
    """Wind up those of these goals that are marked to end. If the supervisor is at it, wait for that."""
    for marked in goals:
        while hive.goals.named(marked.id).ending:
            with contextlib.suppress(OvertakenError), alone_with(hive, marked, lambda: False) as goal:
                if goal.ending:
                    ending.wind_up(hive, goal, lambda: False)


def cancel(hive: Parts, goal: Goal) -> Goal:
    with hive.journal.locked():
        goal = hive.goals.named(goal.id)
        if goal.status == ACCEPTED:
            raise HiveError(f"goal {goal.id} is accepted", fix="undo that in git, as with `git revert`")
        if goal.status != CANCELLED:
            hive.goals.cancel(goal, "you cancelled it")
    finish_endings(hive, [goal])
    return hive.goals.named(goal.id)


def revise(hive: Parts, goal: Goal, revision: Revision, **more: Any) -> Goal:
    while True:
        finish_endings(hive, [goal])
        goal = hive.goals.named(goal.id)
        facts = _for_more_work(goal) | {"held": None} | more
        with hive.journal.locked():
            if (now := hive.goals.named(goal.id)).ending or now.status != goal.status:
                continue
            revision = revision._replace(text=hive.secrets.hide(revision.text, f"a revision of {now.id}", LOG))
            facts |= {"revisions": [*now.revisions, list(revision)], "round": now.round + 1, "send_backs": 0}
            if now.is_deleted:
                hive.goals.restore_file(now, _first_text(hive, now))
            what = f"is revised: {one_line(revision.text)}"
            hive.goals.update(now, "goal_revised", what, revision.sender, report="", **NO_VERDICT, **facts)
            hive.goals.take_in()  # Edits of an ended goal's keys count from now on.
            return hive.goals.named(goal.id)


def _first_text(hive: Parts, goal: Goal) -> str:
    entry = hive.ledger.entry(goal.thread)
    return hive.inboxes.archived(entry).body if entry else goal.title


def _for_more_work(goal: Goal) -> dict[str, Any]:
    if goal.is_run and goal.is_unfinished:
        raise HiveError(f"goal {goal.id} is a run that has not ended", fix=f"correct it with `hive steer {goal.lead}`")
    if goal.is_unfinished:
        return {}
    facts: dict[str, Any] = {"status": QUEUED, "reason": None, "taken_as": None}
    if goal.is_run:  # It becomes a goal like any other, with a team and a branch of its own.
        facts |= {"is_run": False, "members": [], "lead": None, "branch": None, "cost": None}
    if goal.status == ACCEPTED:
        # What was taken is no part of the change any more. If its branch is gone, it starts from the user's.
        has_branch = not goal.is_run and project_of(goal).tip_of(goal.branch or "")
        facts["tries"] = None
        if not has_branch or goal_branches.is_still_taken(project_of(goal), goal):  # They may have undone it.
            facts |= {"base": goal.tip if has_branch else None, "was_taken": True}
    return facts


def retry(hive: Parts, goal: Goal, maker_for: MakerFor) -> Goal:
    """Try now what would be tried later, or only after a restart of its members."""
    if not goal.is_unfinished:
        raise HiveError(f"goal {goal.id} is {goal.status}", fix=f"give it more to do: hive goal revise {goal.id} TEXT")
    if goal.problem:
        raise HiveError(goal.problem)
    if goal.held and goal.pull:  # The next poll takes up the failure.
        link = goal.pull | {"ci_rounds": {}, "revisions": 0}
        again: dict[str, Any] = {"pull": link, "held": None, "status": READY, "reason": None}
        return hive.goals.update(goal, "goal_changed", "gets more rounds for its pull request", HUMAN, **again)
    consent = goal.consent if goal.has_team or goal.is_run else _consent_for(hive, goal.keys, maker_for)
    with hive.journal.locked():
        for agent in hive.roster.all():  # A goal may be held for another agent's missing login.
            if agent.id in goal.members or (goal.fault and hive.activity.of(agent.id).fault):
                control.retry_now(hive, agent.id)
        if (now := hive.goals.named(goal.id)).fault or consent != now.consent:
            facts: dict[str, Any] = {"consent": consent, "fault": None, "round": now.round + 1}
            hive.goals.update(now, "goal_changed", "is tried again", HUMAN, **facts)
        hive.goals.look_for_problems()
        return hive.goals.named(goal.id)


def wait(hive: Parts, ids: list[str], timeout: float | None, tell: Warn) -> list[Goal]:
    """Until each has ended, or only an edit could move it, or the time is up. Raises HiveError with no supervisor."""
    started = supervised = time.monotonic()
    told: set[str] = set()
    with contextlib.closing(changes(hive)) as news:
        while True:
            with hive.journal.locked():
                goals = list(map(hive.goals.named, ids))
                is_over = all(not goal.is_unfinished or _is_stuck(hive, goal, set()) for goal in goals)
            if is_over or (timeout is not None and time.monotonic() - started >= timeout):
                return goals
            for line in {f"goal {one.id} waits: {one.reason}" for one in goals if one.status == WAITING} - told:
                told.add(line)
                tell(line)
            if hive.supervisor():
                supervised = time.monotonic()
            elif time.monotonic() - supervised > _SUPERVISOR_GRACE:
                raise HiveError("no supervisor is up, so no goal moves", fix="start one with `hive up --detach`")
            next(news)


def _is_stuck(hive: Parts, goal: Goal, seen: set[str]) -> bool:
    if goal.has_team or goal.is_run or goal.id in seen:
        return False
    if goal.status == WAITING and not goal.fault:
        return True
    return any(_is_stuck(hive, one, {*seen, goal.id}) for one in hive.goals.predecessors(goal) if one.is_unfinished)
