"""The provider contract once more, with each provider in a node process, behind Ray and `address = "local"`."""

import contextlib
import functools

import pytest

from hive_harness.providers import load_provider
from hive_harness.runtime.cluster.client import Cluster
from hive_harness.runtime.cluster.needs import Needs
from hive_harness.runtime.cluster.provider import remote_provider
from hive_harness.runtime.cluster.requests import Reserve
from tests.cluster.contract_node import ContractWork
from tests.cluster.nodes import set_address
from tests.providers import test_contract, test_contract_turns
from tests.providers.conftest import stage, warm, warm_stages
from tests.providers.stages import Stage
from tests.team import Team

__all__ = ["stage", "warm", "warm_stages"]
pytestmark = [pytest.mark.clis, pytest.mark.timeout(300)]

for module in (test_contract, test_contract_turns):
    for name, function in vars(module).items():
        if name.startswith("test_") and {"stage", "warm"} & set(function.__code__.co_varnames[:1]):
            globals()[name] = function


class ProcessThere:
    def __init__(self, there, pid):
        self._there, self.pid = there, pid

    def __getattr__(self, method):
        return functools.partial(self._there.on_process, self.pid, method)


class OnNode:
    """Takes the place of a stage's provider class."""

    def __init__(self, stage, cluster, node):
        self._stage, self._kind = stage, load_provider(stage.name)
        self.check, self.peer = self._kind.check, cluster.connect(node, test=self)
        self.peer.calls("process").start(ContractWork, stage.host.mark)

    def __call__(self, launch, host, session_id):
        open_there = functools.partial(self.peer.calls("work").open_provider, self._stage.name, launch, session_id)
        return remote_provider(self._kind, self.peer, host, open_there)

    def spawned(self, pid):
        self._stage.host.processes.append(ProcessThere(self.peer.calls("work"), pid))
        self._stage.host.on_spawn()


@pytest.fixture(scope="module", autouse=True)
def _through_the_cluster(isolated, tmp_path_factory):
    with Team(tmp_path_factory.mktemp("hive")) as team, pytest.MonkeyPatch.context() as patch:
        set_address(team, "local")
        cluster, make, clean_up = Cluster(team.hive), Stage.__init__, Stage.clean_up
        slot = cluster.reserve(Reserve(Needs((("CPU", 1),))), "ada", "the suite", lambda: False)

        def on_node(stage, *arguments):
            make(stage, *arguments)
            stage.kind = OnNode(stage, cluster, slot.node)

        def leave(stage):
            clean_up(stage)
            assert not stage.kind.peer.closed.is_set()
            stage.kind.peer.close(10)

        patch.setattr(Stage, "__init__", on_node)
        patch.setattr(Stage, "clean_up", leave)
        with contextlib.closing(slot):
            yield
