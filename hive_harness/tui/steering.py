"""What the keys do to the hive. Each action makes the calls of its `hive` command, and ends in one line."""

import threading
from collections.abc import Callable, Iterator
from functools import partial

from textual.app import App

from hive_harness.agents.approvals import ALLOW, ALWAYS, DENY
from hive_harness.agents.roster import memory_of
from hive_harness.base.errors import HiveError
from hive_harness.hive import Hive
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import BROADCAST, HUMAN
from hive_harness.tui import targets, terminal
from hive_harness.tui.background import attempt, from_any_thread
from hive_harness.tui.dialogs import Compose, Confirm, Letter, Reason
from hive_harness.tui.keys import Key, Keyed
from hive_harness.tui.lines import FAINT, GREEN, RED
from hive_harness.tui.snapshot import AgentState, Snapshot
from hive_harness.tui.targets import Target

Then = Callable[[], None]
_GOOD_NEWS_LASTS = 4.0


def _stay() -> None:
    """For a screen that has no reason to close once its target is dealt with."""


class Steering:
    def __init__(self, app: App[None], hive: Hive, snapshot: Callable[[], Snapshot]) -> None:
        self._app, self._hive, self._snapshot = app, hive, snapshot
        self._drafts: dict[tuple[str, str], Letter] = {}

    def is_waiting(self, target: Target) -> bool:
        return bool(target.approval and target.alert in self._snapshot().alerts)

    def keys_for(self, target: Target | None, settled: Then = _stay) -> list[Key]:
        """`settled` is called when the user has dealt with an entry of *needs you*."""
        keys = list(self._for_target(target, settled)) if target else [self._send_key("", "send")]
        return keys if self._snapshot().supervisor else [*keys, Key("u", self.start_supervisor)]

    def _send_key(self, to: str, meaning: str) -> Key:
        return Key("s", partial(self._compose, Letter(to)), meaning)

    def _for_target(self, target: Target, settled: Then) -> Iterator[Key]:
        alert, agent = target.alert, self._snapshot().agent(target.agent)
        if alert and alert in self._snapshot().alerts:
            yield from self._for_need(target, alert, settled)
        elif target.kind == targets.THREAD:
            yield from self._for_thread(target)
        yield self._send_key(agent.id if agent else "", "" if alert else "send")
        is_about_agent = not (alert.message or alert.approval) if alert else target.kind == targets.AGENT
        if agent and is_about_agent:
            yield from self._for_agent(agent)
        if target.file:
            yield Key("e", partial(self._edit, target.file, target.line), "edit")

    def _for_need(self, target: Target, alert: Alert, settled: Then) -> Iterator[Key]:
        def settle(doing: str, done: str, work: Callable[[], object]) -> None:
            settled()
            self._do(doing, done, work)

        def deny(reason: str) -> None:
            settle("Denying", f"Denied {target.approval}.", partial(self._decide, target.approval, DENY, reason))

        ack = partial(self._hive.dismiss, target.message, target.agent if alert.kind == "overdue" else None)
        if target.approval:
            yield Key("d n", lambda: self._app.push_screen(Reason(alert.text, deny)), "deny")
        elif alert.kind == "question":
            answer = Letter(target.agent, in_reply_to=target.message)
            yield Key("a", partial(self._compose, answer, target, settled), "answer")
        elif alert.kind == "attention":
            yield Key("x", partial(settle, "Marking", "Marked as read.", ack), "mark read")
        elif target.message:
            if alert.kind != "overdue":
                release = partial(self._hive.release, target.message)
                yield Key("r", partial(settle, "Releasing", "Released.", release), "release")
            question = f"{alert.text}. Drop it? Its file is kept, and whoever still waits for it is refused."
            yield Key(
                "x", partial(self._confirm, "drop", question, partial(settle, "Dropping", "Dropped.", ack)), "drop"
            )
        elif alert.kind == "supervisor" and not self._snapshot().supervisor:
            yield Key("u", self.start_supervisor, "start the supervisor")

    def _for_thread(self, target: Target) -> Iterator[Key]:
        def mark_read() -> None:
            with self._hive.call():
                self._hive.inboxes.mark_handled(HUMAN, target.unread, HUMAN)

        if target.message:
            yield Key("a", partial(self._compose, Letter(target.agent, in_reply_to=target.message), target), "answer")
        if set(target.unread) & set(self._snapshot().unread):
            yield Key("x", partial(self._do, "Marking", "Marked as read.", mark_read), "mark read")

    def _for_agent(self, agent: AgentState) -> Iterator[Key]:
        """Keys that are of no use just now are not shown, but work: the hive's refusal says why."""
        hive, name = self._hive, agent.id

        def action(doing: str, done: str, work: Callable[..., object], *arguments: object) -> Then:
            return partial(self._do, f"{doing} {name}", f"{done} {name}.", partial(work, name, *arguments))

        is_stopped = agent.is_paused or agent.status == "failed"
        yield Key("p", action("Pausing", "Paused", hive.pause), "" if is_stopped else "pause")
        yield Key("r", action("Resuming", "Resumed", hive.resume), "resume" if is_stopped else "")
        question = f"End {name}'s turn? Its mail is set aside, and its job refused."
        interrupt = action("Interrupting", "Interrupted", hive.interrupt)
        yield Key("i", partial(self._confirm, "interrupt", question, interrupt), "interrupt" if agent.in_turn else "")
        question = f"End {name}'s processes, and forget what it was granted? It tries its mail again at once."
        yield Key("R", partial(self._confirm, "restart", question, action("Restarting", "Restarted", hive.restart)))
        yield Key("t", partial(self._take_over, name), "take over" if agent.has_conversation else "")
        yield Key("m", partial(self._edit, hive.layout.path(memory_of(name)), 0))

    def approve(self, target: Target, *, always: bool) -> None:
        done = f"Approved {target.approval}{', and calls like it for this run' if always else ''}."
        self._do("Approving", done, partial(self._decide, target.approval, ALWAYS if always else ALLOW, ""))

    def start_supervisor(self) -> None:
        self._do("Starting the supervisor", "The supervisor is up.", self._hive.up)

    def _decide(self, approval_id: str, word: str, reason: str) -> None:
        with self._hive.call():
            self._hive.approvals.decide(approval_id, word, reason, HUMAN)

    def _confirm(self, verb: str, question: str, then: Then) -> object:
        return self._app.push_screen(Confirm(verb, question, then))

    def _compose(self, blank: Letter, quoted: Target | None = None, settled: Then = _stay) -> object:
        place = blank.to, blank.in_reply_to

        def send(dialog: Compose) -> None:
            def finish(is_sent: bool) -> None:
                dialog.is_sending = False
                if is_sent:
                    self._drafts.pop(place, None)
                    dialog.leave()
                    settled()

            letter = self._drafts[place] = dialog.letter
            wait = "" if self._snapshot().supervisor else " No supervisor is up to wake anyone: u starts it."
            self._do("Sending", f"Sent to {letter.to}.{wait}", partial(self._send, letter), finish)

        names = [*(agent.id for agent in self._snapshot().agents), BROADCAST]
        letter, keep = self._drafts.get(place, blank), partial(self._drafts.__setitem__, place)
        return self._app.push_screen(Compose(letter, names, send, keep, quoted and (self._hive, quoted)))

    def _send(self, letter: Letter) -> None:
        with self._hive.call():
            self._hive.send(letter.to, letter.body, act=letter.act or None, in_reply_to=letter.in_reply_to or None)
            if letter.in_reply_to:  # What has been answered has been read.
                self._hive.inboxes.mark_handled(HUMAN, [letter.in_reply_to], HUMAN)

    def _take_over(self, name: str) -> None:
        failure = terminal.lend(self._app, partial(self._hive.takeover, name))
        self._report(failure, f"{name} carries on.")

    def _edit(self, path: str, line: int) -> None:
        def commit() -> None:
            with self._hive.call():
                pass

        if failure := terminal.lend(self._app, partial(terminal.edit, path, line)):
            self._report(failure, "")
        else:
            self._do("Saving", "", commit)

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
            self._tell(done, GREEN, _GOOD_NEWS_LASTS)

    def _tell(self, text: str, colour: str, seconds: float | None = None) -> None:
        for screen in self._app.screen_stack:
            if isinstance(screen, Keyed):
                screen.tell(text if screen is self._app.screen else "", colour, seconds)
