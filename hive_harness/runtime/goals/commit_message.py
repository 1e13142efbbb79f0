"""The message of a commit that takes a goal into the user's history, here or on a forge."""

import re
from collections.abc import Sequence

from hive_harness.base.text import clip, one_line, printable
from hive_harness.parts import Parts
from hive_harness.runtime.goals import report, verdict
from hive_harness.store.goal_records import Goal
from hive_harness.work.goal_branches import TRAILER

_LONGEST_SUBJECT, _LONGEST_PART = 100, 3000
_CLOSES = re.compile(r"\b((?:clos|resolv)e[sd]?|fix(?:e[sd])?|reopen(?:s|ed)?)(:?\s+)(?=\S*[#!]\d|GH-\d|https?:)", re.I)
_SKIPS_CI = re.compile(r"\[((?:skip|no)[ -](?:ci|actions)|(?:ci|actions)[ -]skip)\]|^skip-checks:", re.I | re.M)


def without_commands(text: str) -> str:
    """A forge acts on some words: `fixes #12` closes that issue, and `[skip ci]` keeps CI from running."""
    return _SKIPS_CI.sub(lambda found: f"({found[1] or 'skip checks'})", _CLOSES.sub(r"\1\2issue ", text))


def for_goal(hive: Parts, goal: Goal) -> str:
    """What was asked, what was done, and how it was checked. An issue is named, and not quoted."""
    facts = report.details(hive, goal)
    first, _, rest = facts["text"].partition("\n")
    asked = rest if one_line(first.lstrip("# ")) == one_line(goal.title, _LONGEST_SUBJECT) else facts["text"]
    users = [f"For {goal.issue['url']}" if goal.issue else asked, *verdict.users_words(hive, goal)[1:]]
    return _message(hive, goal, without_commands(goal.title) if goal.issue else goal.title, users)


def for_round(hive: Parts, goal: Goal, causes: Sequence[str]) -> str:
    """For a later commit of a pull request."""
    words = [] if causes else verdict.users_words(hive, goal)[1:][-1:]
    subject = f"Address {' and '.join(causes)}" if causes else f"Revise: {goal.title}"
    return _message(hive, goal, without_commands(subject), words)


def _message(hive: Parts, goal: Goal, subject: str, users_words: list[str]) -> str:
    """The trailer comes last, where git reads it."""
    has_passed = goal.check_result == "passed" and goal.check
    checked = f"Checked with `{one_line(goal.check or '')}`." if has_passed else "Unchecked."
    checked += " Approved by the team's reviewer." if goal.review == verdict.APPROVED else ""
    answer = without_commands(report.details(hive, goal)["answer"] or "")
    parts = map(hive.secrets.mask, [one_line(subject, _LONGEST_SUBJECT), *users_words, answer, checked])
    # Git ends a message at a line of three dashes, when it reads trailers or a patch.
    body = "\n\n".join(filter(None, (clip(part.strip(), _LONGEST_PART) for part in parts))).replace("\n---", "\n ---")
    return f"{printable(body)}\n\n{TRAILER}: {goal.id}\n"
