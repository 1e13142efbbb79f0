"""The application and its screens. It passes snapshots and keys to the screen in front."""

import inspect
from functools import partial
from typing import ClassVar

from textual import events, on
from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.theme import Theme

from hive_harness.operations import Client
from hive_harness.tui.actions import Actions
from hive_harness.tui.background import Refresher, Snapshot, from_any_thread
from hive_harness.tui.content import AGENT, HELP, RowTarget, money
from hive_harness.tui.lines import AMBER, CURSOR, FAINT, GREEN, INK, PAPER, RED, RULE
from hive_harness.tui.pages import HivePage, MailPage, MemoryPage, Page, TasksPage
from hive_harness.tui.widgets import Bar, BarItem, Key, KeyScreen, Reader, Rows, movement_keys

_THEME = Theme(
    "hive",
    primary=AMBER,
    foreground=INK,
    background=PAPER,
    surface=PAPER,
    panel=CURSOR,
    error=RED,
    variables={"rule": RULE, "faint": FAINT},
)


class MainScreen(KeyScreen):
    def __init__(self, hive: Refresher, actions: Actions) -> None:
        self._hive, self._actions, self._tabs, self._memory = hive, actions, Bar("tabs"), MemoryPage(hive)
        self._pages = [HivePage(hive), MailPage(hive), TasksPage(hive), self._memory]
        super().__init__(self._tabs, *self._pages)
        self.page = self._pages[0].add_class("-front")

    def update(self) -> None:
        self.page.update()
        snapshot = self._hive.snapshot
        self._tabs.show([self._tab(page, snapshot) for page in self._pages], self._state(snapshot))
        self.show_keys()

    def _tab(self, page: Page, snapshot: Snapshot) -> BarItem:
        number = self._pages.index(page)
        count = (len(snapshot.overview["alerts"]), len(snapshot.overview["unread"]), 0, 0)[number]
        spans = [(f" {number + 1} ", FAINT), (f"{page.title} ", INK), (f"({count:,}) " * bool(count), f"bold {AMBER}")]
        if page is self.page:
            spans = [(text, f"bold {PAPER} on {AMBER}") for text, _ in spans]
        return [(" ", ""), *spans], partial(self._switch_to, page)

    def _state(self, snapshot: Snapshot) -> list[BarItem]:
        if not snapshot.version:
            return [([("reading the hive… ", FAINT)], None)]
        spent, is_up = money(snapshot.overview["spent"]), snapshot.overview["supervisor_pid"]
        state = [("● ", GREEN), ("up ", FAINT)] if is_up else [("○ down: u starts ", RED)]
        start = None if is_up else self._actions.start_supervisor
        return [([("" if spent == "-" else f"{spent}  ", "")], None), (state, start)]

    def _switch_to(self, page: Page) -> None:
        self.page.remove_class("-front")
        self.page = page.add_class("-front")
        self.set_focus(self._memory.field if page is self._memory and not self._memory.field.value else None)
        self.update()

    def _search(self) -> None:
        self._switch_to(self._memory)
        self.set_focus(self._memory.field)

    def offered(self) -> list[Key]:
        if self.focused:
            leave = partial(self.set_focus, None)
            return [Key("enter down tab", leave, "to the notes"), Key("escape", leave, "leave the field")]
        target, here = self.page.rows.target, self._pages.index(self.page)
        steps = {"left": here - 1, "right": (here + 1) % len(self._pages)} | {str(n + 1): n for n in range(4)}
        return [
            *([self._open_key(target)] if target else []),
            *self._actions.keys_for(target or RowTarget("")),
            *self.page.offered(),
            *(Key(name, partial(self._switch_to, self._pages[number])) for name, number in steps.items()),
            Key("slash", self._search, "search" if self.page is self._memory else ""),
            Key("question_mark", partial(self._open, RowTarget(HELP)), "keys", is_general=True),
            Key("q", self.app.exit, "quit", is_general=True),
        ]

    def _open_key(self, target: RowTarget) -> Key:
        if self._actions.is_waiting(target):
            # Not `y`: a key that is held down must not approve one call after another.
            return Key("enter a", partial(self._open, target), "review and approve")
        return Key("enter", partial(self._open, target), "" if self.page is self._pages[0] else "open")

    def _open(self, target: RowTarget) -> object:
        return self.app.push_screen(DetailsScreen(self._hive, self._actions, target))

    def on_rows_clicked(self, event: Rows.Clicked) -> None:
        self.set_focus(None)
        self.page.choose(event.rows)
        if event.twice and (key := self.key_named("enter")) and key.run:
            key.run()

    @on(events.DescendantFocus)
    @on(events.DescendantBlur)
    def _focus_moved(self) -> None:
        self.show_keys()


class DetailsScreen(KeyScreen):
    """Stays on its target whatever moves in the lists, so it is the only place where a call can be approved."""

    def __init__(self, hive: Refresher, actions: Actions, target: RowTarget) -> None:
        self._hive, self._actions, self._target, self._version = hive, actions, target, hive.snapshot.version
        self._reader = Reader(hive.client, target=target)
        super().__init__(self._reader)

    def update(self) -> None:
        if self._target.kind == AGENT or self._version != self._hive.snapshot.version:
            self._version = self._hive.snapshot.version
            self._reader.load(self._target)
        self.show_keys()

    def offered(self) -> list[Key]:
        verdicts = [
            Key("y", partial(self._approve, always=False), "approve"),
            Key("A", partial(self._approve, always=True), "approve always"),
        ]
        return [
            *(verdicts if self._actions.is_waiting(self._target) else []),
            *self._actions.keys_for(self._target, self.leave),
            *movement_keys(self._reader, self._reader.scroll_rows),
            Key(
                "escape question_mark enter" if self._target.kind == HELP else "escape",
                self.leave,
                "back",
                is_general=True,
            ),
            Key("q", self.app.exit, "quit", is_general=True),
        ]

    def _approve(self, *, always: bool) -> None:
        if self._target.alert and self._reader.has_shown_the_end:
            self.leave()
            self._actions.approve(self._target.alert["approval"], always=always)
        else:
            self._reader.scroll_pages(1)
            self.notice.show("Not approved yet: there was more to see. Read on, or press end.", AMBER, seconds=4)


class Top(App[None]):
    """Its client should be passive, so that looking never routes mail, logs or commits."""

    TITLE = "hive top"
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit")]

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.register_theme(_THEME)
        self.theme, self.animation_level = _THEME.name, "none"
        self.HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (132, "-wide")]
        self.VERTICAL_BREAKPOINTS = [(0, "-short"), (40, "-tall")]
        self.refresher = Refresher(client)

    def get_default_screen(self) -> Screen[None]:
        return MainScreen(self.refresher, Actions(self, self.refresher))

    def on_mount(self) -> None:
        self.refresher.start(from_any_thread(self, self._collect))

    def on_unmount(self) -> None:
        self.refresher.stop()

    def _collect(self) -> None:
        self.refresher.collect()
        if isinstance(self.screen, KeyScreen):
            self.screen.update()

    async def on_event(self, event: events.Event) -> None:
        # Keys are run here, one after the other. Left to bubble up through the widgets, the text that follows an `s`
        # could reach the list as commands before the dialog is open.
        if isinstance(event, events.Key) and not event.is_forwarded and isinstance(screen := self.screen, KeyScreen):
            screen.notice.hide_if_read()
            if (key := screen.key_named(event.key)) and key.run:
                if inspect.isawaitable(opening := key.run()) and self.screen is not screen:
                    await opening
                screen.show_keys()
                return
        await super().on_event(event)
