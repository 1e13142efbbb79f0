"""What `hive web` needs beyond the commands' and the dashboard's operations."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

from hive_harness.base.files import StrPath, stamp_of
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.operations.status import LogEntry, log_entry
from hive_harness.store.layout import AGENTS, APPROVALS, GOALS, HUMAN, LOG, SETTINGS, inbox_of, outbox_of

if TYPE_CHECKING:
    from hive_harness.audit.timeline import Timeline as Timeline
    from hive_harness.runtime.goals.board import GoalEntry

_CHANGING = LOG, SETTINGS, GOALS, APPROVALS, AGENTS, inbox_of(HUMAN), outbox_of(HUMAN), ".git/refs/heads/main"


class GoalChoices(TypedDict):
    projects: list[str]
    folders: list[str]  # Of the newest goals, and then the current one.


@operation("web", Who.OPERATOR, Effect.WRITES_IN_STEPS, http=False)
def web_token(call: Call, *, renew: bool = False, served_at: str | None = None) -> str:
    """The token of `hive web`. `renew` signs every browser out. `served_at` is noted for the links in notifications."""
    from hive_harness.store import web_files

    hive = call.hive
    hive.secrets.learn(token := web_files.token_of(hive.layout, renew=renew))
    if served_at:
        web_files.note_address(hive.layout, served_at)
    return token


@operation(None, Who.OPERATOR, Effect.READS, http=False)
def web_access(call: Call) -> tuple[str, str]:
    """The token as it is now, which is empty if it was removed, and the setting `web_url`."""
    from hive_harness.base.files import read_own

    return read_own(call.hive.layout.web_token).decode(errors="replace").strip(), call.hive.settings.current().web_url


@operation(None, Who.OPERATOR, Effect.READS)
def change_stamp(call: Call, agent: str | None = None) -> str:
    """A text that changes when the hive does, or this agent's transcript. It is cheap enough to ask for often."""
    from hive_harness.agents.transcript import TRANSCRIPT

    layout = call.hive.layout
    paths: list[StrPath] = [*map(layout.path, _CHANGING), layout.run / "problems"]
    paths += [layout.agent_run(os.path.basename(agent)) / TRANSCRIPT] if agent else []
    return " ".join([*map(stamp_of, paths), str(bool(call.hive.supervisor()))])


@operation(None, Who.OPERATOR, Effect.READS)
def events_after(call: Call, seq: int) -> list[LogEntry]:
    """The events after that number, oldest first."""
    return list(map(log_entry, call.hive.journal.after(seq)))


@operation(None, Who.OPERATOR, Effect.WRITES_IN_STEPS)
def take_in(call: Call) -> None:
    """Take in what you have done by hand or in git, such as a saved goal or a merged branch."""
    from hive_harness.operations.goals import look_again

    look_again(call)


@operation(None, Who.OPERATOR, Effect.READS)
def goal_page(call: Call, statuses: Sequence[str], limit: int = 50, skip: int = 0) -> list[GoalEntry]:
    """Some of the goals with these statuses: queued ones in the order in which they start, others newest first."""
    from hive_harness.runtime.goals.board import entry

    with call.hive.journal.locked():
        return [entry(call.hive, goal) for goal in call.hive.goals.page(statuses, max(limit, 0), skip)]


@operation(None, Who.OPERATOR, Effect.READS)
def goal_choices(call: Call) -> GoalChoices:
    """Where a new goal is likely to work."""
    from hive_harness.store.forge_settings import tables_in

    goals = call.hive.goals
    written = dict.fromkeys(goal.keys["cwd"] for goal in goals.latest(10) if "cwd" in goal.keys)
    folders = [str(goals.cwd_of({"cwd": cwd})) for cwd in written]
    with contextlib.suppress(FileNotFoundError):  # A server may outlast the folder in which it was started.
        folders.append(os.getcwd())
    projects = list(tables_in(call.hive.settings.current().projects))
    return {"projects": projects, "folders": list(dict.fromkeys(folders))}


@operation(None, Who.OPERATOR, Effect.READS)
def timeline(call: Call, hours: float = 12) -> Timeline:
    """When each agent worked, waited or had failed in the last hours, and the spending against the budget."""
    from hive_harness.audit.timeline import timeline
    from hive_harness.base.errors import HiveError
    from hive_harness.store.journal import now_ms

    if not 0 < hours <= 24 * 366:
        raise HiveError("`hours` must be above 0, and at most a year", fix="give one such as 12")
    return timeline(call.hive, now_ms() - round(hours * 3_600_000))
