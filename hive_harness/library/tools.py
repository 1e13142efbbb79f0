"""Claude Code's `tools` and `disallowedTools`, as permissions that can only take away.

They become denies of what is left out. An allow of what is listed would override the policy's own asks and denies.
"""

import re
from collections.abc import Mapping
from typing import Any

from hive_harness.library.elements import Warn
from hive_harness.library.lenient_yaml import names_in
from hive_harness.library.rules import PolicyBelow
from hive_harness.permissions.steps import BASH, FILE_TOOLS, MCP

_SURFACES = {
    "read": ("read", "ls"),
    "notebookread": ("read",),
    "write": ("write",),
    "edit": ("edit",),
    "multiedit": ("edit",),
    "notebookedit": ("edit",),
    "grep": ("grep",),
    "glob": ("find", "ls"),
    "ls": ("ls",),
    "bash": ("bash",),
    "webfetch": ("webfetch",),
    "websearch": ("websearch",),
    "agent": ("agent", "task"),
    "task": ("agent", "task"),
    "skill": ("skill",),
    "mcp": ("mcp",),
}
_READING_COMMANDS = {
    "read": ("cat *", "head *", "tail *", "nl *", "wc *", "sed -n *"),
    "grep": ("rg *", "grep *"),
    "find": ("rg --files *",),
    "ls": ("ls *", "pwd *", "cd *"),
}
# Taking one of these away must not take the plain tool with it.
_VARIANTS = {"notebookread", "notebookedit", "multiedit"}
# These only plan, look up or follow a command that runs already. They stay as the policy has them.
_HARMLESS = re.compile(r"todo.*|task.+|toolsearch|bashoutput|kill.*|.*planmode|askuserquestion|lsp|slashcommand|none")
_EVERYTHING = {"*", "all", "all tools", "inherit"}
_TOOL = re.compile(r"([^\s(]+)(?:\((.*?)\)(?=\s|\Z))?", re.DOTALL)

_Patterns = dict[str, list[str]]
"""By surface; `*` is the whole tool."""


def permission_from_tools(
    fields: Mapping[str, Any], below: PolicyBelow, warn: Warn, *, reads_by_shell: bool
) -> dict[str, Any]:
    """`reads_by_shell` is for a program that has no tools for reading, and would be blind without `cat`."""
    tools, barred = fields.get("tools"), names_in(fields.get("disallowedtools") or fields.get("disallowed_tools"))
    if isinstance(tools, Mapping):  # OpenCode's form, `write: false`, leaves on whatever it does not name.
        barred += [name for name, is_on in tools.items() if is_on in (False, "false")]
        tools = None
    if str(fields.get("permissionmode")).lower() == "plan":
        barred += ["write", "edit"]
    permission: dict[str, Any] = {}
    if tools not in (None, "") and _EVERYTHING.isdisjoint(name.lower() for name in names_in(tools)):
        listed = _patterns(names_in(tools), warn, taking_away=False)
        if reads_by_shell and (commands := _reading_commands(listed, barred)):
            listed.setdefault(BASH, []).extend(commands)
        for surface in dict.fromkeys(surface for surfaces in _SURFACES.values() for surface in surfaces):
            if surface not in listed:
                permission[surface] = "deny"
            elif "*" not in listed[surface]:
                permission[surface] = below.only(surface, listed[surface])
    for surface, patterns in _patterns(barred, warn, taking_away=True).items():
        if "*" in patterns or permission.get(surface) == "deny":
            permission[surface] = "deny"
        else:
            permission[surface] = _then(permission.get(surface, {}), dict.fromkeys(patterns, "deny"))
    return permission


def _reading_commands(listed: _Patterns, barred: list[str]) -> list[str]:
    whole = {surface for surface, patterns in listed.items() if "*" in patterns} - set(map(str.lower, barred))
    return [command for surface, commands in _READING_COMMANDS.items() if surface in whole for command in commands]


def combined(written: Mapping[str, Any], from_tools: Mapping[str, Any]) -> dict[str, Any]:
    """Where a file has both `permission` and `tools`, the denies of each hold."""
    permission = dict(written)
    for surface, rules in from_tools.items():
        own = permission.pop(surface, None)
        if isinstance(rules, Mapping) and isinstance(own, Mapping) and "action" not in own:
            limits = {pattern: rule for pattern, rule in own.items() if _verdict(rule) == "deny"}
            rules = _then(rules, limits) if rules.get("*") == "deny" else _then(own, _denies(rules))
            rules = "deny" if "*" in limits and from_tools[surface].get("*") == "deny" else rules
        permission[surface] = "deny" if _verdict(own) == "deny" else rules
    return permission


def _verdict(rule: object) -> object:
    return rule.get("action") if isinstance(rule, Mapping) else rule


def _denies(rules: Mapping[str, Any]) -> dict[str, Any]:
    return {pattern: rule for pattern, rule in rules.items() if rule == "deny"}


def _then(first: Mapping[str, Any], last: Mapping[str, Any]) -> dict[str, Any]:
    return {pattern: rule for pattern, rule in first.items() if pattern not in last} | dict(last)


def _patterns(names: list[str], warn: Warn, *, taking_away: bool) -> _Patterns:
    found: _Patterns = {}
    unknown = []
    for name, argument in (match for entry in names for match in _TOOL.findall(entry)):
        tool = name.lower()
        if tool.startswith("mcp__"):
            server, _, remote = name[len("mcp__") :].partition("__")
            found.setdefault(MCP, []).append("*" if server == "*" else f"{server}:{remote or '*'}")
        elif tool in _SURFACES and not (taking_away and tool in _VARIANTS):
            surfaces = _SURFACES[tool]
            for surface in [name for name in surfaces if name != "ls" or len(surfaces) == 1 or not taking_away]:
                found.setdefault(surface, []).extend(_specified(surface, argument))
        elif tool not in _SURFACES and not _HARMLESS.fullmatch(tool):
            unknown.append(name)
    if unknown:
        warn(f"these tools are not known, and are left to the policy: {', '.join(unknown)}")
    return found


def _specified(surface: str, argument: str) -> list[str]:
    """What stands in the brackets of `Bash(git diff:*)` or `Edit(docs/**)`. Other tools have nothing to match it on."""
    if surface == BASH:
        return [re.sub(r"\A:\*\Z", "*", part).replace(":*", " *") for part in names_in(argument)] or ["*"]
    if surface in FILE_TOOLS and (path := re.sub(r"\*\*/?", "*", argument.strip())):
        return [re.sub(r"\*+", "*", path[1:] if path.startswith("/") else path.removeprefix("./")) or "*"]
    return ["*"]
