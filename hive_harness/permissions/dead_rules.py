"""Rules that are valid, but can never decide a call."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hive_harness.base.text import one_line
from hive_harness.permissions.layers import Layer, Rule
from hive_harness.permissions.patterns import covers, is_catch_all
from hive_harness.permissions.rulebook import merge, rules_for, shuts_out
from hive_harness.permissions.shell.wrappers import ALWAYS_OPAQUE, TRANSPARENT
from hive_harness.permissions.steps import BASH, MCP, PATH_SURFACES, SKILL

_WITH_PATTERNS = PATH_SURFACES | {BASH, MCP, SKILL}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")
_CHAIN = re.compile(r"&&|[|;]")
_NOT_MATCHED = re.compile(r"\A\w+=| [0-9]?(?:>|<(?!\())")


class DeadRule(NamedTuple):
    file: str
    line: int
    surface: str
    pattern: str
    why: str

    def __str__(self) -> str:
        return one_line(f"{self.file}:{self.line}: `{self.pattern}` for {self.surface} never decides: {self.why}", 2000)


def find_dead_rules(layers: Sequence[Layer]) -> list[DeadRule]:
    """A rule that a higher layer overrides is not among them: that is what layers are for."""
    valid = [layer for layer in layers if not layer.error]
    found: dict[Rule, str] = {}
    for height, layer in enumerate(valid):
        for rule, why in (*_unmatchable(layer), *_shadowed(layer, valid[:height])):
            found.setdefault(rule, why)
    return [DeadRule(rule.file or "", rule.line or 1, rule.surface, rule.pattern, why) for rule, why in found.items()]


def _shadowed(layer: Layer, below: Sequence[Layer]) -> Iterator[tuple[Rule, str]]:
    for surface in layer.surfaces:
        # A key that a lower layer has too keeps that layer's place in the order.
        rules = rules_for(merge([layer] if shuts_out(layer, surface) else [*below, layer]), surface)
        for index, rule in enumerate(rules):
            if rule.file != layer.path or rule.surface != surface:
                continue
            rivals = (later for later in rules[index + 1 :] if covers(later.surface, surface))
            if rival := next((later for later in rivals if covers(later.pattern, rule.pattern)), None):
                place = f"line {rival.line}" if rival.file == rule.file else f"{rival.file}:{rival.line}"
                yield rule, f"`{rival.pattern}` ({place}) comes later and matches all that it does; the last match wins"


def _unmatchable(layer: Layer) -> Iterator[tuple[Rule, str]]:
    for rule in layer.rules:
        if rule.surface not in _WITH_PATTERNS and rule.surface.lower() in _WITH_PATTERNS:
            yield rule, f"names are case-sensitive; write `{rule.surface.lower()}`"
        elif not is_catch_all(rule.pattern) and not any(covers(rule.surface, name) for name in _WITH_PATTERNS):
            yield rule, "this tool has no text to match; give it one verdict"
        elif rule.surface == BASH and (why := _never_a_command(rule)):
            yield rule, why


def _never_a_command(rule: Rule) -> str:
    bare, program = _QUOTED.sub("", rule.pattern), rule.pattern.partition(" ")[0]
    if _CHAIN.search(bare):
        return "each command of a chain is matched by itself; write a rule for each"
    if _NOT_MATCHED.search(bare):
        return "leading assignments and redirects are not part of the matched text"
    if rule.state == "allow" and program in ALWAYS_OPAQUE:
        return f"`{program}` is at best ask"
    if rule.state == "allow" and program in TRANSPARENT and program not in ("command", "exec"):
        return f"`{program}` takes the verdict of the command that it runs"
    return ""
