"""What the keys do to the hive. Each action calls the operation of its `hive` command, and ends in one line."""

import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from functools import partial

from textual.app import App

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.operations import Client, dashboard
from hive_harness.operations.dashboard import BROADCAST, AgentOverview, AlertDetails, Overview, attempt
from hive_harness.tui.background import Refresher, from_any_thread
from hive_harness.tui.content import AGENT, RowTarget
from hive_harness.tui.dialogs import Compose, Confirm, Deny, MailForm
from hive_harness.tui.lines import FAINT, GREEN, RED
from hive_harness.tui.widgets import Key, KeyScreen, Reader

Then = Callable[[], object]
_SUCCESS_SECONDS = 4.0
_EDITORS_WITH_LINE_OPTION = {"vi", "vim", "nvim", "nano", "pico", "emacs", "emacsclient", "micro", "kak", "joe", "mg"}


def _stay() -> None:
    """For a screen that has no reason to close once its target is dealt with."""


class Actions:
    def __init__(self, app: App[None], hive: Refresher) -> None:
        self._app, self._hive, self._client = app, hive, hive.client
        self._drafts: dict[tuple[str, str], MailForm] = {}

    @property
    def _overview(self) -> Overview:
        return self._hive.snapshot.overview

    def is_waiting(self, target: RowTarget) -> bool:
        return bool(target.alert and target.alert["approval"] and target.alert in self._overview["alerts"])

    def keys_for(self, target: RowTarget, settled: Then = _stay) -> Iterator[Key]:
        """`settled` is called when the user has dealt with an alert."""
        alert, thread = target.alert, target.thread
        agent = next((agent for agent in self._overview["agents"] if agent["id"] == target.agent), None)
        if alert and alert in self._overview["alerts"]:
            yield from self._for_alert(target, alert, settled)
        if thread and thread["in_reply_to"]:
            yield self._answer_key(target, thread["in_reply_to"])
        if thread and set(thread["unread"]) & set(self._overview["unread"]):
            mark_read = partial(dashboard.mark_many_read, self._client, thread["unread"])
            yield Key("x", partial(self._do, "Marking", "Marked as read.", mark_read), "mark read")
        yield Key("s", partial(self._compose, MailForm(agent["id"] if agent else "")), "" if alert else "send")
        is_about_agent = not (alert["message"] or alert["approval"]) if alert else target.kind == AGENT
        if agent and is_about_agent:
            yield from self._for_agent(agent)
        if target.file:
            yield Key("e", partial(self._edit, target.file, target.line), "edit")
        if not self._overview["supervisor_pid"]:
            yield Key(
                "u", self.start_supervisor, "start the supervisor" if alert and alert["kind"] == "supervisor" else ""
            )

    def _answer_key(self, target: RowTarget, message: str, settled: Then = _stay) -> Key:
        return Key("a", partial(self._compose, MailForm(target.agent, in_reply_to=message), target, settled), "answer")

    def _for_alert(self, target: RowTarget, alert: AlertDetails, settled: Then) -> Iterator[Key]:
        kind, message, approval = alert["kind"], alert["message"], alert["approval"]

        def settle(doing: str, done: str, operation: Callable[..., object], *arguments: str | None) -> None:
            settled()
            self._do(doing, done, partial(operation, self._client, *arguments))

        if approval:
            deny = partial(settle, "Denying", f"Denied {approval}.", ops.approvals.deny, approval)
            yield Key("d n", lambda: self._app.push_screen(Deny(alert["text"], deny)), "deny")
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

    def _for_agent(self, agent: AgentOverview) -> Iterator[Key]:
        """Keys that are of no use just now are not shown, but work: the hive's refusal says why."""
        name = agent["id"]

        def action(doing: str, done: str, work: Callable[[Client, str], object]) -> Then:
            return partial(self._do, f"{doing} {name}", f"{done} {name}.", partial(work, self._client, name))

        is_stopped = agent["paused"] or agent["status"] == "failed"
        yield Key("p", action("Pausing", "Paused", ops.agents.pause), "" if is_stopped else "pause")
        yield Key("r", action("Resuming", "Resumed", ops.agents.resume), "resume" if is_stopped else "")
        question = f"End {name}'s turn? Its mail is set aside, and its job refused."
        interrupt = action("Interrupting", "Interrupted", ops.agents.interrupt)
        yield Key("i", self._after_asking("interrupt", question, interrupt), "interrupt" if agent["in_turn"] else "")
        question = f"End {name}'s processes, and forget what it was granted? It tries its mail again at once."
        yield Key("R", self._after_asking("restart", question, action("Restarting", "Restarted", ops.agents.restart)))
        yield Key("t", partial(self._take_over, name), "take over" if agent["has_session"] else "")
        yield Key("m", partial(self._edit, agent["memory_file"], 0))

    def approve(self, approval: str, *, always: bool) -> None:
        done = f"Approved {approval}{', and calls like it for this run' if always else ''}."
        self._do("Approving", done, partial(ops.approvals.approve, self._client, approval, always))

    def start_supervisor(self) -> None:
        self._do("Starting the supervisor", "The supervisor is up.", partial(ops.setup.up, self._client))

    def _after_asking(self, verb: str, question: str, then: Then) -> Then:
        return lambda: self._app.push_screen(Confirm(verb, question, then))

    def _compose(self, blank: MailForm, quoted: RowTarget | None = None, settled: Then = _stay) -> object:
        place = blank.to, blank.in_reply_to

        def send(dialog: Compose) -> None:
            def finish(is_sent: bool) -> None:
                dialog.is_sending = False
                if is_sent:
                    self._drafts.pop(place, None)
                    dialog.leave()
                    settled()

            form = self._drafts[place] = dialog.form
            wait = "" if self._overview["supervisor_pid"] else " No supervisor is up to wake anyone: u starts it."
            self._do("Sending", f"Sent to {form.to}.{wait}", partial(self._send, form), finish)

        names = [*(agent["id"] for agent in self._overview["agents"]), BROADCAST]
        form, keep = self._drafts.get(place, blank), partial(self._drafts.__setitem__, place)
        return self._app.push_screen(
            Compose(form, names, send, keep, Reader(self._client, target=quoted) if quoted else None)
        )

    def _send(self, form: MailForm) -> None:
        ops.mail.send(self._client, form.to, form.body, act=form.act or None, in_reply_to=form.in_reply_to or None)
        if form.in_reply_to:  # What has been answered has been read.
            dashboard.mark_many_read(self._client, [form.in_reply_to])

    def _take_over(self, name: str) -> None:
        failure = _suspended(self._app, partial(ops.agents.takeover, self._client, name))
        self._report(failure, f"{name} carries on.")

    def _edit(self, path: str, line: int) -> None:
        if failure := _suspended(self._app, partial(_run_editor, path, line)):
            self._report(failure, "")
        else:
            self._do("Saving", "", partial(ops.setup.commit, self._client))

    def _do(
        self, doing: str, done: str, work: Callable[[], object], finish: Callable[[bool], None] | None = None
    ) -> None:
        def end(outcome: object) -> None:
            if finish:
                finish(not isinstance(outcome, HiveError))
            self._report(outcome, done)

        self._tell(f"{doing}…", FAINT)
        report = from_any_thread(self._app, end)
        # No daemon: what the user has asked for is finished, even if they quit at once.
        threading.Thread(target=lambda: report(attempt(work)), name="action").start()

    def _report(self, outcome: object, done: str) -> None:
        if isinstance(outcome, HiveError):
            self._tell(str(outcome), RED)
        else:
            self._tell(done, GREEN, _SUCCESS_SECONDS)

    def _tell(self, text: str, colour: str, seconds: float | None = None) -> None:
        for screen in self._app.screen_stack:
            if isinstance(screen, KeyScreen):
                screen.notice.show(text if screen is self._app.screen else "", colour, seconds)


def _suspended(app: App[None], work: Callable[[], object]) -> HiveError | None:
    """Give the terminal to another program. It blocks the main thread: nothing may draw, and a takeover needs it."""

    def run() -> object:
        # Ctrl-C is the other program's. A handler, as its child would inherit SIG_IGN.
        before = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            with app.suspend():
                return attempt(work)  # Textual takes the terminal back only if nothing is raised.
        finally:
            signal.signal(signal.SIGINT, before)

    return outcome if isinstance(outcome := attempt(run), HiveError) else None


def _run_editor(path: str, line: int) -> None:
    editor = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip() or "vi"
    place = [f"+{line}"] if line and os.path.basename(editor.split()[0]) in _EDITORS_WITH_LINE_OPTION else []
    # By the shell, as git does: the variable may hold options.
    status = subprocess.run(f"{editor} {shlex.join([*place, path])}", shell=True).returncode
    if status == 127:
        raise HiveError(f"the editor `{editor}` was not found", fix="set $EDITOR")
    if status:
        raise HiveError(f"the editor `{editor}` exited with status {status}")
