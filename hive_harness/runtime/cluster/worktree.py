"""An agent's worktree on a node, as its runner sees it. The branch at home is the one that counts."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import dump_json, remove, write_atomic
from hive_harness.base.git import GitError
from hive_harness.parts import Parts
from hive_harness.runtime.branches import left_on_node
from hive_harness.runtime.cluster import LostError, commits
from hive_harness.runtime.cluster.files import Copies
from hive_harness.runtime.cluster.origin import for_node, require_whole, tags_of
from hive_harness.runtime.cluster.peer import Peer
from hive_harness.runtime.launch import confinement
from hive_harness.store.layout import branch_of, kept_branch
from hive_harness.work import integration
from hive_harness.work.repository import Repository
from hive_harness.work.saving import UnsavedError
from hive_harness.work.worktrees import Saved, Worktree

if TYPE_CHECKING:
    from hive_harness.runtime.cluster.node.agent import NodeAgent

_HEADS = "refs/heads/"
_COMMIT_ID = re.compile(r"\b[0-9a-f]{10,64}\b")
_MOST_NAMED = 50


class RemoteWorktree(Worktree):
    """Its methods raise LostError too."""

    def __init__(self, hive: Parts, agent: Agent, project: Repository, peer: Peer) -> None:
        super().__init__(hive.journal, agent, confinement(hive.layout, agent))
        self._hive, self._project, self._peer = hive, project, peer
        self._there: NodeAgent = peer.calls("work")
        self._ref, self._moving = _HEADS + self.branch, threading.RLock()
        self._fixed: dict[str, str] | None = None
        """The tags, which are looked up once."""
        self._users_branch = project.current_branch()
        self._shared: dict[str, str] = {}
        """The refs on which both sides last agreed."""
        self._kept: dict[str, str] = {}
        self._place = ""

    def prepare_there(
        self, agent: Agent, mail: Iterable[str], copies: Copies, cancelled: Callable[[], bool], *, has_moved: bool
    ) -> tuple[str, str]:
        """Gives the agent's working folder on the node, and the node's `hive/`."""
        self._agent, self._main = agent, agent.integration_branch
        if self._fixed is None:
            require_whole(self._project, _HEADS + self._main)
            self._fixed = tags_of(self._project, _HEADS + self._main)
        there: NodeAgent = self._peer.calls("work", cancelled)
        # The mail may tell the agent to merge, or to look at, a commit that is on none of these branches.
        named = [f"{word}^{{commit}}" for text in mail for word in _COMMIT_ID.findall(text)[:_MOST_NAMED]]
        with self._moving:
            if not (refs := self._refs()).keys() >= {self._ref, _HEADS + self._main}:
                self._project.ensure_branch(self._main, agent.member_of.base if agent.member_of else "HEAD")
                self._project.ensure_branch(self.branch, _HEADS + self._main)
                refs = self._refs()
            self._shared, others = refs, list(commits.present(self._project.folder, named).values())
            workdir, root, tips = there.prepare(for_node(agent), refs, others, copies, has_moved)
            self._place = f"{workdir} on {self._peer.name}"
            if trouble := self._take(tips):
                raise trouble
        return workdir, root

    def _refs(self) -> dict[str, str]:
        """The branches that an agent has reason to read: its team's, and the user's on which the work started."""
        goal = self._hive.goals.of_member(self._agent.id) if self._agent.member_of else None
        team = goal.members if goal else [one.id for one in self._hive.roster.teammates(self._agent.id) if one.worktree]
        names = [
            self._main,
            self.branch,
            f"{self.branch}-rescued-*",
            f"{kept_branch(self.branch)}*",
            *map(branch_of, team),
        ]
        names += filter(None, [goal.into if goal else None, self._users_branch])
        return commits.refs_of(self._project.folder, *(_HEADS + name for name in names)) | (self._fixed or {})

    def save(self, subject: str, turn_id: str | None = None, *, alone: bool = False) -> Saved:
        with self._moving:
            try:
                (left_out, trouble), tips, to_keep = self._there.save(subject, turn_id, alone)
                moved, kept = self._take(tips), self._keep(to_keep)
            except (GitError, OSError) as error:
                self._peer.close()  # Work that is not home is not done.
                raise LostError(f"the work on {self._peer.name} cannot be brought home: {cause_of(error)}") from None
            record = left_on_node(self._hive.layout, self._agent.id)
            write_atomic(record, dump_json(self._place), sync=False) if left_out or trouble else remove(record)
        if trouble:
            copy = f"; see {', '.join(kept)}" if kept else ""
            fix = trouble.fix or f"fix that in {self._place}, or ask {self._agent.id} to"
            trouble = UnsavedError(f"on {self._peer.name}, {trouble.text}{copy}", fix=fix)
        return Saved(left_out, moved or trouble)

    def _keep(self, tips: Sequence[str]) -> list[str]:
        """Give each a branch. Those of the last save go, as the same worktree has gone on from them."""
        project, kept = self._project, {kept_branch(self.branch, tip): tip for tip in tips}
        if new := {name: tip for name, tip in kept.items() if not project.tip_of(name)}:
            self._fetch(new.values())
        for name, tip in new.items():
            project.ensure_branch(name, tip)
            self._log_change(f"has work on {self._peer.name} that is not on its branch; a copy is on {name}")
        for name in self._kept.keys() - kept.keys():
            if project.tip_of(name) == self._kept[name]:
                project.succeeds("branch", "--quiet", "-D", name)
        self._kept = kept
        return list(kept)

    def fetch(self) -> None:
        """Bring home what the agent has committed itself."""
        with self._moving:
            self._take(self._there.tips())

    def send_branches(self) -> None:
        """In the middle of a turn: let the agent see where the other branches are now."""
        with self._moving:
            refs = self._refs() | {self._ref: self._shared[self._ref]}
            if refs != self._shared:
                self._there.take_refs(refs)
                self._shared = refs

    def catch_up(self) -> str | None:
        with self._moving:
            self.send_branches()
            obstacle, tips = self._there.catch_up()
            return trouble.text if (trouble := self._take(tips)) else obstacle

    def uncommitted(self) -> list[str]:
        return self._there.uncommitted()

    def _fetch(self, tips: Iterable[str]) -> None:
        had = [tip for ref, tip in self._shared.items() if ref.startswith(_HEADS)]
        commits.fetch(self._peer.calls("commits"), self._project.folder, list(tips), had, may_unpack=True)

    def _take(self, tips: Mapping[str, str]) -> HiveError | None:
        """Move the branches here to where the node has them. Gives why the agent's own could not move, if so."""
        if not (new := {ref: tip for ref, tip in tips.items() if tip != self._shared.get(ref)}):
            return None
        project = self._project
        self._fetch(new.values())
        for ref in new.keys() - {self._ref}:
            project.ensure_branch(ref.removeprefix(_HEADS), new[ref])
            self._shared[ref] = new[ref]
        if not (tip := new.get(self._ref)):
            return None
        try:
            integration.move(project, tip, self._shared[self._ref], self.branch)
        except HiveError:
            project.ensure_branch(name := f"{self.branch}-rescued-{tip[:8]}", tip)
            text = f"{self.branch} was moved or checked out here during its turn, so its work is on {name}"
            return UnsavedError(text, fix=f"merge that branch into {self.branch}, and leave that checked out nowhere")
        self._shared[self._ref] = tip
        self._there.agree_on(tip)
        return None
