"""A template's permissions: made from its list of tools, and compared with the policy that they are laid over."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from hive_harness.base.errors import FileError, HiveError
from hive_harness.library.elements import Warn
from hive_harness.library.lenient_yaml import names_in
from hive_harness.permissions import FilePolicyLoader, Layer
from hive_harness.permissions.layers import AGENT, Rule, rules_of
from hive_harness.permissions.results import STRICTNESS, State
from hive_harness.permissions.rulebook import covers, is_catch_all, matches, merge, rules_for, shuts_out
from hive_harness.permissions.steps import BASH, FILE_TOOLS, MCP


def as_layer(permission: Any) -> Layer:
    try:
        return Layer.parse(AGENT, "permission.json", orjson.dumps({"permission": permission}).decode())
    except FileError as error:
        raise HiveError(error.problem, fix=error.fix) from None


def _may_overlap(surface: str, one: str, other: str) -> bool:
    """Never wrongly False. Only a command has a single spelling, by which two patterns can be told apart."""
    if surface != BASH or {one[:1], other[:1]} & {"~", "$"}:
        return True
    starts = [re.split(r" ?\*|\?", pattern)[0] for pattern in (one, other)]
    if one == starts[0] or other == starts[1]:
        return matches(one, other) or matches(other, one)
    return starts[0].startswith(starts[1]) or starts[1].startswith(starts[0])


class PolicyBelow:
    """The global and the project's policy. An agent's layer overrides them, so even an `ask` can lift a `deny`."""

    def __init__(self, root: Path, cwd: Path) -> None:
        self._layers = FilePolicyLoader(root).load(str(cwd), None)
        self._global = merge(layer for layer in self._layers if not layer.in_project)

    def require_valid(self) -> None:
        for layer in self._layers:
            if layer.error:
                raise HiveError(layer.error, fix="fix that first, as a template's permissions are laid over it")

    def only(self, surface: str, patterns: Sequence[str]) -> dict[str, str]:
        """Rules that deny all but `patterns`, and give those no more than the policy does."""
        self.require_valid()
        below, kept, barred = rules_for(self._global, surface), dict[str, State](), list[str]()
        for pattern in patterns:
            bearing = _from_last_cover(below, pattern)
            inside = [rule for rule in bearing if rule.surface == surface and covers(pattern, rule.pattern)]
            # A pattern that the policy has too keeps its place there, so the policy's later rules still hold.
            if surface == BASH and any(rule.state == "allow" for rule in inside):
                kept |= {rule.pattern: rule.state for rule in inside if rule.state != "deny"}
            else:
                kept[pattern] = bearing[0].state
                barred += _stricter(surface, pattern, kept[pattern], bearing)
        for layer in [layer for layer in self._layers if layer.in_project]:
            own = rules_for(layer.surfaces, surface) if shuts_out(layer, surface) else _own_rules(layer, surface)
            for pattern, state in kept.items():
                if (bearing := _from_last_cover(own, pattern)) and covers(bearing[0].pattern, pattern):
                    kept[pattern] = max(state, bearing[0].state, key=STRICTNESS.__getitem__)
                barred += _stricter(surface, pattern, kept[pattern], bearing)
        if any(map(is_catch_all, barred)):
            return {"*": "deny"}
        opened = {pattern: state for pattern, state in kept.items() if pattern not in barred and state != "deny"}
        return {"*": "deny", **opened, **dict.fromkeys(barred if opened else (), "deny")}

    def beside_single_verdicts(self, permission: Mapping[str, Any]) -> dict[str, Any]:
        """A map of exceptions would replace a single verdict below it. Under the name `read*`, it adds to `read`."""
        singles = {name for layer in self._layers for name, entry in layer.surfaces.items() if isinstance(entry, Rule)}
        exceptions = {
            name
            for name, entry in as_layer(permission).surfaces.items()
            if not any(is_catch_all(rule.pattern) for rule in rules_of(entry))
        }
        return {f"{name}*" if name in singles & exceptions else name: rules for name, rules in permission.items()}

    def loosened_by(self, permission: Any) -> Iterator[str]:
        """Each rule that may give an agent more than it would have without."""
        self.require_valid()
        denies = [rule for layer in self._layers for rule in layer.rules if rule.state == "deny"]
        for surface, entry in as_layer(permission).surfaces.items():
            near = [rule for rule in denies if matches(rule.surface, surface) or not set(surface).isdisjoint("*?")]
            for rule in rules_of(entry):
                lifts = any(_may_overlap(surface, rule.pattern, deny.pattern) for deny in near)
                if rule.state == "allow" or (rule.state == "ask" and (lifts or self._replaces_a_deny(surface, entry))):
                    yield f"{rule.state}s `{rule.pattern}` for {surface}"

    def _replaces_a_deny(self, surface: str, entry: object) -> bool:
        lower = [layer.surfaces.get(surface, {}) for layer in self._layers]
        return isinstance(entry, Rule) and any(rule.state == "deny" for found in lower for rule in rules_of(found))


def _from_last_cover(rules: Sequence[Rule], pattern: str) -> Sequence[Rule]:
    """The rules that can still decide something that `pattern` matches."""
    return rules[max((number for number, rule in enumerate(rules) if covers(rule.pattern, pattern)), default=0) :]


def _stricter(surface: str, pattern: str, state: State, rules: Sequence[Rule]) -> list[str]:
    stricter = [rule.pattern for rule in rules if STRICTNESS[rule.state] > STRICTNESS[state]]
    return [other for other in stricter if _may_overlap(surface, pattern, other)]


def _own_rules(layer: Layer, surface: str) -> list[Rule]:
    return [rule for rule in layer.rules if rule.surface != "*" and matches(rule.surface, surface)]


def dropped_limits(old: Any, new: Any) -> list[str]:
    """The surfaces on which an agent's `new` permissions lack a limit that its `old` ones had, or open more."""
    before, after = (
        {(rule.surface.rstrip("*") or "*", rule.pattern, rule.state) for rule in as_layer(permission or {}).rules}
        for permission in (old, new)
    )
    closed = {surface for surface, pattern, state in after if (pattern, state) == ("*", "deny")}
    closed -= {surface for surface, _, state in after if state != "deny"}
    changed = [rule for rule in before - after if rule[2] != "allow"]
    changed += [rule for rule in after - before if rule[2] != "deny" and (rule[0], "*", "deny") in before]
    return sorted({rule[0] for rule in changed} - closed)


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
    """Claude Code's `tools` and `disallowedTools`, as denies of what is left out.

    An allow of what is listed would override the policy's own asks and denies. `reads_by_shell` is for a program that
    has no tools for reading, and so needs `cat`.
    """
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
