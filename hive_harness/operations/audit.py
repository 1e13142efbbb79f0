"""What happened and why, whether the record can be trusted, going back, and importing."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict

from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.store.layout import HARNESS

if TYPE_CHECKING:
    from hive_harness.audit.history import HistoryEntry
    from hive_harness.audit.restore import RestorePlan as RestorePlan
    from hive_harness.audit.summary import OpenJob, StillOpen, SummaryJson
    from hive_harness.audit.trace import TraceNode
    from hive_harness.audit.verify import VerifyJson
    from hive_harness.importer import ImportJson

_COMMIT_PATIENCE = 5.0


class Restored(TypedDict):
    to: str
    files: list[str]
    diff: str
    restored: bool
    commit: str | None
    """None also while commits wait."""


def _commit_hand_edits(call: Call) -> None:
    """So that they have their place in the timeline."""
    from hive_harness.audit.history import may_be_behind

    if not call.hive.supervisor() and may_be_behind(call.hive.layout):
        call.current()


def _whose(call: Call, name: str | None) -> str | None:
    """An agent that has left the hive still has a history."""
    from hive_harness.audit.events import LogSnapshot

    if name is None:
        return None
    try:
        return call.hive.roster.mailbox(name)
    except HiveError:
        if (key := name.strip().lower()) == HARNESS or LogSnapshot(call.hive.journal).knows_agent(key):
            return key
        raise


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
    from hive_harness.audit import history

    wanted = history.read_kinds(kinds), history.read_pattern(pattern) if pattern else None
    _commit_hand_edits(call)
    return history.timeline(call.hive.journal, history.Selection(_whose(call, agent), since, until, *wanted, limit))


@operation("history", Who.BOTH_BY_POLICY, Effect.READS)
def summary(call: Call, agent: str | None = None, since: int = 0, until: int | None = None) -> SummaryJson:
    """What each agent did, changed, was refused and spent in a span of time, and what is open now."""
    from hive_harness.audit.commits import Projects
    from hive_harness.audit.history import Selection, timeline
    from hive_harness.audit.summary import summarise
    from hive_harness.store.journal import now_ms

    hive, agent_id = call.hive, _whose(call, agent)
    _commit_hand_edits(call)
    entries = timeline(hive.journal, Selection(agent_id, since, until))
    report = summarise(entries, agent_id, hive.layout, hive.ledger, Projects(hive.roster))
    return {"since": since, "until": until or now_ms(), **report, "open": _still_open(call, agent_id)}


def _still_open(call: Call, agent_id: str | None) -> StillOpen:
    from hive_harness.runtime.status import alerts_of

    hive = call.hive
    with hive.journal.locked():
        owners = [owner for owner in hive.ledger.debtors() if agent_id in (None, owner)]
        jobs: list[OpenJob] = [
            {"id": job.id, "owner": job.owner, "asker": job.asker, "subject": hive.inboxes.subject(job.id)}
            for job in sorted(job for owner in owners for job in hive.ledger.owed_by(owner))
        ]
        tasks = [task for task in hive.tasks.all() if task["status"] != "done" and agent_id in (None, task["owner"])]
    return {"needs_you": [alert.to_dict() for alert in alerts_of(hive)], "jobs": jobs, "tasks": tasks}


@operation("trace", Who.BOTH_BY_POLICY, Effect.READS)
def trace(call: Call, name: str) -> list[TraceNode]:
    """Why something happened, from the request to the result. `name` is a message, turn, approval, task or commit."""
    from hive_harness.audit.commits import Projects
    from hive_harness.audit.trace import trace

    return trace(call.hive.journal, call.hive.ledger, Projects(call.hive.roster), name)


@operation("verify", Who.OPERATOR, Effect.READS)
def verify(
    call: Call,
    after: str | None = None,
    anchor: str | None = None,
    progress: Callable[[str, int, int], None] = lambda what, done, total: None,
) -> VerifyJson:
    """Check that the log, the mailboxes, the registry and git agree."""
    from hive_harness.audit.verify import verify

    return verify(call.hive.journal, call.hive.roster, after=after, anchor=anchor, progress=progress)


@operation("restore", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def restore(
    call: Call,
    agent: str | None,
    to: str,
    only: Sequence[str] = (),
    review: Callable[[RestorePlan], bool] = lambda plan: True,
) -> Restored:
    """Take an agent's files, or with None the settings, back to a commit or a time, unless `review` says no."""
    from hive_harness.audit.restore import Restorer, Scope
    from hive_harness.base.processes import wait_until

    hive = call.current()
    restorer, agent_id = Restorer(hive.journal), _whose(call, agent)
    if hive.supervisor():
        wait_until(lambda: not restorer.unsaved(Scope(agent_id)), _COMMIT_PATIENCE)
    plan = restorer.plan(Scope(agent_id, only), to)
    is_wanted = review(plan) and bool(plan.then)
    commit = _apply(call, plan) if is_wanted else None
    return {"to": plan.commit.id, "files": list(plan.then), "diff": plan.diff, "restored": is_wanted, "commit": commit}


def _apply(call: Call, plan: RestorePlan) -> str | None:
    """Gives the new commit, unless commits wait."""
    from hive_harness.audit.history import Selection, timeline
    from hive_harness.audit.restore import Restorer
    from hive_harness.base.processes import wait_until

    hive = call.hive
    with hive.journal.action():
        agent = hive.roster.find(plan.scope.agent or "")
        if agent and hive.activity.of(agent.id).turn and hive.registry.entry(agent)["status"] in ("working", "waiting"):
            raise HiveError(
                f"nothing was restored: {agent.id} is in a turn", fix=f"wait, or `hive pause {agent.id}` first"
            )
        event = Restorer(hive.journal).apply(plan)

    def commit() -> str | None:
        entries = timeline(hive.journal, Selection(since=event["ts"], kinds=frozenset(["restored"])))
        return next((entry["commit"] for entry in entries if entry["seq"] == event["seq"]), None)

    wait_until(commit, _COMMIT_PATIENCE if hive.supervisor() else 0)
    return commit()


@operation("import", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def import_hive(call: Call, path: StrPath) -> ImportJson:
    """Bring over a Munder Difflin hive, which is only read. Its agents come paused. A second call adds what is new."""
    from filelock import FileLock

    from hive_harness.importer import OldHive, bring_over

    source = OldHive(os.fspath(path))
    source.require_apart_from(call.layout.home)
    hive = call.hive if call.has_hive else call.create_hive()
    hive.layout.make_run()
    # Two at once would each find that nothing has come yet.
    with FileLock(hive.layout.run / "import.lock"), hive.call():
        return bring_over(source, hive.journal, hive.roster, hive.ledger)
