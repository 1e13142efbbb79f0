"""Layers merged and compiled: which rule decides a text on a surface."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from hive_harness.permissions.layers import GLOBAL, Layer, Rule, Surfaces, rules_of
from hive_harness.permissions.patterns import LastMatch, is_catch_all, matches, path_expression, text_expression
from hive_harness.permissions.results import BUILTIN, STRICTNESS
from hive_harness.permissions.steps import PATH, PATH_SURFACES

DEFAULT = Rule("*", "*", "ask", BUILTIN)
_SURFACES_KEPT = 256


def merge(layers: Iterable[Layer]) -> Surfaces:
    merged: dict[str, Rule | Mapping[str, Rule]] = {}
    for layer in layers:
        for surface, higher in layer.surfaces.items():
            lower = merged.get(surface)
            if isinstance(lower, Mapping) and isinstance(higher, Mapping):
                merged[surface] = {**lower, **higher}
            else:
                merged[surface] = higher
    return merged


def rules_for(surfaces: Surfaces, surface: str) -> list[Rule]:
    """The rules that bear on a surface, weakest first. `path` has no fallback."""
    own = [
        rule for name, entry in surfaces.items() if name != "*" and matches(name, surface) for rule in rules_of(entry)
    ]
    return own if surface == PATH else [DEFAULT, *rules_of(surfaces.get("*", {})), *own]


def shuts_out(layer: Layer, surface: str) -> bool:
    """Whether a layer is an allow-list for the surface, which the allows below it must not get past."""
    return layer.origin != GLOBAL and any(
        rule.state == "deny" and is_catch_all(rule.pattern) and matches(rule.surface, surface) for rule in layer.rules
    )


def expression(surface: str, pattern: str, cwd: str, *, allows: bool) -> str:
    return path_expression(pattern, cwd, allows=allows) if surface in PATH_SURFACES else text_expression(pattern)


class _Table:
    """One surface, as one choice of layers sees it."""

    def __init__(self, rules: Sequence[Rule], surface: str, cwd: str) -> None:
        self.rules = rules
        self._last = LastMatch([expression(surface, rule.pattern, cwd, allows=rule.state == "allow") for rule in rules])

    def match(self, texts: Sequence[str]) -> Rule | None:
        index = self._last.index(texts)
        return self.rules[index] if index >= 0 else None

    def catch_all(self) -> Rule | None:
        return next((rule for rule in reversed(self.rules) if is_catch_all(rule.pattern)), None)

    def discovery(self) -> Rule | None:
        """Listing servers and tools is open to whoever may call any, unless the surface's own `*` denies."""
        general = self.catch_all()
        if general and general.state == "deny" and general.surface != "*":
            return general
        return next((rule for rule in self.rules if rule.state == "allow" and rule.surface != "*"), general)


class Rulebook:
    """`tighten_only` marks untrusted and broken layers: a verdict is the strictest with and without each."""

    def __init__(self, layers: Sequence[Layer], tighten_only: Sequence[bool], cwd: str) -> None:
        self.cwd = cwd
        self.broken = next((layer for layer in layers if layer.error), None)
        choices = [(False, True) if optional else (True,) for optional in tighten_only]
        self._stacks = [list(itertools.compress(layers, chosen)) for chosen in itertools.product(*choices)]
        self._tables: dict[str, list[_Table]] = {}

    def match(self, surface: str, texts: Sequence[str]) -> Rule | None:
        """The deciding rule for something that has several spellings. None only on `path`."""
        return _strictest(table.match(texts) for table in self._tables_for(surface))

    def match_specific(self, surface: str, texts: Sequence[str]) -> Rule | None:
        """The same, where a catch-all says nothing."""
        found = (table.match(texts) for table in self._tables_for(surface))
        return _strictest(rule for rule in found if rule and not is_catch_all(rule.pattern))

    def catch_all(self, surface: str) -> Rule:
        return _strictest(table.catch_all() for table in self._tables_for(surface)) or DEFAULT

    def discovery(self, surface: str) -> Rule:
        return _strictest(table.discovery() for table in self._tables_for(surface)) or DEFAULT

    def _tables_for(self, surface: str) -> list[_Table]:
        if (tables := self._tables.get(surface)) is None:
            views = dict.fromkeys(
                tuple(rules_for(merge(stack[start:]), surface))
                for stack in self._stacks
                for start in range(len(stack) or 1)
                if start == 0 or shuts_out(stack[start], surface)
            )
            if len(self._tables) >= _SURFACES_KEPT:
                self._tables.clear()
            tables = self._tables[surface] = [_Table(rules, surface, self.cwd) for rules in views]
        return tables


def _strictest(rules: Iterable[Rule | None]) -> Rule | None:
    """Among equals, a rule that someone wrote explains more than the default."""
    return max(filter(None, rules), key=lambda rule: (STRICTNESS[rule.state], rule is not DEFAULT), default=None)
