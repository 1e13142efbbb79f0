"""An agent's worktree and its check, set up with the agent's sandbox and variables."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from hive_harness.agents.activity import OpenTurn
from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.processes import wait_until
from hive_harness.base.text import counted, well_formed
from hive_harness.parts import Parts
from hive_harness.runtime.cluster import LostError
from hive_harness.runtime.launch import confinement, inherited, own_variables
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import HOME_FOLDERS, MAIN, Layout
from hive_harness.work.checks import Check
from hive_harness.work.repository import Repository
from hive_harness.work.saving import UnsavedError
from hive_harness.work.shell import Shell
from hive_harness.work.worktrees import Saved, Worktree

Warn = Callable[[str], None]
WAIT_FOR_TURN_END = 60.0


def worktree_of(hive: Parts, agent: Agent) -> Worktree:
    return hive.remote_worktrees.get(agent.id) or Worktree(hive.journal, agent, confinement(hive.layout, agent))


def left_on_node(layout: Layout, agent_id: str) -> Path:
    """A record that exists while an agent's worktree on a node has files that are in no commit. It says where."""
    return layout.agent_run(agent_id) / "left-on-node.json"


def uncommitted_in(project: Repository, home: Path) -> list[str]:
    """The user's own changes. The hive's home may lie in their checkout too."""
    ours = [home.resolve() / name for name in HOME_FOLDERS]
    return [name for name in project.uncommitted() if not any(map((project.folder / name).is_relative_to, ours))]


def require_sound(*agents: Agent | None) -> None:
    """An agent whose file is broken has the defaults, and so neither its check nor its sandbox."""
    if error := next((agent.error for agent in agents if agent and agent.error), None):
        raise HiveError(error.text, fix=error.fix)


def check_of(hive: Parts, agent: Agent, cancelled: Callable[[], bool], caller: Agent | None = None) -> Check:
    """The check runs what is on the branch, which the `caller` of a merge can write too. So its sandbox counts."""
    variables = own_variables(agent)
    shell = Shell(inherited(hive, agent) | variables, confinement(hive.layout, agent, caller), cancelled)
    if agent.runs_on:
        from hive_harness.runtime.cluster.checks import RemoteCheck

        return RemoteCheck(hive, agent, shell, next((one for one in (agent, caller) if one and one.sandbox), None))
    return Check(hive.layout, agent, shell, hive.secrets.masker(variables))


def check_base(hive: Parts, agent: Agent, cancelled: Callable[[], bool]) -> None:
    """So that no model is paid for work that could never be merged. Raises CannotCheckError."""
    if agent.worktree and agent.settings.merge_check:
        # A goal's branch may hold a commit that broke the check, which its team must then be able to mend.
        base = agent.member_of.base if agent.member_of else Repository.around(agent.cwd).tip_of(MAIN)
        if base:
            check_of(hive, agent, cancelled).on_base(base)


def save_work(hive: Parts, agent: Agent, turn: OpenTurn | None, *, alone: bool) -> Saved:
    """Commit what an agent left in its worktree. If that fails, the files stay there, and an alert is raised."""
    if not agent.worktree:
        return Saved([])
    worktree, key = worktree_of(hive, agent), f"worktree-{agent.id}"
    if agent.runs_on and agent.id not in hive.remote_worktrees and not worktree.path.exists():
        return _as_last_saved(hive, agent)
    subject, turn_id = (turn.subject, turn.id) if turn else ("Keep what the agent left", None)
    try:
        left_out, cause = worktree.save(subject, turn_id, alone=alone)
    except LostError as error:  # The turn is run again.
        return Saved([], error)
    except (HiveError, OSError) as error:
        left_out, cause = [], error if isinstance(error, HiveError) else HiveError(cause_of(error))
    if not cause:
        with contextlib.suppress(OSError):
            hive.problems.clear(key)
        return Saved(left_out)
    text = well_formed(f"{agent.id}'s work is not committed: {cause.text}")
    fix = well_formed(f"{cause.fix or f'fix that in {worktree.path}, or ask {agent.id} to'}; then hive diff {agent.id}")
    with contextlib.suppress(OSError):
        hive.problems.report(key, Alert("worktree", text, fix, agent.id))
    return Saved(left_out, UnsavedError(text, fix=fix))


def bring_home(hive: Parts, agent_id: str, *, may_answer: bool) -> None:
    """Before an agent on a node tells of its work: it could be lost there, and nobody else can read it there.

    An answer may end its job, so then what it has not committed comes too. Raises LostError.
    """
    if not (worktree := hive.remote_worktrees.get(agent_id)):
        return
    if not may_answer:
        worktree.fetch()
        return
    trouble = save_work(hive, hive.roster.named(agent_id), hive.activity.of(agent_id).turn, alone=False).trouble
    if isinstance(trouble, LostError):
        raise trouble


def save_finished_work(
    hive: Parts, agent: Agent, caller: str, warn: Warn, patience: float = WAIT_FOR_TURN_END
) -> Saved:
    """Bring an agent's branch up to date for someone who is about to read it. Work in progress is left alone."""

    def is_settled() -> bool:
        # An agent that has answered by mail may be some seconds from the end of its turn, and from its commit.
        turn = hive.activity.of(agent.id).turn
        return not turn or not turn.job or bool(turn.awaited or hive.ledger.open_job(turn.job, agent.id))

    require_sound(agent)
    worktree = worktree_of(hive, agent)
    worktree.require_own_branch(Repository.around(agent.cwd))
    if agent.id != caller:
        wait_until(is_settled, patience)
    state = hive.activity.of(agent.id)
    if agent.id == caller or not state.is_at_work:
        return save_work(hive, agent, state.turn, alone=False)
    if left := worktree.uncommitted():
        warn(f"{agent.id} is at work, and has {counted(len(left), 'uncommitted file')}, which this leaves out")
    return _as_last_saved(hive, agent)


def _as_last_saved(hive: Parts, agent: Agent) -> Saved:
    """What the last save missed is still missing."""
    known = (alert for alert in hive.problems.all() if (alert.kind, alert.agent) == ("worktree", agent.id))
    return Saved([], next((UnsavedError(alert.text, fix=alert.fix) for alert in known), None))
