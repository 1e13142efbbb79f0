"""The alerts about the agents' repositories: their checks, their merge queues and their integration branches."""

from collections.abc import Iterator

from hive_harness.agents.definition import Agent
from hive_harness.parts import Parts
from hive_harness.store.alerts import Alert


def branch_alerts(hive: Parts, agents: list[Agent]) -> Iterator[Alert]:
    for request in [] if hive.supervisor() else hive.merge_queue.pending():
        yield Alert("merge", f"the merge of {request['agent']}'s branch waits in the queue", "hive up --detach")
