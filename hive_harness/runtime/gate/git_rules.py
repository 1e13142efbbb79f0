"""What an agent's git commands may do: commit in its own checkout, and discard changes in its own worktree."""

import shlex
from collections.abc import Callable, Iterator

from hive_harness.permissions.git.command import NOWHERE, GitCommand
from hive_harness.permissions.git.effects import Action, Effect, effects_of, is_subcommand
from hive_harness.permissions.invocations import UNKNOWN, Invocation
from hive_harness.permissions.judge import steps_of
from hive_harness.permissions.steps import BASH, Step
from hive_harness.runtime.gate import objections
from hive_harness.runtime.gate.file_rules import against_write
from hive_harness.runtime.gate.objections import Objection, protecting
from hive_harness.runtime.gate.ownership import Ownership
from hive_harness.store.layout import AT_HIVE

_MOST_ALIASES = 30
_SHARED = {
    Action.CARRY_BRANCHES: objections.CARRIED_BRANCHES,
    Action.OTHER_REFS: objections.OTHER_REFS,
    Action.STASH: objections.STASH,
    Action.SETTINGS: objections.SETTINGS,
    Action.WORKTREES: objections.WORKTREES,
    Action.OBJECTS: objections.OBJECTS,
    Action.ANYTHING: objections.UNCLEAR,
}
_ON_A_BRANCH = (Action.SWITCH, Action.SET_BRANCH, Action.DELETE_BRANCH)
_ON_HEAD = (Action.COMMIT, Action.AMEND, Action.REWRITE)


class GitRules:
    """For one call. `against_step` judges the commands of an alias that runs a shell."""

    def __init__(self, whose: Ownership, against_step: Callable[[Step], Iterator[Objection]]) -> None:
        self._whose, self._against_step = whose, against_step
        self._aliases = 0
        self._has_committed = False
        self.discards = 0
        """How many commands so far discard changes."""

    def against(self, invocation: Invocation) -> Iterator[Objection]:
        git = GitCommand(invocation, self._whose.repository_around)
        while git.name and not is_subcommand(git.name) and (meanings := git.setting(f"alias.{git.name}")):
            self._aliases += 1
            if self._aliases > _MOST_ALIASES or UNKNOWN in meanings[-1]:
                yield objections.UNCLEAR
                return
            if meanings[-1].startswith("!"):
                yield from self._against_script(git, meanings[-1][1:])
                return
            git.read([*_split(meanings[-1]), *git.arguments])
        effects = effects_of(git)
        for effect in effects:
            yield from self._against_effect(git, effect)
        if effects and (index := git.path_in("GIT_INDEX_FILE")):
            yield from against_write(self._whose, index)

    def _against_script(self, git: GitCommand, script: str) -> Iterator[Objection]:
        """Git runs it at the top of the checkout, with the arguments after it and its own settings handed down."""
        arguments = ['"$1"' if UNKNOWN in word else shlex.quote(word) for word in git.arguments]
        folder, discards = git.repository.work_tree, self.discards
        detour = UNKNOWN if folder == UNKNOWN else ""
        for step in steps_of(BASH, {"command": " ".join([script, *arguments])}, "/" if detour else folder, {}):
            step.invocations = [git.hand_down(one._replace(detour=detour or one.detour)) for one in step.invocations]
            yield from [objections.UNCLEAR] if step.incomplete else self._against_step(step)
        self.discards = discards  # The script may do more than discard, so the policy's ask stands.

    def _against_effect(self, git: GitCommand, effect: Effect) -> Iterator[Objection]:
        whose = self._whose
        match effect.action:
            case Action.CREATE:
                whose.note_creation(effect.name, effect.other)
            case Action.WRITE_FILE:
                yield from against_write(whose, effect.name)
            case Action.PUSH:
                target = effect.other or whose.created.get(git.repository.work_tree)
                if target and target.common_dir == whose.project.common_dir:
                    yield protecting(effect.name) or objections.BRANCHES
            case Action.DISCARD if not whose.may_discard_in(git.repository.work_tree):
                yield objections.DISCARD
            case action:
                self.discards += action is Action.DISCARD
                if not whose.is_private(git.repository) and (objection := self._against_shared(git, effect)):
                    yield objection

    def _against_shared(self, git: GitCommand, effect: Effect) -> Objection | None:
        """For a repository that is not the agent's alone."""
        whose, action, repository = self._whose, effect.action, git.repository
        if action in _SHARED:
            return _SHARED[action]
        if firm := protecting(effect.name if action in _ON_A_BRANCH else git.branch if action in _ON_HEAD else None):
            return firm
        if action is Action.DELETE_BRANCH or (action is Action.SET_BRANCH and effect.name != whose.branch):
            return objections.BRANCHES
        if repository is NOWHERE and action in (Action.EDIT, Action.COMMIT) and not whose.has_worktree:
            return None
        if not whose.works_in(repository):
            return objections.OTHER_CHECKOUT
        return self._against_own_checkout(git, effect)

    def _against_own_checkout(self, git: GitCommand, effect: Effect) -> Objection | None:
        whose = self._whose
        is_own_branch = whose.has_worktree and git.branch in (whose.branch, None)
        match effect.action:
            case Action.SWITCH if effect.name not in (whose.branch, git.branch):
                return objections.SWITCH
            case Action.DETACH if not whose.has_worktree:
                return objections.SWITCH
            case Action.REWRITE if not is_own_branch:
                return objections.REWRITE
            case Action.AMEND if not is_own_branch and not self._has_committed:
                author = git.ask("log", "-1", "--no-show-signature", "--format=%ae")
                return None if author == whose.agent_id + AT_HIVE else objections.REWRITE
            case Action.COMMIT:
                self._has_committed = True
        return None


def _split(alias: str) -> list[str]:
    try:
        return shlex.split(alias)
    except ValueError:  # Git refuses an alias with an open quote.
        return []
