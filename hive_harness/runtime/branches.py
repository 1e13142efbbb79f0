"""Commit an agent's work to its branch, and merge that. A rejected merge goes back to the agent."""

import contextlib
from collections.abc import Callable

from hive_harness.agents.activity import OpenTurn
from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.processes import wait_until
from hive_harness.base.text import Masker, counted, one_line, well_formed
from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import Act
from hive_harness.parts import Parts
from hive_harness.runtime.launch import confinement, own_variables
from hive_harness.store.alerts import Alert
from hive_harness.store.events import Merged, MergeRejected
from hive_harness.work.merging import Rejection, merge
from hive_harness.work.repository import Shell, environment_for
from hive_harness.work.worktrees import Worktree

Warn = Callable[[str], None]
_WAIT_FOR_TURN_END = 60
_REJECTED = "rejected_merge"
"""The key that marks a request to fix a branch."""


def worktree_of(hive: Parts, agent: Agent) -> Worktree:
    return Worktree(hive.journal, agent, confinement(hive.layout, agent))


def save_work(hive: Parts, agent: Agent, turn: OpenTurn | None, *, alone: bool) -> None:
    """Commit what an agent left in its worktree. If that fails, the files stay there, and an alert is raised."""
    if not agent.worktree:
        return
    worktree, key = worktree_of(hive, agent), f"worktree-{agent.id}"
    subject, turn_id = (turn.subject, turn.id) if turn else ("Keep what the agent left", None)
    try:
        trouble = worktree.save(subject, turn_id, alone=alone)
    except (HiveError, OSError) as error:
        trouble = cause_of(error)
    with contextlib.suppress(OSError):
        if trouble:
            text = well_formed(f"{agent.id}'s work is not committed: {trouble}")
            fix = f"fix that in {worktree.path}, or ask {agent.id} to; then hive diff {agent.id}"
            hive.problems.report(key, Alert("worktree", text, fix))
        else:
            hive.problems.clear(key)


def merge_branch(hive: Parts, agent: Agent, caller: str, warn: Warn, cancelled: Callable[[], bool]) -> str | None:
    """Gives the new commit of hive/main, or None if there was nothing to merge. A rejection raises HiveError."""
    commit_finished_work(hive, agent, caller, warn)
    # The check runs what is on the branch, which the caller can write too.
    confine = confinement(hive.layout, agent, hive.roster.find(caller))
    env = environment_for(agent.id) | own_variables(agent)
    outcome = merge(hive.layout, agent, caller, Shell(env, confine, cancelled))
    open_turn = hive.activity.of(caller).turn
    turn, thread = (open_turn.id, open_turn.conversation) if open_turn else (None, None)
    if isinstance(outcome, Rejection):
        summary, request = map(Masker(own_variables(agent).values()), outcome)
        event = MergeRejected(kind="merge_rejected", actor=caller, text=one_line(summary, 400), agent=agent.id)
        hive.journal.append({**event, "turn": turn, "conversation": thread})
        raise HiveError(f"not merged: {summary}", fix=_send_back(hive, agent, caller, warn, request))
    if outcome:
        merged = Merged(kind="merged", actor=caller, commit=outcome, agent=agent.id, turn=turn, conversation=thread)
        hive.journal.append(merged)
    return outcome


def commit_finished_work(hive: Parts, agent: Agent, caller: str, warn: Warn) -> None:
    def is_settled() -> bool:
        # An agent that has answered by mail may be some seconds from the end of its turn, and from its commit.
        turn = hive.activity.of(agent.id).turn
        return not turn or not turn.job or bool(turn.awaited or hive.ledger.open_job(turn.job, agent.id))

    if agent.id != caller:
        wait_until(is_settled, _WAIT_FOR_TURN_END)
    state = hive.activity.of(agent.id)
    if agent.id == caller or not (state.turn or state.serving):
        save_work(hive, agent, state.turn, alone=False)
    if left := worktree_of(hive, agent).uncommitted():
        warn(f"{agent.id}'s worktree has {counted(len(left), 'uncommitted file')}, which this leaves out")


def _send_back(hive: Parts, agent: Agent, caller: str, warn: Warn, request: str) -> str:
    """Gives what the caller should do next."""
    if agent.id == caller:
        warn(request)
        return "fix that, and merge again"
    if agent.archived:
        return f"{agent.id} is archived, so fix its branch yourself"
    with hive.journal.locked():
        asked = (hive.ledger.entry(job.id) for job in hive.ledger.owed_by(agent.id) if job.asker == caller)
        if not any(entry and _REJECTED in hive.inboxes.archived(entry).extra for entry in asked):
            body, subject = well_formed(request), "Your branch was not merged"
            hive.post.send(caller, Draft([agent.id], body, subject, Act.REQUEST, extra={_REJECTED: True}))
    return f"{agent.id} has been asked to fix that, so merge again when it has answered"
