"""The parts of a screen. Each draws only the rows in view, from spans, so none of Textual's markup applies."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events, on
from textual.app import ComposeResult
from textual.content import Content
from textual.geometry import Size
from textual.screen import Screen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Input, Static

from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted, one_line
from hive_harness.operations import Client
from hive_harness.tui.background import Loader
from hive_harness.tui.content import Row, RowTarget, details_of
from hive_harness.tui.lines import AMBER, CURSOR, FAINT, RED, Details, Span, fitted, flat, paragraph, wrapped

FAR = 10**9
_GAP = "  "
_TIME_TO_READ = 1.5
_SHORT_NAMES = {"escape": "esc", "question_mark": "?", "slash": "/", "pagedown": "pgdn"}


def strip(spans: Iterable[Span], width: int, base: Style) -> Strip:
    """The one way to the screen, so the last place to make text printable."""
    segments = [Segment(flat(text), base + Style.parse(style) if style else base) for text, style in spans]
    return Strip(segments).adjust_cell_length(width, base)


def label(text: str) -> Content:
    """For Textual's own widgets and borders, which would read a plain string as markup."""
    return Content(flat(one_line(text, 1000)))


def text_field(placeholder: str, value: str = "") -> Input:
    field = Input(one_line(value, 2000), placeholder, compact=True)
    field.cursor_blink = False
    return field


class Rows(ScrollView, can_focus=False):
    """A table with a cursor. A heading that starts with `>` is that of a column of numbers."""

    def __init__(self, title: str, headings: Sequence[str] = ()) -> None:
        super().__init__(id=title.lower())
        self._title, self._headings, self._if_empty = title, headings, ""
        self.rows: list[Row] = []
        self._cursor = 0
        self._widths: list[int] = []
        self.border_title = label(title)

    @property
    def target(self) -> RowTarget | None:
        return self.rows[self._cursor].target if self.rows else None

    @property
    def _head(self) -> int:
        return int(bool(self._headings and self.rows))

    def show(self, rows: list[Row], if_empty: str, headings: Sequence[str] = ()) -> None:
        """The cursor stays on what it was on, wherever that has moved. `headings` replace those that it has."""
        if (rows, if_empty) == (self.rows, self._if_empty):
            return
        self._headings = headings or self._headings
        key, keys = self.target and self.target.key, [row.target.key for row in rows]
        cursor = keys.index(key) if key in keys else self._cursor
        has_moved = cursor != self._cursor
        self.rows, self._if_empty, self._cursor = rows, if_empty, max(min(cursor, len(rows) - 1), 0)
        columns = zip(*([text for text, _ in row.cells] for row in rows), strict=True)
        self._widths = [max(cell_len(flat(text)) for text in column) for column in columns]
        for number, heading in enumerate(self._headings if rows else ()):
            self._widths[number] = max(self._widths[number], len(heading.lstrip(">")))
        self.border_title = label(f"{self._title} · {len(rows):,}" if rows else self._title)
        self.set_class(bool(rows), "-filled")
        self.virtual_size = Size(0, max(len(rows), 1) + self._head)
        self.refresh()
        if has_moved:
            self.call_after_refresh(self._reveal)

    def move(self, steps: int) -> bool:
        """Tells whether the cursor could move."""
        before, self._cursor = self._cursor, max(min(self._cursor + steps, len(self.rows) - 1), 0)
        self._reveal()
        self.refresh()
        return self._cursor != before

    def go_to(self, key: str) -> None:
        self.move(next((n for n, row in enumerate(self.rows) if row.target.key == key), self._cursor) - self._cursor)

    def _reveal(self) -> None:
        space = max(self.size.height - self._head, 1)
        top = max(min(self.scroll_offset.y, self._cursor), self._cursor - space + 1)
        self.scroll_to(y=top, animate=False, immediate=True)

    def move_to(self, click: events.Click) -> bool:
        """Tells whether the click was on a row."""
        offset = click.get_content_offset(self)
        number = offset.y - self._head + self.scroll_offset.y if offset is not None and offset.y >= self._head else FAR
        if is_row := number < len(self.rows):
            self.move(number - self._cursor)
        return is_row

    def render_line(self, y: int) -> Strip:
        width, base = self.scrollable_content_region.width, self.rich_style
        number = y - self._head + self.scroll_offset.y
        if not self.rows:
            return strip([("" if y else f" {self._if_empty}", FAINT)], width, base)
        if y < self._head:
            headings = [(heading.lstrip(">"), FAINT) for heading in self._headings]
            return strip([(" ", ""), *self._laid_out(headings, "", width - 2)], width, base)
        if number >= len(self.rows):
            return strip([], width, base)
        is_chosen, is_active = number == self._cursor, self.has_class("-active")
        mark = ("▌" if is_active else "▏", AMBER if is_active else FAINT) if is_chosen else (" ", "")
        spans = self._laid_out(self.rows[number].cells, self.rows[number].aside, width - 2)
        return strip([mark, *spans], width, base + Style(bgcolor=CURSOR) if is_chosen and is_active else base)

    def _laid_out(self, cells: Sequence[Span], aside: str, width: int) -> list[Span]:
        spans, left = [], width
        for number, (text, style) in enumerate(cells[:-1]):
            space = min(self._widths[number], max(width // 4, 11))
            shown = fitted(flat(text), space)
            padding = " " * (space - cell_len(shown))
            is_number = self._headings and self._headings[number].startswith(">")
            spans.append(((padding + shown if is_number else shown + padding) + _GAP, style))
            left -= space + len(_GAP)
        # A long subject must leave some space for what the agent is doing about it.
        last = fitted(flat(cells[-1][0]), max(left - min(cell_len(aside) + len(_GAP) * bool(aside), left // 2), 0))
        aside = f"{_GAP}{aside}" if last and aside else aside
        return [*spans, (last, cells[-1][1]), (fitted(flat(aside), max(left - cell_len(last), 0)), FAINT)]


class Reader(ScrollView, can_focus=False):
    """Loads and shows the details of a target. One that grows is followed, unless the user has scrolled back."""

    def __init__(self, client: Client, name: str = "reader", target: RowTarget | None = None) -> None:
        super().__init__(id=name)
        self._client, self._wanted, self._loader = client, target, Loader(self)
        self._shown_key: str | None = None
        self._details = Details("", [])
        self._pending: Details | None = None
        self._rows: list[tuple[Span, ...]] = []
        self._wrapped_to = -1
        self._is_following = False
        self.has_shown_the_end = False

    def on_mount(self) -> None:
        self.load(self._wanted)

    def load(self, target: RowTarget | None) -> None:
        self._wanted = target
        if target:
            self._loader.ask(partial(details_of, self._client, target), partial(self._receive, target.key))
        else:
            self._shown_key = None
            self._show(Details("", []))

    def _receive(self, key: str, found: Details | HiveError) -> None:
        if not self._wanted or key != self._wanted.key:
            return
        details = Details("Cannot be read", paragraph(str(found), RED)) if isinstance(found, HiveError) else found
        is_same, self._shown_key = key == self._shown_key, key
        if is_same and details == self._details:
            return
        if is_same and details.from_end and not self._is_following:
            # Old lines fall off its top, which would move the text that is being read.
            self._pending = details
            self._show_position()
        else:
            self._show(details, keep_place=is_same)

    def _show(self, details: Details, *, keep_place: bool = False) -> None:
        self._details, self._pending, self.has_shown_the_end = details, None, False
        self.border_title = label(details.title)
        if not keep_place:
            self.scroll_to(y=0, animate=False, immediate=True)
        self._is_following, self._wrapped_to = details.from_end, -1
        self._wrap()

    @on(events.Resize)
    def _wrap(self) -> None:
        width, is_following = self.scrollable_content_region.width, self._is_following
        if width != self._wrapped_to:
            self._rows = [row for line in self._details.lines for row in wrapped(line, width)] if width else []
            self._wrapped_to = width
        self.virtual_size = Size(0, max(len(self._rows), 1))
        if is_following:
            self.scroll_to(y=self._last_top, animate=False, immediate=True, force=True)
        self._is_following = is_following
        self._show_position()
        self.refresh()

    @property
    def _last_top(self) -> int:
        return max(len(self._rows) - self.size.height, 0)

    def scroll_rows(self, rows: int) -> None:
        self.scroll_to(y=max(min(self.scroll_offset.y + rows, self._last_top), 0), animate=False, immediate=True)

    def scroll_pages(self, pages: int) -> None:
        self.scroll_rows(pages * max(self.size.height - 1, 1))

    def page_keys(self, down: str = "pagedown", up: str = "pageup") -> list["Key"]:
        return [Key(down, partial(self.scroll_pages, 1)), Key(up, partial(self.scroll_pages, -1))]

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._is_following = self._details.from_end and round(new_value) >= self._last_top
        if self._is_following and self._pending:
            self._show(self._pending, keep_place=True)
        self._show_position()

    def _show_position(self) -> None:
        below = self._last_top - self.scroll_offset.y
        place = f"↓ {counted(below, 'more line')}" if below > 0 and not self._is_following else ""
        self.border_subtitle = label(f"{place} · end follows" if place and self._details.from_end else place)

    def render_line(self, y: int) -> Strip:
        number = y + self.scroll_offset.y
        self.has_shown_the_end |= number == len(self._rows) - 1
        spans = self._rows[number] if number < len(self._rows) else ()
        return strip(spans, self.scrollable_content_region.width, self.rich_style)


class Key(NamedTuple):
    names: str  # Textual's names, with spaces between. The first is the one shown.
    run: Callable[[], object] | None  # None for a key that the widget in focus handles.
    meaning: str = ""  # Empty for a key that the bottom line leaves out.
    is_general: bool = False  # It stands on the right, and is the last to go when space is short.


BarItem = tuple[Sequence[Span], Callable[[], object] | None]
"""Something in a bar, and what a click on it does."""


class Bar(Widget):
    """One line, with items at both ends. Those that do not fit are left out whole."""

    _left: Sequence[BarItem] = ()
    _right: Sequence[BarItem] = ()

    def show(self, left: Sequence[BarItem], right: Sequence[BarItem]) -> None:
        self._left, self._right = left, right
        self.refresh()

    def _items(self) -> list[BarItem]:
        left, space = list(self._left), self.size.width - sum(map(width_of, self._right))
        while left and sum(map(width_of, left)) > space:
            left.pop()
        return [*left, ([(" " * (space - sum(map(width_of, left))), "")], None), *self._right]

    def render_line(self, y: int) -> Strip:
        return strip([span for spans, _ in self._items() for span in spans], self.size.width, self.rich_style)

    def on_click(self, event: events.Click) -> None:
        end = 0
        for item in self._items():
            if event.x < (end := end + width_of(item)):
                if run := item[1]:
                    self.app.call_later(run)
                return


def width_of(item: BarItem) -> int:
    return sum(cell_len(text) for text, _ in item[0])


class Notice(Static):
    """The outcome of the last action, just above the keys. It goes with a key, once there was time to read it."""

    _fading: Timer | None = None
    _since = 0.0

    def hide_if_read(self) -> None:
        if self.display and time.monotonic() - self._since > _TIME_TO_READ:
            self.show("")

    def show(self, text: str, colour: str = "", seconds: float | None = None) -> None:
        if self._fading:
            self._fading.stop()
        self._fading = self.set_timer(seconds, lambda: self.show("")) if seconds else None
        self.display, self._since = bool(text), time.monotonic()
        if text:
            self.update(label(text).stylize(colour))


class KeyScreen(Screen[None]):
    """A screen whose keys come from one list, which is also what its bottom line shows."""

    AUTO_FOCUS = ""

    def __init__(self, *contents: Widget) -> None:
        super().__init__()
        self.contents, self.notice, self._keys = list(contents), Notice(), Bar(id="keys")

    def compose(self) -> ComposeResult:
        return [*self.contents, self.notice, self._keys]

    def leave(self) -> bool:
        if is_in_front := self.app.screen is self:
            self.app.pop_screen()
        return is_in_front

    def offered(self) -> Iterable[Key]:
        return []

    def update(self) -> None:
        """Called when the hive has changed, and when the screen comes to the front."""
        self.show_keys()

    def on_screen_resume(self) -> None:
        self.update()

    def key_named(self, name: str) -> Key | None:
        return next((key for key in self.offered() if name in key.names.split()), None)

    def show_keys(self) -> None:
        def item(key: Key) -> BarItem:
            name = key.names.split()[0]
            return [(f" {_SHORT_NAMES.get(name, name)}", f"bold {AMBER}"), (f" {key.meaning} ", FAINT)], key.run

        keys = [key for key in self.offered() if key.meaning]
        self._keys.show([item(k) for k in keys if not k.is_general], [item(k) for k in keys if k.is_general])


def movement_keys(reader: Reader, move: Callable[[int], object]) -> list[Key]:
    """The page keys scroll the reader, and the arrows call `move`."""
    steps = {"down j": 1, "up k": -1, "G": FAR, "g": -FAR}
    return [
        *reader.page_keys("pagedown space", "pageup b"),
        Key("home", partial(reader.scroll_rows, -FAR)),
        Key("end", partial(reader.scroll_rows, FAR)),
        *(Key(names, partial(move, rows)) for names, rows in steps.items()),
    ]
