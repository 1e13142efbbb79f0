"""Find, install and update agents, skills and teams."""

from typing import TYPE_CHECKING, Any

import click

from hive_harness.base.errors import HiveError

if TYPE_CHECKING:
    from hive_harness.agents.definition import Agent
    from hive_harness.hive import Hive


@click.group()
def library() -> None:
    """Find, install and update agents, skills and teams."""


def ensure_agent(
    hive: "Hive", agent_id: str, template: str | None, keys: dict[str, Any], *, yes: bool, force: bool
) -> "Agent":
    if template is not None:
        raise HiveError("the library has no templates")
    return hive.ensure_agent(agent_id, **keys)
