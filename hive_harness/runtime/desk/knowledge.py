"""State and memory."""

from typing import Any

from hive_harness.agents.state import value_of
from hive_harness.base.errors import HiveError
from hive_harness.base.jsonc import Json
from hive_harness.runtime.desk.counter import Counter
from hive_harness.store.layout import HUMAN


class KnowledgeDesk(Counter):
    def state(self, name: str | None) -> Json:
        return self._hive.state.values(self._owner(name))

    def state_get(self, key: str, name: str | None) -> Any:
        return self._hive.state.get(key, self._owner(name))

    def state_set(self, key: str, text: str, name: str | None) -> None:
        with self._hive.call():
            self._hive.state.set(key, value_of(text), self._owner(name, to_write=True), self._me)

    def state_unset(self, key: str, name: str | None) -> bool:
        with self._hive.call():
            return self._hive.state.unset(key, self._owner(name, to_write=True), self._me)

    def memory_add(self, text: str, name: str | None) -> str:
        return self._hive.memory.add(text, self._required(self._owner(name, to_write=True)), self._me)

    def memory_search(self, query: str, name: str | None, limit: int) -> list[Json]:
        try:
            return [dict(hit.to_dict()) for hit in self._hive.memory.search(query, name, limit, self._caller.note)]
        finally:
            self._hive.memory.release()  # A runner may live for hours.

    def memory_wake_up(self, name: str | None) -> str:
        return self._hive.memory.wake_up(self._required(self._owner(name)))

    def _owner(self, name: str | None, *, to_write: bool = False) -> str | None:
        """The agent that a call is about: the one named, else the caller."""
        own = None if self._me == HUMAN else self._me
        owner = self._hive.roster.named(name).id if name else own
        if to_write and self._me not in (HUMAN, owner):
            raise HiveError(f"{self._me} cannot write for {owner}", fix=f"leave out --agent, or ask {owner} by mail")
        return owner

    @staticmethod
    def _required(owner: str | None) -> str:
        if not owner:
            raise HiveError("each agent has its own memory", fix="name the agent (`hive agent list` shows the ids)")
        return owner
