"""A call taken apart into what rules can judge: steps, and the paths that each touches."""

import enum
import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from hive_harness.permissions.invocations import Invocation
from hive_harness.permissions.results import PermissionResult

BASH = "bash"
MCP = "mcp"
SKILL = "skill"
PATH = "path"
EXTERNAL = "external_directory"
WRITING_TOOLS = frozenset({"write", "edit"})
SEARCHING_TOOLS = frozenset({"grep", "find", "ls"})
FILE_TOOLS = WRITING_TOOLS | SEARCHING_TOOLS | {"read"}
PATH_SURFACES = FILE_TOOLS | {PATH, EXTERNAL}
PATTERN_SURFACES = PATH_SURFACES | {BASH, MCP, SKILL}

TEMPORARY, REPOSITORY, LIBRARIES, CLI_FILES = "<temporary>", "<repository>", "<libraries>", "<cli files>"
LOGINS = "<logins>"
LOOPBACK, GITHUB_GET, HELP = "<loopback request>", "<gh api GET>", "<help>"
PROJECT_INSTALL = "<project install>"
OWN_PROGRAM, OWN_PROCESS, VARIANT = "<own program>", "<own process>", "<variant>"
GROUPS = {
    **dict.fromkeys((TEMPORARY, REPOSITORY, LIBRARIES, CLI_FILES), EXTERNAL),
    **dict.fromkeys((LOOPBACK, GITHUB_GET, HELP, OWN_PROGRAM, OWN_PROCESS, PROJECT_INSTALL, VARIANT), BASH),
    LOGINS: PATH,
}
"""Patterns that stand for a kind of path or command, each with its surface."""

LONGEST_PATH = 4096
EVERY_VARIABLE = "*"
_STREAM = re.compile(r"/dev/(?:null|stdin|stdout|stderr|fd/[0-9]+)")


class Access(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    MAKE_FOLDER = enum.auto()
    REMOVE = enum.auto()
    """Deleted or moved away, with all that is below it."""
    UNKNOWN = enum.auto()
    """Handed to a program that may do anything with it."""


class PathUse(NamedTuple):
    typed: str
    named: str
    """Absolute and normalised, with the links that were typed still in it."""
    real: str
    is_folder: bool
    access: Access
    certain: bool
    """False for a word that may be no path at all: only a rule that names it counts."""
    redirect: bool = False


@dataclass
class Step:
    """One tool call, or one command of a shell call."""

    surface: str
    texts: tuple[str, ...] = ()
    """The spellings of what the surface's patterns match. The first is shown and granted."""
    paths: list[PathUse] = field(default_factory=list)
    ask_reason: str = ""
    """Why this is at best ask."""
    aliases: tuple[str, ...] = ()
    """Other spellings, on which a deny is tried."""
    passive: bool = False
    """It does nothing of its own, as `timeout` does not: only a rule that names it counts."""
    incomplete: bool = False
    """It stands for something that could not be read, so no pattern vouches for it."""
    unknown_folder: bool = False
    """It changes to a folder that is not known before it runs."""
    words: tuple[str, ...] = ()
    """A command's words without their quotes, and in `typed_words` with them."""
    typed_words: tuple[str, ...] = ()
    predictable: bool = True
    """Every word's value is known."""
    changed_variables: frozenset[str] = frozenset()
    """What the call sets or unsets in this command's environment. It may hold EVERY_VARIABLE."""
    invocations: list[Invocation] = field(default_factory=list)
    """Each way in which a command may run."""
    works_in: list[PathUse] = field(default_factory=list)
    """The folders in which it may write files that it does not name."""


class RuleHooks(Protocol):
    """The embedding program's built-in rules, which come before every layer. None lets the layers decide."""

    @property
    def variables(self) -> Mapping[str, str]:
        """Variables that the agent's shell is known to have."""

    def judge_step(self, step: Step) -> PermissionResult | None:
        """A verdict on a step and its arguments. Its redirects are still judged."""

    def judge_path(self, use: PathUse) -> PermissionResult | None: ...


def is_usable_path(text: str) -> bool:
    """Whether the system would take it as a path at all."""
    try:
        return len(text) <= LONGEST_PATH and b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False


def plainest_match(glob: str) -> str:
    """A file name that a search's filter lets through: `.env` for `**/.env*`."""
    return glob.rpartition("/")[2].replace("*", "")


def locate(typed: str, folder: str, access: Access, *, certain: bool, redirect: bool = False) -> list[PathUse]:
    """Where a usable path leads from `folder`, which has no links in it. Nowhere, for the standard streams."""
    joined = os.path.join(folder, typed)
    named = os.path.normpath("/" + joined.lstrip("/"))
    if _STREAM.fullmatch(named):
        return []
    if "/" not in typed and not stat.S_ISLNK(mode := _mode(named)):
        return [PathUse(typed, named, named, stat.S_ISDIR(mode), access, certain or bool(mode), redirect)]
    # The kernel takes `link/..` to the parent of the link's target; many tools drop both parts first.
    places = dict.fromkeys(map(os.path.realpath, (joined, named) if ".." in typed else (named,)))
    return [PathUse(typed, named, real, stat.S_ISDIR(_mode(real)), access, True, redirect) for real in places]


def _mode(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except OSError:
        return 0
