"""Gitea."""

import contextlib
import re
from datetime import datetime
from typing import Any, cast
from urllib.parse import quote

from msgspec import Struct

from hive_harness.forges.common import Label, Permission, PullJson, RestForge, User, login_of
from hive_harness.forges.protocol import (
    CiResult,
    Comment,
    ForgeError,
    Issue,
    Labelling,
    NotFoundError,
    Pull,
    Review,
    UnavailableError,
)
from hive_harness.forges.rest import ForbiddenError, Rest

_API, _PAGE_SIZE = "/api/v1", ("limit", 50)
_STATES: dict[str, Any] = {"success": "passed", "skipped": "passed", "failure": "failed", "error": "failed"}
_JOB_PAGE = re.compile(r"/actions/runs/\d+/jobs/\d+$")


class _Event(Struct):
    type: str
    created_at: datetime
    body: str = ""
    user: User | None = None
    label: Label | None = None


class _Version(Struct):
    name: str  # HTML, with the time of the edit in it.


class _History(Struct):
    results: list[_Version] | None


class _ReviewComment(Struct):
    body: str
    path: str
    position: int  # A line of the new file, or else 0.
    original_position: int
    user: User | None = None


class _Status(Struct):
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Statuses(Struct):
    statuses: list[_Status] | None = None


class _Job(Struct):
    id: int
    name: str = ""
    conclusion: str = ""


class _Runs(Struct):
    workflow_runs: list[_Job] | None = None


class _Jobs(Struct):
    jobs: list[_Job] | None = None


class _Commit(Struct):
    id: str


class _Branch(Struct):
    commit: _Commit


def is_gitea(url: str) -> bool:
    """It sends no token."""
    with contextlib.closing(Rest(url.removesuffix(_API) + _API, {}, _PAGE_SIZE)) as api:
        try:
            return "version" in api.get("/version", dict[str, Any])
        except UnavailableError:
            raise
        except ForgeError:
            return False


class Gitea(RestForge):
    def __init__(self, url: str, repository: str, token: str) -> None:
        self._server = url.removesuffix(_API)
        super().__init__(Rest(self._server + _API, {"Authorization": f"token {token}"}, _PAGE_SIZE), repository)

    def can_write(self, account: str) -> bool:
        try:
            return self._api.get(f"{self._root}/collaborators/{quote(account, '')}/permission", Permission).can_write
        except NotFoundError:
            return False
        except ForbiddenError:  # Only a repository's admin may ask that about others.
            return account in map(login_of, self._api.get(f"{self._root}/assignees", list[User]))

    def _events(self, issue: Issue) -> list[_Event]:
        path = f"{self._root}/issues/{issue.number}/timeline"
        return self._api.pages(path, cast(Any, list[_Event] | None))  # An empty one is `null`.

    def labelling(self, issue: Issue, label: str) -> Labelling | None:
        for one in reversed(self._events(issue)):
            is_added = one.type == "label" and one.body == "1"
            if is_added and one.label and (one.label.name or "").casefold() == label.casefold():
                return Labelling(login_of(one.user), one.created_at.timestamp())
        return None

    def was_edited_since(self, issue: Issue, moment: float) -> bool:
        if any(one.type == "change_title" and one.created_at.timestamp() >= moment for one in self._events(issue)):
            return True
        # The API does not tell an edit from a comment. The web page's own list does, for a public repository.
        page = f"{self._server}/{self._repository}/issues/{issue.number}/content-history/list"
        try:
            edits = (self._api.get(page, _History, comment_id=0).results or [])[:-1]  # The last is the first text.
            times = [re.findall(r'datetime="([^"]+)"', edit.name)[-1:] for edit in edits]
            if all(times):
                return any(datetime.fromisoformat(time).timestamp() >= moment for [time] in times)
        except UnavailableError:
            raise
        except (ForgeError, ValueError):  # A server that shows nothing to guests answers with its login page.
            pass
        return issue.updated_at > moment

    def pulls_from(self, branch: str) -> list[Pull]:
        path = f"{self._root}/pulls"
        found = self._api.pages(path, list[PullJson], state="open")
        found += self._api.get(path, list[PullJson], state="closed", sort="recentupdate", limit=_PAGE_SIZE[1])
        return sorted((one.record() for one in found if one.is_from(branch)), reverse=True)

    def review_comments(self, number: int, review: Review) -> list[Comment]:
        found = self._api.get(f"{self._root}/pulls/{number}/reviews/{review.id}/comments", list[_ReviewComment])
        return [
            Comment(login_of(one.user), one.body, one.path, one.position or one.original_position, not one.position)
            for one in found
        ]

    def ci_results(self, commit: str) -> list[CiResult]:
        found = self._api.pages(f"{self._root}/commits/{commit}/status", _Statuses, lambda page: page.statuses or [])
        return [
            CiResult(one.context, _STATES.get(one.status, "pending"), one.description, one.target_url) for one in found
        ]

    def ci_log(self, commit: str, result: CiResult) -> str:
        """Gitea Actions names its status `WORKFLOW / JOB (EVENT)`. Any other CI keeps its logs elsewhere."""
        if not _JOB_PAGE.search(result.url):
            return ""
        actions = f"{self._root}/actions"
        with contextlib.suppress(NotFoundError, ForbiddenError):
            for run in self._api.pages(
                f"{actions}/runs", _Runs, lambda page: page.workflow_runs or [], head_sha=commit
            ):
                for job in self._api.pages(f"{actions}/runs/{run.id}/jobs", _Jobs, lambda page: page.jobs or []):
                    if job.conclusion == "failure" and f" / {job.name} (" in result.name:
                        return self._api.job_log(f"{actions}/jobs/{job.id}/logs")
        return ""

    def tip_of(self, branch: str) -> str:
        return self._api.get(f"{self._root}/branches/{quote(branch)}", _Branch).commit.id
