"""Follow a run on the terminal: its events, its questions, and at last its report."""

from __future__ import annotations

import select
import shlex
import sys
import termios
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted
from hive_harness.cli.output import (
    cost_of,
    print_alerts,
    print_approval,
    print_event,
    print_message,
    say,
    warn,
)
from hive_harness.cli.work import format_board
from hive_harness.operations import Client

_UNSHOWN = ("usage", "handled", "session_opened", "turn_resumed", "supervisor_started")
_DECISIONS = {"y": "allow", "yes": "allow", "a": "always", "always": "always", "n": "deny", "no": "deny"}


def print_report(report: ops.work.RunReport) -> None:
    answer, cost = report["answer"], report["cost"]
    say((f"\n{report['lead']} answers" if answer["act"] == "done" else "\nRefused", "bold"))
    say(answer["body"].strip(), "\n")
    if report["tasks"]:
        print(format_board(report["tasks"], show_all=True) + "\n")
    say(("Change  ", "bold"), report["change"] or f"none on {report['branch']}")
    say(("Cost    ", "bold"), f"{cost_of(cost)}, {counted(cost['tokens'], 'token')}, {counted(cost['turns'], 'turn')}")
    for agent_id in report["unmerged"]:
        say(("Left    ", "yellow"), f"{agent_id} has work that is not merged: hive diff {agent_id}")
    if report["change"]:
        say(("Take it ", "bold"), f"git -C {shlex.quote(report['cwd'])} merge {report['branch']}")


class _Prompt(NamedTuple):
    key: str
    show: Callable[[], None]
    answer: Callable[[str], None]


class RunScreen:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._can_ask = sys.stdin.isatty() and sys.stdout.isatty()
        self._asking: _Prompt | None = None
        self._events: list[ops.status.LogEntry] = []

    def update(self, progress: ops.work.RunProgress) -> None:
        self._events += [event for event in progress["events"] if event["kind"] not in _UNSHOWN]
        if not self._asking:  # Nothing scrolls a question away.
            self.print_events()
        if self._can_ask:
            self._ask(
                [*map(self._for_approval, progress["approvals"]), *map(self._for_question, progress["questions"])]
            )
        asked_here = ("approval", "question") if self._can_ask else ()
        print_alerts([alert for alert in progress["alerts"] if alert["kind"] not in asked_here])

    def print_events(self) -> None:
        for event in self._events:
            print_event(event)
        self._events.clear()

    def _ask(self, prompts: list[_Prompt]) -> None:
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

    def _for_approval(self, approval: Mapping[str, Any]) -> _Prompt:
        def show() -> None:
            print_approval(approval)
            print("Allow? y, a (always, for this run), or n [REASON]: ", end="", flush=True)

        def answer(line: str) -> None:
            word, _, reason = line.partition(" ")
            if (decision := _DECISIONS.get(word.lower())) == "deny":
                ops.approvals.deny(self._client, approval["id"], reason)
            elif decision:
                ops.approvals.approve(self._client, approval["id"], always=decision == "always")

        return _Prompt(approval["id"], show, answer)

    def _for_question(self, question: Mapping[str, Any]) -> _Prompt:
        def show() -> None:
            print_message(question)
            print("Your answer: ", end="", flush=True)

        def answer(line: str) -> None:
            if line:
                ops.mail.send(self._client, question["from"], line, in_reply_to=question["id"])
                ops.mail.mark_read(self._client, question["id"])

        return _Prompt(question["id"], show, answer)
