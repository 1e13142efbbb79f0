"""GitHub, and GitHub Enterprise."""

import contextlib
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec import Struct

from hive_harness.forges.common import Label, Permission, PullJson, RestForge, User, login_of
from hive_harness.forges.protocol import CiResult, Comment, Issue, Labelling, NotFoundError, Pull, Review
from hive_harness.forges.rest import ForbiddenError, Rest

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
# A run that was cancelled, or that waits for somebody's consent, says nothing about the code.
_STATES: dict[str | None, Any] = {
    **dict.fromkeys(["success", "neutral", "skipped"], "passed"),
    **dict.fromkeys(["failure", "error", "timed_out"], "failed"),
}
_LAST_EDIT = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } }
}"""


class _Event(Struct):
    event: str
    created_at: datetime
    actor: User | None = None
    label: Label | None = None


class _ReviewComment(Struct):
    body: str
    path: str
    user: User | None = None
    line: int | None = None
    original_line: int | None = None
    side: str | None = None


class _Status(Struct):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class _Statuses(Struct):
    statuses: list[_Status]


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _App(Struct):
    slug: str = ""


class _CheckRun(Struct):
    id: int
    name: str
    output: _Output
    conclusion: str | None = None
    html_url: str | None = None
    app: _App | None = None

    def record(self) -> CiResult:
        summary = "\n".join(filter(None, [self.output.title, self.output.summary, self.output.text]))
        job = self.id if self.app and self.app.slug == "github-actions" else None
        return CiResult(self.name, _STATES.get(self.conclusion, "pending"), summary, self.html_url or "", job)


class _CheckRuns(Struct):
    check_runs: list[_CheckRun]


class _Commit(Struct):
    sha: str


class _Branch(Struct):
    commit: _Commit


def _api_of(url: str) -> str:
    parts = urlsplit(url)
    if (host := parts.hostname or "").startswith("api.") or parts.path.endswith("/api/v3"):
        return url
    return f"https://api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{url}/api/v3"


class GitHub(RestForge):
    def __init__(self, url: str, repository: str, token: str) -> None:
        headers = _HEADERS | {"Authorization": f"Bearer {token}"}
        super().__init__(Rest(api := _api_of(url), headers, ("per_page", 100)), repository)
        self._graphql = f"{api.removesuffix('/v3')}/graphql"

    def can_write(self, account: str) -> bool:
        # Not `author_association`: a member of the organisation, or a collaborator, may only be able to read.
        with contextlib.suppress(NotFoundError):
            return self._api.get(f"{self._root}/collaborators/{quote(account, '')}/permission", Permission).can_write
        return False

    def _events(self, issue: Issue) -> list[_Event]:
        return self._api.pages(f"{self._root}/issues/{issue.number}/events", list[_Event])

    def labelling(self, issue: Issue, label: str) -> Labelling | None:
        for one in reversed(self._events(issue)):
            if one.event == "labeled" and one.label and (one.label.name or "").casefold() == label.casefold():
                return Labelling(login_of(one.actor), one.created_at.timestamp())
        return None

    def was_edited_since(self, issue: Issue, moment: float) -> bool:
        if any(one.event == "renamed" and one.created_at.timestamp() >= moment for one in self._events(issue)):
            return True
        # Only GraphQL tells an edit from a comment.
        owner, name = self._repository.split("/")
        variables = {"owner": owner, "name": name, "number": issue.number}
        with contextlib.suppress(NotFoundError, ForbiddenError, KeyError, TypeError):
            reply = self._api.send("POST", self._graphql, dict[str, Any], query=_LAST_EDIT, variables=variables)
            edited = reply["data"]["repository"]["issue"]["lastEditedAt"]
            return bool(edited) and datetime.fromisoformat(edited).timestamp() >= moment
        return issue.updated_at > moment

    def pulls_from(self, branch: str) -> list[Pull]:
        head = f"{self._repository.partition('/')[0]}:{branch}"
        found = self._api.pages(f"{self._root}/pulls", list[PullJson], state="all", head=head)
        return sorted((one.record() for one in found if one.is_from(branch)), reverse=True)

    def review_comments(self, number: int, review: Review) -> list[Comment]:
        found = self._api.pages(f"{self._root}/pulls/{number}/reviews/{review.id}/comments", list[_ReviewComment])
        return [
            Comment(login_of(one.user), one.body, one.path, one.line or one.original_line, one.side == "LEFT")
            for one in found
        ]

    def ci_results(self, commit: str) -> list[CiResult]:
        place = f"{self._root}/commits/{commit}"
        statuses = self._api.pages(f"{place}/status", _Statuses, lambda page: page.statuses)
        runs = self._api.pages(f"{place}/check-runs", _CheckRuns, lambda page: page.check_runs, filter="latest")
        return [run.record() for run in runs] + [
            CiResult(one.context, _STATES.get(one.state, "pending"), one.description or "", one.target_url or "")
            for one in statuses
        ]

    def ci_log(self, commit: str, result: CiResult) -> str:
        with contextlib.suppress(NotFoundError, ForbiddenError):  # Logs expire, and need a right of their own.
            return self._api.job_log(f"{self._root}/actions/jobs/{result.job}/logs") if result.job else ""
        return ""

    def tip_of(self, branch: str) -> str:
        return self._api.get(f"{self._root}/branches/{quote(branch)}", _Branch).commit.sha
