"""JSON schemas of `hive.toml` and `permissions.json`, for editors. They are made from what reads those files.

They describe the documented spellings. The harness also takes others, such as capitals, and never uses a schema itself.
"""

import dataclasses
from typing import Any

from hive_harness.base.files import dump_json
from hive_harness.library.sources import BUILT_IN, SourcePriorityConfig
from hive_harness.permissions import steps
from hive_harness.permissions.results import STRICTNESS
from hive_harness.providers.installed import PROGRAMS
from hive_harness.store import budgets, fallbacks, forge_settings, settings
from hive_harness.store.layout import POLICY_SCHEMA, SETTINGS_SCHEMA
from hive_harness.work.task_files import PRIORITIES

Schema = dict[str, Any]

# The newest draft that both VS Code and Taplo know in full.
_DRAFT = "http://json-schema.org/draft-07/schema#"
_TEXT: Schema = {"type": "string"}
_AMOUNT: Schema = {"type": "number", "minimum": 0}
_TYPES: dict[object, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_SURFACES = {
    "*": "Every tool that is not named.",
    steps.BASH: "Shell commands. Each command of a chain, pipe or substitution is matched by itself.",
    steps.MCP: "The tools of MCP servers.",
    steps.SKILL: "Skills, by name.",
    steps.PATH: "Paths, whichever tool or command touches them.",
    steps.EXTERNAL: "Paths outside the agent's folder.",
    **{tool: f"The `{tool}` tool, by path." for tool in steps.FILE_TOOLS},
}


def schema_files() -> dict[str, bytes]:
    """By their paths in a hive."""
    return {SETTINGS_SCHEMA: dump_json(_settings()), POLICY_SCHEMA: dump_json(_policy())}


def _table(properties: Schema, *required: str) -> Schema:
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | ({"required": list(required)} if required else {})


def _map(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _suggested(names: list[str]) -> Schema:
    """Any text, since a plug-in can add a name."""
    return {"anyOf": [{"enum": names}, _TEXT]}


def _settings() -> Schema:
    top: Schema = {"format": {"const": settings.FORMAT, "description": "The version of the layout on disk."}}
    top |= {key: _setting(name) for key, name in settings.spellings("").items()}
    for table in sorted(settings.TABLES):
        top[table] = _table({key: _setting(name) for key, name in settings.spellings(table).items()})
    sections = _sections()
    for name, section in settings.SECTIONS.items():
        top[name] = {"description": section.metadata["meaning"], **sections[name]}
    # Other keys at the top level are the user's own.
    return {"$schema": _DRAFT, "title": "hive.toml", "type": "object", "properties": top, "required": ["format"]}


def _setting(name: str) -> Schema:
    field = settings.FIELDS[name]
    return {"description": field.metadata["meaning"], "default": field.default, **_values_of(field)}


def _values_of(field: dataclasses.Field[Any]) -> Schema:
    provider = _suggested(sorted(PROGRAMS))
    if field.name == "default_provider":
        return provider
    if field.type == tuple[fallbacks.Fallback, ...]:
        entry = _table(dict.fromkeys(fallbacks.Fallback._fields, _TEXT) | {"provider": provider}, "provider")
        return {"anyOf": [_list({"anyOf": [provider, entry]}), provider, entry]}
    if field.type == tuple[str, ...]:
        return _list(_TEXT)
    if choices := field.metadata["choices"]:
        return {"enum": choices}
    return {"type": _TYPES[field.type]} | ({"minimum": field.metadata["least"]} if field.type in (int, float) else {})


def _sections() -> dict[str, Schema]:
    budget = _table(dict.fromkeys(budgets.LIMIT_KEYS, _AMOUNT))
    by_member = {"anyOf": [_TEXT, _map(_TEXT)]}
    project: Schema = {
        "cwd": {**_TEXT, "description": "The repository. A relative path starts at the hive's home."},
        "team": {**_TEXT, "description": "A team of the library, such as solo, pair, dev or full."},
        "check": {**_TEXT, "description": "A bash command that must pass on a goal's result."},
        "worktree_setup": {**_TEXT, "description": "A bash command to prepare each worktree."},
        "runs_on": {"anyOf": [_suggested(["cluster", "home"]), _map(_AMOUNT)], "description": "Or Ray resources."},
        "base": {**_TEXT, "description": "The branch or commit to start from."},
        "provider": {**by_member, "description": "One for all members, or a table by member."},
        "model": {**by_member, "description": "One for all members, or a table by member."},
        "budget": {"anyOf": [_AMOUNT, _TEXT, budget], "description": "Dollars, or a table of limits, for each goal."},
        "priority": {"enum": PRIORITIES},
    }
    kinds = {"forge": _suggested(["gitea", "github"]), "pull_requests": {"type": "boolean"}, "poll_interval": _AMOUNT}
    for key, meaning in forge_settings.MEANINGS.items():
        project[key] = {**kinds.get(key, _list(_TEXT) if key == "trusted" else _TEXT), "description": meaning}
    defaults = dataclasses.asdict(SourcePriorityConfig())
    sources = {key: {"type": "boolean", "default": value} for key, value in defaults.items() if isinstance(value, bool)}
    order = _list(_suggested(list(BUILT_IN))) | {"minItems": 1, "uniqueItems": True, "default": defaults["priority"]}
    return {
        "budget": budget,
        "prices": _map(_table(dict.fromkeys(budgets.Price._fields[1:], _AMOUNT), "input", "output")),
        "projects": _map({"type": "object", "properties": project}),
        "source_priority": _table({"priority": order, **sources}),
    }


def _policy() -> Schema:
    rule, verdict = {"$ref": "#/definitions/rule"}, {"enum": list(STRICTNESS)}

    def surface(name: str) -> Schema:
        groups = {group: rule for group, owner in steps.GROUPS.items() if owner == name}
        return {"anyOf": [rule, _map(rule) | {"properties": {"*": rule, **groups}}]}

    named = {name: {"description": _SURFACES[name], **surface(name)} for name in ["*", *sorted(steps.PATTERN_SURFACES)]}
    permission = {"description": "A verdict for each tool, or patterns with verdicts. The last match wins."}
    return {
        "$schema": _DRAFT,
        "title": "permissions.json",
        # Without these two, VS Code marks what the harness accepts.
        "allowComments": True,
        "allowTrailingCommas": True,
        "type": "object",
        "properties": {"$schema": _TEXT, "permission": permission | _map(surface("")) | {"properties": named}},
        # A key of the user's own is fine, but not rules in the wrong place.
        "additionalProperties": {"not": verdict},
        "if": {"not": {"required": ["permission"]}},
        "then": {"additionalProperties": {"not": {"type": "object"}}},
        "definitions": {"rule": {"anyOf": [verdict, _table({"action": verdict, "reason": _TEXT}, "action")]}},
    }
