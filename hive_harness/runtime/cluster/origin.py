"""What a node is told of the hive, of a project and of an agent. Nothing else of the hive's machine travels."""

import contextlib
import hashlib
import socket
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import subfolder_of
from hive_harness.base.errors import HiveError
from hive_harness.base.git import GitError
from hive_harness.parts import Parts
from hive_harness.runtime.cluster.commits import refs_of
from hive_harness.runtime.launch import own_variables
from hive_harness.store.secrets import REFERENCE
from hive_harness.store.settings import PER_AGENT, Settings
from hive_harness.work.repository import Repository


class Origin(NamedTuple):
    hive: str  # Names the hive's folder on a node.
    home: Path
    checkout: Path  # The user's. Like the home, it must be guarded if the node is the hive's own machine.
    repository: str  # Names the cache of the project's commits there.
    object_format: str
    shallow: bytes  # These two are git's files of those names.
    exclude: bytes
    token_variables: set[str]


def _key(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]


def origin_of(hive: Parts, project: Repository) -> Origin:
    folder = project.shared_folder()
    shallow, exclude = (
        path.read_bytes() if path.is_file() else b"" for path in (folder / "shallow", folder / "info/exclude")
    )
    object_format = project.git("rev-parse", "--show-object-format")
    keys = _key(socket.gethostname(), str(hive.home)), _key(str(folder), object_format, shallow)
    return Origin(keys[0], hive.home, project.folder, keys[1], object_format, shallow, exclude, hive.token_variables())


def for_node(agent: Agent) -> Agent:
    """Its `env` is filled in here, and its `cwd` is relative to the top of the repository. Raises FaultError."""
    env = {name: REFERENCE.sub(r"$\g<0>", value) for name, value in own_variables(agent).items()}
    settings = Settings(**{name: getattr(agent.settings, name) for name in PER_AGENT})
    return replace(agent, cwd=subfolder_of(agent), env=env, settings=settings, instructions="")


def require_whole(project: Repository, commit: str) -> None:
    """Raise HiveError if the commits alone do not make the project's files, as a node gets nothing else."""
    signs = "-e", r"^[^#]*[[:space:]]filter=", "-e", r"^[[:space:]]*path[[:space:]]*="
    with contextlib.suppress(GitError):  # That is how it says that it found none.
        found = project.git("grep", "-lE", *signs, commit, "--", ":(glob)**/.gitattributes", ".gitmodules")
        name = found.partition("\n")[0].partition(":")[2]
        what = "submodules" if name == ".gitmodules" else "files that a git filter makes, as with LFS"
        raise HiveError(f"a node cannot get {what} ({project.folder / name})", fix="remove `runs_on`")


def tags_of(project: Repository, commit: str) -> dict[str, str]:
    """Those in its past, from which a build may take its version."""
    return refs_of(project.folder, f"--merged={commit}", "refs/tags")
