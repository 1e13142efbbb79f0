"""Store vectors in a byte a dimension, and find the closest by reading them all."""

import sqlite3
import struct
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

_CHUNK = 512
# The mean of a few notes is mostly those notes themselves, so it counts as if there were this many more at zero.
_MEAN_DAMPING = 20


def pack(vector: NDArray[np.float32]) -> bytes:
    scale = max(float(np.abs(vector).max()), 1e-9) / 127
    return struct.pack("<f", scale) + bytes(np.rint(vector / scale).astype(np.int8))


def _read(db: sqlite3.Connection, scope: tuple[int, int], width: int) -> tuple[list[int], list[NDArray[np.void]]]:
    layout = np.dtype([("scale", "<f4"), ("values", "i1", width)])
    cursor = db.execute("SELECT id, vector FROM vectors WHERE id BETWEEN ? AND ?", scope)
    ids: list[int] = []
    chunks = []
    while rows := cursor.fetchmany(_CHUNK):
        keys, vectors = zip(*rows, strict=True)
        data = b"".join(vectors)
        if len(data) != len(keys) * layout.itemsize:
            raise sqlite3.DatabaseError("a vector has the wrong size")
        ids += keys
        chunks.append(np.frombuffer(data, layout))
    return ids, chunks


def closeness(
    db: sqlite3.Connection, query: NDArray[np.float32], scope: tuple[int, int], given: Collection[int], closest: int
) -> dict[int, float]:
    """Cosines, once the mean is taken away: what all the notes have in common says nothing about which one fits."""
    ids, chunks = _read(db, scope, len(query))
    if not ids:
        return {}
    total = np.sum([chunk["scale"] @ chunk["values"].astype(np.float32) for chunk in chunks], axis=0)
    mean = total / (len(ids) + _MEAN_DAMPING)
    direction = (query - mean) / np.linalg.norm(query - mean)
    axes = np.stack([direction, mean], axis=1)
    # A chunk at a time, so that no more than one is ever held as floats.
    along, common = np.concatenate(
        [chunk["values"].astype(np.float32) @ axes * chunk["scale"][:, None] for chunk in chunks]
    ).T
    cosines = (along - mean @ direction) / np.sqrt(np.maximum(1 - 2 * common + mean @ mean, 1e-6))
    keys = np.array(ids)
    places = np.minimum(np.searchsorted(keys, np.array(list(given), dtype=np.int64)), len(ids) - 1)
    chosen = np.concatenate([places, np.argpartition(-cosines, min(closest, len(ids)) - 1)[:closest]])
    return dict(zip(keys[chosen].tolist(), cosines[chosen].tolist(), strict=True))
