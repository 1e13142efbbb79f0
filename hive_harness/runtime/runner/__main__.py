"""Starts a runner. Its socket server and the gate's rules come from the operations, which `runtime` may not import."""

import contextlib
import functools
import os
import sys

from hive_harness import operations, rpc
from hive_harness.base.errors import cause_of
from hive_harness.base.processes import ProcessId
from hive_harness.parts import Parts
from hive_harness.runtime import end_start_up
from hive_harness.runtime.gate.judge import Gate
from hive_harness.runtime.runner import Runner
from hive_harness.store.pid_file import PidFile

home, agent_id = sys.argv[1:]
try:
    os.chdir(home)
    hive = Parts(home, loads_model=False)
    with hive.journal.locked():
        is_named = PidFile.of_runner(hive.layout, agent_id).live() == ProcessId.own()
    if is_named and (agent := hive.roster.find(agent_id)):
        runner = Runner(hive, agent, Gate(hive, agent_id, operations.command_rules))
        new_client = functools.partial(operations.Client, hive, agent_id)
        with contextlib.closing(rpc.Server(runner.socket, new_client)) as server:
            end_start_up()
            runner.run(server.is_idle)
except OSError as error:
    with contextlib.suppress(OSError):
        print(cause_of(error), file=sys.stderr)
    sys.exit(1)
