"""`Hive` wires the parts together. It does everything but run agents, with or without a supervisor."""

from collections.abc import Sequence
from typing import Any

from hive_harness.agents import editing
from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath
from hive_harness.mail.drafts import read_draft
from hive_harness.mail.message import Message
from hive_harness.parts import Parts
from hive_harness.store.layout import HUMAN


class Hive(Parts):
    """An open hive."""

    @classmethod
    def init(cls, home: StrPath | None = None) -> "Hive":
        return cls.create(home)

    def ensure_agent(self, agent_id: str, /, **keys: Any) -> Agent:
        """Add an agent, or change just these keys of its `identity.md`. A key may be dotted; None removes it."""
        with self.call():
            agent = editing.ensure_agent(self.journal, self.settings.current(), agent_id, keys)
            if self.supervisor():  # So that the registry shows it on return. With none, the call's end sees to that.
                self.reconcile()
            return agent

    def join(self, agent_id: str) -> Agent:
        """The agent with this id; if there is none, it is added as one that the hive does not start."""
        return self.roster.find(agent_id) or self.ensure_agent(agent_id, provider="external")

    def agents(self) -> list[Agent]:
        with self.call():
            return self.roster.all()

    def send(
        self,
        to: str | Sequence[str],
        body: Any,
        *,
        sender: str = HUMAN,
        subject: str | None = None,
        act: str | None = None,
        in_reply_to: str | None = None,
        needs_human: bool = False,
    ) -> Message:
        """Returns once the message is in each inbox. With no `act` it is a request, or `done` if it answers a job."""
        values = {"subject": subject, "act": act, "in_reply_to": in_reply_to, "needs_human": needs_human}
        draft = read_draft({"to": to, "body": body, **values})
        with self.call():
            sender = self.roster.mailbox(sender)
            self.router.route([sender])  # What it wrote earlier arrives earlier.
            return self.post.send(sender, draft)

    def inbox(self, owner: str = HUMAN) -> list[Message]:
        """Unread mail, oldest first."""
        with self.call():
            return self.inboxes.messages(self.roster.mailbox(owner))

    def ack(self, owner: str, message_id: str) -> None:
        """Mark mail as handled. Doing so twice is harmless."""
        with self.call():
            owner = self.roster.mailbox(owner)
            if message_id in self.inboxes.unread(owner):
                self.inboxes.mark_handled(owner, [message_id], owner)
            elif not self.inboxes.ever_had(owner, message_id):
                raise HiveError(f"{owner} has no message {message_id!r:.80}", fix=f"`hive inbox {owner}` shows ids")

    def thread(self, message_id: str) -> list[Message]:
        """The whole conversation that a message is part of, oldest first."""
        with self.call():
            return self.inboxes.thread(message_id)

    def release(self, message_id: str) -> None:
        """Send held mail on, or give set-aside mail another try."""
        with self.call():
            self.stuck.release(message_id)
