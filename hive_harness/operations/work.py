"""Tasks, the board, the agents' branches, and a team's run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.operations.status import LogEntry, event_reader
from hive_harness.store.layout import HUMAN
from hive_harness.work.runs import last_run

if TYPE_CHECKING:
    from hive_harness.agents.approvals import Approval
    from hive_harness.mail.message import MessageJson
    from hive_harness.runtime.merges.calling import MergeResult
    from hive_harness.runtime.team_run import RunReport as RunReport
    from hive_harness.store.alerts import AlertJson
    from hive_harness.work.tasks import TaskDetails
    from hive_harness.work.tasks import TaskEntry as TaskEntry

MODELS_WAIT = 45
"""Seconds for which a model's call waits for a merge. The CLIs end a tool call after one or two minutes."""


@operation("task list", Who.BOTH, Effect.READS)
def task_list(call: Call) -> list[TaskEntry]:
    """All tasks, with status, owner and what each waits for."""
    return call.current().tasks.all(call.caller)


@operation("task show", Who.BOTH, Effect.READS)
def task_show(call: Call, task: str) -> TaskDetails:
    """One task, with its notes."""
    return call.current().tasks.show(task)


@operation("task add", Who.BOTH, Effect.WRITES)
def task_add(
    call: Call,
    title: str,
    *,
    body: str = "",
    owner: str | None = None,
    after: Sequence[str] | None = None,
    priority: str = "normal",
) -> TaskEntry:
    """Add a task. Its `owner` is woken once the tasks in `after` are done, and its answer then wakes you.

    `body` is all that the owner needs to know. `priority` is high, normal or low.
    """
    return call.hive.tasks.add(title, call.caller, owner or None, after or (), priority, body)


@operation("task claim", Who.BOTH, Effect.WRITES)
def task_claim(call: Call, task: str, agent: str | None = None) -> TaskEntry:
    """Take a task that has no owner. Only the operator can claim one for an `agent`."""
    if agent and call.caller not in (HUMAN, call.hive.roster.mailbox(agent, call.caller)):
        raise HiveError("an agent claims only for itself", fix=f"`hive task assign {task} {agent}` gives it away")
    return call.hive.tasks.claim(task, agent or call.caller, call.caller)


@operation("task assign", Who.BOTH, Effect.WRITES)
def task_assign(call: Call, task: str, owner: str) -> TaskEntry:
    """Give a task to a teammate, whoever had it. A blocked one is opened again."""
    return call.hive.tasks.assign(task, owner, call.caller)


@operation("task done", Who.BOTH, Effect.WRITES)
def task_done(call: Call, task: str, note: str = "") -> TaskEntry:
    """Finish a task that you claimed. One that was assigned to you is finished by your answer."""
    from hive_harness.runtime.branches import bring_home

    bring_home(call.hive, call.caller, may_answer=True)
    return call.hive.tasks.finish(task, call.caller, note)


@operation("task block", Who.BOTH, Effect.WRITES)
def task_block(call: Call, task: str, reason: str) -> TaskEntry:
    """Say why a task cannot go on. Whoever assigned it is told."""
    return call.hive.tasks.block(task, call.caller, reason)


@operation("task cancel", Who.BOTH, Effect.WRITES)
def task_cancel(call: Call, task: str, reason: str = "") -> TaskEntry:
    """Drop a task that is no longer needed. What its owner has done stays on the owner's branch."""
    return call.hive.tasks.cancel(task, call.caller, reason)


@operation("task note", Who.BOTH, Effect.WRITES)
def task_note(call: Call, task: str, text: str) -> TaskEntry:
    """Add a note to a task."""
    return call.hive.tasks.note(task, call.caller, text)


@operation("task edit", Who.BOTH, Effect.WRITES, tool=False)
def task_edit(
    call: Call, task: str, *, title: str | None = None, priority: str | None = None, after: Sequence[str] | None = None
) -> TaskEntry:
    """Change a task's title, its priority, or all that it waits for."""
    return call.hive.tasks.edit(task, call.caller, title, priority, after)


@operation("board", Who.BOTH, Effect.READS)
def board_read(call: Call) -> str:
    """The team's shared page: goals, decisions and conventions."""
    return call.hive.board.read()


@operation("board add", Who.BOTH, Effect.WRITES)
def board_add(call: Call, text: str) -> None:
    """Add what the whole team should know to the shared page."""
    call.hive.board.add(text, call.caller)


@operation("diff", Who.BOTH, Effect.READS)
def diff(call: Call, agent: str, stat: bool = False) -> str:
    """What an agent's branch would bring to the team's branch. `stat` lists only the files."""
    from hive_harness.runtime.branches import save_finished_work
    from hive_harness.work import merging

    found = call.hive.roster.named(agent, call.caller)
    if trouble := save_finished_work(call.hive, found, call.caller, call.warn).trouble:
        call.warn(trouble.text)
    return merging.diff(found, stat=stat)


@operation("merge", Who.BOTH, Effect.WRITES, tool=False)
def merge(call: Call, agent: str, *, timeout: float | None = None) -> MergeResult:
    """Merge an agent's branch into the team's, if the check passes. Otherwise that agent is asked to fix it.

    After `timeout` seconds it returns `queued`, and the result comes as mail. For a model the default is 45.
    """
    from hive_harness.agents.definition import traits_of
    from hive_harness.runtime.merges.calling import MergeCall

    if timeout is None and (caller := call.hive.roster.find(call.caller)) and traits_of(caller).gated:
        timeout = MODELS_WAIT
    return MergeCall(call.hive, call.caller, call.warn, call.client.is_gone, timeout).merge(
        call.hive.roster.named(agent, call.caller)
    )


class RunProgress(TypedDict):
    events: list[LogEntry]
    alerts: list[AlertJson]  # As with the events, only those that are new since the last report.
    approvals: list[Approval]
    questions: list[MessageJson]  # As with the approvals, all that wait for you.


@operation("run", Who.OPERATOR, Effect.WRITES_IN_STEPS, http=False)
def run(
    call: Call,
    goal: str | None = None,
    *,
    cwd: StrPath | None = None,
    team: str | None = None,
    check: str | None = None,
    providers: Mapping[str, str] | None = None,
    models: Mapping[str, str] | None = None,
    budget: float | None = None,
    dirty: bool = False,
    abandon: bool = False,
    yes: bool = False,
    watch: Callable[[RunProgress], None] = lambda progress: None,
) -> RunReport:
    """Give a team a goal, and return when its lead has answered. With no `goal`, or the same one, resume a run.

    `providers` maps a member's id, or `*`, to a provider, and `models` to a model. `budget` is in dollars, and can be
    raised when you resume. `abandon` first gives up an unfinished run. `watch` is called a few times a second.
    """
    from hive_harness.operations.goals import as_written
    from hive_harness.operations.library import agent_maker
    from hive_harness.runtime import team_run
    from hive_harness.runtime.goals import runs as run_goals
    from hive_harness.store.goal_records import DEFAULT_TEAM

    folder = Path(os.path.abspath(os.path.expanduser(cwd or ".")))
    has_hive = call.has_hive or not goal
    if has_hive and (abandon or team_run.is_being_abandoned(call.hive)):
        abandon_run(call.client)
    if has_hive and (resumed := team_run.to_resume(call.hive, goal, folder if cwd else None)):
        call.client.say(f"Resuming: {call.hive.inboxes.subject(resumed.job)}")
        if team or cwd or check or providers or models:
            call.warn("a resumed run keeps its team, providers, folder and check; add --abandon to start again")
        if budget is not None:
            run_goals.set_budget(call.hive, resumed, budget)
    elif goal:
        keys = {"team": team, "provider": as_written(providers), "model": as_written(models), "budget": budget}
        keys = run_goals.checked_keys(folder, keys)
        team_run.check_project(folder, call.layout.home, dirty=dirty)
        with (hive := call.hive if has_hive else call.create_hive()).call():
            lead, members = agent_maker(call, folder, yes=yes).add_team(team or DEFAULT_TEAM, providers, models)
        team_run.start(hive, goal, folder, lead, members, check, call.warn, keys)
        call.client.say(f"{', '.join(members)} work on {folder}. The hive is in {hive.home}.")
    hive = call.hive
    if not (run := last_run(hive.journal)):
        raise HiveError("there is no run to resume", fix="give a goal: hive run 'add CSV export'")
    new_events = event_reader(call, min(hive.journal.seq, max(run.seq - 2, hive.journal.seq - 20)))

    def report(alerts: list[AlertJson]) -> None:
        owed = filter(None, (hive.ledger.entry(job.id) for job in hive.ledger.owed_by(HUMAN)))
        questions = [hive.inboxes.archived(entry).to_dict() for entry in owed if entry.conversation == run.job]
        watch({"events": new_events(), "alerts": alerts, "approvals": hive.approvals.pending(), "questions": questions})

    return team_run.follow(hive, run, report, call.client.say)


@operation("run", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def abandon_run(call: Call) -> bool:
    """Give up the unfinished run, and keep its work on side branches. Returns whether there was one."""
    from hive_harness.runtime import team_run

    if not (last := last_run(call.hive.journal)) or (last.is_over and not team_run.is_being_abandoned(call.hive)):
        call.client.say("No run is unfinished.")
        return False
    team_run.abandon(call.hive, last)
    call.client.say(f"Abandoned: {call.hive.inboxes.subject(last.job)}")
    return True
