"""Score notes for a query: BM25 over a note and its surroundings, joined with closeness in meaning."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from hive_harness.memory.embedder import NOT_HIDDEN, Scope
from hive_harness.memory.index import count_notes, id_range, terms_of

# A word in the note itself, in the notes before and after it, in its headings, and in its date.
_BM25 = "bm25(words, 1, 0.25, 0.125, 0.75, 2)"
_NEIGHBOUR_SHARE, _SECTION_SHARE = 0.05, 0.25
# Every note is a little like any query. Without a word in common, less than this is no match.
_LEAST_CLOSENESS = 0.1
_CANDIDATES = 400
_MOST_TERMS = 24

Closeness = Callable[[Scope, Collection[int], int], dict[int, float]]
"""Given a scope: the closeness to the query of the given notes, and of so many of the closest."""


class Found(NamedTuple):
    agent: str
    position: int
    section: int
    line: int
    text: str
    date: str | None
    heading: str
    id: int
    project: str | None
    files: str
    author: str | None


class Ranked(NamedTuple):
    note: Found
    score: float  # The best of a search has 1.
    strength: float  # The score before that scaling, which compares between indexes.
    closeness: float | None  # None without a model, or a vector.


class _Term(NamedTuple):
    text: str
    matches: int
    rarity: float  # Among the notes that are searched.
    rarity_to_fts: float
    """FTS5 counts over all agents, and gives next to nothing for a word in half of the rows. In a short memory, where
    each row also holds its neighbours, that is most words. So its factor is divided out of each score."""


def rank(
    db: sqlite3.Connection,
    query: str,
    agent_id: str | None,
    limit: int,
    closeness: Closeness | None = None,
    hidden: Collection[int] = (),
) -> list[Ranked]:
    """The best notes first, apart from the `hidden` ones. Of two that score alike, the newer."""
    scope, wanted = (*id_range(db, agent_id), json.dumps([*hidden])), max(_CANDIDATES, limit)
    by_words = _word_scores(db, _terms(db, query, agent_id), scope, wanted)
    if hidden:
        by_words = _without_borrowed(db, query, by_words)
    by_meaning = closeness(scope, by_words, wanted) if closeness else {}
    ids = [*by_words, *(key for key, value in by_meaning.items() if value >= _LEAST_CLOSENESS)]
    notes = notes_with(db, ids)
    # A note with no vector yet is taken to be as close as its keyword score suggests.
    closest = max([0, *by_meaning.values()])
    own = {key: by_words.get(key, 0) + max(0, by_meaning.get(key, by_words.get(key, 0) * closest)) for key in notes}
    scores = _with_surroundings(notes, own)
    highest = max(scores.values(), default=0) or 1
    ranked = (
        Ranked(notes[key], round(score / highest, 4), score, by_meaning.get(key)) for key, score in scores.items()
    )
    return sorted(ranked, key=_order, reverse=True)[:limit]


def _order(ranked: Ranked) -> tuple[float, str, int, str]:
    return ranked.score, ranked.note.date or "", ranked.note.position, ranked.note.agent


def notes_with(db: sqlite3.Connection, ids: Collection[int]) -> dict[int, Found]:
    sql = f"SELECT {', '.join(Found._fields)} FROM notes WHERE id IN (SELECT value FROM json_each(?))"
    return {note.id: note for note in map(Found._make, db.execute(sql, [json.dumps([*ids])]))}


def with_own_words(db: sqlite3.Connection, terms: Collection[str], ids: Collection[int]) -> set[int]:
    """Those of the notes that have one of the terms themselves, and not only in a neighbour."""
    if not terms or not ids:
        return set()
    sql = "SELECT rowid FROM words WHERE words MATCH ? AND +rowid IN (SELECT value FROM json_each(?))"
    return {row[0] for row in db.execute(sql, [f"{{text heading date}}: ({' OR '.join(terms)})", json.dumps([*ids])])}


def _without_borrowed(db: sqlite3.Connection, query: str, scores: dict[int, float]) -> dict[int, float]:
    """A note that matches only by the words of a hidden neighbour would be a hit for no reason that can be seen."""
    notes, own = notes_with(db, scores), with_own_words(db, terms_of(query), scores)
    near = {(notes[key].agent, notes[key].position + step) for key in own & notes.keys() for step in (-1, 0, 1)}
    return {key: scores[key] for key, note in notes.items() if (note.agent, note.position) in near}


def _terms(db: sqlite3.Connection, query: str, agent_id: str | None) -> list[_Term]:
    total, scope = count_notes(db), id_range(db, agent_id)
    searched = db.execute("SELECT total(notes) FROM files WHERE agent = coalesce(?, agent)", [agent_id]).fetchone()[0]
    sql = "SELECT count(*), total(rowid BETWEEN ? AND ?) FROM words WHERE words MATCH ?"
    terms = []
    for text in terms_of(query):
        anywhere, here = db.execute(sql, [*scope, text]).fetchone()
        if max(anywhere - total, here - searched) > 0:
            raise sqlite3.DatabaseError("the words do not agree with the notes")
        to_fts = math.log((total - anywhere + 0.5) / (anywhere + 0.5))
        rarity = math.log(1 + (searched - here + 0.5) / (here + 0.5))
        terms.append(_Term(text, int(here), rarity, to_fts if to_fts > 0 else 1e-6))
    return terms


def _word_scores(db: sqlite3.Connection, terms: list[_Term], scope: Scope, wanted: int) -> dict[int, float]:
    """BM25, where 1 is a note that has each term once. So meaning decides when the best has just a word or two."""
    rarest = sorted((term for term in terms if term.matches), key=lambda term: term.matches)[:_MOST_TERMS]
    if not rarest:
        return {}
    one = f"SELECT rowid AS id, -{_BM25} * ? AS score FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ?"
    sql = (
        # The LIMIT keeps SQLite from merging the two queries, where bm25 cannot run. MATERIALIZED needs 3.35.
        f"WITH matches AS ({' UNION ALL '.join([one] * len(rarest))} LIMIT -1) "
        f"SELECT id, sum(score) FROM matches WHERE {NOT_HIDDEN} GROUP BY id ORDER BY 2 DESC, 1 DESC LIMIT ?"
    )
    values = [value for term in rarest for value in (term.rarity / term.rarity_to_fts, term.text, *scope[:2])]
    rows = db.execute(sql, [*values, scope[2], wanted]).fetchall()
    full = max([sum(term.rarity for term in terms), *(score for _, score in rows[:1])])
    return {key: score / full for key, score in rows}


def _with_surroundings(notes: dict[int, Found], own: dict[int, float]) -> dict[int, float]:
    """Add a little of the neighbours' scores and of the best of the same section and day."""
    at = {(note.agent, note.section, note.position): own[key] for key, note in notes.items()}
    best: dict[object, float] = defaultdict(float)
    for key, note in notes.items():
        section = note.agent, note.section, note.date
        best[section] = max(best[section], own[key])
    scores = {}
    for key, note in notes.items():
        beside = sum(at.get((note.agent, note.section, note.position + step), 0) for step in (-1, 1))
        scores[key] = own[key] + _NEIGHBOUR_SHARE * beside + _SECTION_SHARE * best[note.agent, note.section, note.date]
    return scores
