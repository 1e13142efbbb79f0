"""The MemPalace back end. It drives the `mempalace` program, which lives in an environment of its own."""

import hashlib
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from hive_harness.agents.roster import Roster
from hive_harness.base.dates import without_leading_date
from hive_harness.base.errors import HiveError
from hive_harness.base.files import decode_line, dump_json, read_cache, write_atomic
from hive_harness.base.locks import FileLock
from hive_harness.base.text import one_line, printable
from hive_harness.memory.builtin import Builtin, own_first
from hive_harness.memory.digest import Digest, digest_of
from hive_harness.memory.files import NoteFiles
from hive_harness.memory.marks import split_marks
from hive_harness.memory.notes import LONGEST
from hive_harness.memory.projects import Place
from hive_harness.memory.records import MemoryHit, Mined, NotInstalledError, OnProgress, Progress, Query, Tell
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import Layout
from hive_harness.store.settings import Settings

_TIMEOUTS = {"mine": 4 * 3600, "search": 60, "wake-up": 20}
_QUIET = {"ANONYMIZED_TELEMETRY": "False", "ORT_DISABLE_TELEMETRY": "1", "PYTHONIOENCODING": "utf-8"}
_LONGEST_QUERY = 4000
_MOST_WINGS = 2  # Besides the agent's own. Each costs a run of the program.
_RECOGNISED_BY = 60  # So many of a note's first characters. MemPalace's digest cuts notes short, and names no lines.
_INSTALL = "install it with `pipx install mempalace`, or set `program` under [memory] in hive.toml"
# The text of a result is indented further than its frame, so no note can pass for one.
_RESULT = re.compile(
    r"^  \[\d+\] (?P<wing>.+?) / .*\n {6}Source: (?P<source>.*)\n(?: {6}.*\n)*?\n(?P<text>(?: {6}.*\n)+)", re.MULTILINE
)


def results_in(output: str) -> list[tuple[str, str, str]]:
    """The wing, source and text of each result that `mempalace search` printed. It has no output for programs."""
    results = [(wing, source, re.sub(r"(?m)^ {6}", "", text).strip()) for wing, source, text in _RESULT.findall(output)]
    if not results and "No results" not in output:
        raise HiveError(f"the output of `mempalace search` has an unknown form: {one_line(output, 80)}")
    return results


class MemPalace:
    def __init__(self, layout: Layout, roster: Roster, settings: Settings) -> None:
        home = layout.home
        self._palace, self._note_files = home / "palace", NoteFiles(layout, roster)
        self._keywords = Builtin(layout, roster, settings, by_meaning=False)
        """Knows what MemPalace does not: each note's project, and which are retired."""
        program = os.path.expanduser(settings.memory_program)
        self._program = str(home / program) if os.sep in program else program
        self._record = self._palace / "mined.json"

    def _run(self, command: str, *arguments: str) -> str:
        if missing := self.alerts():
            raise NotInstalledError(missing[0].text, fix=missing[0].fix)
        argv, env = [self._program, command, *arguments], {**os.environ, **_QUIET, **self.environment()}
        timeout = _TIMEOUTS[command]
        try:
            done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise HiveError(f"`mempalace {command}` did not end within {timeout} s") from None
        if done.returncode:
            cause = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace").rpartition("\n")[2]
            raise HiveError(f"`mempalace {command}` failed with status {done.returncode}: {one_line(cause)}")
        return done.stdout.decode(errors="replace")

    def _text(self, agent_id: str) -> str:
        """The file in the one encoding that MemPalace reads, with its lines where they were, and no marks."""
        lines = (
            decode_line(line).rstrip("\r").replace("\r", " ") for line in self._note_files.read(agent_id).split(b"\n")
        )
        return "\n".join("" if marks.forgets else text for text, marks in map(split_marks, lines))

    def _mined(self) -> dict[str, str]:
        """The hash of each agent's text, as it was last mined."""
        record = read_cache(self._record)
        return record if isinstance(record, dict) else {}

    def _changed(self) -> dict[str, str]:
        mined = self._mined()
        texts = ((agent_id, self._text(agent_id)) for agent_id in self._note_files.stamps())
        return {agent_id: text for agent_id, text in texts if text and mined.get(agent_id) != _hash(text)}

    def is_behind(self) -> bool:
        return bool(self._changed())

    def mine(self, progress: OnProgress, tell: Tell, *, unattended: bool) -> Mined:
        self._palace.mkdir(exist_ok=True)
        failures = []
        with FileLock(self._palace / "mining.lock"):
            changed = self._changed()
            for done, (agent_id, text) in enumerate(changed.items()):
                progress(Progress("Mining with MemPalace", done, len(changed)))
                try:
                    self._mine_one(agent_id, text)
                except HiveError as error:
                    failures.append(error)
        if failures:
            raise failures[0]
        progress(Progress("Mining with MemPalace", len(changed), len(changed)))
        return Mined(len(changed), None, 0, self._note_files.alerts())

    def _mine_one(self, agent_id: str, text: str) -> None:
        # MemPalace mines all of a folder, which would take in the mail; and it knows a file by its path.
        folder = self._palace / "sources" / agent_id
        write_atomic(folder / "memory.md", text, sync=False)
        self._run("mine", str(folder), "--wing", agent_id, "--agent", agent_id)
        write_atomic(self._record, dump_json({**self._mined(), agent_id: _hash(text)}), sync=False)

    def search(self, query: Query, reader: Place, tell: Tell) -> list[MemoryHit]:
        if not self._mined() and not self.alerts():
            tell("MemPalace has mined nothing yet; run `hive memory mine`")
            return []
        # The space keeps a query from being read as an option.
        text = (" " if query.text.startswith("-") else "") + query.text[:_LONGEST_QUERY]
        output = self._run(
            "search", text, "--results", str(query.limit), *(["--wing", query.agent] if query.agent else [])
        )
        # It prints two measures, and sorts by neither alone.
        results = enumerate(results_in(output), 1)
        hits = (hit for place, result in results for hit in self._hits(*result, round(1 / place, 4), reader))
        return own_first((hit for hit in hits if query.with_retired or not hit.retired), reader.project)[: query.limit]

    def _hits(self, wing: str, source: str, text: str, score: float, reader: Place) -> list[MemoryHit]:
        """A chunk, cut where its notes differ in project or in being retired. Nothing, if it has left its file."""
        if source != "memory.md":
            return [MemoryHit(wing, 1, text, score, source)]
        whole = self._text(wing) if wing in self._note_files.stamps() else ""
        if (start := whole.find(text)) < 0:
            return []
        line, lines = whole.count("\n", 0, start) + 1, text.split("\n")
        end = line + len(lines)
        # A chunk may start within a note, whose pieces are never longer than this.
        around = self._keywords.notes_of(wing, reader, line - LONGEST, end - 1)
        notes = [note for note in around if note.line + note.text.count("\n") >= line]
        groups = [list(group) for _, group in itertools.groupby(notes, lambda note: (note.project, note.retired))]
        if not groups:
            return [MemoryHit(wing, line, text, score, self._note_files.path(wing))]
        cuts, hits = [line, *(group[0].line for group in groups[1:]), end], []
        for group, (first, after) in zip(groups, itertools.pairwise(cuts), strict=True):
            part = "\n".join(lines[first - line : after - line]).strip()
            gone = tuple(dict.fromkeys(name for note in group for name in note.missing_files))
            hits.append(group[0]._replace(line=first, text=part, score=score, missing_files=gone))
        return hits

    def digest(self, agent_ids: Sequence[str], reader: Place, matching: Sequence[MemoryHit], size: int) -> Digest:
        """MemPalace's own, unless that could hold a note which the reader must not get: it cannot leave one out."""
        wings = agent_ids[: 1 + _MOST_WINGS]
        notes = [note for wing in wings for note in self._keywords.notes_of(wing, reader)]
        if any(note.retired or note.project not in (None, reader.project) for note in notes):
            return self._keywords.digest(agent_ids, reader, matching, size)
        text = printable("\n\n".join(self._run("wake-up", "--wing", wing).strip() for wing in wings))
        text = text if len(text) <= size else text[: size - 1] + "…"
        words = " ".join(text.split())
        held = [note for note in notes if " ".join(without_leading_date(note.text).split())[:_RECOGNISED_BY] in words]
        rest = digest_of(
            [], [note for note in matching if note[:3] not in {one[:3] for one in held}], size - len(text) - 2
        )
        return Digest("\n\n".join(filter(None, [text, rest.text])), [*held, *rest.notes])

    def alerts(self) -> list[Alert]:
        missing = Alert("memory", f"the memory back end is MemPalace, and {self._program!r} is not found", _INSTALL)
        return [] if shutil.which(self._program) else [missing]

    def findings(self) -> list[Alert]:
        return []

    def environment(self) -> dict[str, str]:
        return {"MEMPALACE_PALACE_PATH": str(self._palace)}


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
