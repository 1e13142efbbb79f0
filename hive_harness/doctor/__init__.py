"""Checks of a hive. Each is a function that yields findings; one that fails is a finding, and the rest still run."""

import os
from collections.abc import Callable, Iterable, Iterator

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.doctor import system
from hive_harness.doctor.system import FIXED, NOTE, OK, PROBLEM, Finding
from hive_harness.parts import Parts
from hive_harness.prompt import system_prompt
from hive_harness.providers import FaultError
from hive_harness.runtime.gate.policy import policy_of
from hive_harness.runtime.launch import require_ready
from hive_harness.runtime.status import alerts_of

Check = Callable[[Parts], Iterable[Finding]]


def _chores(hive: Parts) -> list[Finding]:
    """With no supervisor up, every command routes and commits. What that puts right is not worth a finding."""
    if held := system.commit_locks(hive.layout):
        return [held]
    hive.catch_up()
    return []


def _log(hive: Parts) -> Iterator[Finding]:
    with hive.journal.locked():
        return system.log(hive.layout, hive.journal.log.damaged_lines(), hive.journal.seq)


def _supervisor(hive: Parts) -> Iterator[Finding]:
    if supervisor := hive.supervisor():
        yield Finding("supervisor", OK, f"up (pid {supervisor.pid})")
    else:
        yield Finding("supervisor", NOTE, "down, so no agent is woken", "hive up --detach")


def _agents(hive: Parts) -> Iterator[Finding]:
    """In this shell's environment, which the supervisor's may differ from."""
    for agent in hive.roster.all():
        if agent.archived or agent.error or hive.activity.of(agent.id).fault:
            continue  # It has an alert already, as a missing cwd is.
        try:
            if not os.path.isdir(agent.cwd):
                system_prompt(hive, agent)
                continue
            require_ready(hive, agent)
        except FaultError as error:
            yield Finding("agent", PROBLEM, f"{agent.id} cannot work: {error.text}", error.fix)
        except HiveError as error:
            yield Finding("agent", PROBLEM, f"{agent.id} cannot work: {error}", f"hive agent edit {agent.id}")
        else:
            ready = Finding("agent", OK, f"{agent.id} ({agent.provider}) is ready")
            paused = Finding("agent", NOTE, f"{ready.text}, but paused", f"hive resume {agent.id}")
            yield paused if agent.paused else ready


def _policies(hive: Parts) -> Iterator[Finding]:
    policies = [policy_of(hive.layout, agent) for agent in hive.roster.all() if not agent.archived and not agent.error]
    policies = list({policy.layers(): policy for policy in policies}.values())
    dead = dict.fromkeys(rule for policy in policies for rule in policy.dead_rules())
    yield from (Finding("policy", NOTE, str(rule), "fix or remove that rule") for rule in dead)
    if policies and not dead and not any(alert.kind != "trust" for policy in policies for alert in policy.alerts()):
        yield Finding("policy", OK, "every layer parses, and every rule can match")


def _memory(hive: Parts) -> Iterator[Finding]:
    shortcomings = [Finding("memory", NOTE, alert.text, alert.fix) for alert in hive.memory.findings()]
    yield from shortcomings or [Finding("memory", OK, "search uses keywords and meaning")]


def _alerts(hive: Parts) -> Iterator[Finding]:
    for alert in alerts_of(hive):
        is_routine = alert.kind in ("question", "attention", "approval")
        yield Finding("needs you", NOTE if is_routine else PROBLEM, alert.text, alert.fix)


_OF_THE_FILES: list[tuple[str, Check]] = [
    ("git", lambda hive: system.repository(hive.layout, hive.committer)),
    ("locks", lambda hive: system.git_locks(hive.layout)),
    ("files", lambda hive: system.furniture(hive.layout)),
    ("files", lambda hive: system.untracked(hive.layout, hive.committer)),
    ("disk", lambda hive: system.disk(hive.layout)),
    ("watching", lambda hive: system.watches(hive.layout)),
    ("supervisor", _supervisor),
]
_UNDER_THE_LOCK: list[tuple[str, Check]] = [
    ("log", _log),
    ("agent", _agents),
    ("policy", _policies),
    ("memory", _memory),
    ("needs you", _alerts),
]


def _run(hive: Parts, checks: Iterable[tuple[str, Check]]) -> Iterator[Finding]:
    for name, check in checks:
        try:
            yield from check(hive)
        except (HiveError, OSError) as error:
            text = f"this could not be checked: {cause_of(error)}"
            yield Finding(name, PROBLEM, text, "fix that, and run `hive doctor` again")


def examine(hive: Parts) -> list[Finding]:
    if stuck := list(_run(hive, [("locks", lambda hive: filter(None, [system.hive_lock(hive.layout)]))])):
        skipped = Finding("locks", NOTE, "the log, the agents and memory were not checked", "free the lock first")
        return [*stuck, skipped, *_run(hive, (check for check in _OF_THE_FILES if check[0] != "locks"))]
    return list(_run(hive, [("files", _chores), *_OF_THE_FILES, *_UNDER_THE_LOCK]))


def repair(hive: Parts) -> list[Finding]:
    """Apply the safe fixes, and examine again. Only what is gone by then counts as fixed."""
    before = examine(hive)
    if not (tried := [(finding, finding.repair) for finding in before if finding.repair]):
        return before
    failures = []
    for finding, apply in tried:
        try:
            apply()
        except (HiveError, OSError) as error:
            failures.append(Finding(finding.check, PROBLEM, f"a fix failed: {cause_of(error)}", finding.fix))
    after = examine(hive)
    left = {finding.text for finding in after}
    fixed = [Finding(finding.check, FIXED, finding.text) for finding, _ in tried if finding.text not in left]
    return [*fixed, *failures, *(finding._replace(repair=None) for finding in after)]
