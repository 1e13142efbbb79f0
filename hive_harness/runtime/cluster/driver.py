"""The hive's one Ray driver. It finds the nodes that fit, has Ray reserve room on one, and connects callers to nodes.

Room is a placement group, apart from the actor. So an agent that is idle or waits stays warm, and takes up none.
"""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hive_harness.base.files import new_socket_path, remove_socket_at
from hive_harness.base.processes import Wakeup
from hive_harness.base.sockets import Listener
from hive_harness.base.text import one_line
from hive_harness.base.version import __version__
from hive_harness.runtime.cluster import needs
from hive_harness.runtime.cluster.needs import Needs, Node, Obstacle, Survey
from hive_harness.runtime.cluster.relay import CHUNK, Relay
from hive_harness.runtime.cluster.requests import Connect, DriverFiles, ListNodes, Reserve
from hive_harness.runtime.runner_pool import STOP_SIGNALS
from hive_harness.store.layout import Layout
from hive_harness.store.pid_file import PidFile

# All in seconds.
_IDLE_EXIT, _IDLE_EXIT_UNSUPERVISED, _RETRY_AFTER_FAILURE = 600, 3, 15
_FITS_FOR, _LACKS_FOR, _TIME_TO_ANSWER = 60, 3, 30
_WAIT_FOR_LAST_NODE = 1
_TIME_TO_SURVEY = 100
_SILENT = "does not answer"

_RELAY: Any = ray.remote(Relay)
_LACKING: Any = ray.remote(needs.lacking_here)
_SURVEY: Any = ray.remote(needs.survey_here)


def _on(node_id: str) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


def _nodes() -> list[Node]:
    listed: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return [Node(one["NodeID"], one_line(one["NodeName"], 100), one["Resources"]) for one in listed if one["Alive"]]


def _why_failed(error: RayError) -> str:
    if "No module named 'hive_harness" in str(error):
        return f"has no hive-harness {__version__} in the Python that runs Ray"
    return (
        f"fails: {one_line(str(error).strip().splitlines()[-1], 200)}" if isinstance(error, RayTaskError) else _SILENT
    )


class _Probe:
    """What one node lacks for one kind of work."""

    def __init__(self, node: Node, wanted: Needs) -> None:
        self._asked_at = time.monotonic()
        self._lacks: list[str] | None = None
        arguments = __version__, wanted.provider, wanted.programs, wanted.path
        self._answer = _LACKING.options(max_retries=0, **_on(node.id)).remote(*arguments)

    @property
    def is_stale(self) -> bool:
        age = time.monotonic() - self._asked_at
        return self._lacks is not None and age > (_LACKS_FOR if self._lacks else _FITS_FOR)

    def lacks(self) -> list[str] | None:
        """None while the answer is due. A new question is waited for a moment, so that Ray has all to choose from."""
        age = time.monotonic() - self._asked_at
        if self._lacks is None and ray.wait([self._answer], timeout=max(2 - age, 0))[0]:
            try:
                self._lacks = ray.get(self._answer)
            except RayError as error:
                self._lacks = [_why_failed(error)]
        return [_SILENT] if self._lacks is None and age > _TIME_TO_ANSWER else self._lacks


class Driver:
    def __init__(self, layout: Layout, files: DriverFiles, address: str) -> None:
        self._layout, self._files, self._address = layout, files, address
        self._has_tried, self._failure = threading.Event(), ""
        self._open: set[socket.socket] = set()
        self._used_at = time.monotonic()
        self._probes: dict[tuple[str, Needs], _Probe] = {}
        self._probing = threading.Lock()

    def run(self) -> None:
        wakeup, stopping = Wakeup(), threading.Event()
        remove_socket_at(self._files.socket_link)
        listener = Listener(new_socket_path("hive-", self._files.socket_link), self._serve)
        try:
            self._join()
            wakeup.on(STOP_SIGNALS, stopping.set)  # Not before: Ray sets a handler of its own.
            give_up_at = time.monotonic() + _RETRY_AFTER_FAILURE
            while not stopping.is_set() and self._is_wanted() and not (self._failure and time.monotonic() > give_up_at):
                wakeup.wait(1)
        finally:
            listener.close()
            ray.shutdown()

    def _join(self) -> None:
        try:
            dashboard: dict[str, Any] = {"include_dashboard": False} if self._address == "local" else {}
            ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR, **dashboard)
        except Exception as error:  # noqa: BLE001 - Ray raises many kinds, and each is for the user to read.
            self._failure = one_line(str(error) or type(error).__name__, 400)
        self._used_at = time.monotonic()
        self._has_tried.set()

    def _is_wanted(self) -> bool:
        allowed = _IDLE_EXIT if PidFile.of_supervisor(self._layout).live() else _IDLE_EXIT_UNSUPERVISED
        return self._files.pid_file.is_own() and bool(self._open or time.monotonic() - self._used_at < allowed)

    def _serve(self, caller: socket.socket) -> None:
        self._open.add(caller)
        try:
            with contextlib.suppress(EOFError, OSError, RayError), Connection(os.dup(caller.fileno())) as connection:
                request = connection.recv()
                self._has_tried.wait()
                if self._failure:
                    fix = "run `ray start` on this machine too, with the cluster's token if it has one"
                    connection.send(Obstacle(f"Ray cannot join {self._address}: {self._failure}", fix))
                elif isinstance(request, Reserve):
                    self._reserve(request, connection)
                elif isinstance(request, Connect):
                    _relay(request.node_id, caller)
                elif isinstance(request, ListNodes):
                    connection.send(list(_survey()))
        finally:
            self._open.discard(caller)
            self._used_at = time.monotonic()

    def _lacks(self, nodes: list[Node], wanted: Needs) -> dict[str, list[str] | None]:
        """By the id of each node."""
        lacks: dict[str, list[str] | None] = {node.id: needs.lacking_resources(node, wanted) for node in nodes}
        with self._probing:
            self._probes = {key: one for key, one in self._probes.items() if key[0] in lacks and not one.is_stale}
            for node in nodes:
                if not lacks[node.id] and (node.id, wanted) not in self._probes:
                    self._probes[node.id, wanted] = _Probe(node, wanted)
            probes = {key[0]: probe for key, probe in self._probes.items() if key[1] == wanted}
        return lacks | {node_id: probe.lacks() for node_id, probe in probes.items()}

    def _candidates(self, request: Reserve, waited: float) -> list[Node] | Obstacle:
        """There are none while an answer that matters is due."""
        lacks = self._lacks(nodes := _nodes(), request.needs)
        if all(lacks.values()):
            return needs.misfit({node.name: lacks[node.id] or [] for node in nodes})
        last = [node for node in nodes if node.name == request.last_node and not lacks[node.id]]
        is_bound = last and (request.has_session or waited < _WAIT_FOR_LAST_NODE)
        return [node for node in (last if is_bound else nodes) if lacks[node.id] == []]

    def _reserve(self, request: Reserve, connection: Connection) -> None:
        began, told, asked, group = time.monotonic(), None, list[Node](), None
        with contextlib.ExitStack() as reservation:
            while not connection.poll(0 if group or time.monotonic() - began < 0.1 else 0.2):
                found = self._candidates(request, time.monotonic() - began)
                obstacle, nodes = (found, []) if isinstance(found, Obstacle) else (None, found)
                if obstacle != told and (obstacle or nodes):
                    connection.send(told := obstacle)
                if nodes and request.only_ask:
                    return connection.send(nodes[0])
                if {node.id for node in nodes} != {node.id for node in asked}:
                    reservation.close()
                    asked, group = nodes, nodes and reservation.enter_context(_room(request.needs, nodes))
                if group and group.wait(1):
                    chosen = placement_group_table(group)["bundles_to_node_id"][0]
                    for node in (node for node in nodes if node.id == chosen):
                        connection.send(node)
                        connection.poll(None)
        return None


@contextlib.contextmanager
def _room(wanted: Needs, nodes: list[Node]) -> Iterator[Any]:
    among = {"ray.io/node-id": f"in({','.join(node.id for node in nodes)})"}
    group = placement_group([dict(wanted.resources)], "SPREAD", bundle_label_selector=[among])
    try:
        yield group
    finally:
        remove_placement_group(group)


def _relay(node_id: str, caller: socket.socket) -> None:
    """Until either end has gone. Even an error that Ray calls passing ends it, as bytes may have been lost."""
    actor = _RELAY.options(max_concurrency=2, **_on(node_id)).remote()

    def forward() -> None:
        try:
            while data := caller.recv(CHUNK):
                ray.get(actor.send.remote(data))
            ray.get(actor.send.remote(b""))
        except (OSError, RayError):
            with contextlib.suppress(OSError):
                caller.shutdown(socket.SHUT_RDWR)
            ray.kill(actor)

    threading.Thread(target=forward, daemon=True).start()
    try:
        while data := ray.get(actor.receive.remote()):
            caller.sendall(data)
    finally:
        ray.kill(actor)
        caller.shutdown(socket.SHUT_RDWR)


def _survey() -> Iterator[tuple[Node, Survey]]:
    nodes, deadline = _nodes(), time.monotonic() + _TIME_TO_SURVEY
    answers = [_SURVEY.options(max_retries=0, **_on(node.id)).remote(__version__) for node in nodes]
    for node, answer in zip(nodes, answers, strict=True):
        try:
            yield node, ray.get(answer, timeout=max(deadline - time.monotonic(), 0.1))
        except RayError as error:
            yield node, Survey([_why_failed(error)])
