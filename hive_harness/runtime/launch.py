"""What an agent's program is started with: its folder, its environment and its prompt."""

import contextlib
import functools
import os
import re
import shlex
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from hive_harness.agents.definition import Agent, missing_cwd, traits_of
from hive_harness.agents.roster import checkout_of, workdir_of
from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.files import write_atomic
from hive_harness.base.frontmatter import load_yaml
from hive_harness.base.git import Confine, unconfined
from hive_harness.base.processes import ProcessId
from hive_harness.base.secrets import is_secret
from hive_harness.base.sockets import wait_for_paths
from hive_harness.parts import Parts
from hive_harness.prompt import system_prompt
from hive_harness.providers import FaultError, Launch, McpServer, load_provider, provider_names
from hive_harness.runtime.cluster.needs import require_movable, require_no_obstacle
from hive_harness.runtime.sandbox import Sandbox
from hive_harness.store.events import AgentFailed
from hive_harness.store.layout import HARNESS, Layout, branch_of, folder_of
from hive_harness.store.secrets import REFERENCE
from hive_harness.store.settings import check_setting
from hive_harness.work import own_tree
from hive_harness.work.repository import Repository, environment_for

_FOR_MCP = ("AGENT_ID", "HIVE_HOME", "HIVE_ROOT", "HIVE_SOCKET")


def python_command(module: str, *arguments: object) -> list[str]:
    """Runs our own code. `-P` keeps a folder named like one of our modules in the cwd from being imported."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


@functools.cache
def preload() -> None:
    """For a process that lives long. Loaded while file handles are short, these would stay half loaded for good."""
    check_setting("max_hops", load_yaml("1"))
    provider_names()


def hive_command(layout: Layout) -> Path:
    return layout.run / "bin" / "hive"


def install_hive_command(layout: Layout) -> None:
    """Give agents a `hive` without the rest of our environment's `bin`, whose `python` is not their project's."""
    path = hive_command(layout)
    script = f'#!/bin/sh\nexec {shlex.join(python_command("hive_harness"))} "$@"\n'
    write_atomic(path, os.fsencode(script), sync=False)
    path.chmod(0o700)


def confinement(layout: Layout, *agents: Agent | None) -> Confine:
    """The sandbox of the first of these agents that has one."""
    agent = next((agent for agent in agents if agent and agent.sandbox), None)
    return Sandbox(layout, agent, traits_of(agent)).confine if agent else unconfined


def signature_of(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


def setup_signature(agent: Agent, unread: list[str], supervisor: ProcessId | None) -> str:
    """A fault that shows only once a program runs, such as no login, is tried again when any of these changes."""
    return signature_of((agent, unread[-1:], supervisor))


def report_fault(hive: Parts, agent_id: str, fault: FaultError, signature: str) -> None:
    """Log that an agent cannot work. It is not tried again while `signature` stays the same."""
    text, fix = fault.text, fault.fix
    hive.journal.append(
        AgentFailed(kind="agent_failed", actor=HARNESS, agent=agent_id, text=text, fix=fix, signature=signature)
    )


def own_variables(agent: Agent) -> dict[str, str]:
    """The agent's `env`, expanded. `$${X}` stands for a literal `${X}`."""

    def expand(reference: re.Match[str]) -> str:
        if reference[1]:
            return reference[0][1:]
        if reference[2] not in os.environ:
            fix = f"export {reference[2]}, then run `hive down` and `hive up`"
            raise FaultError(f"its `env` needs ${{{reference[2]}}}, which is not set", fix)
        return os.environ[reference[2]]

    return {name: REFERENCE.sub(expand, value) for name, value in agent.env.items()}


def inherited(hive: Parts, agent: Agent) -> dict[str, str]:
    """Our environment without the tokens of the forges and of the cluster. An agent's `env` can name one."""
    rays = {"RAY_AUTH_TOKEN"} if agent.settings.cluster_address else set()
    return without_tokens(environment_for(agent.id), hive.token_variables() | rays)


def without_tokens(env: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """Without these variables, and without their values under any other name."""
    tokens = {value for name in names if is_secret(value := env.get(name, ""), "token")}
    return {name: value for name, value in env.items() if name not in names and value not in tokens}


@contextlib.contextmanager
def as_fault() -> Iterator[None]:
    """Any error within means that the agent cannot work."""
    try:
        yield
    except FaultError:
        raise
    except HiveError as error:
        raise FaultError(error.text, error.fix or "fix that") from None


@as_fault()
def prepare(hive: Parts, agent: Agent, socket: str | None = None, *, with_team: bool = True) -> Launch:
    """Raises FaultError for whatever can be known to be wrong without starting anything."""
    if agent.error:
        raise FaultError(agent.error.text, agent.error.fix)
    provider = load_provider(agent.provider)
    if fault := missing_cwd(agent):
        raise fault
    try:
        prompt = system_prompt(hive, agent, with_team=with_team)
    except FileError as error:
        raise FaultError(str(error), "fix that file; the agent then goes on by itself") from None
    if agent.runs_on:
        require_movable(agent)
    if agent.sandbox:
        Sandbox(hive.layout, agent, provider.traits).check()
    if agent.worktree:
        Repository.around(agent.cwd).require_names_free(agent.integration_branch, branch_of(agent.id))
    if socket:  # Neither a shell that looks for `hive` nor a sandbox that mounts these would wait for them.
        wait_for_paths(socket, os.path.join(os.path.dirname(socket), "hive"))
    launch = launch_in(hive.layout, agent, prompt, environment(hive, agent, socket), socket)
    if not agent.runs_on:  # Otherwise it is the node that must have its program.
        provider.check(launch)
    return launch


def launch_in(layout: Layout, agent: Agent, prompt: str, env: dict[str, str], socket: str | None) -> Launch:
    workdir, scratch, mcp = workdir_of(layout, agent), layout.agent_run(agent.id), _mcp_server(env, socket)
    return Launch(workdir, env, prompt, scratch, agent.command, agent.model, mcp, agent.settings.old_cli == "allow")


def _mcp_server(env: dict[str, str], socket: str | None) -> McpServer:
    """A runner serves the tools itself. With none, as in `hive takeover`, `hive mcp` does."""
    if socket:
        return McpServer("hive", (sys.executable, "-IS", str(Path(__file__).parents[1] / "mcp_server.py"), socket), {})
    command = tuple(python_command("hive_harness", "mcp"))
    return McpServer("hive", command, {key: env[key] for key in _FOR_MCP if key in env})


def require_ready(hive: Parts, agent: Agent) -> None:
    """Raise FaultError unless the agent can be launched, and its budgets allow another turn."""
    prepare(hive, agent, with_team=False)  # Listing the team cannot fail, and would read every agent's file.
    if agent.runs_on:
        require_no_obstacle(hive.layout, agent, own_variables(agent))
    if overrun := hive.spending.overrun(agent, before_turn=True):
        raise overrun


def environment(hive: Parts, agent: Agent, socket: str | None = None) -> dict[str, str]:
    """`socket` is that of the agent's runner, if it is started by one."""
    return environment_in(hive.layout, agent, inherited(hive, agent) | hive.memory.environment(), socket)


def environment_in(layout: Layout, agent: Agent, base: dict[str, str], socket: str | None) -> dict[str, str]:
    env = base | own_variables(agent)
    if agent.worktree:
        env = own_tree.environment(env, checkout_of(agent), layout.worktree(agent.id))
    if agent.settings.merge_check:
        env["HIVE_CHECK"] = agent.settings.merge_check
    if agent.member_of:
        env |= {"HIVE_GOAL": agent.member_of.goal, "HIVE_BRANCH": agent.member_of.branch}
    commands = str(hive_command(layout).parent)
    if socket:
        env["HIVE_SOCKET"] = socket
        if os.pathsep in commands:  # No PATH can name this home, so there is a `hive` beside the socket too.
            commands = os.path.dirname(socket)
    return env | {
        "AGENT_ID": agent.id,
        "AGENT_NAME": agent.name,
        "AGENT_DIR": layout.path(folder_of(agent.id)),
        "HIVE_ROOT": str(layout.root),
        "HIVE_HOME": str(layout.home),
        "HIVE_PYTHON": sys.executable,
        "PWD": str(workdir_of(layout, agent)),
        "PATH": os.pathsep.join([commands, env.get("PATH", os.defpath)]),
    }
