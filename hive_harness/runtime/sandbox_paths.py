"""The places that a sandbox hides or lets be written. A path that would do nothing is refused, with FaultError."""

import contextlib
import glob
import os
import pwd
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.base.files import list_names, top_of
from hive_harness.base.git import GitError, GitRunner, split_paths
from hive_harness.base.text import one_line
from hive_harness.providers import FaultError
from hive_harness.providers.logins import place_of
from hive_harness.store.layout import Layout, folder_of

_SECRETS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".config/gcloud", ".config/gh", ".config/hub"),
    *(".netrc", ".git-credentials", ".config/git/credentials", ".npmrc", ".pypirc", ".cargo/credentials.toml"),
    *(".password-store", ".local/share/keyrings", ".mozilla", ".config/google-chrome", ".config/chromium"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".local/share/opencode", ".cache/huggingface/token"),
    *(".config/hive-harness", ".ray"),
)
# Besides those that `place_of` knows.
_MOVED_BY = {
    ".cache/huggingface": "HF_HOME",
    ".cargo": "CARGO_HOME",
    ".gnupg": "GNUPGHOME",
    ".docker": "DOCKER_CONFIG",
    ".password-store": "PASSWORD_STORE_DIR",
}
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_NO_PLAIN_PATH = re.compile(r"[*?\[{$`\\“”‘’]|%\w+%")


def refusal(key: str, entry: object, cause: str, fix: str = "correct it, or remove it") -> FaultError:
    return FaultError(f"its `sandbox.{key}` has {one_line(str(entry), 200)}, which {cause}", fix)


class SandboxPaths:
    """`~` and variables may mean one thing to the operator and another to the agent. Both are hidden."""

    def __init__(self, layout: Layout, agent: Agent) -> None:
        self._agent, self._cwd, self._worktrees = agent, agent.cwd.resolve(), layout.home.resolve() / "worktrees"
        ours = {"HIVE_HOME": layout.home, "HIVE_ROOT": layout.root, "AGENT_DIR": layout.path(folder_of(agent.id))}
        self._operators = {**os.environ, "HOME": str(Path.home())} | {name: str(path) for name, path in ours.items()}
        self._agents = self._operators | {name: os.path.expandvars(value) for name, value in agent.env.items() if value}

    def secrets(self) -> Iterator[Path]:
        homes = {self._operators["HOME"], self._agents["HOME"]}
        with contextlib.suppress(KeyError):  # Where ssh looks, whatever HOME says.
            homes.add(pwd.getpwuid(os.getuid()).pw_dir)
        for name in map(Path, _SECRETS):
            yield from (self._cwd / home / name for home in sorted(homes))
            places = (place_of(str(name), env) for env in (self._operators, self._agents))
            yield from (place for place in places if place.is_absolute() and place.resolve() != self._cwd)
            for usual, variable in _MOVED_BY.items():
                if name.is_relative_to(usual) and os.path.isabs(moved := os.environ.get(variable, "")):
                    yield moved / name.relative_to(usual)

    def writable(self, entry: str) -> Path:
        if not (expanded := _expand(entry, self._agents)):
            raise refusal("write", entry, "names a variable or a user that does not exist")
        # A pattern could be made to match a link of the agent's own, to anywhere.
        if _NO_PLAIN_PATH.search(expanded) and not os.path.exists(self._cwd / expanded):
            raise refusal("write", entry, "is not a plain path", "list each path in full")
        return Path(os.path.realpath(self._cwd / expanded))

    def hidden(self, entry: str, folder: Path) -> list[Path]:
        """All that an entry stands for, for a program that works in `folder`."""
        patterns = {pattern for env in (self._operators, self._agents) if (pattern := _expand(entry, env))}
        if not patterns:
            raise refusal("hide", entry, "names a variable or a user that does not exist")
        found = [path for pattern in patterns for path in _matches(self._cwd, pattern)]
        if checkout := top_of(self._cwd):
            found += [path for pattern in patterns for path in self._in_worktrees(pattern, checkout, folder)]
            if self._agent.worktree or folder.is_relative_to(self._worktrees):
                _require_untracked(entry, found, {checkout, top_of(folder) or checkout})
        paths = set(found)
        return sorted(path for path in paths if paths.isdisjoint(path.parents))

    def _in_worktrees(self, pattern: str, checkout: Path, folder: Path) -> Iterator[Path]:
        """A path in the project is one in each copy of the project."""
        whole = self._cwd / pattern
        whole = Path(os.path.realpath(whole.parent), whole.name)
        if checkout in whole.parents and whole.name != ".." and not whole.is_relative_to(self._worktrees):
            # Those with a dot are checks', and may be gone by the time that the sandbox starts.
            for name in list_names(self._worktrees):
                if not name.startswith(".") or folder.is_relative_to(self._worktrees / name):
                    yield from _matches(self._worktrees / name, str(whole.relative_to(checkout)))


def _expand(entry: str, env: Mapping[str, str]) -> str | None:
    """As a shell would. None if a variable is unset or empty, or a user unknown."""
    entry = re.sub(r"^~(?=/|$)", "${HOME}", entry)
    if not all(env.get(bare or braced) for bare, braced in _VARIABLE.findall(entry)):
        return None
    path = os.path.expanduser(_VARIABLE.sub(lambda match: env[match[1] or match[2]], entry))
    return None if path.startswith("~") else path


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    """A name that looks like a pattern is also taken as it stands."""
    for name in (pattern, *glob.glob(pattern.rstrip("/"), root_dir=folder, recursive=True, include_hidden=True)):
        if os.path.exists(folder / name):
            yield (folder / name).resolve()


def _require_untracked(entry: str, paths: list[Path], tops: set[Path]) -> None:
    """Git would show a tracked file to the agent all the same, and would commit a hidden one as deleted."""
    for top in tops:
        inside = [path for path in paths if top in path.parents]
        with contextlib.suppress(GitError):  # A broken worktree has an alert of its own.
            listing = GitRunner(top).run("--literal-pathspecs", "ls-files", "-z", "--", *inside) if inside else b""
            for name in split_paths(listing):
                fix = "take it out of git, or out of `hide`"
                raise refusal("hide", entry, f"cannot be hidden, as git tracks {one_line(name)}", fix)
