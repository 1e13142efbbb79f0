"""Make a goal's branch and team, and give its lead the user's words. Nothing is made for one that cannot work."""

import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hive_harness.agents.activity import State
from hive_harness.agents.definition import Agent, Membership, parse_agent, require_id, traits_of
from hive_harness.agents.editing import complete_folder, ensure_agent
from hive_harness.agents.spending import require_price
from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.frontmatter import Document
from hive_harness.library.agents import AgentMaker, TeamDraft
from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import Act
from hive_harness.parts import Parts
from hive_harness.providers import Cause, FaultError
from hive_harness.runtime.fallback import Choice, account_for
from hive_harness.runtime.goals.steps import IsStopping, concluding, members_of, project_of
from hive_harness.runtime.launch import confinement, require_ready
from hive_harness.store.budgets import Limit
from hive_harness.store.events import AgentChanged, AgentMarked
from hive_harness.store.goal_records import ACCEPTED, DEFAULT_TEAM, NO_VERDICT, WORKING, Goal, Revision
from hive_harness.store.layout import GOAL_BRANCHES, HARNESS, HUMAN, branch_of, folder_of, identity_of, memory_of
from hive_harness.work import goal_branches
from hive_harness.work.goals import command_for
from hive_harness.work.repository import Repository

_NEED_A_COMMAND = "acp", "command", "process"
_FOR_MEMBERS = {"check": "merge_check", "worktree_setup": "worktree_setup", "runs_on": "runs_on"}
"""The keys of a goal that its members get, each with the name that it has in their files."""


class Member(NamedTuple):
    agent: Agent
    identity: str


def slug(text: str, width: int) -> str:
    """Safe in a branch's name and in an id, whatever the text is."""
    plain = unicodedata.normalize("NFKD", text[: width * 4]).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall("[a-z0-9]+", plain))
    return words if len(words) <= width else words[: width + 1].rpartition("-")[0] or words[:width]


def settings_for_members(keys: Mapping[str, Any]) -> dict[str, str]:
    return {name: keys[key] for key, name in _FOR_MEMBERS.items() if key in keys}


def draft_team(maker: AgentMaker, keys: Mapping[str, Any]) -> TeamDraft:
    return maker.draft_team(keys.get("team", DEFAULT_TEAM), keys.get("provider"), keys.get("model"))


def draft_members(
    hive: Parts, draft: TeamDraft, keys: Mapping[str, Any], id_of: Callable[[str], str], place: Membership | None
) -> list[Member]:
    """Raises HiveError for a member that could not be defined, or whose spending could not be limited."""
    members, limits = [], list(map(Limit._make, keys.get("budget", ())))
    for name, member in draft.members.items():
        require_id(agent_id := id_of(name))
        document = Document(Document.parse("").fields, member.instructions)
        document.fields.update({"name": name, **member.keys, **settings_for_members(keys)})
        document.fields.update({"cwd": str(hive.goals.cwd_of(keys)), "worktree": True})
        document.fields.update({"member_of": place._replace(name=name)._asdict()} if place else {})
        try:
            agent = parse_agent(agent_id, "", text := document.render(), hive.home, hive.settings.current())
        except FileError as error:
            raise HiveError(f"{name} of {draft.origin} cannot be made: {error.problem}", fix=error.fix) from None
        if agent.provider in _NEED_A_COMMAND and not agent.command:
            text = f"{name} of {draft.origin} has no `command` for the provider {agent.provider}"
            raise HiveError(text, fix="choose a coding CLI, or a team whose templates set one")
        require_price(agent, limits)
        members.append(Member(agent, text))
    return members


def start(hive: Parts, goal: Goal, is_stopping: IsStopping) -> None:
    """Also for a goal that has ended before, and now has more to do. Its team is then made anew, with its notes."""
    cwd = hive.goals.cwd_of(goal.keys)
    project, maker = Repository.around(cwd), AgentMaker(hive.journal, cwd)
    draft = draft_team(maker, goal.keys)
    if risks := [risk for risk in draft.risks if risk not in goal.consent]:
        text = f"{draft.origin} needs your consent, as it {'; '.join(risks)}"
        raise HiveError(text, fix=f"{command_for('retry', goal)} --yes")
    facts = _starting_point(hive, goal, project) | _names(hive, goal, project, draft)
    place = Membership(goal.id, "", facts["branch"], facts["base"])
    members = draft_members(hive, draft, goal.keys, lambda name: f"{facts['key']}-{name}", place)
    maker.install_skills(draft)
    facts |= {"lead": f"{facts['key']}-{draft.lead}", "reviewer": draft.reviewer and f"{facts['key']}-{draft.reviewer}"}
    for member in members:
        _require_able(hive, member.agent, is_lead=member.agent.id == facts["lead"])
    lead = next(member.agent for member in members if member.agent.id == facts["lead"])
    facts |= {"cwd": str(cwd), "repository": str(project.shared_folder()), "check": lead.settings.merge_check or None}
    facts |= {"given": settings_for_members(goal.keys), "send_backs": 0, "cost": None, "left": [], **NO_VERDICT}
    set_up(hive, _make_team(hive, goal, members, facts), is_stopping)


def _starting_point(hive: Parts, goal: Goal, project: Repository) -> dict[str, Any]:
    if goal.base and project.commit_of(goal.base):
        return {"base": goal.base}
    own = goal.into if goal.into and project.tip_of(goal.into) else None
    base, into = goal_branches.resolve_base(project, own or goal.keys.get("base"))
    earlier = [one for one in hive.goals.predecessors(goal) if one.repository == str(project.shared_folder())]
    if earlier and "base" not in goal.keys and project.tip_of(earlier[0].into or ""):
        base, into = goal_branches.resolve_base(project, earlier[0].into)
    # What the user has taken is on their branch, perhaps as other commits.
    commits = [one.commit for one in earlier if one.commit and one.status != ACCEPTED]
    commits = [base, *commits] if len(commits) < len(earlier) or not commits else commits
    # They may not have pulled what was merged on a forge.
    commits += [one.taken_as for one in earlier if one.is_merged and one.taken_as and project.commit_of(one.taken_as)]
    confine = confinement(hive.layout, *(agent for one in earlier for agent in members_of(hive, one)))
    return {"base": goal_branches.join(hive.layout, project, commits, confine), "into": into, "tip": None}


def _names(hive: Parts, goal: Goal, project: Repository, draft: TeamDraft) -> dict[str, Any]:
    """Another hive, or an earlier goal with this id, may have left branches in the repository."""
    if goal.key:
        return {"key": goal.key, "branch": goal.branch}
    taken, first = project.branch_tips(), slug(goal.id, 20) or "goal"
    for key in itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2))):
        branch, ids = GOAL_BRANCHES + f"{key}-{slug(goal.title, 40)}".strip("-"), [f"{key}-{n}" for n in draft.members]
        has_agent = any(os.path.lexists(hive.layout.path(folder_of(one))) or hive.goals.of_member(one) for one in ids)
        if not has_agent and not taken.keys() & {branch, *map(branch_of, ids)}:
            break
    return {"key": key, "branch": branch}


def _require_able(hive: Parts, agent: Agent, *, is_lead: bool) -> None:
    try:
        require_ready(hive, agent)
    except FaultError as error:
        raise HiveError(f"its {agent.name} cannot work: {error.text}", fix=error.fix) from None
    if not traits_of(agent).converses:
        return
    with hive.journal.locked():
        if is_lead and (wait := Choice(hive, agent, State()).long_wait()):
            raise HiveError(wait)
        # Only a turn can show that there is no login. One such turn is enough for all the goals on that account.
        for other in hive.roster.all():
            state = hive.activity.of(other.id)
            is_locked_out = state.fault and state.last_cause in (Cause.LOGIN, Cause.CREDIT) and not other.archived
            if state.fault and is_locked_out and account_for(other) == account_for(agent):
                raise HiveError(f"{agent.provider} has refused {other.id}: {state.fault.text}", fix=state.fault.fix)


def _make_team(hive: Parts, goal: Goal, members: list[Member], facts: dict[str, Any]) -> Goal:
    ids = [member.agent.id for member in members]
    with hive.journal.locked():
        with concluding(hive, goal) as (batch, goal):
            if any(hive.roster.find(agent_id) for agent_id in ids if agent_id not in goal.members):
                raise HiveError("another goal has just taken the ids of its members", fix="it is tried again")
            facts |= {"members": list(dict.fromkeys([*ids, *goal.members])), "has_team": True, "is_set_up": False}
            facts |= {"status": WORKING, "reason": None, "fault": None}
            goal = hive.goals.log(batch.change, goal, "goal_started", "", report="", **facts)
            for agent, identity in members:
                writes = {identity_of(agent.id): identity.encode()}
                if hive.roster.find(agent.id):
                    event = AgentChanged(kind="agent_changed", actor=HARNESS, agent=agent.id, change="unarchived")
                    batch.change.append({**event, "files": list(writes)}, writes)
                else:
                    files = [*writes, memory_of(agent.id)]
                    batch.change.append(
                        AgentMarked(kind="agent_added", actor=HARNESS, agent=agent.id, files=files), writes
                    )
        for member in members:
            complete_folder(hive.layout, member.agent)
    return goal


def set_up(hive: Parts, goal: Goal, is_stopping: IsStopping) -> None:
    """Make the branch, and send the lead all that it has not had: the goal's text, and each revision."""
    if not goal.is_set_up:
        project_of(goal).ensure_branch(goal.branch or "", goal.tip or goal.base or "")
    with concluding(hive, goal) as (batch, goal):
        lead, thread, job = goal.lead or "", goal.thread, goal.job
        if not thread:
            thread = job = batch.send(HUMAN, Draft([lead], _text_of(hive, goal), goal.title, Act.REQUEST)).id
        for sender, text in map(Revision._make, goal.revisions):
            job = batch.send(sender, Draft([lead], text, act=Act.REQUEST, conversation=thread)).id
        facts: dict[str, Any] = {"thread": thread, "job": job, "revisions": [], "is_set_up": True, "fault": None}
        what = f"goes to {lead}" if job != goal.job else "gets a new verdict"
        hive.goals.log(batch.change, goal, "goal_changed", what, **facts)


def _text_of(hive: Parts, goal: Goal) -> str:
    try:
        return hive.goals.text_of(goal)
    except FileNotFoundError:
        raise HiveError(f"{hive.layout.path(goal.file)} is gone", fix="bring it back") from None


def update_members(hive: Parts, goal: Goal, is_stopping: IsStopping) -> None:
    """Follow an edit of the goal's check, set-up or `runs_on`. What was checked before then counts no more."""
    given = settings_for_members(goal.keys)
    for agent in members_of(hive, goal):
        ensure_agent(hive.journal, hive.settings.current(), agent.id, dict.fromkeys(goal.given) | given)
    check = hive.roster.named(goal.lead or "").settings.merge_check or None
    with concluding(hive, goal) as (batch, goal):
        facts = {"given": given, "check": check, "fault": None, **NO_VERDICT}
        hive.goals.log(batch.change, goal, "goal_changed", "has a new check or set-up", **facts)
