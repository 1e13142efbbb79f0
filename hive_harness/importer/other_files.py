"""The board; the files that are kept as they are, such as the old log; and a word on each file that stays behind."""

import os
import re
from collections.abc import Iterator

import orjson

from hive_harness.base.errors import FileError
from hive_harness.base.files import MEGABYTE, bundled
from hive_harness.base.text import counted
from hive_harness.importer.source import digest_of
from hive_harness.importer.transfer import Transfer
from hive_harness.store.layout import BOARD, HUMAN, LOG

_BATCH_SIZE = 200
_LONGEST_NAME = 60
_CARRIED = ("agents", "registry.json", "tasks.json", BOARD, LOG, ".gitignore")
_CARRIED_OF_AGENT = ("identity.md", "memory.md", "inbox", "outbox", "cursor.json", ".gitignore")
_FOLDERS_OF_AGENT = ("inbox", "inbox/.done", "outbox", "outbox/.sent")


def bring(transfer: Transfer) -> None:
    _bring_board(transfer)
    _look_for_the_rest(transfer)
    files = [*_log_parts(transfer), *_copies(transfer)]
    new = [(path, data) for path, data in files if _on_disk(transfer, path) != data]
    for start in range(0, len(new), _BATCH_SIZE):
        writes = dict(new[start : start + _BATCH_SIZE])
        with transfer.journal.change() as change:
            facts = {"change": f"Keep {counted(len(writes), 'file')} of the imported hive", "files": list(writes)}
            change.add("imported", HUMAN, facts, writes)
    transfer.counts["files"] += len(new)


def _read(transfer: Transfer, path: str) -> bytes | None:
    try:
        return transfer.source.read(path) if transfer.source.has(path) else None
    except FileError as error:
        transfer.leave(path, error.cause)
        return None


def _on_disk(transfer: Transfer, path: str) -> bytes | None:
    place = transfer.layout.root / path
    return place.read_bytes() if place.is_file() else None


def _bring_board(transfer: Transfer) -> None:
    if not (board := _read(transfer, BOARD)):
        return
    if earlier := transfer.earlier("board", BOARD):
        if earlier.get("digest") != digest_of(board):
            transfer.keep(BOARD, "it has changed since it came, and nothing is overwritten")
        return
    with transfer.journal.change() as change:
        ours = _on_disk(transfer, BOARD) or b""
        is_unused = not ours.strip() or ours == bundled("templates", "hive", BOARD).read_bytes()
        facts = {"change": "Import the board", "files": [BOARD], "digest": digest_of(board)}
        writes = {BOARD: board if is_unused else ours.removesuffix(b"\n") + b"\n\n" + board}
        change.add("imported", HUMAN, facts | {"origin": transfer.origin("board", BOARD)}, writes)
    transfer.counts["board"] += 1


def _look_for_the_rest(transfer: Transfer) -> None:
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
    if not (data := _read(transfer, LOG)):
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
        if (data := _read(transfer, path)) is None:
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
