"""The supervisor's round over the forges. A fault is an alert, and never changes a goal."""

import contextlib
import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.forges import Issue, UnavailableError
from hive_harness.parts import Parts
from hive_harness.runtime.forge import feedback, issues, publishing
from hive_harness.runtime.forge.connection import Connection, Site, site_named, site_of
from hive_harness.runtime.goals.steps import IsStopping, NotYetError, OvertakenError
from hive_harness.store import forge_settings
from hive_harness.store.alerts import Alert
from hive_harness.store.goal_records import READY, Goal
from hive_harness.store.journal import FrozenError
from hive_harness.store.layout import HARNESS
from hive_harness.work.origin import UnreachableError
from hive_harness.work.shell import StoppedError

_PASSING = UnavailableError, UnreachableError
# Seconds. A short outage must wake nobody.
_TELL_OF_OUTAGE_AFTER = 1800
# A forge may fail on one pull request alone. After this many in a poll, it is taken to be down.
_MOST_FAILED_STEPS = 3


class _RestingError(Exception):
    """What is left of the rate limit is the user's."""


class SitePoller:
    """For one repository. It keeps its connection, and with that the ETags, until the settings change or it fails."""

    def __init__(self, hive: Parts, site: Site, is_stopping: IsStopping) -> None:
        self._hive, self._site, self._is_stopping = hive, site, is_stopping
        self._connection: Connection | None = None
        self._passed_over: dict[int, Issue] = {}
        self._tried: set[tuple[str, int]] = set()
        self._down_since: float | None = None
        self._failed_steps = 0
        self.due_at = 0.0
        self.alerts: list[Alert] = []

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def step(self, goals: list[Goal]) -> None:
        """Poll, if it is time. A goal that has just become ready is pushed at once."""
        is_due = time.monotonic() >= self.due_at
        fresh = [goal for goal in goals if self._is_to_push(goal) and (goal.id, goal.round) not in self._tried]
        if not (is_due or fresh):
            return
        self._tried.update((goal.id, goal.round) for goal in fresh)
        alerts, self._failed_steps = [] if is_due else list(self.alerts), 0
        try:
            self._connection = connection = self._connection or Connection(self._hive, self._site)
            if is_due:
                self._poll(connection, goals, alerts)
            for goal in map(self._hive.goals.named, [goal.id for goal in (goals if is_due else fresh)]):
                if self._is_to_push(goal):
                    with self._one_step(connection, alerts):
                        self._publish(connection, goal)
            if self._failed_steps:
                alerts = self._in_outage(alerts)
            else:
                self._down_since = None
        except (_RestingError, StoppedError, FrozenError):
            alerts = self.alerts
        except _PASSING:
            alerts = self._in_outage(alerts)
        except (HiveError, OSError) as error:
            alerts = [self._alert(error)]
            self.close()  # The token or the remote may be another by the next poll.
        finally:
            self.due_at = time.monotonic() + self._site.settings.poll_interval if is_due else self.due_at
        self.alerts = list(dict.fromkeys(alerts))

    def _publish(self, connection: Connection, goal: Goal) -> None:
        try:
            publishing.publish(self._hive, connection, goal, HARNESS, self._is_stopping)
        except (*_PASSING, StoppedError, FrozenError):
            raise
        except HiveError:
            if self._hive.goals.named(goal.id).status == READY:  # It is no fault that it was cancelled or merged.
                raise

    def _is_to_push(self, goal: Goal) -> bool:
        if goal.status != READY or goal.is_published:
            return False
        link = goal.pull if goal.pull and goal.pull["state"] == "open" else None
        is_owed = bool(link and (link["causes"] or (not link["is_published"] and link["round"] == goal.round)))
        return is_owed or (self._site.settings.pull_requests and not goal.is_run)

    def _in_outage(self, new: list[Alert]) -> list[Alert]:
        """Earlier alerts stay, as it is not known whether they are mended."""
        alerts = [one for one in (*self.alerts, *new) if one.kind != "outage"]
        self._down_since = self._down_since or time.monotonic()
        if time.monotonic() - self._down_since < _TELL_OF_OUTAGE_AFTER:
            return alerts
        text = f"the forge of {self._site} has been out of reach for over {_TELL_OF_OUTAGE_AFTER // 60} minutes"
        return [*alerts, Alert("outage", text, "see `hive doctor`; polling goes on by itself")]

    def _alert(self, error: Exception) -> Alert:
        text, fix = (error.text, error.fix) if isinstance(error, HiveError) else (cause_of(error), "")
        return Alert("forge", self._hive.secrets.mask(f"{self._site}: {text}"), fix or "fix that")

    @contextlib.contextmanager
    def _one_step(self, connection: Connection, alerts: list[Alert]) -> Iterator[None]:
        """The fault of one goal or issue holds up no other."""
        self._require_leave(connection)
        try:
            yield
        except (NotYetError, OvertakenError):
            return
        except _PASSING:
            self._failed_steps += 1
            if self._failed_steps >= _MOST_FAILED_STEPS:
                raise
        except (StoppedError, FrozenError):
            raise
        except HiveError as error:
            alerts.append(self._alert(error))

    def _require_leave(self, connection: Connection) -> None:
        if self._is_stopping() or time.time() < connection.forge.rests_until():
            raise _RestingError

    def _poll(self, connection: Connection, goals: list[Goal], alerts: list[Alert]) -> None:
        hive, forge, label = self._hive, connection.forge, self._site.settings.label
        self._require_leave(connection)
        # First, as it also shows that the token can see the repository. What is then not found is gone.
        pulls, tip_of = {pull.number: pull for pull in forge.open_pulls()}, functools.cache(forge.tip_of)
        for goal in (hive.goals.named(one.id) for one in goals if one.open_pull):  # As it is by its turn.
            if goal.pull and (number := goal.open_pull):
                with self._one_step(connection, alerts):
                    if (pull := pulls.get(number) or forge.pull(number)).state != "open":
                        feedback.conclude(hive, connection, goal, pull)
                    elif feedback.is_listening(goal):
                        feedback.follow(hive, connection, goal, goal.pull, pull, tip_of(pull.base))
        labelled = {issue.key: issue for issue in (forge.labelled_issues(label) if label else ())}
        for goal in goals:
            if (link := goal.issue) and link["is_wanted"] and link["key"] not in labelled:
                with self._one_step(connection, alerts):
                    issues.follow(hive, connection, goal, link)
        self._take(connection, [one for one in labelled.values() if not hive.goals.of_issue(one.key)], alerts)

    def _take(self, connection: Connection, new: list[Issue], alerts: list[Alert]) -> None:
        label = self._site.settings.label
        self._passed_over = {one.number: one for one in new if self._passed_over.get(one.number) == one}
        for issue in (one for one in new if one.number not in self._passed_over):
            with self._one_step(connection, alerts):
                if issues.is_taken_up(connection, issue, label):
                    issues.take(self._hive, connection, issue)
                else:
                    self._passed_over[issue.number] = issue
        if self._passed_over:
            numbers = ", ".join(f"#{number}" for number in sorted(self._passed_over)[:10])
            text = f"no trusted account has labelled these outsiders' issues as they now stand: {numbers}"
            fix = f"read each, and give it the label `{label}` anew, or run hive goal add --issue N"
            alerts.append(self._alert(HiveError(text, fix=fix)))


class Polling:
    def __init__(self, hive: Parts, is_stopping: IsStopping, on_alerts: Callable[[], None]) -> None:
        self._hive, self._is_stopping, self._on_alerts = hive, is_stopping, on_alerts
        self._alerts: list[Alert] | None = None
        self._pollers: dict[Site, SitePoller] = {}

    def step(self) -> float:
        """Gives the seconds until the next poll."""
        sites, alerts = self._sites()
        for site in self._pollers.keys() - sites.keys():
            self._pollers.pop(site).close()
        for site, goals in sites.items():
            self._pollers.setdefault(site, SitePoller(self._hive, site, self._is_stopping)).step(goals)
            alerts += self._pollers[site].alerts
        if alerts != self._alerts:
            self._hive.problems.replace("forge-", alerts)
            self._alerts = alerts
            self._on_alerts()
        return min((poller.due_at for poller in self._pollers.values()), default=math.inf) - time.monotonic()

    def _sites(self) -> tuple[dict[Site, list[Goal]], list[Alert]]:
        """Those with something to ask for, each with its goals."""
        hive, alerts = self._hive, []
        sites: dict[Site, list[Goal]] = defaultdict(list)
        for name, table in forge_settings.tables_in(hive.settings.current().projects).items():
            try:
                if forge_settings.names_forge(table) and (site := site_named(hive, name)):
                    sites |= {site: []} if site.settings.label or site.settings.pull_requests else {}
            except HiveError as error:
                alerts.append(Alert("forge", error.text, error.fix))
        ready = hive.goals.with_status(READY) if any(site.settings.pull_requests for site in sites) else []
        followed = {goal.id: goal for goal in hive.goals.followed()}
        for goal in sorted(({one.id: one for one in ready} | followed).values(), key=lambda one: one.seq):
            try:
                if (site := site_of(hive, goal)) in sites or goal.id in followed:
                    sites[site].append(goal)
            except HiveError as error:
                alerts += [Alert("forge", error.text, error.fix)] if goal.id in followed else []
        return sites, alerts

    def close(self) -> None:
        for poller in self._pollers.values():
            poller.close()
