"""The words of a pull request: its description, its receipt, and the answer to each round.

What an agent wrote stands in a quote, where it can mention nobody, close nothing and pass for no finding of ours.
"""

import re
import zlib
from collections import Counter, defaultdict

from hive_harness.base import markdown
from hive_harness.base.text import change_size, clip, cost_and_usage, counted, fenced, printable
from hive_harness.parts import Parts
from hive_harness.runtime.goals import report, verdict
from hive_harness.runtime.goals.commit_message import without_commands
from hive_harness.store.goal_records import Goal, PullLink
from hive_harness.store.layout import HUMAN
from hive_harness.work.repository import Repository

_MARK = "<!-- hive-harness:"
_RECEIPT = re.compile(rf"{_MARK} receipt (\w+) -->.*?(?:{_MARK} end -->|\Z)", re.DOTALL)
_TEMPLATE = re.compile(r"(?:(\.github|\.gitea|docs)/)?pull_request_template(\.md|\.txt)?", re.IGNORECASE)
_HEADING = r"^(?:#{1,6} +|\*\*)\W*(?:%s)\b.*\n(?:\s*<!--(?s:.*?)-->[ \t]*\n)*"
_FOR_THE_CHANGE = re.compile(_HEADING % "summary|descri\\w+|what|changes?|proposed|overview|purpose", re.I | re.M)
_FOR_THE_CHECK = re.compile(_HEADING % "(?:how.*)?(?:test|verif)\\w*", re.I | re.M)
# HTML, an image, a mention. The character that is put after each has no width.
_ACTIVE = re.compile(r"<(?=[A-Za-z/!?])|!(?=\[)|(?<![A-Za-z0-9])@|&(?=#?\w+;)")
# GitHub takes 65,536 characters in all.
_LONGEST_ANSWER, _LONGEST_TEMPLATE, _LONGEST_QUOTE, _MOST_APPROVALS = 15_000, 15_000, 4000, 20


def is_own(comment: str) -> bool:
    """The token may be the user's own, so the author does not tell."""
    return comment.lstrip().startswith(_MARK)


def round_mark(link: PullLink) -> str:
    return f"{_MARK} round {link['round']} at {link['head']} -->"


def _inert(text: str) -> str:
    return _ACTIVE.sub("\\g<0>\u200b", without_commands(printable(text)))


def _quote(text: str, limit: int = _LONGEST_QUOTE) -> str:
    return "\n".join(f"> {line}".rstrip() for line in _inert(clip(text.strip(), limit)).split("\n"))


def _code(text: str) -> str:
    return markdown.code(_inert(text), 300)


def template_in(project: Repository, commit: str) -> str:
    """That of the base. On the goal's own branch, an agent could have written it."""
    names = project.names("ls-tree", "--full-tree", "--name-only", commit, "--", ".", ".github/", ".gitea/", "docs/")
    if not (found := sorted(filter(_TEMPLATE.fullmatch, names))):
        return ""
    text = project.blob(f"{commit}:{found[0]}").decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return printable(re.sub(r"\A---\n.*?\n---\n", "", text, flags=re.DOTALL))[:_LONGEST_TEMPLATE].strip()


def _verdict(goal: Goal) -> str:
    if goal.check_result == "passed" and goal.check:
        return f"{_code(goal.check)} passed in a clean checkout."
    return "**Unchecked:** no command was run on it."


def _description(hive: Parts, goal: Goal, template: str) -> str:
    """The template keeps all its lines, and no box in it is ticked."""
    change, text = _quote(report.details(hive, goal)["answer"] or goal.title, _LONGEST_ANSWER), f"{template}\n"
    places = [(_FOR_THE_CHECK.search(text), _verdict(goal), len(text)), (_FOR_THE_CHANGE.search(text), change, 0)]
    for at, part in sorted(
        ((found.end() if found else default, part) for found, part, default in places), reverse=True
    ):
        text = f"{text[:at].rstrip()}\n\n{part}\n\n{text[at:].lstrip()}"
    return "\n\n".join([text.strip(), *([f"Closes #{goal.issue['number']}"] if goal.issue else [])])


def _agents(hive: Parts, goal: Goal) -> str:
    """By the log, as a fallback may have stood in for a member's own provider."""
    engines: dict[str, dict[str, None]] = defaultdict(dict)
    with hive.journal.locked():
        for event in hive.journal.log.newest_first():
            if event["seq"] < goal.seq:
                break
            if event["kind"] == "usage" and event["agent"] in goal.members:
                provider, _, model = event["engine"].partition(" ")
                engines[event["agent"]][f"{provider} {event.get('model') or model}".strip()] = None
    for agent in filter(None, map(hive.roster.find, goal.members)):
        if agent.id not in engines and hive.spending.of_agent(agent.id)["turns"]:
            engines[agent.id][f"{agent.provider} {agent.model or ''}".strip()] = None
    return "; ".join(f"{_code(key)} on {', '.join(map(_code, engines[key]))}" for key in goal.members if key in engines)


def _approvals(hive: Parts, goal: Goal) -> list[str]:
    calls = Counter(
        (one.subject, one.decision, one.actor) for one in hive.approvals.decided_for(goal.members, goal.seq)
    )
    lines = [
        f"  - {'denied' if decision == 'deny' else 'allowed'} by the {'operator' if actor == HUMAN else 'harness'}"
        f"{f', {times} times' if times > 1 else ''}: {_code(subject)}"
        for (subject, decision, actor), times in calls.most_common(_MOST_APPROVALS)
    ]
    more = [f"  - and {len(calls) - len(lines)} more"] if len(calls) > len(lines) else []
    return [f"- **Approvals:** {counted(calls.total(), 'call') if calls else 'none were needed'}", *lines, *more]


def _receipt(hive: Parts, goal: Goal, link: PullLink, recorded_in: str) -> str:
    facts = report.details(hive, goal)
    review = f"{goal.review} by {_code(goal.reviewer)}" if goal.reviewer else "none"
    words = verdict.users_words(hive, goal) or [facts["text"]]
    lines = [
        f"- **Request:** goal {_code(goal.id)}" + (f", from #{goal.issue['number']}" if goal.issue else ""),
        f"- **Agents:** {_agents(hive, goal)}",
        f"- **Check:** {_verdict(goal)}",
        f"- **Commit {'checked' if goal.check_result == 'passed' else 'made'}:** `{link['checked']}`",
        f"- **Commit pushed:** {link['head']}, which has the same tree",
        f"- **Review:** {review}",
        f"- **Size:** {change_size(facts['size'])}; tests changed or removed: {len(goal.tests) or 'none'}",
        *_approvals(hive, goal),
        f"- **Cost:** {cost_and_usage(facts['cost'])}",
        f"- **Record:** commit `{recorded_in}` of the hive. There, `hive trace` takes this page's address",
    ]
    quotes = {
        "The request": _quote("\n\nLater:\n\n".join(words)),
        "The review": facts["review_text"] and _quote(facts["review_text"]),
        "The check's last lines": goal.check_output and _quote(fenced(goal.check_output)),
        "Tests changed or removed": goal.tests and _quote(fenced(clip("\n".join(goal.tests), _LONGEST_QUOTE // 2))),
    }
    folds = (f"<details><summary>{name}</summary>\n\n{text}\n\n</details>" for name, text in quotes.items() if text)
    return "\n\n".join(["### Receipt", "\n".join(lines), *folds])


def _signature(text: str) -> str:
    return f"{zlib.crc32(' '.join(text.split()).encode(errors='replace')):08x}"


def body(hive: Parts, goal: Goal, link: PullLink, template: str, recorded_in: str, before: str | None) -> str:
    """Once somebody has edited the text, all of it stays but the receipt. The receipt's mark tells of that."""
    above, below = hive.secrets.mask(_description(hive, goal, template)), ""
    signature = _signature(above)
    if before is not None:
        old = _RECEIPT.search(before)
        theirs, below = (before[: old.start()], before[old.end() :]) if old else (before, "")
        above = above if old and old[1] == _signature(theirs) else theirs.rstrip()
    receipt = hive.secrets.mask(_receipt(hive, goal, link, recorded_in))
    return f"{above}\n\n{_MARK} receipt {signature} -->\n\n{receipt}\n\n{_MARK} end -->{below}"


def answer(hive: Parts, goal: Goal, link: PullLink, changed: str) -> str:
    """The comment that ends a round. `changed` lists the files of its commit."""
    what = f"Pushed {link['head']}" if changed else "No file has changed"
    cause = f", in answer to {markdown.inline(_inert(' and '.join(link['causes'])), 1000)}" if link["causes"] else ""
    said = _quote(report.details(hive, goal)["answer"] or "", _LONGEST_ANSWER)
    parts = [round_mark(link), f"{what}{cause}. {_verdict(goal)}", said]
    return hive.secrets.mask(
        "\n\n".join([*parts, *([fenced(_inert(clip(changed, _LONGEST_QUOTE)))] if changed else [])])
    )
