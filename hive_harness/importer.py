"""Import a Munder Difflin hive.

Each thing is imported as one event that names its `origin`, with its files. So the log says what is here already, and
an import that was killed, or is run again, goes on from there.
"""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import orjson

from hive_harness.agents.definition import is_id
from hive_harness.audit.events import LogSnapshot
from hive_harness.base import files, jsonc
from hive_harness.base.errors import FileError, HiveError, ParseError, located_in
from hive_harness.base.files import MEGABYTE, StrPath, UnreadableError, bundled, decode, dump_json, list_names
from hive_harness.base.frontmatter import Document
from hive_harness.base.jsonc import Json, as_text
from hive_harness.base.locks import FileLock
from hive_harness.base.secrets import Masker
from hive_harness.base.text import clip, counted, one_line, well_formed
from hive_harness.mail.inboxes import DONE
from hive_harness.mail.message import ID_FORMAT, KEYS, SIZE_LIMIT, Act, Message
from hive_harness.mail.post import stored_form
from hive_harness.parts import Parts
from hive_harness.providers import FaultError, load_provider
from hive_harness.store import layout
from hive_harness.store.events import AnyEvent, FilesChanged, MailDelivered, MailHandled, TaskAdded
from hive_harness.store.journal import Change
from hive_harness.store.layout import BOARD, BROADCAST, HARNESS, HUMAN, LOG, TASKS

_ROSTER = "../roster.json"
_DEFAULT_PROVIDER = "claude"
_MODEL_FLAG = re.compile(r"--model[= ]+['\"]?([\w.:/@\[\]-]+)")
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_TASKS_FILE = "tasks.json"
_STATUSES = {"todo": "open", "in_progress": "doing", **{word: word for word in ("open", "doing", "blocked", "done")}}
_PRIORITIES = {"1": "low", "2": "low", "3": "normal", "4": "high", "5": "high"}
_IN_FRONT_MATTER = ("id", "title", "status", "assignee", "dependsOn", "description")
_BATCH_SIZE = 200
_LARGEST, _LONGEST_NOTES, _LONGEST_NAME = 1024 * MEGABYTE, 200_000, 60
# Leaves space for a number, within the 64 characters of an id.
_LONGEST_STEM = 56
_CHANGED = "it has changed since it was imported, and nothing is overwritten"
_IMPORTED = ("agents", "registry.json", "tasks.json", BOARD, LOG, ".gitignore")
_IMPORTED_OF_AGENT = ("identity.md", "memory.md", "inbox", "outbox", "cursor.json", ".gitignore")
_FOLDERS_OF_AGENT = ("inbox", "inbox/.done", "outbox", "outbox/.sent")

Renaming = TypedDict("Renaming", {"kind": str, "from": str, "to": str})


class ImportNote(TypedDict):
    what: str
    why: str


class ImportJson(TypedDict):
    source: str
    kept_in: str
    agents: list[str]
    imported: dict[str, int]  # How many `agents`, `unread`, `handled`, `tasks`, `board` and `files` are new.
    renamed: list[Renaming]
    not_carried: list[ImportNote]
    notes: list[ImportNote]


def _digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _text_of(value: object) -> str:
    """A value of the source's as text that can be written: "" for none."""
    return "" if value is None else well_formed(str(value)).replace("\0", "")


class OldHive:
    """No link in it is followed, and no path is made from what its files say."""

    def __init__(self, path: StrPath, home: Path) -> None:
        """`path` is the folder that holds `registry.json`, or the one above it. `home` is where it is to go."""
        given, target = (Path(os.path.realpath(os.path.expanduser(place))) for place in (path, home / "hive"))
        if not given.is_dir():
            raise HiveError(f"{given} is not a folder", fix="give the hive's folder, unpacked if it is an archive")
        self.root = Path(os.path.realpath(given / "hive")) if (given / "hive/registry.json").exists() else given
        if (self.root / "hive.toml").exists():
            raise HiveError(f"{self.root} is a hive of this harness already", fix="open it with --home, or clone it")
        if target.is_relative_to(self.root) or self.root.is_relative_to(target):
            raise HiveError(f"{home} overlaps the hive to import, which is only read", fix="choose another --home")
        if not self.has("registry.json"):
            raise HiveError(f"{given} is not a Munder Difflin hive: neither it nor its hive/ has a registry.json")
        with located_in(self.root / "registry.json"):
            registry = jsonc.loads(decode(self.read("registry.json")))
        if not isinstance(registry, dict) or not isinstance(registry.get("agents"), dict):
            raise FileError(self.root / "registry.json", 'it must hold {"agents": {id: {...}}}')
        self.entries = {key: entry if isinstance(entry, dict) else {} for key, entry in registry["agents"].items()}
        self.god = _text_of(registry.get("godId"))
        self.agent_folders = [name for name in self.names("agents") if self.is_folder(f"agents/{name}")]

    def key(self) -> str:
        """Tells this hive from others, even if it is moved or goes on: its log's first line has the time it began."""
        try:
            first = self.read("log.jsonl").partition(b"\n")[0].strip()
        except FileError:
            first = b""
        return _digest_of(first or os.fsencode(self.root))[:8]

    def is_folder(self, path: str) -> bool:
        place = os.path.join(self.root, path) if path else str(self.root)
        return os.path.isdir(place) and os.path.realpath(place) == place

    def has(self, path: str) -> bool:
        return os.path.lexists(self.root / path)

    def names(self, folder: str) -> list[str]:
        return list_names(self.root / folder) if self.is_folder(folder) else []

    def read(self, path: str, limit: int = _LARGEST) -> bytes:
        """Raises FileError."""
        try:
            return files.read_regular(self.root / path, limit)
        except UnreadableError as error:
            raise FileError(self.root / path, f"it {error}") from None
        except FileNotFoundError:
            raise FileError(self.root / path, "it is missing") from None

    def json(self, path: str, limit: int = 64 * MEGABYTE) -> Any:
        """Raises FileError, whose cause has the line: the report of an import shows only causes."""
        try:
            return jsonc.loads(decode(self.read(path, limit)))
        except ParseError as error:
            raise FileError(self.root / path, str(error), error.line) from None


def _free_id(wanted: str, fallback: str, is_taken: Callable[[str], bool]) -> str:
    """`wanted` if that may be used, else the nearest that may."""
    stem = re.sub(r"[^a-z0-9_-]+", "-", wanted.lower()).strip("-_")[:_LONGEST_STEM] or fallback
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(key for key in itertools.chain([wanted, stem], numbered) if is_id(key) and not is_taken(key))


class _Import:
    """What the steps share: what is here already, the new ids, and the report for the user."""

    def __init__(self, source: OldHive, hive: Parts) -> None:
        self.source, self.hive, self._key = source, hive, source.key()
        self.folder = f"imported/{self._key}"
        """Where the files go that are kept as they are."""
        self.agents: dict[str, str] = {}
        """The new id for each old one."""
        self.to_keep: list[str] = []
        self.counts = new = dict.fromkeys(("agents", "unread", "handled", "tasks", "board", "files"), 0)
        self.report = ImportJson(
            source=str(source.root), kept_in=self.folder, agents=[], imported=new, renamed=[], not_carried=[], notes=[]
        )
        events = LogSnapshot(hive.journal).containing(b'"origin":"%b/' % self._key.encode())
        self._earlier = {event.get("origin"): event for event in events}

    def origin(self, kind: str, name: str) -> str:
        return f"{self._key}/{kind}/{ascii(name)[1:-1]}"

    def earlier(self, kind: str, name: str) -> AnyEvent | None:
        """The event with which an earlier run imported this."""
        return self._earlier.get(self.origin(kind, name))

    def read(self, path: str, limit: int = _LARGEST) -> bytes | None:
        """None if there is no such file, or if it cannot be read, which is reported."""
        try:
            return self.source.read(path, limit) if self.source.has(path) else None
        except FileError as error:
            self.skip(path, error.cause)
            return None

    def renamed(self, kind: str, old: str, new: str) -> None:
        if old != new:
            self.report["renamed"].append({"kind": kind, "from": one_line(old), "to": new})

    def skip(self, what: str, why: str) -> None:
        self.report["not_carried"].append({"what": one_line(what), "why": one_line(why, 500)})

    def keep_copy(self, path: str, why: str) -> None:
        """For a file that cannot be used as what it was meant to be."""
        place = self.source.root / path
        if place.is_file() and not place.is_symlink() and os.access(place, os.R_OK):
            self.to_keep.append(path)
            why += f"; a copy is kept in {self.folder}/"
        self.skip(path, why)

    def note(self, what: str, why: str) -> None:
        self.report["notes"].append({"what": one_line(what), "why": one_line(why, 500)})


def import_hive(source: OldHive, hive: Parts) -> ImportJson:
    hive.layout.make_run()
    # Two at once would each find that nothing is here yet.
    with FileLock(hive.layout.run / "import.lock"), hive.call():
        run = _Import(source, hive)
        for step in (_import_agents, _import_mail, _import_tasks, _import_board, _list_the_rest, _import_files):
            step(run)
    return run.report | {"agents": list(run.agents.values())}


def _import_agents(run: _Import) -> None:
    """Each starts paused, so that its old mail starts nothing."""
    source, launches = run.source, _launches(run)
    # An id that is valid keeps its name, before another is renamed to it.
    for old in sorted({*source.entries, *source.agent_folders}, key=lambda old: (not is_id(old), old)):
        memory = _own_file(run, old, "memory.md", _LARGEST)
        if not (earlier := run.earlier("agent", old)):
            run.agents[old] = _add_agent(run, old, launches.get(old, {}) | source.entries.get(old, {}), memory)
        elif not run.hive.roster.find(earlier["agent"]):
            run.skip(f"agent {old}", f"it was imported earlier as {earlier['agent']}, and has been removed since")
            continue
        else:
            run.agents[old] = earlier["agent"]
            if memory is not None and _digest_of(memory) != earlier.get("digest"):
                run.keep_copy(f"agents/{old}/memory.md", _CHANGED)
        run.renamed("agent", old, run.agents[old])


def _launches(run: _Import) -> dict[str, Json]:
    """Commands and models, from beside the hive."""
    try:
        entries = run.source.json(_ROSTER)["agents"] if run.source.has(_ROSTER) else []
        return {_text_of(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}
    except (FileError, KeyError, TypeError) as error:
        cause = error.cause if isinstance(error, FileError) else 'it does not hold {"agents": [...]}'
        run.skip("roster.json", f"{cause}; so no command or model is known")
        return {}


def _own_file(run: _Import, old: str, name: str, limit: int) -> bytes | None:
    return run.read(f"agents/{old}/{name}", limit) if old in run.source.agent_folders else None


def _add_agent(run: _Import, old: str, entry: Json, memory: bytes | None) -> str:
    name = one_line(_text_of(entry.get("name")), 100) or one_line(_text_of(old), 100)
    document = Document.parse(files.read_text(bundled("templates", "agent", "identity.md")))
    document.body += _old_identity(run, old)
    keys = {"name": name, "role": one_line(_text_of(entry.get("role")), 500), "cwd": _cwd(run, old, entry)}
    keys |= _program(run, old, entry)
    document.fields.update({key: value for key, value in keys.items() if value})
    # Its old text was not written as a template.
    document.fields.update(template=False, paused=True, **({"archived": True} if entry.get("archived") is True else {}))
    with run.hive.journal.change() as change:
        new = _free_id(old, "agent", lambda key: os.path.lexists(run.hive.root / layout.folder_of(key)))
        memory = f"# Memory — {name}\n".encode() if memory is None else memory
        writes = {layout.identity_of(new): document.render().encode(), layout.memory_of(new): memory}
        event = FilesChanged(kind="imported", actor=HUMAN, agent=new, change=f"Import agent {new}", files=list(writes))
        change.append(event | {"digest": _digest_of(memory), "origin": run.origin("agent", old)}, writes)
    run.counts["agents"] += 1
    if old == run.source.god:
        run.note(f"agent {old}", f"it was the orchestrator; here it is {new}, and mail to `human` comes to you")
    return new


def _old_identity(run: _Import, old: str) -> str:
    try:
        text = decode(_own_file(run, old, "identity.md", MEGABYTE // 2) or b"").replace("\0", "").strip()
    except ParseError as error:
        run.keep_copy(f"agents/{old}/identity.md", error.cause)
        return ""
    return f"\n{text}\n" if text else ""


def _cwd(run: _Import, old: str, entry: Json) -> str:
    cwd = _text_of(entry.get("cwd")).strip()
    if not cwd:
        run.note(f"agent {old}", "it has no cwd, so it works in the hive's home until you give it one")
    elif not os.path.isdir(run.hive.layout.home / os.path.expanduser(cwd)):
        run.note(f"agent {old}", f"its cwd, {cwd}, is not a folder here")
    return cwd


def _program(run: _Import, old: str, entry: Json) -> dict[str, str]:
    """The old commands start interactive terminals, often with all checks off. So they are noted, and never run."""
    provider = _text_of(entry.get("provider")).strip().lower() or _DEFAULT_PROVIDER
    command = Masker()(_text_of(entry.get("command")).strip())
    model = _text_of(entry.get("model")).strip() or next(iter(_MODEL_FLAG.findall(command)), "")
    keys = {"provider": provider, "model": model}
    try:
        is_driven = load_provider(provider).traits.gated
    except FaultError:
        is_driven = False
    if not is_driven:
        run.skip(f"provider {provider} of {old}", "the hive cannot run it, so the agent is `external`")
        keys |= {"provider": "external", "imported_provider": provider}
    if command and command != provider:
        run.skip(f"command of {old}", f"`{command}` is noted as `imported_command` in identity.md, and not run")
        keys["imported_command"] = command
    return keys


class _OldMessage(NamedTuple):
    """One message of the source's, with all who had a copy."""

    key: str
    old_id: str
    values: Json
    written: datetime
    unread: dict[str, None]
    handled: dict[str, None]


def _import_mail(run: _Import) -> None:
    """It is logged as routed mail is, so that threads, replies and `hive verify` work on it."""
    items = sorted(_collect_mail(run), key=lambda item: (item.written, item.old_id))
    mail = _MailImport(run, items)
    for start in range(0, len(items), _BATCH_SIZE):
        with run.hive.journal.change() as change:
            for item in items[start : start + _BATCH_SIZE]:
                mail.add(change, item)


def _collect_mail(run: _Import) -> list[_OldMessage]:
    items: dict[str, _OldMessage] = {}
    for old in (old for old in run.source.agent_folders if old in run.agents):
        for folder in (f"agents/{old}/inbox", f"agents/{old}/inbox/{DONE}"):
            for name in run.source.names(folder):
                if name != DONE and (read := _read_message(run, f"{folder}/{name}")):
                    item = items.setdefault(read.key, read)
                    (item.handled if folder.endswith(DONE) else item.unread)[run.agents[old]] = None
    return list(items.values())


def _read_message(run: _Import, path: str) -> _OldMessage | None:
    try:
        values = run.source.json(path, SIZE_LIMIT)
        if not isinstance(values, dict) or not {"body", "subject"} & values.keys():
            raise FileError(path, "it is not a message")
        values = json.loads(well_formed(json.dumps(values, ensure_ascii=False)))
        dump_json(values)
    except (FileError, TypeError, RecursionError) as error:
        run.keep_copy(path, error.cause if isinstance(error, FileError) else f"it is not a usable message: {error}")
        return None
    old_id = _text_of(values.get("id")) or _text_of(path.rpartition("/")[2].removesuffix(".json"))
    # Senders chose some ids themselves, so two messages may share one.
    content = _digest_of(dump_json([values.get(key) for key in ("from", "subject", "body", "created_at")]))
    try:
        moment = datetime.fromisoformat(_text_of(values.get("created_at")))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        moment = datetime.fromtimestamp((run.source.root / path).lstat().st_mtime, UTC)
    return _OldMessage(f"{old_id[:100]}/{content[:8]}", old_id, values, max(moment, _EARLIEST), {}, {})


class _MailImport:
    def __init__(self, run: _Import, items: list[_OldMessage]) -> None:
        self._run, self._ledger = run, run.hive.ledger
        self._ids: dict[str, str] = {}
        self._conversations: dict[str, str] = {}
        self._now, self._last = datetime.now(UTC), _EARLIEST
        self._archived = {agent.id for agent in run.hive.roster.all() if agent.archived}
        replies = (item.values for item in items if item.values.get("act") != Act.AGREE)
        self._answered = {(_text_of(reply.get("in_reply_to")), self._mailbox(reply.get("from"))) for reply in replies}

    def _mailbox(self, name: object) -> str | None:
        old, agents = _text_of(name), self._run.agents
        if old in agents or old == HUMAN:
            return agents.get(old, HUMAN)
        return agents.get(self._run.source.god) if old == "god" else None

    def add(self, change: Change, item: _OldMessage) -> None:
        if earlier := self._run.earlier("mail", item.key):
            new_id, conversation = earlier["id"], earlier["conversation"]
        else:
            message = self._message(item)
            new_id, conversation = message.id, message.conversation
            self._log(change, item, message)
        self._ids[item.old_id] = new_id
        self._conversations.setdefault(_text_of(item.values.get("conversation")) or new_id, conversation)
        self._run.renamed("message", item.old_id, new_id)

    def _new_id(self, item: _OldMessage) -> str:
        """From when it was written. Never from the future, as every later id would have to follow it."""
        self._last = max(min(item.written, self._now), self._last + timedelta(microseconds=1))
        while self._ledger.entry(self._last.strftime(ID_FORMAT)):
            self._last += timedelta(microseconds=1)
        return self._last.strftime(ID_FORMAT)

    def _message(self, item: _OldMessage) -> Message:
        values, new_id, mask = item.values, self._new_id(item), self._run.hive.secrets.mask
        body, sender = values.get("body"), self._mailbox(values.get("from"))
        body = "" if body is None else as_text(body)
        parent = self._ledger.entry(self._ids.get(_text_of(values.get("in_reply_to"))))
        act, holders = _text_of(values.get("act")).strip().lower(), [*item.unread, *item.handled]
        to = BROADCAST if values.get("to") == BROADCAST else self._mailbox(values.get("to")) or holders[0]
        new = {"id": new_id, "from": sender or HARNESS, "to": to, "act": act if act in tuple(Act) else Act.INFORM}
        new |= {"in_reply_to": parent.id if parent else ""}
        original = {key: values[key] for key in (*new, "conversation") if values.get(key) not in (None, new.get(key))}
        thread = self._conversations.get(_text_of(values.get("conversation")), new_id)
        return Message(
            id=new_id,
            conversation=parent.conversation if parent else thread,
            sender=new["from"],
            to=to,
            act=new["act"],
            subject=one_line(mask(_text_of(values.get("subject"))) or mask(body).lstrip().partition("\n")[0], 1000),
            body=body,
            created_at=item.written.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            in_reply_to=parent.id if parent else None,
            needs_human=values.get("needs_human") is True,
            extra={key: value for key, value in values.items() if key not in KEYS} | {"original": original},
        )

    def _log(self, change: Change, item: _OldMessage, message: Message) -> None:
        unread = [owner for owner in item.unread if owner not in item.handled]
        self._run.counts["unread"] += len(unread)
        self._run.counts["handled"] += len(item.handled)
        is_for_human = bool(unread) and (message.to == HUMAN or message.needs_human)
        unread += [HUMAN] * is_for_human
        archive = change.shards.place(layout.sent_of(message.sender), name := f"{message.id}.json")
        message, data = stored_form(change, message, archive)
        done = {owner: change.shards.place(f"{layout.inbox_of(owner)}/{DONE}", name) for owner in item.handled}
        paths = [archive, *done.values(), *(f"{layout.inbox_of(owner)}/{name}" for owner in unread)]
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
            "origin": self._run.origin("mail", item.key),
        }
        change.append(event, dict.fromkeys(paths, data))
        for owner, path in done.items():
            handled = MailHandled(kind="handled", actor=HUMAN, agent=owner, ids=[message.id], subject=event["subject"])
            change.append(handled | {"files": [f"{layout.inbox_of(owner)}/{name}", path]})

    def _debtors(self, item: _OldMessage, message: Message, unread: list[str]) -> list[str]:
        """Only mail that nobody has read is still a job: the hive would refuse any other as neglected."""
        owners = [owner for owner in unread if (owner == HUMAN) == (message.to == HUMAN)]
        is_open = [owner for owner in owners if (item.old_id, owner) not in self._answered]
        return [owner for owner in is_open if owner not in self._archived] if message.requires_reply else []


def _import_tasks(run: _Import) -> None:
    entries = _task_entries(run)
    with run.hive.journal.change() as change:
        taken = {name.lower().removesuffix(".md") for name in list_names(run.hive.layout.path(TASKS))}
        ids = {old: earlier["task"] for old in entries if (earlier := run.earlier("task", old))}
        taken.update(ids.values())
        for old in (old for old in entries if old not in ids):
            ids[old] = _free_id(old, "task", lambda key: key in taken)
            taken.add(ids[old])
        for old, entry in entries.items():
            run.renamed("task", old, ids[old])
            if not (earlier := run.earlier("task", old)):
                _add_task(run, change, old, entry, ids)
            elif earlier.get("digest") != _digest_of(json.dumps(entry).encode()):
                run.skip(f"task {old}", _CHANGED)


def _task_entries(run: _Import) -> dict[str, Json]:
    try:
        content = run.source.json(_TASKS_FILE) if run.source.has(_TASKS_FILE) else []
        listed = content.get("tasks") if isinstance(content, dict) else content
        if not isinstance(listed, list):
            raise FileError(_TASKS_FILE, 'it does not hold {"tasks": [...]}')
    except FileError as error:
        run.keep_copy(_TASKS_FILE, error.cause)
        return {}
    entries: dict[str, Json] = {}
    for number, entry in enumerate(listed, 1):
        if isinstance(entry, dict):
            old = _text_of(entry.get("id")) or f"task-{number}"
            entries[f"{old}-{number}" if old in entries else old] = entry
        else:
            run.keep_copy(_TASKS_FILE, f"entry {number} is not a task")
    return entries


def _add_task(run: _Import, change: Change, old: str, entry: Json, ids: dict[str, str]) -> None:
    new, document = ids[old], Document.parse("")
    path, found = f"{TASKS}/{new}.md", re.fullmatch("t([0-9]{1,9})", new)
    if (masked := change.mask.data(entry)) is not entry:
        change.secrets.keep(f"task-{new}", f"imported task {new}", path, entry, masked)
    keys = _task_keys(run, old, masked, ids)
    document.fields.update(keys)
    document.body = _task_notes(old, masked)
    number = int(found[1]) if found else None
    event = TaskAdded(kind="task_added", actor=HUMAN, task=new, number=number, subject=keys["title"], files=[path])
    event |= {"origin": run.origin("task", old), "digest": _digest_of(json.dumps(entry).encode())}
    if keys["owner"] and keys["status"] in ("open", "doing"):
        # As a task that its owner took, for which the hive sends no request.
        event |= {"assigned": keys["owner"], "claimed": True}
        run.note(f"task {old}", f"its owner is not asked for it until `hive task assign {new} {keys['owner']}`")
    change.append(event, {path: document.render().encode()})
    run.counts["tasks"] += 1


def _task_keys(run: _Import, old: str, entry: Json, ids: dict[str, str]) -> Json:
    status, assignee = _text_of(entry.get("status")).strip().lower().replace("-", "_"), _text_of(entry.get("assignee"))
    if status and status not in _STATUSES:
        run.skip(f"status of task {old}", f"`{status}` is not known, so the task is open")
    owner = (assignee and run.agents.get(assignee)) or (HUMAN if assignee == HUMAN else None)
    if assignee and not owner:
        run.skip(f"owner of task {old}", f"{assignee} is not an agent")
    after = entry.get("dependsOn") or []
    after = [_text_of(key) for key in (after if isinstance(after, list) else [after])]
    for key in (key for key in after if key not in ids):
        run.skip(f"dependency of task {old}", f"there is no task {key}")
    return {
        "title": one_line(_text_of(entry.get("title"))) or one_line(old),
        "status": _STATUSES.get(status, "open"),
        "owner": owner,
        "priority": _PRIORITIES.get(_text_of(entry.get("priority")), "normal"),
        "after": [ids[key] for key in after if key in ids],
    }


def _task_notes(old: str, entry: Json) -> str:
    """The description, and whatever the front matter has no place for."""
    title = _text_of(entry.get("title")).strip()
    rest = {"id": old} | {key: value for key, value in entry.items() if key not in _IN_FRONT_MATTER}
    lines = [f"- {key}: {as_text(value)}" for key, value in rest.items()]
    parts = [title * (one_line(title) != title), _text_of(entry.get("description")).strip()]
    return clip(_text_of("\n\n".join([*filter(None, parts), "As imported:", "\n".join(lines)])), _LONGEST_NOTES) + "\n"


def _import_files(run: _Import) -> None:
    """Those that are kept as they are, such as the old log."""
    new = [(path, data) for path, data in (*_log_parts(run), *_copies(run)) if _is_new(run.hive.root / path, data)]
    for start in range(0, len(new), _BATCH_SIZE):
        writes = dict(new[start : start + _BATCH_SIZE])
        with run.hive.journal.change() as change:
            text = f"Keep {counted(len(writes), 'file')} of the imported hive"
            change.append(FilesChanged(kind="imported", actor=HUMAN, change=text, files=list(writes)), writes)
    run.counts["files"] += len(new)


def _is_new(path: Path, data: bytes) -> bool:
    return not path.is_file() or path.read_bytes() != data


def _import_board(run: _Import) -> None:
    if not (board := run.read(BOARD)):
        return
    if earlier := run.earlier("board", BOARD):
        if earlier.get("digest") != _digest_of(board):
            run.keep_copy(BOARD, _CHANGED)
        return
    with run.hive.journal.change() as change:
        ours = files.read_own(run.hive.root / BOARD)
        is_unused = not ours.strip() or ours == bundled("templates", "hive", BOARD).read_bytes()
        event = FilesChanged(kind="imported", actor=HUMAN, change="Import the board", files=[BOARD])
        writes = {BOARD: board if is_unused else ours.removesuffix(b"\n") + b"\n\n" + board}
        change.append(event | {"digest": _digest_of(board), "origin": run.origin("board", BOARD)}, writes)
    run.counts["board"] += 1


def _list_the_rest(run: _Import) -> None:
    source = run.source
    strays = [name for name in source.names("") if name not in _IMPORTED]
    strays += [f"agents/{name}" for name in source.names("agents") if name not in source.agent_folders]
    for old in (old for old in source.agent_folders if old in run.agents):
        home = f"agents/{old}"
        strays += [f"{home}/{name}" for name in source.names(home) if name not in _IMPORTED_OF_AGENT]
        for folder in (f"{home}/{name}" for name in _FOLDERS_OF_AGENT):
            if source.has(folder) and not source.is_folder(folder):
                run.skip(folder, "it is a link, or not a folder")
        for name in (name for name in source.names(f"{home}/outbox") if name != ".sent"):
            run.keep_copy(f"{home}/outbox/{name}", "it was never routed, and an import sends no mail")
        run.to_keep += [f"{home}/outbox/.sent/{name}" for name in source.names(f"{home}/outbox/.sent")]
    for path in strays:
        run.skip(path, "it is a link" if os.path.islink(source.root / path) else "the hive has no place for it")


def _log_parts(run: _Import) -> Iterator[tuple[str, bytes]]:
    """Byte for byte, in parts that are small enough to be committed. Its lines have no `seq`, so it stays apart."""
    if not (data := run.read(LOG)):
        return
    if broken := [number for number, line in enumerate(data.split(b"\n"), 1) if line.strip() and not _parses(line)]:
        run.note(LOG, f"kept with {counted(len(broken), 'line')} of invalid JSON; the first is line {broken[0]}")
    start, number = 0, 1
    while start < len(data):
        end = start + MEGABYTE
        end = (data.rfind(b"\n", start, end) + 1 or end) if end < len(data) else end
        yield f"{run.folder}/log/{number:06}.jsonl", data[start:end]
        start, number = end, number + 1


def _parses(line: bytes) -> bool:
    try:
        return isinstance(orjson.loads(line), dict)
    except orjson.JSONDecodeError:
        return False


def _copies(run: _Import) -> Iterator[tuple[str, bytes]]:
    taken: set[str] = set()
    for path in dict.fromkeys(["registry.json", *run.to_keep]):
        if (data := run.read(path)) is None:
            continue
        *folders, name = path.split("/")
        if folders:
            folders = [run.agents[folders[1]], *(folder.lstrip(".") for folder in folders[2:])]
        safe = re.sub(r"[^A-Za-z0-9_.-]|^\.|\.(?=\.|$)", "_", name)[-_LONGEST_NAME:]
        target = "/".join([run.folder, *(["agents", *folders] if folders else []), ""])
        if safe != name or (target + safe).lower() in taken:
            safe = f"{_digest_of(os.fsencode(name))[:8]}-{safe}"
        taken.add((target + safe).lower())
        yield target + safe, data
