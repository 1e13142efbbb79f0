"""Bring a Munder Difflin hive over.

Each thing comes as one event that names its `origin`, with its files. So the log says what has come already, and an
import that was killed, or is run again, goes on from there.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from hive_harness.agents.definition import is_id
from hive_harness.agents.roster import Roster, identity_of, memory_of
from hive_harness.base.errors import FileError, ParseError
from hive_harness.base.files import MEGABYTE, bundled, decode, dump_json, list_names, read_text
from hive_harness.base.frontmatter import Document
from hive_harness.base.jsonc import Json, as_text
from hive_harness.base.text import Masker, clip, counted, one_line, well_formed
from hive_harness.importer.transfer import LARGEST, ImportJson, OldHive, Transfer, digest_of, free_id, text_of
from hive_harness.mail.inboxes import DONE
from hive_harness.mail.ledger import Ledger
from hive_harness.mail.message import ID_FORMAT, KEYS, SIZE_LIMIT, Act, Message
from hive_harness.providers import FaultError, load_provider
from hive_harness.store.events import FilesChanged, MailDelivered, MailHandled, TaskAdded
from hive_harness.store.journal import Change, Journal
from hive_harness.store.layout import BOARD, BROADCAST, HARNESS, HUMAN, LOG, TASKS, folder_of, inbox_of, outbox_of

__all__ = ["ImportJson", "OldHive", "bring_over"]

_ROSTER = "../roster.json"
_DEFAULT_PROVIDER = "claude"
_MODEL_FLAG = re.compile(r"--model[= ]+['\"]?([\w.:/@\[\]-]+)")
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_TASKS_FILE = "tasks.json"
_STATUSES = {"todo": "open", "in_progress": "doing", **{word: word for word in ("open", "doing", "blocked", "done")}}
_PRIORITIES = {"1": "low", "2": "low", "3": "normal", "4": "high", "5": "high"}
_IN_FRONT_MATTER = ("id", "title", "status", "assignee", "dependsOn", "description")
_LONGEST_NOTES = 200_000
_BATCH_SIZE = 200
_LONGEST_NAME = 60
_CARRIED = ("agents", "registry.json", "tasks.json", BOARD, LOG, ".gitignore")
_CARRIED_OF_AGENT = ("identity.md", "memory.md", "inbox", "outbox", "cursor.json", ".gitignore")
_FOLDERS_OF_AGENT = ("inbox", "inbox/.done", "outbox", "outbox/.sent")


def bring_over(source: OldHive, journal: Journal, roster: Roster, ledger: Ledger) -> ImportJson:
    """The source is only read."""
    transfer = Transfer(source, journal, roster)
    _bring_agents(transfer)
    _bring_mail(transfer, ledger)
    _bring_tasks(transfer)
    _bring_board(transfer)
    _bring_files(transfer)
    return transfer.report()


def _bring_agents(transfer: Transfer) -> None:
    """Each comes paused, so that its old mail starts nothing."""
    source, launches = transfer.source, _launches(transfer)
    # An id that is valid keeps its name, before another is renamed to it.
    for old in sorted({*source.entries, *source.agent_folders}, key=lambda old: (not is_id(old), old)):
        memory = _own_file(transfer, old, "memory.md", LARGEST)
        if not (earlier := transfer.earlier("agent", old)):
            transfer.agents[old] = _add_agent(
                transfer, old, launches.get(old, {}) | source.entries.get(old, {}), memory
            )
        elif not transfer.roster.find(earlier["agent"]):
            transfer.leave(f"agent {old}", f"it came earlier as {earlier['agent']}, and has been removed since")
            continue
        else:
            transfer.agents[old] = earlier["agent"]
            if memory is not None and digest_of(memory) != earlier.get("digest"):
                transfer.keep(f"agents/{old}/memory.md", "it has changed since it came, and nothing is overwritten")
        transfer.renamed("agent", old, transfer.agents[old])


def _launches(transfer: Transfer) -> dict[str, Json]:
    """Commands and models, from beside the hive."""
    if not transfer.source.has(_ROSTER):
        return {}
    try:
        entries = transfer.source.json(_ROSTER)["agents"]
        return {text_of(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}
    except FileError as error:
        transfer.leave("roster.json", f"{error.cause}; so no command or model is known")
    except (KeyError, TypeError):
        transfer.leave("roster.json", 'it does not hold {"agents": [...]}; so no command or model is known')
    return {}


def _own_file(transfer: Transfer, old: str, name: str, limit: int) -> bytes | None:
    return transfer.read(f"agents/{old}/{name}", limit) if old in transfer.source.agent_folders else None


def _add_agent(transfer: Transfer, old: str, entry: Json, memory: bytes | None) -> str:
    def is_free(key: str) -> bool:
        return is_id(key) and not os.path.lexists(transfer.layout.path(folder_of(key)))

    name = one_line(text_of(entry.get("name")), 100) or one_line(text_of(old), 100)
    document = Document.parse(read_text(bundled("templates", "agent", "identity.md")))
    document.body += _old_identity(transfer, old)
    keys = {"name": name, "role": one_line(text_of(entry.get("role")), 500), "cwd": _cwd(transfer, old, entry)}
    keys |= _program(transfer, old, entry)
    document.fields.update({key: value for key, value in keys.items() if value})
    # Its old text was not written as a template.
    document.fields.update(template=False, paused=True, **({"archived": True} if entry.get("archived") is True else {}))
    with transfer.journal.change() as change:
        new = free_id(old, "agent", is_free)
        memory = f"# Memory — {name}\n".encode() if memory is None else memory
        writes = {identity_of(new): document.render().encode(), memory_of(new): memory}
        event = FilesChanged(kind="imported", actor=HUMAN, agent=new, change=f"Import agent {new}", files=list(writes))
        change.append(event | {"digest": digest_of(memory), "origin": transfer.origin("agent", old)}, writes)
    transfer.counts["agents"] += 1
    if old == transfer.source.god:
        transfer.note(f"agent {old}", f"it was the orchestrator; here it is {new}, and mail to `human` comes to you")
    return new


def _old_identity(transfer: Transfer, old: str) -> str:
    try:
        text = decode(_own_file(transfer, old, "identity.md", MEGABYTE // 2) or b"").replace("\0", "").strip()
    except ParseError as error:
        transfer.keep(f"agents/{old}/identity.md", error.cause)
        return ""
    return f"\n{text}\n" if text else ""


def _cwd(transfer: Transfer, old: str, entry: Json) -> str:
    cwd = text_of(entry.get("cwd")).strip()
    if not cwd:
        transfer.note(f"agent {old}", "it has no cwd, so it works in the hive's home until you give it one")
    elif not os.path.isdir(transfer.layout.home / os.path.expanduser(cwd)):
        transfer.note(f"agent {old}", f"its cwd, {cwd}, is not a folder here")
    return cwd


def _program(transfer: Transfer, old: str, entry: Json) -> dict[str, str]:
    """The old commands start interactive terminals, often with all checks off. So they are noted, and never run."""
    provider = text_of(entry.get("provider")).strip().lower() or _DEFAULT_PROVIDER
    command = Masker()(text_of(entry.get("command")).strip())
    model = text_of(entry.get("model")).strip() or next(iter(_MODEL_FLAG.findall(command)), "")
    keys = {"provider": provider, "model": model}
    try:
        is_driven = load_provider(provider).traits.gated
    except FaultError:
        is_driven = False
    if not is_driven:
        transfer.leave(f"provider {provider} of {old}", "the hive cannot drive it, so the agent is `external`")
        keys |= {"provider": "external", "imported_provider": provider}
    if command and command != provider:
        transfer.leave(f"command of {old}", f"`{command}` is noted as `imported_command` in identity.md, and not run")
        keys["imported_command"] = command
    return keys


@dataclass
class _OldMessage:
    """One message of the source's, with all who had a copy."""

    key: str
    old_id: str
    values: dict[str, Any]
    written: datetime
    unread: dict[str, None] = field(default_factory=dict)
    handled: dict[str, None] = field(default_factory=dict)


def _bring_mail(transfer: Transfer, ledger: Ledger) -> None:
    """It is logged as routed mail is, so that threads, replies and `hive verify` work on it."""
    items = sorted(_collect_mail(transfer), key=lambda item: (item.written, item.old_id))
    mail = _MailImport(transfer, ledger, items)
    for start in range(0, len(items), _BATCH_SIZE):
        with transfer.journal.change() as change:
            for item in items[start : start + _BATCH_SIZE]:
                mail.add(change, item)


def _collect_mail(transfer: Transfer) -> list[_OldMessage]:
    items: dict[str, _OldMessage] = {}
    for old in (old for old in transfer.source.agent_folders if old in transfer.agents):
        for folder in (f"agents/{old}/inbox", f"agents/{old}/inbox/{DONE}"):
            for name in transfer.source.names(folder):
                if name != DONE and (read := _read_message(transfer, f"{folder}/{name}")):
                    item = items.setdefault(read.key, read)
                    (item.handled if folder.endswith(DONE) else item.unread)[transfer.agents[old]] = None
    return list(items.values())


def _read_message(transfer: Transfer, path: str) -> _OldMessage | None:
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
    return _OldMessage(f"{old_id[:100]}/{content[:8]}", old_id, values, _written(transfer, path, values))


def _written(transfer: Transfer, path: str, values: dict[str, Any]) -> datetime:
    try:
        moment = datetime.fromisoformat(text_of(values.get("created_at")))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        moment = datetime.fromtimestamp((transfer.source.root / path).lstat().st_mtime, UTC)
    return max(moment, _EARLIEST)


class _MailImport:
    def __init__(self, transfer: Transfer, ledger: Ledger, items: list[_OldMessage]) -> None:
        self._transfer, self._ledger = transfer, ledger
        self._ids: dict[str, str] = {}
        self._conversations: dict[str, str] = {}
        self._now, self._last = datetime.now(UTC), _EARLIEST
        self._archived = {agent.id for agent in transfer.roster.all() if agent.archived}
        replies = (item.values for item in items if item.values.get("act") != Act.AGREE)
        self._answered = {(text_of(reply.get("in_reply_to")), self._mailbox(reply.get("from"))) for reply in replies}

    def _mailbox(self, name: object) -> str | None:
        old, agents = text_of(name), self._transfer.agents
        if old in agents or old == HUMAN:
            return agents.get(old, HUMAN)
        return agents.get(self._transfer.source.god) if old == "god" else None

    def add(self, change: Change, item: _OldMessage) -> None:
        if earlier := self._transfer.earlier("mail", item.key):
            new_id, conversation = earlier["id"], earlier["conversation"]
        else:
            message = self._message(item)
            new_id, conversation = message.id, message.conversation
            self._log(change, item, message)
        self._ids[item.old_id] = new_id
        self._conversations.setdefault(text_of(item.values.get("conversation")) or new_id, conversation)
        self._transfer.renamed("message", item.old_id, new_id)

    def _new_id(self, item: _OldMessage) -> str:
        """From when it was written. Never from the future, as every later id would have to follow it."""
        self._last = max(min(item.written, self._now), self._last + timedelta(microseconds=1))
        while self._ledger.entry(self._last.strftime(ID_FORMAT)):
            self._last += timedelta(microseconds=1)
        return self._last.strftime(ID_FORMAT)

    def _message(self, item: _OldMessage) -> Message:
        values, new_id = item.values, self._new_id(item)
        body, sender = values.get("body"), self._mailbox(values.get("from"))
        body = "" if body is None else as_text(body)
        parent = self._ledger.entry(self._ids.get(text_of(values.get("in_reply_to"))))
        act, holders = text_of(values.get("act")).strip().lower(), [*item.unread, *item.handled]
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
            created_at=item.written.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            in_reply_to=parent.id if parent else None,
            needs_human=values.get("needs_human") is True,
            extra={key: value for key, value in values.items() if key not in KEYS} | {"original": original},
        )

    def _log(self, change: Change, item: _OldMessage, message: Message) -> None:
        unread = [owner for owner in item.unread if owner not in item.handled]
        self._transfer.counts.update(unread=len(unread), handled=len(item.handled))
        is_for_human = bool(unread) and (message.to == HUMAN or message.needs_human)
        unread += [HUMAN] * is_for_human
        name, data = f"{message.id}.json", dump_json(message.to_dict())
        archive = change.shards.place(f"{outbox_of(message.sender)}/.sent", name)
        done = {owner: change.shards.place(f"{inbox_of(owner)}/{DONE}", name) for owner in item.handled}
        paths = [archive, *done.values(), *(f"{inbox_of(owner)}/{name}" for owner in unread)]
        event: MailDelivered = {
            "kind": "message",
            "actor": HUMAN,
            "id": message.id,
            "from": message.sender,
            "to": message.to,
            "act": message.act,
            "conversation": message.conversation,
            "in_reply_to": message.in_reply_to,
            "hops": message.hops,
            "subject": message.subject[:200],
            "delivered": [*unread, *done],
            "file": archive,
            "needs_human": is_for_human or None,
            "owed_by": self._debtors(item, message, unread) or None,
            "origin": self._transfer.origin("mail", item.key),
        }
        change.append(event, dict.fromkeys(paths, data))
        for owner, path in done.items():
            handled = MailHandled(kind="handled", actor=HUMAN, agent=owner, ids=[message.id], subject=event["subject"])
            change.append(handled | {"files": [f"{inbox_of(owner)}/{name}", path]})

    def _debtors(self, item: _OldMessage, message: Message, unread: list[str]) -> list[str]:
        """Only mail that nobody has read is still a job: the hive would refuse any other as neglected."""
        owners = [owner for owner in unread if (owner == HUMAN) == (message.to == HUMAN)]
        is_open = [owner for owner in owners if (item.old_id, owner) not in self._answered]
        return [owner for owner in is_open if owner not in self._archived] if message.requires_reply else []


def _bring_tasks(transfer: Transfer) -> None:
    entries = _task_entries(transfer)
    with transfer.journal.change() as change:
        taken = {name.lower().removesuffix(".md") for name in list_names(transfer.layout.path(TASKS))}
        ids = {old: earlier["task"] for old in entries if (earlier := transfer.earlier("task", old))}
        taken.update(ids.values())
        for old in (old for old in entries if old not in ids):
            ids[old] = free_id(old, "task", lambda key: is_id(key) and key not in taken)
            taken.add(ids[old])
        for old, entry in entries.items():
            transfer.renamed("task", old, ids[old])
            if not (earlier := transfer.earlier("task", old)):
                _add_task(transfer, change, old, entry, ids)
            elif earlier.get("digest") != _task_digest(entry):
                transfer.leave(f"task {old}", "it has changed since it came, and nothing is overwritten")


def _task_digest(entry: Json) -> str:
    return digest_of(json.dumps(entry).encode())


def _task_entries(transfer: Transfer) -> dict[str, Json]:
    try:
        content = transfer.source.json(_TASKS_FILE) if transfer.source.has(_TASKS_FILE) else []
        listed = content.get("tasks") if isinstance(content, dict) else content
        if not isinstance(listed, list):
            raise FileError(_TASKS_FILE, 'it does not hold {"tasks": [...]}')
    except FileError as error:
        transfer.keep(_TASKS_FILE, error.cause)
        return {}
    entries: dict[str, Json] = {}
    for number, entry in enumerate(listed, 1):
        if isinstance(entry, dict):
            old = text_of(entry.get("id")) or f"task-{number}"
            entries[f"{old}-{number}" if old in entries else old] = entry
        else:
            transfer.keep(_TASKS_FILE, f"entry {number} is no task")
    return entries


def _add_task(transfer: Transfer, change: Change, old: str, entry: Json, ids: dict[str, str]) -> None:
    new, document = ids[old], Document.parse("")
    keys = _task_keys(transfer, old, entry, ids)
    document.fields.update(keys)
    document.body = _task_notes(old, entry)
    path, found = f"{TASKS}/{new}.md", re.fullmatch("t([0-9]{1,9})", new)
    number = int(found[1]) if found else None
    event = TaskAdded(kind="task_added", actor=HUMAN, task=new, number=number, subject=keys["title"], files=[path])
    event |= {"origin": transfer.origin("task", old), "digest": _task_digest(entry)}
    if keys["owner"] and keys["status"] in ("open", "doing"):
        # As a task that its owner took, for which the hive sends no request.
        event |= {"assigned": keys["owner"], "claimed": True}
        transfer.note(f"task {old}", f"its owner is not asked for it until `hive task assign {new} {keys['owner']}`")
    change.append(event, {path: document.render().encode()})
    transfer.counts["tasks"] += 1


def _task_keys(transfer: Transfer, old: str, entry: Json, ids: dict[str, str]) -> Json:
    status, assignee = text_of(entry.get("status")).strip().lower().replace("-", "_"), text_of(entry.get("assignee"))
    if status and status not in _STATUSES:
        transfer.leave(f"status of task {old}", f"`{status}` is not known, so the task is open")
    owner = (assignee and transfer.agents.get(assignee)) or (HUMAN if assignee == HUMAN else None)
    if assignee and not owner:
        transfer.leave(f"owner of task {old}", f"{assignee} is no agent")
    after = entry.get("dependsOn") or []
    after = [text_of(key) for key in (after if isinstance(after, list) else [after])]
    for key in (key for key in after if key not in ids):
        transfer.leave(f"dependency of task {old}", f"there is no task {key}")
    return {
        "title": one_line(text_of(entry.get("title"))) or one_line(old),
        "status": _STATUSES.get(status, "open"),
        "owner": owner,
        "priority": _PRIORITIES.get(text_of(entry.get("priority")), "normal"),
        "after": [ids[key] for key in after if key in ids],
    }


def _task_notes(old: str, entry: Json) -> str:
    """The description, and whatever the front matter has no place for."""
    title = text_of(entry.get("title")).strip()
    rest = {"id": old} | {key: value for key, value in entry.items() if key not in _IN_FRONT_MATTER}
    lines = [f"- {key}: {as_text(value)}" for key, value in rest.items()]
    parts = [title * (one_line(title) != title), text_of(entry.get("description")).strip()]
    return clip(text_of("\n\n".join([*filter(None, parts), "As imported:", "\n".join(lines)])), _LONGEST_NOTES) + "\n"


def _bring_files(transfer: Transfer) -> None:
    """Those that are kept as they are, such as the old log."""
    _list_what_stays_behind(transfer)
    files = [*_log_parts(transfer), *_copies(transfer)]
    new = [(path, data) for path, data in files if _on_disk(transfer, path) != data]
    for start in range(0, len(new), _BATCH_SIZE):
        writes = dict(new[start : start + _BATCH_SIZE])
        with transfer.journal.change() as change:
            text = f"Keep {counted(len(writes), 'file')} of the imported hive"
            change.append(FilesChanged(kind="imported", actor=HUMAN, change=text, files=list(writes)), writes)
    transfer.counts["files"] += len(new)


def _on_disk(transfer: Transfer, path: str) -> bytes | None:
    place = transfer.layout.root / path
    return place.read_bytes() if place.is_file() else None


def _bring_board(transfer: Transfer) -> None:
    if not (board := transfer.read(BOARD)):
        return
    if earlier := transfer.earlier("board", BOARD):
        if earlier.get("digest") != digest_of(board):
            transfer.keep(BOARD, "it has changed since it came, and nothing is overwritten")
        return
    with transfer.journal.change() as change:
        ours = _on_disk(transfer, BOARD) or b""
        is_unused = not ours.strip() or ours == bundled("templates", "hive", BOARD).read_bytes()
        event = FilesChanged(kind="imported", actor=HUMAN, change="Import the board", files=[BOARD])
        writes = {BOARD: board if is_unused else ours.removesuffix(b"\n") + b"\n\n" + board}
        change.append(event | {"digest": digest_of(board), "origin": transfer.origin("board", BOARD)}, writes)
    transfer.counts["board"] += 1


def _list_what_stays_behind(transfer: Transfer) -> None:
    source, why = transfer.source, "the hive has no place for it"
    strays = [name for name in source.names("") if name not in _CARRIED]
    strays += [f"agents/{name}" for name in source.names("agents") if name not in source.agent_folders]
    for old in (old for old in source.agent_folders if old in transfer.agents):
        home = f"agents/{old}"
        strays += [f"{home}/{name}" for name in source.names(home) if name not in _CARRIED_OF_AGENT]
        for folder in (f"{home}/{name}" for name in _FOLDERS_OF_AGENT):
            if source.has(folder) and not source.is_folder(folder):
                transfer.leave(folder, "it is a link, or no folder")
        for name in (name for name in source.names(f"{home}/outbox") if name != ".sent"):
            transfer.keep(f"{home}/outbox/{name}", "it was never routed, and an import sends no mail")
        transfer.to_keep += [f"{home}/outbox/.sent/{name}" for name in source.names(f"{home}/outbox/.sent")]
    for path in strays:
        transfer.leave(path, "it is a link" if os.path.islink(source.root / path) else why)


def _log_parts(transfer: Transfer) -> Iterator[tuple[str, bytes]]:
    """Byte for byte, in parts that are small enough to be committed. Its lines have no `seq`, so it stays apart."""
    if not (data := transfer.read(LOG)):
        return
    if broken := [number for number, line in enumerate(data.split(b"\n"), 1) if line.strip() and not _parses(line)]:
        transfer.note(LOG, f"kept with {counted(len(broken), 'line')} of no JSON, the first being line {broken[0]}")
    start, number = 0, 1
    while start < len(data):
        end = start + MEGABYTE
        end = (data.rfind(b"\n", start, end) + 1 or end) if end < len(data) else end
        yield f"{transfer.folder}/log/{number:06}.jsonl", data[start:end]
        start, number = end, number + 1


def _parses(line: bytes) -> bool:
    try:
        return isinstance(orjson.loads(line), dict)
    except orjson.JSONDecodeError:
        return False


def _copies(transfer: Transfer) -> Iterator[tuple[str, bytes]]:
    taken: set[str] = set()
    for path in dict.fromkeys(["registry.json", *transfer.to_keep]):
        if (data := transfer.read(path)) is None:
            continue
        *folders, name = path.split("/")
        if folders:
            folders = [transfer.agents[folders[1]], *(folder.lstrip(".") for folder in folders[2:])]
        safe = re.sub(r"[^A-Za-z0-9_.-]|^\.|\.(?=\.|$)", "_", name)[-_LONGEST_NAME:]
        target = "/".join([transfer.folder, *(["agents", *folders] if folders else []), ""])
        if safe != name or (target + safe).lower() in taken:
            safe = f"{digest_of(os.fsencode(name))[:8]}-{safe}"
        taken.add((target + safe).lower())
        yield target + safe, data
