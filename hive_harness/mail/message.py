"""A message as the router stamped it, and its file."""

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict, cast

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError
from hive_harness.base.files import MEGABYTE

SIZE_LIMIT = MEGABYTE
# Escapes and indentation can make the stored form of a message several times as large as what was sent.
_STORED_LIMIT = 16 * MEGABYTE
ID_FORMAT = "%Y%m%d-%H%M%S-%f"
ID_LENGTH = 22
ID_SHAPE = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9]{6}")


class Act(enum.StrEnum):
    REQUEST = "request"
    QUERY = "query"
    PROPOSE = "propose"
    INFORM = "inform"
    AGREE = "agree"
    REFUSE = "refuse"
    DONE = "done"


ASKING = (Act.REQUEST, Act.QUERY, Act.PROPOSE)
# The keys by which a program knows the harness's own requests: for a task, and to fix a branch.
TASK_KEY, REJECTED_KEY = "task", "rejected_merge"
# The same for a goal: the commit to review and its base, and the number of a send-back.
REVIEW_KEY, BASE_KEY, SENT_BACK_KEY = "review", "base", "sent_back"


def next_id(newest: str) -> str:
    """An id that sorts after `newest`, even if the clock was set back."""
    made = datetime.now(UTC).strftime(ID_FORMAT)
    if made > newest:
        return made
    return (datetime.strptime(newest, ID_FORMAT) + timedelta(microseconds=1)).strftime(ID_FORMAT)


def is_message_id(text: str) -> bool:
    """Whether it is a time that `next_id` can count on from."""
    try:
        return bool(ID_SHAPE.fullmatch(text)) and datetime.strptime(text, ID_FORMAT).year < datetime.max.year
    except ValueError:
        return False


def is_ahead(message_id: str) -> bool:
    """Whether the clock has been set back since an id was given out."""
    return next_id("") < message_id


def age_of(message_id: str) -> float:
    """Seconds since the router gave out an id."""
    return (datetime.now(UTC) - datetime.strptime(message_id, ID_FORMAT).replace(tzinfo=UTC)).total_seconds()


def seconds_since(created_at: str) -> float:
    """By the clock of the time: after that was set back, ids run ahead of it. 0 for what is no time."""
    try:
        return (datetime.now(UTC) - datetime.fromisoformat(created_at)).total_seconds()
    except (ValueError, TypeError):
        return 0


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


# A message's file. Keys of the sender's own follow these.
MessageJson = TypedDict(
    "MessageJson",
    {
        "id": str,
        "conversation": str,
        "in_reply_to": str | None,
        "caused_by": str | None,
        "from": str,
        "to": str | list[str],
        "act": str,
        "subject": str,
        "body": str,
        "hops": int,
        "requires_reply": bool,
        "needs_human": bool,
        "created_at": str,
    },
)
KEYS = MessageJson.__required_keys__
_TEXT_KEYS = ("conversation", "from", "act", "subject", "body", "created_at")


@dataclass(frozen=True)
class Message:
    """Has the keys of its file as attributes, but `from` is `sender`. `message["from"]` works too."""

    id: str
    conversation: str
    sender: str
    to: str | list[str]
    act: str
    subject: str
    body: str
    created_at: str
    in_reply_to: str | None = None
    caused_by: str | None = None
    hops: int = 0
    needs_human: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)  # Keys of the sender's own, passed on as they are.

    @property
    def requires_reply(self) -> bool:
        return self.act in ASKING

    def __getitem__(self, key: str) -> Any:
        return cast(Mapping[str, Any], self.to_dict())[key]

    def to_dict(self) -> MessageJson:
        values: MessageJson = {
            "id": self.id,
            "conversation": self.conversation,
            "in_reply_to": self.in_reply_to,
            "caused_by": self.caused_by,
            "from": self.sender,
            "to": self.to,
            "act": str(self.act),
            "subject": self.subject,
            "body": self.body,
            "hops": self.hops,
            "requires_reply": self.requires_reply,
            "needs_human": self.needs_human,
            "created_at": self.created_at,
        }
        return cast(MessageJson, {**values, **self.extra}) if self.extra else values

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], message_id: str) -> "Message":
        text = {key: "" if values.get(key) is None else str(values[key]) for key in _TEXT_KEYS}
        return cls(
            id=message_id,
            conversation=text["conversation"] or message_id,
            sender=text["from"],
            to=values.get("to") or "",
            act=text["act"] or Act.INFORM,
            subject=text["subject"],
            body=text["body"],
            created_at=text["created_at"],
            in_reply_to=str(values.get("in_reply_to") or "") or None,
            caused_by=str(values.get("caused_by") or "") or None,
            hops=values["hops"] if isinstance(values.get("hops"), int) else 0,
            needs_human=values.get("needs_human") is True,
            extra={key: value for key, value in values.items() if key not in KEYS},
        )


def read_message(path: str, message_id: str) -> Message:
    """Read routed mail, which a person may have edited since. Raises FileError, or FileNotFoundError."""
    values = jsonc.read_file(path, _STORED_LIMIT)
    if not isinstance(values, dict) or not isinstance(values.get("from"), str) or "body" not in values:
        raise FileError(path, "not a routed message, which has `from` and `body`", fix="new mail goes in an outbox")
    return Message.from_dict(values, message_id)
