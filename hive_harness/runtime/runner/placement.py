"""Where an agent's turns run: at home, or on a node. The cluster's code is loaded only for an agent that needs it."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from hive_harness.agents.definition import Agent, traits_of
from hive_harness.base import platforms
from hive_harness.base.errors import HiveError
from hive_harness.mail.turns import Ending, Work
from hive_harness.parts import Parts
from hive_harness.runtime.branches import check_base, worktree_of
from hive_harness.runtime.cluster import NODE_LOST, LostError
from hive_harness.runtime.launch import environment
from hive_harness.runtime.runner.host import AgentHost
from hive_harness.runtime.runner.turn_limits import End
from hive_harness.store.events import AgentPlaced
from hive_harness.store.layout import HARNESS
from hive_harness.work.repository import Repository

if TYPE_CHECKING:
    from hive_harness.runtime.cluster.agent import Room

_LOOK_FOR_WAITS_EVERY = 0.25
_SHORTEST_PAUSE = 0.1


def lost(agent: Agent, error: HiveError) -> End:
    """It is nobody's fault, so no attempt is counted."""
    return End(Ending.STOPPED, error.text, max(agent.settings.retry_delay, _SHORTEST_PAUSE), cause=NODE_LOST)


class Placement:
    def __init__(self, hive: Parts, agent_id: str, host: AgentHost, socket: str) -> None:
        self._hive, self._id, self._host, self._socket = hive, agent_id, host, socket
        self._room: Room | None = None

    def prepare(self, agent: Agent, work: Work | None, cancelled: Callable[[], bool]) -> None:
        """Get the place of the next turn ready, with its worktree. Raises HiveError."""
        if agent.runs_on:
            try:
                return self._prepare_node(agent, work, cancelled)
            except BaseException:
                self.leave()
                raise
        self.leave()
        self._move_to(None)
        if agent.worktree:
            worktree_of(self._hive, agent).prepare(environment(self._hive, agent), cancelled, catch_up=True)
            self._check_base(agent, cancelled)
        return None

    def _check_base(self, agent: Agent, cancelled: Callable[[], bool]) -> None:
        if traits_of(agent).gated:
            check_base(self._hive, agent, cancelled)

    def _prepare_node(self, agent: Agent, work: Work | None, cancelled: Callable[[], bool]) -> None:
        from hive_harness.runtime.cluster.agent import RemoteAgent, Room

        hive, host = self._hive, self._host
        room = self._room = Room(hive, agent, hive.activity.of(self._id))
        if not host.remote or host.remote.is_lost:
            self._disconnect()
            host.shut_down()
            # Or the driver, if this process starts it, would count as a process of the agent's, and be ended with it.
            platforms.adopt_orphans(False)
            worktree_of(hive, agent).retire()
            room.wait_for_fit(cancelled)
            start = agent.member_of.base if agent.member_of else "HEAD"
            Repository.around(agent.cwd).ensure_branch(agent.integration_branch, start)
        self._check_base(agent, cancelled)  # Before the turn takes its room, which that check may need.
        node = room.reserve(cancelled)
        if not (host.remote and host.remote.serves(agent, node)):
            self._disconnect()
            host.remote = RemoteAgent(hive, agent, node, self._socket, cancelled)
        mail = [message.body for message in work.messages] if work else []
        host.remote.prepare(agent, mail, cancelled, has_moved=hive.activity.of(self._id).node != node.name)
        self._move_to(node.name)
        hive.remote_worktrees[self._id] = host.remote.worktree

    def _move_to(self, node: str | None) -> None:
        """A session is in the files of the machine that had it."""
        if (state := self._hive.activity.of(self._id)).node != node:
            if state.session or state.parked:
                self._host.drop_session(f"its session is on {state.node or 'the machine of the hive'}")
            self._hive.journal.append(AgentPlaced(kind="agent_placed", actor=HARNESS, agent=self._id, node=node))

    def follow(self, seconds: float) -> float:
        """Hold room on the node only while the turn works. Gives the seconds after which to look again."""
        if not self._room:
            return seconds
        with contextlib.suppress(OSError):
            turn = self._hive.activity.of(self._id).turn
            is_merging = any(request["actor"] == self._id for request in self._hive.merge_queue.pending())
            self._room.hold(not (is_merging or (turn and turn.awaited)))
        return min(seconds, _LOOK_FOR_WAITS_EVERY)

    def finish(self, agent: Agent, end: End) -> End:
        """Call it after the save. Gives the ending that the turn should have: it is done only if all has come home."""
        try:
            if self._host.remote:
                self._host.remote.finish_turn()
        except LostError as error:
            return lost(agent, error) if end.ending in (Ending.DONE, Ending.FAILED, Ending.FAULT) else end
        finally:
            self._release()
        return end

    def leave(self) -> None:
        """Leave nothing running on a node."""
        self._disconnect()
        self._release()
        platforms.adopt_orphans()

    def _release(self) -> None:
        room, self._room = self._room, None
        if room:
            room.hold(False)

    def _disconnect(self) -> None:
        if remote := self._host.remote:
            self._hive.remote_worktrees.pop(self._id, None)
            self._host.shut_down()
            self._host.remote = None
            remote.close()
