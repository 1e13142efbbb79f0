"""The remote `origin` of a user's repository: read its branches, fetch one, and push one commit."""

import base64
import contextlib
import os
import re
import shutil
from urllib.parse import urlsplit

from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitError, GitRunner, GitTimeoutError
from hive_harness.base.text import one_line
from hive_harness.store.layout import GOAL_BRANCHES
from hive_harness.work.repository import Repository

# Not `refs/remotes/`: to move those behind the user's back would defeat their `git push --force-with-lease`.
_FETCHED = "refs/hive/origin/"
_TIMEOUT = 600
_CONFIG = "remote.origin.mirror=false", "gc.auto=0", "maintenance.auto=false", "credential.interactive=false"
_UNREACHABLE = re.compile(
    r"Could not resolve host|Failed to connect|Couldn't connect|Connection (refused|timed out|reset|closed)"
    r"|Network is unreachable|Empty reply from server|(returned error:|HTTP) (5\d\d|429)"
)
_PROTECTED = re.compile(r"protected|GH006|GH013|hook declined", re.IGNORECASE)
_REFUSED = re.compile(r"Authentication failed|could not read (Username|Password)|Permission.* denied|error: 40[13]")


class UnreachableError(HiveError):
    """That passes by itself."""


def urls_of(project: Repository) -> list[str]:
    """As git uses it, and as it is written, which differs under an `insteadOf`. Raises HiveError."""
    try:
        return [project.git("remote", "get-url", "origin"), project.git("config", "remote.origin.url")]
    except GitError:
        fix = f"add it: {project.command('remote add origin URL')}"
        raise HiveError(f"{project.folder} has no remote `origin`", fix=fix) from None


def git_host(server: str) -> str:
    """GitHub has its API on a host of its own. Elsewhere, the host without `api.` may be somebody else's."""
    return re.sub(r"^api\.(?=github\.com$|[\w-]+\.ghe\.com$)", "", urlsplit(server).netloc)


class Origin:
    def __init__(self, project: Repository, server: str, token: str) -> None:
        """Over HTTP, git sends the token to that server alone. Over SSH, the user's keys apply."""
        self._project, scheme = project, urlsplit(server).scheme
        secret, count = base64.b64encode(f"x-access-token:{token}".encode()).decode(), _settings_in_environment()
        # In the environment, as any user can read a command line.
        variables = {
            "GIT_CONFIG_COUNT": str(count + 1),
            f"GIT_CONFIG_KEY_{count}": f"http.{scheme}://{git_host(server)}/.extraHeader",
            f"GIT_CONFIG_VALUE_{count}": f"Authorization: Basic {secret}",
        }
        self._runner = GitRunner(project.folder, _CONFIG, variables, timeout=_TIMEOUT, own_session=True)

    def tips(self, *patterns: str) -> dict[str, str]:
        """Of the branches that match."""
        lines = self._git("ls-remote", "origin", *(f"refs/heads/{pattern}" for pattern in patterns)).splitlines()
        return {name.removeprefix("refs/heads/"): commit for commit, name in map(str.split, lines)}

    def fetch(self, branch: str, tip: str | None = None) -> str:
        """Gives its tip. If that is known, and here already, nothing is fetched."""
        if tip and self._project.commit_of(tip):
            return tip
        options = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune", "--refmap="
        # Flat names, as a branch `a` may be followed by a branch `a/b`.
        ref = _FETCHED + branch.replace("/", "%")
        self._git("fetch", *options, "origin", f"+refs/heads/{branch}:{ref}")
        return self._project.git("rev-parse", ref)

    def push(self, commit: str, branch: str) -> None:
        """Never forced, so the remote refuses anything but a fast-forward."""
        if not branch.startswith(GOAL_BRANCHES):
            raise HiveError(f"{branch} is not a goal's branch, so it is not pushed")
        if self._project.succeeds("grep", "-q", "filter=lfs", commit, "--", ":(glob)**/.gitattributes"):
            if not shutil.which("git-lfs"):
                raise HiveError("the repository uses Git LFS, which is not installed", fix="install git-lfs")
            self._git("lfs", "push", "origin", commit)  # Its hook would do so, and hooks do not run.
        options = "--no-follow-tags", "--recurse-submodules=no"
        self._git("push", *options, "origin", f"{commit}:refs/heads/{branch}")

    def _git(self, *arguments: str) -> str:
        folder = self._project.folder
        try:
            return os.fsdecode(self._runner.run(*arguments))
        except GitError as error:
            if isinstance(error, GitTimeoutError) or _UNREACHABLE.search(error.stderr):
                raise UnreachableError(f"`origin` of {folder} cannot be reached", fix="try again later") from None
            if _PROTECTED.search(error.stderr):
                # With no branch's name in it, so that the goals which meet this share one alert.
                said = re.sub(rf"(refs/heads/)?{GOAL_BRANCHES}[\w-]+", "it", _remote_lines(error.stderr))
                fix = f"let the token's account push to {GOAL_BRANCHES}*"
                raise HiveError(f"a goal's branch is protected on `origin` of {folder}: {said}", fix=fix) from None
            if _REFUSED.search(error.stderr):
                fix = "give the `token`, or your SSH key, write access to the repository"
                raise HiveError(f"`origin` of {folder} refuses `git {arguments[0]}`", fix=fix) from None
            raise HiveError(error.text, fix=f"see if this works: {self._project.command('fetch origin')}") from None


def _settings_in_environment() -> int:
    with contextlib.suppress(KeyError, ValueError):
        return int(os.environ["GIT_CONFIG_COUNT"])
    return 0


def _remote_lines(stderr: str) -> str:
    return one_line(" ".join(re.findall("^remote: (.*)", stderr, re.MULTILINE))) or "a hook declined it"
