"""Where everything is. Paths inside `hive/` are relative strings, as events and git hold them."""

import os
import re
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath, list_names

HUMAN = "human"
HARNESS = "harness"
BROADCAST = "broadcast"
AT_HIVE = "@hive.local"
"""After an id, it makes the address that git wants of an author."""

HOME_FOLDERS = ("hive", "run", "palace", "worktrees")

SETTINGS = "hive.toml"
REGISTRY = "registry.json"
TRUST = "trust.json"
LOG = "log.jsonl"
LOG_SEGMENTS = "log"
AGENTS = "agents"
HELD = "held"
APPROVALS = "approvals"
TASKS = "tasks"
GOALS = "goals"
BOARD = "board.md"
SETTINGS_SCHEMA, POLICY_SCHEMA = "schemas/hive.schema.json", "schemas/permissions.schema.json"
EARLIER_DRAFTS = ".earlier-drafts.json"
STATUS_PAGES = ("STATUS.md", "HIVE-STATUS.md")
"""The status page's name, and the one that it takes if the user has a file of that name."""
STAGED = ".staged"
BROKEN_MARK = ".broken-"
"""In the name of a damaged file that was set aside, beside the one that took its place."""

MAIN = "hive/main"
"""In a project's repository: where the work of the standing agents is merged."""
GOAL_BRANCHES = "hive/goals/"
"""How the name of each goal's branch starts."""

SHARD_SIZE = 250
_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_SHARD = re.compile(r"[0-9]{6}")


def find_home(given: StrPath | None = None) -> Path:
    """The given folder, else $HIVE_HOME, else the nearest ancestor that holds a hive, else ~/.hive-harness."""
    if chosen := given or os.environ.get("HIVE_HOME"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise HiveError("the current folder no longer exists", fix="change to another, or pass --home") from None
    for folder in (here, *here.parents):
        if os.path.isfile(folder / "hive" / SETTINGS):
            return folder
    return Path.home() / ".hive-harness"


def has_id_shape(name: object) -> bool:
    """Whether it could name an agent, or the human or the harness."""
    return isinstance(name, str) and bool(_ID.fullmatch(name))


def folder_of(owner: str) -> str:
    """The folder that holds a mailbox. The operator and the harness have one too."""
    return owner if owner in (HUMAN, HARNESS) else f"{AGENTS}/{owner}"


def identity_of(agent_id: str) -> str:
    return f"{folder_of(agent_id)}/identity.md"


def memory_of(agent_id: str) -> str:
    return f"{folder_of(agent_id)}/memory.md"


def inbox_of(owner: str) -> str:
    return f"{folder_of(owner)}/inbox"


def branch_of(agent_id: str) -> str:
    """In the project's repository, for an agent with a worktree."""
    return f"hive/{agent_id}"


def kept_branch(branch: str, commit: str = "") -> str:
    """Where a commit is kept that `branch` does not hold. With no commit, the start of all such names."""
    return f"{branch}-kept-{commit[:8]}"


def outbox_of(owner: str) -> str:
    return f"{folder_of(owner)}/outbox"


def sent_of(owner: str) -> str:
    return f"{folder_of(owner)}/outbox/.sent"


def owner_of(path: str) -> tuple[str, str] | None:
    """Whose folder a path is in, and the rest of the path: `agents/ada/inbox/x` gives `("ada", "inbox/x")`."""
    first, _, rest = path.partition("/")
    if first in (HUMAN, HARNESS):
        return first, rest
    if first == AGENTS and rest:
        owner, _, rest = rest.partition("/")
        return owner, rest
    return None


class Layout:
    def __init__(self, home: StrPath, origin: "Layout | None" = None, checkout: Path | None = None) -> None:
        """With an `origin`, this is a node's folder for that hive, whose user has the project in `checkout`.

        The node may see both, as when it is the hive's own machine.
        """
        self.origin = origin
        self.users_checkout = checkout if checkout and checkout.is_dir() else None
        self.home = Path(os.path.abspath(os.path.expanduser(home)))
        self.root = self.home / "hive"
        self.run = self.home / "run"
        self._prefix = f"{self.root}/"

    def path(self, relative: str) -> str:
        """The absolute path of something in `hive/`. A string: pathlib would double the cost of routing."""
        return self._prefix + relative

    def agent_run(self, agent_id: str) -> Path:
        """An agent's lock, pid record, transcript and scratch files."""
        return self.run / AGENTS / agent_id

    def agent_file(self, agent_id: str, name: str) -> str:
        """A file in `agent_run`. A string, since `hive status` asks for several of each agent."""
        return f"{self.run}/{AGENTS}/{agent_id}/{name}"

    def grants(self, agent_id: str) -> Path:
        """What the operator has allowed an agent `--always`."""
        return self.agent_run(agent_id) / "grants.json"

    def worktree(self, name: str) -> Path:
        return self.home / "worktrees" / name

    @property
    def web_token(self) -> Path:
        return self.run / "web" / "token"

    def make_run(self) -> None:
        self.run.mkdir(mode=0o700, exist_ok=True)


class Shards:
    """Hands out places in folders that only grow. It counts what it has handed out, so use one for a batch."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._newest: dict[str, tuple[int, int]] = {}

    def place(self, folder: str, name: str) -> str:
        number, count = self._newest.get(folder) or self._look(folder)
        if count >= SHARD_SIZE:
            number, count = number + 1, 0
        self._newest[folder] = number, count + 1
        return f"{folder}/{number:06}/{name}"

    def _look(self, folder: str) -> tuple[int, int]:
        path = self._layout.path(folder)
        newest = next(filter(_SHARD.fullmatch, reversed(list_names(path))), "000001")
        return int(newest), len(list_names(f"{path}/{newest}"))
