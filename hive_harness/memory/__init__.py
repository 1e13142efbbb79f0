"""What the agents have noted in their `memory.md` files: adding to it, indexing it and finding it again."""

import contextlib
import itertools
import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, get_args

from hive_harness.agents.roster import Roster
from hive_harness.base.dates import without_leading_date
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.files import StrPath, size_of
from hive_harness.base.text import one_line, printable, well_formed
from hive_harness.memory.files import NoteFiles
from hive_harness.memory.records import Added, Kind, MemoryHit, Mined, OnProgress, Progress, Query, Tell, ignore
from hive_harness.store.alerts import Alert, Problems
from hive_harness.store.events import NoteAdded
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, Layout, memory_of
from hive_harness.store.settings import Settings, SettingsFile

if TYPE_CHECKING:
    from hive_harness.memory.builtin import Builtin
    from hive_harness.memory.digest import Digest
    from hive_harness.memory.marks import Target
    from hive_harness.memory.mempalace import MemPalace
    from hive_harness.memory.projects import Place

__all__ = ["Hit", "Memory", "MemoryHit", "Mined", "Progress"]

Hit = MemoryHit
_Transaction = Callable[[], contextlib.AbstractContextManager[None]]

MINING_PROBLEM = "memory-mining"
_LONGEST = 100_000
_MOST_HITS = 1_000_000
_MOST_FORERUNNERS = 20
_MOST_MATCHES, _MOST_SIMILAR = 8, 3
_SIMILAR_TIMEOUT = 10
# As hits and digests show it, too: `/home/you/team/hive/agents/ada/memory.md:12`.
_NOTE = re.compile(r"(?:(?:.*/)?agents/([^/]+)/memory\.md|([^/]+)):([0-9]{1,9})")


def to_stderr(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _cleaned(query: str) -> str:
    return well_formed(query).replace("\0", " ").strip()


def backend_for(layout: Layout, roster: Roster, settings: Settings) -> "Builtin | MemPalace":
    if settings.memory_backend == "mempalace":
        from hive_harness.memory.mempalace import MemPalace

        return MemPalace(layout, roster, settings)
    from hive_harness.memory.builtin import Builtin

    return Builtin(layout, roster, settings)


class Memory:
    """Checks what it is given, and passes the work to the back end that the settings name."""

    def __init__(
        self,
        journal: Journal,
        settings: SettingsFile,
        roster: Roster,
        call: _Transaction = contextlib.nullcontext,
        *,
        loads_model: bool = True,
    ) -> None:
        """`call` surrounds each change to the hive. Without `loads_model`, a child process searches by meaning."""
        self._loads_model = loads_model
        self._journal, self._settings, self._roster, self._call = journal, settings, roster, call
        self._note_files = NoteFiles(journal.layout, roster)
        self._chosen: tuple[Settings, Builtin | MemPalace] | None = None

    def _backend(self) -> "Builtin | MemPalace":
        settings, chosen = self._settings.current(), self._chosen
        if not chosen or chosen[0] != settings:
            chosen = self._chosen = settings, backend_for(self._journal.layout, self._roster, settings)
        return chosen[1]

    def _keywords(self) -> "Builtin":
        """The built-in index, which is there under any back end. This one never loads a model."""
        from hive_harness.memory.builtin import Builtin

        return Builtin(self._journal.layout, self._roster, self._settings.current(), by_meaning=False)

    def _place_of(self, agent_id: str) -> "Place":
        from hive_harness.memory.projects import place_of

        return place_of(self._journal.layout, self._roster.find(agent_id))

    def add(
        self, text: str, agent_id: str, actor: str = HUMAN, *, general: bool = False, replaces: str | None = None
    ) -> str:
        """Append a dated item to an agent's `memory.md`, and log that. Gives the file's path.

        It belongs to the agent's repository, unless it is `general`. `replaces` retires a note, given as `AGENT:LINE`.
        """
        return self.add_note(text, agent_id, actor, general=general, replaces=replaces).path

    def add_note(
        self, text: str, agent_id: str, actor: str = HUMAN, *, general: bool = False, replaces: str | None = None
    ) -> Added:
        """As `add`, and gives the note's project and the note that it has replaced too."""
        from hive_harness.memory.marks import Marks, defused
        from hive_harness.memory.projects import files_in

        if not (text := well_formed(text).strip()):
            raise HiveError("the note is empty", fix="give the text to remember")
        if len(text) > _LONGEST:
            raise HiveError(f"the note has {len(text):,} characters, over the limit of {_LONGEST:,}", fix="shorten it")
        agent_id = self._roster.named(agent_id).id
        target, replaced = (None, None) if replaces is None else self._target(replaces, actor)
        text = defused(printable(self._journal.secrets.hide(text, f"a note by {actor}", memory_of(agent_id))))
        first, *rest = text.removeprefix("- ").split("\n")
        # After the date, a fence would not open a block, and its closing line would.
        if first.startswith(("```", "~~~")):
            first, rest = "", [first, *rest]
        place = self._place_of(agent_id)
        own = target if target and target.agent == agent_id else None
        marks = Marks(replaces=own) if general else Marks(place.project, files_in(text, place), own)
        lines = [first + marks.comment(), *(f"  {line}".rstrip() for line in rest)]
        with self._call():
            self._append(agent_id, lines, actor, f"in place of {own.agent}:{own.line}: {text}" if own else text)
            if target and replaced and not own:
                self._retire(target, replaced, actor)
        return Added(self._note_files.path(agent_id), marks.project, replaced)

    def forget(self, note: str, actor: str = HUMAN) -> MemoryHit:
        """Retire the note at `AGENT:LINE`, by appending a line that says so to its file. Gives the note."""
        target, hit = self._target(note, actor)
        self._retire(target, hit, actor)
        return hit

    def _retire(self, target: "Target", note: MemoryHit, actor: str) -> None:
        """In the note's own file: in the actor's, the note would come back when that agent is removed."""
        from hive_harness.memory.marks import Marks

        words = f"{target.agent}:{target.line} no longer holds"
        line = f"{words}, says {actor}.{Marks(forgets=target).comment()}"
        self._append(target.agent, [line], actor, f"{words}: {without_leading_date(note.text)}")

    def locate(self, note: str, actor: str = HUMAN) -> tuple[str, int]:
        """The agent's id and the line that `AGENT:LINE` stands for."""
        if not (found := _NOTE.fullmatch(str(note).strip())):
            raise HiveError(f"{note!r:.80} does not name a note", fix="write AGENT:LINE, such as ada:12")
        return found[1] or self._roster.named(found[2], actor).id, int(found[3])

    def _target(self, note: str, actor: str) -> tuple["Target", MemoryHit]:
        return self._keywords().target(*self.locate(note, actor))

    def _append(self, agent_id: str, lines: list[str], actor: str, subject: str) -> None:
        from hive_harness.agents.editing import complete_folder

        with self._call(), self._journal.locked():
            agent = self._roster.named(agent_id)
            complete_folder(self._journal.layout, agent)
            self._note_files.append(agent.id, [f"- {time.strftime('%Y-%m-%d')}: {lines[0]}", *lines[1:]])
            subject, files = one_line(self._journal.secrets.mask(subject), 80), [memory_of(agent.id)]
            event = NoteAdded(kind="memory_added", actor=actor, agent=agent.id, subject=subject, files=files)
            event["size"] = size_of(self._note_files.path(agent.id))
            self._journal.append(event)

    def similar(self, text: str, agent_id: str, tell: Tell = ignore) -> list[MemoryHit]:
        """The team's notes that say nearly the same as a text which this agent would add. `tell` gets any failure."""
        query = Query(_cleaned(text), _MOST_SIMILAR)
        if not query.text or not self.has_notes():
            return []
        try:
            return self._by_meaning("similar", query, self._place_of(self._id_of(agent_id)), tell, _SIMILAR_TIMEOUT)
        except (HiveError, OSError) as error:
            tell(f"similar notes were not looked for: {cause_of(error)}")
            return []

    def has_notes(self) -> bool:
        """Whether anyone has noted anything. Opens no index."""
        return self._note_files.hold_any()

    def mine(self, progress: OnProgress | None = None, tell: Tell = to_stderr) -> Mined:
        """Index the notes, the results and the board. Fetches the model if it is missing, and says so."""
        mined = self._backend().mine(progress or ignore, tell, unattended=False)
        Problems(self._journal.layout).clear(MINING_PROBLEM)
        return mined

    def search(
        self,
        query: str,
        agent: str | None = None,
        limit: int = 10,
        tell: Tell = ignore,
        *,
        kind: Kind | Literal["all"] = "note",
        include_retired: bool = False,
        cwd: StrPath | None = None,
    ) -> list[MemoryHit]:
        """The best notes first, and before the rest those of the repository that holds `cwd`.

        `tell` gets any warnings. The model stays loaded until `release`.
        """
        from hive_harness.memory.projects import Place, place_at

        if kind not in (*get_args(Kind), "all"):
            raise HiveError(f"there is no kind {kind!r:.40}", fix=f"use {', '.join(get_args(Kind))} or all")
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 0:
            raise HiveError(f"the limit must be a whole number, 0 or more, not {limit!r:.40}")
        agent_id = None if agent is None else self._id_of(agent)
        query = _cleaned(query)
        for alert in self._note_files.alerts():
            tell(str(alert))
        if not query or not limit:
            return []
        kinds = get_args(Kind) if kind == "all" else (kind,)
        asked = Query(query, min(limit, _MOST_HITS), agent_id, kinds, include_retired)
        reader = Place() if cwd is None else place_at(self._journal.layout, cwd)
        if not self._loads_model and self._has_model():
            return self._in_child("search", asked, reader, tell)
        is_own = kind == "note" or self._settings.current().memory_backend == "builtin"
        return (self._backend() if is_own else self._keywords()).search(asked, reader, tell)

    def _has_model(self) -> bool:
        from hive_harness.memory.model import Model

        settings, home = self._settings.current(), self._journal.layout.home
        return settings.memory_backend == "builtin" and bool(Model(settings.embedding_model, home).files())

    def _by_meaning(
        self, method: Literal["matching", "similar"], query: Query, reader: "Place", tell: Tell, timeout: float
    ) -> list[MemoryHit]:
        """For a search that only assists, so that keywords will do if the model is slow or broken."""
        if self._has_model():
            if self._loads_model:
                return list(getattr(self._backend(), method)(query, reader, tell))
            try:
                return self._in_child(method, query, reader, tell, timeout)
            except (HiveError, OSError) as error:
                tell(f"notes were matched by keywords only: {cause_of(error)}")
        return list(getattr(self._keywords(), method)(query, reader, tell))

    def _in_child(
        self, method: str, query: Query, reader: "Place", tell: Tell, timeout: float | None = None
    ) -> list[MemoryHit]:
        """A process never gives back the memory of the libraries that run the model."""
        import subprocess

        command = [sys.executable, "-P", "-m", "hive_harness.memory", str(self._journal.layout.home)]
        request = json.dumps([method, query, reader, timeout]).encode()
        try:
            done = subprocess.run(command, input=request, capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise HiveError(f"the search by meaning took over {timeout:g} s") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise HiveError(said or f"the search ended with status {done.returncode}")
        found = json.loads(done.stdout)
        for line in found["warnings"]:
            tell(line)
        return [MemoryHit._make([*fields, tuple(gone)]) for *fields, gone in found["hits"]]

    def _id_of(self, name: str) -> str:
        return name if name in self._roster.folders() else self._roster.named(name).id

    def wake_up(self, agent_id: str, mail_text: str = "", forerunners: Sequence[str] = ()) -> str:
        """The agent's newest notes and the team's that match the mail; "" if there are none. Loads no model.

        It holds only general notes and those of the agent's repository. The notes of `forerunners` count as its own.
        """
        return self.digest(agent_id, mail_text, forerunners).text

    def digest(
        self,
        agent_id: str,
        mail_text: str = "",
        forerunners: Sequence[str] = (),
        matching: Sequence[MemoryHit] | None = None,
    ) -> "Digest":
        """The text of `wake_up`, and the notes in it. `matching` is for a caller that has found those already.

        A turn must go on without its digest, so an error of the index goes into the text.
        """
        from hive_harness.memory.digest import Digest

        agent_id, size = self._id_of(agent_id), self._settings.current().wake_up_size
        if not size or (self._settings.current().memory_backend == "builtin" and not self.has_notes()):
            return Digest()
        with_notes = itertools.islice(filter(self._note_files.holds_notes, forerunners), _MOST_FORERUNNERS)
        try:
            reader, query = self._place_of(agent_id), Query(_cleaned(mail_text), _MOST_MATCHES)
            if matching is None:
                matching = self._keywords().matching(query, reader, ignore) if query.text else []
            return self._backend().digest([agent_id, *with_notes], reader, matching, size)
        except (HiveError, OSError) as error:
            cause, path = cause_of(error), self._note_files.path(agent_id)
            return Digest(f"Your notes are in {path}. There is no digest of them: {cause}"[:size])

    def matching(self, agent_id: str, text: str, tell: Tell = ignore, timeout: float = 10) -> list[MemoryHit]:
        """The few notes that match a job well, by keywords and meaning: general ones, and those of the agent's project.

        A search by meaning in a child process gets `timeout` seconds, after which keywords serve.
        """
        query = Query(_cleaned(text), _MOST_MATCHES)
        if not query.text or not self.has_notes():
            return []
        return self._by_meaning("matching", query, self._place_of(self._id_of(agent_id)), tell, timeout)

    def alerts(self) -> list[Alert]:
        """Files that are not indexed, and settings that cannot work. Opens neither the index nor the model."""
        from hive_harness.memory.model import Model

        settings = self._settings.current()
        # Every `hive status` asks, and the built-in back end is slow to import.
        is_builtin = settings.memory_backend == "builtin"
        checked = Model(settings.embedding_model, self._journal.layout.home) if is_builtin else self._backend()
        return [*self._note_files.alerts(), *checked.alerts()]

    needs = alerts  # Its released name.

    def findings(self) -> list[Alert]:
        """For `hive doctor`, besides `alerts`: why search is limited. Loads the model."""
        return self._backend().findings()

    def environment(self) -> dict[str, str]:
        """Variables for the agents' processes."""
        # The built-in back end has none, and is slow to import.
        return {} if self._settings.current().memory_backend == "builtin" else self._backend().environment()

    def release(self) -> None:
        """Let go of the model that `search` loaded."""
        self._chosen = None
