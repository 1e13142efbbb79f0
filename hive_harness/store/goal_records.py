"""Each goal as the log tells it. A goal's file says what the user wants; this says what has become of that."""

import functools
import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, cast, get_args

import orjson

from hive_harness.store.budgets import Limit
from hive_harness.store.events import Event, GoalEvent, GoalEventKind
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN

STATUSES = "queued", "working", "waiting", "ready", "failed", "cancelled", "accepted"
QUEUED, WORKING, WAITING, READY, FAILED, CANCELLED, ACCEPTED = STATUSES
UNFINISHED = QUEUED, WORKING, WAITING
ON_THE_BOARD = *UNFINISHED, READY, FAILED
"""Those that the user has yet to take or drop."""
DEFAULT_TEAM = "dev"
MOST_SEND_BACKS = 3
_MOST_FORERUNNERS = 400


class Revision(NamedTuple):
    sender: str
    text: str


class IssueLink(TypedDict):
    key: str
    number: int
    url: str
    label: str | None  # The one that it was taken for.
    is_wanted: bool  # It has not been seen closed, or without that label.


class PullLink(TypedDict):
    branch: str  # On the remote.
    state: str  # `open`, `merged` or `closed`. It is `open` from before the first push.
    number: int | None
    url: str | None
    merged_as: str | None  # The commit that the forge made of it.
    handled: list[str]  # A key for each review, failure and conflict that has become a revision.
    ci_rounds: dict[str, int]  # By check, since CI was last green.
    revisions: int  # Those that came from there, since it was opened or tried again.
    causes: list[str]  # Of the revision that is yet to be answered there.

    round: int  # The goal's. The fields below are about that round.
    base: str
    checked: str  # The goal's `commit`.
    since: str  # The goal's `since`.
    start: str  # The commit on the remote's base that has the files of `since`.
    head: str  # The commit to push, which has the files of `checked`.
    pushed: str | None  # The one that the remote's branch was last known to have.
    is_published: bool  # The push, the text and the answer are all done.


class Goal(NamedTuple):
    """Never changed in place, so its empty lists and maps can be shared."""

    id: str
    file: str = ""  # Its path in `hive/`.
    seq: int = 0  # Of the event that added it.
    changed_at: int = 0  # Epoch ms at which it got its status.
    title: str = ""
    keys: dict[str, Any] = {}  # The user's, with the defaults of its project.
    consent: list[str] = []  # What the user has allowed its team's templates to set.
    tries: str | None = None  # For a goal of `--try`: the first of those that share its text.
    is_run: bool = False  # It stands for a `hive run`, which the scheduler leaves alone.
    is_deleted: bool = False  # Its file is gone.

    status: str = QUEUED
    reason: str | None = None
    problem: str | None = None  # What is wrong with its file, or with what that names.
    fault: str | None = None  # Why the harness's last step for it failed. That step is tried again.
    ending: list[str | None] | None = None  # The status and reason that it gets once its team is gone.
    round: int = 0  # Rises with each order of the user's. A step that began before one is void.
    revisions: list[list[str]] = []  # Each `Revision` that the lead has yet to get.

    cwd: str | None = None  # This and the next five are set when it first starts.
    repository: str | None = None  # The shared git folder.
    key: str | None = None  # Its members' ids start with this.
    branch: str | None = None
    base: str | None = None  # The commit that it started from.
    into: str | None = None  # The user's branch.

    has_team: bool = False  # Its members exist, and are not archived.
    is_set_up: bool = False  # Its branch has been made, and the lead has a job.
    members: list[str] = []
    lead: str | None = None
    reviewer: str | None = None
    given: dict[str, str] = {}  # The settings that they have from its keys.
    check: str | None = None  # The command in force, which may also come from the lead's template or `hive.toml`.
    thread: str | None = None
    job: str | None = None  # The lead's newest.
    send_backs: int = 0

    commit: str | None = None  # The one that was checked. The fields down to `review` are about it.
    since: str | None = None  # The commit that its change is measured from.
    size: dict[str, int] | None = None
    first_path: str | None = None  # Of those that it changes, if that is UTF-8. A commit that takes it has this.
    tests: list[str] = []  # A line for each that was changed or removed.
    check_result: str | None = None  # `passed`, `failed` or `unchecked`.
    check_output: str = ""
    review_job: str | None = None
    review: str | None = None  # `approved`, `changes` or `no verdict`.
    review_mail: str | None = None
    landing: str | None = None  # The commit that `hive goal accept` is about to put on the user's branch.

    tip: str | None = None  # Its branch when it ended.
    left: list[str] = []  # A line for each place with work that its branch lacks.
    cost: dict[str, Any] | None = None  # When it ended.
    was_taken: bool = False  # Its base is an earlier result of its own, which the user has accepted.
    taken_as: str | None = None  # The commit that `hive goal accept` made, or the forge.

    issue: IssueLink | None = None
    pull: PullLink | None = None  # Its newest.
    upstream: str | None = None  # The remote's base, when its team was last told of that.
    held: str | None = None  # Why it waits though it has a verdict: its pull request keeps coming back.

    @property
    def open_pull(self) -> int | None:
        return self.pull["number"] if self.pull and self.pull["state"] == "open" else None

    @property
    def is_merged(self) -> bool:
        return bool(self.pull and self.pull["state"] == "merged")

    @property
    def is_published(self) -> bool:
        """Whether its open pull request has its newest result."""
        link = self.pull if self.open_pull else None
        return bool(link and link["is_published"] and (link["checked"], link["round"]) == (self.commit, self.round))

    @property
    def is_unfinished(self) -> bool:
        return self.status in UNFINISHED

    @property
    def budget(self) -> tuple[Limit, ...]:
        return tuple(map(Limit._make, self.keys.get("budget", ())))

    @property
    def after(self) -> list[str]:
        return list(self.keys.get("after", ()))


NO_VERDICT: dict[str, Any] = {
    **dict.fromkeys(
        ["commit", "since", "size", "first_path", "check_result", "review_job", "review", "review_mail", "landing"]
    ),
    "tests": [],
    "check_output": "",
}
"""The facts that void all that was found about a commit."""

_KINDS = frozenset(get_args(GoalEventKind))
_FIELDS = frozenset(Goal._fields)


@functools.lru_cache(2048)
def _decode(data: bytes) -> Goal:
    values = orjson.loads(data)
    return Goal(**(values if _FIELDS.issuperset(values) else {key: values[key] for key in _FIELDS & values.keys()}))


class GoalsView:
    schema = """
        CREATE TABLE goals (
            id TEXT PRIMARY KEY, seq, changed, is_deleted, status, thread, tries, repository, record,
            issue, pull, priority, is_troubled
        );
        CREATE INDEX goals_by_status ON goals (status, changed);
        CREATE INDEX goals_by_priority ON goals (status, priority, seq);
        CREATE INDEX goals_by_change ON goals (changed);
        CREATE INDEX goals_by_tries ON goals (tries) WHERE tries IS NOT NULL;
        CREATE INDEX goals_by_thread ON goals (thread);
        CREATE INDEX goals_in_trouble ON goals (seq) WHERE is_troubled;
        CREATE INDEX goals_by_issue ON goals (issue) WHERE issue IS NOT NULL;
        CREATE INDEX goals_by_pull ON goals (pull) WHERE pull IS NOT NULL;
        CREATE TABLE goal_members (agent TEXT PRIMARY KEY, goal TEXT, is_retired INTEGER) WITHOUT ROWID;
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        if event["kind"] in _KINDS:
            self._apply(index, cast(GoalEvent, event))
        elif event["kind"] == "agent_added" and event["actor"] == HUMAN:  # The id of a member that was removed.
            index.execute("DELETE FROM goal_members WHERE agent = ?", (event["agent"],))

    def _apply(self, index: sqlite3.Connection, event: GoalEvent) -> None:
        goal_id, facts = event["goal"], event["facts"]
        row = index.execute("SELECT record FROM goals WHERE id = ?", (goal_id,)).fetchone()
        before = orjson.loads(row[0]) if row and event["kind"] != "goal_added" else {"id": goal_id, "seq": event["seq"]}
        record: dict[str, Any] = before | facts | {"title": event["subject"], "status": event["status"]}
        if record["status"] != before.get("status"):
            record["changed_at"] = event["ts"]
        columns = (record.get(name) for name in ("status", "thread", "tries", "repository"))
        values = goal_id, record["seq"], event["seq"], record.get("is_deleted", False), *columns, orjson.dumps(record)
        priority = {"high": 0, "low": 2}.get(record.get("keys", {}).get("priority"), 1)
        is_troubled = record["status"] == WAITING or (record["status"] in UNFINISHED and bool(record.get("problem")))
        links = (record.get("issue") or {}).get("key"), (record.get("pull") or {}).get("state")
        index.execute(
            "REPLACE INTO goals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*values, *links, priority, is_troubled),
        )
        if "has_team" in facts and not record.get("is_run"):
            rows = [(agent_id, goal_id, not facts["has_team"]) for agent_id in record.get("members", ())]
            index.executemany("REPLACE INTO goal_members VALUES (?, ?, ?)", rows)


class GoalRecords:
    def __init__(self, journal: Journal) -> None:
        self._query = journal.query
        self._retired: tuple[object, frozenset[str]] = None, frozenset()

    def find(self, goal_id: str | None) -> Goal | None:
        return next(iter(self._where("id = ?", goal_id)), None)

    def with_status(self, *statuses: str) -> list[Goal]:
        """Oldest first."""
        return self._where("status IN (SELECT value FROM json_each(?)) ORDER BY seq", orjson.dumps(statuses).decode())

    def unfinished(self) -> list[Goal]:
        return self.with_status(*UNFINISHED)

    def newest(self, limit: int, *statuses: str) -> list[Goal]:
        """Those that were changed last, newest first."""
        condition = "status IN (SELECT value FROM json_each(?)) ORDER BY changed DESC LIMIT ?"
        return self._where(condition, orjson.dumps(statuses).decode(), limit)

    def page(self, statuses: Sequence[str], limit: int, skip: int) -> list[Goal]:
        """Queued ones in the order in which they start, and any others newest first."""
        order = "priority, seq" if list(statuses) == [QUEUED] else "changed DESC"
        condition = f"status IN ({', '.join('?' * len(statuses))}) ORDER BY {order} LIMIT ? OFFSET ?"
        return self._where(condition, *statuses, limit, skip)

    def in_trouble(self) -> list[Goal]:
        """Those that wait, or that go on with a broken file. Oldest first."""
        return self._where("is_troubled ORDER BY seq")

    def latest(self, limit: int) -> list[Goal]:
        return self._where("1 ORDER BY changed DESC LIMIT ?", limit)

    def ids(self, *, with_deleted: bool = True) -> set[str]:
        return {row[0] for row in self._query("SELECT id FROM goals WHERE ? OR NOT is_deleted", with_deleted)}

    def with_results(self) -> dict[str, int]:
        """The repositories with a goal that is ready or has failed, each with the number of their newest event."""
        sql = "SELECT repository, max(changed) FROM goals WHERE status IN (?, ?) AND repository NOT NULL GROUP BY 1"
        return {row[0]: row[1] for row in self._query(sql, READY, FAILED)}

    def counts(self) -> dict[str, int]:
        return {row[0]: row[1] for row in self._query("SELECT status, count(*) FROM goals GROUP BY status")}

    def repositories(self) -> list[str]:
        """The shared git folder of each repository that a goal has started in."""
        return [row[0] for row in self._query("SELECT DISTINCT repository FROM goals WHERE repository IS NOT NULL")]

    def rivals_of(self, goal: Goal) -> list[Goal]:
        """The other goals of the same `--try`."""
        return self._where("tries = ? AND id != ? ORDER BY seq", goal.tries, goal.id) if goal.tries else []

    def of_issue(self, key: str) -> list[Goal]:
        return self._where("issue = ? ORDER BY seq", key)

    def has_links(self) -> bool:
        """Whether any goal has had an issue or a pull request."""
        tests = (f"EXISTS (SELECT 1 FROM goals WHERE {column} IS NOT NULL)" for column in ("issue", "pull"))
        return bool(self._query(f"SELECT {' OR '.join(tests)}")[0][0])

    def followed(self) -> list[Goal]:
        """Those that a forge may have news for."""
        on_board = [goal for goal in self.with_status(*ON_THE_BOARD) if goal.issue and goal.issue["is_wanted"]]
        pushed = [goal for goal in self._where("pull = 'open'") if goal.open_pull or goal.status in ON_THE_BOARD]
        return list({goal.id: goal for goal in (*on_board, *pushed)}.values())

    def of_member(self, agent_id: str) -> Goal | None:
        """The goal whose team has, or had, this agent."""
        return next(iter(self._where("id = (SELECT goal FROM goal_members WHERE agent = ?)", agent_id)), None)

    def of_thread(self, conversation: str | None) -> Goal | None:
        return next(iter(self._where("thread = ?", conversation)), None)

    def served_by(self, agent_id: str) -> Goal | None:
        """The unfinished goal that an agent works for, as a member of its team or in a run."""
        if goal := self.of_member(agent_id):
            return goal if goal.is_unfinished else None
        return next((goal for goal in self.with_status(WORKING) if goal.is_run and agent_id in goal.members), None)

    def forerunners(self, agent_id: str) -> list[str]:
        """The members of the goals that have ended in this member's repository, the newest first."""
        own = "SELECT repository FROM goals JOIN goal_members ON goal = id WHERE agent = ?"
        sql = f"SELECT agent FROM goal_members JOIN goals ON goal = id WHERE is_retired AND repository = ({own})"
        return [row[0] for row in self._query(f"{sql} ORDER BY changed DESC LIMIT {_MOST_FORERUNNERS}", agent_id)]

    def retired(self) -> frozenset[str]:
        """The members of the goals that have no team at work. It is the same object for as long as no goal changes."""
        try:
            version = self._query("SELECT max(changed), (SELECT count(*) FROM goal_members) FROM goals")[0][:]
            if version != self._retired[0]:
                found = frozenset(row[0] for row in self._query("SELECT agent FROM goal_members WHERE is_retired"))
                self._retired = version, self._retired[1] if found == self._retired[1] else found
        except OSError:  # On a full disk there may be no index. They are archived too, so this costs only time.
            return frozenset()
        return self._retired[1]

    def _where(self, condition: str, *parameters: object) -> list[Goal]:
        return [_decode(row[0]) for row in self._query(f"SELECT record FROM goals WHERE {condition}", *parameters)]
