"""What each kind of tool call is matched on."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hive_harness.permissions.steps import (
    BASH,
    FILE_TOOLS,
    MCP,
    PATH,
    SEARCHING_TOOLS,
    SKILL,
    WRITING_TOOLS,
    Access,
    Step,
    is_usable_path,
    locate,
    plainest_match,
)

_PATH_FIELD = re.compile(r"(?i).*paths?|files?|file_?names?|dir|directory|folder|cwd|workdir|source|destination")
_MOST_PATHS = 2000
_DEEPEST_FIELD = 4


def steps_of(tool: str, fields: object, folder: str, variables: Mapping[str, str]) -> list[Step]:
    """Take a call apart. Relative paths start from `folder`, which has no links in it."""
    if not isinstance(fields, Mapping | None):
        return [Step(tool, ask_reason="the input is not an object", incomplete=True)]
    fields = fields or {}
    if tool == BASH:
        # Imported here, so that only a shell call pays for loading the grammar.
        from hive_harness.permissions.shell.analysis import Analysis

        # A command under another key must not pass for an empty one.
        if isinstance(command := fields.get("command") if fields else "", str):
            return Analysis(variables).run(command, folder)
        return [Step(tool, ask_reason="the input has no text under `command`", incomplete=True)]
    step = Step(tool, _names(tool, fields))
    if tool in FILE_TOOLS:
        return _file_steps(step, fields, folder)
    _add_paths(step, list(_path_fields(fields)), folder, Access.UNKNOWN)
    return [step]


def _text(fields: Mapping[str, Any], key: str) -> str:
    return value.strip() if isinstance(value := fields.get(key), str) else ""


def _names(tool: str, fields: Mapping[str, Any]) -> tuple[str, ...]:
    if tool == SKILL and (name := _text(fields, "name")):
        return (name,)
    if tool != MCP:
        return ()
    server, name = _text(fields, "server") or _text(fields, "connect"), _text(fields, "tool")
    if ":" in name and (not server or name.startswith(f"{server}:")):
        server, _, name = name.partition(":")
    names = (f"{server}:{name}", f"{server}_{name}", server, name) if server else (name,)
    return tuple(filter(None, names))


def _file_steps(step: Step, fields: Mapping[str, Any], folder: str) -> list[Step]:
    path = fields.get("path")
    if not isinstance(path, str | os.PathLike | None):
        return [Step(step.surface, ask_reason="the path is not text", incomplete=True)]
    paths = list(dict.fromkeys(filter(None, [os.fsdecode(path or ""), *_path_fields(fields)])))
    if not paths and step.surface in SEARCHING_TOOLS:
        paths = ["."]
    _add_paths(step, paths, folder, Access.WRITE if step.surface in WRITING_TOOLS else Access.READ)
    only = _text(fields, "glob").rpartition("/")[2] if step.surface == "grep" else ""
    if not only or not step.paths or not is_usable_path(only):
        return [step]
    # A search of the files called `.env` reads them as surely as naming one does.
    names = filter(None, dict.fromkeys((only, plainest_match(only))))
    chosen = [use for name in names for use in locate(name, step.paths[0].real, Access.READ, certain=False)]
    return [step, Step(PATH, paths=chosen, passive=True)]


def _path_fields(value: object, key: str = "", depth: int = 0) -> Iterator[str]:
    if isinstance(value, os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, str):
        if value and len(key) < 100 and _PATH_FIELD.fullmatch(key) and "\n" not in value and "://" not in value:
            yield value
    elif isinstance(value, Mapping) and depth < _DEEPEST_FIELD:
        for name, inner in value.items():
            yield from _path_fields(inner, str(name), depth + 1)
    elif isinstance(value, list | tuple) and depth < _DEEPEST_FIELD:
        for inner in value:
            yield from _path_fields(inner, key, depth + 1)


def _add_paths(step: Step, paths: list[str], folder: str, access: Access) -> None:
    if len(paths) > _MOST_PATHS:
        step.ask_reason, step.incomplete = "the call names too many paths to check", True
    for path in paths[:_MOST_PATHS]:
        if not is_usable_path(path):
            step.ask_reason, step.incomplete = "the path is too long, or holds a character that no path can", True
            # A tool that normalises first may still reach a file by it.
            path = os.path.normpath(path.partition("\0")[0])
        if is_usable_path(path):
            path = os.path.expanduser(re.sub(r"\A\$(?:HOME|\{HOME\})(?=/|\Z)", "~", path))
            step.paths += locate(path, folder, access, certain=True)
