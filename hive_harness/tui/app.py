"""The application: it passes snapshots to the screen in front, and keys to that screen's list of them."""

import inspect
from typing import ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.theme import Theme

from hive_harness.hive import Hive
from hive_harness.tui import lines
from hive_harness.tui.background import from_any_thread
from hive_harness.tui.feed import Feed
from hive_harness.tui.keys import Keyed, Notice
from hive_harness.tui.screens import Main
from hive_harness.tui.snapshot import Snapshot
from hive_harness.tui.steering import Steering

_THEME = Theme(
    "hive",
    primary=lines.AMBER,
    foreground=lines.INK,
    background=lines.PAPER,
    surface=lines.PAPER,
    panel=lines.CURSOR,
    error=lines.RED,
    variables={"rule": lines.RULE, "faint": lines.FAINT},
)


class Top(App[None]):
    TITLE = "hive top"
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit")]

    def __init__(self, hive: Hive) -> None:
        super().__init__()
        self.register_theme(_THEME)
        self.theme, self.animation_level = _THEME.name, "none"
        self.HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (132, "-wide")]
        self.VERTICAL_BREAKPOINTS = [(0, "-short"), (40, "-tall")]
        self.snapshot = Snapshot()
        self._hive = hive
        self._feed = Feed(hive)

    def get_default_screen(self) -> Screen[None]:
        return Main(self._hive, Steering(self, self._hive, lambda: self.snapshot), lambda: self.snapshot)

    def on_mount(self) -> None:
        self._feed.start(from_any_thread(self, self._collect))

    def on_unmount(self) -> None:
        self._feed.stop()

    def _collect(self) -> None:
        self.snapshot = self._feed.collect()
        if isinstance(self.screen, Keyed):
            self.screen.update()

    async def on_event(self, event: events.Event) -> None:
        # Keys are run here, one after the other. Left to bubble up through the widgets, the text that follows an `s`
        # could reach the list as commands before the dialog is open.
        if isinstance(event, events.Key) and not event.is_forwarded and isinstance(screen := self.screen, Keyed):
            for notice in screen.query(Notice):
                notice.pass_over()
            if (key := screen.key_named(event.key)) and key.run:
                if inspect.isawaitable(opening := key.run()) and self.screen is not screen:
                    await opening
                screen.show_keys()
                return
        await super().on_event(event)
