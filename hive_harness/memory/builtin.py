"""The built-in back end: SQLite for keywords, and an ONNX model for meaning when it is on this machine."""

import contextlib
import functools
import sqlite3
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hive_harness.base.dates import without_dates, without_leading_date
from hive_harness.base.locks import FileLock, LockTimeoutError
from hive_harness.base.text import one_line
from hive_harness.memory import index
from hive_harness.memory.embedder import Embedder, closeness
from hive_harness.memory.files import NoteFiles
from hive_harness.memory.model import LibraryError, Model, ModelError, ModelFiles, keywords_only
from hive_harness.memory.ranking import Found, rank
from hive_harness.memory.records import MemoryHit, Mined, OnProgress, Progress, Tell
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import memory_of
from hive_harness.store.settings import Settings

# What a search embeds before it answers, if the miner is not doing so: some seconds' worth, and only once.
_SEARCH_BACKLOG = 3000
_DOWNLOAD_PAUSE = 300
_WAKE_UP_MATCHES = 8
_SHORTEST_ENTRY, _LONGEST_ENTRY = 25, 500
_NEWEST = "Your newest notes:"
_MATCHING = "Notes that may be relevant to this mail:"


class Builtin:
    def __init__(self, home: Path, note_files: NoteFiles, settings: Settings) -> None:
        self._note_files, self._model = note_files, Model(settings.embedding_model, home)
        self._index = index.Index(home / "palace")
        # It only saves work: two processes that embed at once store the same vectors.
        self._embedding_lock = home / "palace" / "embedding.lock"
        self._loaded: Embedder | None = None

    def _embedder(self, files: ModelFiles) -> Embedder:
        loaded = self._loaded
        if not loaded or loaded.fingerprint != files.fingerprint():
            loaded = self._loaded = Embedder(files)
        return loaded

    def _refresh(self, files: ModelFiles | None) -> tuple[int, int, int]:
        """Index the words. Gives the number of changed files, of notes, and of texts that wait for the model."""
        with self._index.open() as db:
            changed = index.update_notes(db, self._note_files)
            if files:
                index.switch_model(db, files.fingerprint())
            return changed, index.count_notes(db), index.backlog_size(db) if files else 0

    @index.retried_after_damage
    def mine(self, progress: OnProgress, tell: Tell, *, unattended: bool) -> Mined:
        """`unattended` is the miner, which does not repeat a download that has just failed."""
        model = self._model
        progress(Progress("Reading notes", 0, 1))
        changed, notes, waiting = self._refresh(model.files())
        progress(Progress("Reading notes", 1, 1))
        # Run by hand, it fetches even with no notes, so that a hive can be made ready for work offline.
        fetches = bool(notes) and model.may_download(_DOWNLOAD_PAUSE) if unattended else model.may_download()
        if fetches:
            model.download(tell)
            _, notes, waiting = self._refresh(model.files())
        files = model.files()
        if not files and (fetches or not unattended):
            self._tell_why_missing(tell)
        try:
            embedded = self._embed_all(files, waiting, progress) if files and waiting else 0
        except LibraryError as error:
            embedded = 0
            tell(str(keywords_only(error.text, error.fix)))
        with self._index.open() as db:
            if index.has_spare_vectors(db):
                db.execute("DELETE FROM spare_vectors")
        return Mined(changed, notes, embedded, self._note_files.alerts())

    def _tell_why_missing(self, tell: Tell) -> None:
        if self._model.name:
            tell(str(self._model.why_missing()))

    def _embed_all(self, files: ModelFiles, total: int, progress: OnProgress) -> int:
        # Loaded for this pass alone, unless a search keeps it already.
        embedder = functools.cache(lambda: self._embedder(files) if self._loaded else Embedder(files))
        embedded, left = 0, total
        while left:
            progress(Progress("Embedding notes", max(total - left, 0), total))
            # While another miner embeds, this one only follows the count.
            with contextlib.suppress(LockTimeoutError), FileLock(self._embedding_lock, 0.25):
                while count := index.embed_batch(self._index, embedder()):
                    embedded, left = embedded + count, left - count
                    progress(Progress("Embedding notes", min(max(total - left, 0), total), total))
                break
            left = self._refresh(files)[2]
        progress(Progress("Embedding notes", total, total))
        return embedded

    @index.retried_after_damage
    def is_behind(self) -> bool:
        """Whether the miner has work. Cheap, and loads no model."""
        with self._index.open() as db:
            if index.stale_files(db, self._note_files.stamps()) or index.has_spare_vectors(db):
                return True
            if not index.count_notes(db):
                return False
            if files := self._model.files():
                return not index.has_vectors_of(db, files.fingerprint()) or bool(index.backlog_size(db))
        return self._model.may_download(_DOWNLOAD_PAUSE)

    @index.retried_after_damage
    def search(self, query: str, agent_id: str | None, limit: int, tell: Tell) -> list[MemoryHit]:
        files = self._model.files()
        _, notes, waiting = self._refresh(files)
        if not notes:
            return []
        embedder = self._embedder_for_search(files, waiting, tell)
        vector = embedder.embed(query) if embedder else None
        with self._index.open() as db:
            by_meaning = None
            if embedder and vector is not None and index.has_vectors_of(db, embedder.fingerprint):
                by_meaning = functools.partial(closeness, db, vector)
            return [self._hit(*scored) for scored in rank(db, query, agent_id, limit, by_meaning)]

    def _embedder_for_search(self, files: ModelFiles | None, waiting: int, tell: Tell) -> Embedder | None:
        if not files:
            self._tell_why_missing(tell)
            return None
        try:
            embedder = self._embedder(files)
        except ModelError as error:
            tell(str(keywords_only(error.text, error.fix)))
            return None
        if 0 < waiting <= index.SMALL_BACKLOG:
            waiting -= index.embed_batch(self._index, embedder)
        elif 0 < waiting <= _SEARCH_BACKLOG:
            with contextlib.suppress(LockTimeoutError), FileLock(self._embedding_lock, 0):
                while waiting > 0 and (count := index.embed_batch(self._index, embedder)):
                    waiting -= count
        if waiting > index.SMALL_BACKLOG:
            tell(f"{waiting:,} notes are found by keywords only, until the miner or `hive memory mine` embeds them")
        return embedder

    def _hit(self, note: Found, score: float = 0) -> MemoryHit:
        path = self._note_files.path(note.agent)
        return MemoryHit(note.agent, note.line, note.text, score, path, note.date, note.heading)

    @index.retried_after_damage
    def wake_up(self, agent_id: str, mail_text: str, size: int, forerunners: Sequence[str] = ()) -> str:
        """By keywords alone: it runs in an agent's long-lived runner, which must stay small."""
        with self._index.open() as db:
            index.update_notes(db, self._note_files)
            newest = [hit for key in (agent_id, *forerunners) for hit in self._newest(db, key, size // _SHORTEST_ENTRY)]
            matching = [self._hit(*scored) for scored in rank(db, mail_text, None, _WAKE_UP_MATCHES)]
        # Below half of the best score are the notes that merely stand beside a match.
        return _digest(newest, [hit for hit in matching if hit.score >= 0.5], size)

    def _newest(self, db: sqlite3.Connection, agent_id: str, limit: int) -> list[MemoryHit]:
        """By date, as some keep the newest on top. A note without one is as new as the last dated note above it."""
        rows = db.execute("SELECT position, date FROM notes WHERE agent = ? ORDER BY position", [agent_id])
        date, order = "", []
        for position, own_date in rows:
            date = own_date or date
            order.append((date, position))
        sql = f"SELECT {', '.join(Found._fields)} FROM notes WHERE agent = ? AND position = ?"
        chosen = sorted(order, reverse=True)[:limit]
        return [self._hit(Found(*db.execute(sql, [agent_id, position]).fetchone())) for _, position in chosen]

    def alerts(self) -> list[Alert]:
        return self._model.alerts()

    def findings(self) -> list[Alert]:
        if not (files := self._model.files()):
            return [] if self._model.alerts() else [self._model.why_missing()]
        try:
            Embedder(files)
        except ModelError as error:
            return [keywords_only(error.text, error.fix)]
        return []

    def environment(self) -> dict[str, str]:
        return {}


def _entry(hit: MemoryHit, width: int) -> str:
    source = ", ".join(filter(None, [f"{memory_of(hit.agent)}:{hit.line}", hit.date]))
    text = ": ".join(filter(None, [without_dates(hit.heading), without_leading_date(hit.text)]))
    return f"- {one_line(text, width)} ({source})"


def _fitting(title: str, hits: Iterable[MemoryHit], space: int) -> dict[MemoryHit, str]:
    """The first hits that fit under a title, each with its line."""
    entries, width = {}, min(_LONGEST_ENTRY, max(space // 2, 40))
    space -= len(title) + 2
    for hit in hits:
        entry = _entry(hit, width)
        space -= len(entry) + 1
        if space < 0:
            break
        entries[hit] = entry
    return entries


def _part(title: str, entries: Collection[str]) -> str:
    return "\n".join([title, *entries]) if entries else ""


def _digest(newest: list[MemoryHit], matching: list[MemoryHit], size: int) -> str:
    """The text that opens a new session. Each list, best first, gets half of `size` and whatever the other leaves."""
    first_half = _fitting(_NEWEST, newest, size // 2)
    shown = {hit[:3] for hit in first_half}
    left = size - len(_part(_NEWEST, first_half.values()))
    matches = _fitting(_MATCHING, (hit for hit in matching if hit[:3] not in shown), left)
    shown, second = {hit[:3] for hit in matches}, _part(_MATCHING, matches.values())
    own = _fitting(_NEWEST, (hit for hit in newest if hit[:3] not in shown), size - len(second))
    return "\n\n".join(filter(None, [_part(_NEWEST, [*reversed(own.values())]), second]))
