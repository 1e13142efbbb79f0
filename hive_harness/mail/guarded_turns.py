"""Turns that begin or end while the user's git has frozen the hive."""

from typing import Any, Unpack

from hive_harness.agents.activity import OpenTurn
from hive_harness.base.files import dump_json, read_cache, remove, write_atomic
from hive_harness.mail.turns import Ending, Turns, Work
from hive_harness.store.events import CommitRange
from hive_harness.store.pid_file import PidFile
from hive_harness.store.settings import Settings


class GuardedTurns(Turns):
    def __init__(self, folder: str, *parts: Any) -> None:
        """An ending waits in `folder` until it can be logged. `parts` are those of `Turns`."""
        super().__init__(*parts)
        self._folder = folder

    def work(self, agent_id: str, turn: OpenTurn) -> Work:
        """With no mail, the turn stops before it has begun, and is opened again later."""
        with self._journal.locked():
            return Work([]) if self._journal.frozen else super().work(agent_id, turn)

    def end(
        self,
        agent_id: str,
        settings: Settings,
        ending: Ending,
        text: str,
        retry_after: float | None = None,
        **facts: Unpack[CommitRange],
    ) -> None:
        """The first ending counts: a runner that is stopped or killed while it waits has still answered."""
        with self._journal.locked():
            if not (turn := self._activity.of(agent_id).turn):
                return
            path = f"{self._folder}/ending-{turn.id}.json"
            ending, text, retry_after, facts = first = read_cache(path) or (ending, text, retry_after, facts)
            if not self._journal.frozen:
                super().end(agent_id, settings, Ending(ending), text, retry_after, **facts)
                remove(path)
                return
            write_atomic(path, dump_json(first))
            # A runner tries again. The turn of one that is gone is closed by the next supervisor to look at it.
            if PidFile.of_runner(self._journal.layout, agent_id).live():
                self._journal.require_thawed()
