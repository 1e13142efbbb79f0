"""What a goal that has a team needs next: a step of the harness's, its team's work, or somebody else."""

from collections.abc import Iterator

from hive_harness.agents.activity import State
from hive_harness.agents.definition import Agent, traits_of
from hive_harness.base.text import one_line
from hive_harness.mail.message import Act
from hive_harness.parts import Parts
from hive_harness.providers import Style
from hive_harness.runtime.cluster import waits
from hive_harness.runtime.fallback import Choice
from hive_harness.runtime.goals import ending, starting, verdict
from hive_harness.runtime.goals.steps import Step, members_of
from hive_harness.store.goal_records import Goal
from hive_harness.store.layout import HUMAN
from hive_harness.store.pid_file import PidFile


def next_step(hive: Parts, goal: Goal) -> Step | None:
    """Hold the journal's lock."""
    if goal.ending:
        return ending.wind_up
    if not goal.has_team:
        return starting.start if goal.is_unfinished and not goal.problem else None
    if goal.given != starting.settings_for_members(goal.keys):
        return starting.update_members
    if goal.revisions or not goal.is_set_up:
        return starting.set_up
    debts = hive.ledger.debts(goal.review_job or goal.job or "")
    if not (answer := hive.ledger.entry(debts[0].answer) if debts else None):
        return None
    if goal.review_job:
        return verdict.conclude_review if _is_idle(hive, goal) else None
    # A lead that gives up need not wait for the others.
    is_due = _is_idle(hive, goal) if answer.act == Act.DONE else not hive.activity.of(goal.lead or "").turn
    return verdict.judge if is_due else None


def _is_idle(hive: Parts, goal: Goal) -> bool:
    if hive.activity.open_turns().keys() & set(goal.members) or _is_merging(hive, goal):
        return False
    has_mail = any(_has_mail(hive, agent) for agent in members_of(hive, goal))
    return not has_mail and not hive.ledger.owed_by(goal.lead or "")


def _is_merging(hive: Parts, goal: Goal) -> bool:
    return any(request["agent"] in goal.members for request in hive.merge_queue.pending())


def _has_mail(hive: Parts, agent: Agent) -> bool:
    return not agent.archived and traits_of(agent).style is Style.TURNS and bool(hive.inboxes.unread(agent.id))


def obstacle(hive: Parts, goal: Goal) -> str | None:
    """What the goal waits for, if none of its members can go on without that. Hold the journal's lock."""
    reasons = []
    for agent in members_of(hive, goal):
        state = hive.activity.of(agent.id)
        if state.turn and not state.turn.awaited:
            return None
        if not state.turn and _has_mail(hive, agent):
            if not (reason := _why_stopped(hive, agent, state)):
                return None
            reasons.append(reason)
    return None if _is_merging(hive, goal) else next(iter([*reasons, *_asked_of_the_user(hive, goal)]), None)


def _why_stopped(hive: Parts, agent: Agent, state: State) -> str | None:
    if agent.paused:
        return f"{agent.id} is paused; hive resume {agent.id}"
    if PidFile.of_takeover(hive.layout, agent.id).live():
        return f"you have taken over {agent.id}"
    if trouble := agent.error or state.fault:
        return f"{agent.id} cannot work: {trouble.text}; {trouble.fix}"
    return Choice(hive, agent, state).long_wait()


def _asked_of_the_user(hive: Parts, goal: Goal) -> Iterator[str]:
    yield from (str(wait.alert) for wait in waits.current(hive.layout) if wait.agent in goal.members)
    for approval in hive.approvals.pending():
        if approval["agent"] in goal.members:
            yield f"{approval['agent']} wants to run {one_line(approval['subject'])}; hive approve {approval['id']}"
    for job in hive.ledger.owed_by(HUMAN):
        if job.asker in goal.members:
            question = one_line(hive.inboxes.subject(job.id))
            yield f"{job.asker} asks you: {question}; hive send {job.asker} 'YOUR ANSWER' --reply-to {job.id}"
    for entry in hive.ledger.held():
        if entry.sender in goal.members or entry.conversation == goal.thread:
            yield f"its mail is held, {entry.held}; hive release {entry.id}"
