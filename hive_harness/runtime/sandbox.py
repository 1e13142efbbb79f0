"""Run a program under bubblewrap: all is read-only but what an agent may write, and secrets and sockets are hidden."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hive_harness.agents.definition import Agent, SandboxOptions
from hive_harness.agents.roster import subfolder_of, workdir_of
from hive_harness.base.files import top_of, write_if_missing
from hive_harness.base.text import one_line
from hive_harness.providers import FaultError, Traits
from hive_harness.providers.logins import login_of, place_of, settings_file
from hive_harness.runtime.sandbox_paths import SandboxPaths, refusal
from hive_harness.store.layout import Layout, folder_of

_ISOLATION = (
    *("--unshare-user-try", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
# With its capabilities gone, root could still write these, and so start a program outside.
_KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger")
_WRITE, _READ, _EMPTY = "--bind", "--ro-bind", "--tmpfs"
_NAMES_TEMPORARY = re.compile(r"TE?MP|\w*TMPDIR")
_NEEDED_VARIABLES = ("PATH", "HOME", "PYTHONPATH")
# Where AWS's libraries store the tokens that they renew. The rest of that folder can name programs to run.
_TOKEN_CACHES = ("sso/cache", "cli/cache", "login/cache")

Mount = tuple[str, Path]


class Sandbox:
    """One agent's. Where two mounts overlap the deeper wins, and of two at one path the later."""

    def __init__(self, layout: Layout, agent: Agent, traits: Traits) -> None:
        self._layout, self._agent, self._traits = layout, agent, traits
        self._options = agent.sandbox or SandboxOptions()
        if agent.runs_on and not layout.origin:  # It writes on the node. Here only git and checks run, on its work.
            self._options, self._traits = self._options._replace(write=()), Traits()
        self._paths = SandboxPaths(layout, agent)
        self._hiding = [self._paths]
        if layout.origin and layout.users_checkout:
            at_home = replace(agent, cwd=layout.users_checkout / subfolder_of(agent))
            self._hiding.append(SandboxPaths(layout.origin, at_home))
        self._temporary = {Path("/tmp").resolve(), Path(tempfile.gettempdir()).resolve()}

    def check(self) -> None:
        """Raise FaultError for what can be known to be wrong without starting anything."""
        self._program()
        self._chosen(workdir_of(self._layout, self._agent).resolve())

    def _program(self) -> str:
        if not (program := shutil.which("bwrap")):
            raise FaultError("its sandbox needs bubblewrap, which is not installed", "apt install bubblewrap")
        if self._agent.cwd.resolve() in {*self._temporary, Path("/")}:
            raise FaultError(f"a sandbox cannot have {self._agent.cwd} as its cwd", "give it a folder of its own")
        return program

    def prove(self, env: Mapping[str, str]) -> None:
        """Raise FaultError unless a program can start in it. Otherwise that would look like a failure of the mail."""
        argv = self.confine(["/bin/sh", "-c", ":"], workdir_of(self._layout, self._agent), env)
        tried = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if tried.returncode:
            cause = one_line(tried.stderr.decode(errors="replace"), 300)
            raise FaultError(f"its sandbox cannot start: {cause}", "allow user namespaces, or fix `sandbox`")

    def confine(self, argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> list[str]:
        """The command that runs `argv` inside, with `folder` as the place to work in."""
        command = [self._program(), *_ISOLATION, *(() if self._options.network else ["--unshare-net"])]
        for name in {"TMPDIR", *filter(_NAMES_TEMPORARY.fullmatch, env)}:
            command += ["--setenv", name, "/tmp"]
        for kind, path in sorted(self._mounts(argv, folder.resolve(), env), key=lambda mount: len(mount[1].parts)):
            if kind != _EMPTY:
                command += [kind, str(path), str(path)]
            else:
                command += [_EMPTY, str(path)] if path.is_dir() else ["--dev-bind", os.devnull, str(path)]
        return [*command, "--remount-ro", str(self._layout.run.resolve()), "--chdir", str(folder), "--", *argv]

    def _mounts(self, argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> list[Mount]:
        writable, hidden = self._chosen(folder)
        personal = self._personal(folder, env, writable)
        wanted = [*self._system(argv, env), *self._project(folder), *personal, *self._hive()]
        mounts = [(kind, path.resolve()) for kind, path in wanted if os.path.exists(path)]
        mounts += [(_EMPTY, path) for path in hidden]
        return [*mounts, *_pinned(mounts)]

    def _chosen(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """The paths of `write` and of `hide`."""
        writable = [self._paths.writable(entry) for entry in self._options.write]
        fixed = {Path("/"), self._layout.root.resolve(), self._layout.run.resolve()}
        for entry, path in zip(self._options.write, writable, strict=True):
            if path in fixed:
                raise refusal("write", entry, "cannot be made writable as a whole", "name a folder inside it")
        needed = {Path("/"), folder, *writable, *(path for kind, path in self._project(folder) if kind == _WRITE)}
        hidden = []
        for entry in self._options.hide:
            hidden += (paths := [path for places in self._hiding for path in places.hidden(entry, folder)])
            if not paths and not (self._agent.runs_on or self._layout.origin):  # It may be on the other machine.
                raise refusal(
                    "hide", entry, "matches nothing", "correct it, or create it: only what exists can be hidden"
                )
            for path in needed.intersection(paths):
                raise refusal("hide", entry, f"would hide {path}, where the agent must write")
        return writable, hidden

    def _system(self, argv: Sequence[str], env: Mapping[str, str]) -> Iterator[Mount]:
        """Sockets lie in /tmp and /run, and a read-only mount does not keep anyone from calling one."""
        yield from ((_READ, Path(path)) for path in _KERNEL_SETTINGS)
        yield from ((_EMPTY, folder) for folder in (*self._temporary, Path("/run"), Path("/var/tmp")))
        yield _READ, Path("/etc/resolv.conf")
        # In the temporary folders, what the launch names stays in sight; what it only inherits, as $TMUX, does not.
        given = [value for name, value in env.items() if name in _NEEDED_VARIABLES or os.environ.get(name) != value]
        ours = [sys.prefix, __file__, self._layout.home, self._agent.cwd, *self._agent.env.values()]
        text = "\n".join(map(str, [*argv, *given, *ours]))
        places = [self._layout.home.resolve(), self._agent.cwd.resolve()]
        for folder in self._temporary:
            names = set(re.findall(rf"(?<![\w.]){re.escape(str(folder))}/([^/\s\"':;,\\]+)", text))
            names |= {path.relative_to(folder).parts[0] for path in places if folder in path.parents}
            yield from ((_READ, folder / name) for name in names - {".", ".."} if folder / name not in self._temporary)

    def _project(self, folder: Path) -> Iterator[Mount]:
        home, top = self._layout.home.resolve(), top_of(folder)
        is_hives = top is not None and home / "worktrees" in top.parents
        writable = top if top and is_hives else folder
        yield _WRITE, writable
        # A mount point cannot be renamed. Otherwise the way to a home inside the cwd could be made to lead elsewhere.
        yield from ((_WRITE, above) for above in (home, *home.parents) if writable in above.parents)
        yield _READ, folder / ".hive"
        if top:
            yield from _repository(top)

    def _personal(self, folder: Path, env: Mapping[str, str], writable: list[Path]) -> Iterator[Mount]:
        names = self._traits.state_paths
        state = [folder / place_of(name[2:], env) if name[:2] == "~/" else self._agent.cwd / name for name in names]
        for path in state:
            with contextlib.suppress(OSError):
                _make(path)
        for path in writable:
            try:
                _make(path)
            except OSError as error:
                raise refusal("write", path, f"cannot be made: {error.strerror}") from None
        own = [*(path.resolve() for path in state), *writable]
        login = list(self._cloud_login(folder, env))
        yield from login
        # A file that is a mount point cannot be replaced, so one in a folder that is writable gets no mount.
        yield from ((_WRITE, path.resolve()) for path in state if path.parent not in state)
        yield from ((_WRITE, path) for path in writable)
        own += [path.resolve() for _, path in login]
        yield from ((_EMPTY, path) for path in self._paths.secrets() if Path(os.path.realpath(path)) not in own)

    def _cloud_login(self, folder: Path, env: Mapping[str, str]) -> Iterator[Mount]:
        """That of the cloud which the agent's CLI is set up to use. The agent must not be able to choose another."""
        agent = self._agent
        if settings := settings_file(agent.provider, env):
            with contextlib.suppress(OSError):
                write_if_missing(folder / settings, "{}\n" if settings.suffix == ".json" else "")
            yield _READ, folder / settings
        login = login_of(agent.provider, env, agent.model, agent.command)
        for path in login.cloud_paths if login else ():
            yield _READ, folder / path
            yield from ((_WRITE, folder / path / cache) for cache in _TOKEN_CACHES)

    def _hive(self) -> Iterator[Mount]:
        layout, own = self._layout, self._layout.root / folder_of(self._agent.id)
        guarded = [layout.home / "palace", layout.home / "worktrees"]
        # The router moves files into these, so they must not become links to somebody else's outbox.
        guarded += [own / name for name in ("outbox/.sent", "outbox/.failed", "outbox/.claimed", "inbox/.aside")]
        for folder in (*guarded, layout.agent_run(self._agent.id)):
            folder.mkdir(parents=True, exist_ok=True)
        write_if_missing(own / "state.json", "{}\n")
        yield from ((_READ, path) for path in (layout.root, *guarded))
        yield from ((_WRITE, own / name) for name in ("outbox", "inbox", "memory.md", "state.json"))
        yield _EMPTY, layout.run
        if layout.origin and layout.origin.run.is_dir():
            yield from ((_READ, layout.origin.root), (_EMPTY, layout.origin.run))
        yield from ((_READ, path) for path in (layout.run / "bin", layout.agent_run(self._agent.id)))


def _make(path: Path) -> None:
    """What is to be writable, which the agent could not make inside."""
    if path.suffix == ".json":
        write_if_missing(path, "{}\n")
    elif not path.exists():
        path.mkdir(parents=True, exist_ok=True)


def _pinned(mounts: list[Mount]) -> Iterator[Mount]:
    """The writable folders above what is hidden. If one were renamed, the next start would not find what to hide."""
    kinds = {path: kind for kind, path in mounts}
    for folder in {above for kind, path in mounts if kind == _EMPTY for above in path.parents} - kinds.keys():
        if next((kinds[above] for above in folder.parents if above in kinds), _READ) == _WRITE:
            yield _WRITE, folder


def _repository(top: Path) -> Iterator[Mount]:
    """Enough to commit, without the places from which git takes programs to run."""
    marker = top / ".git"
    if marker.is_dir():
        yield from _git_folder(marker)
        return
    own = (top / os.fsdecode(marker.read_bytes()).removeprefix("gitdir:").strip()).resolve()
    yield _READ, marker
    yield _WRITE, own
    yield from ((_READ, own / name) for name in ("commondir", "gitdir", "config", "hooks"))
    if own.parent.name == "worktrees":
        yield from _git_folder(own.parent.parent)


def _git_folder(folder: Path) -> Iterator[Mount]:
    """The folder itself is writable, as git takes a lock there for each rebase, stash and deleted branch."""
    yield _WRITE, folder
    yield from ((_READ, folder / name) for name in ("hooks", "config", "worktrees", "modules"))
