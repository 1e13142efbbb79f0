"""The four pages: lists, each with a reader for the row under its cursor."""

import copy
from functools import partial

from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.timer import Timer

from hive_harness.base.errors import HiveError
from hive_harness.operations import dashboard
from hive_harness.tui import content
from hive_harness.tui.background import Loader, Refresher
from hive_harness.tui.content import Row, RowTarget
from hive_harness.tui.widgets import FAR, Key, KeyScreen, Reader, Rows, label, movement_keys, text_field

_TYPING_PAUSE = 0.15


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

    def on_resize(self) -> None:
        self._load_events()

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
