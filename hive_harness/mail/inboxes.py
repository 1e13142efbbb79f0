"""Read mail, and move it on when it has been handled or cannot be."""

import os
from collections.abc import Sequence

from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.files import list_names, move, move_below
from hive_harness.base.secrets import MASK
from hive_harness.mail.ledger import Entry, Filed, Ledger
from hive_harness.mail.message import Message, read_message
from hive_harness.store.events import MailHandled, MailMoved
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HARNESS, inbox_of

DONE = ".done"
ASIDE = ".aside"


def _ids(folder: str) -> list[str]:
    # A name that is not printable could not stand in the log; the router never makes one.
    names = list_names(folder)
    return [name[:-5] for name in names if name.endswith(".json") and name[0] != "." and name.isprintable()]


class Inboxes:
    def __init__(self, journal: Journal, ledger: Ledger) -> None:
        self._journal, self._layout, self._ledger = journal, journal.layout, ledger

    def unread(self, owner: str) -> list[str]:
        """Ids, oldest first."""
        return _ids(self._layout.path(inbox_of(owner)))

    def set_aside(self, owner: str) -> list[str]:
        return _ids(self._layout.path(f"{inbox_of(owner)}/{ASIDE}"))

    def path(self, owner: str, message_id: str) -> str:
        return self._layout.path(f"{inbox_of(owner)}/{message_id}.json")

    def is_unread(self, owner: str, message_id: str) -> bool:
        return os.path.lexists(self.path(owner, message_id))

    def ever_had(self, owner: str, message_id: str) -> bool:
        done = self._layout.path(f"{inbox_of(owner)}/{DONE}")
        folders = [os.path.dirname(done), done, *(f"{done}/{shard}" for shard in reversed(list_names(done)))]
        return any(message_id in _ids(folder) for folder in folders)

    def read(self, owner: str, message_id: str) -> Message | None:
        """Unread mail as it stands in the inbox, unmasked; None if it has left. Raises FileError."""
        try:
            return self._unmasked(read_message(self.path(owner, message_id), message_id))
        except FileNotFoundError:
            return None

    def messages(self, owner: str) -> list[Message]:
        """All unread mail. A file that is broken stands in the list as a notice of that, and hides no other."""
        found = []
        for message_id in self.unread(owner):
            try:
                found.append(self.read(owner, message_id))
            except FileError as error:
                found.append(Message(message_id, message_id, HARNESS, owner, "inform", "Unreadable", str(error), ""))
        return list(filter(None, found))

    def archived(self, entry: Entry) -> Message:
        """A message as git has it, wherever its copies are now. For text that is to be stored again."""
        try:
            return read_message(self._layout.path(entry.file), entry.id)
        except (FileNotFoundError, FileError):
            body = f"[{entry.file} is missing or broken; `git log` in the hive has it]"
            return Message(entry.id, entry.conversation, entry.sender, "", entry.act, entry.subject, body, "")

    def as_sent(self, entry: Entry) -> Message:
        """As `archived`, but unmasked. For text that is only given to its readers."""
        return self._unmasked(self.archived(entry))

    def _unmasked(self, message: Message) -> Message:
        if MASK not in f"{message.subject}{message.body}{message.extra}":
            return message
        return Message.from_dict(self._journal.secrets.restored(message.id, message.to_dict()), message.id)

    def thread(self, message_id: str) -> list[Message]:
        """The whole thread that a message is part of, oldest first."""
        entry = self._ledger.entry(message_id)
        if not (entries := self._ledger.conversation(entry.conversation if entry else message_id)):
            raise HiveError(f"there is no message {message_id!r:.80}", fix="`hive inbox` and `hive log` show ids")
        return [self.as_sent(entry) for entry in entries]

    def mark_handled(self, owner: str, ids: Sequence[str], actor: str, below: str = "") -> list[str]:
        """Move mail from the inbox, or from a folder `below` it, into `.done`. Gives the ids that were there."""
        inbox = inbox_of(owner)
        with self._journal.change() as change:
            self._journal.require_thawed()
            moved: list[str] = []
            files: list[str] = []
            for message_id in dict.fromkeys(ids):
                source = os.path.join(inbox, below, f"{message_id}.json")
                if not os.path.lexists(self._layout.path(source)):
                    continue
                target = change.shards.place(f"{inbox}/{DONE}", f"{message_id}.json")
                if move_below(self._layout.path(inbox), source[len(inbox) + 1 :], target[len(inbox) + 1 :]):
                    moved.append(message_id)
                    files += dict.fromkeys([f"{inbox}/{message_id}.json", source, target])
            if moved:
                subject = self.subject(moved[0])
                change.append(
                    MailHandled(kind="handled", actor=actor, agent=owner, ids=moved, subject=subject, files=files)
                )
        return moved

    def file_done(self, owner: str) -> None:
        """Log and shard the mail that an agent moved straight into `.done/`."""
        folder = self._layout.path(f"{inbox_of(owner)}/{DONE}")
        if (ids := _ids(folder)) and not os.path.islink(folder):
            self.mark_handled(owner, ids, owner, below=DONE)

    def put_aside(self, owner: str, message_id: str, reason: str, job: str | None, actor: str = HARNESS) -> None:
        event = MailMoved(kind="set_aside", actor=actor, agent=owner, id=message_id, subject=self.subject(message_id))
        self._move(event, ("", ASIDE), job, reason)

    def put_aside_again(self, owner: str, filed: Filed, reason: str, job: str | None) -> None:
        """For mail that is in the inbox though it was filed. The filed copy, if there is one, is kept."""
        move(self._layout.path(filed.file), self.path(owner, filed.id))
        event = MailMoved(kind="set_aside", actor=HARNESS, agent=owner, id=filed.id, subject=self.subject(filed.id))
        self._move({**event, "files": [filed.file]}, ("", ASIDE), job, reason)

    def bring_back(self, owner: str, message_id: str, actor: str) -> None:
        """Return set-aside mail to the inbox. The job that was refused for it is open again."""
        event = MailMoved(kind="reopened", actor=actor, agent=owner, id=message_id, subject=self.subject(message_id))
        self._move(event, (ASIDE, ""), self._ledger.aside(owner, message_id)[1])

    def _move(self, event: MailMoved, folders: tuple[str, str], job: str | None, reason: str | None = None) -> None:
        files = [os.path.join(inbox_of(event["agent"]), folder, f"{event['id']}.json") for folder in folders]
        with self._journal.locked():
            self._journal.require_thawed()
            if move(*map(self._layout.path, files)):
                event.update({"files": [*event.get("files", ()), *files], "reason": reason, "job": job})
                self._journal.append(event)

    def subject(self, message_id: str) -> str:
        entry = self._ledger.entry(message_id)
        return entry.subject if entry else message_id
