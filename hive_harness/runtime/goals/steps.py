"""What the steps of a goal share: its lock, its members, and the one way to log a step's result."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.locks import FileLock
from hive_harness.mail.message import Message
from hive_harness.mail.post import Batch
from hive_harness.parts import Parts
from hive_harness.runtime.launch import signature_of
from hive_harness.store.goal_records import ACCEPTED, READY, Goal
from hive_harness.work.goals import command_for
from hive_harness.work.repository import Repository
from hive_harness.work.shell import StoppedError

IsStopping = Callable[[], bool]
Step = Callable[[Parts, Goal, IsStopping], None]


class OvertakenError(StoppedError):
    """The user has edited, revised or cancelled the goal since the step began."""


class NotYetError(HiveError):
    """It needs nobody: an earlier pull request is to be merged first, or the team has more to do."""


def require_ready(goal: Goal, reviewed: str | None = None) -> Goal:
    """`reviewed` is the commit that the user has seen, or the start of its id."""
    if goal.status == ACCEPTED:
        raise HiveError(f"goal {goal.id} is already accepted")
    if goal.status != READY:
        fix = command_for("wait", goal) if goal.is_unfinished else f"{command_for('revise', goal)} TEXT"
        fix += f", or merge {goal.branch} yourself, unchecked" if goal.size and not goal.is_unfinished else ""
        raise HiveError(f"goal {goal.id} is {goal.status}, not ready", fix=fix)
    if reviewed is not None and (len(reviewed) < 7 or not (goal.commit or "").startswith(reviewed.lower())):
        text = f"goal {goal.id} is at {goal.commit!s:.10}, not at {reviewed[:10]!r}, which you reviewed"
        raise HiveError(text, fix="look at its diff again")
    return goal


def lock_name(goal: Goal) -> str:
    return f"{signature_of(goal.id)}.lock"


@contextlib.contextmanager
def alone_with(hive: Parts, goal: Goal, is_stopping: IsStopping) -> Iterator[Goal]:
    """One step at a time for a goal, in all processes. Gives the goal as it is by then."""
    (folder := hive.layout.run / "goals").mkdir(exist_ok=True)
    lock = FileLock(folder / lock_name(goal))
    while not lock.acquire(0.2):
        if is_stopping():
            raise StoppedError(f"another process is at work on goal {goal.id}")
    try:
        yield hive.goals.named(goal.id)
    finally:
        lock.release()


def is_overtaken(hive: Parts, goal: Goal) -> bool:
    now = hive.goals.named(goal.id)
    return (now.seq, now.round, now.keys) != (goal.seq, goal.round, goal.keys)


@contextlib.contextmanager
def concluding(hive: Parts, goal: Goal) -> Iterator[tuple[Batch, Goal]]:
    """For a step's events and mail, which then exist together or not at all. Raises OvertakenError."""
    with hive.post.batch() as batch:
        if is_overtaken(hive, goal):
            raise OvertakenError(f"goal {goal.id} was changed meanwhile", fix="try again")
        yield batch, hive.goals.named(goal.id)


def members_of(hive: Parts, goal: Goal) -> list[Agent]:
    return list(filter(None, map(hive.roster.find, goal.members)))


def project_of(goal: Goal) -> Repository:
    """For a goal that has started."""
    return Repository.around(Path(goal.cwd or ""))


def answer_to(hive: Parts, job: str | None) -> Message | None:
    entry = next((hive.ledger.entry(debt.answer) for debt in hive.ledger.debts(job or "")), None)
    return hive.inboxes.archived(entry) if entry else None
