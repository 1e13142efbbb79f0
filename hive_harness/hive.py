"""`Hive`, the Python interface: every operation is a method."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from hive_harness import operations as ops
from hive_harness.agents.definition import Agent
from hive_harness.base.files import StrPath
from hive_harness.mail.message import Message
from hive_harness.operations import HUMAN, Client, Operation
from hive_harness.parts import Parts


class Hive(Parts):
    """An open hive. Any number of threads and processes may use one home at once. Misuse raises HiveError.

    The methods here give records, or act for an agent. The others are made from the table of operations: they act as
    the operator, and give plain JSON values.
    """

    if TYPE_CHECKING:

        def __getattr__(self, operation: str) -> Callable[..., Any]: ...

    def _client(self, caller: str = HUMAN) -> Client:
        return Client(self, caller if caller == HUMAN else self.roster.mailbox(caller), warn=_log_warning)

    @classmethod
    def init(cls, home: StrPath | None = None) -> "Hive":
        """Make a hive, or open the one that is there and add what it lacks."""
        client = Client(home)
        try:
            return cls(ops.setup.init(client)["home"])
        finally:
            client.close()

    def ensure_agent(self, agent_id: str, /, **keys: Any) -> Agent:
        """Add an agent, or change just these keys of its `identity.md`. A key may be dotted; None removes it."""
        return self.roster.named(ops.agents.agent_set(self._client(), agent_id, keys)["id"])

    def join(self, agent_id: str) -> Agent:
        """The agent with this id. If there is none, it is added as one that the hive does not start."""
        return self.roster.named(ops.agents.join(self._client(), agent_id)["id"])

    def agents(self) -> list[Agent]:
        """Every agent, archived ones too."""
        return [agent for entry in ops.agents.agent_list(self._client()) if (agent := self.roster.find(entry["id"]))]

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
        sent = ops.mail.send(
            self._client(sender), to, body, subject=subject, act=act, in_reply_to=in_reply_to, needs_human=needs_human
        )
        return Message.from_dict(sent, sent["id"])

    def inbox(self, owner: str = HUMAN) -> list[Message]:
        """Unread mail, oldest first."""
        return [Message.from_dict(values, values["id"]) for values in ops.mail.inbox(self._client(), owner)]

    def ack(self, owner: str, message_id: str) -> None:
        """Mark mail as handled. Doing so twice is harmless."""
        ops.mail.mark_read(self._client(owner), message_id)

    def thread(self, message_id: str) -> list[Message]:
        """The whole thread that a message is part of, oldest first."""
        return [Message.from_dict(values, values["id"]) for values in ops.mail.thread(self._client(), message_id)]


def _log_warning(text: str) -> None:
    import logging

    logging.getLogger("hive_harness").warning("%s", text)


def _as_method(operation: Operation[..., Any]) -> Callable[..., Any]:
    @functools.wraps(operation.function)
    def method(self: Hive, *args: Any, **kwargs: Any) -> Any:
        return operation(self._client(), *args, **kwargs)

    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(method)["__signature__"] = operation.signature.replace(
        parameters=[own, *operation.signature.parameters.values()]
    )
    return method


for _operation in ops.table().values():
    if _operation.name not in vars(Hive) and _operation.who is not ops.Who.AGENT:
        setattr(Hive, _operation.name, _as_method(_operation))
