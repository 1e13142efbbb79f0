"""The four pages: lists, each with a reader for the row under its cursor."""

from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.timer import Timer
from textual.widgets import Input

from hive_harness.base.errors import HiveError
from hive_harness.hive import Hive
from hive_harness.tui import tables, targets
from hive_harness.tui.background import Latest
from hive_harness.tui.keys import FAR, Key, Keyed, paging
from hive_harness.tui.snapshot import Snapshot
from hive_harness.tui.tables import Row
from hive_harness.tui.targets import Target
from hive_harness.tui.widgets import Reader, Rows, label

_TYPING_PAUSE = 0.15


class Page(Container):
    def __init__(self, hive: Hive, title: str, rows: Rows) -> None:
        super().__init__(id=title.lower())
        self.title, self.rows, self.reader = title, rows, Reader(hive)
        self._hive, self._edition = hive, 0
        rows.add_class("-active")

    def compose(self) -> ComposeResult:
        yield self.rows
        yield self.reader

    def update(self, snapshot: Snapshot) -> None:
        if snapshot.edition != self._edition:
            self._edition = snapshot.edition
            self.reload(snapshot)

    def reload(self, snapshot: Snapshot) -> None:
        """The hive has changed, or may have."""

    def choose(self, rows: Rows) -> None:
        """Show what is under the cursor of this list."""
        self.reader.load(rows.target)
        self._show_keys()

    def move(self, steps: int) -> None:
        self.rows.move(steps)
        self.choose(self.rows)

    def offered(self) -> list[Key]:
        return [
            Key("down j", lambda: self.move(1)),
            Key("up k", lambda: self.move(-1)),
            Key("G", lambda: self.move(FAR)),
            Key("g", lambda: self.move(-FAR)),
            *paging(self.reader),
        ]

    def _show_keys(self) -> None:
        if self.is_attached and isinstance(self.screen, Keyed):
            self.screen.show_keys()


class HivePage(Page):
    """`rows` and `reader` are those of the list that has the cursor."""

    def __init__(self, hive: Hive) -> None:
        self._alerts = Rows("needs", "Needs you", empty="Nothing needs you.")
        self._agents = Rows("agents", "Agents", tables.AGENT_HEADINGS, "None yet. Add one with `hive agent add ID`.")
        super().__init__(hive, "Hive", self._alerts)
        self._need, self._transcript = self.reader, Reader(hive, "transcript")
        self._events = Reader(hive, "events")

    def compose(self) -> ComposeResult:
        yield Vertical(self._alerts, self._agents, self._events, id="lists")
        yield Vertical(self._need, self._transcript, id="readers")

    def update(self, snapshot: Snapshot) -> None:
        if snapshot.edition:
            self._agents.show(tables.agent_rows(snapshot, self._hive.layout))
            self._transcript.load(self._agents.target)
        super().update(snapshot)

    def reload(self, snapshot: Snapshot) -> None:
        self._alerts.show(tables.need_rows(snapshot, self._hive.layout))
        self.set_class(bool(snapshot.alerts), "-needy")
        self._need.load(self._alerts.target)
        self._load_events()
        self.choose(self.rows)

    def on_resize(self) -> None:
        self._load_events()

    def _load_events(self) -> None:
        if self._events.display:
            self._events.load(Target(targets.EVENTS, targets.EVENTS))

    def choose(self, rows: Rows) -> None:
        is_on_needs = rows is self._alerts and bool(rows.rows)
        self.rows, self.reader = (self._alerts, self._need) if is_on_needs else (self._agents, self._transcript)
        self.set_class(is_on_needs, "-on-needs")
        self._alerts.set_class(is_on_needs, "-active")
        self._agents.set_class(not is_on_needs, "-active")
        if is_on_needs and (alert := self._alerts.target):  # The transcript tells what led up to it.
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
        other, name = (self._agents, "agents") if self.rows is self._alerts else (self._alerts, "needs")
        return [*super().offered(), Key("tab shift+tab", lambda: self.choose(other), name if other.rows else "")]


class ListPage(Page):
    """Its rows are read only while it is in front."""

    def __init__(self, hive: Hive, title: str, rows: Rows) -> None:
        super().__init__(hive, title, rows)
        self._loader: Latest[list[Row]] = Latest(self, self._receive)
        self._empty = rows.empty

    def _receive(self, found: list[Row] | HiveError) -> None:
        self.rows.empty = f"This cannot be read: {found}" if isinstance(found, HiveError) else self._empty
        self.rows.show([] if isinstance(found, HiveError) else found)
        self.rows.refresh()
        self.choose(self.rows)


class MailPage(ListPage):
    def __init__(self, hive: Hive) -> None:
        super().__init__(hive, "Mail", Rows("threads", "Threads", tables.THREAD_HEADINGS, "No mail yet. s sends some."))

    def reload(self, snapshot: Snapshot) -> None:
        self._loader.ask(lambda: tables.thread_rows(self._hive, snapshot.unread))


class TasksPage(ListPage):
    def __init__(self, hive: Hive) -> None:
        empty = "None yet. Add one with `hive task add TITLE`."
        super().__init__(hive, "Tasks", Rows("task-list", "Tasks", tables.TASK_HEADINGS, empty))

    def reload(self, snapshot: Snapshot) -> None:
        self._loader.ask(lambda: tables.task_rows(self._hive))


class MemoryPage(Page):
    def __init__(self, hive: Hive) -> None:
        super().__init__(hive, "Memory", Rows("notes", "Notes", tables.NOTE_HEADINGS))
        self.field = Input(placeholder="words to look for, or: @agent words", id="query", compact=True)
        self.field.cursor_blink = False
        self._searcher: Latest[tuple[list[Row], list[str]]] = Latest(self, self._receive)
        self._pause: Timer | None = None

    def compose(self) -> ComposeResult:
        with Vertical(id="search"):
            with Container(id="field") as box:
                box.border_title = label("Search the agents' memory")
                yield self.field
            yield self.rows
        yield self.reader

    def on_input_changed(self) -> None:
        if self._pause:
            self._pause.stop()
        self._pause = self.set_timer(_TYPING_PAUSE, self._search)

    def _search(self) -> None:
        query = self.field.value
        self.rows.border_subtitle = label("searching…")
        self._searcher.ask(lambda: tables.note_rows(self._hive, query))

    def _receive(self, found: tuple[list[Row], list[str]] | HiveError) -> None:
        rows, remarks = ([], []) if isinstance(found, HiveError) else found
        nothing = "No note matches." if self.field.value.strip() else ""
        self.rows.empty = str(found) if isinstance(found, HiveError) else nothing
        self.rows.border_subtitle = label("; ".join(remarks))
        self.rows.show(rows, from_top=True)
        self.rows.refresh()
        self.choose(self.rows)
