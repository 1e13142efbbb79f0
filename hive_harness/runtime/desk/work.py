"""Tasks, the board, diffs and merges."""

from typing import Any

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import HiveError
from hive_harness.base.jsonc import Json
from hive_harness.base.processes import wait_until
from hive_harness.base.text import Masker, counted, one_line, well_formed
from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import Act
from hive_harness.runtime.desk.counter import Counter
from hive_harness.store.layout import HUMAN

_WIND_UP_TIME = 60


class WorkDesk(Counter):
    def tasks(self) -> list[Json]:
        with self._hive.call():
            return self._hive.tasks.all()

    def task(self, task_id: str) -> Json:
        with self._hive.call():
            return self._hive.tasks.show(task_id)

    def task_add(self, title: str, **keys: Any) -> Json:
        with self._hive.call():
            return self._hive.tasks.add(title, self._me, **keys)

    def task_claim(self, task_id: str, name: str | None = None) -> Json:
        with self._hive.call():
            if name and self._me not in (HUMAN, self._hive.roster.mailbox(name)):
                raise HiveError(
                    "an agent claims only for itself", fix=f"`hive task assign {task_id} {name}` gives it away"
                )
            return self._hive.tasks.claim(task_id, name or self._me, self._me)

    def task_assign(self, task_id: str, name: str) -> Json:
        with self._hive.call():
            return self._hive.tasks.assign(task_id, name, self._me)

    def task_done(self, task_id: str, note: str = "") -> Json:
        with self._hive.call():
            return self._hive.tasks.finish(task_id, self._me, note)

    def task_block(self, task_id: str, reason: str = "") -> Json:
        with self._hive.call():
            return self._hive.tasks.block(task_id, self._me, reason)

    def task_note(self, task_id: str, text: str) -> Json:
        with self._hive.call():
            return self._hive.tasks.note(task_id, self._me, text)

    def task_edit(self, task_id: str, **keys: Any) -> Json:
        with self._hive.call():
            return self._hive.tasks.edit(task_id, self._me, **keys)

    def board(self) -> str:
        return self._hive.board.read()

    def board_add(self, text: str) -> None:
        with self._hive.call():
            self._hive.board.add(text, self._me)

    def diff(self, name: str, stat: bool = False) -> str:
        from hive_harness.work.merging import diff

        agent = self._hive.roster.named(name)
        self._gather_work(agent)
        return diff(agent, stat=stat)

    def merge(self, name: str) -> Json:
        """Gives `commit`, which is None if there was nothing to merge. A rejection raises, and goes to the agent."""
        from hive_harness.runtime.launch import confinement, own_variables
        from hive_harness.work.merging import Checking, Rejection, merge
        from hive_harness.work.repository import environment_for

        hive = self._hive
        with hive.call():
            agent = hive.roster.named(name)
            self._gather_work(agent)
            # The check runs what is on the branch, which the caller can write too.
            confine = confinement(hive.layout, agent, hive.roster.find(self._me))
            env = environment_for(agent.id) | own_variables(agent)
            outcome = merge(hive.layout, agent, self._me, Checking(env, confine, self._caller.is_gone))
            turn = hive.activity.of(self._me).turn
            facts = {"agent": agent.id, "turn": turn and turn.id, "conversation": turn and turn.conversation}
            if isinstance(outcome, Rejection):
                outcome = Rejection(*map(Masker(own_variables(agent).values()), outcome))
                hive.journal.record("merge_rejected", self._me, text=one_line(outcome.summary, 400), **facts)
                raise HiveError(f"not merged: {outcome.summary}", fix=self._send_back(agent, outcome.request))
            if outcome:
                hive.journal.record("merged", self._me, commit=outcome, **facts)
        return {"agent": agent.id, "commit": outcome}

    def _gather_work(self, agent: Agent) -> None:
        """See that the agent's branch has all that it has finished."""
        from hive_harness.runtime.runner_pool import save_work, worktree_of

        hive = self._hive

        def has_wound_up() -> bool:
            # An agent that has answered by mail may be some seconds from the end of its turn, and from its commit.
            turn = hive.activity.of(agent.id).turn
            return not turn or not turn.job or bool(turn.awaited or hive.ledger.open_job(turn.job, agent.id))

        if agent.id != self._me:
            wait_until(has_wound_up, _WIND_UP_TIME)
        state = hive.activity.of(agent.id)
        if agent.id == self._me or not (state.turn or state.serving):
            save_work(hive, agent, state.turn, alone=False)
        if left := worktree_of(hive, agent).uncommitted():
            self._caller.note(
                f"{agent.id}'s worktree has {counted(len(left), 'uncommitted file')}, which this leaves out"
            )

    def _send_back(self, agent: Agent, request: str) -> str:
        hive, subject = self._hive, "Your branch was not merged"
        if agent.id == self._me:
            self._caller.note(request)
            return "fix that, and merge again"
        if agent.archived:
            return f"{agent.id} is archived, so fix its branch yourself"
        with hive.journal.locked():
            asked = (job for job in hive.ledger.owed_by(agent.id) if job.asker == self._me)
            if not any(hive.inboxes.subject(job.id) == subject for job in asked):
                hive.post.send(self._me, Draft([agent.id], well_formed(request), subject, Act.REQUEST))
        return f"{agent.id} has been asked to fix that, so merge again when it has answered"
