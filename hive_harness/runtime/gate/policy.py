"""The policy of one agent in a hive: the built-in rules, then the four layers, then the grants.

A project's layers may loosen it only if `hive/trust.json` has the hash of their text.
"""

import contextlib
import itertools
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, hint, nearest
from hive_harness.base.files import StrPath, dump_json, list_names, read_cache, read_text, remove, write_atomic
from hive_harness.base.git import without_git_locations
from hive_harness.base.text import well_formed
from hive_harness.permissions import DeadRule, FilePolicyLoader, Grant, Layer, PermissionManager, PermissionResult
from hive_harness.permissions.judge import Judge
from hive_harness.permissions.layers import GLOBAL, POLICY_FILE, PROJECT, PROJECT_FOLDER, Rule, digest_of
from hive_harness.permissions.results import strictest
from hive_harness.permissions.steps import PATTERN_SURFACES, Step
from hive_harness.providers.protocol import FaultError, ToolCall
from hive_harness.runtime.gate.builtin_rules import BuiltinRules, CommandRules
from hive_harness.runtime.gate.ownership import Ownership
from hive_harness.runtime.gate.users_state import UsersState
from hive_harness.runtime.launch import own_variables
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.events import Trusted
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, TRUST, Layout

_FILES = "files"
_HASH = "sha256:"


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


class SentPolicy(NamedTuple):
    """All of a policy that a node cannot know."""

    layers: Sequence[Layer]
    trusted: set[str]  # The paths of those that may loosen it.
    grants: list[Grant]
    commands: CommandRules


class _ProjectLoader(FilePolicyLoader):
    """An agent in a worktree is judged from there, but by the layers of its project, which it cannot edit."""

    def __init__(self, layout: Layout, project: Path) -> None:
        super().__init__(layout.root, LastValidTexts(layout))
        self._layout, self._project = layout, str(project)
        self.on_trial: list[Layer] = []
        self.sent: SentPolicy | None = None

    def load(self, cwd: str | None, agent_name: str | None) -> list[Layer]:
        if self.sent:
            return list(self.sent.layers)
        layers = super().load(self._project, agent_name)
        end = sum(layer.origin == GLOBAL for layer in layers)
        return [*layers[:end], *self.on_trial, *layers[end:]]

    def is_trusted(self, layer: Layer) -> bool:
        return layer.path in self.sent.trusted if self.sent else _is_trusted(self._layout, layer)


class _HiveManager(PermissionManager):
    """Adds the rules for what is the user's. `ownership` is called for each check, since worktrees come and go."""

    def __init__(self, loader: _ProjectLoader, rules: BuiltinRules, ownership: Callable[[], list[Ownership]]) -> None:
        super().__init__(policy_loader=loader, is_trusted=loader.is_trusted, house_rules=rules)
        self._ownership = ownership

    def _verdict(self, judge: Judge, steps: Sequence[Step]) -> PermissionResult:
        states = (UsersState(whose, replace(judge, places=whose.places)) for whose in self._ownership())
        return strictest([state.verdict(steps) for state in states])


class Policy:
    """Threads may share one. An edit of any layer, or of the trust in it, applies to the next check."""

    def __init__(
        self,
        layout: Layout,
        agent_id: str,
        cwd: Path,
        workdir: Path | None = None,
        commands: Callable[[], CommandRules] = dict,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`environment` is the agent's. It tells which venv is active, and where git finds its settings."""
        self._layout, self._agent_id, self._cwd = layout, agent_id, Path(os.path.realpath(cwd))
        folder = os.path.realpath(workdir or cwd)
        variables = without_git_locations(os.environ if environment is None else environment)
        checkouts = [os.path.realpath(one) for one in (cwd, layout.users_checkout) if one]

        def ownership() -> list[Ownership]:
            return [Ownership(layout, agent_id, checkout, folder, variables) for checkout in checkouts]

        rules = BuiltinRules(layout, agent_id, self._cwd, commands, variables)
        self._loader = _ProjectLoader(layout, self._cwd)
        self._manager = _HiveManager(self._loader, rules, ownership)
        self._manager.configure_for_cwd(folder)
        self._commands = commands
        self.grants: list[Grant] = []

    def check(self, call: ToolCall) -> PermissionResult:
        return self._manager.check_permission(call.tool, call.input, self._agent_id, self.grants, folder=call.cwd)

    def to_send(self) -> SentPolicy:
        layers = self._manager.layers(self._agent_id)
        trusted = {layer.path for layer in layers if self._manager.can_loosen(layer)}
        return SentPolicy(layers, trusted, self.grants, self._commands())

    def adopt(self, sent: SentPolicy) -> None:
        """On a node: judge its paths by the hive's layers, and by no file of its own."""
        self._loader.sent, self.grants = sent, sent.grants

    def try_out(self, permission: Mapping[str, object]) -> None:
        """Judge from now on as if these rules had been added to the hive's own policy file."""
        text = dump_json({"permission": permission}).decode()
        self._loader.on_trial = [Layer.parse(GLOBAL, self._layout.path(POLICY_FILE), text)]

    def rules(self) -> list[Rule]:
        return [rule for layer in self._manager.layers(self._agent_id) for rule in layer.rules]

    def alerts(self) -> list[Alert]:
        """No entry names the agent, so those of agents that share a file are equal."""
        layers = self._manager.layers(self._agent_id)
        alerts = [_broken(layer.error, "nothing is allowed without approval") for layer in layers if layer.error]
        alerts += [alert for layer in layers for alert in itertools.islice(_typos(layer), MOST_OF_A_KIND)]
        try:
            _read_trust(self._layout)
        except FileError as error:
            return [*alerts, _broken(error, "no project is trusted")]
        fix = f"hive trust {shlex.quote(str(self._cwd))}"
        for height, layer in enumerate(layers):
            if not layer.error and not self._manager.can_loosen(layer) and _would_loosen(layer, layers[:height]):
                alerts.append(Alert("trust", f"{layer.path} is not trusted, so it can only make rules stricter", fix))
        return alerts

    def layers(self) -> tuple[tuple[str, str], ...]:
        """Equal for agents whose rules are the same."""
        layers = self._manager.layers(self._agent_id)
        return tuple((layer.path, layer.digest) for layer in layers if layer.rules or layer.error)

    def dead_rules(self) -> list[DeadRule]:
        return self._manager.dead_rules(self._agent_id)


def policy_of(layout: Layout, agent: Agent, commands: Callable[[], CommandRules] = dict) -> Policy:
    """With what the operator has granted in this run. Without `commands` it denies every `hive` command."""
    environment = dict(os.environ)
    with contextlib.suppress(FaultError):  # Such an agent does not start, and has an alert of its own.
        environment |= own_variables(agent)
    policy = Policy(layout, agent.id, agent.cwd, workdir_of(layout, agent), commands, environment)
    policy.grants += map(Grant.of, read_cache(layout.grants(agent.id)) or [])
    return policy


def _broken(error: FileError, meanwhile: str) -> Alert:
    text = f"{error}; until it is fixed, {meanwhile}"
    return Alert("policy", text, f"edit {shlex.quote(error.path)}", file=error.path, line=error.line)


def _typos(layer: Layer) -> Iterator[Alert]:
    """Rules that a typo keeps from matching: their writer counts on a deny that is not there."""
    names = {name: _intended_name(name, has_patterns=isinstance(entry, dict)) for name, entry in layer.surfaces.items()}
    for rule in layer.rules:
        for written, right in [(rule.surface, names[rule.surface]), (rule.pattern, rule.pattern.strip())]:
            if written != right:
                error = FileError(layer.path, f"{written!r:.80} is matched just as it is written", rule.line or 1)
                yield Alert.of_file("policy", error, f"write it as {right!r:.80}")


def _intended_name(surface: str, *, has_patterns: bool) -> str:
    name = surface.strip().lower()
    if name in PATTERN_SURFACES:
        return name
    # Any name may be a tool's, but only a few tools have text for patterns to match.
    close = nearest(name, PATTERN_SURFACES, 1, cutoff=0.75) if has_patterns and "*" not in name else []
    return close[0] if close else surface.strip()


def _would_loosen(layer: Layer, below: Sequence[Layer]) -> bool:
    """Whether it allows anything, or asks on a surface where a layer below denies."""
    denying = {rule.surface for lower in below for rule in lower.rules if rule.state == "deny"}
    return any(
        rule.state == "allow" or (rule.state == "ask" and not denying.isdisjoint((rule.surface, "*")))
        for rule in layer.rules
    )


def trust_project(journal: Journal, folder: StrPath) -> list[str]:
    """Trust a project's policy files as they are now, and give their paths.

    Raises HiveError if there is no such folder, or if one of the files or `trust.json` is broken.
    """
    if not os.path.isdir(folder := os.path.expanduser(folder)):
        raise HiveError(f"{folder} is not a folder", fix=f"name the project whose {PROJECT_FOLDER}/ you want to trust")
    project = os.path.join(os.path.realpath(folder), PROJECT_FOLDER)
    of_agents = [f"{project}/agents/{name}" for name in list_names(f"{project}/agents") if name.endswith(".md")]
    paths = list(filter(os.path.exists, [f"{project}/{POLICY_FILE}", *of_agents]))
    hashes = {well_formed(path): _HASH + Layer.parse(PROJECT, path, read_text(path)).digest for path in paths}
    with journal.locked():
        document, files = _read_trust(journal.layout)
        others = {path: value for path, value in files.items() if not path.startswith(well_formed(f"{project}/"))}
        if (trusted := dict(sorted((others | hashes).items()))) != files:
            write_atomic(journal.layout.path(TRUST), dump_json({**document, _FILES: trusted}))
        if paths:
            real = well_formed(os.path.realpath(folder))
            journal.append(Trusted(kind="trusted", actor=HUMAN, folder=real, files=[TRUST]))
    return paths


def _is_trusted(layout: Layout, layer: Layer) -> bool:
    """A `trust.json` that is broken trusts nothing."""
    try:
        return str(_read_trust(layout)[1].get(well_formed(layer.path))).strip().lower() == _HASH + layer.digest
    except FileError:
        return False


def _read_trust(layout: Layout) -> tuple[dict[str, object], dict[str, object]]:
    """The whole document, and its map of files."""
    path = layout.path(TRUST)
    try:
        document = jsonc.read_file(path)
    except FileNotFoundError:
        return {}, {}
    if isinstance(document, dict) and _FILES not in document:
        for key in document:
            if close := hint(key, [_FILES], cutoff=0.75):
                raise FileError(path, f"the key {key!r:.40} is not read", fix=close)
    if not isinstance(document, dict) or not isinstance(files := document.get(_FILES, {}), dict):
        raise FileError(path, f'the file must be {{"{_FILES}": {{PATH: "{_HASH}..."}}}}')
    return document, files
