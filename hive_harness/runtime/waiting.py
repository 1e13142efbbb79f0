"""Wait for an answer. A turn that waits gives up its slot, and agents never wait for each other in a cycle."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.watch import watch
from hive_harness.mail.drafts import Draft
from hive_harness.mail.ledger import Entry, Job
from hive_harness.mail.message import ASKING, Act, Message
from hive_harness.parts import Parts
from hive_harness.runtime.runner_pool import WAKE_UP, RunnerPool
from hive_harness.store.events import TurnResumed, TurnWaiting
from hive_harness.store.layout import HUMAN

_TICK = 0.25
_DEADLOCK_AFTER = 2
# A supervisor that is only being restarted must not end a wait.
_SUPERVISOR_GRACE = 10


def changes(hive: Parts, folder: str = "") -> Generator[None, None, None]:
    """Yields at once, then when the log or that folder changes, and now and then. It has no end."""
    with contextlib.closing(watch(hive.root, lambda path: path == folder)) as watcher:
        while True:
            yield
            watcher.wait(_TICK)


@contextlib.contextmanager
def slot_released(
    hive: Parts, agent_id: str, key: str, awaited: str, cancelled: Callable[[], bool]
) -> Iterator[list[str]]:
    """Let another turn have the agent's slot, and get one back afterwards. Add the mail that it reads to the list."""
    received: list[str] = []
    with hive.journal.locked():
        if (turn := hive.activity.of(agent_id).turn) and key not in turn.awaited:
            event = TurnWaiting(kind="turn_waiting", actor=agent_id, agent=agent_id, id=key, awaited=awaited)
            hive.journal.append(event)
    RunnerPool(hive).signal(agent_id, WAKE_UP)
    try:
        yield received
    finally:
        with contextlib.closing(changes(hive)) as news:
            while turn and not _resume(hive, agent_id, turn.id, key, received, force=cancelled()):
                next(news)
        RunnerPool(hive).signal(agent_id, WAKE_UP)


def _resume(hive: Parts, agent_id: str, turn_id: str, key: str, received: list[str], *, force: bool) -> bool:
    with hive.journal.locked():
        turn = hive.activity.of(agent_id).turn
        if not turn or turn.id != turn_id:
            return True
        needs_slot = turn.awaited == [key]
        if needs_slot and not force and hive.activity.running() >= hive.settings.current().max_running:
            return False
        hive.journal.append(
            TurnResumed(kind="turn_resumed", actor=agent_id, agent=agent_id, id=key, received=received or None)
        )
        return True


def _refuse_cycle(hive: Parts, sender: str, recipients: list[str], act: str) -> None:
    """Raise if the sender would wait for someone who waits for it. A question is fine: it ends that one's wait."""
    if sender == HUMAN:
        return
    waits = {
        agent_id: {job.owner for key in turn.awaited for job in hive.ledger.debts(key) if hive.ledger.is_pending(job)}
        for agent_id, turn in hive.activity.open_turns().items()
    }
    is_question = act in (Act.QUERY, Act.PROPOSE)
    paths = [[sender, name] for name in recipients if not (is_question and sender in waits.get(name, ()))]
    seen = set()
    while paths:
        path = paths.pop(0)
        if path[-1] == sender:
            cycle = " → ".join(path)
            raise HiveError(f"not sent: these agents would wait for each other: {cycle}", fix="send it without --wait")
        if path[-1] not in seen:
            seen.add(path[-1])
            paths += [[*path, name] for name in sorted(waits.get(path[-1], ()))]


def send_to_wait(hive: Parts, sender: str, draft: Draft) -> tuple[Message, str | None]:
    """Gives the message, and the job whose answer to wait for, if there is one."""
    # One hold of the lock: two agents that ask each other at once must not both find no cycle.
    with hive.journal.locked():
        act, recipients = hive.post.preview(sender, draft)
        if act in ASKING:
            _refuse_cycle(hive, sender, recipients, act)
        elif draft.act and not draft.in_reply_to:
            raise HiveError(f"not sent: `{act}` gets no answer to wait for", fix="drop --wait, or use --act request")
        message = hive.post.send(sender, draft, waiting=True)
        job_id = message.id if act in ASKING else _interrupted_ask(hive, sender, message.in_reply_to)
        if job_id and hive.activity.of(sender).turn:
            owners = [job.owner for job in hive.ledger.debts(job_id)]
            hive.journal.append(TurnWaiting(kind="turn_waiting", actor=sender, agent=sender, id=job_id, awaited=owners))
    return message, job_id


class Replies(NamedTuple):
    answers: list[Message]
    remarks: list[Message]  # Replies that closed nothing, such as an `agree`.
    question: Message | None = None


class Wait:
    """One asker's wait for the answers to one job."""

    def __init__(self, hive: Parts, asker: str, job_id: str) -> None:
        self._hive, self._ledger, self._asker, self._job_id = hive, hive.ledger, asker, job_id
        self._stuck_since: float | None = None

    def pending(self) -> list[Job]:
        return list(filter(self._ledger.is_pending, self._ledger.debts(self._job_id)))

    def until_answered(self, timeout: float | None, each_tick: Callable[[], None]) -> Replies:
        """Raises HiveError on the time-out, or with no supervisor."""
        started = supervised = time.monotonic()
        later = f"the answer will come as mail (hive thread {self._job_id})"
        for _ in changes(self._hive):
            with self._hive.journal.locked():
                if outcome := self._outcome():
                    return outcome
                names = ", ".join(job.owner for job in self.pending())
            if timeout is not None and time.monotonic() - started >= timeout:
                raise HiveError(f"timed out: no answer from {names} within {timeout:g} s", fix=later)
            if self._hive.supervisor():
                supervised = time.monotonic()
            elif time.monotonic() - supervised > _SUPERVISOR_GRACE:
                raise HiveError("the supervisor has stopped", fix=f"after `hive up`, {later}")
            each_tick()
        raise AssertionError("changes() has no end")

    def _outcome(self) -> Replies | None:
        read, pending = self._hive.inboxes.as_sent, self.pending()
        if pending:
            question = self._question({job.owner for job in pending}) or self._deadlock(pending)
            return Replies([], [], read(question)) if question else None
        answers = list(filter(None, (self._ledger.entry(job.answer) for job in self._ledger.debts(self._job_id))))
        remarks = [
            entry
            for entry in self._ledger.replies_to(self._job_id)
            if entry not in answers
            and self._hive.inboxes.is_unread(self._asker, entry.id)
            and not self._ledger.debts(entry.id)
        ]
        return Replies(list(map(read, answers)), list(map(read, remarks)))

    def _question(self, awaited: set[str]) -> Entry | None:
        """A job that the asker has got since, and on which the answer may depend."""
        for job in self._ledger.owed_by(self._asker) if self._asker != HUMAN else ():
            causes = list(self._ledger.causes(job.id))
            if job.id > self._job_id and (job.asker in awaited or any(cause.id == self._job_id for cause in causes)):
                return causes[0]
        return None

    def _deadlock(self, pending: list[Job]) -> Entry | None:
        """A job of the asker's own that the answer depends on, through what others have asked or are waiting for."""
        turns = self._hive.activity.open_turns()
        own, found, seen, ahead = turns.get(self._asker), None, set(), list(pending)
        while own and ahead and not found:
            job = ahead.pop()
            if job in seen or not self._ledger.is_pending(job):
                continue
            seen.add(job)
            if job.owner == self._asker:
                found = job.id if job.id != own.job and not job.answer else None
                continue
            ahead += self._ledger.asked_for(job.id, job.owner)
            if turn := turns.get(job.owner):
                ahead += [debt for key in turn.awaited for debt in self._ledger.debts(key)]
        if not found:
            self._stuck_since = None
            return None
        # Somebody else's wait may be about to end with a question, which frees us all.
        self._stuck_since = self._stuck_since or time.monotonic()
        return self._ledger.entry(found) if time.monotonic() - self._stuck_since > _DEADLOCK_AFTER else None


def _interrupted_ask(hive: Parts, asker: str, question_id: str | None) -> str | None:
    """The job that the asker was waiting for when this question came, so that it can wait on after answering."""
    if not (question := hive.ledger.entry(question_id)):
        return None
    for cause in hive.ledger.causes(question.caused_by or question.in_reply_to):
        if cause.sender == asker and hive.ledger.debts(cause.id):
            return cause.id
    return max((job.id for job in hive.ledger.owed_by(question.sender) if job.asker == asker), default=None)
