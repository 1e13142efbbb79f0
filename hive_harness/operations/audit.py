"""What happened and why, whether the record can be trusted, going back, and importing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict

from hive_harness.base.files import StrPath
from hive_harness.operations import Call, Effect, Who, operation

if TYPE_CHECKING:
    from hive_harness.audit.history import HistoryEntry
    from hive_harness.audit.restore import RestorePlan
    from hive_harness.audit.summary import SummaryJson
    from hive_harness.audit.trace import TraceNode
    from hive_harness.audit.verify import VerifyJson
    from hive_harness.importer import ImportJson


class Restored(TypedDict):
    to: str
    files: list[str]
    diff: str
    restored: bool
    commit: str | None  # None also while commits wait.


def _prepare(call: Call, agent: str | None) -> str | None:
    """Commit hand edits, so that they have their place in the timeline. Gives the agent's id."""
    from hive_harness.audit.history import may_have_edits, resolve_agent

    if not call.hive.supervisor() and may_have_edits(call.hive.layout):
        call.current()
    return None if agent is None else resolve_agent(call.hive, agent)


@operation("history", Who.BOTH_BY_POLICY, Effect.READS)
def history(
    call: Call,
    agent: str | None = None,
    since: int = 0,
    until: int | None = None,
    kinds: Sequence[str] = (),
    pattern: str | None = None,
    limit: int = 0,
) -> list[HistoryEntry]:
    """What happened, oldest first, each entry with its commit. Times are in epoch ms."""
    from hive_harness.audit.history import Selection, read_kinds, read_pattern, timeline

    wanted = read_kinds(kinds), read_pattern(pattern) if pattern else None
    return timeline(call.hive, Selection(_prepare(call, agent), since, until, *wanted, limit))


@operation("history", Who.BOTH_BY_POLICY, Effect.READS)
def summary(call: Call, agent: str | None = None, since: int = 0, until: int | None = None) -> SummaryJson:
    """The goals that moved in a span of time, what each agent did, was refused and spent, and what is open now."""
    from hive_harness.audit.summary import summarise
    from hive_harness.operations.goals import look_again
    from hive_harness.runtime.goals.board import entries
    from hive_harness.runtime.status import alerts_of

    agent_id, hive = _prepare(call, agent), call.hive
    if hive.goals.counts():
        look_again(call)
    alerts = [alert.to_dict() for alert in alerts_of(hive)]
    return summarise(hive, agent_id, since, until, alerts, lambda goals: entries(hive, goals))


@operation("trace", Who.BOTH_BY_POLICY, Effect.READS)
def trace(call: Call, name: str) -> list[TraceNode]:
    """Why something happened, from request to result.

    `name` is a goal, message, turn, approval, task or commit, or the URL of a pull request or an issue.
    """
    from hive_harness.audit.trace import trace

    return trace(call.hive, name)


@operation("verify", Who.OPERATOR, Effect.READS)
def verify(
    call: Call,
    after: str | None = None,
    anchor: str | None = None,
    progress: Callable[[str, int, int], None] = lambda what, done, total: None,
) -> VerifyJson:
    """Check that the log, the mailboxes, the registry and git agree."""
    from hive_harness.audit.verify import Verification

    return Verification(call.hive, progress).run(after, anchor)


@operation("restore", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def restore(
    call: Call,
    agent: str | None,
    to: str,
    only: Sequence[str] = (),
    review: Callable[[RestorePlan], bool] = lambda plan: True,
) -> Restored:
    """Take an agent's files, or with None the settings, back to a commit or a time, unless `review` says no."""
    from hive_harness.audit.history import resolve_agent
    from hive_harness.audit.restore import Scope, apply_restore, plan_restore

    hive = call.current()
    agent_id = None if agent is None else resolve_agent(hive, agent)
    plan = plan_restore(hive, Scope(agent_id, only, is_member=bool(hive.goals.of_member(agent_id or ""))), to)
    is_wanted = review(plan) and bool(plan.then)
    commit = apply_restore(hive, plan) if is_wanted else None
    return {"to": plan.commit.id, "files": list(plan.then), "diff": plan.diff, "restored": is_wanted, "commit": commit}


@operation("import", Who.OPERATOR, Effect.WRITES_IN_STEPS, http=False)
def import_hive(call: Call, path: StrPath) -> ImportJson:
    """Import a Munder Difflin hive, which is only read. Its agents start paused. A second call adds what is new."""
    from hive_harness.importer import OldHive, import_hive

    source = OldHive(path, call.layout.home)
    return import_hive(source, call.hive if call.has_hive else call.create_hive())
