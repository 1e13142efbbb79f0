"""Ask the hive's driver for a node, and for a process on it. The driver is started when it is first needed."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection
from typing import NamedTuple

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import remove
from hive_harness.base.locks import FileLock
from hive_harness.base.processes import wait_until
from hive_harness.parts import Parts
from hive_harness.providers import FaultError
from hive_harness.runtime.cluster import WAIT_FOR_NODE, LostError, waits
from hive_harness.runtime.cluster.needs import Node, Obstacle, Survey, require_cluster
from hive_harness.runtime.cluster.peer import Peer
from hive_harness.runtime.cluster.requests import Connect, DriverFiles, ListNodes, Reserve
from hive_harness.runtime.launch import python_command, signature_of, without_tokens
from hive_harness.runtime.runner_pool import stop_all
from hive_harness.runtime.waiting import slot_released
from hive_harness.store.pid_file import PidFile
from hive_harness.work.shell import StoppedError

# All in seconds.
_TIME_TO_START, _TIME_TO_LIST, _TIME_TO_CONNECT = 60, 180, 3
_LOOK_EVERY, _RETRY_EVERY = 0.2, 2


class Slot(NamedTuple):
    """Room on a node, until it is closed."""

    node: Node
    connection: Connection

    def close(self) -> None:
        self.connection.close()


class Cluster:
    def __init__(self, hive: Parts) -> None:
        """Raises FaultError."""
        self._hive, self.address = hive, hive.settings.current().cluster_address
        require_cluster(self.address)
        self.files = DriverFiles(hive.layout.run / "cluster" / signature_of(self.address))

    def reserve(
        self, request: Reserve, agent_id: str, what: str, cancelled: Callable[[], bool], *, must_fit: bool = False
    ) -> Slot:
        """Waits as long as it takes. While something is in the way, that is an alert, and a turn gives up its slot.

        Raises StoppedError, and with `must_fit` FaultError if no node fits.
        """
        hive, told, record = self._hive, None, waits.new_record(self._hive.layout)
        with contextlib.closing(self._answers(request)) as answers, contextlib.ExitStack() as waiting:
            for answer in answers:
                if isinstance(answer, Slot):
                    return answer
                if cancelled():
                    break
                if answer and answer.is_misfit and must_fit:
                    raise FaultError(answer.text, answer.fix)
                if answer and answer != told:
                    signature = waits.signature(self.address, request.needs)
                    waits.write(record, waits.Wait(agent_id, what, signature, answer.text, answer.fix))
                    if not told and PidFile.of_runner(hive.layout, agent_id).is_own():
                        # It goes on without waiting for a slot, as those may be held by turns that wait for its room.
                        waiting.enter_context(slot_released(hive, agent_id, WAIT_FOR_NODE, "a node", lambda: True))
                    waiting.callback(remove, record)
                elif not answer:
                    waiting.close()
                told = answer
        raise StoppedError("it was stopped while it waited for a node")

    def _answers(self, request: Reserve) -> Generator[Slot | Obstacle | None, None, None]:
        """What is in the way, several times a second, and at last the slot."""
        obstacle, has_ended = None, False
        while True:
            try:
                with contextlib.ExitStack() as asking:
                    connection = asking.enter_context(self.ask(request))
                    checked_at = time.monotonic()
                    while True:
                        if not connection.poll(_LOOK_EVERY):
                            # Ray takes a minute to give up on a cluster that is gone.
                            if time.monotonic() - checked_at > _RETRY_EVERY:
                                checked_at = time.monotonic()
                                self._require_reachable()
                        elif isinstance(answer := connection.recv(), Node):
                            asking.pop_all()
                            yield Slot(answer, connection)
                        else:
                            obstacle, has_ended = answer, False
                        yield obstacle
            except HiveError as error:
                obstacle = Obstacle(error.text, error.fix)
            except (EOFError, ConnectionError):  # Once, that may be a driver that was just leaving.
                if has_ended and not obstacle:
                    obstacle = Obstacle("the hive's Ray driver keeps ending", f"see {self.files.log}")
                has_ended = True
            for _ in range(int(_RETRY_EVERY / _LOOK_EVERY)):
                yield obstacle
                time.sleep(_LOOK_EVERY)

    def connect(self, node: Node, **served: object) -> Peer:
        """To a new process on that node. Raises LostError."""
        try:
            with self.ask(Connect(node.id)) as connection:
                connected = socket.socket(fileno=os.dup(connection.fileno()))
                return Peer(connected, f"the node {node.name}", **served).start()
        except (HiveError, ConnectionError) as error:
            raise LostError(f"the node {node.name} is out of reach: {cause_of(error)}") from None

    def survey(self) -> list[tuple[Node, Survey]]:
        """Raises HiveError."""
        answer: Iterable[tuple[Node, Survey]] | Obstacle
        answer = Obstacle(f"Ray does not answer at {self.address}", f"see {self.files.log}")
        with contextlib.suppress(EOFError, ConnectionError), self.ask(ListNodes()) as connection:
            if connection.poll(_TIME_TO_LIST):
                answer = connection.recv()
                if isinstance(answer, Obstacle):
                    # It could not join, and would say so a while longer, even after the user has set the right token.
                    stop_all([self.files.pid_file.live()])
        if isinstance(answer, Obstacle):
            raise HiveError(answer.text, fix=answer.fix)
        return list(answer)

    def ask(self, request: Reserve | Connect | ListNodes) -> Connection:
        """Raises HiveError, or ConnectionError."""
        if not self.files.pid_file.live():
            self._require_reachable()
            self._start_driver()
        with socket.socket(socket.AF_UNIX) as caller:

            def is_settled() -> bool:
                with contextlib.suppress(FileNotFoundError, ConnectionError):
                    caller.connect(os.readlink(self.files.socket_link))
                    return True
                return not self.files.pid_file.live()

            wait_until(is_settled, _TIME_TO_START)
            try:
                caller.getpeername()
            except OSError:
                raise ConnectionError("the hive's Ray driver did not start") from None
            connection = Connection(caller.detach())
        connection.send(request)
        return connection

    def _require_reachable(self) -> None:
        """Ray would try for minutes, and say little."""
        host, _, port = self.address.rpartition(":")
        try:
            if host:
                socket.create_connection((host.strip("[]"), int(port)), _TIME_TO_CONNECT).close()
        except OSError as error:
            text = f"the cluster at {self.address} is out of reach: {cause_of(error)}"
            raise HiveError(text, fix="start it with `ray start`, or correct `address` under [cluster]") from None

    def _start_driver(self) -> None:
        self.files.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.files.folder / "start.lock"):
            if not self.files.pid_file.live():
                argv = python_command("hive_harness.runtime.cluster", self._hive.home, self.files.folder, self.address)
                env = without_tokens(os.environ, self._hive.token_variables())
                with open(self.files.log, "wb") as log:
                    subprocess.run(
                        argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                    )
