"""Small screens that ask for something."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Label, Static, TextArea

from hive_harness.tui.lines import AMBER
from hive_harness.tui.widgets import Key, KeyScreen, Reader, label, text_field


class Dialog(KeyScreen):
    def __init__(self, title: str, *contents: Widget) -> None:
        box = Vertical(*contents, id="box")
        box.border_title = label(title)
        super().__init__(box)


class Confirm(Dialog):
    def __init__(self, verb: str, question: str, then: Callable[[], object]) -> None:
        super().__init__(verb.capitalize(), Static(label(question)))
        self._verb, self._then = verb, then

    def offered(self) -> list[Key]:
        return [Key("y", self._agree, self._verb), Key("escape n q ctrl+c", self.leave, "cancel")]

    def _agree(self) -> None:
        self.leave()
        self._then()


class Deny(Dialog):
    def __init__(self, what: str, then: Callable[[str], object]) -> None:
        self._then, self._field = then, text_field("the reason, which the agent is told; it may be empty")
        super().__init__("Deny", Static(label(what), id="what"), self._field)

    def on_mount(self) -> None:
        self.set_focus(self._field)

    def offered(self) -> list[Key]:
        return [Key("enter", None, "deny"), Key("escape ctrl+c", self.leave, "cancel")]

    def on_input_submitted(self) -> None:
        if self.app.screen is self:
            self.leave()
            self._then(self._field.value.strip())


class MailForm(NamedTuple):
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
        form: MailForm,
        names: list[str],
        send: Callable[["Compose"], None],
        keep: Callable[[MailForm], None],
        quoted: Reader | None,
    ) -> None:
        """`quoted` shows what is being answered."""
        self._first, self._names, self._send, self._keep, self._quoted = form, names, send, keep, quoted
        self._to = text_field("an agent, several with commas between, or broadcast", form.to)
        self._to.suggester = SuggestFromList(names, case_sensitive=False)
        self._body = TextArea(form.body, compact=True, highlight_cursor_line=False, placeholder="your message")
        self._body.cursor_blink = False
        title = "Answer" if form.in_reply_to else "Send"
        super().__init__(title, Horizontal(Label("To  "), self._to, id="to"), self._body)
        if quoted:
            self.add_class("-quoting").contents.insert(0, quoted)
        acts = ["request", "query", "propose", "inform"]
        self._acts = ["", "refuse", "agree", "done", *acts] if form.in_reply_to else acts
        self._act = form.act or self._acts[0]
        self.is_sending = False

    @property
    def form(self) -> MailForm:
        return MailForm(self._to.value.strip(), self._body.text, self._act, self._first.in_reply_to)

    def on_mount(self) -> None:
        self.set_focus(self._body if self._first.to else self._to)
        self._body.move_cursor(self._body.document.end)

    def offered(self) -> list[Key]:
        is_in_body = self.focused is self._body
        return [
            Key("ctrl+s", None, "send"),
            Key("ctrl+t", self._next_act, f"act: {self._act or 'answer'}"),
            Key("tab shift+tab" if is_in_body else "enter tab shift+tab", self._change_field, "next field"),
            Key("escape ctrl+c", self._keep_draft, "keep as a draft"),
            *(self._quoted.page_keys() if self._quoted else []),
        ]

    def _next_act(self) -> None:
        self._act = self._acts[(self._acts.index(self._act) + 1) % len(self._acts)]

    def _keep_draft(self) -> None:
        if not self.is_sending:
            self._keep(self.form)
        self.leave()

    def _change_field(self) -> None:
        self.set_focus(self._to if self.focused is self._body else self._body)

    def on_input_blurred(self) -> None:
        """Leaving the field accepts the name that it suggests, if no other starts so."""
        typed = self._to.value.strip().lower()
        if typed and len(fitting := [name for name in self._names if name.startswith(typed)]) == 1:
            self._to.value = fitting[0]

    def action_send(self) -> None:
        if not self.form.to or not self.form.body.strip():
            self.notice.show("Not sent: it needs a recipient and a text.", AMBER)
        elif not self.is_sending:
            self.is_sending = True
            self._send(self)
