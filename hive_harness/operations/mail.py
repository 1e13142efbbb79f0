"""Send, read and wait for mail."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from hive_harness.base.errors import HiveError
from hive_harness.operations import Call, Effect, Who, operation
from hive_harness.operations.status import LogEntry, event_reader
from hive_harness.store.layout import HUMAN

if TYPE_CHECKING:
    from hive_harness.mail.drafts import Draft
    from hive_harness.mail.message import MessageJson

_WARN_EVERY = 1.0


class Answers(TypedDict):
    message: MessageJson  # What was sent.
    answers: list[MessageJson]
    remarks: list[MessageJson]  # Replies that are not the answer, such as an `agree`.
    question: MessageJson | None  # What the recipient asks first. It ends an agent's wait early.


def _draft(call: Call, *values: object, waiting: bool = False) -> Draft:
    from hive_harness.mail.drafts import read_draft

    draft = read_draft(dict(zip(("to", "body", "subject", "act", "in_reply_to", "needs_human"), values, strict=True)))
    if call.hive.remote_worktrees:
        from hive_harness.runtime.branches import bring_home

        bring_home(call.hive, call.caller, may_answer=call.hive.post.is_answer(call.caller, draft, waiting=waiting))
    call.hive.router.route([call.caller])  # What the sender wrote earlier arrives earlier.
    return draft


@operation("send", Who.BOTH, Effect.WRITES, tool=False)
def send(
    call: Call,
    to: str | Sequence[str],
    body: Any,
    *,
    subject: str | None = None,
    act: str | None = None,
    in_reply_to: str | None = None,
    needs_human: bool = False,
    receipt: bool = False,
) -> MessageJson:
    """Put a message into each inbox. With no `act` it is a request, or `done` if it answers one.

    A model must name the `act` of mail to the sender of its job. `receipt` tells, as a warning, what was done.
    """
    message = call.hive.post.send(call.caller, _draft(call, to, body, subject, act, in_reply_to, needs_human))
    if receipt:
        call.warn(call.hive.post.receipt(message))
    return message.to_dict()


@operation("send", Who.BOTH, Effect.WRITES_IN_STEPS, tool=False)
def ask(
    call: Call,
    to: str | Sequence[str],
    body: Any,
    *,
    subject: str | None = None,
    act: str | None = None,
    in_reply_to: str | None = None,
    needs_human: bool = False,
    receipt: bool = False,
    timeout: float | None = None,
    watch: Callable[[list[LogEntry]], None] | None = None,
) -> Answers:
    """Send a message, and wait for its answers. `watch` gets the new events a few times a second."""
    from hive_harness.runtime import waiting

    hive, new_events = call.hive, event_reader(call, call.hive.journal.seq)
    with hive.call():
        draft = _draft(call, to, body, subject, act, in_reply_to, needs_human, waiting=True)
        message, job_id = waiting.send_to_wait(hive, call.caller, draft)
    if job_id and call.caller == HUMAN and not hive.supervisor():
        raise HiveError(f"no supervisor is up, so nobody will answer {job_id} yet", fix="start one with `hive up`")
    if receipt:
        call.warn(hive.post.receipt(message))
    if not job_id:
        return {"message": message.to_dict(), "answers": [], "remarks": [], "question": None}
    wait = waiting.Wait(hive, call.caller, job_id)
    warn_of_delays = _delay_warner(call, lambda: [job.owner for job in wait.pending()])

    def tick() -> None:
        if call.client.is_gone():
            raise HiveError("the caller has left")
        warn_of_delays()
        if watch:
            watch(new_events())

    with waiting.slot_released(hive, call.caller, job_id, "a reply", call.client.is_gone) as received:
        replies = wait.until_answered(timeout, tick)
        received += [reply.id for reply in (*replies.answers, *replies.remarks)]
    if worktree := hive.remote_worktrees.get(call.caller):
        worktree.send_branches()  # The answer may tell of new commits.
    if not hive.activity.of(call.caller).turn:  # Otherwise it is handled when the turn ends well.
        hive.inboxes.mark_handled(call.caller, received, call.caller)
    if watch:
        watch(new_events())
    return {
        "message": message.to_dict(),
        "answers": [reply.to_dict() for reply in replies.answers],
        "remarks": [reply.to_dict() for reply in replies.remarks],
        "question": replies.question.to_dict() if replies.question else None,
    }


def _delay_warner(call: Call, awaited: Callable[[], list[str]]) -> Callable[[], None]:
    """Tells a waiting operator, once, of each thing that may hold the answer up."""
    told: set[str] = set()
    next_look = time.monotonic() + _WARN_EVERY / 4

    def look() -> None:
        nonlocal next_look
        if call.caller == HUMAN and time.monotonic() >= next_look:
            from hive_harness.runtime.status import delays

            for line in (line for line in delays(call.hive, awaited()) if line not in told):
                told.add(line)
                call.warn(line)
            next_look = time.monotonic() + _WARN_EVERY

    return look


@operation("inbox", Who.BOTH, Effect.READS, tool="read_inbox")
def inbox(call: Call, agent: str | None = None) -> list[MessageJson]:
    """Your unread mail, or that of `agent`. If the hive runs you, each turn brings its mail, and you need not ask."""
    hive = call.current()
    return [
        message.to_dict() for message in hive.inboxes.messages(hive.roster.mailbox(agent or call.caller, call.caller))
    ]


@operation("thread", Who.BOTH, Effect.READS, tool="read_thread")
def thread(call: Call, message_id: str) -> list[MessageJson]:
    """The whole thread that a message is part of, oldest first."""
    return [message.to_dict() for message in call.current().inboxes.thread(message_id)]


@operation(None, Who.BOTH, Effect.WRITES, tool="ack_mail")
def mark_read(call: Call, message_id: str) -> None:
    """Mark a message of yours as handled. If the hive runs you, the end of your turn does that."""
    _mark_handled(call, call.caller, message_id)


def _mark_handled(call: Call, owner: str, message_id: str) -> None:
    if message_id in call.hive.inboxes.unread(owner):
        call.hive.inboxes.mark_handled(owner, [message_id], owner)
    elif not call.hive.inboxes.ever_had(owner, message_id):
        raise HiveError(f"{owner} has no message {message_id!r:.80}", fix=f"`hive inbox {owner}` shows ids")


@operation("ack", Who.BOTH, Effect.WRITES, tool=False)
def dismiss(call: Call, message_id: str, agent: str | None = None) -> None:
    """As `mark_read`. The operator can also drop held or set-aside mail, or with `agent` take mail from an agent."""
    hive, owner = call.hive, call.hive.roster.mailbox(agent or call.caller, call.caller)
    if call.caller == HUMAN:
        if owner != HUMAN and hive.stuck.withdraw(owner, message_id):
            return
        if hive.stuck.dismiss(message_id) and not hive.inboxes.is_unread(HUMAN, message_id):
            return
        if not agent and not hive.inboxes.ever_had(HUMAN, message_id):
            for other in hive.roster.folders():
                if message_id in hive.inboxes.unread(other):
                    raise HiveError(f"that is {other}'s mail", fix=f"add --agent {other} to take it away")
    elif owner != call.caller:
        raise HiveError(f"{call.caller} cannot handle {owner}'s mail", fix="leave out --agent")
    _mark_handled(call, owner, message_id)


@operation("release", Who.OPERATOR, Effect.WRITES)
def release(call: Call, message_id: str) -> None:
    """Deliver held mail, or give set-aside mail another try."""
    call.hive.stuck.release(message_id)
