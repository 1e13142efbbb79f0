"""Decide whether a goal is ready. The team's word counts for nothing here: only what is found on one commit does."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.git import Confine
from hive_harness.base.text import clip, fenced, one_line, well_formed
from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import BASE_KEY, REVIEW_KEY, SENT_BACK_KEY, Act
from hive_harness.mail.post import Batch
from hive_harness.parts import Parts
from hive_harness.prompt import fill
from hive_harness.runtime.branches import check_of, require_sound, save_work
from hive_harness.runtime.goals.steps import IsStopping, answer_to, concluding, is_overtaken, members_of, project_of
from hive_harness.runtime.launch import confinement
from hive_harness.store.goal_records import FAILED, MOST_SEND_BACKS, NO_VERDICT, READY, Goal
from hive_harness.store.layout import HARNESS, HUMAN, branch_of
from hive_harness.work import checkouts, goal_branches, integration, merging
from hive_harness.work.changed_tests import changed_tests
from hive_harness.work.merging import Rejection
from hive_harness.work.repository import Repository
from hive_harness.work.shell import Failure
from hive_harness.work.task_files import CLOSED

APPROVED, CHANGES, SILENT = "approved", "changes", "no verdict"
_LINES_KEPT, _CHARACTERS_KEPT = 20, 2000
_TRIES_IF_KILLED = 3
_LONGEST_QUOTE = 100_000
_LOOK_FOR_ORDERS_EVERY = 0.25


def judge(hive: Parts, goal: Goal, is_stopping: IsStopping) -> None:
    """For a goal whose lead has answered, and whose team is idle."""
    answer = answer_to(hive, goal.job)
    if not answer or answer.act != Act.DONE:
        with concluding(hive, goal) as (batch, goal):
            said = answer.body if answer else "its answer was lost"
            _end(
                hive, batch, goal, FAILED, said if answer and answer.sender == HARNESS else f"its lead gave up: {said}"
            )
        return
    project, members = project_of(goal), members_of(hive, goal)
    require_sound(hive.roster.named(goal.lead or ""), *members)
    facts = dict(NO_VERDICT)
    rejection = _unsaved(hive, members) or _merge_leads_work(hive, goal, project) or _left_over(hive, goal, project)
    if not rejection:
        facts |= describe_commit(goal, project, _tip(goal, project))
        rejection = _check(hive, goal, project, facts, is_stopping) if facts["size"] else _is_empty(goal, facts)
    with concluding(hive, goal) as (batch, goal):
        what = (
            f"is not ready: {rejection.summary}" if rejection else "passes its check" if goal.check else "has no check"
        )
        goal = hive.goals.log(batch.change, goal, "goal_checked", what, fault=None, **facts)
        if rejection:
            _send_back(hive, batch, goal, rejection)
        elif goal.reviewer:
            _ask_for_review(hive, batch, goal, _review_request(hive, goal, answer.body))
        else:
            _end(hive, batch, goal, READY)


def _tip(goal: Goal, project: Repository) -> str:
    if not (tip := project.tip_of(goal.branch or "")):
        fix = f"make it again: {project.command(f'branch {goal.branch} {goal.commit or goal.base}')}"
        raise HiveError(f"its branch {goal.branch} is gone", fix=fix)
    return tip


def describe_commit(goal: Goal, project: Repository, commit: str) -> dict[str, Any]:
    since = goal_branches.start_of_change(project, goal, commit)
    changes = project.changes("diff", since, commit, "--")
    size = goal_branches.size_of(project, since, commit) if changes else None
    path = next((change.name for change in changes if well_formed(change.name) == change.name), None)
    return {
        "commit": commit,
        "since": since,
        "size": size,
        "first_path": path,
        "tests": changed_tests(project, changes),
    }


def _unsaved(hive: Parts, members: list[Agent]) -> Rejection | None:
    """Each turn ends with a save, so only one that has failed is tried again."""
    troubled = {alert.agent for alert in hive.problems.all() if alert.kind == "worktree"}
    for agent in members:
        is_due = agent.id in troubled or hive.activity.of(agent.id).serving
        if is_due and (trouble := save_work(hive, agent, None, alone=False).trouble):
            return Rejection(trouble.text, fill("goal_unsaved", trouble=fenced(trouble.text)))
    return None


def _merge_leads_work(hive: Parts, goal: Goal, project: Repository) -> Rejection | None:
    """With no check of its own: that of the whole comes next."""
    lead, into = hive.roster.named(goal.lead or ""), goal.branch or ""
    before, tip = _tip(goal, project), project.tip_of(branch := branch_of(lead.id))
    if not tip or not (changes := project.changes("diff", f"{before}...{tip}", "--")):
        return None
    if not project.contains(tip, before) or goal_branches.has_links(changes):
        with checkouts.scratch(hive.layout, project, before, confinement_of(hive, goal)) as scratch:
            if rejection := merging.merge_commit(scratch, project, branch, tip, into, lead.id):
                return rejection
            tip = scratch.head()
    integration.move(project, tip, before, into)
    return None


def _left_over(hive: Parts, goal: Goal, project: Repository) -> Rejection | None:
    tasks = [task for task in hive.tasks.all() if task["goal"] == goal.id and task["status"] not in CLOSED]
    # What a reviewer leaves is a probe at most, and no part of the work.
    workers = [agent_id for agent_id in goal.members if agent_id not in (goal.lead, goal.reviewer)]
    tips = project.branch_tips() if workers else {}
    tips = {agent_id: tips[branch] for agent_id in workers if (branch := branch_of(agent_id)) in tips}
    unmerged = [key for key, tip in tips.items() if project.changed_files(f"refs/heads/{goal.branch}...{tip}")]
    summaries, parts = [], []
    if tasks:
        summaries.append(f"these tasks are not done: {', '.join(task['id'] for task in tasks)}")
        lines = (f"- {task['id']} ({task['status']}): {task['title']}" for task in tasks)
        parts.append(fill("goal_tasks_left", tasks="\n".join(lines)))
    if unmerged:
        summaries.append(f"the work of {', '.join(unmerged)} is not merged")
        parts.append(fill("goal_unmerged", agents=", ".join(f"`{key}`" for key in unmerged), branch=goal.branch))
    return Rejection("; ".join(summaries), "\n\n".join(parts)) if parts else None


def _is_empty(goal: Goal, facts: dict[str, Any]) -> Rejection:
    facts |= NO_VERDICT
    return Rejection("its branch does not differ from its base", fill("goal_empty", branch=goal.branch))


def _check(hive: Parts, goal: Goal, project: Repository, facts: dict[str, Any], stop: IsStopping) -> Rejection | None:
    """Adds its result to the `facts`."""
    if not goal.check:
        facts["check_result"] = "unchecked"
        return None
    failure, output = run_check(hive, goal, project, facts["commit"], _or_overtaken(hive, goal, stop))
    facts |= {"check_result": "failed" if failure else "passed", "check_output": output}
    if not failure:
        return None
    request = fill("goal_check_failed", branch=goal.branch, commit=facts["commit"][:12], failure=fenced(str(failure)))
    return Rejection(f"the check fails: {failure.in_one_line()}", request)


def _sandboxed(hive: Parts, goal: Goal) -> Agent | None:
    """The branch holds what any member wrote, so whatever runs in it is confined if one of them is."""
    return next((agent for agent in members_of(hive, goal) if agent.sandbox), None)


def confinement_of(hive: Parts, goal: Goal) -> Confine:
    return confinement(hive.layout, hive.roster.find(goal.lead or ""), _sandboxed(hive, goal))


def run_check(
    hive: Parts, goal: Goal, project: Repository, commit: str, is_stopping: IsStopping
) -> tuple[Failure | None, str]:
    """In a clean checkout, and never from a cache. Also gives the last lines that it printed. Raises StoppedError."""
    require_sound(lead := hive.roster.named(goal.lead or ""))
    lead = replace(lead, cwd=Path(goal.cwd or ""), settings=replace(lead.settings, merge_check=goal.check or ""))
    check = check_of(hive, lead, is_stopping, _sandboxed(hive, goal))
    for _ in range(_TRIES_IF_KILLED):
        with checkouts.scratch(hive.layout, project, commit, confinement_of(hive, goal)) as scratch:
            failure = check.run(scratch)
        if not (failure and failure.was_killed):
            break
    return failure, "\n".join(check.output.splitlines()[-_LINES_KEPT:])[-_CHARACTERS_KEPT:]


def _or_overtaken(hive: Parts, goal: Goal, is_stopping: IsStopping) -> Callable[[], bool]:
    """So that `hive goal cancel` need not wait for a long check."""
    look_at, is_void = time.monotonic() + _LOOK_FOR_ORDERS_EVERY, False

    def must_stop() -> bool:
        nonlocal look_at, is_void
        if not is_void and time.monotonic() >= look_at:
            look_at, is_void = time.monotonic() + _LOOK_FOR_ORDERS_EVERY, is_overtaken(hive, goal)
        return is_void or is_stopping()

    return must_stop


def _send_back(hive: Parts, batch: Batch, goal: Goal, rejection: Rejection) -> None:
    if (number := goal.send_backs + 1) > MOST_SEND_BACKS:
        _end(hive, batch, goal, FAILED, rejection.summary)
        return
    text = fill("goal_sent_back", why=rejection.request, number=number, most=MOST_SEND_BACKS)
    subject = one_line(f"Not ready: {rejection.summary}", 100)
    draft = Draft(
        [goal.lead or ""], text, subject, Act.REQUEST, conversation=goal.thread, extra={SENT_BACK_KEY: number}
    )
    facts: dict[str, Any] = {"job": batch.send(HARNESS, draft).id, "send_backs": number, "review_job": None}
    hive.goals.log(batch.change, goal, "goal_changed", f"goes back to {goal.lead}", **facts)


def _end(hive: Parts, batch: Batch, goal: Goal, status: str, reason: str | None = None) -> None:
    ending = [status, reason and one_line(reason, 600)]
    hive.goals.log(batch.change, goal, "goal_changed", "is wound up", ending=ending, fault=None)


def users_words(hive: Parts, goal: Goal) -> list[str]:
    """The goal's text, as its lead got it, and each revision."""
    entries = [entry for entry in hive.ledger.conversation(goal.thread or "") if entry.sender == HUMAN]
    asked = (one for one in entries if any(job.owner == goal.lead for job in hive.ledger.debts(one.id)))
    return [hive.inboxes.archived(entry).body for entry in asked if entry.act == Act.REQUEST]


def _feedback_for_review(hive: Parts, goal: Goal) -> str:
    """Without it, the reviewer would find changes that the user's words do not ask for."""
    if not (goal.pull and goal.pull["causes"]):
        return ""
    entries = [entry for entry in hive.ledger.conversation(goal.thread or "") if entry.sender == HARNESS]
    sent = (hive.inboxes.archived(entry) for entry in reversed(entries) if entry.act == Act.REQUEST)
    text = next((one.body for one in sent if one.extra.keys().isdisjoint((SENT_BACK_KEY, REVIEW_KEY))), "")
    return fill("forge_for_review", request=fenced(clip(text, _LONGEST_QUOTE // 2)))


def _review_request(hive: Parts, goal: Goal, answer: str) -> str:
    passed = fill("review_checked", command=fenced(goal.check)) if goal.check else fill("review_unchecked")
    return fill(
        "review_request",
        words=fenced(clip("\n\nLater they added:\n\n".join(users_words(hive, goal)), _LONGEST_QUOTE)),
        feedback=_feedback_for_review(hive, goal),
        base=goal.since,
        commit=goal.commit,
        check=passed,
        tests=fill("review_tests", tests=fenced("\n".join(goal.tests))) if goal.tests else "",
        answer=fenced(clip(answer.strip(), _LONGEST_QUOTE // 10)),
        how=fill("review_how"),
    )


def _ask_for_review(hive: Parts, batch: Batch, goal: Goal, text: str) -> None:
    subject, extra = one_line(f"Review: {goal.title}", 100), {REVIEW_KEY: goal.commit, BASE_KEY: goal.since}
    draft = Draft([goal.reviewer or ""], text, subject, Act.REQUEST, conversation=goal.thread, extra=extra)
    job = batch.send(HARNESS, draft).id
    hive.goals.log(batch.change, goal, "goal_changed", f"goes to {goal.reviewer} for review", review_job=job)


def record_review(hive: Parts, caller: str, verdict: str, text: str) -> Goal:
    """The reviewer's answer. It counts only from that member, while the harness asks it about this very commit."""
    if verdict == CHANGES and not text.strip():
        raise HiveError("a review that asks for changes must name them", fix="give them as TEXT")
    draft = Draft([HARNESS], well_formed(text), f"Review: {verdict}")
    hive.post.require_room(draft)
    with hive.post.batch() as batch:
        goal, turn = hive.goals.served_by(caller), hive.activity.of(caller).turn
        if not goal or goal.reviewer != caller:
            raise HiveError(f"{caller} is not the reviewer of a goal", fix="give your opinion in your answer")
        is_open = bool(hive.ledger.open_job(goal.review_job, caller))
        if not goal.review_job or not (turn.job == goal.review_job if turn else is_open):
            fix = "give your opinion in your answer; the harness asks for a verdict once the lead has finished"
            raise HiveError("the harness has not asked you for a review in this job", fix=fix)
        mail = batch.send(caller, replace(draft, act=Act.DONE if is_open else Act.INFORM, in_reply_to=goal.review_job))
        what = f"is approved by {caller}" if verdict == APPROVED else f"needs changes, says {caller}: {text}"
        return hive.goals.log(batch.change, goal, "goal_reviewed", what, caller, review=verdict, review_mail=mail.id)


def conclude_review(hive: Parts, goal: Goal, is_stopping: IsStopping) -> None:
    """For a goal whose reviewer has answered, and whose team is idle."""
    has_moved = _tip(goal, project_of(goal)) != goal.commit
    with concluding(hive, goal) as (batch, goal):
        entry = hive.ledger.entry(goal.review_mail if goal.review in (APPROVED, CHANGES) else None)
        answer = hive.inboxes.archived(entry) if entry else answer_to(hive, goal.review_job)
        said = answer.body.strip() if answer else ""
        quoted = fenced(clip(said, _LONGEST_QUOTE))
        if goal.review == CHANGES:
            request = fill("goal_changes", reviewer=goal.reviewer, review=quoted)
            _send_back(hive, batch, goal, Rejection(f"the reviewer asks for changes: {one_line(said, 300)}", request))
        elif has_moved:
            void_verdict(hive, batch, goal)
        elif goal.review == APPROVED:
            _end(hive, batch, goal, READY)
        else:
            is_first, what, mail = goal.review is None, f"gets no verdict from {goal.reviewer}", answer and answer.id
            goal = hive.goals.log(batch.change, goal, "goal_reviewed", what, review=SILENT, review_mail=mail)
            if is_first and answer and answer.sender == goal.reviewer:  # Cheaper than a round of the whole team.
                lead_said = found.body if (found := answer_to(hive, goal.job)) else ""
                _ask_for_review(
                    hive, batch, goal, f"{fill('review_again')}\n\n{_review_request(hive, goal, lead_said)}"
                )
            else:
                request = fill("goal_no_verdict", reviewer=goal.reviewer, review=quoted)
                _send_back(hive, batch, goal, Rejection("the reviewer gives no verdict", request))


def void_verdict(hive: Parts, batch: Batch, goal: Goal) -> None:
    """It counts as a send-back, or a member that commits during each review would never let the goal end."""
    facts: dict[str, Any] = {**NO_VERDICT, "ending": None, "send_backs": goal.send_backs + 1}
    goal = hive.goals.log(batch.change, goal, "goal_changed", "has a new commit, which voids its verdict", **facts)
    if goal.send_backs > MOST_SEND_BACKS:
        _end(hive, batch, goal, FAILED, "its branch keeps moving after it was checked")
