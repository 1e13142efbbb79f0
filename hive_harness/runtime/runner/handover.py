"""What a model is told when a job goes on after a break: in the same session, or in one that has none of its past."""

import contextlib
from dataclasses import replace

from hive_harness.agents.activity import OpenTurn, State
from hive_harness.agents.definition import Agent, traits_of
from hive_harness.agents.roster import workdir_of
from hive_harness.audit.records import read_record
from hive_harness.base.errors import HiveError
from hive_harness.base.text import clip, fenced, one_line
from hive_harness.parts import Parts
from hive_harness.prompt import fill
from hive_harness.providers import Cause, Turn
from hive_harness.runtime.launch import confinement
from hive_harness.work.repository import POINTERS_ONLY, Repository

_MOST_CALLS, _LONGEST_CALL, _LONGEST_STATE = 80, 300, 6000
_GO_ON: dict[str | None, str] = {Cause.EMPTY: "again_after_empty", Cause.CUT_OFF: "again_after_cut"}


def with_handover(hive: Parts, agent: Agent, state: State, turn: OpenTurn, told: Turn) -> Turn:
    """An exhausted model cannot write a handover, so it comes from the records. A program gets none."""
    if not traits_of(agent).converses:
        return told

    def opening() -> str:
        return "\n\n".join(filter(None, [told.opening(), _handover(hive, agent, state, turn)]))

    # Sent whole, the mail would be added to the session once more at each try, until it is full.
    is_same = state.unanswered == turn.messages
    again = fill(_GO_ON.get(state.last_cause, "again"), id=turn.messages[0]) if is_same else ""
    return replace(told, opening=opening, again=again)


def _handover(hive: Parts, agent: Agent, state: State, turn: OpenTurn) -> str:
    """The job, its mail so far and the notes are in every opening."""
    records = (read_record(hive.layout, path) for path in hive.activity.earlier_records(agent.id, turn))
    if not (calls := [call for record in records for call in record.calls]):
        return ""
    lines = [f"{'' if call.allowed else '(denied) '}{one_line(call.description, _LONGEST_CALL)}" for call in calls]
    left_out = [f"[{len(lines) - _MOST_CALLS} earlier calls are left out]"] if len(lines) > _MOST_CALLS else []
    why = fill("handover_reason", error=fenced(state.last_error)) if state.last_cause == Cause.SESSION else ""
    listed = fill("handover", calls=fenced("\n".join(left_out + lines[-_MOST_CALLS:])))
    return "\n\n".join(filter(None, [listed, why, _folder(hive, agent)]))


def _folder(hive: Parts, agent: Agent) -> str:
    """Nothing, if the folder is in no repository."""
    repository = Repository(workdir_of(hive.layout, agent), confine=confinement(hive.layout, agent))
    commands = [["status", "--short", "--branch"], ["log", "--oneline", "-5"]]
    commands += [["diff", "--stat", f"{agent.integration_branch}...HEAD"]] if agent.worktree else []
    shown = []
    for command in commands:
        with contextlib.suppress(HiveError, OSError):
            output = repository.git("--no-optional-locks", "-c", "color.ui=never", *command, POINTERS_ONLY)
            shown.append(f"$ git {' '.join(command)}\n{clip(output, _LONGEST_STATE // len(commands))}")
    return fill("handover_folder", state=fenced("\n".join(shown))) if shown else ""
