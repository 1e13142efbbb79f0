"""What an agent, or the operator, can ask of the hive. Arguments and results are JSON, so they can cross a socket."""

import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import identity_of
from hive_harness.base.errors import HiveError
from hive_harness.hive import Hive
from hive_harness.mail.drafts import Draft, read_draft
from hive_harness.mail.message import ASKING
from hive_harness.store.layout import HUMAN
from hive_harness.store.story import concerns, describe

Json = dict[str, Any]

_NOTE_EVERY = 1.0


class Caller(NamedTuple):
    id: str
    note: Callable[[str], None]
    """Tells the caller something while a call lasts."""
    is_gone: Callable[[], bool] = lambda: False


class Desk:
    """Each public method is a call."""

    def __init__(self, hive: Hive, caller: Caller) -> None:
        self._hive, self._caller, self._me = hive, caller, caller.id

    def send(self, values: Json, wait: bool = False, timeout: float | None = None) -> Json:
        """Gives `message`; with `wait` also `answers`, `remarks`, and a `question` if one ended the wait early."""
        hive, draft = self._hive, read_draft(values)
        with hive.call():
            hive.router.route([self._me])
            if not wait:
                return {"message": hive.post.send(self._me, draft).to_dict()}
            message, job_id = self._send_to_wait(draft)
        if job_id and self._me == HUMAN and not hive.supervisor():
            raise HiveError(f"no supervisor is up, so nobody will answer yet; the mail ({job_id}) waits for `hive up`")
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
                raise HiveError(f"not sent: `{act}` gets no answer to wait for; drop --wait, or use --act request")
            message = hive.post.send(self._me, draft, waiting=True)
            job_id = message.id if act in ASKING else waiting.interrupted_ask(hive, self._me, message.in_reply_to)
            if job_id and hive.activity.of(self._me).turn:
                awaited = [job.owner for job in hive.ledger.debts(job_id)]
                hive.journal.record("turn_waiting", self._me, agent=self._me, id=job_id, awaited=awaited)
        return message.to_dict(), job_id

    def _await(self, job_id: str, timeout: float | None) -> Json:
        from hive_harness.runtime.waiting import Wait, stepping_aside

        hive, wait = self._hive, Wait(self._hive, self._me, job_id)
        with stepping_aside(hive, self._me, job_id, "a reply", self._caller.is_gone) as received:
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
        from hive_harness.runtime.overview import hold_ups

        told: set[str] = set()
        next_look = time.monotonic() + _NOTE_EVERY / 4

        def tick() -> None:
            nonlocal next_look
            if self._caller.is_gone():
                raise HiveError("the caller has left")
            if self._me == HUMAN and time.monotonic() >= next_look:
                for line in hold_ups(self._hive, awaited()):
                    if line not in told:
                        told.add(line)
                        self._caller.note(line)
                next_look = time.monotonic() + _NOTE_EVERY

        return tick

    def inbox(self, owner: str | None = None) -> list[Json]:
        return [message.to_dict() for message in self._hive.inbox(owner or self._me)]

    def ack(self, message_id: str) -> None:
        """The operator may also drop held or set-aside mail, and mail that waits for an agent."""
        hive = self._hive
        if self._me != HUMAN or message_id in hive.inboxes.unread(HUMAN):
            return hive.ack(self._me, message_id)
        with hive.call(), hive.journal.locked():
            owners = [owner for owner in hive.roster.folders() if message_id in hive.inboxes.unread(owner)]
            for owner in owners:
                hive.inboxes.mark_handled(owner, [message_id], HUMAN)
            if not (owners or hive.stuck.dismiss(message_id) or hive.ledger.entry(message_id)):
                raise HiveError(f"there is no message {message_id!r:.80}; `hive inbox` and `hive status` show ids")
        return None

    def thread(self, message_id: str) -> list[Json]:
        return [message.to_dict() for message in self._hive.thread(message_id)]

    def status(self) -> Json:
        from hive_harness.runtime.overview import status

        with self._hive.call():
            pass
        return status(self._hive)

    def agents(self) -> list[Json]:
        return [self._hive.registry.entry(agent) for agent in self._hive.agents()]

    def agent(self, name: str) -> Json:
        from hive_harness.runtime.launch import traits_of
        from hive_harness.runtime.overview import agent_status

        with self._hive.call():
            agent: Agent = self._hive.roster.named(name)
        return agent_status(self._hive, agent) | {
            "command": agent.command,
            "model": agent.model,
            "env": sorted(agent.env),
            "gated": traits_of(agent).gated,
            "file": self._hive.layout.path(identity_of(agent.id)),
            "error": agent.error and agent.error.text,
            "instructions": agent.instructions,
        }

    def log(self, name: str | None, limit: int) -> list[Json]:
        """The newest events, oldest first, each with a `summary`."""
        hive = self._hive
        with hive.call(), hive.journal.locked():
            owner = name and hive.roster.mailbox(name)
            events = (event for event in hive.journal.log.newest_first() if not owner or concerns(event, owner))
            return [event | {"summary": describe(event)} for event in itertools.islice(events, limit or None)][::-1]

    def state(self, name: str | None) -> Json:
        return self._hive.state.values(self._owner(name))

    def state_get(self, key: str, name: str | None) -> Any:
        return self._hive.state.get(key, self._owner(name))

    def state_set(self, key: str, value: Any, name: str | None) -> None:
        with self._hive.call():
            self._hive.state.set(key, value, self._owner(name, to_write=True), self._me)

    def state_unset(self, key: str, name: str | None) -> bool:
        with self._hive.call():
            return self._hive.state.unset(key, self._owner(name, to_write=True), self._me)

    def memory_add(self, text: str, name: str | None) -> str:
        with self._hive.call():
            return self._hive.memory.add(text, self._required(self._owner(name, to_write=True)), self._me)

    def memory_search(self, query: str, name: str | None, limit: int) -> list[Json]:
        return [hit.to_dict() for hit in self._hive.memory.search(query, name, limit, self._caller.note)]

    def memory_wake_up(self, name: str | None) -> str:
        return self._hive.memory.wake_up(self._required(self._owner(name)))

    def _owner(self, name: str | None, *, to_write: bool = False) -> str | None:
        """The agent that a call is about: the one named, else the caller."""
        owner = self._hive.roster.named(name).id if name else None if self._me == HUMAN else self._me
        if to_write and self._me not in (HUMAN, owner):
            raise HiveError(f"{self._me} cannot write for {owner}; leave out --agent, or ask {owner} by mail")
        return owner

    @staticmethod
    def _required(owner: str | None) -> str:
        if not owner:
            raise HiveError("each agent has its own memory; name the agent (`hive agent list` shows the ids)")
        return owner

    def approvals(self) -> list[Json]:
        return self._hive.approvals.pending()
