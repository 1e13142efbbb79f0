"""What an agent's program is started with: its folder, its environment and its prompt."""

import os
import re
import shlex
import sys
import zlib
from collections.abc import Mapping

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import FileError
from hive_harness.base.files import write_atomic
from hive_harness.base.processes import ProcessId
from hive_harness.hive import Hive
from hive_harness.prompt import system_prompt
from hive_harness.providers import FaultError, Launch, Traits, load_provider
from hive_harness.store.layout import Layout, folder_of

_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")
# Set when the hive was started from a git hook or alias; they would turn an agent's git on the wrong repository.
_GIT_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_OBJECT_DIRECTORY")


def python_command(module: str, *arguments: object) -> list[str]:
    """Runs our own code. `-P` keeps a folder named like one of our modules in the cwd from being imported."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def install_hive_command(layout: Layout) -> None:
    """Give agents a `hive` without the rest of our environment's `bin`, whose `python` is not their project's."""
    path = layout.run / "bin" / "hive"
    script = f'#!/bin/sh\nexec {shlex.join(python_command("hive_harness"))} "$@"\n'
    write_atomic(path, os.fsencode(script), sync=False)
    path.chmod(0o700)


def traits_of(agent: Agent) -> Traits:
    """An unknown provider counts as an ordinary one: it is reported when there is mail for it."""
    try:
        return load_provider(agent.provider).traits
    except FaultError:
        return Traits()


def signature_of(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


def circumstances(agent: Agent, unread: list[str], supervisor: ProcessId | None) -> str:
    """A fault that shows only once a program runs, such as no login, is tried again when any of these changes."""
    return signature_of((agent, unread[-1:], supervisor))


def own_variables(agent: Agent) -> dict[str, str]:
    """The agent's `env`, expanded. `$${X}` stands for a literal `${X}`."""

    def expand(reference: re.Match[str]) -> str:
        if reference[1]:
            return reference[0][1:]
        if reference[2] not in os.environ:
            fix = f"export {reference[2]}, then run `hive down` and `hive up`"
            raise FaultError(f"its `env` needs ${{{reference[2]}}}, which is not set", fix)
        return os.environ[reference[2]]

    return {name: _REFERENCE.sub(expand, value) for name, value in agent.env.items()}


def prepare(hive: Hive, agent: Agent, runner_variables: Mapping[str, str] | None = None) -> Launch:
    """Raises FaultError for whatever can be known to be wrong without starting anything."""
    edit = f"hive agent edit {agent.id}"
    if agent.error:
        raise FaultError(agent.error.text, agent.error.fix)
    provider = load_provider(agent.provider)
    if not os.path.isdir(agent.cwd):
        raise FaultError(f"its cwd, {agent.cwd}, is not a folder", f"make that folder, or {edit}")
    try:
        prompt = system_prompt(hive, agent)
    except FileError as error:
        raise FaultError(str(error), "mend that file; the agent then goes on by itself") from None
    env = _environment(hive, agent) | dict(runner_variables or {})
    launch = Launch(agent.cwd, env, prompt, hive.layout.agent_run(agent.id), agent.command, agent.model)
    provider.check(launch)
    return launch


def _environment(hive: Hive, agent: Agent) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in _GIT_PLACES}
    env |= hive.memory.environment() | own_variables(agent)
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": agent.id, f"GIT_{role}_EMAIL": f"{agent.id}@hive.local"}
    return env | {
        "AGENT_ID": agent.id,
        "AGENT_NAME": agent.name,
        "AGENT_DIR": hive.layout.path(folder_of(agent.id)),
        "HIVE_ROOT": str(hive.root),
        "HIVE_HOME": str(hive.home),
        "HIVE_PYTHON": sys.executable,
        "PWD": str(agent.cwd),
        "PATH": os.pathsep.join([str(hive.layout.run / "bin"), env.get("PATH", os.defpath)]),
    }
