"""Stamp a draft and deliver it, or hold it: the rules of replies, jobs and loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hive_harness.agents.activity import Activity, OpenTurn
from hive_harness.agents.definition import Agent, traits_of
from hive_harness.agents.roster import Roster
from hive_harness.base.disk_space import require_space
from hive_harness.base.errors import HiveError
from hive_harness.base.files import dump_json
from hive_harness.base.text import one_line
from hive_harness.mail.drafts import Draft, fits
from hive_harness.mail.ledger import Entry, Job, Ledger
from hive_harness.mail.message import ASKING, Act, Message, is_ahead, next_id, timestamp
from hive_harness.mail.outboxes import Outboxes
from hive_harness.providers import Style
from hive_harness.store.events import Envelope, MailDelivered, MailFacts, MailHeld
from hive_harness.store.journal import Change, Journal, now_ms
from hive_harness.store.layout import BROADCAST, HARNESS, HELD, HUMAN, inbox_of, sent_of
from hive_harness.store.settings import Settings, SettingsFile

SUBJECT_WIDTH = 72
_RECENT_MS = 300_000


def is_model(agent: Agent | None) -> bool:
    """Whether its provider holds a conversation. The others run a program, for which mail is a fixed interface."""
    if not agent:
        return False
    traits = traits_of(agent)
    return traits.style is Style.TURNS and (traits.gated or not traits.one_message)


class NoActError(HiveError):
    """A model's mail to the sender of its job is a question as often as the answer, and a wrong guess ends the job."""

    def __init__(self, job: Job) -> None:
        super().__init__(
            f"you owe {job.asker} an answer to {job.id}, so mail to {job.asker} must name its act",
            fix="send it again with --act (in a tool or a file, `act`): `query` asks and keeps the job open, "
            "`inform` only tells, `request` gives work, `done` is your answer, `refuse` gives the job up",
        )


class Post:
    def __init__(
        self,
        journal: Journal,
        settings: SettingsFile,
        roster: Roster,
        activity: Activity,
        ledger: Ledger,
        outboxes: Outboxes,
    ) -> None:
        self._journal, self._settings, self._outboxes = journal, settings, outboxes
        self._roster, self._activity, self._ledger = roster, activity, ledger

    @contextmanager
    def batch(self) -> Iterator["Batch"]:
        """Mail that is synced, logged and delivered together on leaving."""
        with self._journal.change() as change:
            newest_id = self._ledger.last_id_given()
            if is_ahead(newest_id):
                # Ids now only count up, so the next ones may be those of claims that a crash has left unlogged.
                claims = [claim for owner in self._outboxes.owners() for claim in self._outboxes.claims(owner)]
                newest_id = max([newest_id, *(claim.id for claim in claims)])
            yield Batch(change, self._settings.current(), self._roster, self._activity, self._ledger, newest_id)

    def preview(self, sender: str, draft: Draft) -> tuple[Act, list[str]]:
        """The act and the recipients that a draft would have, if its sender went on to wait."""
        with self.batch() as batch:
            return draft.act or batch.act_of_call(sender, draft, waiting=True), batch.recipients(sender, draft)

    def is_answer(self, sender: str, draft: Draft, *, waiting: bool) -> bool:
        """Whether a draft would be sent as a `done`."""
        with self.batch() as batch:
            return (draft.act or batch.act_of_call(sender, draft, waiting)) == Act.DONE

    def require_room(self, draft: Draft) -> None:
        """Raise if the draft is too large, or the disk too full."""
        if not fits(draft.body + draft.subject):
            raise HiveError("the message is over the limit of 1 MB", fix="put the text in a file, and send its path")
        require_space(self._journal.layout.root)

    def send(self, sender: str, draft: Draft, *, waiting: bool = False) -> Message:
        """Send for a caller who is there to hear of a mistake. With no act, it is an answer or else a request."""
        self.require_room(draft)
        with self.batch() as batch:
            if draft.in_reply_to and not self._ledger.entry(draft.in_reply_to):
                raise HiveError(f"there is no message {draft.in_reply_to!r} to reply to", fix="`hive inbox` shows ids")
            if not draft.act:
                draft = replace(draft, act=batch.act_of_call(sender, draft, waiting))
            return batch.send(sender, draft)

    def receipt(self, message: Message) -> str:
        """One line for the sender: what its message was taken for, and what that means for its jobs."""
        sender, to = message.sender, [message.to] if isinstance(message.to, str) else message.to
        parts = [f"Sent `{message.act}` to {', '.join(to)}."]
        with self._journal.locked():
            if (entry := self._ledger.entry(message.id)) and entry.held:
                parts.append(f"It is held, {entry.held}, until the operator releases it.")
            turn = self._activity.of(sender).turn
            if answered := self._ledger.answered_by(message.id, message.in_reply_to):
                parts.append(f"It answers {answered[0].id}, which is now closed.")
            elif job := self._ledger.open_job(turn.job if turn else None, sender):
                parts.append(f"Your job {job.id} from {job.asker} stays open.")
            elif job := self._ledger.open_job(message.in_reply_to, sender) or self._ledger.owed_to(to, sender):
                parts.append(f"{job.asker}'s {job.act} stays open: answer it with --reply-to {job.id} --act done")
        return " ".join(parts)


class Batch:
    def __init__(
        self, change: Change, settings: Settings, roster: Roster, activity: Activity, ledger: Ledger, newest_id: str
    ) -> None:
        self.change, self._settings, self._roster, self._ledger = change, settings, roster, ledger
        self._activity, self._turns = activity, activity.open_turns()
        self._serving: dict[str, bool] = {}
        self._models: dict[str, bool] = {}
        self._newest_id = newest_id
        self._resolved: dict[tuple[str, ...], list[str]] = {}

    def new_id(self) -> str:
        self._newest_id = next_id(self._newest_id)
        return self._newest_id

    def act_of_call(self, sender: str, draft: Draft, waiting: bool) -> Act:
        """The act of a command or API call that names none. Raises NoActError."""
        recipients = self.recipients(sender, draft)
        self._require_act(sender, draft, recipients)
        if not (parent := self._parent(sender, draft, recipients)):
            return Act.REQUEST
        if self._ledger.open_job(parent.id, sender):
            turn = self._turns.get(sender)
            # Nobody waits for the answer to their own final answer.
            return Act.QUERY if waiting and turn and turn.job == parent.id else Act.DONE
        was_owed = any(job.owner == sender for job in self._ledger.debts(parent.id))
        return Act.DONE if was_owed and not waiting else Act.REQUEST

    def send(self, sender: str, draft: Draft, message_id: str | None = None) -> Message:
        """Raises HiveError, with nothing done, if the draft cannot be delivered."""
        recipients = self.recipients(sender, draft)
        self._require_act(sender, draft, recipients)
        parent, turn = self._parent(sender, draft, recipients), self._turns.get(sender)
        act = draft.act or (Act.DONE if parent or draft.in_reply_to else Act.INFORM)
        job = self._ledger.open_job(parent and parent.id, sender)
        closes = bool(job and job.asker in recipients and (job.act != Act.REQUEST or act in (Act.DONE, Act.REFUSE)))
        is_broadcast = [name.strip().lower() for name in draft.to] == [BROADCAST]
        to = BROADCAST if is_broadcast else recipients if len(recipients) > 1 else recipients[0]
        hops = 0
        if sender != HUMAN:
            hops = self._hops_back(parent) if closes and parent else _hops_on(parent, turn) or self._hops_heard(sender)
        message = self._stamp(sender, draft, to, parent, turn, message_id, act=act, hops=hops)
        facts: MailFacts = {"closes": sender if closes else None, "turn": turn.id if turn else None}
        return self._pass_or_hold(message, recipients, facts)

    def _require_act(self, sender: str, draft: Draft, recipients: list[str]) -> None:
        if draft.act:
            return
        if sender not in self._models:
            self._models[sender] = is_model(self._roster.find(sender))
        if self._models[sender] and (job := self._ledger.owed_to(recipients, sender)):
            raise NoActError(job)

    def refuse_file(self, owner: str, message_id: str, draft: Draft, kept_at: str, *, was_ask: bool) -> Message:
        """Tell a sender why its file was not sent. This counts as a hop, or a stubborn sender would never stop."""
        parent, turn = self._ledger.entry(draft.in_reply_to), self._turns.get(owner)
        hops = _hops_on(parent, turn)
        message = self._stamp(HARNESS, replace(draft, in_reply_to=None), owner, None, turn, message_id, hops=hops)
        message = message if was_ask else replace(message, caused_by=None)
        return self._pass_or_hold(message, [owner], {"refused_file": kept_at, "files": [kept_at]})

    def refuse_job(self, job: Job, reason: str) -> None:
        self.close_job(job, Act.REFUSE, reason)

    def close_job(self, job: Job, act: Act, text: str) -> None:
        """Answer for an agent that cannot. Never held: it ends work, and somebody may be waiting for it."""
        parent = self._ledger.entry(job.id)
        hops = self._hops_back(parent) if parent else 0
        message = self._stamp(HARNESS, Draft([], text, act=act), job.asker, parent, None, hops=hops)
        self.deliver(message, self._present([job.asker]), {"closes": job.owner})

    def ask_for(
        self, asker: str, draft: Draft, cause_id: str | None, facts: MailFacts, actor: str | None = None
    ) -> Message:
        """Send to one mailbox in the asker's name, as part of the job `cause_id`, whatever the asker is doing now."""
        message = self._stamp(asker, draft, draft.to[0], None, None)
        if cause := self._ledger.entry(cause_id):
            message = replace(message, conversation=cause.conversation, caused_by=cause.id, hops=cause.hops + 1)
        return self._pass_or_hold(message, draft.to, facts, actor)

    def remind(self, job: Job, text: str) -> None:
        parent = self._ledger.entry(job.id)
        message = self._stamp(HARNESS, Draft([], text), job.owner, parent, None, hops=_hops_on(parent, None))
        self._pass_or_hold(message, [job.owner], {})

    def answer(self, job: Job, text: str) -> None:
        """Make a turn's final text the `done`. If the asker has left the hive, the human gets it."""
        draft = Draft([job.asker], text, act=Act.DONE, in_reply_to=job.id)
        if self._present([job.asker]) == [job.asker]:
            self.send(job.owner, draft)
        else:
            message = self._stamp(job.owner, draft, HUMAN, self._ledger.entry(job.id), self._turns.get(job.owner))
            self.deliver(message, [HUMAN], {"closes": job.owner})

    def deliver(self, message: Message, recipients: list[str], facts: MailFacts, actor: str | None = None) -> None:
        delivered = list(dict.fromkeys([*recipients, HUMAN])) if message.needs_human else recipients
        delivered = [owner for owner in delivered if owner != HARNESS]  # It reads its answers from the archive.
        archive = self.change.shards.place(sent_of(message.sender), name := f"{message.id}.json")
        message, data = stored_form(self.change, message, archive)
        writes = {f"{inbox_of(owner)}/{name}": data for owner in delivered} | {archive: data}
        event: MailDelivered = {
            "kind": "message",
            "actor": actor or message.sender,
            **_envelope(message, recipients),
            "delivered": delivered,
            "file": archive,
            **facts,
        }
        self.change.append(event, writes)

    def _present(self, owners: list[str]) -> list[str]:
        """Those who can still get mail; if none can, the human, so that nothing vanishes."""
        return [owner for owner in owners if owner == HARNESS or self._roster.is_active(owner)] or [HUMAN]

    def recipients(self, sender: str, draft: Draft) -> list[str]:
        to = draft.to
        if not to:
            if not (parent := self._ledger.entry(draft.in_reply_to)):
                raise HiveError("the message has no `to`, and `in_reply_to` names no known message", fix="give `to`")
            to = [parent.sender]
        if [name.strip().lower() for name in to] == [HARNESS] and self._ledger.was_asked_by(HARNESS, sender):
            if draft.act in ASKING:
                raise HiveError("the harness takes answers, and gives none", fix="ask `human`, or a teammate")
            return [HARNESS]
        if (key := (sender, *to)) not in self._resolved:
            self._resolved[key] = self._roster.recipients(to, sender)
        return self._resolved[key]

    def _parent(self, sender: str, draft: Draft, recipients: list[str]) -> Entry | None:
        """What a draft answers: what it says it does, else the turn's job if it reads as an answer to that."""
        if draft.in_reply_to:
            return self._ledger.entry(draft.in_reply_to)
        turn = self._turns.get(sender)
        if turn and draft.act in (None, Act.DONE, Act.REFUSE, Act.AGREE):
            job = self._ledger.entry(turn.job)
            if job and recipients == [job.sender]:
                return job
        return None

    def _stamp(
        self,
        sender: str,
        draft: Draft,
        to: str | list[str],
        parent: Entry | None,
        turn: OpenTurn | None,
        message_id: str | None = None,
        *,
        act: Act | None = None,
        hops: int = 0,
    ) -> Message:
        message_id = message_id or self.new_id()
        context = parent or turn
        return Message(
            id=message_id,
            conversation=context.conversation if context else draft.conversation or message_id,
            sender=sender,
            to=to,
            act=act or draft.act or Act.INFORM,
            subject=draft.subject or self._subject_of(draft.body),
            body=draft.body,
            created_at=timestamp(),
            in_reply_to=parent.id if parent else draft.in_reply_to,
            caused_by=turn.job if turn else None,
            hops=hops,
            needs_human=draft.needs_human,
            extra=draft.extra,
        )

    def _subject_of(self, body: str) -> str:
        """Masked first: a secret that the cut halves would no longer be recognised."""
        return one_line(self.change.mask(body).lstrip().partition("\n")[0], SUBJECT_WIDTH)

    def _hops_heard(self, sender: str) -> int:
        """An always-on agent has no turns, so mail with no parent is taken to follow from the last that it got."""
        if sender not in self._serving:
            self._serving[sender] = self._activity.of(sender).serving
        heard = self._ledger.hops_heard(sender, now_ms() - _RECENT_MS) if self._serving[sender] else None
        return 0 if heard is None else heard + 1

    def _hops_back(self, job: Entry) -> int:
        """An answer returns to the count of the mail that caused its job, so delegation does not add up."""
        cause = self._ledger.entry(job.caused_by)
        return min(cause.hops, job.hops) if cause else max(job.hops - 1, 0)

    def _pass_or_hold(
        self, message: Message, recipients: list[str], facts: MailFacts, actor: str | None = None
    ) -> Message:
        reason = None if message.sender == HUMAN or recipients in ([HUMAN], [HARNESS]) else self._limit_passed(message)
        if reason:
            path = f"{HELD}/{message.id}.json"
            stored, data = stored_form(self.change, message, path)
            event: MailHeld = {
                "kind": "held",
                "actor": message.sender,
                **_envelope(stored, recipients),
                "reason": reason,
                "file": path,
                **facts,
            }
            self.change.append(event, {path: data})
        else:
            self.deliver(message, recipients, facts, actor)
        return message

    def _limit_passed(self, message: Message) -> str | None:
        if message.hops > self._settings.max_hops:
            return f"past max_hops ({self._settings.max_hops})"
        is_old = message.conversation != message.id
        if is_old and self._ledger.turns_in(message.conversation) >= self._settings.max_turns:
            return f"past max_turns ({self._settings.max_turns})"
        return None


def _hops_on(parent: Entry | None, turn: OpenTurn | None) -> int:
    return max((source.hops + 1 for source in (parent, turn) if source), default=0)


def stored_form(change: Change, message: Message, file: str) -> tuple[Message, bytes]:
    """As git will get it. The original of one that held a secret is kept outside the repository."""
    original = message.to_dict()
    extra = message.extra and change.mask.data(message.extra)
    masked = change.mask.values(original if extra is message.extra else replace(message, extra=extra).to_dict())
    if masked is not original:
        change.secrets.keep(message.id, f"message {message.id} from {message.sender}", file, original, masked)
        message = Message.from_dict(masked, message.id)
    return message, dump_json(masked)


def _envelope(message: Message, recipients: list[str]) -> Envelope:
    return {
        "id": message.id,
        "from": message.sender,
        "to": message.to,
        "act": str(message.act),
        "subject": message.subject[:200],
        "conversation": message.conversation,
        "in_reply_to": message.in_reply_to,
        "caused_by": message.caused_by,
        "hops": message.hops,
        "needs_human": message.needs_human or None,
        "owed_by": recipients if message.requires_reply else None,
    }
