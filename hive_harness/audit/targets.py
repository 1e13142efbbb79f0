"""From what the user names to the event that a trace is about."""

from typing import NamedTuple

from hive_harness.audit import commits
from hive_harness.audit.commits import Project, ProjectCommit, Projects
from hive_harness.audit.events import Events, needle
from hive_harness.base.errors import HiveError
from hive_harness.base.jsonc import Json as Event
from hive_harness.base.text import one_line
from hive_harness.history.git import Git

_MOST_TURNS_TRIED = 50
_MOST_COMMITS_TRIED = 5000
# A commit's time is cut to whole seconds.
_SECOND = 1000


class Target(NamedTuple):
    event: Event
    commit: ProjectCommit | None = None
    """The commit that was asked about, which `event` led to."""


def turn_at(events: Events, agent_id: str, first_ms: int, last_ms: int) -> Event | None:
    """The start of the agent's last turn that was open in this span."""
    found = None
    for event in events.holding(b'"actor":%b,"agent":' % needle(agent_id)):
        if event["kind"] == "turn_started" and event["ts"] <= last_ms:
            found = event
        elif event["kind"] == "turn_ended" and event["ts"] < first_ms:
            found = None
        elif event["ts"] > last_ms:
            break
    return found


class Targets:
    def __init__(self, events: Events, git: Git, projects: Projects) -> None:
        self._events, self._git, self._projects = events, git, projects

    def find(self, name: str) -> Target:
        if event := self._by_id(name.strip().lower()):
            return Target(event)
        if found := self._projects.find(name.strip()):
            return self._of_project_commit(*found)
        if self._git.exists() and (commit := commits.resolve(self._git, name.strip())):
            return self._of_hive_commit(commit)
        raise HiveError(
            f"there is no message, task, turn or approval {name!r:.80}, and no agent's repository has such a commit",
            fix="`hive history` shows what there is",
        )

    def _by_id(self, key: str) -> Event | None:
        """Each thing is first named by the event that made it."""
        found = self._events.holding(needle(key))
        return next((event for event in found if key in (event.get("id"), event.get("turn"), event.get("task"))), None)

    def _of_hive_commit(self, key: str) -> Target:
        commit = commits.read_commits(self._git, key, 1)[0]
        if len(commit.events) > 1:
            raise HiveError(f"that commit holds {len(commit.events)} acts", fix="trace one of the ids in its trailers")
        event = self._events.numbered(commit.events[0]) if commit.events else None
        if event:
            named = [event.get("id"), event.get("task"), event.get("turn"), *event.get("ids", ())]
            origin = self._by_id(first) if (first := next(filter(None, named), None)) else None
            if origin := origin or turn_at(self._events, event["actor"], event["ts"], event["ts"]):
                return Target(origin)
        raise HiveError(f"no request led to that commit of the hive: {commit.author}: {one_line(commit.subject, 80)}")

    def _of_project_commit(self, project: Project, commit: ProjectCommit) -> Target:
        merge = next((event for event in self._events.having("commit", commit.id) if event["kind"] == "merged"), None)
        if merge and "turn" in merge:
            return Target(merge)
        # The operator's own merge has no request behind it, but the work that it brought in has.
        work = project.commit(commit.parents[-1]) if merge and commit.parents else commit
        if work and (turn := self._turn_of(project, work)):
            return Target(turn, work)
        raise HiveError(f"no turn made commit {commit.id[: commits.SHORT]}, by {commit.author}: {commit.subject}")

    def _turn_of(self, project: Project, commit: ProjectCommit) -> Event | None:
        if commit.turn and (turn := self._by_id(commit.turn)):
            return turn
        ends = [event for event in self._events.holding(b'"commit_after"') if event["kind"] == "turn_ended"]
        # Agents that share a folder all see its HEAD move, so the author's own turns come first.
        ends.sort(key=lambda event: (event["agent"] != commit.author, event.get("commit_after") != commit.id))
        likely = [event for event in ends if event["ts"] >= commit.ts or event.get("commit_after") == commit.id]
        for ended in likely[:_MOST_TURNS_TRIED]:
            if any(made.id == commit.id for made in project.made_in(ended, _MOST_COMMITS_TRIED)):
                return self._by_id(ended["turn"])
        # The turn is still open, or was killed, or the commit has been rebased since.
        return turn_at(self._events, commit.author, commit.ts, commit.ts + _SECOND - 1)
