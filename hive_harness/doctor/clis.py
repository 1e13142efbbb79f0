"""The agent CLIs: their versions, who pays, and whether each fallback could work. In this shell's environment."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.agents.spending import engine_of
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.doctor.findings import NOTE, OK, PROBLEM, Finding
from hive_harness.parts import Parts
from hive_harness.providers import Launch
from hive_harness.providers.installed import PROGRAMS, Program, ask_version
from hive_harness.providers.logins import Billing, Login, login_of
from hive_harness.runtime.fallback import fallbacks_of, require_usable
from hive_harness.runtime.launch import confinement, own_variables, require_ready

_MOST_NAMED = 5
_AT_ONCE = 8


class _Use(NamedTuple):
    name: str
    agent: Agent
    launch: Launch


def _agents(hive: Parts) -> list[Agent]:
    """The others are archived, or have an alert already."""
    return [agent for agent in hive.roster.all() if not agent.archived and not agent.error and os.path.isdir(agent.cwd)]


def check_fallbacks(hive: Parts) -> Iterator[Finding]:
    """The supervisor passes over a fallback that it cannot use, and would do so when nobody is there."""
    names: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for agent in _agents(hive):
        for stand_in in fallbacks_of(agent):
            text, fix = _error_of(require_usable, hive, agent, stand_in)
            # What stops the agent on its own provider too, such as a spent budget, is reported once, for the agent.
            if not text or (text, fix) != _error_of(require_ready, hive, agent):
                names[engine_of(stand_in), text, fix].append(agent.id)
    for (engine, text, fix), ids in names.items():
        subject = f"{engine}, a fallback of {_listed(ids)},"
        if text:
            yield Finding("fallback", NOTE, f"{subject} would be skipped: {text}", fix)
        else:
            yield Finding("fallback", OK, f"{subject} is ready")


def _error_of(require: Callable[..., None], *arguments: object) -> tuple[str, str]:
    try:
        require(*arguments)
    except HiveError as error:
        return error.text, error.fix or "take it out of `fallback`"
    return "", ""


def _uses(hive: Parts) -> Iterator[_Use]:
    for agent in _agents(hive):
        with contextlib.suppress(HiveError):  # The check of the agents reports it.
            env, workdir = os.environ | own_variables(agent), workdir_of(hive.layout, agent)
            for one in (agent, *fallbacks_of(agent)):
                launch = Launch(workdir if workdir.is_dir() else agent.cwd, env, "", hive.layout.run, one.command)
                yield _Use(agent.id if one is agent else f"{agent.id}'s fallback", one, launch)


def check_programs(hive: Parts) -> Iterator[Finding]:
    """A program that is missing is passed over: the checks of the agents and the fallbacks report it."""
    programs: dict[tuple[Program, tuple[str, ...]], list[_Use]] = defaultdict(list)
    logins: dict[tuple[Program, Login], list[str]] = defaultdict(list)
    for use in _uses(hive):
        if use.agent.runs_on or not (program := PROGRAMS.get(use.agent.provider)):
            continue
        with contextlib.suppress(HiveError):
            path, *flags = program.find(use.launch)
            # A wrapper, such as npx, needs its arguments. The CLI's own flags do not change its version.
            argv = (path,) if os.path.basename(path) == program.name else (path, *flags)
            programs[program, argv].append(use)
            if login := login_of(use.agent.provider, use.launch.env, use.agent.model, use.agent.command):
                logins[program, login].append(use.name)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield from pool.map(lambda key: _version(hive, key[0], key[1], programs[key]), programs)
    yield from (_billing(program, login, users) for (program, login), users in logins.items())


def _version(hive: Parts, program: Program, argv: tuple[str, ...], uses: list[_Use]) -> Finding:
    # A program that only sandboxed agents run may be of their own making, so it runs in a sandbox here too.
    _, agent, launch = min(uses, key=lambda use: bool(use.agent.sandbox))
    try:
        command = confinement(hive.layout, agent)([*argv, "--version"], launch.cwd, launch.env)
        version = ask_version(command, launch)
    except (HiveError, OSError) as error:
        text = f"the version of {program.title} at {argv[0]} is unknown: {cause_of(error)}"
        return Finding("version", NOTE, text, f"see that it is {program.oldest} or newer")
    found = f"{program.title} {version} at {argv[0]}"
    if not program.is_too_old(version):
        return Finding("version", OK, f"{found} is recent enough ({program.oldest} or newer)")
    if refused := [use.name for use in uses if use.agent.settings.old_cli != "allow"]:
        text = f"{found} is too old for {_listed(refused)}: version {program.oldest} or newer is needed"
        return Finding("version", PROBLEM, text, program.update)
    text = f"{found} is older than {program.oldest}, the oldest that is tested; `old_cli` allows it"
    return Finding("version", NOTE, text, program.install)


def _billing(program: Program, login: Login, names: list[str]) -> Finding:
    user = f"{program.title} ({_listed(names)})"
    if login.cloud:
        return Finding("billing", OK, f"{login.cloud.title} pays for {user}, as {login.source} says")
    if login.billing is Billing.UNKNOWN:
        text = f"who pays for {user} is unknown: no key is set, and no login was found in its files"
        return Finding("billing", NOTE, text, f"unless it has a login elsewhere, as in a keychain, {program.log_in}")
    if login.billing is Billing.SUBSCRIPTION:
        return Finding("billing", OK, f"a subscription pays for {user}, from {login.source}")
    text = f"an API key pays for {user}, from {login.source}"
    if login.overrides_subscription:
        text += "; you also have a subscription, which it will not use"
        return Finding("billing", NOTE, text, f"to use the subscription, unset {login.source} and restart the hive")
    return Finding("billing", OK, text)


def _listed(names: list[str]) -> str:
    ids = list(dict.fromkeys(names))
    return ", ".join(ids[:_MOST_NAMED]) + (f" and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else "")
