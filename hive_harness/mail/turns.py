"""Which mail a turn serves, and what becomes of that mail when the turn ends. Every job gets an answer."""

import enum
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Unpack

from hive_harness.agents.activity import Activity, OpenTurn, State
from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import Roster
from hive_harness.base.errors import FileError
from hive_harness.base.files import dump_json, read_cache, remove, write_atomic
from hive_harness.base.text import clip, counted, one_line
from hive_harness.mail.drafts import Draft, fitted
from hive_harness.mail.inboxes import Inboxes
from hive_harness.mail.ledger import Job, Ledger
from hive_harness.mail.message import Act, Message
from hive_harness.mail.outboxes import is_fresh
from hive_harness.mail.post import Post
from hive_harness.store.events import Backoff, TurnFacts, TurnStarted
from hive_harness.store.journal import Journal, now_ms
from hive_harness.store.layout import HARNESS, HUMAN, folder_of
from hive_harness.store.pid_file import PidFile
from hive_harness.store.settings import Settings

STEADY_AFTER = 60
"""Seconds after which a program that is kept running counts as having started well."""
RATE_LIMIT_BACK_OFF = 30
_MOST_IN_A_TURN = 20
_LOOK_AHEAD = 200
_LONGEST_BACK_OFF = 300
_LONGEST_WAIT_FOR_SPACE = 30
_REMINDER = "You have not answered this job, and no reply is still to come. Your final text will be the answer."


Promised = Callable[[str, str], list[Job]]
"""For a job and its owner: what the owner has arranged to have asked later, such as tasks that wait for others."""


class Ending(enum.StrEnum):
    DONE = "done"
    FAILED = "failed"  # The mail may be to blame: an attempt is counted.
    INTERRUPTED = "interrupted"
    STUCK = "stuck"  # Another try would go the same way: the mail is set aside at once.
    STOPPED = "stopped"
    RATE_LIMITED = "rate_limited"
    UNAVAILABLE = "unavailable"  # The provider is down, or cannot be used.
    FAULT = "fault"


@dataclass(frozen=True)
class Work:
    """The mail of an open turn."""

    messages: list[Message]
    job: Message | None = None  # The open job that the turn serves, whether or not it is among `messages`.
    replies: list[Message] = field(default_factory=list)  # All replies so far to what the agent asked for that job.
    awaited: list[Job] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)  # The ids that an earlier turn has shown.


def back_off(first: float, setbacks: int) -> float:
    """Seconds to wait after this many setbacks in a row."""
    return float(min(first * 2 ** min(setbacks - 1, 30), max(first, _LONGEST_BACK_OFF)))


def setback_facts(setbacks: int, seconds: float) -> Backoff:
    """What an event says when it makes an agent wait."""
    return {"retry_at": now_ms() + int(seconds * 1000), "setbacks": setbacks}


class Turns:
    def __init__(
        self,
        journal: Journal,
        activity: Activity,
        ledger: Ledger,
        post: Post,
        inboxes: Inboxes,
        endings: str,
        *promised: Promised,
    ) -> None:
        self._endings = endings
        self._journal, self._activity, self._promised = journal, activity, promised
        self._ledger, self._post, self._inboxes = ledger, post, inboxes

    def choose(self, agent_id: str, one_message: bool) -> list[Message]:
        """The mail for an agent's next turn: at most one job's, and what belongs to none."""
        unread = self._inboxes.unread(agent_id)[:_LOOK_AHEAD]
        suspects = self._activity.of(agent_id).suspects
        for message_id in unread if one_message else [key for key in unread if key in suspects]:
            if message := self._read(agent_id, message_id):
                return [message]
        if one_message:
            return []
        jobs = {message_id: self._job_of(agent_id, message_id) for message_id in unread}
        job = next(filter(None, jobs.values()), None)
        chosen = [key for key in unread if job and jobs[key] == job] + [key for key in unread if not jobs[key]]
        return list(filter(None, (self._read(agent_id, key) for key in chosen[:_MOST_IN_A_TURN])))

    def _read(self, agent_id: str, message_id: str) -> Message | None:
        try:
            return self._inboxes.read(agent_id, message_id)
        except FileError as error:
            if not is_fresh(error.path):
                reason = f"line {error.line}: {error.cause}"
                self._give_up(agent_id, [message_id], self._job_of(agent_id, message_id), reason)
            return None

    def _job_of(self, agent_id: str, message_id: str) -> str | None:
        """The open job that a message is, follows up, or brings a reply for."""
        entry = self._ledger.entry(message_id)
        parent = self._ledger.entry(entry and entry.in_reply_to)
        candidates = [
            message_id,
            parent and parent.id,
            parent.caused_by if parent and parent.sender == agent_id else None,
            entry.caused_by if entry and (entry.refused_file or entry.sender == HUMAN) else None,  # Or a correction.
        ]
        return next((key for key in candidates if self._ledger.open_job(key, agent_id)), None)

    def begin(self, agent_id: str, messages: list[Message], signature: str) -> None:
        job = self._job_of(agent_id, messages[0].id)
        cause = self._ledger.entry(job) or messages[0]
        # Notices that are only added to the turn must not use up the hops of a job.
        starters = [message for message in messages if self._job_of(agent_id, message.id) == job]
        with self._post.batch() as batch:
            turn_id = batch.new_id()
            batch.change.append(
                TurnStarted(
                    kind="turn_started",
                    actor=agent_id,
                    agent=agent_id,
                    turn=turn_id,
                    subject=batch.change.mask(cause.subject)[:200],
                    job=job,
                    messages=[message.id for message in messages],
                    conversation=cause.conversation,
                    hops=max(message.hops for message in starters),
                    record=batch.change.shards.place(f"{folder_of(agent_id)}/turns", f"{turn_id}.md"),
                    signature=signature,
                )
            )

    def work(self, agent_id: str, turn: OpenTurn) -> Work:
        """Raises FileError if a message was broken since the turn began."""
        with self._journal.locked():
            if self._journal.frozen:  # With no mail, the turn stops before it has begun, and is opened again later.
                return Work([])
            messages = list(filter(None, (self._inboxes.read(agent_id, key) for key in turn.messages)))
            repeats = [key for key in turn.messages if key in self._activity.of(agent_id).attempts]
            if not (job := self._ledger.entry(turn.job)):
                return Work(messages, repeats=repeats)
            # A reply that is still unread gets a turn of its own, and counts from then on.
            replies = [
                self._inboxes.as_sent(entry)
                for entry in self._ledger.replies_for(job.id, agent_id)
                if entry.id in turn.messages or not self._inboxes.is_unread(agent_id, entry.id)
            ]
            return Work(messages, self._inboxes.as_sent(job), replies, self._awaited(job.id, agent_id), repeats)

    def _awaited(self, job_id: str, agent_id: str) -> list[Job]:
        asked = filter(self._ledger.is_pending, self._ledger.asked_for(job_id, agent_id))
        return [*asked, *(job for promised in self._promised for job in promised(job_id, agent_id))]

    def end(
        self,
        agent_id: str,
        settings: Settings,
        ending: Ending,
        text: str,
        retry_after: float | None = None,
        **facts: Unpack[TurnFacts],
    ) -> None:
        """Close the open turn. `text` is its final text if it is done, and otherwise what went wrong."""
        with self._journal.locked():
            state = self._activity.of(agent_id)
            if not (turn := state.turn):
                return
            # While the user's git has frozen the hive, the ending waits in a folder that git leaves alone.
            # The first ending counts: a runner that is stopped or killed meanwhile has still answered.
            kept = f"{self._endings}/ending-{turn.id}.json"
            ending, text, retry_after, facts = first = read_cache(kept) or (ending, text, retry_after, facts)
            if self._journal.frozen:
                write_atomic(kept, dump_json(first))
                # A runner tries again. The turn of one that is gone is closed by the next supervisor to look at it.
                if PidFile.of_runner(self._journal.layout, agent_id).live():
                    self._journal.require_thawed()
                return
            ending = Ending(ending)
            attempts = state.attempts.get(turn.messages[0], 0) + 1 if len(turn.messages) == 1 else 0
            # The mail is settled before the turn is closed, so that a crash in between repeats no finished work.
            spent_attempts = attempts if attempts >= settings.max_attempts else 0
            is_settled = self._settle_mail(agent_id, turn, ending, text, spent_attempts)
            delay = Backoff() if is_settled else _delay(state, settings, ending, attempts, retry_after)
            trouble = None if ending is Ending.DONE else one_line(clip(text, 400), 500)
            self._journal.append(
                {
                    "kind": "turn_ended",
                    "actor": agent_id,
                    "agent": agent_id,
                    "outcome": str(ending),
                    "text": trouble,
                    **facts,
                    **delay,
                    "turn": turn.id,
                    "subject": turn.subject,
                    "conversation": turn.conversation,
                    "files": turn.files,
                }
            )
            remove(kept)

    def _settle_mail(self, agent_id: str, turn: OpenTurn, ending: Ending, text: str, spent_attempts: int) -> bool:
        """False if the mail stays for another turn. `spent_attempts` is 0 while some are left."""
        if ending is Ending.DONE:
            self._finish(agent_id, turn, text)
        elif turn.job and self._has_answered(agent_id, turn.job):
            # However the turn ended after its answer, another would do the job twice.
            self._inboxes.mark_handled(agent_id, [*turn.messages, *turn.received], agent_id)
        elif ending is Ending.INTERRUPTED:
            self._give_up(agent_id, turn.messages, turn.job, "the operator interrupted the turn", HUMAN)
        elif ending is Ending.STUCK:
            self._give_up(agent_id, turn.messages, turn.job, one_line(text, 600))
        elif ending is Ending.FAILED and spent_attempts:
            reason = f"{counted(spent_attempts, 'attempt')} failed: {one_line(clip(text, 500), 600)}"
            self._give_up(agent_id, turn.messages, turn.job, reason)
        else:
            return False
        return True

    def _finish(self, agent_id: str, turn: OpenTurn, text: str) -> None:
        answered = [key for key in self._inboxes.unread(agent_id)[:_LOOK_AHEAD] if self._has_answered(agent_id, key)]
        seen = [*turn.messages, *turn.received, *turn.corrections, *answered]
        job = self._ledger.open_job(turn.job, agent_id)
        if job and not self._expects_mail(job, seen):
            with self._post.batch() as batch:
                batch.answer(job, fitted(text))
        elif not turn.job and self._is_handmade_request(agent_id, turn.messages[0]):
            with self._post.batch() as batch:
                batch.send(agent_id, Draft([HUMAN], fitted(text), f"Re: {turn.subject}", Act.DONE))
        self._inboxes.mark_handled(agent_id, seen, agent_id)

    def _is_handmade_request(self, agent_id: str, message_id: str) -> bool:
        """A file that was saved straight into the inbox is no job, but its answer must not vanish."""
        message = None if self._ledger.entry(message_id) else self._read(agent_id, message_id)
        return bool(message and message.requires_reply)

    def _has_answered(self, agent_id: str, job_id: str) -> bool:
        answers = (self._ledger.entry(job.answer) for job in self._ledger.debts(job_id) if job.owner == agent_id)
        return any(answer and answer.sender == agent_id for answer in answers)

    def _expects_mail(self, job: Job, seen: list[str]) -> bool:
        """Whether a later turn will serve this job: an ask is still open, or its reply is unread."""
        if self._awaited(job.id, job.owner) or self.unread_corrections(job.owner, job.id, seen):
            return True
        results = [entry for entry in self._ledger.replies_to(job.id) if entry.sender == HARNESS]  # As of a merge.
        replies = [*self._ledger.replies_for(job.id, job.owner), *results]
        return any(entry.id not in seen and self._inboxes.is_unread(job.owner, entry.id) for entry in replies)

    def unread_corrections(self, agent_id: str, job_id: str | None, seen: Collection[str]) -> list[str]:
        corrections = self._activity.corrections(agent_id, job_id)
        return [key for key in corrections if key not in seen and self._inboxes.is_unread(agent_id, key)]

    def needs_answer(self, agent_id: str, turn: OpenTurn) -> bool:
        """Whether the turn's final text would be sent to somebody."""
        if job := self._ledger.open_job(turn.job, agent_id):
            return not self._expects_mail(job, [*turn.messages, *turn.received, *turn.corrections])
        return not turn.job and self._is_handmade_request(agent_id, turn.messages[0])

    def _give_up(self, agent_id: str, ids: list[str], job_id: str | None, reason: str, actor: str = HARNESS) -> None:
        if job := self._ledger.open_job(job_id, agent_id):
            with self._post.batch() as batch:
                batch.refuse_job(job, f"{agent_id} did not do this: {reason}")
        # A correction that stayed in the inbox would start a turn on the job that has just been given up.
        for message_id in [*ids, *(self.unread_corrections(agent_id, job_id, ids) if job_id else ())]:
            self._inboxes.put_aside(agent_id, message_id, reason, job and job.id, actor)

    def follow_up(self, agent: Agent) -> None:
        """For an agent with no turn and no mail: see to its open jobs that no mail will wake it for."""
        held = {entry.in_reply_to for entry in self._ledger.held()}
        state = self._activity.of(agent.id)
        with self._post.batch() as batch:
            for job in self._ledger.owed_by(agent.id):
                if not job.served:
                    batch.refuse_job(job, f"{agent.id} did not do this: it was taken out of the inbox before any turn")
                elif job.id in held or self._expects_mail(job, []):
                    continue
                elif state.setbacks >= agent.settings.max_attempts:  # It took its own mail away, and then failed.
                    batch.refuse_job(job, f"{agent.id} did not do this: {state.last_error}")
                else:
                    batch.remind(job, _REMINDER)

    def refuse_for_the_absent(self, roster: Roster) -> None:
        """Refuse what is owed by agents that will not work again."""
        with self._journal.locked():
            for agent_id in set(self._ledger.debtors()) - {HUMAN}:
                if roster.is_active(agent_id) or not (jobs := self._ledger.owed_by(agent_id)):
                    continue
                reason = "it was archived" if roster.find(agent_id) else "it has left the hive"
                with self._post.batch() as batch:
                    for job in jobs:
                        batch.refuse_job(job, f"{agent_id} did not do this: {reason}")
                self._inboxes.mark_handled(agent_id, [job.id for job in jobs], HARNESS)


def _delay(state: State, settings: Settings, ending: Ending, attempts: int, retry_after: float | None) -> Backoff:
    if ending is Ending.FAILED:
        seconds = back_off(settings.retry_delay, max(attempts, 1))
    elif ending in (Ending.RATE_LIMITED, Ending.UNAVAILABLE):
        seconds = retry_after or back_off(RATE_LIMIT_BACK_OFF, state.setbacks + 1)
    elif ending is Ending.STOPPED and retry_after:
        seconds = min(back_off(retry_after, state.setbacks + 1), _LONGEST_WAIT_FOR_SPACE)
    else:
        return {}
    return setback_facts(state.setbacks + 1, seconds)
