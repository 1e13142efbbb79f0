"""The policy of one agent in a hive: the built-in rules, then the four layers, then the grants."""

import contextlib
import functools
import itertools
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.base.errors import FileError, nearest
from hive_harness.base.files import read_cache, read_text, remove, write_atomic
from hive_harness.permissions import (
    DeadRule,
    FilePolicyLoader,
    Grant,
    Layer,
    PermissionManager,
    PermissionResult,
    PermissionSession,
)
from hive_harness.permissions.layers import digest_of
from hive_harness.permissions.steps import BASH, MCP, PATH_SURFACES, SKILL
from hive_harness.providers.protocol import ToolCall
from hive_harness.runtime.gate.builtin_rules import BuiltinRules, CommandRules
from hive_harness.runtime.gate.trust import TRUST, is_trusted, trust_error
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.cache import FileCache
from hive_harness.store.layout import Layout

_WITH_PATTERNS = PATH_SURFACES | {BASH, MCP, SKILL}


class LastValidTexts:
    """Under `run/`, where every process of the hive finds them."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def keep(self, path: str, text: str | None) -> None:
        # A full or read-only disk must not stop a check. Without the copy, a broken layer still allows nothing.
        with contextlib.suppress(OSError):
            if text is None:
                remove(self._copy_of(path))
            elif text != self.recall(path):
                self._layout.make_run()
                write_atomic(self._copy_of(path), text, sync=False)

    def recall(self, path: str) -> str | None:
        try:
            return read_text(self._copy_of(path), limit=2**23)
        except (OSError, FileError):
            return None

    def _copy_of(self, path: str) -> Path:
        return self._layout.run / "policy" / f"{digest_of(os.path.realpath(path))[:32]}.txt"


class _ProjectLoader(FilePolicyLoader):
    """An agent in a worktree is judged from there, but by the layers of its project, which it cannot edit."""

    def __init__(self, layout: Layout, project: Path) -> None:
        super().__init__(layout.root, LastValidTexts(layout))
        self._project = str(project)

    def load(self, cwd: str | None, agent_name: str | None) -> list[Layer]:
        return super().load(self._project, agent_name)


class Policy:
    """Threads may share one. An edit of any layer, or of the trust in it, applies to the next check."""

    def __init__(
        self,
        layout: Layout,
        agent_id: str,
        cwd: Path,
        workdir: Path | None = None,
        commands: Callable[[], CommandRules] = dict,
    ) -> None:
        self._layout, self._agent_id, self._cwd = layout, agent_id, Path(os.path.realpath(cwd))
        self._manager = PermissionManager(
            policy_loader=_ProjectLoader(layout, self._cwd),
            is_trusted=lambda layer: is_trusted(layout, layer),
            house_rules=BuiltinRules(layout, agent_id, self._cwd, commands),
        )
        self._session = PermissionSession(self._manager)
        self._session.reset_for_new_session(os.path.realpath(workdir or cwd))

    def check(self, call: ToolCall) -> PermissionResult:
        return self._session.check_permission(call.tool, call.input, self._agent_id, folder=call.cwd)

    def grant(self, grants: Iterable[Sequence[object]]) -> None:
        """Add a result's `grants`, as they are or back from JSON. Raises HiveError, and adds none, if one is not."""
        for grant in [Grant.of(value) for value in grants]:
            self._session.grant(*grant)

    def alerts(self) -> list[Alert]:
        """No entry names the agent, so those of agents that share a file are equal."""
        layers = self._manager.layers(self._agent_id)
        alerts = [_broken(layer.error, "nothing is allowed without approval") for layer in layers if layer.error]
        alerts += [alert for layer in layers for alert in itertools.islice(_typos(layer), MOST_OF_A_KIND)]
        if error := trust_error(self._layout):
            return [*alerts, _broken(error, "no project is trusted")]
        fix = f"hive trust {shlex.quote(str(self._cwd))}"
        for height, layer in enumerate(layers):
            if not layer.error and not self._manager.can_loosen(layer) and _would_loosen(layer, layers[:height]):
                alerts.append(Alert("trust", f"{layer.path} is not trusted as it stands, so it can only tighten", fix))
        return alerts

    def layers(self) -> tuple[tuple[str, str], ...]:
        """Equal for agents whose rules are the same."""
        return tuple(
            (layer.path, layer.digest) for layer in self._manager.layers(self._agent_id) if layer.rules or layer.error
        )

    def dead_rules(self) -> list[DeadRule]:
        return self._manager.dead_rules(self._agent_id)


def policy_of(layout: Layout, agent: Agent, commands: Callable[[], CommandRules] = dict) -> Policy:
    """With what the operator has granted in this run. Without `commands` it denies every `hive` command."""
    policy = Policy(layout, agent.id, agent.cwd, workdir_of(layout, agent), commands)
    policy.grant(read_cache(layout.grants(agent.id)) or [])
    return policy


def policy_alerts(layout: Layout, agents: Iterable[Agent]) -> Iterator[tuple[Agent, Alert]]:
    """They are cached, as parsing the layers takes longer than all the rest of `hive status`."""
    cache, keys = FileCache(layout, "policy-alerts", lambda rows: list(map(Alert._make, rows))), []
    for agent in agents:
        cwd = os.path.realpath(agent.cwd)
        paths = [path for _, path in FilePolicyLoader(layout.root).files(cwd, agent.id)]
        keys.append(key := "\n".join(paths))
        alerts = cache.get(key, [*paths, layout.path(TRUST)], functools.partial(_alerts_of, layout, agent))
        yield from ((agent, alert) for alert in alerts)
    cache.save(keys)


def _alerts_of(layout: Layout, agent: Agent) -> list[Alert]:
    return Policy(layout, agent.id, agent.cwd).alerts()


def _broken(error: FileError, meanwhile: str) -> Alert:
    return Alert(
        "policy",
        f"{error}; until it is fixed, {meanwhile}",
        f"edit {shlex.quote(error.path)}",
        file=error.path,
        line=error.line,
    )


def _typos(layer: Layer) -> Iterator[Alert]:
    """Rules that a typo keeps from matching: their writer counts on a deny that is not there."""
    meant = {
        surface: _meant(surface, has_patterns=isinstance(entry, dict)) for surface, entry in layer.surfaces.items()
    }
    for rule in layer.rules:
        for written, right in [(rule.surface, meant[rule.surface]), (rule.pattern, rule.pattern.strip())]:
            if written != right:
                error = FileError(layer.path, f"{written!r:.80} is matched just as it is written", rule.line or 1)
                yield Alert.of_file("policy", error, f"write it as {right!r:.80}")


def _meant(surface: str, *, has_patterns: bool) -> str:
    name = surface.strip().lower()
    if name in _WITH_PATTERNS:
        return name
    # Any name may be a tool's, but only a few tools have text for patterns to match.
    close = nearest(name, _WITH_PATTERNS, 1, cutoff=0.75) if has_patterns and "*" not in name else []
    return close[0] if close else surface.strip()


def _would_loosen(layer: Layer, below: Sequence[Layer]) -> bool:
    """Whether it allows anything, or asks on a surface where a layer below denies."""
    denying = {rule.surface for lower in below for rule in lower.rules if rule.state == "deny"}
    return any(
        rule.state == "allow" or (rule.state == "ask" and not denying.isdisjoint((rule.surface, "*")))
        for rule in layer.rules
    )
