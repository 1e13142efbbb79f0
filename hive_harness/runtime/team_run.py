"""From one goal to a checked branch: start a team, follow its run, and report the result."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from hive_harness.agents.editing import ensure_agent
from hive_harness.agents.spending import Spend, require_price
from hive_harness.base.errors import HiveError
from hive_harness.base.files import remove, write_atomic
from hive_harness.base.processes import wait_until
from hive_harness.base.text import counted, one_line
from hive_harness.mail.drafts import read_draft
from hive_harness.mail.message import Message, MessageJson
from hive_harness.parts import Parts
from hive_harness.providers import FaultError
from hive_harness.runtime import control
from hive_harness.runtime.branches import Warn, check_base, save_work, uncommitted_in, worktree_of
from hive_harness.runtime.goals import runs as run_goals
from hive_harness.runtime.launch import require_ready
from hive_harness.runtime.merges import outcomes
from hive_harness.runtime.runner_pool import RunnerPool
from hive_harness.runtime.status import alerts_of
from hive_harness.runtime.waiting import changes
from hive_harness.store.alerts import Alert, AlertJson
from hive_harness.store.events import RunEnded, RunStarted
from hive_harness.store.layout import HUMAN, MAIN, kept_branch
from hive_harness.store.pid_file import PidFile
from hive_harness.work import integration
from hive_harness.work.checks import base_alert, signature_of
from hive_harness.work.merging import has_unmerged
from hive_harness.work.repository import Repository
from hive_harness.work.runs import Run, last_run
from hive_harness.work.task_files import CLOSED
from hive_harness.work.tasks import TaskEntry

_CHECK_EVERY = 1.0
# A fault may be about to be tried again.
_STALLED_AFTER = 3.0
_WAIT_FOR_START = 30


class RunReport(TypedDict):
    job: str
    lead: str
    cwd: str
    branch: str
    answer: MessageJson
    tasks: list[TaskEntry]
    change: str  # The size of what the branch adds; "" if it adds nothing.
    unmerged: list[str]  # The agents whose work is not on it.
    left_out: dict[str, list[str]]  # For each agent, what looks like a secret and so was not committed.
    cost: Spend
    shortfall: str | None  # Why the run did not succeed.


def check_project(cwd: Path, home: Path, *, dirty: bool) -> None:
    """Raise for a project that a team cannot, or should not, start on."""
    changed = uncommitted_in(Repository.around(cwd), home)
    if changed and not dirty:
        text = f"{cwd} has uncommitted changes ({one_line(', '.join(changed), 100)}), which the team would not see"
        raise HiveError(text, fix="commit or stash them, or pass --dirty")


def start(
    hive: Parts,
    goal: str,
    cwd: Path,
    lead: str,
    members: list[str],
    check: str | None,
    warn: Warn,
    keys: Mapping[str, Any],
) -> None:
    """Give the goal to a team that has been added. Nothing is sent unless every member can work.

    `keys` are those of the goal that the run shows as.
    """
    draft, project = read_draft({"to": lead, "body": goal, "act": "request"}), Repository.around(cwd)
    hive.post.require_room(draft)
    for agent in map(hive.roster.named, members):
        worktree_of(hive, agent).require_own_branch(project)
        try:
            require_ready(hive, agent)
            require_price(agent, run_goals.limits_in(keys))
        except FaultError as error:
            raise HiveError(f"{agent.id} cannot work: {error.text}", fix=error.fix) from None
        if agent.paused:
            raise HiveError(f"{agent.id} is paused", fix=f"run `hive resume {agent.id}`")
    base = project.head()
    if project.signs_commits():  # A key that needs a passphrase is better found now than at the first merge.
        project.sign(f"{base}^{{tree}}", [], "A trial", HUMAN)
    _prepare_main(hive, project, members, base, warn)
    _check_base(hive, members, _check_setting(hive, cwd, check), warn)
    with hive.call():
        check = _move_team(hive, members, cwd, check)  # Last, so that a start that is refused drops nothing.
    if not all(hive.roster.named(member).settings.merge_check for member in members):
        warn("merges are not checked: pass --check COMMAND, or set merge_check in hive.toml")
    with hive.call(), hive.post.batch() as batch:  # Together, so that no Ctrl-C leaves a goal without its run.
        job = batch.send(HUMAN, draft)
        batch.change.append(
            RunStarted(
                kind="run_started",
                actor=HUMAN,
                job=job.id,
                subject=job.subject,
                lead=lead,
                members=members,
                cwd=str(cwd),
                base=base,
                check=check,
            )
        )
        run_goals.begin(hive, batch.change, job, keys, lead, members, base)


def _check_setting(hive: Parts, cwd: Path, check: str | None) -> dict[str, str | None]:
    """The change to each member's file. A run's check lasts while the team stays in one folder, as its sessions do."""
    before = last_run(hive.journal)
    return {"merge_check": check} if check or (before and before.check and before.cwd != cwd) else {}


def _check_base(hive: Parts, members: list[str], setting: dict[str, str | None], warn: Warn) -> None:
    """Raises CannotCheckError."""
    agents = list(map(hive.roster.named, members))
    if setting:
        check = setting["merge_check"] or hive.settings.current().merge_check
        agents = [replace(agent, settings=replace(agent.settings, merge_check=check)) for agent in agents]
    # A check on a node may have to wait for one. The first turn does that, with an alert.
    at_home = [agent for agent in agents if agent.worktree and not agent.runs_on]
    for agent in {signature_of(agent): agent for agent in at_home}.values():
        check_base(hive, agent, lambda: False)
        if alert := base_alert(hive.layout, agent):
            warn(str(alert))


def _move_team(hive: Parts, members: list[str], cwd: Path, check: str | None) -> str | None:
    """Gives the check in force."""
    before, setting = last_run(hive.journal), _check_setting(hive, cwd, check)
    has_moved = before is not None and before.cwd != cwd
    for member in members:
        if setting:
            ensure_agent(hive.journal, hive.settings.current(), member, setting)
        if has_moved and hive.activity.of(member).session:
            control.restart(hive, member, fresh=True)
    return check or (before.check if before and not has_moved else None)


def _start_over(hive: Parts, members: list[str], start: str | None) -> None:
    """Put the members' branches back on a commit, or on `hive/main`."""
    RunnerPool(hive).stop(members)
    with hive.call():
        outcomes.withdraw(hive, members, "its run was given up")
        for agent in filter(None, map(hive.roster.find, members)):
            if agent.worktree and (commit := start or Repository.around(agent.cwd).tip_of(MAIN)):
                worktree_of(hive, agent).start_over(commit)
                hive.problems.clear(f"worktree-{agent.id}")


def _own_supervisor(hive: Parts) -> PidFile:
    """Names the supervisor if a run started it. Only such a one is stopped with the run."""
    return PidFile(hive.layout.run / "supervisor-of-run.json")


def _has_other_goals(hive: Parts) -> bool:
    hive.goals.take_in()
    return any(not goal.is_run for goal in hive.goals.unfinished())


def _stop_own_supervisor(hive: Parts) -> None:
    if _has_other_goals(hive):  # It is theirs now, and no later run stops it.
        _own_supervisor(hive).withdraw()
    elif own := _own_supervisor(hive).live():
        wait_until(lambda: hive.supervisor() or not own.alive, _WAIT_FOR_START)
        control.shut_down(hive)


def to_resume(hive: Parts, goal: str | None, cwd: Path | None) -> Run | None:
    """The unfinished run, if that is what is asked for. Raises if it stands in the way of another."""
    if not (last := last_run(hive.journal)) or last.is_over:
        return None
    entry = hive.ledger.entry(last.job)
    if not goal or (entry and hive.inboxes.as_sent(entry).body == goal and cwd in (None, last.cwd)):
        return last
    if not _answer_of(hive, last):
        subject = one_line(hive.inboxes.subject(last.job))
        fix = "resume it with `hive run`, or pass --abandon; to work on both at once, use `hive goal add`"
        raise HiveError(f"a run is unfinished ({subject})", fix=fix)
    return None


def follow(hive: Parts, run: Run, watch: Callable[[list[AlertJson]], None], say: Callable[[str], None]) -> RunReport:
    """Keep a supervisor up until the lead has answered. `watch` gets the new alerts a few times a second."""
    try:
        answer = _answer_of(hive, run) or _await_answer(hive, run, watch)
    except KeyboardInterrupt:
        stops = _own_supervisor(hive).live() and not _has_other_goals(hive)
        say(f"\nThe team {'stops' if stops else 'keeps working'}. To resume, run `hive run`.")
        raise
    finally:
        _stop_own_supervisor(hive)
    return _finish(hive, run, answer)


def _await_answer(hive: Parts, run: Run, watch: Callable[[list[AlertJson]], None]) -> Message:
    control.start_detached(hive, _own_supervisor(hive))
    for member in run.members:
        control.retry_now(hive, member)
    told: set[Alert] = set()
    checked_at = moved_at = time.monotonic()
    news = changes(hive)
    while not (answer := _answer_of(hive, run)):
        alerts = []
        if time.monotonic() - checked_at >= _CHECK_EVERY:
            if PidFile.of_supervisor(hive.layout).dead():
                control.start_detached(hive, _own_supervisor(hive))
            elif not hive.supervisor():
                raise HiveError("the hive was stopped", fix="resume with `hive run`")
            told.update(alerts := [alert for alert in alerts_of(hive) if alert not in told])
            checked_at = time.monotonic()
            moved_at = moved_at if _is_stalled(hive, run) else checked_at
        watch([alert.to_dict() for alert in alerts])
        if checked_at - moved_at > _STALLED_AFTER:
            raise HiveError("the run cannot go on", fix="fix what `hive status` lists, then resume with `hive run`")
        next(news)
    watch([])
    return answer


def _prepare_main(hive: Parts, project: Repository, members: list[str], head: str, warn: Warn) -> None:
    """Where `hive/main` starts afresh, the agents' branches do so first: once it has, nothing tells that they must."""
    integration.require_free(project)
    if not (main := project.tip_of(MAIN)):
        _start_over(hive, members, head)
        project.ensure_branch(MAIN, head)
    elif project.contains(head, main):
        integration.move(project, head, main)
    elif project.contains(main, head):
        warn(f"the team continues from {MAIN}, which has work that you have not merged yet")
        if moved := integration.unchecked_move(project):
            warn(str(moved))
    elif project.changed_files(f"{head}...{main}") & project.changed_files(f"{head}..{main}"):
        fix = f"take its work with `git merge {MAIN}`, or set it aside with `git branch -m {MAIN} NAME`"
        raise HiveError(f"{MAIN} and your branch have diverged", fix=fix)
    else:  # Its work was squashed or rebased into the user's branch.
        project.ensure_branch(kept_branch(MAIN, main), main)
        _start_over(hive, members, head)
        integration.move(project, head, main)


def _answer_of(hive: Parts, run: Run) -> Message | None:
    """Only once the lead's turn has ended and its merges too, so that nothing is still being written."""
    with hive.journal.locked():
        if any(request.get("conversation") == run.job for request in hive.merge_queue.pending()):
            return None
        turn, debts = hive.activity.of(run.lead).turn, hive.ledger.debts(run.job)
        entry = hive.ledger.entry(debts[0].answer) if debts and not (turn and turn.job == run.job) else None
        return hive.inboxes.archived(entry) if entry else None


def _is_stalled(hive: Parts, run: Run) -> bool:
    """Nobody works, and something that only the operator can fix stands in the way."""
    with hive.journal.locked():
        if hive.activity.open_turns().keys() & set(run.members):
            return False
        if any(entry.conversation == run.job for entry in hive.ledger.held()):
            return True
        agents = filter(None, map(hive.roster.find, run.members))
        return any(hive.inboxes.unread(a.id) and (a.error or hive.activity.of(a.id).fault) for a in agents)


def _tasks_of(hive: Parts, run: Run) -> list[TaskEntry]:
    added = {event["task"] for event in hive.journal.after(run.seq) if event["kind"] == "task_added"}
    return [task for task in hive.tasks.all() if task["id"] in added and not task["goal"]]


def _finish(hive: Parts, run: Run, answer: Message) -> RunReport:
    project = Repository.around(run.cwd)
    main = project.tip_of(MAIN)
    change = project.git("diff", "--shortstat", f"{run.base}...{main}").strip() if main else ""
    agents = list(filter(None, map(hive.roster.find, run.members)))
    idle = [agent for agent in agents if not hive.activity.of(agent.id).is_at_work]
    saved = {agent.id: save_work(hive, agent, None, alone=False) for agent in idle}
    unmerged = [agent.id for agent in agents if has_unmerged(agent)]
    merges = [e for e in hive.journal.after(run.seq) if e["kind"] in ("merged", "merge_rejected", "branch_dequeued")]
    # The team's word is not enough if the branch was moved without the check, or work was never committed.
    doubt = integration.unchecked_move(project) or next(filter(None, (one.trouble for one in saved.values())), None)
    last_merge = {event.get("agent"): event["kind"] for event in merges}
    rejected = any(last_merge.get(agent_id, "merged") != "merged" for agent_id in unmerged)
    with hive.call():
        hive.task_flow.advance()
        tasks = _tasks_of(hive, run)
        left = [task["id"] for task in tasks if task["status"] not in CLOSED]
        shortfall = f"{counted(len(left), 'task')} not done: {', '.join(left)}" if left else None
        if answer.act != "done":
            shortfall = "the lead did not reach the goal"
        elif unmerged and (rejected or not change):
            shortfall = f"the work of {', '.join(unmerged)} is not merged"
        elif doubt:
            shortfall = doubt.text
        if not run.is_over:
            hive.inboxes.mark_handled(HUMAN, [answer.id], HUMAN)
            run_goals.end(hive, run, shortfall, {event["commit"] for event in merges if event["kind"] == "merged"})
            hive.journal.append(RunEnded(kind="run_ended", actor=HUMAN, job=run.job, outcome=shortfall or "done"))
    return RunReport(
        job=run.job,
        lead=run.lead,
        cwd=str(run.cwd),
        branch=MAIN,
        answer=answer.to_dict(),
        tasks=tasks,
        change=change,
        unmerged=unmerged,
        left_out={agent_id: one.left_out for agent_id, one in saved.items() if one.left_out},
        cost=hive.spending.on(run.job),
        shortfall=shortfall,
    )


def abandon(hive: Parts, run: Run) -> None:
    """Withdraw all that is still asked for a run. Its mail and tasks are kept, and its work on side branches."""
    write_atomic(_abandoning(hive), run.job)
    if not run.is_over:
        _withdraw(hive, run)
    _stop_own_supervisor(hive)
    _start_over(hive, run.members, None)
    remove(_abandoning(hive))


def _abandoning(hive: Parts) -> Path:
    return hive.layout.run / "abandoning"


def is_being_abandoned(hive: Parts) -> bool:
    """Whether that was cut short. The next run would then start with the work that was given up."""
    return _abandoning(hive).exists()


def _withdraw(hive: Parts, run: Run) -> None:
    outcomes.withdraw(hive, run.members, "its run was given up")
    with hive.call(), hive.journal.locked():
        hive.task_flow.advance()
        for task in _tasks_of(hive, run):
            if task["status"] not in CLOSED and not task["error"]:
                hive.tasks.unassign(task["id"], HUMAN, "The run was abandoned.")
        jobs = [job for entry in hive.ledger.conversation(run.job) for job in hive.ledger.debts(entry.id)]
        for job in jobs:
            if not job.answer:
                hive.stuck.withdraw(job.owner, job.id)
        for entry in hive.ledger.conversation(run.job):
            hive.stuck.dismiss(entry.id)
        ids = [entry.id for entry in hive.ledger.conversation(run.job)]
        for owner in (HUMAN, *run.members):
            hive.inboxes.mark_handled(owner, ids, HUMAN)
        run_goals.abandon(hive, run)
        hive.journal.append(RunEnded(kind="run_ended", actor=HUMAN, job=run.job, outcome="abandoned"))
