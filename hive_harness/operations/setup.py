"""Make a hive, check it, and start and stop its supervisor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict

from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.operations.status import LogEntry, log_entry


class Created(TypedDict):
    home: str
    root: str
    agents: list[str]


class FindingJson(TypedDict):
    check: str
    level: str  # ok, note, problem or fixed.
    text: str
    fix: str
    fixable: bool


@operation("init", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def init(call: Call) -> Created:
    """Make a hive, or add what an existing one lacks."""
    hive = call.create_hive()
    return {"home": str(hive.home), "root": str(hive.root), "agents": hive.roster.folders()}


@operation("doctor", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def doctor(call: Call, fix: bool = False) -> list[FindingJson]:
    """Check the hive. With `fix`, apply the repairs that lose nothing and need no choice."""
    from hive_harness.doctor import examine, repair

    return [
        FindingJson(check=check, level=level, text=text, fix=advice, fixable=bool(action))
        for check, level, text, advice, action in (repair if fix else examine)(call.hive)
    ]


@operation("up", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def up(call: Call) -> int:
    """Start the supervisor in the background, unless one is up. Returns its pid once it is ready."""
    from hive_harness.runtime.control import start_detached

    return start_detached(call.hive).pid


@operation("up", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def supervise(call: Call, show: Callable[[LogEntry], None] = lambda entry: None) -> None:
    """Be the supervisor until a signal comes. Call it in the main thread."""
    from hive_harness.runtime.supervisor import Supervisor

    Supervisor(call.hive, lambda event: show(log_entry(event))).run()


@operation("down", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def down(call: Call, keep_agents: bool = False) -> bool:
    """Stop the supervisor, and every agent unless `keep_agents` is set. Returns whether a supervisor was up."""
    from hive_harness.runtime.control import shut_down

    return shut_down(call.hive, keep_agents=keep_agents)


@operation(None, Who.OPERATOR, Effect.WRITES)
def commit(call: Call) -> None:
    """Take in and commit what was edited by hand. A supervisor that is up does that by itself."""
