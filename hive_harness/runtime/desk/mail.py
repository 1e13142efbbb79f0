"""Send, read and wait for mail."""

import time
from collections.abc import Callable

from hive_harness.base.errors import HiveError
from hive_harness.base.jsonc import Json
from hive_harness.mail.drafts import Draft, read_draft
from hive_harness.mail.message import ASKING
from hive_harness.runtime.desk.counter import Counter
from hive_harness.store.layout import HUMAN

_NOTE_EVERY = 1.0


class MailDesk(Counter):
    def send(self, values: Json, wait: bool = False, timeout: float | None = None) -> Json:
        """Gives `message`; with `wait` also `answers`, `remarks`, and a `question` if one ended the wait early."""
        hive, draft = self._hive, read_draft(values)
        with hive.call():
            hive.router.route([self._me])
            if not wait:
                return {"message": hive.post.send(self._me, draft).to_dict()}
            message, job_id = self._send_to_wait(draft)
        if job_id and self._me == HUMAN and not hive.supervisor():
            raise HiveError(
                "no supervisor is up, so nobody will answer yet", fix=f"the mail ({job_id}) waits for `hive up`"
            )
        nothing: Json = {"answers": [], "remarks": [], "question": None}
        return {"message": message} | (self._await(job_id, timeout) if job_id else nothing)

    def _send_to_wait(self, draft: Draft) -> tuple[Json, str | None]:
        from hive_harness.runtime import waiting

        hive = self._hive
        # One hold of the lock: two agents that ask each other at once must not both find no circle.
        with hive.journal.locked():
            act, recipients = hive.post.preview(self._me, draft)
            if act in ASKING:
                waiting.refuse_circle(hive, self._me, recipients, act)
            elif draft.act and not draft.in_reply_to:
                raise HiveError(
                    f"not sent: `{act}` gets no answer to wait for", fix="drop --wait, or use --act request"
                )
            message = hive.post.send(self._me, draft, waiting=True)
            job_id = message.id if act in ASKING else waiting.interrupted_ask(hive, self._me, message.in_reply_to)
            if job_id and hive.activity.of(self._me).turn:
                awaited = [job.owner for job in hive.ledger.debts(job_id)]
                hive.journal.record("turn_waiting", self._me, agent=self._me, id=job_id, awaited=awaited)
        return message.to_dict(), job_id

    def _await(self, job_id: str, timeout: float | None) -> Json:
        from hive_harness.runtime.waiting import Wait, slot_released

        hive, wait = self._hive, Wait(self._hive, self._me, job_id)
        with slot_released(hive, self._me, job_id, "a reply", self._caller.is_gone) as received:
            outcome = wait.until_answered(timeout, self._companion(lambda: [job.owner for job in wait.pending()]))
            received += [message.id for message in (*outcome.answers, *outcome.remarks)]
        if not hive.activity.of(self._me).turn:  # Otherwise it is handled when the turn ends well.
            hive.inboxes.mark_handled(self._me, received, self._me)
        return {
            "answers": [message.to_dict() for message in outcome.answers],
            "remarks": [message.to_dict() for message in outcome.remarks],
            "question": outcome.question and outcome.question.to_dict(),
        }

    def _companion(self, awaited: Callable[[], list[str]]) -> Callable[[], None]:
        """Keeps a waiting caller company: it tells once of each thing that may hold the answer up."""
        from hive_harness.runtime.status import delays

        told: set[str] = set()
        next_look = time.monotonic() + _NOTE_EVERY / 4

        def tick() -> None:
            nonlocal next_look
            if self._caller.is_gone():
                raise HiveError("the caller has left")
            if self._me == HUMAN and time.monotonic() >= next_look:
                for line in delays(self._hive, awaited()):
                    if line not in told:
                        told.add(line)
                        self._caller.note(line)
                next_look = time.monotonic() + _NOTE_EVERY

        return tick

    def inbox(self, owner: str | None = None) -> list[Json]:
        return [message.to_dict() for message in self._hive.inbox(owner or self._me)]

    def ack(self, message_id: str, name: str | None = None) -> None:
        """The operator may also drop held or set-aside mail, and by naming an agent, mail that it has or owes for."""
        hive, owner = self._hive, self._hive.roster.mailbox(name or self._me)
        if owner != self._me and self._me != HUMAN:
            raise HiveError(f"{self._me} cannot handle {owner}'s mail", fix="leave out --agent")
        with hive.call():
            if owner != self._me and hive.stuck.withdraw(owner, message_id):
                return
            if self._me == HUMAN and hive.stuck.dismiss(message_id) and not hive.inboxes.is_unread(HUMAN, message_id):
                return
            if not name and self._me == HUMAN and not hive.inboxes.ever_had(HUMAN, message_id):
                for other in hive.roster.folders():
                    if message_id in hive.inboxes.unread(other):
                        raise HiveError(f"that is {other}'s mail", fix=f"add --agent {other} to take it away")
        hive.ack(owner, message_id)

    def thread(self, message_id: str) -> list[Json]:
        return [message.to_dict() for message in self._hive.thread(message_id)]
