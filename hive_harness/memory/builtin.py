"""The built-in back end: SQLite for keywords, and an ONNX model for meaning when it is on this machine."""

import contextlib
import difflib
import functools
import itertools
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hive_harness.agents.roster import Roster
from hive_harness.base.dates import without_leading_date
from hive_harness.base.locks import FileLock, LockTimeoutError
from hive_harness.memory import index
from hive_harness.memory.digest import SHORTEST_ENTRY, Digest, digest_of
from hive_harness.memory.embedder import Embedder, closeness
from hive_harness.memory.files import NoteFiles
from hive_harness.memory.marks import Target
from hive_harness.memory.model import LibraryError, Model, ModelError, ModelFiles, keywords_only
from hive_harness.memory.notes import LONGEST
from hive_harness.memory.projects import Place, missing_files, place_of
from hive_harness.memory.ranking import Found, Ranked, notes_with, rank, with_own_words
from hive_harness.memory.records import Kind, MemoryHit, Mined, OnProgress, Progress, Query, Tell, ignore
from hive_harness.memory.results import BoardEntries, GoalResults, TaskResults
from hive_harness.memory.retired import retired_ids, target_at
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import Layout
from hive_harness.store.settings import Settings

# What a search embeds before it answers, if the miner is not doing so: some seconds' worth, and only once.
_SEARCH_BACKLOG = 3000
_DOWNLOAD_PAUSE = 300
_CANDIDATES = 400
# Below half of the best score are the notes that merely stand beside a match.
_GOOD_SCORE = 0.5
# The best note for a job may still have nothing to do with it. So it must be this close in meaning, or with a word in
# common that close, unless they share a whole path or identifier.
_CLOSE, _CLOSE_WITH_A_WORD = 0.15, 0.1
_MOST_COMPARED, _SAME_WORDS, _SAME_MEANING = 10, 0.75, 0.85


class _Corpus(NamedTuple):
    """One kind of text, with its index."""

    kind: Kind
    source: index.Source
    cache: index.Index


def _foreign_ids(db: sqlite3.Connection, project: str | None) -> set[int]:
    return {
        row[0] for row in db.execute("SELECT id FROM notes WHERE project IS NOT NULL AND project IS NOT ?", [project])
    }


def _words(text: str) -> list[str]:
    return [word.strip(".,;:!?`'\"()") for word in without_leading_date(text).casefold().split()]


def own_first(hits: Iterable[MemoryHit], project: str | None) -> list[MemoryHit]:
    return sorted(hits, key=lambda hit: not project or hit.project != project)


class Builtin:
    def __init__(self, layout: Layout, roster: Roster, settings: Settings, *, by_meaning: bool = True) -> None:
        self._layout, self._roster, self._note_files = layout, roster, NoteFiles(layout, roster)
        self._model, palace = Model(settings.embedding_model if by_meaning else "", layout.home), layout.home / "palace"
        self._notes = _Corpus("note", self._note_files, index.Index(palace))
        self._results = [
            _Corpus("task", TaskResults(layout, roster, settings), index.Index(palace, "tasks")),
            _Corpus("goal", GoalResults(layout, roster, settings), index.Index(palace, "goals")),
            _Corpus("board", BoardEntries(layout, roster, settings), index.Index(palace, "board")),
        ]
        # It only saves work: two processes that embed at once store the same vectors.
        self._embedding_lock = palace / "embedding.lock"
        self._loaded: Embedder | None = None

    def _embedder(self, files: ModelFiles) -> Embedder:
        loaded = self._loaded
        if not loaded or loaded.fingerprint != files.fingerprint():
            loaded = self._loaded = Embedder(files)
        return loaded

    def _refresh(self, corpus: _Corpus, files: ModelFiles | None) -> tuple[int, int, int]:
        """Index the words. Gives the number of changed files, of notes, and of texts that wait for the model."""
        with corpus.cache.open() as db:
            changed = index.update_notes(db, corpus.source)
            if files:
                index.switch_model(db, files.fingerprint())
            return changed, index.count_notes(db), index.backlog_size(db) if files else 0

    @index.retried_after_damage
    def mine(self, progress: OnProgress, tell: Tell, *, unattended: bool) -> Mined:
        """`unattended` is the miner, which does not repeat a download that has just failed."""
        model = self._model
        progress(Progress("Reading notes", 0, 1))
        changed, notes, waiting = self._refresh(self._notes, model.files())
        progress(Progress("Reading notes", 1, 1))
        # Run by hand, it fetches even with no notes, so that a hive can be made ready for work offline.
        fetches = bool(notes) and model.may_download(_DOWNLOAD_PAUSE) if unattended else model.may_download()
        if fetches:
            model.download(tell)
            _, notes, waiting = self._refresh(self._notes, model.files())
        files = model.files()
        if not files and (fetches or not unattended):
            self._tell_why_missing(tell)
        results = [(corpus, *self._refresh(corpus, files)) for corpus in self._results_in_use()]
        embedded = 0
        if files:
            # Loaded for this pass alone, unless a search keeps it already.
            embedder = functools.cache(lambda: self._embedder(files) if self._loaded else Embedder(files))
            try:
                embedded = self._embed_all(self._notes, files, embedder, waiting, progress)
                for corpus, _, _, backlog in results:
                    self._embed_all(corpus, files, embedder, backlog, progress)
            except LibraryError as error:
                tell(str(keywords_only(error.text, error.fix)))
        for corpus in (self._notes, *(result[0] for result in results)):
            with corpus.cache.open() as db:
                if index.has_spare_vectors(db):
                    db.execute("DELETE FROM spare_vectors")
        return Mined(changed, notes, embedded, self._note_files.alerts(), sum(result[2] for result in results))

    def _results_in_use(self) -> list[_Corpus]:
        return [corpus for corpus in self._results if corpus.cache.path.exists() or corpus.source.stamps()]

    def _tell_why_missing(self, tell: Tell) -> None:
        if self._model.name:
            tell(str(self._model.why_missing()))

    def _embed_all(
        self, corpus: _Corpus, files: ModelFiles, embedder: Callable[[], Embedder], total: int, progress: OnProgress
    ) -> int:
        if not total:
            return 0
        embedded, left = 0, total
        while left:
            progress(Progress("Embedding notes", max(total - left, 0), total))
            # While another miner embeds, this one only follows the count.
            with contextlib.suppress(LockTimeoutError), FileLock(self._embedding_lock, 0.25):
                while count := index.embed_batch(corpus.cache, embedder()):
                    embedded, left = embedded + count, left - count
                    progress(Progress("Embedding notes", min(max(total - left, 0), total), total))
                break
            left = self._refresh(corpus, files)[2]
        progress(Progress("Embedding notes", total, total))
        return embedded

    @index.retried_after_damage
    def is_behind(self) -> bool:
        """Whether the miner has work. Cheap, and loads no model."""
        files = self._model.files()
        for corpus in (self._notes, *self._results_in_use()):
            with corpus.cache.open() as db:
                if index.stale_files(db, corpus.source.stamps()) or index.has_spare_vectors(db):
                    return True
                if not index.count_notes(db):
                    continue
                if files and (not index.has_vectors_of(db, files.fingerprint()) or index.backlog_size(db)):
                    return True
            if corpus is self._notes and self._model.may_download(_DOWNLOAD_PAUSE):
                return True
        return False

    @index.retried_after_damage
    def search(self, query: Query, reader: Place, tell: Tell) -> list[MemoryHit]:
        """The reader's project comes first, but a poor match of its own takes no good one's place."""
        files, limit = self._model.files(), max(query.limit, _CANDIDATES)
        found: list[tuple[Ranked, _Corpus, bool]] = []
        for corpus in (corpus for corpus in (self._notes, *self._results) if corpus.kind in query.kinds):
            _, notes, waiting = self._refresh(corpus, files)
            if not notes:
                continue
            embedder = self._embedder_for_search(corpus, files, waiting, _SEARCH_BACKLOG, ignore if found else tell)
            with corpus.cache.open() as db:
                retired, agent_id = retired_ids(db), query.agent
                hidden = set() if query.with_retired else retired
                if agent_id and corpus is not self._notes:
                    others = db.execute("SELECT id FROM notes WHERE author != ?", [agent_id])
                    hidden, agent_id = hidden | {row[0] for row in others}, None
                ranked = self._rank(db, query.text, agent_id, limit, embedder, hidden)
                found += [(one, corpus, one.note.id in retired) for one in ranked]
        if len(query.kinds) > 1:
            best = max((one.strength for one, *_ in found), default=0) or 1
            found = [(one._replace(score=round(one.strength / best, 4)), corpus, flag) for one, corpus, flag in found]
            found.sort(key=lambda entry: -entry[0].score)
        if project := reader.project:
            found.sort(key=lambda entry: entry[0].note.project != project or entry[0].score < _GOOD_SCORE)
        hits = (self._hit(one.note, reader, one.score, corpus, flag) for one, corpus, flag in found[: query.limit])
        return own_first(hits, reader.project)

    def _rank(
        self,
        db: sqlite3.Connection,
        text: str,
        agent_id: str | None,
        limit: int,
        embedder: Embedder | None,
        hidden: set[int],
    ) -> list[Ranked]:
        by_meaning = None
        if embedder and index.has_vectors_of(db, embedder.fingerprint):
            by_meaning = functools.partial(closeness, db, embedder.embed(text))
        return rank(db, text, agent_id, limit, by_meaning, hidden)

    def _embedder_for_search(
        self, corpus: _Corpus, files: ModelFiles | None, waiting: int, most: int, tell: Tell
    ) -> Embedder | None:
        """It first embeds the texts that wait, unless there are more than `most`."""
        if not files:
            self._tell_why_missing(tell)
            return None
        try:
            embedder = self._embedder(files)
        except ModelError as error:
            tell(str(keywords_only(error.text, error.fix)))
            return None
        if 0 < waiting <= index.SMALL_BACKLOG:
            waiting -= index.embed_batch(corpus.cache, embedder)
        elif 0 < waiting <= most:
            with contextlib.suppress(LockTimeoutError), FileLock(self._embedding_lock, 0):
                while waiting > 0 and (count := index.embed_batch(corpus.cache, embedder)):
                    waiting -= count
        if waiting > index.SMALL_BACKLOG:
            tell(f"{waiting:,} notes are found by keywords only, until the miner or `hive memory mine` embeds them")
        return embedder

    def _quick_embedder(self, tell: Tell) -> Embedder | None:
        """Brings the notes up to date, for a search that nobody has asked for, and that should keep nobody waiting."""
        files = self._model.files()
        _, notes, waiting = self._refresh(self._notes, files)
        return self._embedder_for_search(self._notes, files, waiting, 0, tell) if files and notes else None

    @index.retried_after_damage
    def matching(self, query: Query, reader: Place, tell: Tell) -> list[MemoryHit]:
        """The notes that are worth giving with some mail: of the reader's project or general, and good matches."""
        embedder = self._quick_embedder(tell)
        with self._notes.cache.open() as db:
            hidden = retired_ids(db) | _foreign_ids(db, reader.project)
            ranked = self._rank(db, query.text, None, _CANDIDATES, embedder, hidden)
            ranked = [one for one in ranked if one.score >= _GOOD_SCORE]
            terms, ids = index.terms_of(query.text), [one.note.id for one in ranked]
            with_word = with_own_words(db, terms, ids)
            with_name = with_own_words(db, [term for term in terms if " " in term], ids)

        def is_relevant(one: Ranked) -> bool:
            if one.closeness is None or one.note.id in with_name:
                return one.note.id in with_word
            return one.closeness >= (_CLOSE_WITH_A_WORD if one.note.id in with_word else _CLOSE)

        return [
            self._hit(one.note, reader, one.score) for one in itertools.islice(filter(is_relevant, ranked), query.limit)
        ]

    @index.retried_after_damage
    def similar(self, query: Query, reader: Place, tell: Tell) -> list[MemoryHit]:
        """The notes that say nearly the same as the query, in nearly its words or with nearly its meaning."""
        embedder = self._quick_embedder(tell)
        with self._notes.cache.open() as db:
            notes = [one.note for one in self._rank(db, query.text, None, _MOST_COMPARED, embedder, retired_ids(db))]
        vector, hits = embedder.embed(query.text) if embedder else None, []
        for note in notes:
            # A long note is stored in pieces, so its start is compared.
            words = _words(query.text[: max(LONGEST, len(note.text))])
            likeness = difflib.SequenceMatcher(None, words, _words(note.text), autojunk=False).ratio()
            if likeness < _SAME_WORDS and embedder and vector is not None:
                cosine = float(vector @ embedder.embed(without_leading_date(note.text)))
                likeness = cosine if cosine >= _SAME_MEANING else 0
            if likeness >= _SAME_WORDS:
                hits.append(self._hit(note, reader, round(likeness, 4)))
        return sorted(hits, key=lambda hit: -hit.score)[: query.limit]

    @index.retried_after_damage
    def target(self, agent_id: str, line: int) -> tuple[Target, MemoryHit]:
        """Raises HiveError unless there is a note to retire at that line."""
        self._refresh(self._notes, None)
        with self._notes.cache.open() as db:
            target, note_id = target_at(db, agent_id, line)
            note = notes_with(db, [note_id])[note_id]
        return target, self._hit(note, Place(), is_retired=True)

    @index.retried_after_damage
    def notes_of(self, agent_id: str, reader: Place, first: int = 1, last: int = 1 << 62) -> list[MemoryHit]:
        """Those that start between two lines, retired ones too."""
        self._refresh(self._notes, None)
        with self._notes.cache.open() as db:
            rows = db.execute("SELECT id FROM notes WHERE agent = ? AND line BETWEEN ? AND ?", [agent_id, first, last])
            notes, retired = notes_with(db, [row[0] for row in rows]), retired_ids(db)
        in_order = sorted(notes.values(), key=lambda note: note.position)
        return [self._hit(note, reader, is_retired=note.id in retired) for note in in_order]

    def _hit(
        self, note: Found, reader: Place, score: float = 0, corpus: _Corpus | None = None, is_retired: bool = False
    ) -> MemoryHit:
        """Call it outside the index's lock: it may run git."""
        corpus, author = corpus or self._notes, note.author or note.agent
        gone = missing_files(note.text, note.files.split("\n"), note.project, lambda: self._place_of(author), reader)
        fields = note.line, note.text, score, corpus.source.path(note.agent), note.date, note.heading, note.project
        return MemoryHit(author, *fields, corpus.kind, is_retired, tuple(gone))

    def _place_of(self, agent_id: str) -> Place:
        return place_of(self._layout, self._roster.find(agent_id))

    @index.retried_after_damage
    def digest(self, agent_ids: Sequence[str], reader: Place, matching: Sequence[MemoryHit], size: int) -> Digest:
        """The newest notes of these agents that the reader may be given, and the matching ones. Loads no model."""
        self._refresh(self._notes, None)
        with self._notes.cache.open() as db:
            hidden, limit = retired_ids(db) | _foreign_ids(db, reader.project), size // SHORTEST_ENTRY
            newest = [note for key in agent_ids for note in self._newest(db, key, hidden, limit)][:limit]
        return digest_of([self._hit(note, reader) for note in newest], matching, size)

    def _newest(self, db: sqlite3.Connection, agent_id: str, hidden: set[int], limit: int) -> list[Found]:
        """By date, as some keep the newest on top. A note without one is as new as the last dated note above it."""
        rows = db.execute("SELECT id, position, date FROM notes WHERE agent = ? ORDER BY position", [agent_id])
        date, order = "", []
        for note_id, position, own_date in rows:
            date = own_date or date
            if note_id not in hidden:
                order.append((date, position, note_id))
        ids = [note_id for *_, note_id in sorted(order, reverse=True)[:limit]]
        return list(map(notes_with(db, ids).__getitem__, ids))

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
