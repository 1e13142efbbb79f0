"""`STATUS.md`: what `hive status` shows, as a page with links to the files.

Its text follows from the hive's state alone, never from the clock, so that an idle hive has nothing to write.
"""

import contextlib
import os
from collections.abc import Iterator

from hive_harness.base.disk_space import is_disk_full
from hive_harness.base.errors import HiveError
from hive_harness.base.locks import FileLock
from hive_harness.base.markdown import code, inline, link, table
from hive_harness.base.text import change_size, cost_of, counted
from hive_harness.base.times import shown_time
from hive_harness.history.page_file import PageFile
from hive_harness.parts import Parts
from hive_harness.runtime.goals.board import GoalEntry
from hive_harness.runtime.status import AgentStatus, Status, status_with_alerts
from hive_harness.store.alerts import Alert
from hive_harness.store.goal_records import ACCEPTED, CANCELLED
from hive_harness.store.layout import (
    GOALS,
    HUMAN,
    SETTINGS,
    STATUS_PAGES,
    TASKS,
    folder_of,
    identity_of,
    inbox_of,
    memory_of,
)

_PROBLEM, _WHAT = "status-page", "updates of the status page"
_MOST_ALERTS, _LONGEST_ALERT = 200, 1000
_LOCK_TIMEOUT = 2
_GOAL_COLUMNS = "Goal", "Title", "Status", "Check", "Review", "Size", "Cost", "Next"
_AGENT_COLUMNS = "Agent", "Role", "Status", "Provider", "Unread", "Doing", "Files"


def refresh(hive: Parts) -> None:
    """Never with the journal's lock held. A failure becomes an alert: no call may fail for a page."""
    with _reporting(hive), _alone(hive):
        _write(hive, *status_with_alerts(hive))


def status_and_refresh(hive: Parts) -> Status:
    """For `hive status`, which would take twice as long if it worked everything out again."""
    with _alone(hive):
        status, alerts = status_with_alerts(hive)
        with _reporting(hive):
            _write(hive, status, alerts)
    return status


def _reporting(hive: Parts) -> contextlib.AbstractContextManager[None]:
    # A full disk has an alert of its own.
    return contextlib.suppress(OSError) if is_disk_full(hive.root) else hive.problems.reporting(_PROBLEM, _WHAT)


@contextlib.contextmanager
def _alone(hive: Parts) -> Iterator[None]:
    """So that an older look cannot overwrite a newer one. A holder that hangs is no reason to hang too."""
    hive.layout.make_run()
    is_held = (lock := FileLock(hive.layout.run / "status-page.lock")).acquire(_LOCK_TIMEOUT)
    try:
        yield
    finally:
        if is_held:
            lock.release()


def _write(hive: Parts, status: Status, alerts: list[Alert]) -> None:
    if not os.path.lexists(hive.layout.path(SETTINGS)):  # A hive that is being deleted must not grow back.
        return
    # If this write works, it ends whatever held up the last one.
    before = hive.problems.all()
    hive.problems.clear(_PROBLEM)
    ended = set(before) - set(hive.problems.all())
    if not PageFile(hive.layout).write(_page(hive, status, [alert for alert in alerts if alert not in ended])):
        raise HiveError(f"{' and '.join(STATUS_PAGES)} are both files of yours", fix="rename one")


def _page(hive: Parts, status: Status, alerts: list[Alert]) -> str:
    state = "up" if status["supervisor"] else "down, so no agent is woken; `hive up --detach` starts it"
    blocks = ["# Status", f"The supervisor is {state}."]
    if status["unread"]:
        blocks.append(f"You have {link(counted(status['unread'], 'unread message'), inbox_of(HUMAN))}: `hive inbox`")
    lines = [_alert(hive, alert) for alert in alerts[:_MOST_ALERTS]]
    blocks += ["## Alerts", "\n".join(lines) or "None.", _more(len(alerts) - _MOST_ALERTS, "hive status")]

    goals = [_goal(hive, goal) for goal in status["goals"]]
    on_board = sum(count for name, count in status["goal_counts"].items() if name not in (ACCEPTED, CANCELLED))
    blocks += ["## Goals", table(_GOAL_COLUMNS, goals) if goals else "None."]
    blocks.append(_more(on_board - len(goals), "hive goal list"))

    agents = [_agent(hive, agent) for agent in status["agents"]]
    blocks += ["## Agents", table(_AGENT_COLUMNS, agents) if agents else "None."]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _more(count: int, command: str) -> str:
    return f"And {count:,} more: `{command}`" if count > 0 else ""


def _alert(hive: Parts, alert: Alert) -> str:
    """It starts with a word of ours, since at the start of a line far more is markup."""
    entry = hive.ledger.entry(alert.message) if alert.message else None
    paths = [
        alert.file and os.path.relpath(os.path.join(hive.root, alert.file), hive.root),
        entry and entry.file,
        alert.task and f"{TASKS}/{alert.task}.md",
        alert.goal and f"{GOALS}/{alert.goal}.md",
        alert.agent and identity_of(alert.agent),
    ]
    links = [link(path, path) for path in dict.fromkeys(paths) if path and os.path.lexists(hive.layout.path(path))]
    text, fix = inline(alert.text, _LONGEST_ALERT), code(alert.fix, _LONGEST_ALERT)
    lines = [f"- **{inline(alert.kind)}**: {text}", f"  - Fix: {fix}"]
    return "\n".join([*lines, f"  - See {', '.join(links)}"] if links else lines)


def _goal(hive: Parts, goal: GoalEntry) -> list[str]:
    cost = goal["cost"]
    cells = [
        goal["title"],
        ": ".join(filter(None, [goal["status"], goal["reason"]])),
        goal["check"],
        goal["review"],
        change_size(goal["size"]),
        cost_of(cost) if cost["turns"] else "",
        goal["next"],
    ]
    return [link(goal["id"], os.path.relpath(goal["file"], hive.root)), *(inline(cell or "") for cell in cells)]


def _agent(hive: Parts, agent: AgentStatus) -> list[str]:
    key, doing = agent["id"], agent["doing"]
    if agent["status"] == "waiting" and not ((state := hive.activity.of(key)).turn and agent["pid"]):
        # `hive status` counts the seconds down.
        doing = f"tries again at {shown_time(state.not_before)}: {state.last_error}" if state.not_before else ""
    provider = f"{agent['fallback']} (fallback)" if agent["fallback"] else agent["provider"]
    files = {"memory": memory_of(key), "inbox": inbox_of(key), "turns": f"{folder_of(key)}/turns"}
    return [
        link(key, identity_of(key)),
        inline(agent["role"]),
        agent["status"],
        inline(f"{provider} on {agent['node']}" if agent["node"] else provider),
        str(agent["unread"]),
        inline(doing or ""),
        ", ".join(f"[{name}]({path})" for name, path in files.items() if os.path.lexists(hive.layout.path(path))),
    ]
