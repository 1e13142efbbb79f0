"""Score notes for a query: BM25 over a note and its surroundings, joined with closeness in meaning."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from hive_harness.memory.index import count_notes, id_range
from hive_harness.memory.words import terms_of

# A word in the note itself, in the notes before and after it, in its headings, and in its date.
_BM25 = "bm25(words, 1, 0.25, 0.125, 0.75, 2)"
_NEIGHBOUR_SHARE, _SECTION_SHARE, _MEANING_SHARE = 0.05, 0.25, 0.5
# Every note is a little like any query. Without a word in common, less than this is no match.
_LEAST_CLOSENESS = 0.1
_CANDIDATES = 400
_MOST_TERMS = 24

Closeness = Callable[[tuple[int, int], Collection[int], int], dict[int, float]]
"""Given a range of ids: the closeness to the query of the given notes, and of so many of the closest."""


class Found(NamedTuple):
    agent: str
    position: int
    section: int
    line: int
    text: str
    date: str | None
    heading: str


def rank(
    db: sqlite3.Connection, query: str, agent_id: str | None, limit: int, closeness: Closeness | None = None
) -> list[tuple[Found, float]]:
    """The best notes first. Of two that score alike, the newer."""
    scope, wanted = id_range(db, agent_id), max(_CANDIDATES, limit)
    by_words = _word_scores(db, _weighted_terms(db, query, agent_id), scope, wanted)
    by_meaning = closeness(scope, by_words, wanted) if closeness else {}
    ids = [*by_words, *(key for key, value in by_meaning.items() if value >= _LEAST_CLOSENESS)]
    sql = f"SELECT id, {', '.join(Found._fields)} FROM notes WHERE id IN (SELECT value FROM json_each(?))"
    notes = {row[0]: Found(*row[1:]) for row in db.execute(sql, [json.dumps(ids)])}
    scores = _with_surroundings(notes, by_words)
    if by_meaning:
        # A note with no vector yet is taken to be as close as a note with its keyword score could be.
        best = max(0, *by_meaning.values())
        for key, score in scores.items():
            scores[key] = (1 - _MEANING_SHARE) * score + _MEANING_SHARE * max(0, by_meaning.get(key, score * best))
    ranked = sorted(((notes[key], round(score, 4)) for key, score in scores.items()), key=_order, reverse=True)
    return ranked[:limit]


def _order(scored: tuple[Found, float]) -> tuple[float, str, int, str]:
    note, score = scored
    return score, note.date or "", note.position, note.agent


def _weighted_terms(db: sqlite3.Connection, query: str, agent_id: str | None) -> list[tuple[str, float]]:
    """The rarest terms, each with a factor that swaps FTS5's measure of rarity for a better one.

    FTS5 counts over all agents, and gives nothing for a word in half of the rows: in a short memory, where each row
    also holds its neighbours, that is most words.
    """
    total, scope = count_notes(db), id_range(db, agent_id)
    searched = db.execute("SELECT total(notes) FROM files WHERE agent = coalesce(?, agent)", [agent_id]).fetchone()[0]
    sql = "SELECT count(*), total(rowid BETWEEN ? AND ?) FROM words WHERE words MATCH ?"
    weighted = []
    for term in terms_of(query):
        anywhere, here = db.execute(sql, [*scope, term]).fetchone()
        if here:
            theirs = math.log((total - anywhere + 0.5) / (anywhere + 0.5))
            ours = math.log(1 + (searched - here + 0.5) / (here + 0.5))
            weighted.append((here, term, ours / (theirs if theirs > 0 else 1e-6)))
    return [(term, factor) for _, term, factor in sorted(weighted)[:_MOST_TERMS]]


def _word_scores(
    db: sqlite3.Connection, terms: list[tuple[str, float]], scope: tuple[int, int], wanted: int
) -> dict[int, float]:
    if not terms:
        return {}
    one = f"SELECT rowid AS id, -{_BM25} * ? AS score FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ?"
    sql = (
        f"WITH matches AS MATERIALIZED ({' UNION ALL '.join([one] * len(terms))}) "
        "SELECT id, sum(score) FROM matches GROUP BY id ORDER BY 2 DESC, 1 DESC LIMIT ?"
    )
    return dict(db.execute(sql, [*(value for term, factor in terms for value in (factor, term, *scope)), wanted]))


def _with_surroundings(notes: dict[int, Found], by_words: dict[int, float]) -> dict[int, float]:
    """Keyword scores from 0 to 1, with a little of the neighbours' and of the best of the same section and day."""
    at = {(note.agent, note.section, note.position): by_words.get(key, 0) for key, note in notes.items()}
    best: dict[object, float] = defaultdict(float)
    for key, note in notes.items():
        section = note.agent, note.section, note.date
        best[section] = max(best[section], by_words.get(key, 0))
    scores = {}
    for key, note in notes.items():
        beside = sum(at.get((note.agent, note.section, note.position + step), 0) for step in (-1, 1))
        around = _NEIGHBOUR_SHARE * beside + _SECTION_SHARE * best[note.agent, note.section, note.date]
        scores[key] = by_words.get(key, 0) + around
    highest = max(scores.values(), default=0) or 1
    return {key: score / highest for key, score in scores.items()}
