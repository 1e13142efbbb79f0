"""The main screen, and one row's document on a screen of its own."""

import functools
from collections.abc import Callable

from textual.app import ComposeResult

from hive_harness.hive import Hive
from hive_harness.tui.dialogs import Help
from hive_harness.tui.keys import Bar, Item, Key, Keyed, Notice, scrolling
from hive_harness.tui.lines import AMBER, FAINT, GREEN, INK, PAPER, RED
from hive_harness.tui.pages import HivePage, MailPage, MemoryPage, Page, TasksPage
from hive_harness.tui.snapshot import Snapshot
from hive_harness.tui.steering import Steering
from hive_harness.tui.tables import money
from hive_harness.tui.targets import AGENT, Target
from hive_harness.tui.widgets import Reader, Rows


class Main(Keyed):
    def __init__(self, hive: Hive, steering: Steering, snapshot: Callable[[], Snapshot]) -> None:
        super().__init__()
        self._hive, self._steering, self._snapshot = hive, steering, snapshot
        self._tabs, self._memory = Bar("tabs"), MemoryPage(hive)
        self._pages: list[Page] = [HivePage(hive), MailPage(hive), TasksPage(hive), self._memory]
        self.page = self._pages[0].add_class("-front")

    def compose(self) -> ComposeResult:
        yield self._tabs
        yield from self._pages
        yield Notice()
        yield Bar("keys")

    def update(self) -> None:
        snapshot = self._snapshot()
        self.page.update(snapshot)
        self._tabs.show([self._tab(page, snapshot) for page in self._pages], self._state(snapshot))
        self.show_keys()

    def _tab(self, page: Page, snapshot: Snapshot) -> Item:
        number = self._pages.index(page)
        count = (len(snapshot.alerts), len(snapshot.unread), 0, 0)[number]
        spans = [(f" {number + 1} ", FAINT), (f"{page.title} ", INK), (f"({count:,}) " * bool(count), f"bold {AMBER}")]
        if page is self.page:
            spans = [(text, f"bold {PAPER} on {AMBER}") for text, _ in spans]
        return [(" ", ""), *spans], functools.partial(self._turn_to, page)

    def _state(self, snapshot: Snapshot) -> list[Item]:
        if not snapshot.edition:
            return [([("reading the hive… ", FAINT)], None)]
        spent = money(snapshot.spent)
        state = [("● ", GREEN), ("up ", FAINT)] if snapshot.supervisor else [("○ down: u starts ", RED)]
        start = None if snapshot.supervisor else self._steering.start_supervisor
        return [([("" if spent == "-" else f"{spent}  ", "")], None), (state, start)]

    def _turn_to(self, page: Page) -> None:
        self.page.remove_class("-front")
        self.page = page.add_class("-front")
        self.set_focus(self._memory.field if page is self._memory and not self._memory.field.value else None)
        self.update()

    def _search(self) -> None:
        self._turn_to(self._memory)
        self.set_focus(self._memory.field)

    def offered(self) -> list[Key]:
        if self.focused:
            leave = functools.partial(self.set_focus, None)
            return [Key("enter down tab", leave, "to the notes"), Key("escape", leave, "leave the field")]
        target, here = self.page.rows.target, self._pages.index(self.page)
        steps = {"left": here - 1, "right": (here + 1) % len(self._pages)} | {str(n + 1): n for n in range(4)}
        return [
            *self._opening(target),
            *self._steering.keys_for(target),
            *self.page.offered(),
            *(Key(name, functools.partial(self._turn_to, self._pages[number])) for name, number in steps.items()),
            Key("slash", self._search, "search" if self.page is self._memory else ""),
            Key("question_mark", lambda: self.app.push_screen(Help(self._hive)), "keys", is_general=True),
            Key("q", self.app.exit, "quit", is_general=True),
        ]

    def _opening(self, target: Target | None) -> list[Key]:
        if not target:
            return []

        def zoom() -> object:
            return self.app.push_screen(Zoom(self._hive, self._steering, self._snapshot, target))

        if self._steering.is_waiting(target):
            # Not `y`: a key that is held down must not approve one call after another.
            return [Key("enter a", zoom, "review and approve")]
        return [Key("enter", zoom, "" if self.page is self._pages[0] else "open")]

    def on_rows_clicked(self, event: Rows.Clicked) -> None:
        self.set_focus(None)
        self.page.choose(event.rows)
        if event.twice and (key := self.key_named("enter")) and key.run:
            key.run()

    def on_descendant_focus(self) -> None:
        self.show_keys()

    def on_descendant_blur(self) -> None:
        self.show_keys()


class Zoom(Keyed):
    """Stays on its target whatever moves in the lists, so it is the only place where a call can be approved."""

    def __init__(self, hive: Hive, steering: Steering, snapshot: Callable[[], Snapshot], target: Target) -> None:
        super().__init__()
        self._steering, self._target, self._reader = steering, target, Reader(hive)
        self._snapshot, self._edition = snapshot, 0

    def compose(self) -> ComposeResult:
        yield self._reader
        yield Notice()
        yield Bar("keys")

    def update(self) -> None:
        if self._target.kind == AGENT or self._edition != self._snapshot().edition:
            self._edition = self._snapshot().edition
            self._reader.load(self._target)
        self.show_keys()

    def offered(self) -> list[Key]:
        verdicts = [
            Key("y", functools.partial(self._approve, always=False), "approve"),
            Key("A", functools.partial(self._approve, always=True), "approve always"),
        ]
        return [
            *(verdicts if self._steering.is_waiting(self._target) else []),
            *self._steering.keys_for(self._target, self.leave),
            *scrolling(self._reader),
            Key("escape", self.leave, "back", is_general=True),
            Key("q", self.app.exit, "quit", is_general=True),
        ]

    def _approve(self, *, always: bool) -> None:
        if self._reader.has_shown_the_end:
            self.leave()
            self._steering.approve(self._target, always=always)
        else:
            self._reader.turn_pages(1)
            self.tell("Not approved yet: there was more to see. Read on, or press end.", AMBER, seconds=4)
