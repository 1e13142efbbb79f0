"""Turns and checks on the nodes of a Ray cluster.

    runner, or merge worker  <->  the hive's driver  <-- Ray -->  relay actor  <->  node process
    `agent`, `checks`             `driver`                        `relay`           `node/`

Ray places the work, carries the bytes and finds out which nodes are dead. Only `driver` imports it, so a runner stays
small. The two ends call each other through a `Peer`. A connection that has broken is never opened again, and all that a
node can do to the hive goes through one. So a node that comes back can neither answer nor move a branch.
"""

from hive_harness.base.errors import HiveError

NODE_LOST = "node"
"""The `cause` of a turn that ended because its node was lost."""
WAIT_FOR_NODE = "node"
"""Among the keys of what a turn waits for."""


class LostError(HiveError):
    """The other end has died, or is out of reach."""
