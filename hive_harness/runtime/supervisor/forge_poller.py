"""The supervisor's thread for forges. Until a project or a goal has one, it imports nothing of them, and sleeps."""

import math
from collections.abc import Callable, Set
from typing import TYPE_CHECKING

from hive_harness.base.watch import EVERYTHING
from hive_harness.parts import Parts
from hive_harness.runtime.supervisor.threads import BackgroundThread
from hive_harness.store import forge_settings
from hive_harness.store.layout import SETTINGS

if TYPE_CHECKING:
    from hive_harness.runtime.forge.polling import Polling

_RETRY = 10.0
# Seconds. A goal at work has many events, and none of them needs a look of its own.
_SHORTEST_GAP = 0.2


class ForgePoller(BackgroundThread):
    def __init__(self, hive: Parts, on_alerts: Callable[[], None]) -> None:
        self._hive, self._on_alerts = hive, on_alerts
        self._polling: Polling | None = None
        super().__init__(self._work)

    def notice(self, changed: Set[str], *, has_goal_event: bool) -> None:
        if has_goal_event or SETTINGS in changed or EVERYTHING in changed:
            self.wanted.set()

    def stop(self) -> None:
        """A request that hangs is not waited for. Any step can be cut short."""
        self._join(3)
        self._hive.problems.replace("forge-", [])

    def _work(self) -> None:
        seconds = math.inf
        while not self._stopping.is_set():
            self.wanted.wait(None if seconds == math.inf else max(seconds, 0))
            self.wanted.clear()
            seconds = _RETRY
            with self._hive.problems.reporting("polling", "issues and pull requests"):
                seconds = _RETRY if self._stopping.is_set() or self._hive.journal.frozen else self._step()
            self._stopping.wait(_SHORTEST_GAP)
            seconds -= _SHORTEST_GAP

    def _step(self) -> float:
        tables = forge_settings.tables_in(self._hive.settings.current().projects).values()
        if not self._polling and (any(map(forge_settings.names_forge, tables)) or self._hive.goals.has_links()):
            from hive_harness.runtime.forge.polling import Polling

            self._polling = Polling(self._hive, self._stopping.is_set, self._on_alerts)
        return self._polling.step() if self._polling else math.inf
