"""Mail that waits for the operator: held at a loop limit, set aside after failures or by git, or addressed to them."""

import os
from collections.abc import Sequence
from dataclasses import replace

from hive_harness.agents.definition import traits_of
from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError
from hive_harness.base.files import move, remove
from hive_harness.base.text import one_line
from hive_harness.mail.inboxes import ASIDE, Inboxes
from hive_harness.mail.ledger import Entry, Filed, Job, Ledger
from hive_harness.mail.message import read_message
from hive_harness.mail.outboxes import modified_at
from hive_harness.mail.post import Post
from hive_harness.providers import Style
from hive_harness.store.alerts import Alert
from hive_harness.store.events import MailDropped
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, outbox_of


class StuckMail:
    def __init__(self, journal: Journal, roster: Roster, ledger: Ledger, post: Post, inboxes: Inboxes) -> None:
        self._journal, self._layout, self._roster = journal, journal.layout, roster
        self._ledger, self._post, self._inboxes = ledger, post, inboxes

    def release(self, message_id: str) -> None:
        """Send held mail on with both loop counts reset, or give set-aside mail another try."""
        with self._journal.action():
            if (entry := self._ledger.entry(message_id)) and entry.held:
                self._send_on(entry)
            elif owners := self._owners_of_aside(message_id):
                for owner in owners:
                    self._inboxes.bring_back(owner, message_id, HUMAN)
            else:
                raise HiveError(f"no message {message_id!r:.80} is held or set aside", fix="see `hive status` for ids")

    def dismiss(self, message_id: str) -> bool:
        """Give up on held or set-aside mail; its file is kept. Tells whether there was any."""
        with self._journal.action():
            if (entry := self._ledger.entry(message_id)) and entry.held:
                self._drop(entry)
                return True
            owners = self._owners_of_aside(message_id)
            for owner in owners:
                if job := self._job_waiting_on(owner, message_id):
                    with self._post.batch() as batch:
                        reason = "its answer was lost with a part of the hive's history"
                        batch.refuse_job(job, f"{owner} has worked on this, and will not again: {reason}")
                self._inboxes.mark_handled(owner, [message_id], HUMAN, below=ASIDE)
            return bool(owners)

    def withdraw(self, owner: str, message_id: str) -> bool:
        """Take mail away from an agent, and refuse what it owes for it. Tells whether there was any."""
        with self._journal.action():
            if job := self._ledger.open_job(message_id, owner):
                with self._post.batch() as batch:
                    batch.refuse_job(job, f"{owner} did not do this: the operator withdrew it")
            is_unread = message_id in self._inboxes.unread(owner)
            return bool((is_unread and self._inboxes.mark_handled(owner, [message_id], HUMAN)) or job)

    def catch_repeats(self, owner: str, ids: Sequence[str]) -> bool:
        """Set aside those of these unread messages that git has brought back. Tells whether there were any."""
        repeats = [filed for filed in self._ledger.filed(owner, ids) if self._has_come_back(owner, filed)]
        for filed in repeats:
            if owner == HUMAN:  # No turn would follow, so there is nothing to choose.
                remove(self._inboxes.path(owner, filed.id))
                continue
            # If it is released, an answered job is opened again. One that is still open must not be refused with it.
            job = None if self._ledger.open_job(filed.id, owner) else filed.id
            self._inboxes.put_aside_again(owner, filed, f"{owner} was done with it, and git has brought it back", job)
        return bool(repeats)

    def _has_come_back(self, owner: str, filed: Filed) -> bool:
        if os.path.lexists(self._layout.path(filed.file)):
            return self._inboxes.is_unread(owner, filed.id)
        # Moving a file back by hand asks for another turn, and keeps the file's time. Git writes a new file.
        agent = self._roster.find(owner)
        is_new = modified_at(self._inboxes.path(owner, filed.id)) * 1000 > filed.ts + 1
        return bool(is_new and agent and traits_of(agent).style is not Style.UNMANAGED)

    def holds_a_job_of(self, owner: str) -> bool:
        """Whether an open job waits for the operator to release or drop its mail."""
        return any(self._job_waiting_on(owner, message_id) for message_id in self._inboxes.set_aside(owner))

    def _job_waiting_on(self, owner: str, message_id: str) -> Job | None:
        return self._ledger.open_job(self._ledger.aside(owner, message_id)[1], owner)

    def _owners_of_aside(self, message_id: str) -> list[str]:
        return [owner for owner in self._roster.folders() if message_id in self._inboxes.set_aside(owner)]

    def _send_on(self, entry: Entry) -> None:
        path = self._layout.path(entry.file)
        try:
            message = replace(read_message(path, entry.id), hops=0, sender=entry.sender)
        except FileNotFoundError:
            fix = f"restore it from git, or drop it with `hive ack {entry.id}`"
            raise HiveError(f"{path} is missing", fix=fix) from None
        to = message.to if isinstance(message.to, list) else [message.to]
        recipients = self._roster.recipients([str(name) for name in to], entry.sender)
        with self._post.batch() as batch:
            batch.deliver(message, recipients, {"released": True}, actor=HUMAN)
        remove(path)

    def _drop(self, entry: Entry) -> None:
        unanswered = [job for job in self._ledger.debts(entry.id) if not job.answer]
        unanswered += self._ledger.answered_by(entry.id, entry.in_reply_to)
        with self._post.batch() as batch:
            kept_at = batch.change.shards.place(f"{outbox_of(entry.sender)}/.failed", f"{entry.id}.json")
            batch.change.append(MailDropped(kind="dropped", actor=HUMAN, id=entry.id, file=kept_at, files=[kept_at]))
            for job in unanswered:
                batch.refuse_job(job, f"The operator stopped this exchange, as it went {entry.held}. Do not ask again.")
        move(self._layout.path(entry.file), self._layout.path(kept_at))

    def alerts(self) -> list[Alert]:
        alerts = [
            _release_or_drop(
                "held", f"mail from {entry.sender} is held, {entry.held}: {one_line(entry.subject)}", entry.id
            )
            for entry in self._ledger.held()
        ]
        for owner in self._roster.folders():
            for message_id in self._inboxes.set_aside(owner):
                subject, reason = self._inboxes.subject(message_id), self._ledger.aside(owner, message_id)[0]
                text = f"mail to {owner} was set aside: {one_line(subject)} ({reason})"
                alerts.append(_release_or_drop("set_aside", text, message_id))
        return alerts + self._for_the_human()

    needs = alerts  # Its released name.

    def _for_the_human(self) -> list[Alert]:
        questions = {job.id: job for job in self._ledger.owed_by(HUMAN) if self._roster.is_active(job.asker)}
        alerts = []
        for job in questions.values():
            text = f"{job.asker} asks you: {one_line(self._inboxes.subject(job.id))}"
            fix = f"hive send {job.asker} 'YOUR ANSWER' --reply-to {job.id}"
            alerts.append(Alert("question", text, fix, agent=job.asker, message=job.id))
        for entry in self._ledger.flagged():
            if entry.id not in questions and self._inboxes.is_unread(HUMAN, entry.id):
                text = f"{entry.sender} wants you to see: {one_line(entry.subject)}"
                fix = f"hive thread {entry.id}, then hive ack {entry.id}"
                alerts.append(Alert("attention", text, fix, message=entry.id))
        return alerts


def _release_or_drop(kind: str, text: str, message_id: str) -> Alert:
    return Alert(kind, text, f"hive release {message_id} (or, to drop it, hive ack {message_id})", message=message_id)
