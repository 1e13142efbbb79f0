"""The application, its screens, and the five pages: lists, each with a reader for the row under its cursor."""

import copy
import inspect
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from textual import events, on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.screen import Screen
from textual.theme import Theme
from textual.timer import Timer

from hive_harness.base.errors import HiveError
from hive_harness.operations import Client, dashboard
from hive_harness.operations.dashboard import GoalEntry, Overview
from hive_harness.tui import content
from hive_harness.tui.actions import Actions
from hive_harness.tui.background import Loader, Refresher, Snapshot
from hive_harness.tui.content import AGENT, DIFF, GOAL, HELP, Row, RowTarget, money
from hive_harness.tui.lines import AMBER, CURSOR, FAINT, GREEN, INK, PAPER, RED, RULE
from hive_harness.tui.widgets import (
    FAR,
    Bar,
    BarItem,
    Key,
    KeyScreen,
    Reader,
    Rows,
    label,
    movement_keys,
    text_field,
    width_of,
)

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
_TYPING_PAUSE = 0.15
_FULL_BOARD_WIDTH = 120
_RESULTS = ("ready", "failed")
_ON_THE_BOARD = (*_RESULTS, "queued", "working", "waiting")


class Page(Container):
    """It reads the hive only while it is in front."""

    def __init__(self, hive: Refresher, title: str, rows: Rows) -> None:
        super().__init__()
        self.title, self.rows, self.reader = title, rows.add_class("-active"), Reader(hive.client)
        self._hive, self._version, self._loader = hive, 0, Loader(self)

    def compose(self) -> ComposeResult:
        return [self.rows, self.reader]

    def update(self) -> None:
        if self._version != self._hive.snapshot.version:
            self._version = self._hive.snapshot.version
            self.reload()

    def reload(self) -> None:
        """The hive has changed, or may have."""

    def show_rows(self, if_empty: str, found: list[Row] | HiveError) -> None:
        rows, if_empty = ([], str(found)) if isinstance(found, HiveError) else (found, if_empty)
        self.rows.show(rows, if_empty)
        self.choose(self.rows)

    def choose(self, rows: Rows) -> None:
        """Show what is under the cursor of this list."""
        self.reader.load(rows.target)
        if self.is_attached and isinstance(self.screen, KeyScreen):
            self.screen.show_keys()

    def move(self, steps: int) -> None:
        self.rows.move(steps)
        self.choose(self.rows)

    def offered(self) -> list[Key]:
        return movement_keys(self.reader, self.move)


class HivePage(Page):
    """`rows` and `reader` are those of the list that has the cursor."""

    def __init__(self, hive: Refresher) -> None:
        self._alerts, self._agents = Rows("Alerts"), Rows("Agents", ("AGENT", "STATUS", ">MAIL", ">SPEND", "DOING"))
        super().__init__(hive, "Hive", self._alerts)
        self._alert, self._transcript = self.reader, Reader(hive.client, "transcript")
        self._events = Reader(hive.client, "events")

    def compose(self) -> ComposeResult:
        yield Vertical(self._alerts, self._agents, self._events, id="lists")
        yield Vertical(self._alert, self._transcript, id="readers")

    def update(self) -> None:
        overview, last_lines, version = self._hive.snapshot
        if version:
            rows = [
                content.agent_row(one, last_lines.get(one["id"], ""), self._hive.root) for one in overview["agents"]
            ]
            self._agents.show(rows, "None yet. Add one with `hive agent add ID`.")
            self._transcript.load(self._agents.target)
        super().update()

    def reload(self) -> None:
        alerts = self._hive.snapshot.overview["alerts"]
        self._alerts.show([content.alert_row(alert, self._hive.root) for alert in alerts], "No alerts.")
        self.set_class(bool(self._alerts.rows), "-has-alerts")
        self._alert.load(self._alerts.target)
        self._load_events()
        self.choose(self.rows)

    @on(events.Resize)
    def _load_events(self) -> None:
        if self._events.display:
            self._events.load(RowTarget(content.EVENTS))

    def choose(self, rows: Rows) -> None:
        is_on_alerts = rows is self._alerts and bool(rows.rows)
        self.rows, self.reader = (self._alerts, self._alert) if is_on_alerts else (self._agents, self._transcript)
        self.set_class(is_on_alerts, "-on-alerts")
        self._alerts.set_class(is_on_alerts, "-active")
        self._agents.set_class(not is_on_alerts, "-active")
        if is_on_alerts and (alert := self._alerts.target):  # The transcript tells what led up to it.
            self._agents.go_to(alert.agent)
            self._transcript.load(self._agents.target)
        super().choose(self.rows)

    def move(self, steps: int) -> None:
        """The arrows go through both lists as through one."""
        other = self._agents if steps > 0 else self._alerts
        if not self.rows.move(steps) and abs(steps) == 1 and other is not self.rows and other.rows:
            other.move(-steps * FAR)
            self.choose(other)
        else:
            self.choose(self.rows)

    def offered(self) -> list[Key]:
        other, name = (self._agents, "agents") if self.rows is self._alerts else (self._alerts, "alerts")
        return [*super().offered(), Key("tab shift+tab", lambda: self.choose(other), name if other.rows else "")]


class MailPage(Page):
    def __init__(self, hive: Refresher) -> None:
        super().__init__(hive, "Mail", Rows("Threads", ("", ">LAST", "BETWEEN", ">MAIL", "STATE", "SUBJECT")))

    def reload(self) -> None:
        show = partial(self.show_rows, "No mail yet. s sends some.")
        self._loader.ask(lambda: list(map(content.thread_row, dashboard.thread_list(self._hive.client))), show)


class TasksPage(Page):
    def __init__(self, hive: Refresher) -> None:
        super().__init__(hive, "Tasks", Rows("Tasks", ("TASK", "STATUS", "OWNER", "TITLE")))

    def reload(self) -> None:
        show = partial(self.show_rows, "None yet. Add one with `hive task add TITLE`.")
        self._loader.ask(lambda: list(content.task_rows(self._hive.client, self._hive.root)), show)


class MemoryPage(Page):
    def __init__(self, hive: Refresher) -> None:
        super().__init__(hive, "Memory", Rows("Notes", ("AGENT", "DATE", "NOTE")))
        self.field = text_field("words to look for, or: @agent words")
        self._pause: Timer | None = None

    def compose(self) -> ComposeResult:
        box = Container(self.field, id="field")
        box.border_title = label("Search the agents' memory")
        return [Vertical(box, self.rows), self.reader]

    def on_input_changed(self) -> None:
        if self._pause:
            self._pause.stop()
        self._pause = self.set_timer(_TYPING_PAUSE, self._search)

    def _search(self) -> None:
        query, client = self.field.value, copy.copy(self._hive.client)
        warnings: list[str] = []
        client.warn = warnings.append

        def show(found: list[Row] | HiveError) -> None:
            self.rows.border_subtitle = label("; ".join(warnings))
            self.show_rows("No note matches." if query.strip() else "", found)
            self.move(-FAR)

        self.rows.border_subtitle = label("searching…")
        self._loader.ask(lambda: list(content.note_rows(client, query)), show)


def _count_goals(overview: Overview, statuses: tuple[str, ...]) -> int:
    return sum(overview["goal_counts"].get(status, 0) for status in statuses)


class GoalsPage(Page):
    def __init__(self, hive: Refresher) -> None:
        super().__init__(hive, "Goals", Rows("Goals"))
        self._goals: list[GoalEntry] | HiveError | None = None

    def reload(self) -> None:
        self._loader.ask(partial(dashboard.goal_board, self._hive.client), self._receive)

    def _receive(self, found: list[GoalEntry] | HiveError) -> None:
        self._goals = found
        self._show_board()

    @on(events.Resize)
    def _show_board(self) -> None:
        if isinstance(self._goals, HiveError):
            self.show_rows("", self._goals)
        elif self._goals is not None:
            is_wide = self.app.size.width >= _FULL_BOARD_WIDTH
            rows = [content.goal_row(goal, is_wide=is_wide) for goal in self._goals]
            if_empty = "None on the board. Add one with `hive goal add TEXT`."
            self.rows.show(rows, if_empty, content.goal_headings(is_wide=is_wide))
            more = _count_goals(self._hive.snapshot.overview, _ON_THE_BOARD) - len(rows)
            self.rows.border_subtitle = label(f"and {more:,} more: hive goal list" if more > 0 else "")
            self.choose(self.rows)


def _diff_of(target: RowTarget) -> RowTarget:
    return target._replace(kind=DIFF, key=f"{target.goal} diff")


class MainScreen(KeyScreen):
    def __init__(self, hive: Refresher, actions: Actions) -> None:
        self._hive, self._actions, self._tabs, self._memory = hive, actions, Bar(id="tabs"), MemoryPage(hive)
        self._pages = [HivePage(hive), MailPage(hive), TasksPage(hive), self._memory, GoalsPage(hive)]
        self._has_opened = False
        super().__init__(self._tabs, *self._pages)
        self.page = self._pages[0].add_class("-front")

    def update(self) -> None:
        if self._hive.snapshot.version and not self._has_opened:
            self._choose_first_page(self._hive.snapshot.overview)
        self.page.update()
        self._show_tabs()
        self.show_keys()

    def _choose_first_page(self, overview: Overview) -> None:
        """The board, if it has goals and no alert is about something else."""
        self._has_opened = True
        if _count_goals(overview, _ON_THE_BOARD) and all(alert["goal"] for alert in overview["alerts"]):
            self._switch_to(self._pages[-1])

    @on(events.Resize)
    def _show_tabs(self) -> None:
        snapshot = self._hive.snapshot
        tabs, state = [self._tab(page, snapshot) for page in self._pages], self._state(snapshot)
        # The spending gives way before a tab does.
        self._tabs.show(tabs, state if sum(map(width_of, tabs + state)) <= self.app.size.width else state[-1:])

    def _tab(self, page: Page, snapshot: Snapshot) -> BarItem:
        number = self._pages.index(page)
        overview = snapshot.overview
        count = (len(overview["alerts"]), len(overview["unread"]), 0, 0, _count_goals(overview, _RESULTS))[number]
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

    def _switch_to(self, page: Page, *, to_search: bool = False) -> None:
        self._has_opened = True
        self.page.remove_class("-front")
        self.page, field = page.add_class("-front"), self._memory.field
        self.set_focus(field if to_search or (page is self._memory and not field.value) else None)
        self.update()

    def offered(self) -> list[Key]:
        if self.focused:
            leave = partial(self.set_focus, None)
            return [Key("enter down tab", leave, "to the notes"), Key("escape", leave, "leave the field")]
        target, here = self.page.rows.target, self._pages.index(self.page)
        names, meaning = "enter", "" if self.page is self._pages[0] else "open"
        if target and target.kind == GOAL:
            meaning = "report"
        if target and self._actions.is_waiting(target):
            # Not `y`: a key that is held down must not approve one call after another.
            names, meaning = "enter a", "review and approve"
        search = partial(self._switch_to, self._memory, to_search=True)
        steps = {"left": here - 1, "right": (here + 1) % len(self._pages)} | {
            str(n + 1): n for n in range(len(self._pages))
        }
        return [
            *([Key(names, partial(self._open, target), meaning)] if target else []),
            *([Key("d", partial(self._open, _diff_of(target)), "diff")] if target and target.kind == GOAL else []),
            *self._actions.keys_for(target or RowTarget(""), settled=lambda: None),
            *self.page.offered(),
            *(Key(name, partial(self._switch_to, self._pages[number])) for name, number in steps.items()),
            Key("slash", search, "search" if self.page is self._memory else ""),
            Key("question_mark", partial(self._open, RowTarget(HELP)), "keys", is_general=True),
            Key("q", self.app.exit, "quit", is_general=True),
        ]

    def _open(self, target: RowTarget) -> object:
        return self.app.push_screen(DetailsScreen(self._hive, self._actions, target))

    def on_click(self, event: events.Click) -> None:
        if isinstance(rows := event.widget, Rows) and rows.move_to(event):
            self.set_focus(None)
            self.page.choose(rows)
            if event.chain > 1 and (target := rows.target):
                self._open(target)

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

    def offered(self) -> Iterator[Key]:
        back = "escape question_mark enter" if self._target.kind == HELP else "escape"
        if self._actions.is_waiting(self._target):
            yield Key("y", partial(self._approve, always=False), "approve")
            yield Key("A", partial(self._approve, always=True), "approve always")
        if self._target.kind == GOAL:
            yield Key("d", partial(self._turn_to, _diff_of(self._target)), "diff")
        elif self._target.kind == DIFF:
            yield Key(
                "enter", partial(self._turn_to, self._target._replace(kind=GOAL, key=self._target.goal)), "report"
            )
        yield from self._actions.keys_for(self._target, self.leave)
        yield from movement_keys(self._reader, self._reader.scroll_rows)
        yield Key(back, self.leave, "back", is_general=True)
        yield Key("q", self.app.exit, "quit", is_general=True)

    def _turn_to(self, target: RowTarget) -> None:
        self._target = target
        self._reader.load(target)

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
        self.refresher.start(partial(self.call_later, self._collect))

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
