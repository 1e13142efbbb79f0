"""A goal's part in a trace: its own steps, its team's threads, and the commit that took it into the user's branch."""

from collections.abc import Iterator
from typing import NamedTuple, cast

from hive_harness.audit.commits import Commit, Project
from hive_harness.audit.events import GOAL_KINDS, LogSnapshot, as_logged
from hive_harness.base.text import one_line
from hive_harness.parts import Parts
from hive_harness.store.events import GoalEvent
from hive_harness.store.goal_records import ACCEPTED, FAILED, Goal
from hive_harness.store.layout import HARNESS
from hive_harness.work.goal_branches import TRAILER

_TOLD_ELSEWHERE = ("job", "review_job", "ending", "landing")


class Step(NamedTuple):
    text: str
    commit: str | None  # The one that was checked, or that `hive goal accept` made.
    trouble: bool


def events_of(log: LogSnapshot, goal: Goal) -> Iterator[GoalEvent]:
    """Oldest first. A deleted goal may have had the same id, and its events are left out."""
    found = log.having("goal", goal.id)
    return (cast(GoalEvent, event) for event in found if event["kind"] in GOAL_KINDS and event["seq"] >= goal.seq)


def threads_of(log: LogSnapshot, goal: Goal) -> set[str]:
    """Its own, and any other that a member has worked on, as for mail from the user."""
    threads = {goal.thread}
    if goal.key and not goal.is_run:
        for event in log.containing(b'"agent":' + as_logged(f"{goal.key}-")[:-1]):
            if event["kind"] == "turn_started" and event["agent"] in goal.members:
                threads.add(event.get("conversation"))
    return set(filter(None, threads))


def step_of(event: GoalEvent) -> Step | None:
    """None for one that the mail beside it, or the goal's end, tells already."""
    kind, facts, text = event["kind"], event["facts"], event["change"]
    if kind == "goal_changed" and event["actor"] == HARNESS and any(map(facts.get, _TOLD_ELSEWHERE)):
        return None
    if kind == "goal_changed" and facts.keys() == {"pull"} and not facts["pull"]["is_published"]:
        return None
    if kind == "goal_started":
        text = f"starts on {facts.get('branch')}"
    is_trouble = {
        "goal_checked": facts.get("check_result") not in ("passed", "unchecked"),
        "goal_reviewed": facts.get("review") != "approved",
        "goal_ended": event["status"] == FAILED,
    }
    commit = facts.get("taken_as") or facts.get("commit")
    return Step(one_line(f"{event['goal']} {text}", 400), commit and str(commit), is_trouble.get(kind, False))


def naming(log: LogSnapshot, fact: str, commit: Commit) -> GoalEvent | None:
    """The first event that gave a goal this commit as that fact."""
    found = (cast(GoalEvent, event) for event in log.containing(as_logged(commit.id)) if event["kind"] in GOAL_KINDS)
    return next((event for event in found if event["facts"].get(fact) == commit.id), None)


def with_link(log: LogSnapshot, name: str) -> GoalEvent | None:
    """The first event that gave a goal the pull request or issue with this URL, or the pushed commit with this id."""
    for event in (cast(GoalEvent, one) for one in log.containing(as_logged(name)) if one["kind"] in GOAL_KINDS):
        pull, issue = event["facts"].get("pull") or {}, event["facts"].get("issue") or {}
        if name in (issue.get("url"), pull.get("url")) or (name == pull.get("head") and pull["is_published"]):
            return event
    return None


def acceptance_of(hive: Parts, log: LogSnapshot, commit: Commit) -> GoalEvent | None:
    """For a commit that `hive goal accept` made, or what a rebase or an amend has made of one."""
    if event := naming(log, "taken_as", commit):
        return event
    # The last, as the lead's answer above it may hold such a line too.
    goal = hive.goals.find(next(reversed(commit.trailers(TRAILER, ".+")), None))
    if not goal or not goal.repository or commit.author in goal.members:
        return None
    # Another hive's goal may have the same id. Its commits are elsewhere, or older than this goal.
    events = list(events_of(log, goal))
    if not events or commit.ts < events[0]["ts"] // 1000 * 1000 or not Project(goal.repository).commit(commit.id):
        return None
    # A revised goal is accepted more than once. A rebase keeps the author's time, which tells them apart.
    taken = [event for event in events if event["kind"] == "goal_ended" and event["status"] == ACCEPTED]
    return next((event for event in taken if event["ts"] >= commit.ts), taken[-1] if taken else None)
