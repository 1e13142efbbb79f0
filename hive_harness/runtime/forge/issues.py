"""Make a goal of an issue, and cancel it when the issue is withdrawn. No outsider's comment gets into one."""

from collections.abc import Iterable

from hive_harness.base.errors import HiveError
from hive_harness.base.text import clip, fenced, one_line, printable, well_formed
from hive_harness.forges import Comment, Issue, NotFoundError
from hive_harness.parts import Parts
from hive_harness.prompt import fill
from hive_harness.runtime.forge.connection import Connection
from hive_harness.runtime.forge.description import is_own
from hive_harness.store.goal_records import ON_THE_BOARD, READY, Goal, IssueLink
from hive_harness.store.layout import HARNESS

_LONGEST_BODY, _LONGEST_COMMENT, _ROOM_FOR_COMMENTS = 70_000, 20_000, 80_000


def quoted(heading: str, text: str, limit: int) -> str:
    return f"{one_line(heading, 500)}\n\n{fenced(clip(printable(text).strip(), limit))}"


def within(quotes: Iterable[str], room: int) -> str:
    """Whole quotes, as a cut one would leave its fence open."""
    kept, left_out = [], 0
    for quote in quotes:
        if len(quote) <= room:
            kept.append(quote)
            room -= len(quote)
        else:
            left_out += 1
    return "\n\n".join([*kept, *([f"{left_out} more did not fit here."] if left_out else [])])


def _text_of(connection: Connection, issue: Issue) -> str:
    def counts(comment: Comment) -> bool:
        return not is_own(comment.body) and connection.trusts(comment.author)

    comments = filter(counts, connection.forge.comments(issue.number))
    quotes = (quoted(f"{one.author} commented:", one.body, _LONGEST_COMMENT) for one in comments)
    return fill(
        "forge_issue",
        title=one_line(well_formed(issue.title).lstrip("#- ")) or f"Issue {issue.number}",
        url=one_line(issue.url, 500),
        issue=quoted(f"{issue.author or 'A deleted account'} wrote:", f"{issue.title}\n\n{issue.body}", _LONGEST_BODY),
        comments=within(quotes, _ROOM_FOR_COMMENTS),
    ).strip()


def _link_to(issue: Issue, label: str | None) -> IssueLink:
    return {"key": issue.key, "number": issue.number, "url": issue.url, "label": label, "is_wanted": True}


def read(hive: Parts, connection: Connection, number: int, users_words: str) -> tuple[str, IssueLink]:
    """For `hive goal add --issue`, by which the user takes up the issue as it stands. Gives the goal's text."""
    try:
        issue = connection.forge.issue(number)
    except NotFoundError as error:
        fix = f"check the number; or {error.fix}"
        raise HiveError(f"{connection.repository} has no issue {number}", fix=fix) from None
    if not issue.is_open:
        raise HiveError(f"{issue.url} is closed", fix="reopen it first")
    if earlier := next((one for one in hive.goals.of_issue(issue.key) if one.status in ON_THE_BOARD), None):
        raise HiveError(f"{issue.url} is goal {earlier.id} already", fix="revise that one, or cancel it first")
    return "\n\n".join(filter(None, [_text_of(connection, issue), users_words.strip()])), _link_to(issue, None)


def is_taken_up(connection: Connection, issue: Issue, label: str) -> bool:
    """An outsider's text counts only as it stood when a trusted account labelled it. A template can label it too."""
    if connection.trusts(issue.author):
        return True
    found = connection.forge.labelling(issue, label)
    return bool(found and connection.trusts(found.author) and not connection.forge.was_edited_since(issue, found.at))


def take(hive: Parts, connection: Connection, issue: Issue) -> None:
    """Whatever is wrong with the project, the goal is added, and then waits with that cause."""
    text, link = _text_of(connection, issue), _link_to(issue, connection.site.settings.label)
    with hive.journal.change() as change:
        if not hive.goals.of_issue(issue.key):
            hive.goals.add(change, {"project": connection.site.project}, text, HARNESS, issue=link)


def follow(hive: Parts, connection: Connection, goal: Goal, link: IssueLink) -> None:
    """Only once, so that the user can still revise a goal whose issue is closed."""
    try:
        issue = connection.forge.issue(link["number"])
    except NotFoundError:  # The repository itself was found just now.
        issue = None
    if not issue or issue.key != link["key"]:
        why = "is gone"
    elif not issue.is_open:
        why = "was closed"
    elif link["label"] and link["label"].casefold() not in map(str.casefold, issue.labels):
        why = f"has lost the label {link['label']}"
    else:
        return
    if (number := goal.open_pull) and connection.forge.pull(number).state != "open":
        return  # Its merge has closed the issue, and the next poll finds that.
    with hive.journal.locked():
        goal, link = hive.goals.named(goal.id), link | {"is_wanted": False}
        if goal.status in ON_THE_BOARD and goal.status != READY and not goal.ending:
            hive.goals.cancel(goal, f"its issue {why}", HARNESS, issue=link)
        else:
            hive.goals.update(goal, "goal_changed", f"stays as it is, though its issue {why}", issue=link)
