"""From one tool call to its verdict: take the call apart into steps, and judge each."""

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hive_harness.base.files import is_within
from hive_harness.base.text import one_line, well_formed
from hive_harness.permissions.layers import Rule
from hive_harness.permissions.letter_case import has_other_spellings
from hive_harness.permissions.places import Places
from hive_harness.permissions.results import BUILTIN, SESSION, STRICTNESS, Grant, PermissionResult, strictest
from hive_harness.permissions.rulebook import DEFAULT, Rulebook, expression, matches
from hive_harness.permissions.steps import (
    BASH,
    EXTERNAL,
    FILE_TOOLS,
    MCP,
    PATH,
    SEARCHING_TOOLS,
    SKILL,
    WRITING_TOOLS,
    Access,
    PathUse,
    RuleHooks,
    Step,
    is_usable_path,
    locate,
    plainest_match,
)

_PATH_FIELD = re.compile(r"(?i).*paths?|files?|file_?names?|dir|directory|folder|cwd|workdir|source|destination")
_MOST_PATHS = 2000
_DEEPEST_FIELD = 4
_LONGEST_GRANT = 20_000
_VERBS = {"allow": "is allowed", "ask": "needs approval", "deny": "is denied"}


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


@dataclass
class Judge:
    book: Rulebook
    grants: Sequence[Grant]
    builtin: RuleHooks | None
    places: Places
    bounded: bool
    """There is a project, so that a path can be outside it."""

    def verdict(self, steps: Sequence[Step]) -> PermissionResult:
        return strictest([result for step in steps for result in self.results(step)])

    def results(self, step: Step) -> Iterator[PermissionResult]:
        """Those of the step itself and of each of its paths."""
        settled = self.builtin and self.builtin.judge_step(step)
        if settled:
            yield settled
        else:
            yield from self._own_surface(step)
        for use in step.paths:
            if use.redirect or not settled:
                yield from self._path(step, use)
        for use in () if settled else step.works_in:
            # The `cd` that led there was judged as a read.
            if not is_within(use.real, self.book.cwd) and self.places.is_only_for_reading(use):
                yield from self._path(step, use)

    def _own_surface(self, step: Step) -> Iterator[PermissionResult]:
        texts = step.texts
        if step.ask_reason:
            yield self._forced_ask(step)
        if step.unknown_folder and (rule := self.book.catch_all(EXTERNAL)) and (self.bounded or rule.surface != "*"):
            yield self._result(rule, step.surface, texts, "may leave the working folder, so it ")
        if step.aliases and (alias := self.book.match_specific(step.surface, step.aliases)) and alias.state == "deny":
            yield self._result(alias, step.surface, texts)
        if step.passive:
            if texts and (named := self.book.match_specific(step.surface, texts)) and named.state != "allow":
                yield self._result(named, step.surface, texts)
        elif texts and not step.incomplete:
            last = self.book.match(step.surface, texts, self._groups_of(step))
            yield self._result(last or DEFAULT, step.surface, texts)
        elif texts:
            if (whole := self.book.match(step.surface, texts)) and whole.state == "deny":
                yield self._result(whole, step.surface, texts)
        elif step.surface not in FILE_TOOLS or not step.paths:
            general = self.book.discovery if step.surface == MCP else self.book.catch_all
            yield self._result(general(step.surface), step.surface, ())

    def _groups_of(self, step: Step) -> list[str]:
        if step.surface != BASH:
            return []
        from hive_harness.permissions.shell.groups import groups_of

        def is_allowed(command: str) -> bool:
            return (self.book.match(BASH, [command]) or DEFAULT).state == "allow"

        return list(groups_of(step, self.places, is_allowed))

    def _path(self, step: Step, use: PathUse) -> Iterator[PermissionResult]:
        if settled := self.builtin and self.builtin.judge_path(use):
            yield settled
            return
        real = _spellings(use.real, use)
        for surface in (step.surface, PATH) if step.surface in FILE_TOOLS else (PATH,):
            groups = list(self.places.secret_groups_of(use)) if surface == PATH else []
            rule = (self.book.match if use.certain else self.book.match_specific)(surface, real, groups)
            # A link called `.env` is a secret by its name, wherever it leads.
            by_name = self.book.match_specific(surface, _spellings(use.named, use)) if use.named != use.real else None
            rule = self._in_any_case(surface, use, by_name if _is_stricter(by_name, rule) else rule)
            if rule and (surface != PATH or rule.state != "allow"):
                yield self._result(rule, surface, real)
        if use.certain and not is_within(use.real, self.book.cwd):
            groups = list(self.places.groups_of(use))
            rule = self._in_any_case(EXTERNAL, use, self.book.match(EXTERNAL, real, groups), groups) or DEFAULT
            if self.bounded or rule.surface != "*":
                result = self._result(rule, EXTERNAL, real, "is outside the working folder, and ")
                yield replace(result, grants=self._folder_grant(use) or result.grants) if result.grants else result

    def _in_any_case(self, surface: str, use: PathUse, rule: Rule | None, groups: Sequence[str] = ()) -> Rule | None:
        """A stricter rule than this one, if it matches the path in another case and the disk ignores case."""
        for path in dict.fromkeys((use.real, use.named)):
            other = self.book.match_specific(surface, _spellings(path, use), groups, any_case=True)
            if _is_stricter(other, rule) and has_other_spellings(path):
                rule = other
        return rule

    def _folder_grant(self, use: PathUse) -> tuple[tuple[str, str, bool], ...]:
        """Work seldom stops at one file of a folder. But a folder that holds the home or the project is too much."""
        folder = use.real if use.is_folder else os.path.dirname(use.real)
        wide = any(is_within(place, folder) for place in (self.book.cwd, os.path.realpath(os.path.expanduser("~"))))
        if wide or folder.count("/") < 2 or "*" in folder or "?" in folder:
            return ()
        return ((EXTERNAL, f"{folder}/*", False),)

    def _forced_ask(self, step: Step) -> PermissionResult:
        subject = one_line(step.texts[0]) if step.texts else step.surface
        reason = f"`{subject}` needs approval: {step.ask_reason}"
        result = PermissionResult("ask", reason, BUILTIN, None, step.surface, subject)
        if step.incomplete and not step.texts:
            return result
        return self._with_grants(result, step.surface, step.texts, exact_only=step.incomplete)

    def _result(self, rule: Rule, surface: str, texts: Sequence[str], because: str = "") -> PermissionResult:
        subject = one_line(texts[0] if texts else surface)
        if rule.state != "deny" and (broken := self.book.broken) and broken.error:
            reason = f"`{subject}` needs approval while a policy file is broken: {broken.error}"
            line = broken.error.line
            return PermissionResult("ask", reason, broken.origin, None, surface, subject, broken.path, line)
        reason = f"`{subject}` {because}{_VERBS[rule.state]}{_source(rule)}"
        shown = surface if rule.surface == "*" else rule.surface
        result = PermissionResult(rule.state, reason, rule.origin, rule.pattern, shown, subject, rule.file, rule.line)
        return self._with_grants(result, surface, texts) if rule.state == "ask" else result

    def _with_grants(
        self, ask: PermissionResult, surface: str, texts: Sequence[str], *, exact_only: bool = False
    ) -> PermissionResult:
        """An allow if a grant covers the ask; else the ask, with the grant that would."""
        if self.book.broken:  # The broken text may hold a deny, and a grant never lifts one.
            return ask
        for grant in self.grants:
            if (grant.exact or not exact_only) and _covers(grant, surface, texts, self.book.cwd):
                reason = f"`{ask.subject}` is allowed by the grant `{one_line(grant.pattern)}` for {grant.surface}"
                return PermissionResult("allow", reason, SESSION, well_formed(grant.pattern), surface, ask.subject)
        text = texts[0] if texts else ""
        storable = len(text) <= _LONGEST_GRANT and well_formed(text) == text
        return replace(ask, grants=((surface, text, True),)) if storable else ask


def _is_stricter(rule: Rule | None, than: Rule | None) -> bool:
    return rule is not None and STRICTNESS[rule.state] > STRICTNESS[than.state if than else "allow"]


def _spellings(path: str, use: PathUse) -> tuple[str, ...]:
    """A folder also matches `folder/*`: listing or searching it reaches what is inside."""
    return (path, f"{path}/") if use.is_folder and path != "/" else (path,)


def _source(rule: Rule) -> str:
    if rule is DEFAULT:
        return ": no rule covers it"
    where = one_line(f"`{rule.pattern}` for {rule.surface} ({rule.file}:{rule.line})", 1000)
    return f" by the rule {where}" + (f": {rule.reason}" if rule.reason else "")


def _covers(grant: Grant, surface: str, texts: Sequence[str], cwd: str) -> bool:
    texts = texts or ("",)
    if grant.exact:
        return grant.surface == surface and grant.pattern == texts[0]
    return matches(grant.surface, surface) and any(map(_compiled_grant(surface, grant.pattern, cwd).fullmatch, texts))


@functools.lru_cache(maxsize=1024)
def _compiled_grant(surface: str, pattern: str, cwd: str) -> re.Pattern[str]:
    return re.compile(expression(surface, pattern, cwd, allows=True), re.DOTALL)
