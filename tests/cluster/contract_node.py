"""The node's side of the contract suite: a provider with the test's own launch, whose processes the test can reach."""

import subprocess

from hive_harness.providers import load_provider
from hive_harness.runtime.cluster.provider import NodeHost, ServedProvider


class ContractWork:
    def __init__(self, peer, mark):
        self._peer, self._mark, self._processes = peer, mark, {}

    def open_provider(self, name, launch, session_id):
        provider = load_provider(name)(launch, NodeHost(self._peer, self._spawn), session_id)
        self._peer.served["provider"] = ServedProvider(self._peer, provider)

    def _spawn(self, argv, launch, **streams):
        process = subprocess.Popen(argv, cwd=launch.cwd, env={**launch.env, **self._mark}, **streams)
        self._processes[process.pid] = process
        self._peer.calls("test").spawned(process.pid)
        return process

    def on_process(self, pid, method, *arguments):
        return getattr(self._processes[pid], method)(*arguments)

    def tick(self):
        pass

    def close(self):
        pass
