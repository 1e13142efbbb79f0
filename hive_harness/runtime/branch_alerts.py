"""The alerts about the agents' repositories: their checks, their merge queues and their integration branches."""

from collections.abc import Iterator

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import checkout_of
from hive_harness.parts import Parts
from hive_harness.store.alerts import Alert


def branch_alerts(hive: Parts, agents: list[Agent]) -> Iterator[Alert]:
    """What it imports is slow, and a hive without worktrees needs none of it."""
    if agents := [agent for agent in agents if agent.worktree and not (agent.error or agent.goal)]:
        from hive_harness.work.checks import base_alert
        from hive_harness.work.integration import unchecked_move
        from hive_harness.work.repository import Repository

        yield from filter(None, (base_alert(hive.layout, agent) for agent in agents))
        yield from filter(None, (unchecked_move(Repository(top)) for top in sorted(set(map(checkout_of, agents)))))
    for request in [] if hive.supervisor() else hive.merge_queue.pending():
        from hive_harness.runtime.merges.processes import Workers

        if not Workers(hive).pid_file(request["repository"]).live():
            text = f"{request['agent']}'s branch is in the merge queue, which has stopped"
            yield Alert("merge", text, f"hive merge {request['agent']} (or hive up --detach)")
