"""Push a ready goal, and open or update its pull request.

Each round is one commit with the checked tree, so the team's own commits stay at home. That commit and its branch are
logged before the push. After a kill the same commit is pushed again, and the pull request is found by its branch.
"""

import contextlib
import functools
import itertools
import shlex

from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line
from hive_harness.forges import Pull
from hive_harness.history.git import Git
from hive_harness.parts import Parts
from hive_harness.runtime.forge import description, feedback
from hive_harness.runtime.forge.connection import Connection
from hive_harness.runtime.goals import commit_message
from hive_harness.runtime.goals.starting import slug
from hive_harness.runtime.goals.steps import IsStopping, NotYetError, OvertakenError, alone_with, require_ready
from hive_harness.store.goal_records import Goal, PullLink
from hive_harness.store.layout import GOAL_BRANCHES, HARNESS, HUMAN
from hive_harness.work.goals import command_for
from hive_harness.work.repository import Repository


def publish(hive: Parts, connection: Connection, goal: Goal, actor: str, is_stopping: IsStopping) -> Goal:
    """Raises HiveError."""
    with alone_with(hive, require_ready(goal), is_stopping) as goal:
        if actor == HARNESS and goal.is_published:  # By the `hive goal pr` that the supervisor has waited for.
            return goal
        pull = _existing(hive, connection, require_ready(goal))
        goal = require_ready(hive.goals.named(goal.id))  # That may have been merged or closed.
        link = _prepare(hive, connection, goal, pull)
        if link != goal.pull:
            goal = _record(hive, goal, link, f"is about to be pushed to {link['branch']}, as {link['head']:.10}", actor)
        recorded_in = _commit_hive(hive)
        if not link["is_published"]:
            connection.origin.push(link["head"], link["branch"])
        template = description.template_in(connection.project, connection.origin.fetch(link["base"], link["start"]))
        body_after = functools.partial(description.body, hive, goal, link, template, recorded_in)
        if not pull:
            require_ready(hive.goals.named(goal.id))  # A push takes long enough for the user to cancel it.
            title = one_line(commit_message.without_commands(hive.secrets.mask(goal.title)))
            pull = connection.forge.open_pull(link["branch"], link["base"], title, body_after(None))
        else:
            _answer(hive, connection, goal, link, pull)
            # Read again, as a push takes long enough for somebody to edit the text.
            connection.forge.set_body(pull.number, body_after(connection.forge.pull(pull.number).body))
        if link["is_published"]:
            return goal
        link = link | {"number": pull.number, "url": pull.url, "pushed": link["head"], "is_published": True}
        with hive.journal.locked():  # Whatever has become of the goal meanwhile, this has happened.
            what = f"is pushed to {pull.url}"
            return hive.goals.update(goal, "goal_changed", what, actor, pull=link | {"causes": []})


def _record(hive: Parts, goal: Goal, link: PullLink, what: str, actor: str) -> Goal:
    with hive.journal.locked():
        if (now := hive.goals.named(goal.id)) != goal:
            raise OvertakenError(f"goal {goal.id} was changed meanwhile", fix="try again")
        return hive.goals.update(now, "goal_changed", what, actor, pull=link)


def _commit_hive(hive: Parts) -> str:
    """The hive's commit that has all that the receipt tells."""
    git, seq = Git(hive.layout), hive.journal.seq
    hive.settle(set())
    if not (tip := git.tip()) or git.cursor(tip).seq < seq:
        raise HiveError("the hive's own commits wait, and a receipt must name one", fix="see `hive status`")
    return tip


def _existing(hive: Parts, connection: Connection, goal: Goal) -> Pull | None:
    if not (link := goal.pull) or link["state"] != "open":
        return None
    if link["number"]:
        pull = connection.forge.pull(link["number"])
    else:  # It may have been opened just before a kill.
        found = connection.forge.pulls_from(link["branch"])
        if not (ours := [one for one in found if one.state == "open" or one.head == link["head"]]):
            return None
        pull = ours[0]
    if pull.state != "open":
        feedback.conclude(hive, connection, goal, pull)
    return feedback.require_own(link, pull)


def _prepare(hive: Parts, connection: Connection, goal: Goal, pull: Pull | None) -> PullLink:
    """The link with this round's commit. Nothing has been pushed or logged yet."""
    project, origin = connection.project, connection.origin
    link = goal.pull if goal.pull and goal.pull["state"] == "open" else None
    if link and link["is_published"] and goal.is_published:
        return link
    base = pull.base if pull else _base_of(project, goal)
    first = GOAL_BRANCHES + slug(f"{goal.id} {goal.title}", 60) if goal.is_run else goal.branch or ""
    tips = origin.tips(base, f"{link['branch'] if link else first}*")
    if base not in tips:
        raise HiveError(f"`origin` has no branch {base}", fix=project.command(f"push origin {shlex.quote(base)}"))
    return _with_round(hive, connection, goal, (link or _new_link(goal, first, tips)), base, tips)


def _with_round(
    hive: Parts, connection: Connection, goal: Goal, link: PullLink, base: str, tips: dict[str, str]
) -> PullLink:
    project, base_tip = connection.project, connection.origin.fetch(base, tips[base])
    previous = _previous(connection, goal, link, tips.get(link["branch"]))
    is_same_round = (link["checked"], link["round"]) == (goal.commit, goal.round) and project.commit_of(link["head"])
    if is_same_round and (not previous or project.contains(link["head"], previous)):
        return link
    start = (
        link["start"] if previous and link["since"] == goal.since else _start_of(hive, connection, goal, base, base_tip)
    )
    head = _commit_for(hive, project, goal, link, previous, start)
    return link | {
        "base": base,
        "start": start,
        "since": goal.since or "",
        "checked": goal.commit or "",
        "round": goal.round,
        "pushed": previous,
        "head": head,
        "is_published": False,
    }


def _base_of(project: Repository, goal: Goal) -> str:
    """The branch on `origin` that the goal's base stands for."""
    if (named := goal.keys.get("base", "").removeprefix("refs/remotes/")).startswith("origin/"):
        with contextlib.suppress(HiveError):  # It may be `origin/HEAD`.
            named = project.git("symbolic-ref", f"refs/remotes/{named}").removeprefix("refs/remotes/")
        return str(named.removeprefix("origin/"))
    if not goal.into:
        raise HiveError(
            f"goal {goal.id} started on no branch", fix="write `base: origin/BRANCH` in its file, and revise it"
        )
    tracked = project.git("for-each-ref", "--format=%(upstream)", f"refs/heads/{goal.into}")
    return tracked.removeprefix("refs/remotes/origin/") if tracked.startswith("refs/remotes/origin/") else goal.into


def _new_link(goal: Goal, first: str, taken: dict[str, str]) -> PullLink:
    """Another hive may have a branch of this name there, or an earlier pull request of this goal."""
    names = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    branch = next(name for name in names if name not in taken and not (goal.pull and name == goal.pull["branch"]))
    return PullLink(
        branch=branch,
        state="open",
        number=None,
        url=None,
        merged_as=None,
        handled=[],
        ci_rounds={},
        revisions=0,
        causes=[],
        round=0,
        base="",
        checked="",
        since="",
        start="",
        head="",
        pushed=None,
        is_published=False,
    )


def _previous(connection: Connection, goal: Goal, link: PullLink, tip: str | None) -> str | None:
    """The commit that this round follows. The checked tree would undo someone else's, unless the team has merged it."""
    if not tip:
        return None
    tip = connection.origin.fetch(link["branch"], tip)
    if tip in (link["pushed"], link["head"]) or connection.project.contains(goal.commit or "", tip):
        return tip
    merge = shlex.quote(f"Run `git merge {feedback.as_merge(connection.project, link['checked'], tip)}`.")
    text = f"{link['branch']} on `origin` has commits by someone else, so goal {goal.id} is not pushed"
    raise HiveError(text, fix=f"have its team take them in: {command_for('revise', goal)} {merge}")


def _start_of(hive: Parts, connection: Connection, goal: Goal, base: str, base_tip: str) -> str:
    """The commit on the remote's base that has the files which the goal's change starts from."""
    project, since = connection.project, goal.since or ""
    if project.contains(base_tip, since):
        return since
    if not (earlier := _results_in(hive, project, goal, base_tip)):
        push = project.command(f"push origin {shlex.quote(f'{goal.into or since}:{base}')}")
        raise HiveError(
            f"goal {goal.id} starts from commits that {base} on `origin` lacks", fix=f"push those first: {push}"
        )
    if waiting := next((one for one in earlier if not one.is_merged), None):
        text = f"goal {goal.id} builds on goal {waiting.id}, which is not merged on the forge"
        if waiting.open_pull or connection.site.settings.pull_requests:
            raise NotYetError(text, fix="its pull request follows once that is")
        raise HiveError(text, fix=f"begin with that: {command_for('pr', waiting)}")
    for one in earlier:
        for commit in filter(None, (one.pull["merged_as"], one.pull["head"]) if one.pull else ()):
            if project.contains(base_tip, commit) and project.tree_of(commit) == project.tree_of(since):
                return commit
    raise feedback.catch_up(hive, connection, goal, base, base_tip)


def _results_in(hive: Parts, project: Repository, goal: Goal, base_tip: str) -> list[Goal]:
    """The goals whose own commits it starts from. On the forge, their work has other commits."""
    if goal.was_taken and goal.is_merged and goal.since == goal.base:
        return [goal]
    earlier = (
        one for name in goal.after if (found := hive.goals.find(name)) for one in (found, *hive.goals.rivals_of(found))
    )
    started = [one for one in earlier if one.repository == goal.repository and one.base and one.tip]
    shared = [(one, project.merge_base(one.tip or "", goal.since or "") or "") for one in started]
    return [
        one
        for one, commit in shared
        if commit and not project.contains(one.base or "", commit) and not project.contains(base_tip, commit)
    ]


def _commit_for(hive: Parts, project: Repository, goal: Goal, link: PullLink, previous: str | None, start: str) -> str:
    tree, author = project.tree_of(goal.commit or ""), None if project.knows_user() else HUMAN
    if not previous:
        return project.commit_tree(tree, [start], commit_message.for_goal(hive, goal), author)
    parents = [previous] if project.contains(previous, start) else [previous, start]
    # After a failure of CI even an empty commit is pushed: if the team blames a flaky test, that runs it again.
    if parents == [previous] and tree == project.tree_of(previous) and not feedback.has_failed(link, previous):
        return previous
    return project.commit_tree(tree, parents, commit_message.for_round(hive, goal, link["causes"]), author)


def _answer(hive: Parts, connection: Connection, goal: Goal, link: PullLink, pull: Pull) -> None:
    if link["is_published"] or not link["pushed"]:
        return
    if not any(one.body.startswith(description.round_mark(link)) for one in connection.forge.comments(pull.number)):
        changed = connection.project.git(
            "diff", "--stat=100", "--no-color", "--no-ext-diff", link["pushed"], link["head"], "--"
        )
        connection.forge.add_comment(pull.number, description.answer(hive, goal, link, changed))
