"""Unread and handled mail. It is logged as routed mail is, so that threads, replies and `hive verify` work on it."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from hive_harness.base.errors import FileError
from hive_harness.base.files import dump_json
from hive_harness.base.jsonc import as_text
from hive_harness.base.text import one_line, well_formed
from hive_harness.importer.source import digest_of, text_of
from hive_harness.importer.transfer import Transfer
from hive_harness.mail.inboxes import DONE
from hive_harness.mail.ledger import Ledger
from hive_harness.mail.message import ID_FORMAT, KEYS, SIZE_LIMIT, Act, Message
from hive_harness.store.journal import Change
from hive_harness.store.layout import BROADCAST, HARNESS, HUMAN, inbox_of, outbox_of

_BATCH_SIZE = 200
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass
class _Letter:
    """One message of the source's, with all who had a copy."""

    key: str
    old_id: str
    values: dict[str, Any]
    written: datetime
    unread: dict[str, None] = field(default_factory=dict)
    handled: dict[str, None] = field(default_factory=dict)


def bring(transfer: Transfer, ledger: Ledger) -> None:
    letters = sorted(_collect(transfer), key=lambda letter: (letter.written, letter.old_id))
    carrier = _Carrier(transfer, ledger, letters)
    for start in range(0, len(letters), _BATCH_SIZE):
        with transfer.journal.change() as change:
            for letter in letters[start : start + _BATCH_SIZE]:
                carrier.carry(change, letter)


def _collect(transfer: Transfer) -> list[_Letter]:
    letters: dict[str, _Letter] = {}
    for old in (old for old in transfer.source.agent_folders if old in transfer.agents):
        for folder in (f"agents/{old}/inbox", f"agents/{old}/inbox/{DONE}"):
            for name in transfer.source.names(folder):
                if name != DONE and (read := _read(transfer, f"{folder}/{name}")):
                    letter = letters.setdefault(read.key, read)
                    (letter.handled if folder.endswith(DONE) else letter.unread)[transfer.agents[old]] = None
    return list(letters.values())


def _read(transfer: Transfer, path: str) -> _Letter | None:
    try:
        values = transfer.source.json(path, SIZE_LIMIT)
        if not isinstance(values, dict) or not {"body", "subject"} & values.keys():
            raise FileError(path, "it is no message")
        values = json.loads(well_formed(json.dumps(values, ensure_ascii=False)))
        dump_json(values)
    except (FileError, TypeError, RecursionError) as error:
        transfer.keep(path, error.cause if isinstance(error, FileError) else f"it is no usable message: {error}")
        return None
    old_id = text_of(values.get("id")) or text_of(path.rpartition("/")[2].removesuffix(".json"))
    # Senders chose some ids themselves, so two messages may share one.
    content = digest_of(dump_json([values.get(key) for key in ("from", "subject", "body", "created_at")]))
    return _Letter(f"{old_id[:100]}/{content[:8]}", old_id, values, _written(transfer, path, values))


def _written(transfer: Transfer, path: str, values: dict[str, Any]) -> datetime:
    try:
        moment = datetime.fromisoformat(text_of(values.get("created_at")))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        moment = datetime.fromtimestamp((transfer.source.root / path).lstat().st_mtime, UTC)
    return max(moment, _EARLIEST)


class _Carrier:
    def __init__(self, transfer: Transfer, ledger: Ledger, letters: list[_Letter]) -> None:
        self._transfer, self._ledger = transfer, ledger
        self._ids: dict[str, str] = {}
        self._conversations: dict[str, str] = {}
        self._now, self._last = datetime.now(UTC), _EARLIEST
        self._archived = {agent.id for agent in transfer.roster.all() if agent.archived}
        replies = (letter.values for letter in letters if letter.values.get("act") != Act.AGREE)
        self._answered = {(text_of(reply.get("in_reply_to")), self._mailbox(reply.get("from"))) for reply in replies}

    def _mailbox(self, name: object) -> str | None:
        old, agents = text_of(name), self._transfer.agents
        if old in agents or old == HUMAN:
            return agents.get(old, HUMAN)
        return agents.get(self._transfer.source.god) if old == "god" else None

    def carry(self, change: Change, letter: _Letter) -> None:
        if earlier := self._transfer.earlier("mail", letter.key):
            new_id, conversation = earlier["id"], earlier["conversation"]
        else:
            message = self._message(letter)
            new_id, conversation = message.id, message.conversation
            self._log(change, letter, message)
        self._ids[letter.old_id] = new_id
        self._conversations.setdefault(text_of(letter.values.get("conversation")) or new_id, conversation)
        self._transfer.renamed("message", letter.old_id, new_id)

    def _new_id(self, letter: _Letter) -> str:
        """From when it was written. Never from the future, as every later id would have to follow it."""
        self._last = max(min(letter.written, self._now), self._last + timedelta(microseconds=1))
        while self._ledger.entry(self._last.strftime(ID_FORMAT)):
            self._last += timedelta(microseconds=1)
        return self._last.strftime(ID_FORMAT)

    def _message(self, letter: _Letter) -> Message:
        values, new_id = letter.values, self._new_id(letter)
        body, sender = values.get("body"), self._mailbox(values.get("from"))
        body = "" if body is None else as_text(body)
        parent = self._ledger.entry(self._ids.get(text_of(values.get("in_reply_to"))))
        act, holders = text_of(values.get("act")).strip().lower(), [*letter.unread, *letter.handled]
        to = BROADCAST if values.get("to") == BROADCAST else self._mailbox(values.get("to")) or holders[0]
        new = {"id": new_id, "from": sender or HARNESS, "to": to, "act": act if act in tuple(Act) else Act.INFORM}
        new |= {"in_reply_to": parent.id if parent else ""}
        original = {key: values[key] for key in (*new, "conversation") if values.get(key) not in (None, new.get(key))}
        thread = self._conversations.get(text_of(values.get("conversation")), new_id)
        return Message(
            id=new_id,
            conversation=parent.conversation if parent else thread,
            sender=new["from"],
            to=to,
            act=new["act"],
            subject=one_line(text_of(values.get("subject")) or body.lstrip().partition("\n")[0], 1000),
            body=body,
            created_at=letter.written.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            in_reply_to=parent.id if parent else None,
            needs_human=values.get("needs_human") is True,
            extra={key: value for key, value in values.items() if key not in KEYS} | {"original": original},
        )

    def _log(self, change: Change, letter: _Letter, message: Message) -> None:
        unread = [owner for owner in letter.unread if owner not in letter.handled]
        self._transfer.counts.update(unread=len(unread), handled=len(letter.handled))
        is_for_human = bool(unread) and (message.to == HUMAN or message.needs_human)
        unread += [HUMAN] * is_for_human
        name, data = f"{message.id}.json", dump_json(message.to_dict())
        archive = change.shards.place(f"{outbox_of(message.sender)}/.sent", name)
        done = {owner: change.shards.place(f"{inbox_of(owner)}/{DONE}", name) for owner in letter.handled}
        paths = [archive, *done.values(), *(f"{inbox_of(owner)}/{name}" for owner in unread)]
        fields = {key: message[key] for key in ("id", "from", "to", "act", "conversation", "in_reply_to", "hops")}
        fields |= {"subject": message.subject[:200], "delivered": [*unread, *done], "file": archive}
        fields |= {"needs_human": is_for_human or None, "owed_by": self._debtors(letter, message, unread) or None}
        origin = self._transfer.origin("mail", letter.key)
        change.add("message", HUMAN, fields | {"origin": origin}, dict.fromkeys(paths, data))
        for owner, path in done.items():
            files = [f"{inbox_of(owner)}/{name}", path]
            change.add(
                "handled", HUMAN, {"agent": owner, "ids": [message.id], "subject": fields["subject"], "files": files}
            )

    def _debtors(self, letter: _Letter, message: Message, unread: list[str]) -> list[str]:
        """Only mail that nobody has read is still a job: the hive would refuse any other as neglected."""
        owners = [owner for owner in unread if (owner == HUMAN) == (message.to == HUMAN)]
        is_open = [owner for owner in owners if (letter.old_id, owner) not in self._answered]
        return [owner for owner in is_open if owner not in self._archived] if message.requires_reply else []
