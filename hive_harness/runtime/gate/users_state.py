"""The built-in rules that keep an agent from changing the user's branches, stash, settings, work and environments."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hive_harness.base.files import bundled, read_text
from hive_harness.base.text import one_line
from hive_harness.permissions import Layer, PermissionResult
from hive_harness.permissions.git.command import is_git
from hive_harness.permissions.installs import install_by, venv_made_by
from hive_harness.permissions.invocations import UNKNOWN, Invocation
from hive_harness.permissions.judge import Judge
from hive_harness.permissions.layers import AGENT, GLOBAL, POLICY_FILE
from hive_harness.permissions.results import strictest
from hive_harness.permissions.rulebook import DEFAULT, Rulebook, is_catch_all
from hive_harness.permissions.steps import BASH, FILE_TOOLS, Step
from hive_harness.runtime.gate import file_rules, objections
from hive_harness.runtime.gate.builtin_rules import HIVE
from hive_harness.runtime.gate.git_rules import GitRules
from hive_harness.runtime.gate.objections import Objection
from hive_harness.runtime.gate.ownership import Ownership

_HOOK_INSTALLERS = ("pre-commit", "lefthook", "prek")


class UsersState:
    """For one call. Its steps are judged in order, since one can make a repository or a venv for the next."""

    def __init__(self, whose: Ownership, judge: Judge) -> None:
        self._whose, self._judge = whose, judge
        self._git = GitRules(whose, self._against_step)
        self._venvs: dict[str, bool] = {}

    def verdict(self, steps: Sequence[Step]) -> PermissionResult:
        return strictest([result for step in steps for result in self._results(step)])

    def _results(self, step: Step) -> Iterator[PermissionResult]:
        discards = self._git.discards
        found = list(self._against_step(step))
        discards_own_work = self._git.discards > discards and not found
        for result in self._judge.results(step):
            yield _own_work(result) if discards_own_work and self._asks_by_default(step, result) else result
        if found and self._is_lifted(step):
            found = [objection for objection in found if not objection.liftable]
        for objection in found[:1]:
            subject = one_line(next(filter(None, step.texts), "") or step.paths[0].real)
            reason = f"`{subject}` is denied: {objection.why}"
            yield PermissionResult("deny", reason, HIVE, objection.rule, step.surface, subject)

    def _against_step(self, step: Step) -> Iterator[Objection]:
        for invocation in step.invocations:
            yield from self._against_program(invocation.started_with(self._whose.environment))
        yield from file_rules.against_paths(self._whose, step)

    def _against_program(self, invocation: Invocation) -> Iterator[Objection]:
        whose = self._whose
        if is_git(invocation.program):
            yield from self._git.against(invocation)
        elif invocation.program == "find":
            yield from file_rules.against_find(whose, invocation)
        elif invocation.program in _HOOK_INSTALLERS and invocation.words[1:2] in (("install",), ("uninstall",)):
            if not whose.is_private(whose.repository_around(invocation.folder)):
                yield objections.SETTINGS
        elif whose.has_worktree:
            if (install := install_by(invocation, self._venvs)) and not self._is_own_environment(install.environment):
                yield objections.PYTHON_ENVIRONMENT if install.is_python else objections.OTHER_ENVIRONMENT
            self._venvs |= venv_made_by(invocation)

    def _is_own_environment(self, folder: str) -> bool:
        is_new = folder != UNKNOWN and folder.removesuffix("/bin") in self._venvs and not os.path.lexists(folder)
        return is_new or self._whose.is_in_worktree(folder)

    def _is_lifted(self, step: Step) -> bool:
        """Whether a pattern in the agent's identity.md allows it. A catch-all was not written with this in mind."""
        texts = [use.real for use in step.paths] if step.surface in FILE_TOOLS else step.texts
        layers = [layer for layer in self._judge.book.layers if layer.origin == AGENT and not layer.error]
        rule = Rulebook(layers, [False] * len(layers), self._judge.book.cwd).match_specific(step.surface, texts)
        return bool(rule and rule.state == "allow")

    def _asks_by_default(self, step: Step, result: PermissionResult) -> bool:
        """The shipped policy asks before every discard, because a pattern cannot tell whose work it is."""
        if (result.state, result.origin, result.surface) != ("ask", GLOBAL, BASH) or result.rule not in _shipped_asks():
            return False
        layers = [layer for layer in self._judge.book.layers if layer.origin != GLOBAL]
        rule = Rulebook(layers, [False] * len(layers), self._judge.book.cwd).match(BASH, step.texts)
        return rule is None or rule is DEFAULT or rule.state == "allow"


def _own_work(ask: PermissionResult) -> PermissionResult:
    reason = f"`{ask.subject}` is allowed: an agent may discard changes in a worktree of its own"
    return replace(ask, state="allow", reason=reason, origin=HIVE, rule="own work", file=None, line=None, grants=())


@functools.cache
def _shipped_asks() -> frozenset[str]:
    path = str(bundled("templates", "hive", POLICY_FILE))
    rules = Layer.parse(GLOBAL, path, read_text(path)).rules
    return frozenset(rule.pattern for rule in rules if rule.state == "ask" and not is_catch_all(rule.pattern))
