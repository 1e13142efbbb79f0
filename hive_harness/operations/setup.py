"""Make a hive, check it, and start and stop its supervisor."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.operations.status import LogEntry, log_entry

if TYPE_CHECKING:
    from hive_harness.runtime.cleaning.sweep import CleanReport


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


class ServiceJson(TypedDict):
    name: str
    path: str
    env_file: str  # The private file from which the service takes keys and other variables.
    started: bool  # False if a supervisor was up already, which is left alone.
    left_behind: list[str]  # The names of this shell's variables that agents may need, and the service will not have.
    log: str  # The command that shows its output.
    advice: str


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


@operation("clean", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def clean(call: Call, *, dry_run: bool = False) -> CleanReport:
    """Remove accepted goals' branches, spent worktrees, old transcripts and old indexes. Work not taken stays."""
    from hive_harness.operations.goals import look_again
    from hive_harness.runtime.cleaning.sweep import sweep

    look_again(call)
    return sweep(call.hive, dry_run=dry_run)


@operation("up", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def up(call: Call) -> int:
    """Start the supervisor in the background, unless one is up. Returns its pid once it is ready."""
    from hive_harness.runtime.control import start_detached

    return start_detached(call.hive).pid


@operation(None, Who.OPERATOR, Effect.READS)
def is_up(call: Call) -> bool:
    """Whether a supervisor is up."""
    return bool(call.hive.supervisor())


@operation("up", Who.OPERATOR, Effect.WRITES_IN_STEPS, http=False)
def supervise(call: Call, show: Callable[[LogEntry], None] = lambda entry: None) -> None:
    """Be the supervisor until a signal comes. Call it in the main thread."""
    from hive_harness.runtime.service.environment import FILE_VARIABLE, read_file
    from hive_harness.runtime.supervisor import Supervisor

    if env_file := os.environ.pop(FILE_VARIABLE, None):
        if call.hive.supervisor():  # After a failure the service would be started again, and undo the next `hive down`.
            call.warn("A supervisor is up already, so the service has nothing to do.")
            return
        os.environ.update(read_file(Path(env_file)))
    Supervisor(call.hive, lambda event: show(log_entry(event))).run()


@operation("down", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def down(call: Call, keep_agents: bool = False) -> bool:
    """Stop the supervisor, and every agent unless `keep_agents` is set. Returns whether a supervisor was up."""
    from hive_harness.runtime.control import shut_down

    return shut_down(call.hive, keep_agents=keep_agents)


@operation("service install", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def service_install(call: Call) -> ServiceJson:
    """Have systemd, or launchd on macOS, run the supervisor at each login, and now unless one is up."""
    from hive_harness.runtime.service import Service, environment

    service, start = Service(call.hive.layout), not call.hive.supervisor()
    left_behind = environment.left_behind(service.env_file, call.hive.roster.all(), call.hive.token_variables())
    service.install(start=start)
    return {
        "name": service.manager.name,
        "path": str(service.path),
        "env_file": str(service.env_file),
        "started": start,
        "left_behind": left_behind,
        "log": service.manager.log,
        "advice": service.manager.advice,
    }


@operation("service uninstall", Who.OPERATOR, Effect.WRITES_IN_STEPS)
def service_uninstall(call: Call) -> bool:
    """Stop the hive's service and remove it, even if the hive is gone. Returns whether there was one."""
    from hive_harness.runtime.service import Service

    return Service(call.layout).uninstall()


@operation("service print", Who.OPERATOR, Effect.READS)
def service_print(call: Call, manager: str | None = None) -> str:
    """The text that `service_install` would write. `manager` is `systemd` or `launchd`, if not this system's."""
    from hive_harness.runtime.service import Service

    return Service(call.hive.layout, manager).text()


@operation(None, Who.OPERATOR, Effect.WRITES)
def commit(call: Call) -> None:
    """Take in and commit what was edited by hand. A supervisor that is up does that by itself."""
