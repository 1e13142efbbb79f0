"""The places outside the cwd that ordinary work uses. A policy names them as groups, since they differ by machine."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from hive_harness.base.files import is_within
from hive_harness.permissions.git.repositories import GitPaths, find_repository
from hive_harness.permissions.letter_case import lies_in
from hive_harness.permissions.steps import CLI_FILES, LIBRARIES, LOGINS, REPOSITORY, TEMPORARY, Access, PathUse

_MOVED_BY = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "GEMINI_CLI_HOME": "",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "OPENCODE_CONFIG_DIR": ".config/opencode",
    "GH_CONFIG_DIR": ".config/gh",
    "DOCKER_CONFIG": ".docker",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "CARGO_HOME": ".cargo",
    "RUSTUP_HOME": ".rustup",
    "GRADLE_USER_HOME": ".gradle",
    "NVM_DIR": ".nvm",
    "PYENV_ROOT": ".pyenv",
    "ASDF_DATA_DIR": ".asdf",
    "SDKMAN_DIR": ".sdkman",
    "MISE_DATA_DIR": ".local/share/mise",
}
"""For each variable, the folder below the home that it stands in for."""
_TEMPORARY_VARIABLES = ("TMPDIR", "CLAUDE_CODE_TMPDIR")
_TOOLCHAIN_VARIABLES = ("GOROOT", "JAVA_HOME", "VIRTUAL_ENV")
PLACE_VARIABLES = (*_MOVED_BY, *_TEMPORARY_VARIABLES, *_TOOLCHAIN_VARIABLES)

_CLI_FILES = (
    # A folder, what may be read in it, and what may be written too. Settings, hooks and sessions lie beside these.
    (".claude", r"projects/[^/]+/(?:[^/]+/)?tool-results|skills|plugins/cache", r"projects/[^/]+/memory|plans"),
    (".codex", "skills", None),
    (".agents", "skills", None),
    # The gate reads Gemini's calls from `chats`, and `bin` holds programs that Gemini runs.
    (".gemini", r"tmp(?:/[^/]+)?\Z|skills", r"tmp/(?!bin(?:/|\Z))[^/]+(?:\.md|/(?!chats(?:/|\Z))[^/]+)"),
    (".local/share/opencode", "tool-output", None),
)
_LOGINS = (
    *(".claude/.credentials.json", ".codex/auth.json", ".codex/.credentials.json", ".gemini/oauth_creds.json"),
    *(".gemini/mcp-oauth-tokens.json", ".local/share/opencode/auth.json", ".local/share/opencode/mcp-auth.json"),
    *(".config/gh/hosts.yml", ".docker/config.json", ".cargo/credentials", ".cargo/credentials.toml"),
)
_LOGIN_NAMES = frozenset(map(os.path.basename, _LOGINS))
_OWN_LIBRARIES = (
    *("go", "go/pkg/mod", "sdk", ".cargo/registry", ".cargo/git/checkouts", ".cargo/bin", ".cargo/env", ".rustup"),
    *(".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper", ".gradle/jdks", ".ivy2/cache", ".jdks"),
    *(".nvm", ".pyenv", ".rbenv", ".asdf", ".sdkman", ".volta", ".bun/bin", ".bun/install", ".deno/bin", ".yarn/berry"),
    *(".nuget/packages", ".gem/ruby", ".local/bin", ".local/lib", ".local/share/mise", ".local/share/fnm"),
    *(".local/share/pnpm", ".local/share/uv/python", ".local/share/uv/tools", ".cache/uv", ".cache/coursier"),
)
_SYSTEM_LIBRARIES = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"),
    *(f"/usr/local/{name}" for name in ("bin", "include", "lib", "share", "go", "cargo/registry", "rustup", "Cellar")),
    *(f"/opt/homebrew/{name}" for name in ("bin", "include", "lib", "share", "Cellar")),
    *("/go/pkg/mod", "/nix/store", "/opt/hostedtoolcache", "/Library/Java", "/Library/Developer"),
)
_PACKAGE_FOLDER = re.compile(
    r"/(?:site-packages|dist-packages|node_modules|lib/python3\.[0-9]+t?|bin/activate)(?:/|\Z)"
)
_REGISTRY_SETTINGS = re.compile(r"(?i)/(?:\.?npmrc|\.yarnrc(?:\.yml)?|pip\.conf|settings\.xml|gradle\.properties)\Z")
_SOCKET_FOLDER = re.compile(r"(?i)hive-(?:gate-|gemini-|[0-9a-f*]+(?:/|\Z)|[^/]*/socket\Z)|(?:tmux|ssh)-\w+(?:/|\Z)")
_HIVE_SOCKET_FOLDER = re.compile(r"(?i)/hive-(?:gate-)?[0-9a-f]{12}(?:/|\Z)")


def is_hive_socket(path: str, environment: Mapping[str, str]) -> bool:
    """Whether it is in a folder that this hive or another has made for a socket."""
    found = _HIVE_SOCKET_FOLDER.search(path)
    roots = ("/tmp", environment.get("TMPDIR") or "/tmp")
    return found is not None and path[: found.start()] in map(os.path.realpath, roots)


class Places:
    """For one call, since folders and links come and go. The paths that it is given have no links in them.

    `guarded` are folders that belong to no group for lying in /tmp or in the repository, such as the hive's own.
    `private` are those among them in which not even a library is open.
    """

    def __init__(
        self,
        cwd: str,
        environment: Mapping[str, str],
        checkout: GitPaths | None = None,
        guarded: Sequence[str] = (),
        private: Sequence[str] = (),
    ) -> None:
        self._cwd, self._environment, self._given_checkout = cwd, environment, checkout
        self._given_guarded, self._private = guarded, private

    def groups_of(self, use: PathUse) -> Iterator[str]:
        """For a path outside the cwd."""
        path, reads = use.real, use.access is Access.READ
        takes_whole = use.access in (Access.WRITE, Access.REMOVE)
        if self.is_temporary(path) or (not takes_whole and path in self._temporary_roots):
            yield TEMPORARY
        if self.is_in_repository(path) and not (use.access is Access.REMOVE and is_within(self._cwd, path)):
            yield REPOSITORY
        if reads and self.is_library(path):
            yield LIBRARIES
        if self._is_cli_file(path, reads=reads):
            yield CLI_FILES

    def is_only_for_reading(self, use: PathUse) -> bool:
        """Whether a group holds it when it is read, and none for this use."""
        return not any(self.groups_of(use)) and any(self.groups_of(use._replace(access=Access.READ)))

    def secret_groups_of(self, use: PathUse) -> Iterator[str]:
        """For any path, so it must be quick."""
        is_named_so = any(os.path.basename(path).lower() in _LOGIN_NAMES for path in (use.real, use.named))
        if is_named_so and any(lies_in(use.real, login) for login in self._at_home(_LOGINS)):
            yield LOGINS

    def is_temporary(self, path: str) -> bool:
        root = max((root for root in self._temporary_roots if path.startswith(f"{root}/")), key=len, default="")
        if not root or _SOCKET_FOLDER.match(path, len(root) + 1):
            return False
        return self._is_apart(path, root, [self._cwd, self._checkout.work_tree, *self._guarded])

    def is_in_repository(self, path: str) -> bool:
        top = self._checkout.work_tree
        # A repository of dotfiles does not make the whole home a project.
        if any(is_within(home, top) for home in self._homes) or top in self._temporary_roots:
            return is_within(path, self._cwd)
        return path == top or (is_within(path, top) and self._is_apart(path, top, self._guarded))

    def is_library(self, path: str) -> bool:
        if _REGISTRY_SETTINGS.search(path) or any(lies_in(path, folder) for folder in self._private):
            return False
        return bool(_PACKAGE_FOLDER.search(path)) or any(is_within(path, folder) for folder in self._libraries)

    def _is_cli_file(self, path: str, *, reads: bool) -> bool:
        for name, readable, writable in _CLI_FILES:
            wanted = "|".join(filter(None, (readable if reads else None, writable)))
            for folder in self._at_home([name]) if wanted else ():
                if re.match(rf"{re.escape(folder)}/(?i:{wanted})(?:/|\Z)", path):
                    return True
        return False

    @staticmethod
    def _is_apart(path: str, root: str, folders: Iterable[str]) -> bool:
        """Whether it neither holds one of the folders nor lies in one. One around the whole root does not count."""
        return not any(
            lies_in(folder, path) or (lies_in(path, folder) and not is_within(root, folder)) for folder in folders
        )

    def _set(self, variables: Iterable[str]) -> list[str]:
        values = (self._environment.get(name, "") for name in variables)
        return [os.path.realpath(value) for value in values if os.path.isabs(value)]

    def _at_home(self, names: Iterable[str]) -> Iterator[str]:
        """Where these paths below the home are: in their usual place, and wherever a variable has moved them."""
        for name in names:
            yield from (os.path.realpath(f"{home}/{name}") for home in self._homes)
            for variable, usual in _MOVED_BY.items():
                if is_within(name, usual or ".gemini"):
                    below = name.removeprefix(usual)
                    yield from (os.path.realpath(f"{moved}/{below}") for moved in self._set([variable]))

    @cached_property
    def _homes(self) -> set[str]:
        return {os.path.realpath(os.path.expanduser("~")), *self._set(["HOME"])}

    @cached_property
    def _checkout(self) -> GitPaths:
        return self._given_checkout or find_repository(self._cwd) or GitPaths.at(self._cwd)

    @cached_property
    def _temporary_roots(self) -> set[str]:
        roots = {*map(os.path.realpath, ("/tmp", "/var/tmp")), *self._set(_TEMPORARY_VARIABLES)}
        return roots - self._homes - {"/"}

    @cached_property
    def _guarded(self) -> list[str]:
        return [*self._given_guarded, *self._private, self._checkout.common_dir, *self._homes, *self._set(_MOVED_BY)]

    @cached_property
    def _libraries(self) -> list[str]:
        found = [
            *self._at_home(_OWN_LIBRARIES),
            *map(os.path.realpath, _SYSTEM_LIBRARIES),
            *self._set(_TOOLCHAIN_VARIABLES),
        ]
        return [folder for folder in found if not any(is_within(home, folder) for home in self._homes)]  # GOPATH=$HOME
