"""A list and a pane of text. Each draws only the rows in view, from spans, so none of Textual's markup applies."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted, one_line
from hive_harness.hive import Hive
from hive_harness.tui.background import Latest, attempt
from hive_harness.tui.documents import document_of
from hive_harness.tui.lines import AMBER, CURSOR, FAINT, RED, Document, Span, fitted, flat, paragraph, wrapped
from hive_harness.tui.tables import Row
from hive_harness.tui.targets import Target

_GAP = "  "


def strip(spans: Iterable[Span], width: int, base: Style) -> Strip:
    """The one way to the screen, so the last place to make text printable."""
    segments = [Segment(flat(text), base + Style.parse(style) if style else base) for text, style in spans]
    return Strip(segments).adjust_cell_length(width, base)


def label(text: str) -> Content:
    """For Textual's own widgets and borders, which would read a plain string as markup."""
    return Content(flat(one_line(text, 1000)))


class Rows(ScrollView, can_focus=False):
    """A table with a cursor. A heading that starts with `>` is that of a column of numbers."""

    class Clicked(Message):
        def __init__(self, rows: "Rows", *, twice: bool) -> None:
            super().__init__()
            self.rows, self.twice = rows, twice

    def __init__(self, name: str, title: str, headings: Sequence[str] = (), empty: str = "") -> None:
        super().__init__(id=name)
        self._title, self._headings, self.empty = title, headings, empty
        self.rows: list[Row] = []
        self._cursor = 0
        self._widths: list[int] = []
        self.is_loaded = False
        self.border_title = label(title)

    @property
    def target(self) -> Target | None:
        return self.rows[self._cursor].target if self.rows else None

    @property
    def _head(self) -> int:
        return int(bool(self._headings and self.rows))

    def show(self, rows: list[Row], *, from_top: bool = False) -> None:
        """The cursor stays on what it was on, wherever that has moved."""
        if self.is_loaded and rows == self.rows:
            return
        key, keys = self.target and self.target.key, [row.target.key for row in rows]
        cursor = 0 if from_top else keys.index(key) if key in keys else self._cursor
        has_moved = from_top or cursor != self._cursor
        self.rows, self.is_loaded, self._cursor = rows, True, max(min(cursor, len(rows) - 1), 0)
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
        room = max(self.size.height - self._head, 1)
        top = max(min(self.scroll_offset.y, self._cursor), self._cursor - room + 1)
        self.scroll_to(y=top, animate=False, immediate=True)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or offset.y < self._head:
            return
        if (number := offset.y - self._head + self.scroll_offset.y) < len(self.rows):
            self.move(number - self._cursor)
            self.post_message(self.Clicked(self, twice=event.chain > 1))

    def render_line(self, y: int) -> Strip:
        width, base = self.scrollable_content_region.width, self.rich_style
        number = y - self._head + self.scroll_offset.y
        if not self.rows:
            return strip([(f" {self.empty}" if self.is_loaded and not y else "", FAINT)], width, base)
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
            room = min(self._widths[number], max(width // 4, 11))
            shown = fitted(flat(text), room)
            padding = " " * (room - cell_len(shown))
            is_number = self._headings and self._headings[number].startswith(">")
            spans.append(((padding + shown if is_number else shown + padding) + _GAP, style))
            left -= room + len(_GAP)
        # A long subject must leave some room for what the agent is doing about it.
        last = fitted(flat(cells[-1][0]), max(left - min(cell_len(aside) + len(_GAP) * bool(aside), left // 2), 0))
        aside = f"{_GAP}{aside}" if last and aside else aside
        return [*spans, (last, cells[-1][1]), (fitted(flat(aside), max(left - cell_len(last), 0)), FAINT)]


class Reader(ScrollView, can_focus=False):
    """Loads and shows the document of a target. One that grows is followed, unless the user has scrolled back."""

    def __init__(self, hive: Hive, name: str = "reader") -> None:
        super().__init__(id=name)
        self._hive = hive
        self._loader: Latest[tuple[Target, Document | HiveError]] = Latest(self, self._receive)
        self._wanted: Target | None = None
        self._shown_key: str | None = None
        self._document = Document("", [])
        self._withheld: Document | None = None
        self._rows: list[tuple[Span, ...]] = []
        self._wrapped_to = -1
        self._is_following = False
        self.has_shown_the_end = False

    def load(self, target: Target | None) -> None:
        self._wanted = target
        if target:
            self._loader.ask(lambda: (target, attempt(lambda: document_of(self._hive, target))))
        else:
            self._shown_key = None
            self.show(Document("", []))

    def _receive(self, result: tuple[Target, Document | HiveError] | HiveError) -> None:
        if isinstance(result, HiveError) or not self._wanted or result[0].key != self._wanted.key:
            return
        target, found = result
        document = Document("Cannot be read", paragraph(str(found), RED)) if isinstance(found, HiveError) else found
        is_same, self._shown_key = target.key == self._shown_key, target.key
        if is_same and document == self._document:
            return
        if is_same and document.from_end and not self._is_following:
            # Old lines fall off its top, which would move the text that is being read.
            self._withheld = document
            self._tell_place()
        else:
            self.show(document, keep_place=is_same)

    def show(self, document: Document, *, keep_place: bool = False) -> None:
        self._document, self._withheld, self.has_shown_the_end = document, None, False
        self.border_title = label(document.title)
        if not keep_place:
            self.scroll_to(y=0, animate=False, immediate=True)
        self._is_following, self._wrapped_to = document.from_end, -1
        self._wrap()

    def on_resize(self) -> None:
        self._wrap()

    def _wrap(self) -> None:
        width, is_following = self.scrollable_content_region.width, self._is_following
        if width != self._wrapped_to:
            self._rows = [row for line in self._document.lines for row in wrapped(line, width)] if width else []
            self._wrapped_to = width
        self.virtual_size = Size(0, max(len(self._rows), 1))
        if is_following:
            self.scroll_to(y=self._last_top, animate=False, immediate=True, force=True)
        self._is_following = is_following
        self._tell_place()
        self.refresh()

    @property
    def _last_top(self) -> int:
        return max(len(self._rows) - self.size.height, 0)

    def turn(self, rows: int) -> None:
        self.scroll_to(y=max(min(self.scroll_offset.y + rows, self._last_top), 0), animate=False, immediate=True)

    def turn_pages(self, pages: int) -> None:
        self.turn(pages * max(self.size.height - 1, 1))

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._is_following = self._document.from_end and round(new_value) >= self._last_top
        if self._is_following and self._withheld:
            self.show(self._withheld, keep_place=True)
        self._tell_place()

    def _tell_place(self) -> None:
        below = self._last_top - self.scroll_offset.y
        place = f"↓ {counted(below, 'more line')}" if below > 0 and not self._is_following else ""
        self.border_subtitle = label(f"{place} · end follows" if place and self._document.from_end else place)

    def render_line(self, y: int) -> Strip:
        number = y + self.scroll_offset.y
        self.has_shown_the_end |= number == len(self._rows) - 1
        spans = self._rows[number] if number < len(self._rows) else ()
        return strip(spans, self.scrollable_content_region.width, self.rich_style)
