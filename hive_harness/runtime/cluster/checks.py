"""A check that runs on a node. Its merge is made at home, and so is its verdict."""

import contextlib
from collections.abc import Callable

from hive_harness.agents.definition import Agent
from hive_harness.parts import Parts
from hive_harness.runtime.cluster import LostError
from hive_harness.runtime.cluster.client import Cluster
from hive_harness.runtime.cluster.commits import Source, refs_of
from hive_harness.runtime.cluster.needs import Needs
from hive_harness.runtime.cluster.node.check import NodeCheck
from hive_harness.runtime.cluster.origin import for_node, origin_of, require_whole, tags_of
from hive_harness.runtime.cluster.requests import Reserve
from hive_harness.runtime.launch import own_variables
from hive_harness.work.checks import Check
from hive_harness.work.repository import Repository
from hive_harness.work.shell import Failure, Shell

# More would let a check that exhausts memory take down node after node.
_MOST_LOST = 3


class RemoteCheck(Check):
    def __init__(self, hive: Parts, agent: Agent, shell: Shell, sandboxed: Agent | None) -> None:
        """Raises FaultError if there is no cluster."""
        super().__init__(hive.layout, agent, shell, hive.secrets.masker(own_variables(agent)))
        self._hive, self._sandboxed = hive, sandboxed
        self._cancelled: Callable[[], bool] = shell.cancelled
        Cluster(hive)

    def _run(self, scratch: Repository) -> Failure | None:
        require_whole(self._project, commit := scratch.head())
        lost = 0
        while lost < _MOST_LOST:
            try:
                return self._run_once(commit)
            except LostError:
                lost += 1
        return Failure(f"the check lost its node {lost} times", was_killed=True)

    def _place(self) -> object:
        agent = self._hive.roster.find(self._agent.id)
        return agent and agent.runs_on, self._hive.settings.current().cluster_address

    def _run_once(self, commit: str) -> Failure | None:
        hive, agent, project, cluster = self._hive, self._agent, self._project, Cluster(self._hive)
        request = Reserve(Needs(agent.runs_on, programs=("bwrap",) * bool(self._sandboxed)))
        branches = [agent.integration_branch, project.current_branch() or agent.integration_branch]
        refs = refs_of(project.folder, *(f"refs/heads/{name}" for name in branches)) | tags_of(project, commit)
        asked_for = self._place()

        def is_needless() -> bool:
            """Whoever started the check starts it again, as the settings are now."""
            return self._cancelled() or self._place() != asked_for

        with contextlib.closing(cluster.reserve(request, agent.id, f"the check of {agent.id}", is_needless)) as slot:
            peer = cluster.connect(slot.node, commits=Source(project.folder))
            try:
                peer.calls("process", self._cancelled).start(NodeCheck, origin_of(hive, project))
                there: NodeCheck = peer.calls("work", self._cancelled)
                failure, output = there.run(
                    for_node(agent), self._sandboxed and for_node(self._sandboxed), commit, refs
                )
            finally:
                peer.close(patience=10)
        self._keep_output(output)
        return failure and failure._replace(summary=f"{failure.summary} on {peer.name}")
