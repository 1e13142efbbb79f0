"""What the harness asks of a forge. It has no call that merges, closes or deletes anything. Times are epoch seconds."""

from typing import Literal, NamedTuple, Protocol

from hive_harness.base.errors import HiveError


class ForgeError(HiveError):
    """The user must mend something, such as a token."""


class NotFoundError(ForgeError):
    """It does not exist, or the token may not see it. Forges do not say which."""


class UnavailableError(ForgeError):
    """The forge is down, or rate-limited. That passes by itself."""


class Issue(NamedTuple):
    number: int
    key: str  # Unlike its URL, this stays the same when the repository is renamed.
    url: str
    title: str
    body: str
    author: str
    is_open: bool
    labels: list[str]
    updated_at: float


class Labelling(NamedTuple):
    author: str
    at: float


class Comment(NamedTuple):
    author: str
    body: str
    path: str = ""  # This and the next two are for one on a diff.
    line: int | None = None
    is_on_old_side: bool = False


class Pull(NamedTuple):
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    author: str
    body: str
    branch: str
    head: str  # A commit.
    base: str  # A branch.
    merge_commit: str | None


class Review(NamedTuple):
    id: int
    author: str
    verdict: Literal["approved", "changes", "comment"]
    body: str


class CiResult(NamedTuple):
    """The newest result of one check on one commit."""

    name: str
    state: Literal["pending", "passed", "failed"]
    summary: str
    url: str
    job: int | None = None  # For `ci_log`.


class Forge(Protocol):
    """One repository on a forge. Any call may raise ForgeError. Lists are whole, however many pages they take."""

    def __init__(self, url: str, repository: str, token: str) -> None:
        """`url` is the server's, and `repository` is `owner/name`. It makes no request."""

    def rests_until(self) -> float:
        """No poll is made before then, as the rate limit is shared with the user."""

    def can_write(self, account: str) -> bool: ...

    def labelled_issues(self, label: str) -> list[Issue]:
        """The open ones, oldest first, and no pull requests."""

    def issue(self, number: int) -> Issue:
        """Raises ForgeError for a pull request's number."""

    def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """Who gave it the label last."""

    def was_edited_since(self, issue: Issue, moment: float) -> bool:
        """Its title or its text. True if that cannot be ruled out."""

    def comments(self, number: int) -> list[Comment]:
        """Those below an issue or a pull request, oldest first."""

    def add_comment(self, number: int, body: str) -> None: ...

    def open_pulls(self) -> list[Pull]: ...

    def pull(self, number: int) -> Pull: ...

    def pulls_from(self, branch: str) -> list[Pull]:
        """Those from this branch of the repository itself, newest first. Old closed ones may be missing."""

    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull: ...

    def set_body(self, number: int, body: str) -> None: ...

    def reviews(self, number: int) -> list[Review]:
        """Oldest first, without drafts and those that were dismissed."""

    def review_comments(self, number: int, review: Review) -> list[Comment]: ...

    def ci_results(self, commit: str) -> list[CiResult]:
        """Empty until CI has begun."""

    def ci_log(self, commit: str, result: CiResult) -> str:
        """The end of a failed check's log. Empty if the forge does not have it."""

    def tip_of(self, branch: str) -> str: ...

    def close(self) -> None: ...
