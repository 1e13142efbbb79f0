"""Follow a run on the terminal: its events, its questions, and at last its report."""

import select
import shlex
import sys
import termios
import time
from collections.abc import Callable
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.jsonc import Json
from hive_harness.base.text import counted
from hive_harness.cli.output import cost_of, print_alerts, print_event, print_message, say, warn
from hive_harness.cli.permit import print_approval
from hive_harness.cli.tasks import format_board
from hive_harness.hive import Hive
from hive_harness.mail.message import Message
from hive_harness.runtime import control, team_run
from hive_harness.runtime.status import alerts_of
from hive_harness.runtime.waiting import changes
from hive_harness.store.alerts import Alert
from hive_harness.store.events import describe
from hive_harness.store.layout import HUMAN
from hive_harness.store.pid_file import PidFile
from hive_harness.work.repository import MAIN
from hive_harness.work.runs import Run

_UNSHOWN = ("usage", "handled", "session_opened", "turn_resumed", "supervisor_started")
_LOOK_EVERY = 1.0
# A fault may be about to be tried again.
_STALLED_AFTER = 3.0
_DECISIONS = {"y": "allow", "yes": "allow", "a": "always", "always": "always", "n": "deny", "no": "deny"}


def follow(hive: Hive, run: Run) -> None:
    """Raises HiveError unless the run succeeds."""
    try:
        answer = team_run.answer_of(hive, run) or _Progress(hive, run).until_answered()
    except KeyboardInterrupt:
        say(f"\nThe team {'stops' if team_run.owns_supervisor(hive) else 'works on'}; `hive run` carries on.")
        raise
    finally:
        if team_run.owns_supervisor(hive):
            control.shut_down(hive)
    report = team_run.finish(hive, run, answer)
    _print_report(run, report)
    if report.shortfall:
        raise HiveError(report.shortfall, fix=f"`hive trace {run.job}` shows what happened")


def _print_report(run: Run, report: team_run.Report) -> None:
    say((f"\n{run.lead} answers" if report.answer.act == "done" else "\nRefused", "bold"))
    say(report.answer.body.strip(), "\n")
    if report.tasks:
        print(format_board(report.tasks, show_all=True) + "\n")
    say(("Change  ", "bold"), report.change or f"none on {MAIN}")
    spent = cost_of(report.cost), counted(report.cost["tokens"], "token"), counted(report.cost["turns"], "turn")
    say(("Cost    ", "bold"), ", ".join(spent))
    for agent_id in report.unmerged:
        say(("Left    ", "yellow"), f"{agent_id} has work that is not merged: hive diff {agent_id}")
    if report.change:
        say(("Take it ", "bold"), f"git -C {shlex.quote(str(run.cwd))} merge {MAIN}")


class _Prompt(NamedTuple):
    key: str
    show: Callable[[], None]
    answer: Callable[[str], None]


class _Progress:
    def __init__(self, hive: Hive, run: Run) -> None:
        self._hive, self._run, self._seq = hive, run, min(hive.journal.seq, max(run.seq - 2, hive.journal.seq - 20))
        self._can_ask = sys.stdin.isatty() and sys.stdout.isatty()
        self._asking: _Prompt | None = None
        self._told: set[Alert] = set()
        self._looked_at = self._moved_at = time.monotonic()

    def until_answered(self) -> Message:
        hive = self._hive
        team_run.ensure_supervisor(hive)
        for member in self._run.members:
            control.retry_now(hive, member)
        for _ in changes(hive):
            answer = team_run.answer_of(hive, self._run)
            if answer or not self._asking:  # Nothing scrolls a question away.
                self._show_events()
            if answer:
                return answer
            if self._can_ask:
                self._converse()
            if time.monotonic() - self._looked_at > _LOOK_EVERY:
                self._look()
        raise AssertionError("changes() has no end")

    def _show_events(self) -> None:
        for event in self._hive.journal.after(self._seq):
            self._seq = event["seq"]
            if event["kind"] not in _UNSHOWN:
                print_event(event, describe(event))

    def _look(self) -> None:
        hive, self._looked_at = self._hive, time.monotonic()
        if PidFile.of_supervisor(hive.layout).dead():
            team_run.ensure_supervisor(hive)
        elif not hive.supervisor():
            raise HiveError("the hive was stopped", fix="`hive run` carries on")
        asked_here = ("approval", "question") if self._can_ask else ()
        new = [alert for alert in alerts_of(hive) if alert not in self._told and alert.kind not in asked_here]
        self._told.update(new)
        print_alerts([alert.to_dict() for alert in new])
        if not team_run.is_stalled(hive, self._run):
            self._moved_at = time.monotonic()
        elif time.monotonic() - self._moved_at > _STALLED_AFTER:
            raise HiveError("the run cannot go on", fix="fix what `hive status` lists, then `hive run` carries on")

    def _converse(self) -> None:
        prompts = self._prompts()
        if self._asking and self._asking.key not in (prompt.key for prompt in prompts):
            self._asking = None
            say("(settled meanwhile)")
        if not self._asking and prompts:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed earlier answers nothing.
            self._asking = prompts[0]
            self._asking.show()
        if self._asking and select.select([sys.stdin], [], [], 0)[0]:
            prompt, self._asking, line = self._asking, None, sys.stdin.readline()
            self._can_ask = bool(line)
            try:
                prompt.answer(line.strip())
            except HiveError as error:
                warn(str(error))

    def _prompts(self) -> list[_Prompt]:
        hive = self._hive
        questions = filter(None, (hive.ledger.entry(job.id) for job in hive.ledger.owed_by(HUMAN)))
        return [
            *(self._for_approval(approval) for approval in hive.approvals.pending()),
            *(self._for_question(hive.inboxes.archived(e)) for e in questions if e.conversation == self._run.job),
        ]

    def _for_approval(self, approval: Json) -> _Prompt:
        def show() -> None:
            print_approval(approval)
            print("Allow? y, a (always, for this run), or n [REASON]: ", end="", flush=True)

        def answer(line: str) -> None:
            word, _, reason = line.partition(" ")
            if decision := _DECISIONS.get(word.lower()):
                self._hive.approvals.decide(approval["id"], decision, reason, HUMAN)

        return _Prompt(approval["id"], show, answer)

    def _for_question(self, question: Message) -> _Prompt:
        def show() -> None:
            print_message(question.to_dict())
            print("Your answer: ", end="", flush=True)

        def answer(line: str) -> None:
            if line:
                self._hive.send(question.sender, line, in_reply_to=question.id)
                self._hive.ack(HUMAN, question.id)

        return _Prompt(question.id, show, answer)
