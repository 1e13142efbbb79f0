"""The desk's calls for memory. `Desk` inherits them."""

from typing import TYPE_CHECKING, Any

from hive_harness.base.errors import HiveError
from hive_harness.hive import Hive
from hive_harness.store.layout import HUMAN

if TYPE_CHECKING:
    from hive_harness.runtime.desk import Caller


class MemoryCalls:
    _hive: Hive
    _caller: "Caller"

    def _whose(self, name: str | None, how_to_name: str) -> str:
        """The named agent, else the caller, else the only agent there is."""
        if name is not None or self._caller.id != HUMAN:
            return self._hive.roster.named(self._caller.id if name is None else name).id
        ids = [agent.id for agent in self._hive.roster.all() if not agent.archived]
        if not ids:
            raise HiveError("there is no agent yet; add one with `hive agent add`")
        if len(ids) > 1:
            raise HiveError(f"say whose memory with {how_to_name}: {', '.join(ids)}")
        return ids[0]

    def memory_add(self, text: str, name: str | None = None) -> dict[str, Any]:
        me = self._caller.id
        with self._hive.call():
            agent_id = self._whose(name, "--agent ID")
            if me not in (HUMAN, agent_id):
                raise HiveError(f"{me} may add only to its own memory, which the whole team can search; drop --agent")
            return {"agent": agent_id, "path": self._hive.memory.add(text, agent_id, me)}

    def memory_search(self, query: str, name: str | None = None, limit: int = 10) -> list[dict[str, Any]]:
        try:
            return [hit.to_dict() for hit in self._hive.memory.search(query, name, limit, self._caller.note)]
        finally:
            # This may be an agent's runner, which lives on.
            self._hive.memory.release()

    def memory_wake_up(self, name: str | None = None, about: str = "") -> dict[str, Any]:
        agent_id = self._whose(name, "its ID")
        return {"agent": agent_id, "text": self._hive.memory.wake_up(agent_id, about)}

    def memory_mine(self) -> dict[str, Any]:
        return self._hive.memory.mine(tell=self._caller.note).to_dict()
