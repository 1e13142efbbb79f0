"""The hive's status: its alerts, its newest events, transcripts and spending."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypedDict, cast

from hive_harness.base.disk_space import is_disk_full
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.store.events import AnyEvent, concerns, describe
from hive_harness.store.layout import HUMAN, memory_of, sent_of

if TYPE_CHECKING:
    from hive_harness.agents.spending import CostReport
    from hive_harness.runtime.status import Status


class LogEntry(TypedDict):
    """An event, with the fields of its kind too."""

    seq: int
    ts: int
    kind: str
    actor: str
    summary: str


def log_entry(event: AnyEvent) -> LogEntry:
    return cast(LogEntry, {**event, "summary": describe(event)})


def event_reader(call: Call, seq: int) -> Callable[[], list[LogEntry]]:
    """Each call gives the events since the one before, starting after `seq`."""

    def read() -> list[LogEntry]:
        nonlocal seq
        events = call.hive.journal.after(seq)
        seq = events[-1]["seq"] if events else seq
        return list(map(log_entry, events))

    return read


@operation("status", Who.BOTH, Effect.READS, tool=False)
def status(call: Call) -> Status:
    """The alerts, the goals, and what each agent is doing."""
    from hive_harness.operations.goals import look_again
    from hive_harness.runtime.status import status_of, status_on_full_disk

    try:
        look_again(call)
        if call.client.passive or call.hive.supervisor():
            return status_of(call.hive)
        from hive_harness.runtime.status_page import status_and_refresh

        return status_and_refresh(call.hive)
    except OSError:
        if not is_disk_full(call.hive.root):
            raise
        return status_on_full_disk(call.hive)


@operation("log", Who.BOTH, Effect.READS, tool=False)
def log(call: Call, agent: str | None = None, limit: int = 50) -> list[LogEntry]:
    """The newest events, oldest first. A `limit` of 0 is all."""
    hive = call.current()
    with hive.journal.locked():
        owner = agent and hive.roster.mailbox(agent, call.caller)
        events = (event for event in hive.journal.log.newest_first() if not owner or concerns(event, owner))
        return list(map(log_entry, itertools.islice(events, limit or None)))[::-1]


@operation("logs", Who.OPERATOR, Effect.READS)
def transcript(call: Call, agent: str, limit: int = 50) -> list[str]:
    """The newest lines of an agent's mail, output and tool calls. A `limit` of 0 is all."""
    from hive_harness.agents.transcript import format_line, read_transcript

    return list(map(format_line, read_transcript(call.hive.layout, call.hive.roster.named(agent).id, limit=limit)))


@operation("logs", Who.OPERATOR, Effect.READS, http=False)
def follow_transcript(call: Call, agent: str, limit: int = 50) -> Iterator[str]:
    """As `transcript`, and then each new line, without end."""
    from hive_harness.agents.transcript import follow_transcript, format_line

    return map(format_line, follow_transcript(call.hive.layout, call.hive.roster.named(agent).id, limit))


class CommitLine(TypedDict):
    id: str
    author: str
    subject: str


@operation(None, Who.OPERATOR, Effect.READS)
def recent_commits(call: Call, limit: int = 10) -> list[CommitLine]:
    """The newest commits of mail and notes."""
    from hive_harness.audit.commits import recent

    paths = [path for owner in (HUMAN, *call.hive.roster.folders()) for path in (sent_of(owner), memory_of(owner))]
    return [CommitLine(id=c.id, author=c.author, subject=c.subject) for c in recent(call.hive.layout, paths, limit)]


@operation("cost", Who.BOTH_BY_POLICY, Effect.READS)
def cost(call: Call) -> CostReport:
    """What was spent: in all, and by goal, project, agent, day and thread."""
    with call.hive.journal.locked():
        report = call.hive.spending.report()
        for conversation, figures in report["conversations"].items():
            figures["subject"] = call.hive.inboxes.subject(conversation)
    return report
