"""The policy for one project at a time, and the grants of one run of an agent."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from hive_harness.base.files import StrPath
from hive_harness.permissions.judge import Judge, steps_of
from hive_harness.permissions.layers import FilePolicyLoader, Layer, PolicyLoader, digest_of
from hive_harness.permissions.places import Places
from hive_harness.permissions.results import Grant, PermissionResult, State
from hive_harness.permissions.rulebook import DeadRule, Rulebook, find_dead_rules
from hive_harness.permissions.steps import RuleHooks, Step, is_usable_path


class PermissionManager:
    """Judges calls by the layers as they are at that moment. Threads may share one.

    `agent_dir` holds `permissions.json` and `agents/`. `is_trusted` is given each of the project's layers; without
    it, every project is trusted. `house_rules` are the built-in rules, which come before every layer.
    """

    def __init__(
        self,
        agent_dir: StrPath | None = None,
        policy_loader: PolicyLoader | None = None,
        is_trusted: Callable[[Layer], bool] | None = None,
        *,
        house_rules: RuleHooks | None = None,
    ) -> None:
        self._loader = FilePolicyLoader(agent_dir) if policy_loader is None else policy_loader
        self._own_folders = [os.path.realpath(os.path.expanduser(agent_dir))] if agent_dir else []
        self._is_trusted = is_trusted
        self._builtin = house_rules
        self._cwd: str | None = None
        self._books: dict[str | None, tuple[object, Rulebook]] = {}

    def configure_for_cwd(self, cwd: StrPath | None) -> None:
        """Use this project's layers, and judge paths from it. None or "" leaves only the global and agent layers."""
        self._cwd = os.path.abspath(os.path.expanduser(cwd)) if cwd else None
        self._books = {}

    def check_permission(
        self,
        tool: str,
        input: Mapping[str, Any] | None,
        agent_name: str | None = None,
        session_rules: Iterable[Sequence[object]] | None = None,
        *,
        folder: str | None = None,
    ) -> PermissionResult:
        """`session_rules` are grants. `folder` is the current folder of the agent's shell, if not the cwd."""
        book, tool = self._rulebook(agent_name), tool.strip()
        start = book.cwd
        if folder and folder != start and is_usable_path(folder):
            start = os.path.realpath(os.path.join(start, folder))
        steps = steps_of(tool, input, start, self._builtin.variables if self._builtin else {})
        if folder and not is_usable_path(folder):
            steps.append(Step(tool, ask_reason="the shell's folder is not a path", incomplete=True, passive=True))
        grants = [rule if isinstance(rule, Grant) else Grant.of(rule) for rule in session_rules or ()]
        places = Places(book.cwd, {}, private=self._own_folders)
        return self._verdict(Judge(book, grants, self._builtin, places, bounded=self._cwd is not None), steps)

    def _verdict(self, judge: Judge, steps: Sequence[Step]) -> PermissionResult:
        """For a subclass whose rules need a call's steps in order, or that knows more of the places."""
        return judge.verdict(steps)

    def get_tool_permission(self, tool: str, agent_name: str | None = None) -> State:
        """The verdict for a call of this tool that no narrower pattern matches."""
        book = self._rulebook(agent_name)
        state = book.catch_all(tool.strip()).state
        return "ask" if book.broken and state == "allow" else state

    def get_config_issues(self, agent_name: str | None = None) -> list[str]:
        """A line for each broken layer, as `path:line: cause`."""
        return [str(layer.error) for layer in self.layers(agent_name) if layer.error]

    def get_policy_cache_stamp(self, agent_name: str | None = None) -> str:
        """Changes whenever a layer, or the trust in it, does."""
        return digest_of(repr(self._stamp(self.layers(agent_name))))

    def layers(self, agent_name: str | None = None) -> Sequence[Layer]:
        return self._loader.load(self._cwd, agent_name)

    def dead_rules(self, agent_name: str | None = None) -> list[DeadRule]:
        return find_dead_rules(self.layers(agent_name))

    def can_loosen(self, layer: Layer) -> bool:
        return not layer.error and (not layer.in_project or self._is_trusted is None or self._is_trusted(layer))

    def _stamp(self, layers: Sequence[Layer]) -> tuple[tuple[str, str, bool], ...]:
        return tuple((layer.path, layer.digest, self.can_loosen(layer)) for layer in layers)

    def _rulebook(self, agent_name: str | None) -> Rulebook:
        layers, cwd = self.layers(agent_name), self._cwd or os.getcwd()
        stamp = self._stamp(layers)
        cached = self._books.get(agent_name)
        if cached is None or cached[0] != (cwd, stamp):
            book = Rulebook(layers, [not loosens for _, _, loosens in stamp], os.path.realpath(cwd))
            cached = self._books[agent_name] = (cwd, stamp), book
        return cached[1]


class PermissionSource(Protocol):
    """All that a session needs of a manager."""

    def configure_for_cwd(self, cwd: StrPath | None) -> None: ...

    def check_permission(
        self,
        tool: str,
        input: Mapping[str, Any] | None,
        agent_name: str | None = None,
        session_rules: Iterable[Sequence[object]] | None = None,
        *,
        folder: str | None = None,
    ) -> PermissionResult:
        """`folder` is passed only for a call that has one."""

    def get_tool_permission(self, tool: str, agent_name: str | None = None) -> State: ...

    def get_config_issues(self, agent_name: str | None = None) -> list[str]: ...

    def get_policy_cache_stamp(self, agent_name: str | None = None) -> str: ...


class PermissionSession:
    def __init__(self, manager: PermissionSource) -> None:
        self._manager = manager
        self._cwd: StrPath | None = None
        self._grants: dict[Grant, None] = {}

    @property
    def grants(self) -> list[Grant]:
        return list(self._grants)

    def reset_for_new_session(self, cwd: StrPath | None) -> None:
        self._cwd, self._grants = cwd, {}
        self._manager.configure_for_cwd(cwd)

    def reload(self) -> None:
        self._manager.configure_for_cwd(self._cwd)

    def grant(self, surface: str, pattern: str, exact: bool = False) -> None:
        """Allow, until the next reset, what matches and would be asked."""
        self._grants[Grant.of((surface, pattern, exact))] = None

    def check_permission(
        self, tool: str, input: Mapping[str, Any] | None, agent_name: str | None = None, *, folder: str | None = None
    ) -> PermissionResult:
        if folder is None:
            return self._manager.check_permission(tool, input, agent_name, self.grants)
        return self._manager.check_permission(tool, input, agent_name, self.grants, folder=folder)

    def get_tool_permission(self, tool: str, agent_name: str | None = None) -> State:
        return self._manager.get_tool_permission(tool, agent_name)

    def get_config_issues(self, agent_name: str | None = None) -> list[str]:
        return self._manager.get_config_issues(agent_name)

    def get_policy_cache_stamp(self, agent_name: str | None = None) -> str:
        return self._manager.get_policy_cache_stamp(agent_name)
