"""Agents and their memory. Each comes paused, so that its old mail starts nothing."""

import os
import re

from hive_harness.agents.definition import is_id
from hive_harness.agents.roster import identity_of, memory_of
from hive_harness.base.errors import FileError, ParseError
from hive_harness.base.files import MEGABYTE, bundled, decode, read_text
from hive_harness.base.frontmatter import Document
from hive_harness.base.jsonc import Json
from hive_harness.base.text import Masker, one_line
from hive_harness.importer.source import LARGEST, digest_of, text_of
from hive_harness.importer.transfer import Transfer, free_id
from hive_harness.providers import FaultError, load_provider
from hive_harness.store.layout import HUMAN, folder_of

_ROSTER = "../roster.json"
_DEFAULT_PROVIDER = "claude"
_MODEL_FLAG = re.compile(r"--model[= ]+['\"]?([\w.:/@\[\]-]+)")


def bring(transfer: Transfer) -> None:
    source, launches = transfer.source, _launches(transfer)
    # An id that is valid keeps its name, before another is renamed to it.
    for old in sorted({*source.entries, *source.agent_folders}, key=lambda old: (not is_id(old), old)):
        memory = _own_file(transfer, old, "memory.md", LARGEST)
        if not (earlier := transfer.earlier("agent", old)):
            transfer.agents[old] = _add(transfer, old, launches.get(old, {}) | source.entries.get(old, {}), memory)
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
    path = f"agents/{old}/{name}"
    if old not in transfer.source.agent_folders or not transfer.source.has(path):
        return None
    try:
        return transfer.source.read(path, limit)
    except FileError as error:
        transfer.leave(path, error.cause)
        return None


def _add(transfer: Transfer, old: str, entry: Json, memory: bytes | None) -> str:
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
        facts = {"agent": new, "change": f"Import agent {new}", "files": list(writes), "digest": digest_of(memory)}
        change.add("imported", HUMAN, facts | {"origin": transfer.origin("agent", old)}, writes)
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
