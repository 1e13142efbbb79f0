"""What a model is told when a job goes on after a break: in the same session, or in one that has none of its past."""

from collections.abc import Callable
from dataclasses import replace

from hive_harness.agents.activity import OpenTurn, State
from hive_harness.agents.definition import Agent, traits_of
from hive_harness.audit.records import read_record
from hive_harness.base.text import fenced, one_line
from hive_harness.parts import Parts
from hive_harness.prompt import fill
from hive_harness.providers import Cause, Turn
from hive_harness.runtime.cluster import NODE_LOST

_MOST_CALLS, _LONGEST_CALL = 80, 300
_GO_ON: dict[str | None, str] = {Cause.EMPTY: "again_after_empty", Cause.CUT_OFF: "again_after_cut"}


def with_handover(
    hive: Parts, agent: Agent, state: State, turn: OpenTurn, told: Turn, folder: Callable[[], str]
) -> Turn:
    """An exhausted model cannot write a handover, so it comes from the records. A program gets none."""
    if not traits_of(agent).converses:
        return told

    def opening() -> str:
        return "\n\n".join(filter(None, [told.opening(), _handover(hive, agent, state, turn, folder)]))

    # Sent whole, the mail would be added to the session once more at each try, until it is full.
    is_same = state.unanswered == turn.messages
    again = fill(_GO_ON.get(state.last_cause, "again"), id=turn.messages[0]) if is_same else ""
    return replace(told, opening=opening, again=again)


def _handover(hive: Parts, agent: Agent, state: State, turn: OpenTurn, folder: Callable[[], str]) -> str:
    """The job, its mail so far and the notes are in every opening."""
    records = (read_record(hive.layout, path) for path in hive.activity.earlier_records(agent.id, turn))
    if not (calls := [call for record in records for call in record.calls]):
        return ""
    lines = [f"{'' if call.allowed else '(denied) '}{one_line(call.description, _LONGEST_CALL)}" for call in calls]
    left_out = [f"[{len(lines) - _MOST_CALLS} earlier calls are left out]"] if len(lines) > _MOST_CALLS else []
    why = fill("handover_reason", error=fenced(state.last_error)) if state.last_cause == Cause.SESSION else ""
    listed = fill("handover", calls=fenced("\n".join(left_out + lines[-_MOST_CALLS:])))
    why = fill("handover_node_lost") if state.last_cause == NODE_LOST else why
    now = fill("handover_folder", state=fenced(described)) if (described := folder()) else ""
    return "\n\n".join(filter(None, [listed, why, now]))
