"""What the agents have noted in their `memory.md` files: adding to it, indexing it and finding it again."""

import contextlib
import itertools
import json
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.text import one_line, printable, well_formed
from hive_harness.memory.files import NoteFiles
from hive_harness.memory.records import MemoryHit, Mined, OnProgress, Progress, Tell, ignore
from hive_harness.store.alerts import Alert, Problems
from hive_harness.store.events import NoteAdded
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, Layout, memory_of
from hive_harness.store.settings import Settings, SettingsFile

if TYPE_CHECKING:
    from hive_harness.memory.builtin import Builtin
    from hive_harness.memory.mempalace import MemPalace

__all__ = ["Hit", "Memory", "MemoryHit", "Mined", "Progress"]

Hit = MemoryHit
_Transaction = Callable[[], contextlib.AbstractContextManager[None]]

MINING_PROBLEM = "memory-mining"
_LONGEST = 100_000
_MOST_HITS = 1_000_000
_MOST_FORERUNNERS = 20


def to_stderr(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def backend_for(layout: Layout, note_files: NoteFiles, settings: Settings) -> "Builtin | MemPalace":
    if settings.memory_backend == "mempalace":
        from hive_harness.memory.mempalace import MemPalace

        return MemPalace(layout.home, note_files, settings)
    from hive_harness.memory.builtin import Builtin

    return Builtin(layout.home, note_files, settings)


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
            chosen = self._chosen = settings, backend_for(self._journal.layout, self._note_files, settings)
        return chosen[1]

    def add(self, text: str, agent_id: str, actor: str = HUMAN) -> str:
        """Append a dated item to an agent's `memory.md`, and log that. Gives the file's path."""
        from hive_harness.agents.editing import complete_folder

        text = printable(well_formed(text)).strip()
        first, *rest = text.removeprefix("- ").split("\n")
        if not text:
            raise HiveError("the note is empty", fix="give the text to remember")
        if len(text) > _LONGEST:
            raise HiveError(f"the note has {len(text):,} characters, over the limit of {_LONGEST:,}", fix="shorten it")
        # After the date, a fence would not open a block, and its closing line would.
        if first.startswith(("```", "~~~")):
            first, rest = "", [first, *rest]
        lines = [f"- {time.strftime('%Y-%m-%d')}: {first}", *(f"  {line}".rstrip() for line in rest)]
        with self._call(), self._journal.locked():
            agent = self._roster.named(agent_id)
            complete_folder(self._journal.layout, agent)
            self._note_files.append(agent.id, lines)
            subject, files = one_line(text, 80), [memory_of(agent.id)]
            event = NoteAdded(kind="memory_added", actor=actor, agent=agent.id, subject=subject, files=files)
            self._journal.append(event)
        return self._note_files.path(agent.id)

    def mine(self, progress: OnProgress | None = None, tell: Tell = to_stderr) -> Mined:
        """Index every `memory.md`. Fetches the model if it is missing, and says so."""
        mined = self._backend().mine(progress or ignore, tell, unattended=False)
        Problems(self._journal.layout).clear(MINING_PROBLEM)
        return mined

    def search(self, query: str, agent: str | None = None, limit: int = 10, tell: Tell = ignore) -> list[MemoryHit]:
        """The best notes first. `tell` gets any warnings. The model stays loaded until `release`."""
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 0:
            raise HiveError(f"the limit must be a whole number, 0 or more, not {limit!r:.40}")
        agent_id = None if agent is None else self._id_of(agent)
        query = well_formed(query).replace("\0", " ").strip()
        for alert in self._note_files.alerts():
            tell(str(alert))
        if not query or not limit:
            return []
        search = self._backend().search if self._loads_model or not self._has_model() else self._search_in_child
        return search(query, agent_id, min(limit, _MOST_HITS), tell)

    def _has_model(self) -> bool:
        from hive_harness.memory.model import Model

        settings, home = self._settings.current(), self._journal.layout.home
        return settings.memory_backend == "builtin" and bool(Model(settings.embedding_model, home).files())

    def _search_in_child(self, query: str, agent_id: str | None, limit: int, tell: Tell) -> list[MemoryHit]:
        """A process never gives back the memory of the libraries that run the model."""
        import subprocess

        command = [sys.executable, "-P", "-m", "hive_harness.memory", str(self._journal.layout.home)]
        done = subprocess.run(command, input=json.dumps([query, agent_id, limit]).encode(), capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise HiveError(said or f"the search ended with status {done.returncode}")
        found = json.loads(done.stdout)
        for line in found["warnings"]:
            tell(line)
        return [MemoryHit(*fields) for fields in found["hits"]]

    def _id_of(self, name: str) -> str:
        return name if name in self._roster.folders() else self._roster.named(name).id

    def wake_up(self, agent_id: str, mail_text: str = "", forerunners: Sequence[str] = ()) -> str:
        """The agent's newest notes and the team's that match the mail; "" if there are none. Loads no model.

        The notes of `forerunners` count as its own. A turn must go on without its digest, so an error of the index goes
        into the text.
        """
        agent_id, size = self._id_of(agent_id), self._settings.current().wake_up_size
        with_notes = list(itertools.islice(filter(self._note_files.holds_notes, forerunners), _MOST_FORERUNNERS))
        try:
            return self._backend().wake_up(agent_id, well_formed(mail_text), size, with_notes) if size else ""
        except (HiveError, OSError) as error:
            cause = cause_of(error)
            return f"Your notes are in {self._note_files.path(agent_id)}. There is no digest of them: {cause}"[:size]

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
