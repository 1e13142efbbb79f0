"""The runner's side of an agent that works on a node."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hive_harness.agents.activity import State
from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.base.errors import HiveError
from hive_harness.base.files import write_atomic
from hive_harness.mail.drafts import parse_file, read_draft
from hive_harness.mail.earlier_drafts import is_markdown
from hive_harness.parts import Parts
from hive_harness.providers import Host, Launch, Provider, ToolCall, load_provider
from hive_harness.runtime.branches import bring_home
from hive_harness.runtime.cluster import LostError
from hive_harness.runtime.cluster.client import Cluster
from hive_harness.runtime.cluster.commits import Source
from hive_harness.runtime.cluster.files import SentFiles
from hive_harness.runtime.cluster.needs import Node, needs_of, require_movable
from hive_harness.runtime.cluster.node.agent import NodeAgent
from hive_harness.runtime.cluster.origin import origin_of
from hive_harness.runtime.cluster.provider import remote_provider
from hive_harness.runtime.cluster.requests import Reserve
from hive_harness.runtime.cluster.tunnel import HomeEnd
from hive_harness.runtime.cluster.worktree import RemoteWorktree
from hive_harness.runtime.launch import own_variables
from hive_harness.store.events import AgentChanged
from hive_harness.store.layout import HARNESS, outbox_of
from hive_harness.work.repository import Repository

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from hive_harness.permissions import PermissionResult
    from hive_harness.runtime.gate.policy import SentPolicy

_TIME_TO_END = 10


class Room:
    """A turn's room on the cluster. It is given up while the turn waits, as what it waits for may need it."""

    def __init__(self, hive: Parts, agent: Agent, state: State) -> None:
        """Raises FaultError."""
        require_movable(agent)
        self._cluster, self._agent, self._is_fallback = Cluster(hive), agent, bool(state.fallback)
        self._request = Reserve(needs_of(agent, own_variables(agent)), state.node, bool(state.session or state.parked))
        self._held: Connection | None = None

    def wait_for_fit(self, cancelled: Callable[[], bool]) -> None:
        self._reserve(self._request._replace(only_ask=True), cancelled)
        self.hold(False)

    def reserve(self, cancelled: Callable[[], bool]) -> Node:
        node = self._reserve(self._request, cancelled)
        self._request = self._request._replace(last_node=node.name, has_session=True)
        return node

    def _reserve(self, request: Reserve, cancelled: Callable[[], bool]) -> Node:
        """A fallback that fits nowhere is passed over, like one that is not installed."""
        agent_id = self._agent.id
        node, self._held = self._cluster.reserve(request, agent_id, agent_id, cancelled, must_fit=self._is_fallback)
        return node

    def hold(self, is_needed: bool) -> None:
        """It is not waited for again: by then the agent has its answer, and has gone on."""
        if self._held and not is_needed:
            self._held.close()
            self._held = None
        elif is_needed and not self._held:
            with contextlib.suppress(HiveError, ConnectionError):
                self._held = self._cluster.ask(self._request)


class RemoteAgent:
    """One node process, which lasts from turn to turn. Its methods raise LostError, unless they only clean up."""

    def __init__(self, hive: Parts, agent: Agent, node: Node, socket: str, cancelled: Callable[[], bool]) -> None:
        self._hive, self._id, self.node, self._cwd = hive, agent.id, node, agent.cwd
        project, self._tunnel, self._files = Repository.around(agent.cwd), HomeEnd(socket), SentFiles(hive, agent.id)
        origin, home = origin_of(hive, project), _Home(hive, agent.id, node.name, self._files)
        self._peer = Cluster(hive).connect(node, home=home, socket=self._tunnel)
        self._peer.served["commits"] = Source(project.folder)
        self._there: NodeAgent = self._peer.calls("work")
        self.worktree = RemoteWorktree(hive, agent, project, self._peer)
        self.workdir = self._root = ""
        threading.Thread(target=self._close_tunnel_when_lost, daemon=True).start()
        try:
            self._peer.calls("process", cancelled).start(NodeAgent, origin, agent.id)
        except BaseException:
            self._peer.close()
            raise

    def _close_tunnel_when_lost(self) -> None:
        """So that a call which waits for a reply sees that its caller has left."""
        self._peer.closed.wait()
        self._tunnel.close()

    @property
    def is_lost(self) -> bool:
        return self._peer.closed.is_set()

    def serves(self, agent: Agent, node: Node) -> bool:
        return not self.is_lost and (self.node.id, self._cwd) == (node.id, agent.cwd)

    def prepare(self, agent: Agent, mail: Iterable[str], cancelled: Callable[[], bool], *, has_moved: bool) -> None:
        """Get the node ready for a turn. `has_moved` says that the agent's last turn was elsewhere."""
        copies = self._files.changed(agent)
        self.workdir, self._root = self.worktree.prepare_there(agent, mail, copies, cancelled, has_moved=has_moved)

    def provider(self, agent: Agent, launch: Launch, host: Host, session_id: str | None) -> Provider:
        """Of the launch, only the prompt travels. The node makes the rest from its own folders and variables."""
        places = {str(workdir_of(self._hive.layout, agent)): self.workdir, str(self._hive.root): self._root}
        places |= {path: f"{self._root}/{place}" for path, place in self._files.skills.items()}
        prompt = _with_places(launch.system_prompt, places)
        kind = load_provider(agent.provider)
        return remote_provider(kind, self._peer, host, lambda: self._there.open_provider(prompt, session_id))

    def check(self, call: ToolCall, policy: "SentPolicy") -> "PermissionResult":
        return self._there.check(call, policy)

    def describe_folder(self) -> str:
        return self._there.describe_folder()

    def finish_turn(self) -> None:
        """Take what the agent has written in its own folder. Its work must be home by now, as mail may tell of it."""
        self._there.finish_turn()

    def end_processes(self) -> None:
        with contextlib.suppress(LostError):
            self._there.end_processes()

    def close(self) -> None:
        """Returns once nothing of the agent is left on the node, if that is in reach."""
        self._peer.close(_TIME_TO_END)


class _Home:
    """Served to the node."""

    def __init__(self, hive: Parts, agent_id: str, node: str, files: SentFiles) -> None:
        self._hive, self._id, self._node, self._files = hive, agent_id, node, files

    def log(self, change: str) -> None:
        text = f"{change}, on {self._node}"
        self._hive.journal.append(AgentChanged(kind="worktree_changed", actor=HARNESS, agent=self._id, change=text))

    def post(self, name: str, data: bytes) -> None:
        """Mail that was written in the middle of a turn. It may tell of the work, so that comes home first."""
        may_answer = True
        with contextlib.suppress(HiveError):  # The router says what is wrong with the file.
            draft = read_draft(parse_file(data, is_markdown=is_markdown(name)))
            may_answer = self._hive.post.is_answer(self._id, draft, waiting=False)
        bring_home(self._hive, self._id, may_answer=may_answer)
        self.put_in_outbox(name, data)

    def put_in_outbox(self, name: str, data: bytes) -> None:
        path = Path(self._hive.layout.path(outbox_of(self._id)), os.path.basename(name))
        write_atomic(path.with_name(f"{os.urandom(3).hex()}-{path.name}") if path.exists() else path, data)

    def take_back(self, name: str, before: bytes, after: bytes) -> None:
        if not self._files.take_back(name, before, after):
            copy = self._hive.layout.agent_run(self._id) / f"{os.urandom(3).hex()}-{name}"
            write_atomic(copy, after)
            self.log(f"has its {name} kept in {copy}, as that file was edited in the hive while it changed it")

    def ended(self, agent_ids: list[str]) -> list[str]:
        """Those of them whose folders on the node are of no more use."""
        return [key for key in agent_ids if not (agent := self._hive.roster.find(key)) or agent.archived]


def _with_places(text: str, places: Mapping[str, str]) -> str:
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(rf"(?<![\w/.-])(?:{pattern})(?![\w-])", lambda found: places[found[0]], text)
