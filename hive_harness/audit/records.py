"""The committed record of a turn: Markdown for people, and beside it JSON Lines of its tool calls for programs."""

import contextlib
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from hive_harness.agents.activity import OpenTurn, calls_file_of
from hive_harness.agents.transcript import LAST_MS, append_json_lines
from hive_harness.base.files import MEGABYTE, UnreadableError, read_regular, size_of
from hive_harness.base.secrets import Masker
from hive_harness.base.text import clip, fenced, one_line, printable, well_formed
from hive_harness.history.tracking import is_inside
from hive_harness.mail.message import Message, timestamp
from hive_harness.mail.turns import Work
from hive_harness.providers import ToolCall, Usage, Verdict
from hive_harness.store.events import CommitRange
from hive_harness.store.layout import Layout
from hive_harness.work.repository import Repository

# Both files must stay below the size up to which files are committed.
_LONGEST_MAIL, _LONGEST_ANSWER = 60_000, 30_000
_CALLS_END_AT, _JSON_ENDS_AT = 700_000, 1_000_000
_LONGEST_CALL, _LONGEST_LATE_CALL = 2000, 100
_LONGEST_NOTE, _MOST_NOTES = 500, 200
_LARGEST_FILE = 4 * MEGABYTE
# It matches every fenced block, as a call's or not, so that nothing that an agent wrote can pass for an entry.
_MARKDOWN_ENTRY = re.compile(
    r"(?m)^- cwd: (?P<cwd>.*)"
    r"|^(?:[0-9]+\. (?P<verdict>allowed|denied)(?:, by subagent (?P<subagent>.*?))?:(?: (?P<reason>.*))?\n+)?"
    r"(?P<fence>`{3,})\n(?P<block>(?s:.*?))(?:\n(?P=fence)$|\Z)"
)


class RecordedCall(NamedTuple):
    """A line of the JSON Lines file. Others are notes, and `{"cwd": ...}` at the end of a turn that made commits."""

    ts: int | None  # When the call was made, in epoch ms. Markdown has no times.
    tool: str
    description: str
    allowed: bool
    reason: str
    subagent: str | None


class RecordedNote(NamedTuple):
    """One that the turn was given. Its text is kept too, as an edit of `memory.md` may move or change it."""

    agent: str
    line: int
    text: str


class RecordedTurn(NamedTuple):
    cwd: str | None = None
    calls: Sequence[RecordedCall] = ()
    error: str | None = None  # Why it could not be read.
    notes: Sequence[RecordedNote] = ()


def describe_call(call: ToolCall) -> str:
    """`bash: ls -l`, `edit: src/x.py`, or the whole input of a tool that has no main argument."""
    argument = call.input.get("command") or call.input.get("path") or call.input.get("name")
    text = argument if isinstance(argument, str) else orjson.dumps(call.input, default=str).decode()
    return f"{call.tool}: {text}"


def _append(path: str | Path, text: str) -> None:
    # A full disk, or a folder that was removed, must not stop the work that is being recorded.
    with contextlib.suppress(OSError), open(path, "ab") as file:
        file.write(printable(text).encode())


def _head_of(cwd: Path, ref: str) -> str:
    try:
        return Repository(cwd).commit_of(ref) or "none"
    except OSError:
        return "none"


class TurnRecord:
    """Written as the turn goes, so that a crash leaves all up to then."""

    def __init__(self, layout: Layout, turn: OpenTurn, mask: Masker) -> None:
        self._path, self._turn, self._mask = layout.path(turn.record), turn, mask
        self._json_path = calls_file_of(self._path)
        self._cwd: Path | None = None
        self._ref, self._before = "HEAD", "none"
        self._calls = 0
        self._lock = threading.Lock()

    def open(self, cwd: Path, work: Work, ref: str = "HEAD", node: str | None = None) -> None:
        """The turn's commits will be on `ref` in `cwd`."""
        self._cwd, self._ref, self._before = cwd, ref, _head_of(cwd, ref)
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        facts = {"started": timestamp(), "conversation": self._turn.conversation, "job": self._turn.job or "none"}
        facts |= {"cwd": str(cwd), **({"node": node} if node else {}), "commit before": self._before}
        text = f"# {one_line(self._mask(self._turn.subject))}\n\n{_listed(facts)}\n## Mail\n"
        for message in work.messages:
            repeat = ", a repeat" if message.id in work.repeats else ""
            text += f"\nFrom {one_line(message.sender)}: {one_line(message.act)}, {message.id}{repeat}\n\n"
            text += self._block(message.body, _LONGEST_MAIL // len(work.messages))
        _append(self._path, text)

    def add_call(self, call: ToolCall, verdict: Verdict, ts: int) -> None:
        description, reason = self._mask(describe_call(call)), one_line(self._mask(verdict.reason), 400)
        subagent = one_line(self._mask(call.subagent), 60) if call.subagent else None
        with self._lock:
            self._calls += 1
            if limit := _call_limit(self._json_path, _JSON_ENDS_AT):
                tool, clipped = one_line(self._mask(call.tool)), printable(clip(description, limit))
                recorded = RecordedCall(ts, tool, clipped, verdict.allowed, reason, subagent)
                append_json_lines(self._json_path, [recorded._asdict()])
            if limit := _call_limit(self._path, _CALLS_END_AT):
                heading = "\n## Tool calls\n" if self._calls == 1 else ""
                word, by = "allowed" if verdict.allowed else "denied", f", by subagent {subagent}" if subagent else ""
                block = fenced(clip(description, limit))
                _append(self._path, f"{heading}\n{self._calls}. {word}{by}: {reason}\n\n{block}\n")

    def add_notes(self, notes: Sequence[RecordedNote], faults: Sequence[str]) -> None:
        """`faults` say why it may lack some."""
        kept = [note._replace(text=one_line(self._mask(note.text), _LONGEST_NOTE)) for note in notes[-_MOST_NOTES:]]
        lines = [*(f"{note.agent}:{note.line} {note.text}" for note in kept), *(f"({one_line(one)})" for one in faults)]
        with self._lock:
            if kept:
                append_json_lines(self._json_path, [{"note": note._asdict()} for note in kept])
            _append(self._path, "\n## Notes given\n\n" + fenced("\n".join(lines)) + "\n")

    def add_correction(self, message: Message) -> None:
        with self._lock:
            if size_of(self._path) < _CALLS_END_AT:
                block = self._block(message.body, _LONGEST_CALL)
                _append(self._path, f"\nA correction from {one_line(message.sender)}, {message.id}\n\n{block}")

    def close(self, outcome: str, text: str, usage: Usage | None = None) -> CommitRange:
        """Gives the commits between which the turn's work lies, if it made any."""
        facts = {"outcome": outcome, "ended": timestamp()}
        if self._calls:
            cut = "; the last are only in the transcript" if size_of(self._path) >= _CALLS_END_AT else ""
            facts["tool calls"] = f"{self._calls}{cut}"
        if usage:
            price = "price unknown" if usage.usd is None else f"${usage.usd:.4f}"
            facts["usage"] = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {price}"
        if after := self._cwd and _head_of(self._cwd, self._ref):
            facts["commit after"] = after
        heading = "Answer" if outcome == "done" else "Ending"
        _append(self._path, f"\n## {heading}\n\n{self._block(text, _LONGEST_ANSWER)}\n{_listed(facts)}")
        if not after or after in (self._before, "none"):
            return {}
        # The agent's cwd may have changed by the time that somebody looks for these commits.
        append_json_lines(self._json_path, [{"cwd": well_formed(str(self._cwd))}])
        return {"commit_before": None if self._before == "none" else self._before, "commit_after": after}

    def _block(self, text: str, limit: int) -> str:
        # Masked first: a secret that the cut halves would no longer be recognised.
        return fenced(clip(self._mask(text), limit)) + "\n"


def _call_limit(path: str, end: int) -> int:
    """Characters for the next call. In the second half of a file calls are cut short, so that thousands more fit."""
    size = size_of(path)
    return _LONGEST_CALL if size < end // 2 else _LONGEST_LATE_CALL if size < end else 0


def _listed(facts: dict[str, str]) -> str:
    return "".join(f"- {name}: {one_line(value, 1000)}\n" for name, value in facts.items())


def read_record(layout: Layout, path: str | None) -> RecordedTurn:
    """`path` is that of the Markdown file."""
    if not path or not is_inside(path):
        return RecordedTurn(error="the log names no record")
    try:
        with contextlib.suppress(OSError, UnreadableError):
            found = _from_json(read_regular(layout.path(calls_file_of(path)), _LARGEST_FILE))
            return found if os.path.lexists(layout.path(path)) else found._replace(error=f"{path} is missing")
        return _from_markdown(read_regular(layout.path(path), _LARGEST_FILE).decode(errors="replace"))
    except UnreadableError as error:
        return RecordedTurn(error=f"{path} {error}")
    except OSError:
        return RecordedTurn(error=f"{path} is missing")


def _from_json(data: bytes) -> RecordedTurn:
    """A line that was torn by a crash, or spoiled by hand, is skipped."""
    cwd, calls, notes = None, [], []
    for line in data.splitlines():
        with contextlib.suppress(orjson.JSONDecodeError, AttributeError):
            values = orjson.loads(line)
            call = RecordedCall(*map(values.get, RecordedCall._fields))
            if all(map(isinstance, call, RecordedCall.__annotations__.values())) and 0 <= (call.ts or 0) < LAST_MS:
                calls.append(call)
            elif isinstance(values.get("cwd"), str):
                cwd = values["cwd"]
            else:
                note = RecordedNote(*map(values.get("note", {}).get, RecordedNote._fields))
                notes += [note] if all(map(isinstance, note, RecordedNote.__annotations__.values())) else []
    return RecordedTurn(cwd, calls, notes=notes)


def _from_markdown(text: str) -> RecordedTurn:
    """For the records of the first release, which wrote no JSON Lines."""
    cwd, calls = None, []
    for entry in _MARKDOWN_ENTRY.finditer(text):
        cwd = cwd or entry["cwd"]
        if verdict := entry["verdict"]:
            block, reason, is_allowed = entry["block"], entry["reason"] or "", verdict == "allowed"
            calls.append(RecordedCall(None, block.split(": ")[0], block, is_allowed, reason, entry["subagent"]))
    return RecordedTurn(cwd, calls)
