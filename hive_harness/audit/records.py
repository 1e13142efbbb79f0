"""What an agent did: a record of each turn, which is committed."""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import orjson

from hive_harness.agents.activity import OpenTurn
from hive_harness.base.files import MEGABYTE, UnreadableError, read_regular, size_of
from hive_harness.base.text import Masker, clip, fenced, one_line, printable
from hive_harness.history.tracking import is_inside
from hive_harness.mail.message import timestamp
from hive_harness.mail.turns import Work
from hive_harness.providers import ToolCall, Usage, Verdict
from hive_harness.store.events import CommitRange
from hive_harness.store.layout import Layout
from hive_harness.work.repository import Repository

# A record must stay below the size up to which files are committed.
_MAIL_ROOM, _CALLS_END_AT, _ANSWER_ROOM = 60_000, 700_000, 30_000
_INPUT_ROOM = 2000


def describe_call(call: ToolCall) -> str:
    """`bash: ls -l`, `edit: src/x.py`, or the whole input of a tool that has no one telling argument."""
    telling = call.input.get("command") or call.input.get("path") or call.input.get("name")
    text = telling if isinstance(telling, str) else orjson.dumps(call.input, default=str).decode()
    return f"{call.tool}: {text}"


def _append(path: str | Path, text: str) -> None:
    # A record tells of the work; a full disk, or a folder that was removed, must not stop the work itself.
    with contextlib.suppress(OSError), open(path, "ab") as file:
        file.write(printable(text).encode())


def _head_of(cwd: Path) -> str:
    try:
        return Repository(cwd).commit_of("HEAD") or "none"
    except OSError:
        return "none"


class TurnRecord:
    """Written as the turn goes, so that a crash leaves all up to then."""

    def __init__(self, layout: Layout, turn: OpenTurn, mask: Masker) -> None:
        self._path, self._turn, self._mask = layout.path(turn.record), turn, mask
        self._cwd: Path | None = None
        self._before = "none"
        self._calls = 0
        self._lock = threading.Lock()

    def open(self, cwd: Path, work: Work) -> None:
        self._cwd, self._before = cwd, _head_of(cwd)
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        facts = {"started": timestamp(), "conversation": self._turn.conversation, "job": self._turn.job or "none"}
        facts |= {"cwd": str(cwd), "commit before": self._before}
        text = f"# {one_line(self._mask(self._turn.subject))}\n\n{_listed(facts)}\n## Mail\n"
        for message in work.messages:
            repeat = ", a repeat" if message.id in work.repeats else ""
            text += f"\nFrom {one_line(message.sender)}: {one_line(message.act)}, {message.id}{repeat}\n\n"
            text += self._block(message.body, _MAIL_ROOM // len(work.messages))
        _append(self._path, text)

    def add_call(self, call: ToolCall, verdict: Verdict) -> None:
        with self._lock:
            self._calls += 1
            heading = "\n## Tool calls\n" if self._calls == 1 else ""
            by = f", by subagent {one_line(call.subagent, 60)}" if call.subagent else ""
            word = "allowed" if verdict.allowed else "denied"
            text = f"{heading}\n{self._calls}. {word}{by}: {one_line(self._mask(verdict.reason), 400)}\n\n"
            if (size := size_of(self._path)) < _CALLS_END_AT:
                # Past half the room, calls get one short line each, so that thousands more fit.
                room = _INPUT_ROOM if size < _CALLS_END_AT // 2 else 100
                _append(self._path, text + self._block(describe_call(call), room))

    def close(self, outcome: str, text: str, usage: Usage | None = None) -> CommitRange:
        """Gives the commits between which the turn's work lies, if it made any."""
        facts = {"outcome": outcome, "ended": timestamp()}
        if self._calls:
            cut = "; the last are only in the transcript" if size_of(self._path) >= _CALLS_END_AT else ""
            facts["tool calls"] = f"{self._calls}{cut}"
        if usage:
            price = "price unknown" if usage.usd is None else f"${usage.usd:.4f}"
            facts["usage"] = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {price}"
        if after := self._cwd and _head_of(self._cwd):
            facts["commit after"] = after
        heading = "Answer" if outcome == "done" else "Ending"
        _append(self._path, f"\n## {heading}\n\n{self._block(text, _ANSWER_ROOM)}\n{_listed(facts)}")
        if not after or after in (self._before, "none"):
            return {}
        return {"commit_before": None if self._before == "none" else self._before, "commit_after": after}

    def _block(self, text: str, room: int) -> str:
        # Masked first: a secret that the cut halves would no longer be recognised.
        return fenced(clip(self._mask(text), room)) + "\n"


def _listed(facts: dict[str, str]) -> str:
    return "".join(f"- {name}: {one_line(value, 1000)}\n" for name, value in facts.items())


_CALL = re.compile(r"[0-9]+\. (allowed|denied)(?:, by subagent (.*?))?:(?: (.*))?")
_FENCE = re.compile("`{3,}")
_CWD = "- cwd: "


class Call(NamedTuple):
    text: str
    allowed: bool
    reason: str
    subagent: str | None


class Record(NamedTuple):
    cwd: str | None = None
    calls: tuple[Call, ...] = ()
    trouble: str | None = None
    """Why it could not be read."""


def read_record(layout: Layout, path: str | None) -> Record:
    if not path or not is_inside(path):
        return Record(trouble="the log names no record")
    try:
        text = read_regular(layout.path(path), 4 * MEGABYTE).decode(errors="replace")
    except UnreadableError as error:
        return Record(trouble=f"{path} {error}")
    except OSError:
        return Record(trouble=f"{path} is missing")
    cwd, calls = None, []
    for line, block in _lines_with_blocks(text):
        if call := _CALL.fullmatch(line):
            calls.append(Call(block, call[1] == "allowed", call[3] or "", call[2]))
        elif line.startswith(_CWD):
            cwd = cwd or line.removeprefix(_CWD)
    return Record(cwd, tuple(calls))


def _lines_with_blocks(text: str) -> Iterator[tuple[str, str]]:
    """The harness's own lines, each with the fenced text after it. What agents wrote is only ever in a fence."""
    lines, last = iter(text.split("\n")), ""
    for line in lines:
        if _FENCE.fullmatch(line):
            yield last, "\n".join(itertools.takewhile(line.__ne__, lines))
            last = ""
        elif line:
            yield last, ""
            last = line.rstrip()
    yield last, ""
