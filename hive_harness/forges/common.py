"""What GitHub's and Gitea's APIs have in common. Gitea's was modelled on GitHub's."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from hive_harness.forges.protocol import Comment, ForgeError, Issue, Pull, Review
from hive_harness.forges.rest import Rest

_VERDICTS: dict[str, Any] = {
    "APPROVED": "approved",
    **dict.fromkeys(["CHANGES_REQUESTED", "REQUEST_CHANGES"], "changes"),
    **dict.fromkeys(["COMMENTED", "COMMENT"], "comment"),
}


class User(Struct):
    login: str = ""


def login_of(user: User | None) -> str:
    """Empty for an account that was deleted."""
    return user.login if user else ""


class Label(Struct):
    name: str | None = None


class Permission(Struct):
    permission: str

    @property
    def can_write(self) -> bool:
        return self.permission in ("write", "admin", "owner")


class _Issue(Struct):
    id: int
    number: int
    html_url: str
    title: str
    state: str
    created_at: datetime
    updated_at: datetime
    body: str | None = None
    user: User | None = None
    labels: list[Label | str] | None = None
    pull_request: dict[str, Any] | None = None

    def record(self) -> Issue:
        return Issue(
            self.number,
            f"{self.number}-{self.id}-{self.created_at.timestamp():.0f}",
            self.html_url,
            self.title,
            self.body or "",
            login_of(self.user),
            self.state == "open",
            [one if isinstance(one, str) else one.name or "" for one in self.labels or ()],
            self.updated_at.timestamp(),
        )


class _Comment(Struct):
    body: str = ""
    user: User | None = None


class _Repository(Struct):
    id: int


class _End(Struct):
    ref: str
    sha: str
    repo: _Repository | None = None


class PullJson(Struct):
    number: int
    html_url: str
    state: str
    head: _End
    base: _End
    body: str | None = None
    user: User | None = None
    merged_at: str | None = None
    merge_commit_sha: str | None = None

    def is_from(self, branch: str) -> bool:
        """Anybody can open one from a fork's branch of the same name."""
        return self.head.ref == branch and self.head.repo == self.base.repo

    def record(self) -> Pull:
        return Pull(
            self.number,
            self.html_url,
            "merged" if self.merged_at else "open" if self.state == "open" else "closed",
            login_of(self.user),
            self.body or "",
            self.head.ref,
            self.head.sha,
            self.base.ref,
            self.merge_commit_sha if self.merged_at else None,  # Before that, GitHub gives a trial merge here.
        )


class _Review(Struct):
    id: int
    state: str
    body: str = ""
    user: User | None = None
    dismissed: bool = False


class RestForge:
    def __init__(self, api: Rest, repository: str) -> None:
        self._api, self._repository, self._root = api, repository, f"/repos/{repository}"

    def close(self) -> None:
        self._api.close()

    def rests_until(self) -> float:
        return self._api.rests_until

    def labelled_issues(self, label: str) -> list[Issue]:
        # Gitea ignores a label that it does not know, and then lists every issue.
        listed = self._api.pages(f"{self._root}/issues", list[_Issue], state="open", labels=label)
        issues = sorted(one.record() for one in listed if one.pull_request is None)
        return [issue for issue in issues if label.casefold() in map(str.casefold, issue.labels)]

    def issue(self, number: int) -> Issue:
        if (found := self._api.get(f"{self._root}/issues/{number}", _Issue)).pull_request is not None:
            raise ForgeError(f"{found.html_url} is a pull request", fix="give the number of an issue")
        return found.record()

    def comments(self, number: int) -> list[Comment]:
        found = self._api.pages(f"{self._root}/issues/{number}/comments", list[_Comment])
        return [Comment(login_of(one.user), one.body) for one in found]

    def add_comment(self, number: int, body: str) -> None:
        self._api.send("POST", f"{self._root}/issues/{number}/comments", _Comment, body=body)

    def open_pulls(self) -> list[Pull]:
        return [one.record() for one in self._api.pages(f"{self._root}/pulls", list[PullJson], state="open")]

    def pull(self, number: int) -> Pull:
        return self._api.get(f"{self._root}/pulls/{number}", PullJson).record()

    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        return self._api.send("POST", f"{self._root}/pulls", PullJson, **fields).record()

    def set_body(self, number: int, body: str) -> None:
        self._api.send("PATCH", f"{self._root}/pulls/{number}", PullJson, body=body)

    def reviews(self, number: int) -> list[Review]:
        found = self._api.pages(f"{self._root}/pulls/{number}/reviews", list[_Review])
        given = (one for one in found if one.state in _VERDICTS and not one.dismissed)
        return [Review(one.id, login_of(one.user), _VERDICTS[one.state], one.body) for one in given]
