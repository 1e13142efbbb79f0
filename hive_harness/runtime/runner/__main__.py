"""Starts a runner. It is handed its socket and the gate's rules, which follow from the operations above it."""

import functools
import sys

from hive_harness import operations, rpc
from hive_harness.runtime.runner import main

main(
    sys.argv[1],
    sys.argv[2],
    lambda path, hive, agent_id: rpc.Server(path, functools.partial(operations.Client, hive, agent_id)),
    operations.command_rules,
)
