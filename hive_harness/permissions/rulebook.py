"""Layers merged and compiled: which rule decides a text on a surface, and which rules never can.

In a pattern `*` is any run, `?` one character, and the rest literal. Its regular expression never backtracks far.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hive_harness.base.errors import hint
from hive_harness.base.text import one_line
from hive_harness.permissions.layers import GLOBAL, Layer, Rule, Surfaces, rules_of
from hive_harness.permissions.results import BUILTIN, STRICTNESS
from hive_harness.permissions.steps import BASH, GROUPS, PATH, PATH_SURFACES, PATTERN_SURFACES

_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|\Z)")
_FIXED_FOLDERS = re.compile(r"[^*?]*(?:/|\Z)")
_WILDCARD = re.compile(r" ?[*?]")
DEFAULT = Rule("*", "*", "ask", BUILTIN)
_SURFACES_KEPT = 256
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")
_CHAIN = re.compile(r"&&|[|;]")
_NOT_MATCHED = re.compile(r"\A\w+=| [0-9]?(?:>|<(?!\())")


def is_catch_all(pattern: str) -> bool:
    return bool(pattern) and not pattern.strip("*")


def _wildcards(pattern: str) -> str:
    first, *rest = (re.escape(piece).replace(r"\?", ".") for piece in pattern.split("*"))
    if not rest:
        return first
    # The leftmost place for a middle piece is always as good as any, so there is no need to try the others.
    return first + "".join(f"(?>.*?{piece})" for piece in rest[:-1] if piece) + f".*{rest[-1]}"


def _with_optional_tail(pattern: str) -> str:
    if not pattern.endswith(" *"):
        return _wildcards(pattern)
    if "*" not in pattern[:-2]:
        return f"{_wildcards(pattern[:-2])}(?: .*)?"
    return f"(?:{_wildcards(pattern)}|{_wildcards(pattern[:-2])})"


def _path_expression(pattern: str, cwd: str, *, allows: bool) -> str:
    """For absolute paths. `cwd` has no links in it, and a relative pattern starts there."""
    if pattern.startswith("*"):
        inside = re.escape(cwd.rstrip("/"))
        # An allow of `*/src/*` must not open a whole project that happens to lie below /usr/src.
        start = f"(?:{inside}(?=/)|(?!{inside}/))" if allows and not is_catch_all(pattern) else ""
        return start + _with_optional_tail(pattern)
    if home := _HOME.match(pattern):
        cwd, pattern = os.path.expanduser("~"), "." + pattern[home.end() :]
    fixed = match[0] if (match := _FIXED_FOLDERS.match(pattern)) else ""
    rest = pattern[len(fixed) :]
    named = os.path.normpath(os.path.join(cwd, fixed))
    places = {named}
    # A link inside a project is its author's doing, and must not widen what the user allowed.
    if not allows or home or os.path.isabs(pattern):
        places.add(os.path.realpath(named))
    either = "|".join(re.escape(place.rstrip("/") + "/" if rest else place) for place in sorted(places))
    return f"(?:{either}){_with_optional_tail(rest)}"


@functools.lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(_with_optional_tail(pattern), re.DOTALL)


def matches(pattern: str, text: str) -> bool:
    return _compiled(pattern).fullmatch(text) is not None


def covers(wide: str, narrow: str) -> bool:
    """Whether `wide` matches all that `narrow` does. It may miss a case, but never claims a false one."""
    if "?" in wide and "*" in narrow:
        return wide == narrow
    # No literal in `wide` is a `*` or a `?`, so only its wildcards can match those of `narrow`.
    return matches(wide, narrow) and (not narrow.endswith(" *") or matches(wide, narrow[:-2]))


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
    entries = [entry for name, entry in surfaces.items() if name != "*" and matches(name, surface)]
    own = [rule for entry in entries for rule in rules_of(entry)]
    return own if surface == PATH else [DEFAULT, *rules_of(surfaces.get("*", {})), *own]


def shuts_out(layer: Layer, surface: str) -> bool:
    """Whether a layer is an allow-list for the surface, which the allows below it must not get past."""
    return layer.origin != GLOBAL and any(
        rule.state == "deny" and is_catch_all(rule.pattern) and matches(rule.surface, surface) for rule in layer.rules
    )


def expression(surface: str, pattern: str, cwd: str, *, allows: bool) -> str:
    if surface in PATH_SURFACES:
        return _path_expression(pattern, cwd, allows=allows)
    if home := _HOME.match(pattern):  # In a command or a name, a leading `~/` matches itself and the home folder.
        spellings = "|".join(map(re.escape, ("~", "$HOME", "${HOME}", os.path.expanduser("~"))))
        return f"(?:{spellings}){_with_optional_tail(pattern[home.end() :])}"
    return _with_optional_tail(pattern)


class _Table:
    """One surface, as one choice of layers sees it."""

    def __init__(self, rules: Sequence[Rule], surface: str, cwd: str) -> None:
        self.rules = rules
        expressions = (
            "(?!)" if rule.pattern in GROUPS else expression(surface, rule.pattern, cwd, allows=rule.state == "allow")
            for rule in reversed(rules)
        )
        # The last rule comes first, so one pass of the engine finds the last match. Its empty group says which it is.
        self._exact = re.compile("|".join(rf"{one}\Z()" for one in expressions) or "(?!)", re.DOTALL)
        self._groups = {rule.pattern: len(rules) - at for at, rule in enumerate(rules) if rule.pattern in GROUPS}

    @functools.cached_property
    def _any_case(self) -> re.Pattern[str]:
        return re.compile(self._exact.pattern, re.DOTALL | re.IGNORECASE)

    def match(self, texts: Sequence[str], groups: Sequence[str] = (), *, any_case: bool = False) -> Rule | None:
        """The last rule that matches any of the texts, or names one of the groups."""
        match = (self._any_case if any_case else self._exact).match
        from_end = [found.lastindex for text in texts if (found := match(text)) and found.lastindex]
        from_end += [self._groups[group] for group in groups if group in self._groups]
        return self.rules[-min(from_end)] if from_end else None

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
        self.cwd, self.layers = cwd, layers
        self.broken = next((layer for layer in layers if layer.error), None)
        choices = [(False, True) if optional else (True,) for optional in tighten_only]
        self._stacks = [list(itertools.compress(layers, chosen)) for chosen in itertools.product(*choices)]
        self._tables: dict[str, list[_Table]] = {}

    def match(self, surface: str, texts: Sequence[str], groups: Sequence[str] = ()) -> Rule | None:
        """The deciding rule for something that has several spellings, and is in these groups. None only on `path`."""
        return _strictest(table.match(texts, groups) for table in self._tables_for(surface))

    def match_specific(
        self, surface: str, texts: Sequence[str], groups: Sequence[str] = (), *, any_case: bool = False
    ) -> Rule | None:
        """The same, where a catch-all says nothing."""
        found = (table.match(texts, groups, any_case=any_case) for table in self._tables_for(surface))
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
        # Few of the many pairs start alike, and only those need a regular expression.
        starts = [(_WILDCARD.split(rule.pattern, 1)[0], rule) for rule in rules]
        for index, rule in enumerate(rules):
            if rule.file != layer.path or rule.surface != surface:
                continue
            alike = [later for start, later in starts[index + 1 :] if rule.pattern.startswith(start)]
            rivals = (later for later in alike if covers(later.surface, surface))
            if rival := next((later for later in rivals if covers(later.pattern, rule.pattern)), None):
                place = f"line {rival.line}" if rival.file == rule.file else f"{rival.file}:{rival.line}"
                yield rule, f"`{rival.pattern}` ({place}) comes later and matches all that it does; the last match wins"


def _unmatchable(layer: Layer) -> Iterator[tuple[Rule, str]]:
    for rule in layer.rules:
        if rule.surface not in PATTERN_SURFACES and rule.surface.lower() in PATTERN_SURFACES:
            yield rule, f"names are case-sensitive; write `{rule.surface.lower()}`"
        elif not is_catch_all(rule.pattern) and not any(covers(rule.surface, name) for name in PATTERN_SURFACES):
            yield rule, "this tool has no text to match; give it one verdict"
        elif rule.pattern in GROUPS:
            if not matches(rule.surface, GROUPS[rule.pattern]):
                yield rule, f"this group belongs under `{GROUPS[rule.pattern]}`"
        elif rule.pattern.startswith("<") and rule.pattern.endswith(">"):
            yield rule, "; ".join(filter(None, ("there is no such group", hint(rule.pattern, GROUPS))))
        elif rule.surface == BASH and (why := _never_a_command(rule)):
            yield rule, why


def _never_a_command(rule: Rule) -> str:
    from hive_harness.permissions.shell.programs import ALWAYS_OPAQUE, TRANSPARENT

    bare, program = _QUOTED.sub("", rule.pattern), rule.pattern.partition(" ")[0]
    if _CHAIN.search(bare):
        return "each command of a chain is matched by itself; write a rule for each"
    if _NOT_MATCHED.search(bare):
        return "leading assignments and redirects are not part of the matched text"
    if rule.state == "allow" and program in ALWAYS_OPAQUE:
        return f"`{program}` always needs approval"
    if rule.state == "allow" and program in TRANSPARENT and program not in ("command", "exec"):
        return f"`{program}` takes the verdict of the command that it runs"
    return ""
