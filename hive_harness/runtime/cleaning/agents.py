"""`hive agent remove`: take an agent out of the hive, unless any of its work would be lost."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from hive_harness.agents.definition import Agent
from hive_harness.agents.editing import ensure_agent
from hive_harness.base.errors import HiveError
from hive_harness.base.files import remove
from hive_harness.base.git import split_paths
from hive_harness.base.text import one_line
from hive_harness.history.git import Git
from hive_harness.history.tracking import is_transient
from hive_harness.parts import Parts
from hive_harness.runtime.cleaning.worktrees import unique_work
from hive_harness.runtime.merges import outcomes
from hive_harness.runtime.runner_pool import RunnerPool
from hive_harness.store.events import AgentMarked
from hive_harness.store.goal_records import ON_THE_BOARD, READY
from hive_harness.store.layout import HUMAN, branch_of, folder_of
from hive_harness.store.pid_file import PidFile
from hive_harness.work import checkouts
from hive_harness.work.goal_branches import is_on_users_branch
from hive_harness.work.goals import command_for
from hive_harness.work.repository import Repository
from hive_harness.work.saving import is_cache
from hive_harness.work.task_files import CLOSED
from hive_harness.work.worktrees import parked_worktrees


class AgentRemoved(TypedDict):
    id: str
    branch: str | None  # The one that was deleted.
    tasks: list[str]  # Those that it had, and that now have no owner.


def remove_agent(hive: Parts, agent: Agent) -> AgentRemoved:
    """Raises HiveError, with the agent as it was."""
    _require_free(hive, agent)
    _require_no_work(hive, agent)  # Before the stop too, so that a refusal seldom costs a turn.
    with _stopped(hive, agent):
        _require_no_work(hive, agent)
        _require_in_history(hive, agent)
        outcomes.withdraw(hive, [agent.id], "its agent is being removed")
        for path in _worktrees(hive, agent):
            checkouts.discard(hive.layout, path)
        if project := _repository_with_branch(hive, agent):
            project.git("branch", "--quiet", "-D", branch_of(agent.id))
        tasks = _hand_back(hive, agent)
        hive.settle()
        _remove_folder(hive, agent)
    hive.settle()
    return {"id": agent.id, "branch": branch_of(agent.id) if project else None, "tasks": tasks}


def _require_free(hive: Parts, agent: Agent) -> None:
    """A goal on the board still needs its members' files: its check runs in their sandbox, also when it is accepted."""
    for goal in hive.goals.with_status(*ON_THE_BOARD):
        if agent.id in goal.members:
            fix = f"{command_for('accept', goal)}, or " * (goal.status == READY) + command_for("cancel", goal)
            raise HiveError(f"{agent.id} is a member of goal {goal.id}, which is {goal.status}", fix=fix)
    if PidFile.of_takeover(hive.layout, agent.id).live():
        raise HiveError(f"you have taken over {agent.id}", fix="leave that session first")


def _worktrees(hive: Parts, agent: Agent) -> list[Path]:
    parked = [path for path, owner in parked_worktrees(hive.layout).items() if owner == agent.id]
    return [path for path in (hive.layout.worktree(agent.id), *parked) if os.path.lexists(path)]


def _repository_with_branch(hive: Parts, agent: Agent) -> Repository | None:
    """None if it has no branch to delete. One that is checked out elsewhere is the user's or another hive's."""
    own, branch = Path(os.path.realpath(hive.layout.worktree(agent.id))), branch_of(agent.id)
    with contextlib.suppress(HiveError):
        if agent.worktree and (project := Repository.around(agent.cwd)).tip_of(branch):
            return None if any(one.branch == branch and one.path != own for one in project.checkouts()) else project
    return None


def _require_no_work(hive: Parts, agent: Agent) -> None:
    for path in _worktrees(hive, agent):
        if what := unique_work(hive, agent, path):
            fix = f"hive agent edit {agent.id}" if agent.error else "keep what you need of that, and delete the rest"
            raise HiveError(f"{agent.id} is not removed: {path} {what}", fix=fix)
    if (project := _repository_with_branch(hive, agent)) and not _is_merged(project, agent):
        keep = f"keep it on a branch of yours: {project.command(f'branch {agent.id}-work {branch_of(agent.id)}')}"
        text = f"{agent.id} is not removed: {branch_of(agent.id)} has work that is not merged"
        raise HiveError(text, fix=keep if agent.goal else f"hive merge {agent.id}, or {keep}")


def _is_merged(project: Repository, agent: Agent) -> bool:
    tip, into = f"refs/heads/{branch_of(agent.id)}", project.tip_of(agent.integration_branch)
    is_related = into and project.merge_base(into, tip)
    return bool(is_related and not project.changed_files(f"{into}...{tip}")) or is_on_users_branch(project, tip)


@contextlib.contextmanager
def _stopped(hive: Parts, agent: Agent) -> Iterator[None]:
    """It is paused, or the supervisor would start it again."""
    can_start = not (agent.paused or agent.archived or agent.error)
    if can_start:
        ensure_agent(hive.journal, hive.settings.current(), agent.id, {"paused": True})
    try:
        RunnerPool(hive).stop([agent.id])
        yield
    finally:
        if can_start and hive.roster.find(agent.id):
            ensure_agent(hive.journal, hive.settings.current(), agent.id, {"paused": None})


def _require_in_history(hive: Parts, agent: Agent) -> None:
    """Secrets, binary files and large ones are never committed, so nothing could bring them back."""
    hive.router.route([agent.id])
    hive.settle()
    folder, git = folder_of(agent.id), Git(hive.layout)
    names = split_paths(git.run("ls-files", "-z", "--others", "--modified", "--", folder))
    # A file that has grown too large is marked as unchanged, which a small letter shows.
    names += [entry[2:] for entry in split_paths(git.run("ls-files", "-z", "-v", "--", folder)) if entry[0].islower()]
    if names := [name for name in names if not (is_cache(name) or is_transient(name))]:
        text = f"{agent.id} is not removed: the hive's history lacks {one_line(', '.join(names), 200)}"
        raise HiveError(text, fix=f"move that out of {hive.root}, or delete it")


def _hand_back(hive: Parts, agent: Agent) -> list[str]:
    """Leave no task, question or stuck mail to raise an alert for an agent that is gone. Gives its open tasks."""
    with hive.journal.locked():
        tasks = [task for task in hive.task_flow.advance().values() if task.status not in CLOSED and not task.error]
        owned = [task.id for task in tasks if hive.task_flow.mailbox_of(task) == agent.id]
        for task_id in owned:
            hive.tasks.unassign(task_id, HUMAN, f"{agent.id} was removed.")
        for job in hive.ledger.owed_by(HUMAN):
            if job.asker == agent.id:
                hive.stuck.withdraw(HUMAN, job.id)
        for entry in hive.ledger.held():
            if entry.sender == agent.id:
                hive.stuck.dismiss(entry.id)
    return owned


def _remove_folder(hive: Parts, agent: Agent) -> None:
    """By a rename, so that a crash never leaves half of it. `reconcile` then refuses its open jobs."""
    with tempfile.TemporaryDirectory(dir=hive.layout.run, prefix="removed-") as trash, hive.journal.locked():
        _require_free(hive, agent)
        remove(hive.layout.grants(agent.id))  # A new agent with this id must not inherit them.
        hive.problems.clear(f"worktree-{agent.id}")
        shutil.move(hive.layout.path(folder_of(agent.id)), trash)
        if agent.id in hive.roster.retired():  # The registry notices the others.
            hive.journal.append(AgentMarked(kind="agent_gone", actor=HUMAN, agent=agent.id))
        hive.reconcile()
