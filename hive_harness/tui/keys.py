"""A screen whose keys come from one list, which is also what its bottom line shows."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from textual import events
from textual.screen import Screen
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Static

from hive_harness.tui.lines import AMBER, FAINT, Span
from hive_harness.tui.widgets import Reader, label, strip

FAR = 10**9
_TIME_TO_READ = 1.5
_SHORT_NAMES = {"escape": "esc", "question_mark": "?", "slash": "/", "pagedown": "pgdn"}


class Key(NamedTuple):
    names: str
    """Textual's names, with spaces between. The first is the one shown."""
    run: Callable[[], object] | None
    """None for a key that the widget in focus handles."""
    meaning: str = ""
    """Empty for a key that the bottom line leaves out."""
    is_general: bool = False
    """It stands on the right, and is the last to go when room is short."""


Item = tuple[Sequence[Span], Callable[[], object] | None]
"""Something in a bar, and what a click on it does."""


class Bar(Widget):
    """One line, with items at both ends. Those that do not fit are left out whole."""

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self._left: Sequence[Item] = ()
        self._right: Sequence[Item] = ()

    def show(self, left: Sequence[Item], right: Sequence[Item]) -> None:
        looks_same = [item[0] for item in (*left, *right)] == [item[0] for item in (*self._left, *self._right)]
        self._left, self._right = left, right
        if not looks_same:
            self.refresh()

    def _items(self) -> list[Item]:
        left, room = list(self._left), self.size.width - sum(map(_width, self._right))
        while left and sum(map(_width, left)) > room:
            left.pop()
        return [*left, ([(" " * (room - sum(map(_width, left))), "")], None), *self._right]

    def render_line(self, y: int) -> Strip:
        return strip([span for spans, _ in self._items() for span in spans], self.size.width, self.rich_style)

    def on_click(self, event: events.Click) -> None:
        end = 0
        for item in self._items():
            if event.x < (end := end + _width(item)):
                if run := item[1]:
                    self.app.call_later(run)
                return


def _width(item: Item) -> int:
    return sum(cell_len(text) for text, _ in item[0])


class Notice(Static):
    """The outcome of the last action, just above the keys. It goes with a key, once there was time to read it."""

    _fading: Timer | None = None
    _since = 0.0

    def pass_over(self) -> None:
        if self.display and time.monotonic() - self._since > _TIME_TO_READ:
            self.show("")

    def show(self, text: str, colour: str = "", seconds: float | None = None) -> None:
        if self._fading:
            self._fading.stop()
        self._fading = self.set_timer(seconds, lambda: self.show("")) if seconds else None
        self.display, self._since = bool(text), time.monotonic()
        if text:
            self.update(label(text).stylize(colour))


class Keyed(Screen[None]):
    AUTO_FOCUS = ""

    def tell(self, text: str, colour: str = "", seconds: float | None = None) -> None:
        for notice in self.query(Notice):
            notice.show(text, colour, seconds)

    def leave(self) -> None:
        if self.app.screen is self:
            self.app.pop_screen()

    def offered(self) -> list[Key]:
        return []

    def update(self) -> None:
        """Called when the hive has changed, and when the screen comes to the front."""
        self.show_keys()

    def on_screen_resume(self) -> None:
        self.update()

    def key_named(self, name: str) -> Key | None:
        return next((key for key in self.offered() if name in key.names.split()), None)

    def show_keys(self) -> None:
        def item(key: Key) -> Item:
            name = key.names.split()[0]
            return [(f" {_SHORT_NAMES.get(name, name)}", f"bold {AMBER}"), (f" {key.meaning} ", FAINT)], key.run

        keys = [key for key in self.offered() if key.meaning]
        for bar in self.query("#keys").results(Bar):
            bar.show([item(key) for key in keys if not key.is_general], [item(key) for key in keys if key.is_general])


def paging(reader: Reader) -> list[Key]:
    return [
        Key("pagedown space", lambda: reader.turn_pages(1)),
        Key("pageup b", lambda: reader.turn_pages(-1)),
        Key("home", lambda: reader.turn(-FAR)),
        Key("end", lambda: reader.turn(FAR)),
    ]


def scrolling(reader: Reader) -> list[Key]:
    """For a reader with no list beside it, which would have the arrows."""
    steps = {"down j": 1, "up k": -1, "G": FAR, "g": -FAR}
    return [*paging(reader), *(Key(names, functools.partial(reader.turn, rows)) for names, rows in steps.items())]
