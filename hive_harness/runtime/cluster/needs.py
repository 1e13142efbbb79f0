"""What work needs of a node, what a node has, and why one does not fit."""

import contextlib
import importlib.util
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hive_harness.agents.definition import Agent, traits_of
from hive_harness.agents.resources import Resources
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.git import OLDEST_GIT, GitRunner
from hive_harness.base.text import one_line
from hive_harness.base.version import __version__
from hive_harness.providers import FaultError, Launch, Style, load_provider, provider_names
from hive_harness.providers.installed import PROGRAMS, ask_version
from hive_harness.runtime.cluster import waits
from hive_harness.store.layout import SETTINGS, Layout
from hive_harness.work.checkouts import included
from hive_harness.work.repository import Repository

INSTALL = 'pip install "hive-harness[cluster]"'
_MOST_NAMED = 5


class Needs(NamedTuple):
    resources: Resources = ()
    provider: str | None = None
    programs: tuple[str, ...] = ()
    path: str | None = None  # Where to look for those, if not on the node's own PATH.


class Node(NamedTuple):
    id: str  # Ray's. A machine that joins again has another.
    name: str
    resources: Mapping[str, float]


class Obstacle(NamedTuple):
    """Why work cannot be placed until somebody does something. A cluster that is merely full is none."""

    text: str
    fix: str
    is_misfit: bool = False  # The cluster answers, and no node fits.


class Survey(NamedTuple):
    """For `hive doctor`."""

    lacks: list[str]
    git: str = ""
    clis: Sequence[tuple[str, str]] = ()  # Each provider whose CLI is there, with its version or why that is unknown.


def require_cluster(address: str) -> None:
    if not importlib.util.find_spec("ray"):
        raise FaultError("`runs_on` needs Ray, which is not installed", INSTALL)
    if not address:
        raise FaultError("`runs_on` needs a cluster", f'set `address` under [cluster] in {SETTINGS}, such as "local"')


def require_movable(agent: Agent) -> None:
    """Raise FaultError for what keeps an agent from every node."""
    require_cluster(agent.settings.cluster_address)
    if traits_of(agent).style is not Style.TURNS:
        raise FaultError(f"`runs_on` is for agents that work in turns, which `{agent.provider}` does not", "remove it")
    if not agent.worktree:
        raise FaultError("`runs_on` needs a worktree, as the work travels in git", "set `worktree: true`")


def files_left_behind(cwd: Path) -> str | None:
    """A warning. They are not sent, as they are often logins."""
    with contextlib.suppress(HiveError):
        if names := included(Repository.around(cwd)):
            listed = one_line(", ".join(names), 100)
            return f"a node does not get the files of .worktreeinclude ({listed}); have `worktree_setup` make them"
    return None


def needs_of(agent: Agent, variables: Mapping[str, str]) -> Needs:
    """For its turns. A shell command, or a program in the worktree, cannot be looked for beforehand."""
    programs = ["bwrap"] if agent.sandbox else []
    if program := getattr(load_provider(agent.provider), "program", None):
        with contextlib.suppress(ValueError):  # The provider says what is wrong with the quotes.
            name = [*shlex.split(agent.command or ""), program.name][0]
            programs += [name] if name and (os.sep not in name or name[0] in "/~") else []
    return Needs(agent.runs_on, agent.provider, tuple(programs), variables.get("PATH"))


def require_no_obstacle(layout: Layout, agent: Agent, variables: Mapping[str, str]) -> None:
    """One runner waits for all the agents that need the same, so an outage does not start one for each of them."""
    signature = waits.signature(agent.settings.cluster_address, needs_of(agent, variables))
    for wait in waits.current(layout):
        if wait.signature == signature and wait.agent != agent.id:
            raise FaultError(wait.text, wait.fix)


def lacking_resources(node: Node, needs: Needs) -> list[str]:
    short = ((name, amount) for name, amount in needs.resources if node.resources.get(name, 0) < amount)
    return [f"has {node.resources.get(name, 0):g} {name} of the {amount:g} needed" for name, amount in short]


def lacking_here(version: str, provider: str | None, programs: Sequence[str], path: str | None) -> list[str]:
    """Runs on a node. Its release may be another, so this function keeps its name and its plain arguments."""
    if version != __version__:
        return [f"has hive-harness {__version__}, not {version}"]
    missing = [name for name in ("git", *programs) if not shutil.which(os.path.expanduser(name), path=path)]
    lacks = [f"has no `{name}`" for name in missing]
    if "git" not in missing and tuple(map(int, re.findall("[0-9]+", git := _git_version())[:2])) < OLDEST_GIT:
        lacks.append(f"has {git}, which is too old")
    return lacks + [f"has no provider `{provider}`"] * bool(provider and provider not in provider_names())


def survey_here(version: str) -> Survey:
    """Runs on a node."""
    lacks = lacking_here(version, None, (), None)
    return Survey(lacks) if lacks else Survey([], _git_version(), list(_cli_versions()))


def _git_version() -> str:
    return GitRunner("/").run("version").decode().strip()


def _cli_versions() -> Iterator[tuple[str, str]]:
    for name in PROGRAMS:
        if path := shutil.which(name):
            try:
                yield name, ask_version([path, "--version"], Launch(Path("/"), os.environ, "", Path("/")))
            except (HiveError, OSError) as error:
                yield name, f"({cause_of(error)})"


def misfit(lacks: Mapping[str, Sequence[str]]) -> Obstacle:
    """From what each node lacks, by its name. Nodes that lack the same are named together."""
    names: dict[str, list[str]] = {}
    for name, reasons in sorted(lacks.items()):
        names.setdefault(", and ".join(reasons), []).append(name)
    groups = []
    for reason, group in names.items():
        more = f" and {len(group) - _MOST_NAMED} more" if len(group) > _MOST_NAMED else ""
        groups.append(f"{'each of ' * (len(group) > 1)}{', '.join(group[:_MOST_NAMED])}{more} {reason}")
    return Obstacle(f"no node fits: {'; '.join(groups)}", "give a node what is missing, or change `runs_on`", True)
