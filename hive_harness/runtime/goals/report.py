"""All that is known of one goal's result, as data and as the Markdown that goes into its file."""

from hive_harness.base.text import change_size, clip, cost_and_usage, counted, fenced, printable
from hive_harness.parts import Parts
from hive_harness.runtime.goals.board import GoalEntry, entry
from hive_harness.store.goal_records import MOST_SEND_BACKS, Goal

_LONGEST_QUOTE = 20_000


class GoalDetails(GoalEntry):
    text: str
    answer: str | None  # The lead's newest.
    review_text: str | None
    check_command: str | None
    check_output: str  # Its last lines.
    tests: list[str]  # A line for each that was changed or removed.
    left: list[str]  # A line for each place with work that the branch lacks.
    send_backs: int
    rivals: list[GoalEntry]  # The other goals of its `--try`.


def _body(hive: Parts, message_id: str | None) -> str | None:
    found = hive.ledger.entry(message_id)
    return hive.inboxes.archived(found).body.strip() if found else None


def details(hive: Parts, goal: Goal) -> GoalDetails:
    with hive.journal.locked():
        answers = [job.answer for job in hive.ledger.debts(goal.job or "")]
        return {
            **entry(hive, goal),
            "text": hive.goals.text_if_any(goal) or _body(hive, goal.thread) or goal.title,
            "answer": _body(hive, next(iter(answers), None)),
            "review_text": _body(hive, goal.review_mail),
            "check_command": goal.check or goal.keys.get("check"),
            "check_output": goal.check_output,
            "tests": goal.tests,
            "left": goal.left,
            "send_backs": min(goal.send_backs, MOST_SEND_BACKS),
            "rivals": [entry(hive, rival) for rival in hive.goals.rivals_of(goal)],
        }


def markdown(hive: Parts, goal: Goal) -> str:
    """What agents and programs wrote is fenced, so that none of it can pass for the harness's finding."""
    facts = details(hive, goal)
    lines = [
        f"- Check: {facts['check'] or 'not run'}",
        f"- Review: {facts['review'] or 'none'}",
        f"- Size: {change_size(facts['size']) or 'no change'}",
        f"- Cost: {cost_and_usage(facts['cost'])}",
        *([f"- Sent back: {counted(facts['send_backs'], 'time')}"] if facts["send_backs"] else []),
        *([] if facts["tests"] else ["- Tests changed or removed: none"]),
    ]
    check = f"$ {facts['check_command']}\n{facts['check_output']}" if facts["check"] in ("passed", "failed") else ""
    quotes = {
        "The lead's answer": facts["answer"],
        "The review": facts["review_text"],
        "The check's last lines": check,
        "Tests changed or removed": "\n".join(facts["tests"]),
        "Work that is not on the branch": "\n".join(facts["left"]),
    }
    sections = (f"### {name}\n\n{fenced(clip(text.strip(), _LONGEST_QUOTE))}" for name, text in quotes.items() if text)
    return printable("\n\n".join(["## Report", "\n".join(lines), *sections]))
