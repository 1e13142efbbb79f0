"""What comes back from a pull request. All that one poll finds is one revision, and is logged as handled with it."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.text import fenced, one_line, printable
from hive_harness.forges import CiResult, Comment, Pull, Review
from hive_harness.parts import Parts
from hive_harness.prompt import fill
from hive_harness.runtime.forge.connection import Connection
from hive_harness.runtime.forge.issues import quoted, within
from hive_harness.runtime.goals import orders, verdict
from hive_harness.runtime.goals.steps import NotYetError
from hive_harness.runtime.goals.taken import mark_accepted
from hive_harness.store.goal_records import FAILED, ON_THE_BOARD, READY, WAITING, Goal, PullLink, Revision
from hive_harness.store.layout import HARNESS
from hive_harness.work import checkouts
from hive_harness.work.goals import command_for
from hive_harness.work.repository import Repository

MOST_CI_ROUNDS = 3
# A bot may ask for changes after each push, and a check may have a new name each time.
MOST_REVISIONS = 10
_LOG_LINES, _LONGEST_LOG, _LONGEST_COMMENT, _ROOM_FOR_COMMENTS, _ROOM = 120, 12_000, 10_000, 50_000, 150_000


class _Item(NamedTuple):
    key: str  # By which it is known as handled.
    cause: str  # A few words.
    request: str


def require_own(link: PullLink, pull: Pull) -> Pull:
    """After `origin` was changed, the number may be that of a stranger's. Gitea renames the branch of a closed one."""
    if pull.branch != link["branch"] and pull.url != link["url"]:
        raise HiveError(
            f"{pull.url} is not the pull request {link['url']}", fix="point `origin` at that repository again"
        )
    return pull


def conclude(hive: Parts, connection: Connection, goal: Goal, pull: Pull) -> None:
    """For one that was merged or closed. Ancestry would not show a squash or a rebase, so the forge's word counts."""
    if not goal.pull:
        return
    link = goal.pull | {"state": require_own(goal.pull, pull).state, "number": pull.number, "url": pull.url}
    link["merged_as"] = pull.merge_commit
    if pull.state == "merged":
        with contextlib.suppress(HiveError):  # For the goals that come after it. Its base may be deleted by now.
            connection.origin.fetch(pull.base, pull.merge_commit)
    with hive.journal.action():
        goal = hive.goals.named(goal.id)
        if pull.state == "merged":
            mark_accepted(hive, goal, f"{pull.url} was merged", pull=link, taken_as=pull.merge_commit)
        elif goal.status in ON_THE_BOARD:
            hive.goals.cancel(goal, f"{pull.url} was closed", HARNESS, pull=link)
        if hive.goals.named(goal.id).open_pull:
            hive.goals.update(goal, "goal_changed", f"had the pull request {pull.url}, now {pull.state}", pull=link)


def has_failed(link: PullLink, commit: str) -> bool:
    return any(key.startswith(f"ci {commit} ") for key in link["handled"])


def as_merge(project: Repository, ours: str, theirs: str) -> str:
    """A commit for the team to merge. `theirs` has the work of `ours` as other commits, which git cannot know."""
    message = "Take in the commits from the forge\n"
    return project.git("commit-tree", f"-p{ours}", f"-p{theirs}", f"{theirs}^{{tree}}", stdin=message)


def catch_up(hive: Parts, connection: Connection, goal: Goal, base: str, tip: str) -> HiveError:
    """For a goal that builds on one that was squashed or rebased there. Gives what to raise."""
    merge = as_merge(connection.project, goal.since or "", tip)
    text = f"goal {goal.id} builds on work that {base} on `origin` has as other commits"
    if goal.upstream and connection.project.contains(tip, goal.upstream):  # It was asked before.
        return HiveError(text, fix=f"{command_for('revise', goal)} 'Run `git merge {merge}`.'")
    request = fill("forge_catch_up", base=base, how=fill("forge_merge", commit=merge, branch=goal.branch))
    _revise(hive, goal, request, upstream=tip)
    return NotYetError(text, fix="it has gone back to its team, to merge those; try again when it is ready")


def _revise(hive: Parts, goal: Goal, request: str, **facts: Any) -> None:
    with hive.journal.locked():
        if hive.goals.named(goal.id) == goal:  # An order of the user's comes first. The next poll finds this again.
            orders.revise(hive, goal, Revision(HARNESS, request), **facts)


def is_listening(goal: Goal) -> bool:
    """While its team is at work, or its result is not pushed, all that arrives is left for a later poll."""
    return goal.status == FAILED or (goal.is_published and (goal.status == READY or bool(goal.held)))


def follow(hive: Parts, connection: Connection, goal: Goal, link: PullLink, pull: Pull, base_tip: str) -> None:
    """A goal that has failed is woken only by a person's review."""
    items = list(_reviews(connection, link, require_own(link, pull)))
    # Just after a push, the forge may still give the commit before.
    is_current = pull.head == link["head"] or not connection.project.contains(link["head"], pull.head)
    if not is_current or (goal.status == FAILED and not items):
        return
    results = connection.forge.ci_results(pull.head)
    failed = {one.name: one for one in results if one.state == "failed"}
    new = [one for name, one in failed.items() if _key_of(pull, one) not in link["handled"]]
    passed = {one.name for one in results if one.state == "passed"}
    rounds = link["ci_rounds"]
    # No results yet is not green, and nor is a check that has yet to begin.
    if rounds and not items and passed.issuperset([*rounds, *(one.name for one in results)]) and not failed:
        _note_green(hive, goal, link)
        return
    if not items and (spent := [one for one in new if rounds.get(one.name, 0) >= MOST_CI_ROUNDS]):
        why = f"CI's `{one_line(spent[0].name, 80)}` still fails after {MOST_CI_ROUNDS} rounds, on {pull.url}"
        _hold(hive, goal, why, MOST_CI_ROUNDS)
        return
    items += _conflict(hive, connection, goal, link, pull, base_tip)
    if not (items or new):
        return
    if link["revisions"] >= MOST_REVISIONS and goal.status != FAILED:
        _hold(hive, goal, f"{pull.url} needs more work after {MOST_REVISIONS} rounds", MOST_REVISIONS)
        return
    items += [_failure(connection, pull, one) for one in new]  # Last: what does not fit fails again, and comes back.
    facts = link | {
        "revisions": link["revisions"] + 1,
        "causes": [item.cause for item in items],
        "handled": [*link["handled"], *(item.key for item in items)],
        "ci_rounds": rounds | {one.name: rounds.get(one.name, 0) + 1 for one in new},
    }
    parts = [*_others_commits(connection, goal, link, pull), *(item.request for item in items)]
    request = fill(
        "forge_revision", causes=one_line(", ".join(facts["causes"])), url=pull.url, parts=within(parts, _ROOM)
    )
    _revise(hive, goal, request, pull=facts, upstream=connection.origin.fetch(pull.base, base_tip))


def _key_of(pull: Pull, result: CiResult) -> str:
    """Not its URL or id: a check that is run again has new ones."""
    return f"ci {pull.head} {result.name}"


def _note_green(hive: Parts, goal: Goal, link: PullLink) -> None:
    with hive.journal.locked():
        if hive.goals.named(goal.id) == goal:
            facts: dict[str, Any] = {"pull": link | {"ci_rounds": {}}, "held": None, "status": READY, "reason": None}
            hive.goals.update(goal, "goal_changed", "passes CI", **facts)


def _hold(hive: Parts, goal: Goal, why: str, more: int) -> None:
    why += f"; {command_for('revise', goal)} TEXT, or for {more} more, {command_for('retry', goal)}"
    with hive.journal.locked():
        if hive.goals.named(goal.id) == goal and not goal.held:
            hive.goals.update(goal, "goal_changed", f"waits: {why}", held=why, status=WAITING, reason=why)


def _failure(connection: Connection, pull: Pull, result: CiResult) -> _Item:
    name, log = one_line(result.name, 80), connection.forge.ci_log(pull.head, result)
    tail = "\n".join(printable(log).splitlines()[-_LOG_LINES:])[-_LONGEST_LOG:]
    report = "\n".join(filter(None, [f"Check: {result.name}", result.url and f"Page: {result.url}", result.summary]))
    request = fill(
        "forge_ci",
        report=quoted("A check of its CI has failed:", report, _LONGEST_COMMENT),
        log=quoted("The end of its log:", tail, _LONGEST_LOG) if tail.strip() else fill("forge_no_log"),
    )
    return _Item(_key_of(pull, result), f"the failed check `{name}`", request)


def _reviews(connection: Connection, link: PullLink, pull: Pull) -> Iterator[_Item]:
    reviews = connection.forge.reviews(pull.number)
    for place, review in enumerate(reviews):
        # Nobody can ask for changes on their own pull request, and with the user's token it is the user's.
        asks = review.verdict == "changes" or (review.verdict == "comment" and review.author == pull.author)
        is_withdrawn = any((one.author, one.verdict) == (review.author, "approved") for one in reviews[place:])
        if (
            asks
            and not is_withdrawn
            and _review_key(review) not in link["handled"]
            and connection.trusts(review.author)
        ):
            comments = [
                one for one in connection.forge.review_comments(pull.number, review) if one.author == review.author
            ]
            if comments or review.verdict == "changes":
                yield _review(review, comments)


def _review_key(review: Review) -> str:
    return f"review {review.id}"


def _review(review: Review, comments: list[Comment]) -> _Item:
    def place_of(comment: Comment) -> str:
        line = f":{comment.line}" if comment.line else ""
        return f"{comment.path}{line}{', as it was before the change' * comment.is_on_old_side}"

    quotes = [quoted(f"{review.author} asks for changes:", review.body or "(no summary)", _LONGEST_COMMENT)]
    quotes += [quoted(f"{one.author}, on {place_of(one)}:", one.body, _LONGEST_COMMENT) for one in comments]
    return _Item(
        _review_key(review), f"the review by {one_line(review.author, 60)}", within(quotes, _ROOM_FOR_COMMENTS)
    )


def _others_commits(connection: Connection, goal: Goal, link: PullLink, pull: Pull) -> list[str]:
    """Such as a reviewer's suggestion. Unless the team merges them, its next round cannot be pushed."""
    if pull.head == link["head"]:
        return []
    merge = as_merge(connection.project, link["checked"], connection.origin.fetch(link["branch"], pull.head))
    return [fill("forge_others_commits", how=fill("forge_merge", commit=merge, branch=goal.branch))]


def _conflict(hive: Parts, connection: Connection, goal: Goal, link: PullLink, pull: Pull, tip: str) -> list[_Item]:
    """Found here, and not asked of the forge: its answer may not be computed yet, and costs a request for each."""
    if (key := f"conflict {tip}") in link["handled"] or tip == link["start"]:
        return []
    tip, head = connection.origin.fetch(pull.base, tip), connection.origin.fetch(link["branch"], pull.head)
    if not (paths := _conflicting(_Merge(hive, connection.project, goal.id), head, tip)):
        return []
    # If the goal began from an earlier one, the base has that work as other commits.
    commit = tip if link["start"] == link["since"] else as_merge(connection.project, link["since"], tip)
    how = fill("forge_merge", commit=commit, branch=goal.branch)
    request = fill("forge_conflict", base=pull.base, paths=fenced(printable("\n".join(paths[:100]))), how=how)
    return [_Item(key, f"the conflict with {pull.base}", request)]


class _Merge(NamedTuple):
    hive: Parts
    project: Repository
    goal: str


@functools.lru_cache(1000)
def _conflicting(merge: _Merge, head: str, tip: str) -> list[str]:
    hive, project, goal_id = merge
    ours, theirs = project.changed_files(f"{tip}...{head}"), project.changed_files(f"{head}...{tip}")
    folders = [{str(folder) for name in side for folder in PurePosixPath(name).parents} for side in (ours, theirs)]
    if not (ours & (theirs | folders[1]) or theirs & folders[0]):
        return []
    confine = verdict.confinement_of(hive, hive.goals.named(goal_id))
    with checkouts.scratch(hive.layout, project, tip, confine) as scratch:
        return scratch.conflicts_of("merge", "--no-ff", "--no-commit", head)
