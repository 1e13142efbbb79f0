"""Checks of a hive. Each is a function in `CHECKS` that yields findings."""

import os
import shutil
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hive_harness.base.files import MEGABYTE
from hive_harness.base.text import counted
from hive_harness.hive import Hive
from hive_harness.providers import FaultError
from hive_harness.runtime.gate import policy_of
from hive_harness.runtime.launch import prepare
from hive_harness.runtime.overview import needs_you
from hive_harness.store.git import Git, GitError

OK, NOTE, PROBLEM = "ok", "note", "problem"
_LITTLE_ROOM = 200 * MEGABYTE


class Finding(NamedTuple):
    check: str
    level: str
    text: str
    fix: str = ""


def _git(hive: Hive) -> Iterator[Finding]:
    try:
        version = Git(hive.layout).run("version").decode().strip()
        excluded = hive.committer.excluded()
    except GitError as error:
        yield Finding("git", PROBLEM, str(error), "install git, or mend the repository")
        return
    yield Finding("git", OK, version)
    for path, why in excluded:
        yield Finding("git", NOTE, f"{path} is not committed: it {why}")


def _log(hive: Hive) -> Iterator[Finding]:
    with hive.journal.locked():
        damaged, seq = hive.journal.log.damaged_lines(), hive.journal.seq
    for name, line in damaged[:10]:
        text = f"{hive.layout.path(name)}:{line} is no event, or is out of sequence"
        yield Finding("log", PROBLEM, text, f"`git log -p -- {name}` in the hive shows what it was")
    if not damaged:
        yield Finding("log", OK, f"{counted(seq, 'event')}, with no gap")


def _disk(hive: Hive) -> Iterator[Finding]:
    free = shutil.disk_usage(hive.root).free
    text = f"{free // MEGABYTE:,} MB free"
    yield Finding("disk", OK, text) if free >= _LITTLE_ROOM else Finding("disk", PROBLEM, text, "make room")


def _supervisor(hive: Hive) -> Iterator[Finding]:
    if supervisor := hive.supervisor():
        yield Finding("supervisor", OK, f"up (pid {supervisor.pid})")
    else:
        yield Finding("supervisor", NOTE, "down, so no agent is woken", "hive up --detach")


def _agents(hive: Hive) -> Iterator[Finding]:
    """In this shell's environment, which the supervisor's may differ from."""
    for agent in hive.roster.all():
        if agent.archived or agent.error or hive.activity.of(agent.id).fault or not os.path.isdir(agent.cwd):
            continue  # On *needs you* already.
        try:
            prepare(hive, agent)
            yield Finding("agent", OK, f"{agent.id} ({agent.provider}) is ready")
        except FaultError as error:
            yield Finding("agent", PROBLEM, f"{agent.id} cannot work: {error.text}", error.fix)


def _policies(hive: Hive) -> Iterator[Finding]:
    agents = [agent for agent in hive.roster.all() if not agent.archived and not agent.error]
    for rule in dict.fromkeys(rule for agent in agents for rule in policy_of(hive, agent).dead_rules()):
        yield Finding("policy", NOTE, str(rule), "mend or remove that rule")


def _memory(hive: Hive) -> Iterator[Finding]:
    shortcomings = [Finding("memory", NOTE, need.text, need.fix) for need in hive.memory.findings()]
    yield from shortcomings or [Finding("memory", OK, "search uses keywords and meaning")]


def _needs(hive: Hive) -> Iterator[Finding]:
    for need in needs_you(hive):
        is_routine = need.kind in ("question", "attention", "approval")
        yield Finding("needs you", NOTE if is_routine else PROBLEM, need.text, need.fix)


CHECKS: list[Callable[[Hive], Iterator[Finding]]] = [
    _git,
    _log,
    _disk,
    _supervisor,
    _agents,
    _policies,
    _memory,
    _needs,
]


def examine(hive: Hive) -> list[Finding]:
    with hive.call():
        pass
    return [finding for check in CHECKS for finding in check(hive)]
