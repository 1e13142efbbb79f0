"""One run of an agent: its cwd and its grants."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from hive_harness.base.files import StrPath
from hive_harness.permissions.results import Grant, PermissionResult, State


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
