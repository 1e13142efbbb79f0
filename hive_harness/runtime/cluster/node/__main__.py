"""Starts a node process. Its stdin is the connection to the hive.

It forks twice: to leave the relay, which Ray kills with its children, and to have a parent that ends what is left if it
is killed itself. That parent keeps the connection open until then, so the hive can tell when all is gone.
"""

import os

from hive_harness.base import platforms

if os.fork():
    os._exit(0)
connection = os.dup(0)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.chdir("/")
platforms.adopt_orphans()
if child := os.fork():
    if os.waitpid(child, 0)[1]:
        from hive_harness.runtime.process_tree import ProcessTree

        ProcessTree().end()
else:
    from hive_harness.runtime.cluster.node.process import NodeProcess

    NodeProcess(connection).run()
os._exit(0)
