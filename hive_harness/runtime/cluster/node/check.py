"""Run one check on a node."""

import shutil
import threading
from collections.abc import Mapping

from hive_harness.agents.definition import Agent
from hive_harness.base.files import list_names
from hive_harness.base.secrets import Masker
from hive_harness.runtime.cluster.node.clone import Clone, layout_for, projects_of
from hive_harness.runtime.cluster.origin import Origin
from hive_harness.runtime.cluster.peer import Peer
from hive_harness.runtime.launch import confinement, own_variables, without_tokens
from hive_harness.work import checkouts
from hive_harness.work.checks import Check
from hive_harness.work.repository import environment_for
from hive_harness.work.shell import Failure, Shell


class NodeCheck:
    def __init__(self, peer: Peer, origin: Origin) -> None:
        from hive_harness.runtime.process_tree import ProcessTree

        self._peer, self._origin, self._layout = peer, origin, layout_for(origin)
        self._tree, self._running = ProcessTree(), threading.Lock()

    def run(
        self, agent: Agent, sandboxed: Agent | None, commit: str, refs: Mapping[str, str]
    ) -> tuple[Failure | None, str]:
        """Also gives the end of what it printed."""
        layout, name = self._layout, checkouts.scratch_name()
        with self._running:
            try:
                clone = Clone(layout, self._origin, name, self._peer.calls("commits"))
                clone.fetch([commit, *refs.values()])
                clone.set_refs(refs)
                agent, confine = clone.place(agent), confinement(layout, sandboxed and clone.place(sandboxed))
                env = without_tokens(environment_for(agent.id), self._origin.token_variables) | own_variables(agent)
                check = Check(layout, agent, Shell(env, confine, self._peer.closed.is_set), Masker())
                with checkouts.scratch(layout, clone.repository, commit, confine) as scratch:
                    return check.run(scratch), check.output
            finally:
                for old in filter(checkouts.is_abandoned_scratch, list_names(projects_of(layout))):
                    shutil.rmtree(projects_of(layout, old), ignore_errors=True)
                shutil.rmtree(projects_of(layout, name), ignore_errors=True)

    def tick(self) -> None:
        self._tree.reap_orphans()

    def close(self) -> None:
        with self._running:
            self._tree.end()
