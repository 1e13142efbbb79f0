"""What git says of an agent's working folder, for a model that has not seen it."""

import contextlib

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.base.errors import HiveError
from hive_harness.base.text import clip
from hive_harness.runtime.launch import confinement
from hive_harness.store.layout import Layout
from hive_harness.work.repository import POINTERS_ONLY, Repository

_LONGEST = 6000


def describe_folder(layout: Layout, agent: Agent) -> str:
    """Nothing, if the folder is in no repository."""
    repository = Repository(workdir_of(layout, agent), confine=confinement(layout, agent))
    commands = [["status", "--short", "--branch"], ["log", "--oneline", "-5"]]
    commands += [["diff", "--stat", f"{agent.integration_branch}...HEAD"]] if agent.worktree else []
    shown = []
    for command in commands:
        with contextlib.suppress(HiveError, OSError):
            output = repository.git("--no-optional-locks", "-c", "color.ui=never", *command, POINTERS_ONLY)
            shown.append(f"$ git {' '.join(command)}\n{clip(output, _LONGEST // len(commands))}")
    return "\n".join(shown)
