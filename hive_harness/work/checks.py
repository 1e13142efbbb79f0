"""Run an agent's `merge_check` on a commit, and remember how the base of its work fares."""

import hashlib
import os
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import subfolder_of
from hive_harness.base.errors import HiveError
from hive_harness.base.files import dump_json, read_cache, remove, write_atomic
from hive_harness.base.locks import FileLock
from hive_harness.base.secrets import Masker
from hive_harness.base.text import well_formed
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import Layout
from hive_harness.work import checkouts, own_tree
from hive_harness.work.repository import Repository
from hive_harness.work.saving import WorkingTree
from hive_harness.work.shell import Failure, Shell, StoppedError
from hive_harness.work.submodules import check_out_all


class CannotCheckError(HiveError):
    """The check or its set-up does not start on the base, so no agent is to blame."""


def _key(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def signature_of(agent: Agent) -> str:
    """The same for agents whose branches are checked in the same way."""
    settings = agent.settings
    commands = settings.merge_check, settings.worktree_setup, settings.check_timeout
    sandbox = agent.sandbox and (agent.sandbox, agent.provider)
    return _key(os.path.realpath(agent.cwd), commands, sorted(agent.env.items()), sandbox, agent.runs_on)


def _alert_file(layout: Layout, agent: Agent) -> Path:
    return layout.run / "checks" / f"{signature_of(agent)}.alert"


def base_alert(layout: Layout, agent: Agent) -> Alert | None:
    """What was wrong when this check last ran on the base. It goes once the check is changed, or passes."""
    return Alert(*entry) if (entry := read_cache(_alert_file(layout, agent))) else None


class Check:
    def __init__(self, layout: Layout, agent: Agent, shell: Shell, mask: Masker) -> None:
        self._layout, self._agent, self._mask = layout, agent, mask
        self._shell = shell._replace(on_output=self._keep_output)
        self.output = ""
        """The end of what its last run printed."""
        self._project, self._alert = Repository.around(agent.cwd), _alert_file(layout, agent)

    def _keep_output(self, tail: str) -> None:
        self.output = well_formed(self._mask(tail))

    def run(self, scratch: Repository) -> Failure | None:
        """On the commit that a new worktree holds. Raises StoppedError."""
        if not self._agent.settings.merge_check:
            return None
        try:
            failure = self._run(scratch)
        except StoppedError:
            raise
        except HiveError as error:
            failure = Failure(str(error), has_started=False)
        if not failure:
            return None
        summary, output = (well_formed(self._mask(text)) for text in (failure.summary, failure.output))
        return failure._replace(summary=summary, output=output)

    def _run(self, scratch: Repository) -> Failure | None:
        settings, checkout, tree = self._agent.settings, self._project.folder, scratch.folder
        check_out_all(WorkingTree(scratch, checkout, {}))
        checkouts.copy_included(self._project, tree)
        checkouts.make_folder(tree, workdir := tree / subfolder_of(self._agent))
        shell = self._shell._replace(env=own_tree.environment(self._shell.env, checkout, tree))
        if settings.worktree_setup and (failure := shell.run(settings.worktree_setup, workdir, settings.check_timeout)):
            return failure._replace(summary=f"the set-up {failure.summary}", has_started=False)
        own_tree.adapt(checkout, tree, workdir, shell.env)
        command = own_tree.check_command(settings.merge_check, checkout, tree, workdir, shell.env)
        return shell.run(command, workdir, settings.check_timeout)

    def on_base(self, commit: str) -> Failure | None:
        """Runs once for a commit, and tells the operator of a failure. Raises CannotCheckError and StoppedError."""
        if not self._agent.settings.merge_check:
            return None
        self._alert.parent.mkdir(exist_ok=True)
        lock = FileLock(self._alert.with_suffix(".lock"))
        while not lock.acquire(0.2):
            if self._shell.cancelled():
                raise StoppedError("the check was stopped before it began")
        try:
            failure = self._known_or_run(commit)
        finally:
            lock.release()
        if not failure:
            self.clear_alert()
            return None
        alert = self._alert_for(commit, failure)
        if not self._agent.goal:  # To make a check pass is often what a goal is for.
            write_atomic(self._alert, dump_json(list(alert)), sync=False)
        if not failure.has_started:
            raise CannotCheckError(alert.text, fix=alert.fix)
        return failure

    def _known_or_run(self, commit: str) -> Failure | None:
        if (known := read_cache(self._result_file(commit))) is not None:
            return Failure(*known) if known else None
        for _ in range(2):
            with checkouts.scratch(self._layout, self._project, commit, self._shell.confine) as scratch:
                failure = self.run(scratch)
            if not (failure and failure.was_killed):
                break
        # What is missing on this machine may be installed at any moment.
        if not failure or (failure.has_started and not failure.was_killed):
            self.remember(commit, failure)
        return failure

    def remember(self, commit: str, failure: Failure | None = None) -> None:
        if self._agent.settings.merge_check:
            self._alert.parent.mkdir(exist_ok=True)
            write_atomic(self._result_file(commit), dump_json(list(failure or ())), sync=False)

    def forget(self, commit: str) -> None:
        remove(self._result_file(commit))

    def clear_alert(self) -> None:
        remove(self._alert)

    def _result_file(self, commit: str) -> Path:
        # With the PATH, so that a check that failed for want of an active venv runs again once there is one.
        return self._alert.with_name(f"{_key(self._alert.stem, commit, self._shell.env.get('PATH'))}.json")

    def _alert_for(self, commit: str, failure: Failure) -> Alert:
        where = well_formed(f"{self._agent.integration_branch} ({commit[:10]}) in {self._project.folder}")
        if failure.has_started:
            fix = "fix that, or leave it to the team: a merge must still pass the check"
            return Alert("check", f"the check already fails on {where}: {failure.in_one_line()}", fix)
        setting = "the goal's `check`" if self._agent.goal else "`merge_check`"
        fix = f"install what it needs, or correct {setting} or `worktree_setup`; it runs in a new worktree"
        return Alert("check", f"the check cannot start on {where}: {failure.in_one_line()}", fix)
