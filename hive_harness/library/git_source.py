"""Git repositories as a source. Each commit is cloned into a folder of its own, so a reader never sees half of one."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hive_harness.base.errors import HiveError
from hive_harness.base.files import dump_json, list_names, read_cache, write_atomic
from hive_harness.base.git import GitError, GitRunner, GitTimeoutError
from hive_harness.base.locks import FileLock, LockTimeoutError
from hive_harness.base.text import one_line
from hive_harness.library.elements import Element
from hive_harness.library.scanning import scan_folder
from hive_harness.library.sources import Places

_REMOTE = re.compile(r"(?!file://)[^/]+:")
_SECRET = re.compile(r"(?<=://)[^/@]*:[^/@]*@|(?<=https://)[^/@]{20,}@")
_RETRY_AFTER = 60
_CREDENTIALS = "set up a git credential helper or an SSH key"
_VARIABLES = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never", "GIT_LFS_SKIP_SMUDGE": "1"}
_CONFIG = ("protocol.ext.allow=never", "core.autocrlf=false")


def without_secret(address: str) -> str:
    return _SECRET.sub("", address)


def normal_address(address: str, start: Path) -> str:
    """A URL as it is, and a path made absolute from `start`."""
    address = address.strip()
    if "://" in address or _REMOTE.match(address):
        return address.rstrip("/")
    return os.path.abspath(start / os.path.expanduser(address))


def checked_address(address: str) -> str:
    """The normal form of an address that is to be saved. Raises HiveError."""
    if address.strip()[:1] in ("", "-") or "::" in address.split("/")[0] or not address.isprintable():
        raise HiveError(f"{without_secret(address)!r:.200} is not a git URL or a path")
    if without_secret(address) != address:
        raise HiveError("the URL holds a password, which would be committed", fix=_CREDENTIALS)
    return normal_address(address, Path.cwd())


class GitSource:
    display_name = "Git repositories"

    def __init__(self, places: Places) -> None:
        self._places = places
        self.places = [without_secret(address) for address in places.settings.git_sources]

    def elements(self, *, refresh: bool) -> Iterator[Element]:
        for address in dict.fromkeys(self._places.settings.git_sources):
            yield from CachedRepository(address, self._places).elements(refresh=refresh)


class CachedRepository:
    """An address is a URL or a path, with an optional `#branch`. A folder that is no repository is read in place."""

    def __init__(self, address: str, places: Places) -> None:
        self._places = places
        address = normal_address(address, places.root.parent if places.root else places.cwd)
        self.name = without_secret(address)
        self._url, _, self._branch = (address, "", "") if os.path.isdir(address) else address.partition("#")
        local = unquote(self._url.removeprefix("file://")) if self._url.startswith("file://") else self._url
        self._local = None if _REMOTE.match(self._url) else Path(local)
        self._folder = places.cache / "git" / hashlib.sha256(os.fsencode(address)).hexdigest()[:24]

    def elements(self, *, refresh: bool) -> list[Element]:
        places = self._places
        if self._local and self._local.is_dir() and not self._git_folder():
            return scan_folder(self._local, places.warn, place=self.name, cache=places.cache)
        state = self._state()
        if refresh or self._is_stale(state):
            state = self._fetch()
        if state.get("error"):
            cached = ", so only a cached copy is available" if state.get("commit") else ""
            places.failed(f"{self.name} cannot be fetched{cached}: {state['error']}")
        if not state.get("commit"):
            return []
        files = self._files(version := self._folder / state["commit"])

        def warn(text: str) -> None:
            """The file is fixed in the repository, so its place in the cache is of no use."""
            places.warn(text.replace(f"{files}/", f"{self.name}: "))

        return scan_folder(files, warn, place=self.name, cache=version)

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _files(self, version: Path) -> Path:
        """Named as the repository is, since a SKILL.md with no `name` is called after its folder."""
        name = re.sub(r"[^\w-]", "-", re.split("[/:]", self._url)[-1].removesuffix(".git"))
        return version / (name[:100] or "repository")

    def _state(self) -> dict[str, Any]:
        state = read_cache(self._folder / "state.json")
        if not isinstance(state, dict) or not isinstance(state.get("asked"), float):
            return {}
        is_complete = not state.get("commit") or self._files(self._folder / str(state["commit"])).is_dir()
        return state if is_complete else {}

    def _is_stale(self, state: dict[str, Any]) -> bool:
        if not state or (self._local and (state.get("error") or state.get("stamp") != self._stamp())):
            return True
        limit = self._places.settings.git_refresh
        return not 0 <= time.time() - state["asked"] < (min(limit, _RETRY_AFTER) if state.get("error") else limit)

    def _git_folder(self) -> Path | None:
        if self._local and os.path.exists(self._local / ".git"):
            return self._local / ".git"
        return self._local if self._local and os.path.isfile(self._local / "HEAD") else None

    def _stamp(self) -> str:
        """Changes when a repository on this disk gets a commit, and costs no process."""
        if not (git := self._git_folder()):
            return ""
        if git.is_file():  # A linked worktree keeps its branches elsewhere, so ask git each time.
            return os.urandom(8).hex()
        total = hashlib.sha256()
        for path in (git / "HEAD", git / "packed-refs", git / "reftable/tables.list", *git.glob("refs/heads/**/*")):
            with contextlib.suppress(OSError):
                total.update(path.read_bytes())
        return total.hexdigest()

    def _fetch(self) -> dict[str, Any]:
        timeout = self._places.settings.git_timeout
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._folder / "lock", timeout + 5):
                old = self._state().get("commit")
                state: dict[str, Any] = {"commit": old, "stamp": self._stamp()}
                try:
                    state["commit"] = self._clone_if_new(old, time.monotonic() + timeout)
                except HiveError as error:
                    state["error"] = without_secret(self._cause(error))
                write_atomic(self._folder / "state.json", dump_json(state | {"asked": time.time()}), sync=False)
                # The version before stays for whoever is reading it now.
                for name in set(list_names(self._folder)) - {"lock", "state.json", old, state["commit"]}:
                    shutil.rmtree(self._folder / name, ignore_errors=True)
                return state
        except LockTimeoutError:
            return self._state() | {"error": "another process is still fetching it"}

    def _clone_if_new(self, old: str | None, deadline: float) -> str:
        if old and old in self._git(deadline, "ls-remote", "--", self._url, self._branch or "HEAD").split():
            return old
        staged = Path(tempfile.mkdtemp(dir=self._folder))
        files = str(self._files(staged))
        clone = ["clone", "--quiet", "--no-local", "--template=", *([f"--branch={self._branch}"] * bool(self._branch))]
        try:
            self._git(deadline, *clone, "--depth=1", "--", self._url, files)
        except GitError as error:
            if "dumb http" not in error.stderr:
                raise
            self._git(deadline, *clone, "--", self._url, files)
        commit = self._git(deadline, "rev-list", "--max-count=1", "--ignore-missing", "HEAD", folder=files).strip()
        if not commit:
            raise HiveError("its default branch has no commit", fix="name another as URL#BRANCH")
        shutil.rmtree(f"{files}/.git")
        if not self._files(self._folder / commit).is_dir():
            shutil.rmtree(self._folder / commit, ignore_errors=True)
            staged.rename(self._folder / commit)
        return commit

    def _git(self, deadline: float, *arguments: str, folder: str | None = None) -> str:
        timeout = max(deadline - time.monotonic(), 0)
        runner = GitRunner(folder or self._folder, _CONFIG, _VARIABLES, timeout=timeout, own_session=True)
        return runner.run(*arguments).decode(errors="replace")

    def _cause(self, error: HiveError) -> str:
        """Why a fetch failed, without our folder and git's advice."""
        if isinstance(error, GitTimeoutError):
            return f"no answer within {self._places.settings.git_timeout:g} s (`git_timeout`)"
        stderr = error.stderr if isinstance(error, GitError) else ""
        if "terminal prompts disabled" in stderr:
            return f"it asks for a password, or does not exist; {_CREDENTIALS}"
        return one_line(stderr.split("\n\n")[0].replace("fatal: ", ""), 300) or str(error)
