"""`tasks.json`, as a file for each task."""

import json
import re

from hive_harness.agents.definition import is_id
from hive_harness.base.errors import FileError
from hive_harness.base.files import list_names
from hive_harness.base.frontmatter import Document
from hive_harness.base.jsonc import Json, as_text
from hive_harness.base.text import clip, one_line
from hive_harness.importer.source import digest_of, text_of
from hive_harness.importer.transfer import Transfer, free_id
from hive_harness.store.journal import Change
from hive_harness.store.layout import HUMAN, TASKS

_FILE = "tasks.json"
_STATUSES = {"todo": "open", "in_progress": "doing", **{word: word for word in ("open", "doing", "blocked", "done")}}
_PRIORITIES = {"1": "low", "2": "low", "3": "normal", "4": "high", "5": "high"}
_IN_FRONT_MATTER = ("id", "title", "status", "assignee", "dependsOn", "description")
_LONGEST_NOTES = 200_000


def bring(transfer: Transfer) -> None:
    entries = _entries(transfer)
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
                _add(transfer, change, old, entry, ids)
            elif earlier.get("digest") != _digest(entry):
                transfer.leave(f"task {old}", "it has changed since it came, and nothing is overwritten")


def _digest(entry: Json) -> str:
    return digest_of(json.dumps(entry).encode())


def _entries(transfer: Transfer) -> dict[str, Json]:
    try:
        content = transfer.source.json(_FILE) if transfer.source.has(_FILE) else []
        listed = content.get("tasks") if isinstance(content, dict) else content
        if not isinstance(listed, list):
            raise FileError(_FILE, 'it does not hold {"tasks": [...]}')
    except FileError as error:
        transfer.keep(_FILE, error.cause)
        return {}
    entries: dict[str, Json] = {}
    for number, entry in enumerate(listed, 1):
        if isinstance(entry, dict):
            old = text_of(entry.get("id")) or f"task-{number}"
            entries[f"{old}-{number}" if old in entries else old] = entry
        else:
            transfer.keep(_FILE, f"entry {number} is no task")
    return entries


def _add(transfer: Transfer, change: Change, old: str, entry: Json, ids: dict[str, str]) -> None:
    new, document = ids[old], Document.parse("")
    keys = _keys(transfer, old, entry, ids)
    document.fields.update(keys)
    document.body = _notes(old, entry)
    path, number = f"{TASKS}/{new}.md", re.fullmatch("t([0-9]{1,9})", new)
    facts = {"task": new, "number": number and int(number[1]), "subject": keys["title"], "files": [path]}
    facts |= {"origin": transfer.origin("task", old), "digest": _digest(entry)}
    if keys["owner"] and keys["status"] in ("open", "doing"):
        # As a task that its owner took, for which the hive sends no request.
        facts |= {"assigned": keys["owner"], "claimed": True}
        transfer.note(f"task {old}", f"its owner is not asked for it until `hive task assign {new} {keys['owner']}`")
    change.add("task_added", HUMAN, facts, {path: document.render().encode()})
    transfer.counts["tasks"] += 1


def _keys(transfer: Transfer, old: str, entry: Json, ids: dict[str, str]) -> Json:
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


def _notes(old: str, entry: Json) -> str:
    """The description, and whatever the front matter has no place for."""
    title = text_of(entry.get("title")).strip()
    rest = {"id": old} | {key: value for key, value in entry.items() if key not in _IN_FRONT_MATTER}
    lines = [f"- {key}: {as_text(value)}" for key, value in rest.items()]
    parts = [title * (one_line(title) != title), text_of(entry.get("description")).strip()]
    return clip(text_of("\n\n".join([*filter(None, parts), "As imported:", "\n".join(lines)])), _LONGEST_NOTES) + "\n"
