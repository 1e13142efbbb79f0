"""Small screens that ask for something."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.suggester import SuggestFromList
from textual.widgets import Input, Label, Static, TextArea

from hive_harness.base.text import one_line
from hive_harness.hive import Hive
from hive_harness.tui.keys import Bar, Key, Keyed, Notice, scrolling
from hive_harness.tui.lines import AMBER, Document, Line
from hive_harness.tui.targets import Target
from hive_harness.tui.widgets import Reader, label

HELP = {
    "Move": {
        "1 2 3 4  ← →": "Hive, Mail, Tasks, Memory. / searches memory",
        "↑ ↓  j k  g G": "Choose a row. tab changes between needs you and agents",
        "pgup pgdn": "Scroll the text. home and end go to its ends",
        "enter  esc": "Open the text on a screen of its own, and go back",
    },
    "Answer": {
        "y  A  d": "In a review: approve, approve always, deny with a reason",
        "s  a": "Send mail; answer a question or a thread",
        "r  x": "Release or drop stuck mail. x also marks your mail as read",
    },
    "Steer": {
        "p  r  R": "Pause, resume or restart the agent",
        "i  t": "Interrupt its turn; take over its conversation",
        "e  m": "Open the row's file, or the agent's memory, in $EDITOR",
        "u": "Start the supervisor",
        "q": "Quit. The hive goes on",
    },
}


def _field(value: str, placeholder: str, suggestions: list[str] | None = None) -> Input:
    suggester = SuggestFromList(suggestions, case_sensitive=False) if suggestions else None
    field = Input(one_line(value, 2000), placeholder, suggester=suggester, compact=True)
    field.cursor_blink = False
    return field


class Dialog(Keyed):
    def __init__(self, title: str) -> None:
        super().__init__()
        self._box = Vertical(id="box")
        self._box.border_title = label(title)

    def compose(self) -> ComposeResult:
        with self._box:
            yield from self.contents()
        yield Notice()
        yield Bar("keys")

    def contents(self) -> ComposeResult:
        yield from ()


class Confirm(Dialog):
    def __init__(self, verb: str, question: str, then: Callable[[], None]) -> None:
        super().__init__(verb.capitalize())
        self._verb, self._question, self._then = verb, question, then

    def contents(self) -> ComposeResult:
        yield Static(label(self._question))

    def offered(self) -> list[Key]:
        return [Key("y", self._agree, self._verb), Key("escape n q ctrl+c", self.leave, "cancel")]

    def _agree(self) -> None:
        self.leave()
        self._then()


class Reason(Dialog):
    def __init__(self, what: str, then: Callable[[str], None]) -> None:
        super().__init__("Deny")
        self._what, self._then = what, then
        self._field = _field("", "the reason, which the agent is told; it may be empty")

    def contents(self) -> ComposeResult:
        yield Static(label(self._what), id="what")
        yield self._field

    def on_mount(self) -> None:
        self.set_focus(self._field)

    def offered(self) -> list[Key]:
        return [Key("enter", None, "deny"), Key("escape ctrl+c", self.leave, "cancel")]

    def on_input_submitted(self) -> None:
        if self.app.screen is self:
            self.leave()
            self._then(self._field.value.strip())


class Letter(NamedTuple):
    to: str
    body: str = ""
    act: str = ""
    """Empty for what `hive send` would choose."""
    in_reply_to: str = ""


class Compose(Dialog):
    """Stays open until the mail is delivered, so that a refusal loses no text."""

    # A binding, so that it takes its turn behind the text that was typed before it.
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+s", "send")]

    def __init__(
        self,
        letter: Letter,
        names: list[str],
        send: Callable[["Compose"], None],
        keep: Callable[[Letter], None],
        quoted: tuple[Hive, Target] | None = None,
    ) -> None:
        super().__init__("Answer" if letter.in_reply_to else "Send")
        self._first, self._send, self._keep, self._quoted = letter, send, keep, quoted
        self._names = names
        self._to = _field(letter.to, "an agent, several with commas between, or broadcast", names)
        self._body = TextArea(letter.body, compact=True, highlight_cursor_line=False, placeholder="your message")
        self._body.cursor_blink = False
        acts = ["request", "query", "propose", "inform"]
        self._acts = ["", "refuse", "agree", "done", *acts] if letter.in_reply_to else acts
        self._act = letter.act or self._acts[0]
        self.is_sending = False

    @property
    def letter(self) -> Letter:
        return Letter(self._to.value.strip(), self._body.text, self._act, self._first.in_reply_to)

    def compose(self) -> ComposeResult:
        if self._quoted:
            self.add_class("-quoting")
            yield Reader(self._quoted[0])
        yield from super().compose()

    def contents(self) -> ComposeResult:
        yield Horizontal(Label("To  "), self._to, id="to")
        yield self._body

    def on_mount(self) -> None:
        self.set_focus(self._body if self._first.to else self._to)
        self._body.move_cursor(self._body.document.end)
        if self._quoted:
            self.query_one(Reader).load(self._quoted[1])

    def offered(self) -> list[Key]:
        is_in_body = self.focused is self._body
        return [
            Key("ctrl+s", None, "send"),
            Key("ctrl+t", self._next_act, f"act: {self._act or 'answer'}"),
            Key("tab shift+tab" if is_in_body else "enter tab shift+tab", self._change_field, "next field"),
            Key("escape ctrl+c", self._put_by, "keep as a draft"),
            *(key for reader in self.query(Reader) for key in self._turning(reader)),
        ]

    @staticmethod
    def _turning(reader: Reader) -> list[Key]:
        return [Key("pagedown", lambda: reader.turn_pages(1)), Key("pageup", lambda: reader.turn_pages(-1))]

    def _next_act(self) -> None:
        self._act = self._acts[(self._acts.index(self._act) + 1) % len(self._acts)]

    def _put_by(self) -> None:
        if not self.is_sending:
            self._keep(self.letter)
        self.leave()

    def _change_field(self) -> None:
        self.set_focus(self._to if self.focused is self._body else self._body)

    def on_input_blurred(self) -> None:
        """Leaving the field accepts the name that it suggests, if no other starts so."""
        typed = self._to.value.strip().lower()
        if typed and len(fitting := [name for name in self._names if name.startswith(typed)]) == 1:
            self._to.value = fitting[0]

    def action_send(self) -> None:
        if not self.letter.to or not self.letter.body.strip():
            self.tell("Not sent: it needs a recipient and a text.", AMBER)
        elif not self.is_sending:
            self.is_sending = True
            self._send(self)


class Help(Keyed):
    def __init__(self, hive: Hive) -> None:
        super().__init__()
        self._home, self._reader = hive.home, Reader(hive)

    def compose(self) -> ComposeResult:
        yield self._reader
        yield Notice()
        yield Bar("keys")

    def on_mount(self) -> None:
        lines = []
        for heading, keys in HELP.items():
            lines.append(Line(heading, "bold"))
            lines += [*(Line(text, "", ((f"  {names:<15}", AMBER),)) for names, text in keys.items()), Line()]
        self._reader.show(Document("Keys", [*lines, Line(str(self._home), "", (("This hive: ", "bold"),))]))

    def offered(self) -> list[Key]:
        back = Key("escape question_mark enter", self.leave, "back", is_general=True)
        return [*scrolling(self._reader), back, Key("q", self.app.exit, "quit", is_general=True)]
