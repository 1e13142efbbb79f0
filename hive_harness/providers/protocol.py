"""What a provider must do, and what it can ask of whoever runs it. Nothing here knows of a hive."""

import enum
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, ClassVar, Protocol, runtime_checkable

from hive_harness.base.errors import HiveError

Stream = int | IO[bytes]


class Cause(enum.StrEnum):
    """The class of a failure, which decides what is done about it."""

    OUTAGE = "outage"
    """The vendor is overloaded or down, or the connection was lost."""
    RATE_LIMIT = "rate_limit"
    QUOTA = "quota"
    """The account's allowance for some hours or days is used up."""
    MODEL_QUOTA = "model_quota"
    """The same, for one of its models."""
    CREDIT = "credit"
    LOGIN = "login"
    MODEL = "model"
    """There is no such model."""
    SESSION = "session"
    """The session is full, or holds something that the model refuses or blocks."""
    REQUEST = "request"
    """The vendor refuses the request, for no reason that is known."""
    EMPTY = "empty"
    CUT_OFF = "cut_off"


class FaultError(HiveError):
    """The agent cannot work whatever its mail says: no login, a missing program, a missing cwd."""

    def __init__(self, text: str, fix: str, cause: Cause | None = None) -> None:
        super().__init__(text, fix=fix)
        self.cause = cause


class Style(enum.Enum):
    TURNS = enum.auto()
    """Woken for mail: `run` is one turn."""
    ALWAYS_ON = enum.auto()
    """Kept running: `run` lasts as long as the program, which handles its own mail."""
    UNMANAGED = enum.auto()
    """Never started."""


@dataclass(frozen=True)
class Traits:
    style: Style = Style.TURNS
    one_message: bool = False
    """A turn takes one message, not all that are waiting."""
    gated: bool = False
    """Every tool call goes to `Host.judge`, except those in `blind_spots`."""
    blind_spots: tuple[str, ...] = ()
    """What the gate cannot see with this program, as sentences."""
    reads_by_shell: bool = False
    """It has no tool for reading files, and uses commands such as `cat`."""
    model_aliases: tuple[str, ...] = ()
    """Short names of models that only this program understands."""
    state_paths: tuple[str, ...] = ()
    """The files and folders, each starting with `~/`, that the program must be able to write."""
    reports_dollars: bool = False
    """Its `Usage` has `usd`, for the models whose price it knows."""

    @property
    def converses(self) -> bool:
        """It is a model with a session, and not a program."""
        return self.style is Style.TURNS and not self.one_message


@dataclass(frozen=True)
class McpServer:
    """An MCP server on stdio. Its tools reach the gate as `mcp`, with `name` as their `server`."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    """All that it needs: some programs pass on little of their own environment."""


@dataclass(frozen=True)
class Launch:
    """All that a provider is started with. When any of it changes, it is closed and started anew."""

    cwd: Path
    env: Mapping[str, str]
    """The whole environment."""
    system_prompt: str
    scratch: Path
    """A private folder that exists, for the provider's own files."""
    command: str | None = None
    model: str | None = None
    mcp: McpServer | None = None
    """A server whose tools the agent must be given."""
    allows_old_cli: bool = False
    """The user accepts a version of the program that is older than the oldest one tested."""


@dataclass(frozen=True)
class Turn:
    text: str
    """The mail, written for a model."""
    message: Mapping[str, Any]
    """The first message, for a program."""
    opening: Callable[[], str] = str
    """Gives what should come before the text if this turn opens a new session."""
    again: str = ""
    """Will do in place of `text` for a session that got this same mail in its last turn, and left it unanswered."""
    notes: Callable[[], str] = str
    """Gives what should come before the text otherwise. It may wait for a search, so start the program first."""

    def text_for(self, *, is_new: bool) -> str:
        return "\n\n".join(filter(None, [self.opening() if is_new else self.notes(), self.text]))


class Outcome(enum.StrEnum):
    DONE = "done"
    FAILED = "failed"
    RATE_LIMITED = "rate_limited"


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    text: str = ""
    """The final text of a turn that is done; otherwise what went wrong."""
    retry_after: float | None = None
    """Seconds until a rate limit lifts, if known."""
    cause: Cause | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Usage:
    """What was spent since the last report. `usd` is None where the price is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None
    cached_tokens: int = 0
    """The part of `input_tokens` that was read from a cache."""
    model: str | None = None


@dataclass(frozen=True)
class ToolCall:
    """A tool call in the policy's terms, whatever the CLI calls it.

    `tool` is `bash` (`input["command"]`); `read`, `write`, `edit`, `grep`, `find` or `ls` (`input["path"]`); `skill`
    (`input["name"]`); `mcp` (`input["server"]`, `input["tool"]`); or any other tool's name in lower case.
    """

    tool: str
    input: Mapping[str, Any]
    cwd: str | None = None
    """The current folder of the CLI's shell, if the CLI reports it."""
    subagent: str | None = None


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    reason: str


class Host(Protocol):
    """What a provider can ask of its runner. Any of its threads may call these."""

    def spawn(
        self, argv: Sequence[str], launch: Launch, *, stdin: Stream, stdout: Stream, stderr: Stream
    ) -> subprocess.Popen[bytes]:
        """Start a program in the launch's cwd and environment. The host ends it, and all its descendants."""

    def judge(self, call: ToolCall) -> Verdict:
        """Ask the gate. This may block for as long as a person takes to answer."""

    def show(self, kind: str, text: str) -> None:
        """Add to the live transcript. `kind` is one word, such as `text`, `output`, `stderr` or `notice`."""

    def used(self, usage: Usage) -> None:
        """Report after each model call, or as often as the program tells. The host may call `interrupt` from here."""

    def tool_ended(self, call: str, failed: bool) -> None:
        """Report each call that was not denied. `call` names the tool and its input, and is equal for equal calls."""

    def session_opened(self, session_id: str) -> None:
        """Remember the session to resume. Call it as soon as there is one: the process may crash."""


@runtime_checkable
class WatchesContext(Protocol):
    """A host that wants to know how full the session is."""

    def context_measured(self, tokens: int) -> None:
        """The size of the session at its last model call."""

    def context_compacted(self) -> None:
        """The session's history was replaced by a summary."""


class Provider(Protocol):
    traits: ClassVar[Traits]

    def __init__(self, launch: Launch, host: Host, session_id: str | None) -> None:
        """Start nothing yet. `session_id` is the session to resume; if it is stale, open a new one."""

    @classmethod
    def check(cls, launch: Launch) -> None:
        """Raise FaultError if this launch cannot work. Cheap: it runs no program."""

    def run(self, turn: Turn) -> Result:
        """Run one turn to its end. A failure is a Result; only a fault that is not the mail's raises FaultError.

        It must return once the programs that it spawned are gone.
        """

    def interrupt(self) -> None:
        """From another thread: ask `run` to return soon. Never blocks; the host ends what does not listen."""

    def close(self) -> None:
        """Let the program finish cleanly, briefly. Not called while `run` is at work."""


@runtime_checkable
class Steerable(Protocol):
    """A provider that takes a correction within a turn. Any other is stopped, and gets it with its mail again."""

    def steer(self, text: str) -> bool:
        """From another thread; never blocks. True promises that the model gets the text before `run` is done."""


@runtime_checkable
class HasTerminal(Protocol):
    """A provider whose program has a terminal UI of its own."""

    @classmethod
    def terminal(cls, launch: Launch, session_id: str | None) -> tuple[list[str], dict[str, str]]:
        """The argv and the whole environment that open that session, when run in the launch's cwd.

        A person is at the keyboard, so the program's own permission prompts apply, and not the gate. Raises FaultError.
        """
