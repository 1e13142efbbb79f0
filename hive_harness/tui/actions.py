"""What the keys do to the hive, and the dialogs that they open. Each action calls its `hive` command's operation."""

import copy
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from textual.app import App, SuspendNotSupported
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Label, Static, TextArea

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.operations import Client
from hive_harness.operations.dashboard import BROADCAST, AgentOverview, AlertDetails, Overview, attempt
from hive_harness.tui.background import Refresher
from hive_harness.tui.content import AGENT, RowTarget
from hive_harness.tui.lines import AMBER, FAINT, GREEN, RED
from hive_harness.tui.widgets import Key, KeyScreen, Reader, label, text_field

Then = Callable[[], object]
_SUCCESS_SECONDS = 4.0
_EDITORS_WITH_LINE_OPTION = {"vi", "vim", "nvim", "nano", "pico", "emacs", "emacsclient", "micro", "kak", "joe", "mg"}


class Dialog(KeyScreen):
    def __init__(self, title: str, *contents: Widget) -> None:
        box = Vertical(*contents, id="box")
        box.border_title = label(title)
        super().__init__(box)


class Confirm(Dialog):
    def __init__(self, verb: str, question: str, then: Then) -> None:
        super().__init__(verb.capitalize(), Static(label(question)))
        self._verb, self._then = verb, then

    def offered(self) -> list[Key]:
        agree = Key("y", lambda: self.leave() and self._then(), self._verb)
        return [agree, Key("escape n q ctrl+c", self.leave, "cancel")]


class Choose(Dialog):
    """As `Confirm`, with several ways to agree."""

    def __init__(self, title: str, question: str, choices: list[Key]) -> None:
        super().__init__(title, Static(label(question)))
        self._choices = choices

    def offered(self) -> list[Key]:
        agree = [key._replace(run=partial(self._agree, key.run)) for key in self._choices if key.run]
        return [*agree, Key("escape n q ctrl+c", self.leave, "back")]

    def _agree(self, then: Then) -> None:
        if self.leave():
            then()


class AskForLine(Dialog):
    def __init__(self, verb: str, what: str, hint: str, then: Callable[[str], object]) -> None:
        self._verb, self._then, self._field = verb, then, text_field(hint)
        super().__init__(verb.capitalize(), Static(label(what), id="what"), self._field)

    def on_mount(self) -> None:
        self.set_focus(self._field)

    def offered(self) -> list[Key]:
        return [Key("enter", None, self._verb), Key("escape ctrl+c", self.leave, "cancel")]

    def on_input_submitted(self) -> None:
        if self.leave():
            self._then(self._field.value.strip())


class MailForm(NamedTuple):
    to: str
    body: str = ""
    act: str = ""  # Empty for what `hive send` would choose.
    in_reply_to: str = ""


Drafts = dict[MailForm, MailForm]
"""What was typed and not sent, by the form that it began as."""
Send = Callable[[MailForm, Callable[[bool], None]], None]
"""Starts sending, and later tells whether the mail was delivered."""


class Compose(Dialog):
    """Stays open until the mail is delivered, so that a refusal loses no text."""

    # A binding, so that it takes its turn behind the text that was typed before it.
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+s", "send")]

    def __init__(self, blank: MailForm, drafts: Drafts, names: list[str], send: Send, quoted: Reader | None) -> None:
        """`quoted` shows what is being answered."""
        self._blank, self._drafts, self._names, self._send, self._quoted = blank, drafts, names, send, quoted
        form = drafts.get(blank, blank)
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
        self._is_sending = False

    @property
    def form(self) -> MailForm:
        return MailForm(self._to.value.strip(), self._body.text, self._act, self._blank.in_reply_to)

    def on_mount(self) -> None:
        self.set_focus(self._body if self.form.to else self._to)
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
        if not self._is_sending:
            self._drafts[self._blank] = self.form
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
        elif not self._is_sending:
            self._is_sending, self._drafts[self._blank] = True, self.form
            self._send(self.form, self._finish)

    def _finish(self, is_sent: bool) -> None:
        self._is_sending = False
        if is_sent:
            self._drafts.pop(self._blank, None)
            self.leave()


class Actions:
    def __init__(self, app: App[None], hive: Refresher) -> None:
        self._app, self._hive, self._client = app, hive, hive.client
        self._drafts: Drafts = {}

    @property
    def _overview(self) -> Overview:
        return self._hive.snapshot.overview

    def is_waiting(self, target: RowTarget) -> bool:
        return bool(target.alert and target.alert["approval"] and target.alert in self._overview["alerts"])

    def keys_for(self, target: RowTarget, settled: Then) -> Iterator[Key]:
        """`settled` is called when the user has dealt with an alert."""
        alert, thread = target.alert, target.thread
        agent = next((agent for agent in self._overview["agents"] if agent["id"] == target.agent), None)
        if alert and alert in self._overview["alerts"]:
            yield from self._for_alert(target, alert, settled)
        if target.goal:
            yield from self._for_goal(target, settled)
        if thread and thread["in_reply_to"]:
            yield self._answer_key(target, thread["in_reply_to"])
        if thread and set(thread["unread"]) & set(self._overview["unread"]):
            mark_read = partial(self._mark_read, thread["unread"])
            yield Key("x", partial(self._do, "Marking", "Marked as read.", mark_read), "mark read")
        yield Key(
            "s", partial(self._compose, MailForm(agent["id"] if agent else "")), "" if alert or target.goal else "send"
        )
        is_about_agent = not (alert["message"] or alert["approval"]) if alert else target.kind == AGENT
        if agent and is_about_agent:
            yield from self._for_agent(agent)
        if target.file:
            yield Key("e", partial(self._edit, target.file, target.line), "edit")
        if not self._overview["supervisor_pid"]:
            is_the_fix = alert and alert["kind"] == "supervisor"
            yield Key("u", self.start_supervisor, "start the supervisor" if is_the_fix else "")

    def _answer_key(self, target: RowTarget, message: str, settled: Then | None = None) -> Key:
        return Key("a", partial(self._compose, MailForm(target.agent, in_reply_to=message), target, settled), "answer")

    def _for_alert(self, target: RowTarget, alert: AlertDetails, settled: Then) -> Iterator[Key]:
        kind, message, approval = alert["kind"], alert["message"], alert["approval"]

        def settle(doing: str, done: str, operation: Callable[..., object], *arguments: str | None) -> None:
            settled()
            self._do(doing, done, partial(operation, self._client, *arguments))

        if approval:
            deny = partial(settle, "Denying", f"Denied {approval}.", ops.approvals.deny, approval)
            hint = "the reason, which the agent is told; it may be empty"
            yield Key("d n", lambda: self._app.push_screen(AskForLine("deny", alert["text"], hint, deny)), "deny")
        elif kind == "question":
            yield self._answer_key(target, message, settled)
        elif kind == "attention":
            yield Key("x", partial(settle, "Marking", "Marked as read.", ops.mail.dismiss, message), "mark read")
        elif message:
            if not (owner := alert["agent"] if kind == "overdue" else None):
                yield Key("r", partial(settle, "Releasing", "Released.", ops.mail.release, message), "release")
            question = f"{alert['text']}. Drop it? Its file is kept, and whoever still waits for it is refused."
            drop = partial(settle, "Dropping", "Dropped.", ops.mail.dismiss, message, owner)
            yield Key("x", self._after_asking("drop", question, drop), "drop")

    def _for_goal(self, target: RowTarget, settled: Then) -> Iterator[Key]:
        """As for an agent, the keys that do not fit its status are not shown."""
        name, status = target.goal, target.status

        def order(doing: str, done: str, operation: Callable[[Client, str], object]) -> None:
            settled()
            self._order(f"{doing} {name}", f"Goal {name} {done}.", lambda client: operation(client, name))

        def revise(text: str) -> None:
            wait = "" if self._overview["supervisor_pid"] else ", once u starts the supervisor"
            if text:
                order("Revising", f"goes back to its team{wait}", partial(ops.goals.goal_revise, text=text))

        def ask(title: str, question: str, *choices: Key) -> Then:
            return lambda: self._app.push_screen(Choose(title, question, list(choices)))

        merge = Key("y", partial(order, "Accepting", "is merged", ops.goals.goal_accept), "merge")
        squash = Key(
            "s", partial(order, "Accepting", "is squashed", partial(ops.goals.goal_accept, squash=True)), "squash"
        )
        question = f"Take goal {name} into your branch? If that has moved, the merged result is checked first."
        yield Key("a", ask("Accept", question, merge, squash), "accept" if status == "ready" else "")
        dialog = partial(AskForLine, "revise", f"More work on the branch of goal {name}", "what should change", revise)
        yield Key("r", lambda: self._app.push_screen(dialog()), "revise" if status else "")
        retry = partial(order, "Retrying", "tries again", ops.goals.goal_retry)
        yield Key("R", retry, "retry" if status in ("waiting", "") else "")
        cancel = Key("y", partial(order, "Cancelling", "is cancelled", ops.goals.goal_cancel), "cancel the goal")
        question = f"Cancel goal {name}? Its team is stopped, and its work stays on its branch."
        yield Key("x", ask("Cancel", question, cancel), "cancel")

    def _order(self, doing: str, done: str, work: Callable[[Client], object]) -> None:
        """An order for a goal must see what the user has done in git, and may have more to tell, as of other goals."""
        client, notes = copy.copy(self._client), list[str]()
        client.passive, client.warn = False, notes.append
        self._do(doing, done, partial(work, client), notes=notes)

    def _for_agent(self, agent: AgentOverview) -> Iterator[Key]:
        """Keys that are of no use just now are not shown, but work: the hive's refusal says why."""
        name = agent["id"]

        def action(doing: str, done: str, work: Callable[[Client, str], object]) -> Then:
            return partial(self._do, f"{doing} {name}", f"{done} {name}.", partial(work, self._client, name))

        is_stopped = agent["paused"] or agent["status"] == "failed"
        yield Key("p", action("Pausing", "Paused", ops.agents.pause), "" if is_stopped else "pause")
        yield Key("r", action("Resuming", "Resumed", ops.agents.resume), "resume" if is_stopped else "")
        yield Key("c", partial(self._correct, agent), "correct" if agent["in_turn"] else "")
        question = f"End {name}'s turn? Its mail is set aside, and its job refused."
        interrupt = action("Interrupting", "Interrupted", ops.agents.interrupt)
        yield Key("i", self._after_asking("interrupt", question, interrupt), "interrupt" if agent["in_turn"] else "")
        question = f"End {name}'s processes, and forget what it was granted? It tries its mail again at once."
        yield Key("R", self._after_asking("restart", question, action("Restarting", "Restarted", ops.agents.restart)))
        take_over = partial(self._suspend, partial(ops.agents.takeover, self._client, name), f"{name} is back at work.")
        yield Key("t", take_over, "take over" if agent["has_session"] else "")
        yield Key("m", partial(self._edit, agent["memory_file"], 0))

    def _correct(self, agent: AgentOverview) -> None:
        name = agent["id"]

        def send(text: str) -> None:
            steer = partial(ops.agents.steer, self._client, name, text)
            self._do(f"Correcting {name}", f"Sent the correction to {name}.", steer)

        what = f"{name}: {agent['doing'] or agent['status']}"
        self._app.push_screen(AskForLine("correct", what, "what it should do differently", send))

    def approve(self, approval: str, *, always: bool) -> None:
        done = f"Approved {approval}{', and calls like it for this run' if always else ''}."
        self._do("Approving", done, partial(ops.approvals.approve, self._client, approval, always))

    def start_supervisor(self) -> None:
        self._do("Starting the supervisor", "The supervisor is up.", partial(ops.setup.up, self._client))

    def _after_asking(self, verb: str, question: str, then: Then) -> Then:
        return lambda: self._app.push_screen(Confirm(verb, question, then))

    def _compose(self, blank: MailForm, quoted: RowTarget | None = None, settled: Then | None = None) -> object:
        def send(form: MailForm, close: Callable[[bool], None]) -> None:
            def finish(is_sent: bool) -> None:
                close(is_sent)
                if is_sent and settled:
                    settled()

            wait = "" if self._overview["supervisor_pid"] else " No supervisor is up to wake anyone: u starts it."
            self._do("Sending", f"Sent to {form.to}.{wait}", partial(self._send, form), finish)

        names = [*(agent["id"] for agent in self._overview["agents"]), BROADCAST]
        reader = Reader(self._client, target=quoted) if quoted else None
        return self._app.push_screen(Compose(blank, self._drafts, names, send, reader))

    def _send(self, form: MailForm) -> None:
        ops.mail.send(self._client, form.to, form.body, act=form.act or None, in_reply_to=form.in_reply_to or None)
        self._mark_read([form.in_reply_to])  # What has been answered has been read.

    def _mark_read(self, messages: list[str]) -> None:
        for message in filter(self._overview["unread"].__contains__, messages):
            ops.mail.mark_read(self._client, message)

    def _edit(self, path: str, line: int) -> None:
        if self._suspend(partial(_run_editor, path, line), ""):
            self._do("Saving", "", partial(ops.setup.commit, self._client))

    def _do(
        self,
        doing: str,
        done: str,
        work: Then,
        finish: Callable[[bool], None] = lambda is_done: None,
        notes: Sequence[str] = (),
    ) -> None:
        """`notes` are read once the work is done, which may add to them."""

        def end(outcome: object) -> None:
            finish(not isinstance(outcome, HiveError))
            self._report(outcome, " ".join([done, *notes]), None if notes else _SUCCESS_SECONDS)

        self._tell(f"{doing}…", FAINT)
        # No daemon: what the user has asked for is finished, even if they quit at once.
        threading.Thread(target=lambda: self._app.call_later(end, attempt(work)), name="action").start()

    def _report(self, outcome: object, done: str, seconds: float | None = _SUCCESS_SECONDS) -> None:
        if isinstance(outcome, HiveError):
            self._tell(str(outcome), RED)
        else:
            self._tell(done, GREEN, seconds)

    def _tell(self, text: str, colour: str, seconds: float | None = None) -> None:
        for screen in self._app.screen_stack:
            if isinstance(screen, KeyScreen):
                screen.notice.show(text if screen is self._app.screen else "", colour, seconds)

    def _suspend(self, work: Then, done: str) -> bool:
        """Lend the terminal to a program. This blocks the main thread: nothing may draw, and a takeover needs it."""
        # Ctrl-C is the other program's. A handler, as its child would inherit SIG_IGN.
        before = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            with self._app.suspend():
                outcome = attempt(work)  # Textual takes the terminal back only if nothing is raised.
        except SuspendNotSupported as error:
            outcome = HiveError(str(error))
        finally:
            signal.signal(signal.SIGINT, before)
        self._report(outcome, done)
        return not isinstance(outcome, HiveError)


def _run_editor(path: str, line: int) -> None:
    editor = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip() or "vi"
    place = [f"+{line}"] if line and os.path.basename(editor.split()[0]) in _EDITORS_WITH_LINE_OPTION else []
    # By the shell, as git does: the variable may hold options.
    status = subprocess.run(f"{editor} {shlex.join([*place, path])}", shell=True).returncode
    if status == 127:
        raise HiveError(f"the editor `{editor}` was not found", fix="set $EDITOR")
    if status:
        raise HiveError(f"the editor `{editor}` exited with status {status}")
