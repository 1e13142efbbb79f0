"""Wind a goal up. Its final status comes last, so whoever sees that finds no process and no worktree left."""

import contextlib
from typing import Any

from hive_harness.agents.definition import Agent, parse_identity
from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.files import read_cache, read_text, remove
from hive_harness.base.text import well_formed
from hive_harness.mail.message import ASKING
from hive_harness.parts import Parts
from hive_harness.runtime.branches import left_on_node, worktree_of
from hive_harness.runtime.goals import report, verdict
from hive_harness.runtime.goals.steps import IsStopping, concluding, members_of, project_of
from hive_harness.runtime.merges import outcomes
from hive_harness.runtime.runner_pool import RunnerPool
from hive_harness.store.events import AgentChanged
from hive_harness.store.goal_records import NO_VERDICT, READY, Goal
from hive_harness.store.journal import Change
from hive_harness.store.layout import HARNESS, HUMAN, branch_of, identity_of, kept_branch
from hive_harness.work import checkouts, goal_branches, integration
from hive_harness.work.goals import becoming
from hive_harness.work.repository import Repository
from hive_harness.work.task_files import CLOSED


def wind_up(hive: Parts, goal: Goal, is_stopping: IsStopping) -> None:
    status, reason = goal.ending or (goal.status, None)
    RunnerPool(hive).stop(goal.members)
    outcomes.withdraw(hive, goal.members, "its goal has ended")
    project = None
    with contextlib.nullcontext() if status == READY else contextlib.suppress(HiveError):
        project = project_of(goal)  # A goal whose repository is gone can still be cancelled.
    if project and status == READY and project.tip_of(goal.branch or "") != goal.commit:
        with concluding(hive, goal) as (batch, goal):
            verdict.void_verdict(hive, batch, goal)
        return
    members = members_of(hive, goal)
    facts: dict[str, Any] = {"left": _remove_worktrees(hive, members)}
    if project:
        checkouts.clear_up(hive.layout, project, goal.members)
        facts |= _settle_branches(goal, project, facts["left"], is_ready=status == READY)
    facts |= {"status": status, "reason": reason, "ending": None, "fault": None, "has_team": False}
    with hive.journal.locked():
        _close_work(hive, goal)
        with concluding(hive, goal) as (batch, goal):
            for agent in members:
                _archive(hive, batch.change, agent)
            facts["cost"] = hive.spending.of_goal(goal)
            text = report.markdown(hive, goal._replace(**facts))
            what = becoming(goal, str(status), reason)
            hive.goals.log(batch.change, goal, "goal_ended", what, report=text, **facts)


def _remove_worktrees(hive: Parts, members: list[Agent]) -> list[str]:
    left = []
    for agent in members:
        if parked := worktree_of(hive, agent).retire() or read_cache(left_on_node(hive.layout, agent.id)):
            left.append(well_formed(f"{agent.id} has files that are not committed, in {parked}"))
        hive.problems.clear(f"worktree-{agent.id}")
        remove(hive.layout.grants(agent.id))
    return left


def _settle_branches(goal: Goal, project: Repository, left: list[str], *, is_ready: bool) -> dict[str, Any]:
    """Delete each member's branch that the goal's has all of, and add the others to `left`."""
    tips, into = project.branch_tips(), goal.branch or ""
    if not (tip := tips.get(into)):
        return {}
    # A team of one has all its work on the lead's branch, and the user looks for it on the goal's.
    leads = tips.get(branch_of(goal.lead or ""), tip)
    if not is_ready and leads != tip and project.contains(leads, tip):
        with contextlib.suppress(HiveError):
            if not goal_branches.has_links(project.changes("diff", tip, leads, "--")):
                integration.move(project, leads, tip, into)
                tip = leads
    branches = [branch for branch in map(branch_of, goal.members) if branch in tips]
    unmerged = [one for one in branches if tips[one] != tip and project.changed_files(f"{tip}...{tips[one]}")]
    copies = [one for one in tips if one.startswith(tuple(map(kept_branch, branches)))]
    left += [f"{branch} has work that is not merged" for branch in (*unmerged, *copies)]
    if spent := [branch for branch in branches if branch not in unmerged]:
        project.succeeds("branch", "--quiet", "-D", *spent)  # Git refuses one that the user has checked out.
    if tip == goal.commit:
        return {"tip": tip}
    return {**NO_VERDICT, **verdict.describe_commit(goal, project, tip), "commit": None, "tip": tip}


def _close_work(hive: Parts, goal: Goal) -> None:
    """Leave no task, job or stuck mail to raise an alert for a team that is gone. The report has the lead's answer."""
    for task in hive.tasks.all():
        if task["goal"] == goal.id and task["status"] not in CLOSED and not task["error"]:
            hive.tasks.cancel(task["id"], HARNESS, f"Goal {goal.id} has ended.")
    for entry in hive.ledger.held():
        if entry.sender in goal.members or entry.conversation == goal.thread:
            hive.stuck.dismiss(entry.id)
    questions = [job for job in hive.ledger.owed_by(HUMAN) if job.asker in goal.members]
    with hive.post.batch() as batch:
        for job in (*questions, *(job for member in goal.members for job in hive.ledger.owed_by(member))):
            batch.refuse_job(job, f"Goal {goal.id} has ended.")
    for member in goal.members:
        for message_id in hive.inboxes.set_aside(member):
            hive.stuck.dismiss(message_id)
        hive.inboxes.mark_handled(member, hive.inboxes.unread(member), HARNESS)
    thread = hive.ledger.conversation(goal.thread or "")
    jobs = (
        job for entry in thread if entry.sender == HUMAN and entry.act in ASKING for job in hive.ledger.debts(entry.id)
    )
    hive.inboxes.mark_handled(
        HUMAN, [*(job.answer for job in jobs if job.answer), *(job.id for job in questions)], HARNESS
    )


def _archive(hive: Parts, change: Change, agent: Agent) -> None:
    """A file that is broken is left as it is. The roster takes that agent for archived all the same."""
    with contextlib.suppress(FileError, FileNotFoundError):
        document = parse_identity(path := hive.layout.path(identity_of(agent.id)), read_text(path))
        document.fields["archived"] = True
        writes = {identity_of(agent.id): document.render().encode()}
        event = AgentChanged(kind="agent_changed", actor=HARNESS, agent=agent.id, change="archived", files=list(writes))
        change.append(event, writes)
